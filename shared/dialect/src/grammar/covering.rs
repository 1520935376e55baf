//! The text of a view that would answer a grouping query, whatever constants it is given.
//!
//! ```text
//! SELECT a, sum(x) FROM t, u WHERE t.k = u.k AND d > '2030-01-01' GROUP BY a ORDER BY 2
//! SELECT a, d, sum(x) FROM t, u WHERE t.k = u.k GROUP BY 1, 2
//! ```
//!
//! It is only a proposal: the view is bound like any other, and is used only where it is seen to cover a query.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, GroupByExpr, Ident, ObjectName, OrderByKind, Select, SelectItem, SetExpr, TableFactor, Value,
    Visit, visit_expressions, visit_relations_mut,
};
use itertools::Itertools;

use super::Query;
use crate::TableName;
use crate::names::{fold, parts};

const AGGREGATES: [&str; 5] = ["count", "sum", "avg", "min", "max"];
const MAX_BYTES: usize = 4000;

impl Query {
    /// `locate` gives a table's schema and name.
    pub fn covering_view(&self, locate: impl Fn(&TableName) -> Option<[String; 2]>) -> Option<String> {
        let tree = self.tree.as_deref().filter(|tree| tree.with.is_none())?;
        let SetExpr::Select(select) = &*tree.body else { return None };
        let GroupByExpr::Expressions(keys, _) = &select.group_by else { return None };
        let factors =
            select.from.iter().flat_map(|it| it.joins.iter().map(|join| &join.relation).chain([&it.relation]));
        if !factors.into_iter().all(|it| matches!(it, TableFactor::Table { args: None, version: None, .. })) {
            return None;
        }
        let is_grouped = !keys.is_empty();
        let mut keys: Vec<Expr> = keys.iter().map(|key| output(select, key).unwrap_or(key).clone()).collect();
        let mut conditions = Vec::new();
        for term in select.selection.iter().flat_map(terms) {
            if found(term, |it| matches!(it, Expr::Value(_) | Expr::TypedString(_))).is_empty() {
                conditions.push(format!("({term})"));
            } else {
                keys.extend(found(term, |it| matches!(it, Expr::Identifier(_) | Expr::CompoundIdentifier(_))));
            }
        }
        let mut calls = [found(&select.projection, is_aggregate), found(&select.having, is_aggregate)].concat();
        if let Some(OrderByKind::Expressions(orders)) = tree.order_by.as_ref().map(|it| &it.kind) {
            calls.extend(found(orders, is_aggregate));
        }
        if calls.is_empty() && !is_grouped {
            return None;
        }

        let mut from = select.from.clone();
        let qualify = |name: &mut ObjectName| match TableName::parse(name).ok().and_then(|name| locate(&name)) {
            Some(place) => {
                *name = place.map(|part| Ident::with_quote('"', part)).to_vec().into();
                ControlFlow::Continue(())
            }
            None => ControlFlow::Break(()),
        };
        visit_relations_mut(&mut from, qualify).continue_value()?;
        let (keys, calls) =
            (keys.iter().map(Expr::to_string).unique().collect_vec(), calls.iter().map(Expr::to_string));
        let items = keys.iter().cloned().chain(calls.sorted().dedup()).zip(1..);
        let items = items.map(|(item, number)| format!("{item} AS c{number}")).join(", ");
        let clause = |word, text: String| if text.is_empty() { text } else { format!(" {word} {text}") };
        let (filter, groups) =
            (clause("WHERE", conditions.join(" AND ")), clause("GROUP BY", (1..=keys.len()).join(", ")));
        let sql = format!("SELECT {items} FROM {}{filter}{groups}", from.iter().join(", "));
        // sqlparser prints neither of these so that it is read back the same.
        (sql.len() <= MAX_BYTES && !sql.contains(['\\', '`']) && !sql.contains("''")).then_some(sql)
    }
}

/// The item of the select list that a key stands for, by its position or its alias.
fn output<'s>(select: &'s Select, key: &Expr) -> Option<&'s Expr> {
    let is_meant = |(item, position): &(&SelectItem, usize)| match (key, item) {
        (Expr::Value(it), _) => matches!(&it.value, Value::Number(digits, _) if *digits == position.to_string()),
        (Expr::Identifier(name), SelectItem::ExprWithAlias { alias, .. }) => fold(name) == fold(alias),
        _ => false,
    };
    match select.projection.iter().zip(1..).find(is_meant)?.0 {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

fn terms(condition: &Expr) -> Vec<&Expr> {
    let (mut terms, mut unvisited) = (Vec::new(), vec![condition]);
    while let Some(term) = unvisited.pop() {
        match term {
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => unvisited.extend([&**right, left]),
            Expr::Nested(inner) => unvisited.push(inner),
            _ => terms.push(term),
        }
    }
    terms
}

fn is_aggregate(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(call)
        if call.over.is_none() && parts(&call.name).last().is_some_and(|name| AGGREGATES.contains(&name.as_str())))
}

fn found(syntax: &impl Visit, is_wanted: impl Fn(&Expr) -> bool) -> Vec<Expr> {
    let mut found = Vec::new();
    let _ = visit_expressions(syntax, |expr| {
        found.extend(is_wanted(expr).then(|| expr.clone()));
        ControlFlow::<()>::Continue(())
    });
    found
}
