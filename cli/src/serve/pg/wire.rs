//! One connection's bytes, as messages.

use std::io;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use futures::FutureExt;
use mayfly_catalog::{Error, Result, SqlState};
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use pgwire::messages::{DecodeContext, Message, PgWireFrontendMessage as Frontend, ProtocolVersion};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::rows::STALE;
use super::{Failure, Outcome, violation};
use crate::serve::listener::Stream;

const MAX_LOGIN_MESSAGE_BYTES: usize = 10_000;
/// Room for several statements of the largest size.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// How far we read ahead of the message being served, to see what follows it or that the client has gone.
const READ_AHEAD_BYTES: usize = 1 << 20;
const BUFFER_BYTES: usize = 64 << 10;
const FAREWELL_TIME: Duration = Duration::from_secs(1);
/// A message's type and length.
pub const HEADER_BYTES: usize = 5;

pub struct Wire {
    stream: Box<dyn Stream>,
    input: BytesMut,
    pub output: BytesMut,
    max_message_bytes: usize,
    /// How long the client may neither send nor read while we wait for it.
    patience: Duration,
    /// Ends the connection.
    pub ending: CancellationToken,
}

pub enum Request {
    Message(Frontend),
    /// A Query or else a Parse, whose text pgwire would alter.
    NotUtf8 {
        is_query: bool,
    },
}

impl Wire {
    /// It has no peer until [`Self::attach`].
    pub fn new(ending: CancellationToken) -> Self {
        let (stream, input, output) = (Box::new(tokio::io::empty()), BytesMut::new(), BytesMut::new());
        Self { stream, input, output, max_message_bytes: MAX_LOGIN_MESSAGE_BYTES, patience: Duration::MAX, ending }
    }

    pub fn attach(&mut self, stream: impl Stream + 'static) {
        self.stream = Box::new(stream);
    }

    pub async fn start_tls(&mut self, tls: &TlsAcceptor) -> Outcome<()> {
        let plain = std::mem::replace(&mut self.stream, Box::new(tokio::io::empty()));
        self.attach(tls.accept(plain).await.map_err(gone)?);
        Ok(())
    }

    pub fn log_in(&mut self, patience: Duration) {
        (self.max_message_bytes, self.patience) = (MAX_MESSAGE_BYTES, patience);
    }

    /// One of the first messages, which have no type. Nothing after it is read, so no plain text can pass for TLS's.
    pub async fn start_packet(&mut self) -> Outcome<BytesMut> {
        let length = self.stream.read_u32().await.map_err(gone)?;
        if !(8..=MAX_LOGIN_MESSAGE_BYTES).contains(&(length as usize)) {
            return Err(Failure::Fatal(violation(
                "this port speaks the Postgres protocol, and that is no start of it",
            )));
        }
        let mut packet = BytesMut::from(&length.to_be_bytes()[..]);
        packet.resize(length as usize, 0);
        self.stream.read_exact(&mut packet[4..]).await.map_err(gone)?;
        Ok(packet)
    }

    /// The future may be dropped.
    pub async fn next(&mut self) -> Outcome<Request> {
        loop {
            self.check_ending()?;
            if let Some(length) = self.frame_at(0)?.map(<[u8]>::len) {
                return decode(self.input.split_to(length)).map_err(Failure::Fatal);
            }
            self.wait_for_input().await?;
        }
    }

    /// The next message whose type is not among `passed`, left unread. There is none once the client may be waiting
    /// for us, after a Flush.
    pub async fn peek(&mut self, passed: &[u8]) -> Outcome<Option<&[u8]>> {
        let (mut start, mut is_flushed) = (0, false);
        loop {
            match self.frame_at(start)?.map(|frame| (frame[0], frame.len())) {
                Some((kind, length)) if !passed.contains(&kind) => return Ok(Some(&self.input[start..start + length])),
                Some((kind, length)) => (start, is_flushed) = (start + length, is_flushed || kind == b'H'),
                None if start > READ_AHEAD_BYTES => return Ok(None),
                None if is_flushed => match self.read().now_or_never() {
                    Some(read) => read?,
                    None => return Ok(None),
                },
                None => self.wait_for_input().await?,
            }
        }
    }

