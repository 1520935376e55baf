//! The HTTP API, as a router that any server can mount. docs/http-api.md and docs/data-api.md describe it.

mod access;
mod data;
mod refusal;
mod state_machine;
mod statements;
mod token;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware;
use axum::response::Response;
use axum::routing::{get, post};
use mayfly_catalog::SqlState;
use mayfly_warehouse::Warehouse;
use mayfly_warehouse::execution::{Scheduler, Settings};

pub use access::Access;
pub use refusal::Refusal;
pub use state_machine::StateMachine;
pub use statements::Submission;
pub use token::{TokenHash, new_token};

/// Leaves room within Lambda's 6 MB for the event that wraps the body.
pub const BODY_BYTES: usize = 4 << 20;

pub struct Api {
    pub warehouse: Warehouse,
    pub settings: Settings,
    pub access: Access,
    pub scheduler: Arc<dyn Scheduler>,
}

impl Api {
    /// A server that knows when a request's billed time began, and when it must end, puts an
    /// [`Invocation`](mayfly_warehouse::execution::Invocation) in the request's extensions.
    pub fn router(self) -> Router {
        let api = Arc::new(self);
        let hint = "use POST /v1/statements, or GET or DELETE /v1/statements/ID";
        let no_route = move |status| async move { Refusal::new(status, SqlState::PROTOCOL_VIOLATION, hint) };
        let own = Router::new()
            .route("/v1/statements", post(statements::submit))
            .route("/v1/statements/{id}", get(statements::read).delete(statements::cancel))
            .fallback(move || no_route(StatusCode::NOT_FOUND))
            .method_not_allowed_fallback(move || no_route(StatusCode::METHOD_NOT_ALLOWED))
            .layer(DefaultBodyLimit::max(BODY_BYTES))
            .layer(middleware::from_fn_with_state(api.clone(), access::authorize));
        let all = if matches!(api.access, Access::Keys) { own.route("/", post(data::serve)) } else { own };
        all.layer(middleware::map_response(forbid_caching)).with_state(api)
    }
}

async fn forbid_caching(mut response: Response) -> Response {
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
