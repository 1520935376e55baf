//! RowDescription and DataRow. Values always go out as the types that the client was told.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::{CastOptions, cast_with_options};
use bytes::{BufMut, BytesMut};
use mayfly_catalog::{Error, Result, SqlState, SqlType};
use mayfly_dialect::arrow_type;
use mayfly_warehouse::{ResultColumn, Rows};
use pgwire::messages::data::{FieldDescription, NoData, RowDescription};

use super::wire::{counted, encode, frame, without_nul};
use super::{binary, violation};

/// In Postgres's words, which drivers look for.
pub const STALE: &str = "cached plan must not change result type";

/// Whose reading of the protocol applies.
#[derive(Clone, Copy, PartialEq)]
pub enum Driver {
    Postgres,
    /// redshift_connector. It has its own binary form of INTERVAL. It also decodes a VARBYTE as UTF-8 unless the server
    /// speaks Redshift's extended protocol, so it is told VARCHAR, and gives the hexadecimal that Redshift's users get.
    RedshiftPython,
}

/// Which values are binary: none, all, or as listed.
#[derive(Clone, Default)]
pub struct Formats(Vec<i16>);

/// How one statement's rows are sent.
pub struct Shape {
    /// What the client has been told; once rows are under way, what they are sent as.
    columns: Option<Arc<[ResultColumn]>>,
    /// The types of such a statement's columns may follow its parameters' values.
    has_parameters: bool,
    /// Whether the client waits for RowDescription.
    describes: bool,
    /// Whether it waits for NoData in its place.
    wants_no_data: bool,
    formats: Formats,
    driver: Driver,
}

impl Driver {
    pub fn of(version: Option<&str>) -> Self {
        if version.is_some_and(|version| version.starts_with("Redshift Python")) {
            Self::RedshiftPython
        } else {
            Self::Postgres
        }
    }
}

impl Formats {
    pub fn new(codes: Vec<i16>) -> Result<Self> {
        match codes.iter().find(|code| !matches!(code, 0 | 1)) {
            Some(code) => Err(violation(format!("the format code {code} is neither text (0) nor binary (1)"))),
            None => Ok(Self(codes)),
        }
    }

    pub fn check(&self, count: usize, what: &str) -> Result<()> {
        match self.0.len() {
            codes @ 2.. if codes != count => Err(violation(format!("Bind has {codes} formats for {count} {what}"))),
            _ => Ok(()),
        }
    }

    pub fn is_binary(&self, index: usize) -> bool {
        self.0.get(index).or(self.0.first()) == Some(&1)
    }
}

impl Shape {
    /// For a simple query.
    pub fn text(driver: Driver) -> Self {
        Self { wants_no_data: false, ..Self::described(Formats::default(), driver) }
    }

    pub fn described(formats: Formats, driver: Driver) -> Self {
        Self::promised(None, false, true, formats, driver)
    }

    pub fn promised(
        columns: Option<Arc<[ResultColumn]>>,
        has_parameters: bool,
        describes: bool,
        formats: Formats,
        driver: Driver,
    ) -> Self {
        Self { columns, has_parameters, describes, wants_no_data: describes, formats, driver }
    }

    pub fn columns(&self) -> Option<Arc<[ResultColumn]>> {
        self.columns.clone()
    }

    pub fn has_rows(&self) -> bool {
        self.columns.as_ref().is_some_and(|columns| !columns.is_empty())
    }

