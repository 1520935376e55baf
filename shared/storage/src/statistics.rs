//! What manifests say of a table's rows. Every figure is marked inexact, so that it steers the plan and never stands
//! in for a result.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Statistics};
use datafusion::scalar::ScalarValue;
use mayfly_catalog::{Bounds, Column, DataFile, Distinct, Zone};
use mayfly_dialect::arrow_type;

use crate::initial::Zones;

const STRING_VIEW_BYTES: usize = 16;

pub(crate) fn estimate(files: &[&DataFile], columns: &[Column], zones: &Zones) -> Statistics {
    let rows = files.iter().map(|file| file.live_rows()).sum::<u64>() as usize;
    let column_statistics: Vec<_> = columns.iter().map(|column| describe(files, rows, column, zones)).collect();
    let size: usize = column_statistics.iter().filter_map(|column| column.byte_size.get_value()).sum();
    Statistics {
        num_rows: Precision::Inexact(rows),
        total_byte_size: Precision::Inexact(size.max(rows)),
        column_statistics,
    }
}

fn describe(files: &[&DataFile], rows: usize, column: &Column, zones: &Zones) -> ColumnStatistics {
    let (mut zone, mut nulls, mut stored_bytes) = (Zone::default(), 0, 0);
    let (mut distinct, mut sketched_rows) = (Distinct::of([]), 0);
    for file in files {
        let stored = file.position_of(column.id).map(|at| &file.columns[at]);
        let Some(part) = stored.map(|stored| &stored.zone).or(zones.of_initial(column.id)) else { continue };
        zone.include(part);
        nulls += part.nulls * file.live_rows() / stored.map_or(1, |_| file.rows().max(1));
        stored_bytes += stored.map_or(0, |stored| stored.stored_bytes as usize);
        let sketch = stored.and_then(|stored| stored.distinct.as_ref());
        sketch.into_iter().for_each(|sketch| distinct.include(sketch));
        if sketch.is_some() || stored.is_none() || part.bounds == Bounds::Empty {
            sketched_rows += file.live_rows() as usize;
        }
    }
    let data_type = arrow_type(column.sql_type);
    let size = data_type.primitive_width().map_or(STRING_VIEW_BYTES * rows + stored_bytes, |width| width * rows);
    let bound = |value| scalar(value, &data_type).map_or(Precision::Absent, Precision::Inexact);
    let (min_value, max_value) = match zone.bounds {
        Bounds::Int(least, most) => (bound(least), bound(most)),
        _ => (Precision::Absent, Precision::Absent),
    };
    let is_sketched = 2 * sketched_rows >= rows;
    let distinct_count = is_sketched.then(|| (distinct.count().round() as usize).min(rows));
    ColumnStatistics {
        null_count: Precision::Inexact(nulls as usize),
        byte_size: Precision::Inexact(size),
        distinct_count: distinct_count.map_or(Precision::Absent, Precision::Inexact),
        min_value,
        max_value,
        ..ColumnStatistics::new_unknown()
    }
}

fn scalar(value: i128, data_type: &DataType) -> Option<ScalarValue> {
    Some(match data_type {
        DataType::Int16 => ScalarValue::Int16(value.try_into().ok()),
        DataType::Int32 => ScalarValue::Int32(value.try_into().ok()),
        DataType::Int64 => ScalarValue::Int64(value.try_into().ok()),
        DataType::Date32 => ScalarValue::Date32(value.try_into().ok()),
        DataType::Decimal128(precision, scale) => ScalarValue::Decimal128(Some(value), *precision, *scale),
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            ScalarValue::TimestampMicrosecond(value.try_into().ok(), zone.clone())
        }
        _ => return None,
    })
}
