//! Leading a group of tasks, on a paused clock, with workers that are throttled, stall, crash and are killed.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use mayfly_catalog::{Error, Result, SqlState};
use mayfly_warehouse::execution::{Crew, Duty, Orders, Outcome, Reply, WORK_FUNCTIONS, lead};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

const FOREVER: u64 = 1_000_000;
const ORDERS: Orders = Orders { at_once: 25, hedges: true, peers: 1, deadline: None };

/// Gives the seconds that an attempt takes and its error, from the task's number and the attempts before it.
type Script = fn(usize, usize) -> (u64, Option<SqlState>);

struct Mock {
    script: Script,
    /// The functions that the account has left.
    room: Semaphore,
    /// Each attempt's task and function; no function if the leader ran it.
    attempts: Mutex<Vec<(usize, Option<usize>)>>,
    throttled: AtomicUsize,
    dismissed: Mutex<Vec<usize>>,
    /// How many answer each roll call.
    present: &'static [usize],
}

impl Mock {
    fn new(room: usize, script: Script) -> Self {
        let (attempts, throttled, dismissed) = Default::default();
        Self { script, room: Semaphore::new(room), attempts, throttled, dismissed, present: &[] }
    }

    /// Gives the outcomes, and the seconds that it took.
    async fn lead(&self, duties: &[Duty], orders: Orders) -> (Result<Vec<Option<Outcome>>>, f64) {
        let started = Instant::now();
        (lead(self, duties, orders).await, started.elapsed().as_secs_f64())
    }

    async fn finish(&self, duties: &[Duty], orders: Orders) -> f64 {
        let (outcomes, seconds) = self.lead(duties, orders).await;
        assert_eq!(outcomes.unwrap(), duties.iter().map(|duty| Some(Ok(duty.task.clone()))).collect::<Vec<_>>());
        seconds
    }

    async fn attempt(&self, duty: &Duty, function: Option<usize>) -> Reply {
        let (seconds, error) = (self.script)(number(duty), self.functions_of(number(duty)).len());
        self.attempts.lock().push((number(duty), function));
        sleep(Duration::from_secs(seconds)).await;
        match error.map(|state| Error::new(state, "scripted")) {
            None => Reply::Ended(Ok(duty.task.clone())),
            Some(error) if error.state == SqlState::OUT_OF_MEMORY => Reply::Ended(Err(error)),
            Some(error) if error.state == SqlState::SYSTEM_ERROR => Reply::Crashed(error),
            Some(error) => Reply::Failed(error),
        }
    }

    fn functions_of(&self, task: usize) -> Vec<Option<usize>> {
        self.attempts.lock().iter().filter(|attempt| attempt.0 == task).map(|attempt| attempt.1).collect()
    }
}

#[async_trait]
impl Crew for Mock {
    async fn call(&self, duty: &Duty, function: usize) -> Reply {
        let Ok(_place) = self.room.try_acquire() else {
            self.throttled.fetch_add(1, Relaxed);
            sleep(Duration::from_millis(10)).await;
            return Reply::Throttled;
        };
        self.attempt(duty, Some(function)).await
    }

    async fn run_here(&self, duty: &Duty) -> Reply {
        self.attempt(duty, None).await
    }

    async fn dismiss(&self, duty: &Duty) {
        self.dismissed.lock().push(number(duty));
    }

    async fn roll_call(&self, number: u32) -> Option<usize> {
        self.present.get(number.checked_sub(1)? as usize).copied()
    }
}

fn duties(numbers: std::ops::Range<usize>) -> Vec<Duty> {
    let duty =
        |n| Duty { task: format!("{n}:0:0:0").try_into().unwrap(), stage: 0, bytes: 100, function: n % WORK_FUNCTIONS };
    numbers.map(duty).collect()
}

fn number(duty: &Duty) -> usize {
    duty.task.to_string().split(':').next().unwrap().parse().unwrap()
}

