//! A store under a prefix of an S3 bucket.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use bytes::Bytes;
use object_store::aws::{AmazonS3Builder, AwsCredential};
use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::{
    ClientOptions, CredentialProvider, GetOptions, ObjectMeta, ObjectStore, PutMode, RetryConfig, UpdateVersion,
};

use super::pace::{Kind, Pace, Watching};
use super::{Meter, Version, Versioned, parse_path};
use crate::{Authority, Error, Result, SqlState};

/// Long enough to write the largest data file on a slow line.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(300);
/// Temporary keys are new in each statement.
const KEPT_CLIENTS: usize = 64;
const CREDENTIAL_MARGIN: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub(super) struct Bucket {
    pub clients: Arc<Clients>,
    pub root: Path,
}

#[derive(Debug)]
pub(super) struct Clients {
    pub uploads: Arc<dyn Uploader>,
    pub retrying: Arc<dyn Client>,
    /// For commits. If the client retried, a failed condition could be the answer to our own write.
    pub single_try: Arc<dyn Client>,
    pub pace: Arc<Pace>,
    /// The size of the new objects that are on their way.
    pub sending_bytes: AtomicU64,
}

pub(crate) trait Client: ObjectStore + PaginatedListStore {}

impl<T: ObjectStore + PaginatedListStore> Client for T {}

pub(super) trait Uploader: MultipartStore + std::fmt::Debug {}

impl<T: MultipartStore + std::fmt::Debug> Uploader for T {}

impl Bucket {
    /// `location` is `BUCKET/PREFIX`.
    pub async fn open(location: &str, authority: &Authority) -> Result<Self> {
        // Connections are kept for the life of the process.
        type ByBucketAndAuthority = BTreeMap<(String, Authority), Arc<Clients>>;
        static CLIENTS: tokio::sync::Mutex<ByBucketAndAuthority> = tokio::sync::Mutex::const_new(BTreeMap::new());

        let (name, prefix) = location.split_once('/').unwrap_or((location, ""));
        check_name("bucket", name)?;
        authority.region.iter().try_for_each(|region| check_name("region", region))?;
        let key = (name.to_owned(), authority.clone());
        let mut known = CLIENTS.lock().await;
        if known.len() >= KEPT_CLIENTS {
            known.retain(|_, clients| Arc::strong_count(clients) > 1);
        }
        let clients = match known.get(&key) {
            Some(clients) => clients.clone(),
            None => known.entry(key).or_insert(Arc::new(Clients::connect(name, authority).await?)).clone(),
        };
        Ok(Self { clients, root: parse_path(prefix)? })
    }

    pub async fn list(&self, prefix: &str, meter: &Meter) -> object_store::Result<Vec<ObjectMeta>> {
        let (mut objects, mut page_token) = (Vec::new(), None);
        loop {
            let page = self.page(prefix, false, page_token, meter).await?;
            objects.extend(page.result.objects);
            page_token = page.page_token;
            if page_token.is_none() {
                return Ok(objects);
            }
        }
    }

    /// One page of what starts with `prefix`. With `is_shallow`, what lies in a further folder is given as that folder.
    pub async fn page(
        &self,
        prefix: &str,
        is_shallow: bool,
        page_token: Option<String>,
        meter: &Meter,
    ) -> object_store::Result<PaginatedListResult> {
        let prefix = format!("{}/{prefix}", self.root);
        let options =
            PaginatedListOptions { page_token, delimiter: is_shallow.then_some("/".into()), ..Default::default() };
        let request = || {
            meter.puts.fetch_add(1, Relaxed);
            self.clients.retrying.list_paginated(Some(prefix.trim_start_matches('/')), options.clone())
        };
        self.hedged(Kind::Keys, request).await
    }

    pub async fn get_versioned(
        &self,
        path: &Path,
        known: Option<&Version>,
        meter: &Meter,
    ) -> object_store::Result<Versioned> {
        let options = GetOptions::default().with_if_none_match(known.map(|version| version.0.clone()));
        match self.get(path, options, meter).await {
            Ok(object) => {
                let version = Version(object.meta.e_tag.clone().unwrap_or_default());
                Ok(Versioned::Found(version, object.bytes().await?))
            }
            Err(object_store::Error::NotModified { .. }) => Ok(Versioned::Unchanged),
            Err(object_store::Error::NotFound { .. }) => Ok(Versioned::Missing),
            Err(cause) => Err(cause),
        }
    }

    pub async fn create(&self, path: &Path, bytes: Bytes) -> object_store::Result<bool> {
        put_if(&*self.clients.retrying, path, bytes, PutMode::Create).await
    }

