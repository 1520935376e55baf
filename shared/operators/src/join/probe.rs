//! Running one partition of a join's probe side past the build side.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array,
};
use arrow::compute::take;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use mayfly_kernels::{NO_ROW, Rows};
use mayfly_storage::compacted;

use super::build::Built;
use super::coding::indices;
use super::shape::{Columns, Shape, Singles, Source};

pub struct Probe {
    shape: Arc<Shape>,
    built: Arc<Built>,
    batch_rows: usize,
    rows_left: usize,
    /// `None` once it has ended.
    input: Option<SendableRecordBatchStream>,
    pairing: Option<Pairing>,
    /// In the last partition to end: which build rows were matched, and the first that is not yet passed on.
    remainder: Option<(Vec<bool>, usize)>,
}

/// A batch whose pairs are gone through a batch's worth at a time.
struct Pairing {
    batch: RecordBatch,
    /// For each row, the places of the partners that are left.
    places: Vec<Range<u32>>,
    row: usize,
    matched: Vec<bool>,
}

/// The rows of one side in an output batch.
enum Side<'a> {
    /// NULLs.
    Absent,
    Whole(&'a [ArrayRef]),
    Taken(&'a [ArrayRef], UInt32Array),
}

impl Probe {
    pub fn new(shape: Arc<Shape>, built: Arc<Built>, input: SendableRecordBatchStream, batch_rows: usize) -> Probe {
        let is_needed = built.table.index.slots() > 0 || shape.keeps_unmatched_probe_rows();
        let remainder = if is_needed { None } else { built.leave(&shape).map(|matched| (matched, 0)) };
        let (rows_left, input) = (shape.fetch.unwrap_or(usize::MAX), is_needed.then_some(input));
        Probe { shape, built, batch_rows, rows_left, input, pairing: None, remainder }
    }

    pub async fn next(mut self) -> Result<Option<(RecordBatch, Probe)>> {
        while self.rows_left > 0 {
            let output = if let Some(pairing) = self.pairing.take() {
                // A few rows can make pairs for hours.
                tokio::task::coop::consume_budget().await;
                self.pair(pairing)?
            } else if let Some(input) = &mut self.input {
                match input.try_next().await? {
                    Some(batch) => self.start(batch)?,
                    None => {
                        (self.input, self.remainder) =
                            (None, self.built.leave(&self.shape).map(|matched| (matched, 0)));
                        None
                    }
                }
            } else if let Some((matched, first)) =
                self.remainder.take().filter(|(matched, first)| *first < matched.len())
            {
                let end = matched.len().min(first + self.batch_rows);
                let (rows, marks) = singles(self.shape.build_rows, &matched[first..end], first);
                self.remainder = Some((matched, end));
                let (count, build) = (rows.len(), Side::Taken(&self.built.columns, rows.into()));
                Some(assemble(&self.shape.output, count, &build, &Side::Absent, marks)?)
            } else {
                break;
            };
            if let Some(batch) = output.filter(|batch| batch.num_rows() > 0) {
                let rows = batch.num_rows().min(self.rows_left);
                self.rows_left -= rows;
                return Ok(Some((if rows < batch.num_rows() { batch.slice(0, rows) } else { batch }, self)));
            }
        }
        Ok(None)
    }

    /// Gives all of a batch's output if no row has more than one pair to go through.
    fn start(&mut self, batch: RecordBatch) -> Result<Option<RecordBatch>> {
        let (shape, index, rows) = (&self.shape, &self.built.table.index, batch.num_rows());
        let keys = shape.keys.iter().map(|key| key.probe.evaluate(&batch)?.into_array(rows));
        let slots = self.built.table.find(&keys.collect::<Result<Vec<_>>>()?)?;
        if shape.condition.is_none() && shape.build_rows != Singles::None {
            self.built.visit(&slots);
        }
        if shape.condition.is_some() || shape.pairs && !index.is_unique() {
            self.pairing = Some(Pairing { places: index.places(&slots), row: 0, matched: vec![false; rows], batch });
            return Ok(None);
        }
        if !shape.pairs {
            return self.probe_singles(&batch, &slots.iter().map(|slot| *slot != NO_ROW).collect::<Vec<_>>());
        }
        let (mut slots, mut probe) = (slots, Side::Whole(batch.columns()));
        if !shape.keeps_unmatched_probe_rows() && slots.contains(&NO_ROW) {
            let found = Rows::Run(0..rows).those(|row| slots[row] != NO_ROW);
            slots = found.iter().map(|&row| slots[row as usize]).collect();
            probe = Side::Taken(batch.columns(), found.into());
        }
        let (count, build) = (slots.len(), Side::Taken(&self.built.columns, indices(index.first_rows(slots))));
        assemble(&shape.output, count, &build, &probe, None).map(Some)
    }

    fn pair(&mut self, mut pairing: Pairing) -> Result<Option<RecordBatch>> {
        let shape = &self.shape;
        if pairing.row == pairing.places.len() {
            return if shape.condition.is_some() {
                self.probe_singles(&pairing.batch, &pairing.matched)
            } else {
                Ok(None)
            };
        }
        // Without a condition a row's lack of partners is known at once, and it can keep its place.
        let pads = shape.condition.is_none() && shape.keeps_unmatched_probe_rows();
        let one_is_enough = !shape.pairs && shape.build_rows == Singles::None;
        let (places, mut probe_rows) = pairing.next_pairs(self.batch_rows, pads, one_is_enough);
        let mut build_rows = self.built.table.index.rows_at(places);
        let assemble = |columns: &Columns, build_rows: Vec<u32>, probe_rows: Vec<u32>| {
            let (count, probe) = (probe_rows.len(), Side::Taken(pairing.batch.columns(), probe_rows.into()));
            assemble(columns, count, &Side::Taken(&self.built.columns, indices(build_rows)), &probe, None)
        };
        if let Some((condition, columns)) = shape.condition.as_ref().filter(|_| !build_rows.is_empty()) {
            let pairs = assemble(columns, build_rows.clone(), probe_rows.clone())?;
            let results = condition.evaluate(&pairs)?.into_array(pairs.num_rows())?;
            let results = results.as_boolean();
            let truths =
                results.nulls().map_or_else(|| results.values().clone(), |nulls| results.values() & nulls.inner());
            (build_rows, probe_rows) = truths.set_indices().map(|at| (build_rows[at], probe_rows[at])).unzip();
            self.built.visit(&build_rows);
            probe_rows.iter().for_each(|&row| pairing.matched[row as usize] = true);
        }
        let output = shape.pairs.then(|| assemble(&shape.output, build_rows, probe_rows)).transpose()?;
        self.pairing = Some(pairing);
        Ok(output)
    }

    fn probe_singles(&self, batch: &RecordBatch, matched: &[bool]) -> Result<Option<RecordBatch>> {
        if self.shape.probe_rows == Singles::None {
            return Ok(None);
        }
        let (rows, marks) = singles(self.shape.probe_rows, matched, 0);
        let count = rows.len();
        let probe = if count == matched.len() {
            Side::Whole(batch.columns())
        } else {
            Side::Taken(batch.columns(), rows.into())
        };
        assemble(&self.shape.output, count, &Side::Absent, &probe, marks).map(Some)
    }
}

impl Pairing {
    /// Up to `most` places of build rows, and their probe rows.
    fn next_pairs(&mut self, most: usize, pads: bool, one_is_enough: bool) -> (Vec<u32>, Vec<u32>) {
        let (mut places, mut rows) = (Vec::with_capacity(most), Vec::with_capacity(most));
        while let Some(left) = self.places.get_mut(self.row).filter(|_| places.len() < most) {
            if pads && left.start == left.end {
                places.push(NO_ROW);
                rows.push(self.row as u32);
            }
            if one_is_enough && self.matched[self.row] {
                left.start = left.end;
            }
            for place in left.by_ref().take(most - places.len()) {
                places.push(place);
                rows.push(self.row as u32);
            }
            self.row += usize::from(left.start == left.end);
        }
        (places, rows)
    }
}

/// The rows to pass on, counted from `first`, and their marks.
fn singles(which: Singles, matched: &[bool], first: usize) -> (Vec<u32>, Option<ArrayRef>) {
    let is_marked = which == Singles::Marked;
    let rows =
        Rows::Run(first..first + matched.len()).those(|at| is_marked || matched[at] == (which == Singles::Matched));
    (rows, is_marked.then(|| Arc::new(BooleanArray::from(matched.to_vec())) as ArrayRef))
}

fn assemble(
    columns: &Columns,
    rows: usize,
    build: &Side,
    probe: &Side,
    marks: Option<ArrayRef>,
) -> Result<RecordBatch> {
    let arrays = columns.sources.iter().zip(columns.schema.fields()).map(|(source, field)| {
        let (side, at) = match *source {
            Source::Build(at) => (build, at),
            Source::Probe(at) => (probe, at),
            Source::Mark => (&Side::Whole(marks.as_slice()), 0),
        };
        Ok(match side {
            Side::Absent => new_null_array(field.data_type(), rows),
            Side::Whole(arrays) => arrays[at].clone(),
            Side::Taken(arrays, rows) => compacted(take(&arrays[at], rows, None)?),
        })
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(columns.schema.clone(), arrays.collect::<Result<_>>()?, &options)?)
}
