//! How each scalar is spelled, whichever format it comes from.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use skippr_schema::calendar;
use skippr_schema::number::MAX_DIGITS;
use skippr_schema::{Tag, Type};

#[inline]
pub fn integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// The shortest text that reads back as the same value.
#[inline]
pub fn float(value: impl zmij::Float, out: &mut Vec<u8>) {
    out.extend_from_slice(match zmij::Buffer::new().format(value).as_bytes() {
        b"inf" => b"Infinity",
        b"-inf" => b"-Infinity",
        other => other,
    });
}

/// A float of either width as the double that it is, so that a wider column gets the same number.
pub fn exact_float(value: f64, out: &mut Vec<u8>) {
    let start = out.len();
    float(value, out);
    quote_if_not_finite(start, out);
}

/// Puts quotes around the float that was spelled from `start` on, if JSON has no such number.
#[inline]
pub fn quote_if_not_finite(start: usize, out: &mut Vec<u8>) {
    if !out.last().is_some_and(u8::is_ascii_digit) {
        out.insert(start, b'"');
        out.push(b'"');
    }
}

/// `unscaled`, a whole number, with its last `scale` digits after the point.
pub fn decimal(unscaled: &str, scale: i16, out: &mut Vec<u8>) {
    let digits = unscaled.trim_start_matches('-');
    out.extend(unscaled.starts_with('-').then_some(b'-'));
    let _ = match usize::try_from(scale) {
        Ok(scale @ 1..) => {
            let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
            write!(out, "{whole:0>1}.{fraction:0>scale$}")
        }
        _ if digits == "0" => write!(out, "0"),
        _ => write!(out, "{digits}{}", "0".repeat(scale.unsigned_abs().into())),
    };
}

/// A wider decimal gets the widest type. Values that it cannot hold find theirs as any number does.
pub fn decimal_tag(precision: i64, scale: i64) -> Tag {
    let precision = (precision - scale.min(0)).max(scale).clamp(1, MAX_DIGITS.into());
    Tag::of(&Type::Decimal { precision: precision as u8, scale: scale.clamp(0, precision) as u8 })
}

pub fn binary(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(BASE64_STANDARD.encode(bytes).as_bytes());
}

pub fn uuid(bytes: &[u8], out: &mut Vec<u8>) {
    // A file can mark a column of any length as UUIDs, and such values must not be lost.
    let Ok(id) = uuid::Uuid::from_slice(bytes) else { return binary(bytes, out) };
    out.extend_from_slice(
        id.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()).as_bytes(),
    );
}

#[inline]
pub fn hex(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)])
}

/// Months, days and milliseconds, as Avro and Parquet both store them.
pub fn interval(bytes: &[u8], out: &mut Vec<u8>) {
    let &[months, days, millis] = bytes.as_chunks().0 else { return };
    let [months, days, millis] = [months, days, millis].map(i32::from_le_bytes);
    calendar::write_duration(months.into(), days.into(), i128::from(millis) * 1_000_000, out);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimal_keeps_every_digit_at_any_scale() {
        for (unscaled, scale, text) in [
            ("-5", 3, "-0.005"),
            ("12345", 2, "123.45"),
            ("12", -2, "1200"),
            ("0", -2, "0"),
            ("0", 2, "0.00"),
        ] {
            let mut out = Vec::new();
            decimal(unscaled, scale, &mut out);
            assert_eq!(out, text.as_bytes());
        }
    }
}
