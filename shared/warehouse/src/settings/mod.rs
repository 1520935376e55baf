//! A session's settings, and its variables, whose names have a dot.

mod list;
mod values;

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::Utc;
use list::{SETTINGS, Setting};
use mayfly_catalog::{Error, Result, SqlState};
use mayfly_dialect::{Assignment, Environment, NameCase, ResultColumn, Statement, Style, no_such_setting};

use crate::Session;

const MAX_VARIABLES: usize = 1000;
const MAX_VALUE_BYTES: usize = 65_535;
/// Those that change what the text of a view means.
const KEPT_BY_VIEWS: &[&str] = &[
    "datestyle",
    "downcase_delimited_identifier",
    "enable_case_sensitive_identifier",
    "enable_case_sensitive_super_attribute",
    "timezone",
];
/// Those that a job or a pipeline keeps as well.
const KEPT_BY_ROUTINES: [&str; 4] = ["fanout", "query_group", "search_path", "workgroup"];

impl Session {
    /// As SET does. The name may be in any case.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        self.assign(&Assignment { name: name.to_ascii_lowercase(), value: Some(value.to_owned()), local: false })
    }

    /// What SHOW gives, with empty text for NULL.
    pub fn setting(&self, name: &str) -> Result<String> {
        self.show(&name.to_ascii_lowercase()).map(Option::unwrap_or_default)
    }

    /// The names and values that SHOW ALL gives.
    pub fn settings(&self) -> Vec<(&'static str, String)> {
        SETTINGS.iter().map(|setting| (setting.name, setting.show(self))).collect()
    }

    /// Makes the present values those that RESET goes back to. For the end of a login.
    pub fn keep_as_defaults(&mut self) {
        let changed =
            SETTINGS.iter().filter(|setting| setting.is_changed(self)).map(|setting| (setting, setting.show(self)));
        let variables = self.variables.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?)));
        self.defaults = changed.map(|(setting, value)| (setting.name.to_owned(), value)).chain(variables).collect();
    }

    /// For SQL that is made from stored names, which must be read and given back in their own case.
    pub fn with_exact_names(mut self) -> Self {
        self.settings.insert("enable_case_sensitive_identifier".into(), "on".into());
        self.settings.remove("describe_field_name_in_uppercase");
        self
    }

    /// Parses one statement as the settings say.
    pub fn parse(&self, sql: &str) -> Result<Statement> {
        mayfly_dialect::parse_as(sql, NameCase::of(&self.settings))
    }

    /// How results are printed. Floats keep all their digits unless `extra_float_digits` has been set.
    pub fn style(&self) -> Style {
        let style = Style::of(&self.settings, Utc::now().timestamp_micros());
        if self.settings.contains_key("extra_float_digits") {
            style
        } else {
            Style { float_digits: Style::EXACT_FLOATS, ..style }
        }
    }

    pub(crate) fn environment(&self) -> Environment {
        let now = Utc::now();
        let settings = self.settings().into_iter().map(|(name, value)| (name.to_owned(), Some(value)));
        Environment {
            transaction_start: self.block.as_ref().map_or(now, |block| block.began),
            statement_start: now,
            style: Style::of(&self.settings, now.timestamp_micros()),
            seed: self.seed.clone(),
            settings: settings.chain(self.variables.clone()).collect(),
            try_setting: |name, value| {
                let mut session = Self::default();
                session.set(name, value).and_then(|()| session.setting(name))
            },
            user: self.user.clone(),
            user_id: self.user_id,
            invoker: self.invoker.clone(),
            last_copy_count: self.last_copy_count,
            last_copy_id: self.last_copy_id,
            last_unload_count: self.last_unload_count,
            directories: Some(Default::default()),
            ..Environment::default()
        }
    }

    pub(crate) fn show(&self, name: &str) -> Result<Option<String>> {
        self.variables.get(name).cloned().map_or_else(|| find(name).map(|setting| Some(setting.show(self))), Ok)
    }

    /// For a switch that is off by default.
    pub(crate) fn is_on(&self, name: &str) -> bool {
        self.settings.get(name).is_some_and(|value| value == "on")
    }

    pub(crate) fn statement_timeout(&self) -> Option<Duration> {
        self.settings.get("statement_timeout")?.parse().ok().filter(|limit| *limit > 0).map(Duration::from_millis)
    }

    pub(crate) fn workgroup(&self) -> String {
        self.settings.get("workgroup").map_or(mayfly_catalog::DEFAULT_WORKGROUP, String::as_str).to_owned()
    }

    pub(crate) fn settings_for_view(&self) -> BTreeMap<String, String> {
        let is_kept =
            |name: &str, value: &str| KEPT_BY_VIEWS.contains(&name) && find(name).is_ok_and(|it| it.default != value);
        self.settings.clone().into_iter().filter(|(name, value)| is_kept(name, value)).collect()
    }

    /// For a job or a pipeline, whose statements must mean later what they mean now.
    pub(crate) fn settings_to_keep(&self) -> BTreeMap<String, String> {
        let others = SETTINGS.iter().filter(|it| KEPT_BY_ROUTINES.contains(&it.name) && it.is_changed(self));
        self.settings_for_view().into_iter().chain(others.map(|it| (it.name.to_owned(), it.show(self)))).collect()
    }

    /// Columns as a client is to see them.
    pub(crate) fn described(&self, mut columns: Vec<ResultColumn>) -> Vec<ResultColumn> {
        if self.is_on("describe_field_name_in_uppercase") {
            columns.iter_mut().for_each(|column| column.name.make_ascii_uppercase());
        }
        columns
    }

    /// SET, SET LOCAL or RESET. Outside a block, SET LOCAL only checks its value.
    pub(crate) fn assign(&mut self, Assignment { name, value, local }: &Assignment) -> Result<()> {
        if name == "all" && value.is_none() {
            let names: Vec<_> =
                SETTINGS.iter().map(|it| it.name.to_owned()).chain(self.variables.keys().cloned()).collect();
            return names
                .into_iter()
                .try_for_each(|name| self.assign(&Assignment { name, value: None, local: *local }));
        }
        let before = match find(name) {
            Ok(setting) => setting.is_changed(self).then(|| setting.show(self)),
            Err(_) => self.variables.get(name).cloned().flatten(),
        };
        self.store(name, value.clone().or_else(|| self.defaults.get(name).cloned()).as_deref())?;
        match (&mut self.block, local) {
            (Some(block), true) => drop(block.overridden.entry(name.clone()).or_insert(before)),
            (Some(block), false) => drop(block.overridden.remove(name)),
            (None, true) => self.store(name, before.as_deref())?,
            (None, false) => {}
        }
        Ok(())
    }

    /// Leaves a block that has been committed, and with it what SET LOCAL did.
    pub(crate) fn end_block(&mut self) {
        for (name, value) in self.block.take().map(|block| block.overridden).unwrap_or_default() {
            // It has had this value before.
            let _ = self.store(&name, value.as_deref());
        }
    }

    fn store(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        let too_much = |message: String| Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        if value.is_some_and(|value| value.len() > MAX_VALUE_BYTES) {
            return too_much(format!("the value of {name} is longer than {MAX_VALUE_BYTES} bytes; shorten it"));
        }
        if !name.split_once('.').is_some_and(|(first, last)| !first.is_empty() && !last.is_empty()) {
            let setting = find(name)?;
            return match value {
                Some(value) => setting.set(self, value),
                None => setting.clear(self),
            };
        }
        if self.variables.len() >= MAX_VARIABLES && !self.variables.contains_key(name) {
            return too_much(format!("a session can have at most {MAX_VARIABLES} variables; use a temporary table"));
        }
        self.variables.insert(name.to_owned(), value.map(str::to_owned));
        Ok(())
    }

    /// Reads a value of `search_path`.
    fn schemas_in(&self, list: &str) -> Vec<String> {
        let keeps_case = NameCase::of(&self.settings) == NameCase::Kept;
        let names = list.split(',').map(|schema| schema.trim().trim_matches('"')).filter(|schema| !schema.is_empty());
        names.map(|schema| if keeps_case { schema.to_owned() } else { schema.to_ascii_lowercase() }).collect()
    }
}

fn find(name: &str) -> Result<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.name == name).ok_or_else(|| no_such_setting(name))
}
