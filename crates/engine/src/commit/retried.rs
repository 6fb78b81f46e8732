//! The commit of dead letters that have been decoded again. No source has a part in it.

use skippr_error::Result;
use skippr_wal::{Change, QueueId, SinkId, TableId};

use super::{appends, commit_with_schemas, report};
use crate::committer::Committer;
use crate::decode::Decoded;
use crate::events::Reporter;
use crate::pipeline::Pipeline;
use crate::privacy;

/// `changes` remove the letters, and are committed together with their rows. Those go to all
/// sinks, or to the `only` one that lacks them.
pub(crate) fn commit_retried(
    Decoded { mut schemas, bases, files, mut tally, .. }: Decoded,
    mut changes: Vec<Change>,
    only: Option<&SinkId>,
    pipeline: &Pipeline,
    reporter: &Reporter,
    committer: &Committer,
) -> Result<()> {
    changes.extend(committer.read(|state| privacy::before_commit(pipeline, state, &tally))??);
    schemas.retain(|namespace, _| tally.rows.contains_key(namespace));
    schemas.values_mut().for_each(|schema| *schema = std::mem::take(schema).settled());
    let staging = committer.stage();
    changes.extend(appends(files, &staging, pipeline)?.into_iter().map(|change| {
        match (change, only) {
            (Change::Append { table: TableId::Rows(name), segment }, Some(sink)) => {
                Change::AppendTo { queue: QueueId::of_rows(&name, sink), segment }
            }
            (change, _) => change,
        }
    }));
    let (_, evolved) = commit_with_schemas(schemas, bases, changes, &tally, &|_| true, committer)?;
    report(evolved, &mut tally, pipeline, reporter);
    tally.warnings.into_iter().for_each(|warning| reporter.warn(warning));
    Ok(())
}
