//! A plan of a graph's joins, in the order that has been chosen.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::common::{Column, DFSchema, JoinConstraint, JoinType, NullEquality, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Filter, Join, LogicalPlan, Projection};
use mayfly_dialect::{Marked, Purpose};

use crate::estimate::Estimate;
use crate::graph::{Graph, Set};
use crate::order::{Model, Way, is_split};
use crate::shared::renamed;

/// The graph's output, under the names of `output`. `estimates` has one for each of its inputs.
pub fn plan(graph: &Graph, estimates: &[Estimate], output: &DFSchema) -> Result<(LogicalPlan, Estimate)> {
    let fields = graph.inputs.iter().flat_map(|input| input.plan.schema().iter());
    let fields = fields.map(|(table, field)| (table.cloned(), field.clone())).collect();
    let schema = DFSchema::new_with_metadata(fields, Default::default())?;
    let columns = estimates.iter().flat_map(|estimate| estimate.columns.clone()).collect();
    let mut all = Estimate { rows: f64::MAX, unfiltered: f64::MAX, work: 0.0, columns };
    let mut model = Model::new(graph, estimates, &all, &schema);
    let (ways, set) = (model.solve(), (1 << estimates.len()) - 1);
    let joined =
        Tree { model: &model, ways: &ways, all: &all, schema: &schema }.plan(set, columns_in(&graph.output))?;

    for class in &model.classes {
        let least = class.iter().map(|member| member.distinct).fold(f64::MAX, f64::min);
        let places = class.iter().filter_map(|member| schema.maybe_index_of_column(member.value.try_as_col()?));
        places.for_each(|place| all.columns[place].distinct = least);
    }
    let Way { rows, work, .. } = ways[&set];
    let mut estimate = Estimate { work, ..Estimate::unknown(rows, output) };
    for (values, expr) in estimate.columns.iter_mut().zip(&graph.output) {
        *values = all.values(expr, &schema, values.bytes);
        values.distinct = values.distinct.min(rows);
    }
    Ok((renamed(joined, graph.output.iter().cloned(), output)?, estimate))
}

/// The join, with its left input marked as a build side of this size.
pub fn building(mut join: Join, rows: f64, bytes: f64) -> LogicalPlan {
    let purpose = Purpose::Estimated { rows: rows as usize, bytes: bytes.min(u64::MAX as f64 / 4.0) as usize };
    join.left = Arc::new(Marked { purpose, input: join.left }.into());
    LogicalPlan::Join(join)
}

/// The same join with its sides exchanged. If it has the columns of both, they are exchanged too.
pub fn swapped(join: Join) -> Result<Join> {
    let Join { left, right, on, filter, join_type, join_constraint, null_equality, null_aware, .. } = join;
    let on = on.into_iter().map(|(left, right)| (right, left)).collect();
    Join::try_new(right, left, on, filter, join_type.swap(), join_constraint, null_equality, null_aware)
}

struct Tree<'t> {
    model: &'t Model<'t>,
    ways: &'t HashMap<Set, Way>,
    all: &'t Estimate,
    schema: &'t DFSchema,
}

impl Tree<'_> {
    /// The join of a set of inputs. It has those of their columns that are `wanted`, and may have others.
    fn plan(&self, set: Set, mut wanted: HashSet<Column>) -> Result<Arc<LogicalPlan>> {
        let Model { graph, classes, conditions, .. } = self.model;
        let way = self.ways.get(&set).ok_or_else(|| internal_datafusion_err!("no order of joins has been found"))?;
        // An attached input's conditions are of the joined rows, which may be padded with NULLs.
        let is_due = |set: Set, needs: Set| needs & !set == 0 && self.model.attachment_of(set).is_none();
        let (build, probe) = way.sides.unwrap_or_default();
        let due = conditions.iter().filter(|it| {
            is_due(set, it.needs) && !(way.sides.is_some() && (is_due(build, it.needs) || is_due(probe, it.needs)))
        });
        if way.sides.is_none() {
            return filter(graph.inputs[set.trailing_zeros() as usize].plan.clone(), due.map(|it| it.expr.clone()));
        }

        let attachment = self.model.attachment_of(build).or(self.model.attachment_of(probe));
        let is_swapped = self.model.attachment_of(build).is_some();
        let (left, right) = if is_swapped { (probe, build) } else { (build, probe) };
        let (mut on, mut terms) = (Vec::new(), Vec::new());
        for class in classes {
            let [a, b] = [left, right].map(|side| class.iter().find(|member| side >> member.input & 1 == 1));
            on.extend(a.zip(b).map(|(a, b)| (a.value.clone(), b.value.clone())));
        }
        for condition in due {
            match (&condition.expr, condition.sides) {
                (Expr::BinaryExpr(equality), Some(sides)) if attachment.is_none() && is_split(sides, left, right) => {
                    let (a, b) = (Expr::clone(&equality.left), Expr::clone(&equality.right));
                    on.push(if sides.0 & left != 0 { (a, b) } else { (b, a) });
                }
                (expr, _) => terms.push(expr.clone()),
            }
        }
        let (join_type, within, above, nulls, null_aware) = match attachment {
            None => (JoinType::Inner, conjunction(terms), Vec::new(), NullEquality::NullEqualsNothing, false),
            Some(it) => {
                on.clone_from(&it.on);
                (it.join_type, it.filter.clone(), terms, it.null_equality, it.null_aware)
            }
        };
        wanted.extend(columns_in(on.iter().flat_map(|(a, b)| [a, b]).chain(&within).chain(&above)));
        let [left, right] = [left, right].map(|side| only(self.plan(side, wanted.clone())?, &wanted));
        let mut join = Join::try_new(left?, right?, on, within, join_type, JoinConstraint::On, nulls, null_aware)?;
        if is_swapped {
            join = swapped(join)?;
        }
        let width = |column| self.all.values(&Expr::Column(column), self.schema, 0.0).bytes;
        let (rows, width) = (self.ways[&build].rows, join.left.schema().columns().into_iter().map(width).sum::<f64>());
        filter(Arc::new(building(join, rows, rows * width)), above)
    }
}

fn columns_in<'e>(exprs: impl IntoIterator<Item = &'e Expr>) -> HashSet<Column> {
    exprs.into_iter().flat_map(Expr::column_refs).cloned().collect()
}

fn filter(input: Arc<LogicalPlan>, terms: impl IntoIterator<Item = Expr>) -> Result<Arc<LogicalPlan>> {
    let Some(condition) = conjunction(terms) else { return Ok(input) };
    Ok(Arc::new(LogicalPlan::Filter(Filter::try_new(condition, input)?)))
}

fn only(input: Arc<LogicalPlan>, wanted: &HashSet<Column>) -> Result<Arc<LogicalPlan>> {
    let kept: Vec<Expr> =
        input.schema().columns().into_iter().filter(|it| wanted.contains(it)).map(Expr::Column).collect();
    if kept.len() == input.schema().fields().len() {
        return Ok(input);
    }
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(kept, input)?)))
}
