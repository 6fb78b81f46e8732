//! The bytes of the binary log. Nothing here talks to a server, and no input makes it panic.
//!
//! The client library frames the events. Its own decoding of them knows nothing of MariaDB's, and
//! spells JSON and some times otherwise than the server does.

pub(crate) mod bytes;
pub(crate) mod charsets;
pub(crate) mod events;
mod json;
mod numbers;
pub(crate) mod statement;
pub(crate) mod table_map;
pub(crate) mod tokens;
pub(crate) mod values;

use skippr_database::Builder;

use charsets::{Charset, Charsets};
use events::{Query, RowsEvent};
use table_map::TableMap;
use values::Target;

/// For the fuzz target: reads `input` as each kind of event, and as a table map that rows follow.
/// Its first byte chooses the server.
pub fn decode_anything(input: &[u8]) {
    let [flavor, input @ ..] = input else { return };
    let mut charsets = Charsets::new(Default::default(), Box::new(|_, _| Ok(Vec::new())));
    let _ = (json::print(input, &mut Vec::new()), events::payload(input));
    for kind in [events::QUERY, events::QUERY_COMPRESSED] {
        let text = Query::parse(kind, input).map_or(input.into(), |query| query.text);
        let tokens = tokens::tokenize(&String::from_utf8_lossy(&text), 0);
        let _ = (statement::classify(&tokens, ""), statement::foreign_keys(&tokens, ""));
    }
    let [kind, length, rest @ ..] = input else { return };
    let Some((map, rows)) = rest.split_at_checked(usize::from(*length)) else { return };
    let Some(map) = TableMap::parse(map, flavor % 2 == 1) else { return };
    let Some(event) = RowsEvent::parse(*kind, rows) else { return };
    let kinds = [Charset::Binary, Charset::Utf8, Charset::Utf16, Charset::Ucs2, Charset::Utf32];
    let charset = |field: &table_map::Field| kinds[field.collation as usize % kinds.len()];
    let hint = ["", "uuid", "inet6", "inet4"][usize::from(flavor / 2 % 4)];
    let target =
        |field| Target { charset: charset(field), column: field.column(charset(field), hint) };
    let targets: Vec<Target> = map.fields.iter().map(target).collect();
    let mut builder = Builder::new(targets.iter().map(|target| target.column.clone()).collect());
    let mut cells = Vec::new();
    let mut rows = bytes::Bytes(&event.rows);
    while !rows.0.is_empty() && map.split_row(event.present[0], &mut rows, &mut cells).is_some() {
        for (at, (field, values)) in map.fields.iter().zip(&mut builder.values).enumerate() {
            let pushed = cells[at].map(|cell| targets[at].push(field, cell, &mut charsets, values));
            if !matches!(pushed, Some(Ok(true))) {
                values.null();
            }
        }
        builder.end_row();
    }
    assert!(builder.finish().is_ok(), "the columns do not hold what their types say");
}
