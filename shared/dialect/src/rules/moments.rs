//! What dates and times need of the session's time zone.

use datafusion::common::ScalarValue;
use mayfly_catalog::Result;
use mayfly_catalog::SqlType::{self, *};

use super::ambient::Ambient;
use super::{Origin, Typed, fleeting};
use crate::Style;
use crate::functions::date_arithmetic::ADD_INTERVAL;
use crate::types::Family;
use crate::values::calendar::DAY;
use crate::values::interval;

impl Typed {
    /// A style, as an argument for a kernel.
    pub(crate) fn style(style: Style) -> Self {
        Self::text(style)
    }

    pub(crate) fn instant(micros: i64) -> Self {
        Self::literal(ScalarValue::TimestampMicrosecond(Some(micros), Some("UTC".into())), TimestampTz)
    }

    pub(crate) fn duration(micros: i64) -> Self {
        Self::literal(ScalarValue::IntervalMonthDayNano(interval::new(0, 0, micros.into())), Interval)
    }

    /// Where a date or a time is `wanted`, `'now'`, `'today'`, `'tomorrow'` and `'yesterday'` stand for one.
    pub(crate) fn relative_to_now(self, wanted: SqlType) -> Result<Self> {
        let word = self.constant_text().filter(|_| self.origin == Origin::Quoted).unwrap_or_default().trim_ascii();
        let now = || {
            fleeting::note();
            Self::instant(Ambient::current().now)
        };
        if word.eq_ignore_ascii_case("now") && (wanted.is_instant() || wanted.is_time()) {
            return now().coerce(if wanted == Date { Timestamp } else { wanted });
        }
        match ["yesterday", "today", "tomorrow"].iter().position(|day| day.eq_ignore_ascii_case(word)) {
            Some(day) if wanted.is_instant() => {
                now().coerce(Date)?.shifted((day as i64 - 1) * DAY, Timestamp).coerce(wanted)
            }
            _ => Ok(self),
        }
    }

    /// The value on the session's clocks, for a kernel that knows no zones. In UTC it stays as it is.
    pub(crate) fn local(self) -> Result<Self> {
        match (self.sql_type, self.origin) {
            (TimeTz, Origin::Offset(offset)) => Ok(self.shifted(offset, Time)),
            _ if Ambient::current().style.zone.is_utc() => Ok(self),
            (TimestampTz, _) => self.coerce(Timestamp),
            (TimeTz, _) => self.coerce(Time),
            _ => Ok(self),
        }
    }

    /// The offset at which a TIMETZ is seen.
    pub(crate) fn time_offset(&self) -> i64 {
        if let Origin::Offset(offset) = self.origin { offset } else { Ambient::current().style.offset }
    }

    /// The moment that is `micros` later, as a value of `sql_type`, with no regard to zones.
    pub(crate) fn shifted(self, micros: i64, sql_type: SqlType) -> Self {
        ADD_INTERVAL.apply([self, Self::duration(micros)], sql_type)
    }
}
