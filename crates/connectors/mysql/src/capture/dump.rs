//! The events of the binary log, as the server sends them to a replica.

use std::io::{BufRead, BufReader, Cursor, Read};

use mysql::binlog::BinlogChecksumAlg::BINLOG_CHECKSUM_ALG_CRC32 as CRC32;
use mysql::{BinlogDumpFlags, BinlogRequest, BinlogStream};
use skippr_database::capture::Position;
use skippr_error::{Error, ErrorKind, Result};

use super::position::{FILE_START, file_name, parse_file_name, position, split};
use crate::binlog::bytes::little;
use crate::binlog::events::{self, FORMAT_DESCRIPTION, HEARTBEATS, ROTATE, TRANSACTION_PAYLOAD};
use crate::connection::{Answer, Connection};
use crate::errors::Errors;
use crate::server::MysqlServer;

/// An idle server sends a heartbeat this often, so no read takes much longer.
const HEARTBEAT_NANOS: u64 = 100_000_000;
const HEADER_BYTES: usize = 19;
/// Flags of an event.
const ARTIFICIAL: u16 = 0x20;
const IGNORABLE: u16 = 0x80;
const START_ENCRYPTION: u8 = 164;

pub(super) struct Event {
    pub kind: u8,
    /// In seconds since 1970.
    pub timestamp: u32,
    pub is_ignorable: bool,
    pub body: Vec<u8>,
}

pub(super) struct Dump {
    events: BinlogStream,
    errors: Errors,
    /// Where the last event has ended.
    file: u64,
    offset: u64,
    has_format: bool,
    /// The events that are left of a compressed transaction.
    payload: Option<Box<dyn BufRead + Send>>,
}

impl Dump {
    /// Without a `server_id`, it takes no replica's place, and ends with the log.
    pub fn open(
        server: &MysqlServer,
        base: &str,
        from: Position,
        server_id: Option<u32>,
    ) -> Result<Answer<Self>> {
        let (mut connection, (file, offset)) = (Connection::open(server)?, split(from));
        // The capability makes MariaDB send its own events as they are, and not stand-ins.
        connection.run(&format!(
            "SET @master_heartbeat_period = {HEARTBEAT_NANOS}, @source_heartbeat_period = {HEARTBEAT_NANOS}, \
                @mariadb_slave_capability = 4"
        ))?;
        let mut request = BinlogRequest::new(server_id.unwrap_or(0))
            .with_filename(file_name(base, file).into_bytes())
            .with_pos(offset);
        if server_id.is_none() {
            request = request.with_flags(BinlogDumpFlags::BINLOG_DUMP_NON_BLOCK);
        }
        let events = connection.into_bounded()?.get_binlog_stream(request);
        let errors = server.errors.clone();
        Ok(events.map(|events| Self {
            events,
            errors,
            file,
            offset,
            has_format: false,
            payload: None,
        }))
    }

    /// Where the next event starts.
    pub fn position(&self) -> Position {
        position(self.file, self.offset)
    }

    /// Whether another dump could start at [`Dump::position`].
    pub fn can_resume(&self) -> bool {
        self.offset < u32::MAX.into() && self.payload.is_none()
    }

