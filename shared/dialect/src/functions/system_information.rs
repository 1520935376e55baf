//! Who is asking, where, and what they may do.

use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::Int32Type;
use mayfly_catalog::SqlType::{BigInt, Boolean, Integer};
use mayfly_catalog::{Member, Referent, Result};

use super::kernel::{Args, Kernel};
use super::postgres_arrays::MEMBER;
use super::{Call, Function};
use crate::DATABASE;
use crate::error::excerpt;
use crate::lookups::Lookup::{self, *};
use crate::lookups::{Directory, name_key};
use crate::rules::Typed;
use crate::types::{NAME, TEXT};

/// Clients choose their catalog queries by the first two words, which are Redshift's.
const VERSION: &str =
    concat!("PostgreSQL 8.0.2 on Mayfly ", env!("CARGO_PKG_VERSION"), ", compatible with Redshift 1.0.0");

/// They need no brackets, but a column of the same name comes first.
pub(crate) const BARE: &[&str] = &[
    "current_aws_account",
    "current_catalog",
    "current_namespace",
    "current_role",
    "current_schema",
    "current_user_id",
];

/// Redshift's, about what Mayfly does not have.
#[rustfmt::skip]
pub(super) const REFUSED: &[&str] = &[
    "change_query_priority", "change_session_priority", "change_user_priority", "current_aws_account",
    "current_namespace", "default_iam_role", "has_assumerole_privilege", "pg_get_grantee_by_iam_role",
    "pg_get_iam_role_by_user", "pg_last_query_id", "pg_last_unload_id",
    "reboot_cluster", "slice_num",
];

const USERS: Lookup = Oids(Referent::User);

pub(super) const FUNCTIONS: &[Function] = &[
    Function::rewrite(&["current_database", "current_catalog"], |call| name(call, DATABASE))
        .doc("CURRENT_DATABASE()\nCURRENT_CATALOG", "The database's name, `dev`."),
    Function::rewrite(&["current_schema"], |call| {
        let schemas = call.takes(&[])?.default(0, Typed::literal(false, Boolean)).look_up(SearchPath)?;
        MEMBER.apply([schemas, Typed::integer(1), Typed::integer(1)], TEXT).coerce(NAME)
    })
    .reads(&[SearchPath])
    .doc("CURRENT_SCHEMA()", "The first schema of the search path that exists, or NULL."),
    Function::rewrite(&["current_schemas"], |call| {
        Ok(Typed::new(call.takes(&[Boolean])?.look_up(SearchPath)?.expr, Member::Text.array()))
    })
    .reads(&[SearchPath])
    .doc(
        "CURRENT_SCHEMAS(implicit)",
        "The search path's schemas that exist; if `implicit`, also those always searched.",
    ),
    Function::rewrite(&["current_user", "user", "current_role"], |call| {
        let user = call.environment.user.clone();
        name(call, &user)
    })
    .doc("CURRENT_USER", "The name of the session's user or, in a SECURITY DEFINER procedure, of its owner."),
    Function::rewrite(&["session_user"], |call| {
        let user = call.environment.invoker.as_ref().unwrap_or(&call.environment.user).clone();
        name(call, &user)
    })
    .doc("SESSION_USER", "The name of the session's user."),
    Function::rewrite(&["current_user_id"], |call| Ok(user_id(&call.takes(&[])?)))
        .doc("CURRENT_USER_ID", "The id of the session's user."),
    Function::rewrite(&["has_database_privilege"], |call| privilege(call, Databases, "create temporary temp connect"))
        .reads(&[USERS, Databases, Privileges])
        .doc("HAS_DATABASE_PRIVILEGE([user,] database, privilege)", "Whether the user may CREATE or make TEMP tables."),
    Function::rewrite(&["has_function_privilege"], |call| privilege(call, Oids(Referent::Function), "execute"))
        .reads(&[USERS, Oids(Referent::Function), Privileges])
        .doc("HAS_FUNCTION_PRIVILEGE([user,] function, privilege)", "Whether the user may EXECUTE a user's function."),
    Function::rewrite(&["has_schema_privilege"], |call| {
        privilege(call, Oids(Referent::Schema), "create usage alter drop")
    })
    .reads(&[USERS, Oids(Referent::Schema), Privileges])
    .doc("HAS_SCHEMA_PRIVILEGE([user,] schema, privilege)", "Whether the user has CREATE or USAGE on the schema."),
    Function::rewrite(&["has_table_privilege"], |call| {
        privilege(
            call,
            Oids(Referent::Relation),
            "select insert update delete references drop alter truncate rule trigger",
        )
    })
    .reads(&[USERS, Oids(Referent::Relation), Privileges])
    .doc(
        "HAS_TABLE_PRIVILEGE([user,] table, privilege)",
        "Whether the user has SELECT, INSERT, UPDATE, DELETE or REFERENCES on all its columns.",
    ),
    Function::rewrite(&["pg_last_copy_count"], |call| {
        Ok(Typed::literal(call.takes(&[])?.environment.last_copy_count as i64, BigInt))
    })
    .fleeting()
    .doc("PG_LAST_COPY_COUNT()", "The rows that the session's last COPY loaded; 0 if it failed or there was none."),
    Function::rewrite(&["pg_last_copy_id"], |call| {
        Ok(Typed::literal(call.takes(&[])?.environment.last_copy_id.map_or(-1, |id| id as i32), Integer))
    })
    .fleeting()
    .doc("PG_LAST_COPY_ID()", "The `query` of the session's last COPY that began to load, even if it failed; or -1."),
    Function::rewrite(&["pg_last_unload_count"], |call| {
        Ok(Typed::literal(call.takes(&[])?.environment.last_unload_count as i64, BigInt))
    })
    .fleeting()
    .doc("PG_LAST_UNLOAD_COUNT()", "The rows that the session's last UNLOAD wrote; 0 if it failed or there was none."),
    Function::rewrite(&["role_is_member_of"], |call| membership(call, "role")).reads(&[Members]).doc(
        "ROLE_IS_MEMBER_OF(role, other)",
        "Whether the role has been granted the other, directly or through roles.",
    ),
    Function::rewrite(&["user_is_member_of"], |call| membership(call, "user"))
        .reads(&[Members])
        .doc("USER_IS_MEMBER_OF(user, role_or_group)", "Whether the user has the role, or is in the group."),
    Function::rewrite(&["version"], |call| call.takes(&[]).and_then(|_| Typed::text(VERSION).into_text()))
        .doc("VERSION()", "Mayfly's version, after the version of Postgres that Redshift reports."),
    Function::hidden(HAS_PRIVILEGE),
    Function::hidden(IS_MEMBER),
];

