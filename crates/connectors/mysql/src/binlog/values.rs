//! The values of a logged row, as a query would give them.

use std::net::{Ipv4Addr, Ipv6Addr};

use skippr_database::{Column, Values};
use skippr_error::Result;
use skippr_schema::Type;

use super::bytes::{Bytes, big, little, signed};
use super::charsets::{Charset, Charsets};
use super::table_map::{Field, Storage};
use super::{json, numbers};
use crate::types::{Civil, push_integer, push_text};

/// What a field's values become.
pub(crate) struct Target {
    pub column: Column,
    pub charset: Charset,
}

impl Target {
    /// Returns `false`, and adds nothing, if the bytes are no such value. It fails only if the
    /// server cannot be asked about a character.
    #[inline]
    pub fn push(
        &self,
        field: &Field,
        cell: &[u8],
        charsets: &mut Charsets,
        values: &mut Values,
    ) -> Result<bool> {
        let owned;
        let bytes = match field.storage {
            Storage::Padded(width) if self.charset == Charset::Binary => {
                return Ok(self.push_padded(cell, width, values).is_some());
            }
            Storage::Padded(_) | Storage::Varying(_) => Some(cell),
            Storage::Compressed(_) => match cell {
                [] => Some(cell),
                [0, plain @ ..] => Some(plain),
                _ => {
                    owned = Bytes(cell).inflate();
                    owned.as_deref()
                }
            },
            // Zero stands for a value that the column did not allow.
            Storage::Enum(_) => match (little(cell) as usize).checked_sub(1) {
                Some(at) => field.labels.get(at).map(Vec::as_slice),
                None => Some(&[][..]),
            },
            Storage::Set(_) => {
                let labels = field.labels.iter().take(64).enumerate();
                let chosen = labels.filter(|(at, _)| little(cell) >> at & 1 == 1);
                let chosen: Vec<&[u8]> = chosen.map(|(_, label)| &**label).collect();
                owned = Some(chosen.join(self.charset.comma()));
                owned.as_deref()
            }
            _ => return Ok(self.push_scalar(field, cell, values).is_some()),
        };
        match (bytes, self.charset) {
            (None, _) => return Ok(false),
            (Some(bytes), Charset::Binary) => values.varying(bytes),
            (Some(bytes), charset) => push_text(&charsets.decode(charset, bytes)?, values),
        }
        Ok(true)
    }

    fn push_padded(&self, cell: &[u8], width: usize, values: &mut Values) -> Option<()> {
        let mut bytes = cell.to_vec();
        bytes.resize(width, 0);
        match (&self.column.ty, width) {
            (Type::Uuid, _) => values.fixed::<16>(bytes.try_into().ok()?),
            (Type::String, 4) => {
                values.varying(Ipv4Addr::from_bits(big(&bytes) as u32).to_string().as_bytes())
            }
            (Type::String, _) => values.varying(inet6(bytes.try_into().ok()?).as_bytes()),
            _ => values.varying(&bytes),
        }
        Some(())
    }

    #[inline]
    fn push_scalar(&self, field: &Field, cell: &[u8], values: &mut Values) -> Option<()> {
        let ty = &self.column.ty;
        // A fraction counts hundredths in one byte, and a hundred times finer in each further one.
        let micros = |count: u64, width: usize| count * 100_u64.pow(3 - width as u32);
        match field.storage {
            Storage::Integer(_) if field.is_unsigned => {
                push_integer(little(cell).into(), ty, values)
            }
            Storage::Integer(_) => push_integer(signed(cell).into(), ty, values),
            Storage::Bits(_) => push_integer(big(cell).into(), ty, values),
            Storage::Year if cell == [0] => push_integer(0, ty, values),
            Storage::Year => push_integer(1900 + i128::from(little(cell)), ty, values),
            Storage::Float => values.fixed((little(cell) as u32).to_ne_bytes()),
            Storage::Double => values.fixed(little(cell).to_ne_bytes()),
            Storage::Decimal { precision, scale } => match self.column.has_any_scale {
                true => values.varying(&numbers::decimal_text(cell, precision, scale)?),
                false => values.fixed(numbers::unscaled(cell, precision, scale)?.to_ne_bytes()),
            },
            Storage::Date => {
                let packed = little(cell) as u32;
                let date = [packed >> 9, packed >> 5 & 15, packed & 31];
                Civil { date, ..Civil::default() }.push(ty, values)
            }
            Storage::DateTime(width) => {
                let (whole, fraction) = cell.split_at_checked(5)?;
                numbers::date_time(big(whole), micros(big(fraction), width)).push(ty, values)
            }
            Storage::Timestamp(width) => {
                let (whole, fraction) = cell.split_at_checked(4)?;
                match big(whole) * 1_000_000 + micros(big(fraction), width) {
                    0 => Civil::default().push(ty, values),
                    since_1970 => values.fixed(since_1970.to_ne_bytes()),
                }
            }
            Storage::Time(width) => {
                let packed = big(cell) as i64 - (0x80_0000 << (8 * width));
                let (size, bits) = (packed.unsigned_abs(), 8 * width);
                numbers::duration(size >> bits, micros(size & ((1 << bits) - 1), width))
                    .push_time(packed < 0, values)
            }
            Storage::Json(_) => {
                let mut text = Vec::with_capacity(cell.len());
                json::print(cell, &mut text)?;
                push_text(&text, values)
            }
            _ => values.varying(cell),
        }
        Some(())
    }
}

/// As MariaDB prints it. Unlike RFC 5952, it shortens a single zero too, and writes an address that
/// is only compatible with IPv4 in that notation.
fn inet6(bytes: [u8; 16]) -> String {
    let (groups, low) =
        (Ipv6Addr::from(bytes).segments(), Ipv4Addr::from_bits(big(&bytes[12..]) as u32));
    let zeros = |at: usize| groups[at..].iter().take_while(|&&group| group == 0).count();
    let (start, length) =
        (0..8).rev().map(|at| (at, zeros(at))).max_by_key(|run| run.1).unwrap_or_default();
    let join = |groups: &[u16]| {
        groups.iter().map(|group| format!("{group:x}")).collect::<Vec<_>>().join(":")
    };
    match (start, length) {
        (_, 0) => join(&groups),
        (0, 6) => format!("::{low}"),
        (0, 5) if groups[5] == 0xFFFF => format!("::ffff:{low}"),
        _ => format!("{}::{}", join(&groups[..start]), join(&groups[start + length..])),
    }
}
