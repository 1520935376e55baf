//! The HTTP API, as a router that any server can mount. docs/http-api.md and docs/data-api.md describe it.

mod access;
mod console;
mod data;
mod events;
mod refusal;
mod sign_in;
mod state_machine;
mod statements;
mod token;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware;
use axum::response::{Redirect, Response};
use axum::routing::{get, post};
use mayfly_catalog::SqlState;
use mayfly_warehouse::Warehouse;
use mayfly_warehouse::execution::{Scheduler, Settings};

pub use access::{Access, peer};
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
    /// [`Invocation`](mayfly_warehouse::execution::Invocation) in the request's extensions. Likewise the [`peer`].
    pub fn router(self) -> Router {
        let api = Arc::new(self);
        let hint = "use POST /v1/statements, GET or DELETE /v1/statements/ID, or POST /v1/tables/NAME/events";
        let no_route = move |status| async move { Refusal::new(status, SqlState::PROTOCOL_VIOLATION, hint) };
        let own = Router::new()
            .route("/v1/statements", post(statements::submit))
            .route("/v1/statements/{id}", get(statements::read).delete(statements::cancel))
            .route("/v1/tables/{name}/events", post(events::post))
            .fallback(move || no_route(StatusCode::NOT_FOUND))
            .method_not_allowed_fallback(move || no_route(StatusCode::METHOD_NOT_ALLOWED))
            .layer(DefaultBodyLimit::max(BODY_BYTES))
            .layer(middleware::from_fn_with_state(api.clone(), access::authorize));
        let sign_in = post(sign_in::sign_in).layer(DefaultBodyLimit::max(sign_in::BODY_BYTES));
        let mut all = own.route("/v1/sign-in", sign_in).merge(console::routes());
        if matches!(api.access, Access::Keys) {
            all = all.route("/", post(data::serve).get(async || Redirect::to("console")));
        }
        all.layer(middleware::map_response(forbid_caching_and_sniffing)).with_state(api)
    }

    /// A function may be frozen after any answer. A server stores its journal by itself.
    async fn flush(&self, age: Duration) {
        if !self.settings.is_lasting {
            self.warehouse.flush_journal(age).await;
        }
    }
}

async fn forbid_caching_and_sniffing(mut response: Response) -> Response {
    response.headers_mut().entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
