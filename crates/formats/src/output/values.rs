//! Prints Arrow values exactly, as JSON or as plain text.

use std::io::Write;

use arrow_array::cast::AsArray;
use arrow_array::temporal_conversions::{date32_to_datetime, timestamp_us_to_datetime};
use arrow_array::types::{
    Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType,
};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_buffer::NullBuffer;
use arrow_schema::{ArrowError, DataType, Field, Fields, TimeUnit};

type Print<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

/// Prints the values of one column.
pub struct Printer<'a> {
    nulls: Option<NullBuffer>,
    style: Style<'a>,
}

enum Style<'a> {
    /// The same in JSON and in text.
    Bare(Print<'a>),
    /// In quotes in JSON, and never in need of escapes.
    Quoted(Print<'a>),
    Text(&'a arrow_array::StringArray),
    /// JSON has no `NaN` or infinity, so there they are strings.
    Double(&'a arrow_array::Float64Array),
}

impl<'a> Printer<'a> {
    pub fn of_columns(batch: &'a RecordBatch) -> Result<Vec<Self>, ArrowError> {
        let fields = batch.schema_ref().fields().iter();
        fields.zip(batch.columns()).map(|(field, array)| Self::new(field, array)).collect()
    }

    /// Prints whole rows as objects.
    pub fn of_rows(batch: &'a RecordBatch) -> Result<Self, ArrowError> {
        Ok(Self { nulls: None, style: object(batch.schema_ref().fields(), batch.columns())? })
    }

    fn new(field: &Field, array: &'a ArrayRef) -> Result<Self, ArrowError> {
        let bare = |print: Print<'a>| Style::Bare(print);
        let style = match field.data_type() {
            DataType::Null => bare(Box::new(|_, _| {})),
            DataType::Boolean => {
                let values = array.as_boolean();
                bare(Box::new(|at, out| put(out, if values.value(at) { "true" } else { "false" })))
            }
            DataType::Int64 => {
                let values = array.as_primitive::<Int64Type>();
                bare(Box::new(|at, out| put(out, itoa::Buffer::new().format(values.value(at)))))
            }
            DataType::Float64 => {
                let values = array.as_primitive::<Float64Type>();
                Style::Double(values)
            }
            DataType::Decimal128(..) => {
                let values = array.as_primitive::<Decimal128Type>();
                bare(Box::new(|at, out| put(out, &values.value_as_string(at))))
            }
            DataType::Utf8 if crate::arrow::is_json(field) => {
                let values = array.as_string::<i32>();
                bare(Box::new(|at, out| put(out, values.value(at))))
            }
            DataType::Utf8 => Style::Text(array.as_string()),
            DataType::Date32 => {
                let values = array.as_primitive::<Date32Type>();
                Style::Quoted(Box::new(|at, out| {
                    let date = date32_to_datetime(values.value(at)).unwrap_or_default().date();
                    let _ = write!(out, "{date}");
                }))
            }
            DataType::Timestamp(TimeUnit::Microsecond, zone) => {
                let values = array.as_primitive::<TimestampMicrosecondType>();
                let zone = if zone.is_some() { "Z" } else { "" };
                Style::Quoted(Box::new(move |at, out| {
                    let time = timestamp_us_to_datetime(values.value(at)).unwrap_or_default();
                    let _ = write!(out, "{}T{}{zone}", time.date(), time.time());
                }))
            }
            DataType::Struct(fields) => object(fields, array.as_struct().columns())?,
            DataType::List(element) => list(element, array.as_list())?,
            other => return Err(ArrowError::NotYetImplemented(format!("printing {other}"))),
        };
        Ok(Self { nulls: array.logical_nulls(), style })
    }

    pub fn is_null(&self, at: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(at))
    }

    /// Whether the values are free text, which a terminal or spreadsheet might act on.
    pub fn is_text(&self) -> bool {
        matches!(self.style, Style::Text(_))
    }

    pub fn json(&self, at: usize, out: &mut Vec<u8>) {
        match &self.style {
            _ if self.is_null(at) => put(out, "null"),
            Style::Bare(print) => print(at, out),
            Style::Quoted(print) => {
                out.push(b'"');
                print(at, out);
                out.push(b'"');
            }
            Style::Double(values) if values.value(at).is_finite() => self.text(at, out),
            Style::Double(_) => write_json_string(&self.string(at), out),
            Style::Text(values) => write_json_string(values.value(at), out),
        }
    }

    /// The value without JSON's quotes. A null prints nothing.
    pub fn text(&self, at: usize, out: &mut Vec<u8>) {
        match &self.style {
            _ if self.is_null(at) => {}
            Style::Bare(print) | Style::Quoted(print) => print(at, out),
            Style::Double(values) => match values.value(at) {
                f64::INFINITY => put(out, "Infinity"),
                f64::NEG_INFINITY => put(out, "-Infinity"),
                value => put(out, zmij::Buffer::new().format(value)),
            },
            Style::Text(values) => put(out, values.value(at)),
        }
    }

    pub fn string(&self, at: usize) -> String {
        let mut bytes = Vec::new();
        self.text(at, &mut bytes);
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

fn object<'a>(fields: &Fields, arrays: &'a [ArrayRef]) -> Result<Style<'a>, ArrowError> {
    let mut members = Vec::new();
    for (field, array) in fields.iter().zip(arrays) {
        let mut opening = if members.is_empty() { Vec::new() } else { vec![b','] };
        write_json_string(field.name(), &mut opening);
        opening.push(b':');
        members.push((opening, Printer::new(field, array)?));
    }
    Ok(Style::Bare(Box::new(move |at, out| {
        out.push(b'{');
        for (opening, printer) in &members {
            out.extend_from_slice(opening);
            printer.json(at, out);
        }
        out.push(b'}');
    })))
}

fn list<'a>(element: &Field, lists: &'a arrow_array::ListArray) -> Result<Style<'a>, ArrowError> {
    let printer = Printer::new(element, lists.values())?;
    Ok(Style::Bare(Box::new(move |at, out| {
        let (start, end) = (lists.offsets()[at], lists.offsets()[at + 1]);
        out.push(b'[');
        for item in start..end {
            if item > start {
                out.push(b',');
            }
            printer.json(item as usize, out);
        }
        out.push(b']');
    })))
}

pub fn write_json_string(text: &str, out: &mut Vec<u8>) {
    // Writing text to a vector cannot fail.
    let _ = serde_json::to_writer(out, text);
}

fn put(out: &mut Vec<u8>, text: &str) {
    out.extend_from_slice(text.as_bytes());
}
