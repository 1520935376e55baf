//! Turns correlated subqueries into joins. DataFusion refuses many shapes and gets others wrong, so it sees none.
//!
//! A correlated subquery is bound as a function. Its plan reads *parameters*, and the expression that holds it lists an
//! *argument* for each: an ordinary expression of the enclosing query, which may be a parameter in its turn. Subqueries
//! are joined from the inside out, so each meets only its own parameters. There are two ways to be rid of those:
//!
//! - [`lift`] moves the conditions that read them up into the join. It is the cheaper, and fits the usual shapes.
//! - [`domain`] computes the subquery for each distinct combination of arguments. It fits all the others.

mod domain;
mod lift;
mod outer_join;
mod plans;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr::Exists;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Aggregate, Expr, JoinType, LogicalPlan, Subquery, SubqueryAlias, lit};
use itertools::Itertools;
use lift::Lifted;
use mayfly_catalog::Error;
use plans::{Plan, columns, distinct, filter, join, project, substitute, with_empty_value};

use super::cost::visit;
use super::{Binder, Rows, column};
use crate::functions::kernel::Kernel;
use crate::limits::{MAX_PLAN_DEPTH, too_complex};
use crate::{IntoDataFusion, IntoSql};

/// Takes a subquery and then its arguments.
const CALL: Kernel = Kernel::new("correlated", |_| Err(Error::internal("a correlated subquery has not been joined")));

/// A correlated subquery, with an argument for each of its parameters.
pub(super) struct Correlated {
    pub plan: Plan,
    pub parameters: Vec<Expr>,
    pub arguments: Vec<Expr>,
}

impl Correlated {
    /// Whether it has a row. That is never NULL.
    pub(super) fn exists(self) -> Expr {
        self.call(|subquery| Expr::Exists(Exists::new(subquery, false)), DataType::Boolean)
    }

    /// The value of a plan that [`has_one_row`].
    pub(super) fn value(self, returns: DataType) -> Expr {
        self.call(Expr::ScalarSubquery, returns)
    }

    fn call(self, holder: impl FnOnce(Subquery) -> Expr, returns: DataType) -> Expr {
        let subquery = Subquery { subquery: self.plan, outer_ref_columns: self.parameters, spans: Default::default() };
        CALL.udf(Some(returns)).call([holder(subquery)].into_iter().chain(self.arguments).collect())
    }

    /// Also says whether it stands for EXISTS.
    fn of(node: &Expr) -> Option<(Self, bool)> {
        let Expr::ScalarFunction(call) = node else { return None };
        let (holder, arguments) = call.args.split_first().filter(|_| call.name() == CALL.name)?;
        let Subquery { subquery, outer_ref_columns, .. } = super::subquery::of(holder)?;
        let own = Self { plan: subquery.clone(), parameters: outer_ref_columns.clone(), arguments: arguments.to_vec() };
        Some((own, matches!(holder, Expr::Exists(_))))
    }

    fn bindings(&self) -> HashMap<Expr, Expr> {
        self.parameters.iter().cloned().zip(self.arguments.iter().cloned()).collect()
    }
}

/// The outer values that a plan reads, each once.
pub(super) fn parameters(plan: &LogicalPlan) -> Vec<Expr> {
    let mut found = Vec::new();
    // The closures cannot fail.
    let _ = plan.apply(|node| {
        node.apply_expressions(|expr| {
            visit(expr, &mut |part| found.extend(matches!(part, Expr::OuterReferenceColumn(..)).then(|| part.clone())));
            Ok(TreeNodeRecursion::Continue)
        })
    });
    found.into_iter().unique().collect()
}

pub(super) fn is_correlated(plan: &LogicalPlan) -> bool {
    plan.exists(|node| Ok(node.contains_outer_reference())).unwrap_or(true)
}

/// Whether an expression holds a correlated subquery.
pub(super) fn is_in(expr: &Expr) -> bool {
    let mut found = false;
    visit(expr, &mut |node| found |= matches!(node, Expr::ScalarFunction(call) if call.name() == CALL.name));
    found
}

/// Whether the plan is a formula over a grand total, or over no table at all.
pub(super) fn has_one_row(plan: &LogicalPlan) -> bool {
    match formula(plan).1 {
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        LogicalPlan::EmptyRelation(empty) => empty.produce_one_row,
        _ => false,
    }
}

/// A plan's first column, and the node over which that is computed.
fn formula(plan: &LogicalPlan) -> (Option<Expr>, &LogicalPlan) {
    match plan {
        LogicalPlan::Projection(projection) => (projection.expr.first().cloned().map(Expr::unalias), &projection.input),
        _ => (columns(plan).into_iter().next(), plan),
    }
}

