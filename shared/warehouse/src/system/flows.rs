//! The system tables about load jobs and pipelines.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::Utc;
use itertools::Itertools;
use mayfly_catalog::{
    Credentials, FileFate, JobFile, JobRecord, LoadJob, Pipeline, PipelineRun, Result, RunStatus, Transaction,
};
use mayfly_dialect::DATABASE;
use tokio::sync::OnceCell;

use super::details::Detail;
use super::overview::Overview;
use super::table::{Row, SystemTable};
use super::visibility::shows_work_of;
use crate::jobs;
use crate::pipelines::Board;
use crate::statements::pipeline::definition;

pub(super) const TABLES: &[SystemTable] = &[
    SystemTable::view(
        "sys_copy_job",
        "job_id int8, job_name name, iam_role text, job_text text, is_auto int4, on_error_suspend int4 = 0,
        database_name name, job_owner int4, job_create_time timestamp, data_source text, copy_query text, table_id oid,
        table_name text, files_held int8, last_error text",
        |overview| rows(overview, Flow::Jobs),
    )
    .needing(Detail::Flow(Flow::Jobs), &[]),
    SystemTable::view(
        "sys_copy_job_detail",
        "user_id int4, database_name name, job_name name, job_id int8, file_location text, file_name text,
        file_size int8, file_etag text, modification_time timestamp, enqueue_time timestamp, status name, reason text",
        |overview| rows(overview, Flow::Files),
    )
    .needing(Detail::Flow(Flow::Files), &[]),
    SystemTable::view(
        "sys_copy_job_info",
        "job_id int8, job_name name, database_name name, record_time timestamp, message text",
        |overview| rows(overview, Flow::Messages),
    )
    .needing(Detail::Flow(Flow::Messages), &[]),
    SystemTable::view(
        "sys_pipeline",
        "pipeline_name name, owner_id int4, create_time timestamp, schedule text, timezone name, runs_after text,
        is_paused bool, next_time timestamp, ready_time timestamp, status name, definition text",
        |overview| rows(overview, Flow::Pipelines),
    )
    .needing(Detail::Flow(Flow::Pipelines), &[]),
    SystemTable::view(
        "sys_pipeline_run",
        "pipeline_name name, scheduled_time timestamp, previous_time timestamp, status name, is_late bool,
        start_time timestamp, end_time timestamp, is_forced bool, repeats int4, sqlstate name, reason text",
        |overview| rows(overview, Flow::Runs),
    )
    .needing(Detail::Flow(Flow::Runs), &[]),
    SystemTable::view(
        "sys_pipeline_event",
        "event_id name, event_time timestamp, pipeline_name name, scheduled_time timestamp, detail_type name,
        detail text, is_sent bool",
        |overview| rows(overview, Flow::Events),
    )
    .needing(Detail::Flow(Flow::Events), &[]),
];

#[derive(Clone, Copy, Debug)]
pub(super) enum Flow {
    Jobs,
    Files,
    Messages,
    Pipelines,
    Runs,
    Events,
}

/// The rows of each table.
#[derive(Default)]
pub(super) struct Flows([OnceCell<Vec<Row>>; 6]);

impl Overview {
    pub(super) async fn load_flow(&self, flow: Flow, transaction: &Transaction) -> Result<()> {
        let load = || async {
            match flow {
                Flow::Jobs | Flow::Files | Flow::Messages => of_jobs(self, flow, transaction.clone()).await,
                Flow::Pipelines | Flow::Runs | Flow::Events => of_pipelines(self, flow, transaction).await,
            }
        };
        self.details.flows.0[flow as usize].get_or_try_init(load).await.map(drop)
    }
}

fn rows(overview: &Overview, flow: Flow) -> Vec<Row> {
    overview.details.flows.0[flow as usize].get().cloned().unwrap_or_default()
}

async fn of_jobs(overview: &Overview, flow: Flow, mut transaction: Transaction) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for job in transaction.jobs().await?.into_iter().filter(|job| shows_work_of(&overview.who, job.owner)) {
        let record = transaction.job_record(job.id).await?;
        match flow {
            Flow::Jobs => rows.push(job_row(overview, &job, &record)?),
            Flow::Files => {
                let (settled, held) = (record.settled.all(&transaction).await?, record.held.all(&transaction).await?);
                let files: BTreeMap<_, _> = settled.into_iter().chain(held).collect();
                rows.extend(files.iter().map(|(location, file)| file_row(&job, location, file)));
            }
            _ => {
                let set_aside =
                    record.held.all(&transaction).await?.into_iter().filter_map(|(_, file)| match file.fate {
                        FileFate::SetAside(error) => Some((file.noted, error)),
                        _ => None,
                    });
                let failures = record.failures.all(&transaction).await?.into_iter().map(|(_, failure)| failure);
                let messages = failures.chain(set_aside).sorted_by_key(|(time, _)| *time);
                rows.extend(
                    messages.map(|(time, error)| row![job.number(), &job.name, DATABASE, time, error.to_string()]),
                );
            }
        }
    }
    Ok(rows)
}

