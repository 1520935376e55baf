//! A scan and its filters as one operator over cached narrow columns. Only the rows that remain become Arrow's arrays.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use mayfly_dialect::IntoDataFusion;

use super::arrays::{self, class_of};
use super::conditions::Conditions;
use super::declined::run_declined;
use super::pipeline::{flatten, scanned_column};
use super::reader::{Read, Reader, Sifted};
use super::{Plan, describe_hints};
use crate::row_group::RowGroup;
use crate::string_views::compacted;
use crate::{Hints, ScanExec};

/// So many declined row groups in a row are read together, for their requests to overlap.
const DECLINED_AT_ONCE: usize = 8;

#[derive(Clone, Debug)]
pub struct FusedRowsExec {
    /// Filters and projections over `scan`.
    input: Plan,
    scan: ScanExec,
    conditions: Arc<Conditions>,
    /// The scan's column for each of the output's.
    columns: Vec<usize>,
    hints: Hints,
}

impl FusedRowsExec {
    /// `None` unless the plan only filters a scan, and passes some of its columns on.
    pub fn over(input: &Plan, hints: &Hints) -> Option<Self> {
        let mut filters = Vec::new();
        let (scan, outputs) = flatten(input, &mut filters)?;
        let schema = scan.schema();
        let is_covered = schema.fields().iter().all(|field| class_of(field.data_type()).is_some());
        (is_covered && !scan.reads_super() && !scan.stops_early()).then_some(())?;
        let columns: Vec<usize> = outputs.iter().map(|(output, _)| scanned_column(output)).collect::<Option<_>>()?;
        let conditions = Arc::new(Conditions::of(&filters, &scan, &schema)?);
        let hints = hints.through(|output| Some(columns[output])).taken();
        Some(Self { input: input.clone(), scan, conditions, columns, hints })
    }

    fn batches(&self, sifted: Sifted, batch_rows: usize) -> BoxStream<'static, Result<RecordBatch>> {
        let (schema, columns, count) = (self.schema(), self.columns.clone(), sifted.rows().count());
        let starts = (0..count).step_by(batch_rows);
        stream::iter(starts.map(move |start| batch(&sifted, start..count.min(start + batch_rows), &columns, &schema)))
            .boxed()
    }

    /// The rows of some row groups, in order.
    fn rows_of(
        &self,
        reads: Vec<Read>,
        reader: &Reader,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        let (mut streams, mut declined) = (Vec::new(), Vec::<RowGroup>::new());
        for (group, sifted) in reads {
            reader.note(sifted.is_some());
            let Some(sifted) = sifted else {
                declined.push(group);
                continue;
            };
            streams.push(run_declined(self.input.clone(), std::mem::take(&mut declined), context.clone())?);
            streams.push(self.batches(sifted, context.session_config().batch_size()));
        }
        streams.push(run_declined(self.input.clone(), declined, context.clone())?);
        Ok(streams)
    }
}

fn batch(sifted: &Sifted, part: std::ops::Range<usize>, columns: &[usize], schema: &SchemaRef) -> Result<RecordBatch> {
    let rows = sifted.rows().part(part);
    let arrays = columns.iter().zip(schema.fields()).map(|(&column, field)| {
        let array = arrays::gather(&sifted.chunks[column], &rows, field.data_type());
        array.map(compacted).ok_or_else(|| internal_datafusion_err!("a decoded column does not suit its type"))
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows.count()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), arrays.collect::<Result<_>>()?, &options)?)
}

impl DisplayAs for FusedRowsExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        describe_hints(&self.hints, &self.scan, f)
    }
}

impl ExecutionPlan for FusedRowsExec {
    fn name(&self) -> &str {
        "FusedRows"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let input = children.swap_remove(0);
        Ok(Self::over(&input, &Hints::default()).map_or(input, |fused| Arc::new(fused)))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (node, conditions) = (self.clone(), Some(self.conditions.clone()));
        let (reader, reads) =
            Reader::start((&self.scan, partition), &self.hints, conditions, self.columns.clone(), &context).df()?;
        let runs = stream::try_unfold(reads, |mut reads| async move {
            let mut run: Vec<Read> = Vec::new();
            while run.len() < DECLINED_AT_ONCE
                && run.last().is_none_or(|(_, sifted)| sifted.is_none())
                && let Some(read) = reads.try_next().await.df()?
            {
                run.push(read);
            }
            Result::<_>::Ok((!run.is_empty()).then_some((run, reads)))
        });
        let streams =
            runs.map(move |run| Result::<_>::Ok(stream::iter(node.rows_of(run?, &reader, &context)?).flatten()));
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), streams.try_flatten()))))
    }
}
