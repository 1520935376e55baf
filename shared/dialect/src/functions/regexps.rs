//! The REGEXP functions. Each takes the text first, the pattern second and the parameters last.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use arrow::datatypes::Int32Type;
use mayfly_catalog::Result;
use mayfly_catalog::SqlType::{self, *};

use super::kernel::{Args, Kernel, check_text_length};
use super::matcher::{Found, Matcher, Matchers};
use super::strings::{concatenate, offset};
use super::{Call, Function};
use crate::rules::Typed;
use crate::rules::collation::Collation;
use crate::types::TEXT;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(&["regexp_count"], |call| complete(call, [Typed::integer(1)])?.returns(Integer), count).doc(
        "REGEXP_COUNT(text, pattern [, position [, parameters]])",
        "The number of matches from the character at `position` on.",
    ),
    Function::new(&["regexp_instr"], |call| complete(call, [1, 1, 0].map(Typed::integer))?.returns(Integer), position)
        .doc(
            "REGEXP_INSTR(text, pattern [, position [, occurrence [, option [, parameters]]]])",
            "Where a match starts, or with an `option` other than 0 the position after it. 0 if there is none.",
        ),
    Function::new(&["regexp_substr"], |call| complete(call, [1, 1].map(Typed::integer))?.returns_piece(), piece).doc(
        "REGEXP_SUBSTR(text, pattern [, position [, occurrence [, parameters]]])",
        "A match; empty if there is none. NULL if `occurrence` is below 1 or above the length of the text.",
    ),
    Function::new(
        &["regexp_replace"],
        |call| complete(call, [Typed::text(""), Typed::integer(1)])?.returns(TEXT),
        replace,
    )
    .doc(
        "REGEXP_REPLACE(text, pattern [, replacement [, position [, parameters]]])",
        "Replaces every match, by default with nothing. In `replacement`, `\\\\1` or `$1` is the first group.",
    ),
    Function::new(&[TEST.name], |call| complete(call, [])?.returns(Boolean), test)
        .doc("REGEXP_LIKE(text, pattern [, parameters])", "Whether there is a match."),
];

pub(super) const TEST: Kernel = Kernel::new("regexp_like", test);

/// Supplies the arguments that the call leaves out. `defaults` are those between the pattern and the parameters.
fn complete<const N: usize>(call: Call<'_>, defaults: [Typed; N]) -> Result<Call<'_>> {
    let defaults = || defaults.iter().cloned().chain([Typed::text("")]);
    let types: Vec<SqlType> = [TEXT; 2].into_iter().chain(defaults().map(|default| default.sql_type)).collect();
    let call = defaults().zip(2..).fold(call, |call, (default, index)| call.default(index, default));
    let mut call = call.takes(&types)?;
    if Collation::shared(&call.args)? == Collation::Insensitive {
        call.args[N + 2] = concatenate(vec![Typed::text("i"), call.args[N + 2].clone()])?;
    }
    Ok(call)
}

/// Reads the rows of a call.
struct Searches<'a> {
    args: &'a Args,
    matchers: Matchers,
}

/// A row's pattern, and its text parted at the position where the search begins.
struct Search<'a, 'm> {
    matcher: &'m Matcher,
    before: &'a str,
    rest: &'a str,
}

impl<'a> Searches<'a> {
    fn new(args: &'a Args) -> Self {
        Self { args, matchers: Matchers::default() }
    }

    fn at(&mut self, row: usize, position: i32) -> Result<Search<'a, '_>> {
        let [text, pattern, parameters] = [0, 1, self.args.arrays.len() - 1].map(|index| self.args.text(index)(row));
        let (before, rest) = text.split_at(offset(text, position.max(1) as usize - 1));
        Ok(Search { matcher: self.matchers.get(pattern, parameters)?, before, rest })
    }
}

impl Search<'_, '_> {
    /// Past the last character not even an empty match is found.
    fn matches(&self, with_groups: bool) -> impl Iterator<Item = Result<Found>> {
        self.matcher.matches(self.rest, with_groups).take(if self.rest.is_empty() { 0 } else { usize::MAX })
    }