    /// Checks the statement's columns against any that were promised, and describes them if that was asked for.
    pub fn begin(&mut self, actual: &[ResultColumn], out: &mut BytesMut) -> Result<()> {
        // An EXECUTE may have come to stand for a write. That has committed by now, and has no rows to be misread.
        if actual.is_empty() {
            self.columns = None;
        }
        let columns = self.columns.get_or_insert_with(|| actual.into()).clone();
        let fits = |(promised, actual): (&ResultColumn, &ResultColumn)| match self.has_parameters {
            true => {
                (promised.name == actual.name || promised.name == "?column?")
                    && can_be_sent_as(actual.sql_type, promised.sql_type)
            }
            false => promised.name == actual.name && promised.sql_type.oid() == actual.sql_type.oid(),
        };
        if columns.len() != actual.len() || !columns.iter().zip(actual).all(fits) {
            let or_cast =
                if self.has_parameters { ", or cast its parameters to the types of their values" } else { "" };
            let message = format!("{STALE}; prepare the statement again{or_cast}");
            return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message));
        }
        if columns.is_empty() {
            return if self.wants_no_data { encode(&NoData::new(), out) } else { Ok(()) };
        }
        self.formats.check(columns.len(), "columns")?;
        let field = |(index, column): (usize, &ResultColumn)| {
            let (name, shown) = (without_nul(&column.name), self.shown(column.sql_type));
            let format = self.formats.is_binary(index).into();
            FieldDescription::new(name, 0, 0, shown.oid(), shown.size(), shown.modifier(), format)
        };
        if self.describes {
            encode(&RowDescription::new(columns.iter().enumerate().map(field).collect()), out)
        } else {
            Ok(())
        }
    }

    /// Appends a message of type `kind` for each row, with the number of its values and each one's length and bytes.
    pub fn write(&self, rows: &Rows, kind: u8, out: &mut BytesMut) -> Result<()> {
        let columns = self.columns.as_deref().unwrap_or(rows.columns());
        // None where the value's text is sent, which for strings is also their binary form.
        let binary_values = |(index, (column, array)): (usize, (&ResultColumn, &ArrayRef))| {
            let shown = self.shown(column.sql_type);
            let array = converted(array, rows.columns()[index].sql_type, shown)?;
            Ok((self.formats.is_binary(index) && !binary::is_text(shown.oid())).then_some((array, shown)))
        };
        let arrays: Vec<_> = columns.iter().zip(rows.arrays()).enumerate().map(binary_values).collect::<Result<_>>()?;
        let texts = if arrays.iter().any(Option::is_none) { rows.printed()? } else { Vec::new() };
        let write_row = |row: usize, out: &mut BytesMut| {
            out.put_i16(arrays.len() as i16);
            for (index, array) in arrays.iter().enumerate() {
                match array {
                    Some((array, shown)) if array.is_valid(row) => {
                        counted(out, 0, |out| binary::write(array, row, *shown, self.driver, out))?;
                    }
                    None if texts[index].is_valid(row) => {
                        let text = texts[index].value(row);
                        out.put_i32(text.len() as i32);
                        out.put_slice(text.as_bytes());
                    }
                    _ => out.put_i32(-1),
                }
            }
            Ok(())
        };
        (0..rows.len()).try_for_each(|row| frame(kind, out, |out| write_row(row, out)))
    }

    fn shown(&self, sql_type: SqlType) -> SqlType {
        match (sql_type, self.driver) {
            (SqlType::Varbyte(bytes), Driver::RedshiftPython) => SqlType::Varchar(2 * bytes),
            _ => sql_type,
        }
    }
}

/// Whether no value is changed by it. One that is out of range is refused when it comes.
fn can_be_sent_as(actual: SqlType, promised: SqlType) -> bool {
    use SqlType::*;
    match (actual, promised) {
        (_, Varchar(_)) => true,
        (SmallInt | Integer | BigInt, SmallInt | Integer | BigInt | Decimal { .. } | Double) => true,
        (Decimal { .. } | Real, Double) => true,
        _ => actual.oid() == promised.oid(),
    }
}

fn converted(array: &ArrayRef, actual: SqlType, promised: SqlType) -> Result<ArrayRef> {
    let target = match promised {
        _ if actual.oid() == promised.oid() || binary::is_text(promised.oid()) => return Ok(array.clone()),
        SqlType::Decimal { .. } => SqlType::Decimal { precision: 19, scale: 0 },
        other => other,
    };
    cast_with_options(array, &arrow_type(target), &CastOptions { safe: false, ..CastOptions::default() }).map_err(
        |_| {
            let message =
                format!("a result is out of range for {promised}, as which it was described; cast the parameters");
            Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message)
        },
    )
}
