//! `POST /v1/sign-in`.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::extract::rejection::BytesRejection;
use axum::{Extension, Json};
use bytes::Bytes;
use mayfly_catalog::SqlState;
use mayfly_warehouse::SignedIn;
use serde::Deserialize;

use crate::access::{Peer, REFUSALS_AGE};
use crate::{Api, Refusal};

/// Far more than a name and a password take. Anybody may send it.
pub(crate) const BODY_BYTES: usize = 16 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Login {
    user: String,
    password: String,
}

pub(crate) async fn sign_in(
    State(api): State<Arc<Api>>,
    peer: Option<Extension<Peer>>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<SignedIn>, Refusal> {
    // The parser's message could quote the password.
    let malformed = || Refusal::bad_request(r#"the body must be {"user": "...", "password": "..."}"#.into());
    let Login { user, password } = body.ok().and_then(|it| serde_json::from_slice(&it).ok()).ok_or_else(malformed)?;
    let signed_in = api.warehouse.sign_in(&user, &password, peer.map(|peer| peer.0.0)).await;
    let is_throttled = signed_in.as_ref().is_err_and(|error| error.state != SqlState::INVALID_PASSWORD);
    api.flush(if is_throttled { REFUSALS_AGE } else { Duration::ZERO }).await;
    Ok(Json(signed_in?))
}