    fn is_possible(&self, occurrence: i32) -> bool {
        occurrence > 0 && self.before.chars().chain(self.rest.chars()).nth(occurrence as usize - 1).is_some()
    }

    /// The place in `rest` of a match, or of its first group if the parameters ask for that.
    fn occurrence(&self, occurrence: i32) -> Result<Option<Range<usize>>> {
        let wants_group = self.matcher.options.wants_group;
        for (found, number) in self.matches(wants_group).zip(1..=occurrence) {
            let Found { whole, groups } = found?;
            if number == occurrence {
                return Ok(groups.into_iter().next().filter(|_| wants_group).unwrap_or(Some(whole)));
            }
        }
        Ok(None)
    }
}

fn test(args: &Args) -> Result<ArrayRef> {
    let mut searches = Searches::new(args);
    args.map_boolean(|row| searches.at(row, 1).and_then(|search| search.matcher.is_match(search.rest)))
}

fn count(args: &Args) -> Result<ArrayRef> {
    let (mut searches, position) = (Searches::new(args), args.values::<Int32Type>(2));
    args.map::<Int32Type>(|row| searches.at(row, position(row))?.matches(false).map(|found| found.map(|_| 1)).sum())
}

fn position(args: &Args) -> Result<ArrayRef> {
    let (mut searches, [position, occurrence, option]) =
        (Searches::new(args), [2, 3, 4].map(|index| args.values::<Int32Type>(index)));
    args.map::<Int32Type>(|row| {
        let search = searches.at(row, position(row))?;
        let found = search.occurrence(occurrence(row))?.filter(|_| search.is_possible(occurrence(row)));
        let passed = found.map(|found| &search.rest[..if option(row) == 0 { found.start } else { found.end }]);
        Ok(passed.map_or(0, |passed| search.before.chars().count() + passed.chars().count() + 1) as i32)
    })
}

fn piece(args: &Args) -> Result<ArrayRef> {
    let (mut searches, [position, occurrence]) =
        (Searches::new(args), [2, 3].map(|index| args.values::<Int32Type>(index)));
    let pieces = (0..args.rows).map(|row| {
        if !args.is_valid(row) {
            return Ok(None);
        }
        let search = searches.at(row, position(row))?;
        if !search.rest.is_empty() && !search.is_possible(occurrence(row)) {
            return Ok(None);
        }
        Ok(Some(search.occurrence(occurrence(row))?.map_or("", |found| &search.rest[found])))
    });
    Ok(Arc::new(pieces.collect::<Result<StringViewArray>>()?))
}

fn replace(args: &Args) -> Result<ArrayRef> {
    let (mut searches, replacement, position) = (Searches::new(args), args.text(2), args.values::<Int32Type>(3));
    args.map_text(|row, out| {
        let (search, mut done) = (searches.at(row, position(row))?, 0);
        out.push_str(search.before);
        for found in search.matches(replacement(row).contains(['\\', '$'])) {
            let found = found?;
            out.push_str(search.rest.get(done..found.whole.start).unwrap_or_default());
            expand(replacement(row), search.rest, &found, out)?;
            done = found.whole.end;
        }
        out.push_str(&search.rest[done..]);
        Ok(())
    })
}

/// Appends the replacement for one match. A dollar sign is itself unless the number of a group follows it.
fn expand(replacement: &str, text: &str, found: &Found, out: &mut String) -> Result<()> {
    let mut characters = replacement.chars().peekable();
    while let Some(character) = characters.next() {
        let group = |digit: char| found.groups.get((digit as usize).checked_sub('1' as usize)?);
        let is_reference =
            |next: &char| character == '\\' || character == '$' && next.is_ascii_digit() && group(*next).is_some();
        match characters.next_if(is_reference) {
            Some('0' | '&') => out.push_str(&text[found.whole.clone()]),
            Some(digit @ '1'..='9') => out.extend(group(digit).cloned().flatten().map(|range| &text[range])),
            Some('n') => out.push('\n'),
            Some('r') => out.push('\r'),
            Some('t') => out.push('\t'),
            escaped => out.push(escaped.unwrap_or(character)),
        }
        check_text_length(out.len())?;
    }
    Ok(())
}
