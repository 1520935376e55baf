//! One SELECT block.

use datafusion::logical_expr::{Expr, JoinType, Operator, SortExpr, lit};
use datafusion::sql::sqlparser::ast::{self, ExcludeSelectItem, SelectItem, SelectItemQualifiedWildcardKind, Value};
use itertools::Itertools;
use mayfly_catalog::{Error, Result, SqlState};

use super::call::order;
use super::cost::Spent;
use super::from::{SERIES, join};
use super::grouping::{Grouping, forbid_aggregates, forbid_windows, has_aggregate};
use super::labels::{label, unbracketed};
use super::scope::{Field, Scope, ambiguous};
use super::zone_lists::ZONE_LISTS;
use super::{Binder, Rows, refuse, subquery};
use crate::aggregates::Order;
use crate::error::{excerpt, syntax};
use crate::grammar::search::own_nodes;
use crate::limits::MAX_RESULT_COLUMNS;
use crate::names::{fold, parts};
use crate::rules::Typed;
use crate::rules::conditional::balanced;
use crate::rules::shields::guard_operands;
use crate::{IntoSql, TableName};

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
        let (mut input, terms) = self.marked_joins(input, select, outer)?;
        let (mut aliases, mut parents) = (Vec::new(), None);
        if !select.connect_by.is_empty() {
            let hierarchy = self.hierarchy(input, select, order_by, outer)?;
            (input, aliases, parents) = (hierarchy.rows, vec![hierarchy.level], hierarchy.parents);
        }
        let (input, mut written) = self.series(input, &select.projection)?;
        let input = self.spread_select_list(select, input, &mut written, outer)?;
        let has_series = !written.is_empty();
        let is_sets =
            |key: &ast::Expr| matches!(key, ast::Expr::Rollup(_) | ast::Expr::Cube(_) | ast::Expr::GroupingSets(_));
        let has_grouping_sets =
            matches!(&select.group_by, ast::GroupByExpr::Expressions(keys, _) if keys.iter().any(is_sets));
        let (windows, parents) = (&select.named_window[..], parents.as_ref());
        let scope = Scope { windows, has_grouping_sets, parents, ..Scope::of(&input, outer) };
        let mut outputs = self.select_list(select, &mut aliases, &mut written, &scope)?;
        let scope = Scope { aliases: &aliases, written: &written, ..scope };

        let mut filter: Vec<Expr> =
            terms.iter().map(|term| self.plain_condition(term, &scope, "WHERE")).try_collect()?;
        guard_operands(&mut filter, Operator::And)?;
        let filter = (!filter.is_empty()).then(|| balanced(filter, Operator::And));
        let mut condition = |syntax: &Option<ast::Expr>, clause| {
            syntax.as_ref().map(|syntax| self.condition(syntax, &scope, clause)).transpose()
        };
        let mut having = condition(&select.having, "HAVING")?;
        let mut qualify = condition(&select.qualify, "QUALIFY")?;
        having.iter().try_for_each(|having| forbid_windows(having, "HAVING"))?;
        let grouping = self.group_by(&select.group_by, &outputs, &scope)?;
        let mut orders = self.order_by(order_by, &outputs, &scope)?;

        let mut first_of = Vec::new();
        if let Some(ast::Distinct::On(keys)) = &select.distinct {
            first_of =
                keys.iter().map(|key| self.output_or_expr(key, &outputs, &scope, "DISTINCT ON")).try_collect()?;
        }

        // What is sorted by is computed with the outputs, after them.
        let width = outputs.len();
        let is_distinct = select.distinct == Some(ast::Distinct::Distinct);
        let places = orders.iter().map(|order| place(&order.value, &mut outputs)).collect_vec();
        let first_of = first_of.iter().map(|key| place(key, &mut outputs)).collect_vec();
        if is_distinct && outputs.len() > width {
            let message = "with SELECT DISTINCT, ORDER BY expressions must appear in the select list";
            return Err(Error::new(SqlState::INVALID_COLUMN_REFERENCE, message));
        }

        let mut rows = filter.into_iter().try_fold(input, Rows::filter)?;
        let mut later = outputs.iter_mut().map(|output| &mut output.value.expr).chain(&mut qualify).collect_vec();
        if has_series {
            let is_plain = grouping.is_none() && later.iter().all(|expr| forbid_aggregates(expr, "").is_ok());
            refuse(&[(!is_plain, "a function that gives rows in a select list with groups or windows")])?;
        }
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
        let sort = sorts(orders);
        if !first_of.is_empty() {
            let keys = first_of.into_iter().map(|place| rows.fields[place].value.clone().strict_key()).collect();
            let (plan, number) = self.numbered(rows.plan, keys, sort.clone()).sql()?;
            rows = Rows { plan, ..rows }.filter(number.eq(lit(1i64)))?;
        }
        rows.fields.truncate(width);
        Ok((rows.deeper()?, sort))
    }

    pub(super) fn order_by(
        &mut self,
        items: &[ast::OrderByExpr],
        outputs: &[Field],
        scope: &Scope,
    ) -> Result<Vec<Order>> {
        items.iter().map(|item| order(item, self.output_or_expr(&item.expr, outputs, scope, "ORDER BY")?)).collect()
    }

    /// A position or a bare name means an output column; anything else is an expression over the input.
    fn output_or_expr(&mut self, syntax: &ast::Expr, outputs: &[Field], scope: &Scope, clause: &str) -> Result<Typed> {
        let syntax = unbracketed(syntax);
        if let ast::Expr::Identifier(name) = syntax {
            let name = fold(name);
            let named =
                outputs.iter().filter(|output| output.name == name).dedup_by(|a, b| a.value.expr == b.value.expr);
            match named.at_most_one() {
                Ok(Some(output)) => return Ok(output.value.clone()),
                Ok(None) => {}
                // CASE and NULLIF may be named after a column that stands beside them.
                Err(mut all) => {
                    let own =
                        scope.resolve(None, &name).ok().filter(|own| all.any(|output| output.value.expr == own.expr));
                    return own.ok_or_else(|| ambiguous(&name));
                }
            }
        }
        output_at(syntax, outputs, clause)?.map_or_else(|| self.expr(syntax, scope), Ok)
    }

    /// Repeats each row for the values of a series that the select list calls, and gives that call's column.
    fn series(&mut self, input: Rows, items: &Vec<SelectItem>) -> Result<(Rows, Vec<(ast::Expr, Typed)>)> {
        let called =
            |node: &ast::Expr| if let ast::Expr::Function(call) = node { parts(&call.name).pop() } else { None };
        let is_series =
            |node: &ast::Expr| called(node).is_some_and(|name| name == SERIES || ZONE_LISTS.contains(&name.as_str()));
        let mut calls = own_nodes(items, is_series);
        refuse(&[(!calls.iter().all_equal(), "more than one generate_series in a select list")])?;
        let Some(ast::Expr::Function(ast::Function { args: ast::FunctionArguments::List(list), .. })) = calls.first()
        else {
            return Ok((input, Vec::new()));
        };
        let series = match called(&calls[0]).unwrap_or_default() {
            name if name == SERIES => self.table_function(&list.args, SERIES)?,
            name if list.args.is_empty() => self.zone_list(&name, true)?,
            name => return Err(syntax(format!("{name} takes no arguments"))),
        };
        let rows = input.then(|input| join(input, series.plan, JoinType::Inner, Vec::new(), None))?;
        Ok((rows, vec![(calls.swap_remove(0), series.fields[0].value.clone())]))
    }

    /// The outputs. Adds those that later expressions may use by name to `aliases`, and those with subqueries to
    /// `written`, because a subquery that is bound twice does not equal itself.
    fn select_list(
        &mut self,
        select: &ast::Select,
        aliases: &mut Vec<Field>,
        written: &mut Vec<(ast::Expr, Typed)>,
        scope: &Scope,
    ) -> Result<Vec<Field>> {
        let (mut outputs, mut subqueries) = (Vec::new(), Vec::new());
        for (number, item) in (1..).zip(&select.projection) {
            let (scope, first) = (&Scope { aliases, written, ..*scope }, outputs.len());
            let (expr, alias) = match item {
                SelectItem::UnnamedExpr(expr) => (expr, None),
                SelectItem::ExprWithAlias { alias, .. } if alias.quote_style == Some('\'') => {
                    return Err(syntax(format!(
                        "syntax error at '{}': a name goes in double quotes",
                        excerpt(&alias.value)
                    )));
                }
                SelectItem::ExprWithAlias { expr, alias } => (expr, Some(fold(alias))),
                _ => {
                    let excluded = star(item, scope, &mut outputs)?;
                    // At the end of the list, EXCLUDE is about all of it.
                    exclude(&mut outputs, if number == select.projection.len() { 0 } else { first }, excluded)?;
                    check_width(outputs.len())?;
                    continue;
                }
            };
            let value = self.expr(expr, scope)?;
            subqueries.extend(subquery::is_in(&value.expr).then(|| (unbracketed(expr).clone(), value.clone())));
            aliases.extend(alias.clone().map(|alias| Field::new(alias, value.clone())));
            outputs.push(Field::new(alias.unwrap_or_else(|| label(expr, value.sql_type)), value));
            check_width(outputs.len())?;
        }
        exclude(&mut outputs, 0, select.exclude.as_ref())?;
        if outputs.is_empty() {
            return Err(syntax("EXCLUDE leaves no column to select"));
        }
        written.append(&mut subqueries);
        self.cost.charge(Spent { relations: 0, nodes: outputs.len() })?;
        Ok(outputs.into_iter().map(|output| Field::new(&output.name, output.read())).collect())
    }
}

