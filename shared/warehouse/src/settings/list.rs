//! Every setting. `docs/settings.md` describes them.

use itertools::Itertools;
use mayfly_dialect::{DateStyle, Seed, Zone};
use mayfly_stages::MAX_TASKS_PER_STAGE;

use super::values::Values::{Choice, Field, Integer, Only, Parsed, Switch, Text};
use super::values::{Values, milliseconds, on_or_off, switch};

pub(super) struct Setting {
    pub name: &'static str,
    pub default: &'static str,
    pub values: Values,
}

const fn setting(name: &'static str, default: &'static str, values: Values) -> Setting {
    Setting { name, default, values }
}

const LEVELS: &[&str] =
    &["debug5", "debug4", "debug3", "debug2", "debug1", "debug", "log", "info", "notice", "warning", "error"];
const ISOLATION: Values = Only(&["serializable", "repeatable read", "read committed", "read uncommitted"]);
const NO_SEED: &str = "unavailable";
const TRUE: Values = Only(&["on", "true", "yes", "1"]);
const FALSE: Values = Only(&["off", "false", "no", "0"]);
const FIXED: Values = Only(&[]);

#[rustfmt::skip]
pub(super) const SETTINGS: &[Setting] = &[
    setting("analyze_threshold_percent", "10", Field {
        show: |session| session.analyze_threshold_percent.to_string(),
        set: |session, value| {
            let percent = value.parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
            session.analyze_threshold_percent = percent.ok_or("a number from 0 to 100")?;
            Ok(())
        },
    }),
    setting("application_name", "", Text),
    setting("bytea_output", "hex", FIXED),
    setting("cast_super_null_on_error", "on", Switch),
    setting("check_function_bodies", "on", Switch),
    // asyncpg sends the name in quotes.
    setting("client_encoding", "UTF8", Only(&["utf-8", "'utf-8'", "utf_8", "unicode", "sql_ascii"])),
    setting("client_min_messages", "notice", Choice(LEVELS)),
    setting("datashare_break_glass_session_var", "", Text),
    setting("datestyle", "ISO, MDY", Parsed(|value, old| {
        let style = DateStyle::DEFAULT.with(old).and_then(|old| old.with(value));
        Ok(style.ok_or("ISO, Postgres, SQL or German, and MDY, DMY or YMD")?.to_string())
    })),
    setting("default_geometry_encoding", "2", Integer(1, 2)),
    setting("default_table_access_method", "heap", FIXED),
    setting("default_transaction_isolation", "serializable", ISOLATION),
    setting("default_transaction_read_only", "off", Switch),
    setting("describe_field_name_in_uppercase", "off", Switch),
    setting("downcase_delimited_identifier", "on", Switch),
    setting("enable_case_sensitive_identifier", "off", Switch),
    setting("enable_case_sensitive_super_attribute", "off", Switch),
    setting("enable_fused_scan", "on", Field {
        show: |session| on_or_off(session.fused_scan),
        set: |session, value| switch(value).map(|on| session.fused_scan = on),
    }),
    setting("enable_numeric_rounding", "off", FALSE),
    setting("enable_result_cache_for_session", "on", Field {
        show: |session| on_or_off(session.result_cache),
        set: |session, value| switch(value).map(|on| session.result_cache = on),
    }),
    setting("enable_spectrum_oid", "on", Switch),
    setting("enable_vacuum_boost", "off", Switch),
    setting("error_on_nondeterministic_update", "off", Field {
        show: |session| on_or_off(session.error_on_nondeterministic_update),
        set: |session, value| switch(value).map(|on| session.error_on_nondeterministic_update = on),
    }),
    setting("escape_string_warning", "off", Switch),
    setting("extra_float_digits", "0", Integer(-15, 3)),
    setting("fanout", "auto", Field {
        show: |session| session.fanout.map_or("auto".into(), |tasks| tasks.to_string()),
        set: |session, value| fanout(value).map(|tasks| session.fanout = tasks),
    }),
    setting("integer_datetimes", "on", TRUE),
    setting("intervalstyle", "postgres", FIXED),
    setting("is_superuser", "on", Values::Shown(|session| on_or_off(session.is_superuser))),
    setting("json_parse_dedup_attributes", "off", Switch),
    setting("json_parse_truncate_strings", "off", Switch),
    setting("json_serialization_enable", "off", Switch),
    setting("json_serialization_parse_nested_strings", "off", Switch),
    setting("lc_collate", "C", FIXED),
    setting("lc_ctype", "C", FIXED),
    setting("max_concurrency_scaling_clusters", "1", Integer(0, 10)),
    setting("max_cursor_result_set_size", "0", Integer(0, 14_400_000)),
    setting("max_identifier_length", "127", FIXED),
    setting("max_index_keys", "32", FIXED),
    setting("max_recursion_rows", "10000000", Integer(1, i32::MAX)),
    setting("mv_enable_aqmv_for_session", "on", Switch),
    setting("navigate_super_null_on_error", "on", Switch),
    setting("parse_super_null_on_error", "off", Switch),
    setting("password_encryption", "scram-sha-256", FIXED),
    setting("pg_federation_repeatable_read", "on", Switch),
    setting("query_group", "unset", Text),
    setting("search_path", "$user, public", Field {
        // As in Redshift, only the default has no quotes.
        show: |session| match session.search_path.join(", ") {
            path if path == "$user, public" => path,
            _ => session.search_path.iter().map(|it| if it == "$user" { "\"$user\"" } else { it }).join(", "),
        },
        set: |session, value| {
            session.search_path = session.schemas_in(value);
            Ok(())
        },
    }),
    setting("seed", NO_SEED, Field {
        show: |session| session.seed.as_ref().map_or(NO_SEED.into(), |seed| seed.value.to_string()),
        set: |session, value| {
            let seed = value.trim().parse::<f64>().ok().filter(|seed| (-1.0..=1.0).contains(seed));
            session.seed = (value != NO_SEED).then(|| seed.ok_or("a number from -1 to 1")).transpose()?.map(Seed::new);
            Ok(())
        },
    }),
    setting("server_encoding", "UTF8", FIXED),
    setting("server_version", "8.0.2", FIXED),
    setting("session_authorization", "", Values::Shown(|session| session.user().to_owned())),
    setting("spectrum_enable_pseudo_columns", "on", Switch),
    setting("spectrum_query_maxerror", "-1", Integer(i32::MIN, i32::MAX)),
    setting("ssl_renegotiation_limit", "0", Integer(0, i32::MAX)),
    setting("standard_conforming_strings", "off", FALSE),
    setting("statement_timeout", "0", Parsed(|value, _| milliseconds(value).map(|limit| limit.to_string()))),
    setting("stored_proc_log_min_messages", "log", Choice(&["log", "info", "notice", "warning", "exception"])),
    setting("timezone", "UTC", Parsed(|value, _| {
        let allowed = "a name such as America/New_York, an offset such as -8:00, or POSIX's form, such as PST8PDT";
        Ok(Zone::of_setting(value).ok_or(allowed)?.to_string())
    })),
    setting("transaction_isolation", "serializable", ISOLATION),
    setting("transaction_read_only", "off", Values::Shown(|session| on_or_off(session.check_writable().is_err()))),
    setting("wlm_query_slot_count", "1", Integer(1, 50)),
    setting("workgroup", mayfly_catalog::DEFAULT_WORKGROUP, Text),
];

fn fanout(value: &str) -> Result<Option<usize>, String> {
    match value.parse() {
        Ok(tasks @ 1..=MAX_TASKS_PER_STAGE) => Ok(Some(tasks)),
        _ if value.eq_ignore_ascii_case("auto") => Ok(None),
        _ => Err(format!("auto, or a number from 1 to {MAX_TASKS_PER_STAGE}")),
    }
}
