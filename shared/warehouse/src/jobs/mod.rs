//! Load jobs. docs/load-jobs.md describes them.
//!
//! ```text
//! COPY JOB RUN ─► survey: the files, less the job's record ─► batch ─► batch ─► ...
//!                                                              │
//!                                          one statement: its rows and its files' record, in one commit
//! ```
//!
//! A batch that fails is split around the file at fault. The job's lock only saves work: of two batches with the same
//! file, the second to commit finds that the record has changed.

mod batch;
mod run;
mod survey;
mod unfinished;

use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use mayfly_catalog::{Error, LoadJob, Privilege, Result, SqlState, Transaction};
use mayfly_dialect::copy::{Copy, Shred, Source};
use mayfly_dialect::{NameCase, Selection, Statement, in_quotes, parse_as, quote_text};
use mayfly_sources::Access;

use crate::{Warehouse, access};
pub(crate) use batch::Batch;
pub(crate) use run::JobRun;
pub(crate) use survey::{Survey, entry, list};

pub(crate) async fn find(transaction: &mut Transaction, name: &str) -> Result<Arc<LoadJob>> {
    let message = || format!("load job \"{name}\" does not exist; COPY JOB LIST shows them");
    transaction.job(name).await?.ok_or_else(|| Error::new(SqlState::UNDEFINED_OBJECT, message()))
}

/// A job loads with its owner's privileges, whoever runs it.
async fn access_of(warehouse: &Warehouse, transaction: &Transaction, job: &LoadJob) -> Result<Access> {
    let owner = access::principal(transaction, job.owner).await?;
    if !owner.is_superuser()
        && let Some(table) = transaction.present().object(job.table).await?
    {
        access::require_usage(transaction, &owner, Some(table.schema())).await?;
        access::require(transaction, &owner, &table, Privilege::Insert).await?;
    }
    warehouse.access_for(transaction, &owner, (&copy_of(job)?.authority, Privilege::Copy)).await
}

/// The job's COPY, whose paths hold in any current folder. Its table may have another name by now.
pub(crate) fn copy_of(job: &LoadJob) -> Result<Copy> {
    let Statement::Copy(mut copy) = parse_as(&job.sql, NameCase::of(&job.settings))? else {
        return Err(Error::internal(format!("the job {} holds no COPY", job.name)));
    };
    copy.source = Source::Files(job.source.clone());
    if let Shred::Paths(location) = &mut copy.options.shred
        && !location.contains("://")
    {
        *location = Path::new(&job.folder).join(&location).display().to_string();
    }
    Ok(copy)
}

/// The statement that runs a job, for a session with exact names.
pub(crate) fn statement(name: &str, Selection { retry, existing, only }: &Selection) -> String {
    let files = only.as_ref().map(|files| format!("FILES ({})", files.iter().map(|it| quote_text(it)).join(", ")));
    let options = [retry.then(|| "RETRY".into()), existing.then(|| "EXISTING".into()), files];
    format!("COPY JOB RUN {} {}", in_quotes(name), options.into_iter().flatten().join(" "))
}
