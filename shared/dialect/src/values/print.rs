//! Values as text, the way Postgres prints them.

use std::fmt::{Display, LowerExp, Write};

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray, StringViewBuilder};
use arrow::compute::cast;
use arrow::datatypes::*;
use chrono::Datelike;
use mayfly_catalog::{Error, PgType, Result, SqlType};

use super::calendar::{DAY, HOUR, MINUTE, MONTHS, SECOND, WEEKDAYS, civil};
use super::interval;
use super::number::POWERS;
use super::style::{Format, Order, Style};
use super::zone::offset_text;
use crate::{IntoSql, arrow_type};

/// The cells of a column in the plain style, from which they read back the same.
pub fn to_text(array: &ArrayRef, sql_type: SqlType) -> Result<Vec<Option<String>>> {
    Ok(Style::PLAIN.print_column(array, sql_type)?.iter().map(|cell| cell.map(str::to_owned)).collect())
}

impl Style {
    /// The cells of a result column. CHAR is padded to its length.
    pub fn print_column(&self, array: &ArrayRef, sql_type: SqlType) -> Result<StringViewArray> {
        if *array.data_type() != arrow_type(sql_type) {
            return Err(Error::internal(format!("a column of type {sql_type} holds {}", array.data_type())));
        }
        let blanks = match sql_type {
            SqlType::Varchar(_) | SqlType::SmallInt | SqlType::Integer | SqlType::BigInt => {
                return Ok(cast(array, &DataType::Utf8View).sql()?.as_string_view().clone());
            }
            SqlType::Char(length) => " ".repeat(length as usize),
            _ => String::new(),
        };
        let (mut cells, mut cell) = (StringViewBuilder::with_capacity(array.len()), String::new());
        for row in 0..array.len() {
            if array.is_null(row) {
                cells.append_null();
                continue;
            }
            cell.clear();
            self.write_cell(array, sql_type, row, &mut cell);
            cell.push_str(blanks.get(cell.len()..).unwrap_or_default());
            cells.append_value(&cell);
        }
        Ok(cells.finish())
    }

    /// Appends one cell that is not NULL, with no padding.
    pub fn write_cell(&self, array: &ArrayRef, sql_type: SqlType, row: usize, out: &mut String) {
        match sql_type {
            SqlType::TimeTz => {
                let utc = array.as_primitive::<Time64MicrosecondType>().value(row);
                let _ = time((utc + self.offset).rem_euclid(DAY), out);
                out.push_str(&offset_text(self.offset));
            }
            SqlType::Super => super::document::print(array.as_binary_view().value(row), out),
            SqlType::Postgres(PgType::Reference(_)) => {
                out.push_str(super::postgres::split_reference(array.as_string_view().value(row)).1);
            }
            _ => self.print(array, row, out),
        }
    }

    /// Appends a value that is not NULL, from an array of one of the types in [`arrow_type`].
    pub(crate) fn print(&self, array: &dyn Array, row: usize, out: &mut String) {
        // Writing to a `String` cannot fail.
        let _ = write_value(array, row, self, out);
    }
}

/// [`Style::print`] in the plain style.
pub(crate) fn print(array: &dyn Array, row: usize, out: &mut String) {
    Style::PLAIN.print(array, row, out);
}

fn write_value(array: &dyn Array, row: usize, style: &Style, out: &mut String) -> std::fmt::Result {
    match array.data_type() {
        DataType::Boolean => out.write_str(if array.as_boolean().value(row) { "t" } else { "f" }),
        DataType::Int16 => write!(out, "{}", array.as_primitive::<Int16Type>().value(row)),
        DataType::Int32 => write!(out, "{}", array.as_primitive::<Int32Type>().value(row)),
        DataType::Int64 => write!(out, "{}", array.as_primitive::<Int64Type>().value(row)),
        DataType::Float32 => float(array.as_primitive::<Float32Type>().value(row), f32::DIGITS, style, out),
        DataType::Float64 => float(array.as_primitive::<Float64Type>().value(row), f64::DIGITS, style, out),
        DataType::Decimal128(_, scale) => {
            decimal(array.as_primitive::<Decimal128Type>().value(row), *scale as usize, out)
        }
        DataType::Utf8View => out.write_str(array.as_string_view().value(row)),
        DataType::BinaryView => array.as_binary_view().value(row).iter().try_for_each(|byte| write!(out, "{byte:02x}")),
        DataType::Date32 => date(array.as_primitive::<Date32Type>().value(row).into(), None, "", style, out),
        DataType::Time64(_) => time(array.as_primitive::<Time64MicrosecondType>().value(row), out),
        DataType::Timestamp(_, zone) => {
            let micros = array.as_primitive::<TimestampMicrosecondType>().value(row);
            let offset = zone.as_ref().map(|_| style.zone.offset_at(micros));
            let zone = match offset {
                None => String::new(),
                Some(offset) if style.dates.format == Format::Iso => offset_text(offset),
                Some(_) => format!(" {}", style.zone.abbreviation_at(micros)),
            };
            let local = micros + offset.unwrap_or(0);
            date(local.div_euclid(DAY), Some(local.rem_euclid(DAY)), &zone, style, out)
        }
        DataType::Interval(_) => duration(array.as_primitive::<IntervalMonthDayNanoType>().value(row), out),
        other => write!(out, "a value of type {other}"),
    }
}

