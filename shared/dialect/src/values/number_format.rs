//! The formats of TO_CHAR and TO_NUMBER, such as `FM999G990D00MI`.

use mayfly_catalog::{Error, Result, SqlState};

use crate::error::excerpt;

#[derive(Default)]
pub(crate) struct NumberFormat {
    pieces: Vec<Piece>,
    /// How many digits there is room for before the point and after it.
    pub whole: usize,
    pub places: usize,
    /// The number is multiplied by ten to this power, for the digits after a V.
    pub shift: usize,
    /// Zeros are written from this digit on, and even with FM up to that one.
    zeros: Option<(usize, usize)>,
    /// FM: no padding.
    fills: bool,
    sign: Sign,
}

/// A number that is rounded to a format's places, or to fewer if it has no more.
pub(crate) struct Rounded<'a> {
    pub is_negative: bool,
    pub whole: &'a str,
    pub fraction: &'a str,
}

#[derive(Clone, Copy, PartialEq)]
enum Piece {
    Digit,
    Point,
    Comma,
    Currency,
    /// What is written for a negative number and for any other: MI, PL or SG.
    Signs(char, char),
    Roman(Case),
    Ordinal(Case),
    Literal(char),
}

#[derive(Clone, Copy, PartialEq)]
enum Case {
    Upper,
    Lower,
}

/// The sign that stands next to the digits.
#[derive(Clone, Copy, PartialEq, Default)]
enum Sign {
    /// A minus or a blank before them.
    #[default]
    Minus,
    /// S, with this many digits before it.
    Either(usize),
    Brackets,
    /// MI or SG shows it instead.
    Elsewhere,
}

