//! From a new socket to a session: TLS, the start-up message and the login.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use mayfly_catalog::{Error, Result, SqlState};
use mayfly_dialect::DATABASE;
use mayfly_warehouse::journal::{Connection, Event};
use mayfly_warehouse::{Backend, Session};
use pgwire::messages::cancel::CancelRequest;
use pgwire::messages::response::{GssEncResponse, SslResponse};
use pgwire::messages::startup::{
    Authentication, BackendKeyData, GssEncRequest, MESSAGE_TYPE_BYTE_AUTHENTICATION, NegotiateProtocolVersion,
    PasswordMessageFamily, SecretKey, SslRequest, Startup,
};
use pgwire::messages::{Message, PgWireFrontendMessage as Frontend};
use tokio::net::TcpStream;

use super::rows::Driver;
use super::scram::{self, Exchange};
use super::wire::{self, Request, Wire};
use super::{Failure, Outcome, Port, violation};
use crate::serve::is_local;
use crate::serve::listener::starts_with_tls;

const LOGIN_TIME: Duration = Duration::from_secs(30);
/// Redshift's, for a user who has no SESSION TIMEOUT.
const IDLE_SECONDS: u32 = 4 * 3600;
/// Start-up keys that are no settings.
const OWN_KEYS: [&str; 4] = ["database", "options", "replication", "user"];
/// How the keys start that ask for an extension of the protocol.
const EXTENSION: &str = "_pq_.";

pub struct Login {
    pub session: Session,
    pub backend: Backend,
    pub driver: Driver,
}

type Keys = BTreeMap<String, String>;

impl Port {
    pub(super) async fn admit(&self, wire: &mut Wire, stream: TcpStream, peer: SocketAddr) -> Outcome<Login> {
        let login = async {
            let keys = self.start(wire, stream, peer).await?;
            self.log_in(wire, &keys, peer).await
        };
        let late = |_| Error::new(SqlState::QUERY_CANCELED, format!("the login took more than {LOGIN_TIME:?}"));
        let login = self.shutdown.run_until_cancelled(tokio::time::timeout(LOGIN_TIME, login)).await;
        login.ok_or_else(wire::terminated)?.map_err(late)?
    }

    async fn start(&self, wire: &mut Wire, stream: TcpStream, peer: SocketAddr) -> Outcome<Keys> {
        let mut is_secure = starts_with_tls(&stream).await.map_err(wire::gone)?;
        wire.attach(stream);
        if is_secure {
            wire.start_tls(&self.tls).await?;
        }
        loop {
            let mut packet = wire.start_packet().await?;
            if SslRequest::is_ssl_request_packet(&packet) && !is_secure {
                wire.send(SslResponse::Accept)?;
                wire.flush().await?;
                wire.start_tls(&self.tls).await?;
                is_secure = true;
            } else if GssEncRequest::is_gss_enc_request_packet(&packet) && !is_secure {
                wire.send(GssEncResponse::Refuse)?;
                wire.flush().await?;
            } else if CancelRequest::is_cancel_request_packet(&packet) {
                // Most clients send it without TLS. It holds only the key, and gets no answer.
                if let Ok(Some(request)) = CancelRequest::decode(&mut packet, &wire::context())
                    && let Some(key) = request.secret_key.as_i32()
                {
                    self.warehouse.backends().cancel_with_key(request.pid, key);
                }
                return Err(Failure::Gone);
            } else if is_secure || is_local(peer.ip()) {
                return Ok(read_keys(packet, wire)?);
            } else {
                let message = "TLS is required from other machines; connect with sslmode=require or stricter";
                return Err(refused(message).into());
            }
        }
    }

