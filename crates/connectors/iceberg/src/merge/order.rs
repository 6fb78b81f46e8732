//! Decides by `order_by` which of two rows is later, as the SQL sinks do.

use std::cmp::Ordering;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::DataType;
use skippr_columnar::print::Printer;
use skippr_connector::{Load, TextOrder};
use skippr_error::Result;
use skippr_schema::{Type, calendar, number};

use crate::errors::arranging;
use crate::schema::Columns;

/// Reads text as a number that sorts as the text is meant to.
type Parse = fn(&[u8]) -> Option<i128>;

/// The `order_by` values of some rows.
pub(super) struct OrderKeys(Vec<ColumnKeys>);

/// A value compares by its number if both have one, and otherwise by its text. A null has neither,
/// and is the least.
#[derive(Default)]
struct ColumnKeys {
    numbers: Vec<Option<i128>>,
    texts: Vec<Option<Box<[u8]>>>,
}

impl OrderKeys {
    /// `rows` may have further columns.
    pub fn of(rows: &RecordBatch, order_by: &Columns, load: &Load) -> Result<Self> {
        let column = |field: &arrow_schema::FieldRef| {
            let (name, array) = (field.name(), &rows[field.name().as_str()]);
            if let Some(numbers) = numbers(array) {
                return Ok(ColumnKeys { numbers, ..ColumnKeys::default() });
            }
            let field_type = load.schema.fields.iter().find(|it| it.name == *name).map(|it| &it.ty);
            let parse: Option<Parse> = match (load.text_orders.get(name), field_type) {
                (Some(TextOrder::Times), _)
                | (_, Some(Type::TimestampNs | Type::TimestampNtzNs)) => {
                    Some(|text| Some(calendar::parse(text)?.nanos))
                }
                (Some(TextOrder::Numbers), _) => {
                    Some(|text| number::measure(text).and_then(|_| number::to_decimal(text, 10)))
                }
                (_, Some(Type::TimeNs)) => Some(|text| calendar::parse_time(text).map(Into::into)),
                _ => None,
            };
            let printer = Printer::new(field, array).map_err(arranging)?;
            let text =
                |row| (!printer.is_null(row)).then(|| printer.string(row).into_bytes().into());
            let texts: Vec<Option<Box<[u8]>>> = match array.as_binary_opt::<i32>() {
                Some(bytes) => bytes.iter().map(|value| value.map(Into::into)).collect(),
                None => (0..array.len()).map(text).collect(),
            };
            let numbers =
                parse.map(|parse| texts.iter().map(|text| parse(text.as_ref()?)).collect());
            Ok(ColumnKeys { numbers: numbers.unwrap_or_default(), texts })
        };
        order_by.arrow.fields().iter().map(column).collect::<Result<_>>().map(Self)
    }

    /// Compares its row `at` with the row `other_at` of `other`.
    pub fn compare(&self, at: usize, other: &Self, other_at: usize) -> Ordering {
        let each = self.0.iter().zip(&other.0).map(|(column, other)| {
            let (number, other_number) = (
                column.numbers.get(at).copied().flatten(),
                other.numbers.get(other_at).copied().flatten(),
            );
            match column.texts.is_empty() || (number.is_some() && other_number.is_some()) {
                true => number.cmp(&other_number),
                false => column.texts[at].cmp(&other.texts[other_at]),
            }
        });
        each.fold(Ordering::Equal, Ordering::then)
    }
}

/// Numbers that sort as the values do, if the type has such.
fn numbers(array: &ArrayRef) -> Option<Vec<Option<i128>>> {
    fn each<T: ArrowPrimitiveType>(
        array: &ArrayRef,
        number: fn(T::Native) -> i128,
    ) -> Vec<Option<i128>> {
        array.as_primitive::<T>().iter().map(|value| value.map(number)).collect()
    }
    // Both zeros are equal, and NaN is the greatest.
    fn ordered(value: f64) -> i128 {
        let magnitude = i128::from(value.abs().to_bits());
        if value < 0.0 { -magnitude } else { magnitude }
    }
    Some(match array.data_type() {
        DataType::Int32 => each::<Int32Type>(array, Into::into),
        DataType::Int64 => each::<Int64Type>(array, Into::into),
        DataType::Date32 => each::<Date32Type>(array, Into::into),
        DataType::Time64(_) => each::<Time64MicrosecondType>(array, Into::into),
        DataType::Timestamp(..) => each::<TimestampMicrosecondType>(array, Into::into),
        DataType::Decimal128(..) => each::<Decimal128Type>(array, Into::into),
        DataType::Float32 => each::<Float32Type>(array, |value| ordered(value.into())),
        DataType::Float64 => each::<Float64Type>(array, ordered),
        _ => return None,
    })
}
