//! Row groups that are left to DataFusion's operators.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use super::Plan;
use crate::ScanExec;
use crate::row_group::RowGroup;
use crate::scan::{read_batches, reads_ahead};

/// Runs the plan that a fused operator stands for, over `groups` only.
pub fn run_declined(
    plan: Plan,
    groups: Vec<RowGroup>,
    context: Arc<TaskContext>,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    if groups.is_empty() {
        return Ok(stream::empty().boxed());
    }
    let replace_scan = |node: Plan| {
        if !node.is::<ScanExec>() {
            return Ok(Transformed::no(node));
        }
        let source = Arc::new(Declined {
            schema: node.schema(),
            groups: groups.clone(),
            reads_ahead: reads_ahead(&groups[0].store),
        });
        Ok(Transformed::yes(
            Arc::new(StreamingTableExec::try_new(node.schema(), vec![source], None, [], false, None)?) as Plan
        ))
    };
    Ok(plan.transform_up(replace_scan).data()?.execute(0, context)?.boxed())
}

struct Declined {
    schema: SchemaRef,
    groups: Vec<RowGroup>,
    reads_ahead: usize,
}

impl fmt::Debug for Declined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} declined row groups", self.groups.len())
    }
}

impl PartitionStream for Declined {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let groups = stream::iter(self.groups.clone()).map(Ok).boxed();
        read_batches(groups, self.schema.clone(), context.session_config().batch_size(), self.reads_ahead)
    }
}
