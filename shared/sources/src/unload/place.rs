//! Where an UNLOAD's files go, in a bucket or a local folder, and what can be done there. A name is what follows the
//! prefix.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use futures::{StreamExt, stream};
use mayfly_catalog::{Authority, Error, Result, SqlState, Store, Upload};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{local, names};
use crate::clutter::is_folder_marker;
use crate::files::split_url;
use crate::{Access, Listing};

pub(super) const REQUESTS_AT_ONCE: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Place {
    /// `s3://BUCKET/`, or a folder's real path and a slash.
    root: String,
    prefix: String,
    medium: Medium,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Medium {
    Bucket(Authority),
    /// With the folder of the statement's drafts.
    Local(PathBuf),
}

/// A file that is not yet to be seen under its name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Draft {
    pub name: String,
    /// No other draft has it, whichever attempt made that.
    pub id: Uuid,
    pub rows: u64,
    pub bytes: u64,
    upload: Option<Upload>,
}

/// Clones share the list of the drafts that they have begun.
#[derive(Clone, Debug)]
pub(super) struct OpenPlace {
    place: Arc<Place>,
    /// At the root. Only a bucket is reached through it.
    store: Store,
    warehouse: Store,
    own: Arc<Mutex<Vec<Draft>>>,
}

impl Place {
    /// Refuses a prefix that lies in the warehouse, or that the warehouse has too.
    pub async fn find(to: &str, is_folder: bool, authority: &Authority, id: &str, access: &Access) -> Result<Self> {
        if to.is_empty() || to.contains(|c: char| c.is_ascii_control()) {
            let message = "UNLOAD's path is empty or holds a control character; write one such as 'exports/sales_'";
            return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message));
        }
        let is_folder = is_folder || matches!(names::split(to).1, "." | "..");
        let path = if is_folder && !to.ends_with('/') { format!("{to}/") } else { to.to_owned() };
        let warehouse = &access.warehouse;
        let place = match split_url(&path)? {
            Some((url, prefix)) => {
                access.check_writable(&format!("{url}/{prefix}"))?;
                Self::in_bucket(&url, prefix, authority)?
            }
            None if access.confinement.is_some() => return Err(crate::access::no_local_files(to)),
            None if access.local_files => Self::local(&path, id, warehouse).await?,
            None => {
                let message = format!("\"{to}\" is a local path, and this warehouse writes only to s3://BUCKET/PREFIX");
                return Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message));
            }
        };
        let (whole, own) = (place.locate(""), warehouse.locate(""));
        if whole.starts_with(&own) || own.starts_with(&whole) {
            let message =
                format!("\"{to}\" reaches the warehouse's own files, where UNLOAD never writes; choose another path");
            return Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message));
        }
        Ok(place)
    }

    /// The URL or the absolute path.
    pub fn locate(&self, name: &str) -> String {
        format!("{}{}{name}", self.root, self.prefix)
    }

    pub async fn open(&self, warehouse: &Store) -> Result<OpenPlace> {
        let store = match &self.medium {
            Medium::Bucket(authority) => warehouse.outside(&self.root, authority).await?,
            Medium::Local(_) => warehouse.clone(),
        };
        Ok(OpenPlace { place: Arc::new(self.clone()), store, warehouse: warehouse.clone(), own: Arc::default() })
    }

    fn in_bucket(url: &str, prefix: &str, authority: &Authority) -> Result<Self> {
        if names::split(prefix).0.split_terminator('/').any(|part| matches!(part, "" | "." | "..")) {
            let message = format!("the path {url}/{prefix} has //, /./ or /../ in it; write it without");
            return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message));
        }
        Ok(Self { root: format!("{url}/"), prefix: prefix.into(), medium: Medium::Bucket(authority.clone()) })
    }

    /// Drafts wait where nobody looks: with the warehouse's scratch files, if those are on this machine.
    async fn local(path: &str, id: &str, warehouse: &Store) -> Result<Self> {
        let (folder, prefix) = names::split(path);
        let root = Store::open(if folder.is_empty() { "." } else { folder }).await?.locate("");
        let drafts = match warehouse.is_local() {
            true => warehouse.locate(&format!("work/{id}/drafts")),
            false => format!("{root}.unload-{}/drafts", id.replace('/', "_")),
        };
        Ok(Self { root, prefix: prefix.into(), medium: Medium::Local(drafts.into()) })
    }
}

impl Draft {
    pub fn new(name: String) -> Self {
        Self { name, id: Uuid::new_v4(), rows: 0, bytes: 0, upload: None }
    }

    fn path(&self, drafts: &Path) -> PathBuf {
        drafts.join(self.id.simple().to_string())
    }
}

impl OpenPlace {
    /// The names of the files that have the prefix, but for hidden ones. It may stop after `enough`.
    pub async fn list(&self, enough: usize) -> Result<BTreeSet<String>> {
        let Place { root, prefix, medium } = Place::clone(&self.place);
        if let Medium::Local(_) = medium {
            return self.blocking("", move |_| local::list(&root, &prefix, enough)).await;
        }
        let name = |object: &object_store::ObjectMeta| {
            let key = object.location.as_ref();
            let is_hidden = key.match_indices("/.").any(|(slash, _)| slash + 1 >= prefix.len());
            (!is_hidden && !is_folder_marker(names::split(key).1, object.size)).then(|| key[prefix.len()..].to_owned())
        };
        Ok(self.store.list(&prefix).await?.iter().filter_map(name).collect())
    }