fn has_subqueries(node: &LogicalPlan) -> Result<bool> {
    let stop_at_one = |expr: &Expr| Ok(if is_in(expr) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    Ok(node.apply_expressions(stop_at_one)? == TreeNodeRecursion::Stop)
}

impl Binder<'_> {
    /// The same rows, from a plan in which every correlated subquery has become a join.
    pub(super) fn join_subqueries(&mut self, rows: Rows) -> mayfly_catalog::Result<Rows> {
        if !rows.plan.exists(has_subqueries).sql()? {
            return Ok(rows);
        }
        let rewrite = |node: LogicalPlan| {
            if !has_subqueries(&node)? {
                return Ok(Transformed::no(node));
            }
            let plan = match node {
                LogicalPlan::Filter(node) => self.filter_by_subqueries(node.input, node.predicate)?,
                LogicalPlan::Join(node) => {
                    self.outer_join(node.left, node.right, node.join_type, node.filter.unwrap_or(lit(true)))?
                }
                LogicalPlan::Projection(node) => {
                    let mut outer = Outer::new(self, node.input);
                    let exprs: Vec<Expr> = node.expr.into_iter().map(|expr| outer.join_all(expr)).try_collect()?;
                    project(outer.rows, exprs)?
                }
                other => return internal_err!("a correlated subquery is in {}", other.display()),
            };
            Ok(Transformed::yes(Arc::unwrap_or_clone(plan)))
        };
        rows.then(|plan| Ok(Arc::unwrap_or_clone(plan).transform_up(rewrite)?.data))
    }

    /// For LATERAL: the left side, a right side that does not read it, and the condition that matches the two.
    pub(super) fn uncouple(&mut self, left: Plan, right: Correlated) -> mayfly_catalog::Result<(Plan, Plan, Expr)> {
        let mut outer = Outer::new(self, left);
        let Lifted { plan, conditions } = outer.independent(&right).sql()?;
        let matching = substitute(conjunction(conditions).unwrap_or(lit(true)), &right.bindings()).sql()?;
        Ok((outer.rows, plan, matching))
    }

    /// The other terms come first: they may be what joins the tables, and they leave fewer arguments.
    fn filter_by_subqueries(&mut self, input: Plan, condition: Expr) -> Result<Plan> {
        let wanted = columns(&input);
        let (terms, plain): (Vec<Expr>, Vec<Expr>) = split_conjunction_owned(condition).into_iter().partition(is_in);
        let (mut outer, mut rest) = (Outer::new(self, filter(input, plain)?), Vec::new());
        for term in terms {
            let (test, kind) = match &term {
                Expr::Not(test) => (test.as_ref(), JoinType::LeftAnti),
                test => (test, JoinType::LeftSemi),
            };
            match Correlated::of(test) {
                Some((subquery, true)) if !subquery.arguments.iter().any(is_in) => {
                    outer.test(subquery, kind).map(drop)?
                }
                _ => rest.push(term),
            }
        }
        let rest: Vec<Expr> = rest.into_iter().map(|term| outer.join_all(term)).try_collect()?;
        project(filter(outer.rows, rest)?, wanted)
    }
}

/// The rows for which subqueries are asked.
struct Outer<'o, 'b> {
    binder: &'o mut Binder<'b>,
    /// As they were before any subquery was joined to them.
    base: Plan,
    rows: Plan,
    /// What stands for each subquery that has been joined.
    joined: HashMap<Expr, Expr>,
    joins: usize,
}

impl<'o, 'b> Outer<'o, 'b> {
    fn new(binder: &'o mut Binder<'b>, rows: Plan) -> Self {
        // A domain reads them a second time.
        let rows = binder.repeatable(rows);
        Self { binder, base: rows.clone(), rows, joined: HashMap::new(), joins: 0 }
    }

    /// Joins those of an expression's subqueries that read only these rows, and puts their values in their places.
    fn join_all(&mut self, expr: Expr) -> Result<Expr> {
        let replaced = expr.transform_up(|node| {
            let Some((subquery, is_test)) = Correlated::of(&node).filter(|_| reads_only(&node, &self.rows)) else {
                return Ok(Transformed::no(node));
            };
            if let Some(value) = self.joined.get(&node) {
                return Ok(Transformed::yes(value.clone()));
            }
            let value = if is_test { self.test(subquery, JoinType::LeftMark)? } else { self.value(subquery)? };
            self.joined.insert(node, value.clone());
            Ok(Transformed::yes(value))
        });
        Ok(replaced?.data)
    }

