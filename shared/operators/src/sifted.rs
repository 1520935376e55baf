//! Applies sieves exactly, where a scan has only applied them as far as it paid.
//!
//! A group that has lost some of its rows, or a row that has lost its partner in an outer join, has values that the
//! query never had. It is of no use, but an expression could fail for it before the join above has dropped it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt};
use datafusion::physical_plan::filter::FilterExec;
use mayfly_storage::Sieve;

use crate::{Expression, Plan};

/// The rows of `plan` that all the sieves hold.
pub fn sifted(plan: Plan, sieves: &[(usize, Sieve)]) -> Result<Plan> {
    let schema = plan.schema();
    let test = |(at, sieve): &(usize, Sieve)| {
        Arc::new(InSieve { value: Arc::new(Column::new(schema.field(*at).name(), *at)), sieve: sieve.clone() }) as _
    };
    let Some(condition) = conjunction_opt(sieves.iter().map(test)) else { return Ok(plan) };
    Ok(Arc::new(FilterExec::try_new(condition, plan)?))
}

#[derive(Debug, Eq)]
struct InSieve {
    value: Expression,
    sieve: Sieve,
}

impl PartialEq for InSieve {
    fn eq(&self, other: &Self) -> bool {
        (&self.value, &self.sieve) == (&other.value, &other.sieve)
    }
}

impl Hash for InSieve {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.value.hash(state);
    }
}

impl fmt::Display for InSieve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in sieve", self.value)
    }
}

impl PhysicalExpr for InSieve {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let values = self.value.evaluate(batch)?.into_array(batch.num_rows())?;
        Ok(ColumnarValue::Array(Arc::new(self.sieve.holds(&values))))
    }

    fn children(&self) -> Vec<&Expression> {
        vec![&self.value]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Expression>) -> Result<Expression> {
        Ok(Arc::new(Self { value: children.swap_remove(0), sieve: self.sieve.clone() }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
