//! Unnesting and unpivoting: items of FROM that give a row for each member of a SUPER value of the items before them.

use std::sync::Arc;

use datafusion::common::{Column, NullHandling, UnnestOptions};
use datafusion::functions_aggregate::min_max::max_udaf;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, ExprFunctionExt, Join, JoinType, LogicalPlan, Projection, Unnest, Window, lit};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, TableFactor};
use itertools::Itertools;
use mayfly_catalog::{Error, Result, SqlState, SqlType};

use super::cost::Spent;
use super::from::join;
use super::grouping::forbid_aggregates;
use super::labels::label;
use super::path::{is_variable, table_of_variable};
use super::scope::{Field, Scope};
use super::shapes::{members_of, shaped};
use super::{Binder, Rows, column, refuse, subquery};
use crate::error::{excerpt, syntax};
use crate::functions::documents::paths::{Lists, member};
use crate::grammar::partiql::{ELEMENTS, UNPIVOT};
use crate::names::fold;
use crate::rules::Typed;
use crate::rules::conditional::case;
use crate::types::TEXT;
use crate::{IntoSql, TableName};

pub(super) const CROSS: (JoinType, &ast::JoinConstraint) = (JoinType::Inner, &ast::JoinConstraint::None);

pub(super) struct Iteration<'t> {
    source: ast::Expr,
    of_object: bool,
    alias: Option<&'t ast::TableAlias>,
}

const RIGHT_JOIN: &str = "a RIGHT or FULL JOIN of an unnested SUPER value";

/// Lists, and the name of the column that their items go to.
type List = (Expr, String);

