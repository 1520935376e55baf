//! What is known of the tables that a plan scans.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use mayfly_dialect::IntoDataFusion;
use mayfly_storage::StoredTable;

use crate::estimate::Estimate;
use crate::shared::columns_of;

/// Without joins the estimates decide nothing in the plan, and must not slow a look-up in a large table.
const SAMPLED_FILES: usize = 32;

/// Scans of different files may be equal, so each is known by its source too.
pub struct Tables(HashMap<(usize, TableScan), Estimate>);

impl Tables {
    pub async fn describe(plans: impl Iterator<Item = &LogicalPlan>, state: &SessionState) -> Result<Tables> {
        let (mut scans, mut has_joins) = (Vec::new(), false);
        for plan in plans {
            plan.apply_with_subqueries(|node| {
                match node {
                    LogicalPlan::TableScan(scan) => scans.push(scan.clone()),
                    LogicalPlan::Join(_) => has_joins = true,
                    _ => {}
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        let (mut known, most_files) = (HashMap::new(), if has_joins { usize::MAX } else { SAMPLED_FILES });
        for scan in scans.into_iter() {
            let Ok(provider) = source_as_provider(&scan.source) else { continue };
            let statistics = match provider.downcast_ref::<StoredTable>() {
                Some(table) => table.statistics_of(&columns_of(&scan), most_files).df()?,
                None if !has_joins => continue,
                // Any other table knows its size only once it has found its files or its rows.
                None => {
                    let filters = datafusion::logical_expr::expr_rewriter::unnormalize_cols(scan.filters.clone());
                    let plan = provider.scan(state, scan.projection.as_ref(), &filters, scan.fetch).await?;
                    StatisticsContext::new().compute(&*plan, &StatisticsArgs::new())?.as_ref().clone()
                }
            };
            let estimate = Estimate::of_table(&statistics, &scan.projected_schema);
            known.insert(key(&scan), estimate);
        }
        Ok(Tables(known))
    }

    pub fn get(&self, scan: &TableScan) -> Option<&Estimate> {
        self.0.get(&key(scan))
    }
}

fn key(scan: &TableScan) -> (usize, TableScan) {
    (Arc::as_ptr(&scan.source).addr(), scan.clone())
}
