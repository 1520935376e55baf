//! A format, cut into its fields and the text between them.

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Item {
    Text(char),
    Field(Field),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Field {
    pub kind: Kind,
    /// As it is listed in [`KINDS`].
    pub name: &'static str,
    pub case: Case,
    /// FM came before it.
    pub unpadded: bool,
    /// TH came after it.
    pub ordinal: Option<Case>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// With the digits that it is padded to.
    Number(Number, usize),
    /// Whole, or cut to three letters.
    MonthName(bool),
    DayName(bool),
    RomanMonth,
    Era,
    Meridiem,
    Zone,
    Offset,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Number {
    Century,
    Year,
    YearWithComma,
    IsoYear,
    Quarter,
    Month,
    WeekOfMonth,
    WeekOfYear,
    IsoWeek,
    DayOfYear,
    IsoDayOfYear,
    Day,
    Weekday,
    IsoWeekday,
    JulianDay,
    Hour,
    Hour12,
    Minute,
    Second,
    SecondOfDay,
    Fraction,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Case {
    Upper,
    Title,
    Lower,
}

pub(super) const ROMAN_MONTHS: [&str; 12] = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];

/// A name comes before those that it starts with.
#[rustfmt::skip]
const KINDS: &[(&str, Kind)] = {
    use Kind::{DayName, Era, Meridiem, MonthName, Number as N, Offset, RomanMonth, Zone};
    use Number::*;
    &[
        ("A.D.", Era), ("AD", Era), ("B.C.", Era), ("BC", Era), ("CC", N(Century, 2)),
        ("A.M.", Meridiem), ("AM", Meridiem), ("P.M.", Meridiem), ("PM", Meridiem),
        ("Y,YYY", N(YearWithComma, 4)), ("YYYY", N(Year, 4)), ("YYY", N(Year, 3)), ("YY", N(Year, 2)), ("Y", N(Year, 1)),
        ("IYYY", N(IsoYear, 4)), ("IYY", N(IsoYear, 3)), ("IY", N(IsoYear, 2)), ("IW", N(IsoWeek, 2)),
        ("IDDD", N(IsoDayOfYear, 3)), ("ID", N(IsoWeekday, 1)), ("I", N(IsoYear, 1)),
        ("Q", N(Quarter, 1)), ("MONTH", MonthName(true)), ("MON", MonthName(false)), ("MM", N(Month, 2)),
        ("RM", RomanMonth), ("WW", N(WeekOfYear, 2)), ("W", N(WeekOfMonth, 1)), ("J", N(JulianDay, 1)),
        ("DAY", DayName(true)), ("DY", DayName(false)), ("DDD", N(DayOfYear, 3)), ("DD", N(Day, 2)), ("D", N(Weekday, 1)),
        ("HH24", N(Hour, 2)), ("HH12", N(Hour12, 2)), ("HH", N(Hour12, 2)), ("MI", N(Minute, 2)),
        ("SSSS", N(SecondOfDay, 1)), ("SS", N(Second, 2)), ("MS", N(Fraction, 3)), ("US", N(Fraction, 6)),
        ("TZ", Zone), ("OF", Offset),
    ]
};

/// Keeps the last format, since most calls have only one.
#[derive(Default)]
pub(super) struct Patterns<'a> {
    format: &'a str,
    items: Vec<Item>,
}

impl<'a> Patterns<'a> {
    pub fn of(&mut self, format: &'a str) -> &[Item] {
        if format != self.format {
            *self = Self { format, items: parse(format) };
        }
        &self.items
    }
}

impl Case {
    pub fn write(self, word: &str, out: &mut String) {
        match self {
            Self::Upper => out.extend(word.chars().map(|letter| letter.to_ascii_uppercase())),
            Self::Lower => out.extend(word.chars().map(|letter| letter.to_ascii_lowercase())),
            Self::Title => out.push_str(word),
        }
    }
}

fn parse(format: &str) -> Vec<Item> {
    let (mut items, mut rest, mut quoted) = (Vec::new(), format, false);
    while let Some(first) = rest.chars().next() {
        if let Some(after) = rest.strip_prefix("\\\"") {
            items.push(Item::Text('"'));
            rest = after;
        } else if first == '"' {
            (quoted, rest) = (!quoted, &rest[1..]);
        } else if quoted || !field(&mut rest, &mut items) {
            items.push(Item::Text(first));
            rest = &rest[first.len_utf8()..];
        }
    }
    items
}

/// Takes a field with its modifiers, or a modifier that has none, from the start of `rest`.
fn field(rest: &mut &str, items: &mut Vec<Item>) -> bool {
    let before = rest.len();
    let _ = take(rest, "FX", false);
    let unpadded = take(rest, "FM", false).is_some();
    let found = KINDS.iter().find_map(|&(name, kind)| {
        let case = take(rest, name, matches!(kind, Kind::MonthName(_) | Kind::DayName(_)))?;
        Some((name, kind, case))
    });
    match found {
        // Unlike the others, this one is left alone in lower case, where it is a common word.
        Some((_, Kind::Offset, Case::Lower)) => items.extend("of".chars().map(Item::Text)),
        Some((name, kind, case)) => {
            // In `DDTHH24` the T is ISO 8601's.
            let is_hour_next = take(&mut { *rest }, "THH", false).is_some();
            let ordinal = if is_hour_next { None } else { take(rest, "TH", false) };
            items.push(Item::Field(Field { kind, name, case, unpadded, ordinal }));
        }
        None => {}
    }
    rest.len() < before
}

/// Takes a word that is all in upper case or all in lower case, or perhaps has only a first capital.
fn take(rest: &mut &str, word: &str, may_be_title: bool) -> Option<Case> {
    let written = rest.get(..word.len()).filter(|written| written.eq_ignore_ascii_case(word))?;
    let case = match written.bytes().rposition(|byte| byte.is_ascii_uppercase()) {
        _ if written == word => Case::Upper,
        None => Case::Lower,
        Some(0) if may_be_title => Case::Title,
        Some(_) => return None,
    };
    *rest = &rest[word.len()..];
    Some(case)
}
