//! Finds where an Avro value ends, and checks all that could make its decoding fail.

use std::io;

use super::schema::{Id, Meaning, Node, Scalar, Schema};
use super::values::{check_progress, choose, read_count, read_length, read_long, write_bytes};
use crate::typed::damaged;

/// What a value counts for beside its bytes, since a null has none and still takes room.
const VALUE_BYTES: u64 = 4;

pub(super) struct Measured {
    pub length: usize,
    /// About how large it is once it is decoded.
    pub size: u64,
}

/// Of the value that `bytes` start with. If they end within it, the error is `UnexpectedEof`.
///
/// `empty_values` counts the values in a row that took no byte, across calls.
pub(super) fn measure(
    schema: &Schema,
    bytes: &[u8],
    empty_values: &mut u32,
) -> io::Result<Measured> {
    let mut walk = Walk { schema, rest: bytes, values: 0, empty_values: *empty_values };
    walk.value(schema.root, 0)?;
    *empty_values = walk.empty_values;
    let length = bytes.len() - walk.rest.len();
    Ok(Measured { length, size: length as u64 + walk.values * VALUE_BYTES })
}

struct Walk<'a> {
    schema: &'a Schema,
    rest: &'a [u8],
    values: u64,
    empty_values: u32,
}

impl<'a> Walk<'a> {
    fn value(&mut self, id: Id, depth: usize) -> io::Result<()> {
        check_progress(depth, &mut self.empty_values)?;
        self.values += 1;
        match &self.schema.nodes[id] {
            Node::Null => Ok(()),
            Node::Record(fields) => {
                fields.iter().try_for_each(|field| self.value(field.id, depth + 1))
            }
            &Node::Array(items) => self.entries(false, items, depth),
            &Node::Map(_, values) => self.entries(true, values, depth),
            Node::Union(branches) => {
                let &branch = choose(branches, self.long()?)?;
                self.value(branch, depth + 1)
            }
            &Node::Scalar(tag, ref scalar) => match *scalar {
                Scalar::Boolean => match self.bytes(Some(1))? {
                    [0 | 1] => Ok(()),
                    _ => Err(damaged("a boolean is neither true nor false")),
                },
                Scalar::Float => self.bytes(Some(4)).map(drop),
                Scalar::Double => self.bytes(Some(8)).map(drop),
                Scalar::Integer | Scalar::Moment(..) | Scalar::Time(_) => self.long().map(drop),
                Scalar::Enum(ref symbols) => choose(symbols, self.long()?).map(drop),
                Scalar::Bytes(size, meaning) => match (self.bytes(size)?, meaning) {
                    (bytes, Meaning::Decimal(_)) if bytes.len() <= size_of::<i128>() => Ok(()),
                    (bytes, Meaning::Decimal(_) | Meaning::BigDecimal) => {
                        // An early end within the value must not pass for the end of what was read.
                        write_bytes(bytes, tag, meaning, &mut Vec::new()).map_err(damaged)
                    }
                    _ => Ok(()),
                },
            },
        }
    }

    fn entries(&mut self, has_keys: bool, id: Id, depth: usize) -> io::Result<()> {
        while let count @ 1.. = read_count(&mut self.rest)? {
            for _ in 0..count {
                if has_keys {
                    self.bytes(None)?;
                }
                self.value(id, depth + 1)?;
            }
        }
        Ok(())
    }

    fn long(&mut self) -> io::Result<i64> {
        self.empty_values = 0;
        read_long(&mut self.rest)
    }

    fn bytes(&mut self, size: Option<u64>) -> io::Result<&'a [u8]> {
        if size != Some(0) {
            self.empty_values = 0;
        }
        take_bytes(&mut self.rest, size)
    }
}

/// The next bytes: as many as `size` says, or else as the length before them does.
pub(super) fn take_bytes<'a>(rest: &mut &'a [u8], size: Option<u64>) -> io::Result<&'a [u8]> {
    let length = size.map_or_else(|| read_length(rest), Ok)?;
    rest.split_off(..length as usize).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}
