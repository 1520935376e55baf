//! Joins that may be done in any order, taken apart into their inputs and their conditions.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, Join, LogicalPlan};

/// More inputs than this are ordered in several graphs.
const MAX_INPUTS: usize = 30;

/// Some of a graph's inputs, a bit for each.
pub type Set = u32;

#[derive(Default)]
pub struct Graph {
    pub inputs: Vec<Input>,
    /// Pairs of values that an inner join wants equal.
    pub equalities: Vec<(Expr, Expr)>,
    /// Other conditions, which hold above all the joins.
    pub conditions: Vec<Expr>,
    /// Over the inputs' columns, as all expressions here are.
    pub output: Vec<Expr>,
}

pub struct Input {
    pub plan: Arc<LogicalPlan>,
    pub attachment: Option<Attachment>,
}

/// The input is the right side of a left, semi or anti join. Such a join takes its left rows one at a time, so it can
/// come at any point after the inputs that its condition reads.
pub struct Attachment {
    pub join_type: JoinType,
    pub on: Vec<(Expr, Expr)>,
    pub filter: Option<Expr>,
    pub null_equality: NullEquality,
    pub null_aware: bool,
    /// The inputs that were on its left.
    pub left: Set,
}

impl Graph {
    /// `None` unless the plan is a join that can move, or filters or renames one.
    pub fn of(plan: &LogicalPlan) -> Result<Option<Graph>> {
        let (top, below) = match plan {
            LogicalPlan::Projection(projection) => (Some(&projection.expr), &*projection.input),
            _ => (None, plan),
        };
        if !is_joined(below) {
            return Ok(None);
        }
        let mut graph = Graph::default();
        graph.output = graph.take_apart(below, MAX_INPUTS)?;
        // Two uses of a view or of a WITH query have the same names inside.
        if !graph.has_distinct_names() {
            graph = Graph::default();
            graph.output = graph.take_apart(below, 2)?;
        }
        if let Some(exprs) = top {
            graph.output = exprs.iter().map(|expr| over(expr, below.schema(), &graph.output)).collect::<Result<_>>()?;
        }
        Ok(graph.has_distinct_names().then_some(graph))
    }

    /// The inputs that an expression reads.
    pub fn read_by(&self, expr: &Expr) -> Set {
        let place = |column| self.inputs.iter().position(|input| input.plan.schema().has_column(column));
        expr.column_refs().into_iter().filter_map(place).fold(0, |set, place| set | 1 << place)
    }

    /// Adds at most `room` inputs, and gives the plan's output.
    fn take_apart(&mut self, plan: &LogicalPlan, room: usize) -> Result<Vec<Expr>> {
        if room < 2 || !is_joined(plan) {
            return Ok(self.add(plan, None));
        }
        let LogicalPlan::Join(join) = plan else {
            let input = plan.inputs()[0];
            let values = self.take_apart(input, room)?;
            return match plan {
                LogicalPlan::Projection(node) => {
                    node.expr.iter().map(|expr| over(&expr.clone().unalias(), input.schema(), &values)).collect()
                }
                LogicalPlan::Filter(node) => {
                    self.conditions.extend(split_conjunction_owned(over(&node.predicate, input.schema(), &values)?));
                    Ok(values)
                }
                _ => Ok(values),
            };
        };
        let is_reversed = join.join_type == JoinType::Right;
        let (first, second) = if is_reversed { (&join.right, &join.left) } else { (&join.left, &join.right) };
        let before = self.inputs.len();
        let first_values = self.take_apart(first, room - 1)?;
        let between = self.inputs.len();
        let second_values = match join.join_type {
            JoinType::Inner => self.take_apart(second, room - (between - before))?,
            _ => self.add(second, None),
        };
        let (both, values) = (first.schema().join(second.schema())?, [&first_values[..], &second_values].concat());
        let mut on = Vec::new();
        for (left, right) in &join.on {
            let (left, right) = (over(left, &both, &values)?, over(right, &both, &values)?);
            on.push(if is_reversed { (right, left) } else { (left, right) });
        }
        let filter = join.filter.as_ref().map(|filter| over(filter, &both, &values)).transpose()?;
        if join.join_type == JoinType::Inner {
            self.equalities.extend(on);
            self.conditions.extend(filter.into_iter().flat_map(split_conjunction_owned));
            return Ok(values);
        }
        let Join { null_equality, null_aware, .. } = *join;
        let join_type = if is_reversed { JoinType::Left } else { join.join_type };
        let left = (1 << between) - (1 << before);
        self.inputs[between].attachment = Some(Attachment { join_type, on, filter, null_equality, null_aware, left });
        Ok(match join.join_type {
            JoinType::Left => values,
            JoinType::Right => [second_values, first_values].concat(),
            _ => first_values,
        })
    }

    fn add(&mut self, plan: &LogicalPlan, attachment: Option<Attachment>) -> Vec<Expr> {
        self.inputs.push(Input { plan: Arc::new(plan.clone()), attachment });
        plan.schema().columns().into_iter().map(Expr::Column).collect()
    }

    /// A name without a table would also stand for the same name with one.
    fn has_distinct_names(&self) -> bool {
        let columns: Vec<_> = self.inputs.iter().flat_map(|input| input.plan.schema().iter()).collect();
        let bare: HashSet<_> = columns.iter().filter(|(table, _)| table.is_none()).map(|(_, it)| it.name()).collect();
        let mut seen = HashSet::new();
        columns
            .iter()
            .all(|(table, it)| seen.insert((table, it.name())) && (table.is_none() || !bare.contains(it.name())))
    }
}

fn is_joined(plan: &LogicalPlan) -> bool {
    let is_column = |expr: &Expr| {
        matches!(expr, Expr::Column(_)) || matches!(expr, Expr::Alias(it) if matches!(*it.expr, Expr::Column(_)))
    };
    match plan {
        LogicalPlan::Projection(node) => node.expr.iter().all(is_column) && is_joined(&node.input),
        LogicalPlan::Filter(node) => can_move(&node.predicate) && is_joined(&node.input),
        LogicalPlan::SubqueryAlias(node) => is_joined(&node.input),
        LogicalPlan::Join(join) => {
            let is_free = match join.join_type {
                JoinType::Inner => join.null_equality == NullEquality::NullEqualsNothing,
                kind => matches!(kind, JoinType::Left | JoinType::Right | JoinType::LeftSemi | JoinType::LeftAnti),
            };
            let mut exprs = join.on.iter().flat_map(|(left, right)| [left, right]).chain(&join.filter);
            is_free && exprs.all(can_move) && join.left.schema().join(join.right.schema()).is_ok()
        }
        _ => false,
    }
}

/// What may fail stays above the joins that it was written above, since they may drop the rows that it fails for.
fn can_move(expr: &Expr) -> bool {
    let is_subquery = |node: &Expr| Ok(matches!(node, Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_)));
    !expr.is_volatile() && !mayfly_dialect::may_fail(expr) && !expr.exists(is_subquery).unwrap_or(true)
}

/// `expr` with `values` in place of the columns of `schema`.
fn over(expr: &Expr, schema: &DFSchema, values: &[Expr]) -> Result<Expr> {
    let replaced = expr.clone().transform_up(|node| match &node {
        Expr::Column(column) => Ok(Transformed::yes(values[schema.index_of_column(column)?].clone())),
        _ => Ok(Transformed::no(node)),
    });
    Ok(replaced?.data)
}
