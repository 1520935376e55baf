//! Gives the engine's source a number, `ENGINE_BUILD`, so that no build trusts a result that another has cached.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{fs, io};

fn main() -> io::Result<()> {
    let crates = entries(Path::new(".."))?.into_iter().filter(|folder| !folder.ends_with("api"));
    let mut hasher = DefaultHasher::new();
    for path in crates.map(|folder| folder.join("src")).filter(|it| it.is_dir()).chain(["../../Cargo.lock".into()]) {
        println!("cargo::rerun-if-changed={}", path.display());
        add(&path, &mut hasher)?;
    }
    println!("cargo::rustc-env=ENGINE_BUILD={:016x}", hasher.finish());
    Ok(())
}

fn add(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_dir() {
        return entries(path)?.iter().try_for_each(|entry| add(entry, hasher));
    }
    (path, fs::read(path)?).hash(hasher);
    Ok(())
}

/// Without hidden files, which editors make and remove.
fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    Ok(entries.iter().map(fs::DirEntry::path).collect())
}
