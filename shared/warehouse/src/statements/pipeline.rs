//! CREATE, ALTER, DROP, SHOW and CANCEL PIPELINE. EXECUTE is in `pipelines`.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use mayfly_catalog::{Error, Pipeline, PipelineRun, Requirement, Result, RunStatus, SqlState, Transaction};
use mayfly_dialect::{CreatePipeline, PipelineStatement, TableName, quote_name, quote_text};
use uuid::Uuid;

use super::{Action, Context};
use crate::pipelines::{self, Board, Diary, Execute, Schedule, Script, check_inserts, filled_by, renewed_by};
use crate::{Session, jobs, names};

/// Each is looked at by every tick of the timer.
const MAX_PIPELINES: usize = 1000;
/// Their names are in every event.
const MAX_REQUIREMENTS: usize = 200;
const USUAL_LATENESS_SECONDS: u64 = 3600;

pub(super) async fn pipeline(context: &mut Context<'_>, statement: &PipelineStatement) -> Result<Action> {
    let transaction = &mut *context.transaction;
    match statement {
        PipelineStatement::Create(statement) => create(context, statement).await,
        PipelineStatement::Alter { name, is_paused } => {
            let pipeline = pipelines::find(transaction, name).await?;
            if pipeline.is_paused && !is_paused && pipeline.schedule.is_some() {
                start_afresh(context, &pipeline).await?;
            }
            context.transaction.put_pipeline(Pipeline { is_paused: *is_paused, ..Arc::unwrap_or_clone(pipeline) });
            Ok(Action::Commit("ALTER PIPELINE"))
        }
        PipelineStatement::Drop { name, if_exists, cascade } => {
            if !if_exists || transaction.pipeline(name).await?.is_some() {
                drop_with_followers(context, name, *cascade).await?;
            }
            Ok(Action::Commit("DROP PIPELINE"))
        }
        PipelineStatement::Show(None) => {
            let columns = "pipeline_name, schedule, runs_after, is_paused, next_time, ready_time, status";
            context.query(&format!("SELECT {columns} FROM pg_catalog.sys_pipeline ORDER BY pipeline_name")).await
        }
        PipelineStatement::Show(Some(name)) => {
            let pipeline = pipelines::find(&mut transaction.clone(), name).await?;
            let sql = definition(&pipeline, &Board::of(transaction).await?);
            Ok(Action::lines("SHOW", "Show Pipeline DDL statement", vec![sql]))
        }
        PipelineStatement::Cancel(name) => {
            let id = pipelines::find(transaction, name).await?.id;
            let diary = Diary::within(context.warehouse, transaction.clone(), id).await?;
            let Some((run, mut diary)) = diary.and_then(|diary| Some((diary.open_run()?, diary))) else {
                let message = format!("pipeline \"{name}\" has no run that is running or waiting");
                return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message));
            };
            diary.put(PipelineRun { status: RunStatus::Cancelled, ..run }).await?;
            *transaction = diary.into_transaction();
            Ok(Action::Commit("CANCEL PIPELINE"))
        }
        // It is only being described.
        PipelineStatement::Execute(..) => {
            Ok(Action::Rows { tag: Execute::TAG, columns: Execute::columns(), rows: Vec::new() })
        }
    }
}

/// The statement that would create it.
pub(crate) fn definition(pipeline: &Pipeline, board: &Board) -> String {
    let dollars = |script: &String| {
        let mut tags = (0..).map(|n| if n == 0 { "$$".into() } else { format!("$p{n}$") });
        let tag = tags.find(|tag: &String| !format!("{script}$").contains(tag)).unwrap_or_default();
        (!script.is_empty()).then(|| format!("{tag}{script}{tag}"))
    };
    let requirement = |Requirement { schema, table, condition }: &Requirement| {
        let condition = condition.as_ref().map(|condition| format!(" WHERE {condition}")).unwrap_or_default();
        format!("{}.{}{condition}", quote_name(schema), quote_name(table))
    };
    let mut after = pipeline.after.iter().filter_map(|id| board.get(*id)).map(|it| quote_name(&it.pipeline.name));
    let seconds = pipeline.late_after_seconds;
    let lateness =
        [(3600, "HOURS"), (60, "MINUTES"), (1, "SECONDS")].into_iter().find(|it| seconds.is_multiple_of(it.0));
    let clauses = [
        ("SCHEDULE", pipeline.schedule.as_deref().map(quote_text)),
        ("TIMEZONE", pipeline.zone.as_deref().map(quote_text)),
        ("AFTER", Some(after.join(", "))),
        ("LOAD", dollars(&pipeline.loads)),
        ("REQUIRE", Some(pipeline.requires.iter().map(requirement).join(", "))),
        ("LATE AFTER", lateness.map(|(unit, name)| format!("{} {name}", seconds / unit))),
        ("AS", dollars(&pipeline.sql)),
    ];
    let mut clauses =
        clauses.into_iter().filter_map(|(word, text)| Some(format!("{word} {}", text.filter(|it| !it.is_empty())?)));
    format!("CREATE PIPELINE {}\n{};", quote_name(&pipeline.name), clauses.join("\n"))
}

