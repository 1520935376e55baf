//! CSV and delimited text. A piece reads the rows that start between its two cuts.

mod advice;
mod cut;
mod dates;
mod escapes;
mod plain;
mod scanner;
mod top;
mod values;
mod window;

use std::ops::Range;

use arrow::array::ArrayRef;
use mayfly_catalog::{Column, Error, Result, SqlState};
use mayfly_dialect::copy::Options;

pub(crate) use self::dates::starts_with_year;
use self::scanner::{Fault, Field, Quoting, Syntax};
use self::top::Top;
use self::values::{Block, Rules};
pub(crate) use self::values::{excerpt, truncate};
use self::window::Window;
use crate::copy::Piece;

const BATCH_ROWS: usize = 8192;
const BATCH_FIELDS: usize = 1 << 17;

pub(crate) fn check_options(options: &Options) -> Result<()> {
    Rules::new(options, Syntax::new(options)).map(drop)
}

pub(crate) async fn read(piece: &Piece) -> Result<()> {
    let top = Top::read(piece).await?;
    advice::refuse_misreading(piece, &top)?;
    let Some(range) = own_rows(piece, &top).await? else { return Ok(()) };
    let mut reader = Reader {
        piece,
        syntax: top.syntax,
        rules: Rules::new(&piece.options, top.syntax)?,
        first_row_width: top.sample.first().map_or(0, |row| row.values.len()),
        fields: Vec::new(),
        starts: Vec::new(),
    };
    let mut window = Window::new(&piece.file, range.clone());
    loop {
        match reader.batch(&window) {
            Ok((0, _)) if window.widen().await? => {}
            Ok((0, _)) if window.bytes().is_empty() => return Ok(()),
            Ok((0, _)) => return Err(explain(piece, &top, window.offset(), None).await),
            Ok((bytes, fields)) => {
                window.pass(bytes, top.syntax);
                piece.advance(bytes as u64);
                if let Some(fields) = fields {
                    piece.emit(fields).await?;
                }
            }
            Err(bad) => return Err(explain(piece, &top, window.offset() + bad.position as u64, Some(bad)).await),
        }
    }
}

/// The bytes from the first row start at or after the piece's own cut to the one that a later piece begins with.
async fn own_rows(piece: &Piece, top: &Top) -> Result<Option<Range<u64>>> {
    let (size, data) = (piece.file.size(), top.window.offset());
    let row_start = |from: u64, to: u64| async move {
        if from <= data {
            return Ok((data < to).then_some(data));
        }
        cut::row_start(&piece.file, top.syntax, from, to).await
    };
    let Some(start) = row_start(piece.range.start, piece.range.end).await? else { return Ok(None) };
    for from in (piece.range.end..size).step_by(piece.stride as usize) {
        if let Some(end) = row_start(from, size.min(from + piece.stride)).await? {
            return Ok(Some(start..end));
        }
    }
    Ok(Some(start..size))
}

struct Reader<'a> {
    piece: &'a Piece,
    syntax: Syntax,
    rules: Rules<'a>,
    first_row_width: usize,
    /// The batch's fields, row after row, as many to a row as there are columns.
    fields: Vec<Field>,
    starts: Vec<usize>,
}

struct BadRow {
    /// Where it starts in the window.
    position: usize,
    field: Option<usize>,
    error: Error,
    /// What to do, unless the top of the file suggests something better.
    fix: Option<&'static str>,
}

