//! ExecuteStatement and BatchExecuteStatement.

use std::collections::{BTreeSet, HashMap};

use chrono::Utc;
use mayfly_catalog::Error;
use mayfly_dialect::with_named_parameters;
use mayfly_warehouse::execution::{Manner, RunId};
use mayfly_warehouse::split_script;
use serde::Deserialize;
use serde_json::{Value, json};

use super::fault::{Result, invalid};
use super::index::Kind;
use super::request::{Asked, Mode, Request};
use super::{Call, joined, patience};

const STATEMENTS_PER_BATCH: usize = 40;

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
        let mut sql = script(&asked)?;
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
        let is_atomic = asked.sqls.is_some() && !passes_failures && session.transaction().is_none();
        if is_atomic {
            sql = format!("BEGIN;\n{sql}COMMIT");
        }
        let manner = Manner { closes_session: session_id.is_none(), passes_failures, is_atomic };
        let (owner, created) = (self.caller.id, Utc::now());
        self.executor.start(id, sql, &session, manner, self.api.scheduler.as_ref()).await?;
        let request = Request { id, owner, created, session: session_id, first_position: is_atomic.into(), asked };
        self.api.warehouse.store().put_scratch(&Request::key(id), json!(request).to_string().into()).await?;
        self.list_under(Kind::Statement, id, created).await?;
        Ok(request)
    }
}

/// The SQL with its parameters' values. Each statement of a batch ends in a semicolon.
fn script(asked: &Asked) -> Result<String> {
    let parameters = asked.parameters.as_deref().unwrap_or_default();
    let values: HashMap<_, _> = parameters.iter().map(|it| (it.name.as_str(), it.value.as_str())).collect();
    if values.len() < parameters.len() {
        return Err(invalid("two parameters have the same name"));
    }
    let mut used = BTreeSet::new();
    let mut fill = |sql: &str| with_named_parameters(sql, |name| values.get(name).copied(), &mut used);
    let script = match (&asked.sql, &asked.sqls) {
        (Some(sql), None) if !split_script(sql)?.is_empty() => fill(sql)?,
        (None, Some(batch)) if (1..=STATEMENTS_PER_BATCH).contains(&batch.len()) => {
            let mut script = String::new();
            for (index, sql) in batch.iter().enumerate() {
                // An open quote or comment would take in the statements after it.
                let ended = fill(sql)? + "\n;\n";
                if split_script(&ended)?.len() != 1 || !mayfly_warehouse::is_complete(&ended) {
                    return Err(invalid(format!("item {} of Sqls is not one whole statement", index + 1)));
                }
                script.push_str(&ended);
            }
            script
        }
        _ => return Err(invalid(format!("give a statement in Sql, or 1 to {STATEMENTS_PER_BATCH} in Sqls"))),
    };
    match parameters.iter().find(|parameter| !used.contains(&parameter.name)) {
        Some(unused) => Err(invalid(format!("the SQL does not use the parameter :{:.100}", unused.name))),
        None => Ok(script),
    }
}
