//! MySQL's binary JSON, printed as the server prints it in a `SELECT`.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::bytes::{Bytes, little, signed};
use super::numbers;

/// The server allows 100.
const MAX_DEPTH: usize = 128;

/// `None` if the bytes are no document.
pub(crate) fn print(document: &[u8], out: &mut Vec<u8>) -> Option<()> {
    // A null that was forced into a column which allows none is stored as no bytes.
    let (&kind, data) = document.split_first().unwrap_or((&4, &[0]));
    // Offsets could make many values of the same bytes. No real document grows this much.
    Printer { limit: out.len() + 16 * document.len() + 64, out }.value(kind, data, 0)
}

struct Printer<'o> {
    out: &'o mut Vec<u8>,
    limit: usize,
}

impl Printer<'_> {
    fn value(&mut self, kind: u8, data: &[u8], depth: usize) -> Option<()> {
        if depth > MAX_DEPTH || self.out.len() > self.limit {
            return None;
        }
        let mut data = Bytes(data);
        match kind {
            0..=3 => return self.container(kind, data.0, depth),
            4 => self.out.extend(["null", "true", "false"].get(data.number(1)?)?.as_bytes()),
            5 | 7 | 9 => write!(self.out, "{}", signed(data.take(1 << ((kind - 3) / 2))?)).ok()?,
            6 | 8 | 10 => write!(self.out, "{}", little(data.take(1 << ((kind - 4) / 2))?)).ok()?,
            11 => self.out.extend(double(f64::from_bits(little(data.take(8)?)))?.as_bytes()),
            12 => self.string(counted(data)?),
            15 => return self.opaque(data.byte()?, counted(data)?),
            _ => return None,
        }
        Some(())
    }

    /// After the count and the size come the places of the keys, and then the type and the place of
    /// each value. A value that fits stands in its place.
    fn container(&mut self, kind: u8, data: &[u8], depth: usize) -> Option<()> {
        let (is_object, width) = (kind < 2, if kind.is_multiple_of(2) { 2 } else { 4 });
        let mut entries = Bytes(data);
        let (count, _size) = (entries.number(width)?, entries.number(width)?);
        let mut keys = Bytes(entries.take(if is_object { count * (width + 2) } else { 0 })?);
        self.out.push(if is_object { b'{' } else { b'[' });
        for at in 0..count {
            if at > 0 {
                self.out.extend(b", ");
            }
            if is_object {
                let (start, length) = (keys.number(width)?, keys.number(2)?);
                self.string(data.get(start..start + length)?);
                self.out.extend(b": ");
            }
            let (kind, place) = (entries.byte()?, entries.take(width)?);
            let is_inline = matches!((kind, width), (4..=6, _) | (7 | 8, 4));
            let value = if is_inline { place } else { data.get(little(place) as usize..)? };
            self.value(kind, value, depth + 1)?;
        }
        self.out.push(if is_object { b'}' } else { b']' });
        Some(())
    }

    fn string(&mut self, text: &[u8]) {
        self.out.push(b'"');
        for &byte in text {
            match byte {
                b'"' | b'\\' => self.out.extend([b'\\', byte]),
                8 | 9 | 10 | 12 | 13 => self.out.extend([b'\\', b"btn fr"[usize::from(byte - 8)]]),
                ..32 => _ = write!(self.out, "\\u{byte:04x}"),
                _ => self.out.push(byte),
            }
        }
        self.out.push(b'"');
    }

    /// A value of one of SQL's types, by that type's code.
    fn opaque(&mut self, code: u8, data: &[u8]) -> Option<()> {
        let text = match (code, data) {
            (246, &[precision, scale, ref digits @ ..]) => {
                self.out.extend(numbers::decimal_text(digits, precision.into(), scale.into())?);
                return Some(());
            }
            (7 | 10..=12, _) => {
                let packed = signed(data.get(..8)?);
                let (whole, micros) =
                    (packed.unsigned_abs() >> 24, packed.unsigned_abs() & 0xFF_FFFF);
                let (moment, sign) =
                    (numbers::date_time(whole, micros), if packed < 0 { "-" } else { "" });
                match code {
                    10 => moment.date_text(),
                    11 => format!("{sign}{}", numbers::duration(whole, micros).time_text(true)),
                    _ => format!("{} {}", moment.date_text(), moment.time_text(true)),
                }
            }
            _ => {
                let lines: Vec<_> =
                    data.chunks(57).map(|line| BASE64_STANDARD.encode(line)).collect();
                format!("base64:type{code}:{}", lines.join("\n"))
            }
        };
        self.string(text.as_bytes());
        Some(())
    }
}

/// Behind a length that has seven bits in each byte, the lowest first.
fn counted(mut data: Bytes<'_>) -> Option<&[u8]> {
    let mut length = 0;
    for shift in (0..35).step_by(7) {
        let byte = data.byte()?;
        length |= usize::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return data.take(length);
        }
    }
    None
}

/// The shortest digits, with an exponent only if the point is more than 15 places from them.
fn double(number: f64) -> Option<String> {
    let shortest = format!("{number:e}");
    let (digits, exponent) = shortest.split_once('e')?;
    let (decimals, exponent) =
        (digits.split_once('.').map_or(0, |parts| parts.1.len()), exponent.parse::<isize>().ok()?);
    // Halfway between two last digits, the server takes the even one. So does a given precision.
    let (rounded, plain) = match (exponent, number.fract() == 0.0) {
        (..-15, _) | (15.., true) => (format!("{number:.decimals$e}"), shortest),
        (_, true) => return Some(format!("{number}.0")),
        (_, false) => {
            let decimals = decimals.checked_add_signed(-exponent)?;
            (format!("{number:.decimals$}"), number.to_string())
        }
    };
    Some(if rounded.parse() == Ok(number) { rounded } else { plain })
}
