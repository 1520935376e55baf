//! Avro files in Iceberg's manner: every field has an id, by which readers find it.

use apache_avro::types::Value;
use apache_avro::{Codec, DeflateSettings, Schema, Writer};
use bytes::Bytes;
use mayfly_catalog::{Error, Result};
use serde_json::{Value as Json, json};

/// `records` are made by [`record`], with their fields in the schema's order.
pub(super) fn write(
    schema: Json,
    metadata: &[(&str, String)],
    records: impl IntoIterator<Item = Value>,
) -> Result<Bytes> {
    let write = || {
        let schema = Schema::parse(schema)?;
        let mut writer = Writer::with_codec(&schema, Vec::new(), Codec::Deflate(DeflateSettings::default()))?;
        metadata.iter().try_for_each(|(key, value)| writer.add_user_metadata((*key).to_owned(), value))?;
        records.into_iter().try_for_each(|record| writer.append_value(record).map(drop))?;
        writer.into_inner()
    };
    write().map(Bytes::from).map_err(Error::internal)
}

pub(super) fn record_type(name: &str, fields: &[Json]) -> Json {
    json!({"type": "record", "name": name, "fields": fields})
}

pub(super) fn field(id: u32, name: &str, avro_type: impl Into<Json>) -> Json {
    json!({"name": name, "type": avro_type.into(), "field-id": id})
}

pub(super) fn optional_field(id: u32, name: &str, avro_type: impl Into<Json>) -> Json {
    json!({"name": name, "type": ["null", avro_type.into()], "default": null, "field-id": id})
}

/// A map from column ids. The id of its values follows that of its keys.
pub(super) fn map_field(id: u32, name: &str, key_id: u32, values: &str) -> Json {
    let fields = [field(key_id, "key", "int"), field(key_id + 1, "value", values)];
    let items = record_type(&format!("k{key_id}_v{}", key_id + 1), &fields);
    optional_field(id, name, json!({"type": "array", "logicalType": "map", "items": items}))
}

pub(super) fn record<const N: usize>(fields: [(&str, Value); N]) -> Value {
    Value::Record(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

/// The value of a [`map_field`].
pub(super) fn map(entries: impl IntoIterator<Item = (u32, Value)>) -> Value {
    let entry = |(id, value)| record([("key", Value::Int(id as i32)), ("value", value)]);
    Value::Union(1, Box::new(Value::Array(entries.into_iter().map(entry).collect())))
}

pub(super) fn null() -> Value {
    Value::Union(0, Box::new(Value::Null))
}

pub(super) fn long(value: u64) -> Value {
    Value::Long(value as i64)
}