impl Reader<'_> {
    /// Converts the window's first rows. Returns how many bytes they took: 0 if it holds no whole row.
    fn batch(&mut self, window: &Window) -> Result<(usize, Option<Vec<ArrayRef>>), BadRow> {
        let end = self.scan(window)?;
        if self.starts.is_empty() {
            return Ok((end, None));
        }
        let target = &self.piece.target;
        let text =
            str::from_utf8(&window.bytes()[..end]).map_err(|cause| self.not_utf8(window, cause.valid_up_to()))?;
        if self.piece.options.postgres {
            self.check_escapes(text)?;
            self.force(text);
        }
        let block = Block { text, fields: &self.fields, width: target.width() };
        match target.convert(|field, column| self.rules.convert(&block, field, column.sql_type)) {
            Ok(fields) => Ok((end, Some(fields))),
            Err(rejected) => {
                let value = &text[self.fields[rejected.row * block.width + rejected.field].range()];
                let fix = self.rules.fix(value, target.column(rejected.field).sql_type, rejected.error.state);
                let position = self.starts[rejected.row];
                Err(BadRow { position, field: Some(rejected.field), error: rejected.error, fix })
            }
        }
    }

    /// Finds a batch's fields, and returns where it ends. Rows before a malformed one make a batch of their own, so
    /// that the first bad line is the one reported.
    fn scan(&mut self, window: &Window) -> Result<usize, BadRow> {
        self.fields.clear();
        self.starts.clear();
        let mut scanner = window.scanner(self.syntax);
        while !scanner.is_done() && self.starts.len() < BATCH_ROWS && self.fields.len() < BATCH_FIELDS {
            let (position, first) = (scanner.position(), self.fields.len());
            let is_row = match scanner.row(&mut self.fields) {
                Ok(()) if self.is_end_marker(&window.bytes()[position..scanner.position()]) => {
                    let is_last = window.offset() + scanner.position() as u64 == self.piece.file.size();
                    self.end_marker(is_last, first, window.bytes())
                }
                Ok(()) => self.fit(first, window.bytes()),
                Err(Fault::Incomplete) => break,
                Err(fault) => Err((fault.error(self.syntax), None)),
            };
            match is_row {
                Ok(true) => self.starts.push(position),
                Ok(false) => self.fields.truncate(first),
                Err((error, fix)) if self.starts.is_empty() => {
                    return Err(BadRow { position, field: None, error, fix });
                }
                Err(_) => {
                    self.fields.truncate(first);
                    return Ok(position);
                }
            }
        }
        Ok(scanner.position())
    }

    /// Gives the row from `first` on one field for each column. False for a blank line that is no row.
    #[inline]
    fn fit(&mut self, first: usize, bytes: &[u8]) -> Result<bool, (Error, Option<&'static str>)> {
        let (options, width, row) = (&self.piece.options, self.piece.target.width(), &self.fields[first..]);
        if let [only] = row
            && !only.quoted
            && if width == 1 { options.ignore_blank_lines && only.is_empty() } else { is_blank(&bytes[only.range()]) }
        {
            return Ok(false);
        }
        let found = row.len();
        if found == width {
            return Ok(true);
        }
        // Redshift lets delimited text end in a delimiter, as dbgen's does. A spreadsheet pads every row alike.
        let may_be_padded =
            found == self.first_row_width || found == width + 1 && !matches!(self.syntax.quoting, Quoting::Csv(_));
        let fix = match row.get(width..) {
            None if options.fill_record => None,
            None => Some("check that the file is whole; or give COPY a column list, or add FILLRECORD"),
            Some(extra) if may_be_padded && extra.iter().all(|field| field.is_empty()) => None,
            Some(_) if found == self.first_row_width => Some("give the table a column for each field"),
            Some(_) if self.syntax.quoting == Quoting::None => {
                Some("a delimiter in a value needs CSV quotes, or ESCAPE")
            }
            Some(_) => Some("put quotes around a value that holds the delimiter"),
        };
        if fix.is_some() {
            let message =
                format!("the row has {found} field{} and COPY expects {width}", if found == 1 { "" } else { "s" });
            return Err((Error::new(SqlState::BAD_COPY_FILE_FORMAT, message), fix));
        }
        self.fields.resize(first + width, Field::MISSING);
        Ok(true)
    }

    /// psql sends the line that ends the rows within a script.
    fn is_end_marker(&self, row: &[u8]) -> bool {
        self.piece.options.postgres && matches!(row, b"\\." | b"\\.\n" | b"\\.\r\n" | b"\\.\r")
    }

    /// Elsewhere than at the end it is data in CSV. In text, Postgres would drop the rows after it.
    fn end_marker(&mut self, is_last: bool, first: usize, bytes: &[u8]) -> Result<bool, (Error, Option<&'static str>)> {
        match (is_last, self.syntax.escape) {
            (true, _) => Ok(false),
            (false, false) => self.fit(first, bytes),
            (false, true) => Err((
                Error::new(SqlState::BAD_COPY_FILE_FORMAT, "more follows the end marker \\."),
                Some("remove one or the other"),
            )),
        }
    }

    fn check_escapes(&self, text: &str) -> Result<(), BadRow> {
        let spells_no_text = |field: &Field| {
            let raw = &text[field.range()];
            field.escaped && raw != "\\N" && str::from_utf8(&escapes::decode(raw.as_bytes())).is_err()
        };
        let index = self.syntax.escape_codes.then(|| self.fields.iter().position(spells_no_text)).flatten();
        let (Some(index), width) = (index, self.piece.target.width()) else { return Ok(()) };
        let message = format!("the escapes of {} do not spell UTF-8", excerpt(&text[self.fields[index].range()]));
        let error = Error::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, message);
        Err(BadRow { position: self.starts[index / width], field: Some(index % width), error, fix: None })
    }

    /// FORCE_NULL and FORCE_NOT_NULL: the text for NULL counts as if it had no quotes, or had them.
    fn force(&mut self, text: &str) {
        let (options, columns) = (&self.piece.options, &self.piece.target.columns);
        for (index, Column { name, .. }) in columns.iter().enumerate() {
            let (null, not_null) = (options.force_null.contains(name), options.force_not_null.contains(name));
            if null || not_null {
                let fields = self.fields.iter_mut().skip(index).step_by(columns.len());
                for field in fields.filter(|field| options.null_as.as_deref() == Some(&text[field.range()])) {
                    field.quoted = if field.quoted { !null } else { not_null };
                }
            }
        }
    }

    fn not_utf8(&self, window: &Window, position: usize) -> BadRow {
        let width = self.piece.target.width();
        let index = self.fields.iter().position(|field| field.range().contains(&position)).unwrap_or_default();
        let value = &window.bytes()[self.fields[index].range()];
        let value = String::from_utf8_lossy(&value[..value.len().min(60)]);
        let message = format!("byte 0x{:02x} of \"{value}\" is not valid UTF-8", window.bytes()[position]);
        BadRow {
            position: self.starts[index / width],
            field: Some(index % width),
            error: Error::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, message),
            fix: Some("the file has another encoding, such as Windows-1252; save it as UTF-8"),
        }
    }
}