/// Takes the directory of privileges, a user's id, an OID, the privileges asked for, and those that there are.
const HAS_PRIVILEGE: Kernel = Kernel::new("has_privilege", has_privilege);

/// Takes the directory of members, `user` or `role`, and two names.
const IS_MEMBER: Kernel = Kernel::new("is_member", |args| {
    let (directory, names) = (args.bytes(0)(0), [1, 2, 3].map(|at| args.text(at)));
    let test = |row| Directory::search(directory, &name_key(&names.each_ref().map(|name| name(row)))).is_some();
    Ok(std::sync::Arc::new((0..args.rows).map(|row| args.is_valid(row).then(|| test(row))).collect::<BooleanArray>()))
});

fn membership(call: Call, kind: &str) -> Result<Typed> {
    let call = call.takes(&[TEXT, TEXT])?;
    let args = [call.directory(Members)?, Typed::text(kind), call.args[0].clone(), call.args[1].clone()];
    Ok(IS_MEMBER.apply(args, Boolean))
}

fn name(call: Call, name: &str) -> Result<Typed> {
    call.takes(&[]).and_then(|_| Typed::text(name).coerce(NAME))
}

fn user_id(call: &Call) -> Typed {
    Typed::integer(call.environment.user_id as i32)
}

fn privilege(mut call: Call, oids: Lookup, known: &str) -> Result<Typed> {
    if call.args.len() == 2 {
        call.args.insert(0, user_id(&call));
    }
    let (user, object) = (call.oid(0, USERS, 3)?, call.oid(1, oids, 3)?);
    let args = [call.directory(Privileges)?, user, object, call.args.swap_remove(2).into_text()?, Typed::text(known)];
    Ok(HAS_PRIVILEGE.apply(args, Boolean))
}

/// Of several privileges, any one will do. An OID of nothing gives NULL.
fn has_privilege(args: &Args) -> Result<ArrayRef> {
    let (directory, asked, known) = (args.bytes(0)(0), args.text(3), args.text(4)(0));
    let (user, object) = (args.values::<Int32Type>(1), args.values::<Int32Type>(2));
    let entry = |first: i32, second: &dyn std::fmt::Display| Directory::search(directory, &format!("{first} {second}"));
    let test = |row| {
        let asked = asked(row).to_lowercase();
        let mut wanted = asked.split(',').map(str::trim);
        if let Some(other) = wanted.clone().find(|wanted| !known.split(' ').any(|name| name == *wanted)) {
            let message = format!("unrecognized privilege type \"{}\"; use one of: {known}", excerpt(other));
            return Err(super::invalid_argument(message));
        }
        let own: Vec<_> = entry(0, &user(row)).unwrap_or_default().split(' ').collect();
        let holds = |wanted| entry(object(row), &wanted).is_some_and(|ids| ids.split(' ').any(|id| own.contains(&id)));
        Ok(entry(object(row), &0).map(|_| own == ["*"] || wanted.any(holds)))
    };
    let answers = (0..args.rows).map(|row| if args.is_valid(row) { test(row) } else { Ok(None) });
    Ok(std::sync::Arc::new(answers.collect::<Result<BooleanArray>>()?))
}
