//! Decodes the replication stream: its frames, and the messages of `pgoutput`, version 1.
//!
//! Each function returns `None` for bytes that are not in the protocol.

use skippr_database::capture::Position;

use crate::copy::MICROS_TO_2000;

/// One message of the server's.
pub struct Frame<'a> {
    pub tag: u8,
    body: &'a [u8],
}

pub enum Message<'a> {
    /// All transactions before `end` have been sent.
    Keepalive {
        end: Position,
        wants_reply: bool,
    },
    /// `committed_at` is in microseconds since 1970.
    Begin {
        position: Position,
        committed_at: i64,
    },
    Commit {
        end: Position,
    },
    /// Comes before a table's first change, and again when its columns may have changed.
    Relation {
        id: u32,
        columns: Vec<RelationColumn>,
    },
    Insert {
        relation: u32,
        new: Tuple<'a>,
    },
    /// `old` comes if the replica identity has changed, is stored out of line, or is the whole row.
    Update {
        relation: u32,
        old: Option<Tuple<'a>>,
        new: Tuple<'a>,
    },
    Delete {
        relation: u32,
        old: Tuple<'a>,
    },
    Truncate {
        relations: Vec<u32>,
    },
    /// Says nothing about rows.
    Other,
}

#[derive(Clone, PartialEq)]
pub struct RelationColumn {
    pub name: String,
    pub is_in_identity: bool,
    pub type_id: u32,
    pub modifier: i32,
}

/// The values of a row, which have been checked to be well-formed.
#[derive(Clone, Copy)]
pub struct Tuple<'a> {
    pub count: usize,
    bytes: &'a [u8],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Value<'a> {
    Null,
    /// It is stored out of line, and has not changed.
    Unsent,
    Text(&'a [u8]),
}

struct Bytes<'a>(&'a [u8]);

impl<'a> Frame<'a> {
    /// The first frame and what follows it, if all of it is there.
    pub fn first_of(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let mut bytes = Bytes(bytes);
        let (tag, length) = (bytes.byte()?, bytes.int()? as usize);
        Some((Self { tag, body: bytes.take(length.saturating_sub(4))? }, bytes.0))
    }

    /// The values of a row that answers a command. A null is empty.
    pub fn row(&self) -> Option<Vec<String>> {
        let mut body = Bytes(self.body);
        let mut count = body.short()?;
        let value = || {
            count = count.checked_sub(1)?;
            let length = usize::try_from(body.int()? as i32).unwrap_or(0);
            Some(String::from_utf8_lossy(body.take(length)?).into())
        };
        Some(std::iter::from_fn(value).collect())
    }

    /// The SQLSTATE and the message of an error.
    pub fn error(&self) -> (String, String) {
        let field = |name: u8| {
            let mut fields = self.body.split(|&byte| byte == 0);
            let text = fields.find_map(|field| field.strip_prefix(&[name]));
            String::from_utf8_lossy(text.unwrap_or_default()).into()
        };
        (field(b'C'), field(b'M'))
    }

    pub(crate) fn is_keepalive(&self) -> bool {
        self.tag == b'd' && self.body.first() == Some(&b'k')
    }

    #[inline]
    pub fn message(&self) -> Option<Message<'a>> {
        let mut body = Bytes(self.body);
        if self.tag != b'd' {
            return Some(Message::Other);
        }
        match body.byte()? {
            b'k' => {
                let (end, _sent_at) = (body.long()?, body.long()?);
                Some(Message::Keepalive { end, wants_reply: body.byte()? != 0 })
            }
            // Two positions and the time of sending come first.
            b'w' => body.take(24).and_then(|_| body.message()),
            _ => None,
        }
    }
}

impl<'a> Tuple<'a> {
    pub(crate) const EMPTY: Self = Self { count: 0, bytes: &[] };

    #[inline]
    pub fn values(self) -> impl Iterator<Item = Value<'a>> {
        let mut bytes = Bytes(self.bytes);
        std::iter::from_fn(move || bytes.value())
    }
}

impl<'a> Bytes<'a> {
    #[inline]
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    #[inline]
    fn byte(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    fn short(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    fn int(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    fn long(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    fn name(&mut self) -> Option<String> {
        let name = self.take(memchr::memchr(0, self.0)?)?;
        self.byte().map(|_| String::from_utf8_lossy(name).into())
    }

    #[inline]
    fn value(&mut self) -> Option<Value<'a>> {
        match self.byte()? {
            b'n' => Some(Value::Null),
            b'u' => Some(Value::Unsent),
            b't' => self.int().and_then(|length| self.take(length as usize)).map(Value::Text),
            _ => None,
        }
    }

    fn tuple(&mut self) -> Option<Tuple<'a>> {
        let (count, start) = (self.short()?.into(), self.0);
        (0..count).try_for_each(|_| self.value().map(drop))?;
        Some(Tuple { count, bytes: &start[..start.len() - self.0.len()] })
    }

    /// A tuple, if it has one of these tags.
    fn tagged(&mut self, tags: &[u8]) -> Option<Tuple<'a>> {
        self.byte().filter(|tag| tags.contains(tag)).and_then(|_| self.tuple())
    }

    fn column(&mut self) -> Option<RelationColumn> {
        Some(RelationColumn {
            is_in_identity: self.byte()? & 1 != 0,
            name: self.name()?,
            type_id: self.int()?,
            modifier: self.int()? as i32,
        })
    }

    fn message(&mut self) -> Option<Message<'a>> {
        Some(match self.byte()? {
            b'B' => Message::Begin {
                position: self.long()?,
                committed_at: (self.long()? as i64).checked_add(MICROS_TO_2000)?,
            },
            // The flags and the commit's own position come first.
            b'C' => Message::Commit { end: self.take(9).and_then(|_| self.long())? },
            b'R' => {
                let (id, _schema, _name, _identity) =
                    (self.int()?, self.name()?, self.name()?, self.byte()?);
                let columns = (0..self.short()?).map(|_| self.column()).collect::<Option<_>>()?;
                Message::Relation { id, columns }
            }
            b'I' => Message::Insert { relation: self.int()?, new: self.tagged(b"N")? },
            b'U' => {
                let relation = self.int()?;
                let old = if *self.0.first()? == b'N' { None } else { Some(self.tagged(b"KO")?) };
                Message::Update { relation, old, new: self.tagged(b"N")? }
            }
            b'D' => Message::Delete { relation: self.int()?, old: self.tagged(b"KO")? },
            b'T' => {
                let (count, _options) = (self.int()?, self.byte()?);
                Message::Truncate {
                    relations: (0..count).map(|_| self.int()).collect::<Option<_>>()?,
                }
            }
            b'O' | b'Y' | b'M' => Message::Other,
            _ => return None,
        })
    }
}

/// Reads a position as the server spells it, such as `16/B374D848`.
pub(crate) fn parse_position(text: &str) -> Option<Position> {
    let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
    let (high, low) = text.split_once('/')?;
    Some(half(high)? << 32 | half(low)?)
}

pub(crate) fn spell_position(position: Position) -> String {
    format!("{:X}/{:X}", position >> 32, position as u32)
}

/// A frame that tells the server how far the log has been received, and how far it may be dropped.
pub(crate) fn status_update(
    received: Position,
    durable: Option<Position>,
    wants_reply: bool,
) -> Vec<u8> {
    let durable = durable.unwrap_or(0);
    let numbers = [received, durable, durable, 0].map(u64::to_be_bytes);
    [b"d", &38_u32.to_be_bytes()[..], b"r", numbers.as_flattened(), &[wants_reply.into()]].concat()
}
