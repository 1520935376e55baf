//! Who is calling `/v1`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::header;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use mayfly_catalog::{Error, Result, SqlState};
use mayfly_warehouse::Session;

use crate::{Api, Refusal, TokenHash};

/// Strangers must not make a function write at each request. Its log has every refusal at once.
pub(crate) const REFUSALS_AGE: Duration = Duration::from_secs(10);

pub(crate) type Peer = ConnectInfo<SocketAddr>;

/// The extension that says where a request comes from.
pub fn peer(address: SocketAddr) -> Peer {
    ConnectInfo(address)
}

/// Users' tokens, and the secrets of their access keys, are taken by both.
pub enum Access {
    /// A stack has a token of its own, which acts as `admin`.
    Token(TokenHash),
    /// A server has none. It also serves the Data API, for which users' access keys sign.
    Keys,
}

/// Comes before everything else, the reading of the body included. It gives the request its caller's new session.
pub(crate) async fn authorize(State(api): State<Arc<Api>>, mut request: Request, next: Next) -> Response {
    let credentials =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).unwrap_or_default().1;
    let peer = request.extensions().get::<Peer>().map(|peer| peer.0);
    match session_of(&api, token.trim()).await {
        Ok(session) => {
            request.extensions_mut().insert(session);
            next.run(request).await
        }
        Err(error @ Error { state: SqlState::INVALID_AUTHORIZATION_SPECIFICATION, .. }) => {
            if !token.is_empty() {
                api.warehouse.note_refusal("", peer, "token").await;
                api.flush(REFUSALS_AGE).await;
            }
            ([(header::WWW_AUTHENTICATE, "Bearer")], Refusal::from(error)).into_response()
        }
        Err(error) => Refusal::from(error).into_response(),
    }
}

async fn session_of(api: &Api, token: &str) -> Result<Session> {
    if matches!(&api.access, Access::Token(hash) if hash.matches(token)) {
        return Ok(Session::default());
    } else if let Some(user) = api.warehouse.bearer(token).await? {
        return Session::of_user(&user);
    }
    let message = "the token is missing, wrong or expired; send \"Authorization: Bearer TOKEN\"";
    Err(Error::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message))
}
