//! The point in history that a version clause means.

use chrono::DateTime;
use datafusion::common::ScalarValue;
use datafusion::execution::SessionState;
use mayfly_catalog::{Error, Point, Result, SqlState, SqlType};

use super::scope::Scope;
use super::values::evaluate;
use super::{Binder, Relations, refuse, subquery};
use crate::Version;

pub fn point_of(version: &Version, state: &SessionState) -> Result<Point> {
    let written = match version {
        Version::Commit(number) => return Ok(Point::Commit(*number)),
        Version::Snapshot(name) => return Ok(Point::Snapshot(name.clone())),
        Version::Time(written) => written,
    };
    let relations = Relations::new();
    let mut binder = Binder::new(&relations, Some(state));
    let time = binder.plain_expr(written, &Scope::default(), "AS OF")?;
    refuse(&[(subquery::is_in(&time.expr), "a subquery in AS OF")])?;
    let micros = match evaluate(time.cast(SqlType::TimestampTz, false)?.expr)? {
        ScalarValue::TimestampMicrosecond(micros, _) => micros,
        _ => None,
    };
    let not_a_time =
        || Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("AS OF needs a time, and {written} is none"));
    micros.and_then(DateTime::from_timestamp_micros).map(Point::Time).ok_or_else(not_a_time)
}