/// Adds the fields of `*` or `table.*`, and gives the EXCLUDE that follows it.
fn star<'i>(item: &'i SelectItem, scope: &Scope, outputs: &mut Vec<Field>) -> Result<Option<&'i ExcludeSelectItem>> {
    match item {
        SelectItem::Wildcard(_) if scope.fields().is_empty() => Err(syntax("SELECT * needs a FROM clause")),
        SelectItem::Wildcard(options) => {
            outputs.extend(scope.fields().iter().filter(|field| field.is_listed() && !field.withheld).cloned());
            Ok(options.opt_exclude.as_ref())
        }
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
            outputs.extend(scope.all_of(&TableName::parse(table)?)?);
            Ok(options.opt_exclude.as_ref())
        }
        other => Err(Error::unsupported(format!("{} in a select list", excerpt(&other.to_string())))),
    }
}

/// Removes the named columns from the outputs at `first` and after.
fn exclude(outputs: &mut Vec<Field>, first: usize, clause: Option<&ExcludeSelectItem>) -> Result<()> {
    let names = match clause {
        None => &[][..],
        Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
        Some(ExcludeSelectItem::Multiple(names)) => names,
    };
    for path in names.iter().map(parts).unique() {
        let Some((name, table)) = path.split_last() else { continue };
        let table = (!table.is_empty()).then(|| TableName::from_parts(table)).transpose()?;
        let is_named = |field: &mut Field| field.name == *name && table.as_ref().is_none_or(|table| field.is_of(table));
        if outputs.extract_if(first.., is_named).count() == 0 {
            let message = format!("column \"{}\" of EXCLUDE is not in the select list", path.join("."));
            return Err(Error::new(SqlState::UNDEFINED_COLUMN, message));
        }
    }
    Ok(())
}

pub(super) fn check_width(columns: usize) -> Result<()> {
    if columns > MAX_RESULT_COLUMNS {
        let message = format!("a select list can have at most {MAX_RESULT_COLUMNS} columns");
        return Err(Error::new(SqlState::TOO_MANY_COLUMNS, message));
    }
    Ok(())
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
        (!select.lateral_views.is_empty(), "LATERAL VIEW"),
        (!select.cluster_by.is_empty(), "CLUSTER BY"),
        (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!select.sort_by.is_empty(), "SORT BY"),
        (select.prewhere.is_some(), "PREWHERE"),
        (select.value_table_mode.is_some(), "SELECT AS"),
    ])
}
