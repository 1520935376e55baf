//! COPY ... JOB CREATE, and COPY JOB LIST, SHOW, ALTER and DROP. RUN is in `jobs`.

use std::collections::BTreeMap;
use std::path::Path;

use mayfly_catalog::{Error, FileFate, JobRecord, LoadJob, Privilege, Result, SqlState, TableId, Transaction};
use mayfly_dialect::copy::{Copy, Source};
use mayfly_dialect::{CopyJob, quote_text};
use mayfly_sources::Target;
use uuid::Uuid;

use super::{Action, Context};
use crate::jobs::{self, JobRun};

/// Each is looked at by every tick of the timer.
const MAX_JOBS: usize = 1000;

pub(super) async fn copy_job(context: &mut Context<'_>, statement: &CopyJob) -> Result<Action> {
    match statement {
        CopyJob::Create { name, is_auto, copy, sql } => create(context, name, *is_auto, copy, sql).await,
        CopyJob::Alter { name, is_auto } => {
            let job = jobs::find(context.transaction, name).await?;
            context.transaction.put_job(LoadJob { is_auto: is_auto.unwrap_or(job.is_auto), ..LoadJob::clone(&job) });
            Ok(Action::Commit("ALTER COPY JOB"))
        }
        CopyJob::Drop(name) => {
            let job = jobs::find(context.transaction, name).await?;
            context.transaction.remove_job(&job).await.map(|()| Action::Commit("DROP COPY JOB"))
        }
        CopyJob::Show(name) => {
            let mut filter = String::new();
            if let Some(name) = name {
                jobs::find(&mut context.transaction.clone(), name).await?;
                filter = format!("WHERE job_name = {}", quote_text(name));
            }
            let columns = "job_id, job_name, iam_role, job_text, is_auto, on_error_suspend, data_source, table_name";
            context.query(&format!("SELECT {columns} FROM pg_catalog.sys_copy_job {filter} ORDER BY job_name")).await
        }
        CopyJob::Run(..) => match context.session.batch.clone() {
            Some(_) if context.is_describing() => Ok(Action::Commit(JobRun::TAG)),
            Some(batch) => batch.prepare(context).await,
            // It is only being described.
            None => Ok(Action::Rows { tag: JobRun::TAG, columns: JobRun::columns(), rows: Vec::new() }),
        },
    }
}

/// Makes the records of the table's jobs what they were when it had the rows that RESTORE gives it, so that the files
/// which were loaded since are loaded again.
pub(super) async fn rewind(transaction: &mut Transaction, table: TableId, past: &mut Transaction) -> Result<()> {
    for job in transaction.jobs().await?.into_iter().filter(|job| job.table == table) {
        transaction.job(&job.name).await?;
        let mut record = transaction.job_record(job.id).await?;
        if past.job(&job.name).await?.is_some_and(|then| then.id == job.id) {
            record = past.job_record(job.id).await?;
        } else {
            let files = record.settled.all(transaction).await?.into_iter();
            let loaded = files.filter(|(_, file)| file.fate != FileFate::Existing).map(|(name, _)| (name, None));
            record.settled.update(transaction, loaded.collect()).await?;
        }
        transaction.set_job_record(job.id, record);
    }
    Ok(())
}

async fn create(context: &mut Context<'_>, name: &str, is_auto: bool, copy: &Copy, sql: &str) -> Result<Action> {
    let refused = [
        (copy.manifest, "MANIFEST"),
        (copy.max_error.is_some_and(|rows| rows > 0), "MAXERROR or IGNOREALLERRORS"),
        (copy.options.no_load, "NOLOAD"),
    ];
    if let Some((_, option)) = refused.iter().find(|(is_given, _)| *is_given) {
        return Err(Error::unsupported(format!("a load job with {option}")));
    }
    let Source::Files(prefix) = &copy.source else { return Err(Error::unsupported("a load job FROM STDIN")) };
    copy.authority.check_storable("a load job")?;
    let table = context.table(&copy.table).await?;
    if table.is_temporary() {
        return Err(Error::unsupported("a load job for a temporary table"));
    }
    Target::of_copy(&table, copy)?;
    if context.transaction.job(name).await?.is_some() {
        return Err(Error::new(SqlState::DUPLICATE_OBJECT, format!("load job \"{name}\" already exists")));
    }
    if context.transaction.jobs().await?.len() >= MAX_JOBS {
        let message = format!("a warehouse can have {MAX_JOBS} load jobs; drop one first");
        return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
    }

    let folder = std::env::current_dir().map_err(|cause| Error::io("the current folder", &cause))?;
    let mut job = LoadJob {
        id: Uuid::now_v7(),
        name: name.to_owned(),
        owner: context.session.user_id,
        created: context.warehouse.now(),
        table: table.id,
        sql: sql.to_owned(),
        source: absolute(prefix, &folder)?,
        folder: folder.display().to_string(),
        settings: context.session.settings_to_keep(),
        is_auto,
        knows_existing: true,
    };
    let (mut record, access) = (JobRecord::default(), context.access(&copy.authority, Privilege::Copy).await?);
    access.check_prefix(&job.source)?;
    match jobs::list(&access, &job, &copy.authority, None).await {
        Ok((files, _)) => {
            let existing = |file| Some(jobs::entry(file, FileFate::Existing, job.created));
            let files: BTreeMap<_, _> = files.iter().map(|file| (file.location.clone(), existing(file))).collect();
            record.note(context.transaction, files).await?;
        }
        // As in Redshift, a bucket that cannot be read yet fails the job's runs and not its creation.
        Err(error) if !job.is_local() && is_out_of_reach(&error) => {
            job.knows_existing = false;
            crate::agenda::note_failure(&mut record, context.transaction, job.created, error).await?;
        }
        Err(error) => return Err(error),
    }
    context.transaction.set_job_record(job.id, record);
    context.transaction.put_job(job);
    Ok(Action::Commit("CREATE COPY JOB"))
}

/// The prefix as the locations of its files spell it, wherever the job is run.
fn absolute(prefix: &str, folder: &Path) -> Result<String> {
    Ok(match prefix.split_once("://") {
        Some((scheme, rest)) => {
            let (bucket, keys) = rest.split_once('/').unwrap_or((rest, ""));
            format!("{}://{bucket}/{}", scheme.to_ascii_lowercase(), keys.trim_start_matches('/'))
        }
        None if prefix.is_empty() => {
            return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, "the job's path is empty; name a folder"));
        }
        None => {
            let is_folder = matches!(prefix.rsplit('/').next(), Some("" | "." | ".."));
            let path: std::path::PathBuf = folder.join(prefix).components().collect();
            format!("{}{}", path.display().to_string().trim_end_matches('/'), if is_folder { "/" } else { "" })
        }
    })
}

fn is_out_of_reach(error: &Error) -> bool {
    let state = error.state.to_string();
    ["08", "28", "58"].iter().any(|class| state.starts_with(class))
        || error.state == SqlState::INSUFFICIENT_PRIVILEGE && !error.message.contains("warehouse's own")
}
