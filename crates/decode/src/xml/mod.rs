//! XML: a light walk finds the records, and then each is parsed on its own, so a broken one
//! takes no neighbour with it.

mod choice;
mod convert;
mod cutter;
mod entities;
mod markup;
mod names;
mod survey;

use std::ops::Range;
use std::sync::Arc;

pub(crate) use convert::convert;
pub(crate) use cutter::{Cutter, Supply};
use entities::Entities;
pub use names::RecordNames;

/// The records of one chunk.
#[derive(Clone, Debug, Default)]
pub(crate) struct Records {
    spans: Vec<Range<u32>>,
    /// The last span is only the start of a record that is over the limit.
    ends_oversized: bool,
    entities: Arc<Entities>,
    /// Several kinds of element share the table, so each record says which it is.
    are_named: bool,
    pub is_windows_1252: bool,
}

impl Records {
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn spans(&self) -> impl Iterator<Item = Range<usize>> {
        self.spans.iter().map(|span| span.start as usize..span.end as usize)
    }
}

/// The element names of a `record_path`.
pub(crate) fn steps(path: &str) -> Option<Vec<String>> {
    let separator = if path.contains('/') { '/' } else { '.' };
    let steps: Vec<String> =
        path.trim().trim_matches(separator).split(separator).map(Into::into).collect();
    steps.iter().all(|step| markup::is_name(step.as_bytes())).then_some(steps)
}
