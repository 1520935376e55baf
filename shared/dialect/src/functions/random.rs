//! RANDOM. After `SET seed` it gives the numbers that Redshift does, which are those of the C library's `random`.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::Float64Array;
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use mayfly_catalog::SqlType::Double;
use serde::{Deserialize, Serialize};

use super::Function;
use super::kernel::Kernel;
use crate::rules::Typed;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::rewrite(&[UNSEEDED.name], |call| {
        let seeded = call.environment.seed.clone().map(|seed| Seeded(seed, Signature::nullary(Volatility::Volatile)));
        let [] = call.exactly()?;
        Ok(seeded.map_or_else(
            || UNSEEDED.apply([], Double),
            |seeded| Typed::new(ScalarUDF::from(seeded).call(Vec::new()), Double),
        ))
    })
    .fleeting()
    .doc(
        "RANDOM()",
        "A new number for each row, at least 0 and below 1. `SET seed` makes them repeatable in one task.",
    ),
    Function::hidden(UNSEEDED),
];

/// Every `RandomState` has new keys, so its hashes of the row numbers are new random bits.
const UNSEEDED: Kernel = Kernel::new("random", |args| {
    let state = RandomState::new();
    args.map::<Float64Type>(|row| Ok((state.hash_one(row) >> 11) as f64 / (1u64 << 53) as f64))
})
.volatile();

/// Each number is the sum of those that came this many before it.
const FAR: usize = 31;
const NEAR: usize = 3;

/// A session's sequence of numbers. Its copies share their place in it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Seed {
    pub value: f64,
    /// The latest numbers, oldest first.
    recent: Arc<Mutex<[u32; FAR]>>,
}

impl Seed {
    /// For a value from -1 to 1.
    pub fn new(value: f64) -> Self {
        const MODULUS: i64 = i32::MAX as i64;
        let mut word = Some((value * MODULUS as f64) as i64).filter(|word| *word != 0).unwrap_or(1);
        let mut recent = [0; FAR];
        for place in &mut recent {
            *place = word as u32;
            word = (word * 16_807).rem_euclid(MODULUS);
        }
        recent.rotate_left(NEAR);
        let seed = Self { value, recent: Arc::new(Mutex::new(recent)) };
        seed.draw(10 * FAR);
        seed
    }

    fn draw(&self, count: usize) -> Float64Array {
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        Float64Array::from_iter_values((0..count).map(|_| {
            recent[0] = recent[0].wrapping_add(recent[FAR - NEAR]);
            recent.rotate_left(1);
            f64::from(recent[FAR - 1] >> 1) / f64::from(1u32 << 31)
        }))
    }
}

impl PartialEq for Seed {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

/// It has the name of [`UNSEEDED`], which is what a task finds when it decodes its plan: tasks cannot share a sequence.
#[derive(Debug, PartialEq)]
struct Seeded(Seed, Signature);

impl Eq for Seeded {}

impl Hash for Seeded {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl ScalarUDFImpl for Seeded {
    fn name(&self) -> &str {
        UNSEEDED.name
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(ColumnarValue::Array(Arc::new(self.0.draw(call.number_rows))))
    }
}
