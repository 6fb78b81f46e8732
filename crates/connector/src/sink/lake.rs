//! A sink that keeps rows as files, which it can add and remove but not edit.

use skippr_error::Result;
use skippr_schema::Schema;
use skippr_wal::{FormerTypes, PartId};

use super::{LoadId, ReadBack, SinkRows};

/// One of the files that a segment became. With partitions, a part has one in each of its own.
#[derive(Clone, Debug)]
pub struct PartFile {
    pub part: PartId,
    /// The [`Segment::position`](skippr_wal::Segment::position) of its segment.
    pub position: Option<PartId>,
    /// Its path below the namespace's folder.
    pub path: String,
    pub bytes: u64,
    /// As a bucket listed it. On a disk it is left empty.
    pub version: String,
}

impl PartFile {
    /// The same for all files of a part. Parts are in this order.
    pub fn rank(&self) -> (PartId, PartId) {
        (self.position.unwrap_or(self.part), self.part)
    }

    /// Its partition's path with a `/` at the end, or else empty text.
    pub fn folder(&self) -> &str {
        self.path.rfind('/').map_or("", |slash| &self.path[..=slash])
    }
}

/// A lake is given no deletions but [`Replaced::All`] and [`Replaced::Parts`]. It writes such a
/// load's files first, calls [`Load::await_readers`], and then removes what [`Load::removes`] names.
///
/// [`Replaced::All`]: skippr_wal::Replaced::All
/// [`Replaced::Parts`]: skippr_wal::Replaced::Parts
/// [`Load::await_readers`]: super::Load::await_readers
/// [`Load::removes`]: super::Load::removes
pub trait Lake {
    /// Whether writing its files again costs money, and so needs the user's word.
    fn is_in_bucket(&self) -> bool {
        false
    }

    /// The files that the loads through `last` made, in the order of their rows.
    fn list(&self, last: &LoadId) -> Result<Vec<PartFile>>;

    /// The rows of these files under `schema`. Each file may still have any of the `former` types.
    fn read_files<'a>(
        &'a self,
        last: &LoadId,
        files: Vec<PartFile>,
        schema: &Schema,
        former: &FormerTypes,
    ) -> SinkRows<'a>;
}

impl<L: Lake> ReadBack for L {
    fn read<'a>(&'a self, last: &LoadId, schema: &Schema) -> Result<SinkRows<'a>> {
        Ok(self.read_files(last, self.list(last)?, schema, &FormerTypes::new()))
    }

    fn lake(&self) -> Option<&dyn Lake> {
        Some(self)
    }
}
