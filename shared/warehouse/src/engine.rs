//! DataFusion, set up for one statement or task.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;
use datafusion::prelude::SessionConfig;
use mayfly_catalog::{Error, Result, SqlState, Store};
use mayfly_dialect::{Barrier, Environment, IntoSql, Style};
use mayfly_sources::Ledger;
use mayfly_stages::RepartitionUnsharedJoins;
use mayfly_storage::{FuseScans, FusedScans, ScanCounts, SketchCache};

use crate::colocate::BroadcastReplicated;
use crate::estimates::ForgetEstimates;
use crate::events::Mailboxes;
use crate::filters_first::PushProjectionsToFilters;
use crate::forecast::Runs;
use crate::memory::{self, Pool};
use crate::meter::Meter;
use crate::nodes::Plan;
use crate::passthrough::{DistrustProperties, MeterInputs, PassthroughExec, Purpose};
use crate::queue::Queue;
use crate::result_cache::ResultCache;
use crate::{Options, Session, Stats, Warehouse};

const LEAST_MEMORY_BYTES: u64 = 16 << 20;
const CURSOR_PAGES: usize = 8;
const SKETCH_CACHE_BYTES: u64 = 64 << 20;
/// Unbounded, the first sort to merge its spills would take all the memory, and starve the others.
const SPILLS_MERGED_AT_ONCE: usize = 12;

/// What all statements in the process share. Half of the memory is for operators, which spill or fail when it is used
/// up; a quarter is for the column cache; the rest is for buffers of bounded size.
pub(crate) struct Machine {
    pub cores: usize,
    pub memory_bytes: u64,
    installed_bytes: u64,
    pub fused_scans: Arc<FusedScans>,
    sketches: Arc<SketchCache>,
    /// By their keys, so that many small fetches read a page once.
    pub cursor_pages: quick_cache::sync::Cache<String, RecordBatch>,
    pub results: ResultCache,
    pub runs: Runs,
    pub queue: Queue,
    pub mailboxes: Mailboxes,
    runtime: Arc<RuntimeEnv>,
}

impl Machine {
    pub fn new(options: &Options, store: &Store) -> Result<Self> {
        let installed_bytes = memory::installed_bytes();
        let memory_bytes = options.memory_bytes.unwrap_or(installed_bytes);
        if memory_bytes < LEAST_MEMORY_BYTES {
            let message = format!("the memory limit must be at least {} MB", LEAST_MEMORY_BYTES >> 20);
            return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message));
        }
        let pool = Pool::new((memory_bytes / 2) as usize);
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(pool))
            .with_disk_manager_builder(crate::spills::disk())
            .with_max_spill_merge_fan_in(SPILLS_MERGED_AT_ONCE)
            .build_arc()
            .sql()?;
        let fused_scans = Arc::new(FusedScans::new(options.instruction_set, memory_bytes / 4));
        let cores = crate::threads::cores();
        Ok(Self {
            cores,
            memory_bytes,
            installed_bytes,
            fused_scans,
            cursor_pages: quick_cache::sync::Cache::new(CURSOR_PAGES),
            sketches: Arc::new(SketchCache::new((memory_bytes / 64).min(SKETCH_CACHE_BYTES))),
            results: ResultCache::new(memory_bytes)?,
            runs: Runs::default(),
            mailboxes: Mailboxes::default(),
            queue: Queue::new(cores, !store.is_local(), runtime.memory_pool.clone(), memory_bytes / 2),
            runtime,
        })
    }

    pub fn pool(&self) -> &Arc<dyn MemoryPool> {
        &self.runtime.memory_pool
    }

    /// Runs `work`, unless the process comes near to filling the machine. It may be dropped, so it must not commit.
    pub async fn watch<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            outcome = work => outcome,
            error = memory::exceeded(self.installed_bytes / 10 * 9) => Err(error),
        }
    }

    /// Gives the tasks of a plan that has just been dropped a moment to end, and to return their memory.
    pub async fn released(&self) {
        for _ in 0..100 {
            if self.runtime.memory_pool.reserved() == 0 {
                break;
            }
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    }
}

/// The kind of physical plan to make.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Layout {
    /// For this process, on all its cores.
    Local,
    /// The same with sort-merge joins, which can spill where hash joins cannot.
    Spilling,
    /// To be cut into stages, with this many partitions.
    Stages(usize),
}

pub(crate) struct Engine {
    pub state: SessionState,
    pub environment: Arc<Environment>,
    /// For the rows that go to the client.
    pub printing: Style,
    counts: Arc<ScanCounts>,
    meter: Arc<Meter>,
    layout: Layout,
}

