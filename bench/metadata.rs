//! What a cold query and a commit cost in a large warehouse, and in one a tenth of its size.
//!
//!     cargo build --release --workspace && target/release/metadata FOLDER [TABLES]
//!
//! Each table gets 20 INSERTs, so 5,000 tables make 100,000 files and commits. FOLDER needs 4 GB; on a disk that syncs
//! slowly the build takes long, so prefer one in memory. Bytes are Linux's counts of the process's reads and writes.

use std::error::Error;
use std::path::Path;
use std::time::Instant;

use async_trait::async_trait;
use mayfly_warehouse::{Options, Request, RowSink, Rows, Session, Step, Warehouse};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const INSERTS_PER_TABLE: usize = 20;
/// A multiple of the 16 commits between two folds of the log, so that each round bears its share of them.
const COMMITS_PER_ROUND: usize = 96;
const ROUNDS: usize = 5;
const MOST_METADATA_REQUESTS: u64 = 6;
const MOST_COST_RATIO: f64 = 2.0;

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;
/// Requests, bytes and milliseconds.
type Cost = [f64; 3];

struct Subject {
    location: String,
    tables: usize,
    warm: Warehouse,
}

struct Discard;

#[async_trait]
impl RowSink for Discard {
    async fn rows(&mut self, _: Rows) -> mayfly_catalog::Result<()> {
        Ok(())
    }
}

fn main() -> Outcome<()> {
    let mut arguments = std::env::args().skip(1);
    let folder = tempfile::tempdir_in(arguments.next().ok_or("give a folder to work in")?)?;
    let tables = arguments.next().map_or(Ok(5000), |count| count.parse())?;
    let runtime = mayfly_warehouse::runtime()?;
    runtime.block_on(runtime.spawn(async move { compare(folder.path(), tables).await }))?
}

async fn compare(folder: &Path, tables: usize) -> Outcome<()> {
    let subjects = [Subject::build(folder, tables / 10).await?, Subject::build(folder, tables).await?];
    let mut within = true;
    for subject in &subjects {
        let (commits, requests) = (subject.warm.commit_number().await?, subject.cold_query().await?);
        println!("{} tables, {commits} commits: a cold query makes up to {requests} metadata requests", subject.tables);
        within &= requests <= MOST_METADATA_REQUESTS;
    }
    for cold in [false, true] {
        // They take turns, so that a busy moment of the machine's falls on both.
        let mut costs = [[0.0; 3]; 2];
        for round in 0..ROUNDS {
            for (subject, total) in subjects.iter().zip(&mut costs) {
                let cost = subject.commits(round + ROUNDS * usize::from(cold), cold).await?;
                total.iter_mut().zip(cost).for_each(|(total, part)| *total += part / ROUNDS as f64);
            }
        }
        for (at, unit) in ["requests", "bytes", "ms"].into_iter().enumerate() {
            let (small, large, cache) = (costs[0][at], costs[1][at], if cold { "cold" } else { "warm" });
            println!("{cache} INSERT, {unit}: {small:.2} small, {large:.2} large, ratio {:.2}", large / small);
            within &= large <= MOST_COST_RATIO * small;
        }
    }
    if within { Ok(()) } else { Err("a target was missed".into()) }
}

impl Subject {
    async fn build(folder: &Path, tables: usize) -> Outcome<Self> {
        let location = folder.join(tables.to_string()).display().to_string();
        let warm = Warehouse::open(&location, Options::default()).await?;
        let columns = "id bigint, customer int, amount decimal(12, 2), day date, status varchar(10), note varchar(99)";
        for table in 0..tables {
            run(&warm, &format!("create table t{table} ({columns})")).await?;
        }
        for row in 0..tables * INSERTS_PER_TABLE {
            run(&warm, &insert(row % tables, row)).await?;
        }
        Ok(Self { location, tables, warm })
    }

    /// The most for any of 100 tables. EXPLAIN opens the warehouse, and does all that the query would but read rows.
    async fn cold_query(&self) -> Outcome<u64> {
        let mut most = 0;
        for table in (0..self.tables).step_by(self.tables.div_ceil(100)) {
            let warehouse = Warehouse::unchecked(&self.location, Options::default()).await?;
            let sql = format!("explain select status, sum(amount) from t{table} where customer = 7 group by 1");
            most = most.max(run(&warehouse, &sql).await?);
        }
        Ok(most)
    }

    /// The mean cost of one. A cold one is the first statement of a warehouse that has just been opened.
    async fn commits(&self, round: usize, cold: bool) -> Outcome<Cost> {
        let mut total = [0.0; 3];
        for row in round * COMMITS_PER_ROUND..(round + 1) * COMMITS_PER_ROUND {
            let warehouse = match cold {
                true => Warehouse::unchecked(&self.location, Options::default()).await?,
                false => self.warm.clone(),
            };
            let (bytes, started) = (bytes_moved()?, Instant::now());
            total[0] += run(&warehouse, &insert(row * 7919 % self.tables, row)).await? as f64;
            total[2] += started.elapsed().as_secs_f64() * 1e3;
            total[1] += bytes_moved()? - bytes;
        }
        Ok(total.map(|sum| sum / COMMITS_PER_ROUND as f64))
    }
}

fn insert(table: usize, row: usize) -> String {
    format!("insert into t{table} values ({row}, {}, 9.99, '2024-05-06', 'open', 'order {row}')", row % 97)
}

/// Returns the number of requests.
async fn run(warehouse: &Warehouse, sql: &str) -> Outcome<u64> {
    let warehouse = warehouse.metered();
    let request = Request { id: uuid::Uuid::now_v7().to_string(), base: None, sql: sql.into() };
    let Step::Done(_) = warehouse.plan(&mut Session::default(), &request, &mut Discard).await? else {
        return Err("the statement fanned out".into());
    };
    let requests = warehouse.store().requests();
    Ok(requests.gets + requests.puts)
}

fn bytes_moved() -> Outcome<f64> {
    let counts = std::fs::read_to_string("/proc/self/io")?;
    let moved = counts.lines().filter_map(|line| line.strip_prefix("rchar: ").or(line.strip_prefix("wchar: ")));
    Ok(moved.map(str::parse::<f64>).sum::<Result<_, _>>()?)
}
