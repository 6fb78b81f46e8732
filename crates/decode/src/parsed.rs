//! Reads everyday numbers and times once, for both their shapes and their columns.
//!
//! What these readers do not take is read by the general code, which they are tested against.

use skippr_schema::temporal::{self, Temporal};

use crate::cell::{Cell, Detail, Token};

const ONES: u64 = u64::from_ne_bytes([1; 8]);
/// A double holds every number of this many digits.
const MAX_DIGITS: usize = 15;
const POWERS: [u64; 16] = {
    let (mut powers, mut at) = ([1; 16], 1);
    while at < 16 {
        (powers[at], at) = (powers[at - 1] * 10, at + 1);
    }
    powers
};

/// A value for each cell of a node.
#[derive(Clone, Debug, Default)]
pub(crate) enum Parsed {
    #[default]
    Nothing,
    /// `NaN` for a cell that was not taken.
    Numbers(Vec<f64>),
    /// In microseconds, with [`NO_TIME`] for a cell that was not taken.
    Times(Vec<i64>),
}

impl Parsed {
    pub fn memory(&self) -> usize {
        match self {
            Parsed::Nothing => 0,
            Parsed::Numbers(all) => size_of_val(&all[..]),
            Parsed::Times(all) => size_of_val(&all[..]),
        }
    }
}

pub(crate) const NO_TIME: i64 = i64::MIN;

/// `note` gets every cell that is not taken, and at least one of each shape that is.
pub(crate) fn numbers(
    cells: &[Cell],
    text: &[u8],
    token: Token,
    mut note: impl FnMut(Cell),
) -> Parsed {
    let mut outlines = [0u64; 256];
    let read = |&cell: &Cell| {
        let Some((value, (row, bit))) = (cell.token == token).then(|| number(cell, text)).flatten()
        else {
            if !cell.is_null() {
                note(cell);
            }
            return f64::NAN;
        };
        if outlines[usize::from(row)] & bit == 0 {
            outlines[usize::from(row)] |= bit;
            note(cell);
        }
        value
    };
    Parsed::Numbers(cells.iter().map(read).collect())
}

/// The value, and an outline that only numbers of one shape share.
#[inline(always)]
fn number(cell: Cell, text: &[u8]) -> Option<(f64, (u8, u64))> {
    // The longest is 17 bytes, and a look at its last digits reaches further.
    let (rest, padded) = (text.get(cell.start as usize..)?, &mut None);
    let bytes: &[u8; 40] =
        rest.first_chunk().unwrap_or_else(|| padded.insert(skippr_columnar::scan::padded(rest)));
    let (length, sign) = (cell.span().len(), usize::from(bytes[0] == b'-'));
    let digits = match length.wrapping_sub(sign) {
        length @ 1..=8 => short_digits(bytes, sign, length)?,
        _ => long_digits(bytes, sign, length)?,
    };
    let starts_with_zero = bytes[sign] == b'0';
    // With needless zeros in front, the count of digits does not tell the shape.
    (!(starts_with_zero & (digits.whole > 1))).then_some(())?;
    let size = digits.value as i64 as f64 / POWERS[digits.fraction % 16] as i64 as f64;
    let outline = (
        (digits.whole * 16 + digits.fraction) as u8,
        1 << (digits.last_zeros % 16 + 16 * u32::from(starts_with_zero) + 32 * sign as u32),
    );
    Some((f64::from_bits(size.to_bits() | (sign as u64) << 63), outline))
}

/// A number without its sign and its point.
struct Digits {
    value: u64,
    /// How many stand before the point, and after it. There is at least one before it.
    whole: usize,
    fraction: usize,
    /// At the end of the fraction.
    last_zeros: u32,
}

/// Takes the point out of one word, and so converts once.
#[inline(always)]
fn short_digits(bytes: &[u8; 40], at: usize, length: usize) -> Option<Digits> {
    let spare_bits = 64 - 8 * length as u32;
    // The number ends in the word's last byte, with zeros before it.
    let word = digit_word(bytes, at) << spare_bits;
    let others = no_digits(word);
    if others == 0 {
        return Some(Digits { value: value_of(word), whole: length, fraction: 0, last_zeros: 0 });
    }
    let point_bits = others.trailing_zeros() - 7;
    let fraction = 7 - point_bits as usize / 8;
    let is_point = (word >> point_bits) as u8 == b'.' ^ b'0';
    (is_point & others.is_power_of_two() & (fraction > 0) & (point_bits > spare_bits))
        .then_some(())?;
    let before = (1 << point_bits) - 1;
    let digits = (word & before) << 8 | word & !before << 8;
    let last_zeros = (digits.leading_zeros() / 8).min(fraction as u32);
    Some(Digits { value: value_of(digits), whole: length - 1 - fraction, fraction, last_zeros })
}

