//! Accepting connections. The HTTP port takes TLS from anyone, and plain text from this machine only.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::serve::Listener;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{Instant, Sleep, sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::is_local;
use super::newcomers::Newcomers;
use super::tls::HANDSHAKE;

const MAX_HTTP_CONNECTIONS: usize = 500;
/// Of a connection's first headers we wait for no more than this; the HTTP server judges the rest.
const HEAD_BYTES: u64 = 64 << 10;
/// For TLS and the first request's headers.
const HANDSHAKE_TIME: Duration = Duration::from_secs(30);
const HTTP_IDLE_TIME: Duration = Duration::from_secs(600);
const TLS_REQUIRED: &[u8] = b"HTTP/1.1 400 Bad Request\r\ncontent-type: text/plain\r\nconnection: close\r\n\r\n\
                              TLS is required from other machines; use https://\n";

pub trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for S {}

pub struct HttpListener {
    port: TcpListener,
    tls: TlsAcceptor,
    room: Arc<Semaphore>,
    newcomers: Newcomers,
    /// They run side by side, so that a silent peer holds up no other.
    handshakes: JoinSet<Option<(HttpStream, SocketAddr)>>,
}

/// It ends when no byte has gone either way for too long.
pub struct HttpStream {
    stream: Box<dyn Stream>,
    idle: Pin<Box<Sleep>>,
    _room: OwnedSemaphorePermit,
}

/// A peer that goes without a word, as when its network does, is noticed within two minutes.
pub async fn accept(port: &mut TcpListener) -> (TcpStream, SocketAddr) {
    let (stream, peer) = Listener::accept(port).await;
    let probes = TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(6));
    // These fail only if the peer has gone, which the first read shows.
    let _ = stream.set_nodelay(true).and_then(|()| SockRef::from(&stream).set_tcp_keepalive(&probes));
    (stream, peer)
}

pub async fn starts_with_tls(stream: &TcpStream) -> io::Result<bool> {
    let mut first = [0];
    stream.peek(&mut first).await.map(|_| first == [HANDSHAKE])
}

impl HttpListener {
    pub fn new(port: TcpListener, tls: TlsAcceptor) -> Self {
        let room = Arc::new(Semaphore::new(MAX_HTTP_CONNECTIONS));
        Self { port, tls, room, newcomers: Newcomers::default(), handshakes: JoinSet::new() }
    }
}

impl Listener for HttpListener {
    type Io = HttpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (HttpStream, SocketAddr) {
        loop {
            tokio::select! {
                Some(done) = self.handshakes.join_next() => {
                    if let Ok(Some(accepted)) = done {
                        return accepted;
                    }
                }
                (stream, peer) = accept(&mut self.port) => {
                    let (newcomer, room, tls) = (self.newcomers.add(), self.room.clone(), self.tls.clone());
                    self.handshakes.spawn(async move {
                        let entry = async { with_request(secure(stream, peer, tls).await?).await };
                        let stream = newcomer.enter(timeout(HANDSHAKE_TIME, entry)).await?.ok()?.ok()?;
                        let room = room.try_acquire_owned().ok()?;
                        Some((HttpStream { stream, idle: Box::pin(sleep(HTTP_IDLE_TIME)), _room: room }, peer))
                    });
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.port.local_addr()
    }
}

async fn secure(mut stream: TcpStream, peer: SocketAddr, tls: TlsAcceptor) -> io::Result<Box<dyn Stream>> {
    if starts_with_tls(&stream).await? {
        return Ok(Box::new(tls.accept(stream).await?));
    }
    if is_local(peer.ip()) {
        return Ok(Box::new(stream));
    }
    stream.write_all(TLS_REQUIRED).await?;
    stream.shutdown().await?;
    // Closing with the request unread would reset the connection, and the answer could be lost.
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    Err(io::ErrorKind::PermissionDenied.into())
}

/// Waits for the blank line after the first headers. The stream that it returns gives them again.
async fn with_request(stream: Box<dyn Stream>) -> io::Result<Box<dyn Stream>> {
    let (reader, writer) = tokio::io::split(stream);
    let (mut reader, mut head) = (BufReader::new(reader).take(HEAD_BYTES), Vec::new());
    while reader.read_until(b'\n', &mut head).await? > 0 && !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {}
    Ok(Box::new(tokio::io::join(io::Cursor::new(head).chain(reader.into_inner()), writer)))
}

impl HttpStream {
    fn watch<T>(&mut self, context: &mut Context, poll: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if poll.is_pending() {
            return self.idle.as_mut().poll(context).map(|()| Err(io::ErrorKind::TimedOut.into()));
        }
        self.idle.as_mut().reset(Instant::now() + HTTP_IDLE_TIME);
        poll
    }
}

impl AsyncRead for HttpStream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_read(context, buffer);
        self.watch(context, poll)
    }
}

impl AsyncWrite for HttpStream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.watch(context, poll)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

/// Tests talk only to loopback, so they say which address the peer is to have.
#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::serve::tls::Tls;

    pub const FAR_AWAY: &str = "192.0.2.7:4000";

    /// The client's end and the server's.
    pub async fn sockets() -> (TcpStream, TcpStream) {
        let port = TcpListener::bind("127.0.0.1:0").await.unwrap();
        (TcpStream::connect(port.local_addr().unwrap()).await.unwrap(), port.accept().await.unwrap().0)
    }

    #[tokio::test]
    async fn http_from_another_machine_needs_tls() {
        let (tls, connector) = Tls::for_tests();
        for (peer, is_served) in [(FAR_AWAY, false), ("[::ffff:127.0.0.1]:4000", true), ("[2001:db8::1]:4000", false)] {
            let (mut client, server) = sockets().await;
            client.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
            client.shutdown().await.unwrap();
            let served = secure(server, peer.parse().unwrap(), tls.http.clone()).await;
            assert_eq!(served.is_ok(), is_served, "{peer}");
            if !is_served {
                let mut answer = String::new();
                client.read_to_string(&mut answer).await.unwrap();
                assert!(answer.starts_with("HTTP/1.1 400") && answer.contains("use https://"), "{answer}");
            }
        }
        let (client, server) = sockets().await;
        let connecting = connector.connect("localhost".try_into().unwrap(), client);
        let (client, served) = tokio::join!(connecting, secure(server, FAR_AWAY.parse().unwrap(), tls.http));
        assert!(client.is_ok() && served.is_ok());
    }
}
