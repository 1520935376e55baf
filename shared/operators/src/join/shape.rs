//! What a join computes, and what follows from that for its inputs.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use mayfly_storage::{Hints, Keys, Sieve};

use crate::Expression;
use crate::prepare::repeated;

#[derive(Debug)]
pub struct Shape {
    /// What is kept of each build row.
    pub kept: Vec<Expression>,
    pub keys: Vec<Key>,
    pub nulls_are_equal: bool,
    /// What a pair with equal keys must also meet.
    pub condition: Option<(Expression, Columns)>,
    pub output: Columns,
    /// Whether the output has the pairs that match.
    pub pairs: bool,
    pub build_rows: Singles,
    pub probe_rows: Singles,
    /// The most rows of a partition.
    pub fetch: Option<usize>,
}

#[derive(Debug)]
pub struct Key {
    /// Among [`Shape::kept`].
    pub build: usize,
    pub probe: Expression,
    pub sieve: Sieve,
}

#[derive(Debug)]
pub struct Columns {
    pub schema: SchemaRef,
    pub sources: Vec<Source>,
}

#[derive(Clone, Copy, Debug)]
pub enum Source {
    /// Among [`Shape::kept`].
    Build(usize),
    Probe(usize),
    Mark,
}

/// Which rows of one side the output has without a partner.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Singles {
    None,
    Matched,
    Unmatched,
    /// All, each with a mark that says which it is.
    Marked,
}

impl Shape {
    /// `None` for NOT IN over NULLs, and for keys such as floats, which can be equal in other ways than by their bytes.
    pub fn of(join: &HashJoinExec) -> Option<Shape> {
        let (left, right) = (join.left().schema(), join.right().schema());
        (!join.null_aware && *join.partition_mode() != PartitionMode::Auto).then_some(())?;
        let mut kept: Vec<Expression> = Vec::new();
        let mut keep = |expr: Expression| {
            kept.iter().position(|other| other == &expr).unwrap_or_else(|| {
                kept.push(expr);
                kept.len() - 1
            })
        };
        let mut keys = Vec::new();
        for (build, probe) in join.on() {
            let data_type = build.data_type(&left).ok()?;
            Keys::new(&data_type).filter(|_| probe.data_type(&right).is_ok_and(|other| other == data_type))?;
            keys.push(Key { build: keep(build.clone()), probe: probe.clone(), sieve: Sieve::default() });
        }
        let (pairs, build_rows, probe_rows) = match join.join_type() {
            JoinType::Inner => (true, Singles::None, Singles::None),
            JoinType::Left => (true, Singles::Unmatched, Singles::None),
            JoinType::Right => (true, Singles::None, Singles::Unmatched),
            JoinType::Full => (true, Singles::Unmatched, Singles::Unmatched),
            JoinType::LeftSemi => (false, Singles::Matched, Singles::None),
            JoinType::LeftAnti => (false, Singles::Unmatched, Singles::None),
            JoinType::LeftMark => (false, Singles::Marked, Singles::None),
            JoinType::RightSemi => (false, Singles::None, Singles::Matched),
            JoinType::RightAnti => (false, Singles::None, Singles::Unmatched),
            JoinType::RightMark => (false, Singles::None, Singles::Marked),
        };
        let mut source = |(side, at): (JoinSide, usize)| match side {
            // The probe side's key is at hand, where the build side's would have to be fetched.
            JoinSide::Left if let (JoinType::Inner, Some(equal)) = (join.join_type(), equal_column(join, side, at)) => {
                Source::Probe(equal)
            }
            JoinSide::Left => Source::Build(keep(Arc::new(Column::new(left.field(at).name(), at)))),
            JoinSide::Right => Source::Probe(at),
            JoinSide::None => Source::Mark,
        };
        let sources = (0..join.schema().fields().len()).map(|output| source(origin(join, output))).collect();
        let condition = join.filter().map(|filter| {
            let sources = filter.column_indices().iter().map(|column| source((column.side, column.index))).collect();
            (filter.expression().clone(), Columns { schema: filter.schema().clone(), sources })
        });
        Some(Shape {
            kept,
            keys,
            nulls_are_equal: join.null_equality() == NullEquality::NullEqualsNull,
            condition,
            output: Columns { schema: join.schema(), sources },
            pairs,
            build_rows,
            probe_rows,
            fetch: join.fetch(),
        })
    }

    /// Whether a probe row that matches nothing is in the output.
    pub fn keeps_unmatched_probe_rows(&self) -> bool {
        matches!(self.probe_rows, Singles::Unmatched | Singles::Marked)
    }

    /// For the build side and the probe side.
    ///
    /// An output row is of no use if a sieve lacks its value. An input row with such a value, in that column or in
    /// a key that must equal it, has a part only in such rows. Without it a partner may be padded with NULLs, which
    /// are of no use either. So a sieve passes through a join of any type.
    pub fn hints_for_inputs(&self, join: &HashJoinExec, hints: &Hints) -> (Hints, Hints) {
        let on = |wanted: JoinSide| {
            let through = hints.through(|output| match origin(join, output) {
                (JoinSide::None, _) => None,
                (side, at) if side == wanted => Some(at),
                (side, at) => equal_column(join, side, at),
            });
            through.without_top()
        };
        let mut for_probe = on(JoinSide::Right);
        if *join.partition_mode() == PartitionMode::CollectLeft {
            self.add_sieves(join, &mut for_probe);
        }
        (on(JoinSide::Left), for_probe)
    }

    /// Adds those that its build side fills.
    pub fn add_sieves(&self, join: &HashJoinExec, for_probe: &mut Hints) {
        let own = |key: &Key| Some((repeated(&key.probe, &join.right().schema())?, key.sieve.clone()));
        for_probe.sieves.extend(self.keys.iter().filter(|_| !self.keeps_unmatched_probe_rows()).filter_map(own));
    }
}

/// The input's column that an output column comes from. A mark has no side.
fn origin(join: &HashJoinExec, output: usize) -> (JoinSide, usize) {
    let at = join.projection.as_ref().map_or(output, |projection| projection[output]);
    let [left, right] = [join.left(), join.right()].map(|input| input.schema().fields().len());
    match join.join_type() {
        JoinType::LeftMark if at == left => (JoinSide::None, 0),
        JoinType::RightMark if at == right => (JoinSide::None, 0),
        JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => (JoinSide::Right, at),
        _ if at < left => (JoinSide::Left, at),
        _ => (JoinSide::Right, at - left),
    }
}

/// The other side's column that a key must equal.
fn equal_column(join: &HashJoinExec, side: JoinSide, at: usize) -> Option<usize> {
    join.on().iter().find_map(|(left, right)| {
        let (left, right) = (left.downcast_ref::<Column>()?.index(), right.downcast_ref::<Column>()?.index());
        let (own, other) = if side == JoinSide::Left { (left, right) } else { (right, left) };
        (own == at).then_some(other)
    })
}
