//! Whether a view has all that a part of a query needs, and how that part is then computed from the stored rows.
//!
//! The two must read the same tables. The query's conditions must imply the view's, and those that say more must read
//! only what the view has stored. So must whatever the query computes, groups by and aggregates.

use std::collections::HashMap;

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use itertools::Itertools;

use crate::block::{Block, Classes, is_plain};
use crate::definition::{Branch, Definition};
use crate::groups::{Groups, Kind};
use crate::implication::implies;
use crate::plans::{at, has, inline};

/// How many ways of pairing the uses of one table in a view with those in a query are tried.
const MAX_PAIRINGS: usize = 24;

/// A projection or a grouping of a block.
pub struct Part<'p> {
    pub node: &'p LogicalPlan,
    /// The plan of the block: the projection itself, or what is grouped.
    pub rows: &'p LogicalPlan,
    pub block: Block<'p>,
    /// The columns of `rows` that it needs.
    pub needed: Vec<Column>,
    /// If it is a grouping, and one that has states.
    pub groups: Option<Groups>,
}

/// Its expressions read the view's stored columns, by place.
pub struct Cover {
    pub conditions: Vec<Expr>,
    /// From a grouped view, the part's keys and states. From any other, its needed columns.
    pub values: Vec<Expr>,
}

/// What a view has stored, by its spelling.
struct Stock<'c> {
    classes: &'c Classes,
    places: HashMap<Expr, usize>,
    /// Keys that each stand for both 0 and -0, which a function may tell apart.
    floats: Vec<Expr>,
}

impl<'p> Part<'p> {
    pub fn of(node: &'p LogicalPlan) -> Option<Self> {
        let (rows, needed, groups) = match node {
            LogicalPlan::Projection(_) => (node, node.schema().columns(), None),
            LogicalPlan::Aggregate(aggregate) => {
                let exprs = node.expressions();
                let needed = exprs.iter().flat_map(Expr::column_refs).sorted().dedup().cloned().collect();
                (exprs.iter().all(is_plain).then_some(&*aggregate.input)?, needed, Groups::of(aggregate).ok())
            }
            _ => return None,
        };
        Some(Self { node, rows, block: Block::of(rows, &|place| place)?, needed, groups })
    }

    pub fn cover(&self, view: &Definition) -> Option<Cover> {
        let [branch] = &view.branches[..] else { return None };
        let ids = |block: &Block| block.tables.iter().map(|it| it.table().id).collect_vec();
        let (own, theirs) = (ids(&self.block), ids(&Block::of(&branch.rows, &|place| place)?));
        if !own.iter().sorted().eq(theirs.iter().sorted()) {
            return None;
        }
        // For each of the view's tables, the place of the part's that it stands for.
        let mut pairings = vec![Vec::new()];
        for id in &theirs {
            let longer = pairings.iter().cartesian_product(own.iter().positions(|other| other == id).collect_vec());
            let longer = longer.filter(|(pairing, place)| !pairing.contains(place)).take(MAX_PAIRINGS);
            pairings = longer.map(|(pairing, place)| [&pairing[..], &[place]].concat()).collect();
        }
        pairings.iter().find_map(|pairing| self.cover_by(branch, &Block::of(&branch.rows, &|place| pairing[place])?))
    }

    fn cover_by(&self, branch: &Branch, view: &Block) -> Option<Cover> {
        let (classes, own_classes) = (view.classes(), self.block.classes());
        let own = self.block.conditions.iter().filter(|condition| {
            self.block.equated(condition).is_none_or(|(left, right)| classes.first(left) != classes.first(right))
        });
        let own: Vec<Expr> = own.map(|condition| classes.spell(condition)).collect::<Option<_>>()?;
        let mut theirs = Vec::new();
        for condition in &view.conditions {
            match view.equated(condition) {
                Some((left, right)) if own_classes.first(left) == own_classes.first(right) => {}
                Some(_) => return None,
                None => theirs.push(classes.spell(condition).filter(|condition| implies(&own, condition))?),
            }
        }

        let of_view = |expr: &Expr| inline(expr, branch.rows.schema(), &view.columns).ok();
        let of_part = |expr: &Expr| inline(expr, self.rows.schema(), &self.block.columns).ok();
        let (stock, values) = match &branch.grouping {
            None => {
                let stock = Stock::new(&classes, view.columns.iter().cloned().map(Some).zip(0..))?;
                let values = self.needed.iter().map(|column| stock.compute(&of_part(&Expr::Column(column.clone()))?));
                let values = values.collect::<Option<_>>()?;
                (stock, values)
            }
            Some(grouping) => {
                let (wanted, held, places) = (self.groups.as_ref()?, &grouping.groups, grouping.places.iter().copied());
                let calls = held.states.iter().map(|state| of_view(&Expr::AggregateFunction(state.call.clone())));
                let mut stock = Stock::new(&classes, held.keys.iter().map(of_view).zip(places.clone()))?;
                let is_float = |key: &Expr| key.get_type(branch.rows.schema()).is_ok_and(|it| it.is_floating());
                let floats = held.keys.iter().zip(places.clone()).filter(|(key, _)| is_float(key));
                stock.floats.extend(floats.map(|(_, place)| at(place)));
                let states = Stock::new(&classes, calls.zip(places.skip(held.keys.len())))?;
                let keys = wanted.keys.iter().map(|key| stock.compute(&of_part(key)?));
                let states = wanted.states.iter().map(|state| {
                    let call = classes.spell(&of_part(&Expr::AggregateFunction(state.call.clone()))?)?;
                    // An extreme of what the view groups by needs no state of its own.
                    let is_bare = state.kind == Kind::Extreme && state.call.params.filter.is_none();
                    let of_keys = || stock.compute(&of_part(state.call.params.args.first()?)?);
                    let of_keys = || (is_bare && !held.keys.is_empty()).then(of_keys)?;
                    states.places.get(&call).copied().map(at).or_else(of_keys)
                });
                let values = keys.chain(states).collect::<Option<_>>()?;
                (stock, values)
            }
        };
        let further = own.iter().filter(|condition| !implies(&theirs, condition));
        Some(Cover { conditions: further.map(|condition| stock.compute(condition)).collect::<Option<_>>()?, values })
    }
}

impl<'c> Stock<'c> {
    fn new(classes: &'c Classes, stored: impl Iterator<Item = (Option<Expr>, usize)>) -> Option<Self> {
        let places = stored.map(|(expr, place)| Some((classes.spell(&expr?)?, place))).collect::<Option<_>>()?;
        Some(Self { classes, places, floats: Vec::new() })
    }

    /// The same value from the stored columns.
    fn compute(&self, expr: &Expr) -> Option<Expr> {
        let mut is_whole = true;
        let replace = |node: Expr| {
            Ok(match self.places.get(&node).filter(|_| node.as_literal().is_none()) {
                Some(place) => Transformed::new(at(*place), true, TreeNodeRecursion::Jump),
                None => {
                    is_whole &= node.try_as_col().is_none();
                    Transformed::no(node)
                }
            })
        };
        let computed = self.classes.spell(expr)?.transform_down(replace).ok()?.data;
        let tells_zeros_apart =
            |node: &Expr| matches!(node, Expr::ScalarFunction(_)) && has(node, |it| self.floats.contains(it));
        (is_whole && !has(&computed, tells_zeros_apart)).then_some(computed)
    }
}
