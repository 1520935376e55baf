//! OVER clauses, and the plan nodes that compute window functions.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, LogicalPlan, SortExpr, Window, WindowFrame, WindowFrameBound, WindowFrameUnits, cast,
};
use datafusion::sql::sqlparser::ast::{self, NamedWindowExpr, WindowType};
use mayfly_catalog::{Error, Result, SqlState, SqlType};

use super::scope::Scope;
use super::{Binder, Rows, column, refuse};
use crate::IntoSql;
use crate::aggregates::{Order, Over};
use crate::error::syntax;
use crate::names::fold;
use crate::rules::Typed;
use crate::rules::shields::separate_lists;

impl Binder<'_> {
    pub(super) fn window(&mut self, window: &WindowType, scope: &Scope) -> Result<Over> {
        let spec = match window {
            WindowType::WindowSpec(spec) => spec,
            WindowType::NamedWindow(name) => match scope.windows.iter().find(|window| fold(&window.0) == fold(name)) {
                Some(ast::NamedWindowDefinition(_, NamedWindowExpr::WindowSpec(spec))) => spec,
                _ => {
                    return Err(Error::new(
                        SqlState::UNDEFINED_OBJECT,
                        format!("window \"{}\" does not exist", fold(name)),
                    ));
                }
            },
        };
        refuse(&[(spec.window_name.is_some(), "a window that extends another")])?;
        // A named window cannot use one, least of all itself.
        let scope = &Scope { windows: &[], ..*scope };
        let mut partition: Vec<Expr> =
            self.exprs(&spec.partition_by, scope)?.into_iter().map(Typed::strict_key).collect();
        let mut orders = self.orders(&spec.order_by, scope)?;
        orders.retain(|order| order.value.constant().is_none());
        partition.retain(|key| key.as_literal().is_none());
        // Without offsets the two mean the same, and DataFusion has no ranges of times or bytes.
        let peers = orders.first().map(|first| match first.value.sql_type {
            SqlType::Time | SqlType::TimeTz | SqlType::Varbyte(_) | SqlType::Super => WindowFrameUnits::Groups,
            _ => WindowFrameUnits::Range,
        });
        let running = ast::WindowFrame::default();
        let frame = self.frame(spec.window_frame.as_ref().unwrap_or(&running), peers)?;
        Ok(Over { partition, order: orders.into_iter().map(Order::sort).collect(), frame })
    }

    /// Computes the window functions in `exprs`, and leaves references to the results in their place.
    pub(super) fn compute_windows(&mut self, mut rows: Rows, exprs: &mut [&mut Expr]) -> Result<Rows> {
        rows = self.hoist_subqueries(rows, exprs, &|node| matches!(node, Expr::WindowFunction(_)))?;
        let mut calls: Vec<(Expr, String)> = Vec::new();
        for expr in exprs {
            let replaced = std::mem::take(*expr).transform(|node| {
                let Expr::WindowFunction(call) = &node else { return Ok(Transformed::no(node)) };
                let known = calls.iter().position(|(other, _)| *other == node).unwrap_or_else(|| {
                    calls.push((node.clone(), self.fresh(call.fun.name())));
                    calls.len() - 1
                });
                Ok(Transformed::yes(column(&calls[known].1)))
            });
            **expr = replaced.sql()?.data;
        }
        // One node computes the functions that need the same order.
        let keys = |call: &Expr| match call {
            Expr::WindowFunction(call) => Some((call.params.partition_by.clone(), call.params.order_by.clone())),
            _ => None,
        };
        while let Some(wanted) = calls.first().map(|(call, _)| keys(call)) {
            let alike = calls
                .extract_if(.., |(call, _)| keys(call) == wanted)
                .map(|(call, name)| separate_lists(call.alias(name), false))
                .collect::<Result<_>>()?;
            rows = rows.then(|input| Window::try_new(alike, input).map(LogicalPlan::Window))?.deeper()?;
        }
        Ok(rows)
    }

    /// Adds a column that counts from 1, in this order, the rows of each value of the keys.
    pub(super) fn numbered(
        &mut self,
        input: Arc<LogicalPlan>,
        keys: Vec<Expr>,
        order: Vec<SortExpr>,
    ) -> datafusion::error::Result<(Arc<LogicalPlan>, Expr)> {
        let name = self.fresh("row");
        let number =
            row_number().partition_by(keys).order_by(order).window_frame(WindowFrame::new(Some(true))).build()?;
        let plan = LogicalPlan::Window(Window::try_new(vec![number.alias(&name)], input)?);
        Ok((Arc::new(plan), cast(column(&name), DataType::Int64)))
    }

    /// `peers` is how RANGE counts, if the window has an order.
    fn frame(&mut self, frame: &ast::WindowFrame, peers: Option<WindowFrameUnits>) -> Result<WindowFrame> {
        use WindowFrameBound::{CurrentRow, Following, Preceding};
        refuse(&[(frame.units == ast::WindowFrameUnits::Groups, "a GROUPS frame")])?;
        let by_rows = frame.units == ast::WindowFrameUnits::Rows;
        let mut offset = |written: &Option<Box<ast::Expr>>| {
            refuse(&[(written.is_some() && !by_rows, "a RANGE frame with an offset")])?;
            let rows = written.as_deref().map(|written| self.row_count(written, "a frame's offset")).transpose()?;
            Ok::<_, Error>(ScalarValue::UInt64(rows.map(|rows| rows.unwrap_or(0).min(i32::MAX as usize) as u64)))
        };
        let mut bound = |written: &ast::WindowFrameBound| match written {
            ast::WindowFrameBound::CurrentRow => Ok(CurrentRow),
            ast::WindowFrameBound::Preceding(rows) => offset(rows).map(Preceding),
            ast::WindowFrameBound::Following(rows) => offset(rows).map(Following),
        };
        let (start, end) = (bound(&frame.start_bound)?, frame.end_bound.as_ref().map_or(Ok(CurrentRow), bound)?);
        match (&start, &end) {
            (Following(rows), _) | (_, Preceding(rows)) if rows.is_null() => {
                Err(syntax("a frame's UNBOUNDED is at the wrong end"))
            }
            (CurrentRow, Preceding(_)) | (Following(_), Preceding(_) | CurrentRow) => {
                Err(syntax("a frame cannot end before it starts"))
            }
            _ if by_rows => Ok(WindowFrame::new_bounds(WindowFrameUnits::Rows, start, end)),
            // With no order, all rows are peers.
            _ => Ok(peers.map_or_else(|| WindowFrame::new(None), |units| WindowFrame::new_bounds(units, start, end))),
        }
    }
}
