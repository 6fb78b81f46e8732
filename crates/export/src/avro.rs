//! Rows as an Avro file, packed with deflate, which every reader has.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, RecordBatch};
use flate2::Compression;
use flate2::write::DeflateEncoder;
use serde_json::{Value, json};
use skippr_schema::{Field, Schema, Type};

use skippr_columnar::print::Printer;
use skippr_decode::avro::{KEYS_ATTRIBUTE, MAGIC, NAME_ATTRIBUTE};

const BLOCK_BYTES: usize = 256 << 10;

/// How each file of this schema starts.
pub(crate) fn header(schema: &Schema) -> Vec<u8> {
    let mut header = MAGIC.to_vec();
    put_long(2, &mut header);
    for part in
        ["avro.schema", &record(&schema.fields, &mut 0).to_string(), "avro.codec", "deflate"]
    {
        put_bytes(part.as_bytes(), &mut header);
    }
    put_long(0, &mut header);
    header
}

/// The batches have the columns of `schema`.
pub(crate) fn write(
    schema: &Schema,
    batches: impl Iterator<Item = io::Result<RecordBatch>>,
    out: &mut impl Write,
) -> io::Result<()> {
    let marker = [0, 1].map(|half| RandomState::new().hash_one(half).to_le_bytes()).concat();
    out.write_all(&[header(schema), marker.clone()].concat())?;
    for batch in batches {
        let batch = batch?;
        let row = members(&schema.fields, batch.columns())?;
        let (mut block, mut records) = (Vec::new(), 0);
        for at in 0..batch.num_rows() {
            row(at, &mut block);
            records += 1;
            if block.len() >= BLOCK_BYTES || at + 1 == batch.num_rows() {
                let (mut packer, mut framed) =
                    (DeflateEncoder::new(Vec::new(), Compression::new(2)), Vec::new());
                packer.write_all(&std::mem::take(&mut block))?;
                put_long(std::mem::take(&mut records), &mut framed);
                put_bytes(&packer.finish()?, &mut framed);
                framed.extend(&marker);
                out.write_all(&framed)?;
            }
        }
    }
    Ok(())
}

/// `records` counts the records so far, since each needs a name of its own.
fn record(fields: &[Field], records: &mut u32) -> Value {
    let name = if *records == 0 { "row".into() } else { format!("struct_{records}") };
    *records += 1;
    let field = |field: &Field| {
        let mut json = json!({"name": allowed(&field.name), "type": nullable(&field.ty, records), "default": null});
        if json["name"] != field.name {
            json[NAME_ATTRIBUTE] = field.name.clone().into();
        }
        json
    };
    json!({"type": "record", "name": name, "fields": fields.iter().map(field).collect::<Value>()})
}

/// Column names have no capitals, so different ones stay different.
fn allowed(name: &str) -> String {
    let spell = |(at, letter): (usize, char)| match letter {
        'a'..='z' | '_' => letter.to_string(),
        '0'..='9' if at > 0 => letter.to_string(),
        '0'..='9' => format!("_{letter}"),
        _ => format!("U{:04X}", u32::from(letter)),
    };
    name.chars().enumerate().map(spell).collect()
}

fn nullable(ty: &Type, records: &mut u32) -> Value {
    let logical = |ty, logical| json!({"type": ty, "logicalType": logical});
    let ty = match ty {
        Type::Null => return "null".into(),
        Type::Boolean => "boolean".into(),
        Type::Byte | Type::Short | Type::Integer => "int".into(),
        Type::Long => "long".into(),
        Type::Float => "float".into(),
        Type::Double => "double".into(),
        // Avro has no time of day in nanoseconds.
        Type::String | Type::TimeNs => "string".into(),
        Type::Binary => "bytes".into(),
        Type::Json => logical("string", "json"),
        Type::Uuid => logical("string", "uuid"),
        Type::Date => logical("int", "date"),
        Type::Time => logical("long", "time-micros"),
        Type::Timestamp => logical("long", "timestamp-micros"),
        Type::TimestampNs => logical("long", "timestamp-nanos"),
        Type::TimestampNtz => logical("long", "local-timestamp-micros"),
        Type::TimestampNtzNs => logical("long", "local-timestamp-nanos"),
        Type::Decimal { precision, scale } => {
            json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
        }
        Type::Struct(fields) => record(fields, records),
        Type::Array(element) => json!({"type": "array", "items": nullable(element, records)}),
        Type::Map(key, value) => {
            json!({"type": "map", "values": nullable(value, records), KEYS_ATTRIBUTE: key.to_string()})
        }
    };
    json!(["null", ty])
}

