//! The groups so far, and their totals.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, aggregate_expressions, evaluate_many};
use itertools::Itertools;
use mayfly_kernels::Numbering;
use mayfly_storage::{compacted, from_integers, low_words};

use crate::Expression;
use crate::integers::no_integer;

pub struct Table {
    node: Arc<AggregateExec>,
    /// Each aggregate's arguments or, in a last stage, the columns of its state.
    arguments: Vec<Vec<Expression>>,
    /// From the first NULL on, a key has one more word, with a bit for each column that is NULL.
    numbering: Numbering,
    totals: Vec<Box<dyn GroupsAccumulator>>,
}

/// What a batch brings.
struct Input {
    keys: Vec<ArrayRef>,
    arguments: Vec<Vec<ArrayRef>>,
    filters: Vec<Option<BooleanArray>>,
}

#[derive(Clone, Copy)]
pub enum Output {
    States,
    Results,
}

impl Table {
    pub fn new(node: Arc<AggregateExec>) -> Result<Table> {
        let keys = node.group_expr().expr().len();
        Ok(Table {
            arguments: aggregate_expressions(node.aggr_expr(), node.mode(), keys)?,
            numbering: Numbering::new(keys),
            totals: node.aggr_expr().iter().map(|call| call.create_groups_accumulator()).try_collect()?,
            node,
        })
    }

    pub fn groups(&self) -> usize {
        self.numbering.count()
    }

    /// Memory held.
    pub fn bytes(&self) -> usize {
        self.numbering.bytes() + self.totals.iter().map(|total| total.size()).sum::<usize>()
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let Input { keys, arguments, filters } = self.evaluate(batch)?;
        let words = self.words(&keys)?;
        let (groups, count) = (self.numbering.number(&words), self.groups());
        for ((total, values), filter) in self.totals.iter_mut().zip(&arguments).zip(&filters) {
            match self.node.mode() {
                AggregateMode::Partial => total.update_batch(values, &groups, filter.as_ref(), count)?,
                _ => total.merge_batch(values, &groups, count)?,
            }
        }
        Ok(())
    }

    /// A first stage's output, with each row as a group of its own.
    pub fn pass(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let Input { keys: mut columns, arguments, filters } = self.evaluate(batch)?;
        for ((total, values), filter) in self.totals.iter().zip(&arguments).zip(&filters) {
            columns.extend(total.convert_to_state(values, filter.as_ref())?);
        }
        Ok(RecordBatch::try_new(self.node.schema(), columns)?)
    }

    /// All the groups, which leaves none.
    pub fn drain(
        &mut self,
        output: Output,
        schema: SchemaRef,
        batch_rows: usize,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let Table { numbering, totals, node, .. } = std::mem::replace(self, Table::new(self.node.clone())?);
        let (count, width, columns) = (numbering.count(), numbering.width(), node.group_expr().expr().len());
        let (words, mut values) = (numbering.into_keys(), Vec::new());
        for mut total in totals.into_iter().filter(|_| count > 0) {
            match output {
                Output::States => values.extend(total.state(EmitTo::All)?),
                Output::Results => values.push(total.evaluate(EmitTo::All)?),
            }
        }
        Ok((0..count).step_by(batch_rows).map(move |first| {
            let rows = batch_rows.min(count - first);
            let words = &words[first * width..][..rows * width];
            let key = |column: usize| {
                let is_present = |row: usize| words[row * width + columns] >> column & 1 == 0;
                let nulls = (width > columns).then(|| NullBuffer::new(BooleanBuffer::collect_bool(rows, is_present)));
                let numbers = words.chunks_exact(width).map(|key| key[column].into());
                from_integers(numbers, nulls, schema.field(column).data_type()).ok_or_else(no_integer)
            };
            let totals = values.iter().map(|all| Ok(compacted(all.slice(first, rows))));
            Ok(RecordBatch::try_new(schema.clone(), (0..columns).map(key).chain(totals).try_collect()?)?)
        }))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<Input> {
        let column = |expr: &Expression| expr.evaluate(batch)?.into_array(batch.num_rows());
        let is_first = *self.node.mode() == AggregateMode::Partial;
        let filter = |expr: &Option<Expression>| {
            expr.as_ref().filter(|_| is_first).map(|expr| column(expr).map(|it| it.as_boolean().clone())).transpose()
        };
        Ok(Input {
            keys: self.node.group_expr().expr().iter().map(|(key, _)| column(key)).try_collect()?,
            arguments: evaluate_many(&self.arguments, batch)?,
            filters: self.node.filter_expr().iter().map(filter).try_collect()?,
        })
    }

    /// The rows' keys, end to end.
    fn words(&mut self, keys: &[ArrayRef]) -> Result<Vec<i64>> {
        if self.numbering.width() == keys.len() && keys.iter().any(|key| key.null_count() > 0) {
            self.numbering.widen();
        }
        let width = self.numbering.width();
        if width == 1 {
            return low_words(&keys[0]).ok_or_else(no_integer);
        }
        let mut words = vec![0; keys[0].len() * width];
        for (column, key) in keys.iter().enumerate() {
            let values = low_words(key).ok_or_else(no_integer)?;
            words.chunks_exact_mut(width).zip(values).for_each(|(key, value)| key[column] = value);
            if let Some(nulls) = key.nulls() {
                for row in (!nulls.inner()).set_indices() {
                    words[row * width + column] = 0;
                    words[row * width + keys.len()] |= 1 << column;
                }
            }
        }
        Ok(words)
    }
}