async fn create(context: &mut Context<'_>, statement: &CreatePipeline) -> Result<Action> {
    let CreatePipeline { name, or_replace, schedule, zone, loads, sql, .. } = statement.clone();
    let old = context.transaction.pipeline(&name).await?;
    if old.is_some() && !or_replace {
        return Err(Error::new(SqlState::DUPLICATE_OBJECT, format!("pipeline \"{name}\" already exists")));
    }
    if old.is_none() && context.transaction.pipelines().await?.len() >= MAX_PIPELINES
        || statement.requires.len() > MAX_REQUIREMENTS
    {
        let message =
            format!("a warehouse can have {MAX_PIPELINES} pipelines, and each can require {MAX_REQUIREMENTS} tables");
        return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
    }
    let (id, now) = (old.as_ref().map_or_else(Uuid::now_v7, |old| old.id), context.warehouse.now());
    let mut pipeline = Pipeline {
        id,
        after: leaders(context.transaction, id, &name, &statement.after).await?,
        name,
        owner: old.as_ref().map_or(context.session.user_id, |old| old.owner),
        created: old.as_ref().map_or(now, |old| old.created),
        schedule,
        zone,
        loads,
        requires: Vec::new(),
        late_after_seconds: statement.late_after_seconds.unwrap_or(USUAL_LATENESS_SECONDS),
        sql,
        fills: Vec::new(),
        settings: context.session.settings_to_keep(),
        is_paused: old.as_ref().is_some_and(|old| old.is_paused),
    };
    // Drivers set the session's zone to their machine's, which must not move a schedule.
    pipeline.settings.insert("timezone".into(), pipelines::zone(&pipeline)?.name().into());
    if Schedule::of(&pipeline)?.is_some_and(|schedule| schedule.next(now).is_none()) {
        return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, "the schedule has no time in the future"));
    }
    for (name, condition) in &statement.requires {
        let table = context.table(name).await?;
        if table.is_temporary() {
            return Err(Error::unsupported("REQUIRE of a temporary table"));
        }
        let (schema, table, condition) = (table.schema.clone(), table.name.clone(), condition.clone());
        pipeline.requires.push(Requirement { schema, table, condition });
    }
    check_script(context, &mut pipeline).await?;
    let triggers = |it: &Pipeline| (it.schedule.clone(), it.zone.clone(), it.after.clone());
    if old.is_none_or(|old| triggers(&old) != triggers(&pipeline)) {
        start_afresh(context, &pipeline).await?;
    }
    context.transaction.put_pipeline(pipeline);
    Ok(Action::Commit("CREATE PIPELINE"))
}

