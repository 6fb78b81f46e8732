//! One table's turn in a sync: decides what to read of it, and in which commits.

use skippr_connector::adapters::table_scans::{ScanCallback, ScanOutput};
use skippr_connector::{ReadContext, WriteMode};
use skippr_error::Result;
use skippr_wal::Checkpoint;

use crate::Reader;
use crate::census::SeenKeys;
use crate::filter::CursorFilter;
use crate::parallel::read_side_by_side;
use crate::progress::Progress;
use crate::ranges::{KeyRange, range_rows};
use crate::scan::{TableQuery, same_columns};
use crate::selection::Selection;
use crate::session::{CheckpointedTable, Session};
use crate::sharing::Share;
use crate::survey::TableSurvey;
use crate::sweep::merge_key;

/// What the tables of one pass have in common.
pub(crate) struct PassSettings {
    pub context: ReadContext,
    /// As [`Reading::accept_changes`](crate::Reading::accept_changes).
    pub accepted: Vec<String>,
}

/// A table that has been surveyed, and whose checkpoint still means what it did.
pub(crate) struct TableSync<'a, 'o> {
    pub context: &'a ReadContext,
    pub namespace: &'a str,
    pub mode: &'a WriteMode,
    pub query: TableQuery,
    pub survey: TableSurvey,
    /// All of the next checkpoint that does not depend on the rows.
    pub next: Progress,
    /// Set if rows that have gone are looked for.
    pub seen: Option<SeenKeys>,
    pub outlet: &'a mut ScanCallback<'o>,
    pub warnings: Vec<String>,
    /// A query is read to its end even if the table stops, since cancelling it would end the snapshot.
    keeps_session: bool,
}

/// A query for rows. Unless all are new, `earlier` is the index of the checkpoint that knows them.
pub(crate) struct RowQuery {
    pub sql: String,
    pub earlier: Option<usize>,
}

/// `replace` needs no checkpoint, so it also gets past one that cannot be read.
fn progress(checkpoint: Option<&Checkpoint>, mode: &WriteMode) -> Result<Option<Progress>> {
    checkpoint.filter(|_| *mode != WriteMode::Replace).map(Checkpoint::read).transpose()
}

/// For `doctor`: fails where a sync would, as far as that shows without reading the rows.
pub(crate) fn check(
    session: &mut Session,
    (selection, checkpoint): &CheckpointedTable,
    mode: &WriteMode,
    accepted: &[String],
) -> Result<()> {
    let saved = progress(checkpoint.as_ref(), mode)?;
    let (query, survey) = session.survey(selection, saved.as_ref(), false)?;
    session.require_key(&query, &selection.namespace, mode)?;
    let next = query.next_progress(&survey, saved.as_ref(), accepted)?;
    let saved = saved.as_ref().filter(|saved| saved.copy.is_none());
    let earlier = saved.filter(|saved| query.can_go_on(saved, &next, mode, &mut Vec::new()));
    query.filter(&survey, earlier.as_slice(), next, mode)?;
    query.check_size(session.reader()?, saved, mode)
}

/// Sends the table's new rows to `outlet`, and returns its next checkpoint.
pub(crate) fn sync(
    session: &mut Session,
    PassSettings { context, accepted }: &PassSettings,
    (selection, share): (&Selection, &Share),
    from: Option<Checkpoint>,
    mode: &WriteMode,
    outlet: &mut ScanCallback,
) -> Result<Option<Checkpoint>> {
    let saved = progress(from.as_ref(), mode)?;
    let plan = saved.as_ref().and_then(|saved| saved.copy.as_ref());
    let shared = plan.filter(|plan| plan.parts > 1);
    let parts = shared.map(|plan| share.parts(plan)).transpose()?.unwrap_or_default();
    let is_copied = parts.iter().all(|part| part.is_finished());
    if !(if is_copied { share.is_owner } else { parts.iter().any(|part| part.is_ours) }) {
        return Ok(from);
    }
    // The parts of a shared copy know more of the table than its plan does.
    let of_parts = parts.iter().filter_map(|part| part.saved.as_ref());
    let latest = of_parts.max_by_key(|saved| saved.landmarks.next_xid).or(saved.as_ref());
    let (query, survey) = session.survey(selection, latest, *mode != WriteMode::Replace)?;
    let namespace = &*selection.namespace;
    session.require_key(&query, namespace, mode)?;
    let mut table = TableSync {
        next: query.next_progress(&survey, latest, accepted)?,
        seen: merge_key(&query, namespace, mode, context)?.map(SeenKeys::new),
        warnings: query.warnings(&survey, selection, saved.is_none()),
        keeps_session: session.is_in_snapshot(),
        context,
        namespace,
        mode,
        query,
        survey,
        outlet,
    };
    let (mut next, mut census) = (None, None);
    match (plan.map(|plan| table.if_still_valid(plan)).transpose()?.flatten(), &from) {
        (Some(plan), Some(from)) if !is_copied && plan.parts > 1 => {
            for part in parts.iter().filter(|part| part.is_ours) {
                table.copy_part(session, plan, part, &share.key, from)?;
            }
        }
        (Some(plan), _) if plan.parts > 1 => {
            let spans = parts.iter().map(|part| plan.ranges.span(part.ranges.clone()));
            let earlier = parts.iter().map(|part| table.unless_outdated(part.saved.as_ref()));
            let spans = spans.zip(earlier).collect();
            next = Some(table.read_spans(session, spans)?);
        }
        (Some(plan), _) => next = Some(table.copy_alone(session, plan, saved.as_ref())?),
        (None, _) => {
            let earlier = table.unless_outdated(saved.as_ref().filter(|_| plan.is_none()));
            census = earlier.and_then(|earlier| earlier.census.as_ref());
            let plan = if earlier.is_none() { table.plan_alone(session)? } else { None };
            next = Some(match plan {
                Some(plan) => table.copy_alone(session, &plan, None)?,
                None if earlier.is_none() => table.read_whole(session)?,
                None => table.read_spans(session, vec![(KeyRange::default(), earlier)])?,
            });
        }
    }
    if let Some(next) = &mut next {
        share.forget_parts().try_for_each(|update| (table.outlet)(ScanOutput::Update(update)))?;
        table.find_deleted_rows(session.reader()?, next, census)?;
    }
    for warning in table.warnings {
        outlet(ScanOutput::Warning(format!("{namespace}: {warning}")))?;
    }
    let Some(next) = next else { return Ok(from) };
    let is_unchanged = saved.is_some_and(|saved| saved.says_as_much_as(&next));
    if is_unchanged { Ok(from) } else { Checkpoint::new(&next).map(Some) }
}

