//! Answering parts of a query from views. A stale view's rows are joined by the changes since, so the answer is current.
//!
//! Those changes are taken from the query's own plan, whose conditions may rule out more of them than the view's.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use mayfly_catalog::{DataFile, Table};
use mayfly_dialect::IntoDataFusion;
use mayfly_storage::{Feed, StoredTable};

use crate::cover::{Cover, Part};
use crate::definition::Definition;
use crate::delta::Feeds;
use crate::plans::{at, columns, filter, has, inline, over, project, rename, scan, union};

/// A view with no more rows than this is used even if the query's own tables have fewer.
const FEW_ROWS: u64 = 10_000;
/// Functions that have a result for any value of a column.
const NEVER_FAIL: &[&str] = &[
    "ascii_lower",
    "btrim",
    "coalesce",
    "date_part",
    "date_trunc",
    "extract",
    "length",
    "lower",
    "as_written",
    "rtrim",
    "upper",
];

/// A view with its rows, and what has changed since they were made.
pub struct Contents<'d> {
    pub definition: &'d Definition,
    pub storage: Arc<Table>,
    pub files: Vec<Arc<DataFile>>,
    pub feeds: Feeds,
}

/// The places of the views that cover some part of the plan.
pub fn covering(plan: &LogicalPlan, views: &[&Definition]) -> Result<BTreeSet<usize>> {
    let mut found = BTreeSet::new();
    plan.apply_with_subqueries(|node| {
        if let Some(part) = Part::of(node) {
            found.extend((0..views.len()).filter(|place| part.cover(views[*place]).is_some()));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

/// Also gives the places of the views that it has used. The plan must read its tables as they are now.
pub fn rewrite(plan: &LogicalPlan, views: &[Contents]) -> Result<(LogicalPlan, BTreeSet<usize>)> {
    let (mut used, mut count) = (BTreeSet::new(), 0);
    let rewritten = plan.clone().transform_down_with_subqueries(|node| {
        if let LogicalPlan::RecursiveQuery(_) = node {
            return Ok(Transformed::new(node, false, TreeNodeRecursion::Jump));
        }
        let best = Part::of(&node).map(|part| cheapest(&part, views, &format!("view##{count}"))).transpose()?;
        let Some((place, answer)) = best.flatten() else { return Ok(Transformed::no(node)) };
        count += 1;
        used.insert(place);
        Ok(Transformed::new(answer, true, TreeNodeRecursion::Jump))
    })?;
    // What is stored may be NULL where what it was made from could not.
    let retyped = rewritten.data.transform_up_with_subqueries(|node| match node.inputs() {
        inputs if inputs.is_empty() || matches!(node, LogicalPlan::RecursiveQuery(_)) => Ok(Transformed::no(node)),
        inputs => over(&node, inputs.into_iter().cloned().collect()).map(Transformed::yes),
    });
    Ok((retyped?.data, used))
}

/// The answer that reads the fewest rows, if that is fewer than the part itself would, with its view's place.
fn cheapest(part: &Part, views: &[Contents], label: &str) -> Result<Option<(usize, LogicalPlan)>> {
    let (mut best, mut least) = (None, None);
    for (view, place) in views.iter().zip(0..) {
        let Some(cover) = part.cover(view.definition) else { continue };
        let least = match &mut least {
            Some(least) => least,
            None => {
                let own =
                    part.block.tables.iter().zip(0..).map(|(it, at)| it.rows_within(&part.block.conditions_on(at)));
                least.insert(own.sum::<mayfly_catalog::Result<u64>>().df()?.max(FEW_ROWS))
            }
        };
        let relation = StoredTable::relation(view.storage.clone(), view.files.clone());
        let stored = scan(label, &relation)?;
        let rows =
            rows_within(&stored, &cover.conditions)? + view.feeds.0.values().map(Feed::changed_rows).sum::<u64>();
        if rows < *least
            && let Some(answer) = answer(part, view, &cover, filter(stored, cover.conditions.clone())?)?
        {
            (best, *least) = (Some((place, answer)), rows);
        }
    }
    Ok(best)
}

fn rows_within(stored: &LogicalPlan, conditions: &[Expr]) -> Result<u64> {
    let input = stored.inputs()[0];
    let conditions = conditions.iter().map(|condition| inline(condition, stored.schema(), &columns(input)));
    let conditions: Vec<Expr> = conditions.collect::<Result<_>>()?;
    crate::stored_tables(input, |it| it.rows_within(&conditions)).into_iter().sum::<mayfly_catalog::Result<_>>().df()
}

/// `None` if the view has lost rows that cannot be taken out of this answer.
fn answer(part: &Part, view: &Contents, cover: &Cover, stored: LogicalPlan) -> Result<Option<LogicalPlan>> {
    let (gained, lost) = (view.feeds.gained(part.rows)?, view.feeds.lost(part.rows)?);
    let (stored, grouping) = (project(stored, cover.values.clone())?, &view.definition.branches[0].grouping);
    let as_needed = |rows: LogicalPlan| rename(rows, (0..).map(at), part.needed.clone());
    if grouping.is_none() && lost.is_empty() {
        let gained = gained.into_iter().map(|rows| project(rows, part.needed.iter().cloned().map(Expr::Column)));
        let rows = as_needed(union([Ok(stored)].into_iter().chain(gained).collect::<Result<_>>()?)?)?;
        let is_grouping = matches!(part.node, LogicalPlan::Aggregate(_));
        return if is_grouping { over(part.node, vec![rows]).map(Some) } else { Ok(Some(rows)) };
    }

    let Some(groups) = &part.groups else { return Ok(None) };
    // The query's own expressions must not fail for a row that is no longer there.
    let mut computed = cover.conditions.iter().chain(&cover.values);
    let is_risky = computed.any(is_risky) || grouping.is_none() && part.node.expressions().iter().any(is_risky);
    if !lost.is_empty() && (is_risky || groups.inexact().next().is_some()) {
        return Ok(None);
    }
    let is_merged = gained.is_empty()
        && lost.is_empty()
        && grouping.as_ref().is_some_and(|held| {
            held.places[..held.groups.keys.len()]
                .iter()
                .all(|place| cover.values[..groups.keys.len()].contains(&at(*place)))
                && !held.groups.keys.is_empty()
        });
    let mut parts = vec![if grouping.is_some() { stored } else { groups.of_rows(as_needed(stored)?)? }];
    for rows in gained {
        parts.push(groups.of_rows(rows)?);
    }
    for rows in lost {
        parts.push(project(groups.of_rows(rows)?, groups.negated()?)?);
    }
    let merged = if is_merged { union(parts)? } else { groups.merged(union(parts)?, Vec::new())? };
    let merged = filter(merged, (!groups.keys.is_empty()).then(|| groups.has_rows()))?;
    rename(merged, groups.results.clone(), part.node.schema().columns()).map(Some)
}

fn is_risky(expr: &Expr) -> bool {
    has(
        expr,
        |node| matches!(node, Expr::ScalarFunction(call) if !NEVER_FAIL.contains(&call.name()) && node.any_column_refs()),
    )
}