/// Finds what it can without running anything, and notes which tables the pipeline fills.
async fn check_script(context: &mut Context<'_>, pipeline: &mut Pipeline) -> Result<()> {
    let mut unrecorded = context.transaction.clone();
    let session = Session::of_owner(&unrecorded, pipeline.owner, &pipeline.settings).await?;
    let script = Script::of(pipeline, &session, context.warehouse.now(), None)?;
    for (name, _) in &script.jobs {
        jobs::find(context.transaction, name).await?;
    }
    for (_, probe) in &script.probes {
        Box::pin(context.warehouse.describe_in(session.clone(), unrecorded.clone(), probe, &[])).await?;
    }
    check_inserts(&script, &mut unrecorded, &session).await?;
    let copied = tables(&mut unrecorded, &session, script.copies.iter().map(|(_, name)| name).collect()).await?;
    let written = script.statements.iter().filter_map(|(_, statement)| filled_by(statement)).collect();
    let written = tables(&mut unrecorded, &session, written).await?;
    for Requirement { schema, table, .. } in &pipeline.requires {
        let (id, name) = (context.table(&TableName::within(schema, table)).await?.id, (schema.clone(), table.clone()));
        let is_fed = copied.contains(&name) || unrecorded.jobs().await?.iter().any(|job| job.table == id);
        if written.contains(&name) && !is_fed {
            let message = format!(
                "the pipeline would wait for \"{schema}.{table}\", which its own SQL fills; leave that out of REQUIRE, \
                 since it is current when the run commits"
            );
            return Err(Error::new(SqlState::INVALID_OBJECT_DEFINITION, message));
        }
    }
    let renewed: Vec<_> = script.statements.iter().filter_map(|(_, statement)| renewed_by(statement)).collect();
    let renewed = tables(&mut unrecorded, &session, renewed.iter().collect()).await?;
    pipeline.fills = copied.into_iter().chain(written).chain(renewed).unique().collect();
    Ok(())
}

/// The schemas and names of tables, which need not exist yet.
async fn tables(
    transaction: &mut Transaction,
    session: &Session,
    names: Vec<&TableName>,
) -> Result<Vec<(String, String)>> {
    let (path, mut tables) = (session.schemas(), Vec::new());
    for name in names {
        match (names::find(transaction, &path, name).await?, &name.schema) {
            (Some(table), _) => tables.push((table.schema().to_owned(), name.name.clone())),
            (None, Some(schema)) => tables.push((schema.clone(), name.name.clone())),
            (None, None) => tables.extend(path.iter().map(|schema| (schema.clone(), name.name.clone()))),
        }
    }
    Ok(tables)
}

/// The ids of the pipelines that the pipeline `id` is to come after. Refuses a cycle.
async fn leaders(transaction: &mut Transaction, id: Uuid, own_name: &str, names: &[String]) -> Result<Vec<Uuid>> {
    let mut leaders = Vec::new();
    for name in names.iter().unique() {
        let leader = if name == own_name { id } else { pipelines::find(transaction, name).await?.id };
        let (mut unvisited, mut seen) = (vec![leader], BTreeSet::new());
        while let Some(next) = unvisited.pop() {
            if next == id {
                let message = format!("pipeline \"{own_name}\" cannot come after \"{name}\": that would make a cycle");
                return Err(Error::new(SqlState::INVALID_OBJECT_DEFINITION, message));
            }
            if seen.insert(next) {
                unvisited.extend(transaction.pipeline_by_id(next).await?.iter().flat_map(|it| it.after.clone()));
            }
        }
        leaders.push(leader);
    }
    Ok(leaders)
}

/// Makes no run due for what has happened so far.
async fn start_afresh(context: &mut Context<'_>, pipeline: &Pipeline) -> Result<()> {
    let (mut log, board) = (context.transaction.run_log(pipeline.id).await?, Board::of(context.transaction).await?);
    log.cursor = match pipeline.schedule {
        Some(_) => Some(context.warehouse.now()),
        None => pipeline.after.iter().filter_map(|id| board.get(*id)?.log.ready).max(),
    };
    context.transaction.set_run_log(pipeline.id, log);
    Ok(())
}

async fn drop_with_followers(context: &mut Context<'_>, name: &str, cascade: bool) -> Result<()> {
    let transaction = &mut *context.transaction;
    let (mut doomed, mut others) = (vec![pipelines::find(transaction, name).await?], transaction.pipelines().await?);
    while let Some(pipeline) = doomed.pop() {
        doomed.extend(others.extract_if(.., |other| other.after.contains(&pipeline.id)));
        if let Some(follower) = doomed.first().filter(|_| !cascade) {
            let message = format!(
                "cannot drop pipeline \"{name}\": \"{}\" comes after it; add CASCADE to drop both",
                follower.name
            );
            return Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message));
        }
        context.require_owner(pipeline.owner, format!("pipeline \"{}\"", pipeline.name))?;
        context.transaction.remove_pipeline(&pipeline).await?;
    }
    Ok(())
}
