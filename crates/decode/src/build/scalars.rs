//! One Arrow array from cells that are known to fit its type.

use std::sync::Arc;

use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, Time64MicrosecondType, Time64NanosecondType, TimestampMicrosecondType,
    TimestampNanosecondType,
};
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, FixedSizeBinaryArray, NullArray,
    PrimitiveArray, StringArray,
};
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow_schema::ArrowError;
use skippr_schema::temporal::{self, Temporal};
use skippr_schema::{
    DateFormat, Field, Form, Spelling, Tag, Type, calendar, fitting_types, locale, number,
};

use crate::cell::{Cell, Token};
use crate::json;
use crate::options::Limits;
use crate::parsed::{NO_TIME, Parsed};
use crate::shred::{Node, NodeId, Renderer};

const SHORT_BYTES: usize = 48;

pub(super) struct Source<'a> {
    pub text: &'a [u8],
    pub cells: &'a [Cell],
    pub field: &'a Field,
    /// The node that has all of the cells, if one does.
    pub node: Option<&'a Node>,
    /// `None` if all cells are spelled plainly.
    pub spelling: Option<Spelling>,
    pub dates: Option<&'a DateFormat>,
    pub renderer: Renderer<'a>,
    /// The nodes that the cells are from.
    pub sources: &'a [NodeId],
}

