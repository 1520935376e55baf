//! A view's query, run on one batch of events at a time. A batch on which it fails is halved until the events at fault
//! stand alone.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::collect;
use mayfly_catalog::{Error, Result, SqlType, Stream, View};
use mayfly_dialect::{IntoSql, assign, size_of_rows, table_schema};
use mayfly_remote::{Checker, event_columns};

use crate::nodes::Plan;
use crate::statements::Context;

pub(super) const KEY: usize = 4;
pub(super) const VALUE: usize = 5;
pub(super) const HEADERS: usize = 6;
/// Errors of these classes say nothing about an event.
const OTHERS_FAULTS: [&str; 4] = ["53", "57", "58", "XX"];
const REASON_BYTES: usize = 1000;

pub(super) struct Transform {
    plan: Plan,
    context: Arc<TaskContext>,
    checker: Checker,
}

pub(super) struct Reject {
    /// One row, which holds nothing of any other.
    pub event: RecordBatch,
    pub reason: String,
}

impl Transform {
    pub async fn new(context: &Context<'_>, view: &Arc<View>, stream: &Stream) -> Result<Self> {
        let (plan, own) =
            (mayfly_views::with_origins(&context.bind_materialized(view).await?.plan).sql()?, &context.engine.state);
        let state = mayfly_dialect::session_builder().with_config(own.config().clone().with_target_partitions(1));
        let state = state.with_runtime_env(own.runtime_env().clone()).with_physical_optimizer_rules(Vec::new()).build();
        let (plan, checker) =
            (state.create_physical_plan(&plan).await.sql()?, Checker::new(stream.json_schema.as_deref())?);
        Ok(Self { plan, context: state.task_ctx(), checker })
    }

    /// The view's rows, and the events that give none because they fail.
    pub async fn apply(&self, events: &RecordBatch) -> Result<(Vec<RecordBatch>, Vec<Reject>)> {
        let [keys, values] = [KEY, VALUE].map(|place| events.column(place).as_binary_view());
        let faults: Vec<_> = keys.iter().zip(values).map(|(key, value)| self.checker.fault(key, value)).collect();
        let fit =
            filter_record_batch(events, &faults.iter().map(|it| Some(it.is_none())).collect::<BooleanArray>()).sql()?;
        let rejects =
            faults.into_iter().zip(0..).filter_map(|(fault, row)| Some(Reject::new(events.slice(row, 1), fault?)));
        let (mut rows, mut rejects, mut untried) = (Vec::new(), rejects.collect::<Result<Vec<_>>>()?, vec![fit]);
        while let Some(some) = untried.pop().filter(|it| it.num_rows() > 0) {
            let half = some.num_rows() / 2;
            match self.run(&some).await {
                Ok(batches) => rows.extend(batches),
                Err(error) if OTHERS_FAULTS.iter().any(|class| error.state.to_string().starts_with(class)) => {
                    return Err(error);
                }
                Err(error) if half == 0 => rejects.push(Reject::new(some, error.message)?),
                Err(_) => untried.extend([some.slice(half, some.num_rows() - half), some.slice(0, half)]),
            }
        }
        Ok((rows, rejects))
    }

    async fn run(&self, events: &RecordBatch) -> Result<Vec<RecordBatch>> {
        let mut arrays = events.columns().to_vec();
        let unfit = |error: Error| Error::new(error.state, format!("its headers: {}", error.message));
        arrays[HEADERS] = assign(&arrays[HEADERS], SqlType::Super).map_err(|bad| unfit(bad.error))?;
        let events = RecordBatch::try_new(table_schema(&event_columns()), arrays).sql()?;
        let fill = |node: Plan| {
            if !node.is::<DataSourceExec>() {
                return Ok(Transformed::no(node));
            }
            let read = node
                .schema()
                .fields()
                .iter()
                .map(|it| events.schema_ref().index_of(it.name()))
                .collect::<Result<_, _>>()?;
            Ok(Transformed::yes(
                MemorySourceConfig::try_new_exec(&[vec![events.clone()]], events.schema(), Some(read))? as Plan,
            ))
        };
        // Each node's metrics would grow with each run.
        let plan = self
            .plan
            .clone()
            .transform_up(fill)
            .and_then(|it| it.data.transform_up(|node| node.reset_state().map(Transformed::yes)));
        collect(plan.sql()?.data, self.context.clone()).await.sql()
    }
}

impl Reject {
    fn new(event: RecordBatch, mut reason: String) -> Result<Self> {
        let mut arrays = event.columns().to_vec();
        [KEY, VALUE].into_iter().for_each(|place| arrays[place] = Arc::new(arrays[place].as_binary_view().gc()));
        arrays[HEADERS] = Arc::new(arrays[HEADERS].as_string_view().gc());
        reason.truncate(reason.floor_char_boundary(REASON_BYTES));
        Ok(Self { event: RecordBatch::try_new(event.schema(), arrays).sql()?, reason })
    }

    pub fn bytes(&self) -> usize {
        size_of_rows(&self.event) + self.reason.len() + size_of_val(self.event.columns()) * 16
    }

    /// Its key, its value and its headers.
    pub fn contents(&self) -> [Option<&[u8]>; 3] {
        let [key, value] = [KEY, VALUE].map(|place| self.event.column(place).as_binary_view().iter().next().flatten());
        let headers = self.event.column(HEADERS).as_string_view();
        [key, value, headers.is_valid(0).then(|| headers.value(0).as_bytes())]
    }
}
