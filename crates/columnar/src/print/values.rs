//! The printer of a column, however its type nests.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int16Type, Int32Type, Int64Type, RunEndIndexType};
use arrow_array::{Array, ArrayRef, OffsetSizeTrait, RecordBatch};
use arrow_buffer::NullBuffer;
use arrow_schema::{ArrowError, DataType, Field, Fields};

use super::scalars::Scalar;
use super::tags::{push_map_tag, push_tag};
use super::{close, write_string};

/// Appends, with its tag, text that its input calls JSON. That takes a parser, which this crate lacks.
pub type WriteJson = fn(&[u8], &mut Vec<u8>);

/// Prints the values of one column.
pub struct Printer<'a> {
    nulls: Option<NullBuffer>,
    style: Style<'a>,
}

type Spans<'a> = Box<dyn Fn(usize) -> Range<usize> + 'a>;

enum Style<'a> {
    Null,
    Scalar(Scalar<'a>),
    /// Each member with its key and colon.
    Object(Vec<(Vec<u8>, Printer<'a>)>),
    List(Spans<'a>, Box<Printer<'a>>),
    Map(Spans<'a>, Box<[Printer<'a>; 2]>),
    /// A value stands in another array: which of these, and where.
    Elsewhere(Box<dyn Fn(usize) -> (usize, usize) + 'a>, Vec<Printer<'a>>),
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

    pub fn new(field: &Field, array: &'a dyn Array) -> Result<Self, ArrowError> {
        let list = |spans, element: &Field, values: &'a ArrayRef| {
            Self::new(element, values).map(|printer| Style::List(spans, Box::new(printer)))
        };
        let style = match array.data_type() {
            DataType::Null => Style::Null,
            DataType::Struct(fields) => object(fields, array.as_struct().columns())?,
            DataType::List(element) => {
                let lists = array.as_list::<i32>();
                list(between(lists.offsets()), element, lists.values())?
            }
            DataType::LargeList(element) => {
                let lists = array.as_list::<i64>();
                list(between(lists.offsets()), element, lists.values())?
            }
            DataType::ListView(element) => {
                let lists = array.as_list_view::<i32>();
                list(sized(lists.offsets(), lists.sizes()), element, lists.values())?
            }
            DataType::LargeListView(element) => {
                let lists = array.as_list_view::<i64>();
                list(sized(lists.offsets(), lists.sizes()), element, lists.values())?
            }
            &DataType::FixedSizeList(ref element, size) => {
                let spans = move |at| at * size as usize..(at + 1) * size as usize;
                list(Box::new(spans), element, array.as_fixed_size_list().values())?
            }
            DataType::Map(..) => map(array.as_map())?,
            DataType::Dictionary(..) => {
                let words = array.as_any_dictionary();
                let keys =
                    if words.values().is_empty() { Vec::new() } else { words.normalized_keys() };
                Style::Elsewhere(
                    Box::new(move |at| (0, keys[at])),
                    vec![Self::new(field, words.values())?],
                )
            }
            DataType::RunEndEncoded(ends, _) => match ends.data_type() {
                DataType::Int16 => runs::<Int16Type>(field, array)?,
                DataType::Int32 => runs::<Int32Type>(field, array)?,
                _ => runs::<Int64Type>(field, array)?,
            },
            DataType::Union(branches, _) => {
                let values = array.as_union();
                let printers =
                    branches.iter().map(|(id, field)| Self::new(field, values.child(id)));
                let branch = |at| branches.iter().position(|(id, _)| id == values.type_id(at));
                let place = move |at| (branch(at).unwrap_or(0), values.value_offset(at));
                Style::Elsewhere(Box::new(place), printers.collect::<Result<_, _>>()?)
            }
            _ => Style::Scalar(Scalar::new(field, array)?),
        };
        let nulls = array.logical_nulls().filter(|_| !matches!(style, Style::Null));
        Ok(Self { nulls, style })
    }

    pub fn is_null(&self, at: usize) -> bool {
        matches!(self.style, Style::Null)
            || self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(at))
    }

    /// Whether the values are free text, which a terminal or spreadsheet might act on.
    pub fn is_text(&self) -> bool {
        self.scalar().is_some_and(Scalar::is_text)
    }

    fn scalar(&self) -> Option<&Scalar<'a>> {
        match &self.style {
            Style::Scalar(scalar) => Some(scalar),
            Style::Elsewhere(_, printers) if printers.len() == 1 => printers[0].scalar(),
            _ => None,
        }
    }

    pub fn json(&self, at: usize, out: &mut Vec<u8>) {
        self.write(at, None, out);
    }

    pub fn tagged(&self, at: usize, write_json: WriteJson, out: &mut Vec<u8>) {
        self.write(at, Some(write_json), out);
    }

    /// Values get tags if `tagging` is given.
    fn write(&self, at: usize, tagging: Option<WriteJson>, out: &mut Vec<u8>) {
        match &self.style {
            _ if self.is_null(at) => out.extend_from_slice(b"null"),
            Style::Null => {}
            Style::Scalar(scalar) => match tagging {
                Some(write_json) => scalar.tagged(at, write_json, out),
                None => scalar.json(at, out),
            },
            Style::Object(members) => {
                write_members(members, out, |member, out| member.write(at, tagging, out));
            }
            Style::List(spans, items) => {
                out.push(b'[');
                for item in spans(at) {
                    items.write(item, tagging, out);
                    out.push(b',');
                }
                close(b']', out);
            }
            Style::Map(spans, entries) => {
                let ([keys, values], mut key) = (&**entries, Vec::new());
                keys.scalar()
                    .filter(|_| tagging.is_some())
                    .inspect(|keys| push_map_tag(keys.tag, out));
                out.push(b'{');
                for entry in spans(at) {
                    key.clear();
                    keys.text(entry, &mut key);
                    write_string(&key, out);
                    out.push(b':');
                    values.write(entry, tagging, out);
                    out.push(b',');
                }
                close(b'}', out);
            }
            Style::Elsewhere(place, printers) => {
                let (printer, at) = place(at);
                printers[printer].write(at, tagging, out);
            }
        }
    }

    /// A tagged value that shows the type and holds nothing.
    pub fn sample(&self, out: &mut Vec<u8>) {
        match &self.style {
            Style::Scalar(scalar) => {
                push_tag(scalar.tag, out);
                out.extend_from_slice(b"null");
            }
            Style::Object(members) => write_members(members, out, Self::sample),
            Style::List(_, items) => {
                out.push(b'[');
                items.sample(out);
                out.push(b']');
            }
            Style::Map(_, entries) => {
                entries[0].scalar().inspect(|keys| push_map_tag(keys.tag, out));
                out.extend_from_slice(b"{\"\":");
                entries[1].sample(out);
                out.push(b'}');
            }
            Style::Elsewhere(_, printers) if printers.len() == 1 => printers[0].sample(out),
            Style::Null | Style::Elsewhere(..) => out.extend_from_slice(b"null"),
        }
    }

    /// The value without JSON's quotes. A null prints nothing.
    pub fn text(&self, at: usize, out: &mut Vec<u8>) {
        match &self.style {
            _ if self.is_null(at) => {}
            Style::Scalar(scalar) => scalar.text(at, out),
            Style::Elsewhere(place, printers) => {
                let (printer, at) = place(at);
                printers[printer].text(at, out);
            }
            _ => self.json(at, out),
        }
    }

    pub fn string(&self, at: usize) -> String {
        let mut bytes = Vec::new();
        self.text(at, &mut bytes);
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

fn write_members<'a>(
    members: &[(Vec<u8>, Printer<'a>)],
    out: &mut Vec<u8>,
    write: impl Fn(&Printer<'a>, &mut Vec<u8>),
) {
    out.push(b'{');
    for (opening, member) in members {
        out.extend_from_slice(opening);
        write(member, out);
    }
    out.push(b'}');
}

fn object<'a>(fields: &Fields, arrays: &'a [ArrayRef]) -> Result<Style<'a>, ArrowError> {
    let mut members = Vec::new();
    for (field, array) in fields.iter().zip(arrays) {
        let mut opening = if members.is_empty() { Vec::new() } else { vec![b','] };
        write_string(field.name().as_bytes(), &mut opening);
        opening.push(b':');
        members.push((opening, Printer::new(field, array)?));
    }
    Ok(Style::Object(members))
}

/// Keys that are no scalars cannot be an object's, so their map is a list of entries.
fn map(maps: &arrow_array::MapArray) -> Result<Style<'_>, ArrowError> {
    let (spans, entries) = (between(maps.offsets()), maps.entries());
    let part = |at: usize| Printer::new(&entries.fields()[at], entries.column(at));
    let keys = part(0)?;
    if keys.scalar().is_some() && maps.keys().logical_null_count() == 0 {
        return Ok(Style::Map(spans, Box::new([keys, part(1)?])));
    }
    let style = object(entries.fields(), entries.columns())?;
    Ok(Style::List(spans, Box::new(Printer { nulls: None, style })))
}

fn runs<'a, R: RunEndIndexType>(
    field: &Field,
    array: &'a dyn Array,
) -> Result<Style<'a>, ArrowError> {
    let runs = array.as_run::<R>();
    let place = |at| (0, runs.get_physical_index(at));
    Ok(Style::Elsewhere(Box::new(place), vec![Printer::new(field, runs.values())?]))
}

fn between<O: OffsetSizeTrait>(offsets: &[O]) -> Spans<'_> {
    Box::new(|at| offsets[at].as_usize()..offsets[at + 1].as_usize())
}

fn sized<'a, O: OffsetSizeTrait>(starts: &'a [O], sizes: &'a [O]) -> Spans<'a> {
    Box::new(|at| starts[at].as_usize()..starts[at].as_usize() + sizes[at].as_usize())
}
