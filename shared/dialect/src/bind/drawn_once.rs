//! A random argument of a user's function has one value in each row, however often the body names it. The binder marks
//! such an argument, and this computes it in a projection beneath the node that has the copies.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use itertools::Itertools;
use mayfly_catalog::Error;

use super::cost::visit;
use super::{Binder, column};
use crate::IntoDataFusion;
use crate::functions::keys::OPAQUE;
use crate::rules::Typed;

/// `number` tells the copies of this argument from other arguments that are written alike.
pub(super) fn marked(value: Typed, number: i32) -> Typed {
    value.with_expr(OPAQUE.apply([value.clone(), Typed::integer(number)], value.sql_type).expr)
}

impl Binder<'_> {
    pub(super) fn draw_once(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let drawn = plan.transform_up_with_subqueries(|mut node| {
            if marks(&node)?.iter().all_unique() {
                return Ok(Transformed::no(node));
            }
            let columns = node.schema().columns().into_iter().map(Expr::Column).collect();
            while let Some(innermost) = marks(&node)?.pop() {
                node = self.draw_beneath(node, innermost)?;
            }
            Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(node))?)))
        });
        Ok(drawn?.data)
    }

    fn draw_beneath(&mut self, node: LogicalPlan, mark: Expr) -> Result<LogicalPlan> {
        if node.inputs().len() != 1 {
            return Err(Error::unsupported("a random argument of a function in the condition of a join")).df();
        }
        let (name, names) = (self.fresh("drawn"), NamePreserver::new(&node));
        let node = node.map_expressions(|expr| {
            let own = names.save(&expr);
            let replace = |part| Ok(if part == mark { Transformed::yes(column(&name)) } else { Transformed::no(part) });
            Ok(expr.transform_down(replace)?.update_data(|expr| own.restore(expr)))
        })?;
        let node = node.data.map_children(|input| {
            let exprs = input.schema().columns().into_iter().map(Expr::Column).chain([mark.clone().alias(&name)]);
            Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(exprs.collect(), Arc::new(input))?)))
        })?;
        node.data.recompute_schema()
    }
}

/// Each comes before those inside it.
fn marks(node: &LogicalPlan) -> Result<Vec<Expr>> {
    let is_mark =
        |part: &Expr| matches!(part, Expr::ScalarFunction(call) if call.name() == OPAQUE.name && call.args.len() == 2);
    let mut found = Vec::new();
    node.apply_expressions(|expr| {
        visit(expr, &mut |part| found.extend((is_mark(part) && part.is_volatile()).then(|| part.clone())));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}
