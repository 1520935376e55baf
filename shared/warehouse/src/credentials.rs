//! Making passwords' verifiers, access keys and tokens.

use std::num::NonZeroU32;

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, SubsecRound, Utc};
use mayfly_catalog::{AccessKey, Error, Result, SqlState, Token, Verifier};
use rand::distr::{Alphanumeric, SampleString};
use ring::{digest, hmac, pbkdf2};

/// Postgres's. A client computes them at each login, and some do that in pure Python.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).expect("it is not zero");
const SALT_BYTES: usize = 16;
pub(crate) const KEY_PREFIX: &str = "MAYF";
pub(crate) const TOKEN_PREFIX: &str = "MAYT";

/// Reads what follows PASSWORD: the password, or a verifier that a client has made of it.
pub(crate) fn verifier_of(given: &str) -> Result<Verifier> {
    let invalid = |message: &str| Error::new(SqlState::INVALID_PARAMETER_VALUE, message);
    if let Some(parts) = given.strip_prefix("SCRAM-SHA-256$") {
        return parse_verifier(parts).ok_or_else(|| invalid("the password starts as a SCRAM verifier, and is none"));
    }
    let hashed = given.strip_prefix("sha256|");
    let is_digest = |text: &str, digits| text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    if given.strip_prefix("md5").is_some_and(|rest| is_digest(rest, 32))
        || hashed.and_then(|rest| rest.split_once('|')).is_some_and(|(digest, _)| is_digest(digest, 64))
    {
        return Err(Error::unsupported("a password as an MD5 or SHA-256 digest (give the password itself)"));
    }
    let password = hashed.unwrap_or(given);
    if !is_acceptable(password) {
        return Err(invalid(
            "a password needs 8 to 64 ASCII characters, with an upper-case letter, a lower-case letter and a digit",
        ));
    }
    Ok(salted(password, rand::random::<[u8; SALT_BYTES]>().into(), ITERATIONS))
}

pub(crate) fn is_password_of(verifier: &Verifier, password: &str) -> bool {
    let iterations = NonZeroU32::new(verifier.iterations).unwrap_or(ITERATIONS);
    // Signatures under a new key are compared, so the time that it takes tells nothing.
    let blind = rand::random::<[u8; 32]>();
    sign(&blind, &salted(password, verifier.salt.clone(), iterations).stored_key) == sign(&blind, &verifier.stored_key)
}

fn salted(password: &str, salt: Vec<u8>, iterations: NonZeroU32) -> Verifier {
    let (mut salted, mut stored_key) = ([0; 32], [0; 32]);
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, iterations, &salt, password.as_bytes(), &mut salted);
    stored_key.copy_from_slice(digest::digest(&digest::SHA256, &sign(&salted, b"Client Key")).as_ref());
    Verifier { iterations: iterations.get(), salt, stored_key, server_key: sign(&salted, b"Server Key") }
}

/// Matches no password. Its salt is the same at every login, so a stranger cannot tell it from a user's.
pub(crate) fn decoy(seed: u64, name: &str) -> Verifier {
    let salt = sign(&seed.to_le_bytes(), name.as_bytes())[..SALT_BYTES].into();
    Verifier { iterations: ITERATIONS.get(), salt, stored_key: rand::random(), server_key: rand::random() }
}

pub(crate) fn new_password() -> String {
    std::iter::repeat_with(|| random_text(24)).find(|password| is_acceptable(password)).unwrap_or_default()
}

/// The secret starts with the id, so that it can serve alone as a bearer token.
pub(crate) fn new_key(expires: Option<DateTime<Utc>>) -> AccessKey {
    let (id, secret) = id_and_secret(KEY_PREFIX);
    AccessKey { id, secret, created: Utc::now().trunc_subsecs(6), expires }
}

/// With its secret, which has too many bits to guess: a fast hash with no salt protects it.
pub(crate) fn new_token(name: Option<String>, created: DateTime<Utc>, expires: DateTime<Utc>) -> (Token, String) {
    let (id, secret) = id_and_secret(TOKEN_PREFIX);
    (Token { id, name, sha256: hash_of(&secret), created, expires }, secret)
}

pub(crate) fn hash_of(secret: &str) -> [u8; 32] {
    let hash = digest::digest(&digest::SHA256, secret.as_bytes());
    std::array::from_fn(|at| hash.as_ref()[at])
}

fn id_and_secret(prefix: &str) -> (String, String) {
    let id = format!("{prefix}{}", random_text(16).to_ascii_uppercase());
    (id.clone(), format!("{id}_{}", random_text(40)))
}

fn is_acceptable(password: &str) -> bool {
    let kinds = [u8::is_ascii_uppercase, u8::is_ascii_lowercase, u8::is_ascii_digit];
    (8..=64).contains(&password.len())
        && password.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ')
        && kinds.iter().all(|is_kind| password.as_bytes().iter().any(is_kind))
}

/// `ITERATIONS:SALT$STORED_KEY:SERVER_KEY`, as Postgres writes it.
fn parse_verifier(text: &str) -> Option<Verifier> {
    let [iterations, salt, stored_key, server_key] = text.split(['$', ':']).collect::<Vec<_>>().try_into().ok()?;
    let bytes = |text: &str| BASE64_STANDARD.decode(text).ok();
    Some(Verifier {
        iterations: iterations.parse().ok().filter(|count| (ITERATIONS.get()..=1_000_000).contains(count))?,
        salt: bytes(salt).filter(|salt| (1..=64).contains(&salt.len()))?,
        stored_key: bytes(stored_key)?.try_into().ok()?,
        server_key: bytes(server_key)?.try_into().ok()?,
    })
}

fn sign(key: &[u8], message: &[u8]) -> [u8; 32] {
    let mut signature = [0; 32];
    signature.copy_from_slice(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message).as_ref());
    signature
}

fn random_text(length: usize) -> String {
    Alphanumeric.sample_string(&mut rand::rng(), length)
}
