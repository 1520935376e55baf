//! The system tables: `pg_catalog`, `information_schema` and Redshift's `svv_` views.
//!
//! ```text
//! transaction ──► Overview ──► a table's rows, when it is scanned
//!                     └──────► look-ups, for functions such as pg_get_viewdef
//! ```
//!
//! To add one, put an entry in the `TABLES` of its file. They show what the transaction sees, but reading them is not a
//! read that a commit can conflict with: every change of a definition would otherwise fail whoever had looked.

/// The cells of a row, from values of any types.
macro_rules! row {
    ($($value:expr),* $(,)?) => { vec![$(crate::system::table::Cell::text($value)),*] };
}

mod absent;
mod columns;
mod constraints;
mod details;
mod external;
mod flows;
mod functions;
mod history;
mod loads;
mod lookups;
mod materialized;
mod oids;
mod overview;
mod privileges;
mod relations;
mod remote;
mod roles;
mod schemas;
mod shares;
pub(crate) mod show;
mod source;
mod storage;
mod streams;
mod table;
mod types;
mod users;
mod visibility;
mod workgroups;

pub(crate) use privileges::SHOWN as SHOWN_GRANTS;
pub(crate) use source::Source;
pub(crate) use table::SystemTable;
pub(crate) use types::plain_name;

pub(crate) const PG_CATALOG: &str = "pg_catalog";
pub(crate) const INFORMATION_SCHEMA: &str = "information_schema";
/// What the system tables call the session's temporary schema. Clients know one by the number at its end.
pub(crate) const LISTED_TEMP_SCHEMA: &str = "pg_temp_1";

const FAMILIES: &[&[SystemTable]] = &[
    absent::TABLES,
    columns::TABLES,
    constraints::TABLES,
    external::TABLES,
    flows::TABLES,
    functions::TABLES,
    history::TABLES,
    loads::TABLES,
    materialized::TABLES,
    privileges::TABLES,
    relations::TABLES,
    roles::TABLES,
    schemas::TABLES,
    shares::TABLES,
    storage::TABLES,
    streams::TABLES,
    types::TABLES,
    users::TABLES,
    workgroups::TABLES,
];

pub(crate) fn is_system(schema: &str) -> bool {
    [PG_CATALOG, INFORMATION_SCHEMA].contains(&schema)
}

pub(crate) fn find(schema: &str, name: &str) -> Option<&'static SystemTable> {
    all().find(|table| table.name == name && table.schema == schema)
}

fn all() -> impl Iterator<Item = &'static SystemTable> {
    FAMILIES.iter().copied().flatten()
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn no_two_system_tables_share_a_name_or_an_oid() {
        assert_eq!(all().map(|table| (table.schema, table.name)).duplicates().next(), None);
        assert_eq!(all().map(SystemTable::oid).duplicates().next(), None);
    }
}
