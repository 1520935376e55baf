//! The cheapest order of a graph's joins.
//!
//! Work is counted in rows that a scan passes on. A build side is paid for in full. A probe side gets the build side's
//! keys as a sieve, and so costs only the share of its work that belongs to the rows which match.

use std::collections::HashMap;

use datafusion::common::{DFSchema, JoinType};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use itertools::Itertools;

use crate::estimate::Estimate;
use crate::graph::{Attachment, Graph, Set};
use crate::selectivity::share;

/// Up to this many inputs every order is weighed, in time that triples with each. More are joined greedily.
const MAX_WEIGHED_INPUTS: usize = 10;
/// What it costs to keep a row in memory, besides its bytes.
const WORK_PER_BUILD_ROW: f64 = 3.0;
const BYTES_PER_WORK: f64 = 24.0;
/// The share of a probe side's work that no sieve saves.
const LEAST_SHARE: f64 = 0.02;
/// An anti join seldom leaves as little as its keys alone suggest.
const LEAST_UNMATCHED_SHARE: f64 = 0.2;

/// The conditions of a graph, by the inputs that they need, and what each keeps.
pub struct Model<'g> {
    pub graph: &'g Graph,
    estimates: &'g [Estimate],
    /// Values that are all equal, each of another input.
    pub classes: Vec<Vec<Member>>,
    pub conditions: Vec<Condition>,
    /// For each input that is attached.
    ties: Vec<Option<Tie>>,
    /// The pairs of inputs that share classes, with those; pairs that share more come first.
    edges: Vec<(usize, usize, Vec<usize>)>,
    /// For each input, the inputs that some condition joins it with.
    neighbours: Vec<Set>,
    /// For each input, the bytes of a row that the output needs.
    widths: Vec<f64>,
    rows: HashMap<Set, f64>,
}

pub struct Member {
    pub value: Expr,
    pub input: usize,
    pub distinct: f64,
}

pub struct Condition {
    pub expr: Expr,
    pub needs: Set,
    /// For an equality, what each side reads.
    pub sides: Option<(Set, Set)>,
    share: f64,
}

struct Tie {
    needs: Set,
    /// The output's rows for each on the left.
    factor: f64,
    /// The different keys of the attached input.
    keys: f64,
}

/// The best way found to join a set of inputs.
#[derive(Clone, Copy)]
pub struct Way {
    /// The build side and the probe side, unless it is one input.
    pub sides: Option<(Set, Set)>,
    pub rows: f64,
    fixed: f64,
    /// The work that a sieve would cut down.
    pub work: f64,
}

impl Way {
    fn cost(&self) -> f64 {
        self.fixed + self.work
    }
}

