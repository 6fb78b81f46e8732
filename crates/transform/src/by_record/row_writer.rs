//! Delimited rows as tagged JSON, for a transform to work on.

use skippr_columnar::print::write_string;
use skippr_decode::cell::{Cell, Token};
use skippr_decode::shred::{ROOT, Shred};
use skippr_decode::tagged::{close, push_tag};

pub(crate) struct RowWriter<'a> {
    text: &'a [u8],
    /// Each column's key and colon, and its cells that are still to come.
    columns: Vec<(Vec<u8>, &'a [Cell])>,
    scratch: Vec<u8>,
}

impl<'a> RowWriter<'a> {
    pub fn new(shred: &'a Shred, text: &'a [u8]) -> Self {
        let column = |&id: &usize| {
            let mut opening = Vec::new();
            write_string(shred.nodes[id].key.text.as_bytes(), &mut opening);
            opening.push(b':');
            (opening, &shred.nodes[id].cells[..])
        };
        Self {
            text,
            columns: shred.nodes[ROOT].members.iter().map(column).collect(),
            scratch: Vec::new(),
        }
    }

    /// Rows must come in order.
    pub fn write<'o>(&mut self, row: Cell, out: &'o mut Vec<u8>) -> &'o [u8] {
        out.clear();
        out.push(b'{');
        for (opening, cells) in &mut self.columns {
            let Some((cell, later)) =
                cells.split_first().filter(|(cell, _)| row.contains(cell.start))
            else {
                break;
            };
            *cells = later;
            out.extend_from_slice(opening);
            if cell.is_null() {
                out.extend_from_slice(b"null");
            } else {
                // The text cells of a sheet are strings, and its times have a tag of their own.
                if cell.token != Token::String {
                    push_tag(cell.tag, out);
                }
                write_string(cell.value(self.text, &mut self.scratch), out);
            }
            out.push(b',');
        }
        close(b'}', out);
        out
    }
}
