//! SET, RESET and SHOW.

use mayfly_catalog::{Error, Result};
use mayfly_dialect::{Assignment, ResultColumn, Statement};

use super::{Action, Context, TEXT};
use crate::Session;

pub(super) fn set(session: &mut Session, assignments: &[Assignment]) -> Result<Action> {
    assignments.iter().try_for_each(|assignment| session.assign(assignment))?;
    Ok(Action::Commit(if assignments.iter().any(|assignment| assignment.name == "all") { "RESET" } else { "SET" }))
}

pub(super) fn show(session: &Session, name: &str) -> Result<Action> {
    let (headings, rows) = match name {
        "all" => {
            let rows = session.settings().into_iter().map(|(name, value)| vec![Some(name.to_owned()), Some(value)]);
            (vec!["name", "setting"], rows.collect())
        }
        _ => {
            let capitalised =
                ["DateStyle", "IntervalStyle", "TimeZone"].into_iter().find(|it| it.eq_ignore_ascii_case(name));
            (vec![capitalised.unwrap_or(name)], vec![vec![session.show(name)?]])
        }
    };
    let columns = headings.into_iter().map(|name| ResultColumn { name: name.into(), sql_type: TEXT });
    Ok(Action::Rows { tag: "SHOW", columns: session.described(columns.collect()), rows })
}

impl Context<'_> {
    /// Does what the statement's calls of SET_CONFIG ask for. They must be in places that are reached exactly once.
    pub fn apply_set_config(&mut self, statement: &Statement) -> Result<()> {
        let assignments = self.engine.environment.take_assignments();
        match statement {
            _ if assignments.is_empty() => Ok(()),
            Statement::Query(query) if query.lone_calls(&["set_config"]) == assignments.len() => {
                set(self.session, &assignments).map(drop)
            }
            _ => Err(Error::unsupported("SET_CONFIG anywhere but as a whole item of a SELECT without FROM or WHERE")),
        }
    }
}