impl NumberFormat {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        #[rustfmt::skip]
        const WORDS: &[&str] = &[
            "EEEE", "FM", "MI", "PL", "PR", "RN", "SG", "SP", "TH", "B", "C", "D", "G", "L", "S", "V", "0", "9", ".", ",",
        ];
        let invalid = |rule| Error::new(SqlState::SYNTAX_ERROR, format!("the format \"{}\" {rule}", excerpt(text)));
        let (mut format, mut rest, mut in_quotes) = (Self::default(), text, false);
        let (mut has_point, mut shifts) = (false, false);
        while let Some(first) = rest.chars().next() {
            let is_next = |word: &&str| rest.starts_with(word) || rest.starts_with(&word.to_ascii_lowercase());
            let word = WORDS.iter().copied().find(is_next).filter(|_| !in_quotes).unwrap_or_default();
            rest = &rest[word.len().max(first.len_utf8())..];
            let case = if first.is_ascii_uppercase() { Case::Upper } else { Case::Lower };
            let sign = match word {
                "S" => Some(Sign::Either(format.whole + format.places + usize::from(has_point))),
                "PR" => Some(Sign::Brackets),
                "MI" | "SG" => Some(Sign::Elsewhere),
                _ => None,
            };
            if let Some(sign) = sign {
                if format.sign != Sign::Minus && (format.sign, sign) != (Sign::Elsewhere, Sign::Elsewhere) {
                    return Err(invalid("can have only one of S, PR and MI or SG"));
                }
                format.sign = sign;
            }
            format.pieces.push(match word {
                "0" | "9" if format.sign == Sign::Brackets => return Err(invalid("must have its digits before PR")),
                "." | "D" | "V" if has_point || shifts => return Err(invalid("can have only one decimal point or V")),
                "EEEE" => return Err(Error::unsupported("EEEE in a numeric format")),
                "0" | "9" => {
                    let at = format.whole + format.places;
                    if word == "0" {
                        format.zeros = Some((format.zeros.map_or(at, |(first, _)| first), at));
                    }
                    *if has_point { &mut format.places } else { &mut format.whole } += 1;
                    format.shift += usize::from(shifts);
                    Piece::Digit
                }
                "." | "D" => {
                    has_point = true;
                    Piece::Point
                }
                "," | "G" => Piece::Comma,
                "L" => Piece::Currency,
                "MI" => Piece::Signs('-', ' '),
                "PL" => Piece::Signs(' ', '+'),
                "SG" => Piece::Signs('-', '+'),
                "RN" => Piece::Roman(case),
                "TH" => Piece::Ordinal(case),
                "" if first == '\\' && (in_quotes || rest.starts_with('"')) && !rest.is_empty() => {
                    let mut after = rest.chars();
                    let escaped = after.next().unwrap_or(first);
                    rest = after.as_str();
                    Piece::Literal(escaped)
                }
                "" if first != '"' => Piece::Literal(first),
                _ => {
                    in_quotes ^= first == '"';
                    format.fills |= word == "FM";
                    shifts |= word == "V";
                    continue;
                }
            });
        }
        if format.is_roman() {
            format.places = 0;
        }
        Ok(format)
    }

    pub(crate) fn is_roman(&self) -> bool {
        self.pieces.iter().any(|piece| matches!(piece, Piece::Roman(_)))
    }

    /// A number that does not fit is written as `#` signs.
    pub(crate) fn write(&self, number: &Rounded, out: &mut String) {
        let cells = if self.is_roman() { Vec::new() } else { self.cells(number) };
        let first = cells.iter().position(|cell| *cell != ' ');
        let (before, after) = self.signs(number.is_negative);
        let (mut next, mut after_digit) = (0, false);
        let push =
            |character: char, out: &mut String| out.extend((character != ' ' || !self.fills).then_some(character));
        for piece in &self.pieces {
            match *piece {
                Piece::Digit | Piece::Point => {
                    let cell = cells.get(next).copied();
                    let written =
                        [before.filter(|_| Some(next) == first), cell, after.filter(|_| next + 1 == cells.len())];
                    written.into_iter().flatten().for_each(|character| push(character, out));
                    (next, after_digit) = (next + 1, cell.is_some_and(|cell| cell != ' ' && cell != '.'));
                }
                Piece::Comma => push(if after_digit { ',' } else { ' ' }, out),
                Piece::Currency => out.push('$'),
                Piece::Signs(minus, plus) => push(if number.is_negative { minus } else { plus }, out),
                Piece::Roman(case) => {
                    format!("{:>15}", case.of(&roman(number))).chars().for_each(|next| push(next, out))
                }
                Piece::Ordinal(case) => {
                    let is_count = !number.is_negative && number.whole.len() <= self.whole;
                    if is_count && !cells.is_empty() && !self.pieces.contains(&Piece::Point) {
                        out.push_str(&case.of(ordinal(number.whole)));
                    }
                }
                Piece::Literal(character) => out.push(character),
            }
        }
    }

    /// The sign, digits and point that the text has in the format's places, as a plain number. Each place takes one
    /// character, whatever it is, and what lies beyond the last is ignored.
    pub(crate) fn read(&self, text: &str) -> String {
        let (mut rest, mut digits, mut is_negative) = (text.chars().peekable(), String::new(), false);
        let is_mark = |next: &char| !next.is_ascii_digit() && !".,+-".contains(*next);
        for piece in &self.pieces {
            match piece {
                Piece::Digit | Piece::Point => {
                    rest.next_if_eq(&' ');
                    if digits.is_empty() {
                        let is_sign = |next: &char| "+-".contains(*next) || *next == '<' && self.sign == Sign::Brackets;
                        is_negative |= rest.next_if(is_sign).is_some_and(|sign| sign != '+');
                    }
                    let places = digits.find('.').map(|point| digits.len() - point - 1);
                    match rest.next() {
                        Some(digit @ '0'..='9') if places != Some(self.places) => digits.push(digit),
                        Some('.') if places.is_none() && self.pieces.contains(&Piece::Point) => digits.push('.'),
                        Some('-') => is_negative |= self.sign == Sign::Elsewhere,
                        _ => {}
                    }
                    is_negative |= matches!(self.sign, Sign::Either(_)) && rest.next_if_eq(&'-').is_some();
                }
                Piece::Comma => _ = rest.next_if_eq(&','),
                Piece::Currency => _ = rest.next_if(is_mark),
                Piece::Signs(..) => {
                    is_negative |= rest.next_if(|next| is_mark(next) || "+-".contains(*next)) == Some('-')
                }
                Piece::Ordinal(_) | Piece::Roman(_) => _ = [rest.next_if(is_mark), rest.next_if(is_mark)],
                Piece::Literal(own) => _ = rest.next_if(|next| is_mark(next) || next == own),
            }
        }
        if is_negative { format!("-{digits}") } else { digits }
    }

    /// What stands in the places of the digits and the point, as far as any is written.
    fn cells(&self, number: &Rounded) -> Vec<char> {
        let Some(padding) = self.whole.checked_sub(number.whole.len()) else {
            let point = (self.places > 0).then_some('.');
            return std::iter::repeat_n('#', self.whole)
                .chain(point)
                .chain(std::iter::repeat_n('#', self.places))
                .collect();
        };
        let (first_zero, last_zero) = self.zeros.unwrap_or((usize::MAX, 0));
        let mut cells: Vec<char> = (0..padding).map(|at| if at < first_zero { ' ' } else { '0' }).collect();
        let mut fraction = number.fraction;
        if self.fills {
            let forced = (last_zero + 1).saturating_sub(self.whole).min(fraction.len());
            fraction = &fraction[..fraction.trim_end_matches('0').len().max(forced)];
        }
        let hides_zero = number.whole == "0" && !fraction.is_empty() && first_zero >= self.whole;
        cells.extend(if hides_zero { " " } else { number.whole }.chars());
        cells.extend((!number.fraction.is_empty()).then_some('.').into_iter().chain(fraction.chars()));
        cells
    }

    /// What goes directly before the digits, and directly after them.
    fn signs(&self, is_negative: bool) -> (Option<char>, Option<char>) {
        let either = |minus, plus| Some(if is_negative { minus } else { plus });
        match self.sign {
            Sign::Minus => (either('-', ' '), None),
            Sign::Either(digits) if digits < self.whole => (either('-', '+'), None),
            Sign::Either(_) => (None, either('-', '+')),
            Sign::Brackets => (either('<', ' '), either('>', ' ')),
            Sign::Elsewhere => (None, None),
        }
    }
}

impl Case {
    fn of(self, capitals: &str) -> String {
        if self == Self::Upper { capitals.into() } else { capitals.to_ascii_lowercase() }
    }
}

fn roman(number: &Rounded) -> String {
    #[rustfmt::skip]
    const NUMERALS: [(usize, &str); 13] = [
        (1000, "M"), (900, "CM"), (500, "D"), (400, "CD"), (100, "C"), (90, "XC"), (50, "L"), (40, "XL"), (10, "X"),
        (9, "IX"), (5, "V"), (4, "IV"), (1, "I"),
    ];
    let (Ok(mut rest @ 1..4000), false) = (number.whole.parse::<usize>(), number.is_negative) else {
        return "#".repeat(15);
    };
    let numerals = NUMERALS.map(|(worth, numeral)| {
        let count = rest / worth;
        rest %= worth;
        numeral.repeat(count)
    });
    numerals.concat()
}

fn ordinal(digits: &str) -> &'static str {
    match digits.as_bytes() {
        [.., b'1', _] => "TH",
        [.., b'1'] => "ST",
        [.., b'2'] => "ND",
        [.., b'3'] => "RD",
        _ => "TH",
    }
}
