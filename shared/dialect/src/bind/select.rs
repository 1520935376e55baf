//! One SELECT block.

use datafusion::logical_expr::SortExpr;
use datafusion::sql::sqlparser::ast::{self, SelectItem, SelectItemQualifiedWildcardKind, Value};
use itertools::Itertools;
use mayfly_catalog::{Error, Result, SqlState};

use super::call::order;
use super::cost::Spent;
use super::grouping::{Grouping, forbid_aggregates, forbid_windows, has_aggregate};
use super::labels::{label, unbracketed};
use super::scope::{Field, Scope, ambiguous, not_in_from};
use super::{Binder, Rows, refuse};
use crate::TableName;
use crate::aggregates::Order;
use crate::error::{excerpt, syntax};
use crate::limits::MAX_RESULT_COLUMNS;
use crate::names::fold;
use crate::rules::Typed;

impl Binder<'_> {
    /// The rows, and what to sort them by. The plan may have more columns than the fields, for the sort to read.
    pub(super) fn select(
        &mut self,
        select: &ast::Select,
        order_by: &[ast::OrderByExpr],
        outer: Option<&Scope>,
    ) -> Result<(Rows, Vec<SortExpr>)> {
        check_clauses(select)?;
        self.cost.charge(Spent::RELATION)?;
        let input = self.from(&select.from, outer)?;
        let is_sets =
            |key: &ast::Expr| matches!(key, ast::Expr::Rollup(_) | ast::Expr::Cube(_) | ast::Expr::GroupingSets(_));
        let has_grouping_sets =
            matches!(&select.group_by, ast::GroupByExpr::Expressions(keys, _) if keys.iter().any(is_sets));
        let scope = Scope { windows: &select.named_window, has_grouping_sets, ..Scope::of(&input, outer) };
        let (mut outputs, aliases) = self.select_list(&select.projection, &scope)?;
        let scope = Scope { aliases: &aliases, ..scope };

        let mut condition = |syntax: &Option<ast::Expr>, clause| {
            syntax.as_ref().map(|syntax| self.condition(syntax, &scope, clause)).transpose()
        };
        let filter = condition(&select.selection, "WHERE")?;
        let mut having = condition(&select.having, "HAVING")?;
        let mut qualify = condition(&select.qualify, "QUALIFY")?;
        filter.iter().try_for_each(|filter| forbid_aggregates(filter, "WHERE"))?;
        having.iter().try_for_each(|having| forbid_windows(having, "HAVING"))?;
        let grouping = self.group_by(&select.group_by, &outputs, &scope)?;
        let mut orders = self.order_by(order_by, &outputs, &scope)?;

        // What is sorted by is computed with the outputs, after them.
        let width = outputs.len();
        let is_distinct = select.distinct == Some(ast::Distinct::Distinct);
        let places = orders.iter().map(|order| place(&order.value, &mut outputs)).collect_vec();
        if is_distinct && outputs.len() > width {
            let message = "with SELECT DISTINCT, ORDER BY expressions must appear in the select list";
            return Err(Error::new(SqlState::INVALID_COLUMN_REFERENCE, message));
        }

        let mut rows = filter.into_iter().try_fold(input, Rows::filter)?;
        let mut later = outputs.iter_mut().map(|output| &mut output.value.expr).chain(&mut qualify).collect_vec();
        if grouping.is_some() || having.is_some() || later.iter().any(|expr| has_aggregate(expr)) {
            let mut all = later.iter_mut().map(|expr| &mut **expr).chain(&mut having).collect_vec();
            rows = self.aggregate(rows, grouping.unwrap_or_else(|| Grouping::by([])), &mut all)?;
        }
        rows = having.into_iter().try_fold(rows, Rows::filter)?;
        rows = self.compute_windows(rows, &mut later)?;
        rows = qualify.into_iter().try_fold(rows, Rows::filter)?;
        rows = self.project(rows, outputs, false)?;
        if is_distinct {
            rows = self.distinct(rows)?;
        }
        for (order, place) in orders.iter_mut().zip(places) {
            order.value = rows.fields[place].value.clone();
        }
        rows.fields.truncate(width);
        Ok((rows.deeper()?, sorts(orders)))
    }

    /// A position or a bare name means an output column; anything else is an expression over the input.
    pub(super) fn order_by(
        &mut self,
        items: &[ast::OrderByExpr],
        outputs: &[Field],
        scope: &Scope,
    ) -> Result<Vec<Order>> {
        let mut value = |syntax: &ast::Expr| {
            if let ast::Expr::Identifier(name) = syntax {
                let name = fold(name);
                let named =
                    outputs.iter().filter(|output| output.name == name).dedup_by(|a, b| a.value.expr == b.value.expr);
                if let Some(output) = named.at_most_one().map_err(|_| ambiguous(&name))? {
                    return Ok(output.value.clone());
                }
            }
            output_at(syntax, outputs, "ORDER BY")?.map_or_else(|| self.expr(syntax, scope), Ok)
        };
        items.iter().map(|item| order(item, value(unbracketed(&item.expr))?)).collect()
    }

    /// The outputs, and those of them that later expressions may use by name.
    fn select_list(&mut self, items: &[SelectItem], scope: &Scope) -> Result<(Vec<Field>, Vec<Field>)> {
        let (mut outputs, mut aliases) = (Vec::new(), Vec::new());
        for item in items {
            let scope = &Scope { aliases: &aliases, ..*scope };
            match item {
                SelectItem::UnnamedExpr(expr) => {
                    let value = self.expr(expr, scope)?;
                    outputs.push(Field::new(label(expr, value.sql_type), value));
                }
                SelectItem::ExprWithAlias { alias, .. } if alias.quote_style == Some('\'') => {
                    return Err(syntax(format!(
                        "syntax error at '{}': a name goes in double quotes",
                        excerpt(&alias.value)
                    )));
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    let output = Field::new(fold(alias), self.expr(expr, scope)?);
                    aliases.push(output.clone());
                    outputs.push(output);
                }
                SelectItem::Wildcard(_) if scope.fields().is_empty() => {
                    return Err(syntax("SELECT * needs a FROM clause"));
                }
                SelectItem::Wildcard(_) => outputs.extend(scope.fields().iter().filter(|field| !field.merged).cloned()),
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), _) => {
                    let table = TableName::parse(table)?;
                    if !scope.has(&table) {
                        return Err(not_in_from(&table));
                    }
                    outputs.extend(scope.fields().iter().filter(|field| field.is_of(&table)).cloned());
                }
                other => return Err(Error::unsupported(format!("{} in a select list", excerpt(&other.to_string())))),
            }
            if outputs.len() > MAX_RESULT_COLUMNS {
                let message = format!("a select list can have at most {MAX_RESULT_COLUMNS} columns");
                return Err(Error::new(SqlState::TOO_MANY_COLUMNS, message));
            }
        }
        self.cost.charge(Spent { relations: 0, nodes: outputs.len() })?;
        Ok((outputs.into_iter().map(|output| Field::new(&output.name, output.read())).collect(), aliases))
    }
}

