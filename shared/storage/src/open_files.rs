//! The data files that a write is building and storing.

use datafusion::common::runtime::SpawnedTask;
use futures::future::try_join_all;
use mayfly_catalog::{DataFile, Error, Result, Store};

use crate::file_writer::{EncodedRowGroup, Encoder, FileWriter};
use crate::gather::Target;

pub(crate) struct OpenFiles {
    store: Store,
    /// Several files are built at once only while they take less than this.
    memory_bytes: usize,
    open: Vec<(Target, FileWriter)>,
    /// One file is stored while the next is built.
    storing: Option<SpawnedTask<Result<DataFile>>>,
    stored: Vec<DataFile>,
}

impl OpenFiles {
    pub fn new(store: Store, memory_bytes: usize) -> Self {
        Self { store, memory_bytes, open: Vec::new(), storing: None, stored: Vec::new() }
    }

    pub async fn append(&mut self, target: Target, row_group: EncodedRowGroup, encoder: &Encoder) -> Result<()> {
        // Only the buckets of one load take turns. Any other file has had all of its rows.
        let (bits, is_shared) = (|target: &Target| target.bucket.map(|bucket| bucket.bits), self.memory_bytes > 0);
        let goes_on = |own: &Target| *own == target || is_shared && bits(own) == bits(&target);
        while let Some(at) = self.open.iter().position(|(own, file)| file.is_full() || !goes_on(own)) {
            self.close(at).await?;
        }
        if self.open.iter().all(|(own, _)| *own != target) {
            self.open.push((target, encoder.new_file()?));
        }
        self.open.iter_mut().find(|(own, _)| *own == target).map_or(Ok(()), |(_, file)| file.append(row_group))?;

        let sizes = self.open.iter().map(|(_, file)| file.bytes());
        if self.open.len() > 1 && sizes.clone().sum::<usize>() > self.memory_bytes {
            let largest = sizes.zip(0..).max().map_or(0, |(_, at)| at);
            self.close(largest).await?;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Vec<DataFile>> {
        let last = self.open.into_iter().map(|open| SpawnedTask::spawn(store_file(open, self.store.clone())));
        self.stored.extend(try_join_all(self.storing.into_iter().chain(last).map(stored)).await?);
        Ok(self.stored)
    }

    async fn close(&mut self, at: usize) -> Result<()> {
        if let Some(earlier) = self.storing.take() {
            self.stored.push(stored(earlier).await?);
        }
        self.storing = Some(SpawnedTask::spawn(store_file(self.open.remove(at), self.store.clone())));
        Ok(())
    }
}

async fn stored(task: SpawnedTask<Result<DataFile>>) -> Result<DataFile> {
    task.await.map_err(Error::internal)?
}

async fn store_file((target, file): (Target, FileWriter), store: Store) -> Result<DataFile> {
    let (entry, objects) = file.finish(target)?;
    try_join_all(objects.iter().map(|(key, content)| store.add(key, content.clone()))).await?;
    Ok(entry)
}
