//! Values packed behind their keys, for finding the least or greatest of those that do not order as they are held.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::compute::SortOptions;
use arrow::row::{RowConverter, Rows, SortField};
use mayfly_catalog::{Result, SqlType};

use super::Function;
use super::kernel::{Args, Kernel};
use crate::IntoSql;
use crate::rules::Typed;
use crate::types::MAX_VARBYTE;

pub(super) const FUNCTIONS: &[Function] = &[Function::hidden(PACK), Function::hidden(UNPACK)];

/// `pack(key, value)` is both in Arrow's row format, and then the length of the first in four bytes.
const PACK: Kernel = Kernel::new("pack_ranked", |args| {
    let encoded = |index| sortable(&[(args.column(index)?, SortOptions::default())]);
    let (keys, values) = (encoded(0)?, encoded(1)?);
    args.map_bytes(|row, out| {
        let key = keys.row(row).data();
        [key, values.row(row).data(), &(key.len() as u32).to_le_bytes()].iter().for_each(|part| out.extend(*part));
        Ok(())
    })
});
const UNPACK: Kernel = Kernel::new("unpack_ranked", unpack);

impl Typed {
    /// Trailing blanks aside, which only choose among equals.
    pub(crate) fn orders_as_held(&self) -> bool {
        self.with_expr(Default::default()).without_blanks().is_own_key()
    }

    /// Bytes that order as the value compares.
    pub(crate) fn ranked(self) -> Self {
        PACK.apply([self.with_expr(self.clone().key()), self], SqlType::Varbyte(MAX_VARBYTE))
    }

    /// The value of this one's type that some [`Typed::ranked`] bytes were made from.
    pub(crate) fn unranked(&self, ranked: Self) -> Self {
        self.with_expr(UNPACK.apply([ranked], self.sql_type).expr)
    }
}

/// For each row, bytes that order as the columns do.
pub(crate) fn sortable(columns: &[(ArrayRef, SortOptions)]) -> Result<Rows> {
    let fields = columns.iter().map(|(array, order)| SortField::new_with_options(array.data_type().clone(), *order));
    let arrays: Vec<ArrayRef> = columns.iter().map(|(array, _)| array.clone()).collect();
    RowConverter::new(fields.collect()).and_then(|converter| converter.convert_columns(&arrays)).sql()
}

fn unpack(args: &Args) -> Result<ArrayRef> {
    let converter = RowConverter::new(vec![SortField::new(args.returns.clone())]).sql()?;
    let (null, parser) = (converter.convert_columns(&[new_null_array(&args.returns, 1)]).sql()?, converter.parser());
    let packed = args.column(0)?;
    let rows = packed.as_binary_view().iter().map(|bytes| match bytes.and_then(<[u8]>::split_last_chunk) {
        Some((both, key_bytes)) => parser.parse(&both[u32::from_le_bytes(*key_bytes) as usize..]),
        None => null.row(0),
    });
    Ok(Arc::clone(&converter.convert_rows(rows).sql()?[0]))
}
