//! The names of an UNLOAD's files, after its prefix, and which of the files that are there must make way.

use std::collections::{BTreeSet, HashSet};

use mayfly_catalog::Result;
use mayfly_dialect::MAX_TASKS_PER_STAGE;
use mayfly_dialect::copy::{Compression, Format};
use mayfly_dialect::unload::Existing;

use super::Unloading;
use super::place::{Draft, OpenPlace};

pub(crate) const MANIFEST: &str = "manifest";

impl Unloading {
    pub(super) fn file_name(&self, slice: usize, part: usize) -> String {
        let (id, extension) = (self.statement.id.replace('/', "_"), self.extension());
        match self.options.existing {
            Existing::Keep => format!("{id}_{slice:04}_part_{part:02}{extension}"),
            _ if self.options.is_serial => format!("{part:03}{extension}"),
            _ => format!("{slice:04}_part_{part:02}{extension}"),
        }
    }

    /// Those of the files `found` that must be deleted, because `drafts` do not overwrite them.
    ///
    /// The number of slices changes from one UNLOAD to the next. So ALLOWOVERWRITE also deletes what the same statement
    /// could have written, or those rows would be read twice; and the manifest of files that are gone.
    pub(super) async fn outdated(
        &self,
        found: &BTreeSet<String>,
        drafts: &[Draft],
        place: &OpenPlace,
    ) -> Result<Vec<String>> {
        let new: HashSet<&str> = drafts.iter().map(|draft| draft.name.as_str()).collect();
        let mut folders: HashSet<&str> = new.iter().map(|name| split(name).0).collect();
        folders.extend(self.keys.is_empty().then_some(""));
        let is_beneath = |name: &&String| {
            name.match_indices('/').map(|(slash, _)| slash + 1).chain([0]).any(|end| folders.contains(&name[..end]))
        };
        let mut old = match self.options.existing {
            Existing::Clean => found.iter().filter(is_beneath).cloned().collect(),
            _ => self.unloaded_earlier(found, &folders),
        };
        if found.contains(MANIFEST)
            && !old.contains(MANIFEST)
            && (self.options.manifest.is_some() || !old.is_empty() && place.has_manifest().await?)
        {
            old.insert(MANIFEST.into());
        }
        Ok(old.into_iter().filter(|name| !new.contains(name.as_str())).collect())
    }

    /// Those of `found` that this statement could have written in `folders`. It numbers files from 0 without a gap, so
    /// `417` and `2031_part_01` are somebody else's.
    fn unloaded_earlier(&self, found: &BTreeSet<String>, folders: &HashSet<&str>) -> BTreeSet<String> {
        let extension = self.extension();
        let run = |start: &str, digits: usize| {
            let names = (0..).map(|part: usize| format!("{start}{part:0digits$}{extension}"));
            names.take_while(|name| found.contains(name)).collect::<Vec<_>>()
        };
        let mut own: BTreeSet<String> = folders.iter().flat_map(|folder| run(folder, 3)).collect();
        for (folder, file) in found.iter().map(|name| split(name)).filter(|(folder, _)| folders.contains(folder)) {
            let Some(slice) = file.strip_suffix(&extension).and_then(slice_begun_by) else { continue };
            // A slice without rows has no file, so among the numbers of tasks there may be gaps.
            if slice < MAX_TASKS_PER_STAGE || own.contains(&format!("{folder}{:04}_part_00{extension}", slice - 1)) {
                own.extend(run(&format!("{folder}{slice:04}_part_"), 2));
            }
        }
        own
    }

    fn extension(&self) -> String {
        let extension = match (&self.options.extension, self.options.compression) {
            (Some(extension), _) => extension,
            (_, Some(Compression::Gzip)) => "gz",
            (_, Some(Compression::Bzip2)) => "bz2",
            (_, Some(Compression::Zstd)) => "zst",
            _ if self.options.format == Format::Parquet => "parquet",
            _ => "",
        };
        if extension.is_empty() { String::new() } else { format!(".{extension}") }
    }
}

/// The folder, which is empty or ends in a slash, and the rest.
pub(super) fn split(name: &str) -> (&str, &str) {
    name.split_at(name.rfind('/').map_or(0, |slash| slash + 1))
}

/// Whether it is spelled as `0003_part_00` or `000` is, with any extension.
pub(crate) fn is_unloaded(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or_default();
    stem == "000" || slice_begun_by(stem).is_some()
}

/// The slice whose first file has this name, as 3 for `0003_part_00`.
fn slice_begun_by(stem: &str) -> Option<usize> {
    let digits = stem.strip_suffix("_part_00").filter(|it| it.len() == 4 && it.bytes().all(|it| it.is_ascii_digit()));
    digits?.parse().ok()
}
