//! Arrow rows in the binary format of `COPY`.

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, RecordBatch};
use skippr_columnar::print::Printer;
use skippr_error::{Error, Result};
use skippr_schema::Type;
use skippr_sql::MappedColumn;

/// The signature, no flags and no extension.
pub(crate) const HEADER: &[u8] = b"PGCOPY\n\xFF\r\n\0\0\0\0\0\0\0\0\0";
pub(crate) const TRAILER: [u8; 2] = [0xFF; 2];
pub(crate) const DAYS_TO_2000: i32 = 10_957;
pub(crate) const MICROS_TO_2000: i64 = DAYS_TO_2000 as i64 * 86_400_000_000;

enum Written {
    Whole,
    /// The server stores no NUL in text, so U+FFFD stands in.
    WithoutNul,
    OutOfRange,
}

type Encode<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> Written + 'a>;

/// Returns the count of values that lost a NUL.
pub(crate) fn write_rows(
    rows: &RecordBatch,
    columns: &[MappedColumn],
    out: &mut Vec<u8>,
) -> Result<u64> {
    let printers = Printer::of_columns(rows)
        .map_err(|cause| Error::state("cannot print the rows").cause(cause))?;
    let encoders: Vec<_> = (columns.iter().zip(rows.columns()).zip(&printers))
        .map(|((column, array), printer)| {
            (array.nulls(), encoder(&column.field.ty, array, printer))
        })
        .collect();
    let mut lost_nuls = 0;
    for at in 0..rows.num_rows() {
        out.extend((columns.len() as i16).to_be_bytes());
        for (index, (nulls, encode)) in encoders.iter().enumerate() {
            out.extend((-1i32).to_be_bytes());
            if nulls.is_some_and(|nulls| nulls.is_null(at)) {
                continue;
            }
            let start = out.len();
            match encode(at, out) {
                Written::Whole => {}
                Written::WithoutNul => lost_nuls += 1,
                Written::OutOfRange => {
                    let cause = format!("the value of \"{}\" is out of range", columns[index].name);
                    return Err(Error::data("Postgres cannot hold a row").cause(cause));
                }
            }
            let length = (out.len() - start) as i32;
            out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        }
    }
    Ok(lost_nuls)
}

fn encoder<'a>(ty: &Type, array: &'a ArrayRef, printer: &'a Printer) -> Encode<'a> {
    match *ty {
        Type::Null | Type::Boolean => {
            always(|at, out| out.push(array.as_boolean().value(at).into()))
        }
        Type::Byte => fixed::<Int8Type, _>(array, |value| Some(i16::from(value).to_be_bytes())),
        Type::Short => fixed::<Int16Type, _>(array, |value| Some(value.to_be_bytes())),
        Type::Integer => fixed::<Int32Type, _>(array, |value| Some(value.to_be_bytes())),
        Type::Long => fixed::<Int64Type, _>(array, |value| Some(value.to_be_bytes())),
        Type::Float => fixed::<Float32Type, _>(array, |value| Some(value.to_be_bytes())),
        Type::Double => fixed::<Float64Type, _>(array, |value| Some(value.to_be_bytes())),
        Type::Time => fixed::<Time64MicrosecondType, _>(array, |value| Some(value.to_be_bytes())),
        // The least number would be read as minus infinity.
        Type::Date => fixed::<Date32Type, _>(array, |days| {
            days.checked_sub(DAYS_TO_2000).filter(|&days| days > i32::MIN).map(i32::to_be_bytes)
        }),
        Type::Timestamp | Type::TimestampNtz => {
            fixed::<TimestampMicrosecondType, _>(array, |micros| {
                micros
                    .checked_sub(MICROS_TO_2000)
                    .filter(|&micros| micros > i64::MIN)
                    .map(i64::to_be_bytes)
            })
        }
        Type::Decimal { scale, .. } => {
            let values = array.as_primitive::<Decimal128Type>();
            always(move |at, out| numeric(values.value(at), scale, out))
        }
        Type::Binary => always(|at, out| out.extend_from_slice(array.as_binary::<i32>().value(at))),
        Type::Uuid => {
            always(|at, out| out.extend_from_slice(array.as_fixed_size_binary().value(at)))
        }
        Type::TimeNs | Type::TimestampNs | Type::TimestampNtzNs => {
            always(|at, out| with_nine_decimals(&printer.string(at), out))
        }
        Type::String => {
            let values = array.as_string::<i32>();
            Box::new(|at, out| text(values.value(at), out))
        }
        Type::Json | Type::Struct(_) | Type::Array(_) | Type::Map(..) => Box::new(|at, out| {
            // The version of jsonb's format.
            out.push(1);
            let start = out.len();
            printer.json(at, out);
            replace_escaped_nuls(&mut out[start..])
        }),
    }
}

fn always<'a>(write: impl Fn(usize, &mut Vec<u8>) + 'a) -> Encode<'a> {
    Box::new(move |at, out| {
        write(at, out);
        Written::Whole
    })
}

fn fixed<'a, T: ArrowPrimitiveType, const N: usize>(
    array: &'a ArrayRef,
    bytes: impl Fn(T::Native) -> Option<[u8; N]> + 'a,
) -> Encode<'a> {
    let values = array.as_primitive::<T>();
    Box::new(move |at, out| {
        bytes(values.value(at))
            .inspect(|encoded| out.extend_from_slice(encoded))
            .map_or(Written::OutOfRange, |_| Written::Whole)
    })
}

fn text(value: &str, out: &mut Vec<u8>) -> Written {
    if value.contains('\0') {
        out.extend_from_slice(value.replace('\0', "\u{FFFD}").as_bytes());
        return Written::WithoutNul;
    }
    out.extend_from_slice(value.as_bytes());
    Written::Whole
}

fn replace_escaped_nuls(json: &mut [u8]) -> Written {
    let (mut at, mut written) = (0, Written::Whole);
    while let Some(found) = json.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += found + 2;
        if json[at - 1..].starts_with(b"u0000") {
            json[at..at + 4].copy_from_slice(b"FFFD");
            written = Written::WithoutNul;
        }
    }
    written
}

/// With as many digits in each, such texts sort as their times do.
fn with_nine_decimals(time: &str, out: &mut Vec<u8>) {
    let (clock, zone) = time.split_at(time.trim_end_matches('Z').len());
    let (whole, fraction) = clock.split_once('.').unwrap_or((clock, ""));
    out.extend(format!("{whole}.{fraction:0<9}{zone}").bytes());
}

/// Digits in base 10,000, with the point between two of them.
fn numeric(unscaled: i128, scale: u8, out: &mut Vec<u8>) {
    let (size, partial) = (unscaled.unsigned_abs(), u32::from(scale % 4));
    let unit = 10u128.pow(partial);
    let last = (partial > 0).then(|| (size % unit) as u16 * 10u16.pow(4 - partial));
    let rest = std::iter::successors(Some(size / unit), |rest| Some(rest / 10_000))
        .take_while(|&rest| rest > 0);
    let digits: Vec<u16> =
        last.into_iter().chain(rest.map(|rest| (rest % 10_000) as u16)).collect();
    let weight = digits.len() as i16 - 1 - i16::from(scale.div_ceil(4));
    let head =
        [digits.len() as u16, weight as u16, if unscaled < 0 { 0x4000 } else { 0 }, scale.into()];
    out.extend(head.into_iter().chain(digits.into_iter().rev()).flat_map(u16::to_be_bytes));
}
