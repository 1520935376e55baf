//! `pg_type`.

use itertools::Itertools;
use mayfly_catalog::{Member, PgType, SqlType};
use mayfly_dialect::reference_text;

use super::oids::PG_CATALOG;
use super::overview::SYSTEM_OWNER;
use super::table::SystemTable;

/// JDBC tells arrays from other types by this input function.
pub(super) const ARRAY_INPUT: (u32, &str) = (750, "array_in");

pub(super) const TABLES: &[SystemTable] = &[SystemTable::table(
    "pg_type",
    1247,
    "oid oid, typname name, typnamespace oid, typowner oid, typlen int2, typbyval bool, typtype char,
    typisdefined bool = t, typdelim char, typrelid oid = 0, typelem oid, typinput regproc, typnotnull bool = f,
    typbasetype oid = 0, typtypmod int4 = -1, typndims int4 = 0, typdefault text = NULL, typarray oid,
    typcollation oid = 0",
    |_| {
        let types = all();
        let row = |it: &Type| {
            let is_array = |it: &Type| it.name.starts_with('_');
            let array = types.iter().find(|other| other.member == it.oid && is_array(other));
            let (input, input_name) = if is_array(it) { ARRAY_INPUT } else { (0, "-") };
            let kind = if ["record", "trigger", "void"].contains(&it.name) { "p" } else { "b" };
            let head =
                row![it.oid, it.name, PG_CATALOG, SYSTEM_OWNER.0, it.size, (1..=8).contains(&it.size), kind, ","];
            [head, row![it.member, reference_text(input, input_name), array.map_or(0, |array| array.oid)]].concat()
        };
        types.iter().map(row).collect()
    },
)];

pub(super) struct Type {
    pub oid: u32,
    pub name: &'static str,
    /// As SQL spells it.
    pub long_name: String,
    size: i16,
    /// The OID of an array's or a vector's members, or 0.
    member: u32,
}

/// Other names of types, and their names in `pg_type`.
pub(super) const ALIASES: &[(&str, &str)] =
    &[("int", "int4"), ("decimal", "numeric"), ("float", "float8"), ("nvarchar", "varchar"), ("varbinary", "varbyte")];

pub(super) fn all() -> Vec<Type> {
    use SqlType::*;
    #[rustfmt::skip]
    let ours = [
        Boolean, SmallInt, Integer, BigInt, Decimal { precision: 18, scale: 0 }, Real, Double, Char(1), Varchar(1), Varbyte(1),
        Date, Time, TimeTz, Timestamp, TimestampTz, Interval, Super, HllSketch,
    ];
    // No value has these types, but clients look for them.
    #[rustfmt::skip]
    let others = [
        (18, "char", 1), (19, "name", 128), (25, "text", -1), (26, "oid", 4), (705, "unknown", -2), (2278, "void", 4),
        (2279, "trigger", 4),
    ];
    let member_oid = |member: Member| if member == Member::Text { 25 } else { member.sql_type().oid() };
    let own = ours.into_iter().chain(PgType::all().map(Postgres)).map(|it| Type {
        oid: it.oid(),
        name: it.short_name(),
        long_name: plain_name(it),
        size: it.size(),
        member: if let Postgres(pg_type) = it { pg_type.member().map_or(0, member_oid) } else { 0 },
    });
    let others = others.map(|(oid, name, size)| Type {
        oid,
        name,
        long_name: if name == "char" { "\"char\"" } else { name }.into(),
        size,
        member: 0,
    });
    own.chain(others).sorted_by_key(|it| it.oid).collect()
}

/// Without its size.
pub(crate) fn plain_name(sql_type: SqlType) -> String {
    let name = sql_type.to_string();
    name.split_once('(').map_or(name.as_str(), |(head, _)| head).to_owned()
}
