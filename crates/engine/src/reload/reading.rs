//! Scans the chosen inputs into segments that no commit names yet.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use skippr_connector::{Input, ReadContext, ReadMode, Reread};
use skippr_error::{Context, Error, ErrorKind, Result};
use skippr_schema::{Field, Schema, Type};
use skippr_wal::{Change, Segment, State, TableId};
use tempfile::NamedTempFile;

use super::Reload;
use crate::committer::Staging;
use crate::decode::{Contents, DecodePurpose, Decoded, Part};
use crate::scan::{ReadyCommit, SourceScan, Step};
use crate::tally::IngestCounts;

#[derive(Default)]
pub(super) struct Reading {
    /// Of the namespaces that had a row.
    pub schemas: BTreeMap<String, Schema>,
    pub segments: BTreeMap<TableId, Vec<Segment>>,
    pub checkpoints: Vec<Change>,
    /// Those that were read to their end, by name.
    pub inputs: BTreeMap<String, Arc<Input>>,
    pub tally: IngestCounts,
}

impl Reading {
    pub fn rows_of(&self, namespace: &str) -> &[Segment] {
        self.segments.get(&TableId::Rows(namespace.into())).map_or(&[], Vec::as_slice)
    }
}

impl Reload<'_> {
    /// `state` has the schemas to start from. Any input that fails ends the reading.
    pub(super) fn read(
        &self,
        mut state: State,
        reread: Reread,
        staging: &Staging,
    ) -> Result<Reading> {
        let (pipeline, mut reading) = (self.pipeline, Reading::default());
        let may_shrink = reread.drops_missing || pipeline.allows_shrink();
        let context = ReadContext {
            reread: Some(Arc::new(reread)),
            worker: None,
            ..pipeline.read_context(ReadMode::Drain, &self.options.sync.stop, may_shrink)
        };
        let mut scan =
            SourceScan::open(pipeline, self.reporter, &context, DecodePurpose::Reload, &state)?;
        let unfinished = |what: &str| {
            Error::new(ErrorKind::Retry, format!("{what}, so nothing was changed"))
                .fix("run the command again")
        };
        loop {
            match scan.step(&state)? {
                Step::Working => {}
                Step::Ready(ready) => self.keep(*ready, &mut state, &mut reading, staging)?,
                Step::Failed(error) => return Err(error),
                Step::Ended { is_whole: true } => return Ok(reading),
                _ if context.stop.is_requested() => return Err(unfinished("reload was stopped")),
                _ => return Err(unfinished("an input has moved while it was read")),
            }
        }
    }

    /// Does to `state` what a commit would, as far as the rest of the scan depends on it.
    fn keep(
        &self,
        ReadyCommit { decoded, boundary, checkpoints, .. }: ReadyCommit,
        state: &mut State,
        reading: &mut Reading,
        staging: &Staging,
    ) -> Result<()> {
        let Decoded { schemas, files, tally, .. } = decoded;
        tally.breach.clone().map_or(Ok(()), Err)?;
        // A database's table has its types even when it has no row.
        let is_declared = self.pipeline.source.capabilities().declares_tables;
        for (namespace, schema) in
            schemas.into_iter().filter(|(name, _)| is_declared || tally.rows.contains_key(name))
        {
            let schema = schema.settled();
            reading.schemas.insert(namespace.clone(), schema.clone());
            state.rehearse(&[Change::Schema { namespace, schema }])?;
        }
        for (table, Part { path, contents }) in files {
            let Contents { rows, inputs, has_changes, .. } = contents;
            let file =
                File::open(&path).context(|| self.pipeline.storage.scratch().write_failure())?;
            let stored = staging.put(NamedTempFile::from_parts(file, path), rows)?;
            reading.segments.entry(table).or_default().push(Segment {
                inputs,
                has_changes,
                ..stored
            });
        }
        let checkpoints =
            Vec::from_iter((!checkpoints.is_empty()).then_some(Change::Checkpoints(checkpoints)));
        state.rehearse(&checkpoints)?;
        reading.checkpoints.extend(checkpoints);
        let named = boundary.rewritten_inputs.into_iter().map(|input| (input.name.clone(), input));
        reading.inputs.extend(named);
        reading.tally.add(tally);
        Ok(())
    }
}

/// The schema for rows that replace all others, whose types are inferred anew. The fields keep their
/// order and their ids, and the types that `metadata apply` has set.
pub(super) fn reopened(schema: &Schema) -> Schema {
    fn is_chosen(field: &Field) -> bool {
        (field.declared && !field.pinned) || field.ty.fields().iter().any(is_chosen)
    }
    fn reopen(fields: &[Field]) -> Vec<Field> {
        let primaries = fields
            .iter()
            .filter(|field| field.sibling_of.is_none() && field.displaced_by.is_empty());
        let open = |field: &Field| {
            let mut ty = field.ty.clone();
            if !is_chosen(field) && !skippr_connector::lineage::is_lineage(&field.name) {
                ty = Type::Null;
            }
            ty.fields_mut().into_iter().for_each(|inner| *inner = reopen(inner));
            let (declared, keys) = (field.declared && !field.pinned, field.keys.clone());
            Field { id: field.id, declared, keys, ..Field::new(&field.name, ty) }
        };
        primaries.map(open).collect()
    }
    Schema { last_id: schema.last_id, ..Schema::new(reopen(&schema.fields)) }
}
