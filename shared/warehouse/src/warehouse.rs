//! An open warehouse, and what it may use of the machine.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::{DateTime, Utc};
use mayfly_catalog::{Catalog, OpenShare, Progress, Result, SharedDatabase, Snapshot, Store, Transaction};
use mayfly_sources::{Access, Stdin};
use mayfly_stages::Sizing;
use mayfly_storage::{Bucketing, FusedCounts, InstructionSet};
use uuid::Uuid;

use crate::bill::Prices;
use crate::engine::Machine;
use crate::events::Posting;
use crate::execution::Scheduler;
use crate::journal::{Entry, Journal};
use crate::tab::Tab;
use crate::{Backends, Clock};

/// The default is for running embedded.
#[derive(Clone, Debug)]
pub struct Options {
    /// Make the warehouse if there is none.
    pub create: bool,
    /// For the whole process. The default is the machine's memory, or its container's.
    pub memory_bytes: Option<u64>,
    /// COPY may read this machine's files.
    pub local_files: bool,
    /// Large statements fan out unasked. That helps only where tasks get machines of their own.
    pub auto_fanout: bool,
    pub sizing: Sizing,
    pub bucketing: Bucketing,
    pub prices: Prices,
    /// For the fused scan. The default is the best that the processor has.
    pub instruction_set: InstructionSet,
    pub clock: Clock,
    /// How long a statement that runs others goes on starting them in one step.
    pub routine_step: Duration,
    /// Is shown each entry of the journal as it is made.
    pub on_entry: Option<fn(&Entry)>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            create: true,
            memory_bytes: None,
            local_files: true,
            auto_fanout: false,
            sizing: Sizing::default(),
            bucketing: Bucketing::default(),
            prices: Prices::default(),
            instruction_set: InstructionSet::best(),
            clock: Clock::default(),
            routine_step: Duration::from_secs(60),
            on_entry: None,
        }
    }
}

/// Clones share their caches and their memory limit.
#[derive(Clone)]
pub struct Warehouse {
    pub(crate) catalog: Catalog,
    pub(crate) options: Arc<Options>,
    pub(crate) machine: Arc<Machine>,
    pub(crate) progress: Progress,
    pub(crate) stack: Option<Arc<dyn Scheduler>>,
    pub(crate) backends: Arc<Backends>,
    /// That of the connection whose statements it runs, or else of the process.
    pub(crate) pid: i32,
    pub(crate) stdin: Option<Arc<dyn Stdin>>,
    /// The batch of events that its COPY is for.
    pub(crate) posting: Option<Arc<Posting>>,
    /// What a statement's first attempt begins on, if the caller has just had to read it.
    pub(crate) read_ahead: Arc<Mutex<Option<Snapshot>>>,
    pub(crate) journal: Arc<Journal>,
    /// That of the statement which it runs.
    pub(crate) tab: Option<Arc<Tab>>,
}

impl Warehouse {
    /// `location` is a folder or `s3://BUCKET/PREFIX`. Fails if there is no warehouse that this release can read.
    pub async fn open(location: &str, options: Options) -> Result<Self> {
        let warehouse = Self::unchecked(location, options).await?;
        warehouse.commit_number().await.map(|_| warehouse)
    }

    /// Saves a request: the first statement finds or makes the warehouse.
    pub async fn unchecked(location: &str, options: Options) -> Result<Self> {
        let catalog = Catalog::new(Store::open(location).await?, options.create);
        let machine = Arc::new(Machine::new(&options, catalog.store())?);
        Ok(Self {
            catalog,
            options: Arc::new(options),
            machine,
            progress: Progress::default(),
            stack: None,
            backends: Arc::default(),
            pid: std::process::id() as i32,
            stdin: None,
            posting: None,
            read_ahead: Arc::default(),
            journal: Arc::default(),
            tab: None,
        })
    }

    /// The same warehouse, with request counters of its own.
    pub fn metered(&self) -> Self {
        Self { catalog: self.catalog.metered(), ..self.clone() }
    }

    /// For one statement, whose client can send the rows of a COPY FROM STDIN.
    pub fn with_stdin(&self, stdin: Arc<dyn Stdin>) -> Self {
        Self { stdin: Some(stdin), ..self.clone() }
    }

    /// A superuser's.
    pub(crate) fn access(&self) -> Access {
        Access::unconfined(self.store().clone(), self.options.local_files)
    }

    pub fn store(&self) -> &Store {
        self.catalog.store()
    }

    pub fn fused_counts(&self) -> FusedCounts {
        self.machine.fused_scans.counts()
    }

    /// For one statement, which arrived before `snapshot` was taken and may save a request by using it.
    pub(crate) fn starting_on(&self, snapshot: Option<Snapshot>) -> Self {
        Self { read_ahead: Arc::new(Mutex::new(snapshot)), ..self.clone() }
    }

    pub(crate) async fn newest(&self) -> Result<Snapshot> {
        match self.take_read_ahead() {
            Some(snapshot) => Ok(snapshot),
            None => self.catalog.snapshot().await,
        }
    }

    pub(crate) fn take_read_ahead(&self) -> Option<Snapshot> {
        self.read_ahead.lock().ok()?.take()
    }

    pub(crate) async fn open_share(&self, database: &Arc<SharedDatabase>) -> Result<OpenShare> {
        self.access().check(&database.namespace)?;
        self.catalog.open_share(database).await
    }

    /// A transaction that belongs to no session.
    pub(crate) async fn begin(&self) -> Result<Transaction> {
        Ok(Transaction::begin(self.catalog.snapshot().await?, Uuid::now_v7().simple().to_string()))
    }

    pub(crate) fn now(&self) -> DateTime<Utc> {
        self.options.clock.now()
    }

    pub async fn commit_number(&self) -> Result<u64> {
        Ok(self.catalog.snapshot().await?.number())
    }
}
