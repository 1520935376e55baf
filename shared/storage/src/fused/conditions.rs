//! A scan's filters, in two parts: what the kernels test in every row, and what is left for the rows that remain.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::prep_null_mask_filter;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{conjunction_opt, split_conjunction};
use itertools::Itertools;
use mayfly_kernels::Rows;

use super::arrays;
use super::pipeline::Expression;
use super::translate::Translation;
use crate::ScanExec;
use crate::decode::Decoded;

/// So many rows are tested at once, so that what is computed on the way stays in the cache.
const TESTED_ROWS: usize = 4096;

#[derive(Debug)]
pub struct Conditions {
    /// It has no filter if the kernels cover none.
    pub translation: Arc<Translation>,
    /// The same for DataFusion, in case the kernels decline a row group.
    pub early: Vec<Test>,
    /// What the kernels do not cover, and anything that reads free text.
    pub late: Vec<Test>,
}

/// A condition over some of the scan's columns.
#[derive(Debug)]
pub struct Test {
    pub columns: Vec<usize>,
    /// Of those columns, as the condition numbers them.
    schema: SchemaRef,
    condition: Expression,
}

impl Conditions {
    pub fn of(filters: &[Expression], scan: &ScanExec, schema: &SchemaRef) -> Option<Conditions> {
        let is_early = |term: &Expression| {
            !collect_columns(term).iter().any(|column| scan.is_free_text(column.index()))
                && Translation::of_filters(std::slice::from_ref(term), schema)
                    .is_some_and(|it| it.vocabularies.is_empty())
        };
        let (mut early, mut late) = (Vec::new(), Vec::new());
        for filter in filters {
            let (first, rest): (Vec<_>, Vec<_>) = split_conjunction(filter).into_iter().cloned().partition(is_early);
            early.extend(conjunction_opt(first));
            late.extend(rest);
        }
        let translation = Arc::new(Translation::of_filters(&early, schema)?);
        let [early, late] =
            [early, late].map(|terms| terms.into_iter().map(|term| Test::of(term, schema)).collect::<Option<_>>());
        Some(Conditions { translation, early: early?, late: late? })
    }
}

impl Test {
    fn of(condition: Expression, schema: &SchemaRef) -> Option<Test> {
        let columns: Vec<usize> = collect_columns(&condition).iter().map(Column::index).sorted().dedup().collect();
        let renumber = |node: Expression| {
            let Some(column) = node.downcast_ref::<Column>() else { return Ok(Transformed::no(node)) };
            let place = columns.partition_point(|at| *at < column.index());
            Ok(Transformed::yes(Arc::new(Column::new(column.name(), place)) as Expression))
        };
        let condition = condition.transform_up(renumber).ok()?.data;
        Some(Test { schema: Arc::new(schema.project(&columns).ok()?), columns, condition })
    }

    /// Those of `rows` that pass. `None` if the condition fails for one.
    pub fn keep(&self, chunks: &[Arc<Decoded>], rows: &Rows) -> Option<Vec<u32>> {
        if let Some(kept) = self.keep_by_entries(chunks, rows) {
            return Some(kept);
        }
        let mut kept = Vec::with_capacity(rows.count());
        for part in rows.parts(TESTED_ROWS) {
            let fields = self.columns.iter().zip(self.schema.fields());
            let arrays = fields.map(|(&at, field)| arrays::gather(&chunks[at], &part, field.data_type()));
            let passes = self.evaluate(arrays.collect::<Option<_>>()?, part.count())?;
            kept.extend(part.those(|at| passes[at]));
        }
        Some(kept)
    }

    /// Tests a string's dictionary, if that is the shorter way.
    fn keep_by_entries(&self, chunks: &[Arc<Decoded>], rows: &Rows) -> Option<Vec<u32>> {
        let Decoded::Strings { codes, entries } = &*chunks[*self.columns.iter().exactly_one().ok()?] else {
            return None;
        };
        (entries.len() < rows.count()).then_some(())?;
        let mut passes = Vec::with_capacity(entries.len());
        for start in (0..entries.len()).step_by(TESTED_ROWS) {
            let count = TESTED_ROWS.min(entries.len() - start);
            passes.extend(self.evaluate(vec![entries.slice(start, count)], count)?);
        }
        let passes = codes.integers(rows, |code| passes.get(code as usize) == Some(&true))?;
        let Some(present) = codes.present(rows) else { return Some(rows.those(|at| passes[at])) };
        let null_passes = self.evaluate(vec![new_null_array(entries.data_type(), 1)], 1)?[0];
        Some(rows.those(|at| if present[at] { passes[at] } else { null_passes }))
    }

    fn evaluate(&self, arrays: Vec<ArrayRef>, rows: usize) -> Option<Vec<bool>> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options).ok()?;
        let results = self.condition.evaluate(&batch).ok()?.into_array(rows).ok()?;
        let results = results.as_boolean_opt()?;
        let truths = if results.null_count() > 0 { prep_null_mask_filter(results) } else { results.clone() };
        Some(truths.values().iter().collect())
    }
}
