//! What opens a server: JSON in Secrets Manager or in an environment variable. No message repeats any of it.

use std::net::IpAddr;

use futures::FutureExt;
use mayfly_catalog::{Authority, Error, Remote, Result, SqlState, aws};
use serde::Deserialize;

/// Other members, such as those that RDS adds, are passed over.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Secret {
    pub username: String,
    pub password: String,
    /// The certificates to trust, as PEM.
    pub ca: Option<String>,
    sslmode: Option<SslMode>,
    pub mechanism: Option<String>,
    pub certificate: String,
    pub private_key: String,
    pub group: Option<String>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
enum SslMode {
    Disable,
    VerifyFull,
}

impl Secret {
    pub async fn of(remote: &Remote, authority: &Authority) -> Result<Self> {
        let Some(name) = &remote.secret else { return Ok(Self::default()) };
        let refused = |how: &str| Error::new(SqlState::CONNECTION_FAILURE, format!("the secret {name} {how}"));
        let text = match name.strip_prefix("env:") {
            Some(variable) => std::env::var(variable).map_err(|_| refused("is not in this process's environment"))?,
            None => aws::secret(name, authority)
                .boxed()
                .await
                .map_err(|it| Error::new(SqlState::CONNECTION_FAILURE, it.message))?,
        };
        serde_json::from_str(&text).map_err(|_| {
            refused(
                r#"must be JSON like {"username": "...", "password": "..."}, and any "sslmode" disable or verify-full"#,
            )
        })
    }

    /// Only this machine is spoken to in the clear, unless the secret says otherwise.
    pub fn wants_tls<'h>(&self, mut hosts: impl Iterator<Item = &'h str>) -> bool {
        let is_here = |host: &str| {
            host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback())
        };
        self.sslmode.map_or_else(|| self.ca.is_some() || !hosts.all(is_here), |mode| mode == SslMode::VerifyFull)
    }
}

/// Adds what to do, if the cause is TLS.
pub(crate) fn with_advice(cause: String) -> String {
    match ["tls", "ssl", "certificate"].iter().any(|word| cause.to_lowercase().contains(word)) {
        true => {
            format!(r#"{cause}; put the server's CA in the secret's "ca" or, if it has no TLS, "sslmode": "disable""#)
        }
        false => cause,
    }
}

#[cfg(test)]
mod tests {
    use super::Secret;

    #[test]
    fn tls_is_left_out_only_on_this_machine_or_by_the_secret() {
        let wants = |json, hosts: &str| serde_json::from_str::<Secret>(json).unwrap().wants_tls(hosts.split(','));
        assert_eq!(
            ["127.0.0.1", "localhost,[::1]", "db", "localhost,10.0.0.1"].map(|it| wants("{}", it)),
            [false, false, true, true]
        );
        assert!(wants(r#"{"ca": ""}"#, "localhost") && !wants(r#"{"sslmode": "disable"}"#, "db"));
    }
}
