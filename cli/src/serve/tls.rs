//! The server's certificate: the one that it was given, or else its own.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use mayfly_catalog::{Error, Result, SqlState};
use rcgen::{CertificateParams, DnType, KeyPair};
use tempfile::NamedTempFile;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::output;

/// The first byte of a TLS handshake, with which neither protocol's own messages start.
pub const HANDSHAKE: u8 = 0x16;

pub struct Tls {
    pub postgres: TlsAcceptor,
    pub http: TlsAcceptor,
    /// The file that clients can trust, if the certificate is self-signed.
    pub certificate: Option<PathBuf>,
}

impl Tls {
    pub fn from_files(certificate: &Path, key: &Path) -> Result<Self> {
        let read = |path: &Path| fs::read(path).map_err(|cause| Error::io(path.display(), &cause));
        Self::from_pem(&read(certificate)?, &read(key)?)
    }

    /// It is kept, so that a client which has been told to trust it does so after a restart too.
    pub fn self_signed(host: &str) -> Result<Self> {
        let (certificate, key) = generate(host).map_err(|cause| invalid(format!("--host {host}"), cause))?;
        match keep(host, &format!("{certificate}{key}")) {
            Ok((both, path)) => {
                let unusable = |error: Error| invalid(path.with_extension("pem").display(), error.message);
                let tls = Self::from_pem(both.as_bytes(), both.as_bytes()).map_err(unusable)?;
                Ok(Self { certificate: Some(path), ..tls })
            }
            Err(cause) => {
                output::say(&format!("WARNING: the certificate lasts only for this run: ~/.mayfly_tls: {cause}"));
                Self::from_pem(certificate.as_bytes(), key.as_bytes())
            }
        }
    }

    fn from_pem(certificate: &[u8], key: &[u8]) -> Result<Self> {
        let chain = CertificateDer::pem_slice_iter(certificate).collect::<Result<Vec<_>, _>>();
        let chain = chain.ok().filter(|chain| !chain.is_empty());
        let chain = chain.ok_or_else(|| invalid("the certificate", "the file holds none in PEM"))?;
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| invalid("the private key", "the file holds none in PEM, or it has a passphrase"))?;
        #[expect(deprecated, reason = "`ring` has no post-quantum exchange, and is the workspace's one provider")]
        let config = ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key);
        let config = config.map_err(|cause| invalid("the certificate with this key", cause))?;
        let acceptor = |protocols: &[&str]| {
            let mut config = config.clone();
            config.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().to_vec()).collect();
            TlsAcceptor::from(Arc::new(config))
        };
        Ok(Self { postgres: acceptor(&["postgresql"]), http: acceptor(&["http/1.1"]), certificate: None })
    }
}

#[cfg(test)]
impl Tls {
    /// And a client that trusts it.
    pub fn for_tests() -> (Self, tokio_rustls::TlsConnector) {
        use tokio_rustls::rustls::{ClientConfig, RootCertStore};
        let (certificate, key) = generate("localhost").unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()).unwrap();
        #[expect(deprecated, reason = "as for the server")]
        let client = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
        (Self::from_pem(certificate.as_bytes(), key.as_bytes()).unwrap(), Arc::new(client).into())
    }
}

/// A certificate and its key, in PEM.
fn generate(host: &str) -> Result<(String, String), rcgen::Error> {
    let mut parameters = CertificateParams::new(["localhost", "127.0.0.1", "::1", host].map(String::from))?;
    // Certificates with the same subject would get in each other's way in a client's store.
    parameters.distinguished_name.push(DnType::CommonName, format!("Mayfly {:016x}", rand::random::<u64>()));
    let key = KeyPair::generate()?;
    Ok((parameters.self_signed(&key)?.pem(), key.serialize_pem()))
}

/// Stores a certificate with its key, unless the host has one. Returns the stored pair, and a file without the key.
fn keep(host: &str, new: &str) -> io::Result<(String, PathBuf)> {
    let folder = env::home_dir().ok_or(io::ErrorKind::NotFound)?.join(".mayfly_tls");
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let staged = |text: &str| {
        let mut file = NamedTempFile::new_in(&folder)?;
        file.write_all(text.as_bytes()).and_then(|()| file.as_file().sync_all()).map(|()| file)
    };
    let name = host.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    let (private, public) = (folder.join(format!("{name}.pem")), folder.join(format!("{name}.crt")));
    match staged(new)?.persist_noclobber(&private) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => return Err(failure.error),
        _ => {}
    }
    let both = fs::read_to_string(private)?;
    staged(both.split("-----BEGIN PRIVATE").next().unwrap_or_default())?.persist(&public)?;
    Ok((both, public))
}

fn invalid(what: impl Display, cause: impl Display) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("TLS cannot use {what}: {cause}"))
}
