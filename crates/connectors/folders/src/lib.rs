//! What the connectors for local folders and for buckets share: which files a source reads, and how
//! a sink names and lays out its own.

mod layout;
mod occupants;
pub mod outputs;
mod selection;

pub use layout::{Contents, Layout, LayoutConfig, LoadFile};
pub use occupants::Occupants;
pub use selection::{Selection, SelectionConfig, globs, matches, without_endings};
pub use skippr_columnar::parquet::{Encodings, Footer};

pub fn folder_prefix(given: Option<&str>) -> String {
    given
        .unwrap_or_default()
        .split('/')
        .filter(|part| !part.is_empty())
        .map(|part| format!("{part}/"))
        .collect()
}
