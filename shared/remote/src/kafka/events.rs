//! Events as rows, with Redshift's columns.

use std::sync::Arc;

use arrow::array::{
    ArrayBuilder, ArrayRef, BinaryViewBuilder, Int64Builder, RecordBatch, StringViewBuilder, TimestampMicrosecondArray,
    TimestampMicrosecondBuilder,
};
use mayfly_catalog::{Column, SqlType};
use rdkafka::message::{Header, Headers};
use rdkafka::{Message, Timestamp};
use serde_json::{Value, json};

const BATCH_ROWS: usize = 4096;
const BATCH_BYTES: usize = 4 << 20;
/// The end of the year 9999.
const LAST_MILLISECOND: i64 = 253_402_300_799_999;
pub(super) const MAX_VALUE_BYTES: u32 = 1_024_000;

pub fn event_columns() -> Vec<Column> {
    use SqlType::*;
    let columns = [
        ("kafka_partition", BigInt),
        ("kafka_offset", BigInt),
        ("kafka_timestamp_type", Char(1)),
        ("kafka_timestamp", Timestamp),
        ("kafka_key", Varbyte(MAX_VALUE_BYTES)),
        ("kafka_value", Varbyte(MAX_VALUE_BYTES)),
        ("kafka_headers", Super),
        ("refresh_time", Timestamp),
    ];
    columns.into_iter().zip(1..).map(|((name, sql_type), id)| Column::new(id, name, sql_type)).collect()
}

#[derive(Default)]
pub(super) struct Events {
    partitions: Int64Builder,
    offsets: Int64Builder,
    kinds: StringViewBuilder,
    times: TimestampMicrosecondBuilder,
    keys: BinaryViewBuilder,
    values: BinaryViewBuilder,
    headers: StringViewBuilder,
    bytes: usize,
    now: i64,
}

impl Events {
    pub fn new(now: i64) -> Self {
        Self { now, ..Self::default() }
    }

    /// Gives a batch when it is full.
    pub fn push(&mut self, event: &impl Message) -> Option<RecordBatch> {
        self.partitions.append_value(event.partition().into());
        self.offsets.append_value(event.offset());
        self.kinds.append_value(match event.timestamp() {
            Timestamp::NotAvailable => "U",
            Timestamp::CreateTime(_) => "C",
            Timestamp::LogAppendTime(_) => "L",
        });
        let time = event.timestamp().to_millis().filter(|time| (0..=LAST_MILLISECOND).contains(time));
        self.times.append_option(time.map(|time| time * 1000));
        self.keys.append_option(event.key());
        self.values.append_option(event.payload());
        let headers = event.headers().map(|all| Value::from_iter(all.iter().map(header)).to_string());
        self.bytes += [event.key(), event.payload(), headers.as_deref().map(str::as_bytes)]
            .iter()
            .flatten()
            .map(|it| it.len())
            .sum::<usize>();
        self.headers.append_option(headers);
        if self.offsets.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES { self.take() } else { None }
    }

    pub fn take(&mut self) -> Option<RecordBatch> {
        let (rows, mut own) = (self.offsets.len(), std::mem::replace(self, Self::new(self.now)));
        let arrays: [ArrayRef; _] = [
            Arc::new(own.partitions.finish()),
            Arc::new(own.offsets.finish()),
            Arc::new(own.kinds.finish()),
            Arc::new(own.times.finish()),
            Arc::new(own.keys.finish()),
            Arc::new(own.values.finish()),
            Arc::new(own.headers.finish()),
            Arc::new(TimestampMicrosecondArray::from_value(own.now, rows)),
        ];
        let named = event_columns().into_iter().zip(arrays).map(|(column, values)| (column.name, values, true));
        (rows > 0).then(|| RecordBatch::try_from_iter_with_nullable(named).expect("the columns have as many rows"))
    }
}

fn header(Header { key, value }: Header<&[u8]>) -> Value {
    match value.map(str::from_utf8).transpose() {
        Ok(text) => json!({"key": key, "value": text}),
        Err(_) => json!({"key": key, "hex": value.map(hex::encode)}),
    }
}