/// `digits` is how many the type is sure to hold.
fn float<F: Into<f64> + Copy + Display + LowerExp>(
    value: F,
    digits: u32,
    style: &Style,
    out: &mut String,
) -> std::fmt::Result {
    let wide: f64 = value.into();
    if wide.is_infinite() {
        return out.write_str(if wide < 0.0 { "-Infinity" } else { "Infinity" });
    }
    let is_exact = style.float_digits == Style::EXACT_FLOATS;
    if wide.is_nan()
        || wide == 0.0
        || is_exact && wide.abs() < POWERS[digits as usize] as f64 && wide.abs() as f32 >= 1e-4
    {
        return write!(out, "{value}");
    }
    let digits = (digits as i32 + i32::from(style.float_digits)).max(1);
    let text = if is_exact { format!("{value:e}") } else { format!("{wide:.*e}", digits as usize - 1) };
    let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    let exponent = exponent.parse::<i32>().unwrap_or_default();
    if is_exact || !(-4..digits).contains(&exponent) {
        return write!(out, "{}e{exponent:+03}", without_last_zeros(mantissa));
    }
    out.write_str(without_last_zeros(&format!("{wide:.*}", (digits - 1 - exponent) as usize)))
}

fn without_last_zeros(number: &str) -> &str {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}

fn decimal(value: i128, scale: usize, out: &mut String) -> std::fmt::Result {
    let (sign, digits, one) = (if value < 0 { "-" } else { "" }, value.unsigned_abs(), POWERS[scale] as u128);
    if scale == 0 { write!(out, "{value}") } else { write!(out, "{sign}{}.{:0scale$}", digits / one, digits % one) }
}

fn date(days: i64, micros: Option<i64>, zone: &str, style: &Style, out: &mut String) -> std::fmt::Result {
    let date = civil(days);
    let ((common_era, year), month, day) = (date.year_ce(), date.month(), date.day());
    let day_first = style.dates.order == Order::Dmy;
    let (first, second) = if day_first { (day, month) } else { (month, day) };
    match (style.dates.format, micros) {
        (Format::Iso, _) => write!(out, "{year:04}-{month:02}-{day:02}")?,
        (Format::Sql, _) => write!(out, "{first:02}/{second:02}/{year:04}")?,
        (Format::German, _) => write!(out, "{day:02}.{month:02}.{year:04}")?,
        (Format::Postgres, None) => write!(out, "{first:02}-{second:02}-{year:04}")?,
        (Format::Postgres, Some(_)) => {
            let (weekday, month) =
                (WEEKDAYS[date.weekday().num_days_from_sunday() as usize], MONTHS[month as usize - 1]);
            match day_first {
                true => write!(out, "{weekday:.3} {day:02} {month:.3}")?,
                false => write!(out, "{weekday:.3} {month:.3} {day:02}")?,
            }
        }
    }
    if let Some(micros) = micros {
        out.push(' ');
        time(micros, out)?;
        if style.dates.format == Format::Postgres {
            write!(out, " {year:04}")?;
        }
    }
    write!(out, "{zone}{}", if common_era { "" } else { " BC" })
}

fn time(micros: i64, out: &mut String) -> std::fmt::Result {
    write!(out, "{:02}:{:02}:{:02}", micros / HOUR, micros % HOUR / MINUTE, micros % MINUTE / SECOND)?;
    if micros % SECOND != 0 {
        write!(out, ".{:06}", micros % SECOND)?;
        out.truncate(out.trim_end_matches('0').len());
    }
    Ok(())
}

fn duration(value: IntervalMonthDayNano, out: &mut String) -> std::fmt::Result {
    let (months, days, micros) = interval::parts(value);
    let (mut gap, mut plus) = ("", "");
    for (count, unit) in [(months / 12, "year"), (months % 12, "mon"), (days, "day")] {
        if count != 0 {
            write!(
                out,
                "{gap}{}{count} {unit}{}",
                if count > 0 { plus } else { "" },
                if count == 1 { "" } else { "s" }
            )?;
            (gap, plus) = (" ", if count < 0 { "+" } else { "" });
        }
    }
    if micros == 0 && !gap.is_empty() {
        return Ok(());
    }
    write!(out, "{gap}{}", if micros < 0 { "-" } else { plus })?;
    time(micros.unsigned_abs() as i64, out)
}
