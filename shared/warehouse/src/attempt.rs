//! Taking one statement to its end. It is prepared again when it has lost a race, and after each of its rounds.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use mayfly_catalog::{Changes, Committed, Error, Result, Snapshot, SqlState, TableId};
use mayfly_dialect::Statement;
use mayfly_sources::Report;
use serde::{Deserialize, Serialize};

use crate::commit::{BLOCK_LEASE, STATEMENT_LEASE, WAVE_LEASE};
use crate::engine::{Engine, Layout};
use crate::loads::Chronicle;
use crate::merge::Staged;
use crate::nodes::input_bytes;
use crate::pipeline::{Destination, Placed, Placement};
use crate::result::Watched;
use crate::statements::{self, Action, Context};
use crate::study::Lesson;
use crate::timeline::{Lap, Timeline};
use crate::workgroups::{Role, Wish};
use crate::{Request, RowSink, Rows, Session, Stats, Step, Summary, Warehouse, access};

/// How often a statement is run again because another changed what it had read.
const LOST_RACES: u32 = 12;
/// After this many, it locks its tables first, or a long statement could lose to short ones for ever.
const RACES_BEFORE_LOCKING: u32 = 2;
/// Running all of a statement's waves again is dear, so it counts as this many lost races.
const STAGED_RACE_WEIGHT: u32 = 2;

/// What lasts from one attempt at a statement to the next.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Attempts {
    pub request: Request,
    /// As it was before the statement. A statement in a block is prepared only once, and takes the block's changes.
    pub session: Session,
    lost_races: u32,
    /// The tables that the last attempt read or wrote.
    contested: BTreeSet<TableId>,
    locked: bool,
    /// The commit that the last attempt read.
    base: u64,
    /// Where the last round ended.
    cursor: Option<String>,
    stats: Stats,
    #[serde(skip)]
    chronicle: Chronicle,
}

/// An attempt whose rows are yet to be moved, or have just been.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Pending {
    /// As the statement leaves it.
    pub session: Session,
    pub changes: Changes,
    ending: Ending,
    /// A policy hides rows that it reads, so it must not say how many it has scanned.
    hides_rows: bool,
    reads_catalog: bool,
    notices: Vec<String>,
    lesson: Lesson,
}

impl Pending {
    /// `engine` has run the last of them.
    pub fn show_stages(&mut self, warehouse: &Warehouse, mut timeline: Timeline, engine: &Engine) {
        self.lesson.measure(&timeline, engine.peak_bytes());
        if self.hides_rows {
            timeline.hide_counts();
        }
        warehouse.show_stages(timeline);
    }
}

#[derive(Clone, Serialize, Deserialize)]
enum Ending {
    Statement,
    Block,
    Round(String),
}

/// How far an attempt got.
#[expect(clippy::large_enum_variant, reason = "there is one at a time")]
pub(crate) enum Reached {
    Wave(Step),
    /// All but the commit is done.
    End(Pending, Summary),
}

impl Attempts {
    pub fn new(request: Request, session: Session) -> Self {
        let (contested, stats, chronicle) = Default::default();
        Self { request, session, lost_races: 0, contested, locked: false, base: 0, cursor: None, stats, chronicle }
    }

    /// Goes on with `staged`, or else makes a new attempt. Sets `after` if the statement is done.
    pub async fn run(
        mut self,
        warehouse: &Warehouse,
        mut statement: Option<Statement>,
        mut staged: Option<Staged>,
        after: &mut Session,
        sink: &mut dyn RowSink,
    ) -> Result<Step> {
        let mut sink = Watched { sink, used: false };
        loop {
            let weight = if staged.is_some() { STAGED_RACE_WEIGHT } else { 1 };
            let error = match self.step(warehouse, &mut statement, staged.take(), &mut sink).await {
                Ok(Some((step, session))) => {
                    session.into_iter().for_each(|session| *after = session);
                    self.chronicle.tell(after);
                    return Ok(step);
                }
                Ok(None) => continue,
                Err(error) => self.explain(warehouse, error).await,
            };
            self.unlock(warehouse).await;
            self.chronicle.abort(warehouse.store(), &self.request.id, &error).await;
            self.chronicle.tell(after);
            let lost = [SqlState::SERIALIZATION_FAILURE, SqlState::DEADLOCK_DETECTED].contains(&error.state);
            if !lost || sink.used || self.session.block.is_some() || self.lost_races >= LOST_RACES {
                return Err(error);
            }
            self.lost_races += weight;
            self.vacate(warehouse).await;
            tokio::time::sleep(Duration::from_millis(rand::random_range(0..1 << self.lost_races.min(10)))).await;
            if self.lost_races >= RACES_BEFORE_LOCKING && !self.contested.is_empty() {
                warehouse.catalog.lock(&self.request.id, &self.contested, STATEMENT_LEASE).await?;
                self.locked = true;
            }
        }
    }

