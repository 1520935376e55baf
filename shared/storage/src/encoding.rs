//! How data files are laid out and compressed.

use arrow::datatypes::{DataType, Schema};
use mayfly_catalog::{Bounds, Zone};
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::ColumnPath;

use crate::zone::PREFIX_BYTES;

/// The unit of pruning, of caching and of splitting a scan.
pub const ROW_GROUP_ROWS: usize = 131_072;
/// Wide rows end a row group early, at this size in memory.
pub(crate) const ROW_GROUP_BYTES: usize = 64 << 20;
/// A file ends with the row group that reaches either size. It is built in memory and written with one request.
pub(crate) const FILE_ROW_GROUPS: usize = 16;
pub(crate) const FILE_BYTES: usize = 96 << 20;
/// Or it ends when the hashes that wait for its Bloom filters take this much memory.
pub(crate) const FILE_HASH_BYTES: usize = 64 << 20;

/// Numbers leave their dictionary at this size, beyond which packing the values themselves is smaller and faster.
const NUMBER_DICTIONARY_BYTES: usize = 64 << 10;
/// Decoded text points into its page, and each batch is charged for all of that page against the memory limit.
const TEXT_PAGE_BYTES: usize = 128 << 10;

/// [`crate::decode`] must read whatever these produce.
pub(crate) fn writer_properties(schema: &Schema, has_dictionary: bool) -> WriterProperties {
    let mut builder = WriterProperties::builder()
        .set_compression(Compression::LZ4_RAW)
        // For other engines. Our own zone maps are in the file's index.
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_dictionary_enabled(has_dictionary)
        .set_offset_index_disabled(true)
        .set_data_page_row_count_limit(ROW_GROUP_ROWS);
    for field in schema.fields().iter().filter(|field| field.data_type().is_primitive()) {
        let column = || ColumnPath::from(field.name().as_str());
        builder = builder.set_column_dictionary_page_size_limit(column(), NUMBER_DICTIONARY_BYTES);
        // Bit-packed codes and deltas leave a compressor little to find.
        if !matches!(field.data_type(), DataType::Float32 | DataType::Float64 | DataType::Decimal128(19.., _)) {
            builder = builder
                .set_column_encoding(column(), Encoding::DELTA_BINARY_PACKED)
                .set_column_compression(column(), Compression::UNCOMPRESSED);
        }
    }
    for field in
        schema.fields().iter().filter(|field| matches!(field.data_type(), DataType::Utf8View | DataType::BinaryView))
    {
        let column = || ColumnPath::from(field.name().as_str());
        builder = builder.set_column_data_page_size_limit(column(), TEXT_PAGE_BYTES);
        if *field.data_type() == DataType::Utf8View {
            builder = builder.set_column_statistics_enabled(column(), EnabledStatistics::None);
        }
    }
    builder.build()
}

/// Whether so many of a chunk's texts differ that a dictionary would fill up, and be given up, having saved nothing.
pub(crate) fn is_free_text(distinct: usize, rows: usize) -> bool {
    rows >= ROW_GROUP_ROWS / 2 && distinct > rows / 10 * 9
}

/// Parquet's statistics for text, which the writer would take as long to find again as the zone took.
pub(crate) fn text_statistics(zone: &Zone) -> Statistics {
    let (least, most) = match &zone.bounds {
        // Other engines count trailing blanks, and want a bound to be text.
        Bounds::Bytes(least, most) if !zone.trailing_blanks => (Some(least), Some(most)),
        _ => (None, None),
    };
    let [least, most] = [least, most].map(|bound| bound.filter(|bytes| str::from_utf8(bytes).is_ok()));
    let (least, most) = least.zip(most).unzip();
    let [is_least, is_most] = [least, most].map(|bound| bound.is_some_and(|bytes| bytes.len() < PREFIX_BYTES));
    let [least, most] = [least, most].map(|bound| bound.cloned().map(Into::into));
    let statistics = ValueStatistics::new(least, most, None, Some(zone.nulls), false);
    Statistics::ByteArray(statistics.with_min_is_exact(is_least).with_max_is_exact(is_most))
}
