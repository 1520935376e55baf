//! What the user sees. Rows wait in a spool until their statement has succeeded, so no result is ever printed in part.

mod csv;
mod json;
mod table;

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};

use mayfly_catalog::{Error, Result};
use mayfly_warehouse::{ResultColumn, Summary};
use tempfile::SpooledTempFile;

pub use self::table::time_and_cost;
use crate::interrupt;

/// Past this size a result waits in a temporary file.
const SPOOL_MEMORY_BYTES: usize = 8 << 20;
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Style {
    /// How results are printed
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    /// In CSV, put ' before text that a spreadsheet would run as a formula
    #[arg(long)]
    escape_formulas: bool,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    /// Aligned columns, with time and cost
    #[default]
    Table,
    /// A header and rows; NULL is an empty field, and the empty string is ""
    Csv,
    /// One line for each statement, with its tag, columns, rows and stats
    Json,
}

/// Why a command ends early.
pub enum Stop {
    Failed(Error),
    /// It has failed, and has said why.
    Reported,
    /// Ctrl-C came while no statement ran.
    Interrupted,
    /// Whoever read our output has gone, as `head` does.
    PipeClosed {
        work_left: bool,
    },
}

pub struct Spool {
    layout: Box<dyn Layout>,
    rows: Buffer,
}

type Buffer = BufWriter<SpooledTempFile>;

/// One output format, for one statement.
trait Layout: Send {
    fn spool(&mut self, columns: &[ResultColumn], row: &[Option<&str>], spool: &mut Buffer) -> io::Result<()>;
    fn print(&self, summary: &Summary, spooled: &mut dyn BufRead, out: &mut dyn Write) -> io::Result<()>;
}

impl Spool {
    pub fn new(style: Style) -> Self {
        let layout: Box<dyn Layout> = match style.format {
            Format::Table => Box::new(table::Table::default()),
            Format::Csv => Box::new(csv::Csv { escape_formulas: style.escape_formulas }),
            Format::Json => Box::new(json::Json::default()),
        };
        Self { layout, rows: BufWriter::with_capacity(BUFFER_BYTES, SpooledTempFile::new(SPOOL_MEMORY_BYTES)) }
    }

    pub fn add(&mut self, columns: &[ResultColumn], row: &[Option<&str>]) -> Result<()> {
        self.layout.spool(columns, row, &mut self.rows).map_err(spool_failed)
    }

    pub fn print(mut self, summary: &Summary) -> Result<(), Stop> {
        summary.notices.iter().for_each(|notice| say(&format!("INFO: {notice}")));
        self.rows.rewind().map_err(spool_failed)?;
        let mut spooled = BufReader::with_capacity(BUFFER_BYTES, Interruptible(self.rows.get_mut()));
        write_out(|out| self.layout.print(summary, &mut spooled, out))
    }
}

/// Prints a line of our own on standard output.
pub fn print_line(text: &str) -> Result<(), Stop> {
    write_out(|out| writeln!(out, "{text}"))
}

/// The same for a line that quotes stored names.
pub fn print_harmless(text: &str) -> Result<(), Stop> {
    print_line(&harmless(text))
}

pub fn report(error: &Error) {
    say(&error.to_string());
}

/// Prints on standard error. A message may quote a file, whose bytes must not drive the terminal.
pub fn say(message: &str) {
    let lines: Vec<_> = message.split('\n').map(harmless).collect();
    let _ = writeln!(io::stderr(), "{}", lines.join("\n"));
}

impl Stop {
    /// Says now what would otherwise be said as the process ends.
    pub fn report(self) -> Self {
        let Self::Failed(error) = &self else { return self };
        report(error);
        Self::Reported
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Spells out control characters, and those that reverse the direction of the text after them.
fn harmless(text: &str) -> Cow<'_, str> {
    let is_control = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if is_plain(text) || !text.contains(is_control) {
        return text.into();
    }
    let mut spelled = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if is_control(character) { spelled.extend(character.escape_default()) } else { spelled.push(character) }
    }
    spelled.into()
}

/// Printable ASCII, as most cells are.
fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
}

fn write_out(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Stop> {
    tokio::task::block_in_place(|| {
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock());
        write(&mut out).and_then(|()| out.flush()).map_err(|cause| match cause.downcast::<Error>() {
            Ok(canceled) => Stop::Failed(canceled),
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Stop::PipeClosed { work_left: false },
            Err(cause) => Stop::Failed(Error::io("standard output", &cause)),
        })
    })
}

fn spool_failed(cause: io::Error) -> Error {
    Error::io(format!("holding the result in {} (TMPDIR moves it)", std::env::temp_dir().display()), &cause)
}

/// Lets Ctrl-C stop the printing of a long result.
struct Interruptible<'a>(&'a mut SpooledTempFile);

impl io::Read for Interruptible<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        // A short result is printed whole: it may be the only sign that a write was committed.
        if count == buffer.len() {
            interrupt::check().map_err(io::Error::other)?;
        }
        Ok(count)
    }
}
