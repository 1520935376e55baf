//! CREATE, REFRESH and ALTER MATERIALIZED VIEW.

use std::collections::BTreeSet;
use std::sync::Arc;

use mayfly_catalog::{
    Distribution, Error, Materialization, Object, Power, Refresh, Result, SortKey, SqlState, Stream, TableDefinition,
    View,
};
use mayfly_dialect::{
    AutoRefresh, Change, CreateView, IntoSql, MaterializedViews, RelationKind, TableLayout, TableName,
};
use mayfly_remote::Checker;
use uuid::Uuid;

use super::{Action, Context, create_view};
use crate::access::relation;
use crate::materialized::{AUTOMATIC_SCHEMA, Bound};
use crate::names::{already_exists, check_kind};
use crate::pipeline::{Destination, Pipeline};
use crate::streams;

const CREATE: &str = "CREATE MATERIALIZED VIEW";
const REFRESH: &str = "REFRESH";
const ALTER: &str = "ALTER MATERIALIZED VIEW";

pub(super) async fn prepare(context: &mut Context<'_>, statement: &MaterializedViews) -> Result<Action> {
    match statement {
        MaterializedViews::Create { view, layout, auto_refresh, json_schema } => {
            create(context, view, layout, (*auto_refresh, json_schema.clone())).await
        }
        MaterializedViews::Refresh { name, cascade } => {
            let view = find(context, name).await?;
            if let Some(stream) = own(&view).stream {
                return Box::pin(streams::refresh(context, &view, &stream, REFRESH)).await;
            } else if *cascade && let Some(round) = refresh_beneath(context, &view).await? {
                return Ok(round);
            }
            Ok(refresh(context, view).await?.map_or(Action::Commit(REFRESH), Action::Run))
        }
        MaterializedViews::AutoRefresh(name, auto_refresh) => {
            let view = find(context, name).await?;
            let own = Materialization {
                auto_refresh: auto_refresh.is_on,
                every_seconds: auto_refresh.every_seconds,
                ..own(&view)
            };
            store(context, &view, own).await.map(|_| Action::Commit(ALTER))
        }
        MaterializedViews::JsonSchema(name, json_schema) => {
            let view = find(context, name).await?;
            let stream = Stream { json_schema: json_schema.clone(), ..own(&view).stream.ok_or_else(no_topic)? };
            Checker::new(json_schema.as_deref())?;
            store(context, &view, Materialization { stream: Some(stream), ..own(&view) })
                .await
                .map(|_| Action::Commit(ALTER))
        }
        MaterializedViews::Replay(name, start, partition) => {
            let view = find(context, name).await?;
            Box::pin(streams::replay(context, &view, &own(&view).stream.ok_or_else(no_topic)?, (start, *partition)))
                .await
        }
    }
}

/// Of the changes to a table's definition, a materialized view takes those of its keys.
pub(super) async fn alter(context: &mut Context<'_>, view: &View, changes: &[Change]) -> Result<Action> {
    let mut definition = view.readable().unwrap_or_default().definition;
    for change in changes {
        let Change::Layout(layout) = change else {
            return Err(Error::unsupported("a change of a materialized view's columns or constraints"));
        };
        layout.arrange(&mut definition)?;
    }
    let storage = store(context, view, with_keys(own(view), definition)).await?.storage().unwrap_or_default();
    match context.transaction.files_to_rewrite(view.id).await? {
        files if files.is_empty() => Ok(Action::Commit(ALTER)),
        files => context.rewrite(Arc::new(storage), vec![files], ALTER).await.map(Action::Run),
    }
}