/// The output that a number stands for.
pub(super) fn output_at(syntax: &ast::Expr, outputs: &[Field], clause: &str) -> Result<Option<Typed>> {
    let ast::Expr::Value(ast::ValueWithSpan { value: Value::Number(digits, _), .. }) = syntax else { return Ok(None) };
    let output = digits.parse::<usize>().ok().and_then(|position| outputs.get(position.checked_sub(1)?));
    let missing = || {
        Error::new(
            SqlState::INVALID_COLUMN_REFERENCE,
            format!("{clause} position {} is not in the select list", excerpt(digits)),
        )
    };
    output.map(|output| Some(output.value.clone())).ok_or_else(missing)
}

/// The last key may tell -0 from 0, since no later key could then put them in another order.
pub(super) fn sorts(mut orders: Vec<Order>) -> Vec<SortExpr> {
    let last = orders.pop().map(|last| SortExpr::new(last.value.key(), !last.descending, last.nulls_first));
    orders.into_iter().map(Order::sort).chain(last).collect()
}

fn place(value: &Typed, outputs: &mut Vec<Field>) -> usize {
    outputs.iter().position(|output| output.value.expr == value.expr).unwrap_or_else(|| {
        outputs.push(Field::new("order", value.clone()));
        outputs.len() - 1
    })
}

fn check_clauses(select: &ast::Select) -> Result<()> {
    refuse(&[
        (select.into.is_some(), "INTO anywhere but in the first SELECT of a statement"),
        (matches!(select.distinct, Some(ast::Distinct::On(_))), "DISTINCT ON"),
        (!select.connect_by.is_empty(), "CONNECT BY"),
        (!select.lateral_views.is_empty(), "LATERAL VIEW"),
        (!select.cluster_by.is_empty(), "CLUSTER BY"),
        (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!select.sort_by.is_empty(), "SORT BY"),
        (select.prewhere.is_some(), "PREWHERE"),
        (select.exclude.is_some(), "EXCLUDE"),
        (select.value_table_mode.is_some(), "SELECT AS"),
    ])
}
