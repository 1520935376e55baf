//! ExecuteStatement and BatchExecuteStatement.

use chrono::Utc;
use mayfly_catalog::Error;
use mayfly_warehouse::execution::{Manner, RunId};
use serde::Deserialize;
use serde_json::{Value, json};

use super::fault::Result;
use super::index::Kind;
use super::request::{Asked, Mode, Request};
use super::{Call, joined, patience, script};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Execute {
    client_token: Option<String>,
    session_id: Option<RunId>,
    session_keep_alive_seconds: Option<u32>,
    wait_time_seconds: Option<u64>,
    #[serde(default)]
    with_event: bool,
    #[serde(flatten)]
    asked: Asked,
}

impl Call<'_> {
    pub(super) async fn execute(&mut self, input: Execute) -> Result<Value> {
        // So a request that is sent again has the same id, and does not run again.
        let id = input.client_token.as_ref().map_or_else(RunId::random, |token| self.id_of(&format!("token {token}")));
        let wait = input.wait_time_seconds;
        let request = match self.request(id).await? {
            Some(request) => request,
            None => self.start(id, input).await?,
        };
        let state = match wait {
            Some(_) => self.progress(&request, patience(wait)).await?.summary(),
            None => json!({"Status": "STARTED"}),
        };
        Ok(joined(request.heading(), json!({"Status": state["Status"], "HasResultSet": state["HasResultSet"]})))
    }

    async fn start(&mut self, id: RunId, input: Execute) -> Result<Request> {
        let Execute { session_id, session_keep_alive_seconds: keep_alive, mut asked, .. } = input;
        if input.with_event {
            return Err(Error::unsupported("WithEvent").into());
        }
        let statements = script::statements(&asked)?;
        let (session_id, session) = match session_id {
            Some(session_id) => {
                let (session, target) = self.continue_session(session_id, id, keep_alive).await?;
                asked.target = target;
                (Some(session_id), session)
            }
            None => {
                let session = self.session(&asked.target).await?;
                (self.keep_session(id, keep_alive, &asked.target).await?, session)
            }
        };
        let passes_failures = asked.sqls.is_some() && asked.execution_mode == Some(Mode::AutoCommit);
        let is_atomic = statements.len() > 1 && !passes_failures && session.transaction().is_none();
        let (sql, positions) = script::join(&statements, is_atomic);
        let manner = Manner { closes_session: session_id.is_none(), passes_failures, is_atomic, ..Manner::default() };
        let (owner, created) = (self.caller.id, Utc::now());
        self.executor.start(id, sql, &session, manner, self.api.scheduler.as_ref()).await?;
        asked.hide_secrets(&statements);
        let request = Request { id, owner, created, session: session_id, positions, asked };
        if self.api.warehouse.store().create(&Request::key(id), json!(request).to_string().into()).await? {
            self.list_under(Kind::Statement, id, created).await?;
        }
        Ok(request)
    }
}