#[inline(always)]
fn long_digits(bytes: &[u8; 40], sign: usize, length: usize) -> Option<Digits> {
    let whole = run(bytes, sign);
    let (mut digits, mut fraction) = (whole.value, Run::default());
    if sign + whole.length != length {
        fraction = run(bytes, sign + whole.length + 1);
        let is_fraction = bytes[sign + whole.length] == b'.' && fraction.length > 0;
        (is_fraction && sign + whole.length + 1 + fraction.length == length).then_some(())?;
        digits = digits.wrapping_mul(POWERS[fraction.length % 16]).wrapping_add(fraction.value);
    }
    (whole.length > 0 && whole.length + fraction.length <= MAX_DIGITS).then_some(())?;
    let last_zeros = fraction.last_zeros;
    Some(Digits { value: digits, whole: whole.length, fraction: fraction.length, last_zeros })
}

/// Up to 16 digits.
#[derive(Default)]
struct Run {
    value: u64,
    length: usize,
    last_zeros: u32,
}

#[inline(always)]
fn run(bytes: &[u8; 40], at: usize) -> Run {
    let first = eight(bytes, at);
    if first.length < 8 {
        return first;
    }
    let rest = eight(bytes, at + 8);
    let is_zero = rest.value == 0;
    Run {
        value: first.value * POWERS[rest.length % 16] + rest.value,
        length: 8 + rest.length,
        last_zeros: rest.last_zeros + if is_zero { first.last_zeros } else { 0 },
    }
}

/// No branch here depends on the count of digits, which is what a processor cannot guess.
#[inline(always)]
fn eight(bytes: &[u8; 40], at: usize) -> Run {
    let word = digit_word(bytes, at);
    let length = no_digits(word).trailing_zeros() / 8;
    let digits = word.unbounded_shl(64 - 8 * length);
    let last_zeros = (digits.leading_zeros() / 8).min(length);
    Run { value: value_of(digits), length: length as usize, last_zeros }
}

/// Eight bytes, in which a digit has become its value.
#[inline(always)]
fn digit_word(bytes: &[u8; 40], at: usize) -> u64 {
    bytes[at % 32..].first_chunk().map_or(0, |&word| u64::from_le_bytes(word))
        ^ (ONES * u64::from(b'0'))
}

/// The top bit of each byte that is no digit. One that is not ASCII may mark the next one too.
#[inline(always)]
fn no_digits(word: u64) -> u64 {
    (word.wrapping_add(ONES * (0x80 - 10)) | word) & (ONES << 7)
}

#[inline(always)]
fn value_of(digits: u64) -> u64 {
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}

/// As [`numbers`].
pub(crate) fn times(
    cells: &[Cell],
    text: &[u8],
    token: Token,
    mut note: impl FnMut(Cell),
) -> Parsed {
    let (mut reader, mut seen) = (temporal::Reader::default(), [false; 3]);
    let read = |&cell: &Cell| {
        let is_plain = cell.token == token && cell.detail == Detail::Plain;
        let Some(time) = is_plain.then(|| reader.parse(&text[cell.span()])).flatten() else {
            if !cell.is_null() {
                note(cell);
            }
            return NO_TIME;
        };
        let kind = match time {
            Temporal::Date(_) => 0,
            Temporal::Instant(_) => 1,
            Temporal::Local(_) => 2,
        };
        if !seen[kind] {
            seen[kind] = true;
            note(cell);
        }
        time.micros()
    };
    let times = cells.iter().map(read).collect();
    // Times that nanoseconds do not reach have a shape of their own. Dates do not.
    if reader.has_met_far_day && (seen[1] || seen[2]) {
        cells.iter().filter(|cell| !cell.is_null()).copied().for_each(note);
    }
    Parsed::Times(times)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use skippr_schema::number::to_double;
    use skippr_schema::{Origin, Shape};

    use super::*;

    #[test]
    fn number_has_the_general_value_and_its_outline_has_one_shape() {
        let (mut random, mut shapes, mut taken) = (fastrand::Rng::with_seed(1), HashMap::new(), 0);
        for _ in 0..500_000 {
            let letters =
                &b"0000000000000123456789123456789123456789..-e,\xFF"[..random.usize(10..47)];
            let mut text: Vec<u8> = (0..40).map(|_| *random.choice(letters).unwrap()).collect();
            let length = random.usize(0..20);
            (text[random.usize(..20)], text[length]) =
                (*random.choice(b".-7").unwrap(), *random.choice(b",,.5").unwrap());
            let Some((value, outline)) =
                number(Cell::new(0..length, Token::Untyped, Detail::Plain), &text)
            else {
                continue;
            };
            let (written, shape) = (
                String::from_utf8_lossy(&text[..length]),
                Shape::of(&text[..length], Origin::Cell),
            );
            assert_eq!(
                Some(value.to_bits()),
                to_double(&text[..length]).map(f64::to_bits),
                "{written}"
            );
            assert_eq!(shape, *shapes.entry(outline).or_insert(shape), "{written}");
            taken += 1;
        }
        assert!(taken > 50_000 && shapes.len() > 300);
    }
}
