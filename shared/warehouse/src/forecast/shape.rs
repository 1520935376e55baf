//! A statement's shape: its bound plan without its constants. It knows tables by name, so it outlasts their rebuilding.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::discriminant;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use mayfly_storage::StoredTable;

pub(crate) fn shape_of(plan: &LogicalPlan) -> Result<u64> {
    let mut hasher = DefaultHasher::new();
    plan.apply_with_subqueries(|node| {
        discriminant(node).hash(&mut hasher);
        match node {
            LogicalPlan::Values(_) => return Ok(TreeNodeRecursion::Continue),
            LogicalPlan::TableScan(scan) => StoredTable::of(scan).map(|it| it.table().full_name()).hash(&mut hasher),
            LogicalPlan::Join(join) => join.join_type.hash(&mut hasher),
            _ => {}
        }
        node.apply_expressions(|expr| note(expr, &mut hasher))
    })?;
    Ok(hasher.finish())
}

fn note(expr: &Expr, hasher: &mut DefaultHasher) -> Result<TreeNodeRecursion> {
    expr.apply(|node| {
        discriminant(node).hash(hasher);
        match node {
            // A computed column may have constants in its name.
            Expr::Column(column) => column.relation.as_ref().map(|_| &column.name).hash(hasher),
            Expr::BinaryExpr(binary) => binary.op.hash(hasher),
            Expr::ScalarFunction(call) => call.name().hash(hasher),
            Expr::AggregateFunction(call) => (call.func.name(), call.params.distinct).hash(hasher),
            Expr::InList(list) => return note(&list.expr, hasher).map(|_| TreeNodeRecursion::Jump),
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })
}
