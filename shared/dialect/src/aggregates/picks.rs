//! The window functions that pick another row's value, and NTILE, where DataFusion's will not do: those take only
//! constants beside the value, and forget IGNORE NULLS when their plan is encoded. These hold a whole partition.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::{Field, FieldRef, Int64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{PartitionEvaluator, Signature, Volatility, WindowUDF, WindowUDFImpl};

use super::windows::below_one;
use crate::IntoDataFusion;

/// But for `Tile`, the arguments are the value, whether to pass over NULLs, and what is said here.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Pick {
    /// How many rows back, and the value if there is no such row.
    Lag,
    /// The position in the frame, from 1.
    Nth,
    /// The last of the frame.
    Last,
    /// Only the number of groups.
    Tile,
}

impl Pick {
    pub(super) const ALL: [Self; 4] = [Self::Lag, Self::Nth, Self::Last, Self::Tile];

    pub(super) fn udf(self) -> Arc<WindowUDF> {
        Arc::new(WindowUDF::new_from_impl(Udf(self, Signature::variadic_any(Volatility::Immutable))))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Udf(Pick, Signature);

impl WindowUDFImpl for Udf {
    fn name(&self) -> &str {
        ["pick_earlier", "pick_nth", "pick_last", "pick_tile"][self.0 as usize]
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(Partition { pick: self.0, counted: None, row: 0 }))
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(args.name(), args.input_fields()[0].data_type().clone(), true)))
    }
}

#[derive(Debug)]
struct Partition {
    pick: Pick,
    counted: Option<Vec<usize>>,
    /// The row whose frame comes next.
    row: usize,
}

impl PartitionEvaluator for Partition {
    fn uses_window_frame(&self) -> bool {
        matches!(self.pick, Pick::Nth | Pick::Last)
    }

    fn evaluate_all(&mut self, args: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        if self.pick == Pick::Tile { tiles(&args[0], rows) } else { lag(args) }
    }

    fn evaluate(&mut self, args: &[ArrayRef], frame: &Range<usize>) -> Result<ScalarValue> {
        let counted = self.counted.get_or_insert_with(|| counted(args));
        let [start, end] = [frame.start, frame.end].map(|edge| counted.partition_point(|row| *row < edge));
        let (inside, row) = (counted.get(start..end).unwrap_or_default(), self.row);
        self.row += 1;
        let picked = match (self.pick, args.get(2)) {
            (Pick::Nth, Some(positions)) => match number(positions, row) {
                Some(..1) => return Err(below_one("the position of NTH_VALUE")).df(),
                position => position.and_then(|position| inside.get(position as usize - 1)),
            },
            _ => inside.last(),
        };
        picked.map_or_else(
            || ScalarValue::try_from(args[0].data_type()),
            |row| ScalarValue::try_from_array(&args[0], *row),
        )
    }
}

/// The rows that can be picked.
fn counted(args: &[ArrayRef]) -> Vec<usize> {
    (0..args[0].len()).filter(|row| args[0].is_valid(*row) || !args[1].as_boolean().value(*row)).collect()
}

fn number(numbers: &ArrayRef, row: usize) -> Option<i64> {
    numbers.is_valid(row).then(|| numbers.as_primitive::<Int64Type>().value(row))
}

fn lag(args: &[ArrayRef]) -> Result<ArrayRef> {
    let (counted, null) = (counted(args), new_null_array(args[0].data_type(), 1));
    let (value, default, nothing) = (0, 1, 2);
    let source = |row: usize| {
        let place = match number(&args[2], row) {
            None => return (nothing, 0),
            Some(0) => return (value, row),
            Some(back @ 1..) => counted.partition_point(|other| *other < row).checked_sub(back as usize),
            Some(ahead) => {
                counted.partition_point(|other| *other <= row).checked_add(ahead.unsigned_abs() as usize - 1)
            }
        };
        place.and_then(|place| counted.get(place)).map_or((default, row), |other| (value, *other))
    };
    Ok(interleave(&[&args[0], &args[3], &null], &(0..args[0].len()).map(source).collect::<Vec<_>>())?)
}

/// The first row's argument holds for its partition. The larger groups come first.
fn tiles(counts: &ArrayRef, rows: usize) -> Result<ArrayRef> {
    let count = match (rows > 0).then(|| number(counts, 0)).flatten() {
        None => return Ok(new_null_array(counts.data_type(), rows)),
        Some(..1) => return Err(below_one("the number of groups of NTILE")).df(),
        Some(count) => (count as usize).min(rows),
    };
    let group = |index: usize| std::iter::repeat_n(index as i64 + 1, rows / count + usize::from(index < rows % count));
    Ok(Arc::new((0..count).flat_map(group).collect::<Int64Array>()))
}
