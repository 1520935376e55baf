//! `/v1/tables/NAME/events`.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::rejection::{BytesRejection, PathRejection};
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::{Extension, Json};
use bytes::Bytes;
use mayfly_catalog::{Error, SqlState};
use mayfly_warehouse::{Posted, Session};

use crate::{Api, Refusal};

const MAX_KEY_BYTES: usize = 256;
/// API Gateway gives up after 29 seconds.
const TIMEOUT_MS: &str = "25000";

pub(crate) async fn post(
    State(api): State<Arc<Api>>,
    Extension(mut session): Extension<Session>,
    table: Result<Path<String>, PathRejection>,
    headers: HeaderMap,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<Posted>, Refusal> {
    let (Path(table), body) = (table.map_err(|_| Refusal::bad_request("the table's name is not UTF-8".into()))?, body?);
    let key = headers
        .get("idempotency-key")
        .and_then(|key| key.to_str().ok())
        .filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len()));
    let missing =
        || format!("send an Idempotency-Key of up to {MAX_KEY_BYTES} ASCII characters, which is new for each batch");
    let key = key.ok_or_else(|| Refusal::bad_request(missing()))?.to_owned();
    session.set("statement_timeout", TIMEOUT_MS)?;
    // A task has the stack that a statement needs, and goes on if the client goes.
    let posting = tokio::spawn(async move {
        let posted = api.warehouse.post_events(&mut session, &table, (&key, &body), api.settings.is_lasting).await;
        api.flush(Duration::ZERO).await;
        posted
    });
    posting.await.map_err(Error::internal)?.map(Json).map_err(refusal)
}

fn refusal(error: Error) -> Refusal {
    let status = match error.state.to_string().get(..2) {
        _ if [SqlState::UNDEFINED_TABLE, SqlState::INVALID_SCHEMA_NAME].contains(&error.state) => StatusCode::NOT_FOUND,
        _ if error.state == SqlState::INSUFFICIENT_PRIVILEGE => StatusCode::FORBIDDEN,
        _ if error.state == SqlState::CONFIGURATION_LIMIT_EXCEEDED => StatusCode::TOO_MANY_REQUESTS,
        Some("0A" | "22" | "23" | "25" | "42") => StatusCode::BAD_REQUEST,
        Some("40" | "53" | "57") => StatusCode::SERVICE_UNAVAILABLE,
        _ => return error.into(),
    };
    Refusal::new(status, error.state, error.message)
}