impl Binder<'_> {
    /// The item as an iteration, if it is one. A table or a WITH query of the same name comes first.
    pub(super) fn iteration<'t>(&self, factor: &'t TableFactor, scope: &Scope) -> Option<Iteration<'t>> {
        let TableFactor::Table { name, alias, args, version: None, with_ordinality: false, sample: None, .. } = factor
        else {
            return None;
        };
        let (names, alias) = (name.0.iter().filter_map(|part| part.as_ident()).collect_vec(), alias.as_ref());
        let head = fold(names.first()?);
        if let Some(args) = args {
            let [FunctionArg::Unnamed(FunctionArgExpr::Expr(source))] = &args.args[..] else { return None };
            let is_marked = names.len() == 1 && names[0].quote_style.is_none() && [ELEMENTS, UNPIVOT].contains(&&*head);
            return is_marked.then(|| Iteration { source: source.clone(), of_object: head == UNPIVOT, alias });
        }
        let is_relation = TableName::versioned(name, None).is_ok_and(|table| {
            self.relations.contains_key(&table)
                || table.is_bare() && self.with_queries.iter().any(|with| with.name == head)
        });
        let table = TableName::bare(head);
        let is_table = || std::iter::successors(Some(scope), |scope| scope.outer).any(|scope| scope.has(&table));
        (!is_relation && (is_variable(&table.name, true, scope) || names.len() > 1 && is_table())).then(|| Iteration {
            source: ast::Expr::CompoundIdentifier(names.into_iter().cloned().collect()),
            of_object: false,
            alias,
        })
    }

    /// Whether some part of an item after a comma iterates over the items before it.
    pub(super) fn iterates_over(&self, item: &ast::TableWithJoins, before: &Rows) -> bool {
        let scope = Scope::of(before, None);
        let is_before = |name: &ast::Ident| {
            scope.has(&TableName::bare(fold(name))) || scope.fields().iter().any(|field| field.name == fold(name))
        };
        let factors = [&item.relation].into_iter().chain(item.joins.iter().map(|join| &join.relation));
        factors.filter_map(|factor| self.iteration(factor, &scope)).any(|iteration| match &iteration.source {
            ast::Expr::CompoundIdentifier(names) => is_before(&names[0]),
            ast::Expr::CompoundFieldAccess { root, .. } if let ast::Expr::Identifier(name) = &**root => is_before(name),
            _ => true,
        })
    }

    /// Joins the parts of such an item to the rows before it, one after another.
    pub(super) fn join_in_turn(
        &mut self,
        before: Rows,
        item: &ast::TableWithJoins,
        outer: Option<&Scope>,
    ) -> Result<Rows> {
        use ast::JoinOperator::{FullOuter, Right, RightOuter};
        let keeps_right = |join: &ast::Join| matches!(join.join_operator, Right(_) | RightOuter(_) | FullOuter(_));
        refuse(&[(item.joins.iter().any(keeps_right), RIGHT_JOIN)])?;
        let rows = match self.iteration(&item.relation, &Scope::of(&before, outer)) {
            Some(iteration) => self.iterate(before, &iteration, CROSS, outer)?,
            None => {
                let first = self.table(&item.relation, outer)?;
                self.join(before, first, CROSS.0, CROSS.1, outer, None)?
            }
        };
        self.joins(rows, &item.joins, outer)
    }

    /// Joins each of the rows to the members of its own value.
    pub(super) fn iterate(
        &mut self,
        rows: Rows,
        iteration: &Iteration,
        (kind, constraint): (JoinType, &ast::JoinConstraint),
        outer: Option<&Scope>,
    ) -> Result<Rows> {
        self.cost.charge(Spent::RELATION)?;
        refuse(&[
            (!matches!(kind, JoinType::Inner | JoinType::Left), RIGHT_JOIN),
            (
                matches!(constraint, ast::JoinConstraint::Using(_) | ast::JoinConstraint::Natural),
                "USING or NATURAL in a join that unnests a SUPER value",
            ),
        ])?;
        let on = match constraint {
            ast::JoinConstraint::On(ast::Expr::Value(value)) if value.value == ast::Value::Boolean(true) => None,
            ast::JoinConstraint::On(on) => Some(on),
            _ => None,
        };
        match (kind, on) {
            (JoinType::Left, None) => self.members(rows, iteration, NullHandling::PreserveAndExpandEmpty, None, outer),
            (JoinType::Left, Some(on)) => self.matching_members(rows, iteration, on, outer),
            (_, None) => self.members(rows, iteration, NullHandling::Drop, None, outer),
            (_, Some(on)) => {
                let rows = self.members(rows, iteration, NullHandling::Drop, None, outer)?;
                let condition = self.condition(on, &Scope::of(&rows, outer), "ON")?;
                forbid_aggregates(&condition, "a join's condition")?;
                rows.filter(condition)
            }
        }
    }

    /// Adds a field for the member and one for its AT. The plan also gets a column named `position`, if that is given.
    fn members(
        &mut self,
        mut rows: Rows,
        iteration: &Iteration,
        nulls: NullHandling,
        position: Option<&str>,
        outer: Option<&Scope>,
    ) -> Result<Rows> {
        let source = self.plain_expr(&iteration.source, &Scope::of(&rows, outer), "FROM")?;
        if source.sql_type != SqlType::Super {
            let (path, sql_type) = (excerpt(&iteration.source.to_string()), source.type_name());
            let message = format!("{path} in FROM is of type {sql_type}, and only a super value can be unnested");
            return Err(Error::new(SqlState::DATATYPE_MISMATCH, message));
        }
        refuse(&[
            (subquery::is_in(&source.expr), "a subquery in a path in FROM"),
            (source.expr.is_volatile(), "a random value in a path in FROM"),
        ])?;
        let (name, at) = iteration.names()?;
        let (source, mut shape) = members_of(source, iteration.of_object);
        let of = Lists::new(source, iteration.of_object, &self.environment);
        let mut variables = vec![(name, SqlType::Super, of.members())];
        variables.extend(at.map(|at| match iteration.of_object {
            true => (at, TEXT, of.names()),
            false => (at, SqlType::BigInt, of.positions()),
        }));
        let mut lists = Vec::new();
        for (name, sql_type, list) in variables {
            let table = table_of_variable(&name);
            if rows.fields.iter().any(|field| field.is_of(&table) || field.is_of(&TableName::bare(name.clone()))) {
                let message = format!("the name \"{name}\" is specified more than once in FROM; use another alias");
                return Err(Error::new(SqlState::DUPLICATE_ALIAS, message));
            }
            let own = self.fresh(&name);
            let value = shaped(Typed::new(column(&own), sql_type), shape.take())?;
            rows.fields.push(Field { table: Some(Arc::new(table)), ..Field::new(name, value) });
            lists.push((list, own));
        }
        lists.extend(position.map(|name| (of.positions(), name.to_owned())));
        let options = UnnestOptions::new().with_null_handling(nulls);
        rows.then(|plan| self.unnest_lists(plan, &lists, &options))?.deeper()
    }

    /// A LEFT JOIN with a condition. A row for which no member meets it is kept once, as if it had none.
    fn matching_members(
        &mut self,
        rows: Rows,
        iteration: &Iteration,
        on: &ast::Expr,
        outer: Option<&Scope>,
    ) -> Result<Rows> {
        let window =
            |rows: Rows, call: Expr| rows.then(|input| Window::try_new(vec![call], input).map(LogicalPlan::Window));
        let [row, position, any] = ["row", "position", "any"].map(|base| self.fresh(base));
        let (width, rows) = (rows.fields.len(), window(rows, row_number().alias(&row))?);
        let rows = self.members(rows, iteration, NullHandling::PreserveAndExpandEmpty, Some(&position), outer)?;
        let condition = self.plain_expr(on, &Scope::of(&rows, outer), "a join's condition")?.condition("ON")?;
        let (rows, mut matches) = self.extend(rows, vec![condition.is_true()], "matches")?;
        let matches = matches.swap_remove(0);
        let any_matches = Expr::from(WindowFunction::new(max_udaf(), vec![matches.clone()]));
        let rows = window(rows, any_matches.partition_by(vec![column(&row)]).build().sql()?.alias(&any))?;
        let is_first = column(&position).gt(lit(0i64)).is_not_true();
        let rows = rows.filter(matches.clone().or(is_first.and(!column(&any))))?;
        let mut fields = rows.fields.clone();
        for field in &mut fields[width..] {
            field.value = case(vec![(matches.clone(), field.value.clone())], Typed::untyped_null(), "JOIN")?;
        }
        self.project(rows, fields, false)
    }

    /// The plan with more columns, in which the first of the lists is of members.
    fn unnest_lists(
        &mut self,
        plan: Arc<LogicalPlan>,
        lists: &[List],
        options: &UnnestOptions,
    ) -> datafusion::error::Result<LogicalPlan> {
        // Above a product of tables, it would keep WHERE from making a join of that.
        if let LogicalPlan::Join(Join { left, right, join_type: JoinType::Inner, on, filter: None, .. }) = &*plan
            && on.is_empty()
        {
            let read = lists[0].0.column_refs();
            let mut sides = [left.clone(), right.clone()];
            if let Some(at) = sides.iter().rposition(|side| read.iter().all(|column| side.schema().has_column(column)))
            {
                sides[at] = Arc::new(self.unnest_lists(sides[at].clone(), lists, options)?);
                let [left, right] = sides;
                return join(left, right, JoinType::Inner, Vec::new(), None);
            }
        }
        // DataFusion's operator finds columns by their bare names, and would take one's order for another's.
        let (mut below, mut above) = (Vec::new(), Vec::new());
        let columns = plan.schema().columns();
        let counts = columns.iter().counts_by(|own| own.name.clone());
        for own in columns {
            if counts[&own.name] == 1 {
                below.push(Expr::Column(own.clone()));
                above.push(Expr::Column(own));
            } else {
                let unique = self.fresh(&own.name);
                below.push(Expr::Column(own.clone()).alias(&unique));
                above.push(column(&unique).alias_qualified(own.relation, own.name));
            }
        }
        let mut unnested = Vec::new();
        for (at, (list, name)) in lists.iter().enumerate() {
            let inner = self.fresh("unnested");
            below.push(list.clone().alias(&inner));
            above.push(if at == 0 { member(column(&inner)) } else { column(&inner) }.alias(name));
            unnested.push(Column::new_unqualified(inner));
        }
        let input = Arc::new(LogicalPlan::Projection(Projection::try_new(below, plan)?));
        let rows = Arc::new(LogicalPlan::Unnest(Unnest::try_new(input, unnested, options.clone())?));
        Projection::try_new(above, rows).map(LogicalPlan::Projection)
    }
}

impl Iteration<'_> {
    /// The names of the member and of its position or attribute.
    fn names(&self) -> Result<(String, Option<String>)> {
        let Some(alias) = self.alias else { return Ok((label(&self.source, SqlType::Super), None)) };
        match &alias.columns[..] {
            [] => Ok((fold(&alias.name), None)),
            [word, at] if fold(&word.name) == "at" => Ok((fold(&alias.name), Some(fold(&at.name)))),
            _ => Err(syntax("an unnested SUPER value has no columns to name; write AS name AT name")),
        }
    }
}
