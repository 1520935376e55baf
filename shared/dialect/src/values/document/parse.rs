//! JSON text to a value, by RFC 8259. serde_json would round numbers to doubles, and stops at 128 levels.

use arrow::array::{Array, ArrayRef, AsArray};
use mayfly_catalog::{Error, Result, SqlState};

use super::writer::too_deep;
use super::{Number, Writer};
use crate::BadValue;
use crate::error::excerpt;
use crate::limits::MAX_SUPER_DEPTH;
use crate::types::MAX_VARCHAR;

#[derive(Clone, Copy, Default)]
pub(crate) struct Parsing {
    /// Of two attributes with one name, in place of an error.
    pub keeps_last: bool,
    /// A string that is longer than a VARCHAR, in place of an error.
    pub cuts_strings: bool,
}

/// After an error, `out` holds a part of the value.
pub(crate) fn parse(text: &str, options: Parsing, out: &mut Writer) -> Result<()> {
    let mut parser = Parser { text, at: 0, options, out };
    parser.value(0)?;
    if parser.peek().is_some() { Err(parser.expected("the end")) } else { Ok(()) }
}

/// The values that a file's column stands for: text is JSON, and anything else a scalar.
pub(crate) fn from_file(array: &ArrayRef) -> Result<ArrayRef, BadValue> {
    Writer::column(array.len(), |row, out| {
        let written = match array.as_string_view_opt() {
            _ if array.is_null(row) => Ok(()),
            Some(texts) => parse(texts.value(row), Parsing::default(), out),
            None => out.typed(array, row),
        };
        written.map_err(|error| BadValue { row, error })
    })
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    options: Parsing,
    out: &'a mut Writer,
}

impl<'a> Parser<'a> {
    fn value(&mut self, depth: usize) -> Result<()> {
        match self.peek() {
            Some(b'[' | b'{') if depth == MAX_SUPER_DEPTH => return Err(too_deep()),
            Some(b'[') => {
                let start = self.list(b']', |parser| parser.value(depth + 1))?;
                self.out.end_array(start)?;
            }
            Some(b'{') => {
                let start = self.list(b'}', |parser| parser.attribute(depth + 1))?;
                self.out.end_object(start, self.options.keeps_last)?;
            }
            Some(b'"') => self.string(self.options.cuts_strings)?,
            Some(b'-' | b'0'..=b'9') => self.number()?,
            _ if self.eat("true") => self.out.boolean(true),
            _ if self.eat("false") => self.out.boolean(false),
            _ if self.eat("null") => self.out.null(),
            _ => return Err(self.expected("a value")),
        }
        Ok(())
    }

    /// Reads from an opening bracket to `close`, and gives the place at which its value starts.
    fn list(&mut self, close: u8, item: impl Fn(&mut Self) -> Result<()>) -> Result<usize> {
        self.at += 1;
        let start = self.out.begin();
        if self.peek() != Some(close) {
            item(self)?;
            while self.peek() == Some(b',') {
                self.at += 1;
                item(self)?;
            }
        }
        if self.peek() != Some(close) {
            return Err(self.expected(if close == b']' { "',' or ']'" } else { "',' or '}'" }));
        }
        self.at += 1;
        Ok(start)
    }

    fn attribute(&mut self, depth: usize) -> Result<()> {
        if self.peek() != Some(b'"') {
            return Err(self.expected("a name in double quotes"));
        }
        self.string(false)?;
        if self.peek() != Some(b':') {
            return Err(self.expected("':'"));
        }
        self.at += 1;
        self.value(depth)
    }

    fn string(&mut self, cuts: bool) -> Result<()> {
        self.at += 1;
        let mut unescaped = String::new();
        let text = loop {
            let plain = self.take_while(|byte| !matches!(byte, b'"' | b'\\' | ..0x20));
            if self.eat("\"") {
                if unescaped.is_empty() {
                    break plain;
                }
                unescaped.push_str(plain);
                break &unescaped;
            }
            if !self.eat("\\") {
                return Err(self.expected("a closing quote, or an escape for a control character"));
            }
            unescaped.push_str(plain);
            unescaped.push(self.escape().ok_or_else(|| self.expected("a valid escape"))?);
        };
        let limit = MAX_VARCHAR as usize;
        if text.len() > limit && !cuts {
            let message = format!(
                "a JSON string has {} bytes, and the limit is {limit}; to cut it, SET json_parse_truncate_strings",
                text.len()
            );
            return Err(Error::new(SqlState::STRING_DATA_RIGHT_TRUNCATION, message));
        }
        self.out.string(&text[..text.floor_char_boundary(limit)])
    }

    /// What follows a backslash.
    fn escape(&mut self) -> Option<char> {
        const ESCAPES: [(&str, char); 8] = [
            ("\"", '"'),
            ("\\", '\\'),
            ("/", '/'),
            ("n", '\n'),
            ("t", '\t'),
            ("r", '\r'),
            ("b", '\x08'),
            ("f", '\x0c'),
        ];
        if !self.eat("u") {
            return ESCAPES.into_iter().find(|(letter, _)| self.eat(letter)).map(|(_, character)| character);
        }
        let first = self.code_unit()?;
        let second = if (0xD800..0xDC00).contains(&first) && self.eat("\\u") { self.code_unit() } else { None };
        char::decode_utf16([first].into_iter().chain(second)).next()?.ok()
    }

    fn code_unit(&mut self) -> Option<u16> {
        let digits = self.text.get(self.at..self.at + 4).filter(|digits| !digits.starts_with('+'))?;
        u16::from_str_radix(digits, 16).ok().inspect(|_| self.at += 4)
    }

    fn number(&mut self) -> Result<()> {
        let start = self.at;
        self.eat("-");
        if !self.eat("0") {
            self.digits()?;
        }
        if self.eat(".") {
            self.digits()?;
        }
        if self.eat("e") || self.eat("E") {
            let _signed = self.eat("+") || self.eat("-");
            self.digits()?;
        }
        let text = &self.text[start..self.at];
        let number = Number::parse(text).ok_or_else(|| {
            let message = format!("the JSON number {} is out of range; write it as a string", excerpt(text));
            Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message)
        })?;
        self.out.number(number);
        Ok(())
    }

    fn digits(&mut self) -> Result<()> {
        if self.take_while(|byte| byte.is_ascii_digit()).is_empty() { Err(self.expected("a digit")) } else { Ok(()) }
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Option<u8> {
        self.take_while(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r'));
        self.text.as_bytes().get(self.at).copied()
    }

    fn eat(&mut self, word: &str) -> bool {
        let found = self.text.as_bytes()[self.at..].starts_with(word.as_bytes());
        self.at += if found { word.len() } else { 0 };
        found
    }

    /// `test` must treat all bytes beyond ASCII alike.
    fn take_while(&mut self, test: impl Fn(u8) -> bool) -> &'a str {
        let rest = &self.text[self.at..];
        let length = rest.bytes().position(|byte| !test(byte)).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    #[cold]
    fn expected(&self, what: &str) -> Error {
        let message = format!("invalid JSON: expected {what} at byte {} of {}", self.at + 1, excerpt(self.text));
        Error::new(SqlState::INVALID_TEXT_REPRESENTATION, message)
    }
}
