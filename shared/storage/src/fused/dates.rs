//! Date functions that are arithmetic on days or microseconds. Those that need the calendar are looked up by the day.

use arrow::datatypes::DataType;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{Column, Literal};
use mayfly_dialect::Cast;
use mayfly_dialect::calendar::{self, DAYS, Length, Part};
use mayfly_kernels::{Arithmetic, Expr, Id, Rounding};

use super::pipeline::Expression;
use super::translate::Translation;

const DAY: i128 = calendar::DAY as i128;

impl Translation {
    pub(super) fn date_function(&mut self, call: &ScalarFunctionExpr, returns: &DataType) -> Option<Id> {
        match (call.name(), call.args()) {
            ("days_between", [end, start]) => self.boundaries(start, end, DAY),
            ("datediff", [part, start, end]) => self.boundaries(start, end, fixed_length(part)?),
            ("add_days", [start, count]) => self.moved(start, count, DAY, returns),
            ("dateadd", [part, count, start]) => self.moved(start, count, fixed_length(part)?, returns),
            ("date_trunc", [part, moment]) => {
                let length = fixed_length(part)?;
                let periods = self.periods(moment, length)?;
                Some(self.times(periods, length))
            }
            ("extract" | "date_part", [part, moment]) => {
                let count = match part_of(part)? {
                    Part::Hour => 24,
                    Part::Minute => 60,
                    _ => return None,
                };
                // Counted from the first day, so that no remainder is negative.
                let length = fixed_length(part)?;
                let periods = self.periods(moment, length)?;
                let periods =
                    self.with_constant(Arithmetic::Subtract, periods, i128::from(*DAYS.start()) * DAY / length);
                let count = self.add(Expr::Integer(count));
                let field = self.add(Expr::Remainder(periods, count));
                Some(if returns.is_floating() { self.add(Expr::ToFloat(field)) } else { field })
            }
            _ => None,
        }
    }

    /// A cast between dates and timestamps.
    pub(super) fn cast_moment(&mut self, moment: &Expression, to: &DataType) -> Option<Id> {
        let micros = self.micros(moment)?;
        self.moment(micros, to)
    }

    fn micros(&mut self, moment: &Expression) -> Option<Id> {
        let value = self.number(moment)?;
        match self.type_of(moment)? {
            DataType::Date32 => Some(self.times(value, DAY)),
            DataType::Timestamp(..) => Some(value),
            _ => None,
        }
    }

    fn moment(&mut self, micros: Id, data_type: &DataType) -> Option<Id> {
        match data_type {
            DataType::Date32 => Some(self.divided(Rounding::Down, micros, DAY)),
            DataType::Timestamp(..) => Some(micros),
            _ => None,
        }
    }

    /// Whole periods of `length` since 1970.
    fn periods(&mut self, moment: &Expression, length: i128) -> Option<Id> {
        let micros = self.micros(moment)?;
        Some(self.divided(Rounding::Down, micros, length))
    }

    fn boundaries(&mut self, start: &Expression, end: &Expression, length: i128) -> Option<Id> {
        let (start, end) = (self.periods(start, length)?, self.periods(end, length)?);
        let value = self.add(Expr::Arithmetic(Arithmetic::Subtract, end, start));
        Some(self.add(Expr::Within { value, min: i64::MIN.into(), max: i64::MAX.into() }))
    }

    fn moved(&mut self, start: &Expression, count: &Expression, length: i128, returns: &DataType) -> Option<Id> {
        let (start, count) = (self.micros(start)?, self.number(count)?);
        let distance = self.times(count, length);
        let value = self.add(Expr::Arithmetic(Arithmetic::Add, start, distance));
        let (min, max) = (i128::from(*DAYS.start()) * DAY, (i128::from(*DAYS.end()) + 1) * DAY - 1);
        let micros = self.add(Expr::Within { value, min, max });
        self.moment(micros, returns)
    }
}

/// The unit in which `expr` sees its one column, of type `data_type`: a day if it uses only a timestamp's date.
pub fn unit_of(expr: &Expression, data_type: &DataType) -> i128 {
    if matches!(data_type, DataType::Timestamp(..)) && ignores_time_of_day(expr) { DAY } else { 1 }
}

fn ignores_time_of_day(expr: &Expression) -> bool {
    let takes_dates = expr.downcast_ref::<ScalarFunctionExpr>().is_some_and(|call| match call.name() {
        "extract" | "date_part" | "date_trunc" | "datediff" => {
            call.args().first().and_then(part_of).is_some_and(|part| part >= Part::Day && part != Part::Epoch)
        }
        _ => Cast::of(call.fun()).is_some() && call.args().len() == 2 && *call.return_type() == DataType::Date32,
    });
    !expr.is::<Column>()
        && expr.children().into_iter().all(|child| (takes_dates && child.is::<Column>()) || ignores_time_of_day(child))
}

fn part_of(name: &Expression) -> Option<Part> {
    Part::parse(&name.downcast_ref::<Literal>()?.value().try_as_str()??.to_ascii_lowercase())
}

/// The microseconds in a date part of a day or less.
fn fixed_length(name: &Expression) -> Option<i128> {
    match part_of(name).filter(|part| *part <= Part::Day)?.length() {
        Length::Micros(length) => Some(length.into()),
        Length::Months(_) => None,
    }
}
