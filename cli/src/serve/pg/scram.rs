//! The server's half of SCRAM-SHA-256 (RFC 5802 and 7677), without channel binding.

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use mayfly_catalog::{Error, Result, Verifier};
use ring::{digest, hmac};
use subtle::ConstantTimeEq;

use super::violation;

pub const MECHANISM: &str = "SCRAM-SHA-256";

pub struct Exchange {
    verifier: Verifier,
    /// What the client's last message must start with.
    expected: String,
    client_first: String,
    pub server_first: String,
}

impl Exchange {
    pub fn new(verifier: Verifier, client_first: &[u8], server_nonce: &str) -> Result<Self> {
        let text = str::from_utf8(client_first).map_err(|_| malformed())?;
        let (header, bare) = text.split_at_checked(3).ok_or_else(malformed)?;
        // The user was named at start-up, and libpq leaves the name here empty.
        let nonce = bare.strip_prefix("n=").and_then(|rest| rest.split(',').nth(1)?.strip_prefix("r="));
        let nonce =
            nonce.filter(|nonce| !nonce.is_empty() && ["n,,", "y,,"].contains(&header)).ok_or_else(malformed)?;
        let Verifier { salt, iterations, .. } = &verifier;
        Ok(Self {
            expected: format!("c={},r={nonce}{server_nonce},", BASE64.encode(header)),
            client_first: bare.to_owned(),
            server_first: format!("r={nonce}{server_nonce},s={},i={iterations}", BASE64.encode(salt)),
            verifier,
        })
    }

    /// The server's last message, if the client has proved that it knows the password.
    pub fn finish(self, client_final: &[u8]) -> Result<Option<String>> {
        let text = str::from_utf8(client_final).ok().filter(|text| text.starts_with(&self.expected));
        let (start, proof) = text.and_then(|text| text.rsplit_once(",p=")).ok_or_else(malformed)?;
        let proof = BASE64.decode(proof).ok().filter(|proof| proof.len() == 32).ok_or_else(malformed)?;
        let conversation = format!("{},{},{start}", self.client_first, self.server_first);
        let sign = |key: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), conversation.as_bytes());
        let signature = sign(&self.verifier.stored_key);
        let client_key: Vec<u8> = proof.iter().zip(signature.as_ref()).map(|(proof, mask)| proof ^ mask).collect();
        let is_right = digest::digest(&digest::SHA256, &client_key).as_ref().ct_eq(&self.verifier.stored_key);
        Ok(bool::from(is_right).then(|| format!("v={}", BASE64.encode(sign(&self.verifier.server_key)))))
    }
}

pub fn malformed() -> Error {
    violation(format!("the login is malformed; this server takes {MECHANISM}, without channel binding"))
}
