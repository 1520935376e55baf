//! A leader's calls of its workers.
//!
//! Invoke is one signed POST. Lambda's SDK would add more to the package than all that it is needed for here.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use lambda_runtime::Error;
use mayfly_warehouse::execution::{Done, Fault, Functions, Task, WORK_FUNCTIONS};
use reqwest::{Client, Response, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::sandbox::setting;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A call's connection is silent for as long as its task runs.
const KEEPALIVE: Duration = Duration::from_secs(30);
/// Connections do not outlast a sandbox's sleep.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// The ARNs of the work functions' versions, from the state machine's definition.
#[derive(Deserialize)]
pub struct Versions([String; WORK_FUNCTIONS]);

#[async_trait]
impl Functions for Versions {
    async fn invoke(&self, function: usize, task: Task) -> Result<Done, Fault> {
        let unanswered = |cause: Error| {
            let root = std::iter::successors(Some(&*cause as &dyn std::error::Error), |error| error.source()).last();
            Fault { name: "Lambda.SdkClientException".into(), detail: root.unwrap_or(&*cause).to_string() }
        };
        let response = post(&self.0[function], &task).await.map_err(unanswered)?;
        let (status, headers) = (response.status(), response.headers().clone());
        let body = response.bytes().await.map_err(|cause| unanswered(cause.into()))?;
        if status == StatusCode::OK && !headers.contains_key("x-amz-function-error") {
            return serde_json::from_slice(&body).map_err(|cause| unanswered(cause.into()));
        }
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let name = match status {
            StatusCode::OK => body["errorType"].as_str().unwrap_or("Lambda.Unknown").to_owned(),
            StatusCode::TOO_MANY_REQUESTS => Fault::THROTTLED.to_owned(),
            _ => format!("Lambda answered {status}"),
        };
        let detail = ["errorMessage", "message", "Message"].into_iter().find_map(|field| body[field].as_str());
        Err(Fault { name, detail: detail.unwrap_or_default().to_owned() })
    }
}

async fn post(version: &str, task: &Task) -> Result<Response, Error> {
    let config = mayfly_catalog::aws::config().await;
    let endpoint = config.endpoint_url().map_or_else(|| setting("MAYFLY_LAMBDA_URL"), |url| Ok(url.to_owned()))?;
    let (endpoint, function) = (endpoint.trim_end_matches('/'), version.replace(':', "%3A"));
    let (url, body) = (format!("{endpoint}/2015-03-31/functions/{function}/invocations"), serde_json::to_vec(task)?);

    let identity = config.credentials_provider().ok_or("there are no credentials")?.provide_credentials().await?.into();
    let region = config.region().ok_or("there is no region")?;
    let signer = SigningParams::builder().identity(&identity).region(region.as_ref()).name("lambda");
    let signer = signer.time(SystemTime::now()).settings(SigningSettings::default()).build()?.into();
    let signed = sign(SignableRequest::new("POST", &url, std::iter::empty(), SignableBody::Bytes(&body))?, &signer)?;

    let request = client().await?.post(&url);
    let request = signed.output().headers().fold(request, |request, (name, value)| request.header(name, value));
    Ok(request.body(body).send().await?)
}

/// Most sandboxes never lead a group, and so never make one.
async fn client() -> reqwest::Result<&'static Client> {
    static CLIENT: OnceCell<Client> = OnceCell::const_new();
    // HTTP/2 would queue the calls that exceed one connection's streams.
    let builder = || Client::builder().http1_only().connect_timeout(CONNECT_TIMEOUT).tcp_keepalive(KEEPALIVE);
    CLIENT.get_or_try_init(async || builder().pool_idle_timeout(IDLE_TIMEOUT).build()).await
}
