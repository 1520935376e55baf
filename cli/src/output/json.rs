//! `--format json`: one line for each statement.

use std::io::{self, BufRead, Write};

use mayfly_warehouse::{ResultColumn, Summary};
use serde_json::to_writer;

use super::{Buffer, Layout};

#[derive(Default)]
pub struct Json {
    has_rows: bool,
}

impl Layout for Json {
    fn spool(&mut self, _: &[ResultColumn], row: &[Option<&str>], spool: &mut Buffer) -> io::Result<()> {
        if std::mem::replace(&mut self.has_rows, true) {
            spool.write_all(b",")?;
        }
        Ok(to_writer(spool, row)?)
    }

    fn print(&self, summary: &Summary, spooled: &mut dyn BufRead, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(br#"{"tag":"#)?;
        to_writer(&mut *out, &summary.tag)?;
        out.write_all(br#","columns":"#)?;
        to_writer(&mut *out, &summary.columns)?;
        out.write_all(br#","rows":["#)?;
        io::copy(spooled, out)?;
        out.write_all(br#"],"stats":"#)?;
        to_writer(&mut *out, &summary.stats)?;
        out.write_all(b"}\n")
    }
}
