//! Keeps two of DataFusion's habits from changing what a condition means.
//!
//! It computes both sides of AND and OR for all rows, and rewrites a boolean CASE into those, so that a test which
//! guards a division no longer does. And it merges IN lists as if their subject were never NULL.

use std::collections::HashMap;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Case, Expr, Operator, lit};
use mayfly_catalog::{Result, SqlType};

use super::Typed;
use crate::functions::ONLY_ROW;
use crate::functions::documents::READERS;
use crate::functions::keys::OPAQUE;
use crate::{Arithmetic, Cast, IntoSql};

/// Functions that have no result for many values of their first argument.
const PARTIAL: &[&str] = &["to_date", "to_timestamp", "to_number", "strtol", "ln", "log", "sqrt"];

/// In `b <> 0 AND a / b > 1`, hides from the division the rows that earlier terms about `b` have already decided.
/// The same goes for a cast, as in `s ~ '^[0-9]+$' AND s::int > 1`.
pub(crate) fn guard_operands(terms: &mut [Expr], op: Operator) -> Result<()> {
    const MAX_LOOK_BACK: usize = 16;
    for index in 1..terms.len() {
        let (earlier, term) = terms.split_at_mut(index);
        let guarded = std::mem::take(&mut term[0]).transform_down(|node| {
            let place = risky_operand(&node);
            let (mut call, place) = match (node, place) {
                (Expr::ScalarFunction(call), Some(place)) => (call, place),
                (node @ (Expr::AggregateFunction(_) | Expr::WindowFunction(_)), _) => {
                    return Ok(Transformed::new(node, false, TreeNodeRecursion::Jump));
                }
                (node, _) => return Ok(Transformed::no(node)),
            };
            let operand = &call.args[place];
            let is_about = |guard: &&Expr| {
                let columns = guard.column_refs();
                !columns.is_empty() && columns.is_subset(&operand.column_refs()) && is_plain(guard)
            };
            let guards = earlier.iter().rev().take(MAX_LOOK_BACK).filter(is_about).cloned();
            let undecided =
                guards.map(|guard| if op == Operator::And { guard.is_not_false() } else { guard.is_not_true() });
            let Some(undecided) = undecided.reduce(Expr::and) else {
                return Ok(Transformed::no(Expr::ScalarFunction(call)));
            };
            let branch = (Box::new(undecided), Box::new(std::mem::take(&mut call.args[place])));
            call.args[place] = Expr::Case(Case::new(None, vec![branch], None));
            Ok(Transformed::new(Expr::ScalarFunction(call), true, TreeNodeRecursion::Jump))
        });
        term[0] = guarded.sql()?.data;
    }
    Ok(())
}

/// `CASE true WHEN ...` means the same as `CASE WHEN ...`, and DataFusion leaves it alone. That also saves a long or
/// nested CASE from a rewrite in which every branch repeats all the conditions before it.
pub(super) fn keep_lazy(mut case: Case, is_boolean: bool) -> Case {
    const MAX_REWRITTEN_BRANCHES: usize = 16;
    let conditions = || case.when_then_expr.iter().map(|(when, _)| when);
    let results = || case.when_then_expr.iter().map(|(_, result)| result).chain(&case.else_expr);
    // A CASE of constants becomes a boolean one when it is compared with another.
    let may_be_rewritten = is_boolean || results().all(|result| result.as_literal().is_some());
    let has_calls =
        || conditions().skip(1).chain(results()).any(|expr| has(expr, |node| matches!(node, Expr::ScalarFunction(_))));
    let is_nested = || conditions().any(|expr| has(expr, |node| matches!(node, Expr::Case(_))));
    if may_be_rewritten && (case.when_then_expr.len() > MAX_REWRITTEN_BRANCHES || has_calls() || is_nested()) {
        case.expr = Some(Box::new(lit(true)));
    }
    case
}

/// Makes lists on one subject opaque to each other, unless merging them could only turn NULL to false in a filter.
pub(crate) fn separate_lists(expr: Expr, is_filter: bool) -> Result<Expr> {
    let mut lists: HashMap<&Expr, (usize, bool)> = HashMap::new();
    for term in if is_filter { split_conjunction(&expr) } else { vec![&expr] } {
        let is_whole_term = is_filter && subject(term).is_some();
        if !is_whole_term {
            find_lists(term, is_filter, &mut lists);
        }
    }
    let at_risk: Vec<Expr> = lists
        .into_iter()
        .filter(|(_, (count, exact))| *count > 1 && *exact)
        .map(|(subject, _)| subject.clone())
        .collect();
    if at_risk.is_empty() {
        return Ok(expr);
    }
    let separated = expr.transform_down(|node| match subject(&node) {
        Some(subject) if at_risk.contains(subject) => Ok(Transformed::new(
            OPAQUE.apply([Typed::boolean(node)], SqlType::Boolean).expr,
            true,
            TreeNodeRecursion::Jump,
        )),
        _ => Ok(Transformed::no(node)),
    });
    Ok(separated.sql()?.data)
}

/// Counts each subject's lists, and notes whether any of them must tell NULL from false.
fn find_lists<'e>(expr: &'e Expr, filtering: bool, lists: &mut HashMap<&'e Expr, (usize, bool)>) {
    if let Some(subject) = subject(expr) {
        let (count, exact) = lists.entry(subject).or_default();
        *count += 1;
        *exact |= !filtering || has(expr, |node| matches!(node, Expr::InList(list) if list.negated));
        return;
    }
    let filtering = filtering && matches!(expr, Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. }));
    let _ = expr.apply_children(|child| {
        find_lists(child, filtering, lists);
        Ok(TreeNodeRecursion::Continue)
    });
}

/// What a list tests, or a chain of `=` and OR that DataFusion will make a list of.
fn subject(expr: &Expr) -> Option<&Expr> {
    fn member(expr: &Expr) -> Option<&Expr> {
        match expr {
            Expr::InList(list) if list.negated => None,
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => right.as_literal().map(|_| left.as_ref()),
            _ => subject(expr),
        }
    }
    match expr {
        Expr::InList(list) => Some(&list.expr),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            member(left).filter(|tested| member(right) == Some(tested))
        }
        _ => None,
    }
}

/// The place of the argument that can make a call fail.
pub(crate) fn risky_operand(expr: &Expr) -> Option<usize> {
    let Expr::ScalarFunction(call) = expr else { return None };
    match (Arithmetic::of(&call.func), Cast::of(&call.func)) {
        (Some(Arithmetic::Divide | Arithmetic::Modulo), _) => Some(1),
        (_, Some(Cast::Rounding | Cast::Truncating)) => Some(0),
        _ => READERS.contains(&call.name()).then_some(0),
    }
}

/// Whether it divides, converts or parses values, and so may fail for a row that some other step would keep from it.
pub fn may_fail(expr: &Expr) -> bool {
    has(expr, |node| {
        let Expr::ScalarFunction(call) = node else { return false };
        let place = risky_operand(node).or_else(|| PARTIAL.contains(&call.name()).then_some(0));
        place.is_some_and(|place| call.args[place].as_literal().is_none()) || call.name() == ONLY_ROW.name
    })
}

/// Whether a copy of the expression is cheap and gives the same answer.
fn is_plain(expr: &Expr) -> bool {
    let is_costly =
        |node: &Expr| matches!(node, Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_) | Expr::Case(_));
    !has(expr, is_costly)
        && !has(expr, |node| risky_operand(node).is_some())
        && !expr.is_volatile()
        && !expr.contains_outer()
}

fn has(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|node| Ok(test(node))).unwrap_or(true)
}
