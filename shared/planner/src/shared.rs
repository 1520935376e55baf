//! Rows that are computed once for several uses.
//!
//! While a plan is optimised each use stands as a scan of a table, so the optimiser tells which columns and rows it
//! needs. The shared plan is then cut down to what any use needs, and optimised once. If that would lose what makes
//! the uses cheap or safe, and they need not share, each gets a copy of its own instead.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{
    Expr, Filter, LogicalPlan, LogicalPlanBuilder, Projection, TableProviderFilterPushDown, TableScan, TableSource,
};
use itertools::Itertools;
use mayfly_dialect::{may_fail, runs_may_differ, shared_id};

/// The uses' filters are not combined if they have more terms than this.
const MAX_TERMS: usize = 64;

pub struct Parts {
    pub main: LogicalPlan,
    /// Each after those that it uses.
    pub shared: Vec<Part>,
}

pub struct Part {
    pub id: usize,
    pub plan: LogicalPlan,
    /// The places among the original columns of those that the plan still has.
    pub columns: Vec<usize>,
}

/// The table that stands for shared rows.
pub struct StandIn {
    pub id: usize,
    schema: SchemaRef,
}

impl Parts {
    pub fn optimize(plan: LogicalPlan, state: &SessionState) -> Result<Parts> {
        let (stay, mut copied) = (within_recursions(&plan)?, HashSet::new());
        loop {
            let mut splitter = Splitter { stay: &stay, copied: &copied, shared: Vec::new() };
            let main = state.optimize(&splitter.split(plan.clone())?)?;
            let (mut uses, mut shared, mut unshared) = (HashMap::new(), Vec::new(), Vec::new());
            note_uses(&main, &mut uses)?;
            for (id, plan) in splitter.shared.into_iter().rev() {
                let Some(scans) = uses.remove(&id) else { continue };
                if is_better_copied(&plan, &scans)? {
                    unshared.push(id);
                }
                let columns: Vec<usize> = scans.iter().flat_map(columns_of).sorted().dedup().collect();
                let plan = state.optimize(&narrow(plan, &scans, &columns)?)?;
                note_uses(&plan, &mut uses)?;
                shared.insert(0, Part { id, plan, columns });
            }
            if unshared.is_empty() {
                return Ok(Parts { main, shared });
            }
            copied.extend(unshared);
        }
    }

    pub fn plans(&self) -> impl Iterator<Item = &LogicalPlan> {
        self.shared.iter().map(|part| &part.plan).chain([&self.main])
    }
}

impl StandIn {
    pub fn of(scan: &TableScan) -> Option<&StandIn> {
        scan.source.downcast_ref()
    }
}

impl TableSource for StandIn {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }
}

/// The places in its table of the columns that a scan reads.
pub fn columns_of(scan: &TableScan) -> Vec<usize> {
    scan.projection.clone().unwrap_or_else(|| (0..scan.source.schema().fields().len()).collect())
}

/// `input`'s values of `exprs`, under the names that `schema` has.
pub fn renamed(
    input: Arc<LogicalPlan>,
    exprs: impl IntoIterator<Item = Expr>,
    schema: &DFSchema,
) -> Result<LogicalPlan> {
    let exprs: Vec<Expr> = exprs
        .into_iter()
        .zip(schema.columns())
        .map(|(expr, name)| match expr.try_as_col() == Some(&name) {
            true => expr,
            false => expr.unalias().alias_qualified(name.relation, name.name),
        })
        .collect();
    if exprs.iter().map(Expr::try_as_col).eq(input.schema().columns().iter().map(Some)) {
        return Ok(Arc::unwrap_or_clone(input));
    }
    Ok(LogicalPlan::Projection(Projection::try_new(exprs, input)?))
}

struct Splitter<'a> {
    stay: &'a HashSet<usize>,
    copied: &'a HashSet<usize>,
    /// Each after those that it uses.
    shared: Vec<(usize, LogicalPlan)>,
}

impl Splitter<'_> {
    fn split(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let split = plan.transform_down_with_subqueries(|node| {
            let Some(id) = shared_id(&node).filter(|id| !self.stay.contains(id)) else {
                return Ok(Transformed::no(node));
            };
            let input = node.inputs()[0];
            if self.copied.contains(&id) {
                return Ok(Transformed::new(self.split(input.clone())?, true, TreeNodeRecursion::Jump));
            }
            if self.shared.iter().all(|(known, _)| *known != id) {
                let input = self.split(input.clone())?;
                self.shared.push((id, input));
            }
            // Two of the columns may differ only in their tables.
            let fields = node.schema().fields().iter().enumerate();
            let fields = fields.map(|(at, field)| Field::clone(field).with_name(format!("{}#{at}", field.name())));
            let table = Arc::new(StandIn { id, schema: Arc::new(Schema::new(fields.collect_vec())) });
            let scan = Arc::new(LogicalPlanBuilder::scan(format!("shared#{id}"), table, None)?.build()?);
            renamed(scan.clone(), scan.schema().columns().into_iter().map(Expr::Column), node.schema())
                .map(Transformed::yes)
        });
        Ok(split?.data)
    }
}

