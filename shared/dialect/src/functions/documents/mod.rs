//! The functions and operators of SUPER values, and those of JSON text.

pub(super) mod arrays;
pub(crate) mod conversions;
pub(super) mod json;
pub(super) mod json_text;
pub(super) mod kinds;
pub(crate) mod math;
pub(crate) mod paths;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, PrimitiveArray, make_view};
use arrow::datatypes::{ArrowPrimitiveType, DataType};
use mayfly_catalog::Result;
use mayfly_catalog::SqlType::Super;

use super::kernel::Args;
use super::{Bind, Call};
use crate::IntoSql;
use crate::rules::Typed;
use crate::values::document::{Elements, Value, Writer};

pub(crate) use json::{READERS, is_guarded_by};

/// Gives their meaning for SUPER to the functions of other families that have one. To the rest, a SUPER argument is
/// converted like any other.
pub(super) fn dynamically(mut call: Call, bind: Bind) -> Result<Typed> {
    if call.args.iter().all(|arg| arg.sql_type != Super) {
        return bind(call);
    }
    match call.name {
        name if let (Some(kernel), [_]) = (math::function(name), &call.args[..]) => Ok(kernel.apply(call.args, Super)),
        "coalesce" | "nvl" | "isnull" | "nvl2" | "greatest" | "least" => {
            let tested = if call.name == "nvl2" { 1 } else { call.args.len() };
            call.args.iter_mut().take(tested).for_each(|arg| *arg = arg.clone().unless_null());
            bind(call)
        }
        _ => bind(call),
    }
}

impl Args {
    /// Reads the top level of SUPER values. SQL's NULL reads as JSON's.
    fn supers<'a>(&'a self, index: usize) -> impl Fn(usize) -> Value<'a> {
        let (values, place) = (self.arrays[index].as_binary_view(), self.place(index));
        move |row| if values.is_valid(place(row)) { Value::of(values.value(place(row))) } else { Value::Null }
    }

    /// A setting, which the binder gave as a constant.
    fn flag(&self, index: usize) -> bool {
        self.arrays[index].as_boolean().value(0)
    }

    /// `write` appends a row's value, or nothing for NULL.
    fn map_supers(&self, mut write: impl FnMut(usize, &mut Writer) -> Result<()>) -> Result<ArrayRef> {
        Writer::column(self.rows, |row, out| if self.is_valid(row) { write(row, out) } else { Ok(()) })
    }

    fn map_optional<T: ArrowPrimitiveType>(&self, mut value: impl FnMut(usize) -> Option<T::Native>) -> ArrayRef {
        let values = (0..self.rows).map(|row| if self.is_valid(row) { value(row) } else { None });
        Arc::new(values.collect::<PrimitiveArray<T>>())
    }

    /// For results that are parts of the first argument. They are not copied: unnesting repeats a value for each of its
    /// elements, and copies of its parts would take the square of its size.
    fn map_parts<'a>(&'a self, mut part: impl FnMut(usize, &'a [u8]) -> Result<Option<&'a [u8]>>) -> Result<ArrayRef> {
        let (wholes, place) = (self.arrays[0].as_binary_view(), self.place(0));
        let mut parts = Parts::of(wholes);
        for row in 0..self.rows {
            parts.push(place(row), if self.is_valid(row) { part(row, wholes.value(place(row)))? } else { None });
        }
        Ok(Arc::new(sparing(parts.finish()?)))
    }
}

/// Builds an array that points into the values of another.
struct Parts<'a> {
    wholes: &'a BinaryViewArray,
    views: Vec<u128>,
    nulls: arrow::array::NullBufferBuilder,
}

impl<'a> Parts<'a> {
    fn of(wholes: &'a BinaryViewArray) -> Self {
        Self { wholes, views: Vec::new(), nulls: arrow::array::NullBufferBuilder::new(wholes.len()) }
    }

    /// `part` is a slice of the value in `row`.
    fn push(&mut self, row: usize, part: Option<&[u8]>) {
        self.nulls.append(part.is_some());
        self.views.push(part.map_or(0, |part| {
            let whole = self.wholes.views()[row];
            let within = (part.as_ptr().addr() - self.wholes.value(row).as_ptr().addr()) as u32;
            // A part that is short enough goes into its view, and then neither number is used.
            make_view(part, (whole >> 64) as u32, ((whole >> 96) as u32).wrapping_add(within))
        }));
    }

    fn finish(mut self) -> Result<BinaryViewArray> {
        BinaryViewArray::try_new(self.views.into(), self.wholes.data_buffers().to_vec(), self.nulls.finish()).sql()
    }
}

/// Lets go of buffers that the values hardly use, since an operator that keeps a batch is charged for them all.
fn sparing(values: BinaryViewArray) -> BinaryViewArray {
    let held: usize = values.data_buffers().iter().map(|buffer| buffer.len()).sum();
    if 2 * values.total_buffer_bytes_used() < held { values.gc() } else { values }
}

/// The elements of the array that was last asked for, so that one which fills many rows is walked once.
#[derive(Default)]
struct Indexed<'a> {
    array: &'a [u8],
    elements: Vec<&'a [u8]>,
}

impl<'a> Indexed<'a> {
    fn elements(&mut self, value: &'a [u8]) -> Option<&[&'a [u8]]> {
        if !std::ptr::eq(self.array, value) {
            let elements: Elements = Value::of(value).elements()?;
            self.elements.clear();
            self.elements.extend(elements);
            self.array = value;
        }
        Some(&self.elements)
    }
}

fn setting(is_on: bool) -> Typed {
    Typed::literal(is_on, mayfly_catalog::SqlType::Boolean)
}

fn list_of(item: DataType) -> DataType {
    DataType::new_list(item, true)
}
