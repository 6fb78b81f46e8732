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

use serde::{Deserialize, Serialize};

pub(crate) use convert::convert;
pub(crate) use cutter::{Cutter, Supply};
use entities::Entities;
pub use names::RecordNames;

/// The records of one chunk. All but their places is part of the state format, in dead letters' contexts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Records {
    #[serde(skip)]
    spans: Vec<Range<u32>>,
    /// The last span is only the start of a record that is over the limit.
    #[serde(skip)]
    ends_oversized: bool,
    #[serde(with = "entities::shared")]
    entities: Arc<Entities>,
    /// Several kinds of element share the table, so each record says which it is.
    are_named: bool,
    pub is_windows_1252: bool,
}

impl Records {
    pub fn without_spans(&self) -> Self {
        Self { spans: Vec::new(), ends_oversized: false, entities: self.entities.clone(), ..*self }
    }

    /// With all of `text` as the one record. One that a person has corrected is UTF-8.
    pub fn with_only(&self, text: &[u8]) -> Self {
        let mut only = self.without_spans();
        only.spans.push(0..text.len() as u32);
        only.is_windows_1252 &= str::from_utf8(text).is_err();
        only
    }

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