    /// Waits until the client leaves or the connection is ended. What it sends meanwhile is kept.
    pub async fn lost(&mut self) -> Failure {
        let ending = self.ending.clone();
        let left = async {
            while self.input.len() < READ_AHEAD_BYTES {
                if let Err(failure) = self.read().await {
                    return failure;
                }
            }
            std::future::pending().await
        };
        ending.run_until_cancelled(left).await.unwrap_or_else(terminated)
    }

    pub fn send(&mut self, message: impl Message) -> Result<()> {
        encode(&message, &mut self.output)
    }

    pub fn warn(&mut self, warning: &Error) -> Result<()> {
        self.send(NoticeResponse::new(fields("WARNING", warning)))
    }

    pub fn inform(&mut self, level: &str, message: String) -> Result<()> {
        self.send(NoticeResponse::new(fields(level, &Error::new(SqlState::SUCCESSFUL_COMPLETION, message))))
    }

    pub fn report(&mut self, error: &Error) -> Result<()> {
        self.send(ErrorResponse::new(fields("ERROR", error)))
    }

    pub async fn flush_if_full(&mut self) -> Outcome<()> {
        if self.output.len() < BUFFER_BYTES { Ok(()) } else { self.flush().await }
    }

    /// Returns when the system has taken everything, which is what slows a statement to its reader's pace.
    pub async fn flush(&mut self) -> Outcome<()> {
        while !self.output.is_empty() {
            if patiently(&self.ending, self.patience, self.stream.write_buf(&mut self.output)).await? == 0 {
                return Err(Failure::Gone);
            }
        }
        patiently(&self.ending, self.patience, self.stream.flush()).await
    }

    /// Says why, if the client is there and reads.
    pub async fn end(mut self, failure: Failure) {
        if let Failure::Statement(error) | Failure::Fatal(error) = failure {
            let _ = self.send(ErrorResponse::new(fields("FATAL", &error)));
        }
        let farewell = async {
            self.stream.write_all(&self.output).await?;
            self.stream.shutdown().await?;
            // Closing with input unread would reset the connection, and the reason could be lost.
            tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await
        };
        let _ = timeout(FAREWELL_TIME, farewell).await;
    }

    pub fn check_ending(&self) -> Outcome<()> {
        if self.ending.is_cancelled() { Err(terminated()) } else { Ok(()) }
    }

    /// The message at `start` of the input, if all of it is there.
    fn frame_at(&self, start: usize) -> Outcome<Option<&[u8]>> {
        let Some(&[kind, ref length @ ..]) = self.input[start..].first_chunk::<HEADER_BYTES>() else { return Ok(None) };
        let (length, limit) = (u32::from_be_bytes(*length) as usize, self.max_message_bytes);
        if !b"BCDEHPQSXcdfp".contains(&kind) || length < 4 {
            return Err(Failure::Fatal(violation(format!("no message has the type {kind} and the length {length}"))));
        }
        if length > limit {
            let message = format!("the message has {length} bytes, and the limit is {limit}; send less at once");
            return Err(Failure::Fatal(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)));
        }
        Ok(self.input.get(start..start + 1 + length))
    }

    async fn wait_for_input(&mut self) -> Outcome<()> {
        let (ending, patience) = (self.ending.clone(), self.patience);
        patiently(&ending, patience, self.read().map(Ok)).await?
    }

    /// The buffer grows with what arrives, and not with what a length promises.
    async fn read(&mut self) -> Outcome<()> {
        if self.input.capacity() - self.input.len() < BUFFER_BYTES / 16 {
            if self.input.is_empty() {
                self.input = BytesMut::new();
            }
            self.input.reserve(BUFFER_BYTES);
        }
        if self.stream.read_buf(&mut self.input).await.map_err(gone)? == 0 { Err(Failure::Gone) } else { Ok(()) }
    }
}

pub fn encode(message: &impl Message, out: &mut BytesMut) -> Result<()> {
    let start = out.len();
    message.encode(out).map_err(Error::internal).inspect_err(|_| out.truncate(start))
}

