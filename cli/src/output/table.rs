//! `--format table`: aligned columns, for people. The widths are learned while the rows are spooled, so that a result
//! of any length is aligned without being held in memory.

use std::io::{self, BufRead, Write};

use mayfly_catalog::SqlType;
use mayfly_warehouse::{ResultColumn, Summary};
use unicode_width::UnicodeWidthStr;

use super::{Buffer, Layout, harmless, is_plain};

/// A longer cell sticks out, rather than pad every other row to its length.
const WIDEST_COLUMN: usize = 120;

#[derive(Default)]
pub struct Table {
    widths: Vec<usize>,
    rows: u64,
}

/// Such as `3.1 ms, $0.00000041`.
pub fn time_and_cost(elapsed_ms: f64, cost_usd: f64) -> String {
    let time =
        if elapsed_ms < 1000.0 { format!("{elapsed_ms:.1} ms") } else { format!("{:.2} s", elapsed_ms / 1000.0) };
    let places = if cost_usd > 0.0 { (1.0 - cost_usd.log10().floor()).clamp(2.0, 12.0) as usize } else { 0 };
    format!("{time}, ${cost_usd:.places$}")
}

impl Layout for Table {
    /// A harmless cell has no tab or newline, so those can part the cells.
    fn spool(&mut self, _: &[ResultColumn], row: &[Option<&str>], spool: &mut Buffer) -> io::Result<()> {
        self.rows += 1;
        self.widths.resize(row.len(), 0);
        for (cell, width) in row.iter().zip(&mut self.widths) {
            let cell = harmless(cell.unwrap_or("NULL"));
            *width = display_width(&cell).max(*width);
            write!(spool, "{cell}\t")?;
        }
        spool.write_all(b"\n")
    }

    fn print(&self, summary: &Summary, spooled: &mut dyn BufRead, out: &mut dyn Write) -> io::Result<()> {
        let Summary { tag, columns, stats, .. } = summary;
        let source = if stats.result_cache_hit { ", from the result cache" } else { "" };
        let bill = time_and_cost(stats.elapsed_ms, stats.cost_usd) + source;
        if columns.is_empty() {
            return writeln!(out, "{} ({bill})", harmless(tag));
        }
        let names: Vec<_> = columns.iter().map(|column| harmless(&column.name)).collect();
        let width = |index: usize| self.widths.get(index).map_or(0, |width| *width).max(display_width(&names[index]));
        let shapes =
            columns.iter().enumerate().map(|(index, column)| (width(index).min(WIDEST_COLUMN), is_number(column)));
        let shapes: Vec<_> = shapes.collect();

        line(names.iter().map(AsRef::as_ref), &shapes, out)?;
        writeln!(out, "{}", shapes.iter().map(|(width, _)| "-".repeat(width + 2)).collect::<Vec<_>>().join("+"))?;
        for row in spooled.lines() {
            line(row?.split('\t'), &shapes, out)?;
        }
        writeln!(out, "({} row{}, {bill})\n", self.rows, if self.rows == 1 { "" } else { "s" })
    }
}

/// A shape is a column's width, and whether it is aligned to the right.
fn line<'a>(cells: impl Iterator<Item = &'a str>, shapes: &[(usize, bool)], out: &mut dyn Write) -> io::Result<()> {
    for (index, (cell, &(width, to_right))) in cells.zip(shapes).enumerate() {
        let padding = width.saturating_sub(display_width(cell));
        let before = if to_right { padding } else { 0 };
        let after = if index + 1 == shapes.len() { 0 } else { padding - before + 1 };
        write!(out, "{} {:before$}{cell}{:after$}", if index == 0 { "" } else { "|" }, "", "")?;
    }
    out.write_all(b"\n")
}

fn display_width(text: &str) -> usize {
    if is_plain(text) { text.len() } else { text.width() }
}

fn is_number(column: &ResultColumn) -> bool {
    use SqlType::*;
    matches!(column.sql_type, SmallInt | Integer | BigInt | Decimal { .. } | Real | Double)
}
