//! Bounds how fast passwords can be guessed.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::Duration;

use mayfly_catalog::{Error, Result, SqlState};
use mayfly_warehouse::network_of;
use parking_lot::Mutex;
use tokio::time::Instant;

/// For one user from one address, so that a stranger's guesses lock nobody else out.
const MAX_FAILURES: u32 = 30;
const PERIOD: Duration = Duration::from_secs(60);
/// Past this many, which takes a flood, the counts start again.
const MAX_ENTRIES: usize = 1 << 20;

#[derive(Default)]
pub struct Throttle {
    hasher: RandomState,
    period: Mutex<Option<Period>>,
}

struct Period {
    end: Instant,
    failures: HashMap<u64, u32>,
}

impl Throttle {
    /// Runs `check`, which gives `None` for a wrong password, unless there have been too many of those.
    pub fn attempt<T>(&self, peer: IpAddr, user: &str, check: impl FnOnce() -> Result<Option<T>>) -> Result<T> {
        let (key, now, mut period) =
            (self.hasher.hash_one((network_of(peer), user)), Instant::now(), self.period.lock());
        period.take_if(|period| period.end <= now || period.failures.len() >= MAX_ENTRIES);
        let failures =
            &mut period.get_or_insert_with(|| Period { end: now + PERIOD, failures: HashMap::new() }).failures;
        if failures.get(&key).is_some_and(|count| *count >= MAX_FAILURES) {
            let message = format!("too many logins have failed for user \"{user}\"; try again in a minute");
            return Err(Error::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message));
        }
        check()?.ok_or_else(|| {
            *failures.entry(key).or_default() += 1;
            Error::new(SqlState::INVALID_PASSWORD, format!("password authentication failed for user \"{user}\""))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn guesses_stop_one_user_from_one_network_for_a_while() {
        let throttle = Throttle::default();
        let attempt = |peer: &str, user, is_right: bool| {
            throttle.attempt(peer.parse().unwrap(), user, || Ok(is_right.then_some(()))).map_err(|error| error.state)
        };
        for guess in 0..MAX_FAILURES {
            assert_eq!(attempt(&format!("2001:db8::{guess}"), "ann", false), Err(SqlState::INVALID_PASSWORD));
        }
        assert_eq!(attempt("2001:db8::ffff", "ann", true), Err(SqlState::INVALID_AUTHORIZATION_SPECIFICATION));
        assert_eq!((attempt("2001:db8::1", "bob", true), attempt("192.0.2.1", "ann", true)), (Ok(()), Ok(())));
        tokio::time::advance(PERIOD).await;
        assert_eq!(attempt("2001:db8::1", "ann", true), Ok(()));
    }
}
