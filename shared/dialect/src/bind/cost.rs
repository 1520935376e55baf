//! Keeps a statement from growing, as it is planned, beyond what the optimiser gets through quickly.
//!
//! A short text can stand for a huge plan: a WITH query is copied at each use, an alias or BETWEEN copies an
//! expression, and the optimiser copies a computed column into the filters above it.

use std::collections::HashMap;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use mayfly_catalog::Result;

use crate::limits::{MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_NODES, MAX_RELATIONS, too_complex};
use crate::rules::Typed;

/// The size, with the columns that it reads written out, past which a column is fenced off.
const MAX_INLINED_NODES: usize = 200;
/// Visits by DataFusion's type inference that any expression may take, besides a few for each node.
const SPARE_VISITS: usize = 50_000;

#[derive(Default)]
pub(super) struct Cost {
    pub spent: Spent,
    /// How far the binder has descended into an expression.
    pub nesting: usize,
    inlined_nodes: HashMap<String, usize>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Spent {
    pub relations: usize,
    pub nodes: usize,
}

impl Spent {
    pub(super) const RELATION: Self = Self { relations: 1, nodes: 0 };

    pub(super) fn since(self, before: Self) -> Self {
        Self { relations: self.relations - before.relations, nodes: self.nodes - before.nodes }
    }
}

impl Cost {
    pub(super) fn charge(&mut self, more: Spent) -> Result<()> {
        self.spent = Spent { relations: self.spent.relations + more.relations, nodes: self.spent.nodes + more.nodes };
        if self.spent.relations > MAX_RELATIONS {
            return Err(too_complex(format!(
                "it has more than {MAX_RELATIONS} tables and subqueries, counting each use"
            )));
        }
        if self.spent.nodes > MAX_EXPRESSION_NODES { Err(too_large()) } else { Ok(()) }
    }

    /// Checks an expression that has just been bound, and charges for it if it is a whole one.
    pub(super) fn check(&mut self, expr: &Expr) -> Result<()> {
        let size = measure(expr, false);
        if size.depth > MAX_EXPRESSION_DEPTH || size.visits > SPARE_VISITS + 16 * size.nodes {
            return Err(too_deep());
        }
        if self.nesting == 0 || size.nodes > MAX_EXPRESSION_NODES {
            self.charge(Spent { relations: 0, nodes: size.nodes })?;
        }
        Ok(())
    }

    /// Charges for a copy before it is made.
    pub(super) fn charge_copy(&mut self, value: &Typed) -> Result<()> {
        self.charge(Spent { relations: 0, nodes: measure(&value.expr, false).nodes })
    }

    /// Charges for a copy of a plan.
    pub(super) fn charge_plan(&mut self, plan: &LogicalPlan) -> Result<()> {
        let mut relations = 0;
        let _ = plan.apply_with_subqueries(|_| {
            relations += 1;
            Ok(TreeNodeRecursion::Continue)
        });
        self.charge(Spent { relations, nodes: 0 })
    }

    /// Notes a new column, and says whether copies of it would be so large that it must be fenced off.
    pub(super) fn needs_fence(&mut self, name: &str, value: &Typed) -> bool {
        let (mut own, mut inherited) = (0, 0);
        visit(&value.expr, &mut |node| match node {
            Expr::Column(column) => inherited += self.inlined_nodes.get(&column.name).unwrap_or(&0),
            _ => own += 1,
        });
        let is_large = inherited > 0 && own > 0 && own + inherited > MAX_INLINED_NODES;
        self.inlined_nodes.insert(name.to_string(), if is_large { 0 } else { own + inherited });
        is_large
    }
}

pub(super) fn too_deep() -> mayfly_catalog::Error {
    too_complex("an expression is nested too deeply")
}

fn too_large() -> mayfly_catalog::Error {
    too_complex(format!("its expressions, written out, have more than {MAX_EXPRESSION_NODES} terms"))
}

/// Calls `each` on every node, parents first.
pub(super) fn visit<'e>(expr: &'e Expr, each: &mut impl FnMut(&'e Expr)) {
    // The closure cannot fail.
    let _ = expr.apply(|node| {
        each(node);
        Ok(TreeNodeRecursion::Continue)
    });
}

struct Size {
    nodes: usize,
    depth: usize,
    visits: usize,
}

/// DataFusion finds the type and the nullability of a function's argument in one walk if that is a function too, and
/// otherwise in two. So each change between the two kinds doubles the work.
fn measure(expr: &Expr, in_function: bool) -> Size {
    let is_function = matches!(expr, Expr::ScalarFunction(_) | Expr::Cast(_));
    let mut size = Size { nodes: 1, depth: 0, visits: 1 };
    let _ = expr.apply_children(|child| {
        let child = measure(child, is_function);
        size = Size {
            nodes: size.nodes + child.nodes,
            depth: size.depth.max(child.depth),
            visits: size.visits.saturating_add(child.visits),
        };
        Ok(TreeNodeRecursion::Continue)
    });
    Size {
        depth: size.depth + 1,
        visits: size.visits.saturating_mul(if in_function && !is_function { 2 } else { 1 }),
        ..size
    }
}
