//! The operator that reads an earlier stage's output.

use std::fmt;
use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::{AcrossPartitions, ConstExpr, EquivalenceProperties, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use datafusion_proto::physical_plan::PhysicalExtensionCodec;
use datafusion_proto::physical_plan::from_proto::parse_physical_expr;
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr;
use datafusion_proto::protobuf;
use itertools::Itertools;
use mayfly_catalog::Store;
use mayfly_dialect::IntoDataFusion;
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::branches::leaves;
use crate::pieces::{Output, Portion};
use crate::{Plan, inbox, places};

/// How much of one partition is fetched before it is needed. Sorted runs are all read at once, and share it.
const READ_AHEAD_BYTES: u64 = 32 << 20;

type Expression = Arc<dyn PhysicalExpr>;

/// How a stage's rows are put into the slots of its output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Spread {
    /// By the [place](crate::places) that these columns give.
    Hash(Vec<usize>),
    /// By the number in a column. Neighbouring slots may be read together, but none in parts.
    Range { column: usize, slots: u32 },
    /// Each partition's rows stay apart, in their order, to be merged.
    Runs,
    /// All in one slot, of which any part may be read anywhere.
    Heap,
}

#[derive(Clone, Debug)]
pub(crate) struct ExchangeExec {
    pub stage: usize,
    pub spread: Spread,
    /// The reader's own columns, and after them any keys that had to be computed.
    pub stored: SchemaRef,
    /// One for each partition, or none until the reader has been given its rows.
    pub portions: Arc<[Portion]>,
    properties: Arc<PlanProperties>,
}

/// The operators above a reader were chosen for what was known about its rows, and DataFusion checks that again when it
/// decodes them. So all of it is carried along.
#[derive(Serialize, Deserialize)]
struct Encoded {
    stage: usize,
    spread: Spread,
    portions: Arc<[Portion]>,
    stored: Bytes,
    schema: Bytes,
    partitions: usize,
    hashed_by: Option<Vec<Bytes>>,
    /// Each term is an expression, whether it descends, and whether NULLs come first.
    orderings: Vec<Vec<(Bytes, bool, bool)>>,
    equal: Vec<Vec<Bytes>>,
    /// With whether the value is the same in all partitions.
    constants: Vec<(Bytes, bool)>,
}

impl ExchangeExec {
    pub fn new(
        stage: usize,
        spread: Spread,
        stored: SchemaRef,
        known: EquivalenceProperties,
        partitioning: Partitioning,
    ) -> Self {
        let properties = PlanProperties::new(known, partitioning, EmissionType::Incremental, Boundedness::Bounded);
        Self { stage, spread, stored, portions: Arc::default(), properties: Arc::new(properties) }
    }

    /// The reader with a partition for each of `portions`.
    pub fn bind(&self, portions: Vec<Portion>) -> Plan {
        let partitioning = match &self.properties.partitioning {
            Partitioning::Hash(keys, _) => Partitioning::Hash(keys.clone(), portions.len()),
            _ => Partitioning::UnknownPartitioning(portions.len()),
        };
        let properties = Arc::new(PlanProperties::clone(&self.properties).with_partitioning(partitioning));
        Arc::new(Self { portions: portions.into(), properties, ..self.clone() })
    }

    /// The reader of all of `output`. Unless that is sorted runs, its first partition has every row.
    pub fn bind_whole(&self, output: &Output, folder: &str) -> Plan {
        if self.spread == Spread::Runs && !output.pieces.is_empty() {
            let runs = output.pieces.iter().map(|piece| piece.slot).dedup();
            return self.bind(runs.map(|run| output.portion(folder, places::of(run..run + 1, output.slots))).collect());
        }
        let mut portions = vec![output.portion(folder, places::ALL)];
        portions.resize(self.properties.partitioning.partition_count(), Portion::default());
        self.bind(portions)
    }

