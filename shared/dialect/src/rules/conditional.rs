//! AND, OR and CASE.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Case, Expr, Operator, binary_expr, lit};
use mayfly_catalog::{Error, Result, SqlState, SqlType};

use super::Typed;
use super::coerce::unify;
use super::compare::compare;
use super::shields::keep_lazy;
use crate::types::Family;

impl Typed {
    /// The value as a condition. As in Redshift, an integer is true unless it is 0.
    pub(crate) fn condition(self, context: &str) -> Result<Expr> {
        if matches!(self.sql_type, SqlType::Boolean | SqlType::Super) || self.sql_type.is_integer() || self.is_untyped()
        {
            return Ok(self.coerce(SqlType::Boolean)?.expr);
        }
        let message = format!("the argument of {context} must be of type boolean, not {}", self.sql_type);
        Err(Error::new(SqlState::DATATYPE_MISMATCH, message))
    }
}

/// Joins conditions by AND or by OR. A long chain becomes a shallow tree; a short one keeps the shape in which it was
/// written, so that it still contains the same chain from GROUP BY.
pub(crate) fn balanced(mut terms: Vec<Expr>, op: Operator) -> Expr {
    const SHORT: usize = 8;
    if terms.len() <= SHORT {
        let joined = terms.into_iter().reduce(|left, right| binary_expr(left, op, right));
        return joined.unwrap_or_else(|| lit(op == Operator::And));
    }
    let right = terms.split_off(terms.len() / 2);
    binary_expr(balanced(terms, op), op, balanced(right, op))
}

/// The result of the first branch whose condition holds.
pub(crate) fn case(branches: Vec<(Expr, Typed)>, otherwise: Typed, context: &str) -> Result<Typed> {
    let (conditions, mut results): (Vec<Expr>, Vec<Typed>) = branches.into_iter().unzip();
    results.push(otherwise);
    let mut results = unify(results, context)?;
    let blanks = results.iter().any(|result| result.blanks);
    let otherwise = results.pop().unwrap_or_else(Typed::untyped_null);
    if results.is_empty() {
        return Ok(otherwise);
    }
    let branches = conditions.into_iter().zip(results).map(|(when, then)| (Box::new(when), Box::new(then.expr)));
    let fallback = otherwise.constant().is_none_or(|value| !value.is_null()).then(|| Box::new(otherwise.expr));
    let expr =
        Expr::Case(keep_lazy(Case::new(None, branches.collect(), fallback), otherwise.sql_type == SqlType::Boolean));
    Ok(Typed { expr, blanks, wanted: None, ..otherwise })
}

/// `CASE value WHEN search THEN result ...`, where `op` is how the value is compared.
pub(crate) fn switch(
    value: Typed,
    op: Operator,
    branches: Vec<(Typed, Typed)>,
    otherwise: Typed,
    context: &str,
) -> Result<Typed> {
    let (searches, results): (Vec<Typed>, Vec<Typed>) = branches.into_iter().unzip();
    if !value.expr.is_volatile() {
        let tests: Vec<Expr> =
            searches.into_iter().map(|search| compare(value.clone(), op, search)).collect::<Result<_>>()?;
        return case(tests.into_iter().zip(results).collect(), otherwise, context);
    }
    // A random value must be drawn only once.
    if searches.iter().any(|search| op != Operator::Eq && search.constant().is_none_or(ScalarValue::is_null)) {
        return Err(Error::unsupported(format!("{context} of a random value with a search that may be NULL")));
    }
    let mut keys = unify([value].into_iter().chain(searches).collect(), context)?.into_iter().map(Typed::key);
    let subject = keys.next().map(Box::new);
    let mut chosen = case(keys.zip(results).collect(), otherwise, context)?;
    if let Expr::Case(case) = &mut chosen.expr {
        case.expr = subject;
    }
    Ok(chosen)
}
