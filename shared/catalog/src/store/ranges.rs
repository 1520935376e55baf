//! Reading spans. In a bucket, those that are asked of one object at the same moment share requests, whoever asks.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared, try_join_all};
use itertools::Itertools;
use object_store::GetOptions;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::{Backend, Store, far};
use crate::{Error, Result, Span, SqlState};

/// Reading through a gap this long costs a function no more than a second request does.
const GAP_WORTH_READING_BYTES: u64 = 1 << 20;
/// Past this size, several connections are faster than one.
const LONGEST_MERGED_BYTES: u64 = 8 << 20;

/// By key, the readers whose requests are about to be made.
#[derive(Debug, Default)]
pub(super) struct Waiting(Mutex<HashMap<String, Vec<Reader>>>);

#[derive(Debug)]
struct Reader {
    spans: Vec<Span>,
    /// For each span, where the request that covers it starts, and its answer.
    answers: oneshot::Sender<Vec<(u64, Answer)>>,
}

type Answer = Shared<BoxFuture<'static, Result<Bytes>>>;

impl Store {
    /// Reads a range with one request, and leaves it to the caller to verify. It may come back short.
    pub async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes> {
        if let Some((location, authority, key)) = far::parts(key) {
            return self.outside(&location, &authority).await?.get_own_range(key, range).await;
        }
        self.get_own_range(key, range).await
    }

    async fn get_own_range(&self, key: &str, range: Range<u64>) -> Result<Bytes> {
        if let Backend::Folder(folder) = &self.backend {
            self.meter.gets.fetch_add(1, Relaxed);
            return Ok(folder.read(key, Vec::from([range])).await?.swap_remove(0));
        }
        let object = self.get_with(key, GetOptions::default().with_range(Some(range))).await?;
        object.bytes().await.map_err(|cause| self.explain(key, cause))
    }

    /// Reads a span and verifies it.
    pub async fn read(&self, key: &str, span: Span) -> Result<Bytes> {
        Ok(self.read_all(key, &[span]).await?.swap_remove(0))
    }

    /// Reads spans of one object, neighbours with one request, and verifies each. Once it has been polled, the reading
    /// goes on by itself until it is dropped.
    pub async fn read_all(&self, key: &str, spans: &[Span]) -> Result<Vec<Bytes>> {
        let parts = match &self.backend {
            Backend::Folder(folder) if far::parts(key).is_none() => {
                let ranges = merge(spans, 0);
                let parts = folder.read(key, ranges.clone()).await?;
                self.meter.gets.fetch_add(ranges.len() as u64, Relaxed);
                covering(spans, &ranges, &parts)
            }
            _ => {
                let answers = self.ask(key, spans).await.map_err(Error::internal)?;
                try_join_all(
                    answers.into_iter().map(|(start, answer)| answer.map(move |it| Ok::<_, Error>((start, it?)))),
                )
                .await?
            }
        };
        spans.iter().zip(parts).map(|(span, (start, part))| self.verified(key, span, start, &part)).collect()
    }

    /// Takes `span` out of `part`, which was read from the object's byte `start` on.
    pub fn verified(&self, key: &str, span: &Span, start: u64, part: &Bytes) -> Result<Bytes> {
        let Range { start: first, end } = span.range();
        let bytes = part.get((first - start) as usize..(end - start) as usize);
        bytes.filter(|bytes| crate::checksum(bytes) == span.checksum).map(|bytes| part.slice_ref(bytes)).ok_or_else(
            || {
                let object = self.locate(key);
                let message = format!(
                    "{object} is damaged: bytes {first} to {end} fail their checksum; restore it from a backup"
                );
                Error::new(SqlState::DATA_CORRUPTED, message)
            },
        )
    }

    fn ask(&self, key: &str, spans: &[Span]) -> oneshot::Receiver<Vec<(u64, Answer)>> {
        let (answers, receiver) = oneshot::channel();
        let mut waiting = self.waiting.0.lock();
        let readers = waiting.entry(key.to_owned()).or_default();
        readers.push(Reader { spans: spans.to_vec(), answers });
        if readers.len() == 1 {
            tokio::spawn(self.clone().request_together(key.to_owned()));
        }
        receiver
    }

    async fn request_together(self, key: String) {
        // Whoever else is ready to run gets to ask first.
        tokio::task::yield_now().await;
        let readers = self.waiting.0.lock().remove(&key).unwrap_or_default();
        let ranges = merge(readers.iter().flat_map(|reader| &reader.spans), GAP_WORTH_READING_BYTES);
        let request = |range: &Range<u64>| {
            let (store, key, range) = (self.clone(), key.clone(), range.clone());
            started(async move { store.get_range(&key, range).await }).boxed().shared()
        };
        let answers = ranges.iter().map(request).collect_vec();
        for reader in readers {
            // A request ends when all of its readers have gone.
            _ = reader.answers.send(covering(&reader.spans, &ranges, &answers));
        }
    }
}

/// Runs `work` until the result is dropped, whether or not that is polled. A read that only advanced with its reader
/// would prefetch nothing, and keep its place in the line from those for which its reader waits.
pub(super) fn started<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> + Send + 'static {
    let mut task = JoinSet::new();
    task.spawn(work);
    async move { task.join_next().await.ok_or_else(|| Error::internal("a read is lost"))?.map_err(Error::internal)? }
}

/// The sorted ranges that cover `spans`, joined across gaps of up to `gap` bytes.
fn merge<'a>(spans: impl IntoIterator<Item = &'a Span>, gap: u64) -> Vec<Range<u64>> {
    let join = |last: Range<u64>, next: Range<u64>| {
        let joins =
            next.start < last.end || next.start - last.end <= gap && next.end - last.start <= LONGEST_MERGED_BYTES;
        if joins { Ok(last.start..last.end.max(next.end)) } else { Err((last, next)) }
    };
    spans.into_iter().map(Span::range).sorted_by_key(|range| range.start).coalesce(join).collect()
}

/// For each span, the start of the range that it is in, and that one's part.
fn covering<T: Clone>(spans: &[Span], ranges: &[Range<u64>], parts: &[T]) -> Vec<(u64, T)> {
    let place = |span: &Span| ranges.partition_point(|range| range.start <= span.offset) - 1;
    spans.iter().map(place).map(|at| (ranges[at].start, parts[at].clone())).collect()
}