    /// A pipeline has succeeded only if its load, if it is one, has not met too many bad rows.
    pub async fn settle(&mut self, warehouse: &Warehouse, report: Report, ran: Result<Summary>) -> Result<Summary> {
        let settled = self.chronicle.settle(warehouse, (&self.request.id, &self.session), report, ran).await;
        if !self.session.is_inner {
            warehouse.mark(|marks| marks.load = self.chronicle.number());
        }
        settled
    }

    /// One attempt or round. Returns the next step, with the session if that is the last, or `None` after a round.
    async fn step(
        &mut self,
        warehouse: &Warehouse,
        statement: &mut Option<Statement>,
        staged: Option<Staged>,
        sink: &mut dyn RowSink,
    ) -> Result<Option<(Step, Option<Session>)>> {
        let holder = self.holder().map(|(holder, lease)| (holder.to_owned(), lease));
        let holder = holder.as_ref().map(|(holder, lease)| (holder.as_str(), *lease));
        let work = async {
            if let Some(staged) = staged {
                return staged.advance(warehouse, self, sink).await;
            }
            let statement = match statement {
                Some(statement) => statement,
                None => statement.insert(self.session.parse(&self.request.sql)?),
            };
            self.begin(warehouse, statement, sink).await
        };
        let (pending, mut summary) = match warehouse.holding(holder, Box::pin(work)).await? {
            Reached::End(pending, summary) => (pending, summary),
            Reached::Wave(wave) => {
                if let Some((holder, _)) = holder {
                    warehouse.renew(holder, WAVE_LEASE).await;
                }
                return Ok(Some((wave, None)));
            }
        };
        self.stats += summary.stats;
        let Pending { mut session, mut changes, ending, hides_rows, notices, lesson, .. } = pending;
        lesson.learn(warehouse, &summary.stats).await;
        summary.notices.extend(notices);
        if !changes.is_empty() || matches!(ending, Ending::Block) {
            self.vacate(warehouse).await;
        }
        if hides_rows {
            self.stats = Stats { files_scanned: 0, files_pruned: 0, rows_scanned: 0, bytes_scanned: 0, ..self.stats };
        }
        if let Ending::Round(cursor) = ending {
            // What rounds have done stays done, so they give way to other writers and never lock them out.
            self.contested.clear();
            self.unlock(warehouse).await;
            let temporary = std::mem::take(&mut changes.temporary);
            warehouse.commit(changes.apart(), summary.tag).await?;
            // The statement can be canceled again.
            warehouse.progress.set_committing(false);
            (self.cursor, self.lost_races, self.session.temporary) = (Some(cursor), 0, temporary);
            return Ok(None);
        }
        if session.block.is_none() {
            self.contested = changes.tables().into_iter().chain(changes.tables_read()).collect();
        }
        let mut changes = session.keep(changes)?;
        let ended = session.block.as_mut().filter(|_| matches!(ending, Ending::Block));
        let ended = ended.map(|block| (block.changes.take(), block.has_locks.then(|| block.id.clone())));
        if let Some((block_changes, _)) = &ended {
            changes.clone_from(block_changes);
            session.begin(self.request.id.clone(), self.session.check_writable().is_err());
        }
        if let Some(changes) = changes {
            summary.tag = warehouse.commit(changes, summary.tag).await?;
        }
        if let Some(Ok(count)) = summary.tag.strip_prefix("COPY ").map(str::parse) {
            session.last_copy_count = count;
        }
        if let Some(Ok(count)) = summary.tag.strip_prefix("UNLOAD ").map(str::parse) {
            session.last_unload_count = count;
        }
        match (ended, &session.block) {
            (Some((_, Some(holder))), _) => warehouse.unlock(&holder).await,
            (None, Some(block)) if block.has_locks => warehouse.renew(&block.id, BLOCK_LEASE).await,
            _ => self.unlock(warehouse).await,
        }
        Ok(Some((Step::Done(Summary { stats: self.stats, ..summary }), Some(session))))
    }

