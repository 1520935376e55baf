//! VALUES. Rows of constants go straight into a batch, so that the optimiser never sees them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field as ArrowField, Schema};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::datasource::MemTable;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::{ColumnarValue, Expr};
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use mayfly_catalog::{Error, Result, SqlState};

use super::cost::Spent;
use super::from::one_row;
use super::scope::{Field, Scope};
use super::{Binder, Rows};
use crate::error::syntax;
use crate::foreign::calls_lambda;
use crate::limits::MAX_RESULT_COLUMNS;
use crate::rules::Typed;
use crate::rules::coerce::unify;
use crate::{IntoSql, arrow_type};

impl Binder<'_> {
    pub(super) fn values(&mut self, values: &ast::Values, outer: Option<&Scope>) -> Result<Rows> {
        let scope = Scope { outer, ..Scope::default() };
        let columns = self.cells(values, |binder, _, cell| binder.plain_expr(cell, &scope, "VALUES"))?;
        self.table_of(columns.into_iter().map(|column| unify(column, "VALUES")).try_collect()?)
    }

    /// Binds every cell, and gives them column by column.
    pub(super) fn cells(
        &mut self,
        values: &ast::Values,
        mut bind: impl FnMut(&mut Self, usize, &ast::Expr) -> Result<Typed>,
    ) -> Result<Vec<Vec<Typed>>> {
        let width = values.rows.first().map_or(0, |row| row.content.len());
        if width > MAX_RESULT_COLUMNS {
            return Err(Error::new(
                SqlState::TOO_MANY_COLUMNS,
                format!("VALUES can have at most {MAX_RESULT_COLUMNS} columns"),
            ));
        }
        let mut columns = vec![Vec::new(); width];
        for (number, row) in values.rows.iter().enumerate() {
            if row.content.len() != width {
                return Err(syntax(format!(
                    "row {} of VALUES has {} values, but the first has {width}",
                    number + 1,
                    row.content.len()
                )));
            }
            for (index, cell) in row.content.iter().enumerate() {
                columns[index].push(bind(self, index, cell)?);
            }
        }
        Ok(columns)
    }

    /// The cells of each column have one type.
    pub(super) fn table_of(&mut self, mut columns: Vec<Vec<Typed>>) -> Result<Rows> {
        let fields = columns.iter().enumerate().map(|(index, cells)| {
            let blanks = cells.iter().any(|cell| cell.blanks);
            Field::new(format!("column{}", index + 1), Typed { blanks, ..cells[0].with_expr(Expr::default()) })
        });
        let fields = fields.collect_vec();
        for cell in columns.iter_mut().flatten() {
            let takes_plan = |expr: &Expr| super::subquery::is_in(expr) || expr.contains_outer() || calls_lambda(expr);
            if cell.constant().is_none() && !takes_plan(&cell.expr) {
                cell.expr = datafusion::logical_expr::lit(evaluate(std::mem::take(&mut cell.expr))?);
            }
        }
        let is_constant =
            (0..columns[0].len()).map(|row| columns.iter().all(|cells| cells[row].constant().is_some())).collect_vec();
        let mut arms = Vec::new();
        if is_constant.contains(&true) {
            let arrays = columns.iter().map(|cells| {
                let kept = cells.iter().zip(&is_constant).filter(|(_, is_constant)| **is_constant);
                ScalarValue::iter_to_array(kept.filter_map(|(cell, _)| cell.constant().cloned())).sql()
            });
            let schema =
                fields.iter().map(|field| ArrowField::new(&field.name, arrow_type(field.value.sql_type), true));
            let batch =
                RecordBatch::try_new(Arc::new(Schema::new(schema.collect_vec())), arrays.try_collect()?).sql()?;
            let table = MemTable::try_new(batch.schema(), vec![vec![batch]]).sql()?;
            let name = self.unique("values");
            arms.push(self.scan(&name, Arc::new(table), fields.clone())?);
        }
        for row in is_constant.iter().positions(|is_constant| !is_constant) {
            self.cost.charge(Spent::RELATION)?;
            let cells = fields.iter().zip(&columns).map(|(field, cells)| Field::new(&field.name, cells[row].clone()));
            arms.push(self.project(one_row(), cells.collect(), true)?);
        }
        self.union(arms, 0)
    }
}

/// The value of an expression that reads no table.
pub(super) fn evaluate(expr: Expr) -> Result<ScalarValue> {
    if let Expr::Literal(value, _) = expr {
        return Ok(value);
    }
    let physical = datafusion::physical_expr::create_physical_expr(
        &expr,
        &DFSchema::empty(),
        &ExecutionProps::new(),
        &Default::default(),
    )
    .sql()?;
    let options = arrow::array::RecordBatchOptions::new().with_row_count(Some(1));
    let one_row = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &options).sql()?;
    match physical.evaluate(&one_row).sql()? {
        ColumnarValue::Scalar(value) => Ok(value),
        ColumnarValue::Array(array) => ScalarValue::try_from_array(&array, 0).sql(),
    }
}
