//! SHOW EXTERNAL TABLE: a script that would create the table as it is now.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use mayfly_catalog::{Column, ExternalTable, PartitionValues, Result, Shape, SqlType, Storage};
use mayfly_dialect::{quote_name, quote_text};
use mayfly_sources::external::{Finder, Partitions};

use crate::statements::{Action, Context};

pub(crate) async fn show(
    context: &mut Context<'_>,
    table: &Arc<ExternalTable>,
    with_partitions: bool,
) -> Result<Action> {
    let name = format!("{}.{}", quote_name(table.schema_name()), quote_name(&table.name));
    let column = |column: &Column| format!("{} {}", quote_name(&column.name), written(&table.shape_of(column)));
    let Storage { location, input_format, output_format, serde, serde_properties, properties } = &table.storage;
    let partitioned_by = table.partition_columns().iter().map(column).join(", ");
    let lines = [
        Some(format!(
            "CREATE EXTERNAL TABLE {name} (\n    {}\n)",
            table.data_columns().iter().map(column).join(",\n    ")
        )),
        (table.partition_count > 0).then(|| format!("PARTITIONED BY ({partitioned_by})")),
        Some(format!("ROW FORMAT SERDE {}", quote_text(serde))),
        list("WITH SERDEPROPERTIES", serde_properties),
        Some(format!("STORED AS INPUTFORMAT {}", quote_text(input_format))),
        Some(format!("OUTPUTFORMAT {}", quote_text(output_format))),
        Some(format!("LOCATION {}", quote_text(location))),
        list("TABLE PROPERTIES", properties),
    ];
    let mut script = lines.into_iter().flatten().join("\n") + ";";
    if with_partitions && !context.is_describing() {
        let registered = context.transaction.partitions(table.id).await?;
        let dropped = registered.iter().filter(|(_, partition)| partition.is_dropped);
        let dropped: Partitions = dropped.map(|(values, it)| (values.clone(), it.location.clone())).collect();
        let access = context.warehouse.access_through(context.transaction, &table.schema).await?;
        let live = Finder::new(table.clone(), registered)?.partitions(&access).await?;
        // The files of one that was dropped would be found again, unless it is dropped again.
        for (values, location) in live.iter().chain(&dropped) {
            let (partition, location) = (partition_clause(table, values), location.as_deref().map(quote_text));
            script += &format!("\nALTER TABLE {name} ADD IF NOT EXISTS {partition}");
            script += &location.map_or(";".into(), |location| format!(" LOCATION {location};"));
            script.extend(dropped.contains_key(values).then(|| format!("\nALTER TABLE {name} DROP {partition};")));
        }
    }
    Ok(Action::lines("SHOW", "Show External Table DDL statement", vec![script]))
}

pub(super) fn partition_clause(table: &ExternalTable, values: &PartitionValues) -> String {
    let pair = |(column, value): (&Column, &Option<String>)| {
        format!("{}={}", quote_name(&column.name), value.as_deref().map_or("NULL".into(), quote_text))
    };
    format!("PARTITION ({})", table.partition_columns().iter().zip(values).map(pair).join(", "))
}

fn list(heading: &str, properties: &BTreeMap<String, String>) -> Option<String> {
    let visible = |text: &str| -> String {
        let escaped = |c: char| if c.is_ascii_control() { format!("\\{:03o}", c as u8) } else { c.into() };
        quote_text(text).chars().map(escaped).collect()
    };
    let mut pairs = properties.iter().map(|(name, value)| format!("{}={}", visible(name), visible(value)));
    (!properties.is_empty()).then(|| format!("{heading} ({})", pairs.join(", ")))
}

/// As the grammar reads it back.
fn written(shape: &Shape) -> String {
    match shape {
        Shape::Scalar(float @ (SqlType::Real | SqlType::Double)) => float.short_name().into(),
        Shape::Scalar(SqlType::Varbyte(bytes)) => format!("varbyte({bytes})"),
        Shape::Scalar(_) => shape.to_string(),
        Shape::Array(element) => format!("array<{}>", written(element)),
        Shape::Map(key, value) => format!("map<{},{}>", written(&Shape::Scalar(*key)), written(value)),
        Shape::Struct(fields) => {
            let field = |(name, shape): &(String, Arc<Shape>)| format!("{}:{}", quote_name(name), written(shape));
            format!("struct<{}>", fields.iter().map(field).join(","))
        }
    }
}
