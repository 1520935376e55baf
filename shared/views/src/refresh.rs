//! The plan that brings a view's stored rows up to date. Its rows are those of [`mayfly_dialect::plan_change`]: the row
//! to write, the position of the one to delete, and whether to write.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::{count, max};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{Expr, ExprFunctionExt, ExprSchemable, LogicalPlan, Window, WindowFrame, cast, lit};
use mayfly_catalog::{DataFile, Table};
use mayfly_dialect::{Marked, Purpose, row_bytes, row_hash};
use mayfly_storage::{StoredTable, live_rows};

use crate::definition::{Definition, Grouping};
use crate::delta::Feeds;
use crate::groups::{Groups, Kind, aggregate};
use crate::plans::{at, columns, filter, join, named, null, project, project_as, scan, union, when};

/// Up to this many groups are all written again, which leaves one file and no deleted rows.
const FEW_GROUPS: u64 = 10_000;
/// The number of a copy that is written whatever other rows there are.
const ALWAYS: i64 = -1;
/// What the columns of a join's right side are called.
const OTHER: &str = "other";

struct Refresher<'a> {
    definition: &'a Definition,
    number: usize,
    /// The branch's stored rows, and then their positions.
    stored: LogicalPlan,
    stored_count: u64,
    gained: Vec<LogicalPlan>,
    lost: Vec<LogicalPlan>,
}

impl Definition {
    /// `None` if no table that the view reads has a change.
    pub fn changes(&self, storage: &Table, files: &[Arc<DataFile>], feeds: &Feeds) -> Result<Option<LogicalPlan>> {
        let all = scan("stored##", &StoredTable::relation_with_positions(storage, files.to_vec()))?;
        let mut plans = Vec::new();
        for (branch, number) in self.branches.iter().zip(0..) {
            let (gained, lost) = (feeds.gained(&branch.rows)?, feeds.lost(&branch.rows)?);
            if gained.is_empty() && lost.is_empty() {
                continue;
            }
            let stored = filter(all.clone(), self.branch.map(|place| at(place).eq(lit(number as i32))))?;
            let refresher =
                Refresher { definition: self, number, stored, stored_count: live_rows(files), gained, lost };
            plans.extend(match &branch.grouping {
                Some(grouping) => refresher.groups(grouping)?,
                None => refresher.rows()?,
            });
        }
        (!plans.is_empty()).then(|| union(plans)).transpose()
    }
}

