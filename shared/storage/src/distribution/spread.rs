//! Putting a load's rows into buckets as they come. Each bucket keeps their order, so a sorted load needs no other sort.
//!
//! The size of a load is only estimated. So rows are first held back, until they are enough for two buckets: a small load
//! never gets that far. If a load outgrows the buckets that were then chosen, the same is done again.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{BatchCoalescer, take_record_batch};
use arrow::datatypes::Schema;
use mayfly_catalog::{Bucket, Column, Result};
use mayfly_dialect::{IntoSql, size_of_rows};

use super::{Bucketing, hashes_of_keys};
use crate::compaction::SMALL_BYTES;
use crate::encoding::{ROW_GROUP_BYTES, ROW_GROUP_ROWS};
use crate::gather::{Filling, Gathered, Gatherer, Target};

/// A file of each bucket is built at once. VACUUM makes more buckets, one after another.
const MOST_BITS: u8 = 4;
/// Buckets are chosen again when the load is so many times what they were chosen for.
const OUTGROWN: u64 = 4;
/// The few rows that a bucket gets of each batch are copied together, into batches of up to these sizes.
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 2 << 20;

pub(crate) struct Spreader {
    whole: Bucket,
    /// The place of the DISTKEY.
    key: usize,
    run: u64,
    bucketing: Bucketing,
    /// Estimates for this writer, and for the whole load.
    expected_rows: u64,
    load_rows: u64,
    memory_bytes: usize,

    seen_rows: u64,
    held: Vec<RecordBatch>,
    held_size: (u64, usize),
    /// Until `seen_rows` reaches this, rows go to `lanes`, or to `plain` if there are none.
    settled_rows: u64,
    lanes: Vec<Lane>,
    plain: Filling,
}

struct Lane {
    bucket: Bucket,
    waiting: BatchCoalescer,
    filling: Filling,
}

impl Spreader {
    /// `memory_bytes` is for the row groups that it fills and for their files.
    pub fn new(
        (key, column): (usize, &Column),
        run: u64,
        bucketing: Bucketing,
        (expected_rows, load_rows): (u64, u64),
        memory_bytes: usize,
    ) -> Self {
        Self {
            whole: Bucket::whole(column),
            key,
            run,
            bucketing,
            expected_rows,
            load_rows,
            memory_bytes,
            seen_rows: 0,
            held: Vec::new(),
            held_size: (0, 0),
            settled_rows: 0,
            lanes: Vec::new(),
            plain: Filling::new(Target { run, bucket: None }),
        }
    }

    fn choose_buckets(&mut self, schema: &Schema) {
        let row_bytes = (self.held_size.1 / self.held_size.0 as usize).max(1);
        let bucket_bytes = ROW_GROUP_BYTES.min(ROW_GROUP_ROWS * row_bytes) + SMALL_BYTES as usize;
        let most_bits = MOST_BITS.min((self.memory_bytes / bucket_bytes).max(1).ilog2() as u8);
        let rows = self.expected_rows.max(self.seen_rows);
        let bits = self.bucketing.bits_within(self.whole, rows, rows.max(self.load_rows)).min(most_bits);
        self.settled_rows = if bits == most_bits { u64::MAX } else { rows.saturating_mul(OUTGROWN) };

        // Whether a column may hold NULL is for the encoder to say.
        let fields = schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let lane = |bucket| Lane {
            bucket,
            waiting: BatchCoalescer::new(schema.clone(), (BATCH_BYTES / row_bytes).clamp(1, BATCH_ROWS)),
            filling: Filling::new(Target { run: self.run, bucket: Some(bucket) }),
        };
        self.lanes = self.whole.parts(bits).filter(|_| bits > 0).map(lane).collect();
    }

    fn spread(&mut self, batch: RecordBatch, full: &mut Vec<Gathered>) -> Result<()> {
        let Some(bits) = self.lanes.first().map(|lane| lane.bucket.bits) else { return self.plain.push(batch, full) };
        let mut rows = vec![Vec::new(); self.lanes.len()];
        for (hash, row) in hashes_of_keys(batch.column(self.key), self.whole.case_insensitive)?.into_iter().zip(0..) {
            rows[usize::from(self.whole.of_hash(hash, bits).prefix)].push(row);
        }
        for (lane, rows) in self.lanes.iter_mut().zip(rows).filter(|(_, rows)| !rows.is_empty()) {
            lane.waiting.push_batch(take_record_batch(&batch, &UInt32Array::from(rows)).sql()?).sql()?;
            lane.drain(full)?;
        }
        Ok(())
    }

    fn end_lanes(&mut self, full: &mut Vec<Gathered>) -> Result<()> {
        for mut lane in self.lanes.drain(..) {
            lane.waiting.finish_buffered_batch().sql()?;
            lane.drain(full)?;
            lane.filling.finish(full)?;
        }
        Ok(())
    }

    fn release_held(&mut self, full: &mut Vec<Gathered>) -> Result<()> {
        self.held_size = (0, 0);
        std::mem::take(&mut self.held).into_iter().try_for_each(|batch| self.spread(batch, full))
    }
}

impl Gatherer for Spreader {
    fn push(&mut self, batch: RecordBatch, full: &mut Vec<Gathered>) -> Result<()> {
        let (rows, schema) = (batch.num_rows() as u64, batch.schema());
        self.seen_rows += rows;
        if self.seen_rows <= self.settled_rows {
            return self.spread(batch, full);
        }
        self.end_lanes(full)?;
        self.held_size = (self.held_size.0 + rows, self.held_size.1 + size_of_rows(&batch));
        self.held.push(batch);
        if self.held_size.0 / 2 >= self.bucketing.least_rows || self.held_size.1 >= self.memory_bytes / 2 {
            self.choose_buckets(&schema);
            if !self.lanes.is_empty() {
                self.plain.finish(full)?;
            }
            self.release_held(full)?;
        }
        Ok(())
    }

    fn finish(&mut self, full: &mut Vec<Gathered>) -> Result<()> {
        self.end_lanes(full)?;
        self.release_held(full)?;
        self.plain.finish(full)
    }
}

impl Lane {
    fn drain(&mut self, full: &mut Vec<Gathered>) -> Result<()> {
        std::iter::from_fn(|| self.waiting.next_completed_batch()).try_for_each(|batch| self.filling.push(batch, full))
    }
}