async fn create(
    context: &mut Context<'_>,
    statement: &CreateView,
    layout: &TableLayout,
    (AutoRefresh { is_on: auto_refresh, every_seconds }, json_schema): (AutoRefresh, Option<String>),
) -> Result<Action> {
    let (sources, reads_temporary) = create_view::sources(context, statement).await?;
    let stream = match streams::topic_in(&sources) {
        Some((schema, topic)) if sources.len() > 1 => {
            return Err(streams::only_in_view(&format!("{}.{topic}", schema.name)));
        }
        Some((schema, topic)) => Some(Stream { topic: (schema.id, topic.into()), json_schema }),
        None if json_schema.is_some() => return Err(no_topic()),
        None => None,
    };
    let is_automatic = statement.name.schema.as_deref() == Some(AUTOMATIC_SCHEMA);
    if is_automatic {
        context.require_superuser("automatic views")?;
        if context.transaction.schema(AUTOMATIC_SCHEMA).await?.is_none() {
            context.transaction.create_schema(AUTOMATIC_SCHEMA);
        }
    }
    let schema = match context.place_for_new(&statement.name.clone().of_new(reads_temporary)?).await? {
        (schema, _) if schema == mayfly_catalog::TEMP_SCHEMA => {
            return Err(Error::unsupported("a materialized view that is temporary or reads a temporary relation"));
        }
        (_, Some(object)) => return Err(already_exists(&object)),
        (schema, None) => schema,
    };
    let id = match is_automatic {
        true => context.transaction.new_id(&schema),
        false => context.new_id(&schema, Power::CreateOrReplaceView).await?,
    };
    let view = create_view::view(context, statement, id, schema, sources).await?;
    let columns = Object::View(Arc::new(view.clone())).columns().to_vec();
    columns.iter().try_for_each(mayfly_dialect::check_column)?;
    let mut definition = TableDefinition { columns, ..TableDefinition::default() };
    layout.arrange(&mut definition)?;
    let automatic = is_automatic.then(|| context.warehouse.now());
    let mut own =
        Materialization { auto_refresh, every_seconds, automatic, stream: stream.clone(), ..Default::default() };
    if stream.is_some() {
        own.hidden = streams::hidden_columns(&definition.columns)?;
        own.refresh =
            Refresh { time: context.warehouse.now(), was_incremental: true, is_fleeting: true, ..own.refresh };
    }
    let own = with_keys(own, definition);
    let view = Arc::new(View { materialized: Some(own), ..view });
    context.transaction.put(Object::View(view.clone())).await?;
    if let Some(stream) = stream {
        return Box::pin(streams::create(context, &view, &stream)).await.map(|()| Action::Commit(CREATE));
    }

    let bound = context.bind_materialized(&view).await?;
    if let Err(obstacle) = &bound.definition {
        context
            .notices
            .push(format!("materialized view \"{}\" will be recomputed at each refresh: {obstacle}", view.name));
    }
    recompute(context, &view, &bound, CREATE).await.map(Action::Run)
}

async fn find(context: &mut Context<'_>, name: &TableName) -> Result<Arc<View>> {
    let object = context.object(name).await?;
    check_kind(&object, RelationKind::MaterializedView)?;
    if let Object::View(view) = object { Ok(view) } else { Err(Error::internal("a materialized view is no view")) }
}

/// A round for the next of the materialized views beneath `top` that has work to do, the lowest first.
async fn refresh_beneath(context: &mut Context<'_>, top: &Arc<View>) -> Result<Option<Action>> {
    context.outside_block("REFRESH MATERIALIZED VIEW CASCADE")?;
    let done: Option<BTreeSet<Uuid>> = context.cursor.map(serde_json::from_str).transpose().map_err(Error::internal)?;
    let (mut done, mut path) = (done.unwrap_or_default(), vec![top.clone()]);
    while let Some(view) = path.last().cloned() {
        if let Some(source) = view.sources().iter().find(|source| !done.contains(&source.id)) {
            match context.transaction.object_by_id(source.id).await? {
                // The refresh of a view that reads itself says so.
                Some(Object::View(inner)) if path.iter().all(|it| it.id != inner.id) => path.push(inner),
                _ => _ = done.insert(source.id),
            }
            continue;
        }
        path.pop();
        done.insert(view.id);
        if view.materialized.is_some() && !path.is_empty() {
            let object = Object::View(view.clone());
            context.require_owner(context.title_of(&object).await?.owner, relation(&object))?;
            let cursor = |done: &BTreeSet<Uuid>| serde_json::to_string(done).map_err(Error::internal);
            if let Some(stream) = own(&view).stream {
                if let Action::Again(..) = Box::pin(streams::refresh(context, &view, &stream, REFRESH)).await? {
                    done.remove(&view.id);
                }
                return Ok(Some(Action::Again(REFRESH, cursor(&done)?)));
            } else if let Some(pipeline) = refresh(context, view).await? {
                return Ok(Some(Action::Round(pipeline, cursor(&done)?)));
            }
        }
    }
    Ok(None)
}

