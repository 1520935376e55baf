//! Giving a token for a password, as the console asks.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use async_trait::async_trait;
use chrono::{DateTime, TimeDelta, Utc};
use mayfly_catalog::{Error, Progress, Result, SqlState, checksum, decode, encode};
use serde::Serialize;

use crate::journal::{Connection, Event};
use crate::{RowSink, Rows, Warehouse, credentials};

const METHOD: &str = "password";
const TOKEN_LIFE: TimeDelta = TimeDelta::hours(12);
/// For one user from one network. They are counted in the store, since a stack's functions share no memory.
const TRIES_PER_MINUTE: u32 = 30;
/// So many objects hold the counts, however many names are tried.
const SLOTS: u64 = 256;
const PAIRS_PER_SLOT: usize = 1000;
/// All changes of users happen one after another.
const LOST_RACES: usize = 10;

#[derive(Serialize)]
pub struct SignedIn {
    pub token_id: String,
    pub token: String,
    pub expires: DateTime<Utc>,
}

impl Warehouse {
    pub async fn sign_in(&self, name: &str, password: &str, peer: Option<SocketAddr>) -> Result<SignedIn> {
        let proving = async {
            self.count_try(name, peer).await?;
            if !credentials::is_password_of(&self.verifier(name).await?, password) {
                let message = format!("password authentication failed for user \"{name:.127}\"");
                return Err(Error::new(SqlState::INVALID_PASSWORD, message));
            }
            self.log_in(name).await
        };
        let mut session = match proving.await {
            Ok((session, _)) => session,
            Err(error) => {
                self.note_refusal(name, peer, METHOD).await;
                return Err(error);
            }
        };
        self.note_connection(&session, Connection::new(Event::Authenticated, peer, METHOD));
        session.set("default_transaction_read_only", "off")?;
        session.set("query_group", "console")?;
        let (expires, mut lost_races) = (self.now() + TOKEN_LIFE, 0);
        let sql = format!("CREATE TOKEN console VALID UNTIL '{}'", expires.to_rfc3339());
        loop {
            let mut row = Cells::default();
            match self.execute(&mut session, &sql, &mut row, &Progress::default()).await {
                Err(error) if error.state == SqlState::SERIALIZATION_FAILURE && lost_races < LOST_RACES => {
                    lost_races += 1
                }
                outcome => {
                    return outcome.map(|_| SignedIn { token_id: row.0.remove(0), token: row.0.remove(0), expires });
                }
            }
        }
    }

    /// It counts before the password is looked at, or guesses that are sent together would all be answered.
    async fn count_try(&self, name: &str, peer: Option<SocketAddr>) -> Result<()> {
        let pair = checksum(&encode(&(name, peer.map(|peer| network_of(peer.ip()))))?);
        let minute = self.now().timestamp() / 60;
        let count = |stored: Option<bytes::Bytes>| {
            let stored = stored.and_then(|bytes| decode::<(i64, BTreeMap<u64, u32>)>(&bytes).ok());
            let mut tries = stored.filter(|(then, _)| *then >= minute).unwrap_or((minute, BTreeMap::new()));
            let own = tries.1.entry(pair).or_default();
            *own += 1;
            if *own > TRIES_PER_MINUTE || tries.1.len() > PAIRS_PER_SLOT {
                let message = format!("user \"{name:.127}\" has tried to sign in too often; try again in a minute");
                return Err(Error::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message));
            }
            encode(&tries).map(Some)
        };
        self.store().update(&format!("control/logins/{}", pair % SLOTS), count).await
    }
}

/// Whoever has one IPv6 address has all that share its first half.
pub fn network_of(peer: IpAddr) -> u64 {
    match peer.to_canonical() {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => (address.to_bits() >> 64) as u64,
    }
}

#[derive(Default)]
struct Cells(Vec<String>);

#[async_trait]
impl RowSink for Cells {
    async fn rows(&mut self, rows: Rows) -> Result<()> {
        rows.text().map(|rows| self.0.extend(rows.into_iter().flatten().flatten()))
    }
}
