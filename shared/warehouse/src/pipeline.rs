//! A statement that moves rows: where they come from, where they go, and how that is spread over tasks.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::common::spawn_buffered;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use futures::TryStreamExt;
use mayfly_catalog::{Changes, DataFile, Error, Result, SqlState, Stamp, Table, TableId};
use mayfly_dialect::{Foreign, IntoSql, ResultColumn};
use mayfly_sources::{CopyExec, Unloading};
use mayfly_stages::{Cut, Job, MAX_TASKS_PER_STAGE, Nodes, Policy};
use mayfly_storage::{Change, ChangeExec, Edits, Rewrite, WriteExec, written_files};
use serde::{Deserialize, Serialize};

use crate::colocate::colocate;
use crate::engine::{Engine, Layout};
use crate::nodes::{OwnNodes, Plan, files_of, input_bytes};
use crate::queue::Waiting;
use crate::result::Watched;
use crate::result_cache::{Claim, Recording};
use crate::statements::sync::Mirror;
use crate::statements::unload;
use crate::study::{Lesson, Study};
use crate::training::Training;
use crate::{RowSink, Rows, Session, Stats, Summary, Warehouse};

/// A smaller load is not split among cores, so that it makes one file and keeps its order.
const SPLIT_LOAD_BYTES: u64 = 4 << 20;
/// Small statements and very long ones may still be in the way of one that is to run alone.
const TRIES_ALONE: u32 = 3;

pub(crate) struct Pipeline {
    pub source: Source,
    pub destination: Destination,
}

pub(crate) enum Source {
    /// Already optimised.
    Query(Box<LogicalPlan>, Box<Study>),
    /// With the expression over the files' fields for each of the table's columns.
    Files(Arc<CopyExec>, Vec<ProjectionExpr>),
    /// It writes its files itself.
    Rewrite(Rewrite),
    /// A query's rows, from the result cache.
    Cached(Plan),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Destination {
    Client(Vec<ResultColumn>, Option<Claim>),
    /// With the folder for its rows.
    Cursor(String, Option<Claim>),
    /// The statement's tag is `verb` and, if it is `counted`, the number of rows.
    Table {
        table: Arc<Table>,
        stamp: Stamp,
        verb: String,
        counted: bool,
    },
    /// The rows say what to delete and what to write. Their positions number `files`.
    Change {
        change: Change,
        files: Vec<Arc<DataFile>>,
        verb: String,
        counted: bool,
    },
    /// Files outside the warehouse. The tag is as for a table.
    Files {
        unloading: Arc<Unloading>,
        verb: String,
        counted: bool,
    },
    Mirror(Mirror),
    Model(Box<Training>),
    /// The files written take the place of `old`.
    Replace {
        table: TableId,
        old: Vec<Arc<DataFile>>,
        tag: String,
    },
}

#[expect(clippy::large_enum_variant, reason = "there is one at a time")]
pub(crate) enum Placement {
    /// With the reason, if the plan was cut and could not be sent to workers.
    Here(Plan, Option<Error>),
    Workers(Cut, Job),
}

pub(crate) struct Placed {
    pub placement: Placement,
    /// The counts of files scanned and pruned.
    pub stats: Stats,
    pub lesson: Lesson,
}

impl Source {
    pub async fn physical(&self, engine: &Engine, layout: Layout) -> Result<Plan> {
        let (state, staged) = (&engine.state, matches!(layout, Layout::Stages(_)));
        Ok(match self {
            Self::Query(query, _) => state.query_planner().create_physical_plan(query, state).await.sql()?,
            Self::Files(files, columns) => {
                let split = staged || files.bytes() > SPLIT_LOAD_BYTES;
                let files = files.with_partitions(if split { state.config().target_partitions() } else { 1 });
                Arc::new(ProjectionExec::try_new(columns.clone(), Arc::new(files)).sql()?)
            }
            Self::Rewrite(rewrite) => rewrite.plan(state.task_ctx(), staged).await.sql()?,
            Self::Cached(rows) => rows.clone(),
        })
    }