impl Refresher<'_> {
    /// Of equal stored rows, as many are deleted as have been lost.
    fn rows(&self) -> Result<Vec<LogicalPlan>> {
        let mut plans: Vec<_> = self.gained.iter().map(|rows| self.written(rows)).collect::<Result<_>>()?;
        if self.lost.is_empty() {
            return Ok(plans);
        }
        let identify = |rows: &LogicalPlan| project(rows.clone(), [row_hash(columns(rows)), row_bytes(columns(rows))]);
        let lost = union(self.lost.iter().map(identify).collect::<Result<_>>()?)?;
        let lost = aggregate(lost, vec![at(0), at(1)], [count(lit(1i64))])?;
        let lost = project_as(OTHER, lost.clone(), columns(&lost))?;
        let [hash, bytes, copies] = [0, 1, 2].map(|place| named(OTHER, place));

        let keys = vec![(at(self.definition.hash), hash)];
        let pairs = join((self.stored.clone(), lost), JoinType::Inner, keys, NullEquality::NullEqualsNothing)?;
        // As a second key of the join, it would be computed for every stored row.
        let is_same = row_bytes((0..self.definition.width).map(at).collect()).eq(bytes.clone()).is_true();
        let pairs = project(filter(pairs, [is_same])?, [self.position(), bytes, copies])?;
        let number = row_number().partition_by(vec![at(1)]).window_frame(WindowFrame::new(Some(true))).build()?;
        let numbered = LogicalPlan::Window(Window::try_new(vec![number.alias("number##0")], Arc::new(pairs))?);
        let doomed = filter(numbered, [cast(named("number", 0), DataType::Int64).lt_eq(at(2))])?;
        let nothing = self.definition.types.iter().map(null).chain([Ok(at(0)), null(&DataType::Int64)]);
        plans.push(project(doomed, nothing.collect::<Result<Vec<_>>>()?)?);
        Ok(plans)
    }

    /// Each group that has changed is merged with its changes, and takes the place of its stored row. One that has lost
    /// what cannot be taken from its states is computed again.
    fn groups(&self, grouping: &Grouping) -> Result<Vec<LogicalPlan>> {
        let (groups, width) = (&grouping.groups, grouping.groups.width());
        let inexact: Vec<_> = groups.inexact().filter(|_| !self.lost.is_empty()).collect();
        let mut merged = self.merged(grouping)?;
        let is_spoiled = inexact.iter().zip(width + 1..).map(|((place, state), lost)| match state.kind {
            Kind::Extreme => at(lost).eq(at(*place)).is_true(),
            _ => at(lost).is_not_null(),
        });
        let is_spoiled = disjunction(is_spoiled).map(|is_spoiled| groups.has_rows().and(is_spoiled));
        let mut plans = Vec::new();
        if let Some(is_spoiled) = &is_spoiled {
            merged = self.shared(1, merged);
            plans.push(self.written(&self.recomputed(groups, filter(merged.clone(), [is_spoiled.clone()])?)?)?);
        }

        // A grand total stays when its last row goes.
        let lasts = if groups.keys.is_empty() { lit(true) } else { groups.has_rows() };
        let mut row: Vec<Expr> = (0..=width).map(at).collect();
        inexact.iter().for_each(|(place, _)| row[*place] = when(groups.has_rows(), at(*place), None));
        row.push(is_spoiled.map_or(lasts.clone(), |is_spoiled| lasts.and(!is_spoiled)));
        let (merged, is_written) = (project(merged, row)?, at(width + 1));
        let row = self.definition.stored_row(self.number, &merged, Some(is_written.clone()))?;
        plans.push(project(merged, row.into_iter().chain([at(width), when(is_written, lit(ALWAYS), None)]))?);
        Ok(plans)
    }

    /// For each group that may have changed: its keys and states, the position of its stored row, and then the inexact
    /// states of the rows that it has lost.
    fn merged(&self, Grouping { groups, places, .. }: &Grouping) -> Result<LogicalPlan> {
        let (width, no_position) = (groups.width(), null(&DataType::Int64)?);
        let inexact: Vec<_> = groups.inexact().filter(|_| !self.lost.is_empty()).collect();
        let none_lost: Vec<_> = inexact.iter().map(|(_, state)| null(&state.data_type)).collect::<Result<_>>()?;
        let gain = [(0..width).map(at).collect(), vec![no_position.clone()], none_lost.clone()].concat();
        let loss = [groups.negated()?, vec![no_position], inexact.iter().map(|it| at(it.0)).collect()].concat();
        let terms = self.gained.iter().map(|rows| (rows, &gain)).chain(self.lost.iter().map(|rows| (rows, &loss)));
        let terms = terms.map(|(rows, row)| project(groups.of_rows(rows.clone())?, row.clone()));
        let (mut changes, mut stored) = (union(terms.collect::<Result<_>>()?)?, self.stored.clone());
        if self.stored_count > FEW_GROUPS && !groups.keys.is_empty() {
            changes = self.shared(0, changes);
            let hashes = project_as(OTHER, changes.clone(), [row_hash((0..groups.keys.len()).map(at).collect())])?;
            let keys = vec![(at(self.definition.hash), named(OTHER, 0))];
            stored = join((stored, hashes), JoinType::LeftSemi, keys, NullEquality::NullEqualsNothing)?;
        }
        let stored = project(stored, places.iter().copied().map(at).chain([self.position()]).chain(none_lost))?;
        let of_lost = inexact.iter().zip(width + 1..).map(|((_, state), place)| state.merge(at(place)));
        groups.merged(union(vec![stored, changes])?, [max(at(width))].into_iter().chain(of_lost).collect())
    }

    /// The groups that have the keys of `spoiled`, from all the rows that there are now.
    fn recomputed(&self, groups: &Groups, spoiled: LogicalPlan) -> Result<LogicalPlan> {
        let rows = &self.definition.branches[self.number].rows;
        let has_nulls = groups.keys.iter().any(|key| key.nullable(rows.schema()).unwrap_or(true));
        let nulls = if has_nulls { NullEquality::NullEqualsNull } else { NullEquality::NullEqualsNothing };
        let keys = groups.keys.iter().zip(0..).map(|(key, place)| (key.clone(), named(OTHER, place))).collect();
        let spoiled = project_as(OTHER, spoiled, (0..=groups.keys.len()).map(at))?;
        filter(groups.of_rows(join((rows.clone(), spoiled), JoinType::LeftSemi, keys, nulls)?)?, [groups.has_rows()])
    }

    fn written(&self, rows: &LogicalPlan) -> Result<LogicalPlan> {
        let row = self.definition.stored_row(self.number, rows, None)?;
        project(rows.clone(), row.into_iter().chain([null(&DataType::Int64)?, lit(ALWAYS)]))
    }

    fn position(&self) -> Expr {
        at(self.definition.types.len())
    }

    /// A branch shares up to two plans.
    fn shared(&self, which: usize, plan: LogicalPlan) -> LogicalPlan {
        Marked { purpose: Purpose::Shared(2 * self.number + which + 1), input: Arc::new(plan) }.into()
    }
}
