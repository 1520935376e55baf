//! DECLARE, FETCH, MOVE and CLOSE.

use mayfly_catalog::{Error, Result, SqlState};
use mayfly_dialect::{Cursor, Statement};

use super::{Action, Context, prepare};
use crate::cursor::OpenCursor;
use crate::pipeline::{Destination, Pipeline};

const MAX_CURSORS: usize = 100;

pub(super) async fn cursor(context: &mut Context<'_>, statement: &Cursor) -> Result<Action> {
    let cursors = &mut context.session.cursors;
    match statement {
        Cursor::Declare { name, hold, rows } => declare(context, name, *hold, rows).await,
        Cursor::Fetch { name, count, discards } => {
            let cursor = cursors.get(name).ok_or_else(|| unknown(name))?;
            let columns = if *discards { Vec::new() } else { cursor.columns.to_vec() };
            Ok(Action::Fetch { name: name.clone(), count: *count, columns })
        }
        Cursor::Close(Some(name)) => {
            cursors.remove(name).ok_or_else(|| unknown(name))?;
            Ok(Action::Commit("CLOSE CURSOR"))
        }
        Cursor::Close(None) => {
            cursors.clear();
            Ok(Action::Commit("CLOSE CURSOR ALL"))
        }
    }
}

/// The query runs now, so the cursor's rows are those of this moment.
async fn declare(context: &mut Context<'_>, name: &str, hold: bool, rows: &Statement) -> Result<Action> {
    if context.session.block.is_none() && !hold && !context.is_describing() {
        let message = "DECLARE CURSOR needs a transaction block; BEGIN one, or declare the cursor WITH HOLD";
        return Err(Error::new(SqlState::NO_ACTIVE_SQL_TRANSACTION, message));
    }
    if context.session.cursors.contains_key(name) {
        return Err(Error::new(SqlState::DUPLICATE_CURSOR, format!("cursor \"{name}\" is open already; CLOSE it")));
    }
    if context.session.cursors.len() >= MAX_CURSORS {
        let message = format!("the session has {MAX_CURSORS} open cursors; CLOSE some");
        return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
    }
    let action = Box::pin(prepare(rows, context)).await?;
    let Action::Run(Pipeline { source, destination: Destination::Client(columns, claim) }) = action else {
        return Err(Error::new(SqlState::SYNTAX_ERROR, "a cursor needs a query that returns rows"));
    };
    let cursor = OpenCursor::new(columns, hold);
    let destination = Destination::Cursor(cursor.folder.clone(), claim);
    context.session.cursors.insert(name.to_owned(), cursor);
    Ok(Action::Run(Pipeline { source, destination }))
}

pub(crate) fn unknown(name: &str) -> Error {
    let message = format!("cursor \"{name}\" does not exist; COMMIT and ROLLBACK close cursors");
    Error::new(SqlState::INVALID_CURSOR_NAME, message)
}