    async fn log_in(&self, wire: &mut Wire, keys: &Keys, peer: SocketAddr) -> Outcome<Login> {
        let key = |name: &str| keys.get(name).map(String::as_str).filter(|value| !value.is_empty());
        let name = key("user").ok_or_else(|| refused("the start-up message names no user"))?;
        let driver = Driver::of(key("driver_version"));
        let proving = async {
            self.authenticate(wire, name, peer, driver).await?;
            Ok(self.warehouse.log_in(name).await?)
        };
        let proven: Outcome<_> = proving.await;
        // Clients that have no password yet just leave.
        if matches!(proven, Err(Failure::Statement(_))) {
            self.warehouse.note_refusal(name, Some(peer), scram::MECHANISM).await;
        }
        let (mut session, user) = proven?;
        if let Some(other) = key("database").filter(|database| !database.eq_ignore_ascii_case(DATABASE)) {
            let message = format!("database \"{other}\" does not exist; the only one is {DATABASE}");
            return Err(Error::new(SqlState::INVALID_CATALOG_NAME, message).into());
        }
        if key("replication").is_some_and(|value| !["0", "false", "no", "off"].contains(&value)) {
            return Err(Error::unsupported("replication").into());
        }
        apply_settings(&mut session, keys)?;
        let backend = self.warehouse.connect(&user, wire.ending.clone())?;
        wire.log_in(Duration::from_secs(user.session_timeout.unwrap_or(IDLE_SECONDS).into()));
        wire.send(Authentication::Ok)?;
        wire.send(BackendKeyData::new(backend.pid(), SecretKey::I32(backend.key())))?;
        for event in [Event::Authenticated, Event::Began] {
            backend.warehouse().note_connection(&session, Connection::new(event, Some(peer), scram::MECHANISM));
        }
        Ok(Login { session, backend, driver })
    }

    async fn authenticate(&self, wire: &mut Wire, user: &str, peer: SocketAddr, driver: Driver) -> Outcome<()> {
        offer_scram(wire, driver)?;
        let first = answer(wire).await?;
        let first = first.into_sasl_initial_response().ok().filter(|first| first.auth_method == scram::MECHANISM);
        let first = first.and_then(|first| first.data).ok_or_else(scram::malformed)?;
        let nonce = hex::encode(rand::random::<[u8; 18]>());
        let exchange = Exchange::new(self.warehouse.verifier(user).await?, &first, &nonce)?;
        wire.send(Authentication::SASLContinue(exchange.server_first.clone().into()))?;
        let last = answer(wire).await?;
        let last = last.into_sasl_response().map_err(|_| scram::malformed())?;
        let signature = self.throttle.attempt(peer.ip(), user, || exchange.finish(&last.data))?;
        Ok(wire.send(Authentication::SASLFinal(signature.into()))?)
    }
}

/// redshift_connector takes the empty name that ends the list for a mechanism, and fails on it; so it gets none.
fn offer_scram(wire: &mut Wire, driver: Driver) -> Result<()> {
    const SASL: i32 = 10;
    match driver {
        Driver::Postgres => wire.send(Authentication::SASL(vec![scram::MECHANISM.into()])),
        Driver::RedshiftPython => wire::frame(MESSAGE_TYPE_BYTE_AUTHENTICATION, &mut wire.output, |out| {
            out.extend_from_slice(&[&SASL.to_be_bytes(), scram::MECHANISM.as_bytes(), b"\0"].concat());
            Ok(())
        }),
    }
}

async fn answer(wire: &mut Wire) -> Outcome<PasswordMessageFamily> {
    wire.flush().await?;
    match wire.next().await? {
        Request::Message(Frontend::PasswordMessageFamily(answer)) => Ok(answer),
        Request::Message(Frontend::Terminate(_)) => Err(Failure::Gone),
        _ => Err(scram::malformed().into()),
    }
}

/// A client that asks for more than version 3.0 is told to make do with it.
fn read_keys(mut packet: BytesMut, wire: &mut Wire) -> Result<Keys> {
    let (major, minor) = ((&packet[4..]).get_u16(), (&packet[6..]).get_u16());
    if major != 3 {
        return Err(Error::unsupported(format!("version {major}.{minor} of the Postgres protocol")));
    }
    let is_whole = packet.ends_with(b"\0\0") && str::from_utf8(&packet[8..]).is_ok();
    let startup = Startup::decode(&mut packet, &wire::context()).ok().flatten().filter(|_| is_whole);
    let keys = startup.ok_or_else(|| violation("the start-up message is malformed, or not UTF-8"))?.parameters;
    let extensions: Vec<_> = keys.keys().filter(|key| key.starts_with(EXTENSION)).cloned().collect();
    if minor > 0 || !extensions.is_empty() {
        wire.send(NegotiateProtocolVersion::new(Startup::PROTOCOL_VERSION_3_0, extensions))?;
    }
    Ok(keys)
}

