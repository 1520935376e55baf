//! The scalar functions of HyperLogLog sketches.

use arrow::datatypes::{DataType, Int64Type};
use mayfly_catalog::Result;
use mayfly_catalog::SqlType::*;

use super::Function;
use super::hashes::held_bytes;
use super::kernel::Kernel;
use crate::values::sketch::{Sketch, coupon};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::rewrite(&[CARDINALITY.name], |call| Ok(CARDINALITY.apply(call.takes(&[HllSketch])?.args, BigInt)))
        .doc("HLL_CARDINALITY(sketch)", "About how many distinct values went into a sketch."),
    Function::new(
        &["hll_combine_sketches"],
        |call| call.takes(&[HllSketch; 2])?.returns(HllSketch),
        |args| {
            let (left, right) = (args.text(0), args.text(1));
            args.map_text(|row, out| {
                let mut both = read(left(row))?;
                both.merge(read(right(row))?)?;
                *out = both.text();
                Ok(())
            })
        },
    )
    .doc("HLL_COMBINE_SKETCHES(a, b)", "The sketch of the values of both."),
    Function::hidden(CARDINALITY),
    Function::hidden(COUPON),
];

pub(crate) const CARDINALITY: Kernel = Kernel::new("hll_cardinality", |args| {
    // Over a window, all rows of a partition share one sketch.
    let (text, mut last) = (args.text(0), ("", 0));
    args.map::<Int64Type>(|row| {
        if !std::ptr::eq(last.0, text(row)) {
            last = (text(row), read(text(row))?.cardinality());
        }
        Ok(last.1)
    })
});

pub(crate) const COUPON: Kernel = Kernel::new("hll_coupon", |args| {
    let (held, mut bytes) = (held_bytes(args), Vec::new());
    let is_as_in_redshift = matches!(args.arrays[0].data_type(), DataType::Int32 | DataType::Int64);
    args.map::<Int64Type>(|row| {
        held(row, &mut bytes);
        Ok(coupon(&bytes, is_as_in_redshift))
    })
});

pub(crate) fn read(text: &str) -> Result<Sketch> {
    Sketch::parse(text).map_err(|fault| fault.explain(text, HllSketch))
}
