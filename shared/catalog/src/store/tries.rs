//! How long a compare-and-swap loop goes on.

use std::time::Duration;

use tokio::time::Instant;

use crate::{Error, Result, SqlState, ambient};

/// How long it goes on losing races to other writers.
const PATIENCE: Duration = Duration::from_secs(60);
/// It loses at least this many, so that a process which was frozen for a while gets its turn.
const LEAST_TRIES: u32 = 10;
const FAILED_WRITES: u32 = 5;

pub(crate) struct Tries {
    started: Instant,
    count: u32,
    failures: u32,
}

impl Tries {
    pub fn start() -> Self {
        Self { started: Instant::now(), count: 0, failures: 0 }
    }

    /// Takes the outcome of a conditional write to `object`. Says `false`, after a pause, if it is to be tried again.
    pub async fn settle(&mut self, written: Result<bool>, object: &str) -> Result<bool> {
        match written {
            Ok(true) => return Ok(true),
            Ok(false) if self.count < LEAST_TRIES || self.started.elapsed() < PATIENCE => {}
            Ok(false) => {
                let message = format!("other writers kept {object} busy, so nothing was changed; try again");
                return Err(Error::new(SqlState::SERIALIZATION_FAILURE, message));
            }
            Err(error) if error.is_transient() && self.failures + 1 < FAILED_WRITES => self.failures += 1,
            Err(error) => return Err(error),
        }
        ambient::back_off(self.count).await;
        self.count += 1;
        Ok(false)
    }
}