/// `None` if no row is to be written.
async fn refresh(context: &mut Context<'_>, view: Arc<View>) -> Result<Option<Pipeline>> {
    let (bound, last) = (context.bind_materialized(&view).await?, own(&view).refresh);
    let definition = bound.continuing(&last);
    let is_same_plan = definition.is_some() || bound.definition.is_err() && last.obstacle.is_some();
    let say = |context: &mut Context<'_>, what: &str| {
        context.notices.push(format!("materialized view \"{}\" {what}", view.name));
    };
    if is_same_plan && !bound.is_fleeting && context.transaction.is_as_refreshed(&last).await? {
        say(context, "is already up to date");
        // It lets go of the files that a VACUUM has replaced.
        let bases = record(context, &bound, false).await?.bases;
        if bases != last.bases {
            store(context, &view, Materialization { refresh: Refresh { bases, ..last }, ..own(&view) }).await?;
        }
        return Ok(None);
    }
    let feeds = if definition.is_some() { bound.feeds(&last, context.transaction).await? } else { None };
    let Some((definition, feeds)) = definition.zip(feeds) else {
        say(context, "was recomputed");
        return recompute(context, &view, &bound, REFRESH).await.map(Some);
    };

    say(context, "was incrementally updated");
    let refresh = record(context, &bound, true).await?;
    let table =
        Arc::new(store(context, &view, Materialization { refresh, ..own(&view) }).await?.storage().unwrap_or_default());
    let files = context.transaction.files(view.id).await?;
    let Some(plan) = definition.changes(&table, &files, &feeds).sql()? else { return Ok(None) };
    let change =
        mayfly_storage::Change { table, stamp: context.transaction.stamp(), has_copies: false, is_strict: true };
    let destination = Destination::Change { change, files, verb: REFRESH.into(), counted: false };
    Ok(Some(Pipeline { source: context.optimized(&plan, Vec::new()).await?, destination }))
}

async fn recompute(context: &mut Context<'_>, view: &View, bound: &Bound, tag: &str) -> Result<Pipeline> {
    let (hidden, plan) = match (&bound.definition, &view.binding) {
        (Ok(definition), Some(binding)) => (definition.hidden(&binding.columns), definition.all_rows().sql()?),
        _ => (Vec::new(), bound.plan.clone()),
    };
    let refresh = record(context, bound, false).await?;
    let table =
        store(context, view, Materialization { hidden, refresh, ..own(view) }).await?.storage().unwrap_or_default();
    context.transaction.changes().truncate(view.id);
    let (table, stamp) = (Arc::new(table), context.transaction.stamp());
    let destination = Destination::Table { table, stamp, verb: tag.into(), counted: false };
    Ok(Pipeline { source: context.optimized(&plan, Vec::new()).await?, destination })
}

async fn record(context: &Context<'_>, bound: &Bound, was_incremental: bool) -> Result<Refresh> {
    let mut bases = Vec::new();
    for table in &bound.tables {
        bases.push(context.transaction.pin(*table, bound.definition.is_ok()).await?);
    }
    Ok(Refresh {
        commit: context.transaction.snapshot().number(),
        time: context.warehouse.now(),
        was_incremental,
        fingerprint: bound.fingerprint,
        obstacle: bound.definition.as_ref().err().cloned(),
        is_fleeting: bound.is_fleeting,
        bases,
        views: bound.views.clone(),
        reads_database: bound.reads_database,
        offsets: Default::default(),
    })
}

async fn store(context: &mut Context<'_>, view: &View, own: Materialization) -> Result<Arc<View>> {
    if own.auto_refresh && own.refresh.is_fleeting && own.stream.is_none() && !own.refresh.reads_database {
        let message = "AUTO REFRESH cannot follow a mutable function or an external table; REFRESH it in a pipeline";
        return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message));
    }
    context.transaction.rematerialize(view, own).await
}

fn no_topic() -> Error {
    Error::new(SqlState::WRONG_OBJECT_TYPE, "only a materialized view of a topic takes JSON SCHEMA or REPLAY")
}

fn own(view: &View) -> Materialization {
    view.materialized.clone().unwrap_or_default()
}

/// As in Redshift, the default is EVEN, with no sort key. Upkeep chooses neither.
fn with_keys(own: Materialization, TableDefinition { distribution, sort_key, .. }: TableDefinition) -> Materialization {
    let distribution = if distribution == Distribution::Auto { Distribution::Even } else { distribution };
    Materialization { distribution, sort_key: if sort_key == SortKey::Auto { SortKey::None } else { sort_key }, ..own }
}
