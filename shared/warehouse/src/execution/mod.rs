//! A run: one script, taken through `plan`, `work` and `merge` by functions that may die or be called twice.
//!
//! ```text
//! work/ID/script.json            the SQL and the session before it; written only if the state machine takes part
//! work/ID/claim.json             the same, written first if the run continues a transaction or temporary tables
//! work/ID/statement-N.json       the record of statement N: its summary or error, bill, first rows, and the session
//! work/ID/outcome.json           the record of the last statement, or a copy of the one that failed
//! work/ID/rows/N/ATTEMPT/P.json  further pages of rows; the record names the one attempt that counts
//! work/ID/sessions/ATTEMPT       a session that is too large for a record
//! work/ID/groups/ATTEMPT         the tasks or the outputs of groups that are too many for a state
//! work/ID/rolls/, dismissed/     empty marks: the tasks that are still running, and those that a hedge has ended
//! work/ID/stop.json              why the run must stop: it was cancelled, or a task failed
//! work/ID/coins/                 empty marks of what a round has spent
//! work/ID/spent.json             what the statement had used at its last step; overwritten
//! work/ID/alive.json             when the server that runs it last said so; overwritten
//! ```
//!
//! Each other object is created once and never changed, so the first attempt to write a record decides for all others,
//! and a repeated step skips the statements that have one. A statement that committed but left no record is found
//! in the commit log by its id. One that is given up gets an empty commit under that id first, so that no
//! attempt can commit it after it has been reported as failed.
//!
//! A session's token is the id of its last run. If it has a transaction or temporary tables, the next run's id follows
//! from the token, so that of all requests which bring one token only one can create the claim.

mod account;
mod answer;
mod carried;
mod cursor;
mod detached;
mod executor;
mod fault;
mod group;
mod in_process;
mod load;
mod machine;
mod maintain;
mod pages;
mod purse;
mod round;
mod run;
mod saved;
mod stopped;
mod submit;
mod watch;
mod worker;

pub use answer::{Answer, PageId, Part, Status};
pub use carried::Carried;
pub use detached::Ended;
pub use executor::{Executor, Invocation, Settings};
pub use fault::Fault;
pub use group::{Crew, Duty, Orders, Outcome, Reply, WORK_FUNCTIONS, lead};
pub use in_process::InProcess;
pub use load::{Dispatcher, LoadState};
pub use machine::{Input, Progress, State};
pub use maintain::MaintainState;
pub use pages::{Fragment, Page, Pages, TextRows};
pub use round::{Group, Report, Round};
pub(crate) use run::shortened;
pub use run::{Manner, RunId};
pub use submit::Scheduler;
pub(crate) use submit::cancelled;
pub use worker::{Done, Functions, Mission, Task};
