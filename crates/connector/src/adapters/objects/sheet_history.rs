//! Matches the sheets of a workbook with those that have landed from it, and from others.

use std::collections::{BTreeSet, HashMap};

use skippr_decode::workbook::Workbook;
use skippr_decode::{Overlap, Step};
use skippr_error::Result;
use skippr_wal::Checkpoints;

use super::Object;
use super::progress::{Progress, with_members};
use super::reading::{Interrupted, ObjectRead};
use super::sheet_tables::{PlacedSheet, place};
use super::workbook::{LatestWorkbook, OpenWorkbook, sheet_name};
use crate::adapters::refusals;
use crate::{Input, WriteMode};

/// What one scan knows of workbooks.
#[derive(Default)]
pub(super) struct Workbooks {
    latest: LatestWorkbook,
    /// By the namespace of their file. It is filled from the checkpoints at the first workbook.
    placed: Option<HashMap<Option<String>, BTreeSet<PlacedSheet>>>,
}

fn placed_sheets(
    checkpoints: &Checkpoints,
    default: &str,
) -> HashMap<Option<String>, BTreeSet<PlacedSheet>> {
    let mut placed: HashMap<_, BTreeSet<_>> = HashMap::new();
    for (key, checkpoint) in checkpoints.mentioning("\"sheet\":") {
        if let Ok(Progress { sheet: Some(sheet), namespace, .. }) = checkpoint.read() {
            placed.entry(sheet.file_namespace).or_default().insert(PlacedSheet {
                namespace: namespace.unwrap_or_else(|| default.into()),
                name: sheet_name(&key).into(),
                header: sheet.header,
            });
        }
    }
    placed
}

impl ObjectRead<'_> {
    /// Returns whether all chosen sheets were read to their ends.
    pub fn read_sheets(&mut self, workbook: Workbook) -> Result<bool, Interrupted> {
        let (context, Workbooks { latest, placed }) =
            (&self.filler.context, &mut self.scan.workbooks);
        let checkpoints = &self.scan.landed.checkpoints;
        placed.get_or_insert_with(|| placed_sheets(checkpoints, &context.default_namespace));
        let choice = self.scan.source.sheets();
        let mut book =
            OpenWorkbook::read(&self.object, workbook, &choice, &context.unpacker, latest)?;
        self.filler.window.guesses.append(&mut book.notes);
        let mut sheets = std::mem::take(&mut book.objects);
        // A sheet that has lost its rows is read, since they may have to go from its table too.
        sheets.retain(|sheet| book.has_rows(sheet) || checkpoints.contains_key(&sheet.key));
        if self.filler.context.reread.is_none() {
            self.follow_sheets(&book, &sheets)?;
        }
        self.place_sheets(&mut sheets);
        self.read_parts(sheets)
    }

    fn place_sheets(&mut self, sheets: &mut [Object]) {
        let (namespace, default) = (&self.object.namespace, &self.filler.context.default_namespace);
        let landed_in = |sheet: &Object| {
            let saved = self.scan.landed.progress(&sheet.key).ok()??;
            // The config may have given the file another namespace since.
            let is_current = saved.sheet?.file_namespace == *namespace;
            is_current.then(|| saved.namespace.unwrap_or_else(|| default.clone()))
        };
        let earlier = self.scan.workbooks.placed.get_or_insert_default();
        place(
            &self.input.namespace,
            sheets,
            landed_in,
            earlier.entry(namespace.clone()).or_default(),
        );
    }

    /// Sees to the sheets that have landed, and have been renamed or deleted since.
    fn follow_sheets(&mut self, book: &OpenWorkbook, sheets: &[Object]) -> Result<()> {
        let checkpoints = &self.scan.landed.checkpoints;
        let mut new: Vec<_> =
            sheets.iter().filter(|sheet| !checkpoints.contains_key(&sheet.key)).collect();
        let mut landed = Vec::new();
        for (key, checkpoint) in with_members(&self.object.key, checkpoints) {
            let saved: Progress = checkpoint.read()?;
            landed.extend((saved.sheet.is_some() && saved.has_landed()).then_some((key, saved)));
        }
        // A workbook with no record may be a failed export, and deletes nothing.
        let has_rows = sheets.iter().any(|sheet| book.has_rows(sheet));
        for (key, saved) in landed {
            let is_gone = book.sheets.all.iter().all(|sheet| sheet.name != sheet_name(&key));
            let namespace =
                saved.namespace.as_ref().unwrap_or(&self.filler.context.default_namespace);
            match self.filler.context.modes.of(namespace) {
                // A sheet under a new name lands anew, so that its rows have that name.
                WriteMode::ReplaceFile if saved.has_lineage && is_gone && has_rows => {
                    self.unsent.push(self.scan.landed.set(&key, None)?);
                    self.filler.window.rewritten.push(Input::new(key, namespace.clone(), None));
                }
                WriteMode::ReplaceFile if saved.has_lineage => {}
                WriteMode::Append | WriteMode::ReplaceFile if !new.is_empty() => {
                    // Its name may have gone to another sheet, as `Current` does each month.
                    let namesake = sheets.iter().find(|sheet| sheet.key == key);
                    let has_left =
                        is_gone || namesake.is_some_and(|sheet| !self.repeats(sheet, &saved));
                    let is_successor = |sheet: &&Object| {
                        self.repeats(sheet, &saved) || (is_gone && has_other_columns(sheet, &saved))
                    };
                    if let Some(at) = has_left.then(|| new.iter().position(is_successor)).flatten()
                    {
                        let new_key = new.remove(at).key.clone();
                        self.unsent.push(self.scan.landed.set(&key, None)?);
                        self.unsent.push(self.scan.landed.set(&new_key, Some(&saved))?);
                        self.filler.window.renamed.push((key, new_key));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Whether the sheet has any sampled record of `saved`. One that cannot be read fails in its turn.
    fn repeats(&self, sheet: &Object, saved: &Progress) -> bool {
        let Ok(content) = self.filler.content(sheet) else { return false };
        let sheet = Object { namespace: saved.namespace.clone(), ..sheet.clone() };
        let hasher = self.filler.context.record_hasher_for(self.filler.namespace_of(&sheet));
        let mut reader = self.filler.object_reader(content, &sheet);
        let mut overlap = Overlap::new(&saved.position.sample);
        while overlap.is_empty()
            && let Ok(Step::Chunk(chunk)) = reader.step()
        {
            overlap.add(&chunk, hasher);
        }
        !overlap.is_empty()
    }

    /// For a sheet that was rewritten. With other columns none of its records equals one that has
    /// landed, though all of its rows may have.
    pub fn refuse_other_columns(&self, saved: &Progress) -> Result<()> {
        let lands_repeats = self.mode != WriteMode::Append || self.scan.rules.lands_repeats;
        if lands_repeats || !has_other_columns(&self.object, saved) {
            return Ok(());
        }
        Err(refusals::other_columns(&self.object.key, &self.filler.context.pipeline_name))
    }
}

/// Whether the sheet is the table of `saved`, with some columns added, removed or renamed.
fn has_other_columns(sheet: &Object, saved: &Progress) -> bool {
    let both = sheet.sheet.as_ref().zip(saved.sheet.as_ref());
    both.is_some_and(|(now, before)| {
        now.header != before.header && now.header.is_akin(&before.header)
    })
}
