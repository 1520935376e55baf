//! Redshift's expression grammar: Postgres's, with its own escapes, precedences and a few more words.

use std::any::TypeId;
use std::cell::{Cell, RefCell};
use std::collections::HashSet;

use datafusion::sql::sqlparser::ast::{Expr, UnaryOperator};
use datafusion::sql::sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::keywords::{Keyword, RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_TABLE_ALIAS};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Token, Word};

use super::tokens::is_word;
use super::words::Words;

const POSTGRES: PostgreSqlDialect = PostgreSqlDialect {};

#[derive(Debug)]
pub(super) struct Redshift {
    /// Operands that may still be parsed. sqlparser backtracks, on some bad input exponentially.
    fuel: Cell<usize>,
    pub(super) reads_versions: bool,
    /// Whether PRIOR is an operator, as it is beside CONNECT BY, and not a name.
    pub(super) reads_prior: bool,
    /// Where operands start with a name, if that is wanted.
    pub(super) operands: Option<RefCell<HashSet<Location>>>,
}

impl Redshift {
    pub(super) fn for_tokens(count: usize) -> Self {
        Self { fuel: Cell::new(100_000 + 8 * count), reads_versions: false, reads_prior: false, operands: None }
    }

    /// Reads a word that starts an operand, unless it is one that sqlparser has a rule for.
    fn parse_word(&self, parser: &mut Parser, keyword: Keyword) -> Option<Result<Expr, ParserError>> {
        use Keyword::*;
        let following = &parser.peek_nth_token_ref(1).token;
        if parser.get_current_token().token == Token::Period && *following != Token::LParen {
            return Some(parser.parse_identifier().map(Expr::Identifier));
        }
        if is_word(&parser.peek_token_ref().token, "approximate")
            && (is_word(following, "count") || is_word(following, "percentile_disc"))
        {
            // The exact answer is as good an approximation as any.
            parser.advance_token();
            return None;
        }
        if let Some(call) = (keyword == ARRAY).then(|| super::partiql::parse_array(parser)).flatten() {
            return Some(call);
        }
        match (keyword, &parser.peek_nth_token_ref(1).token) {
            (PRIOR, Token::Word(_) | Token::LParen) if self.reads_prior => {
                parser.advance_token();
                Some(
                    parser.parse_subexpr(self.prec_value(Precedence::Caret)).map(|operand| Expr::Prior(operand.into())),
                )
            }
            (ROLLUP | CUBE, Token::LParen) | (GROUPING, Token::Word(Word { keyword: SETS, .. })) => {
                Some(nested_grouping(parser, keyword))
            }
            (SELECT | FROM | WHERE | GROUP | ORDER | HAVING | WHEN | THEN | ELSE | END | AND | OR | AS | ON, _)
            | (UNION | INTERSECT | EXCEPT | INTO | IN | IS | JOIN | DISTINCT | LIMIT, _) => {
                Some(parser.expected_ref("an expression", parser.peek_token_ref()))
            }
            (TRUE | FALSE | NULL | CASE | NOT | CURRENT_DATE | CURRENT_TIME | CURRENT_TIMESTAMP, _)
            | (LOCALTIME | LOCALTIMESTAMP | CURRENT_USER | SESSION_USER | USER, _)
            | (ARRAY, Token::LBracket)
            | (_, Token::LParen | Token::SingleQuotedString(_)) => None,
            (_, Token::Word(Word { keyword: WITH | WITHOUT | PRECISION | VARYING, .. })) => None,
            _ => {
                self.operands.iter().for_each(|all| _ = all.borrow_mut().insert(parser.peek_token_ref().span.start));
                Some(parser.parse_identifier().map(Expr::Identifier))
            }
        }
    }
}

/// Whether a word that no AS precedes is an alias. sqlparser reserves more words than Redshift, for other dialects'
/// clauses. Those are aliases unless the rest of such a clause follows.
fn is_alias(word: Keyword, reserved: &[Keyword], parser: &Parser) -> bool {
    use Keyword::*;
    let next = &parser.peek_token_ref().token;
    let precedes = |words: &[&str]| words.iter().any(|word| is_word(next, word));
    match word {
        EXPLAIN | VIEW | VALUES | OUTPUT | SETTINGS | FORMAT | PREWHERE | MATCH_CONDITION | MATCH_RECOGNIZE => true,
        SORT | CLUSTER | DISTRIBUTE => !precedes(&["by"]),
        GLOBAL | ANTI | SEMI | ASOF => !precedes(&["join"]),
        FETCH => !precedes(&["first", "next"]),
        LATERAL => !precedes(&["view"]),
        EXCLUDE | SAMPLE => *next != Token::LParen,
        WINDOW => !is_word(&parser.peek_nth_token_ref(1).token, "as"),
        RETURNING => precedes(&["from", "where", "join", "on"]) || !matches!(next, Token::Word(_) | Token::Mul),
        _ => !reserved.contains(&word),
    }
}

/// Whether `((SELECT ...) UNION` or the like comes next, which sqlparser would take for a bracketed expression.
fn opens_set_operation(parser: &Parser) -> bool {
    let mut tokens = (parser.index() + 1..).map(|index| &parser.token_at(index).token);
    if tokens.next() != Some(&Token::LParen) || !parser.sees_query() {
        return false;
    }
    let mut depth = 1;
    let closes = |token: &&Token| {
        depth += i32::from(**token == Token::LParen) - i32::from(**token == Token::RParen);
        depth == 0 || **token == Token::EOF
    };
    let after = tokens.find(closes).and(tokens.next());
    after.is_some_and(|after| ["union", "intersect", "except", "minus"].iter().any(|word| is_word(after, word)))
}

