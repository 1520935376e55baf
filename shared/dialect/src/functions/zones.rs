//! Conversions between time zones that a query names.

use std::collections::HashMap;

use arrow::datatypes::TimestampMicrosecondType;
use mayfly_catalog::Result;
use mayfly_catalog::SqlType::{Interval, Timestamp, TimestampTz};

use super::date_arithmetic::{in_range, micros};
use super::kernel::Kernel;
use super::{Call, Function, invalid_argument};
use crate::Zone;
use crate::error::excerpt;
use crate::rules::Typed;
use crate::rules::operators::negate;
use crate::types::TEXT;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::rewrite(&["convert_timezone"], convert_timezone).doc(
        "CONVERT_TIMEZONE([source,] target, timestamp)",
        "What clocks show in the target zone when they show the timestamp in the source zone, by default UTC.",
    ),
    Function::rewrite(&["timezone"], at_time_zone).doc(
        "TIMEZONE(zone, timestamp)\ntimestamp AT TIME ZONE zone",
        "Of a `TIMESTAMPTZ`, what the zone's clocks show. Of a `TIMESTAMP`, the instant at which they show it.",
    ),
    Function::hidden(BETWEEN_ZONES),
];

const BETWEEN_ZONES: Kernel = Kernel::new("convert_timezone", |args| {
    let (from, to, local) = (args.text(0), args.text(1), micros(args, 2));
    let (mut known, mut last) = (HashMap::new(), None);
    args.map::<TimestampMicrosecondType>(|row| {
        let names = (from(row), to(row));
        let (from, to) = match last {
            Some((last_names, zones)) if last_names == names => zones,
            _ => {
                let zones = match known.get(&names) {
                    Some(zones) => *zones,
                    None => *known.entry(names).or_insert((zone(names.0)?, zone(names.1)?)),
                };
                last.insert((names, zones)).1
            }
        };
        in_range(from.to_utc(local(row)).and_then(|utc| to.to_local(utc)))
    })
});

fn convert_timezone(mut call: Call) -> Result<Typed> {
    if call.args.len() == 2 {
        call.args.insert(0, Typed::text("UTC"));
    }
    Ok(BETWEEN_ZONES.apply(westward(call)?.takes(&[TEXT, TEXT, Timestamp])?.args, Timestamp))
}

fn at_time_zone(call: Call) -> Result<Typed> {
    let from = if call.type_of(1) == Timestamp { Timestamp } else { TimestampTz };
    let [zone, value] = westward(call)?.takes(&[TEXT, from])?.exactly()?;
    Ok(match from {
        Timestamp => BETWEEN_ZONES.apply([zone, Typed::text("UTC"), value], TimestampTz),
        _ => BETWEEN_ZONES.apply([Typed::text("UTC"), zone, value], Timestamp),
    })
}

/// An interval counts east, and the text that it becomes counts west.
fn westward(mut call: Call) -> Result<Call> {
    let turn = |arg: Typed| if arg.sql_type == Interval { negate(arg) } else { Ok(arg) };
    call.args = call.args.into_iter().map(turn).collect::<Result<_>>()?;
    Ok(call)
}

fn zone(name: &str) -> Result<Zone> {
    Zone::parse(name).ok_or_else(|| {
        invalid_argument(format!("time zone \"{}\" is not known; write it like America/New_York", excerpt(name)))
    })
}
