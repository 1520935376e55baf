//! `--format csv`: a header and rows, and nothing for a statement without columns.

use std::io::{self, BufRead, Write};

use mayfly_catalog::SqlType;
use mayfly_sources::CsvMarks;
use mayfly_warehouse::{ResultColumn, Summary};

use super::{Buffer, Layout};

pub struct Csv {
    pub escape_formulas: bool,
}

impl Layout for Csv {
    fn spool(&mut self, columns: &[ResultColumn], row: &[Option<&str>], spool: &mut Buffer) -> io::Result<()> {
        let is_text = |column: &ResultColumn| matches!(column.sql_type, SqlType::Char(_) | SqlType::Varchar(_));
        self.line(row.iter().copied().zip(columns.iter().map(is_text)), spool)
    }

    fn print(&self, summary: &Summary, spooled: &mut dyn BufRead, out: &mut dyn Write) -> io::Result<()> {
        if !summary.columns.is_empty() {
            self.line(summary.columns.iter().map(|column| (Some(column.name.as_str()), true)), out)?;
        }
        io::copy(spooled, out).map(drop)
    }
}

impl Csv {
    /// Each cell comes with whether it is text.
    fn line<'a>(&self, cells: impl Iterator<Item = (Option<&'a str>, bool)>, out: &mut dyn Write) -> io::Result<()> {
        let mut line = Vec::new();
        for (index, (cell, is_text)) in cells.enumerate() {
            line.extend((index > 0).then_some(b','));
            let Some(cell) = cell else { continue };
            let is_formula = is_text && self.escape_formulas && cell.starts_with(['=', '+', '-', '@', '\t', '\r']);
            // Bare, the first two would load again as NULL.
            let is_quoted = matches!(cell, "" | "\\N") || is_formula;
            let cell = if is_formula { &format!("'{cell}") } else { cell };
            CsvMarks::parted_by(b',').put(cell, is_quoted, &mut line);
        }
        line.push(b'\n');
        out.write_all(&line)
    }
}