    /// Makes a semi, anti or mark join. For the last it gives the mark.
    fn test(&mut self, subquery: Correlated, kind: JoinType) -> Result<Expr> {
        let subquery = self.with_steady_arguments(subquery)?;
        let mut lifted = self.independent(&subquery)?;
        // The join would go through every pair of equal rows.
        if let Some((keyed, keys)) = self.binder.keyed(&lifted)? {
            lifted = Lifted { plan: distinct(keyed.plan, keys)?, ..keyed };
        }
        let mut kept = columns(&self.rows);
        self.attach(&subquery, lifted, &[], kind)?;
        let Some(mark) = columns(&self.rows).get(kept.len()).cloned() else { return Ok(lit(true)) };
        let name = self.binder.fresh("exists");
        kept.push(mark.alias(&name));
        self.rows = project(self.rows.clone(), kept)?;
        Ok(column(&name))
    }

    /// The formula is computed outside the join, so it can fail only for a row that asks for it.
    fn value(&mut self, subquery: Correlated) -> Result<Expr> {
        let subquery = self.with_steady_arguments(subquery)?;
        let (Some(formula), below) = formula(&subquery.plan) else { return internal_err!("a subquery has no value") };
        let mut bindings = subquery.bindings();
        if let LogicalPlan::Aggregate(total) = below {
            let (groups, results) = (self.groups(&subquery, total)?, columns(below));
            let renamed = self.attach(&subquery, groups, &results, JoinType::Left)?;
            for (call, result) in total.aggr_expr.iter().zip(results) {
                let value = with_empty_value(renamed[&result].clone(), call, self.rows.schema())?;
                bindings.insert(result, value);
            }
        }
        substitute(formula, &bindings)
    }

    fn independent(&mut self, subquery: &Correlated) -> Result<Lifted> {
        if let Some(lifted) = self.binder.lift(&subquery.plan)? {
            return Ok(lifted);
        }
        let outer = self.source(subquery);
        self.binder.over_domain(outer, subquery, |unnester| unnester.push(&subquery.plan))
    }

    /// A total for each outer row that has any rows to add up.
    fn groups(&mut self, subquery: &Correlated, total: &Aggregate) -> Result<Lifted> {
        if let Some(lifted) = self.binder.lift_groups(total)? {
            return Ok(lifted);
        }
        let outer = self.source(subquery);
        self.binder.over_domain(outer, subquery, |unnester| unnester.push_groups(total))
    }

    /// Where a domain finds the arguments. Were it always the joined rows, each subquery would double the plan.
    fn source(&mut self, subquery: &Correlated) -> Plan {
        if subquery.arguments.iter().all(|argument| reads_only(argument, &self.base)) {
            return self.base.clone();
        }
        self.rows = self.binder.repeatable(self.rows.clone());
        self.rows.clone()
    }

    /// Makes a column of each random argument, so that it is drawn once for a row.
    fn with_steady_arguments(&mut self, mut subquery: Correlated) -> Result<Correlated> {
        for argument in subquery.arguments.iter_mut().filter(|argument| argument.is_volatile()) {
            let name = self.binder.fresh("argument");
            let drawn = std::mem::replace(argument, column(&name)).alias(name);
            self.rows = project(self.rows.clone(), columns(&self.rows).into_iter().chain([drawn]))?;
        }
        Ok(subquery)
    }

    /// Joins the subquery's rows, under new names because one plan may be joined several times. Gives those names.
    fn attach(
        &mut self,
        subquery: &Correlated,
        Lifted { plan, conditions }: Lifted,
        results: &[Expr],
        kind: JoinType,
    ) -> Result<HashMap<Expr, Expr>> {
        self.joins += 1;
        if self.joins > MAX_PLAN_DEPTH {
            return Err(too_complex(format!("a clause has more than {MAX_PLAN_DEPTH} correlated subqueries"))).df();
        }
        let table = self.binder.fresh("subquery");
        let (mut exprs, mut renamed) = (Vec::new(), subquery.bindings());
        for own in plans::read_by(conditions.iter().chain(results), &plan) {
            let name = self.binder.fresh("inner");
            renamed.insert(own.clone(), Expr::Column(Column::new(Some(table.as_str()), &name)));
            exprs.push(own.alias(name));
        }
        // A mark is named after the table of the join's right side, which must therefore have a column.
        if exprs.is_empty() {
            exprs.push(lit(true).alias(self.binder.fresh("inner")));
        }
        let right = Arc::new(LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(project(plan, exprs)?, table)?));
        let condition = substitute(conjunction(conditions).unwrap_or(lit(true)), &renamed)?;
        self.rows = join(self.rows.clone(), right, kind, Some(condition))?;
        Ok(renamed)
    }
}

fn reads_only(expr: &Expr, plan: &LogicalPlan) -> bool {
    expr.column_refs().iter().all(|read| plan.schema().has_column(read))
}
