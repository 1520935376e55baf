//! Checks a request's SigV4 signature by making it again.

use std::collections::HashMap;
use std::sync::Arc;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use axum::extract::Request;
use axum::http::request::Parts;
use bytes::Bytes;
use chrono::{DateTime, NaiveDateTime, TimeDelta, Utc};
use mayfly_catalog::{AccessKey, User};
use mayfly_warehouse::Warehouse;
use subtle::ConstantTimeEq;

use super::fault::{Fault, Result, invalid};
use crate::access::Peer;
use crate::{BODY_BYTES, Refusal};

const SERVICE: &str = "redshift-data";
const METHOD: &str = "access key";
const CLOCK_SKEW: TimeDelta = TimeDelta::minutes(15);
/// Unsigned, they would let whoever saw a request send it elsewhere, later, or to another operation.
const MUST_BE_SIGNED: [&str; 3] = ["host", "x-amz-date", "x-amz-target"];

/// What the `Authorization` header says.
struct Claim<'a> {
    key_id: &'a str,
    region: &'a str,
    headers: Vec<&'a str>,
    signature: &'a str,
    time: DateTime<Utc>,
}

/// Gives the owner of the key, the operation and the body.
pub(super) async fn verify(warehouse: &Warehouse, request: Request) -> Result<(Arc<User>, String, Bytes)> {
    let (parts, body) = request.into_parts();
    let claim = Claim::of(&parts).ok_or_else(|| {
        let message = "sign the request with SigV4 and a key from CREATE ACCESS KEY, or use /v1/statements";
        Fault::new("MissingAuthenticationTokenException", message)
    })?;
    let peer = parts.extensions.get::<Peer>().map(|peer| peer.0);
    let Some((key, user)) = warehouse.access_key(claim.key_id).await? else {
        warehouse.note_refusal("", peer, METHOD).await;
        let message = "the warehouse has no such access key; CREATE ACCESS KEY makes one";
        return Err(Fault::new("UnrecognizedClientException", message));
    };
    let wrong = |message: &str| Fault::new("InvalidSignatureException", message);
    if (Utc::now() - claim.time).abs() > CLOCK_SKEW {
        return Err(wrong("Signature expired: the request's time is more than 15 minutes from the server's"));
    }
    let body = axum::body::to_bytes(body, BODY_BYTES).await.map_err(|_| invalid(Refusal::too_large().error.message))?;
    if !claim.expected(&parts, &body, &key).is_some_and(|it| it.as_bytes().ct_eq(claim.signature.as_bytes()).into()) {
        warehouse.note_refusal(&user.name, peer, METHOD).await;
        return Err(wrong("the signature does not match; check the secret access key"));
    }
    Ok((user, header(&parts, "x-amz-target").unwrap_or_default().to_owned(), body))
}

impl<'a> Claim<'a> {
    fn of(parts: &'a Parts) -> Option<Self> {
        let fields = header(parts, "authorization")?.strip_prefix("AWS4-HMAC-SHA256 ")?.split(',');
        let fields: HashMap<_, _> = fields.filter_map(|field| field.trim().split_once('=')).collect();
        let scope: Vec<_> = fields.get("Credential")?.split('/').collect();
        let [key_id, _, region, SERVICE, "aws4_request"] = scope[..] else { return None };
        let headers: Vec<_> = fields.get("SignedHeaders")?.split(';').collect();
        let time = NaiveDateTime::parse_from_str(header(parts, "x-amz-date")?, "%Y%m%dT%H%M%SZ").ok()?.and_utc();
        let claim = Self { key_id, region, headers, signature: fields.get("Signature")?, time };
        MUST_BE_SIGNED.iter().all(|name| claim.headers.contains(name)).then_some(claim)
    }

    fn expected(&self, parts: &Parts, body: &[u8], key: &AccessKey) -> Option<String> {
        let identity = Credentials::new(&key.id, &key.secret, None, None, "warehouse").into();
        let mut settings = SigningSettings::default();
        settings.excluded_headers = None;
        let parameters = SigningParams::builder().identity(&identity).region(self.region).name(SERVICE);
        let parameters = parameters.time(self.time.into()).settings(settings).build().ok()?.into();
        let signed = parts.headers.iter().filter(|(name, _)| self.headers.contains(&name.as_str()));
        let signed: Vec<_> =
            signed.map(|(name, value)| Some((name.as_str(), value.to_str().ok()?))).collect::<Option<_>>()?;
        let (method, uri) = (parts.method.as_str(), parts.uri.to_string());
        let request = SignableRequest::new(method, uri, signed.into_iter(), SignableBody::Bytes(body)).ok()?;
        Some(sign(request, &parameters).ok()?.signature().to_owned())
    }
}

fn header<'a>(parts: &'a Parts, name: &str) -> Option<&'a str> {
    parts.headers.get(name)?.to_str().ok()
}
