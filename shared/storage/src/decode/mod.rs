//! From the pages of a column chunk straight to a narrow column, with no Arrow array on the way.
//!
//! It reads what [`crate::encoding`] writes: version 1 pages, of which the first may hold dictionary codes and the
//! rest plain or delta-packed values.

mod runs;

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, BinaryBuilder, BinaryViewArray, StringArray, StringViewArray};
use bytes::Bytes;
use mayfly_catalog::Result;
use mayfly_kernels::{Column, InstructionSet};
use parquet::basic::{ConvertedType, Encoding, Type};
use parquet::column::page::Page;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use crate::data_file::undecodable;
use crate::row_group::{Chunks, RowGroup};

#[derive(Debug)]
pub(crate) enum Decoded {
    Numbers(Column),
    /// Text or bytes, as codes into `entries`. A value that its file holds outside the dictionary has its own entry.
    Strings {
        codes: Column,
        entries: ArrayRef,
    },
    /// Decimals too far apart for 64-bit lanes.
    TooWide,
}

impl Decoded {
    /// What the kernels see of it.
    pub fn column(&self) -> Option<&Column> {
        match self {
            Decoded::Numbers(column) | Decoded::Strings { codes: column, .. } => Some(column),
            Decoded::TooWide => None,
        }
    }

    /// Memory held.
    pub fn bytes(&self) -> usize {
        match self {
            Decoded::Numbers(column) => column.bytes(),
            Decoded::Strings { codes, entries } => codes.bytes() + entries.get_array_memory_size(),
            Decoded::TooWide => 0,
        }
    }
}

/// Holds the buffers that one chunk after another is decoded in.
pub(crate) struct Decoder {
    set: InstructionSet,
    codes: Vec<u32>,
    integers: Vec<i64>,
}

/// The values of a page, without its NULLs.
#[derive(Default)]
struct Values {
    bytes: Bytes,
    count: usize,
}

#[derive(Default)]
struct Pages {
    dictionary: Values,
    /// How many values, from the first on, are codes; those are in [`Decoder::codes`].
    coded: usize,
    rest: Vec<(Encoding, Values)>,
    /// Empty if no row is NULL.
    valid: Vec<bool>,
}

impl Decoder {
    pub fn new(set: InstructionSet) -> Self {
        Self { set, codes: Vec::new(), integers: Vec::new() }
    }

    /// Decodes `bytes`, the chunk of the file's column `column`.
    pub fn decode(&mut self, group: &RowGroup, column: usize, bytes: Bytes) -> Result<Decoded> {
        let metadata = group.file.parquet.metadata().row_group(group.number).column(group.file.first_leaf(column));
        let chunks = Arc::new(Chunks(vec![(group.chunk(column).span.offset, bytes)]));
        let pages = SerializedPageReader::new(chunks, metadata, group.rows(), None).and_then(Iterator::collect);
        let pages = pages.map_err(|cause| undecodable(&group.store, &group.file.key, cause))?;
        let has_nulls = group.chunk(column).zone.nulls > 0;
        let decoded =
            self.split(pages, metadata, group.rows(), has_nulls).and_then(|pages| self.join(&pages, metadata));
        decoded.ok_or_else(|| {
            let cause = format!("a page of column {} is malformed", metadata.column_path());
            undecodable(&group.store, &group.file.key, cause)
        })
    }

    /// Separates levels, codes and other values.
    fn split(&mut self, list: Vec<Page>, metadata: &ColumnChunkMetaData, rows: usize, nulls: bool) -> Option<Pages> {
        self.codes.resize(self.codes.len().max(rows), 0);
        let (mut pages, mut rows_left) = (Pages::default(), rows);
        for page in list {
            let (mut bytes, mut count, encoding) = match page {
                Page::DictionaryPage { buf, num_values, .. } => {
                    pages.dictionary = Values { bytes: buf, count: num_values as usize };
                    continue;
                }
                Page::DataPage { buf, num_values, encoding, .. } => (buf, num_values as usize, encoding),
                Page::DataPageV2 { .. } => return None,
            };
            rows_left = rows_left.checked_sub(count)?;
            if metadata.column_descr().max_def_level() > 0 {
                let end = 4 + u32::from_le_bytes(*bytes.first_chunk()?) as usize;
                let encoded = bytes.get(4..end)?;
                if nulls {
                    let levels = &mut self.codes[pages.coded..][..count];
                    runs::hybrid(self.set, encoded, 1, levels)?;
                    pages.valid.extend(levels.iter().map(|&level| level == 1));
                    count = levels.iter().filter(|&&level| level == 1).count();
                }
                bytes = bytes.slice(end..);
            }
            if encoding == Encoding::RLE_DICTIONARY && pages.rest.is_empty() {
                let (&bits, encoded) = bytes.split_first()?;
                runs::hybrid(self.set, encoded, bits.into(), &mut self.codes[pages.coded..][..count])?;
                pages.coded += count;
            } else {
                pages.rest.push((encoding, Values { bytes, count }));
            }
        }
        (rows_left == 0).then_some(pages)
    }

