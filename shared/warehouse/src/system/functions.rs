//! The system tables about users' functions. Built-in ones are not listed.

use itertools::Itertools;
use mayfly_catalog::Scope;
use mayfly_catalog::Volatility;
use mayfly_dialect::{DATABASE, array_text};

use super::oids::PG_PROC;
use super::overview::{Overview, Routine};
use super::privileges::{array, items};
use super::table::{Row, SystemTable};
use super::types::plain_name;

macro_rules! procedure_columns {
    ($oid:literal) => {
        concat!(
            $oid,
            " oid, proname name, pronamespace oid, proowner oid, prolang oid = 14, proisagg bool = f, prosecdef bool = f,
            proisstrict bool = f, proretset bool = f, provolatile char, pronargs int2, prorettype oid,
            proargtypes oidvector, proargnames text[], prosrc text, probin text = NULL, proacl text[],
            prokind char = f, proiswindow bool = f, proleakproof bool = f,
            proargmodes text[] = NULL, proallargtypes integer[] = NULL"
        )
    };
}

pub(super) const TABLES: &[SystemTable] = &[
    SystemTable::table("pg_proc", PG_PROC, procedure_columns!("oid"), procedures),
    SystemTable::view("pg_proc_info", procedure_columns!("prooid"), procedures),
    SystemTable::table(
        "pg_language",
        2612,
        "oid oid = 14, lanname name, lanispl bool = f, lanpltrusted bool = t",
        |_| vec![row!["sql"]],
    ),
    SystemTable::standard(
        "routines",
        "specific_catalog name, specific_schema name, specific_name text, routine_catalog name, routine_schema name,
        routine_name name, routine_type name = FUNCTION, data_type name, routine_body name = SQL,
        routine_definition text, external_language name = SQL, is_deterministic name",
        |overview| {
            let row = |it: &Routine| {
                let (function, schema) = (&it.function, &it.schema.name);
                let names =
                    row![DATABASE, schema, format!("{}_{}", function.name, it.oid), DATABASE, schema, &function.name];
                let is_steady = if function.volatility == Volatility::Immutable { "YES" } else { "NO" };
                [names, row![it.result(), &function.body, is_steady]].concat()
            };
            overview.routines.iter().map(row).collect()
        },
    ),
    SystemTable::view(
        "svv_redshift_functions",
        "database_name name, schema_name name, function_name name, function_type name = REGULAR FUNCTION,
        argument_type text, result_type name",
        |overview| {
            let row = |it: &Routine| row![DATABASE, &it.schema.name, &it.function.name, it.arguments(), it.result()];
            overview.routines.iter().map(row).collect()
        },
    ),
];

impl Routine {
    /// Their types, with commas between.
    pub fn arguments(&self) -> String {
        self.function.parameter_types().into_iter().map(plain_name).join(", ")
    }

    pub fn result(&self) -> String {
        plain_name(self.function.returns.sql_type)
    }

    /// Whether the search path reaches it.
    pub fn is_visible(&self) -> bool {
        self.schema.rank.is_some()
    }
}

fn procedures(overview: &Overview) -> Vec<Row> {
    let row = |it: &Routine| {
        let (function, parameters) = (&it.function, &it.function.parameters);
        let volatility = match function.volatility {
            Volatility::Immutable => "i",
            Volatility::Stable => "s",
            Volatility::Volatile => "v",
        };
        let types = function.parameter_types().into_iter().map(|sql_type| sql_type.oid()).join(" ");
        let names = parameters.iter().map(|(name, _)| Some(name.as_deref().unwrap_or_default()));
        let names = parameters.iter().any(|(name, _)| name.is_some()).then(|| array_text(names));
        let head = row![it.oid, &function.name, it.schema.oid, function.owner, volatility, parameters.len()];
        [
            head,
            row![
                function.returns.sql_type.oid(),
                types,
                names,
                &function.body,
                array(&items(overview, &it.title, &Scope::Itself))
            ],
        ]
        .concat()
    };
    overview.routines.iter().map(row).collect()
}
