//! Numbers for strings, which hold across row groups.
//!
//! Each row group has its own dictionaries, but a table of groups outlives them. So the strings of a key, of a MIN or
//! MAX, or of the two sides of a comparison are numbered in a vocabulary, and the kernels see only the numbers.

use std::hash::BuildHasher;

use arrow::array::{ArrayRef, Int64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::row::{RowConverter, Rows, SortField};
use hashbrown::{DefaultHashBuilder, HashTable};

/// Past either size a vocabulary starts afresh.
const MAX_WORDS: usize = 1 << 19;
const MAX_BYTES: usize = 16 << 20;

/// Sorting more strings than this for a row group costs more than the kernels save.
pub const MAX_ORDERED_WORDS: usize = 1 << 14;

pub struct Vocabulary {
    converter: RowConverter,
    /// In Arrow's row format, whose bytes order as the values do.
    words: Rows,
    numbers: HashTable<u32>,
    hasher: DefaultHashBuilder,
    /// Numbers order as their words do.
    pub ordered: bool,
    /// How many words there were when they were last sorted.
    sorted: usize,
}

impl Vocabulary {
    pub fn new(data_type: &DataType, ordered: bool) -> Result<Self, ArrowError> {
        let converter = RowConverter::new(vec![SortField::new(data_type.clone())])?;
        let words = converter.empty_rows(0, 0);
        Ok(Self {
            converter,
            words,
            numbers: HashTable::new(),
            hasher: DefaultHashBuilder::default(),
            ordered,
            sorted: 0,
        })
    }

    /// The numbers of the values that are not NULL. A new value gets the next number, whatever its order.
    pub fn number(&mut self, values: &ArrayRef) -> Result<Vec<u32>, ArrowError> {
        let rows = self.converter.convert_columns(std::slice::from_ref(values))?;
        let Self { words, numbers, hasher, .. } = self;
        let present = rows.iter().enumerate().filter(|(at, _)| values.is_valid(*at));
        let number = |(_, row): (usize, arrow::row::Row)| {
            let word = |number: &u32| words.row(*number as usize);
            let entry = numbers.entry(hasher.hash_one(row), |at| word(at) == row, |at| hasher.hash_one(word(at)));
            let number = *entry.or_insert(words.num_rows() as u32).get();
            if number as usize == words.num_rows() {
                words.push(row);
            }
            number
        };
        Ok(present.map(number).collect())
    }

    pub fn is_out_of_order(&self) -> bool {
        self.ordered && self.len() > self.sorted
    }

    /// Renumbers the words by their order, if they must have one.
    pub fn sort(&mut self) -> Result<(), ArrowError> {
        if !self.is_out_of_order() {
            return Ok(());
        }
        let mut sorted: Vec<_> = self.words.iter().collect();
        sorted.sort();
        let sorted = self.converter.convert_rows(sorted)?.swap_remove(0);
        self.clear();
        self.sorted = self.number(&sorted)?.len();
        Ok(())
    }

    pub fn clear(&mut self) {
        self.words = self.converter.empty_rows(0, 0);
        self.numbers = HashTable::new();
        self.sorted = 0;
    }

    pub fn len(&self) -> usize {
        self.words.num_rows()
    }

    pub fn is_full(&self) -> bool {
        self.len() > if self.ordered { MAX_ORDERED_WORDS } else { MAX_WORDS } || self.bytes() > MAX_BYTES
    }

    pub fn bytes(&self) -> usize {
        self.words.size() + self.numbers.allocation_size()
    }

    /// The words, by number.
    pub fn words(&self) -> Result<ArrayRef, ArrowError> {
        Ok(self.converter.convert_rows(&self.words)?.swap_remove(0))
    }
}

/// The `words` that have the given numbers.
pub fn spell(words: &ArrayRef, numbers: Vec<i64>, nulls: Option<NullBuffer>) -> Result<ArrayRef, ArrowError> {
    let taken = take(words, &Int64Array::new(numbers.into(), nulls), None)?;
    // Views would keep the whole vocabulary alive, and be charged for it, in every batch.
    Ok(crate::string_views::unshared(taken))
}
