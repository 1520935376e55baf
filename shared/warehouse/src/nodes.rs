//! The list of our own operators, for sending them to workers.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use mayfly_catalog::{Error, Result};
use mayfly_sources::external::ExternalExec;
use mayfly_sources::{CopyExec, UnloadExec};
use mayfly_stages::Nodes;
use mayfly_storage::{ChangeExec, ColocatedExec, FusedScanExec, IdentityExec, RegroupExec, ScanExec, WriteExec};
use serde::{Deserialize, Serialize};

use crate::passthrough::{PassthroughExec, Purpose};

pub(crate) type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(crate) struct OwnNodes;

#[derive(Serialize, Deserialize)]
enum Encoded {
    Change(Bytes),
    Colocated(Bytes),
    Copy(Bytes),
    External(ExternalExec),
    /// Its input says all that there is to say.
    FusedScan,
    Identity(Bytes),
    Passthrough(Purpose),
    Regroup(Bytes),
    Scan(Bytes),
    Unload(Bytes),
    Write(Bytes),
}

/// The scan of a stored table that `node` does, if any.
pub(crate) fn scan_of(node: &Plan) -> Option<&ScanExec> {
    node.downcast_ref()
}

/// The files that `node` is sure to scan, and those that it has pruned.
pub(crate) fn files_of(node: &Plan) -> (u64, u64) {
    scan_of(node).map(ScanExec::files).or_else(|| node.downcast_ref().map(ExternalExec::files)).unwrap_or_default()
}

/// What all of a plan's scans read, after pruning.
pub(crate) fn input_bytes(plan: &Plan) -> u64 {
    OwnNodes.bytes(plan) + plan.children().into_iter().map(input_bytes).sum::<u64>()
}

impl Nodes for OwnNodes {
    fn owns(&self, node: &Plan) -> bool {
        scan_of(node).is_some()
            || node.is::<ChangeExec>()
            || node.is::<ColocatedExec>()
            || node.is::<CopyExec>()
            || node.is::<ExternalExec>()
            || node.is::<FusedScanExec>()
            || node.is::<IdentityExec>()
            || node.is::<PassthroughExec>()
            || node.is::<RegroupExec>()
            || node.is::<UnloadExec>()
            || node.is::<WriteExec>()
    }

    fn encode(&self, node: &Plan) -> Result<Vec<u8>> {
        let encoded = if let Some(copy) = node.downcast_ref::<CopyExec>() {
            Encoded::Copy(copy.encode()?.into())
        } else if let Some(change) = node.downcast_ref::<ChangeExec>() {
            Encoded::Change(change.encode()?.into())
        } else if let Some(colocated) = node.downcast_ref::<ColocatedExec>() {
            Encoded::Colocated(colocated.encode()?.into())
        } else if let Some(regroup) = node.downcast_ref::<RegroupExec>() {
            Encoded::Regroup(regroup.encode()?.into())
        } else if let Some(scan) = node.downcast_ref::<ScanExec>() {
            Encoded::Scan(scan.encode()?.into())
        } else if let Some(external) = node.downcast_ref::<ExternalExec>() {
            Encoded::External(external.clone())
        } else if node.is::<FusedScanExec>() {
            Encoded::FusedScan
        } else if let Some(identity) = node.downcast_ref::<IdentityExec>() {
            Encoded::Identity(identity.encode()?.into())
        } else if let Some(passthrough) = node.downcast_ref::<PassthroughExec>() {
            Encoded::Passthrough(passthrough.purpose)
        } else if let Some(unload) = node.downcast_ref::<UnloadExec>() {
            Encoded::Unload(unload.encode()?.into())
        } else if let Some(write) = node.downcast_ref::<WriteExec>() {
            Encoded::Write(write.encode()?.into())
        } else {
            return Err(Error::unsupported(format!("sending {} to a worker", node.name())));
        };
        mayfly_catalog::encode(&encoded).map(Vec::from)
    }

    fn decode(&self, bytes: &[u8], inputs: &[Plan], _context: &TaskContext) -> Result<Plan> {
        Ok(match mayfly_catalog::decode(bytes)? {
            Encoded::Change(bytes) => Arc::new(ChangeExec::decode(&bytes, inputs[0].clone())?),
            Encoded::Colocated(bytes) => Arc::new(ColocatedExec::decode(&bytes, inputs[0].clone())?),
            Encoded::Copy(bytes) => Arc::new(CopyExec::decode(&bytes)?),
            Encoded::External(external) => Arc::new(external),
            Encoded::FusedScan => FusedScanExec::over(inputs[0].clone()),
            Encoded::Identity(bytes) => Arc::new(IdentityExec::decode(&bytes, inputs[0].clone())?),
            Encoded::Passthrough(purpose) => Arc::new(PassthroughExec::new(purpose, inputs[0].clone())),
            Encoded::Regroup(bytes) => Arc::new(RegroupExec::decode(&bytes, inputs[0].clone())?),
            Encoded::Scan(bytes) => Arc::new(ScanExec::decode(&bytes)?),
            Encoded::Unload(bytes) => Arc::new(UnloadExec::decode(&bytes, inputs[0].clone())?),
            Encoded::Write(bytes) => Arc::new(WriteExec::decode(&bytes, inputs[0].clone())?),
        })
    }

    fn only(&self, node: Plan, partitions: Range<usize>) -> Plan {
        if let Some(copy) = node.downcast_ref::<CopyExec>() {
            Arc::new(copy.only(partitions))
        } else if let Some(scan) = node.downcast_ref::<ScanExec>() {
            Arc::new(scan.only(partitions))
        } else if let Some(external) = node.downcast_ref::<ExternalExec>() {
            Arc::new(external.only(partitions))
        } else {
            node
        }
    }

    fn dealt(&self, leaf: &Plan, partitions: usize) -> Option<Plan> {
        if let Some(copy) = leaf.downcast_ref::<CopyExec>() {
            Some(Arc::new(copy.dealt(partitions)?))
        } else if let Some(external) = leaf.downcast_ref::<ExternalExec>() {
            Some(Arc::new(external.dealt(partitions)?))
        } else {
            Some(Arc::new(scan_of(leaf)?.dealt(partitions)?))
        }
    }

    fn affinity(&self, leaf: &Plan) -> Option<u64> {
        scan_of(leaf)?.affinity()
    }

    fn passes_rows(&self, node: &Plan) -> bool {
        node.is::<ColocatedExec>()
            || node.is::<FusedScanExec>()
            || node.downcast_ref().is_some_and(|it: &PassthroughExec| it.purpose != Purpose::Secured)
    }

    fn is_numbered(&self, node: &Plan) -> bool {
        node.is::<UnloadExec>()
    }

    fn bytes(&self, node: &Plan) -> u64 {
        let outside =
            || node.downcast_ref().map(CopyExec::bytes).or_else(|| node.downcast_ref().map(ExternalExec::bytes));
        scan_of(node).map(ScanExec::bytes).or_else(outside).unwrap_or(0)
    }
}
