//! Writes rows again without those that markers delete.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{Array, BooleanArray, RecordBatch, StringArray};
use arrow_select::filter::filter_record_batch;
use skippr_connector::lineage::SOURCE;
use skippr_connector::{Batches, WriteMode};
use skippr_error::{Error, Result, shell_word};
use skippr_wal::{FORGOTTEN_INPUT, InputRuns, MIXED_INPUTS, REPLACED_INPUT, Replaced, Segment};

use super::Folder;

/// What the markers among some segments do to the rows before them.
#[derive(Default)]
pub(super) struct Deletions<'a> {
    by_input: Vec<&'a Replaced>,
    /// The names that inputs have in the end, if they were renamed.
    moved: HashSet<&'a str>,
    letters: HashSet<&'a str>,
}

impl<'a> Deletions<'a> {
    pub fn of(segments: &'a [Segment]) -> Self {
        let mut all = Self::default();
        for marker in segments.iter().filter_map(|segment| segment.replaces.as_ref()) {
            match marker {
                Replaced::Letters(ids) => all.letters.extend(ids.iter().map(String::as_str)),
                Replaced::Moved(moves) => all.moved.extend(moves.iter().map(|(_, new)| &**new)),
                _ => {}
            }
            all.by_input.extend(marker.is_by_input().then_some(marker));
        }
        all
    }

    pub fn is_empty(&self) -> bool {
        self.by_input.is_empty() && self.letters.is_empty()
    }

    pub fn is_by_input(&self) -> bool {
        !self.by_input.is_empty()
    }

    pub fn has_letters(&self) -> bool {
        !self.letters.is_empty()
    }

    pub fn has_moved_to(&self, input: &str) -> bool {
        self.moved.contains(input)
    }

    /// What rows with this `_skippr_source` go by afterwards.
    pub fn name_after<'s>(&'s self, source: &'s str) -> &'s str {
        let name = self.by_input.iter().try_fold(source, |name, marker| marker.name_after(name));
        name.unwrap_or(REPLACED_INPUT)
    }

    /// Whether each row is a dead letter that goes.
    pub fn letters_in(&self, rows: &RecordBatch) -> Vec<bool> {
        match texts(rows, "id").filter(|_| self.has_letters()) {
            Some(ids) => ids.iter().map(|id| self.letters.contains(id.unwrap_or(""))).collect(),
            None => vec![false; rows.num_rows()],
        }
    }
}

pub(super) fn texts<'r>(rows: &'r RecordBatch, column: &str) -> Option<&'r StringArray> {
    rows.column_by_name(column)?.as_string_opt()
}

/// The empty name for a row without lineage.
pub(super) fn source_at(sources: Option<&StringArray>, row: usize) -> &str {
    sources.filter(|sources| sources.is_valid(row)).map_or("", |sources| sources.value(row))
}

/// How to tell each row's input, as the log names it.
pub(super) enum Labels<'a> {
    ByPosition(Vec<(&'a str, u64)>),
    /// For each value of `_skippr_source`.
    BySource(BTreeMap<String, String>),
}

pub(super) struct Cut {
    /// `None` if no row stays.
    pub segment: Option<Segment>,
    /// Rows that stay although they may be of a replaced input, since nothing tells.
    pub unknown_rows: u64,
}

impl Folder<'_> {
    pub(super) fn cut(&self, rows: Batches, labels: &Labels, deletions: &Deletions) -> Result<Cut> {
        let runs = if let Labels::ByPosition(runs) = labels { &runs[..] } else { &[] };
        let mut by_position =
            runs.iter().flat_map(|(input, rows)| std::iter::repeat_n(*input, *rows as usize));
        let (mut inputs, mut unknown_rows) = (InputRuns::default(), 0);
        let left = rows.map(|batch| {
            let batch = batch?;
            let (sources, mut names) = (texts(&batch, SOURCE), HashMap::new());
            let (mut stays, mut new_sources) = (Vec::new(), StringBuilder::new());
            for (row, is_deleted_letter) in deletions.letters_in(&batch).into_iter().enumerate() {
                let source = source_at(sources, row);
                let name = *names.entry(source).or_insert_with(|| deletions.name_after(source));
                let label = match labels {
                    Labels::ByPosition(_) => by_position.next(),
                    Labels::BySource(labels) => labels.get(source).map(String::as_str),
                };
                let label = label.filter(|label| !label.is_empty()).unwrap_or(name);
                unknown_rows += u64::from(label.is_empty() && deletions.is_by_input());
                stays.push(label != REPLACED_INPUT && !is_deleted_letter);
                inputs.push(label, u64::from(stays[row]));
                let source = if name == REPLACED_INPUT { source } else { name };
                new_sources.append_option(Some(source).filter(|source| !source.is_empty()));
            }
            let mut columns = batch.columns().to_vec();
            if let Ok(at) = batch.schema().index_of(SOURCE) {
                columns[at] = Arc::new(new_sources.finish());
            }
            RecordBatch::try_new(batch.schema(), columns)
                .and_then(|rows| filter_record_batch(&rows, &BooleanArray::from(stays)))
                .map_err(|cause| Error::state("cannot take the replaced rows out").cause(cause))
        });
        let segment = self.staging.write(left, &self.columns)?;
        let inputs = inputs.covering(segment.rows).collect();
        let segment = (segment.rows > 0).then_some(Segment { inputs, ..segment });
        Ok(Cut { segment, unknown_rows })
    }

    /// Rows whose input is not known might be among those that are replaced. Under `replace_file`
    /// they are not, since its source stops at a file whose rows landed without lineage.
    pub(super) fn require_known(&self, unknown_rows: u64) -> Result<()> {
        match unknown_rows == 0 || self.pipeline.mode_of(self.id) == WriteMode::ReplaceFile {
            true => Ok(()),
            false => Err(self.inseparable([""])),
        }
    }

    /// The error for rows that cannot be told from those of these inputs.
    pub(super) fn inseparable<'n>(&self, others: impl IntoIterator<Item = &'n str>) -> Error {
        const SHOWN: usize = 20;
        let (name, namespace) = (&self.pipeline.name, self.id.namespace().unwrap_or_default());
        let (named, unnamed): (Vec<&str>, Vec<&str>) = others
            .into_iter()
            .filter(|input| *input != REPLACED_INPUT)
            .partition(|input| !["", FORGOTTEN_INPUT, MIXED_INPUTS].contains(input));
        let whole = format!("`skipprd reload -p {name} --namespace {}`", shell_word(namespace));
        let error = Error::data(format!(
            "the rows to replace cannot be told from the other rows of {namespace}"
        ));
        if named.is_empty() || !unnamed.is_empty() {
            return error
                .cause("they may share files with rows whose input the log does not know")
                .fix(format!("load all of it again with {whole}"));
        }
        let mut list = named[..named.len().min(SHOWN)].join(", ");
        if named.len() > SHOWN {
            list += &format!(" and {} more", named.len() - SHOWN);
        }
        error
            .cause(format!("they share files with the rows of {list}, and no lineage tells which"))
            .fix(format!("reload those inputs with them, or all of it with {whole}"))
    }
}
