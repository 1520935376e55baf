//! Taking a statement's rows to the client, as many and as fast as it asks for them.
//!
//! A portal that is suspended leaves its statement waiting. If another statement needs the session before the portal is
//! closed, the rest of its rows are parked in a temporary file.

use std::io;

use bytes::{Buf, BytesMut};
use mayfly_catalog::{Error, Result};
use mayfly_warehouse::{ResultColumn, Rows, WaitingRows};
use pgwire::messages::data::MESSAGE_TYPE_BYTE_DATA_ROW;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufReader};

use super::Outcome;
use super::command::Command;
use super::connection::Connection;
use super::copy_out::CopyWriter;
use super::rows::Shape;
use super::runner::Event;
use super::wire::HEADER_BYTES;

/// Rows become messages in pieces this small, since those copies are outside the memory limit.
const ROWS_AT_ONCE: u64 = 128;
const BYTES_AT_ONCE: usize = 1 << 20;
const FILE_BUFFER_BYTES: usize = 256 << 10;

/// One statement's rows, on their way out.
pub struct Flow {
    pub shape: Shape,
    copy: Option<CopyWriter>,
    is_begun: bool,
    /// Made, and not yet sent.
    pending: Option<WaitingRows>,
    parked: Option<Parked>,
}

struct Parked {
    messages: BufReader<File>,
    rows: u64,
    tag: String,
}

enum Step {
    Rows(u64),
    Done(String),
}

impl Flow {
    pub fn new(command: &Command, shape: Shape) -> Self {
        let copy = if let Command::CopyOut(copy) = command { Some(CopyWriter::new(&copy.options)) } else { None };
        Self { shape, copy, is_begun: false, pending: None, parked: None }
    }

    pub fn is_parked(&self) -> bool {
        self.parked.is_some()
    }

    /// What comes before the first row.
    pub fn begin(&mut self, columns: &[ResultColumn], out: &mut BytesMut) -> Result<()> {
        match &mut self.copy {
            _ if std::mem::replace(&mut self.is_begun, true) => Ok(()),
            Some(copy) => self.shape.begin(&[], out).and_then(|()| copy.begin(columns, out)),
            None => self.shape.begin(columns, out),
        }
    }

    fn write(&mut self, rows: &Rows, out: &mut BytesMut) -> Result<()> {
        self.begin(rows.columns(), out)?;
        match &mut self.copy {
            Some(copy) => copy.write(rows, out),
            None => self.shape.write(rows, MESSAGE_TYPE_BYTE_DATA_ROW, out),
        }
    }
}

impl Connection {
    /// Sends up to `limit` rows. Returns the statement's tag if it has ended.
    pub(super) async fn deliver(&mut self, flow: &mut Flow, limit: u64) -> Outcome<Option<String>> {
        let (limit, mut sent) = (if flow.copy.is_some() { u64::MAX } else { limit }, 0);
        let mut out = BytesMut::new();
        while sent < limit {
            let step = self.step(flow, limit - sent, &mut out).await?;
            self.wire.output.extend_from_slice(&out);
            out.clear();
            match step {
                Step::Rows(count) => sent += count,
                Step::Done(_) if flow.copy.is_some() => return Ok(Some(format!("COPY {sent}"))),
                // As in Postgres, a portal counts the rows of its last Execute.
                Step::Done(tag) if tag.starts_with("SELECT ") && flow.shape.has_rows() => {
                    return Ok(Some(format!("SELECT {sent}")));
                }
                Step::Done(tag) => return Ok(Some(tag)),
            }
            self.wire.flush_if_full().await?;
        }
        Ok(None)
    }

    /// Frees the session, if a suspended portal has it.
    pub(super) async fn park(&mut self) -> Outcome<()> {
        let Some((name, mut flow)) = self.portals.take_waiting() else { return Ok(()) };
        let mut file = File::from_std(tempfile::tempfile().map_err(parking_failed)?);
        let (mut rows, mut out) = (0, BytesMut::new());
        let tag = loop {
            match self.step(&mut flow, u64::MAX, &mut out).await? {
                Step::Rows(count) => rows += count,
                Step::Done(tag) => break tag,
            }
            if out.len() >= FILE_BUFFER_BYTES {
                file.write_all_buf(&mut out).await.map_err(parking_failed)?;
            }
        };
        let rewound = async {
            file.write_all_buf(&mut out).await?;
            file.flush().await?;
            file.rewind().await
        };
        rewound.await.map_err(parking_failed)?;
        flow.parked = Some(Parked { messages: BufReader::with_capacity(FILE_BUFFER_BYTES, file), rows, tag });
        self.portals.suspend(&name, flow);
        Ok(())
    }

    /// Appends the messages of up to `limit` rows, or those that end the statement.
    async fn step(&mut self, flow: &mut Flow, limit: u64, out: &mut BytesMut) -> Outcome<Step> {
        let limit = limit.min(ROWS_AT_ONCE);
        loop {
            if flow.pending.is_some() || flow.parked.is_some() {
                self.backend.check_canceled()?;
                // A reader that keeps up would otherwise keep this thread from all else.
                tokio::task::coop::consume_budget().await;
            }
            if let Some(parked) = &mut flow.parked {
                return Ok(parked.read(limit, out).await.map_err(parking_failed)?);
            }
            if let Some(rows) = flow.pending.take() {
                let (first, rest) = rows.take(limit as usize, BYTES_AT_ONCE);
                flow.pending = rest;
                flow.write(&first, out)?;
                return Ok(Step::Rows(first.len() as u64));
            }
            let event = tokio::select! {
                biased;
                reason = self.backend.canceled() => {
                    self.runner.cancel(reason);
                    continue;
                }
                failure = self.wire.lost() => return Err(failure),
                event = self.runner.next() => event,
            };
            match event {
                Event::Rows(rows) => flow.pending = Some(self.backend.warehouse().hold(rows)?),
                Event::Message(level, text) => {
                    self.wire.inform(level, text)?;
                    self.wire.flush().await?;
                }
                Event::Upload(upload) => {
                    flow.begin(&[], &mut self.wire.output)?;
                    self.receive(upload).await?;
                }
                Event::Done(outcome) => {
                    let summary = outcome?;
                    summary.notices.into_iter().try_for_each(|notice| self.wire.inform("INFO", notice))?;
                    flow.begin(&summary.columns, out)?;
                    flow.copy.as_ref().map(|copy| copy.end(out)).transpose()?;
                    return Ok(Step::Done(summary.tag));
                }
            }
        }
    }
}

impl Parked {
    async fn read(&mut self, limit: u64, out: &mut BytesMut) -> io::Result<Step> {
        let (mut count, full) = (0, out.len() + BYTES_AT_ONCE);
        while count < limit.min(self.rows) && out.len() < full {
            count += 1;
            let mut header = [0; HEADER_BYTES];
            self.messages.read_exact(&mut header).await?;
            out.extend_from_slice(&header);
            let start = out.len();
            out.resize(start + (&header[1..]).get_u32() as usize - 4, 0);
            self.messages.read_exact(&mut out[start..]).await?;
        }
        self.rows -= count;
        Ok(if count == 0 { Step::Done(self.tag.clone()) } else { Step::Rows(count) })
    }
}

fn parking_failed(cause: io::Error) -> Error {
    Error::io(format!("holding a portal's rows in {} (TMPDIR moves it)", std::env::temp_dir().display()), &cause)
}