/// Appends a message whose body `write` appends. pgwire's DataRow and CopyData would each need a buffer of their own.
pub fn frame(kind: u8, out: &mut BytesMut, write: impl FnOnce(&mut BytesMut) -> Result<()>) -> Result<()> {
    out.put_u8(kind);
    counted(out, 4, write)
}

/// Appends what `write` does, after its length plus `extra`.
pub fn counted(out: &mut BytesMut, extra: usize, write: impl FnOnce(&mut BytesMut) -> Result<()>) -> Result<()> {
    let start = out.len();
    out.put_i32(0);
    write(out)?;
    let length = i32::try_from(out.len() - start - 4 + extra)
        .map_err(|_| Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "a row is larger than 2 GB; select less"))?;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

/// For a string that ends at its first NUL.
pub fn without_nul(text: &str) -> String {
    text.replace('\0', "\\0")
}

pub fn context() -> DecodeContext {
    let mut context = DecodeContext::new(ProtocolVersion::PROTOCOL3_0);
    (context.awaiting_frontend_ssl, context.awaiting_frontend_startup) = (false, false);
    context
}

/// pgwire passes over a missing terminator and bytes that are left, so its reading must account for the whole length.
fn decode(mut frame: BytesMut) -> Result<Request> {
    let (kind, length) = (frame[0], frame.len() - 1);
    let texts = match kind {
        b'Q' => 1,
        b'P' => 2,
        _ => 0,
    };
    if frame[HEADER_BYTES..].split(|byte| *byte == 0).take(texts).any(|text| str::from_utf8(text).is_err()) {
        return Ok(Request::NotUtf8 { is_query: kind == b'Q' });
    }
    let malformed = || violation(format!("a message of type '{}' is malformed", char::from(kind)));
    let message = Frontend::decode(&mut frame, &context()).ok().flatten().ok_or_else(malformed)?;
    let read = match &message {
        Frontend::Query(query) => query.message_length(),
        Frontend::Parse(parse) => parse.message_length(),
        Frontend::Bind(bind) => bind.message_length(),
        Frontend::Describe(describe) => describe.message_length(),
        Frontend::Execute(execute) => execute.message_length(),
        Frontend::Close(close) => close.message_length(),
        Frontend::Sync(_) | Frontend::Flush(_) | Frontend::CopyDone(_) => 4,
        _ => length,
    };
    if read == length { Ok(Request::Message(message)) } else { Err(malformed()) }
}

fn fields(severity: &str, error: &Error) -> Vec<(u8, String)> {
    let mut fields = vec![(b'S', severity.to_owned()), (b'V', severity.to_owned()), (b'C', error.state.to_string())];
    fields.push((b'M', without_nul(&error.message)));
    // By this name of one of Postgres's routines, drivers know to prepare the statement again.
    fields.extend(error.message.starts_with(STALE).then(|| (b'R', "RevalidateCachedQuery".into())));
    fields
}

async fn patiently<T>(
    ending: &CancellationToken,
    time: Duration,
    io: impl Future<Output = io::Result<T>>,
) -> Outcome<T> {
    let idle = |_| {
        let message = format!("the session was idle for {} seconds, and has ended; connect again", time.as_secs());
        Failure::Fatal(Error::new(SqlState::IDLE_SESSION_TIMEOUT, message))
    };
    ending.run_until_cancelled(timeout(time, io)).await.ok_or_else(terminated)?.map_err(idle)?.map_err(gone)
}

pub fn terminated() -> Failure {
    Failure::Fatal(Error::new(SqlState::ADMIN_SHUTDOWN, "terminating connection due to administrator command"))
}

pub fn gone(_: io::Error) -> Failure {
    Failure::Gone
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_client_that_neither_sends_nor_reads_runs_out_of_time() {
        let (_client, server) = tokio::io::duplex(16);
        let mut wire = Wire::new(CancellationToken::new());
        wire.attach(server);
        wire.log_in(Duration::from_secs(60));
        let is_timeout =
            |failure| matches!(failure, Some(Failure::Fatal(error)) if error.message.contains("60 seconds"));
        assert!(is_timeout(wire.next().await.err()));
        wire.output.put_bytes(0, 17);
        assert!(is_timeout(wire.flush().await.err()));
    }
}