fn is_blank(bytes: &[u8]) -> bool {
    bytes.trim_ascii().is_empty()
}

/// The error for the row at `offset`: `bad`, or else a row that runs over the next cut.
///
/// No piece knows its first line's number, so the file is scanned again from the top. That also finds an earlier fault
/// in the quoting, which may have misplaced a cut and is then the real cause.
async fn explain(piece: &Piece, top: &Top, offset: u64, bad: Option<BadRow>) -> Error {
    let (line, found) = match scan_to(piece, top, if bad.is_some() { offset } else { piece.file.size() }).await {
        Ok(stop) => stop,
        Err(error) => return error,
    };
    let found = found.map(|fault| BadRow { position: 0, field: None, error: fault.error(top.syntax), fix: None });
    let Some(BadRow { field, mut error, fix, .. }) = found.or(bad) else {
        return Error::internal(format!("{} was cut within a row, near byte {offset}", piece.file.name()));
    };
    let advice = advice::for_row(piece, top, line).filter(|_| error.state != SqlState::CHARACTER_NOT_IN_REPERTOIRE);
    if let Some(fix) = advice.as_deref().or(fix) {
        error.message = format!("{}; {fix}", error.message);
    }
    match field {
        Some(field) => piece.target.blame(place(piece, line), field, error),
        None => at_line(piece, line, error),
    }
}

/// The line of the row that starts at `offset`, or of a fault met on the way there.
async fn scan_to(piece: &Piece, top: &Top, offset: u64) -> Result<(u64, Option<Fault>)> {
    let (syntax, mut fields) = (top.syntax, Vec::new());
    let mut window = Window::new(&piece.file, top.window.offset()..piece.file.size());
    loop {
        let mut scanner = window.scanner(syntax);
        let mut fault = None;
        // If no row starts at `offset`, a cut was misplaced and a fault lies ahead.
        while fault.is_none() && !scanner.is_done() && window.offset() + scanner.position() as u64 != offset {
            fields.clear();
            fault = scanner.row(&mut fields).err();
        }
        window.pass(scanner.position(), syntax);
        let fault = fault.filter(|fault| *fault != Fault::Incomplete);
        if fault.is_some() || window.offset() == offset || !window.widen().await? {
            return Ok((top.window.lines_to(0, syntax) + window.lines_to(0, syntax) + 1, fault));
        }
    }
}

fn at_line(piece: &Piece, line: u64, error: Error) -> Error {
    Error::new(error.state, format!("{}: {}", place(piece, line), error.message))
}

fn place(piece: &Piece, line: u64) -> String {
    format!("{}, line {line}", piece.file.name())
}
