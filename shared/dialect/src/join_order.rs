//! Inner joins run in the order of FROM, except that a table which would multiply the rows waits for the others. They
//! may thin the rows out first, or bring the rest of its key.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, NullEquality, Result, Statistics};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::utils::{can_hash, conjunction, find_valid_equijoin_key_pair};
use datafusion::logical_expr::{
    Expr, ExprSchemable, Filter, Join, JoinConstraint, JoinType, LogicalPlan, Projection, TableScan,
};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// A table that is sure to have more rows than this for each value of its keys is put off.
const MAX_MATCHES: f64 = 4.0;
/// The search takes time in the cube of this, and more.
const MAX_TABLES: usize = 24;

type Keys = Vec<(Expr, Expr)>;

/// It must come after filters have been pushed into the joins, and before projections are put between them.
#[derive(Debug)]
pub(crate) struct PostponeMultiplyingJoins;

impl OptimizerRule for PostponeMultiplyingJoins {
    fn name(&self) -> &str {
        "postpone_multiplying_joins"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let Some(chain) = Chain::of(&plan) else { return Ok(Transformed::no(plan)) };
        let Some(joined) = chain.reordered()? else { return Ok(Transformed::no(plan)) };
        let columns = plan.schema().columns().into_iter().map(Expr::Column).collect();
        Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(columns, joined)?)))
    }
}

/// Inner joins, each on the left of the next.
struct Chain<'p> {
    first: &'p Arc<LogicalPlan>,
    joins: Vec<&'p Join>,
}

impl<'p> Chain<'p> {
    fn of(mut plan: &'p LogicalPlan) -> Option<Self> {
        let mut joins = Vec::new();
        while let LogicalPlan::Join(join) = plan
            && (join.join_type, join.null_equality) == (JoinType::Inner, NullEquality::NullEqualsNothing)
        {
            joins.push(join);
            plan = &join.left;
        }
        joins.reverse();
        (2..MAX_TABLES).contains(&joins.len()).then(|| Self { first: &joins[0].left, joins })
    }

    /// `None` if the order is good as it is.
    fn reordered(&self) -> Result<Option<Arc<LogicalPlan>>> {
        let mut tables: Vec<_> = self.joins.iter().map(|join| (&join.right, stored(&join.right))).collect();
        let mut equalities: Keys = self.joins.iter().flat_map(|join| join.on.clone()).collect();
        let (mut joined, mut has_moved) = (self.first.clone(), false);
        while !tables.is_empty() {
            // The table's place, its keys, the equalities that are left, and its matches for a row.
            let mut best: Option<(usize, Keys, Keys, f64)> = None;
            for (place, (table, stored)) in tables.iter().enumerate() {
                let (keys, rest) = keys_between(joined.schema(), table.schema(), &equalities)?;
                let matches = stored.as_ref().map_or(1.0, |(scan, known)| least_matches(scan, known, &keys));
                if place == 0 || !keys.is_empty() && best.as_ref().is_some_and(|best| matches < best.3) {
                    best = Some((place, keys, rest, matches));
                }
                if best.as_ref().is_some_and(|best| best.3 <= MAX_MATCHES) {
                    break;
                }
            }
            let Some((place, keys, rest, _)) = best else { break };
            let (table, nulls) = (tables.remove(place).0.clone(), NullEquality::NullEqualsNothing);
            let join = Join::try_new(joined, table, keys, None, JoinType::Inner, JoinConstraint::On, nulls, false)?;
            (joined, equalities, has_moved) = (Arc::new(LogicalPlan::Join(join)), rest, has_moved || place > 0);
        }
        let others = self.joins.iter().filter_map(|join| join.filter.clone());
        match conjunction(equalities.into_iter().map(|(left, right)| left.eq(right)).chain(others)) {
            Some(rest) if has_moved => Ok(Some(Arc::new(LogicalPlan::Filter(Filter::try_new(rest, joined)?)))),
            _ => Ok(has_moved.then_some(joined)),
        }
    }
}

/// The equalities that can be keys of a join of the two sides, and the others.
fn keys_between(left: &DFSchema, right: &DFSchema, equalities: &Keys) -> Result<(Keys, Keys)> {
    let (mut keys, mut rest) = (Keys::new(), Keys::new());
    for (one, other) in equalities {
        match find_valid_equijoin_key_pair(one, other, left, right)? {
            Some(pair) if can_hash(&pair.0.get_type(left)?) => keys.push(pair),
            _ => rest.push((one.clone(), other.clone())),
        }
    }
    Ok((keys, rest))
}

/// A table that is read whole. Of one with a filter, too little is known to put it off.
fn stored(plan: &LogicalPlan) -> Option<(&TableScan, Statistics)> {
    let LogicalPlan::TableScan(scan) = plan else { return None };
    Some((scan, source_as_provider(&scan.source).ok()?.statistics()?))
}

/// The table's rows over the most values that its keys can have.
fn least_matches(scan: &TableScan, known: &Statistics, keys: &Keys) -> f64 {
    let values = |key: &Expr| {
        let column = &known.column_statistics[scan.source.schema().index_of(&key.try_as_col()?.name).ok()?];
        Some(column.max_value.get_value()?.distance(column.min_value.get_value()?)? as f64 + 1.0)
    };
    let combinations: f64 = keys.iter().map(|(_, key)| values(key).unwrap_or(f64::INFINITY)).product();
    known.num_rows.get_value().map_or(1.0, |rows| *rows as f64 / combinations)
}
