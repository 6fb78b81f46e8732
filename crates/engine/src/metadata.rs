//! Changes to the state that a person asks for.

use skippr_connector::LogView;
use skippr_connector::lineage::is_lineage;
use skippr_error::{Error, Result};
use skippr_schema::{Changes, Declaration, changes, declare};

use crate::delivery::{claim, flush};
use crate::events::Reporter;
use crate::options::SyncOptions;
use crate::pipeline::Pipeline;
use crate::retype::Retyping;

/// Sets the types of the declared fields. Rows are converted wherever they are, if none loses
/// anything.
pub fn apply(
    pipeline: &Pipeline,
    namespace: &str,
    declarations: &[Declaration],
    options: &SyncOptions,
    reporter: &Reporter,
) -> Result<Changes> {
    let committer = &claim(pipeline, options, reporter)?;
    let state = committer.state().clone();
    let namespaces = &state.namespaces;
    if !namespaces.contains_key(namespace) && !namespaces.is_empty() {
        return Err(pipeline.no_namespace(namespace, &state));
    }
    let saved = namespaces.get(namespace).cloned().unwrap_or_default();
    let schema = declare(&saved.schema, declarations)
        .map_err(|(field, fix)| Error::config(format!("cannot declare \"{field}\"")).fix(fix))?;
    let changes = changes(&saved.schema, &schema);

    if let Some(path) = changes.retyped.iter().find(|path| is_lineage(path)) {
        return Err(Error::config(format!("cannot declare \"{path}\""))
            .fix("leave it out: its type is fixed"));
    }
    let pinned = schema.clone().pinned(&pipeline.pins(namespace));
    let undone = skippr_schema::retyped(&schema, &pinned);
    if let Some((path, _, pin)) = undone.iter().find(|(path, ..)| changes.retyped.contains(path)) {
        return Err(Error::config(format!("cannot declare \"{path}\""))
            .cause(format!("the config pins it as {pin}"))
            .fix("change that pin under `columns:`, which the next sync follows"));
    }

    Retyping { pipeline, options, reporter, committer, namespace }.convert_or_refuse(&schema)?;
    let must_convert = committer.state().namespaces[namespace]
        .queues()
        .any(|queue| !queue.former_types.is_empty());
    let converted =
        if must_convert { flush(pipeline, options, reporter, committer) } else { Ok(()) };
    committer.tidy()?;
    committer.write_state_copy()?;
    converted.map(|()| changes).map_err(|error| Error {
        what: format!("the new types are saved, and wait for the sink: {}", error.what),
        ..error
    })
}
