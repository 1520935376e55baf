//! Some clauses of SELECT can be written in more ways than sqlparser reads. These become the way that it does.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::is_word;

pub(super) fn respell(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut done: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    let mut rest = tokens.into_iter();
    let mut levels = vec![Level::Query];
    while let Some(next) = rest.next() {
        let (span, ahead) = (next.span, rest.as_slice());
        let made = |token| TokenWithSpan::new(token, span);
        track(&mut levels, &done, &next.token);
        if let Some(length) = bare_exclusions(&done, &next.token, ahead) {
            done.extend([next, made(Token::LParen)]);
            done.extend(rest.by_ref().take(length).chain([made(Token::RParen)]));
        } else if is_word(&next.token, "distinct") && is_top(ahead) {
            done.extend(rest.by_ref().take(2).chain([next]));
        } else if levels.last() == Some(&Level::Unpivoted) && ends_with_name(&done) && is_name(&next.token) {
            done.extend([made(Token::make_keyword("AS")), next]);
        } else if !(next.token == Token::Mul && levels.last() == Some(&Level::Tables) && ends_with_table(&done)) {
            done.push(next);
        }
    }
    done
}

/// What a bracket holds at this point.
#[derive(PartialEq)]
enum Level {
    /// Such as the arguments of EXTRACT, whose FROM brings no tables.
    Other,
    Query,
    /// The items of FROM.
    Tables,
    /// The bracket after UNPIVOT.
    Unpivot,
    /// Its list of columns, whose aliases need no AS.
    Unpivoted,
}

fn track(levels: &mut Vec<Level>, done: &[TokenWithSpan], next: &Token) {
    let is_any = |token: &Token, words: &[&str]| words.iter().any(|word| is_word(token, word));
    let follows = |words: &[&str]| done.last().is_some_and(|last| is_any(&last.token, words));
    let Some(level) = levels.last_mut() else { return };
    match next {
        Token::LParen if follows(&["unpivot", "nulls"]) && *level == Level::Tables => levels.push(Level::Unpivot),
        Token::LParen if *level == Level::Unpivot => levels.push(Level::Unpivoted),
        Token::LParen => levels.push(Level::Other),
        Token::RParen => drop(levels.pop()),
        Token::Word(_) if done.last().is_some_and(|last| last.token == Token::Period) => {}
        Token::Word(_) if is_word(next, "select") => *level = Level::Query,
        Token::Word(_) if follows(&["as"]) => {}
        Token::Word(_) if is_any(next, &["from", "join"]) && *level != Level::Other => *level = Level::Tables,
        Token::Word(_) if is_any(next, ENDS_TABLES) && *level == Level::Tables => *level = Level::Query,
        _ => {}
    }
}

const ENDS_TABLES: &[&str] = &["on", "where", "by", "with", "having", "qualify", "window", "limit", "offset", "when"];

/// For `EXCLUDE a, b FROM`, the number of tokens in the list.
fn bare_exclusions(done: &[TokenWithSpan], next: &Token, ahead: &[TokenWithSpan]) -> Option<usize> {
    const BEFORE_OPERAND: &[&str] = &["select", "distinct", "all", "and", "or", "not", "like", "ilike", "then", "else"];
    let ends_item = |last: &TokenWithSpan| match &last.token {
        Token::Word(_) => !BEFORE_OPERAND.iter().any(|word| is_word(&last.token, word)),
        other => matches!(other, Token::Mul | Token::RParen | Token::Number(..) | Token::SingleQuotedString(_)),
    };
    if !is_word(next, "exclude") || !done.last().is_some_and(ends_item) {
        return None;
    }
    let ends_list = |token: &Token| is_word(token, "from") || is_word(token, "into");
    let (pairs, _) = ahead.as_chunks::<2>();
    let last = pairs.iter().position(|[_, after]| !matches!(after.token, Token::Comma | Token::Period))?;
    let are_names = pairs[..=last].iter().all(|[name, _]| is_name(&name.token) && !ends_list(&name.token));
    (are_names && ends_list(&pairs[last][1].token)).then_some(2 * last + 1)
}

fn is_top(ahead: &[TokenWithSpan]) -> bool {
    matches!(ahead, [top, count, ..] if is_word(&top.token, "top") && matches!(count.token, Token::Number(..)))
}

fn is_name(token: &Token) -> bool {
    matches!(token, Token::Word(_)) && !is_word(token, "as")
}

fn ends_with_name(done: &[TokenWithSpan]) -> bool {
    done.last().is_some_and(|last| is_name(&last.token))
}

/// A star after a table's name once asked for the tables that inherit from it. It means nothing.
fn ends_with_table(done: &[TokenWithSpan]) -> bool {
    let starts_item = |token: &Token| *token == Token::Comma || is_word(token, "from") || is_word(token, "join");
    let before = done.iter().rev().skip(1).step_by(2).take(3).find(|before| before.token != Token::Period);
    ends_with_name(done) && before.is_some_and(|before| starts_item(&before.token))
}
