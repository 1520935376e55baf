//! Comparisons of dates, times and intervals that are written as functions, and OVERLAPS.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, BooleanArray};
use arrow::datatypes::{DataType, Int32Type, IntervalMonthDayNanoType};
use mayfly_catalog::Result;
use mayfly_catalog::SqlType::{self, *};

use super::date_arithmetic::micros;
use super::kernel::Kernel;
use super::{Call, Function};
use crate::Arithmetic;
use crate::rules::Typed;
use crate::rules::coerce::{common_type, unify};
use crate::rules::operators::arithmetic;
use crate::types::Family;
use crate::values::interval::span;

const SIGN: &str = "-1, 0 or 1, as the first is less than the second, equal to it or greater.";

pub(super) const FUNCTIONS: &[Function] = &[
    Function::rewrite(&["date_cmp"], |call| order(call, Date, Date)).doc("DATE_CMP(date, date)", SIGN),
    Function::rewrite(&["date_cmp_timestamp"], |call| order(call, Date, Timestamp))
        .doc("DATE_CMP_TIMESTAMP(date, timestamp)", SIGN),
    Function::rewrite(&["date_cmp_timestamptz"], |call| order(call, Date, TimestampTz))
        .doc("DATE_CMP_TIMESTAMPTZ(date, timestamptz)", SIGN),
    Function::rewrite(&["timestamp_cmp"], |call| order(call, Timestamp, Timestamp))
        .doc("TIMESTAMP_CMP(timestamp, timestamp)", SIGN),
    Function::rewrite(&["timestamp_cmp_date"], |call| order(call, Timestamp, Date))
        .doc("TIMESTAMP_CMP_DATE(timestamp, date)", SIGN),
    Function::rewrite(&["timestamp_cmp_timestamptz"], |call| order(call, Timestamp, TimestampTz))
        .doc("TIMESTAMP_CMP_TIMESTAMPTZ(timestamp, timestamptz)", SIGN),
    Function::rewrite(&["timestamptz_cmp"], |call| order(call, TimestampTz, TimestampTz))
        .doc("TIMESTAMPTZ_CMP(timestamptz, timestamptz)", SIGN),
    Function::rewrite(&["timestamptz_cmp_date"], |call| order(call, TimestampTz, Date))
        .doc("TIMESTAMPTZ_CMP_DATE(timestamptz, date)", SIGN),
    Function::rewrite(&["timestamptz_cmp_timestamp"], |call| order(call, TimestampTz, Timestamp))
        .doc("TIMESTAMPTZ_CMP_TIMESTAMP(timestamptz, timestamp)", SIGN),
    Function::rewrite(&["interval_cmp"], |call| order(call, Interval, Interval))
        .doc("INTERVAL_CMP(interval, interval)", SIGN),
    Function::rewrite(&["overlaps"], overlaps).doc(
        "(start, end) OVERLAPS (start, end)\nOVERLAPS(start, end, start, end)",
        "Whether two periods share a moment. A period leaves out its end, which may also be given as an interval.",
    ),
    Function::rewrite(&["isfinite"], |call| {
        let sql_type = if call.type_of(0) == Interval { Interval } else { Timestamp };
        let [value] = call.takes(&[sql_type])?.exactly()?;
        Ok(Typed::boolean(value.expr.is_not_null().or(Typed::null(Boolean).expr)))
    })
    .doc("ISFINITE(timestamp)", "True of every date, timestamp and interval, since none can be infinite."),
    Function::hidden(ORDER),
    Function::hidden(OVERLAPS),
];

const ORDER: Kernel = Kernel::new("order_of_moments", |args| {
    if matches!(args.arrays[0].data_type(), DataType::Interval(_)) {
        let [left, right] = [0, 1].map(|index| args.values::<IntervalMonthDayNanoType>(index));
        return args.map::<Int32Type>(|row| Ok(span(left(row)).cmp(&span(right(row))) as i32));
    }
    let (left, right) = (micros(args, 0), micros(args, 1));
    args.map::<Int32Type>(|row| Ok(left(row).cmp(&right(row)) as i32))
});

/// With an end that is NULL, the answer may still be known.
const OVERLAPS: Kernel = Kernel::new("periods_overlap", |args| {
    let readers = [0, 1, 2, 3].map(|index| (micros(args, index), args.place(index)));
    let overlap = |row| {
        let bound = |index: usize| args.arrays[index].is_valid(readers[index].1(row)).then(|| readers[index].0(row));
        let period = |first| match (bound(first), bound(first + 1)) {
            (Some(a), Some(b)) => Some((a.min(b), Some(a.max(b)))),
            (a, b) => Some((a.or(b)?, None)),
        };
        let (a, b) = (period(0)?, period(2)?);
        let (early, late) = if a.0 < b.0 { (a, b) } else { (b, a) };
        match late.0.cmp(&early.1?) {
            _ if late.0 == early.0 => late.1.map(|_| true),
            Ordering::Less => Some(true),
            _ => late.1.map(|_| false),
        }
    };
    Ok(Arc::new((0..args.rows).map(overlap).collect::<BooleanArray>()))
})
.seeing_nulls();

fn order(call: Call, left: SqlType, right: SqlType) -> Result<Typed> {
    Ok(ORDER.apply(unify(call.takes(&[left, right])?.args, "a comparison's")?, Integer))
}

fn overlaps(call: Call) -> Result<Typed> {
    let known = common_type(call.args.iter().filter(|arg| !arg.is_untyped() && arg.sql_type != Interval), "OVERLAPS")?;
    let Some(known) = known.or(Some(Timestamp)).filter(|known| known.is_instant() || known.is_time()) else {
        return Err(call.mismatch());
    };
    if call.type_of(0) == Interval || call.type_of(2) == Interval {
        return Err(call.mismatch());
    }
    let (mut bounds, [a, b, c, d]) = (Vec::new(), call.exactly()?);
    for (start, end) in [(a, b), (c, d)] {
        let start = start.coerce(known)?;
        let end =
            if end.sql_type == Interval { arithmetic(start.clone(), Arithmetic::Add, end) } else { end.coerce(known) };
        bounds.extend([start, end?]);
    }
    Ok(OVERLAPS.apply(unify(bounds, "OVERLAPS")?, Boolean))
}
