//! What the connectors for local folders and for buckets share: which files a source reads, and how
//! a sink names and lays out its own.

mod layout;
pub mod outputs;
mod selection;

pub use layout::{Contents, Layout, LayoutConfig, LoadFile};
pub use selection::{Selection, SelectionConfig, globs, matches};
pub use skippr_columnar::parquet::Encodings;

pub fn folder_prefix(given: Option<&str>) -> String {
    given
        .unwrap_or_default()
        .split('/')
        .filter(|part| !part.is_empty())
        .map(|part| format!("{part}/"))
        .collect()
}
