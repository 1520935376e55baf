//! The operator that gives rows their IDENTITY values, in place of the NULLs that they arrive with.
//!
//! Each partition holds rows back until it knows how many values they need, and reserves exactly those. So a write that
//! succeeds at its first attempt leaves no gaps, and a large one makes few requests.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use mayfly_catalog::{Column, Error, Identity, Result, SqlState, Store, reserve};
use mayfly_dialect::{IntoDataFusion, IntoSql, size_of_rows};

use crate::scan::store_of;

/// The rows that one reservation serves.
const HELD_BYTES: usize = 32 << 20;

#[derive(Debug)]
pub struct IdentityExec {
    /// The identity columns, with their places in the input.
    columns: Arc<[(usize, Column)]>,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl IdentityExec {
    /// `rows`, which start with a table's `columns`, with a value in each identity column.
    pub fn over(rows: Arc<dyn ExecutionPlan>, columns: &[Column]) -> Arc<dyn ExecutionPlan> {
        let columns: Arc<[_]> =
            columns.iter().cloned().enumerate().filter(|(_, column)| column.identity.is_some()).collect();
        if columns.is_empty() { rows } else { Arc::new(Self::new(columns, rows)) }
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        mayfly_catalog::encode(&self.columns).map(Vec::from)
    }

    pub fn decode(bytes: &[u8], input: Arc<dyn ExecutionPlan>) -> Result<Self> {
        Ok(Self::new(mayfly_catalog::decode(bytes)?, input))
    }

    fn new(columns: Arc<[(usize, Column)]>, input: Arc<dyn ExecutionPlan>) -> Self {
        // It passes on nothing that is known of its input: a column that is NULL throughout is not constant here.
        let properties = PlanProperties::new(
            EquivalenceProperties::new(input.schema()),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            input.pipeline_behavior(),
            input.boundedness(),
        );
        Self { columns, input, properties: Arc::new(properties) }
    }
}

impl DisplayAs for IdentityExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Identity: {}", self.columns.iter().map(|(_, column)| &column.name).join(", "))
    }
}

impl ExecutionPlan for IdentityExec {
    fn name(&self) -> &str {
        "Identity"
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(self.columns.clone(), inputs.swap_remove(0))))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> DataFusionResult<SendableRecordBatchStream> {
        let (store, columns) = (store_of(&context).df()?, self.columns.clone());
        let numbered = held_back(self.input.execute(partition, context)?, columns.clone())
            .and_then(move |batches| number(batches, columns.clone(), store.clone()))
            .map_ok(|batches| stream::iter(batches).map(Ok))
            .try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), numbered.map(IntoDataFusion::df))))
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}

/// Rows that have their values already pass at once, unless others are waiting before them.
fn held_back(
    rows: SendableRecordBatchStream,
    columns: Arc<[(usize, Column)]>,
) -> impl Stream<Item = Result<Vec<RecordBatch>>> + Send {
    stream::try_unfold((rows.fuse(), columns), |(mut rows, columns)| async move {
        let waits = |batch: &RecordBatch| columns.iter().any(|(at, _)| batch.column(*at).null_count() > 0);
        let (mut batches, mut bytes) = (Vec::new(), 0);
        while bytes < HELD_BYTES
            && batches.first().is_none_or(waits)
            && let Some(batch) = rows.try_next().await.sql()?
        {
            bytes += size_of_rows(&batch);
            batches.push(batch);
        }
        Ok((!batches.is_empty()).then_some((batches, (rows, columns))))
    })
}

async fn number(
    mut batches: Vec<RecordBatch>,
    columns: Arc<[(usize, Column)]>,
    store: Store,
) -> Result<Vec<RecordBatch>> {
    for (at, column) in columns.iter() {
        let wanted: usize = batches.iter().map(|batch| batch.column(*at).null_count()).sum();
        let Some(identity) = column.identity.as_ref().filter(|_| wanted > 0) else { continue };
        let mut next = reserve(&store, &identity.sequence, wanted as u64).await?;
        for batch in &mut batches {
            let mut arrays = batch.columns().to_vec();
            arrays[*at] = fill(&arrays[*at], identity, &mut next).ok_or_else(|| exhausted(column))?;
            *batch = RecordBatch::try_new(batch.schema(), arrays).sql()?;
        }
    }
    Ok(batches)
}

/// Replaces NULLs by the sequence's values from the index `next` on. `None` if one does not fit the array's type.
fn fill(given: &ArrayRef, identity: &Identity, next: &mut u64) -> Option<ArrayRef> {
    let mut generate = || {
        let offset = i128::from(identity.step).checked_mul(i128::from(*next))?;
        *next += 1;
        i64::try_from(offset.checked_add(identity.seed.into())?).ok()
    };
    let wide = cast(given, &DataType::Int64).ok()?;
    let values: Option<Vec<i64>> =
        wide.as_primitive::<Int64Type>().iter().map(|value| value.or_else(&mut generate)).collect();
    let checked = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(&Int64Array::from(values?), given.data_type(), &checked).ok()
}

fn exhausted(Column { name, sql_type, .. }: &Column) -> Error {
    let message = format!(
        "identity column \"{name}\" has run out of values of type {sql_type}; widen it, or move the rows to a new table"
    );
    Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message)
}
