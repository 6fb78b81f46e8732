//! The server's packed decimals and times, as both rows and JSON hold them.

use std::io::Write;

use super::bytes::{Bytes, big};
use crate::types::Civil;

/// The bytes that a group of up to nine digits takes.
const GROUP_WIDTHS: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

pub(crate) fn decimal_width(precision: usize, scale: usize) -> usize {
    [precision - scale, scale].iter().map(|digits| digits / 9 * 4 + GROUP_WIDTHS[digits % 9]).sum()
}

/// Gives `take` each group's value and its number of digits, and returns whether it is negative.
fn groups(
    bytes: &[u8],
    precision: usize,
    scale: usize,
    mut take: impl FnMut(u64, usize),
) -> Option<bool> {
    let (whole, is_negative) = (precision.checked_sub(scale)?, bytes.first()? & 0x80 == 0);
    let full = std::iter::repeat_n(9, whole / 9 + scale / 9);
    let counts = [whole % 9].into_iter().chain(full).chain([scale % 9]);
    let mut bytes = Bytes(bytes);
    for (at, digits) in counts.filter(|&digits| digits > 0).enumerate() {
        let bits = 8 * GROUP_WIDTHS[digits];
        // The first bit is the sign, and a negative number has all its bits inverted.
        let value = big(bytes.take(bits / 8)?) ^ u64::from(at == 0) << (bits - 1);
        let value = if is_negative { !value & ((1 << bits) - 1) } else { value };
        take(Some(value).filter(|&value| value < 10_u64.pow(digits as u32))?, digits);
    }
    Some(is_negative)
}

/// For a precision of at most 38.
pub(crate) fn unscaled(bytes: &[u8], precision: usize, scale: usize) -> Option<i128> {
    let mut total = 0_i128;
    let is_negative = groups(bytes, precision, scale, |value, digits| {
        total = total * i128::from(10_u64.pow(digits as u32)) + i128::from(value);
    })?;
    Some(if is_negative { -total } else { total })
}

pub(crate) fn decimal_text(bytes: &[u8], precision: usize, scale: usize) -> Option<Vec<u8>> {
    let mut text = vec![b'0'];
    let is_negative = groups(bytes, precision, scale, |value, digits| {
        let _ = write!(text, "{value:0digits$}");
    })?;
    let zeros = text[..precision - scale].iter().take_while(|&&digit| digit == b'0').count();
    text.splice(..zeros, is_negative.then_some(b'-'));
    if scale > 0 {
        text.insert(text.len() - scale, b'.');
    }
    Some(text)
}

/// From the bits of a date above the 17 of a time of day.
pub(crate) fn date_time(packed: u64, micros: u64) -> Civil {
    let months = (packed >> 22 & 0x1_FFFF) as u32;
    let date = [months / 13, months % 13, (packed >> 17 & 31) as u32];
    Civil { date, ..duration(packed & 0x1_FFFF, micros) }
}

pub(crate) fn duration(packed: u64, micros: u64) -> Civil {
    let time = [packed >> 12 & 0x3FF, packed >> 6 & 63, packed & 63].map(|part| part as u32);
    Civil { date: [0; 3], time, micros: micros as u32 }
}