impl Engine {
    pub fn new(warehouse: &Warehouse, session: &Session, layout: Layout) -> Self {
        let counts = Arc::new(ScanCounts::default());
        let (pid, backends) = (warehouse.pid, warehouse.backends.pids());
        let environment = Arc::new(Environment { pid, backends, ..session.environment() });
        let mut config = configure(&warehouse.machine, layout)
            .with_extension(Arc::new(warehouse.store().clone()))
            .with_extension(Arc::new(Barrier(|input| Arc::new(PassthroughExec::new(Purpose::Secured, input)))))
            .with_extension(Arc::new(warehouse.progress.clone()))
            .with_extension(warehouse.machine.sketches.clone())
            .with_extension(Arc::new(warehouse.options.bucketing))
            .with_extension(environment.clone())
            .with_extension(counts.clone());
        if session.fused_scan {
            config.set_extension(warehouse.machine.fused_scans.clone());
        }
        let meter = Arc::new(Meter::new(warehouse.machine.pool().clone()));
        let runtime = RuntimeEnv { memory_pool: meter.clone(), ..RuntimeEnv::clone(&warehouse.machine.runtime) };
        let mut state = mayfly_dialect::session_builder()
            .with_config(config)
            .with_runtime_env(Arc::new(runtime))
            .with_physical_optimizer_rules(physical_rules(session, layout))
            .build();
        state.mark_start_execution();
        Self { state, environment, printing: session.style(), counts, meter, layout }
    }

    /// From now on a COPY notes its bad rows in the ledger and goes on, so its report must be settled.
    pub fn open_ledger(&mut self) -> Arc<Ledger> {
        let ledger = Arc::new(Ledger::default());
        self.state.config_mut().set_extension(ledger.clone());
        ledger
    }

    /// The last step before a plan runs in this process.
    pub fn prepare(&self, plan: Plan) -> Result<Plan> {
        // Our scans decode whole row groups, where DataFusion's hold a page.
        if self.layout == Layout::Spilling {
            return Ok(plan);
        }
        mayfly_operators::prepare(plan, Vec::new(), &self.state.task_ctx()).sql()
    }

    /// The most memory that its operators have held at once.
    pub fn peak_bytes(&self) -> u64 {
        self.meter.peak_bytes()
    }

    /// What has been scanned through this engine.
    pub fn scanned(&self) -> Stats {
        Stats {
            files_scanned: self.counts.files.load(Relaxed),
            rows_scanned: self.counts.rows.load(Relaxed),
            bytes_scanned: self.counts.bytes.load(Relaxed),
            ..Stats::default()
        }
    }
}

fn configure(machine: &Machine, layout: Layout) -> SessionConfig {
    let mut config = SessionConfig::new();
    let options = config.options_mut();
    mayfly_dialect::configure(options);
    crate::spills::configure(options);
    let (execution, optimizer) = (&mut options.execution, &mut options.optimizer);
    execution.target_partitions = machine.cores;
    // Row counts are exact in all but name, and a small input keeps its order if it is left in one partition.
    execution.use_row_number_estimates_to_optimize_partitioning = true;
    execution.sort_spill_reservation_bytes =
        execution.sort_spill_reservation_bytes.min((machine.memory_bytes / 64) as usize);
    // Under a small limit, each operator's few batches must be small too.
    let batch_rows = (machine.memory_bytes >> 17).clamp(512, 8192) as usize;
    // Our scans take sieves instead. These filters would wait for partitions that run in other tasks.
    optimizer.enable_dynamic_filter_pushdown = false;
    optimizer.enable_join_dynamic_filter_pushdown = false;
    optimizer.enable_topk_dynamic_filter_pushdown = false;
    optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    match layout {
        // Every core probes the one table of each join.
        Layout::Local => optimizer.repartition_joins = false,
        Layout::Spilling => {
            optimizer.prefer_hash_join = false;
            // With one partition DataFusion plans hash joins regardless.
            execution.target_partitions = machine.cores.max(2);
        }
        Layout::Stages(tasks) => {
            execution.target_partitions = tasks;
            optimizer.enable_round_robin_repartition = false;
            optimizer.repartition_file_min_size = 0;
        }
    }
    config.with_batch_size(batch_rows)
}

fn physical_rules(session: &Session, layout: Layout) -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules: Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> = vec![Arc::new(DistrustProperties)];
    for rule in PhysicalOptimizer::new().rules {
        // It finds columns by name, and so confuses those of a join's two sides. Filters are already in place, and no
        // node of ours takes one at this stage.
        if rule.name().starts_with(FilterPushdown::new().name()) {
            continue;
        }
        let chooses_joins = rule.name() == JoinSelection::new().name();
        let pushes_projections = rule.name() == ProjectionPushdown::new().name();
        let is_staged = matches!(layout, Layout::Stages(_));
        if is_staged || !chooses_joins {
            rules.push(if pushes_projections { Arc::new(PushProjectionsToFilters) } else { rule });
        }
        if chooses_joins {
            rules.push(Arc::new(ForgetEstimates));
        }
        if chooses_joins && is_staged {
            rules.push(Arc::new(BroadcastReplicated));
            rules.push(Arc::new(RepartitionUnsharedJoins));
        }
    }
    rules.push(Arc::new(MeterInputs));
    if session.fused_scan {
        rules.push(Arc::new(FuseScans));
    }
    rules
}