fn job_row(overview: &Overview, job: &LoadJob, record: &JobRecord) -> Result<Row> {
    let role = match jobs::copy_of(job)?.authority.credentials {
        Credentials::Roles(roles) => roles.join(","),
        _ => "default".into(),
    };
    let table = overview.relation(job.table);
    let (oid, name) = (table.map(|it| it.oid), table.map(|it| format!("{}.{}", it.schema.name, it.name)));
    let definition =
        row![job.number(), &job.name, role, &job.sql, i32::from(job.is_auto), DATABASE, job.owner, job.created];
    let failure = record.failure.as_ref().map(ToString::to_string);
    Ok([definition, row![&job.source, &job.sql, oid, name, record.held.count(), failure]].concat())
}

fn file_row(job: &LoadJob, location: &str, file: &JobFile) -> Row {
    let in_bucket = location.strip_prefix("s3://").and_then(|rest| rest.split_once('/'));
    let (place, name) = in_bucket.or_else(|| location.rsplit_once('/')).unwrap_or_default();
    let (status, reason) = match &file.fate {
        FileFate::Loaded => ("Ingested", None),
        FileFate::Rewritten => ("Ingested", Some("it has been written again since, and that was not loaded".into())),
        FileFate::Existing => ("Skipped", Some("it was there before the job".into())),
        FileFate::Pending(error) => ("Pending", Some(error.to_string())),
        FileFate::SetAside(error) => ("Error", Some(error.to_string())),
    };
    let version = file.version.as_deref().map(|version| version.trim_matches('"'));
    row![
        job.owner,
        DATABASE,
        &job.name,
        job.number(),
        place,
        name,
        file.size,
        version,
        file.modified,
        file.noted,
        status,
        reason
    ]
}

async fn of_pipelines(overview: &Overview, flow: Flow, transaction: &Transaction) -> Result<Vec<Row>> {
    let (board, mut rows) = (Board::of(transaction).await?, Vec::new());
    let status = |pipeline: &Arc<Pipeline>, run: &PipelineRun| match run.status {
        RunStatus::Running if !transaction.snapshot().is_locked(pipeline.id) => "interrupted".into(),
        status => format!("{status:?}").to_ascii_lowercase(),
    };
    for posted in board.all() {
        if !shows_work_of(&overview.who, posted.pipeline.owner) {
            continue;
        }
        let (pipeline, log) = (&posted.pipeline, &posted.log);
        match flow {
            Flow::Pipelines => {
                let after =
                    pipeline.after.iter().filter_map(|id| board.get(*id)).map(|it| &it.pipeline.name).join(", ");
                let (schedule, zone) = (pipeline.schedule.as_ref(), pipeline.zone.as_deref().unwrap_or("UTC"));
                let (after, status) =
                    (Some(after).filter(|it| !it.is_empty()), log.current.as_ref().map(|run| status(pipeline, run)));
                let what =
                    row![&pipeline.name, pipeline.owner, pipeline.created, schedule, zone, after, pipeline.is_paused];
                rows.push([what, row![posted.next_time(), log.ready, status, definition(pipeline, &board)]].concat());
            }
            Flow::Runs => {
                let earlier = log.earlier.all(transaction).await?.into_iter().map(|(_, run)| run);
                let runs: BTreeMap<_, _> = earlier.chain(log.current.clone()).map(|run| (run.time, run)).collect();
                rows.extend(runs.values().map(|run| {
                    // Nothing marks it as late while no timer runs.
                    let is_late = run.is_late || run.is_open() && Utc::now() > run.deadline;
                    let error =
                        run.reason.as_ref().filter(|_| matches!(run.status, RunStatus::Failed | RunStatus::Running));
                    let (state, reason) =
                        (error.map(|it| it.state.to_string()), run.reason.as_ref().map(|it| &it.message));
                    let what =
                        row![&pipeline.name, run.time, run.previous, status(pipeline, run), is_late, run.started];
                    [what, row![run.ended, run.is_forced, run.repeats, state, reason]].concat()
                }));
            }
            _ => {
                for ((_, it), number) in log.events.all(transaction).await?.into_iter().zip(0..) {
                    rows.push(row![it.id, it.time, &pipeline.name, it.run, it.kind, it.detail, number < log.announced]);
                }
            }
        }
    }
    Ok(rows)
}
