//! Goes through a plan from its scans up, estimating each node and ordering each graph of joins.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, TableScan};
use mayfly_dialect::{Marked, Purpose};

use crate::effort::Effort;
use crate::estimate::Estimate;
use crate::graph::Graph;
use crate::shared::{Part, Parts, StandIn, columns_of, renamed};
use crate::tables::Tables;
use crate::tree;

pub struct Walk {
    tables: Tables,
    /// The parts that are done, by their ids.
    shared: HashMap<usize, (Part, Estimate)>,
    effort: RefCell<Effort>,
}

impl Walk {
    pub fn new(tables: Tables) -> Walk {
        Walk { tables, shared: HashMap::new(), effort: RefCell::default() }
    }

    pub fn assemble(mut self, parts: Parts) -> Result<(LogicalPlan, Estimate, Effort)> {
        for part in parts.shared {
            let (plan, estimate) = self.visit(part.plan)?;
            let plan = Marked { purpose: Purpose::Shared(part.id), input: Arc::new(plan) }.into();
            self.shared.insert(part.id, (Part { plan, ..part }, estimate));
        }
        let (plan, estimate) = self.visit(parts.main)?;
        Ok((plan, estimate, self.effort.take()))
    }

    fn visit(&self, plan: LogicalPlan) -> Result<(LogicalPlan, Estimate)> {
        let plan = plan.map_subqueries(|subquery| Ok(Transformed::yes(self.visit(subquery)?.0)))?.data;
        if let LogicalPlan::TableScan(scan) = &plan {
            if let Some(table) = StandIn::of(scan) {
                return self.use_of(table.id, scan);
            }
            if let Some(estimate) = self.tables.get(scan).cloned() {
                return Ok((plan, estimate));
            }
        }
        let mut estimates = Vec::new();
        let mut visit = |input: LogicalPlan| {
            let (input, estimate) = self.visit(input)?;
            estimates.push(estimate);
            Result::<_>::Ok(input)
        };
        let (plan, estimate) = if let Some(mut graph) = Graph::of(&plan)? {
            for input in &mut graph.inputs {
                input.plan = Arc::new(visit(LogicalPlan::clone(&input.plan))?);
            }
            tree::plan(&graph, &estimates, plan.schema())?
        } else {
            match plan.map_children(|input| visit(input).map(Transformed::yes))?.data {
                LogicalPlan::Join(join) => fixed_join(join, &estimates[0], &estimates[1])?,
                plan => {
                    let estimate = Estimate::of_node(&plan, estimates.clone());
                    (plan, estimate)
                }
            }
        };
        self.effort.borrow_mut().add(&plan, &estimates, &estimate);
        Ok((plan, estimate))
    }

    fn use_of(&self, id: usize, scan: &TableScan) -> Result<(LogicalPlan, Estimate)> {
        let (part, whole) = self.shared.get(&id).ok_or_else(|| internal_datafusion_err!("shared rows have no plan"))?;
        let places: Vec<usize> =
            columns_of(scan).iter().map(|at| part.columns.partition_point(|own| own < at)).collect();
        let columns = places.iter().map(|&at| whole.columns[at]).collect();
        let names = part.plan.schema().columns();
        let exprs = places.iter().map(|&at| Expr::Column(names[at].clone()));
        let plan = renamed(Arc::new(part.plan.clone()), exprs, &scan.projected_schema)?;
        // No sieve reaches the plan itself.
        Ok((plan, Estimate { work: whole.rows, columns, ..*whole }))
    }
}

/// A join that stays where it is, such as a full join. Its smaller side is built.
fn fixed_join(join: Join, left: &Estimate, right: &Estimate) -> Result<(LogicalPlan, Estimate)> {
    let schema = join.schema.clone();
    let rows = match join.join_type {
        JoinType::Inner if join.on.is_empty() => left.rows * right.rows,
        JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full => left.rows.max(right.rows),
        _ => left.rows,
    };
    let mut estimate = Estimate::unknown(rows, &schema);
    estimate.columns.iter_mut().zip(&left.columns).for_each(|(values, known)| *values = *known);
    let weight = |side: &Estimate| side.bytes() + 16.0 * side.rows;
    if join.null_aware || weight(left) <= weight(right) {
        return Ok((tree::building(join, left.rows, left.bytes()), estimate));
    }
    let plan = Arc::new(tree::building(tree::swapped(join)?, right.rows, right.bytes()));
    Ok((renamed(plan, schema.columns().into_iter().map(Expr::Column), &schema)?, estimate))
}
