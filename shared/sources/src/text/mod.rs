//! CSV, delimited and fixed-width text. A piece reads the rows that start between its two cuts.

mod advice;
mod batch;
mod cut;
mod dates;
mod escapes;
mod fixed;
mod pattern;
mod plain;
mod rows;
mod scanner;
mod top;
mod values;

use std::sync::{Arc, OnceLock};

use mayfly_catalog::{Error, Result, SqlState, SqlType};
use mayfly_dialect::copy::{Format, Options};

pub(crate) use self::advice::letters;
use self::batch::Batch;
pub(crate) use self::dates::{Spelling, starts_with_year};
use self::rows::{BadRow, Rows};
pub(crate) use self::scanner::{Fault, Field, Quoting, Scanner, Syntax};
pub(crate) use self::top::{SampleRow, Top};
pub(crate) use self::values::{Rules, excerpt, truncate};
use crate::piece::{Origin, Piece};
use crate::target::Target;
use crate::window::Window;

pub(crate) fn check_options(options: &Options, target: &Target) -> Result<()> {
    let (widths, columns) = (options.widths.len(), target.width());
    if options.format == Format::FixedWidth && widths != columns {
        let message = format!("FIXEDWIDTH has {widths} widths and COPY loads {columns} columns; give one for each");
        return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message));
    }
    options.pattern.iter().try_for_each(|text| pattern::Pattern::new(text, columns).map(drop))?;
    Rules::new(Arc::new(options.clone())).map(drop)
}

pub(crate) async fn read(piece: &Piece) -> Result<()> {
    let (top, mut window) = Top::read(piece).await?;
    advice::refuse_misreading(piece, &top)?;
    if piece.range.start == 0 && !piece.options.postgres {
        advice::remark_on_top(piece, &top);
    }
    let (mut end, mut lines_before) = (u64::MAX, 0);
    if !piece.is_streamed() {
        let find = |from, to| cut::row_start(&piece.file, top.syntax, from, to);
        let Some(range) = piece.own_rows(top.head.offset, find).await? else { return Ok(()) };
        match range.start == top.head.offset {
            true => lines_before = top.head.lines_before,
            false => piece.count_lines_from(range.start, top.syntax.newline),
        }
        (end, window) = (range.end, Window::open(piece, range));
    }
    Reader { piece, top, window, lines_before, other_syntax: OnceLock::new() }.read_to(end).await
}

struct Reader<'a> {
    piece: &'a Piece,
    top: Top,
    window: Window,
    /// The header's, if the window has not counted them.
    lines_before: u64,
    other_syntax: OnceLock<Option<String>>,
}

impl Reader<'_> {
    async fn read_to(mut self, end: u64) -> Result<()> {
        let (piece, newline) = (self.piece, self.top.syntax.newline);
        let mut rows = Rows::new(piece, &self.top)?;
        let mut ends_in_total = false;
        while self.window.offset() < end {
            let (bytes, bad) = rows.scan(&self.window, end);
            if let Some(&last) = rows.starts.last() {
                ends_in_total = advice::is_total(&self.window.bytes()[last..bytes]);
                piece.deliver(&Batch::new(&self, &mut rows, bytes)).await?;
            }
            self.window.pass(bytes, newline);
            piece.advance(bytes as u64);
            if let Some(bad) = bad {
                self.reject(bad).await?;
            } else if bytes == 0 && !self.widen().await? {
                break;
            }
        }
        if self.window.offset() > end {
            return Err(Error::internal(format!("{} was cut within a row, at byte {end}", piece.file.name())));
        }
        let takes_label = matches!(piece.target.columns.first().map(|it| it.sql_type), Some(SqlType::Varchar(_)));
        if ends_in_total && takes_label && self.window.is_last() && self.window.bytes().is_empty() {
            piece.notice(format!(
                "the last row of {} looks like a row of totals, and counts as data",
                piece.file.name()
            ));
        }
        piece.passed_lines(self.line(0) - 1);
        Ok(())
    }

    /// Only what follows the piece's end can show that its last quote is never closed.
    async fn widen(&mut self) -> Result<bool> {
        if self.window.widen().await? {
            return Ok(true);
        }
        self.window.extend();
        self.window.widen().await
    }

    /// Passes the row at which the window stands. One whose end is in doubt takes only its first line.
    async fn reject(&mut self, BadRow { length, cause, error, fix }: BadRow) -> Result<()> {
        let (bytes, newline) = (self.window.bytes(), self.top.syntax.newline);
        let line_length = |bytes: &[u8]| memchr::memchr(newline, bytes).map(|at| at + 1);
        let mut length = length.or_else(|| line_length(bytes));
        let origin = || Origin::new(self.line(0), &bytes[..length.unwrap_or(bytes.len())], b"");
        self.piece.reject_for(cause, origin, self.advise(0, error, fix)).await?;
        loop {
            self.window.pass(length.unwrap_or(self.window.bytes().len()), newline);
            if length.is_some() || !self.widen().await? {
                return Ok(());
            }
            length = line_length(self.window.bytes());
        }
    }

    /// The line of a position in the window.
    fn line(&self, position: usize) -> u64 {
        self.lines_before + self.window.lines_to(position, self.top.syntax.newline) + 1
    }

    /// Adds what to do about the row at `position`: `fix`, unless the top of the file suggests something better.
    fn advise(&self, position: usize, error: Error, fix: Option<&str>) -> Error {
        let start = (self.window.offset() + position as u64, &self.window.bytes()[position..]);
        let advice = advice::for_row(self.piece, &self.top, start, &self.other_syntax);
        let advice = advice.filter(|_| error.state != SqlState::CHARACTER_NOT_IN_REPERTOIRE);
        with_fix(error, advice.as_deref().or(fix))
    }
}

/// The fix takes the place of what a query would be told.
pub(crate) fn with_fix(error: Error, fix: Option<&str>) -> Error {
    let Some(fix) = fix else { return error };
    let problem = error.message.trim_end_matches("; widen the column, or cast to cut it");
    Error::new(error.state, format!("{problem}; {fix}"))
}
