//! Holding statements to their workgroups' limits. docs/workgroups.md describes them.
//!
//! ```text
//! plan ─► enter ─► rows are moved; before each wave: hire ─► vacate ─► commit ─► settle
//! ```
//!
//! A statement enters once its size is known, and gives up its seat before it may wait for a lock. Only a workgroup with
//! a budget or a limit on workers or statements has a board, so the others cost no request.

mod board;

use std::time::{Duration, Instant};

use bytes::Bytes;
use chrono::{DateTime, Utc};
use mayfly_catalog::{Budget, Error, Privilege, Result, SqlState, Workgroup, decode, encode, seal, unseal};

use self::board::Seat;
pub(crate) use self::board::{Board, Role};
use crate::Warehouse;
use crate::statements::Context;
use crate::tab::Tab;

/// How long a statement keeps its place in the queue, and one in a lasting process its seat, with no sign of life.
pub(crate) const LEASE: Duration = Duration::from_secs(60);
/// Nobody renews a seat while a function plans, workers run a wave and a function merges it.
const FUNCTIONS_LEASE: Duration = Duration::from_secs(35 * 60);
/// A function waits this long before it leaves the waiting to the state machine, which costs about as much.
const FUNCTIONS_PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// What a statement may cost that passes the queue and the budget.
const FREE_PASS_USD: f64 = 0.01;
/// Such a statement is charged to the budget only above this, since a charge has a cost too.
const TRIFLE_USD: f64 = 0.0001;

/// What a statement is about to do.
pub(crate) struct Wish {
    /// The input of a plain scan that would take as long as it is predicted to.
    pub weight: u64,
    pub fans_out: bool,
    pub role: Role,
    /// It reads only system tables or a cached result. So the bill can be read when the budget is spent.
    pub is_light: bool,
}

impl Warehouse {
    pub async fn has_workgroup(&self, name: &str) -> Result<bool> {
        Ok(self.catalog.snapshot().await?.workgroup(name).await?.is_some())
    }

    /// Waits for the statement's turn. In a function it soon fails with [`SqlState::QUEUED`] instead.
    pub(crate) async fn enter(&self, wish: Wish) -> Result<()> {
        let Some(tab) = &self.tab else { return Ok(()) };
        let limits = &tab.workgroup;
        if wish.is_light || !has_board(limits) {
            let allowance = least(limits.max_cost_usd, has_board(limits).then_some(FREE_PASS_USD));
            tab.mark(|marks| marks.allowance_usd = allowance);
            return Ok(());
        }
        let (started, due) = (Instant::now(), Seat::due(self.now(), wish.weight));
        tab.mark(|marks| marks.has_entered = true);
        loop {
            let enter = |board: &mut Board, now| {
                let seat = Seat { workers: wish.fans_out.into(), role: wish.role, due, ..tab.seat(now) };
                let allowance = allowance(limits, board, now)?;
                Ok((!has_seats(limits) || board.enter(limits, &seat, now + LEASE, now)?).then_some(allowance))
            };
            if let Some(allowance) = self.change_board(limits, enter).await? {
                tab.mark(|marks| (marks.allowance_usd, marks.queued) = (allowance, marks.queue_time()));
                tab.mark(|marks| marks.waiting_since = None);
                return Ok(());
            }
            tab.mark(|marks| _ = marks.waiting_since.get_or_insert_with(Utc::now));
            if !tab.is_lasting && started.elapsed() >= FUNCTIONS_PATIENCE {
                return Err(Error::new(SqlState::QUEUED, "the statement waits for its turn"));
            }
            tokio::time::sleep((started.elapsed() / 8).clamp(LONGEST_PAUSE / 50, LONGEST_PAUSE)).await;
        }
    }

    /// How many of a wave's tasks may run at once. It also looks again at what the statement may cost.
    pub(crate) async fn hire(&self, tasks: usize) -> Result<usize> {
        let Some(tab) = &self.tab else { return Ok(usize::MAX) };
        let limits = &tab.workgroup;
        if !has_board(limits) {
            tab.mark(|marks| marks.allowance_usd = limits.max_cost_usd);
            return Ok(usize::MAX);
        }
        let hire = |board: &mut Board, now| {
            let role = board.running.iter().find(|seat| seat.statement == tab.key).map_or(Role::Plain, |it| it.role);
            let seat = Seat { workers: tasks as u32, role, ..tab.seat(now) };
            let workers = has_seats(limits).then(|| board.hire(limits, &seat) as usize);
            Ok((workers.filter(|_| limits.max_workers.is_some()), allowance(limits, board, now)?))
        };
        tab.mark(|marks| marks.has_entered = true);
        let (workers, allowance) = self.change_board(limits, hire).await?;
        tab.mark(|marks| marks.allowance_usd = allowance);
        Ok(workers.unwrap_or(usize::MAX))
    }

    /// Lets another statement have this one's seat.
    pub(crate) async fn vacate(&self) {
        self.amend_board(has_seats, |board, tab, _| board.leave(tab.key)).await;
    }

    pub(crate) async fn renew_seat(&self) {
        self.amend_board(has_seats, |board, tab, now| board.renew(tab.key, tab.seat(now).until)).await;
    }

    /// For a statement that has ended, however. May be repeated.
    pub(crate) async fn settle(&self, cost_usd: f64) {
        let settle = |board: &mut Board, tab: &Tab, now| {
            board.leave(tab.key);
            if tab.workgroup.budget.is_some() {
                board.charge(tab.key, cost_usd, now);
            }
        };
        self.mark(|marks| marks.has_entered |= cost_usd > TRIFLE_USD);
        self.amend_board(has_board, settle).await;
    }

