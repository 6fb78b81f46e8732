//! One table's files, and a change to them that becomes one snapshot.

mod commit;
mod contents;
mod deletes;
mod manifests;
mod naming;
mod reading;
mod snapshot;
mod transaction;
mod writing;

pub(crate) use commit::{Isolation, Retries};
pub(crate) use contents::{Contents, FileId, RowId};
pub(crate) use manifests::{FileCache, read_entries, read_list};
pub(crate) use naming::{
    FOLDER_PROPERTIES, METADATA_FOLDER, base_of_name, folder_of, name_of, own_prefix,
};
pub(crate) use transaction::Transaction;
pub(crate) use writing::target_bytes;