    pub fn study(&self) -> Option<&Study> {
        if let Self::Query(_, study) = self { Some(study) } else { None }
    }
}

impl Pipeline {
    /// Decides where the rows are moved.
    pub async fn place(&self, warehouse: &Warehouse, session: &Session, local: &Engine) -> Result<Placed> {
        let plan = self.physical(local, Layout::Local).await?;
        let (mut stats, mut bytes) = (Stats::default(), 0);
        plan.apply(|node| {
            let (scanned, pruned) = files_of(node);
            stats += Stats { files_scanned: scanned, files_pruned: pruned, ..Stats::default() };
            bytes += OwnNodes.bytes(node);
            Ok(TreeNodeRecursion::Continue)
        })
        .sql()?;
        warehouse.progress.expect(bytes);

        let (sizing, memory_bytes) = (warehouse.options.sizing, warehouse.machine.memory_bytes);
        let forecast = warehouse.forecast(self, &plan).await;
        let placed = |placement, spread, broadcast_bytes| {
            let observed = self.source.study().map(|study| study.observed(broadcast_bytes)).unwrap_or_default();
            Ok(Placed { placement, stats, lesson: Lesson::new(forecast.clone().spread_over(spread), observed) })
        };
        let is_large = warehouse.options.auto_fanout && forecast.outgrows_function(&sizing, memory_bytes);
        if session.fanout.map_or(is_large, |tasks| tasks > 1) {
            let policy = Policy::new(forecast.sized(sizing), session.fanout, bytes, memory_bytes);
            let policy = if session.fused_scan { policy } else { policy.unfused() };
            let layout = Layout::Stages(policy.partitions);
            let mut engine = Engine::new(warehouse, session, layout);
            let optimizer = &mut engine.state.config_mut().options_mut().optimizer;
            optimizer.hash_join_single_partition_threshold = policy.broadcast_bytes as usize;
            if let Some(cut) = mayfly_stages::cut(self.physical(&engine, layout).await?, policy, &OwnNodes)? {
                let spread =
                    Some((policy.partitions.min(MAX_TASKS_PER_STAGE), cut.waves().into_iter().max().unwrap_or(1)));
                return match Job::new(&cut, &OwnNodes, &engine.state.task_ctx()) {
                    Ok(job) => placed(Placement::Workers(cut, job), spread, Some(policy.broadcast_bytes)),
                    Err(reason) => placed(Placement::Here(plan, Some(reason)), None, None),
                };
            }
        }
        placed(Placement::Here(plan, None), None, None)
    }

    /// Waits for its turn. Unless rows have gone out, a query that runs out of memory is tried again: alone, if others
    /// were running, and then with sort-merge joins in place of hash joins.
    pub async fn run_here(
        &self,
        warehouse: &Warehouse,
        session: &Session,
        engine: &Engine,
        mut plan: Plan,
        changes: &mut Changes,
        sink: &mut dyn RowSink,
    ) -> Result<Summary> {
        let hashes = plan.exists(|node| Ok(node.is::<HashJoinExec>())).sql()?;
        let mut turn = warehouse.machine.queue.enter(input_bytes(&plan)).await;
        let mut tries_alone = if matches!(self.source, Source::Query(..)) { TRIES_ALONE } else { 0 };
        let (mut layout, mut new_engine) = (Layout::Local, None);
        loop {
            let mut watched = Watched { sink: &mut Waiting { turn: &turn, sink }, used: false };
            let engine = new_engine.as_ref().unwrap_or(engine);
            let error =
                match self.destination.finish(warehouse, engine, engine.prepare(plan)?, changes, &mut watched).await {
                    Err(error) if error.state == SqlState::OUT_OF_MEMORY && !watched.used => error,
                    outcome => return outcome,
                };
            warehouse.machine.released().await;
            if tries_alone > 0 && turn.was_crowded() {
                (turn, tries_alone) = (turn.again_alone().await, tries_alone - 1);
            } else if hashes && layout == Layout::Local {
                layout = Layout::Spilling;
            } else {
                return Err(error);
            }
            plan = self.physical(new_engine.insert(Engine::new(warehouse, session, layout)), layout).await?;
        }
    }