    fn join(&mut self, pages: &Pages, metadata: &ColumnChunkMetaData) -> Option<Decoded> {
        let (set, codes) = (self.set, &self.codes[..pages.coded]);
        let with_nulls = |column: Column| if pages.valid.is_empty() { column } else { column.with_nulls(&pages.valid) };
        let column = match metadata.column_type() {
            Type::INT32 => self.integers(pages, |bytes| i32::from_le_bytes(bytes).into())?,
            Type::INT64 => self.integers(pages, i64::from_le_bytes)?,
            Type::FLOAT => Column::from_singles(set, &expand(pages, codes, |page| plain(page, f32::from_le_bytes))?),
            Type::DOUBLE => Column::from_doubles(set, &expand(pages, codes, |page| plain(page, f64::from_le_bytes))?),
            Type::BOOLEAN => Column::from_codes(set, &expand(pages, codes, |page| booleans(set, page))?, 2)?,
            Type::FIXED_LEN_BYTE_ARRAY => {
                let size = usize::try_from(metadata.column_descr().type_length()).ok()?;
                match Column::from_wide_integers(&expand(pages, codes, |page| decimals(page, size))?) {
                    Some(column) => column,
                    None => return Some(Decoded::TooWide),
                }
            }
            Type::BYTE_ARRAY => {
                let (codes, entries) = self.strings(pages)?;
                let is_text = metadata.column_descr().converted_type() == ConvertedType::UTF8;
                // Text that lies end to end is checked in one pass, where views are checked one by one.
                let entries: ArrayRef = match is_text {
                    true => Arc::new(StringViewArray::from(&StringArray::try_from_binary(entries).ok()?)),
                    false => Arc::new(BinaryViewArray::from(&entries)),
                };
                return Some(Decoded::Strings { codes: with_nulls(codes), entries });
            }
            Type::INT96 => return None,
        };
        Some(Decoded::Numbers(with_nulls(column)))
    }

    fn integers<const N: usize>(&mut self, pages: &Pages, read: fn([u8; N]) -> i64) -> Option<Column> {
        let (dictionary, codes) = (plain(&pages.dictionary, read)?, &self.codes[..pages.coded]);
        if pages.rest.is_empty() {
            // The dictionary is narrowed, and the rows only once.
            let entries: Vec<i128> = dictionary.into_iter().map(i128::from).collect();
            return Column::from_wide_integers(&entries)?.take(self.set, codes);
        }
        let count = pages.coded + pages.rest.iter().map(|(_, page)| page.count).sum::<usize>();
        self.integers.resize(self.integers.len().max(count), 0);
        let mut out = &mut self.integers[..count];
        for (out, &code) in out.split_off_mut(..codes.len())?.iter_mut().zip(codes) {
            *out = *dictionary.get(code as usize)?;
        }
        for (encoding, page) in &pages.rest {
            let out = out.split_off_mut(..page.count)?;
            (*encoding == Encoding::DELTA_BINARY_PACKED).then_some(())?;
            runs::deltas(self.set, &page.bytes, out)?;
            if N == 4 {
                out.iter_mut().for_each(|value| *value = (*value as i32).into());
            }
        }
        Some(Column::from_integers(self.set, &self.integers[..count]))
    }

    fn strings(&mut self, pages: &Pages) -> Option<(Column, BinaryArray)> {
        let all = [Some(&pages.dictionary)].into_iter().chain(plain_pages(pages)).collect::<Option<Vec<_>>>()?;
        let count: usize = all.iter().map(|page| page.count).sum();
        let bytes = all.iter().map(|page| page.bytes.len()).sum::<usize>().checked_sub(4 * count)?;
        i32::try_from(bytes).ok()?;
        let mut entries = BinaryBuilder::with_capacity(count, bytes);
        for page in all {
            let mut rest = &page.bytes[..];
            for _ in 0..page.count {
                let length = u32::from_le_bytes(*rest.split_off(..4)?.first_chunk()?);
                entries.append_value(rest.split_off(..length as usize)?);
            }
        }
        let own_entries = pages.dictionary.count as u32..count as u32;
        let codes = &mut self.codes[..pages.coded + own_entries.len()];
        codes[pages.coded..].iter_mut().zip(own_entries).for_each(|(code, entry)| *code = entry);
        Some((Column::from_codes(self.set, codes, count)?, entries.finish()))
    }
}

/// All the values, given how to read a plain page.
fn expand<T: Copy>(pages: &Pages, codes: &[u32], read: impl Fn(&Values) -> Option<Vec<T>>) -> Option<Vec<T>> {
    let dictionary = read(&pages.dictionary)?;
    codes.iter().max().is_none_or(|&code| (code as usize) < dictionary.len()).then_some(())?;
    let mut values: Vec<T> = codes.iter().map(|&code| dictionary[code as usize]).collect();
    for page in plain_pages(pages) {
        values.extend(read(page?)?);
    }
    Some(values)
}

/// The pages after the codes; `None` for one that is not plain.
fn plain_pages(pages: &Pages) -> impl Iterator<Item = Option<&Values>> {
    pages.rest.iter().map(|(encoding, page)| (*encoding == Encoding::PLAIN).then_some(page))
}

fn plain<T, const N: usize>(page: &Values, read: impl Fn([u8; N]) -> T) -> Option<Vec<T>> {
    Some(page.bytes.as_chunks().0.get(..page.count)?.iter().map(|&bytes| read(bytes)).collect())
}

fn booleans(set: InstructionSet, page: &Values) -> Option<Vec<u32>> {
    let mut values = vec![0; page.count];
    mayfly_kernels::unpack(set, page.bytes.get(..page.count.div_ceil(8))?, 1, &mut values);
    Some(values)
}

/// Big-endian two's complement, of `size` bytes each.
fn decimals(page: &Values, size: usize) -> Option<Vec<i128>> {
    (1..=16).contains(&size).then_some(())?;
    let read = |bytes: &[u8]| {
        let mut padded = [0; 16];
        padded[..size].copy_from_slice(bytes);
        i128::from_be_bytes(padded) >> (8 * (16 - size))
    };
    Some(page.bytes.get(..page.count * size)?.chunks_exact(size).map(read).collect())
}
