//! The operator that tells each row of a rewrite which of the new files' groups it goes to.

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::StreamExt;
use mayfly_catalog::Bucket;
use mayfly_dialect::IntoDataFusion;
use serde::{Deserialize, Serialize};

use super::hashes_of_keys;
use crate::position;

type Plan = Arc<dyn ExecutionPlan>;

/// The last column of its input has the rows' positions. It adds one with their groups.
#[derive(Debug)]
pub struct RegroupExec {
    routes: Arc<Routes>,
    input: Plan,
    properties: Arc<PlanProperties>,
}

/// Where the rows of some files go, which are rewritten together.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Route {
    /// The numbers of the files are below this, and not below the previous route's.
    pub files_end: u32,
    pub first_group: i64,
    /// The bucket that they are all in, if it is split; and the bits of its parts, each of which is a group.
    pub split: Option<(Bucket, u8)>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Routes {
    routes: Vec<Route>,
    /// The place of the DISTKEY, and whether it is case-insensitive, if some route splits.
    key: Option<(usize, bool)>,
}

impl RegroupExec {
    pub(crate) fn over(input: Plan, routes: Vec<Route>, key: Option<(usize, bool)>) -> Plan {
        Arc::new(Self::new(Arc::new(Routes { routes, key }), input))
    }

    pub fn encode(&self) -> mayfly_catalog::Result<Vec<u8>> {
        mayfly_catalog::encode(&self.routes).map(Vec::from)
    }

    pub fn decode(bytes: &[u8], input: Plan) -> mayfly_catalog::Result<Self> {
        Ok(Self::new(mayfly_catalog::decode(bytes)?, input))
    }

    fn new(routes: Arc<Routes>, input: Plan) -> Self {
        let mut fields = input.schema().fields().to_vec();
        fields.push(Arc::new(Field::new("GROUP", DataType::Int64, false)));
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(Schema::new(fields))),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            input.pipeline_behavior(),
            input.boundedness(),
        );
        Self { routes, input, properties: Arc::new(properties) }
    }
}

impl Routes {
    fn with_groups(&self, batch: RecordBatch, schema: SchemaRef) -> Result<RecordBatch> {
        let hashes = self.key.map(|(at, case_insensitive)| hashes_of_keys(batch.column(at), case_insensitive));
        let hashes = hashes.transpose().df()?.unwrap_or_default();
        let group = |(row, position): (usize, &i64)| {
            let (file, _) = position::split(*position);
            let Route { first_group, split, .. } = self.routes[self.routes.partition_point(|it| it.files_end <= file)];
            let part =
                |(bucket, bits): (Bucket, u8)| bucket.of_hash(hashes[row], bits).prefix % (1 << (bits - bucket.bits));
            first_group + i64::from(split.map_or(0, part))
        };
        let positions = batch.column(batch.num_columns() - 1).as_primitive::<Int64Type>().values();
        let mut columns = batch.columns().to_vec();
        columns.push(Arc::new(Int64Array::from_iter_values(positions.iter().enumerate().map(group))));
        Ok(RecordBatch::try_new(schema, columns)?)
    }
}

impl DisplayAs for RegroupExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for RegroupExec {
    fn name(&self) -> &str {
        "Regroup"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(self.routes.clone(), inputs.swap_remove(0))))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (routes, schema) = (self.routes.clone(), self.schema());
        let batches = self.input.execute(partition, context)?.map(move |it| routes.with_groups(it?, schema.clone()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
