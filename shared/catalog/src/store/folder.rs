//! A store on a local folder. `object_store` neither syncs nor compares-and-swaps there, so lasting writes are ours.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use object_store::local::LocalFileSystem;

use super::{Version, Versioned};
use crate::{Error, Result, SqlState, checksum};

/// Begins the name of a file that is still being written, or whose writer was killed.
pub(crate) const STAGED_PREFIX: &str = ".staged";

#[derive(Debug)]
pub(super) struct Folder {
    directory: PathBuf,
    pub objects: LocalFileSystem,
    pub root: object_store::path::Path,
}

impl Folder {
    pub fn open(location: &str) -> Result<Self> {
        let directory = resolve(Path::new(location)).map_err(|cause| Error::io(location, &cause))?;
        let root = object_store::path::Path::from_absolute_path(&directory)
            .map_err(|cause| Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("{location}: {cause}")))?;
        Ok(Self { directory, objects: LocalFileSystem::new(), root })
    }

    pub fn location(&self) -> String {
        self.directory.display().to_string()
    }

    /// A range that passes the end of the file comes back short.
    pub async fn read(&self, key: &str, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        self.blocking(key, move |path| {
            let mut file = File::open(path)?;
            let read = |range: Range<u64>| {
                let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
                file.seek(io::SeekFrom::Start(range.start))?;
                (&mut file).take(range.end - range.start).read_to_end(&mut bytes)?;
                Ok(bytes.into())
            };
            ranges.into_iter().map(read).collect()
        })
        .await
    }

    pub async fn put(&self, key: &str, bytes: Bytes) -> Result<()> {
        let top = self.directory.clone();
        self.blocking(key, move |path| {
            stage(folder_for(path)?, &bytes)?.persist(path)?;
            sync_folders(path, &top)
        })
        .await
    }

    pub async fn put_unsynced(&self, key: &str, bytes: Bytes) -> Result<()> {
        self.blocking(key, move |path| Ok(draft(folder_for(path)?, &bytes)?.persist(path).map(drop)?)).await
    }

    pub async fn get_versioned(&self, key: &str, known: Option<&Version>) -> Result<Versioned> {
        Ok(match self.blocking(key, read_versioned).await? {
            None => Versioned::Missing,
            Some((version, _)) if Some(&version) == known => Versioned::Unchanged,
            Some((version, bytes)) => Versioned::Found(version, bytes),
        })
    }

    /// `expected` is `None` if the object must not exist.
    pub async fn swap(&self, key: &str, expected: Option<Version>, bytes: Bytes) -> Result<bool> {
        let top = self.directory.clone();
        let swap = move |path: &Path| {
            // Not beside `head`: garbage collection does not look at the top of a folder, which may be shared.
            let staged = stage(made(&top.join("control"))?, &bytes)?;
            folder_for(path)?;
            let creating = expected.is_none();
            // The system drops the lock when its holder dies, so a killed writer blocks nobody.
            let lock = File::options().create(true).append(true).open(top.join("lock"))?;
            lock.lock()?;
            if read_versioned(path)?.map(|(version, _)| version) != expected {
                return Ok(Ok(false));
            }
            staged.persist(path)?;
            // The folder itself may be new.
            let top = top.parent().filter(|_| creating).unwrap_or(&top);
            Ok(sync_folders(path, top).map(|()| true))
        };
        self.blocking(key, swap).await?.map_err(|cause| {
            let message =
                format!("{} was written but may not survive a crash: {cause}", self.directory.join(key).display());
            Error::new(SqlState::STATEMENT_COMPLETION_UNKNOWN, message)
        })
    }

    pub async fn delete_folder(&self, key: &str) -> Result<()> {
        self.blocking(key, |path| absent_as_none(fs::remove_dir_all(path))).await.map(drop)
    }

    pub async fn remove_if_empty(&self, key: &str) -> Result<()> {
        fn remove(folder: &Path) -> io::Result<()> {
            fs::read_dir(folder)?.try_for_each(|entry| remove(&entry?.path()))?;
            fs::remove_dir(folder)
        }
        use io::ErrorKind::{DirectoryNotEmpty, NotADirectory, NotFound};
        self.blocking(key, |path| match remove(path) {
            Err(cause) if matches!(cause.kind(), DirectoryNotEmpty | NotADirectory | NotFound) => Ok(()),
            outcome => outcome,
        })
        .await
    }

    async fn blocking<T: Send + 'static>(
        &self,
        key: &str,
        action: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.directory.join(super::parse_path(key)?.as_ref());
        let run = move || action(&path).map_err(|cause| Error::io(path.display(), &cause));
        tokio::task::spawn_blocking(run).await.map_err(Error::internal)?
    }
}

/// The absolute path, with links followed as far as it exists.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Err(cause), Some(parent), Some(name)) if cause.kind() == io::ErrorKind::NotFound => {
            Ok(resolve(parent)?.join(name))
        }
        (resolved, ..) => resolved,
    }
}

fn made(folder: &Path) -> io::Result<&Path> {
    fs::create_dir_all(folder).map(|()| folder)
}

fn folder_for(path: &Path) -> io::Result<&Path> {
    made(path.parent().ok_or(io::ErrorKind::InvalidInput)?)
}

/// Writes and syncs a file in `folder`, ready to be renamed.
fn stage(folder: &Path, bytes: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    let file = draft(folder, bytes)?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn draft(folder: &Path, bytes: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    // Opened by hand, because a temporary file would be private whatever the umask says.
    let mut file = tempfile::Builder::new().prefix(STAGED_PREFIX).make_in(folder, |path| File::create_new(path))?;
    file.as_file_mut().write_all(bytes)?;
    Ok(file)
}

/// Syncs each folder from the one that holds `path` up to `top`: another process may have just made any of them.
fn sync_folders(path: &Path, top: &Path) -> io::Result<()> {
    let mut folders = path.ancestors().skip(1).take_while(|folder| folder.starts_with(top));
    folders.try_for_each(|folder| File::open(folder)?.sync_all())
}

fn read_versioned(path: &Path) -> io::Result<Option<(Version, Bytes)>> {
    Ok(absent_as_none(fs::read(path))?.map(|bytes| (Version(checksum(&bytes).to_string()), bytes.into())))
}

fn absent_as_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
