//! Sessions that SessionKeepAliveSeconds keeps. One is its last statement, whose record has its value.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use mayfly_catalog::Error;
use mayfly_warehouse::Session;
use mayfly_warehouse::execution::{Ended, RunId};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::fault::{Result, invalid};
use super::index::{Kind, Listing};
use super::{Call, Target, seconds};

const LONGEST_LIFE: TimeDelta = TimeDelta::hours(24);

#[derive(Clone, Serialize, Deserialize)]
struct Kept {
    owner: u32,
    created: DateTime<Utc>,
    keep_alive_seconds: u32,
    target: Target,
    last: RunId,
    /// The one before it, for a request that is sent again.
    previous: Option<RunId>,
}

impl Call<'_> {
    /// Keeps the session of the statement `first`, if it is to live for any time.
    pub(super) async fn keep_session(
        &self,
        first: RunId,
        seconds: Option<u32>,
        target: &Target,
    ) -> Result<Option<RunId>> {
        let Some(keep_alive_seconds) = seconds.filter(|seconds| *seconds > 0) else { return Ok(None) };
        let (id, owner, created) = (self.id_of(&format!("session {first}")), self.caller.id, Utc::now());
        let kept = Kept { owner, created, keep_alive_seconds, target: target.clone(), last: first, previous: None };
        if self.api.warehouse.store().create(&key(id), json!(kept).to_string().into()).await? {
            self.list_under(Kind::Session, id, created).await?;
        }
        Ok(Some(id))
    }

    /// Makes `next` the session's statement, and gives what it starts from.
    pub(super) async fn continue_session(
        &mut self,
        id: RunId,
        next: RunId,
        keep_alive_seconds: Option<u32>,
    ) -> Result<(Session, Target)> {
        let gone =
            || invalid(format!("the session {id} has expired with all that it had not committed; start another"));
        let busy = || invalid(format!("the session {id} is running a statement; wait for its end"));
        let kept = self.kept(id).await?.ok_or_else(gone)?;
        let last = kept.previous.filter(|_| kept.last == next).unwrap_or(kept.last);
        let ended = self.executor.outcome(last, Duration::ZERO).await?.ok_or_else(busy)?;
        if kept.end(&ended) <= Utc::now() {
            return Err(gone());
        }
        let session = self.executor.session_after_statement(last, &ended).await?;
        let keep_alive_seconds = keep_alive_seconds.unwrap_or(kept.keep_alive_seconds);
        let continued = Kept { last: next, previous: Some(last), keep_alive_seconds, ..kept };
        let mut is_taken = false;
        let claim = |stored: Option<bytes::Bytes>| {
            let stored: Kept = serde_json::from_slice(&stored.unwrap_or_default()).map_err(Error::internal)?;
            is_taken = ![last, next].contains(&stored.last);
            Ok((stored.last == last).then(|| json!(continued).to_string().into()))
        };
        self.api.warehouse.store().update(&key(id), claim).await?;
        if is_taken { Err(busy()) } else { Ok((session, continued.target)) }
    }

    pub(super) async fn list_sessions(&mut self, listing: Listing) -> Result<Value> {
        let (sessions, next) = self.list(Kind::Session, &listing).await?;
        Ok(json!({"Sessions": sessions, "NextToken": next}))
    }

    pub(super) async fn listed_session(&mut self, id: RunId, listing: &Listing) -> Result<Option<Value>> {
        let is_wanted = |kept: &Kept| kept.target.matches(&listing.target) && listing.session_id.unwrap_or(id) == id;
        let Some(kept) = self.kept(id).await?.filter(is_wanted) else { return Ok(None) };
        let ended = self.executor.outcome(kept.last, Duration::ZERO).await?;
        let end = ended.as_ref().map(|ended| kept.end(ended));
        let status = end.map_or("BUSY", |end| if end <= Utc::now() { "CLOSED" } else { "AVAILABLE" });
        let is_listed = match &listing.status {
            Some(wanted) => wanted == status,
            None => status != "CLOSED" || listing.session_id.is_some(),
        };
        Ok(is_listed.then(|| {
            kept.target.beside(json!({
                "SessionId": id,
                "Status": status,
                "CreatedAt": seconds(kept.created),
                "UpdatedAt": ended.as_ref().map(|ended| seconds(ended.time)),
                "SessionAliveSeconds": kept.keep_alive_seconds,
                "SessionTtl": end.map(seconds),
                "CurrentStatementId": ended.is_none().then_some(kept.last),
            }))
        }))
    }

    async fn kept(&self, id: RunId) -> Result<Option<Kept>> {
        Ok(self.read::<Kept>(&key(id)).await?.filter(|kept| kept.owner == self.caller.id))
    }
}

impl Kept {
    fn end(&self, last: &Ended) -> DateTime<Utc> {
        (last.time + TimeDelta::seconds(self.keep_alive_seconds.into())).min(self.created + LONGEST_LIFE)
    }
}

fn key(id: RunId) -> String {
    format!("work/{id}/session.json")
}
