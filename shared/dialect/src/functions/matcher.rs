//! Finding the matches of a regular expression: of a POSIX one, in linear time for each, or of a Perl one, by PCRE2.

use std::ops::Range;

use mayfly_catalog::{Error, Result, SqlState};
use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input, MatchKind};

use super::{invalid_argument, posix};
use crate::error::excerpt;

/// How many patterns stay compiled, for a column of them.
const MAX_COMPILED: usize = 32;
/// What PCRE2 may spend on one place in the text: steps, and KiB. A pattern can only lower them.
const PERL_LIMITS: &str = "(*LIMIT_MATCH=1000000)(*LIMIT_HEAP=65536)";

/// What the letters of a call's `parameters` ask for.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Options {
    ignores_case: bool,
    is_perl: bool,
    pub wants_group: bool,
}

/// The compiled patterns of one batch of rows.
#[derive(Default)]
pub(super) struct Matchers(Vec<Matcher>);

pub(super) struct Matcher {
    pattern: String,
    pub options: Options,
    engine: Engine,
}

/// Places are in bytes.
pub(super) struct Found {
    pub whole: Range<usize>,
    /// From the first bracket on, if they were asked for. A group that took no part is `None`.
    pub groups: Vec<Option<Range<usize>>>,
}

enum Engine {
    /// `first` prefers earlier alternatives, and finds where a match starts. POSIX wants the longest from there.
    Posix {
        first: Regex,
        longest: Option<Regex>,
    },
    Perl(pcre2::bytes::Regex),
}

impl Options {
    fn parse(letters: &str) -> Result<Self> {
        letters.chars().try_fold(Self::default(), |options, letter| match letter {
            'c' | 'i' => Ok(Self { ignores_case: letter == 'i', ..options }),
            'e' => Ok(Self { wants_group: true, ..options }),
            'p' => Ok(Self { is_perl: true, ..options }),
            _ => Err(invalid_argument(format!("a regular expression has no parameter {letter:?}; use c, i, e or p"))),
        })
    }
}

impl Matchers {
    pub(super) fn get(&mut self, pattern: &str, parameters: &str) -> Result<&Matcher> {
        let options = Options::parse(parameters)?;
        if let Some(at) = self.0.iter().rposition(|known| known.options == options && known.pattern == pattern) {
            return Ok(&self.0[at]);
        }
        let engine = Engine::new(pattern, options).map_err(|reason| {
            let message = format!("invalid regular expression \"{}\": {reason}", excerpt(pattern));
            Error::new(SqlState::INVALID_REGULAR_EXPRESSION, message)
        })?;
        // Keeping the first ones serves a cycle of patterns better than keeping the latest.
        self.0.truncate(MAX_COMPILED - 1);
        Ok(self.0.push_mut(Matcher { pattern: pattern.into(), options, engine }))
    }
}

impl Matcher {
    pub(super) fn is_match(&self, text: &str) -> Result<bool> {
        match &self.engine {
            Engine::Posix { first, .. } => Ok(first.is_match(text)),
            Engine::Perl(_) => Ok(self.find(text, 0, false)?.is_some()),
        }
    }

    /// The matches that do not overlap, from the left. An empty one may directly follow another that is not.
    pub(super) fn matches(&self, text: &str, with_groups: bool) -> impl Iterator<Item = Result<Found>> {
        let (mut next, mut last) = (Some(0), None);
        std::iter::from_fn(move || {
            let from = next.take()?;
            let mut found = self.find(text, from, with_groups).transpose()?;
            if found.as_ref().is_ok_and(|found| Some(&found.whole) == last.as_ref()) {
                let skipped = text[from..].chars().next()?;
                found = self.find(text, from + skipped.len_utf8(), with_groups).transpose()?;
            }
            last = found.as_ref().ok().map(|found| found.whole.clone());
            next = last.as_ref().map(|whole| whole.end);
            Some(found)
        })
    }

    fn find(&self, text: &str, from: usize, with_groups: bool) -> Result<Option<Found>> {
        match &self.engine {
            Engine::Posix { first, longest } => {
                let Some(start) = first.search(&Input::new(text).range(from..)) else { return Ok(None) };
                let (regex, input) = (longest.as_ref().unwrap_or(first), Input::new(text).range(start.start()..));
                let input = input.anchored(Anchored::Yes);
                if !with_groups {
                    return Ok(regex.search(&input).map(|found| Found { whole: found.range(), groups: Vec::new() }));
                }
                let mut captures = regex.create_captures();
                regex.search_captures(&input, &mut captures);
                let groups = captures.iter().skip(1).map(|group| group.map(|group| group.range())).collect();
                Ok(captures.get_match().map(|found| Found { whole: found.range(), groups }))
            }
            Engine::Perl(regex) => {
                let mut places = regex.capture_locations();
                let found = regex.captures_read_at(&mut places, text.as_bytes(), from);
                let Some(found) = found.map_err(|error| self.failure(&error.to_string()))? else { return Ok(None) };
                let groups = (1..places.len()).map(|group| places.get(group).map(|(start, end)| start..end));
                let found = Found { whole: found.start()..found.end(), groups: groups.collect() };
                let is_text = |range: &Range<usize>| text.get(range.clone()).is_some();
                if !is_text(&found.whole) || !found.groups.iter().flatten().all(is_text) {
                    return Err(self.failure("it matched a part of a character"));
                }
                Ok(Some(found))
            }
        }
    }

    fn failure(&self, reason: &str) -> Error {
        let message = format!(
            "the regular expression \"{}\" failed ({}); simplify it, or leave out the parameter p",
            excerpt(&self.pattern),
            without_heading(reason)
        );
        Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
    }
}

impl Engine {
    fn new(pattern: &str, options: Options) -> Result<Self, String> {
        if options.is_perl {
            let mut builder = pcre2::bytes::RegexBuilder::new();
            let regex = builder.utf(true).caseless(options.ignores_case).build(&format!("{PERL_LIMITS}{pattern}"));
            return regex.map(Self::Perl).map_err(|error| without_heading(&error.to_string()).into());
        }
        let respelt = posix::respell(pattern)?;
        let build = |kind| {
            let syntax = syntax::Config::new().case_insensitive(options.ignores_case).dot_matches_new_line(true);
            let built =
                Regex::builder().syntax(syntax).configure(Regex::config().match_kind(kind)).build(&respelt.pattern);
            built.map_err(|error| match error.syntax_error().map(ToString::to_string) {
                Some(reason) if reason.ends_with("not supported") => {
                    format!("{}, except by the REGEXP functions with the parameter p", without_heading(&reason))
                }
                Some(reason) => without_heading(&reason).into(),
                None => "it is too large".to_string(),
            })
        };
        let longest = (!respelt.is_lazy).then(|| build(MatchKind::All)).transpose()?;
        Ok(Self::Posix { first: build(MatchKind::LeftmostFirst)?, longest })
    }
}

/// Both libraries put the reason last.
fn without_heading(message: &str) -> &str {
    message.rsplit(": ").next().unwrap_or(message)
}