    pub async fn swap(&self, path: &Path, expected: &Version, bytes: Bytes) -> object_store::Result<bool> {
        let mode = PutMode::Update(UpdateVersion { e_tag: Some(expected.0.clone()), version: None });
        put_if(&*self.clients.single_try, path, bytes, mode).await
    }
}

/// The error for S3's answer `text` about `object`. `object_store` gives these codes no variants of their own.
pub(super) fn explain(object: &str, text: &str) -> Error {
    let says = |code: &str| text.contains(&format!("<Code>{code}</Code>"));
    if says("NoSuchBucket") {
        Error::new(SqlState::UNDEFINED_FILE, format!("the bucket of {object} does not exist"))
    } else if says("AccessDenied") || says("InvalidAccessKeyId") || says("SignatureDoesNotMatch") {
        Error::new(SqlState::INSUFFICIENT_PRIVILEGE, format!("access to {object} is denied"))
    } else if says("InvalidRange") {
        Error::new(SqlState::DATA_CORRUPTED, format!("{object} is damaged: it is shorter than it was when written"))
    } else if text.contains("redirect without LOCATION") {
        Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("the bucket of {object} is in another region; name it"))
    } else {
        Error::new(SqlState::IO_ERROR, format!("{object}: {}", text.split_whitespace().collect::<Vec<_>>().join(" ")))
    }
}

impl Clients {
    async fn connect(bucket: &str, Authority { region, credentials }: &Authority) -> Result<Self> {
        let config = crate::aws::config().await;
        let provider = credentials.provider(&config).await?;
        // Plain HTTP only where the user's own endpoint asks for it.
        let options =
            ClientOptions::new().with_timeout(REQUEST_TIMEOUT).with_allow_http(config.endpoint_url().is_some());
        let mut builder =
            AmazonS3Builder::new().with_bucket_name(bucket).with_client_options(options).with_credentials(Arc::new(
                SdkCredentials { provider, kind: credentials.clone(), current: Default::default() },
            ));
        let pace = Arc::new(Pace::new(std::thread::available_parallelism().map_or(1, usize::from)));
        builder = builder.with_http_connector(Watching(pace.clone()));
        if let Some(region) = region.as_deref().or(config.region().map(AsRef::as_ref)) {
            builder = builder.with_region(region);
        }
        if let Some(endpoint) = config.endpoint_url() {
            builder = builder.with_endpoint(endpoint.trim_end_matches('/'));
        }
        let build = |builder: AmazonS3Builder| {
            builder.build().map_err(|cause| Error::new(SqlState::INVALID_PARAMETER_VALUE, cause.to_string()))
        };
        let single_try = builder.clone().with_retry(RetryConfig { max_retries: 0, ..Default::default() });
        let retrying = Arc::new(build(builder)?);
        let single_try = Arc::new(build(single_try)?);
        Ok(Self { uploads: retrying.clone(), retrying, single_try, pace, sending_bytes: AtomicU64::new(0) })
    }
}

/// Gives `object_store` the SDK's credentials, so that profiles and single sign-on work for data too.
#[derive(Debug)]
struct SdkCredentials {
    provider: SharedCredentialsProvider,
    kind: crate::Credentials,
    current: tokio::sync::Mutex<Option<Credentials>>,
}

#[async_trait::async_trait]
impl CredentialProvider for SdkCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut current = self.current.lock().await;
        let lasts = |keys: &Credentials| keys.expiry().is_none_or(|end| end > SystemTime::now() + CREDENTIAL_MARGIN);
        let keys = match current.take().filter(lasts) {
            Some(keys) => keys,
            None => self.provider.provide_credentials().await.map_err(|cause| object_store::Error::Generic {
                store: "S3",
                source: Box::new(self.kind.missing(innermost(&cause))),
            })?,
        };
        let keys = current.insert(keys);
        Ok(Arc::new(AwsCredential {
            key_id: keys.access_key_id().to_owned(),
            secret_key: keys.secret_access_key().to_owned(),
            token: keys.session_token().map(str::to_owned),
        }))
    }
}

async fn put_if(client: &dyn Client, path: &Path, bytes: Bytes, mode: PutMode) -> object_store::Result<bool> {
    match client.put_opts(path, bytes.into(), mode.into()).await {
        Ok(_) => Ok(true),
        Err(object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. }) => Ok(false),
        Err(cause) => Err(cause),
    }
}

/// Both names become part of a URL that is sent our signature.
fn check_name(kind: &str, name: &str) -> Result<()> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || kind == "bucket" && matches!(c, '.' | '_');
    if name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(allowed) {
        return Ok(());
    }
    Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("{name:?} is not the name of a {kind}")))
}

/// The SDK's outer errors say only that there was one.
fn innermost(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), innermost)
}
