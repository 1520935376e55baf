//! The Postgres port. pgwire reads and writes the messages; the conversation is ours, since pgwire's holds no session,
//! no suspended statement and no stored verifier.
//!
//! ```text
//! wire ──► startup, scram ──► connection ──► extended (statements, portals, parameters)
//!                                 │
//!                              delivery ──► rows, binary, copy_out; copy_in
//!                                 │
//!                               runner ──► Warehouse::execute, in a task of its own
//! ```

mod arrays;
mod binary;
mod command;
mod connection;
mod copy_in;
mod copy_out;
mod delivery;
mod extended;
mod parameters;
mod rows;
mod runner;
mod scram;
mod startup;
mod throttle;
mod wire;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use mayfly_catalog::{Error, SqlState};
use mayfly_warehouse::{Warehouse, journal};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use self::connection::Connection;
use self::throttle::Throttle;
use self::wire::Wire;
use super::listener;
use super::newcomers::{Newcomer, Newcomers};

/// What all connections share.
struct Port {
    warehouse: Warehouse,
    tls: TlsAcceptor,
    throttle: Throttle,
    shutdown: CancellationToken,
}

/// Why a message could not be served.
#[derive(Debug)]
enum Failure {
    /// The connection goes on.
    Statement(Error),
    /// It ends, and the client is told why.
    Fatal(Error),
    /// The client has left.
    Gone,
}

type Outcome<T> = Result<T, Failure>;

/// Returns once `shutdown` has ended every connection.
pub async fn serve(mut socket: TcpListener, tls: TlsAcceptor, warehouse: Warehouse, shutdown: CancellationToken) {
    let port = Arc::new(Port { warehouse, tls, throttle: Throttle::default(), shutdown });
    let (mut newcomers, mut connections) = (Newcomers::default(), JoinSet::new());
    while let Some((stream, peer)) = port.shutdown.run_until_cancelled(listener::accept(&mut socket)).await {
        while connections.try_join_next().is_some() {}
        connections.spawn(port.clone().attend(stream, peer, newcomers.add()));
    }
    drop(socket);
    while connections.join_next().await.is_some() {}
}

impl Port {
    async fn attend(self: Arc<Self>, stream: TcpStream, peer: SocketAddr, newcomer: Newcomer) {
        let mut wire = Wire::new(self.shutdown.child_token());
        let Some(login) = newcomer.enter(self.admit(&mut wire, stream, peer)).await else { return };
        match login {
            Ok(login) => {
                let (warehouse, session, began) =
                    (login.backend.warehouse().clone(), login.session.clone(), Instant::now());
                Connection::new(wire, login).serve().await;
                let ending = journal::Connection::new(journal::Event::Ended, Some(peer), scram::MECHANISM);
                warehouse.note_connection(&session, journal::Connection { duration: began.elapsed(), ..ending });
            }
            Err(failure) => wire.end(failure).await,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Statement(error)
    }
}

fn violation(message: impl Into<String>) -> Error {
    Error::new(SqlState::PROTOCOL_VIOLATION, message)
}