    async fn begin(&mut self, warehouse: &Warehouse, statement: &Statement, sink: &mut dyn RowSink) -> Result<Reached> {
        let (began, newest) = (Instant::now(), warehouse.newest().await?);
        if let Some(base) = self.request.base
            && let Some(committed) = newest.find_commit(&self.request.id, base).await?
        {
            return self.replay(warehouse, statement, &newest, committed).await;
        }
        let (action, mut pending, mut engine) = self.prepare(warehouse, statement, &newest).await?;
        let summary =
            |tag: &str, columns| Summary { tag: tag.into(), columns, stats: Stats::one_task(), notices: Vec::new() };
        let mut pipeline = match action {
            Action::Commit(tag) => return Ok(Reached::End(pending, summary(tag, Vec::new()))),
            Action::CommitAll(tag) => {
                return Ok(Reached::End(Pending { ending: Ending::Block, ..pending }, summary(tag, Vec::new())));
            }
            Action::Again(tag, cursor) => {
                return Ok(Reached::End(
                    Pending { ending: Ending::Round(cursor), ..pending },
                    summary(tag, Vec::new()),
                ));
            }
            Action::Rows { tag, columns, rows } => {
                if !rows.is_empty() {
                    sink.rows(Rows::from_text(&columns, &rows, engine.printing)?).await?;
                }
                return Ok(Reached::End(pending, summary(tag, columns)));
            }
            Action::Fetch { name, count, columns } => {
                let (verb, sink) = if columns.is_empty() { ("MOVE", None) } else { ("FETCH", Some(sink)) };
                let count = pending.session.fetch(warehouse, &name, count, sink).await?;
                return Ok(Reached::End(pending, summary(&format!("{verb} {count}"), columns)));
            }
            Action::Run(pipeline) => pipeline,
            Action::Round(pipeline, cursor) => {
                pending.ending = Ending::Round(cursor);
                pipeline
            }
        };
        let is_query = matches!(pipeline.destination, Destination::Client(..) | Destination::Cursor(..));
        if !is_query && !matches!(statement, Statement::Unload(_)) {
            self.session.check_writable()?;
        }
        let Placed { placement, stats, lesson } = pipeline.place_or_recall(warehouse, &self.session, &engine).await?;
        pending.lesson = lesson;
        pending.lesson.planning = began.elapsed();
        if !self.session.is_inner {
            let (bytes, fans_out) = match &placement {
                Placement::Here(plan, _) => (input_bytes(plan), false),
                Placement::Workers(..) => (warehouse.progress.expected(), true),
            };
            let role = if self.holder().is_some() { Role::Locker } else { Role::Plain };
            let is_light = stats.result_cache_hit || is_query && pending.reads_catalog && bytes == 0 && !fans_out;
            warehouse.enter(Wish { weight: pending.lesson.forecast.weight(), fans_out, role, is_light }).await?;
        }
        match placement {
            Placement::Here(plan, _) => {
                let (ledger, lap, mut timeline) = (engine.open_ledger(), Lap::start().of(&plan), Timeline::default());
                let running = pipeline.run_here(warehouse, &self.session, &engine, plan, &mut pending.changes, sink);
                let finished = running.await;
                timeline.add((0, &[]), lap.end(), engine.scanned(), None);
                pending.show_stages(warehouse, timeline, &engine);
                let mut summary = self.settle(warehouse, ledger.report(), finished).await?;
                summary.stats += stats;
                summary.stats += Stats::one_task();
                Ok(Reached::End(pending, summary))
            }
            Placement::Workers(_, job) => {
                let (destination, (report, timeline)) = (pipeline.destination, Default::default());
                Staged { pending, job, destination, stats, report, timeline }.advance(warehouse, self, sink).await
            }
        }
    }

