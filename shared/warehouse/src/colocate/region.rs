//! The parts of a plan that give the right rows when their scans are dealt by bucket.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::JoinType;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use itertools::Itertools;
use mayfly_stages::goes_by_rows_of;
use mayfly_storage::{ColocatedExec, ScanExec};

use crate::nodes::{Plan, input_bytes, scan_of};

/// Operators that only move rows between partitions.
const MOVING: &[&str] = &["CoalescePartitionsExec", "RepartitionExec"];
/// Operators whose rows are their input's. That of a fused scan is the plan that it stands for.
const PASSING: &[&str] = &["CooperativeExec", "FusedScan", "HeldInMemory", "Joined", "Paced", "Unsorted"];
/// To give every task a build side of this size costs less than to share files between them.
const TINY_BUILD_BYTES: u64 = 1 << 20;

/// An operator with all that is beneath it. Once placed, each partition has every one of its rows whose key hashes to
/// that partition. If it has strays, it may also have other partitions' rows, or parts of them.
pub(super) struct Region<'a> {
    node: &'a Plan,
    role: Role,
    /// `None` for a shared build side, which is no part of it.
    inputs: Vec<Option<Region<'a>>>,
    /// The output columns whose values have the key's hash.
    keys: Vec<usize>,
    case_insensitive: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Scan,
    /// It is left out.
    Moves,
    /// It makes nothing of a stray but strays.
    Passes,
    /// It needs the rows of each key together, and no strays.
    Keyed,
}

impl<'a> Region<'a> {
    /// `None` unless `plan` needs equal keys together, and would get them.
    pub fn rooted_at(plan: &'a Plan) -> Option<Self> {
        let may_be_keyed = plan.is::<HashJoinExec>() || plan.is::<AggregateExec>() || plan.name().contains("Window");
        may_be_keyed.then(|| Self::of(plan))?.filter(|region| region.role == Role::Keyed)
    }

    /// What each of so many partitions would read.
    pub fn bytes(&self, count: usize) -> Vec<u64> {
        let mut bytes = vec![0; count];
        self.scans().into_iter().for_each(|(scan, key)| scan.add_bytes_by_bucket(key, &mut bytes));
        bytes
    }

    /// The plan in `count` partitions. `other` gives what is to stand for a shared build side.
    pub fn placed(&self, count: usize, other: &dyn Fn(&Plan) -> Result<Plan>) -> Result<Plan> {
        if let Some((scan, key)) = self.scan() {
            return Ok(Arc::new(scan.by_bucket(key, count)));
        }
        let place = |(input, plan): (&Option<Self>, &Plan)| match input {
            Some(input) if self.role != Role::Passes => input.placed_without_strays(count, other),
            Some(input) => input.placed(count, other),
            None => other(plan),
        };
        let mut inputs: Vec<Plan> = self.inputs.iter().zip(self.node.children()).map(place).try_collect()?;
        match (self.role, self.node.downcast_ref::<HashJoinExec>()) {
            (Role::Moves, _) => Ok(inputs.swap_remove(0)),
            (Role::Keyed, Some(join)) => {
                let builder = join.builder().with_partition_mode(PartitionMode::Partitioned).recompute_properties();
                builder.with_new_children(inputs)?.build_exec()
            }
            _ => replace_children_if_necessary(self.node.clone(), inputs),
        }
    }

    fn placed_without_strays(&self, count: usize, other: &dyn Fn(&Plan) -> Result<Plan>) -> Result<Plan> {
        let plan = self.placed(count, other)?;
        let Some((scan, key)) = self.source_of_strays() else { return Ok(plan) };
        Ok(ColocatedExec::over(plan, self.keys[0], self.case_insensitive, scan.straddles(key, count)))
    }

    fn source_of_strays(&self) -> Option<(&'a ScanExec, &'a mayfly_catalog::Column)> {
        match self.role {
            Role::Scan => self.scan(),
            Role::Passes => self.inputs.iter().flatten().find_map(Self::source_of_strays),
            Role::Moves | Role::Keyed => None,
        }
    }

    fn scan(&self) -> Option<(&'a ScanExec, &'a mayfly_catalog::Column)> {
        let scan = scan_of(self.node)?;
        Some((scan, scan.distribution_key()?.1))
    }

    fn scans(&self) -> Vec<(&'a ScanExec, &'a mayfly_catalog::Column)> {
        self.scan().into_iter().chain(self.inputs.iter().flatten().flat_map(Self::scans)).collect()
    }