impl Source<'_> {
    /// `nulls` marks the cells that are null.
    pub fn array(
        &self,
        ty: &Type,
        nulls: impl Fn() -> Option<NullBuffer>,
        limits: &Limits,
    ) -> Result<ArrayRef, ArrowError> {
        if let Some(array) = self.of_parsed(ty, &nulls) {
            return Ok(array);
        }
        let micros = |text: &[u8]| {
            let unusual =
                || temporal::parse_epoch(text).or_else(|| calendar::parse(text)?.micros());
            temporal::parse(text).map(Temporal::micros).or_else(unusual)
        };
        let days = |text: &[u8]| match temporal::parse(text) {
            Some(Temporal::Date(days)) => Some(days),
            _ => calendar::parse(text)?.days(),
        };
        let nanos = |text: &[u8]| calendar::parse(text)?.nanos();
        let micros_of_day = |text: &[u8]| Some(calendar::parse_time(text)? / 1000);
        Ok(match *ty {
            Type::Long => Arc::new(self.primitive::<Int64Type>(nulls(), number::to_long)?),
            Type::Double => Arc::new(self.primitive::<Float64Type>(nulls(), number::to_double)?),
            Type::Decimal { precision, scale } => Arc::new(
                self.primitive::<Decimal128Type>(nulls(), |text| number::to_decimal(text, scale))?
                    .with_precision_and_scale(precision, scale as i8)?,
            ),
            Type::Date => Arc::new(self.primitive::<Date32Type>(nulls(), days)?),
            Type::Timestamp | Type::TimestampNtz => Arc::new(
                self.primitive::<TimestampMicrosecondType>(nulls(), micros)?
                    .with_data_type(skippr_columnar::arrow::data_type(ty)),
            ),
            Type::Byte => Arc::new(self.primitive::<Int8Type>(nulls(), narrow)?),
            Type::Short => Arc::new(self.primitive::<Int16Type>(nulls(), narrow)?),
            Type::Integer => Arc::new(self.primitive::<Int32Type>(nulls(), narrow)?),
            Type::Float => Arc::new(self.primitive::<Float32Type>(nulls(), number::to_float)?),
            Type::Time => {
                Arc::new(self.primitive::<Time64MicrosecondType>(nulls(), micros_of_day)?)
            }
            Type::TimeNs => {
                Arc::new(self.primitive::<Time64NanosecondType>(nulls(), calendar::parse_time)?)
            }
            Type::TimestampNs | Type::TimestampNtzNs => Arc::new(
                self.primitive::<TimestampNanosecondType>(nulls(), nanos)?
                    .with_data_type(skippr_columnar::arrow::data_type(ty)),
            ),
            Type::Uuid => {
                let (values, nulls) = self.parse(nulls(), fitting_types::to_uuid)?;
                Arc::new(FixedSizeBinaryArray::try_new(16, values.into_flattened().into(), nulls)?)
            }
            Type::Binary => {
                let (values, nulls) = self.parse(nulls(), fitting_types::to_bytes)?;
                let offsets = OffsetBuffer::from_lengths(values.iter().map(Vec::len));
                Arc::new(BinaryArray::try_new(offsets, values.concat().into(), nulls)?)
            }
            Type::Boolean => {
                let (values, nulls) = self.parse(nulls(), boolean)?;
                Arc::new(BooleanArray::new(BooleanBuffer::from(values), nulls))
            }
            Type::String if self.node.is_some_and(|node| node.summary.is_plain_text) => {
                self.plain_strings(nulls())?
            }
            Type::String => self.strings(nulls(), |cell, out| self.append_text(cell, out))?,
            Type::Json => self.strings(nulls(), |cell, out| self.append_json(cell, out, limits))?,
            Type::Null | Type::Struct(_) | Type::Array(_) | Type::Map(..) => {
                Arc::new(NullArray::new(self.cells.len()))
            }
        })
    }

    /// From the values that were read for their shapes, if every cell has one.
    fn of_parsed(&self, ty: &Type, nulls: impl Fn() -> Option<NullBuffer>) -> Option<ArrayRef> {
        let node = self.node.filter(|_| self.spelling.is_none() && self.dates.is_none())?;
        let (is_number, is_time) = (|number: f64| !number.is_nan(), |micros| micros != NO_TIME);
        Some(match (&node.summary.parsed, ty) {
            (Parsed::Numbers(all), Type::Double) => Arc::new(PrimitiveArray::<Float64Type>::new(
                self.pick(node, all, is_number, |number| number)?.into(),
                nulls(),
            )),
            (Parsed::Numbers(all), Type::Long) => Arc::new(PrimitiveArray::<Int64Type>::new(
                self.pick(node, all, is_number, |number| number as i64)?.into(),
                nulls(),
            )),
            (Parsed::Times(all), Type::Date) => Arc::new(PrimitiveArray::<Date32Type>::new(
                self.pick(node, all, is_time, |micros| (micros / temporal::MICROS_PER_DAY) as i32)?
                    .into(),
                nulls(),
            )),
            (Parsed::Times(all), Type::Timestamp | Type::TimestampNtz) => Arc::new(
                PrimitiveArray::<TimestampMicrosecondType>::new(
                    self.pick(node, all, is_time, |micros| micros)?.into(),
                    nulls(),
                )
                .with_data_type(skippr_columnar::arrow::data_type(ty)),
            ),
            _ => return None,
        })
    }

    /// `all` has a value for each of the node's cells. What a null gets is not looked at.
    #[inline]
    fn pick<T: Copy, U: Default>(
        &self,
        node: &Node,
        all: &[T],
        is_taken: impl Fn(T) -> bool,
        convert: impl Fn(T) -> U,
    ) -> Option<Vec<U>> {
        let (mut is_whole, mut at) = (true, 0);
        let mut take = |cell: &Cell, value: T| {
            is_whole &= is_taken(value) | cell.is_null();
            convert(value)
        };
        let values = if std::ptr::eq(self.cells, &node.cells[..]) {
            self.cells.iter().zip(all).map(|(cell, &value)| take(cell, value)).collect()
        } else {
            let mut is_lost = false;
            let find = |cell: &Cell| {
                if cell.is_null() {
                    return U::default();
                }
                at += node.cells[at..]
                    .iter()
                    .take_while(|candidate| candidate.start < cell.start)
                    .count();
                let is_found =
                    node.cells.get(at).is_some_and(|candidate| candidate.span() == cell.span());
                is_lost |= !is_found;
                if is_found { take(cell, all[at]) } else { U::default() }
            };
            Some(self.cells.iter().map(find).collect()).filter(|_| !is_lost)?
        };
        is_whole.then_some(values)
    }

    fn primitive<T: ArrowPrimitiveType>(
        &self,
        nulls: Option<NullBuffer>,
        parse: impl Fn(&[u8]) -> Option<T::Native>,
    ) -> Result<PrimitiveArray<T>, ArrowError> {
        let (values, nulls) = self.parse(nulls, parse)?;
        PrimitiveArray::try_new(values.into(), nulls)
    }

    #[inline]
    fn parse<T: Default>(
        &self,
        nulls: Option<NullBuffer>,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<(Vec<T>, Option<NullBuffer>), ArrowError> {
        let (mut scratch, mut plain, mut unread) = (Vec::new(), Vec::new(), Vec::new());
        let read = |(at, cell): (usize, &Cell)| {
            if cell.is_null() {
                return T::default();
            }
            let text = cell.value(self.text, &mut scratch).trim_ascii();
            self.respelled(cell.token, text, &mut plain, &parse)
                .or_else(|| parse(text))
                .unwrap_or_else(|| {
                    unread.push(at);
                    T::default()
                })
        };
        let values = self.cells.iter().enumerate().map(read).collect();
        Ok((values, if unread.is_empty() { nulls } else { Some(self.with_null_words(&unread)?) }))
    }

    /// The value of a cell that `date_format` or its file's spelling reads otherwise than `parse` does.
    #[inline]
    fn respelled<T>(
        &self,
        token: Token,
        text: &[u8],
        plain: &mut Vec<u8>,
        parse: &impl Fn(&[u8]) -> Option<T>,
    ) -> Option<T> {
        let format = self.dates.filter(|_| matches!(token, Token::Untyped | Token::String));
        format.and_then(|format| parse(format.to_iso(text, plain)?)).or_else(|| {
            let Spelling { numbers, dates, .. } =
                self.spelling.filter(|_| token == Token::Untyped)?;
            let number = locale::to_number(text, numbers.side(), plain).and_then(parse);
            number.or_else(|| parse(locale::to_date(text, dates.side(), plain)?))
        })
    }

    /// Only `NA` and its like may fail to parse. Anything else must not turn into a null.
    fn with_null_words(&self, unread: &[usize]) -> Result<NullBuffer, ArrowError> {
        let mut valid: Vec<bool> = self.cells.iter().map(|cell| !cell.is_null()).collect();
        for &at in unread {
            let shape = self.cells[at].shape(self.text, &mut Vec::new());
            if shape.is_none_or(|shape| shape.form != Form::NullWord) {
                return Err(ArrowError::ParseError(format!(
                    "a value of {shape:?} did not convert"
                )));
            }
            valid[at] = false;
        }
        Ok(valid.into())
    }

    #[inline]
    fn strings(
        &self,
        nulls: Option<NullBuffer>,
        append: impl Fn(Cell, &mut Vec<u8>),
    ) -> Result<ArrayRef, ArrowError> {
        let mut bytes = Vec::with_capacity(self.cells.iter().map(|cell| cell.span().len()).sum());
        let mut offsets = Vec::with_capacity(self.cells.len() + 1);
        offsets.push(0);
        for &cell in self.cells {
            if !cell.is_null() {
                append(cell, &mut bytes);
            }
            offsets.push(bytes.len() as i32);
        }
        Ok(Arc::new(StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls)?))
    }

    /// Of cells that are null, or text with no escape.
    fn plain_strings(&self, nulls: Option<NullBuffer>) -> Result<ArrayRef, ArrowError> {
        let (mut offsets, mut end) = (Vec::with_capacity(self.cells.len() + 1), 0);
        offsets.push(0);
        offsets.extend(self.cells.iter().map(|cell| {
            end += (cell.end - cell.start) as i32 * i32::from(!cell.is_null());
            end
        }));
        let mut bytes = vec![0; end as usize + SHORT_BYTES];
        for (cell, &at) in self.cells.iter().zip(&offsets) {
            let (from, to) = (&self.text[cell.start as usize..], &mut bytes[at as usize..]);
            // A copy of a fixed size needs no call and no branch. The next one writes over its excess.
            match (from.first_chunk::<SHORT_BYTES>(), to.first_chunk_mut()) {
                (Some(from), Some(to)) if cell.span().len() <= SHORT_BYTES => *to = *from,
                _ if cell.is_null() => {}
                _ => to[..cell.span().len()].copy_from_slice(&from[..cell.span().len()]),
            }
        }
        bytes.truncate(end as usize);
        Ok(Arc::new(StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls)?))
    }

    #[inline(always)]
    fn append_text(&self, cell: Cell, out: &mut Vec<u8>) {
        if cell.is_container() {
            self.renderer.container(self.sources, cell, out);
        } else if cell.tag == Tag::BINARY {
            out.extend(fitting_types::to_bytes(&self.text[cell.span()]).unwrap_or_default());
        } else {
            cell.append_value(self.text, out);
        }
    }

    fn append_json(&self, cell: Cell, out: &mut Vec<u8>, limits: &Limits) {
        let span = cell.span();
        match cell.token {
            Token::Object | Token::Array => self.renderer.container(self.sources, cell, out),
            Token::Typed if self.text[span.start - 1] != b'"' => {
                json::minify(&self.text[span], out)
            }
            Token::String | Token::Typed => {
                out.extend_from_slice(&self.text[span.start - 1..=span.end])
            }
            Token::Untyped => match cell.value(self.text, &mut Vec::new()) {
                text if self.field.declared && json::is_valid(text, limits.depth) => {
                    json::minify(text, out)
                }
                text => json::write_string(text, out),
            },
            _ => json::minify(&self.text[span], out),
        }
    }
}

fn narrow<T: TryFrom<i64>>(text: &[u8]) -> Option<T> {
    number::to_long(text)?.try_into().ok()
}

#[inline]
fn boolean(text: &[u8]) -> Option<bool> {
    let first = text.first()? | 32;
    ((first == b't') | (first == b'f')).then_some(first == b't')
}
