//! The commit of dead letters that have been decoded again. No source has a part in it.

use skippr_error::Result;
use skippr_wal::Change;

use super::{appends, commit_with_schemas, report};
use crate::committer::Committer;
use crate::decode::Decoded;
use crate::events::Reporter;
use crate::pipeline::Pipeline;
use crate::privacy;

/// `changes` remove the letters, and are committed together with their rows.
pub(crate) fn commit_retried(
    Decoded { mut schemas, bases, files, mut tally, .. }: Decoded,
    mut changes: Vec<Change>,
    pipeline: &Pipeline,
    reporter: &Reporter,
    committer: &Committer,
) -> Result<()> {
    changes.extend(committer.read(|state| privacy::before_commit(pipeline, state, &tally))??);
    schemas.retain(|namespace, _| tally.rows.contains_key(namespace));
    schemas.values_mut().for_each(|schema| *schema = std::mem::take(schema).settled());
    let staging = committer.stage();
    changes.extend(appends(files, &staging, pipeline)?);
    let (_, evolved) = commit_with_schemas(schemas, bases, changes, &tally, &|_| true, committer)?;
    report(evolved, &mut tally, pipeline, reporter);
    tally.warnings.into_iter().for_each(|warning| reporter.warn(warning));
    Ok(())
}
