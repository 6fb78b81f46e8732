//! Keeps what other pipelines have written out of a source that reaches it by accident.

use std::path::Path;

use skippr_connector::adapters::objects::Listing;
use skippr_error::Error;

use crate::layout::LoadFile;

/// Takes out of a listing the files that have a sink's names, unless they are clearly meant.
///
/// `sinks` are the folders that the config's other pipelines write to, as keys start, if they lie below
/// the source's `root`. `patterns` is the text of the globs that choose the source's files.
pub fn screen(listing: &mut Listing, root: &str, sinks: &[String], patterns: &str) {
    let below_root =
        |key: &str| Path::new(key).strip_prefix(root).unwrap_or(Path::new(key)).to_owned();
    let is_output = |key: &str| {
        let is_named =
            |folder: &str| patterns.split(['/', ',', '{', '}']).any(|word| word == folder);
        has_a_sinks_name(key)
            && !below_root(key).iter().filter_map(|folder| folder.to_str()).any(is_named)
    };
    let Some(first) = listing.objects.keys().find(|key| is_output(key)) else { return };
    let is_of_this_config = |key: &str| sinks.iter().any(|sink| Path::new(key).starts_with(sink));
    listing.objects.retain(|_, object| !(is_output(&object.key) && is_of_this_config(&object.key)));
    let files =
        || listing.objects.iter().filter(|object| object.bytes > 0).map(|object| object.key);
    let (output, other) = (files().find(|key| is_output(key)), files().find(|key| !is_output(key)));
    match (output, other) {
        (Some(output), Some(other)) => {
            let error = Error::data(format!("{output} is the output of a pipeline, and was not read"))
                .cause(format!("it lies among other input, such as {other}, so its rows may land twice"))
                .fix(
                    "leave its folder out with `exclude`; or, to read it, name that folder in `include`, \
                     or exclude the other files",
                );
            listing.failures.push(error);
            listing.objects.retain(|_, object| !is_output(&object.key));
        }
        (None, None) => listing.warnings.push(format!(
            "{first} is left out, since another pipeline has written it; to read it, name its folder \
             in the source's path or in `include`"
        )),
        _ => {}
    }
}

/// Stricter than [`LoadFile::parse`], since a user's own `log-2026122912000000-1-2.csv` passes that.
fn has_a_sinks_name(key: &str) -> bool {
    let mut parts = key.rsplit_once('.').map_or(key, |(stem, _)| stem).rsplit('-');
    LoadFile::parse(key).is_some()
        && parts.next().is_some_and(|part| part.len() >= 4)
        && parts.next().is_some_and(|load| load.len() == 8 && load.starts_with('0'))
        && parts.next().is_some_and(|state| state.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
