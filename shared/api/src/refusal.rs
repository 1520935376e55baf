//! The answer to a request that could not be served. A statement that ran and failed is not one of these.

use axum::Json;
use axum::extract::rejection::{BytesRejection, PathRejection, QueryRejection};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use mayfly_catalog::{Error, SqlState};
use mayfly_warehouse::execution::RunId;
use serde::{Deserialize, Serialize};

use crate::BODY_BYTES;

#[derive(Debug, Serialize, Deserialize)]
pub struct Refusal {
    #[serde(skip)]
    status: StatusCode,
    pub error: Error,
    /// The request that has used the session's token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) id: Option<RunId>,
}

impl Refusal {
    pub(crate) fn new(status: StatusCode, state: SqlState, message: impl Into<String>) -> Self {
        Self { status, error: Error::new(state, message), id: None }
    }

    pub(crate) fn bad_request(message: String) -> Self {
        Error::new(SqlState::INVALID_PARAMETER_VALUE, message).into()
    }

    pub fn too_large() -> Self {
        let message = format!("a request may hold {} MB; load large data with COPY", BODY_BYTES >> 20);
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, SqlState::PROGRAM_LIMIT_EXCEEDED, message)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        if self.status.is_server_error() {
            tracing::error!(error = %self.error, "a request failed");
        }
        (self.status, Json(self)).into_response()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.state {
            SqlState::INVALID_AUTHORIZATION_SPECIFICATION | SqlState::INVALID_PASSWORD => StatusCode::UNAUTHORIZED,
            SqlState::INSUFFICIENT_PRIVILEGE => StatusCode::FORBIDDEN,
            SqlState::UNDEFINED_OBJECT => StatusCode::NOT_FOUND,
            SqlState::OBJECT_IN_USE => StatusCode::CONFLICT,
            SqlState::CONNECTION_DOES_NOT_EXIST
            | SqlState::INVALID_PARAMETER_VALUE
            | SqlState::PROGRAM_LIMIT_EXCEEDED
            | SqlState::SYNTAX_ERROR => StatusCode::BAD_REQUEST,
            _ if error.is_transient() => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self { status, error, id: None }
    }
}

impl From<BytesRejection> for Refusal {
    fn from(rejection: BytesRejection) -> Self {
        match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => Self::too_large(),
            _ => Self::bad_request(rejection.body_text()),
        }
    }
}

impl From<PathRejection> for Refusal {
    fn from(_: PathRejection) -> Self {
        Self::bad_request("that is not a statement's id; use the \"id\" of an answer".into())
    }
}

impl From<QueryRejection> for Refusal {
    fn from(_: QueryRejection) -> Self {
        Self::bad_request("the only parameter is \"page\", which takes the \"next\" of an answer".into())
    }
}