    pub fn encode(&self, codec: &dyn PhysicalExtensionCodec) -> Result<Bytes> {
        let pack = |expression: &Expression| -> Result<Bytes> {
            Ok(serialize_physical_expr(expression, codec)?.encode_to_vec().into())
        };
        // A reader is decoded outside any subquery's scope.
        let portable = |expression: &Expression| !holds_subquery(expression);
        let term = |term: &PhysicalSortExpr| -> Result<_> {
            Ok((pack(&term.expr)?, term.options.descending, term.options.nulls_first))
        };
        let constant = |each: &ConstExpr| -> Result<_> {
            Ok((pack(&each.expr)?, each.across_partitions != AcrossPartitions::Heterogeneous))
        };
        let known = &self.properties.eq_properties;
        let encoded = Encoded {
            stage: self.stage,
            spread: self.spread.clone(),
            portions: self.portions.clone(),
            stored: protobuf::Schema::try_from(&*self.stored)?.encode_to_vec().into(),
            schema: protobuf::Schema::try_from(&*self.schema())?.encode_to_vec().into(),
            partitions: self.properties.partitioning.partition_count(),
            hashed_by: match &self.properties.partitioning {
                Partitioning::Hash(keys, _) if keys.iter().all(portable) => Some(keys.iter().map(pack).try_collect()?),
                _ => None,
            },
            orderings: (known.oeq_class().iter())
                .map(|ordering| ordering.iter().take_while(|each| portable(&each.expr)).map(term).try_collect())
                .try_collect()?,
            equal: (known.eq_group().iter())
                .map(|class| class.iter().filter(|each| portable(each)).map(pack).try_collect())
                .try_collect()?,
            constants: known.constants().iter().filter(|each| portable(&each.expr)).map(constant).try_collect()?,
        };
        mayfly_catalog::encode(&encoded).df()
    }

    pub fn decode(bytes: &[u8], codec: &dyn PhysicalExtensionCodec, context: &TaskContext) -> Result<Self> {
        let encoded: Encoded = mayfly_catalog::decode(bytes).df()?;
        let schema: SchemaRef = Arc::new(Schema::try_from(&message::<protobuf::Schema>(&encoded.schema)?)?);
        let unpack = |bytes: &Bytes| parse_physical_expr(&message(bytes)?, context, &schema, codec);
        let mut known = EquivalenceProperties::new(schema.clone());
        for (left, right) in encoded.equal.iter().flat_map(|class| class.iter().tuple_windows()) {
            known.add_equal_conditions(unpack(left)?, unpack(right)?)?;
        }
        for (constant, uniform) in &encoded.constants {
            let across = if *uniform { AcrossPartitions::Uniform(None) } else { AcrossPartitions::Heterogeneous };
            known.add_constants([ConstExpr::new(unpack(constant)?, across)])?;
        }
        for ordering in &encoded.orderings {
            let term = |&(ref key, descending, nulls_first): &(Bytes, bool, bool)| -> Result<_> {
                Ok(PhysicalSortExpr::new(unpack(key)?, SortOptions { descending, nulls_first }))
            };
            known.add_ordering(ordering.iter().map(term).collect::<Result<Vec<_>>>()?);
        }
        let partitioning = match &encoded.hashed_by {
            Some(keys) => Partitioning::Hash(keys.iter().map(unpack).try_collect()?, encoded.partitions),
            None => Partitioning::UnknownPartitioning(encoded.partitions),
        };
        let stored = Arc::new(Schema::try_from(&message::<protobuf::Schema>(&encoded.stored)?)?);
        Ok(Self { portions: encoded.portions, ..Self::new(encoded.stage, encoded.spread, stored, known, partitioning) })
    }

    pub fn read_ahead_bytes(&self) -> u64 {
        READ_AHEAD_BYTES / if self.spread == Spread::Runs { self.portions.len().max(1) as u64 } else { 1 }
    }
}

/// The readers in `plan`.
pub(crate) fn readers(plan: &Plan) -> Vec<&ExchangeExec> {
    leaves(plan).into_iter().filter_map(|leaf| leaf.downcast_ref()).collect()
}

pub(crate) fn holds_subquery(expression: &Expression) -> bool {
    expression.exists(|part| Ok(part.is::<ScalarSubqueryExpr>())).unwrap_or(true)
}

impl DisplayAs for ExchangeExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Exchange: from stage {}, partitions={}",
            self.stage + 1,
            self.properties.partitioning.partition_count()
        )
    }
}

impl ExecutionPlan for ExchangeExec {
    fn name(&self) -> &str {
        "Exchange"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let store = context.session_config().get_extension::<Store>();
        let unbound = || internal_datafusion_err!("stage {} has no output to read", self.stage + 1);
        let (store, portion) = store.zip(self.portions.get(partition)).ok_or_else(unbound)?;
        let batches = inbox::read(self, portion, store, context.session_config().batch_size());
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches))))
    }
}

fn message<M: Message + Default>(bytes: &[u8]) -> Result<M> {
    M::decode(bytes).map_err(|cause| internal_datafusion_err!("an exchange cannot be decoded: {cause}"))
}
