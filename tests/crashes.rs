//! Real processes that race on one folder, and are killed.

use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::bank::{AUDIT, Operation, SETUP, Told};
use crate::command::{Run, Sandbox};

const WRITERS: u32 = 3;
const OPERATIONS_PER_PROCESS: u32 = 4;

/// `CRASHES=200` kills that many processes for each writer.
fn processes_per_writer() -> u32 {
    std::env::var("CRASHES").map_or(12, |count| count.parse().unwrap())
}

/// Runs one process, and kills it somewhere within a random one of its statements.
fn write_until_killed(sandbox: &Sandbox, first_id: u32, rng: &mut StdRng) -> Told {
    let operations: Vec<_> = (0..OPERATIONS_PER_PROCESS).map(|at| Operation::random(first_id + at, rng)).collect();
    let statements: Vec<_> = operations.iter().flat_map(|it| it.statements.iter().map(String::as_str)).collect();
    let started = Instant::now();
    let mut child = sandbox.command(&["sql", "--format", "json", "-c", &statements.join(";")]).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut answered = lines.by_ref().take(rng.random_range(1..statements.len())).count();
    thread::sleep((started.elapsed() / answered.max(1) as u32).mul_f64(rng.random()));
    child.kill().unwrap();
    answered += lines.count();

    let run = Run::from(child.wait_with_output().unwrap());
    let refused = !run.stderr.is_empty();
    assert!(!refused || ["ERROR 40001", "ERROR 72000"].iter().any(|it| run.stderr.starts_with(it)), "{}", run.stderr);
    let mut told = Told::default();
    for Operation { id, statements } in operations {
        let Some(rest) = answered.checked_sub(statements.len()) else {
            told.in_doubt.extend((!refused && answered + 1 == statements.len()).then_some(id));
            break;
        };
        told.acknowledged.insert(id);
        answered = rest;
    }
    told
}

/// Runs `maintain` and `check` in turn. Every other `maintain` is killed; whatever ends by itself must succeed.
fn keep_up(sandbox: &Sandbox, over: &AtomicBool) {
    let mut rng = StdRng::seed_from_u64(0);
    while !over.load(SeqCst) {
        let started = Instant::now();
        let run = sandbox.run(&["maintain"]);
        assert_eq!(run.status, Some(0), "{}{}", run.stdout, run.stderr);
        let lifetime = started.elapsed().min(Duration::from_secs(2)).mul_f64(rng.random());
        sandbox.run(&["check"]).succeeded();
        let mut child = sandbox.command(&["maintain"]).spawn().unwrap();
        thread::sleep(lifetime);
        child.kill().unwrap();
        child.wait().unwrap();
    }
}

#[test]
fn killed_writers_and_upkeep_keep_every_acknowledged_commit_exactly_once() {
    race(SETUP);
}

/// Garbage collection then deletes files right behind the writers.
#[test]
fn so_they_do_when_no_history_is_kept() {
    race(&format!("{SETUP}; publish table bank.ledger; alter database dev set history retention 0 days"));
}

fn race(setup: &str) {
    let (sandbox, over, processes) = (&Sandbox::new(), AtomicBool::new(false), processes_per_writer());
    sandbox.json(setup);
    let write = |writer: u32| {
        let mut rng = StdRng::seed_from_u64(writer.into());
        let first_ids = (0..processes).map(|process| (writer * processes + process) * OPERATIONS_PER_PROCESS);
        Told::of_all(first_ids.map(|id| write_until_killed(sandbox, id, &mut rng)))
    };
    let told = thread::scope(|scope| {
        scope.spawn(|| keep_up(sandbox, &over));
        let writers: Vec<_> = (0..WRITERS).map(|writer| scope.spawn(move || write(writer))).collect();
        let ended: Vec<_> = writers.into_iter().map(|writer| writer.join()).collect();
        over.store(true, SeqCst);
        Told::of_all(ended.into_iter().map(Result::unwrap))
    });
    println!("{} acknowledged, {} in doubt", told.acknowledged.len(), told.in_doubt.len());
    assert!(told.acknowledged.len() >= WRITERS as usize && !told.in_doubt.is_empty(), "{told:?}");

    told.verify(AUDIT.map(|sql| sandbox.rows(sql)));
    sandbox.run(&["maintain"]).succeeded();
    told.verify(AUDIT.map(|sql| sandbox.rows(sql)));
    sandbox.run(&["check"]).succeeded();
}