type Encode<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

fn members<'a>(fields: &[Field], arrays: &'a [ArrayRef]) -> io::Result<Encode<'a>> {
    let encoders = fields.iter().zip(arrays).map(|(field, array)| encoder(&field.ty, array));
    let encoders = encoders.collect::<io::Result<Vec<_>>>()?;
    Ok(Box::new(move |at, out| encoders.iter().for_each(|encode| encode(at, out))))
}

fn encoder<'a>(ty: &Type, array: &'a ArrayRef) -> io::Result<Encode<'a>> {
    let value: Encode = match ty {
        Type::Null => return Ok(Box::new(|_, _| {})),
        Type::Boolean => Box::new(|at, out| out.push(array.as_boolean().value(at).into())),
        Type::Byte => long::<Int8Type>(array),
        Type::Short => long::<Int16Type>(array),
        Type::Integer => long::<Int32Type>(array),
        Type::Long => long::<Int64Type>(array),
        Type::Date => long::<Date32Type>(array),
        Type::Time => long::<Time64MicrosecondType>(array),
        Type::Timestamp | Type::TimestampNtz => long::<TimestampMicrosecondType>(array),
        Type::TimestampNs | Type::TimestampNtzNs => long::<TimestampNanosecondType>(array),
        Type::Float => each::<Float32Type>(array, |value, out| out.extend(value.to_le_bytes())),
        Type::Double => each::<Float64Type>(array, |value, out| out.extend(value.to_le_bytes())),
        Type::Decimal { .. } => each::<Decimal128Type>(array, |value, out| {
            let sign_bits = if value < 0 { value.leading_ones() } else { value.leading_zeros() };
            put_bytes(&value.to_be_bytes()[(sign_bits as usize - 1) / 8..], out);
        }),
        Type::String | Type::Json => {
            Box::new(|at, out| put_bytes(array.as_string::<i32>().value(at).as_bytes(), out))
        }
        Type::Binary => Box::new(|at, out| put_bytes(array.as_binary::<i32>().value(at), out)),
        Type::Uuid | Type::TimeNs => text(ty, array)?,
        Type::Struct(fields) => members(fields, array.as_struct().columns())?,
        Type::Array(element) => {
            let lists = array.as_list::<i32>();
            entries(lists.offsets(), encoder(element, lists.values())?)
        }
        Type::Map(key, value) => {
            let maps = array.as_map();
            let parts = [text(key, maps.keys())?, encoder(value, maps.values())?];
            entries(
                maps.offsets(),
                Box::new(move |at, out| parts.iter().for_each(|part| part(at, out))),
            )
        }
    };
    Ok(Box::new(move |at, out| {
        put_long(array.is_valid(at).into(), out);
        if array.is_valid(at) {
            value(at, out);
        }
    }))
}

fn each<T: ArrowPrimitiveType>(array: &ArrayRef, put: fn(T::Native, &mut Vec<u8>)) -> Encode<'_> {
    let values = array.as_primitive::<T>();
    Box::new(move |at, out| put(values.value(at), out))
}

fn long<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &ArrayRef) -> Encode<'_> {
    each::<T>(array, |value, out| put_long(value.into(), out))
}

fn text<'a>(ty: &Type, array: &'a ArrayRef) -> io::Result<Encode<'a>> {
    let printer =
        Printer::new(&skippr_columnar::arrow::element(ty), array).map_err(io::Error::other)?;
    Ok(Box::new(move |at, out| put_bytes(printer.string(at).as_bytes(), out)))
}

fn entries<'a>(offsets: &'a [i32], entry: Encode<'a>) -> Encode<'a> {
    Box::new(move |at, out| {
        let span = offsets[at] as usize..offsets[at + 1] as usize;
        if !span.is_empty() {
            put_long(span.len() as i64, out);
        }
        span.for_each(|at| entry(at, out));
        put_long(0, out);
    })
}

fn put_long(value: i64, out: &mut Vec<u8>) {
    let mut bits = (value << 1 ^ value >> 63) as u64;
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}

fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}