/// ROLLUP, CUBE or GROUPING SETS as a member of GROUPING SETS. sqlparser reads them only at the top of GROUP BY.
fn nested_grouping(parser: &mut Parser, keyword: Keyword) -> Result<Expr, ParserError> {
    (0..if keyword == Keyword::GROUPING { 2 } else { 1 }).for_each(|_| parser.advance_token());
    parser.expect_token(&Token::LParen)?;
    let members = parser.parse_comma_separated(|parser| {
        if parser.consume_tokens(&[Token::LParen, Token::RParen]) {
            return Ok(Vec::new());
        }
        parser.parse_expr().map(|member| if let Expr::Tuple(keys) = member { keys } else { vec![member] })
    })?;
    parser.expect_token(&Token::RParen)?;
    Ok(match keyword {
        Keyword::ROLLUP => Expr::Rollup(members),
        Keyword::CUBE => Expr::Cube(members),
        _ => Expr::GroupingSets(members),
    })
}

impl Dialect for Redshift {
    /// sqlparser keeps `^`, `@` and `|/` for the dialect of this type.
    fn dialect(&self) -> TypeId {
        TypeId::of::<PostgreSqlDialect>()
    }

    fn supports_table_versioning(&self) -> bool {
        self.reads_versions
    }

    fn is_delimited_identifier_start(&self, ch: char) -> bool {
        ch == '"'
    }

    fn is_identifier_start(&self, ch: char) -> bool {
        POSTGRES.is_identifier_start(ch)
    }

    fn is_identifier_part(&self, ch: char) -> bool {
        POSTGRES.is_identifier_part(ch)
    }

    /// Stops a failed CAST or CASE from being parsed all over again as a call.
    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        use Keyword::*;
        matches!(keyword, CASE | CAST | TRY_CAST | CONVERT | NOT | EXISTS | EXTRACT | SUBSTRING | CEIL | FLOOR)
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let Some(fuel) = self.fuel.get().checked_sub(1) else { return Some(Err(ParserError::RecursionLimitExceeded)) };
        self.fuel.set(fuel);
        let op = match &parser.peek_token_ref().token {
            Token::Number(..) | Token::SingleQuotedString(_) => return Some(parser.parse_value().map(Expr::Value)),
            Token::Word(word) => return self.parse_word(parser, word.keyword),
            Token::LParen if opens_set_operation(parser) => {
                parser.advance_token();
                let query = parser.parse_query().map(Expr::Subquery);
                return Some(query.and_then(|query| parser.expect_token(&Token::RParen).map(|_| query)));
            }
            Token::Minus => UnaryOperator::Minus,
            Token::Plus => UnaryOperator::Plus,
            Token::PGSquareRoot => UnaryOperator::PGSquareRoot,
            Token::PGCubeRoot => UnaryOperator::PGCubeRoot,
            Token::Tilde => UnaryOperator::BitwiseNot,
            _ => return None,
        };
        // Signs and roots bind tighter than `^`, and `~` less tightly than a sum.
        parser.advance_token();
        let binding = if op == UnaryOperator::BitwiseNot { Precedence::PgOther } else { Precedence::Caret };
        let operand = parser.parse_subexpr(self.prec_value(binding));
        Some(operand.map(|operand| Expr::UnaryOp { op, expr: Box::new(operand) }))
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        use Keyword::*;
        match parser.peek_token_ref().token {
            Token::StringConcat => Some(Ok(self.prec_value(Precedence::PgOther) - 1)),
            Token::CustomBinaryOperator(_) => Some(Ok(self.prec_value(Precedence::Is))),
            // Other dialects have operators of these names. Here they can only be aliases.
            Token::Word(Word { keyword: DIV | MATCH | MEMBER | REGEXP | RLIKE | XOR, .. }) => Some(Ok(0)),
            Token::Word(Word { keyword: OPERATOR, .. }) if parser.peek_nth_token_ref(1).token != Token::LParen => {
                Some(Ok(0))
            }
            _ => POSTGRES.get_next_precedence(parser),
        }
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        POSTGRES.prec_value(precedence)
    }

    fn allow_extract_custom(&self) -> bool {
        true
    }

    fn allow_extract_single_quotes(&self) -> bool {
        true
    }

    fn convert_type_before_value(&self) -> bool {
        true
    }

    fn supports_array_typedef_with_brackets(&self) -> bool {
        true
    }

    fn supports_bitwise_shift_operators(&self) -> bool {
        true
    }

    fn supports_comma_separated_trim(&self) -> bool {
        true
    }

    fn is_column_alias(&self, keyword: &Keyword, parser: &mut Parser) -> bool {
        is_alias(*keyword, RESERVED_FOR_COLUMN_ALIAS, parser)
    }

    fn is_table_alias(&self, keyword: &Keyword, parser: &mut Parser) -> bool {
        is_alias(*keyword, RESERVED_FOR_TABLE_ALIAS, parser)
    }

    fn supports_select_exclude(&self) -> bool {
        true
    }

    fn supports_select_wildcard_exclude(&self) -> bool {
        true
    }

    fn supports_connect_by(&self) -> bool {
        true
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn supports_group_by_expr(&self) -> bool {
        true
    }

    fn supports_interval_options(&self) -> bool {
        true
    }

    fn supports_left_associative_joins_without_parens(&self) -> bool {
        false
    }

    fn supports_nested_comments(&self) -> bool {
        true
    }

    fn supports_notnull_operator(&self) -> bool {
        true
    }

    fn supports_outer_join_operator(&self) -> bool {
        true
    }

    fn supports_string_escape_constant(&self) -> bool {
        true
    }

    fn supports_string_literal_backslash_escape(&self) -> bool {
        true
    }

    fn supports_top_before_distinct(&self) -> bool {
        true
    }

    fn supports_window_function_null_treatment_arg(&self) -> bool {
        true
    }
}