    pub(crate) async fn board(&self, workgroup: &Workgroup) -> Result<Board> {
        let stored = if has_board(workgroup) { self.store().get(&key(workgroup)).await? } else { None };
        read(stored, workgroup, self.now())
    }

    /// A failure leaves a seat to run out, or a cost out of the budget, so it fails no statement.
    async fn amend_board(&self, is_needed: fn(&Workgroup) -> bool, change: impl Fn(&mut Board, &Tab, DateTime<Utc>)) {
        let Some(tab) = self.tab.as_ref().filter(|tab| is_needed(&tab.workgroup) && tab.marks().has_entered) else {
            return;
        };
        let change = |board: &mut Board, now| {
            change(board, tab, now);
            Ok(())
        };
        if let Err(error) = self.change_board(&tab.workgroup, change).await {
            tracing::warn!(%error, "a workgroup's board was not changed");
        }
    }

    /// It must do no harm to apply `change` twice.
    async fn change_board<T: Default>(
        &self,
        workgroup: &Workgroup,
        change: impl Fn(&mut Board, DateTime<Utc>) -> Result<T>,
    ) -> Result<T> {
        let mut outcome = T::default();
        let update = |stored| {
            let (now, before) = (self.now(), read(stored, workgroup, self.now())?);
            let mut board = before.clone();
            outcome = change(&mut board, now)?;
            (board != before).then(|| encode(&board).map(|bytes| seal(&bytes))).transpose()
        };
        self.store().update(&key(workgroup), update).await?;
        Ok(outcome)
    }
}

impl Tab {
    fn seat(&self, now: DateTime<Utc>) -> Seat {
        let until = now + if self.is_lasting { LEASE } else { FUNCTIONS_LEASE };
        Seat { statement: self.key, workers: 0, role: Role::Plain, due: now, until }
    }

    /// The error of a statement that has cost `usd` so far, if that is too much.
    pub fn check_cost(&self, usd: f64) -> Result<()> {
        if self.marks().allowance_usd.is_some_and(|allowed| usd > allowed) { Err(self.overspent()) } else { Ok(()) }
    }

    pub fn overspent(&self) -> Error {
        let (Workgroup { name, max_cost_usd, .. }, marks) = (&*self.workgroup, self.marks());
        let limit = match max_cost_usd {
            Some(usd) if marks.allowance_usd == *max_cost_usd => {
                format!("the MAX_COST of workgroup \"{name}\", ${usd}")
            }
            _ if marks.has_entered => format!("what was left of the BUDGET of workgroup \"{name}\""),
            _ => format!("${FREE_PASS_USD}, the limit on reading only system tables in workgroup \"{name}\""),
        };
        exceeded(format!("canceling statement, which has cost more than {limit}"))
    }
}

impl Context<'_> {
    /// For a statement that writes its rows while it is prepared.
    pub async fn take_turn(&self, wish: Wish) -> Result<()> {
        self.session.check_writable()?;
        self.require_workgroup(&self.session.workgroup()).await?;
        let role =
            if self.session.block.as_ref().is_some_and(|block| block.has_locks) { Role::Locker } else { wish.role };
        if self.session.is_inner { Ok(()) } else { self.warehouse.enter(Wish { role, ..wish }).await }
    }

    /// Fails unless it exists, and the user may use it.
    pub async fn require_workgroup(&self, name: &str) -> Result<()> {
        let present = self.transaction.present();
        let workgroup = present.workgroup(name).await?.ok_or_else(|| missing(name))?;
        // A procedure's owner works in its caller's.
        if self.who.is_superuser() || self.session.invoker.is_some() {
            return Ok(());
        }
        let is_allowed = present.title(workgroup.id).await?.allows(&self.who, Privilege::Usage);
        self.allow(is_allowed, format!("workgroup \"{name}\""), Privilege::Usage)
    }
}

pub(crate) fn missing(name: &str) -> Error {
    Error::new(
        SqlState::UNDEFINED_OBJECT,
        format!("workgroup \"{name:.127}\" does not exist; SHOW WORKGROUPS lists them"),
    )
}

pub(crate) fn has_board(limits: &Workgroup) -> bool {
    has_seats(limits) || limits.budget.is_some()
}

fn has_seats(limits: &Workgroup) -> bool {
    limits.max_concurrency.or(limits.max_workers).is_some()
}

/// What one statement may cost. Fails if the budget is spent.
fn allowance(limits: &Workgroup, board: &Board, now: DateTime<Utc>) -> Result<Option<f64>> {
    let Some(Budget { usd, period }) = limits.budget else { return Ok(limits.max_cost_usd) };
    match usd - board.spent_usd(period, now) {
        ..=0.0 => Err(exceeded(format!("workgroup \"{}\" has spent its {period} BUDGET of ${usd}", limits.name))),
        left => Ok(least(limits.max_cost_usd, Some(left))),
    }
}

fn exceeded(message: String) -> Error {
    let message = format!("{message}; a superuser can raise the limit with ALTER WORKGROUP");
    Error::new(SqlState::CONFIGURATION_LIMIT_EXCEEDED, message)
}

fn least(one: Option<f64>, other: Option<f64>) -> Option<f64> {
    one.into_iter().chain(other).reduce(f64::min)
}

fn key(workgroup: &Workgroup) -> String {
    format!("control/workgroups/{}", workgroup.id.simple())
}

fn read(stored: Option<Bytes>, workgroup: &Workgroup, now: DateTime<Utc>) -> Result<Board> {
    let board: Option<Board> = stored.map(|bytes| decode(unseal(&bytes, &key(workgroup))?)).transpose()?;
    let mut board = board.unwrap_or_default();
    board.expire(now);
    Ok(board)
}
