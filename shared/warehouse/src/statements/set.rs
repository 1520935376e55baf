//! SET, RESET and SHOW.

use itertools::Itertools;
use mayfly_catalog::{Error, Result, SqlState};
use mayfly_stages::MAX_TASKS_PER_STAGE;

use super::Action;
use crate::Session;

struct Setting {
    name: &'static str,
    show: fn(&Session) -> String,
    /// On a bad value, says what is allowed.
    set: fn(&mut Session, &str) -> Result<(), String>,
}

const SETTINGS: &[Setting] = &[
    Setting {
        name: "analyze_threshold_percent",
        show: |session| session.analyze_threshold_percent.to_string(),
        set: |session, value| {
            let percent = value.parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
            session.analyze_threshold_percent = percent.ok_or("a number from 0 to 100")?;
            Ok(())
        },
    },
    Setting {
        name: "enable_fused_scan",
        show: |session| on_or_off(session.fused_scan),
        set: |session, value| switch(value).map(|on| session.fused_scan = on),
    },
    Setting {
        name: "enable_result_cache_for_session",
        show: |session| on_or_off(session.result_cache),
        set: |session, value| switch(value).map(|on| session.result_cache = on),
    },
    Setting {
        name: "error_on_nondeterministic_update",
        show: |session| on_or_off(session.error_on_nondeterministic_update),
        set: |session, value| switch(value).map(|on| session.error_on_nondeterministic_update = on),
    },
    Setting {
        name: "fanout",
        show: |session| session.fanout.map_or("auto".into(), |tasks| tasks.to_string()),
        set: |session, value| fanout(value).map(|tasks| session.fanout = tasks),
    },
    Setting {
        name: "search_path",
        show: |session| session.search_path.join(", "),
        set: |session, value| {
            session.search_path =
                value.split(',').map(|schema| schema.trim().trim_matches('"').to_ascii_lowercase()).collect();
            Ok(())
        },
    },
];

impl Session {
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        set(self, name, Some(value)).map(drop)
    }
}

/// No value means the default.
pub(super) fn set(session: &mut Session, name: &str, value: Option<&str>) -> Result<Action> {
    if name == "all" && value.is_none() {
        session.reset_settings();
        return Ok(Action::Commit("RESET"));
    }
    let setting = find(name)?;
    let value = value.map_or_else(|| (setting.show)(&Session::default()), str::to_owned);
    (setting.set)(session, &value).map_err(|allowed| {
        Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("{name} cannot be \"{value}\"; it takes {allowed}"))
    })?;
    Ok(Action::Commit("SET"))
}

pub(super) fn show(session: &Session, name: &str) -> Result<Action> {
    Ok(Action::lines("SHOW", name, vec![(find(name)?.show)(session)]))
}

fn find(name: &str) -> Result<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.name == name).ok_or_else(|| {
        let known = SETTINGS.iter().map(|setting| setting.name).join(", ");
        Error::new(
            SqlState::UNDEFINED_OBJECT,
            format!("the setting \"{name}\" is not supported; the settings are {known}"),
        )
    })
}

fn fanout(value: &str) -> Result<Option<usize>, String> {
    match value.parse() {
        Ok(tasks @ 1..=MAX_TASKS_PER_STAGE) => Ok(Some(tasks)),
        _ if value.eq_ignore_ascii_case("auto") => Ok(None),
        _ => Err(format!("auto, or a number from 1 to {MAX_TASKS_PER_STAGE}")),
    }
}

fn switch(value: &str) -> Result<bool, String> {
    match value.to_ascii_lowercase().as_str() {
        "on" | "true" | "yes" | "1" => Ok(true),
        "off" | "false" | "no" | "0" => Ok(false),
        _ => Err("on or off".into()),
    }
}

fn on_or_off(on: bool) -> String {
    if on { "on" } else { "off" }.into()
}
