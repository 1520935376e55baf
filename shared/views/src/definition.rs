//! Whether a view is incremental, and what it then stores.
//!
//! ```text
//! its own columns | shown | branch | hash | each grouped branch's keys and states
//! ```
//!
//! `shown` is there if HAVING can reject a group, which is stored all the same. `branch` is there if the view unites
//! several. `hash` is that of a group's keys, or of an ungrouped row, and finds the stored rows that a change concerns.
//! A key or a state that is one of the view's own columns is not stored again.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, not_impl_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Sort, lit};
use mayfly_catalog::{Column, Materialization, SqlType};
use mayfly_dialect::{arrow_type, is_random, row_hash, shared_id};

use crate::groups::Groups;
use crate::plans::{at, columns, has_subquery, inline, null, over, project, union, when};

pub struct Definition {
    pub(crate) branches: Vec<Branch>,
    /// Of all stored columns.
    pub(crate) types: Vec<DataType>,
    /// How many are the view's own.
    pub(crate) width: usize,
    pub(crate) shown: Option<usize>,
    pub(crate) branch: Option<usize>,
    pub(crate) hash: usize,
}

pub(crate) struct Branch {
    /// It is linear.
    pub rows: LogicalPlan,
    pub grouping: Option<Grouping>,
}

pub(crate) struct Grouping {
    pub groups: Groups,
    /// The view's own columns, and what must hold of a group in turn, from the keys and the states.
    outputs: Vec<Expr>,
    conditions: Vec<Expr>,
    /// Where each key and state is stored.
    pub places: Vec<usize>,
}

impl Definition {
    /// The inner error says why the view must be recomputed.
    pub fn of(plan: &LogicalPlan) -> Result<Result<Self, String>> {
        match Self::incremental(plan) {
            Err(DataFusionError::NotImplemented(cause)) => {
                Ok(Err(cause.split(DataFusionError::BACK_TRACE_SEP).next().unwrap_or_default().to_owned()))
            }
            definition => definition.map(Ok),
        }
    }

    /// The columns that follow `own`.
    pub fn hidden(&self, own: &[Column]) -> Vec<Column> {
        let first_id = Materialization::SHOWN_ID + u32::from(self.shown.is_none());
        let column = |(data_type, id)| {
            let names = (0..).map(|tries| format!("state {}{}", id - Materialization::SHOWN_ID, "_".repeat(tries)));
            let name = names.into_iter().find(|name| own.iter().all(|column| column.name != *name))?;
            Some(Column::new(id, name, stored_type(data_type)?))
        };
        self.types[self.width..].iter().zip(first_id..).filter_map(column).collect()
    }

    /// The plan that gives all the stored rows.
    pub fn all_rows(&self) -> Result<LogicalPlan> {
        let rows = |(branch, number): (&Branch, usize)| {
            let rows = match &branch.grouping {
                Some(grouping) => grouping.groups.of_rows(branch.rows.clone())?,
                None => branch.rows.clone(),
            };
            project(rows.clone(), self.stored_row(number, &rows, None)?)
        };
        union(self.branches.iter().zip(0..).map(rows).collect::<Result<_>>()?)
    }

    /// What is stored for each of a branch's rows or groups. Nothing that can fail is computed unless `is_wanted`.
    pub(crate) fn stored_row(&self, number: usize, rows: &LogicalPlan, is_wanted: Option<Expr>) -> Result<Vec<Expr>> {
        let mut row: Vec<Expr> = self.types.iter().map(null).collect::<Result<_>>()?;
        let (mut is_shown, identity): (Expr, Vec<Expr>);
        is_shown = lit(true);
        if let Some(Grouping { groups, outputs, conditions, places }) = &self.branches[number].grouping {
            for condition in is_wanted.iter().chain(conditions).rev() {
                is_shown = when(condition.clone(), is_shown, Some(lit(false)));
            }
            for (stored, output) in row.iter_mut().zip(outputs) {
                let is_sure = is_shown.as_literal().is_some();
                *stored = if is_sure { output.clone() } else { when(is_shown.clone(), output.clone(), None) };
            }
            places.iter().zip(0..).for_each(|(place, own)| row[*place] = at(own));
            identity = (0..groups.keys.len()).map(at).collect();
        } else {
            identity = columns(rows);
            row[..self.width].clone_from_slice(&identity);
        }
        if !identity.is_empty() {
            row[self.hash] = row_hash(identity);
        }
        self.shown.into_iter().for_each(|place| row[place] = is_shown.clone());
        self.branch.into_iter().for_each(|place| row[place] = lit(number as i32));
        Ok(row)
    }

