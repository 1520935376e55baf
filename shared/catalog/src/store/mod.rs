//! Objects under one folder or one bucket prefix, with a count of the requests made.

mod bucket;
mod far;
mod folder;
mod hedge;
mod lent;
mod pace;
mod ranges;
#[cfg(test)]
mod tests;
mod tries;
mod upload;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::list::PaginatedListResult;
use object_store::path::Path;
use object_store::{GetOptions, GetResult, ObjectMeta, ObjectStore, ObjectStoreExt};
use serde::{Deserialize, Serialize};

use crate::{Authority, Error, Result, SqlState};
use bucket::Bucket;
use folder::Folder;
pub(crate) use folder::STAGED_PREFIX;
pub(crate) use tries::Tries;
pub use upload::Upload;

/// S3 lists and deletes this many keys with one request.
const KEYS_PER_REQUEST: u64 = 1000;

/// Keys are relative to the store's location. Clones share the request counters.
#[derive(Clone, Debug)]
pub struct Store {
    location: Arc<str>,
    backend: Backend,
    meter: Arc<Meter>,
    waiting: Arc<ranges::Waiting>,
}

/// Requests as S3 prices them: a LIST costs as much as a PUT, and a DELETE nothing. Hedges count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requests {
    pub gets: u64,
    pub puts: u64,
}

impl Store {
    /// Opens `s3://BUCKET/PREFIX` or a folder. Nothing is read or created yet.
    pub async fn open(location: &str) -> Result<Self> {
        Self::open_in(location, &Authority::default(), Arc::default()).await
    }

    /// Opens another place, whose requests count together with this store's.
    pub async fn outside(&self, location: &str, authority: &Authority) -> Result<Self> {
        Self::open_in(location, authority, self.meter.clone()).await
    }

    /// The same store with counters of its own.
    pub fn metered(&self) -> Self {
        Self { meter: Arc::default(), waiting: Arc::default(), ..self.clone() }
    }

    pub fn requests(&self) -> Requests {
        Requests { gets: self.meter.gets.load(Relaxed), puts: self.meter.puts.load(Relaxed) }
    }

    /// An absolute path or an `s3://` URL, with no slash at its end.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// The full name of an object, for people.
    pub fn locate(&self, key: &str) -> String {
        far::parts(key)
            .map_or_else(|| format!("{}/{key}", self.location), |(location, _, key)| format!("{location}/{key}"))
    }

    pub fn is_local(&self) -> bool {
        matches!(self.backend, Backend::Folder(_))
    }

