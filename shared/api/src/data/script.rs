//! From a request's SQL to the script that runs.

use std::collections::{BTreeSet, HashMap};

use mayfly_dialect::{Control, Statement, parse, with_named_parameters};
use mayfly_warehouse::{is_complete, split_script};

use super::fault::{Result, invalid};
use super::request::Asked;

const STATEMENTS_PER_BATCH: usize = 40;

/// Its statements, with their parameters' values.
pub(super) fn statements(asked: &Asked) -> Result<Vec<String>> {
    let parameters = asked.parameters.as_deref().unwrap_or_default();
    let values: HashMap<_, _> = parameters.iter().map(|it| (it.name.as_str(), it.value.as_str())).collect();
    if values.len() < parameters.len() {
        return Err(invalid("two parameters have the same name"));
    }
    let mut used = BTreeSet::new();
    let mut read = |sql: &str| -> Result<Vec<String>> {
        let sql = with_named_parameters(sql, |name| values.get(name).copied(), &mut used)?;
        Ok(split_script(&sql)?.into_iter().map(str::to_owned).collect())
    };
    let mut statements = Vec::new();
    match (&asked.sql, &asked.sqls) {
        (Some(sql), None) => statements = read(sql)?,
        (None, Some(batch)) if batch.len() <= STATEMENTS_PER_BATCH => {
            for (index, sql) in batch.iter().enumerate() {
                statements.extend(read(sql)?);
                if statements.len() != index + 1 {
                    return Err(invalid(format!("item {} of Sqls is not one statement", index + 1)));
                }
            }
        }
        _ => {}
    }
    if statements.is_empty() {
        return Err(invalid(format!("give a statement in Sql, or 1 to {STATEMENTS_PER_BATCH} in Sqls")));
    }
    // It would take in the statements after it.
    if statements.len() > 1 && !statements.iter().all(|sql| is_complete(&format!("{sql}\n;"))) {
        return Err(invalid("a quote or a comment in the SQL is not closed"));
    }
    match parameters.iter().find(|parameter| !used.contains(&parameter.name)) {
        Some(unused) => Err(invalid(format!("the SQL does not use the parameter :{:.100}", unused.name))),
        None => Ok(statements),
    }
}

/// Joins the statements, and gives the position of each. With `atomic`, those outside a transaction of their own are
/// put in one, as the Postgres port does with the statements of one message.
pub(super) fn join(statements: &[String], atomic: bool) -> (String, Vec<usize>) {
    let (mut script, mut positions) = (Vec::new(), Vec::new());
    let (mut is_open, mut is_ours) = (false, false);
    for sql in statements {
        if atomic {
            if !is_open {
                script.push("BEGIN");
                (is_open, is_ours) = (true, true);
            }
            match parse(sql) {
                Ok(Statement::Control(Control::Begin { .. })) => is_ours = false,
                Ok(Statement::Control(Control::Commit | Control::Rollback)) => is_open = false,
                _ => {}
            }
        }
        positions.push(script.len());
        script.push(sql);
    }
    script.extend((is_open && is_ours).then_some("COMMIT"));
    (script.join("\n;\n"), positions)
}
