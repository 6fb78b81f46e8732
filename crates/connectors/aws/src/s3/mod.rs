//! S3, and stores that speak its protocol.

mod one_off;
mod rewrite;
mod sink;
mod source;

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

pub(crate) use sink::BucketSink;
pub use sink::SinkConfig;
pub use source::SourceConfig;

/// A file in `folder` that has no name, for formats that are not read from start to end.
pub(crate) fn spooled(mut bytes: impl Read, folder: &Path) -> io::Result<File> {
    let mut file = tempfile::tempfile_in(folder)?;
    io::copy(&mut bytes, &mut file).and_then(|_| file.rewind()).map(|()| file)
}