/// What is shared within a recursive query may read the rows of its last step, and cannot be optimised apart from it.
fn within_recursions(plan: &LogicalPlan) -> Result<HashSet<usize>> {
    let mut ids = HashSet::new();
    plan.apply_with_subqueries(|node| {
        let LogicalPlan::RecursiveQuery(_) = node else { return Ok(TreeNodeRecursion::Continue) };
        node.apply_with_subqueries(|part| {
            ids.extend(shared_id(part));
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(TreeNodeRecursion::Jump)
    })?;
    Ok(ids)
}

fn note_uses(plan: &LogicalPlan, uses: &mut HashMap<usize, Vec<TableScan>>) -> Result<()> {
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Some(table) = StandIn::of(scan)
        {
            uses.entry(table.id).or_default().push(scan.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}

/// Whether one run for all the uses would compute far more than a run for each, or rows that none of them reads and
/// for which it may fail.
fn is_better_copied(plan: &LogicalPlan, uses: &[TableScan]) -> Result<bool> {
    let columns_tested = |scan: &TableScan| -> HashSet<String> {
        let columns = scan.filters.iter().filter_map(|term| term.column_refs().into_iter().exactly_one().ok());
        columns.map(|column| column.name.clone()).collect()
    };
    let is_partial = |scan: &TableScan| scan.fetch.is_some() || !scan.filters.is_empty();
    let terms = uses.iter().flat_map(|scan| &scan.filters).collect_vec();
    let common = uses.iter().map(columns_tested).reduce(|all, own| &all & &own).unwrap_or_default();
    let is_narrowed = !common.is_empty() && terms.len() <= MAX_TERMS && terms.iter().all(|term| cannot_fail(term));
    let mut is_risky = false;
    plan.apply_with_subqueries(|node| {
        is_risky |= node.expressions().iter().any(may_fail);
        Ok(TreeNodeRecursion::Continue)
    })?;
    let is_wasteful = uses.iter().all(is_partial) && !is_narrowed;
    Ok((is_wasteful || is_risky && uses.iter().any(is_partial)) && !runs_may_differ(plan))
}

/// Keeps `columns`, of the rows that some use may want.
fn narrow(plan: LogicalPlan, uses: &[TableScan], columns: &[usize]) -> Result<LogicalPlan> {
    let (own, table) = (plan.schema().columns(), uses[0].source.schema());
    let translate = |term: &Expr| {
        let replace = |node: Expr| match node {
            Expr::Column(column) => Ok(Transformed::yes(Expr::Column(own[table.index_of(&column.name)?].clone()))),
            _ => Ok(Transformed::no(node)),
        };
        term.clone().transform_up(replace).map(|term| term.data)
    };
    let terms_of = |scan: &TableScan| scan.filters.iter().filter(|term| cannot_fail(term)).map(translate).try_collect();
    let terms: Vec<Vec<Expr>> = uses.iter().map(terms_of).try_collect()?;
    let mut plan = Arc::new(plan);
    if let Some(condition) = any_of(&terms).filter(|_| terms.iter().map(Vec::len).sum::<usize>() <= MAX_TERMS) {
        plan = Arc::new(LogicalPlan::Filter(Filter::try_new(condition, plan)?));
    }
    let kept = columns.iter().map(|&at| Expr::Column(own[at].clone())).collect();
    Ok(LogicalPlan::Projection(Projection::try_new(kept, plan)?))
}

/// What holds if all the terms of some use do. What holds of single columns is said apart, since it can go further down.
fn any_of(uses: &[Vec<Expr>]) -> Option<Expr> {
    let either = |is_wanted: &dyn Fn(&Expr) -> bool| {
        let each = uses.iter().map(|terms| conjunction(terms.iter().filter(|term| is_wanted(term)).cloned()));
        disjunction(each.collect::<Option<Vec<_>>>()?.into_iter().unique())
    };
    let columns: BTreeSet<&Column> = uses[0].iter().flat_map(Expr::column_refs).collect();
    let singles = columns.into_iter().filter_map(|column| either(&|term| term.column_refs().into_iter().eq([column])));
    conjunction(singles.chain(either(&|_| true)).unique())
}

/// A term that could fail would see rows that its own use never shows it.
fn cannot_fail(term: &Expr) -> bool {
    let is_other = |node: &Expr| {
        Ok(match node {
            Expr::BinaryExpr(binary) => binary.op.is_numerical_operators(),
            Expr::ScalarFunction(_) => mayfly_dialect::trimmed_operand(node).is_none(),
            Expr::Column(_) | Expr::Literal(..) | Expr::InList(_) | Expr::Not(_) => false,
            Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::Like(_) => false,
            _ => true,
        })
    };
    !term.exists(is_other).unwrap_or(true)
}
