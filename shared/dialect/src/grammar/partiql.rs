//! PartiQL's additions to the grammar. Tokens that nobody wrote make its FROM items read as calls:
//!
//! ```text
//! t.a[0].b AS e AT i       =>    ELEMENTS ( t.a[0].b ) AS e ( AT , i )
//! UNPIVOT t.a AS v AT k    =>    UNPIVOT  ( t.a ) AS v ( AT , k )
//! ```
//!
//! They have no place in the text, and so are left out of a view's. A plain `t.a AS e` stays the name of a table until
//! the binder finds that there is none.

use std::collections::{BTreeSet, HashMap};

use datafusion::sql::sqlparser::ast::{Expr, ObjectName, TableFactor};
use datafusion::sql::sqlparser::dialect::Dialect;
use datafusion::sql::sqlparser::keywords::{Keyword, RESERVED_FOR_TABLE_ALIAS};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan, Tokenizer, TokenizerError};
use itertools::Itertools;
use mayfly_catalog::Result;

use super::tokens::is_word;
use crate::TableName;
use crate::names::{fold, parts};

/// The names of the two calls. Nobody can write the first without quotes.
pub(crate) const ELEMENTS: &str = "elements of";
pub(crate) const UNPIVOT: &str = "unpivot";

/// sqlparser takes `._` for a fault unless a word comes before it, and so would refuse `a[0]._id`.
pub(super) fn raw_tokens(dialect: &dyn Dialect, sql: &str) -> Result<Vec<TokenWithSpan>, TokenizerError> {
    const CLOSERS: [(Token, &str); 2] = [(Token::RBracket, "]"), (Token::RParen, ")")];
    let mut tokenizer = Tokenizer::new(dialect, sql).with_unescape(false);
    if !sql.contains("]._") && !sql.contains(")._") {
        return tokenizer.tokenize_with_location();
    }
    let mut tokens = Vec::new();
    tokenizer.tokenize_with_location_into_buf_with_mapper(&mut tokens, |next| {
        let disguise = CLOSERS.into_iter().find(|(closer, _)| *closer == next.token);
        TokenWithSpan::new(disguise.map_or(next.token, |(_, word)| Token::make_word(word, None)), next.span)
    })?;
    for next in &mut tokens {
        if let Some((closer, _)) = CLOSERS.into_iter().find(|(_, word)| is_word(&next.token, word)) {
            next.token = closer;
        }
    }
    Ok(tokens)
}

/// Reads `ARRAY(1, 2)`, which sqlparser would take for the ARRAY of a query.
pub(super) fn parse_array(parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
    let [name, bracket, first] = parser.peek_tokens_ref().map(|next| &next.token);
    let is_call = is_word(name, "array") && *bracket == Token::LParen;
    (is_call && !is_word(first, "select") && !is_word(first, "with"))
        .then(|| parser.parse_identifier().and_then(|name| parser.parse_function(ObjectName::from(vec![name]))))
}

pub(super) fn is_written(token: &TokenWithSpan) -> bool {
    token.span != Span::empty()
}

pub(super) fn mark_iterations(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let is_sign = |token: &Token| *token == Token::LBracket || is_word(token, "at") || is_word(token, UNPIVOT);
    if !tokens.iter().any(|next| is_sign(&next.token)) {
        return tokens;
    }
    let (starts, closers) = survey(&tokens);
    let added = starts.into_iter().flat_map(|start| Item { tokens: &tokens, closers: &closers }.additions(start));
    let added = added.map(|(place, token)| (place, TokenWithSpan::wrap(token))).sorted_by_key(|(place, _)| *place);
    added.merge_by(tokens.into_iter().enumerate(), |new, old| new.0 <= old.0).map(|(_, token)| token).collect()
}

/// The names by which a statement's items of FROM go, and those of its tables.
#[derive(Default)]
pub(super) struct Labels {
    counts: HashMap<String, usize>,
    /// Each with its own label.
    names: Vec<(Vec<String>, String)>,
}

impl Labels {
    pub(super) fn add(&mut self, label: String) {
        *self.counts.entry(label).or_default() += 1;
    }

    pub(super) fn note(&mut self, factor: &TableFactor) {
        match factor {
            TableFactor::Table { name, alias, args, version, .. } => {
                let names = parts(name);
                let label =
                    alias.as_ref().map_or_else(|| names.last().cloned().unwrap_or_default(), |it| fold(&it.name));
                self.add(label.clone());
                self.names.extend((args.is_none() && version.is_none()).then_some((names, label)));
            }
            TableFactor::Derived { alias: Some(alias), .. }
            | TableFactor::NestedJoin { alias: Some(alias), .. }
            | TableFactor::Pivot { alias: Some(alias), .. }
            | TableFactor::Unpivot { alias: Some(alias), .. } => self.add(fold(&alias.name)),
            _ => {}
        }
    }

