//! Plans as bytes. The encoding holds only within one build.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::ScalarUDF;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use mayfly_catalog::{Error, Result};
use mayfly_dialect::{Foreign, IntoDataFusion, IntoSql};

use crate::Plan;
use crate::branches::count;
use crate::exchange::ExchangeExec;

const EXCHANGE: u8 = 0;
const CALLERS: u8 = 1;

/// The caller's own operators, which DataFusion cannot encode. Each of their partitions must depend on no other.
pub trait Nodes: Debug + Sync {
    fn owns(&self, node: &Plan) -> bool;

    fn encode(&self, node: &Plan) -> Result<Vec<u8>>;

    fn decode(&self, bytes: &[u8], inputs: &[Plan], context: &TaskContext) -> Result<Plan>;

    /// A leaf with only what `partitions` need. Any other node comes back as it is.
    fn only(&self, node: Plan, partitions: Range<usize>) -> Plan;

    /// A leaf with the same rows in at most `partitions`, if it can deal them out anew.
    fn dealt(&self, leaf: &Plan, partitions: usize) -> Option<Plan>;

    /// About how much a leaf reads from storage; 0 for any other node.
    fn bytes(&self, node: &Plan) -> u64;

    /// A hash of where a leaf begins to read, if a process keeps what it has read there.
    fn affinity(&self, leaf: &Plan) -> Option<u64>;

    /// Whether each of its rows is a row of its one input, and does not depend on the others.
    fn passes_rows(&self, node: &Plan) -> bool;

    /// Whether it names what it writes by the number of its partition. It must be the top of its plan.
    fn is_numbered(&self, node: &Plan) -> bool;
}

/// Fails if some part of the plan, such as a recursive query, cannot travel.
pub(crate) fn encode_checked(plan: &Plan, nodes: &'static dyn Nodes, context: &TaskContext) -> Result<Bytes> {
    if plan.exists(|node| Ok(node.is::<RecursiveQueryExec>())).sql()? {
        return Err(Error::unsupported("sending a recursive query to workers"));
    }
    let bytes = encode(plan.clone(), nodes)?;
    if !same_shape(plan, &decode(&bytes, nodes, context)?) {
        return Err(Error::internal("the plan changes when it is encoded"));
    }
    Ok(bytes)
}

pub(crate) fn encode(plan: Plan, nodes: &'static dyn Nodes) -> Result<Bytes> {
    physical_plan_to_bytes_with_extension_codec(plan, &Codec(nodes)).sql()
}

pub(crate) fn decode(bytes: &[u8], nodes: &'static dyn Nodes, context: &TaskContext) -> Result<Plan> {
    physical_plan_from_bytes_with_extension_codec(bytes, context, &Codec(nodes)).sql()
}

/// An encoding that lost a partition count, or a limit, would lose or add rows.
fn same_shape(a: &Plan, b: &Plan) -> bool {
    // A union adds projections to its inputs wherever it is built.
    fn beneath_projections(plan: &Plan) -> &Plan {
        plan.downcast_ref::<ProjectionExec>().map_or(plan, |projection| beneath_projections(projection.input()))
    }
    let (a, b) = (beneath_projections(a), beneath_projections(b));
    let (a_inputs, b_inputs) = (a.children(), b.children());
    count(a) == count(b)
        && a.fetch() == b.fetch()
        && a_inputs.len() == b_inputs.len()
        && a_inputs.into_iter().zip(b_inputs).all(|(a, b)| same_shape(a, b))
}

#[derive(Debug)]
struct Codec(&'static dyn Nodes);

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Plan,
        out: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> datafusion::error::Result<()> {
        let (kind, bytes) = match node.downcast_ref::<ExchangeExec>() {
            Some(exchange) => (EXCHANGE, exchange.encode(self)?.into()),
            None => (CALLERS, self.0.encode(&node).df()?),
        };
        out.push(kind);
        out.extend(bytes);
        Ok(())
    }

    fn try_encode_udf(&self, udf: &ScalarUDF, out: &mut Vec<u8>) -> datafusion::error::Result<()> {
        out.extend(Foreign::encoded(udf).unwrap_or_default());
        Ok(())
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> datafusion::error::Result<Arc<ScalarUDF>> {
        Foreign::decode(name, bytes).map(Arc::new).df()
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> datafusion::error::Result<Plan> {
        match bytes {
            [EXCHANGE, rest @ ..] => Ok(Arc::new(ExchangeExec::decode(rest, self, context)?)),
            [CALLERS, rest @ ..] => self.0.decode(rest, inputs, context).df(),
            _ => datafusion::common::internal_err!("an unknown operator in an encoded plan"),
        }
    }
}