impl TableSync<'_, '_> {
    /// `None` if a merge has to read all rows again.
    pub fn unless_outdated<'p>(&mut self, saved: Option<&'p Progress>) -> Option<&'p Progress> {
        saved.filter(|saved| self.query.can_go_on(saved, &self.next, self.mode, &mut self.warnings))
    }

    /// Reads all rows for one commit, in several sessions if the server can part the table.
    fn read_whole(&mut self, session: &mut Session) -> Result<Progress> {
        // Of two rows that share the key of a merge, the one that is stored later must win.
        let table =
            self.query.table.clone().filter(|_| !matches!(self.mode, WriteMode::Merge { .. }));
        let mut ranges = Vec::new();
        if let Some(table) = &table {
            ranges = session.reader()?.storage_ranges(table, range_rows())?;
        }
        let mut filter = self.query.filter(&self.survey, &[], self.next.clone(), self.mode)?;
        session.with_readers(table.as_deref(), ranges.len(), |readers| {
            let whole = &self.query.sql;
            // Only several sessions are known to share a snapshot, without which a row could move.
            let texts = match readers.len() {
                1 => vec![whole.clone()],
                _ => ranges.iter().map(|range| format!("{whole} WHERE {range}")).collect(),
            };
            let queries =
                Vec::from_iter(texts.into_iter().map(|sql| RowQuery { sql, earlier: None }));
            self.read_rows(readers, &queries, &mut filter)
        })?;
        filter.finish(&mut self.warnings)
    }

    /// Reads the new rows of spans that together are the whole table, each by its own checkpoint.
    fn read_spans(
        &mut self,
        session: &mut Session,
        spans: Vec<(KeyRange, Option<&Progress>)>,
    ) -> Result<Progress> {
        let earlier: Vec<&Progress> = spans.iter().filter_map(|(_, saved)| *saved).collect();
        let mut filter = self.query.filter(&self.survey, &earlier, self.next.clone(), self.mode)?;
        let (reader, mut indexes) = (session.reader()?, 0..);
        let query = |(span, saved): &(KeyRange, Option<&Progress>)| {
            self.row_query(reader, span, &filter, saved.and_then(|_| indexes.next()))
        };
        let queries: Vec<_> = spans.iter().map(query).collect();
        session.with_readers(None, 1, |readers| self.read_rows(readers, &queries, &mut filter))?;
        filter.finish(&mut self.warnings)
    }

    pub fn row_query(
        &mut self,
        reader: &dyn Reader,
        span: &KeyRange,
        filter: &CursorFilter,
        earlier: Option<usize>,
    ) -> RowQuery {
        let above_floor = earlier.and_then(|earlier| filter.condition(earlier, reader));
        let condition = match (span.condition(reader), above_floor) {
            (Some(span), Some(above_floor)) => Some(format!("{span} AND ({above_floor})")),
            (span, above_floor) => span.or(above_floor),
        };
        let sql = match (condition, &self.query.from) {
            (Some(condition), Some(from)) => format!("SELECT * FROM {from} WHERE {condition}"),
            (condition, _) => {
                self.warnings.extend(condition.map(|_| "its query cannot be a subquery, so all its rows are read to find the new ones; a view would spare that".into()));
                self.query.sql.clone()
            }
        };
        RowQuery { sql, earlier }
    }

    /// Sends the new rows of `queries` to the outlet.
    pub fn read_rows(
        &mut self,
        readers: &mut [&mut Box<dyn Reader>],
        queries: &[RowQuery],
        filter: &mut CursorFilter,
    ) -> Result<()> {
        let (texts, mut stopped): (Vec<_>, _) =
            (queries.iter().map(|query| query.sql.clone()).collect(), Ok(()));
        let readers = readers.iter_mut().map(|reader| &mut **reader);
        read_side_by_side(readers, &texts, &mut |at, mut batch| {
            same_columns(&batch.columns, &self.query.columns)?;
            self.warnings.append(&mut batch.warnings);
            self.warnings.dedup();
            match stopped.clone().and_then(|()| filter.new_rows(&batch, queries[at].earlier)) {
                Ok(new) => {
                    if let Some(seen) = &mut self.seen {
                        seen.add(&batch, &new)?;
                    }
                    return (self.outlet)(ScanOutput::Batch(new));
                }
                Err(error) if self.keeps_session => stopped = Err(error),
                Err(error) => return Err(error),
            }
            Ok(())
        })?;
        stopped
    }
}
