//! Conversions that can fail or round, as functions in a plan.

use arrow::array::ArrayRef;
use datafusion::logical_expr::ScalarUDF;
use mayfly_catalog::{Error, Result};

use super::Function;
use super::kernel::{Args, Kernel};
use crate::types::type_named;
use crate::values::convert::convert;
use crate::{Cast, Style};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::hidden(Cast::Rounding.function()),
    Function::hidden(Cast::Truncating.function()),
    Function::hidden(Cast::Assignment.function()),
    Function::hidden(Cast::Try.function()),
];

impl Cast {
    /// Recognises a checked cast. Its arguments are the value and a literal that names the SQL type. A third
    /// gives the session's [`Style`], where that matters.
    ///
    /// Conversions that are exact and cannot fail are DataFusion's own casts instead: an integer or a decimal to a
    /// wider one, and an integer or a REAL to DOUBLE PRECISION.
    pub fn of(function: &ScalarUDF) -> Option<Self> {
        let all = [Self::Rounding, Self::Truncating, Self::Assignment, Self::Try];
        all.into_iter().find(|cast| cast.function().name == function.name())
    }

    pub(crate) const fn function(self) -> Kernel {
        match self {
            Self::Rounding => Kernel::new("convert", |args| run(args, Self::Rounding)),
            Self::Truncating => Kernel::new("convert_truncating", |args| run(args, Self::Truncating)),
            Self::Assignment => Kernel::new("assign", |args| run(args, Self::Assignment)),
            Self::Try => Kernel::new("try_convert", |args| run(args, Self::Try)),
        }
    }
}

fn run(args: &Args, cast: Cast) -> Result<ArrayRef> {
    let target = type_named(args.text(1)(0)).ok_or_else(|| Error::internal("a cast names no type"))?;
    convert(&args.column(0)?, target, cast, &style(args, 2)?).map_err(|bad| bad.error)
}

/// Reads the argument that [`Typed::style`](crate::rules::Typed::style) made, if there is one.
pub(super) fn style(args: &Args, index: usize) -> Result<Style> {
    if index < args.arrays.len() {
        args.text(index)(0).to_owned().try_into().map_err(Error::internal)
    } else {
        Ok(Style::PLAIN)
    }
}
