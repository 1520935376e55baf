//! The top of a text file: what its bytes are, how its lines end, where its data starts and what that looks like.

use mayfly_catalog::{Error, Result, SqlState};

use super::scanner::{Fault, Quoting, Scanner, Syntax};
use super::window::Window;
use crate::copy::Piece;
use crate::signature;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const SAMPLE_ROWS: usize = 20;

pub struct Top {
    pub syntax: Syntax,
    /// Stands at the first row after the header, and has counted the header's lines.
    pub window: Window,
    /// The last row that IGNOREHEADER skips.
    pub heading: Option<SampleRow>,
    pub sample: Vec<SampleRow>,
}

/// One of the first rows that is not blank.
pub struct SampleRow {
    /// From 1, as IGNOREHEADER counts.
    pub number: u64,
    pub line: u64,
    pub values: Vec<String>,
}

impl Top {
    pub async fn read(piece: &Piece) -> Result<Self> {
        let mut syntax = Syntax::new(&piece.options);
        let mut window = Window::new(&piece.file, 0..piece.file.size());
        window.widen().await?;
        if let Some(what) = signature::recognise(window.bytes()) {
            return Err(Error::new(SqlState::BAD_COPY_FILE_FORMAT, format!("{} {what}", piece.file.name())));
        }
        let header_rows = piece.options.ignore_header.unwrap_or(0);
        // Postgres's formats have no such mark, so there it belongs to the first value.
        if window.bytes().starts_with(BYTE_ORDER_MARK) && (!piece.options.postgres || header_rows > 0) {
            window.pass(BYTE_ORDER_MARK.len(), syntax);
        }
        if ends_lines_with_return(&mut window, syntax).await? {
            syntax.newline = b'\r';
        }
        let mut heading = None;
        for number in 1..=header_rows {
            // A title need not be well-formed.
            let row = match next_row(&mut window, syntax).await? {
                Err(_) => next_row(&mut window, Syntax { quoting: Quoting::None, ..syntax }).await?,
                row => row,
            };
            if number == header_rows {
                heading = sample(&window, syntax, number - 1).into_iter().find(|row| row.number == number);
            }
            match row {
                Ok(0) => break,
                Ok(bytes) => window.pass(bytes, syntax),
                Err(fault) => {
                    return Err(super::at_line(piece, window.lines_to(0, syntax) + 1, fault.error(syntax)));
                }
            }
        }
        // Any fault in the first row is met again, and reported, by the reader.
        let _ = next_row(&mut window, syntax).await?;
        Ok(Self { syntax, heading, sample: sample(&window, syntax, header_rows), window })
    }
}

/// The first rows in `window`, which `rows_before` rows precede.
pub fn sample(window: &Window, syntax: Syntax, rows_before: u64) -> Vec<SampleRow> {
    let (mut scanner, mut rows) = (window.scanner(syntax), Vec::new());
    for number in (1..=SAMPLE_ROWS as u64).map(|row| rows_before.saturating_add(row)) {
        let (start, mut fields) = (scanner.position(), Vec::new());
        if scanner.is_done() || scanner.row(&mut fields).is_err() {
            break;
        }
        if !window.bytes()[start..scanner.position()].trim_ascii().is_empty() || fields.len() > 1 {
            let values = fields.iter().map(|field| String::from_utf8_lossy(&window.bytes()[field.range()]).into());
            rows.push(SampleRow { number, line: window.lines_to(start, syntax) + 1, values: values.collect() });
        }
    }
    rows
}

/// Excel on a Mac ends lines with a carriage return alone. Elsewhere one is data, so it counts only if no line feed
/// ends the first row.
async fn ends_lines_with_return(window: &mut Window, syntax: Syntax) -> Result<bool> {
    let ends_with =
        |window: &Window, row, newline| matches!(row, Ok(bytes @ 1..) if window.bytes()[bytes - 1] == newline);
    let row = next_row(window, syntax).await?;
    if ends_with(window, row, b'\n') {
        return Ok(false);
    }
    let row = first_row(window.scanner(Syntax { newline: b'\r', ..syntax }));
    Ok(ends_with(window, row, b'\r') && !window.bytes()[row.unwrap_or_default()..].starts_with(b"\n"))
}

/// The size of the next row, which is then in the window; 0 at the end of the file.
async fn next_row(window: &mut Window, syntax: Syntax) -> Result<Result<usize, Fault>> {
    loop {
        let row = first_row(window.scanner(syntax));
        if row != Err(Fault::Incomplete) || !window.widen().await? {
            return Ok(row);
        }
    }
}

fn first_row(mut scanner: Scanner) -> Result<usize, Fault> {
    scanner.row(&mut Vec::new()).map(|()| scanner.position())
}