    async fn prepare(
        &mut self,
        warehouse: &Warehouse,
        statement: &Statement,
        newest: &Snapshot,
    ) -> Result<(Action, Pending, Engine)> {
        let mut session = self.session.take_along();
        let mut transaction = session.take_transaction(newest, &self.request.id).await?;
        self.base = transaction.snapshot().number();
        let who = access::admit(&mut session, &transaction).await?;
        let engine = Engine::new(warehouse, &session, Layout::Local);
        let mut context = Context::new(warehouse, &self.request, (&mut session, who), &engine, &mut transaction);
        context.cursor = self.cursor.as_deref();
        let action = statements::prepare(statement, &mut context).await?;
        if matches!(action, Action::Run(_) | Action::Round(..)) {
            context.require_workgroup(&self.session.workgroup()).await?;
        }
        context.apply_set_config(statement)?;
        if context.session.workgroup() != self.session.workgroup() {
            context.require_workgroup(&context.session.workgroup()).await?;
        }
        context.send_signals(statement)?;
        let (Context { hides_rows, reads_catalog, notices, .. }, ending, lesson) =
            (context, Ending::Statement, Lesson::default());
        Ok((
            action,
            Pending {
                session,
                changes: transaction.into_changes(),
                ending,
                hides_rows,
                reads_catalog,
                notices,
                lesson,
            },
            engine,
        ))
    }

    /// Another attempt has committed the statement. What it did to the session is worked out again: it may have ended
    /// a block, or dropped temporary objects along with others.
    async fn replay(
        &mut self,
        warehouse: &Warehouse,
        statement: &Statement,
        newest: &Snapshot,
        committed: Committed,
    ) -> Result<Reached> {
        let mut changes = Changes::nothing(self.request.id.clone(), newest.number());
        changes.temporary = self.session.temporary.clone();
        if !changes.temporary.is_empty() {
            let again = async { self.prepare(warehouse, statement, &newest.at(committed.number - 1).await?).await };
            match again.await {
                Ok((_, pending, _)) => changes.temporary = pending.changes.temporary,
                Err(error) if error.is_transient() => return Err(error),
                // Such as a COPY whose files have gone since. It touched nothing temporary, or it had not committed.
                Err(_) => {}
            }
        }
        let mut summary = Summary { tag: committed.tag, stats: Stats::one_task(), ..Summary::default() };
        if matches!(statement, Statement::Copy(_)) {
            summary.notices = self.chronicle.recall(warehouse.store(), &self.request.id).await?;
        }
        Ok(Reached::End(
            Pending {
                session: self.session.clone(),
                changes,
                ending: Ending::Block,
                hides_rows: false,
                reads_catalog: false,
                notices: Vec::new(),
                lesson: Lesson::default(),
            },
            summary,
        ))
    }

    /// Gives the cause of a missing object if that is garbage collection, which is then a lost race.
    async fn explain(&self, warehouse: &Warehouse, error: Error) -> Error {
        if error.state == SqlState::UNDEFINED_FILE
            && error.message.starts_with(warehouse.store().location())
            && self.base > 0
            && warehouse.catalog.snapshot().await.is_ok_and(|newest| newest.oldest_kept() > self.base)
        {
            let message = "the statement ran for longer than history is kept, and its files were deleted; run it again";
            return Error::new(SqlState::SERIALIZATION_FAILURE, message);
        }
        error
    }

    fn holder(&self) -> Option<(&str, Duration)> {
        match &self.session.block {
            Some(block) => block.has_locks.then_some((&block.id, BLOCK_LEASE)),
            None => self.locked.then_some((&self.request.id, STATEMENT_LEASE)),
        }
    }

    /// Before it may wait for a lock, whose holder may be waiting for its seat.
    async fn vacate(&self, warehouse: &Warehouse) {
        if !self.session.is_inner {
            warehouse.vacate().await;
        }
    }

    async fn unlock(&mut self, warehouse: &Warehouse) {
        if std::mem::take(&mut self.locked) {
            warehouse.unlock(&self.request.id).await;
        }
    }
}
