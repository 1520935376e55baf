//! Reads a procedure's own words. The SQL between them is only passed over, and keeps its text.

use std::ops::Range;

use mayfly_catalog::Result;

use crate::error::{excerpt, syntax};
use crate::grammar::script::pieces;
use crate::{MAX_NAME_BYTES, NameCase};

pub(super) struct Reader<'a> {
    text: &'a str,
    pub case: NameCase,
    /// Without blanks and comments. Each has its line.
    pieces: Vec<(Range<usize>, usize)>,
    pub at: usize,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str, case: NameCase) -> Self {
        let (mut all, mut line): (Vec<(Range<usize>, usize)>, _) = (Vec::new(), 1);
        for (range, is_code) in pieces(text) {
            let breaks = text[range.clone()].matches('\n').count();
            match all.last_mut() {
                // A doubled quote.
                Some((last, _)) if last.end == range.start && text[last.end - 1..].starts_with("\"\"") => {
                    last.end = range.end
                }
                _ if is_code => all.push((range, line)),
                _ => {}
            }
            line += breaks;
        }
        Self { text, case, pieces: all, at: 0 }
    }

    /// Empty past the end.
    pub fn piece(&self, at: usize) -> &'a str {
        self.pieces.get(at).map_or("", |(range, _)| &self.text[range.clone()])
    }

    pub fn offset(&self, at: usize) -> usize {
        self.pieces.get(at).map_or(self.text.len(), |(range, _)| range.start)
    }

    pub fn line(&self) -> usize {
        self.pieces.get(self.at).or(self.pieces.last()).map_or(1, |(_, line)| *line)
    }

    pub fn is_at_end(&self) -> bool {
        self.at >= self.pieces.len()
    }

    /// Blanks part the phrase's pieces, as in `: =`.
    pub fn sees(&self, phrase: &str) -> bool {
        phrase.split(' ').zip(self.at..).all(|(word, at)| self.piece(at).eq_ignore_ascii_case(word))
    }

    pub fn eat(&mut self, phrase: &str) -> bool {
        let is_seen = self.sees(phrase);
        self.at += if is_seen { phrase.split(' ').count() } else { 0 };
        is_seen
    }

    pub fn require(&mut self, phrase: &str) -> Result<()> {
        if self.eat(phrase) { Ok(()) } else { self.unexpected(&format!("\"{phrase}\"")) }
    }

    pub fn unexpected<T>(&self, wanted: &str) -> Result<T> {
        let found = if self.is_at_end() { "the end of the body".into() } else { excerpt(self.piece(self.at)) };
        Err(syntax(format!("syntax error: expected {wanted}, found {found} at line {}", self.line())))
    }

    /// `$1` is one too.
    pub fn name_at(&self, at: usize) -> Option<String> {
        let piece = self.piece(at);
        let mut name = match piece.as_bytes() {
            [b'"', _, .., b'"'] => piece[1..piece.len() - 1].replace("\"\"", "\""),
            [b'$', digits @ ..] if digits.iter().all(u8::is_ascii_digit) => piece.to_owned(),
            [b'a'..=b'z' | b'A'..=b'Z' | b'_' | 128.., ..] => piece.to_ascii_lowercase(),
            _ => return None,
        };
        if self.case == NameCase::Folded {
            name.make_ascii_lowercase();
        }
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        Some(name)
    }

    pub fn name(&mut self) -> Result<String> {
        let name = self.name_at(self.at).map_or_else(|| self.unexpected("a name"), Ok)?;
        self.at += 1;
        Ok(name)
    }

    /// The names that come next, with dots between. It steps over none.
    pub fn dotted_names(&self) -> Vec<String> {
        let goes_on = |at: &usize| *at == self.at || self.piece(at - 1) == ".";
        (self.at..).step_by(2).take_while(goes_on).map_while(|at| self.name_at(at)).collect()
    }

    /// The text up to a semicolon, or up to one of these phrases outside brackets and CASE.
    pub fn until(&mut self, ends: &[&str]) -> &'a str {
        let (start, mut depth) = (self.at, 0usize);
        while !self.is_at_end() && !self.sees(";") && (depth > 0 || !ends.iter().any(|end| self.sees(end))) {
            let is_field = self.at > start && self.piece(self.at - 1) == ".";
            if self.sees("(") || self.sees("[") || self.sees("CASE") && !is_field {
                depth += 1;
            } else if self.sees(")") || self.sees("]") || self.sees("END") && !is_field {
                depth = depth.saturating_sub(1);
            }
            self.at += 1;
        }
        self.since(start)
    }

    /// The same, and there must be some.
    pub fn expression(&mut self, ends: &[&str]) -> Result<&'a str> {
        match self.until(ends) {
            "" => self.unexpected("an expression"),
            text => Ok(text),
        }
    }

    /// What has been read since the piece at `start`.
    pub fn since(&self, start: usize) -> &'a str {
        if self.at > start { &self.text[self.offset(start)..self.pieces[self.at - 1].0.end] } else { "" }
    }
}
