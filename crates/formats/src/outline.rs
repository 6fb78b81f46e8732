//! Tells without parsing that a short value has the shape of one seen before.
//!
//! `12.75` and `31.09` have one outline, and so one shape. Taking an outline has no branch that
//! depends on the value's length, and those branches are most of the cost of measuring a number.

use skippr_schema::{Form, Shape};

use crate::cell::{Cell, Detail};

const ONES: u128 = u128::from_ne_bytes([1; 16]);
const LONGEST: usize = 15;
const SLOTS: usize = 128;

/// The text with each digit as `0`, and in its last byte the token and which zeros matter.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Outline(u128);

impl Outline {
    #[inline(always)]
    pub fn of(cell: Cell, text: &[u8]) -> Option<Self> {
        let length = cell.span().len();
        if length.wrapping_sub(1) >= LONGEST || cell.detail != Detail::Plain {
            return None;
        }
        let bytes: &[u8; 16] = text[cell.start as usize..].first_chunk()?;
        let is_zero = |at: usize| u128::from(bytes[at % 16] == b'0');
        let last = is_zero(length - 1);
        // Two zeros at the end leave the scale open.
        if last & is_zero(length + 14) != 0 {
            return None;
        }
        let zeros = is_zero(usize::from(bytes[0] == b'-')) << 1 | last;
        let word = u128::from_le_bytes(*bytes);
        let from_zero = word ^ (ONES * u128::from(b'0'));
        let not_digit = ((from_zero & (ONES * 0x7F)) + ONES * (0x80 - 10)) | from_zero;
        let digits = (!not_digit >> 7) & ONES;
        // The mark after the text keeps a value from matching itself with a NUL added.
        let end = 1 << (8 * length);
        let outline = (word & !((digits << 4) - digits) & (end - 1)) | end;
        Some(Self(outline | ((cell.token as u128) << 2 | zeros) << 121))
    }

    #[inline(always)]
    fn slot(self) -> usize {
        let folded = self.0 as u64 ^ ((self.0 >> 64) as u64).rotate_left(29);
        (folded.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 57) as usize
    }
}

/// Some recent outlines whose shape is the same whatever their digits.
pub(crate) struct Outlines([Outline; SLOTS]);

impl Default for Outlines {
    fn default() -> Self {
        Self([Outline::default(); SLOTS])
    }
}

impl Outlines {
    #[inline(always)]
    pub fn contains(&self, outline: Outline) -> bool {
        self.0[outline.slot()] == outline
    }

    /// Dates and exponents are left out: there, a digit's value can change the shape.
    #[inline(always)]
    pub fn remember(&mut self, outline: Outline, shape: Shape, value: &[u8]) {
        let is_steady = match shape.form {
            Form::Number(digits) => {
                !digits.padded && value.iter().all(|byte| (b'-'..=b'9').contains(byte))
            }
            Form::Text => {
                value[0].is_ascii_alphabetic()
                    && (value.len() < 10 || !value.iter().any(u8::is_ascii_digit))
            }
            Form::Boolean | Form::NullWord => true,
            _ => false,
        };
        if is_steady {
            self.0[outline.slot()] = outline;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::cell::Token;

    #[test]
    fn values_with_a_remembered_outline_have_one_shape() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut shapes, mut repeats) = (HashMap::new(), 0);
        for _ in 0..300_000 {
            let length = random.usize(1..17);
            let text: Vec<u8> =
                (0..40).map(|_| *random.choice(b"000011234599..-,eA: ").unwrap()).collect();
            let cell = Cell::new(
                0..length,
                random.choice([Token::Untyped, Token::String]).unwrap(),
                Detail::Plain,
            );
            let Some(outline) = Outline::of(cell, &text) else { continue };
            let (shape, mut outlines) =
                (cell.shape(&text, &mut Vec::new()).unwrap(), Outlines::default());
            if let Some(earlier) = shapes.get(&outline.0) {
                repeats += 1;
                assert_eq!(shape, *earlier, "{}", String::from_utf8_lossy(&text[..length]));
            }
            outlines.remember(outline, shape, &text[..length]);
            if outlines.contains(outline) {
                shapes.insert(outline.0, shape);
            }
        }
        assert!(repeats > 10_000);
    }
}
