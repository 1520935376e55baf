//! A stand-in for Lambda, whose workers are the real ones in this process.

use async_trait::async_trait;
use mayfly_warehouse::execution::{Done, Fault, Functions, Task};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::client::PATIENCE;
use super::rig::Machine;

pub struct Account {
    pub room: Semaphore,
    /// What befalls the leader or the worker that is admitted after so many others: a fault's name, or `STALLS`.
    pub leaders: fn(usize) -> Option<&'static str>,
    pub workers: fn(usize) -> Option<&'static str>,
    pub led: Mutex<usize>,
    pub called: Mutex<Vec<Task>>,
}

pub const STALLS: &str = "stalls";

impl Default for Account {
    fn default() -> Self {
        Self::with_concurrency(1000)
    }
}

impl Account {
    pub fn with_concurrency(functions: usize) -> Self {
        let (led, called) = Default::default();
        Self { room: Semaphore::new(functions), leaders: |_| None, workers: |_| None, led, called }
    }

    pub fn admit_leader(&self) -> Result<SemaphorePermit<'_>, &'static str> {
        let (place, mut led) = (self.room.try_acquire().map_err(|_| Fault::THROTTLED)?, self.led.lock());
        *led += 1;
        (self.leaders)(*led - 1).map_or(Ok(place), Err)
    }
}

#[async_trait]
impl Functions for Machine {
    async fn invoke(&self, _: usize, task: Task) -> Result<Done, Fault> {
        let fault = |name: &str| Fault { name: name.into(), detail: String::new() };
        let _place = self.account.room.try_acquire().map_err(|_| fault(Fault::THROTTLED))?;
        let mishap = {
            let mut called = self.account.called.lock();
            called.push(task.clone());
            (self.account.workers)(called.len() - 1)
        };
        match mishap {
            None => Ok(self.executor(PATIENCE).work(task).await),
            Some(STALLS) => std::future::pending().await,
            Some(name) => Err(fault(name)),
        }
    }
}
