//! A warehouse in a temporary folder, driven without `async`.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use mayfly_catalog::{Error, Result};
use mayfly_warehouse::{Options, Progress, RowSink, Rows, Session, Summary, Warehouse};
use tempfile::TempDir;
use tokio::runtime::Runtime;

const RESULT_CACHE: &str = "enable_result_cache_for_session";

pub fn uncached() -> Session {
    let mut session = Session::default();
    session.set(RESULT_CACHE, "off").unwrap();
    session
}

/// Runs `future` on a thread that has the stack which statements need.
pub fn block_on<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| mayfly_warehouse::runtime().unwrap());
    RUNTIME.block_on(RUNTIME.spawn(future)).unwrap_or_else(|failure| std::panic::resume_unwind(failure.into_panic()))
}

/// One session. Its result cache is off, so that a query which a test repeats does run again.
pub struct Db {
    pub warehouse: Warehouse,
    pub session: Session,
    folder: Arc<TempDir>,
}

#[derive(Debug)]
pub struct Answer {
    pub summary: Summary,
    pub rows: Vec<Vec<Option<String>>>,
}

#[derive(Default)]
pub struct Collected(pub Vec<Vec<Option<String>>>);

#[async_trait]
impl RowSink for Collected {
    async fn rows(&mut self, rows: Rows) -> Result<()> {
        self.0.extend(rows.text()?);
        Ok(())
    }
}

impl Db {
    pub fn new() -> Self {
        Self::open(Arc::new(TempDir::new().unwrap()), Options::default())
    }

    /// The same warehouse as another process would open it.
    pub fn reopen(&self, options: Options) -> Self {
        Self::open(self.folder.clone(), options)
    }

    /// Another session, in another process.
    pub fn other(&self) -> Self {
        self.reopen(Options::default())
    }

    pub fn caching(mut self) -> Self {
        self.session.set(RESULT_CACHE, "on").unwrap();
        self
    }

    /// The number of the newest commit.
    pub fn version(&self) -> u64 {
        let warehouse = self.warehouse.clone();
        block_on(async move { warehouse.commit_number().await }).unwrap()
    }

    /// A place for input files, outside the warehouse.
    pub fn scratch(&self) -> &Path {
        self.folder.path()
    }

    pub fn location(&self) -> PathBuf {
        self.warehouse.store().location().into()
    }

    /// Runs a script, and returns its last statement's answer or its first error.
    pub fn try_run(&mut self, script: &str) -> Result<Answer> {
        let mut last = None;
        for sql in mayfly_warehouse::split_script(script)? {
            let (warehouse, mut session, sql) = (self.warehouse.clone(), self.session.clone(), sql.to_owned());
            let (answer, session) = block_on(async move {
                let mut rows = Collected::default();
                let summary = warehouse.execute(&mut session, &sql, &mut rows, &Progress::default()).await;
                (summary.map(|summary| Answer { summary, rows: rows.0 }), session)
            });
            self.session = session;
            last = Some(answer?);
        }
        Ok(last.expect("the script has a statement"))
    }

    #[track_caller]
    pub fn run(&mut self, script: &str) -> Answer {
        match self.try_run(script) {
            Ok(answer) => answer,
            Err(error) => panic!("{error}\nin: {script:.2000}"),
        }
    }

    /// The last statement's rows, as in [`Answer::lines`].
    #[track_caller]
    pub fn lines(&mut self, script: &str) -> Vec<String> {
        self.run(script).lines()
    }

    #[track_caller]
    pub fn error(&mut self, script: &str) -> Error {
        match self.try_run(script) {
            Ok(answer) => panic!("no error, but {}\nin: {script:.2000}", answer.summary.tag),
            Err(error) => error,
        }
    }

    fn open(folder: Arc<TempDir>, options: Options) -> Self {
        let location = folder.path().join("warehouse").display().to_string();
        let warehouse = block_on(async move { Warehouse::open(&location, options).await }).unwrap();
        Self { warehouse, session: uncached(), folder }
    }
}

impl Answer {
    /// Each row's cells joined by `|`, with `NULL` for a null.
    pub fn lines(&self) -> Vec<String> {
        let line = |row: &Vec<Option<String>>| {
            row.iter().map(|cell| cell.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|")
        };
        self.rows.iter().map(line).collect()
    }
}
