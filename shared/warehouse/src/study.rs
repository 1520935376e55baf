//! What is learnt of a statement as it is planned and run, for prediction and for tuning.

use std::time::Duration;

use datafusion::logical_expr::LogicalPlan;
use futures::FutureExt;
use mayfly_catalog::Result;
use mayfly_dialect::{IntoSql, Named, Query, Relations, TableName};
use mayfly_planner::{Effort, Usage};
use mayfly_storage::StoredTable;
use serde::{Deserialize, Serialize};

use crate::forecast::{Forecast, shape_of};
use crate::materialized::Used;
use crate::pipeline::Source;
use crate::statements::Context;
use crate::timeline::Timeline;
use crate::tuning::Observed;
use crate::{Stats, Warehouse};

/// A query that reads less is not worth a view.
const COSTLY_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(crate) struct Study {
    pub shape: u64,
    pub effort: Effort,
    pub usage: Usage,
    pub views: Vec<Used>,
    /// The query of a view that would answer it.
    pub wanted: Option<String>,
}

/// It goes with an attempt from wave to wave.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Lesson {
    pub forecast: Forecast,
    pub observed: Observed,
    /// How long it took to plan.
    pub planning: Duration,
    /// Once its rows have been moved: in how many seconds, in how many of all its functions, and with how much memory.
    measured: Option<(f64, f64, u64)>,
}

impl Context<'_> {
    /// Optimises once, so that every physical plan of the statement has the same constants, such as the time.
    pub async fn source(&self, plan: &LogicalPlan) -> Result<Source> {
        if self.is_describing() {
            return Ok(Source::Query(Box::new(plan.clone()), Box::default()));
        }
        match self.rewritten(plan).boxed().await? {
            Some((plan, views)) => self.optimized(&plan, views).await,
            None => self.optimized(plan, Vec::new()).await,
        }
    }

    /// The same for a plan that is to read what it names.
    pub async fn optimized(&self, plan: &LogicalPlan, views: Vec<Used>) -> Result<Source> {
        let optimized = mayfly_planner::optimize(plan, &self.engine.state).await.sql()?;
        let (shape, effort, usage) = (shape_of(plan).sql()?, optimized.effort, optimized.usage);
        let study = Box::new(Study { shape, effort, usage, views, wanted: None });
        Ok(Source::Query(Box::new(mayfly_storage::hint_limits(optimized.plan)?), study))
    }

    /// Notes the view that would answer the query, if it is costly and means the same in any session.
    pub fn wish_for_view(&self, query: &Query, relations: &Relations, source: &mut Source) {
        let Source::Query(_, study) = source else { return };
        let is_costly = study.usage.reads.iter().map(|read| read.bytes).sum::<u64>() >= COSTLY_BYTES;
        let is_on = self.engine.environment.is_on("mv_enable_aqmv_for_session");
        if is_costly && is_on && study.views.is_empty() && self.session.settings_for_view().is_empty() {
            study.wanted = query.covering_view(|name: &TableName| {
                let Named::Table(relation) = relations.get(name).filter(|_| name.database.is_none())? else {
                    return None;
                };
                let table =
                    Some(relation.provider.downcast_ref::<StoredTable>()?.table()).filter(|it| !it.is_temporary())?;
                Some([table.schema.clone(), table.name.clone()])
            });
        }
    }
}

impl Study {
    /// A join whose smaller side has fewer than `broadcast_bytes` is not shuffled, and nor is any in one function.
    pub fn observed(&self, broadcast_bytes: Option<u64>) -> Observed {
        let mut usage = self.usage.clone();
        usage.joins.retain(|join| broadcast_bytes.is_some_and(|least| join.bytes.iter().all(|bytes| *bytes > least)));
        Observed {
            usage,
            views: self.views.iter().map(|view| view.id).collect(),
            wanted: self.wanted.clone(),
            bytes_scanned: 0,
        }
    }
}

impl Lesson {
    pub fn new(forecast: Forecast, observed: Observed) -> Self {
        Self { forecast, observed, ..Self::default() }
    }

    pub fn measure(&mut self, timeline: &Timeline, peak_bytes: u64) {
        let (seconds, work_seconds) = timeline.seconds();
        self.measured = Some((seconds, work_seconds, peak_bytes));
    }

    /// For an attempt that has succeeded.
    pub async fn learn(self, warehouse: &Warehouse, stats: &Stats) {
        let Some((seconds, work_seconds, peak_bytes)) = self.measured.filter(|_| !stats.result_cache_hit) else {
            return;
        };
        warehouse.remember(&self.forecast, seconds, work_seconds, peak_bytes).await;
        let observed = Some(self.observed).filter(|observed| *observed != Observed::default());
        let observed = observed.map(|observed| Observed { bytes_scanned: stats.bytes_scanned, ..observed });
        warehouse.show_lesson(self.planning + self.forecast.duration(), observed);
    }
}
