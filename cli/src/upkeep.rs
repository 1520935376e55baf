//! `mayfly maintain` and `mayfly check`.

use indicatif::DecimalBytes;
use mayfly_catalog::{Collected, Error, Progress, SqlState};
use mayfly_warehouse::upkeep::{Outcome, Report};
use mayfly_warehouse::{Checked, Problem};

use crate::destination::Embedded;
use crate::interrupt;
use crate::output::{self, Stop, print_harmless, print_line};
use crate::progress_bar::ProgressBar;

pub async fn maintain(embedded: Embedded) -> Result<(), Stop> {
    interrupt::listen()?;
    let (warehouse, progress, _running) =
        (embedded.open(false).await?, Progress::default(), interrupt::Running::start());
    let (mut chores, mut failures) = (0, 0);
    let tell = |report: Report| {
        chores += 1;
        if let Some(error) = report.error() {
            failures += 1;
            return output::report(&error);
        }
        let (table, done) = (report.table, report.chore.done());
        // Upkeep goes on if nobody reads this.
        let _ = print_harmless(&match report.outcome {
            Outcome::Postponed => format!("{table} was busy, and will be {done} next time"),
            _ => format!("{table} was {done}"),
        });
    };
    // Whenever upkeep stops, it has changed no row, so it need not finish a commit.
    let Collected { objects, bytes, oldest_commit } = tokio::select! {
        collected = warehouse.maintain(&progress, tell) => collected?,
        canceled = interrupt::requested() => return Err(canceled.into()),
    };
    let idle = if chores == 0 { "No table was due\n" } else { "" };
    let (objects, bytes) = (counted(objects, "object"), DecimalBytes(bytes));
    let printed = print_line(&format!("{idle}Deleted {objects} ({bytes}); history begins with commit {oldest_commit}"));
    if failures > 0 { Err(Stop::Reported) } else { printed }
}

pub async fn check(embedded: Embedded) -> Result<(), Stop> {
    let (warehouse, progress) = (embedded.open(false).await?, Progress::default());
    let Checked { commits, objects, bytes, problems } = {
        let _bar = ProgressBar::start(&progress);
        warehouse.check(&progress).await?
    };
    for Problem { table, error } in &problems {
        let table = table.as_ref().map(|table| format!("table {table}: ")).unwrap_or_default();
        output::report(&Error::new(error.state, format!("{table}{}", error.message)));
    }
    let (objects, bytes, (first, last)) = (counted(objects, "object"), DecimalBytes(bytes), commits.into_inner());
    let checked = format!("{objects} of commits {first} to {last} and snapshots, with {bytes} of data files");
    if problems.is_empty() {
        return print_line(&format!("No problems in {checked}"));
    }
    let state = problems.first().map_or(SqlState::DATA_CORRUPTED, |problem| problem.error.state);
    Err(Error::new(state, format!("{} in {checked}", counted(problems.len() as u64, "problem"))).into())
}

fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}
