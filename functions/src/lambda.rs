//! A leader's calls of its workers.

use async_trait::async_trait;
use mayfly_catalog::{Authority, aws};
use mayfly_warehouse::execution::{Done, Fault, Functions, Task, WORK_FUNCTIONS};
use serde::Deserialize;
use serde_json::{Value, json};

/// The ARNs of the work functions' versions, from the state machine's definition.
#[derive(Deserialize)]
pub struct Versions([String; WORK_FUNCTIONS]);

#[async_trait]
impl Functions for Versions {
    async fn invoke(&self, function: usize, task: Task) -> Result<Done, Fault> {
        let unanswered = |detail| Fault { name: "Lambda.SdkClientException".into(), detail };
        let reply = aws::invoke(&self.0[function], &Authority::default(), json!(task).to_string().into_bytes()).await;
        let reply = reply.map_err(|error| unanswered(error.message))?;
        let name = match reply.status {
            200 if !reply.is_function_error => {
                return serde_json::from_slice(&reply.body).map_err(|cause| unanswered(cause.to_string()));
            }
            200 => {
                let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
                body["errorType"].as_str().unwrap_or("Lambda.Unknown").to_owned()
            }
            429 => Fault::THROTTLED.to_owned(),
            status => format!("Lambda answered {status}"),
        };
        Err(Fault { name, detail: reply.complaint() })
    }
}
