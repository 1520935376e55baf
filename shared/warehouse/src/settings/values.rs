//! The kinds of value that a setting can take.

use mayfly_catalog::{Error, Result, SqlState};

use super::list::Setting;
use crate::Session;

/// The functions here say what is allowed when they are given something else.
pub(super) enum Values {
    Switch,
    Integer(i32, i32),
    Choice(&'static [&'static str]),
    Text,
    /// It keeps its default, for which these are other names. Any other value would change answers, and is refused.
    Only(&'static [&'static str]),
    /// From the new value and the old one, gives what SHOW is to say.
    Parsed(fn(&str, &str) -> Result<String, String>),
    /// It has a field of the session to itself.
    Field {
        show: fn(&Session) -> String,
        set: fn(&mut Session, &str) -> Result<(), String>,
    },
    /// It follows from other things.
    Shown(fn(&Session) -> String),
}

impl Setting {
    pub fn show(&self, session: &Session) -> String {
        match self.values {
            Values::Field { show, .. } | Values::Shown(show) => show(session),
            _ => session.settings.get(self.name).map_or(self.default, String::as_str).to_owned(),
        }
    }

    pub fn is_changed(&self, session: &Session) -> bool {
        match self.values {
            Values::Field { show, .. } => show(session) != self.default,
            _ => session.settings.contains_key(self.name),
        }
    }

    pub fn set(&self, session: &mut Session, value: &str) -> Result<()> {
        let (name, old) = (self.name, self.show(session));
        let is = |word: &&str| word.eq_ignore_ascii_case(value.trim());
        let invalid = |allowed: String| {
            let message = format!("{name} cannot be \"{value:.80}\"; it takes {allowed}");
            Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
        };
        let shown = match self.values {
            Values::Switch => switch(value).map(on_or_off),
            Values::Integer(least, most) => match value.trim().parse::<i32>() {
                Ok(number) if (least..=most).contains(&number) => Ok(number.to_string()),
                _ => Err(format!("a whole number from {least} to {most}")),
            },
            Values::Choice(words) => words.iter().copied().find(is).map(str::to_owned).ok_or_else(|| words.join(", ")),
            Values::Text => Ok(value.to_owned()),
            Values::Parsed(parse) => parse(value, &old),
            Values::Field { set, .. } => return set(session, value).map_err(invalid),
            Values::Only(names) if names.iter().any(is) => return Ok(()),
            Values::Only(_) | Values::Shown(_) if is(&old.as_str()) => return Ok(()),
            Values::Only(_) | Values::Shown(_) => {
                let message = format!("setting {name} to \"{value:.80}\" is not supported; it stays {old}");
                return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message));
            }
        };
        session.settings.insert(name.to_owned(), shown.map_err(invalid)?);
        Ok(())
    }

    /// Gives it the default that all sessions have.
    pub fn clear(&self, session: &mut Session) -> Result<()> {
        session.settings.remove(self.name);
        if matches!(self.values, Values::Field { .. }) { self.set(session, self.default) } else { Ok(()) }
    }
}

pub(super) fn switch(value: &str) -> Result<bool, String> {
    match value.trim().to_ascii_lowercase().as_str() {
        "on" | "true" | "t" | "yes" | "y" | "1" => Ok(true),
        "off" | "false" | "f" | "no" | "n" | "0" => Ok(false),
        _ => Err("on or off".into()),
    }
}

pub(super) fn on_or_off(on: bool) -> String {
    if on { "on" } else { "off" }.into()
}

pub(super) fn milliseconds(value: &str) -> Result<u32, String> {
    const UNITS: &[(&str, u32)] =
        &[("", 1), ("ms", 1), ("s", 1000), ("min", 60_000), ("h", 3_600_000), ("d", 86_400_000)];
    let value = value.trim();
    let (digits, unit) = value.split_at(value.bytes().take_while(u8::is_ascii_digit).count());
    let unit = UNITS.iter().find(|(name, _)| *name == unit.trim());
    let count = digits.parse::<u32>().ok().zip(unit).and_then(|(count, (_, length))| count.checked_mul(*length));
    count.ok_or_else(|| "milliseconds, or a whole number with s, min, h or d, of at most 49 days".into())
}
