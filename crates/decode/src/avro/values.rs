//! Avro's binary values as tagged JSON.

use std::io::{self, BufRead, Read};

use skippr_schema::Tag;
use skippr_schema::calendar::{self, Moment};

use super::schema::{Id, Meaning, Node, RecordField, Scalar, Schema};
use crate::json::write_string;
use crate::options::DEEPEST;
use crate::tagged::write_tagged_json;
use crate::tagged::{close, push_map_tag, push_tag};
use crate::typed::{damaged, read_bytes};
use skippr_columnar::print::spelling;

/// Nulls take no bytes, so a few bytes can ask for any number of them.
const MAX_EMPTY_VALUES: u32 = 1 << 24;
/// Turning bytes into digits takes time in the square of their count.
const MAX_DECIMAL_BYTES: usize = 1024;
const MAX_SAMPLE_BYTES: usize = 1 << 20;

/// A zigzag varint, which is how Avro writes every count and length too.
#[inline]
pub(super) fn read_long(input: &mut impl Read) -> io::Result<i64> {
    let mut bits = 0u64;
    for shift in (0..64).step_by(7) {
        let mut byte = [0];
        input.read_exact(&mut byte)?;
        bits |= u64::from(byte[0] & 0x7F) << shift;
        if byte[0] < 0x80 && (shift < 63 || byte[0] < 2) {
            return Ok((bits >> 1) as i64 ^ -((bits & 1) as i64));
        }
    }
    Err(damaged("a number is over 64 bits"))
}

pub(super) fn read_length(input: &mut impl Read) -> io::Result<u64> {
    read_long(input)?.try_into().map_err(|_| damaged("a length is negative"))
}

/// How many entries the next block of an array or a map has. None ends it.
pub(super) fn read_count(input: &mut impl Read) -> io::Result<u64> {
    let count = read_long(input)?;
    if count < 0 {
        read_length(input)?;
    }
    Ok(count.unsigned_abs())
}

/// Call it at the start of each value. `empty_values` counts those in a row that took no byte.
#[inline]
pub(super) fn check_progress(depth: usize, empty_values: &mut u32) -> io::Result<()> {
    *empty_values += 1;
    match depth > DEEPEST * 2 || *empty_values > MAX_EMPTY_VALUES {
        true => Err(damaged("a value goes on without end")),
        false => Ok(()),
    }
}

/// The branch of a union, or the symbol of an enum.
#[inline]
pub(super) fn choose<T>(choices: &[T], index: i64) -> io::Result<&T> {
    choices.get(index as usize).ok_or_else(|| damaged("a value is not one of its schema's"))
}

pub(super) struct Decoder<'a, R> {
    pub schema: &'a Schema,
    pub input: &'a mut R,
    pub out: &'a mut Vec<u8>,
    /// Where the record's text is cut. Its rest is decoded only to get past it.
    pub end: usize,
    /// Values in a row that took no byte.
    pub empty_values: &'a mut u32,
    pub scratch: Vec<u8>,
}

