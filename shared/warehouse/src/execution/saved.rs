//! A session between two statements of a run, or between two runs.

use std::time::Duration;

use mayfly_catalog::{Error, Result, Span, decode, encode};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::run::Run;
use crate::journal::Payer;
use crate::{Session, TransactionStatus};

/// A session grows with every file that its transaction or its temporary tables have. Past this size it gets an object
/// of its own, since an answer reads many records and needs none of their sessions.
const INLINE_BYTES: usize = 4 << 10;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Saved {
    pub transaction: Option<TransactionStatus>,
    /// It has a transaction or temporary tables, so only one request may continue it.
    pub is_exclusive: bool,
    #[serde(default)]
    pub statement_timeout: Option<Duration>,
    #[serde(default)]
    pub payer: Payer,
    content: Content,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Content {
    /// No statement has changed it yet.
    #[default]
    New,
    Hex(String),
    Object {
        key: String,
        span: Span,
    },
}

impl Saved {
    pub fn is_new(&self) -> bool {
        matches!(self.content, Content::New)
    }

    pub async fn load(&self, run: &Run) -> Result<Session> {
        match &self.content {
            Content::New => Ok(Session::default()),
            Content::Hex(text) => decode(&hex::decode(text).map_err(Error::internal)?),
            Content::Object { key, span } => decode(&run.store.read(key, *span).await?),
        }
    }

    /// Takes the value `session`, which will last as long as the other objects of `run`.
    pub async fn replace(&mut self, run: &Run, session: &Session) -> Result<()> {
        if self.is_new() && *session == Session::default() {
            return Ok(());
        }
        let (bytes, folder) = (encode(session)?, run.key("sessions/"));
        let span = Span::of(0, &bytes);
        match &self.content {
            _ if bytes.len() <= INLINE_BYTES => self.content = Content::Hex(hex::encode(bytes)),
            Content::Object { key, span: stored } if *stored == span && key.starts_with(&folder) => {}
            _ => {
                let key = format!("{folder}{}", Uuid::new_v4().simple());
                run.store.add_scratch(&key, bytes).await?;
                self.content = Content::Object { key, span };
            }
        }
        (self.statement_timeout, self.payer) = (session.statement_timeout(), Payer::of(session, 0));
        (self.transaction, self.is_exclusive) = (session.transaction(), !session.has_only_settings());
        Ok(())
    }
}