    pub async fn physical(&self, engine: &Engine, layout: Layout) -> Result<Plan> {
        let (rows, staged) = (self.source.physical(engine, layout).await?, matches!(layout, Layout::Stages(_)));
        let rows = if let Layout::Stages(partitions) = layout { colocate(rows, partitions).sql()? } else { rows };
        Ok(match &self.destination {
            Destination::Client(..) | Destination::Cursor(..) | Destination::Model(_) | Destination::Replace { .. } => {
                rows
            }
            Destination::Files { unloading, .. } => unload::physical(unloading, rows, staged)?,
            Destination::Mirror(it) => Arc::new(WriteExec::apart(it.table.clone(), it.stamp, rows)),
            Destination::Change { change, .. } => Arc::new(ChangeExec::plan(change.clone(), rows, staged)?),
            Destination::Table { table, stamp, .. } => {
                let write = WriteExec::plan(table.clone(), *stamp, rows, !staged);
                Arc::new(if let Source::Files(files, _) = &self.source { write.reading(files.bytes()) } else { write })
            }
        })
    }
}

impl Destination {
    /// Runs the last of a statement's plans in this process, and hands on its rows or records its files.
    pub async fn finish(
        &self,
        warehouse: &Warehouse,
        engine: &Engine,
        plan: Plan,
        changes: &mut Changes,
        sink: &mut dyn RowSink,
    ) -> Result<Summary> {
        let claim = if let Self::Client(_, claim) | Self::Cursor(_, claim) = self { claim.as_ref() } else { None };
        let (may_block, batches) = (Foreign::may_block(&plan), execute_stream(plan, engine.state.task_ctx()).sql()?);
        // This task must stay free to be cancelled.
        let batches = if may_block { spawn_buffered(batches, 1) } else { batches };
        let (recording, mut batches) = Recording::start(warehouse, claim, batches);
        let (mut count, mut stats, mut notice) = (0, Stats::default(), None);
        let (tag, columns) = match self {
            Self::Client(columns, _) => {
                let shared: Arc<[ResultColumn]> = columns.as_slice().into();
                let deliver = async {
                    while !sink.is_satisfied()
                        && let Some(batch) = batches.try_next().await.sql()?
                    {
                        if batch.num_rows() > 0 {
                            count += batch.num_rows() as u64;
                            sink.rows(Rows { columns: shared.clone(), batch, style: engine.printing }).await?;
                        }
                    }
                    Ok(())
                };
                warehouse.machine.watch(deliver).await?;
                (format!("SELECT {count}"), columns.clone())
            }
            Self::Cursor(folder, _) => {
                warehouse.machine.watch(crate::cursor::store_rows(warehouse.store(), folder, batches)).await?;
                ("DECLARE CURSOR".into(), Vec::new())
            }
            Self::Table { table, verb, counted, .. } => {
                for files in written(warehouse, batches).await? {
                    count += files.iter().map(|file| file.rows()).sum::<u64>();
                    changes.append(table.id, files);
                }
                (if *counted { format!("{verb} {count}") } else { verb.clone() }, Vec::new())
            }
            Self::Change { change, files, verb, counted } => {
                let mut edits = Edits::new(change.is_strict);
                let gather = async {
                    while let Some(batch) = batches.try_next().await.sql()? {
                        edits.include(&batch)?;
                    }
                    Ok(())
                };
                warehouse.machine.watch(gather).await?;
                count = edits.record(warehouse.store(), change, files, changes).await?;
                (if *counted { format!("{verb} {count}") } else { verb.clone() }, Vec::new())
            }
            Self::Files { unloading, verb, counted } => {
                let drafts = warehouse.machine.watch(async move { batches.try_collect().await.sql() }).await;
                (count, notice) = unloading.publish(drafts, warehouse.store(), &warehouse.progress).await?;
                (if *counted { format!("{verb} {count}") } else { verb.clone() }, Vec::new())
            }
            Self::Mirror(mirror) => {
                count = mirror.record(written(warehouse, batches).await?, changes);
                (stats.files_scanned, stats.files_pruned) = (mirror.sources.len() as u64, mirror.unchanged);
                (format!("COPY {count}"), Vec::new())
            }
            Self::Model(training) => {
                notice = Box::pin(training.finish(warehouse, batches, changes)).await?;
                ("CREATE MODEL".into(), Vec::new())
            }
            Self::Replace { table, old, tag } => {
                let new = written(warehouse, batches).await?.concat();
                if new.iter().map(DataFile::rows).sum::<u64>() != old.iter().map(|file| file.live_rows()).sum::<u64>() {
                    return Err(Error::internal("a rewrite has changed the number of rows, and is not committed"));
                }
                changes.rewrite(*table, old, new);
                (tag.clone(), Vec::new())
            }
        };
        if let Some(recording) = recording {
            recording.keep(warehouse).await;
        }
        stats += engine.scanned();
        Ok(Summary { tag, columns, stats, notices: Vec::from_iter(notice) })
    }
}

/// The files of each partition of a write.
async fn written(warehouse: &Warehouse, batches: SendableRecordBatchStream) -> Result<Vec<Vec<DataFile>>> {
    let batches: Vec<_> = warehouse.machine.watch(async { batches.try_collect().await.sql() }).await?;
    batches.iter().map(written_files).collect()
}