impl<R: BufRead> Decoder<'_, R> {
    pub fn value(&mut self, id: Id, depth: usize) -> io::Result<()> {
        check_progress(depth, self.empty_values)?;
        match &self.schema.nodes[id] {
            Node::Null => self.out.extend_from_slice(b"null"),
            Node::Scalar(tag, scalar) => self.scalar(*tag, scalar)?,
            Node::Record(fields) => {
                self.out.push(b'{');
                for RecordField { opening, id: field, .. } in fields {
                    self.out.extend_from_slice(opening);
                    self.value(*field, depth + 1)?;
                    self.out.push(b',');
                }
                close(b'}', self.out);
            }
            &Node::Array(items) => self.entries(*b"[]", items, depth)?,
            &Node::Map(keys, values) => {
                push_map_tag(keys, self.out);
                self.entries(*b"{}", values, depth)?;
            }
            Node::Union(branches) => {
                let branch = self.choice(branches)?;
                self.value(*branch, depth + 1)?;
            }
        }
        self.out.truncate(self.end);
        Ok(())
    }

    fn entries(&mut self, brackets: [u8; 2], id: Id, depth: usize) -> io::Result<()> {
        self.out.push(brackets[0]);
        while let count @ 1.. = read_count(self.input)? {
            for _ in 0..count {
                if brackets[0] == b'{' {
                    self.bytes(None)?;
                    write_string(&self.scratch, self.out);
                    self.out.push(b':');
                }
                self.value(id, depth + 1)?;
                self.out.push(b',');
            }
        }
        close(brackets[1], self.out);
        Ok(())
    }

    fn long(&mut self) -> io::Result<i64> {
        *self.empty_values = 0;
        read_long(self.input)
    }

    fn choice<'c, T>(&mut self, choices: &'c [T]) -> io::Result<&'c T> {
        choose(choices, self.long()?)
    }

    fn fixed<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        *self.empty_values = 0;
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes).map(|()| bytes)
    }

    /// Reads into `scratch` no more than makes the record too large.
    fn bytes(&mut self, size: Option<u64>) -> io::Result<()> {
        let length = size.map_or_else(|| read_length(self.input), Ok)?;
        if size != Some(0) {
            *self.empty_values = 0;
        }
        let kept = length.min(self.end.saturating_sub(self.out.len()) as u64);
        self.scratch.clear();
        read_bytes(&mut *self.input, kept, &mut self.scratch)?;
        if kept < length {
            // Whatever is made of the part that was kept must not pass for the value.
            self.out.append(&mut self.scratch);
            self.out
                .iter_mut()
                .rev()
                .take(kept as usize)
                .filter(|byte| **byte < b' ')
                .for_each(|byte| *byte = b' ');
            if io::copy(&mut self.input.take(length - kept), &mut io::sink())? < length - kept {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(())
    }

    fn scalar(&mut self, tag: Tag, scalar: &Scalar) -> io::Result<()> {
        if let Scalar::Bytes(size, meaning) = *scalar {
            self.bytes(size)?;
            let is_cut = self.out.len() >= self.end;
            return if is_cut {
                Ok(())
            } else {
                write_bytes(&self.scratch, tag, meaning, self.out)
            };
        }
        push_tag(tag, self.out);
        match *scalar {
            Scalar::Boolean => {
                let word =
                    [&b"false"[..], b"true"].get(usize::from(self.fixed::<1>()?[0])).copied();
                self.out
                    .extend(word.ok_or_else(|| damaged("a boolean is neither true nor false"))?);
            }
            Scalar::Integer => spelling::integer(self.long()?, self.out),
            Scalar::Float => {
                spelling::exact_float(f32::from_le_bytes(self.fixed()?).into(), self.out)
            }
            Scalar::Double => spelling::exact_float(f64::from_le_bytes(self.fixed()?), self.out),
            Scalar::Enum(ref symbols) => write_string(self.choice(symbols)?.as_bytes(), self.out),
            Scalar::Moment(unit, clock) => {
                let nanos = i128::from(self.long()?) * unit;
                quoted(self.out, |out| Moment { nanos, clock }.write(out));
            }
            Scalar::Time(unit) => {
                let nanos = i128::from(self.long()?) * unit;
                quoted(self.out, |out| calendar::write_time(nanos, out));
            }
            Scalar::Bytes(..) => {}
        }
        Ok(())
    }
}

fn quoted(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    write(out);
    out.push(b'"');
}

pub(super) fn write_bytes(
    mut bytes: &[u8],
    tag: Tag,
    meaning: Meaning,
    out: &mut Vec<u8>,
) -> io::Result<()> {
    if !matches!(meaning, Meaning::Json) {
        push_tag(tag, out);
    }
    match meaning {
        Meaning::Text => write_string(bytes, out),
        Meaning::Json => write_tagged_json(bytes, out),
        Meaning::Binary => quoted(out, |out| spelling::binary(bytes, out)),
        Meaning::Uuid => quoted(out, |out| spelling::uuid(bytes, out)),
        Meaning::Duration => quoted(out, |out| spelling::interval(bytes, out)),
        Meaning::Decimal(scale) => spelling::decimal(&whole_number(bytes)?, scale, out),
        Meaning::BigDecimal => {
            let (length, mut unscaled) = (read_length(&mut bytes)?, Vec::new());
            read_bytes(&mut bytes, length, &mut unscaled)?;
            let scale =
                read_long(&mut bytes)?.try_into().map_err(|_| damaged("a scale is too large"))?;
            spelling::decimal(&whole_number(&unscaled)?, scale, out);
        }
    }
    Ok(())
}

/// A big-endian number in two's complement, if it has no more than 16 bytes.
pub(super) fn small_number(bytes: &[u8]) -> Option<i128> {
    let sign = -i128::from(bytes.first().is_some_and(|&first| first >= 0x80));
    (bytes.len() <= size_of::<i128>())
        .then(|| bytes.iter().fold(sign, |sum, &byte| sum << 8 | i128::from(byte)))
}

/// The digits of a big-endian number in two's complement.
pub fn whole_number(bytes: &[u8]) -> io::Result<String> {
    if bytes.len() > MAX_DECIMAL_BYTES {
        return Err(damaged("a decimal is over 1,024 bytes"));
    }
    let large = || num_bigint::BigInt::from_signed_bytes_be(bytes).to_string();
    Ok(small_number(bytes).map_or_else(large, |number| number.to_string()))
}

/// A record that shows the schema's types and holds nothing. `open` lists the nodes around `id`.
pub(super) fn write_sample(schema: &Schema, id: Id, open: &mut Vec<Id>, out: &mut Vec<u8>) {
    if open.contains(&id)
        || open.len() > skippr_schema::MAX_TYPE_DEPTH
        || out.len() > MAX_SAMPLE_BYTES
    {
        return out.extend_from_slice(b"null");
    }
    open.push(id);
    match &schema.nodes[id] {
        Node::Null => out.extend_from_slice(b"null"),
        Node::Scalar(tag, _) => {
            push_tag(*tag, out);
            out.extend_from_slice(b"null");
        }
        Node::Record(fields) => {
            out.push(b'{');
            for RecordField { opening, id: field, .. } in fields {
                out.extend_from_slice(opening);
                write_sample(schema, *field, open, out);
                out.push(b',');
            }
            close(b'}', out);
        }
        &Node::Array(items) => {
            out.push(b'[');
            write_sample(schema, items, open, out);
            out.push(b']');
        }
        &Node::Map(keys, values) => {
            push_map_tag(keys, out);
            out.extend_from_slice(b"{\"\":");
            write_sample(schema, values, open, out);
            out.push(b'}');
        }
        Node::Union(branches) => {
            let mut typed =
                branches.iter().filter(|&&branch| !matches!(schema.nodes[branch], Node::Null));
            match (typed.next(), typed.next()) {
                (Some(&only), None) => write_sample(schema, only, open, out),
                _ => out.extend_from_slice(b"null"),
            }
        }
    }
    open.pop();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_numbers_agree_with_narrow_ones() {
        let mut random = fastrand::Rng::with_seed(1);
        for value in (0..2000).map(|_| random.i128(..) >> random.u32(..128)) {
            let padded =
                [&[if value < 0 { 0xFF } else { 0 }; 5][..], &value.to_be_bytes()].concat();
            assert_eq!(whole_number(&padded).unwrap(), value.to_string());
        }
    }
}
