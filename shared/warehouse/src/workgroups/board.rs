//! One workgroup's running and waiting statements, and what it has spent. All who run them share it as one object.

use std::collections::VecDeque;

use chrono::{DateTime, Datelike, NaiveDate, TimeDelta, Utc};
use mayfly_catalog::{Error, Period, Result, SqlState, Workgroup};
use serde::{Deserialize, Serialize};

const MOST_WAITING: usize = 1000;
/// A statement gives way to one half its size that comes up to this much later. So none waits for ever.
const DELAY_PER_DOUBLING: TimeDelta = TimeDelta::seconds(30);
const SMALL_BYTES: u64 = 64 << 10;
/// A step that is repeated comes soon after the first.
const CHARGES_REMEMBERED: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Board {
    pub running: Vec<Seat>,
    /// In the order in which they are to run.
    pub waiting: Vec<Seat>,
    /// That of the last charge.
    day: NaiveDate,
    day_usd: f64,
    month_usd: f64,
    charged: VecDeque<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Seat {
    pub statement: u64,
    /// None unless it fans out.
    pub workers: u32,
    pub role: Role,
    pub due: DateTime<Utc>,
    /// It is lost if nothing is heard of it by then.
    pub until: DateTime<Utc>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Role {
    Plain,
    /// It keeps its seat while its inner statements wait for locks.
    Routine,
    /// Its transaction holds locks.
    Locker,
}

impl Seat {
    pub fn due(arrived: DateTime<Utc>, bytes: u64) -> DateTime<Utc> {
        arrived + DELAY_PER_DOUBLING * (bytes / SMALL_BYTES + 1).ilog2() as i32
    }
}

impl Board {
    pub fn expire(&mut self, now: DateTime<Utc>) {
        self.running.retain(|seat| seat.until > now);
        self.waiting.retain(|seat| seat.until > now);
    }

    pub fn spent_usd(&self, period: Period, now: DateTime<Utc>) -> f64 {
        let (day, today) = (self.day, now.date_naive());
        match period {
            Period::Daily if day >= today => self.day_usd,
            Period::Monthly if (day.year(), day.month()) >= (today.year(), today.month()) => self.month_usd,
            _ => 0.0,
        }
    }

    /// Seats the statement if it is its turn. Otherwise it waits, and must ask again by `ask_by`.
    pub fn enter(
        &mut self,
        limits: &Workgroup,
        wish: &Seat,
        ask_by: DateTime<Utc>,
        now: DateTime<Utc>,
    ) -> Result<bool> {
        let is_own = |seat: &Seat| seat.statement == wish.statement;
        if self.running.iter().any(is_own) {
            self.renew(wish.statement, wish.until);
            return Ok(true);
        }
        match self.waiting.iter().position(is_own) {
            // Most looks at the board then write nothing.
            Some(at) if self.waiting[at].until - now > (ask_by - now) / 2 => {}
            Some(at) => self.waiting[at].until = ask_by,
            None if self.waiting.len() >= MOST_WAITING => {
                let message = format!("{MOST_WAITING} statements wait in workgroup \"{}\"; try later", limits.name);
                return Err(Error::new(SqlState::INSUFFICIENT_RESOURCES, message));
            }
            None => {
                let place = self.waiting.partition_point(|seat| seat.due <= wish.due);
                self.waiting.insert(place, Seat { until: ask_by, ..wish.clone() });
            }
        }
        let (mut places, mut workers) = (room(limits.max_concurrency, self.running.len()), self.free_workers(limits));
        // The routines may all be waiting for its locks.
        let mut is_turn = wish.role == Role::Locker && self.running.iter().all(|seat| seat.role == Role::Routine);
        for seat in &self.waiting {
            if places > 0 && seat.workers <= workers {
                (places, workers, is_turn) = (places - 1, workers - seat.workers, is_turn || is_own(seat));
            }
        }
        if is_turn {
            self.waiting.retain(|seat| !is_own(seat));
            self.running.push(wish.clone());
        }
        Ok(is_turn)
    }

    /// Gives a running statement its fair share of the workers for its next wave, and at least one.
    pub fn hire(&mut self, limits: &Workgroup, wish: &Seat) -> u32 {
        self.leave(wish.statement);
        let rivals = self.running.iter().chain(&self.waiting).filter(|seat| seat.workers > 0).count() as u32;
        let sharers = (rivals + 1).min(limits.max_concurrency.unwrap_or(u32::MAX));
        let share = limits.max_workers.map_or(u32::MAX, |most| most / sharers);
        let workers = wish.workers.min(share).min(self.free_workers(limits)).max(1);
        self.running.push(Seat { workers, ..wish.clone() });
        workers
    }

    pub fn renew(&mut self, statement: u64, until: DateTime<Utc>) {
        self.running.iter_mut().filter(|seat| seat.statement == statement).for_each(|seat| seat.until = until);
    }

    pub fn leave(&mut self, statement: u64) {
        self.running.retain(|seat| seat.statement != statement);
        self.waiting.retain(|seat| seat.statement != statement);
    }

    /// May be repeated.
    pub fn charge(&mut self, statement: u64, usd: f64, now: DateTime<Utc>) {
        if usd > 0.0 && !self.charged.contains(&statement) {
            (self.day_usd, self.month_usd) =
                (self.spent_usd(Period::Daily, now) + usd, self.spent_usd(Period::Monthly, now) + usd);
            self.day = self.day.max(now.date_naive());
            self.charged.truncate(CHARGES_REMEMBERED - 1);
            self.charged.push_front(statement);
        }
    }

    pub fn workers(&self) -> u32 {
        self.running.iter().map(|seat| seat.workers).sum()
    }

    fn free_workers(&self, limits: &Workgroup) -> u32 {
        room(limits.max_workers, self.workers() as usize)
    }
}

fn room(most: Option<u32>, taken: usize) -> u32 {
    most.unwrap_or(u32::MAX).saturating_sub(taken as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64) -> DateTime<Utc> {
        "2030-01-31T00:00:00Z".parse::<DateTime<Utc>>().unwrap() + TimeDelta::seconds(seconds)
    }

    fn seat(statement: u64, arrived: i64, bytes: u64, workers: u32) -> Seat {
        Seat { statement, workers, role: Role::Plain, due: Seat::due(at(arrived), bytes), until: at(10_000) }
    }

    fn enters(board: &mut Board, limits: &Workgroup, seat: &Seat) -> bool {
        board.enter(limits, seat, at(5000), at(0)).unwrap()
    }

    #[test]
    fn short_statements_go_first_until_a_long_one_has_waited_long() {
        let (limits, mut board) = (Workgroup { max_concurrency: Some(1), ..Workgroup::default() }, Board::default());
        let seats = [seat(0, 0, 0, 0), seat(1, 1, 1 << 30, 0), seat(2, 60, 0, 0), seat(3, 600, 0, 0)];
        let mut order = Vec::new();
        while order.len() < seats.len() {
            let left = seats.iter().filter(|seat| !order.contains(&seat.statement));
            let seated: Vec<_> = left.filter(|seat| enters(&mut board, &limits, seat)).collect();
            assert_eq!(seated.len(), 1);
            board.leave(seated[0].statement);
            order.push(seated[0].statement);
        }
        assert_eq!(order, [0, 2, 1, 3]);
    }

    #[test]
    fn workers_are_shared_out_and_a_statement_that_needs_none_does_not_wait_for_them() {
        let (limits, mut board) = (Workgroup { max_workers: Some(10), ..Workgroup::default() }, Board::default());
        assert_eq!(board.hire(&limits, &seat(1, 0, 0, 99)), 10);
        assert_eq!([seat(2, 1, 0, 1), seat(3, 2, 0, 0)].map(|it| enters(&mut board, &limits, &it)), [false, true]);
        assert_eq!(board.hire(&limits, &seat(1, 0, 0, 99)), 5);
        assert!(enters(&mut board, &limits, &seat(2, 1, 0, 1)));
        assert_eq!((board.hire(&limits, &seat(2, 1, 0, 99)), board.workers()), (5, 10));
    }

    #[test]
    fn neither_the_dead_nor_a_routine_that_waits_for_a_lock_holds_a_seat_for_ever() {
        let (limits, mut board) = (Workgroup { max_concurrency: Some(1), ..Workgroup::default() }, Board::default());
        let seats = [Role::Routine, Role::Plain, Role::Locker, Role::Locker].into_iter().zip(0..);
        let seated = seats.map(|(role, n)| enters(&mut board, &limits, &Seat { role, ..seat(n, 0, 0, 0) }));
        assert_eq!(seated.collect::<Vec<_>>(), [true, false, true, false]);
        board.expire(at(10_000));
        assert_eq!(board, Board::default());
    }

    #[test]
    fn a_statement_is_charged_once_to_its_day_and_its_month() {
        let (mut board, day) = (Board::default(), 24 * 3600);
        for (statement, time) in [(1, -day), (2, 0), (2, 5)] {
            board.charge(statement, 1.0, at(time));
        }
        let spent = |time| [Period::Daily, Period::Monthly].map(|period| board.spent_usd(period, at(time)));
        assert_eq!([spent(9), spent(day)], [[1.0, 2.0], [0.0, 0.0]]);
    }
}
