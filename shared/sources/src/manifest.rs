//! MANIFEST: a file that lists the files to load.

use mayfly_catalog::{Authority, Error, Result, SqlState};
use serde::Deserialize;

use crate::access::Access;
use crate::listing::{Listing, look_up_all};
use crate::signature::BYTE_ORDER_MARK;

#[derive(Deserialize)]
struct Manifest {
    entries: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    url: String,
    #[serde(default)]
    mandatory: bool,
    #[serde(default)]
    meta: Meta,
}

#[derive(Default, Deserialize)]
struct Meta {
    content_length: Option<u64>,
}

/// A file that is listed twice is loaded twice.
pub(crate) async fn read(location: &str, authority: &Authority, access: &Access) -> Result<Listing> {
    let bytes = Listing::read_small(location, authority, access).await?;
    let json = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes);
    let Manifest { entries } = serde_json::from_slice(json).map_err(|cause| {
        let form = r#"{"entries": [{"url": "s3://bucket/file", "mandatory": true}]}"#;
        let message = format!("{location} is not a manifest ({cause}); write {form}, or leave out MANIFEST");
        Error::new(SqlState::BAD_COPY_FILE_FORMAT, message)
    })?;
    // Whoever can write to a bucket must not be able to have this machine's files loaded.
    let access = Access { local_files: access.local_files && !location.contains("://"), ..access.clone() };
    let locations: Vec<_> = entries.iter().map(|entry| entry.url.clone()).collect();
    let found = look_up_all(&locations, authority, &access).await;
    let found = found.map_err(|error| Error::new(error.state, format!("{location}: {}", error.message)))?;
    let mut files = Vec::new();
    for (Entry { url, mandatory, meta }, file) in entries.iter().zip(found) {
        match (file, meta.content_length) {
            (None, _) if *mandatory => {
                let message = format!("{url} does not exist, and the manifest {location} says that it is mandatory");
                return Err(Error::new(SqlState::UNDEFINED_FILE, message));
            }
            (Some(file), Some(length)) if length != file.size => {
                let message = format!(
                    "{url} has {} bytes, and its content_length in the manifest {location} is {length}; \
                     check that the file is whole, or correct the manifest",
                    file.size
                );
                return Err(Error::new(SqlState::BAD_COPY_FILE_FORMAT, message));
            }
            (file, _) => files.extend(file),
        }
    }
    // UNLOAD of no rows may list no files.
    if files.is_empty() && !entries.is_empty() {
        let message = format!("none of the files in the manifest {location} exists; each url must be a whole name");
        return Err(Error::new(SqlState::UNDEFINED_FILE, message));
    }
    Ok(Listing { files, authority: authority.clone() })
}
