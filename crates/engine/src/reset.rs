//! Forgets a pipeline's state, and has its source drop what it keeps for that state.

use skippr_connector::LogView;
use skippr_error::{Error, Result};
use skippr_wal::{Change, Checkpoints, Log, random_id};

use crate::committer::Committer;
use crate::pipeline::Pipeline;
use crate::storage::PipelineStorage;

/// Forgets progress, schemas and the rows in the WAL. No sink is touched. Returns a sentence on
/// each thing that the source's server has dropped or still keeps.
///
/// `open` is called only if a server's log has been followed, so any other pipeline needs none of
/// its variables. Without it, that server is left as it is.
pub fn reset(
    name: &str,
    storage: &PipelineStorage,
    open: Option<&dyn Fn() -> Result<Pipeline>>,
) -> Result<Vec<String>> {
    // The claim comes first, so that nothing is dropped under a sync that is running.
    let committer = Committer::claim(storage, name)?;
    let followed = {
        let state = committer.state();
        let server = state.followed_server.clone().filter(|_| !state.checkpoints.is_empty());
        server.map(|server| (server, state.checkpoints.clone()))
    };
    let notes = match (followed, open) {
        (None, _) => Vec::new(),
        (Some((server, _)), None) => vec![format!(
            "{server} was not reached. If it has a replication slot for this pipeline, drop that, \
             or it keeps its log for ever."
        )],
        (Some((server, checkpoints)), Some(open)) => open()
            .and_then(|pipeline| release(&pipeline, &server, &checkpoints))
            .map_err(|error| {
                let mend = error.fix.as_deref().unwrap_or("fix that");
                Error::new(error.kind, format!("\"{name}\" was not reset"))
                    .cause(format!("{server} may keep its log for it: {}", error.summary()))
                    .fix(format!(
                        "{mend}, and reset again; or, if that server is gone for good, run \
                         `skipprd reset -p {name} --offline` (offline=True in Python)"
                    ))
            })?,
    };
    committer.commit(vec![Change::Begin { id: random_id()? }])?;
    committer.tidy()?;
    // A sink makes again what it still needs of that.
    let _ = std::fs::remove_dir_all(storage.scratch().cache());
    committer.write_state_copy()?;
    committer.with_log(Log::snapshot).map(|()| notes)
}

fn release(pipeline: &Pipeline, server: &str, checkpoints: &Checkpoints) -> Result<Vec<String>> {
    let notes = pipeline.source.release(checkpoints).map_err(|error| pipeline.redact(error))?;
    if notes.is_empty() && pipeline.source.describe() != server {
        return Err(
            Error::config("the config names another source now").fix("restore the earlier source")
        );
    }
    Ok(notes)
}