impl<'g> Model<'g> {
    /// `all` and `schema` have the columns of all the inputs, in order.
    pub fn new(graph: &'g Graph, estimates: &'g [Estimate], all: &Estimate, schema: &DFSchema) -> Model<'g> {
        let count = estimates.len();
        let mut widths = vec![0.0; count];
        for column in graph.output.iter().flat_map(Expr::column_refs).unique().cloned().map(Expr::Column) {
            inputs_of(graph.read_by(&column)).for_each(|input| widths[input] += all.values(&column, schema, 0.0).bytes);
        }
        let (classes, conditions, ties, edges, rows) = Default::default();
        let mut model =
            Model { graph, estimates, classes, conditions, ties, edges, neighbours: vec![0; count], widths, rows };
        let distinct = |value: &Expr| all.values(value, schema, 0.0).distinct;
        let mut conditions = graph.conditions.clone();
        for (left, right) in &graph.equalities {
            if model.equate(left, right, distinct).is_none() {
                conditions.push(left.clone().eq(right.clone()));
            }
        }
        for expr in conditions {
            let sides = match &expr {
                Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right })
                    if graph.equalities.iter().any(|(a, b)| (a, b) == (&**left, &**right)) =>
                {
                    Some((graph.read_by(left), graph.read_by(right)))
                }
                _ => None,
            };
            // One that reads no input waits for all.
            let needs = Some(graph.read_by(&expr)).filter(|needs| *needs != 0).unwrap_or((1 << count) - 1);
            inputs_of(needs).for_each(|input| model.neighbours[input] |= needs);
            model.conditions.push(Condition { share: share(&mut all.clone(), &expr, schema), expr, needs, sides });
        }
        for [a, b] in (0..count).array_combinations() {
            let has = |class: &[Member], input| class.iter().any(|member| member.input == input);
            let shared = model.classes.iter().positions(|class| has(class, a) && has(class, b)).collect_vec();
            if !shared.is_empty() {
                (model.neighbours[a], model.neighbours[b]) =
                    (model.neighbours[a] | 1 << b, model.neighbours[b] | 1 << a);
                model.edges.push((a, b, shared));
            }
        }
        model.edges.sort_by_key(|(_, _, shared)| std::cmp::Reverse(shared.len()));
        let tie = |(input, attachment): (usize, Option<&Attachment>)| Some(model.tie(input, attachment?, distinct));
        model.ties = graph.inputs.iter().map(|input| input.attachment.as_ref()).enumerate().map(tie).collect();
        model
    }

    /// The way for all the inputs, and for each side of every way that it takes.
    pub fn solve(&mut self) -> HashMap<Set, Way> {
        let single = |(input, own): (usize, &Estimate)| {
            (1 << input, Way { sides: None, rows: own.rows, fixed: 0.0, work: own.work })
        };
        let mut ways: HashMap<Set, Way> = self.estimates.iter().enumerate().map(single).collect();
        let all: Set = (1 << self.estimates.len()) - 1;
        if self.estimates.len() <= MAX_WEIGHED_INPUTS {
            let mut best: Vec<Option<Way>> = (0..=all).map(|set| ways.get(&set).copied()).collect();
            for set in (1..=all).filter(|set| !set.is_power_of_two()) {
                let parts = std::iter::successors(Some(set), |part| (*part > 0).then(|| (part - 1) & set));
                for build in parts.filter(|part| *part != set && *part != 0) {
                    if let (Some(a), Some(b)) = (best[build as usize], best[(set ^ build) as usize])
                        && let Some(way) = self.join((build, &a), (set ^ build, &b), false)
                        && best[set as usize].is_none_or(|known| way.cost() < known.cost())
                    {
                        best[set as usize] = Some(way);
                    }
                }
            }
            if best[all as usize].is_some() {
                return (0..).zip(best).filter_map(|(set, way)| Some((set, way?))).collect();
            }
        }
        let mut sets: Vec<Set> = (0..self.estimates.len()).map(|input| 1 << input).collect();
        while let Some((way, (build, probe))) = [false, true]
            .into_iter()
            .find_map(|crosses| self.best_step(&sets, &ways, crosses))
            .and_then(|way| Some((way, way.sides?)))
        {
            ways.insert(build | probe, way);
            sets.retain(|set| set & (build | probe) == 0);
            sets.push(build | probe);
        }
        ways
    }

    /// The join of two of `sets` that gives the fewest rows.
    fn best_step(&mut self, sets: &[Set], ways: &HashMap<Set, Way>, crosses: bool) -> Option<Way> {
        let pairs = sets.iter().copied().cartesian_product(sets.iter().copied()).filter(|(a, b)| a != b);
        let joins = pairs.filter_map(|(a, b)| self.join((a, &ways[&a]), (b, &ways[&b]), crosses));
        joins.min_by(|a, b| a.rows.total_cmp(&b.rows).then(a.cost().total_cmp(&b.cost())))
    }

    /// `None` if the two cannot be joined yet, or only by a cross product and that is not allowed.
    fn join(&mut self, (build, a): (Set, &Way), (probe, b): (Set, &Way), crosses: bool) -> Option<Way> {
        let rows = |model: &mut Self| model.rows_of(build | probe);
        let (rows, matching, has_keys) = match (self.tie_of(build), self.tie_of(probe)) {
            (None, None) => {
                (crosses || inputs_of(build).any(|input| self.neighbours[input] & probe != 0)).then_some(())?;
                let rows = rows(self);
                (rows, rows / b.rows, self.has_keys(build, probe))
            }
            (Some((tie, attachment)), None) if tie.needs & !probe == 0 && !attachment.null_aware => {
                let matching = if attachment.join_type == JoinType::LeftSemi { tie.factor } else { 1.0 };
                let has_keys = !attachment.on.is_empty();
                (rows(self), matching, has_keys)
            }
            (None, Some((tie, attachment))) if tie.needs & !build == 0 => {
                let (matching, has_keys) = (a.rows / tie.keys, !attachment.on.is_empty());
                (rows(self), matching, has_keys)
            }
            _ => return None,
        };
        let width = |set| inputs_of(set).map(|input| self.widths[input]).sum::<f64>() / BYTES_PER_WORK;
        let matching = if has_keys { matching.clamp(LEAST_SHARE, 1.0) } else { 1.0 };
        let tried = if has_keys { b.rows * matching } else { a.rows * b.rows };
        Some(Way {
            sides: Some((build, probe)),
            rows,
            fixed: a.cost() + b.fixed + a.rows * (WORK_PER_BUILD_ROW + width(build)),
            work: b.work * matching + tried + rows * width(build | probe),
        })
    }

    /// Of a set that is one attached input.
    pub fn attachment_of(&self, set: Set) -> Option<&'g Attachment> {
        self.graph.inputs[set.trailing_zeros() as usize].attachment.as_ref().filter(|_| set.is_power_of_two())
    }

    fn tie_of(&self, set: Set) -> Option<(&Tie, &'g Attachment)> {
        self.ties[set.trailing_zeros() as usize].as_ref().zip(self.attachment_of(set))
    }

    fn has_keys(&self, a: Set, b: Set) -> bool {
        self.edges.iter().any(|(one, other, _)| is_split((1 << one, 1 << other), a, b))
            || self.conditions.iter().filter_map(|condition| condition.sides).any(|sides| is_split(sides, a, b))
    }

    /// It is the same whatever the order of the joins.
    fn rows_of(&mut self, set: Set) -> f64 {
        if let Some(rows) = self.rows.get(&set) {
            return *rows;
        }
        let own = |input: usize| self.ties[input].as_ref().map_or(self.estimates[input].rows, |tie| tie.factor);
        let mut rows: f64 = inputs_of(set).map(own).product();
        rows *= self.conditions.iter().filter(|it| it.needs & !set == 0).map(|it| it.share).product::<f64>();
        // For each class, the sets of inputs in which it is already equal, and the values that they have in common.
        let mut equal: Vec<Vec<(Set, f64)>> =
            self.classes.iter().map(|class| class.iter().map(|it| (1 << it.input, it.distinct)).collect()).collect();
        for (a, b, shared) in self.edges.iter().filter(|(a, b, _)| set >> a & set >> b & 1 == 1) {
            let (mut product, mut greatest) = (1.0, 1f64);
            for &class in shared {
                let parts = &mut equal[class];
                let [one, other] = [a, b].map(|input| parts.iter().position(|(inputs, _)| inputs >> input & 1 == 1));
                if let Some((one, other)) = one.zip(other).filter(|(one, other)| one != other) {
                    let most = parts[one].1.max(parts[other].1);
                    parts[one] = (parts[one].0 | parts[other].0, parts[one].1.min(parts[other].1));
                    parts.swap_remove(other);
                    (product, greatest) = (product * most, greatest.max(most));
                }
            }
            // Several keys together are most often the key of the smaller table.
            rows /= product.min(greatest.max(self.estimates[*a].unfiltered.min(self.estimates[*b].unfiltered)));
        }
        *self.rows.entry(set).or_insert(rows.clamp(1.0, f64::MAX.sqrt()))
    }

    /// Puts two values in one class. `None` unless each is of one input, which is not attached and has no other there.
    fn equate(&mut self, left: &Expr, right: &Expr, distinct: impl Fn(&Expr) -> f64) -> Option<()> {
        let mut places = [0; 2];
        for (place, value) in places.iter_mut().zip([left, right]) {
            let read = self.graph.read_by(value);
            (read.is_power_of_two() && self.attachment_of(read).is_none()).then_some(())?;
            *place =
                self.classes.iter().position(|class| class.iter().any(|it| it.value == *value)).unwrap_or_else(|| {
                    let input = read.trailing_zeros() as usize;
                    self.classes.push(vec![Member { value: value.clone(), input, distinct: distinct(value) }]);
                    self.classes.len() - 1
                });
        }
        let [one, other] = places;
        if one != other {
            self.classes[one]
                .iter()
                .chain(&self.classes[other])
                .map(|member| member.input)
                .all_unique()
                .then_some(())?;
            let members = std::mem::take(&mut self.classes[other]);
            self.classes[one].extend(members);
        }
        Some(())
    }

    fn tie(&self, input: usize, attachment: &Attachment, distinct: impl Fn(&Expr) -> f64) -> Tie {
        let exprs = attachment.on.iter().map(|(left, _)| left).chain(&attachment.filter);
        let read = exprs.fold(0, |read, expr| read | self.graph.read_by(expr)) & !(1 << input);
        let (needs, rows) = (if read == 0 { attachment.left } else { read }, self.estimates[input].rows);
        let most = inputs_of(needs).map(|input| self.estimates[input].rows).fold(1.0, f64::max);
        let left_keys = attachment.on.iter().map(|(left, _)| distinct(left)).product::<f64>().min(most);
        let keys = attachment.on.iter().map(|(_, right)| distinct(right)).product::<f64>().min(rows);
        let matched = (keys / left_keys).min(1.0) * if attachment.filter.is_some() { 0.75 } else { 1.0 };
        let factor = match attachment.join_type {
            JoinType::LeftSemi => matched,
            JoinType::LeftAnti => (1.0 - matched).max(LEAST_UNMATCHED_SHARE),
            _ => (rows / keys.max(left_keys)).max(1.0),
        };
        Tie { needs, factor, keys }
    }
}

/// Whether one side of an equality reads only from `a`, and the other only from `b`.
pub fn is_split((left, right): (Set, Set), a: Set, b: Set) -> bool {
    left != 0 && right != 0 && (left & !a == 0 && right & !b == 0 || left & !b == 0 && right & !a == 0)
}

pub fn inputs_of(set: Set) -> impl Iterator<Item = usize> {
    (0..(Set::BITS - set.leading_zeros()) as usize).filter(move |input| set >> input & 1 == 1)
}