#[tokio::test(start_paused = true)]
async fn with_room_each_task_runs_once_on_its_own_function_and_no_more_than_ordered_run_at_once() {
    let mock = Mock::new(25, |_, _| (3, None));
    assert_eq!(mock.finish(&duties(0..100), ORDERS).await, 12.0);
    assert!((0..100).all(|task| mock.functions_of(task) == [Some(task % WORK_FUNCTIONS)]));
    assert_eq!(mock.throttled.load(Relaxed), 0);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_is_a_group_by_itself_runs_in_its_leader() {
    let mock = Mock::new(25, |_, _| (300, None));
    mock.finish(&duties(0..1), ORDERS).await;
    assert_eq!(mock.functions_of(0), [None]);
}

#[tokio::test(start_paused = true)]
async fn a_thousand_tasks_finish_with_ten_functions_however_many_of_them_the_leaders_take() {
    for leaders in [1, 5, 10] {
        let (mock, each) = (Mock::new(10 - leaders, |_, _| (2, None)), 1000 / leaders);
        let groups: Vec<_> = (0..leaders).map(|at| duties(at * each..(at + 1) * each)).collect();
        let seconds = join_all(groups.iter().map(|group| mock.finish(group, ORDERS))).await;
        let seconds = seconds.into_iter().fold(0.0, f64::max);
        assert!((200.0..250.0).contains(&seconds), "{leaders} leaders took {seconds} s");
        assert_eq!(mock.attempts.lock().len(), 1000);
        // Lambda takes ten calls a second for each function of the account's.
        assert!((mock.throttled.load(Relaxed) as f64) < 10.0 * seconds, "{:?}", mock.throttled);
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttled_leader_speeds_up_again_when_there_is_room() {
    let (mock, duties) = (Mock::new(0, |_, _| (2, None)), duties(0..500));
    let freeing = async {
        sleep(Duration::from_secs(60)).await;
        mock.room.add_permits(25);
    };
    let (seconds, ()) = tokio::join!(mock.finish(&duties, ORDERS), freeing);
    // The longest pause is 12 s, and the 470 tasks that are left take 38 s.
    assert!(seconds < 60.0 + 12.0 + 38.0 + 5.0, "{seconds}");
}

#[tokio::test(start_paused = true)]
async fn a_straggler_is_hedged_on_another_function_and_the_loser_is_dismissed() {
    let mock = Mock::new(100, |task, attempt| (if (task, attempt) == (7, 0) { FOREVER } else { 3 }, None));
    let seconds = mock.finish(&duties(0..25), ORDERS).await;
    assert!((9.0..9.5).contains(&seconds), "{seconds}");
    assert_eq!((mock.functions_of(7), mock.attempts.lock().len()), (vec![Some(3), Some(0)], 26));
    assert_eq!(*mock.dismissed.lock(), [7]);
}

#[tokio::test(start_paused = true)]
async fn tasks_that_are_slow_for_a_reason_are_not_hedged() {
    let script: Script = |task, _| (if task == 7 { 30 } else { 3 }, None);
    let changes: [fn(&mut Duty, &mut Orders); 3] =
        [|duty, _| duty.bytes *= 10, |duty, _| duty.stage = 1, |_, orders| orders.hedges = false];
    for change in changes {
        let (mock, mut duties, mut orders) = (Mock::new(100, script), duties(0..25), ORDERS);
        change(&mut duties[7], &mut orders);
        mock.finish(&duties, orders).await;
        assert_eq!(mock.attempts.lock().len(), 25);
    }
}

#[tokio::test(start_paused = true)]
async fn no_more_than_a_fifth_are_hedged_and_a_hedge_that_crashes_does_no_harm() {
    let mock = Mock::new(100, |task, attempt| match (task, attempt) {
        (0..12, 0) => (60, None),
        (_, 0) => (1, None),
        _ => (1, Some(SqlState::SYSTEM_ERROR)),
    });
    assert_eq!(mock.finish(&duties(0..25), ORDERS).await, 60.0);
    assert_eq!(mock.attempts.lock().len(), 30);
}

#[tokio::test(start_paused = true)]
async fn a_lone_task_is_hedged_once_the_roll_call_shows_that_its_peers_have_ended() {
    let script: Script = |_, attempt| (if attempt == 0 { 100 } else { 1 }, None);
    let cases: [(&[usize], _); 3] = [(&[4], 5.0), (&[16, 5, 1], 17.0), (&[16, 16, 16, 16, 16], 100.0)];
    for (present, seconds) in cases {
        let mock = Mock { present, ..Mock::new(100, script) };
        assert_eq!(mock.finish(&duties(0..1), Orders { peers: 16, ..ORDERS }).await, seconds);
        assert!(mock.dismissed.lock().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_crash_is_forgiven_three_times_and_a_statements_error_never() {
    let thrice = Mock::new(100, |task, attempt| (1, (task == 2 && attempt < 3).then_some(SqlState::SYSTEM_ERROR)));
    thrice.finish(&duties(0..5), ORDERS).await;

    let always = Mock::new(100, |task, _| (1, (task == 2).then_some(SqlState::SYSTEM_ERROR)));
    assert_eq!(always.lead(&duties(0..5), ORDERS).await.0.unwrap_err().state, SqlState::SYSTEM_ERROR);
    assert_eq!(always.functions_of(2).len(), 4);

    let wrong =
        Mock::new(100, |task, _| if task == 9 { (1, Some(SqlState::DIVISION_BY_ZERO)) } else { (FOREVER, None) });
    let (outcomes, seconds) = wrong.lead(&duties(0..100), ORDERS).await;
    assert_eq!((outcomes.unwrap_err().state, seconds), (SqlState::DIVISION_BY_ZERO, 1.0));
    assert_eq!((wrong.attempts.lock().len(), wrong.room.available_permits()), (25, 100));
}

#[tokio::test(start_paused = true)]
async fn a_task_that_is_killed_for_memory_is_reported_and_not_tried_again() {
    let mock = Mock::new(100, |task, _| (1, (task == 1).then_some(SqlState::OUT_OF_MEMORY)));
    let outcomes = mock.lead(&duties(0..3), ORDERS).await.0.unwrap();
    let states: Vec<_> = outcomes.into_iter().map(|outcome| outcome.unwrap().err().map(|error| error.state)).collect();
    assert_eq!((states, mock.attempts.lock().len()), (vec![None, Some(SqlState::OUT_OF_MEMORY), None], 3));
}

#[tokio::test(start_paused = true)]
async fn a_leader_answers_within_its_time_and_blames_only_a_task_that_had_most_of_it() {
    let mock = Mock::new(100, |task, _| (if task == 0 { FOREVER } else { 200 }, None));
    let orders = Orders { at_once: 2, deadline: Some(Instant::now() + Duration::from_secs(890)), ..ORDERS };
    let (outcomes, seconds) = mock.lead(&duties(0..5), orders).await;
    let states: Vec<_> = outcomes.unwrap().into_iter().map(|it| it.map(|it| it.err().map(|it| it.state))).collect();
    assert_eq!(states, [Some(Some(SqlState::QUERY_CANCELED)), Some(None), Some(None), None, None]);
    assert!(seconds < 891.0, "{seconds}");
}
