//! The present time. It is a constant of the plan, so that every task sees the same.

use chrono::{DateTime, Utc};
use mayfly_catalog::Result;
use mayfly_catalog::SqlType::{self, *};

use super::{Call, Function};
use crate::rules::Typed;
use crate::values::calendar::SECOND;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::rewrite(&["getdate"], |call| {
        let start = call.environment.statement_start.timestamp() * SECOND;
        call.exactly().and_then(|[]| Typed::instant(start).coerce(Timestamp))
    })
    .fleeting()
    .doc("GETDATE()", "When the statement began, to the second, as a `TIMESTAMP` in the session's zone."),
    Function::rewrite(&["sysdate", "localtimestamp"], |call| transaction_start(call, Timestamp))
        .fleeting()
        .doc("SYSDATE", "When the transaction began, as a `TIMESTAMP` in the session's zone."),
    Function::rewrite(&["current_timestamp", "now", "transaction_timestamp"], |call| {
        transaction_start(call, TimestampTz)
    })
    .fleeting()
    .doc("CURRENT_TIMESTAMP [(places)]", "When the transaction began, as a `TIMESTAMPTZ`."),
    Function::rewrite(&["statement_timestamp"], |call| moment(call.environment.statement_start, call, TimestampTz))
        .fleeting()
        .doc("STATEMENT_TIMESTAMP()", "When the statement began, as a `TIMESTAMPTZ`."),
    Function::rewrite(&["current_date"], |call| transaction_start(call, Date))
        .fleeting()
        .doc("CURRENT_DATE", "The date in the session's zone when the transaction began."),
    Function::rewrite(&["current_time"], |call| transaction_start(call, TimeTz))
        .fleeting()
        .doc("CURRENT_TIME [(places)]", "When the transaction began, as a `TIMETZ`."),
    Function::rewrite(&["localtime"], |call| transaction_start(call, Time))
        .fleeting()
        .doc("LOCALTIME [(places)]", "When the transaction began, as a `TIME` in the session's zone."),
    Function::rewrite(&["timeofday"], |call| {
        let environment = call.environment;
        let start = moment(environment.statement_start, call, TimestampTz)?;
        super::call("to_char", vec![start, Typed::text("Dy Mon DD HH24:MI:SS.US YYYY TZ")], environment)
    })
    .fleeting()
    .doc("TIMEOFDAY()", "When the statement began, as text such as `Tue Mar 04 05:06:07.123456 2031 UTC`."),
];

fn transaction_start(call: Call, sql_type: SqlType) -> Result<Typed> {
    moment(call.environment.transaction_start, call, sql_type)
}

/// The one argument that the call may have says how many places the seconds keep.
fn moment(time: DateTime<Utc>, call: Call, sql_type: SqlType) -> Result<Typed> {
    let places = match &call.args[..] {
        [] => 6,
        [places] => places.constant_integer().filter(|places| *places >= 0).ok_or_else(|| call.mismatch())?,
        _ => return Err(call.mismatch()),
    };
    let unit = 10i64.pow(6 - places.min(6) as u32);
    Typed::instant(time.timestamp_micros() / unit * unit).coerce(sql_type)
}
