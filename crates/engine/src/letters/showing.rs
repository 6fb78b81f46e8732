//! Dead letters as rows, for `df` and `query`.

use arrow_array::{RecordBatch, new_null_array};
use skippr_connector::Batches;
use skippr_error::Result;
use skippr_wal::{Replaced, TableId};

use super::reading::{self, keep, unreadable};
use crate::events::Reporter;
use crate::read::{Dataset, Rows};

impl Dataset<'_> {
    pub fn has_dead_letters(&self) -> bool {
        self.state.dead_letter_count() > 0
    }

    /// All dead letters, or those of one namespace, which may have no row to its name.
    pub fn dead_letters<'r>(
        &'r self,
        namespace: Option<&'r str>,
        reporter: &'r Reporter,
    ) -> Result<Rows<'r>> {
        let all = || self.letters(Ok, reporter);
        let Some(namespace) = namespace else { return all() };
        let of_namespace = |rows: Rows<'r>| -> Rows<'r> {
            let chosen =
                move |batch: Result<_>| keep(&batch?, "namespace", |name| name == namespace);
            Rows { batches: Box::new(rows.batches.map(chosen)), ..rows }
        };
        Ok(Rows { total: count(of_namespace(all()?).batches)?, ..of_namespace(all()?) })
    }

    /// All dead letters, with a null for each record that may hold a value to drop or hash. A
    /// statement can write what it reads anywhere, so it gets no more of those than a sink does.
    pub fn dead_letters_to_query<'r>(&'r self, reporter: &'r Reporter) -> Result<Rows<'r>> {
        self.letters(without_records, reporter)
    }

    fn letters<'r>(
        &'r self,
        show_withheld: fn(RecordBatch) -> Result<RecordBatch>,
        reporter: &'r Reporter,
    ) -> Result<Rows<'r>> {
        let withheld = self.rows(&TableId::Withheld, reporter)?;
        let shared = || -> Result<Batches<'r>> {
            let parts = reading::shared(self, reporter)?;
            Ok(Box::new(parts.into_iter().flat_map(|(_, batches)| batches)))
        };
        let has_marker = self
            .state
            .dead_letters
            .segments
            .iter()
            .any(|one| matches!(one.replaces, Some(Replaced::Letters(_))));
        let (total, batches) = match has_marker {
            true => (count(shared()?)?, shared()?),
            false => {
                self.rows(&TableId::DeadLetters, reporter).map(|all| (all.total, all.batches))?
            }
        };
        let shown = withheld.batches.map(move |batch| show_withheld(batch?));
        Ok(Rows {
            total: total + withheld.total,
            batches: Box::new(batches.chain(shown)),
            parquet_files: None,
            ..withheld
        })
    }
}

fn count(batches: Batches) -> Result<u64> {
    batches.map(|batch| Ok(batch?.num_rows() as u64)).sum()
}

fn without_records(letters: RecordBatch) -> Result<RecordBatch> {
    let (schema, mut columns, count) = letters.into_parts();
    for name in ["record", "record_base64"] {
        let at = schema.index_of(name).map_err(unreadable)?;
        columns[at] = new_null_array(columns[at].data_type(), count);
    }
    RecordBatch::try_new(schema, columns).map_err(unreadable)
}
