//! How tasks are sized, put together, spread and split.

mod filters;
mod random;
mod sizes;
mod splitting;

use futures::future::join_all;
use mayfly_catalog::{Error, Result, SqlState};
use mayfly_warehouse::{Assignment, Options, Request, Sizing, Step};

use crate::harness::{Answer, Collected, Db, block_on};

/// Every statement fans out, every join is shuffled, and all stages run on workers.
const EAGER: Sizing = Sizing {
    fanout_bytes: 0,
    task_bytes: 4 << 10,
    held_bytes: 256 << 20,
    broadcast_bytes: 0,
    inline_bytes: 1 << 20,
    small_bytes: 0,
    filtered_bytes: u64::MAX,
    requests: 50_000,
    object_bytes: 64 << 20,
};

pub struct Run {
    pub answer: Result<Answer>,
    pub waves: Vec<Vec<Assignment>>,
}

/// Another process on the same warehouse, which fans out unasked.
pub fn sized(db: &Db, sizing: Sizing) -> Db {
    db.reopen(Options { auto_fanout: true, sizing, ..Options::default() })
}

/// Stands in for the state machine. `kill` is given each task with the waves so far, its own included, and may say what
/// it dies of. It has then done all its work, but `merge` does not hear of that.
pub fn run_killing(
    db: &Db,
    sql: &str,
    mut kill: impl FnMut(&Assignment, &[Vec<Assignment>]) -> Option<SqlState> + Send + 'static,
) -> Run {
    let (warehouse, mut session) = (db.warehouse.clone(), db.session.clone());
    let request = Request { id: format!("{:x}", rand::random::<u64>()), base: None, sql: sql.to_owned() };
    block_on(async move {
        let (mut rows, mut waves) = (Collected::default(), Vec::new());
        let mut step = warehouse.plan(&mut session, &request, &mut rows).await;
        while let Ok(Step::Wave { job, tasks }) = step {
            waves.push(tasks.clone());
            let mut outputs = join_all(tasks.iter().map(|each| warehouse.work(&each.task))).await;
            if let Some(Err(error)) = outputs.iter().find(|output| output.is_err()) {
                return Run { answer: Err(error.clone()), waves };
            }
            for (task, output) in tasks.iter().zip(&mut outputs) {
                kill(task, &waves).into_iter().for_each(|state| *output = Err(Error::new(state, "killed")));
            }
            step = warehouse.merge(&mut session, &job, &outputs, &mut rows).await;
        }
        let answer = step.map(|step| match step {
            Step::Done(summary) => Answer { summary, rows: rows.0 },
            Step::Wave { .. } => unreachable!(),
        });
        Run { answer, waves }
    })
}

/// In how many of `waves` the task's stage has had tasks.
pub fn turns(task: &Assignment, waves: &[Vec<Assignment>]) -> usize {
    waves.iter().filter(|wave| wave.iter().any(|each| each.stage == task.stage)).count()
}

fn run(db: &Db, sql: &str) -> Run {
    run_killing(db, sql, |_, _| None)
}

impl Run {
    #[track_caller]
    fn lines(&self) -> Vec<String> {
        self.answer.as_ref().unwrap().lines()
    }

    fn tasks(&self) -> Vec<usize> {
        self.waves.iter().map(Vec::len).collect()
    }
}

/// `facts` has `id` from 1 to 8,000 in 8 files, with `k = id % 500`, and `hot`, which is 7 but for every tenth row, where
/// it is `k`. `keys` has `k` from 0 to 499 in 2 files, with `v = 2 * k`.
fn facts_and_keys() -> Db {
    let mut db = Db::new();
    db.run("create table facts (id int, k int, hot int); create table keys (k int, v int)");
    for file in 0..8 {
        db.run(&format!(
            "insert into facts select id, id % 500, case when id % 10 = 0 then id % 500 else 7 end
             from (select {file} * 1000 + n as id from generate_series(1, 1000) s(n))"
        ));
    }
    db.run("insert into keys select n, 2 * n from generate_series(0, 249) s(n)");
    db.run("insert into keys select n, 2 * n from generate_series(250, 499) s(n)");
    db
}
