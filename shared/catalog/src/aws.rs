//! The process's AWS settings, from the standard places, and signed calls with them.
//!
//! A call of Lambda or Secrets Manager is one POST. Their SDKs would add more to the functions' package than it has room for.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials as Keys;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use bytes::Bytes;
use futures::FutureExt;
use parking_lot::Mutex;
use reqwest::Client;
use tokio::sync::OnceCell;

use crate::{Authority, Credentials, Error, Result, SqlState, root_cause};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A call's connection is silent for as long as its function runs.
const KEEPALIVE: Duration = Duration::from_secs(30);
/// Connections do not outlast a sandbox's sleep.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const KEYS_LIFE: Duration = Duration::from_secs(300);

pub struct Reply {
    pub status: u16,
    /// Lambda ran the function, which failed.
    pub is_function_error: bool,
    pub body: Bytes,
}

/// Loaded on first use, so a warehouse on a folder never looks for any of it.
pub async fn config() -> SdkConfig {
    static CONFIG: OnceCell<SdkConfig> = OnceCell::const_new();
    CONFIG.get_or_init(|| load().boxed()).await.clone()
}

async fn load() -> SdkConfig {
    let client = aws_smithy_http_client::Builder::new().tls_provider(Provider::Rustls(CryptoMode::Ring)).build_https();
    let config = aws_config::defaults(BehaviorVersion::latest()).http_client(client).load().await;
    let region = config.region().cloned().unwrap_or(Region::from_static("us-east-1"));
    config.into_builder().region(region).build()
}

/// `function` is a name or an ARN.
pub async fn invoke(function: &str, authority: &Authority, payload: Vec<u8>) -> Result<Reply> {
    let path = format!("/2015-03-31/functions/{}/invocations", function.replace(':', "%3A"));
    post(("lambda", function, &path), authority, &[], payload).await
}

/// The text of a secret in Secrets Manager.
pub async fn secret(arn: &str, authority: &Authority) -> Result<String> {
    let headers = [("content-type", "application/x-amz-json-1.1"), ("x-amz-target", "secretsmanager.GetSecretValue")];
    let body = serde_json::json!({"SecretId": arn}).to_string().into_bytes();
    let reply = post(("secretsmanager", arn, "/"), authority, &headers, body).await?;
    let answer: serde_json::Value = serde_json::from_slice(&reply.body).unwrap_or_default();
    answer["SecretString"].as_str().map(str::to_owned).ok_or_else(|| {
        let cause = if reply.status == 200 { "it is not text".into() } else { reply.complaint() };
        let message =
            format!("cannot read the secret {arn} ({cause}); on a stack, name it in `mayfly deploy --secrets`");
        Error::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message)
    })
}

impl Reply {
    /// What a failure's body says.
    pub fn complaint(&self) -> String {
        let body: serde_json::Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let said = ["errorMessage", "message", "Message"].into_iter().find_map(|field| body[field].as_str());
        said.map_or_else(|| format!("HTTP status {}", self.status), str::to_owned)
    }
}

/// It goes to the region that `resource` names, if that is an ARN.
async fn post(
    (service, resource, path): (&str, &str, &str),
    authority: &Authority,
    headers: &[(&str, &str)],
    body: Vec<u8>,
) -> Result<Reply> {
    let config = config().boxed().await;
    let named = resource.strip_prefix("arn:").and_then(|rest| rest.split(':').nth(2)).or(authority.region.as_deref());
    let region = named.or(config.region().map(Region::as_ref)).unwrap_or_default();
    if !region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("\"{region:.40}\" is no AWS region")));
    }
    let url = match config.endpoint_url() {
        Some(endpoint) => format!("{}{path}", endpoint.trim_end_matches('/')),
        None => format!(
            "https://{service}.{region}.amazonaws.com{}{path}",
            if region.starts_with("cn-") { ".cn" } else { "" }
        ),
    };

    let identity = keys(&authority.credentials, &config).boxed().await?.into();
    let signer = SigningParams::builder().identity(&identity).region(region).name(service).time(SystemTime::now());
    let signer = signer.settings(SigningSettings::default()).build().map_err(Error::internal)?.into();
    let signable = SignableRequest::new("POST", &url, headers.iter().copied(), SignableBody::Bytes(&body));
    let (signed, _) = signable.and_then(|it| sign(it, &signer)).map_err(Error::internal)?.into_parts();

    let send = async {
        let headers = headers.iter().copied().chain(signed.headers());
        let request = headers.fold(client().await?.post(&url), |request, (name, value)| request.header(name, value));
        let response = request.body(body).send().await?;
        let is_function_error = response.headers().contains_key("x-amz-function-error");
        Ok(Reply { status: response.status().as_u16(), is_function_error, body: response.bytes().await? })
    };
    send.await.map_err(|cause: reqwest::Error| {
        Error::new(SqlState::CONNECTION_FAILURE, format!("{service} did not answer: {}", root_cause(&cause)))
    })
}

async fn keys(credentials: &Credentials, config: &SdkConfig) -> Result<Keys> {
    static KEPT: Mutex<BTreeMap<Credentials, (SystemTime, Keys)>> = Mutex::new(BTreeMap::new());
    let now = SystemTime::now();
    if let Some((_, keys)) = KEPT.lock().get(credentials).filter(|(until, _)| now < *until) {
        return Ok(keys.clone());
    }
    let provided = credentials.provider(config).await?.provide_credentials().await;
    let keys = provided.map_err(|cause| credentials.missing(root_cause(&cause)))?;
    let until = keys.expiry().map_or(now + KEYS_LIFE, |expiry| (expiry - KEYS_LIFE).min(now + KEYS_LIFE));
    KEPT.lock().insert(credentials.clone(), (until, keys.clone()));
    Ok(keys)
}

/// Most processes never make one.
async fn client() -> reqwest::Result<&'static Client> {
    static CLIENT: OnceCell<Client> = OnceCell::const_new();
    // HTTP/2 would queue the calls that exceed one connection's streams.
    let builder = || Client::builder().http1_only().connect_timeout(CONNECT_TIMEOUT).tcp_keepalive(KEEPALIVE);
    CLIENT.get_or_try_init(async || builder().pool_idle_timeout(IDLE_TIMEOUT).build()).await
}