    /// Whether the file with a manifest's name begins as one.
    pub async fn has_manifest(&self) -> Result<bool> {
        const START_BYTES: u64 = 256;
        let authority = match &self.place.medium {
            Medium::Bucket(authority) => authority.clone(),
            Medium::Local(_) => Authority::default(),
        };
        let (location, access) = (self.place.locate(names::MANIFEST), Access::unconfined(self.warehouse.clone(), true));
        let Some(file) = Listing::of(&[location], &authority, &access).await?.files.pop() else { return Ok(false) };
        let start = file.open(&authority, &self.warehouse).await?.read(0..START_BYTES).await?;
        Ok(start.starts_with(b"{") && memchr::memmem::find(&start, b"\"entries\"").is_some())
    }

    /// Adds at least 5 MB to a draft.
    pub async fn append(&self, draft: &mut Draft, bytes: Vec<u8>) -> Result<()> {
        self.write(draft, bytes, false).await
    }

    pub async fn finish(&self, mut draft: Draft, rest: Vec<u8>) -> Result<Draft> {
        self.write(&mut draft, rest, true).await.map(|()| draft)
    }

    /// Makes the folders that `drafts` will go to.
    pub async fn make_folders(&self, drafts: &[Draft]) -> Result<()> {
        let (Medium::Local(_), root) = (&self.place.medium, self.place.root.clone()) else { return Ok(()) };
        let folders = folders_of(drafts);
        self.blocking("", move |_| folders.iter().try_for_each(|folder| local::make_folder(&root, folder))).await
    }

    /// Gives a draft its name, unless another attempt has.
    pub async fn reveal(&self, draft: &Draft) -> Result<()> {
        let size = match (&self.place.medium, &draft.upload) {
            (Medium::Local(drafts), _) => {
                let from = draft.path(drafts);
                self.blocking(&draft.name, move |to| local::reveal(&from, to)).await
            }
            (_, Some(upload)) if self.store.complete_upload(upload).await? => Ok(draft.bytes),
            _ => self.store.size(&self.key(&draft.name)).await,
        };
        match size {
            Ok(size) if size == draft.bytes => Ok(()),
            Err(error) if error.state != SqlState::UNDEFINED_FILE => Err(error),
            // Another attempt may still be at it.
            _ => {
                let message = format!("what was written for {} has gone; unload again", self.place.locate(&draft.name));
                Err(Error::new(SqlState::IO_ERROR, message))
            }
        }
    }

    /// Makes the names of revealed drafts last through a power cut.
    pub async fn settle(&self, drafts: &[Draft]) -> Result<()> {
        let (Medium::Local(_), root) = (&self.place.medium, self.place.root.clone()) else { return Ok(()) };
        let folders = folders_of(drafts);
        self.blocking("", move |_| local::sync_folders(&root, &folders)).await
    }

    /// With `prune`, also deletes the folders that this leaves empty.
    pub async fn delete(&self, names: &[String], prune: bool) -> Result<()> {
        let (keys, root): (Vec<_>, _) = (names.iter().map(|name| self.key(name)).collect(), self.place.root.clone());
        match self.place.medium {
            Medium::Bucket(_) => self.store.delete_keys(&keys).await,
            Medium::Local(_) => self.blocking("", move |_| local::delete(&root, &keys, prune)).await,
        }
    }

    /// Frees what `drafts` take. One that it cannot free does no other harm.
    pub async fn abandon(&self, drafts: Vec<Draft>) {
        let abandon = |draft: Draft| async move {
            match (&self.place.medium, &draft.upload) {
                (Medium::Local(drafts), _) => drop(tokio::fs::remove_file(draft.path(drafts)).await),
                (_, Some(upload)) => drop(self.store.abort_upload(upload).await),
                _ => {}
            }
        };
        stream::iter(drafts).for_each_concurrent(REQUESTS_AT_ONCE, abandon).await;
    }

    pub fn take_own(&self) -> Vec<Draft> {
        self.own.lock().map(|mut own| std::mem::take(&mut *own)).unwrap_or_default()
    }

    pub async fn abandon_own(&self) {
        self.abandon(self.take_own()).await;
    }

    /// Deletes the local drafts of all attempts, once none can be needed.
    pub async fn tidy(&self) {
        if let Medium::Local(drafts) = &self.place.medium {
            let _ = tokio::fs::remove_dir_all(drafts).await;
            let _ = tokio::fs::remove_dir(drafts.parent().unwrap_or(drafts)).await;
        }
    }

    async fn write(&self, draft: &mut Draft, bytes: Vec<u8>, is_last: bool) -> Result<()> {
        let is_new = draft.bytes == 0;
        draft.bytes += bytes.len() as u64;
        if is_new && matches!(self.place.medium, Medium::Bucket(_)) {
            draft.upload = Some(self.store.begin_upload(&self.key(&draft.name)).await?);
        }
        if is_new && let Ok(mut own) = self.own.lock() {
            own.push(draft.clone());
        }
        if let Medium::Local(drafts) = &self.place.medium {
            let path = draft.path(drafts);
            return self.blocking(&draft.name, move |_| local::append(&path, &bytes, is_new, is_last)).await;
        }
        match &mut draft.upload {
            Some(upload) if is_new || !bytes.is_empty() => self.store.add_part(upload, bytes.into()).await,
            _ => Ok(()),
        }
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.place.prefix)
    }

    /// Runs `action` on the local path of `name`, and blames that for a failure.
    async fn blocking<T: Send + 'static>(
        &self,
        name: &str,
        action: impl FnOnce(&Path) -> std::io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.place.locate(name);
        let explain = |cause: std::io::Error, path| cause.downcast().unwrap_or_else(|cause| Error::io(path, &cause));
        let run = move || action(Path::new(&path)).map_err(|cause| explain(cause, path));
        tokio::task::spawn_blocking(run).await.map_err(Error::internal)?
    }
}

fn folders_of(drafts: &[Draft]) -> BTreeSet<String> {
    drafts.iter().map(|draft| names::split(&draft.name).0.to_owned()).collect()
}