    /// A whole object, or `None` if there is none.
    pub async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        match self.get_with(key, GetOptions::default()).await {
            Ok(object) => object.bytes().await.map(Some).map_err(|cause| self.explain(key, cause)),
            Err(error) if error.state == SqlState::UNDEFINED_FILE => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn get_with(&self, key: &str, options: GetOptions) -> Result<GetResult> {
        let path = self.path(key)?;
        let Backend::Bucket(bucket) = self.backend.clone() else {
            self.meter.gets.fetch_add(1, Relaxed);
            return self.objects().get_opts(&path, options).await.map_err(|cause| self.explain(key, cause));
        };
        let meter = self.meter.clone();
        let object = ranges::started(async move { Ok(bucket.get(&path, options, &meter).await) }).await?;
        object.map_err(|cause| self.explain(key, cause))
    }

    pub async fn size(&self, key: &str) -> Result<u64> {
        Ok(self.get_with(key, GetOptions::default().with_head(true)).await?.meta.size)
    }

    /// Writes an object that is on stable storage when this returns.
    pub async fn put(&self, key: &str, bytes: Bytes) -> Result<()> {
        match &self.backend {
            Backend::Folder(folder) => {
                self.meter.puts.fetch_add(1, Relaxed);
                folder.put(key, bytes).await
            }
            Backend::Bucket(_) => self.put_scratch(key, bytes).await,
        }
    }

    /// Writes an object that need not survive a power cut.
    pub async fn put_scratch(&self, key: &str, bytes: Bytes) -> Result<()> {
        self.meter.puts.fetch_add(1, Relaxed);
        self.objects().put(&self.path(key)?, bytes.into()).await.map(drop).map_err(|cause| self.explain(key, cause))
    }

    /// The same for an object that is replaced, in a folder that stays: garbage collection finds what a crash leaves.
    pub async fn put_unsynced(&self, key: &str, bytes: Bytes) -> Result<()> {
        let Backend::Folder(folder) = &self.backend else { return self.put_scratch(key, bytes).await };
        self.meter.puts.fetch_add(1, Relaxed);
        folder.put_unsynced(key, bytes).await
    }

    /// [`Self::put`] for a new name, under which nothing else is ever written. A slow write is sent again, so a copy may
    /// land at any later time, even after the object was deleted: garbage collection must know the name.
    pub async fn add(&self, key: &str, bytes: Bytes) -> Result<()> {
        if self.is_local() { self.put(key, bytes).await } else { self.add_scratch(key, bytes).await }
    }

    /// The same for [`Self::put_scratch`].
    pub async fn add_scratch(&self, key: &str, bytes: Bytes) -> Result<()> {
        let Backend::Bucket(bucket) = &self.backend else { return self.put_scratch(key, bytes).await };
        bucket.add(&self.path(key)?, bytes, &self.meter).await.map_err(|cause| self.explain(key, cause))
    }

    /// Writes an object unless it exists. On `false`, read it: it is another's, or this very write's first try.
    pub async fn create(&self, key: &str, bytes: Bytes) -> Result<bool> {
        self.meter.puts.fetch_add(1, Relaxed);
        match &self.backend {
            Backend::Folder(folder) => folder.swap(key, None, bytes).await,
            Backend::Bucket(bucket) => {
                bucket.create(&self.path(key)?, bytes).await.map_err(|cause| self.explain(key, cause))
            }
        }
    }

    /// Every object whose key starts with `prefix`, which need not end at a slash. Their locations are keys.
    pub async fn list(&self, prefix: &str) -> Result<Vec<ObjectMeta>> {
        let mut found = match &self.backend {
            Backend::Folder(_) => {
                let folder = self.path(prefix.rsplit_once('/').map_or("", |(folder, _)| folder))?;
                let found = self.objects().list(Some(&folder)).try_collect::<Vec<_>>().await;
                let pages = 1 + found.as_ref().map_or(0, Vec::len) as u64 / KEYS_PER_REQUEST;
                self.meter.puts.fetch_add(pages, Relaxed);
                found
            }
            Backend::Bucket(bucket) => bucket.list(prefix, &self.meter).await,
        }
        .map_err(|cause| self.explain(prefix, cause))?;
        for object in &mut found {
            object.location = object.location.parts().skip(self.root().parts().count()).collect();
        }
        found.retain(|object| object.location.as_ref().starts_with(prefix));
        found.sort_by(|a, b| a.location.cmp(&b.location));
        Ok(found)
    }

    /// One request of a listing, for a store that is a whole bucket. With `is_shallow`, what lies in a further folder
    /// is given as that folder.
    pub async fn list_page(
        &self,
        prefix: &str,
        is_shallow: bool,
        token: Option<String>,
    ) -> Result<PaginatedListResult> {
        let Backend::Bucket(bucket) = &self.backend else { return Err(Error::internal("a folder has no pages")) };
        bucket.page(prefix, is_shallow, token, &self.meter).await.map_err(|cause| self.explain(prefix, cause))
    }

    /// Deletes everything under `folder`. The names of those objects must never be used again.
    pub async fn delete_folder(&self, folder: &str) -> Result<()> {
        let bucket = match &self.backend {
            Backend::Folder(local) => return local.delete_folder(folder).await,
            Backend::Bucket(bucket) => bucket,
        };
        let objects =
            bucket.list(&format!("{folder}/"), &self.meter).await.map_err(|cause| self.explain(folder, cause))?;
        let paths: Vec<Path> = objects.into_iter().map(|object| object.location).collect();
        let delete = || self.delete_paths(paths.clone());
        let deleted = match paths.len() as u64 {
            1..=KEYS_PER_REQUEST => bucket.hedged(pace::Kind::Keys, delete).await,
            _ => delete().await,
        };
        deleted.map_err(|cause| self.explain(folder, cause))
    }

    /// Reads a small object and replaces it with what `change` makes of it, again and again until no other writer has
    /// come between. `None` from `change` leaves it as it is. A try whose answer was lost may have been applied too.
    pub async fn update(
        &self,
        key: &str,
        mut change: impl FnMut(Option<Bytes>) -> Result<Option<Bytes>>,
    ) -> Result<()> {
        let mut tries = Tries::start();
        loop {
            let (version, stored) = match self.get_versioned(key, None).await? {
                Versioned::Found(version, bytes) => (Some(version), Some(bytes)),
                _ => (None, None),
            };
            let Some(bytes) = change(stored)? else { return Ok(()) };
            let written = match version {
                Some(version) => self.swap(key, &version, bytes).await,
                None => self.create(key, bytes).await,
            };
            if tries.settle(written, &self.locate(key)).await? {
                return Ok(());
            }
        }
    }

    /// Turns a failed request for `key` into a user's error.
    pub fn explain(&self, key: &str, cause: object_store::Error) -> Error {
        use object_store::Error::*;
        let object = self.locate(key);
        let chain = std::iter::successors(Some(&cause as &dyn std::error::Error), |error| error.source());
        let root = chain.last().unwrap_or(&cause);
        match &cause {
            NotFound { .. } => Error::new(SqlState::UNDEFINED_FILE, format!("{object} does not exist")),
            PermissionDenied { .. } | Unauthenticated { .. } => {
                Error::new(SqlState::INSUFFICIENT_PRIVILEGE, format!("access to {object} is denied"))
            }
            Precondition { .. } => Error::new(
                SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
                format!("{object} changed while it was being read; run the statement again"),
            ),
            _ => match (root.downcast_ref::<Error>(), root.downcast_ref::<std::io::Error>()) {
                (Some(error), _) => error.clone(),
                (_, Some(cause)) => Error::io(object, cause),
                _ => bucket::explain(&object, &root.to_string()),
            },
        }
    }

    pub(crate) async fn delete(&self, objects: &[ObjectMeta]) -> Result<()> {
        self.delete_keys(&objects.iter().map(|object| object.location.as_ref()).collect::<Vec<_>>()).await
    }

    /// An object that is gone already is no error.
    pub async fn delete_keys(&self, keys: &[impl AsRef<str>]) -> Result<()> {
        let paths: Vec<Path> = keys.iter().map(|key| self.path(key.as_ref())).collect::<Result<_>>()?;
        self.delete_paths(paths).await.map_err(|cause| self.explain("", cause))
    }

    /// Removes a folder that has no files left in it. A bucket has no folders.
    pub(crate) async fn remove_if_empty(&self, folder: &str) -> Result<()> {
        match &self.backend {
            Backend::Folder(local) => local.remove_if_empty(folder).await,
            Backend::Bucket(_) => Ok(()),
        }
    }

    /// Reads an object that is replaced by `swap`, unless it is still at the version `known`.
    pub(crate) async fn get_versioned(&self, key: &str, known: Option<&Version>) -> Result<Versioned> {
        match &self.backend {
            Backend::Folder(folder) => {
                self.meter.gets.fetch_add(1, Relaxed);
                folder.get_versioned(key, known).await
            }
            Backend::Bucket(bucket) => bucket
                .get_versioned(&self.path(key)?, known, &self.meter)
                .await
                .map_err(|cause| self.explain(key, cause)),
        }
    }

    /// Replaces an object if it is at the version `expected`, with one request that is never repeated.
    /// `false` means that nothing was written. After an error the write may have landed, or may yet land.
    pub(crate) async fn swap(&self, key: &str, expected: &Version, bytes: Bytes) -> Result<bool> {
        self.meter.puts.fetch_add(1, Relaxed);
        match &self.backend {
            Backend::Folder(folder) => folder.swap(key, Some(expected.clone()), bytes).await,
            Backend::Bucket(bucket) => {
                bucket.swap(&self.path(key)?, expected, bytes).await.map_err(|cause| self.explain(key, cause))
            }
        }
    }

    /// Fails if the store ignores conditions on writes, as some S3 look-alikes do: commits would overwrite each other.
    pub(crate) async fn check_conditions(&self) -> Result<()> {
        if self.is_local() {
            return Ok(());
        }
        let key = "control/probe";
        self.put(key, Bytes::from_static(b"probe")).await?;
        let stale = Version("\"00000000000000000000000000000000\"".into());
        if self.create(key, Bytes::new()).await? || self.swap(key, &stale, Bytes::new()).await? {
            let message = format!("{} ignores conditional writes, so it cannot hold a warehouse", self.location);
            return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message));
        }
        Ok(())
    }

    #[cfg(test)]
    pub(crate) fn on_client(client: Arc<dyn bucket::Client>) -> Self {
        let uploads = Arc::new(object_store::memory::InMemory::new());
        let (pace, sending_bytes) = (Arc::new(pace::Pace::new(2)), AtomicU64::new(0));
        let clients =
            Arc::new(bucket::Clients { retrying: client.clone(), single_try: client, uploads, pace, sending_bytes });
        let backend = Backend::Bucket(Arc::new(Bucket { clients, root: Path::default() }));
        Self { location: "s3://simulated".into(), backend, meter: Arc::default(), waiting: Arc::default() }
    }

    async fn open_in(location: &str, authority: &Authority, meter: Arc<Meter>) -> Result<Self> {
        let (location, backend) = match location.split_once("://") {
            None => {
                let folder = Folder::open(location)?;
                (folder.location(), Backend::Folder(Arc::new(folder)))
            }
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("s3") => {
                (format!("s3://{rest}"), Backend::Bucket(Arc::new(Bucket::open(rest, authority).await?)))
            }
            Some((scheme, _)) => return Err(Error::unsupported(format!("a location that starts with {scheme}://"))),
        };
        Ok(Self { location: location.trim_end_matches('/').into(), backend, meter, waiting: Arc::default() })
    }

    async fn delete_paths(&self, paths: Vec<Path>) -> object_store::Result<()> {
        let mut outcomes = self.objects().delete_stream(futures::stream::iter(paths).map(Ok).boxed());
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(())
    }

    fn objects(&self) -> &dyn ObjectStore {
        match &self.backend {
            Backend::Folder(folder) => &folder.objects,
            Backend::Bucket(bucket) => &*bucket.clients.retrying,
        }
    }

    fn root(&self) -> &Path {
        match &self.backend {
            Backend::Folder(folder) => &folder.root,
            Backend::Bucket(bucket) => &bucket.root,
        }
    }

    fn path(&self, key: &str) -> Result<Path> {
        Ok(self.root().parts().chain(parse_path(key)?.parts()).collect())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Version(String);

pub(crate) enum Versioned {
    Missing,
    Unchanged,
    Found(Version, Bytes),
}

#[derive(Clone, Debug)]
enum Backend {
    Folder(Arc<Folder>),
    Bucket(Arc<Bucket>),
}

#[derive(Debug, Default)]
struct Meter {
    gets: AtomicU64,
    puts: AtomicU64,
}

fn parse_path(text: &str) -> Result<Path> {
    Path::parse(text).map_err(|cause| Error::new(SqlState::INVALID_PARAMETER_VALUE, cause.to_string()))
}
