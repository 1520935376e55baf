//! The server's connections. As with SET_CONFIG, what a call asks for is noted while the statement is planned.

use datafusion::common::ScalarValue;
use mayfly_catalog::SqlType::{BigInt, Integer};
use mayfly_catalog::{Error, Result};

use super::{Call, Function};
use crate::Signal;
use crate::rules::Typed;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::rewrite(&["pg_backend_pid"], |call| Ok(Typed::literal(call.takes(&[])?.environment.pid, Integer)))
        .fleeting()
        .doc("PG_BACKEND_PID()", "The id of this connection to the Postgres port, or elsewhere of the process."),
    Function::rewrite(&["pg_cancel_backend"], |call| signal(call, false)).fleeting().doc(
        "PG_CANCEL_BACKEND(pid)",
        "As `CANCEL pid`; 1 if there is such a connection, else 0. Only as a whole item of a `SELECT` without `FROM`.",
    ),
    Function::rewrite(&["pg_terminate_backend"], |call| signal(call, true))
        .fleeting()
        .doc("PG_TERMINATE_BACKEND(pid)", "The same, but it ends the connection and rolls back its transaction."),
];

fn signal(call: Call, terminates: bool) -> Result<Typed> {
    let call = call.takes(&[BigInt])?;
    let pid = match call.args[0].constant() {
        Some(ScalarValue::Int64(Some(pid))) => i32::try_from(*pid).unwrap_or(0),
        Some(_) => return Ok(Typed::null(Integer)),
        None => return Err(Error::unsupported(format!("{} with an argument that is not a constant", call.name))),
    };
    call.environment.signals.lock().map_err(Error::internal)?.push(Signal { pid, terminates });
    Ok(Typed::literal(i32::from(call.environment.backends.contains(&pid)), Integer))
}
