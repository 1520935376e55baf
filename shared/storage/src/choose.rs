//! Choosing the files that a scan reads, and under a LIMIT their order.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{FetchType, LogicalPlan, SkipType, TableScan};
use datafusion::prelude::SessionConfig;
use itertools::Itertools;
use mayfly_catalog::{Column, DataFile, Error, Result, SketchKind, Store};
use mayfly_dialect::IntoSql;

use crate::StoredTable;
use crate::distribution::hash_of_key;
use crate::initial::Zones;
use crate::prune::Condition;
use crate::scan::Piece;
use crate::sketch::{SketchCache, hash_of};

/// With more values than this, many of the files that pass a filter have none of them.
const TELLING_VALUES: usize = 16;

pub(crate) struct Choice {
    pub files: Vec<Piece>,
    /// Under a LIMIT, how many of the first files will be enough, if that can be foreseen.
    pub enough: Option<usize>,
}

/// What a scan is after.
pub(crate) struct Search<'a> {
    pub columns: &'a [Column],
    pub zones: &'a Zones,
    pub condition: &'a Condition,
    pub distribution_key: Option<&'a Column>,
    pub is_filtered: bool,
    pub limit: Option<usize>,
}

/// Tells our scans how many rows a LIMIT above their filter wants. To them it is only a hint; DataFusion's rules and
/// its own scans would stop at that many rows, so this comes after the rules.
pub fn hint_limits(plan: LogicalPlan) -> Result<LogicalPlan> {
    fn hint(plan: LogicalPlan, rows: usize) -> datafusion::error::Result<Transformed<LogicalPlan>> {
        match plan {
            LogicalPlan::TableScan(mut scan) if scan.fetch.is_none() && is_stored(&scan) => {
                scan.fetch = Some(rows);
                Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
            }
            LogicalPlan::Limit(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::Projection(_)
            | LogicalPlan::SubqueryAlias(_) => plan.map_children(|input| hint(input, rows)),
            _ => Ok(Transformed::no(plan)),
        }
    }
    fn is_stored(scan: &TableScan) -> bool {
        source_as_provider(&scan.source).is_ok_and(|provider| provider.is::<StoredTable>())
    }
    let visit = |plan: LogicalPlan| {
        if let LogicalPlan::Limit(limit) = &plan
            && let (SkipType::Literal(skip), FetchType::Literal(Some(fetch))) =
                (limit.get_skip_type()?, limit.get_fetch_type()?)
        {
            return hint(plan, skip.saturating_add(fetch));
        }
        Ok(Transformed::no(plan))
    };
    plan.transform_up_with_subqueries(visit).data().sql()
}

impl Search<'_> {
    /// Leaves out only files in which no row can match.
    pub async fn choose(&self, files: &[Arc<DataFile>], config: &SessionConfig) -> Result<Choice> {
        let Self { condition, zones, .. } = *self;
        let may_match = |(file, _): &(&Arc<DataFile>, u32)| condition.may_match(&|id| zones.of_file(file, id));
        let candidates: Vec<_> =
            files.iter().zip(0..).filter(may_match).filter(|(file, _)| self.is_in_bucket(file)).collect();
        let mut sought: BTreeMap<u32, Vec<u64>> = BTreeMap::new();
        condition.for_each_sought(&mut |id, value| sought.entry(id).or_default().push(hash_of(value)));
        if sought.is_empty() {
            let matches = candidates.iter().map(|(file, _)| Some(file.live_rows() as f64));
            let enough = self.enough(matches).filter(|_| !self.is_filtered);
            return Ok(Choice { files: candidates.into_iter().map(Piece::whole).collect(), enough });
        }

        let (Some(store), Some(cache)) = (config.get_extension::<Store>(), config.get_extension::<SketchCache>())
        else {
            return Err(Error::internal("the session cannot read sketches"));
        };
        let kinds = &[SketchKind::Bloom, SketchKind::Counts][..1 + usize::from(self.limit.is_some())];
        let asked: Vec<_> = candidates.iter().map(|(file, _)| file.as_ref()).collect();
        let probes = cache.probe(&store, &asked, &sought, kinds, |file| stored_bytes(file, self.columns)).await?;
        let left = candidates.iter().copied();
        let left = left.filter(|(file, _)| probes.about(file).may_match(condition, &|id| zones.of_file(file, id)));
        let Some(limit) = self.limit else {
            return Ok(Choice { files: left.map(Piece::whole).collect(), enough: None });
        };

        // Files that would each be enough keep their order.
        let matches = |file: &DataFile| {
            let share = probes.about(file).share(condition, &|id| zones.of_file(file, id));
            (share * file.live_rows() as f64).min(limit as f64)
        };
        let ranked = left.map(|each| (each, matches(each.0))).sorted_by(|a, b| b.1.total_cmp(&a.1)).collect_vec();
        let is_telling = |file: &DataFile| match sought.iter().exactly_one() {
            Ok((id, hashes)) if condition.is_list() && hashes.len() <= TELLING_VALUES => {
                zones.of_file(file, *id).is_some_and(|zone| probes.about(file).is_telling(*id, hashes, zone))
            }
            _ => false,
        };
        let enough = self.enough(ranked.iter().map(|((file, _), rows)| is_telling(file).then_some(*rows)));
        Ok(Choice { files: ranked.into_iter().map(|(each, _)| Piece::whole(each)).collect(), enough })
    }

    /// Whether the file's bucket could hold a row that matches.
    fn is_in_bucket(&self, file: &DataFile) -> bool {
        let Some(key) = self.distribution_key.filter(|_| file.bucket.is_some()) else { return true };
        let hashes = file.bucket_of(key).hashes();
        self.condition
            .holds(&|id, test| id != key.id || test.sought().is_none_or(|it| hashes.contains(&hash_of_key(it, key))))
    }

    /// How many files it takes to reach the limit. `matches` has `None` for a file that may have none.
    fn enough(&self, mut matches: impl Iterator<Item = Option<f64>>) -> Option<usize> {
        let (mut wanted, mut files) = (self.limit? as f64, 0);
        // Estimates are not whole numbers.
        while wanted >= 0.5 {
            (wanted, files) = (wanted - matches.next()?.unwrap_or(0.0), files + 1);
        }
        Some(files)
    }
}

/// The size of these columns in the file.
pub fn stored_bytes(file: &DataFile, columns: &[Column]) -> u64 {
    columns.iter().filter_map(|column| Some(file.columns[file.position_of(column.id)?].stored_bytes)).sum()
}
