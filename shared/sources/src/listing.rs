//! Finds files, by a prefix or by name, and never those of the warehouse itself.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use mayfly_catalog::{Authority, Error, Result, SqlState, Store};
use object_store::GetOptions;

use crate::Access;
use crate::clutter::{is_data, is_in_progress};
use crate::files::{File, split_url};

#[derive(Clone, Debug, Default)]
pub struct Listing {
    pub files: Vec<File>,
    pub authority: Authority,
}

/// Local entries that are no files to load, such as pipes and links that lead nowhere, each with the reason.
pub type Unreadable = BTreeMap<String, Error>;

pub(crate) const MAX_FILES: usize = 1_000_000;
const MAX_SMALL_FILE_BYTES: u64 = 64 << 20;
const LOOK_UPS_AT_ONCE: usize = 32;

impl Listing {
    /// The files whose names start with `prefix`, in order of name. There may be none.
    pub async fn find(prefix: &str, authority: &Authority, access: &Access) -> Result<Self> {
        let (listing, mut unreadable) = Self::find_readable(prefix, authority, access).await?;
        unreadable.pop_first().map_or(Ok(listing), |(_, error)| Err(error))
    }

    /// The same, but an entry that cannot be read is no error.
    pub async fn find_readable(prefix: &str, authority: &Authority, access: &Access) -> Result<(Self, Unreadable)> {
        let (mut files, unreadable) = match split_url(prefix)? {
            None => find_local(prefix, access).await?,
            Some((url, prefix)) => (find_in_bucket(&url, prefix, authority, access).await?, Unreadable::new()),
        };
        if files.len() + unreadable.len() > MAX_FILES {
            let message = format!("more than {MAX_FILES} files start with \"{prefix}\"; load them by longer prefixes");
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        files.sort_by(|a, b| a.location.cmp(&b.location));
        Ok((Self { files, authority: authority.clone() }, unreadable))
    }

    /// Those of these files that exist, in the same order.
    pub async fn of(locations: &[String], authority: &Authority, access: &Access) -> Result<Self> {
        let files = look_up_all(locations, authority, access).await?.into_iter().flatten().collect();
        Ok(Self { files, authority: authority.clone() })
    }

    /// The same, but each must exist.
    pub(crate) async fn of_all(locations: &[String], authority: &Authority, access: &Access) -> Result<Self> {
        let found = look_up_all(locations, authority, access).await?.into_iter().zip(locations);
        let files = found.map(|(file, location)| file.ok_or_else(|| no_such_file(location))).collect::<Result<_>>()?;
        Ok(Self { files, authority: authority.clone() })
    }

    /// All of a file such as a manifest.
    pub async fn read_small(location: &str, authority: &Authority, access: &Access) -> Result<Bytes> {
        let file = look_up(location, authority, access).await?.ok_or_else(|| no_such_file(location))?;
        if file.size > MAX_SMALL_FILE_BYTES {
            let message = format!("{location} is larger than the limit of {} MB", MAX_SMALL_FILE_BYTES >> 20);
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        let file = file.open(authority, &access.warehouse).await?;
        file.read(0..file.size()).await
    }
}

/// For each location its file, if there is one.
pub(crate) async fn look_up_all(
    locations: &[String],
    authority: &Authority,
    access: &Access,
) -> Result<Vec<Option<File>>> {
    if locations.len() > MAX_FILES {
        let message = format!("{} files are named, and the limit is {MAX_FILES}; load them in parts", locations.len());
        return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
    }
    let each = futures::stream::iter(0..locations.len()).map(|index| look_up(&locations[index], authority, access));
    each.buffered(LOOK_UPS_AT_ONCE).try_collect().await
}

async fn look_up(location: &str, authority: &Authority, access: &Access) -> Result<Option<File>> {
    access.check(location)?;
    let Some((url, key)) = split_url(location)? else {
        return match tokio::fs::metadata(location).await {
            Ok(metadata) if metadata.is_dir() => Ok(None),
            Ok(metadata) => {
                check_is_file(location, &metadata).map(|()| Some(File::of_path(location.into(), &metadata)))
            }
            Err(cause) if is_absent(&cause) => Ok(None),
            Err(cause) => Err(Error::io(location, &cause)),
        };
    };
    if key.is_empty() || key.ends_with('/') {
        return Ok(None);
    }
    let bucket = access.warehouse.outside(&url, authority).await?;
    match bucket.get_with(key, GetOptions::default().with_head(true)).await {
        Ok(object) => Ok(Some(File::of_object(format!("{url}/{key}"), object.meta))),
        Err(error) if error.state == SqlState::UNDEFINED_FILE => Ok(None),
        Err(error) => Err(error),
    }
}

async fn find_in_bucket(url: &str, prefix: &str, authority: &Authority, access: &Access) -> Result<Vec<File>> {
    let (source, warehouse) = (format!("{url}/{prefix}"), format!("{}/", access.warehouse.location()));
    if source.starts_with(&warehouse) || warehouse.starts_with(&source) {
        return Err(reaches_warehouse(&source));
    }
    access.check_prefix(&source)?;
    let objects = access.warehouse.outside(url, authority).await?.list(prefix).await?;
    let files = objects.into_iter().map(|object| File::of_object(format!("{url}/{}", object.location), object));
    Ok(files.filter(|file| is_data(file, &source)).collect())
}

async fn find_local(source: &str, access: &Access) -> Result<(Vec<File>, Unreadable)> {
    access.check_local(source)?;
    let warehouse = access.warehouse.clone();
    let (ancestors, files, unreadable) = Default::default();
    let mut walk = Walk { source: source.to_owned(), warehouse, ancestors, files, unreadable };
    let run = move || {
        let source = walk.source.clone();
        let (folder, start) = source.split_at(source.rfind('/').map_or(0, |slash| slash + 1));
        match start {
            "." | ".." => walk.folder(&format!("{source}/"), ""),
            _ => walk.folder(folder, start),
        }
        .map(|()| (walk.files, walk.unreadable))
    };
    tokio::task::spawn_blocking(run).await.map_err(Error::internal)?
}

/// Goes only where the prefix leads, so what lies beside the files costs nothing and cannot fail the load.
struct Walk {
    source: String,
    warehouse: Store,
    /// The real paths of the folders being walked, to notice a link that leads back to one.
    ancestors: Vec<PathBuf>,
    files: Vec<File>,
    unreadable: Unreadable,
}

impl Walk {
    /// `folder` is empty or ends in a slash.
    fn folder(&mut self, folder: &str, start: &str) -> Result<()> {
        let path = Path::new(if folder.is_empty() { "." } else { folder });
        let failed = |cause| Error::io(path.display(), &cause);
        if is_in_progress(folder, self.source.len()) || path.metadata().is_err_and(|cause| is_absent(&cause)) {
            return Ok(());
        }
        let real = resolve(path, &self.source, &self.warehouse)?;
        if self.ancestors.contains(&real) {
            return Ok(());
        }
        self.ancestors.push(real);
        for entry in fs::read_dir(path).map_err(failed)? {
            let name = entry.map_err(failed)?.file_name();
            let key = format!("{folder}{}", name.display());
            let is_wanted = key[folder.len()..].starts_with(start) && !is_in_progress(&key, self.source.len());
            if !is_wanted || self.files.len() + self.unreadable.len() > MAX_FILES {
                continue;
            }
            match if name.to_str().is_some() { examine(&key) } else { Err(not_utf8(&key)) } {
                Ok(Some(metadata)) => self.entry(key, &metadata)?,
                Ok(None) => {}
                Err(error) => _ = self.unreadable.insert(key, error),
            }
        }
        self.ancestors.pop();
        Ok(())
    }

    fn entry(&mut self, key: String, metadata: &fs::Metadata) -> Result<()> {
        if metadata.is_dir() {
            return self.folder(&format!("{key}/"), "");
        }
        resolve(Path::new(&key), &self.source, &self.warehouse)?;
        let file = File::of_path(key, metadata);
        if is_data(&file, &self.source) {
            self.files.push(file);
        }
        Ok(())
    }
}

/// Of a file or a folder. `None` if it has been renamed or deleted since its folder was read.
fn examine(path: &str) -> Result<Option<fs::Metadata>> {
    match fs::metadata(path) {
        Ok(metadata) if metadata.is_dir() => Ok(Some(metadata)),
        Ok(metadata) => check_is_file(path, &metadata).map(|()| Some(metadata)),
        Err(_) if fs::symlink_metadata(path).is_err_and(|cause| is_absent(&cause)) => Ok(None),
        Err(cause) => Err(Error::io(path, &cause)),
    }
}

/// The real path, which must be outside the warehouse. `source` is what led to it.
pub(crate) fn resolve(path: &Path, source: &str, warehouse: &Store) -> Result<PathBuf> {
    let real = path.canonicalize().map_err(|cause| Error::io(path.display(), &cause))?;
    if warehouse.is_local() && real.starts_with(warehouse.location()) {
        return Err(reaches_warehouse(source));
    }
    Ok(real)
}

fn check_is_file(path: &str, metadata: &fs::Metadata) -> Result<()> {
    if !metadata.is_file() {
        let message = format!("{path} is a pipe or a device, which COPY cannot read; save its data in a file");
        return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message));
    }
    Ok(())
}

fn is_absent(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

pub(crate) fn not_utf8(path: &str) -> Error {
    Error::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, format!("the name of {path} is not UTF-8; rename it"))
}

fn no_such_file(location: &str) -> Error {
    let message = format!("{location} does not exist; give the file's whole name, and not a prefix");
    Error::new(SqlState::UNDEFINED_FILE, message)
}

pub(crate) fn reaches_warehouse(source: &str) -> Error {
    let message =
        format!("\"{source}\" reaches the warehouse's own files, which COPY never reads; load from elsewhere");
    Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message)
}