    fn incremental(plan: &LogicalPlan) -> Result<Self> {
        let mut types: Vec<_> = plan.schema().fields().iter().map(|field| field.data_type().clone()).collect();
        let (width, plan) = (types.len(), bare(plan)?);
        plan.apply(|node| check(node).map(|()| TreeNodeRecursion::Continue))?;
        let mut branches: Vec<Branch> = arms(&plan)?.into_iter().map(Branch::of).collect::<Result<_>>()?;
        let mut add = |data_type| {
            types.push(data_type);
            types.len() - 1
        };
        let has_conditions = branches.iter().flat_map(|it| &it.grouping).any(|it| !it.conditions.is_empty());
        let shown = has_conditions.then(|| add(DataType::Boolean));
        let (branch, hash) = ((branches.len() > 1).then(|| add(DataType::Int32)), add(DataType::Int64));
        for Branch { rows, grouping } in &mut branches {
            let Some(Grouping { groups, outputs, conditions, places }) = grouping else { continue };
            let keys = groups.keys.iter().map(|key| key.get_type(rows.schema()));
            for (data_type, own) in keys.chain(groups.states.iter().map(|it| Ok(it.data_type.clone()))).zip(0..) {
                let data_type = data_type?;
                if stored_type(&data_type).is_none() {
                    return not_impl_err!("it groups or aggregates a type that cannot be stored");
                }
                let same = outputs.iter().position(|output| conditions.is_empty() && *output == at(own));
                places.push(same.unwrap_or_else(|| add(data_type)));
            }
        }
        Ok(Self { branches, types, width, shown, branch, hash })
    }
}

impl Branch {
    fn of(plan: LogicalPlan) -> Result<Self> {
        if !is_grouped(&plan) {
            return Ok(Self { rows: plan, grouping: None });
        }
        let (mut above, mut node) = (Vec::new(), &plan);
        while let LogicalPlan::Projection(_) | LogicalPlan::Filter(_) = node {
            above.push(node);
            node = node.inputs()[0];
        }
        let aggregate = match node {
            LogicalPlan::Aggregate(aggregate) if !is_grouped(&aggregate.input) => aggregate,
            _ => return not_impl_err!("it joins or groups what it has already grouped; make that a view of its own"),
        };
        let groups = Groups::of(aggregate)?;
        let (mut outputs, mut conditions) = (groups.results.clone(), Vec::new());
        for node in above.into_iter().rev() {
            // The binder fences an expression that would grow too large if it were written out.
            if node.expressions().iter().any(Expr::is_volatile) {
                return not_impl_err!("what it computes from its groups is too complex");
            }
            let exprs = node.expressions().into_iter().map(|expr| inline(&expr, node.inputs()[0].schema(), &outputs));
            match (node, exprs.collect::<Result<Vec<_>>>()?) {
                (LogicalPlan::Filter(_), exprs) => conditions.extend(exprs),
                (_, exprs) => outputs = exprs,
            }
        }
        let grouping = Grouping { groups, outputs, conditions, places: Vec::new() };
        Ok(Self { rows: LogicalPlan::clone(&aggregate.input), grouping: Some(grouping) })
    }
}

/// Without sorts, and with a copy of its own for each use of a WITH query.
pub(crate) fn bare(plan: &LogicalPlan) -> Result<LogicalPlan> {
    let strip = |node: LogicalPlan| {
        let is_idle = shared_id(&node).is_some() || matches!(node, LogicalPlan::Sort(Sort { fetch: None, .. }));
        Ok(if is_idle { Transformed::yes(node.inputs()[0].clone()) } else { Transformed::no(node) })
    };
    Ok(plan.clone().transform_up(strip)?.data)
}

fn check(node: &LogicalPlan) -> Result<()> {
    use LogicalPlan::*;
    let cause = match node {
        _ if is_random(node) => "it draws random values",
        _ if node.expressions().iter().any(has_subquery) => "it has a subquery outside FROM",
        Join(join) => match join.join_type {
            JoinType::Inner => return Ok(()),
            JoinType::Left | JoinType::Right | JoinType::Full => "it has an outer join, or a subquery outside FROM",
            _ => "it has INTERSECT, EXCEPT, or a subquery outside FROM",
        },
        TableScan(_) | Projection(_) | Filter(_) | Union(_) | Aggregate(_) | Values(_) | EmptyRelation(_) => {
            return Ok(());
        }
        Window(_) => "it has a window function",
        Limit(_) | Sort(_) => "it has LIMIT or OFFSET",
        RecursiveQuery(_) => "it is recursive",
        Unnest(_) => "it unnests arrays or objects",
        _ => "it does more than filter, join, unite and group",
    };
    not_impl_err!("{cause}")
}

/// Plans that together give the rows of this one, and none of which unites groups.
fn arms(plan: &LogicalPlan) -> Result<Vec<LogicalPlan>> {
    match plan {
        LogicalPlan::Union(_) if is_grouped(plan) => {
            Ok(plan.inputs().into_iter().map(arms).collect::<Result<Vec<_>>>()?.concat())
        }
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) => {
            arms(plan.inputs()[0])?.into_iter().map(|arm| over(plan, vec![arm])).collect()
        }
        _ => Ok(vec![plan.clone()]),
    }
}

fn is_grouped(plan: &LogicalPlan) -> bool {
    plan.exists(|node| Ok(matches!(node, LogicalPlan::Aggregate(_)))).unwrap_or(true)
}

/// The widest type that is held as `data_type` and can be stored.
fn stored_type(data_type: &DataType) -> Option<SqlType> {
    use SqlType::*;
    match *data_type {
        DataType::Decimal128(precision, scale) => Some(Decimal { precision, scale: scale.try_into().ok()? }),
        DataType::Utf8View => Some(Varchar(u16::MAX.into())),
        DataType::BinaryView => Some(Varbyte(u32::MAX)),
        DataType::Time64(TimeUnit::Microsecond) => Some(Time),
        _ => [Boolean, SmallInt, Integer, BigInt, Real, Double, Date, Timestamp, TimestampTz]
            .into_iter()
            .find(|sql_type| arrow_type(*sql_type) == *data_type),
    }
}
