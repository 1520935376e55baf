//! The system tables about what Mayfly has none of. Clients join them to others, and find them empty.

use super::table::SystemTable;

const fn table(name: &'static str, oid: u32, columns: &'static str) -> SystemTable {
    SystemTable::table(name, oid, columns, |_| Vec::new())
}

const fn view(name: &'static str, columns: &'static str) -> SystemTable {
    SystemTable::view(name, columns, |_| Vec::new())
}

pub(super) const TABLES: &[SystemTable] = &[
    table("pg_auth_members", 1261, "roleid oid, member oid, grantor oid, admin_option bool"),
    table(
        "pg_collation",
        3456,
        "oid oid, collname name, collnamespace oid, collowner oid, collcollate name, collctype name",
    ),
    table("pg_enum", 3501, "oid oid, enumtypid oid, enumsortorder float4, enumlabel name"),
    table("pg_extension", 3079, "oid oid, extname name, extowner oid, extnamespace oid, extversion text"),
    table("pg_inherits", 2611, "inhrelid oid, inhparent oid, inhseqno int4"),
    table("pg_opclass", 2616, "oid oid, opcmethod oid, opcname name, opcnamespace oid, opcintype oid, opcdefault bool"),
    table("pg_range", 3541, "rngtypid oid, rngsubtype oid"),
    table(
        "pg_trigger",
        2620,
        "oid oid, tgrelid oid, tgname name, tgfoid oid, tgenabled char, tgisinternal bool, tgconstraint oid",
    ),
    view("pg_matviews", "schemaname name, matviewname name, matviewowner name, ispopulated bool, definition text"),
];
