//! LIKE with a constant pattern of words between `%` signs, which Arrow would make a regular expression of.
//!
//! Strings that lie end to end, as a decoded chunk's do, are searched many at once for the longest word.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, ByteView, RecordBatch, StringViewArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Schema};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{LikeExpr, Literal};
use datafusion::scalar::ScalarValue;
use memchr::memmem::Finder;

use super::pipeline::Expression;

/// How far a search runs on beyond the string that it is for.
const LOOK_AHEAD_BYTES: usize = 4096;
const MAX_INLINE_BYTES: usize = 12;

/// The faster form of `expr`, if it is such a LIKE.
pub fn fast_like(expr: Expression) -> Expression {
    Words::of(&expr).map_or(expr, |words| Arc::new(words))
}

#[derive(Clone, Debug)]
struct Words {
    value: Expression,
    pattern: String,
    negated: bool,
    prefix: String,
    /// At least one.
    middle: Vec<Finder<'static>>,
    suffix: String,
}

impl Words {
    fn of(expr: &Expression) -> Option<Words> {
        let like = expr.downcast_ref::<LikeExpr>().filter(|like| !like.case_insensitive())?;
        let ScalarValue::Utf8View(Some(pattern)) = like.pattern().downcast_ref::<Literal>()?.value() else {
            return None;
        };
        let (prefix, rest) = pattern.split_once('%').filter(|_| !pattern.contains(['_', '\\']))?;
        let (middle, suffix) = rest.rsplit_once('%')?;
        let words = middle.split('%').filter(|word| !word.is_empty());
        let middle: Vec<_> = words.map(|word| Finder::new(word).into_owned()).collect();
        (!middle.is_empty()).then(|| Words {
            value: like.expr().clone(),
            pattern: pattern.clone(),
            negated: like.negated(),
            prefix: prefix.into(),
            middle,
            suffix: suffix.into(),
        })
    }

    fn matches(&self, text: &[u8]) -> bool {
        let rest = text.strip_prefix(self.prefix.as_bytes()).and_then(|rest| rest.strip_suffix(self.suffix.as_bytes()));
        let after = |rest: &'_ [u8], word: &Finder| word.find(rest).map(|at| at + word.needle().len());
        rest.is_some_and(|rest| {
            self.middle.iter().try_fold(0, |at, word| Some(at + after(&rest[at..], word)?)).is_some()
        })
    }

    fn test(&self, values: &StringViewArray) -> BooleanBuffer {
        let longest = self.middle.iter().max_by_key(|word| word.needle().len()).unwrap_or(&self.middle[0]);
        let word_bytes = longest.needle().len();
        // A buffer and a range of it in which the longest word does not start; and where the last string ended.
        let (mut clear, mut last_end): ((u32, Range<usize>), usize) = ((0, 0..0), 0);
        BooleanBuffer::collect_bool(values.len(), |row| {
            let view = ByteView::from(values.views()[row]);
            let (start, length) = (view.offset as usize, view.length as usize);
            let may_match = length >= word_bytes
                && (length <= MAX_INLINE_BYTES || {
                    let (end, starts) = (start + length, start..start + length - word_bytes + 1);
                    if clear.0 != view.buffer_index || starts.start < clear.1.start || starts.end > clear.1.end {
                        let buffer = &values.data_buffers()[view.buffer_index as usize];
                        let follows = start.wrapping_sub(last_end) < 8 * MAX_INLINE_BYTES;
                        let far = (end + if follows { LOOK_AHEAD_BYTES } else { 0 }).min(buffer.len());
                        let free = longest.find(&buffer[start..far]).unwrap_or(far - start - word_bytes + 1);
                        clear = (view.buffer_index, start..start + free);
                    }
                    last_end = end;
                    starts.end > clear.1.end
                });
            (may_match && self.matches(values.value(row).as_bytes())) != self.negated
        })
    }
}

impl PartialEq for Words {
    fn eq(&self, other: &Self) -> bool {
        (&self.value, &self.pattern, self.negated) == (&other.value, &other.pattern, other.negated)
    }
}

impl Eq for Words {}

impl Hash for Words {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.value, &self.pattern, self.negated).hash(state);
    }
}

impl fmt::Display for Words {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}LIKE {}", self.value, if self.negated { "NOT " } else { "" }, self.pattern)
    }
}

impl PhysicalExpr for Words {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, schema: &Schema) -> Result<bool> {
        self.value.nullable(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let values = self.value.evaluate(batch)?.into_array(batch.num_rows())?;
        let values = values.as_string_view();
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(self.test(values), values.nulls().cloned()))))
    }

    fn children(&self) -> Vec<&Expression> {
        vec![&self.value]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Expression>) -> Result<Expression> {
        Ok(Arc::new(Words { value: children.swap_remove(0), ..Words::clone(&self) }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
