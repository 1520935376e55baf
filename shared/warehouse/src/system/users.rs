//! The system tables about users, and about sessions. None shows a password or a key in any form.

use mayfly_catalog::User;
use mayfly_dialect::{DATABASE, array_text};

use super::overview::Overview;
use super::table::{Row, SystemTable};
use crate::Session;
use crate::backends::Visit;

pub(super) const TABLES: &[SystemTable] = &[
    SystemTable::view(
        "pg_user",
        "usename name, usesysid int4, usecreatedb bool, usesuper bool, usecatupd bool = f, passwd text = ********,
        valuntil timestamptz, useconfig text[]",
        |overview| each(overview, |user| row![user.valid_until, settings(overview, user)]),
    ),
    SystemTable::view(
        "pg_user_info",
        "usename name, usesysid int4, usecreatedb bool, usesuper bool, usecatupd bool = f, passwd text = ********,
        valuntil timestamptz, useconfig text[], useconnlimit name",
        |overview| each(overview, |user| row![user.valid_until, settings(overview, user), connections(user)]),
    ),
    SystemTable::view(
        "pg_roles",
        "rolname name, oid oid, rolcreatedb bool, rolsuper bool, rolinherit bool = t, rolcreaterole bool,
        rolcanlogin bool = t, rolreplication bool = f, rolbypassrls bool = f, rolconnlimit int8, rolpassword text = ********,
        rolvaliduntil timestamptz, rolconfig text[]",
        |overview| {
            let limit = |user: &User| user.connection_limit.map_or("-1".into(), |limit| limit.to_string());
            each(overview, |user| row![user.superuser, limit(user), user.valid_until, settings(overview, user)])
        },
    ),
    SystemTable::view(
        "svl_user_info",
        "usename name, usesysid int4, usecreatedb bool, usesuper bool, usecatupd bool = f, useconnlimit name,
        syslogaccess name, sessiontimeout int4, external_id name = NULL",
        limits,
    ),
    SystemTable::view(
        "svv_user_info",
        "user_name name, user_id int4, createdb bool, superuser bool, catalog_update bool = f, connection_limit name,
        syslog_access name, session_timeout int4, external_user_id name = NULL",
        limits,
    ),
    SystemTable::view(
        "stv_sessions",
        "starttime timestamp, process int4, user_name name, db_name name, timeout_sec int4",
        |overview| {
            let row = |it: &Visit| row![it.began, it.pid, &it.user_name, DATABASE, it.timeout_seconds.unwrap_or(0)];
            overview.visits.iter().map(row).collect()
        },
    ),
    SystemTable::view("pg_settings", "name name, setting text, unit name = NULL, source name, boot_val text", |overview| {
        let pairs = overview.session.settings().into_iter().zip(Session::default().settings());
        let row = |((name, value), (_, first)): ((&str, String), (&str, String))| {
            row![name, &value, if value == first { "default" } else { "session" }, &first]
        };
        pairs.map(row).collect()
    }),
    SystemTable::view("pg_cursors", "name name, is_holdable bool, is_binary bool = f, is_scrollable bool = f", |overview| {
        overview.session.cursors.iter().map(|(name, cursor)| row![name, cursor.hold]).collect()
    }),
    SystemTable::view("pg_prepared_statements", "name name, statement text, from_sql bool = t", |overview| {
        overview.session.prepared.iter().map(|(name, kept)| row![name, &kept.sql]).collect()
    }),
];

/// Rows that begin with a user's name and id, and whether they may create databases and are a superuser.
fn each(overview: &Overview, rest: impl Fn(&User) -> Row) -> Vec<Row> {
    overview
        .users
        .iter()
        .map(|user| [row![&user.name, user.id, user.create_db, user.superuser], rest(user)].concat())
        .collect()
}

fn limits(overview: &Overview) -> Vec<Row> {
    let logs = |user: &User| if user.sees_all_logs { "UNRESTRICTED" } else { "RESTRICTED" };
    each(overview, |user| row![connections(user), logs(user), user.session_timeout.unwrap_or(0)])
}

fn connections(user: &User) -> String {
    user.connection_limit.map_or("UNLIMITED".into(), |limit| limit.to_string())
}

/// A variable may hold what is not for others.
fn settings(overview: &Overview, user: &User) -> Option<String> {
    (!user.settings.is_empty() && (overview.who.is_superuser() || overview.who.id() == user.id))
        .then(|| array_text(user.settings.iter().map(|(name, value)| Some(format!("{name}={value}")))))
}
