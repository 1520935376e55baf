//! The connections of a port that have yet to log in, or to send a request. They take no room from the others, and the
//! oldest gives way to a new one, so that silent sockets keep nobody out.

use std::collections::VecDeque;

use tokio_util::sync::CancellationToken;

const MAX_NEWCOMERS: usize = 250;

/// Oldest first. A token is cancelled once its connection has left them, whichever way.
#[derive(Default)]
pub struct Newcomers(VecDeque<CancellationToken>);

pub struct Newcomer(CancellationToken);

impl Newcomers {
    pub fn add(&mut self) -> Newcomer {
        self.0.retain(|place| !place.is_cancelled());
        if self.0.len() >= MAX_NEWCOMERS
            && let Some(oldest) = self.0.pop_front()
        {
            oldest.cancel();
        }
        let place = CancellationToken::new();
        self.0.push_back(place.clone());
        Newcomer(place)
    }
}

impl Newcomer {
    /// `None` if it has had to give way.
    pub async fn enter<T>(self, entry: impl Future<Output = T>) -> Option<T> {
        self.0.run_until_cancelled(entry).await
    }
}

impl Drop for Newcomer {
    fn drop(&mut self) {
        self.0.cancel();
    }
}
