//! The statement that loads some of a job's files, and enters them in its record.

use std::sync::Arc;

use chrono::Utc;
use mayfly_catalog::{Error, FileFate, LoadJob, Object, Result, SqlState};
use mayfly_dialect::Style;
use mayfly_sources::{CopyExec, File, Listing};
use serde::{Deserialize, Serialize};

use super::survey::{Notes, entry, has_loaded};
use crate::statements::{Action, Context, copy};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub job: Arc<LoadJob>,
    /// In the order of their names. Without any, it only checks the job's options and writes the notes.
    pub(super) files: Vec<File>,
    /// About other files.
    pub(super) notes: Notes,
}

impl Batch {
    pub async fn prepare(&self, context: &mut Context<'_>) -> Result<Action> {
        let (warehouse, transaction) = (context.warehouse, &mut *context.transaction);
        let job = transaction.job(&self.job.name).await?.filter(|job| job.id == self.job.id);
        let gone = |what| Error::new(SqlState::UNDEFINED_OBJECT, format!("{what} \"{}\" was dropped", self.job.name));
        let job = job.ok_or_else(|| gone("the load job"))?;
        let Some(Object::Table(table)) = transaction.object_by_id(job.table).await? else {
            return Err(gone("the table of the load job"));
        };

        let mut record = transaction.job_record(job.id).await?;
        let (mut notes, now) = (self.notes.clone(), warehouse.now());
        notes.extend(self.files.iter().map(|it| (it.location.clone(), Some(entry(it, FileFate::Loaded, now)))));
        let names: Vec<_> = notes.keys().map(String::as_str).collect();
        let (settled, held) =
            tokio::try_join!(record.settled.find(transaction, &names), record.held.find(transaction, &names))?;
        // Another run may have come between the survey and this transaction.
        let mut known = settled.into_iter().zip(held);
        notes.retain(|_, note| match (note, known.next().unwrap_or_default()) {
            (Some(note), (Some(known), _)) if has_loaded(&known, note.size) => note.fate == FileFate::Rewritten,
            (Some(note), (_, Some(known))) => (&known.fate, &known.version) != (&note.fate, &note.version),
            _ => true,
        });
        let files: Vec<_> = self.files.iter().filter(|file| notes.contains_key(&file.location)).cloned().collect();
        let has_files = !files.is_empty();

        let mut statement = super::copy_of(&job)?;
        statement.options.style = Style::of(&job.settings, Utc::now().timestamp_micros());
        let listing = Listing { files, authority: statement.authority.clone() };
        let access = super::access_of(warehouse, transaction, &job).await?;
        let files = CopyExec::plan_over(listing, &statement, &table, &access).await?;
        if has_files {
            (record.loaded_on, record.failure) = (transaction.snapshot().number(), None);
        }
        if !notes.is_empty() {
            record.note(transaction, notes).await?;
            transaction.set_job_record(job.id, record);
        }
        if has_files { copy::load(context, table, files) } else { Ok(Action::Commit("COPY 0")) }
    }
}