/// Redshift's drivers describe themselves in keys of their own, more with each release. So a key that is no setting is
/// passed over, while `options`, which a person wrote, must hold only settings.
fn apply_settings(session: &mut Session, keys: &Keys) -> Result<()> {
    let mut words = words(keys.get("options").map_or("", String::as_str)).into_iter();
    while let Some(word) = words.next() {
        let setting = match word.as_str() {
            "-c" => words.next(),
            _ => word.strip_prefix("-c").or(word.strip_prefix("--")).map(str::to_owned),
        };
        let (name, value) = setting.as_ref().and_then(|setting| setting.split_once('=')).ok_or_else(|| {
            Error::new(
                SqlState::SYNTAX_ERROR,
                format!("the connection's options are wrong at {word}; write -c name=value"),
            )
        })?;
        session.set(&name.replace('-', "_"), value)?;
    }
    for (name, value) in keys.iter().filter(|(name, _)| !OWN_KEYS.contains(&name.as_str())) {
        if session.setting(name).is_ok() || name.contains('.') && !name.starts_with(EXTENSION) {
            session.set(name, value)?;
        }
    }
    session.keep_as_defaults();
    Ok(())
}

/// Blanks part them, but for those after a backslash.
fn words(options: &str) -> Vec<String> {
    let (mut words, mut characters) = (vec![String::new()], options.chars());
    while let Some(character) = characters.next() {
        match words.last_mut().filter(|_| !character.is_ascii_whitespace()) {
            Some(word) => word.extend(if character == '\\' { characters.next() } else { Some(character) }),
            None => words.push(String::new()),
        }
    }
    words.retain(|word| !word.is_empty());
    words
}

fn refused(message: &str) -> Error {
    Error::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message)
}

#[cfg(test)]
mod tests {
    use mayfly_warehouse::{Options, Warehouse};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::serve::listener::tests::{FAR_AWAY, sockets};
    use crate::serve::tls::Tls;

    const START: &[u8] = b"\0\0\0\x12\0\x03\0\0user\0ann\0\0";

    async fn start(port: &Port, server: TcpStream) -> Outcome<Keys> {
        port.start(&mut Wire::new(Default::default()), server, FAR_AWAY.parse().unwrap()).await
    }

    #[tokio::test]
    async fn a_peer_on_another_machine_needs_tls_and_has_half_a_minute() {
        let (folder, (tls, connector)) = (tempfile::tempdir().unwrap(), Tls::for_tests());
        let warehouse = Warehouse::unchecked(folder.path().to_str().unwrap(), Options::default()).await.unwrap();
        let port = Port { warehouse, tls: tls.postgres, throttle: Default::default(), shutdown: Default::default() };

        let (mut client, server) = sockets().await;
        client.write_all(START).await.unwrap();
        let plain = start(&port, server).await;
        assert!(matches!(plain, Err(Failure::Statement(error)) if error.message.starts_with("TLS is required")));

        for asks_first in [true, false] {
            let (mut client, server) = sockets().await;
            let connect = async {
                if asks_first {
                    client.write_all(b"\0\0\0\x08\x04\xd2\x16\x2f").await.unwrap();
                    assert_eq!(client.read_u8().await.unwrap(), b'S');
                }
                let mut client = connector.connect("localhost".try_into().unwrap(), client).await.unwrap();
                client.write_all(START).await.unwrap();
                client
            };
            assert_eq!(tokio::join!(connect, start(&port, server)).1.unwrap()["user"], "ann");
        }

        let (_silent, server) = sockets().await;
        tokio::time::pause();
        let late = port.admit(&mut Wire::new(Default::default()), server, FAR_AWAY.parse().unwrap()).await;
        assert!(matches!(late, Err(Failure::Statement(error)) if error.message.contains("more than 30s")));
    }
}
