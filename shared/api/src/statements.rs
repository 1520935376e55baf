//! `/v1/statements`.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::rejection::{BytesRejection, PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use bytes::Bytes;
use mayfly_catalog::SqlState;
use mayfly_warehouse::Session;
use mayfly_warehouse::execution::{Answer, Executor, Invocation, PageId, RunId};
use serde::{Deserialize, Serialize};

use crate::{Api, Refusal};

/// The body of a POST.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    pub sql: String,
    pub session: Option<RunId>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Reading {
    #[serde(default)]
    page: PageId,
}

/// The body is read as JSON whatever its content type says, so that `curl -d` works.
pub(crate) async fn submit(
    State(api): State<Arc<Api>>,
    invocation: Option<Extension<Invocation>>,
    Extension(new): Extension<Session>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<Answer>, Refusal> {
    let malformed = |cause| format!(r#"the body must be {{"sql": "SELECT ..."}}: {:.200}"#, format!("{cause}"));
    let Submission { sql, session } =
        serde_json::from_slice(&body?).map_err(|cause| Refusal::bad_request(malformed(cause)))?;
    let answer = executor(&api, invocation).submit(sql, session, new, api.scheduler.as_ref()).await;
    answer.map(Json).map_err(|error| {
        let mut refusal = Refusal::from(error);
        refusal.id = session.filter(|_| refusal.error.state == SqlState::OBJECT_IN_USE).map(RunId::successor);
        refusal
    })
}

pub(crate) async fn read(
    State(api): State<Arc<Api>>,
    invocation: Option<Extension<Invocation>>,
    Extension(caller): Extension<Session>,
    id: Result<Path<RunId>, PathRejection>,
    reading: Result<Query<Reading>, QueryRejection>,
) -> Result<Json<Answer>, Refusal> {
    let Path(id) = id?;
    Ok(Json(executor_of(&api, invocation, id, &caller).await?.read(id, reading?.page).await?))
}

pub(crate) async fn cancel(
    State(api): State<Arc<Api>>,
    invocation: Option<Extension<Invocation>>,
    Extension(caller): Extension<Session>,
    id: Result<Path<RunId>, PathRejection>,
) -> Result<Json<Answer>, Refusal> {
    let Path(id) = id?;
    Ok(Json(executor_of(&api, invocation, id, &caller).await?.cancel(id).await?))
}

/// For a run that exists, and is the caller's.
async fn executor_of(
    api: &Api,
    invocation: Option<Extension<Invocation>>,
    id: RunId,
    caller: &Session,
) -> Result<Executor, Refusal> {
    let mut executor = executor(api, invocation);
    executor.check_owner(id, caller).await?;
    Ok(executor)
}

fn executor(api: &Api, invocation: Option<Extension<Invocation>>) -> Executor {
    let unhurried = || Invocation::lasting(api.settings.handover + Duration::from_secs(1));
    Executor::new(&api.warehouse, &api.settings, invocation.map_or_else(unhurried, |given| given.0))
}
