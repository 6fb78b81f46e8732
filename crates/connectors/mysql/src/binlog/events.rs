//! The bodies of events, without their common header and their checksum.

use std::borrow::Cow;

use super::bytes::Bytes;

pub(crate) const QUERY: u8 = 2;
pub(crate) const ROTATE: u8 = 4;
pub(crate) const FORMAT_DESCRIPTION: u8 = 15;
pub(crate) const XID: u8 = 16;
pub(crate) const EXECUTE_LOAD_QUERY: u8 = 18;
pub(crate) const TABLE_MAP: u8 = 19;
pub(crate) const HEARTBEATS: [u8; 2] = [27, 41];
pub(crate) const GTID: u8 = 33;
pub(crate) const ANONYMOUS_GTID: u8 = 34;
pub(crate) const XA_PREPARE: u8 = 38;
pub(crate) const PARTIAL_UPDATE_ROWS: u8 = 39;
pub(crate) const TRANSACTION_PAYLOAD: u8 = 40;
pub(crate) const TAGGED_GTID: u8 = 42;
pub(crate) const MARIADB_GTID: u8 = 162;
pub(crate) const QUERY_COMPRESSED: u8 = 165;
/// A stop, what goes with a statement, a statement's text beside its rows, and notes on the log.
pub(crate) const WITHOUT_EFFECT: [u8; 16] =
    [3, 5, 9, 11, 13, 14, 17, 28, 29, 35, 36, 37, 160, 161, 163, 164];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RowsKind {
    Write,
    Update,
    Delete,
}

impl RowsKind {
    pub fn of(event: u8) -> Option<Self> {
        match event {
            23 | 30 | 166 | 169 => Some(Self::Write),
            24 | 31 | 167 | 170 | PARTIAL_UPDATE_ROWS => Some(Self::Update),
            25 | 32 | 168 | 171 => Some(Self::Delete),
            _ => None,
        }
    }
}

pub(crate) struct RowsEvent<'b> {
    pub kind: RowsKind,
    /// Without this, foreign keys have done nothing.
    pub checks_foreign_keys: bool,
    /// A bitmap of the columns that the first image of a row has, and one for an update's second.
    pub present: [&'b [u8]; 2],
    pub rows: Cow<'b, [u8]>,
}

/// The number by which a table map and its rows refer to a table.
pub(crate) fn table_id(body: &[u8]) -> Option<usize> {
    Bytes(body).number(6)
}

impl<'b> RowsEvent<'b> {
    pub fn parse(event: u8, body: &'b [u8]) -> Option<Self> {
        let (kind, mut body) = (RowsKind::of(event)?, Bytes(body.get(6..)?));
        let checks_foreign_keys = body.number(2)? & 2 == 0;
        if matches!(event, 30..=39 | 169..) {
            // The length of the extra data counts its own two bytes.
            let length = body.number(2)?;
            body.take(length.checked_sub(2)?)?;
        }
        let width = body.packed()?.div_ceil(8);
        let first = body.take(width)?;
        let second = if kind == RowsKind::Update { body.take(width)? } else { first };
        let rows = if event >= 166 { body.inflate()?.into() } else { body.0.into() };
        Some(Self { kind, checks_foreign_keys, present: [first, second], rows })
    }
}

pub(crate) struct Query {
    /// The session's default database.
    pub database: String,
    pub sql_mode: u64,
    /// Of the text, if the event says.
    pub collation: Option<u32>,
    pub text: Vec<u8>,
}

impl Query {
    pub fn parse(event: u8, body: &[u8]) -> Option<Self> {
        let mut body = Bytes(body.get(8..)?);
        let (database_length, _error) = (body.number(1)?, body.number(2)?);
        let mut variables = Bytes(body.counted(2)?);
        let database = String::from_utf8_lossy(body.take(database_length)?).into();
        body.byte()?;
        let (mut sql_mode, mut collation) = (0, None);
        // A variable has no length, but both servers write these first.
        while collation.is_none() {
            match variables.byte() {
                Some(0 | 3) => _ = variables.take(4)?,
                Some(1) => sql_mode = variables.number(8)? as u64,
                Some(4) => collation = Some(variables.number(2)? as u32),
                Some(6) => _ = variables.counted(1)?,
                _ => break,
            }
        }
        let text = if event == QUERY_COMPRESSED { body.inflate()? } else { body.0.into() };
        Some(Self { database, sql_mode, collation, text })
    }
}

/// Of a MySQL transaction, in microseconds since 1970.
pub(crate) fn commit_time(gtid: &[u8]) -> Option<i64> {
    Some(Bytes(gtid.get(42..)?).number(7)? as i64 & ((1 << 55) - 1))
}

/// Whether a transaction of MySQL's is compressed, and the events in it.
pub(crate) fn payload(body: &[u8]) -> Option<(bool, &[u8])> {
    let (mut body, mut is_compressed) = (Bytes(body), false);
    loop {
        match body.packed()? {
            0 => return Some((is_compressed, body.0)),
            2 => is_compressed = Bytes(body.packed_string()?).packed()? == 0,
            _ => _ = body.packed_string()?,
        }
    }
}
