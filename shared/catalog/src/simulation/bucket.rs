//! One process's connection to a bucket in memory, and what goes wrong with it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use chrono::{DateTime, Utc};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use object_store::path::Path;
use object_store::*;
use tokio::time::sleep;

use super::world::{self, chance, pick, up_to};
use super::{DAY, HOUR, MINUTE, Shared};
use crate::{Store, checksum};

pub(super) type Objects = BTreeMap<String, (Bytes, DateTime<Utc>)>;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Faults {
    /// The odds of each kind of fault, for each write. Reads fail less often.
    pub odds: f64,
    pub latency: Duration,
    /// What S3 promises not to do.
    pub late_writes_ignore_conditions: bool,
}

impl Faults {
    pub fn random() -> Self {
        Self { odds: *pick(&[0.002, 0.01, 0.03]), latency: Duration::from_millis(20), ..Self::default() }
    }
}

#[derive(Clone)]
pub(super) struct Bucket {
    shared: Arc<Shared>,
    faults: Faults,
}

impl Bucket {
    pub fn store(shared: Arc<Shared>, faults: Faults) -> Store {
        Store::on_client(Arc::new(Self { shared, faults }))
    }

    fn strikes(&self, fault: &'static str, weight: f64) -> bool {
        let strikes = chance(self.faults.odds * weight);
        if strikes {
            self.shared.oracle.lock().count(fault);
        }
        strikes
    }

    /// The way to the bucket or back. A process may freeze on it.
    async fn travel(&self) {
        if self.strikes("fault: frozen", 0.2) {
            sleep(up_to(*pick(&[MINUTE, HOUR, 9 * DAY]))).await;
        } else if !self.faults.latency.is_zero() {
            sleep(up_to(self.faults.latency)).await;
        }
    }

    async fn read<T>(&self, read: impl FnOnce(&Objects) -> Result<T>) -> Result<T> {
        self.travel().await;
        if self.strikes("fault: read fails", 0.2) {
            return Err(failure());
        }
        let outcome = read(&self.shared.objects.lock());
        self.travel().await;
        outcome
    }

    /// Once sent, a write goes its way whatever becomes of its sender. `None` deletes.
    async fn write(&self, key: String, bytes: Option<Bytes>, mut mode: PutMode) -> Result<()> {
        // The one write whose fate matters most.
        let weight = if key == "head" { 3.0 } else { 0.3 };
        if self.strikes("fault: fails before the write", weight) {
            return Err(failure());
        }
        if mode != PutMode::Overwrite && self.strikes("fault: 409", weight) {
            return Err(Error::AlreadyExists { path: key, source: "409".into() });
        }
        let late = self.strikes("fault: lands late", weight);
        if late && self.faults.late_writes_ignore_conditions {
            mode = PutMode::Overwrite;
        }
        let bucket = self.clone();
        let landing = tokio::spawn(async move {
            if late {
                sleep(up_to(*pick(&[Duration::from_millis(100), MINUTE, DAY]))).await;
            }
            bucket.travel().await;
            bucket.land(key, bytes, mode)
        });
        if late {
            return Err(failure());
        }
        let outcome = landing.await.unwrap();
        self.travel().await;
        if self.strikes("fault: fails after the write", weight) { Err(failure()) } else { outcome }
    }

    fn land(&self, key: String, bytes: Option<Bytes>, mode: PutMode) -> Result<()> {
        let mut objects = self.shared.objects.lock();
        let version = objects.get(&key).map(|(bytes, _)| e_tag(bytes));
        match mode {
            PutMode::Create if version.is_some() => {
                return Err(Error::AlreadyExists { path: key, source: "412".into() });
            }
            PutMode::Update(expected) if expected.e_tag != version => {
                return Err(Error::Precondition { path: key, source: "412".into() });
            }
            _ => {}
        }
        match bytes {
            Some(bytes) => {
                if key == "head" {
                    self.shared.oracle.lock().see(&bytes, &objects);
                }
                objects.insert(key, (bytes, world::now().unwrap()));
            }
            None => self.shared.oracle.lock().count_if(objects.remove(&key).is_some(), "object deleted"),
        }
        Ok(())
    }
}

#[async_trait]
impl ObjectStore for Bucket {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.write(path.to_string(), Some(payload.into()), options.mode).await?;
        Ok(PutResult { e_tag: None, version: None })
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let get = |objects: &Objects| {
            let missing = || Error::NotFound { path: path.to_string(), source: "404".into() };
            let object = objects.get(path.as_ref()).ok_or_else(missing)?;
            let meta = describe(path.as_ref(), object);
            options.check_preconditions(&meta)?;
            let range = options.range.as_ref().map_or(0..meta.size, |range| range.as_range(meta.size).unwrap());
            let bytes = object.0.slice(range.start as usize..range.end as usize);
            let payload = GetResultPayload::Stream(stream::iter([Ok(bytes)]).boxed());
            Ok(GetResult { payload, meta, range, attributes: Attributes::new() })
        };
        self.read(get).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let bucket = self.clone();
        let delete = move |path: Result<Path>| {
            let (bucket, path) = (bucket.clone(), path.unwrap());
            async move { bucket.write(path.to_string(), None, PutMode::Overwrite).await.map(|()| path) }
        };
        paths.map(delete).buffered(16).boxed()
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        unreachable!("the catalog writes whole objects")
    }

    fn list(&self, _: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        unreachable!("the catalog lists by pages")
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        unreachable!("the catalog lists by pages")
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unreachable!("the catalog copies nothing")
    }
}

#[async_trait]
impl PaginatedListStore for Bucket {
    async fn list_paginated(&self, prefix: Option<&str>, options: PaginatedListOptions) -> Result<PaginatedListResult> {
        const PAGE: usize = 40;
        let list = |objects: &Objects| {
            let prefix = prefix.unwrap_or_default();
            let rest = objects.range(options.page_token.unwrap_or(prefix.into())..);
            let mut rest = rest.take_while(|(key, _)| key.starts_with(prefix));
            let objects = rest.by_ref().take(PAGE).map(|(key, object)| describe(key, object)).collect();
            let page_token = rest.next().map(|(key, _)| key.clone());
            Ok(PaginatedListResult { result: ListResult { common_prefixes: Vec::new(), objects }, page_token })
        };
        self.read(list).await
    }
}

impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.faults.fmt(f)
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("simulated bucket")
    }
}

fn describe(key: &str, (bytes, written): &(Bytes, DateTime<Utc>)) -> ObjectMeta {
    let (location, size) = (Path::parse(key).unwrap(), bytes.len() as u64);
    ObjectMeta { location, last_modified: *written, size, e_tag: Some(e_tag(bytes)), version: None }
}

/// As on S3, it depends on the content alone.
fn e_tag(bytes: &[u8]) -> String {
    checksum(bytes).to_string()
}

fn failure() -> Error {
    Error::Generic { store: "S3", source: "500 Internal Server Error".into() }
}
