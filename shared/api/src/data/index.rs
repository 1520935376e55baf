//! Finding a user's statements and sessions of the last day.

use bytes::Bytes;
use chrono::{DateTime, TimeDelta, Utc};
use mayfly_warehouse::execution::RunId;
use serde::Deserialize;
use serde_json::{Value, json};

use super::fault::Result;
use super::{Call, Target, page_size};

const MOST_RESULTS: usize = 100;
/// A filter that few match ends a page early, with a token.
const LOOKS_PER_PAGE: usize = 1000;

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Statement,
    Session,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Listing {
    pub status: Option<String>,
    pub statement_name: Option<String>,
    pub session_id: Option<RunId>,
    max_results: Option<usize>,
    next_token: Option<String>,
    #[serde(flatten)]
    pub target: Target,
}

impl Call<'_> {
    /// An id that follows from the caller and `purpose`.
    pub(super) fn id_of(&self, purpose: &str) -> RunId {
        RunId::derived(&format!("{} {purpose}", self.caller.id))
    }

    pub(super) async fn list_under(&self, kind: Kind, id: RunId, time: DateTime<Utc>) -> Result<()> {
        let key = format!("{}{:020}_{id}", self.folder(kind, time), time.timestamp_micros());
        Ok(self.api.warehouse.store().put_scratch(&key, Bytes::new()).await?)
    }

    /// A page of those that the listing asks for, newest first, and the token of the next.
    pub(super) async fn list(&mut self, kind: Kind, listing: &Listing) -> Result<(Vec<Value>, Option<String>)> {
        let mut names = Vec::new();
        for day in [Utc::now() - TimeDelta::days(1), Utc::now()] {
            let objects = self.api.warehouse.store().list(&self.folder(kind, day)).await?;
            names.extend(objects.iter().filter_map(|object| object.location.filename().map(str::to_owned)));
        }
        names.retain(|name| listing.next_token.as_ref().is_none_or(|next| name <= next));
        let (mut found, size) = (Vec::new(), page_size(listing.max_results, MOST_RESULTS));
        for (looks, name) in names.into_iter().rev().enumerate() {
            if found.len() == size || looks == LOOKS_PER_PAGE {
                return Ok((found, Some(name)));
            }
            let Ok(id) = RunId::deserialize(json!(name.rsplit('_').next())) else { continue };
            found.extend(match kind {
                Kind::Statement => self.listed_statement(id, listing).await?,
                Kind::Session => self.listed_session(id, listing).await?,
            });
        }
        Ok((found, None))
    }

    /// Upkeep deletes it a day after its day.
    fn folder(&self, kind: Kind, time: DateTime<Utc>) -> String {
        format!("work/{}/", self.id_of(&format!("{kind:?} {}", time.date_naive())))
    }
}
