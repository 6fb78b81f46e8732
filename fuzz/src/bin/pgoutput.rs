//! Any bytes decode as a replication stream without a panic, and each value as every type.

#![no_main]

use skippr_connector_postgres::replication::pgoutput::{Frame, Message, Tuple, Value};
use skippr_connector_postgres::replication::text;
use skippr_database::{Builder, Column};
use skippr_schema::Type;

const TYPES: [Type; 13] = [
    Type::Boolean,
    Type::Short,
    Type::Integer,
    Type::Long,
    Type::Float,
    Type::Double,
    Type::Uuid,
    Type::Binary,
    Type::Date,
    Type::Time,
    Type::Timestamp,
    Type::Decimal { precision: 38, scale: 2 },
    Type::String,
];

fn check(tuple: Tuple) {
    assert_eq!(tuple.values().count(), tuple.count);
    for value in tuple.values() {
        let Value::Text(text) = value else { continue };
        for ty in TYPES {
            let mut builder = Builder::new(vec![Column::new("value", ty.clone())]);
            if text::push(&ty, false, text, &mut builder.values[0]).is_some() {
                builder.end_row();
                // Only text that is not UTF-8 may be refused.
                assert!(builder.finish().is_ok() || ty == Type::String);
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut rest = input.get(1..).unwrap_or_default();
    while let Some((frame, after)) = Frame::first_of(rest) {
        assert!(after.len() < rest.len());
        let _ = (frame.row(), frame.error());
        match frame.message() {
            Some(Message::Insert { new: tuple, .. } | Message::Delete { old: tuple, .. }) => {
                check(tuple)
            }
            Some(Message::Update { old, new, .. }) => old.into_iter().chain([new]).for_each(check),
            _ => {}
        }
        rest = after;
    }
});
