//! The keys of a build side on their way from the tasks that write it to the scans that wait for them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use futures::{StreamExt, TryStreamExt, stream};
use mayfly_catalog::{Result, Store};
use mayfly_operators::KeySet;
use mayfly_storage::Keys;
use serde::{Deserialize, Serialize};

use crate::{Parcel, Ticket};

/// `merge` holds them all at once.
const MOST_KEYS: u64 = 1 << 23;
/// A task gives up when it has this many times its share of them.
const UNEVENNESS: u64 = 8;
const READ_AT_ONCE: usize = 64;
/// A set of this size is worth sending to any task.
const SMALL_SET_BYTES: u64 = 1 << 20;

/// What each task of a stage is to gather.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Wanted {
    columns: Vec<usize>,
    most_rows: u64,
}

/// For some output columns of a stage, the only values that matter.
pub(crate) type Given = Vec<(usize, Arc<KeySet>)>;

/// It is empty once it has given up.
pub(crate) struct Gatherer {
    keys: Vec<(usize, Keys)>,
    rows_left: u64,
}

impl Wanted {
    pub fn new(columns: Vec<usize>, tasks: usize) -> Self {
        Self { columns, most_rows: MOST_KEYS.min(MOST_KEYS * UNEVENNESS / tasks as u64) }
    }

    pub fn gatherer(&self, schema: &Schema) -> Gatherer {
        let keys = self.columns.iter().map(|at| Some((*at, Keys::new(schema.field(*at).data_type())?)));
        Gatherer { keys: keys.collect::<Option<_>>().unwrap_or_default(), rows_left: self.most_rows }
    }
}

impl Gatherer {
    pub fn add(&mut self, batch: &RecordBatch) {
        match self.rows_left.checked_sub(batch.num_rows() as u64) {
            Some(left) => self.rows_left = left,
            None => self.keys.clear(),
        }
        self.keys.iter_mut().for_each(|(column, keys)| keys.add(batch.column(*column)));
    }

    /// A ticket for each column, or none at all.
    pub fn store(self, parcel: &mut Parcel) -> Result<Vec<Ticket>> {
        self.keys.iter().map(|(_, keys)| parcel.add(keys)).collect()
    }
}

/// The set of one keyed column of a stage that has written `rows`. `tickets` has what each of its tasks stored. It is to
/// be sent to tasks that read `task_bytes`.
pub(crate) async fn set_of(
    tickets: &[Vec<Ticket>],
    (column, rows): (usize, u64),
    task_bytes: u64,
    store: &Store,
) -> Result<Option<Arc<KeySet>>> {
    let tickets: Option<Vec<Ticket>> = tickets.iter().map(|of_task| of_task.get(column).cloned()).collect();
    let Some(tickets) = tickets.filter(|_| rows <= MOST_KEYS) else { return Ok(None) };
    let read = |ticket: Ticket| async move { ticket.read::<Keys>(store).await };
    let (mut parts, mut all) = (stream::iter(tickets).map(read).buffer_unordered(READ_AT_ONCE), None::<Keys>);
    while let Some(part) = parts.try_next().await? {
        match &mut all {
            Some(all) => all.extend(part),
            None => all = Some(part),
        }
    }
    Ok(all.and_then(|keys| keys.into_set(SMALL_SET_BYTES.max(task_bytes) as usize)).map(Arc::new))
}
