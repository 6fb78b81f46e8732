//! Logs of delimited rows, whose writer does not repeat the header after a rotation.

use std::sync::Arc;

use skippr_schema::Key;
use skippr_schema::names::normalize;

use super::{ChunkReader, Ending, Position, ReadError};
use crate::chunk::{Chunk, Layout};
use crate::delimited::{Dialect, Head, Table};
use crate::reject::Reason;

/// What a log's next file takes over from the one before it.
pub struct Generation {
    dialect: Dialect,
    header: Vec<Key>,
    /// The rotation has cut a row in two, so the next file starts with its rest.
    ends_mid_row: bool,
}

impl ChunkReader {
    /// The table of a file that was read up to `saved`. `None` if it is none, or has no header.
    pub fn into_generation(mut self, saved: &Position) -> Result<Option<Generation>, ReadError> {
        let Some(dialect) = saved.dialect else { return Ok(None) };
        let header = match (&saved.header, self.sniff(Some(dialect))?, &self.layout) {
            (Some(header), ..) => header.clone(),
            (None, true, Some(Layout::Delimited(table))) if !dialect.headerless => {
                table.header.clone()
            }
            _ => return Ok(None),
        };
        let dialect = Dialect { title_bytes: 0, ..dialect };
        Ok(Some(Generation { dialect, header, ends_mid_row: saved.ending == Ending::CutRow }))
    }

    /// Goes on under the earlier header, if this file starts with rows that fit it and has none of its
    /// own. Call it first. Returns the rest of a row that was cut in two, as a reject.
    pub fn follow(&mut self, earlier: Generation) -> Result<Option<Chunk>, ReadError> {
        let Generation { dialect, header, ends_mid_row } = earlier;
        if self.layout.is_some() || self.options.header.is_some() {
            return Ok(None);
        }
        self.pass_hole()?;
        let start = self.peek()?;
        let rest = if ends_mid_row { start.len().min(dialect.line_end(start, 0) + 1) } else { 0 };
        let (mut at, mut widths, mut has_a_name) = (0, Vec::new(), false);
        // Its own header may stand below a title.
        while at < start.len() && widths.len() < 3 {
            let mut cells = Vec::new();
            let (Ok(end) | Err(end)) = dialect.row(start, at, |cell| cells.push(cell));
            let names =
                cells.iter().map(|cell| normalize(&String::from_utf8_lossy(&start[cell.span()])));
            let is_name = |name: &String| header.iter().any(|key| normalize(&key.text) == *name);
            has_a_name |= names.filter(is_name).count() * 2 >= header.len();
            widths.extend((at >= rest).then_some(cells.len()));
            at = end + 1;
        }
        if has_a_name
            || start.starts_with(b"{\"")
            || widths.first().is_some_and(|width| !dialect.widths(header.len()).contains(width))
        {
            return Ok(None);
        }
        self.inherit(dialect, header)?;
        let mut reject = (rest > 0).then(|| self.take(rest));
        reject.take_if(|chunk| chunk.text.trim_ascii().is_empty());
        Ok(reject.map(|mut chunk| {
            chunk.text.truncate(chunk.text.trim_ascii_end().len());
            chunk.into_rejected(Reason::Unfinished)
        }))
    }

    pub(super) fn inherit(&mut self, dialect: Dialect, header: Vec<Key>) -> std::io::Result<()> {
        self.inherited_header = Some(header.clone());
        let head = Head { text: self.peek()?, is_whole: false };
        self.layout = Some(Layout::Delimited(Arc::new(Table::of_rows(dialect, header, head))));
        Ok(())
    }

    /// For a file that was rotated under its writer: a last row with no line end is only half a row.
    pub fn reject_open_row(&mut self) {
        self.rejects_open_row = true;
    }
}
