//! LISTAGG, and Postgres's STRING_AGG.
//!
//! A kernel packs each row's text, its place in the order and its key for DISTINCT into one record. So the aggregate
//! needs no order from DataFusion, and is the same by group and over a window.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::{Accumulator, lit};
use mayfly_catalog::SqlType::Varbyte;
use mayfly_catalog::{Error, Result, SqlState};

use super::Call;
use super::collected::list_state;
use super::custom::{Custom, constant};
use crate::IntoDataFusion;
use crate::functions::kernel::{Args, Kernel};
use crate::functions::no_such_function;
use crate::functions::ranked::sortable;
use crate::rules::Typed;
use crate::types::{MAX_VARBYTE, MAX_VARCHAR, TEXT};

/// `record(text, key, directions, order...)`, where `directions` has a digit for each order: 1 for DESC, plus 2 for
/// NULLS FIRST. The result is the lengths of the first two of the order's bytes, the text and the key, and then those.
pub(super) const RECORD: Kernel = Kernel::new("listagg_record", record).seeing_nulls();

/// Its arguments are the record, the delimiter, whether it is DISTINCT, and whether it is LISTAGG.
pub(super) const JOIN: Custom = Custom {
    name: "join_in_order",
    returns: |_| DataType::Utf8View,
    state: list_state,
    accumulator: |args| {
        let is_set = |index| constant(args, index).map(|flag| *flag == true.into());
        let delimiter = constant(args, 1)?.try_as_str().flatten().unwrap_or_default().into();
        Ok(Box::new(List {
            delimiter,
            places: is_set(2)?.then(HashMap::new),
            is_listagg: is_set(3)?,
            ..List::default()
        }))
    },
    of_nothing: None,
};

pub(super) fn bind(mut call: Call) -> Result<Typed> {
    if call.args.len() == 1 {
        call.args.push(Typed::text(""));
    }
    let [value, delimiter] = call.arguments()?;
    if !value.can_become(TEXT) || !delimiter.can_become(TEXT) {
        return Err(no_such_function(call.name, &[value, delimiter]));
    }
    let (text, delimiter) = (value.into_text()?, delimiter.into_text()?);
    if delimiter.constant().is_none() {
        return Err(Error::unsupported(format!("{} with a delimiter that is not a constant", call.name)));
    }
    let (is_distinct, order) = (std::mem::take(&mut call.distinct), std::mem::take(&mut call.order));
    let key = if is_distinct { text.with_expr(text.clone().key()) } else { Typed::text("") };
    let directions = order.iter().map(|by| char::from(b'0' + u8::from(by.descending) + 2 * u8::from(by.nulls_first)));
    let fixed = [text.clone(), key, Typed::text(directions.collect::<String>())];
    let keys = order.into_iter().map(|by| by.value.with_expr(by.value.clone().strict_key()));
    let record = RECORD.apply(fixed.into_iter().chain(keys), Varbyte(MAX_VARBYTE));
    let args = vec![record.expr, delimiter.expr, lit(is_distinct), lit(call.name == "listagg")];
    Ok(Typed::new(call.finish(JOIN.udf(), args)?, TEXT).collated(text.collation))
}

fn record(args: &Args) -> Result<ArrayRef> {
    let (texts, key) = (args.column(0)?, args.bytes(1));
    let orders = args.text(2)(0).bytes().zip(3..).map(|(digit, index)| {
        Ok((args.column(index)?, SortOptions { descending: digit & 1 != 0, nulls_first: digit & 2 != 0 }))
    });
    let orders = orders.collect::<Result<Vec<_>>>()?;
    let orders = (!orders.is_empty()).then(|| sortable(&orders)).transpose()?;
    let mut records = BinaryViewBuilder::with_capacity(args.rows);
    for (row, text) in texts.as_string_view().iter().enumerate() {
        let order = orders.as_ref().map_or(&[][..], |orders| orders.row(row).data());
        records.append_option(text.map(|text| {
            let lengths = [order.len(), text.len()].map(|length| (length as u32).to_le_bytes());
            [lengths.as_flattened(), order, text.as_bytes(), key(row)].concat()
        }));
    }
    Ok(Arc::new(records.finish()))
}

/// The order, the text and the key.
fn parts(record: &[u8]) -> [&[u8]; 3] {
    let [order, text] = [0, 1].map(|index| u32::from_le_bytes(record.as_chunks().0[index]) as usize);
    let (order, rest) = record[2 * size_of::<u32>()..].split_at(order);
    [order, &rest[..text], &rest[text..]]
}

#[derive(Debug, Default)]
struct List {
    delimiter: String,
    /// LISTAGG leaves out empty strings, and limits its result to what a VARCHAR holds.
    is_listagg: bool,
    records: Vec<Vec<u8>>,
    /// With DISTINCT, where the record is that comes first of those with each key.
    places: Option<HashMap<Vec<u8>, usize>>,
    /// The result will be at least this long, so a list that is too long fails before it takes much memory.
    least_bytes: usize,
    held_bytes: usize,
}

impl List {
    fn add(&mut self, record: &[u8]) -> Result<()> {
        let [order, text, key] = parts(record);
        if self.is_listagg && text.is_empty() {
            return Ok(());
        }
        if let Some(places) = &mut self.places {
            if let Some(&place) = places.get(key) {
                if order < parts(&self.records[place])[0] {
                    self.records[place] = record.into();
                }
                return Ok(());
            }
            places.insert(key.into(), self.records.len());
        }
        let kept = if self.places.is_some() { text.trim_ascii_end() } else { text };
        self.least_bytes += kept.len() + if self.records.is_empty() { 0 } else { self.delimiter.len() };
        self.held_bytes += record.len() + key.len() + 2 * size_of::<Vec<u8>>();
        self.records.push(record.into());
        self.check(self.least_bytes)
    }

    fn check(&self, bytes: usize) -> Result<()> {
        if !self.is_listagg || bytes <= MAX_VARCHAR as usize {
            return Ok(());
        }
        let message = format!("the result size exceeds LISTAGG's limit of {MAX_VARCHAR} bytes; list fewer values");
        Err(Error::new(SqlState::STRING_DATA_RIGHT_TRUNCATION, message))
    }
}

impl Accumulator for List {
    fn update_batch(&mut self, values: &[ArrayRef]) -> DataFusionResult<()> {
        values[0].as_binary_view().iter().flatten().try_for_each(|record| self.add(record)).df()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DataFusionResult<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|records| self.update_batch(&[records]))
    }

    fn state(&mut self) -> DataFusionResult<Vec<ScalarValue>> {
        let records = BinaryViewArray::from_iter_values(&self.records).gc();
        Ok(vec![SingleRowListArrayBuilder::new(Arc::new(records)).build_list_scalar()])
    }

    fn evaluate(&mut self) -> DataFusionResult<ScalarValue> {
        let mut rows: Vec<_> = self.records.iter().map(|record| parts(record)).collect();
        rows.sort_by_key(|[order, ..]| *order);
        let texts: Vec<_> = rows.iter().map(|[_, text, _]| String::from_utf8_lossy(text)).collect();
        let joined = texts.join(&self.delimiter);
        self.check(joined.len()).df()?;
        Ok(ScalarValue::Utf8View((!texts.is_empty()).then_some(joined)))
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.held_bytes
    }
}
