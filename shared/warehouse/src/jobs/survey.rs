//! Which of the files under a job's prefix it has yet to deal with.

use std::collections::BTreeMap;

use chrono::{DateTime, SubsecRound, Utc};
use mayfly_catalog::{Authority, Error, FileFate, JobFile, LoadJob, Result, SqlState, Transaction};
use mayfly_dialect::Selection;
use mayfly_sources::{Access, File, Listing, Unreadable, is_data};

use super::unfinished;
use crate::Warehouse;

/// Changes to a job's record. `None` forgets a file that was held.
pub(super) type Notes = BTreeMap<String, Option<JobFile>>;

#[derive(Default)]
pub(crate) struct Survey {
    /// To be loaded, in the order of their names.
    pub(super) fresh: Vec<File>,
    pub(super) notes: Notes,
    /// Those of `fresh` that the record has as pending.
    pending: Vec<String>,
}

impl Survey {
    pub async fn of(
        warehouse: &Warehouse,
        transaction: &mut Transaction,
        job: &LoadJob,
        selection: &Selection,
    ) -> Result<Self> {
        let (record, now) = (transaction.job_record(job.id).await?, warehouse.now());
        let access = super::access_of(warehouse, transaction, job).await?;
        let (files, mut unreadable) =
            list(&access, job, &super::copy_of(job)?.authority, selection.only.as_deref()).await?;
        let names: Vec<_> = files.iter().map(|file| file.location.as_str()).collect();
        let (settled, held) =
            tokio::try_join!(record.settled.find(transaction, &names), record.held.find(transaction, &names))?;
        let mut survey = Self::default();
        if selection.only.is_none() {
            let held = record.held.all(transaction).await?.into_iter().map(|(name, _)| (name, None));
            survey.notes.extend(held.filter(|(name, _)| names.binary_search(&name.as_str()).is_err()));
            // Those that are held already stay so, and those that have been dealt with are done with.
            unreadable
                .retain(|name, _| survey.notes.remove(name).is_none() && names.binary_search(&name.as_str()).is_err());
            let names: Vec<_> = unreadable.keys().map(String::as_str).collect();
            let settled = record.settled.find(transaction, &names).await?;
            for ((location, error), _) in unreadable.into_iter().zip(settled).filter(|(_, known)| known.is_none()) {
                survey.notes.insert(location, Some(entry(&File::default(), FileFate::Pending(error), now)));
            }
        }
        for ((file, settled), held) in files.into_iter().zip(settled).zip(held) {
            let is_fresh = match held.or(settled) {
                // S3's times are in whole seconds.
                None if job.knows_existing || file.modified.is_none_or(|time| time >= job.created.trunc_subsecs(0)) => {
                    true
                }
                None if selection.existing => true,
                None => {
                    survey.notes.insert(file.location.clone(), Some(entry(&file, FileFate::Existing, now)));
                    false
                }
                Some(known) => {
                    let is_replaced = known.version != file.version;
                    match known.fate {
                        FileFate::Pending(_) => {
                            survey.pending.push(file.location.clone());
                            true
                        }
                        FileFate::SetAside(_) => is_replaced || selection.retry,
                        FileFate::Existing => is_replaced || selection.existing,
                        FileFate::Loaded if is_replaced && has_loaded(&known, file.size) => {
                            let known = JobFile { fate: FileFate::Rewritten, ..known };
                            survey.notes.insert(file.location.clone(), Some(known));
                            false
                        }
                        FileFate::Loaded | FileFate::Rewritten => !has_loaded(&known, file.size),
                    }
                }
            };
            survey.fresh.extend(is_fresh.then_some(file));
        }
        Ok(survey)
    }

    pub fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.notes.is_empty()
    }

    /// Leaves the local files that are still being written for another time.
    pub(super) async fn defer_unfinished(&mut self, warehouse: &Warehouse) -> Result<()> {
        let (whole, unfinished) = unfinished::partition(std::mem::take(&mut self.fresh), &warehouse.access()).await?;
        self.fresh = whole;
        for file in unfinished.into_iter().filter(|file| self.pending.binary_search(&file.location).is_err()) {
            let message = format!("{} is still being written", file.location);
            let fate = FileFate::Pending(Error::new(SqlState::OBJECT_IN_USE, message));
            self.notes.insert(file.location.clone(), Some(entry(&file, fate, warehouse.now())));
        }
        Ok(())
    }
}

/// The job's files, or those of them that are named, in order.
pub(crate) async fn list(
    access: &Access,
    job: &LoadJob,
    authority: &Authority,
    only: Option<&[String]>,
) -> Result<(Vec<File>, Unreadable)> {
    let (Listing { mut files, .. }, unreadable) = match only {
        None => Listing::find_readable(&job.source, authority, access).await?,
        Some(names) => {
            if let Some(name) = names.iter().find(|name| !name.starts_with(&job.source)) {
                let message = format!("{name} is no file of the job; give its whole name, from {}", job.source);
                return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message));
            }
            // Another spelling of a name would be another file to the record.
            let folder = job.source.rfind('/').map_or(0, |slash| slash + 1);
            let is_part = |part: &str| !["", ".", ".."].contains(&part) && !part.contains(char::is_control);
            let is_plain = |name: &&String| name[folder..].split('/').all(is_part);
            let names: Vec<_> = names.iter().filter(is_plain).cloned().collect();
            let mut listing = Listing::of(&names, authority, access).await?;
            listing.files.retain(|file| is_data(file, &job.source));
            (listing, Unreadable::new())
        }
    };
    files.retain(|file| !job.is_local() || !unfinished::has_temporary_name(file));
    files.sort_by(|a, b| a.location.cmp(&b.location));
    files.dedup_by(|a, b| a.location == b.location);
    Ok((files, unreadable))
}

pub(crate) fn entry(file: &File, fate: FileFate, noted: DateTime<Utc>) -> JobFile {
    JobFile { size: file.size, version: file.version.clone(), modified: file.modified, noted, fate }
}

/// Whether a file that now has this size is done with. One that was empty may only have been begun.
pub(super) fn has_loaded(known: &JobFile, size: u64) -> bool {
    matches!(known.fate, FileFate::Loaded | FileFate::Rewritten) && (known.size > 0 || size == 0)
}
