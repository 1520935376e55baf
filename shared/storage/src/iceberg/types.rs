//! Our columns and bounds in Iceberg's terms.

use mayfly_catalog::{Bounds, Column, Error, Result, SqlType, Zone};
use serde_json::{Value, json};

pub(super) fn schema(columns: &[Column], id: u32) -> Result<Value> {
    let field = |column: &Column| {
        Ok(json!({"id": column.id, "name": column.name, "required": column.not_null, "type": type_of(column)?}))
    };
    Ok(json!({"type": "struct", "schema-id": id, "fields": columns.iter().map(field).collect::<Result<Vec<_>>>()?}))
}

pub(super) fn type_of(column: &Column) -> Result<String> {
    let name = match column.sql_type {
        SqlType::SmallInt | SqlType::Integer => "int",
        SqlType::BigInt => "long",
        SqlType::Decimal { precision, scale } => return Ok(format!("decimal({precision},{scale})")),
        SqlType::Real => "float",
        SqlType::Double => "double",
        SqlType::Boolean => "boolean",
        SqlType::Char(_) | SqlType::Varchar(_) | SqlType::HllSketch => "string",
        SqlType::Date => "date",
        SqlType::Time | SqlType::TimeTz => "time",
        SqlType::Timestamp => "timestamp",
        SqlType::TimestampTz => "timestamptz",
        SqlType::Varbyte(_) => "binary",
        other @ (SqlType::Interval | SqlType::Postgres(_) | SqlType::Super) => {
            return Err(Error::unsupported(format!("publishing the {other} column \"{}\"", column.name)));
        }
    };
    Ok(name.to_owned())
}

/// The zone's lower and upper bound as Iceberg serialises them, each only if it holds in Iceberg's order too.
pub(super) fn bounds(zone: &Zone, sql_type: SqlType) -> [Option<Vec<u8>>; 2] {
    match (&zone.bounds, sql_type) {
        (Bounds::Int(least, most), _) => [least, most].map(|value| Some(integer(*value, sql_type))),
        // Engines disagree on where NaN sorts.
        _ if zone.nan => [None, None],
        // Our zero stands for both, and Iceberg puts -0 below 0.
        (&Bounds::Float(least, most), _) => [if least == 0.0 { -0.0 } else { least }, most].map(|value| {
            Some(if sql_type == SqlType::Real {
                (value as f32).to_le_bytes().into()
            } else {
                value.to_le_bytes().into()
            })
        }),
        (Bounds::Bytes(least, most), SqlType::Varbyte(_)) => [least, most].map(|value| Some(value.to_vec())),
        // A long value may have been cut inside a character, and the greatest may have lost its blanks.
        (Bounds::Bytes(least, most), _) => [
            Some(least.utf8_chunks().next().map_or("", |chunk| chunk.valid()).into()),
            (!zone.trailing_blanks && str::from_utf8(most).is_ok()).then(|| most.to_vec()),
        ],
        (Bounds::Empty | Bounds::Unknown, _) => [None, None],
    }
}

fn integer(value: i128, sql_type: SqlType) -> Vec<u8> {
    let width = match sql_type {
        SqlType::Decimal { .. } => return mayfly_dialect::shortest_bytes(value),
        SqlType::Boolean => 1,
        SqlType::SmallInt | SqlType::Integer | SqlType::Date => 4,
        _ => 8,
    };
    value.to_le_bytes()[..width].to_vec()
}
