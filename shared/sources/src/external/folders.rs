//! Looking into the folders of an external table, local or in a bucket. Each is listed once for a statement, so all
//! its plans see the same files.

use std::collections::HashMap;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use mayfly_catalog::{Authority, Error, Result, SqlState};

use crate::access::Access;
use crate::clutter::{is_in_progress, without_manifests};
use crate::files::{File, split_url};
use crate::listing::{Listing, not_utf8};

/// What one request to a bucket gives.
const PAGE_FILES: usize = 1000;

/// A location as the catalog keeps it. A local one becomes absolute, since later statements may run from elsewhere.
pub fn settle_location(location: &str, access: &Access) -> Result<String> {
    access.check(location)?;
    let settled = match split_url(location)? {
        Some((url, key)) => format!("{url}/{key}"),
        None => {
            let mut path = PathBuf::new();
            for part in std::path::absolute(location).map_err(|cause| Error::io(location, &cause))?.components() {
                if part == Component::ParentDir { _ = path.pop() } else { path.push(part) }
            }
            let path = path.display().to_string();
            if location.ends_with('/') { as_folder(&path) } else { path }
        }
    };
    access.check(&as_folder(&settled))?;
    if format!("{}/", access.warehouse.location()).starts_with(&as_folder(&settled)) {
        let message = format!("\"{location}\" holds the warehouse's own files; give the table a folder of its own");
        return Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message));
    }
    Ok(settled)
}

pub fn as_folder(location: &str) -> String {
    format!("{}/", location.trim_end_matches('/'))
}

/// A folder's name here ends in a slash.
#[derive(Debug)]
pub(super) struct Folders {
    pub authority: Authority,
    /// Each with all the files beneath it, in order.
    listed: Mutex<HashMap<String, Arc<[File]>>>,
    /// Of those that were too large to list whole.
    children: Mutex<HashMap<String, Vec<String>>>,
}

impl Folders {
    pub fn new(authority: Authority) -> Self {
        Self { authority, listed: Mutex::default(), children: Mutex::default() }
    }

    /// All beneath the folder, in order.
    pub async fn files(&self, folder: &str, access: &Access) -> Result<Vec<File>> {
        if let Some(files) = self.known(folder, <[File]>::to_vec) {
            return Ok(files);
        }
        let files = without_manifests(Listing::find(folder, &self.authority, access).await?.files);
        Ok(lock(&self.listed).entry(folder.to_owned()).or_insert(files.into()).to_vec())
    }

    /// Looks at the files beneath the folder, if it or one around it has been listed.
    pub fn known<T>(&self, folder: &str, look: impl FnOnce(&[File]) -> T) -> Option<T> {
        // A listing leaves out work in progress.
        let ends = folder.rmatch_indices('/').map(|(slash, _)| slash + 1);
        let mut ends = ends.take_while(|end| !is_in_progress(folder, *end));
        let files = ends.find_map(|end| lock(&self.listed).get(&folder[..end]).cloned())?;
        let files = &files[files.partition_point(|file| *file.location < *folder)..];
        Some(look(&files[..files.partition_point(|file| file.location.starts_with(folder))]))
    }

    /// Whether a listing has shown a folder of this name in `parent`.
    pub fn has_seen(&self, parent: &str, name: &str) -> bool {
        self.known(&format!("{parent}{name}/"), |files| !files.is_empty()) == Some(true)
            || lock(&self.children).get(parent).is_some_and(|names| names.iter().any(|other| other == name))
    }

    /// Whether listing all beneath the folder costs no more than one request.
    pub async fn is_small(&self, folder: &str, access: &Access) -> Result<bool> {
        access.check(folder)?;
        if self.known(folder, |_| ()).is_some() {
            return Ok(true);
        }
        if lock(&self.children).contains_key(folder) {
            return Ok(false);
        }
        let Some((url, key)) = split_url(folder)? else {
            let folder = PathBuf::from(folder);
            return tokio::task::spawn_blocking(move || holds_few(folder)).await.map_err(Error::internal);
        };
        let page = access.warehouse.outside(&url, &self.authority).await?.list_page(key, false, None).await?;
        let is_whole = page.page_token.is_none();
        if is_whole {
            let objects = page.result.objects.into_iter();
            let mut files: Vec<_> = objects.map(|it| File::of_object(format!("{url}/{}", it.location), it)).collect();
            files.sort_by(|a, b| a.location.cmp(&b.location));
            lock(&self.listed).insert(folder.to_owned(), without_manifests(files).into());
        }
        Ok(is_whole)
    }

    /// The names of the folders directly in this one.
    pub async fn children(&self, folder: &str, access: &Access) -> Result<Vec<String>> {
        if let Some(names) = lock(&self.children).get(folder) {
            return Ok(names.clone());
        }
        let names = self.list_children(folder, access).await?;
        Ok(lock(&self.children).entry(folder.to_owned()).or_insert(names).clone())
    }

    async fn list_children(&self, folder: &str, access: &Access) -> Result<Vec<String>> {
        access.check(folder)?;
        let Some((url, key)) = split_url(folder)? else {
            let folder = PathBuf::from(folder);
            return tokio::task::spawn_blocking(move || local_children(&folder)).await.map_err(Error::internal)?;
        };
        let (bucket, mut names, mut token) = (access.warehouse.outside(&url, &self.authority).await?, Vec::new(), None);
        loop {
            let page = bucket.list_page(key, true, token).await?;
            names.extend(page.result.common_prefixes.iter().filter_map(|path| Some(path.filename()?.to_owned())));
            token = page.page_token;
            if token.is_none() {
                return Ok(names);
            }
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What cannot be read is left for the listing to report.
fn holds_few(folder: PathBuf) -> bool {
    let (mut unvisited, mut seen) = (vec![folder], 0);
    while let Some(path) = unvisited.pop().filter(|_| seen <= PAGE_FILES) {
        let before = unvisited.len();
        unvisited.extend(fs::read_dir(path).into_iter().flatten().flatten().take(PAGE_FILES + 1).map(|it| it.path()));
        seen += unvisited.len() - before;
    }
    seen <= PAGE_FILES
}

fn local_children(folder: &Path) -> Result<Vec<String>> {
    let failed = |cause| Error::io(folder.display(), &cause);
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).map_err(failed)? {
        let entry = entry.map_err(failed)?;
        if entry.path().is_dir() {
            names.push(entry.file_name().into_string().map_err(|_| not_utf8(&entry.path().to_string_lossy()))?);
        }
    }
    names.sort();
    Ok(names)
}