    fn of(node: &'a Plan) -> Option<Self> {
        if let Some(scan) = scan_of(node) {
            let (at, key) = scan.distribution_key()?;
            let case_insensitive = key.case_insensitive;
            return Some(Self { node, role: Role::Scan, inputs: Vec::new(), keys: vec![at], case_insensitive });
        }
        // Strays would count against a limit.
        if node.fetch().is_some() {
            return None;
        }
        if let Some(join) = node.downcast_ref::<HashJoinExec>() {
            return Self::of_join(node, join);
        }
        let [input] = node.children()[..] else { return None };
        let input = Self::of(input).filter(|input| !input.keys.is_empty())?;
        let bounded = node.downcast_ref().map(BoundedWindowAggExec::window_expr);
        let (role, keys) = if MOVING.contains(&node.name()) {
            (Role::Moves, input.keys.clone())
        } else if PASSING.contains(&node.name()) || node.downcast_ref().is_some_and(SortExec::preserve_partitioning) {
            (Role::Passes, input.keys.clone())
        } else if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
            (Role::Passes, projection.expr().iter().positions(|output| input.has_keys_hash(&*output.expr)).collect())
        } else if let Some(filter) = node.downcast_ref::<FilterExec>() {
            (Role::Passes, projected(input.keys.clone(), filter.projection().as_deref()))
        } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
            let groups = aggregate.group_expr();
            let keys = groups.expr().iter().positions(|(group, _)| input.has_keys_hash(&**group)).collect_vec();
            let role = if *aggregate.mode() == AggregateMode::Partial { Role::Passes } else { Role::Keyed };
            let has_limit = role == Role::Passes && aggregate.limit_options().is_some();
            (!keys.is_empty() && !groups.has_grouping_set() && !has_limit).then_some((role, keys))?
        } else {
            let mut calls = bounded.or(node.downcast_ref().map(WindowAggExec::window_expr))?.iter();
            let is_by_key = calls.all(|call| call.partition_by().iter().any(|part| input.has_keys_hash(&**part)));
            is_by_key.then(|| (Role::Keyed, input.keys.clone()))?
        };
        Some(Self { node, role, keys, case_insensitive: input.case_insensitive, inputs: vec![Some(input)] })
    }

    fn of_join(node: &'a Plan, join: &'a HashJoinExec) -> Option<Self> {
        let probe = Self::of(&join.right).filter(|_| !join.null_aware)?;
        let is_shared = join.mode == PartitionMode::CollectLeft && goes_by_rows_of(join.join_type, 1);
        let on_key =
            join.on.iter().filter(|(_, right)| probe.has_keys_hash(&**right)).map(|(left, _)| left).collect_vec();
        let build = (!is_shared || input_bytes(&join.left) > TINY_BUILD_BYTES).then(|| Self::of(&join.left)).flatten();
        let build = build.filter(|build| {
            build.case_insensitive == probe.case_insensitive && on_key.iter().any(|left| build.has_keys_hash(&***left))
        });
        let (role, of_build) = match &build {
            Some(build) => (Role::Keyed, build.keys.clone()),
            None if is_shared => {
                (Role::Passes, on_key.iter().filter_map(|it| it.downcast_ref().map(Column::index)).collect())
            }
            None => return None,
        };
        // A side that is padded with NULL has those in every partition.
        let after_build = || probe.keys.iter().map(|at| at + join.left.schema().fields().len());
        let keys = match join.join_type {
            JoinType::Inner => of_build.into_iter().chain(after_build()).collect(),
            JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => of_build,
            JoinType::Right => after_build().collect(),
            JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => probe.keys.clone(),
            JoinType::Full => Vec::new(),
        };
        let (keys, case_insensitive) = (projected(keys, join.projection.as_deref()), probe.case_insensitive);
        Some(Self { node, role, inputs: vec![build, Some(probe)], keys, case_insensitive })
    }

    /// Whether an expression over its output always has the same hash as the key.
    fn has_keys_hash(&self, expression: &dyn PhysicalExpr) -> bool {
        if let Some(cast) = expression.downcast_ref::<CastExpr>() {
            let from = cast.expr().data_type(&self.node.schema());
            let is_exact = from.is_ok_and(|from| keeps_value(&from, cast.cast_type())) && !cast.cast_options().safe;
            is_exact && self.has_keys_hash(&**cast.expr())
        } else if let Some(call) = expression.downcast_ref::<ScalarFunctionExpr>() {
            (call.name() == "trim_blanks" || call.name() == "fold_case" && self.case_insensitive)
                && self.has_keys_hash(&*call.args()[0])
        } else {
            expression.downcast_ref::<Column>().is_some_and(|column| self.keys.contains(&column.index()))
        }
    }
}

/// The places of `columns` among those that are `kept`.
fn projected(columns: Vec<usize>, kept: Option<&[usize]>) -> Vec<usize> {
    kept.map_or(columns.clone(), |kept| kept.iter().positions(|at| columns.contains(at)).collect())
}

/// Whether a cast gives the same number, unless it fails.
fn keeps_value(from: &DataType, to: &DataType) -> bool {
    let scale = |data_type: &DataType| match data_type {
        DataType::Int16 | DataType::Int32 | DataType::Int64 => Some(0),
        DataType::Decimal128(_, scale) => Some(*scale),
        _ => None,
    };
    scale(from).zip(scale(to)).is_some_and(|(from, to)| from <= to)
        || (from, to) == (&DataType::Float32, &DataType::Float64)
}