    /// `None` once the server has ended the dump.
    pub fn next(&mut self) -> Result<Answer<Option<Event>>> {
        if let Some(payload) = &mut self.payload {
            let event = inner_event(payload);
            if payload.fill_buf().is_ok_and(<[u8]>::is_empty) {
                self.payload = None;
            }
            return event.map(|event| Ok(Some(event))).ok_or_else(|| self.garbled());
        }
        let event = match self.events.next().transpose() {
            Ok(Some(event)) => event,
            other => return Ok(other.map(|_| None)),
        };
        let (header, body) = (event.header(), event.data());
        let (kind, flags) = (header.event_type_raw(), header.flags_raw());
        let is_preamble = matches!(kind, FORMAT_DESCRIPTION | START_ENCRYPTION)
            && (self.offset > FILE_START || header.log_pos() == 0);
        if flags & ARTIFICIAL == 0 && !HEARTBEATS.contains(&kind) && !is_preamble {
            let checksum = event.checksum().filter(|_| kind != FORMAT_DESCRIPTION);
            if checksum.is_some_and(|sum| sum != event.calc_checksum(CRC32).to_le_bytes()) {
                return Err(self.garbled());
            }
            self.offset = end_of(self.offset, header.event_size(), header.log_pos());
        }
        self.has_format |= kind == FORMAT_DESCRIPTION;
        // The first rotation only repeats the request, and its checksum has not been cut off.
        if kind == ROTATE && self.has_format {
            let name = body.get(8..).and_then(|name| str::from_utf8(name).ok());
            let (_, file) = name.and_then(parse_file_name).ok_or_else(|| self.garbled())?;
            (self.file, self.offset) = (file, FILE_START);
        }
        if kind == TRANSACTION_PAYLOAD {
            self.payload = Some(unpack(body).ok_or_else(|| self.garbled())?);
            return self.next();
        }
        let (timestamp, is_ignorable) = (header.timestamp(), flags & IGNORABLE != 0);
        Ok(Ok(Some(Event { kind, timestamp, is_ignorable, body: body.into() })))
    }

    /// As [`Dump::next`], where the server has no reason to end or to refuse.
    pub fn expect_next(&mut self) -> Result<Event> {
        let cause = match self.next()? {
            Ok(Some(event)) => return Ok(event),
            Ok(None) => Error::state("the server has ended the stream"),
            Err(error) => self.errors.of_statement(&error),
        };
        Err(Error::new(
            ErrorKind::Retry,
            format!("lost the binary log of {}", self.errors.server()),
        )
        .caused_by(cause)
        .fix("check the server, and that no other reader has this server_id"))
    }

    pub fn garbled(&self) -> Error {
        Error::data(format!("cannot read the binary log of {}", self.errors.server()))
            .cause(format!("an event near offset {} of file {} is damaged", self.offset, self.file))
            .fix("`skipprd reload` copies the tables again, and goes on from the log's end")
    }
}

/// An event says where it ends in 32 bits, which wrap in a huge transaction. Within a transaction,
/// newer releases of MariaDB say zero.
fn end_of(start: u64, size: u32, said: u32) -> u64 {
    let expected = start + u64::from(size);
    let skipped = if said == 0 { 0 } else { said.wrapping_sub(expected as u32) as i32 };
    expected.saturating_add_signed(skipped.into())
}

/// Only the compressed bytes are held, however large the transaction is.
fn unpack(body: &[u8]) -> Option<Box<dyn BufRead + Send>> {
    let (is_compressed, bytes) = events::payload(body)?;
    let bytes = Cursor::new(bytes.to_vec());
    Some(match is_compressed {
        true => Box::new(BufReader::new(zstd::Decoder::with_buffer(bytes).ok()?)),
        false => Box::new(bytes),
    })
}

/// An event within a compressed transaction has no checksum.
fn inner_event(payload: &mut impl Read) -> Option<Event> {
    let (mut header, mut body) = ([0; HEADER_BYTES], Vec::new());
    payload.read_exact(&mut header).ok()?;
    let length = little(&header[9..13]).checked_sub(HEADER_BYTES as u64)?;
    let is_whole = payload.take(length).read_to_end(&mut body).ok()? as u64 == length;
    let is_ignorable = little(&header[17..]) as u16 & IGNORABLE != 0;
    is_whole.then(|| Event {
        kind: header[4],
        timestamp: little(&header[..4]) as u32,
        is_ignorable,
        body,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_go_on_past_four_gibibytes() {
        assert_eq!(end_of((1 << 32) - 10, 30, 20), (1 << 32) + 20);
        assert_eq!(end_of((1 << 32) - 10, 10, 0), 1 << 32);
        assert_eq!(end_of((2 << 32) + 100, 30, 150), (2 << 32) + 150);
        assert!(position(7, 5 << 32) < position(8, FILE_START));
    }
}
