//! Errors, under the names that the AWS SDKs turn into exceptions.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use mayfly_catalog::{Error, SqlState};

use super::CONTENT_TYPE;

pub(super) type Result<T> = std::result::Result<T, Fault>;

const INTERNAL: &str = "InternalServerException";

pub(super) struct Fault {
    name: &'static str,
    message: String,
}

impl Fault {
    pub fn new(name: &'static str, message: impl Into<String>) -> Self {
        Self { name, message: message.into() }
    }
}

pub(super) fn invalid(message: impl Into<String>) -> Fault {
    Fault::new("ValidationException", message)
}

pub(super) fn not_found(message: impl Into<String>) -> Fault {
    Fault::new("ResourceNotFoundException", message)
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let name = match error.state {
            SqlState::INVALID_AUTHORIZATION_SPECIFICATION => "AccessDeniedException",
            SqlState::UNDEFINED_OBJECT => "ResourceNotFoundException",
            SqlState::IO_ERROR | SqlState::INTERNAL_ERROR | SqlState::DATA_CORRUPTED | SqlState::DISK_FULL => INTERNAL,
            _ => "ValidationException",
        };
        Self::new(name, error.message)
    }
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let status = if self.name == INTERNAL {
            tracing::error!(error = self.message, "a request failed");
            StatusCode::INTERNAL_SERVER_ERROR
        } else {
            StatusCode::BAD_REQUEST
        };
        (status, CONTENT_TYPE, serde_json::json!({"__type": self.name, "Message": self.message}).to_string())
            .into_response()
    }
}
