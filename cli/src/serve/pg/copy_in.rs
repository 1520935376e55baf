//! COPY FROM STDIN. What the client sends goes to a temporary file, which is then loaded like any other: on all cores,
//! and again if the statement loses a race.

use std::io;

use bytes::{Buf, BufMut, BytesMut};
use mayfly_catalog::{Error, Result, SqlState, SqlType};
use mayfly_dialect::copy::Format;
use pgwire::messages::PgWireFrontendMessage as Frontend;
use pgwire::messages::copy::CopyInResponse;
use tempfile::NamedTempFile;
use tokio::fs::File;
use tokio::io::AsyncWriteExt;

use super::connection::Connection;
use super::copy_out::{BINARY_HEADER, escape};
use super::runner::Upload;
use super::wire::Request;
use super::{Failure, Outcome, binary, violation};

const MAX_UPLOAD_BYTES: u64 = 256 << 30;
const FILE_BUFFER_BYTES: usize = 1 << 20;
/// That of any load.
const MAX_ROW_BYTES: usize = 4 << 20;

/// Turns the binary format into the text format.
struct BinaryRows {
    fields: Vec<SqlType>,
    /// The start of a row that is not yet whole.
    input: BytesMut,
    /// `None` before the header.
    rows: Option<u64>,
    has_ended: bool,
}

impl Connection {
    pub(super) async fn receive(&mut self, Upload { fields, format, reply }: Upload) -> Outcome<()> {
        let (file, path) = NamedTempFile::with_prefix("mayfly-copy-").map_err(holding_failed)?.into_parts();
        let (mut file, mut buffer, mut bytes) = (File::from_std(file), BytesMut::new(), 0);
        let is_binary = format == Format::Binary;
        self.wire.send(CopyInResponse::new(
            is_binary.into(),
            fields.len() as i16,
            vec![is_binary.into(); fields.len()],
        ))?;
        self.wire.flush().await?;
        let mut binary = is_binary.then(|| BinaryRows { fields, input: BytesMut::new(), rows: None, has_ended: false });
        while let Some(data) = self.next_data().await? {
            bytes += data.len() as u64;
            if bytes > MAX_UPLOAD_BYTES {
                let message = format!("COPY FROM STDIN takes up to {} GB; load in parts", MAX_UPLOAD_BYTES >> 30);
                return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).into());
            }
            match &mut binary {
                Some(rows) => rows.add(&data, &mut buffer)?,
                None => buffer.put(data),
            }
            if buffer.len() >= FILE_BUFFER_BYTES {
                file.write_all_buf(&mut buffer).await.map_err(holding_failed)?;
            }
        }
        if let Some(rows) = binary.filter(|rows| rows.rows.is_none() || !rows.input.is_empty()) {
            return Err(rows.bad("the data ends too early").into());
        }
        file.write_all_buf(&mut buffer).await.map_err(holding_failed)?;
        file.flush().await.map_err(holding_failed)?;
        // The statement may have run out of time.
        let _ = reply.send(path);
        Ok(())
    }

    async fn next_data(&mut self) -> Outcome<Option<bytes::Bytes>> {
        loop {
            let request = tokio::select! {
                biased;
                reason = self.backend.canceled() => return Err(reason.into()),
                request = self.wire.next() => request?,
            };
            match request {
                Request::Message(Frontend::CopyData(copy)) => return Ok(Some(copy.data)),
                Request::Message(Frontend::CopyDone(_)) => return Ok(None),
                Request::Message(Frontend::CopyFail(fail)) => {
                    let message = format!("COPY from stdin failed: {}", fail.message);
                    return Err(Error::new(SqlState::QUERY_CANCELED, message).into());
                }
                // A client sends these after any Execute, before it can know that it has started a COPY.
                Request::Message(Frontend::Flush(_) | Frontend::Sync(_)) => {}
                _ => return Err(Failure::Fatal(violation("another message has come in the middle of COPY's data"))),
            }
        }
    }
}

impl BinaryRows {
    fn add(&mut self, data: &[u8], out: &mut BytesMut) -> Result<()> {
        self.input.put(data);
        if self.rows.is_none() {
            let Some(header) = self.input.first_chunk() else { return Ok(()) };
            if header != BINARY_HEADER {
                return Err(self.bad("the data does not start with the binary format's plain header"));
            }
            self.input.advance(BINARY_HEADER.len());
            self.rows = Some(0);
        }
        while let Some(length) = self.row(out)? {
            self.input.advance(length);
            self.rows = self.rows.map(|rows| rows + 1);
        }
        if self.input.len() > MAX_ROW_BYTES {
            Err(self.bad("the row is longer than the limit of 4 MB"))
        } else {
            Ok(())
        }
    }

    /// Converts the first row and returns its length, if all of it is there.
    fn row(&mut self, out: &mut BytesMut) -> Result<Option<usize>> {
        let mut rest = &self.input[..];
        match rest.try_get_i16() {
            _ if self.has_ended && !self.input.is_empty() => return Err(self.bad("more follows the end marker")),
            Err(_) => return Ok(None),
            Ok(-1) => {
                self.has_ended = true;
                return Ok(Some(2));
            }
            Ok(count) if count as usize == self.fields.len() => {}
            Ok(count) => {
                return Err(self.bad(&format!("the row has {count} fields and COPY expects {}", self.fields.len())));
            }
        }
        let mut values = Vec::with_capacity(self.fields.len());
        for _ in &self.fields {
            match rest.try_get_i32().map(|length| (length, rest.split_off(..length as usize))) {
                Ok((-1, _)) => values.push(None),
                Ok((_, Some(value))) => values.push(Some(value)),
                _ => return Ok(None),
            }
        }
        for (index, (value, field)) in values.into_iter().zip(&self.fields).enumerate() {
            match value.map(|bytes| binary::read(field.oid(), bytes)) {
                Some(Ok(text)) => escape(&text, b'\t', out),
                Some(Err(error)) => {
                    return Err(Error {
                        state: error.state,
                        ..self.bad(&format!("field {}: {}", index + 1, error.message))
                    });
                }
                None => out.put_slice(b"\\N"),
            }
            out.put_u8(if index + 1 < self.fields.len() { b'\t' } else { b'\n' });
        }
        Ok(Some(self.input.len() - rest.len()))
    }

    fn bad(&self, message: &str) -> Error {
        Error::new(SqlState::BAD_COPY_FILE_FORMAT, format!("STDIN, row {}: {message}", self.rows.unwrap_or(0) + 1))
    }
}

fn holding_failed(cause: io::Error) -> Error {
    Error::io(format!("holding COPY's data in {} (TMPDIR moves it)", std::env::temp_dir().display()), &cause)
}