    /// The tables whose names start with the label of another item, in whatever scope. A name that can be neither a
    /// table nor a path is an error.
    pub(super) fn doubtful(mut self) -> Result<BTreeSet<TableName>> {
        // `FROM t` can begin `t.a`, but does not make a path of another `t`.
        let plain =
            self.names.iter().filter(|(names, label)| names == std::slice::from_ref(label)).map(|it| &it.1).counts();
        let mut doubtful = BTreeSet::new();
        for (names, label) in &self.names {
            let head = names.first().unwrap_or(label);
            let own = if names.len() == 1 { plain.get(head).copied().unwrap_or(0) } else { usize::from(head == label) };
            if *self.counts.entry(head.clone()).or_default() > own {
                doubtful.extend(TableName::in_any_database(names));
            } else {
                TableName::in_any_database(names)?;
            }
        }
        Ok(doubtful)
    }
}

/// What lies between a pair of brackets.
#[derive(Default)]
struct Level {
    opener: usize,
    is_statement: bool,
    in_from: bool,
}

/// The places at which items of FROM start, and for the place of each opening bracket that of its closing one.
fn survey(tokens: &[TokenWithSpan]) -> (Vec<usize>, Vec<usize>) {
    use Keyword::*;
    let (mut starts, mut closers) = (Vec::new(), vec![tokens.len(); tokens.len()]);
    let (mut outer, mut level, mut at_item) = (Vec::new(), Level::default(), false);
    for (place, next) in tokens.iter().enumerate() {
        let keyword = match &next.token {
            Token::Word(word) if place == 0 || tokens[place - 1].token != Token::Period => word.keyword,
            _ => NoKeyword,
        };
        let starts_item = std::mem::take(&mut at_item);
        match (&next.token, keyword) {
            (Token::LParen | Token::LBracket, _) => {
                outer.push(std::mem::replace(
                    &mut level,
                    Level { opener: place, is_statement: false, in_from: starts_item },
                ));
                at_item = starts_item;
            }
            (Token::RParen | Token::RBracket, _) => {
                if let Some(enclosing) = outer.pop() {
                    closers[std::mem::replace(&mut level, enclosing).opener] = place;
                }
            }
            (_, SELECT | DELETE | UPDATE | MERGE) => (level.is_statement, level.in_from) = (true, false),
            (_, FROM) if level.is_statement => (level.in_from, at_item) = (true, true),
            (_, USING) if level.is_statement => {
                level.in_from = true;
                at_item = tokens.get(place + 1).is_some_and(|next| next.token != Token::LParen);
            }
            (Token::Comma, _) | (_, JOIN) => at_item = level.in_from,
            (_, WHERE | GROUP | HAVING | QUALIFY | WINDOW | ORDER | CONNECT | SET | VALUES) => level.in_from = false,
            (Token::Word(_), _) if starts_item => starts.push(place),
            _ => {}
        }
    }
    (starts, closers)
}

struct Item<'t> {
    tokens: &'t [TokenWithSpan],
    closers: &'t [usize],
}

impl Item<'_> {
    /// The tokens to add for the item at `start`, each with the place before which it goes.
    fn additions(self, start: usize) -> Vec<(usize, Token)> {
        let unpivots = is_word(self.token(start), UNPIVOT) && self.is_name(start + 1);
        let first = start + usize::from(unpivots);
        let (mut end, mut has_subscript) = (first + 1, false);
        loop {
            end = match (self.token(end), self.token(end + 1)) {
                (Token::Period, Token::Word(_)) => end + 2,
                (Token::LParen, _) if unpivots => self.closers[end] + 1,
                (Token::LBracket, _) => {
                    has_subscript = true;
                    self.closers[end] + 1
                }
                _ => break,
            };
        }
        let has_as = is_word(self.token(end), "as");
        let has_alias = has_as || self.is_name(end);
        let at = end + usize::from(has_as) + 1;
        let has_at = has_alias && is_word(self.token(at), "at") && matches!(self.token(at + 1), Token::Word(_));
        let mut added = Vec::new();
        if unpivots && has_alias || !unpivots && (has_subscript || has_at) {
            added.extend((!unpivots).then(|| (first, Token::make_word(ELEMENTS, None))));
            added.extend([(first, Token::LParen), (end, Token::RParen)]);
        }
        if has_at {
            added.extend([(at, Token::LParen), (at + 1, Token::Comma), (at + 2, Token::RParen)]);
        }
        added
    }

    fn token(&self, place: usize) -> &Token {
        self.tokens.get(place).map_or(&Token::EOF, |next| &next.token)
    }

    fn is_name(&self, place: usize) -> bool {
        matches!(self.token(place), Token::Word(word)
            if word.keyword != Keyword::AS && !RESERVED_FOR_TABLE_ALIAS.contains(&word.keyword))
    }
}
