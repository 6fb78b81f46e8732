//! Finds the values that a change of type would lose.

use std::collections::HashMap;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use skippr_columnar::arrow::{self, conform};
use skippr_columnar::cast::LostValue;
use skippr_columnar::print::Printer;
use skippr_connector::Batches;
use skippr_error::Result;
use skippr_schema::{Field, Reading, Schema, Side, Type, retyped};
use skippr_wal::TableQueue;

use super::Retyping;
use crate::delivery::flush_for;
use crate::read::Dataset;

const MAX_EXAMPLES: usize = 3;
const MAX_EXAMPLE_CHARS: usize = 40;
/// Once a column is known to lose values, only this many more rows are looked at one by one.
const MAX_ROWS_FOR_EXAMPLES: usize = 20_000;

/// How the rows in the WAL are to get their new type. Those in a sink are always cast.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Conversion {
    Cast,
    /// They are decoded again, which knows more conversions.
    DecodeWal,
}

/// A top-level column whose rows cannot take its new type.
pub(crate) struct Loss {
    pub column: String,
    /// Some values that would be lost. Empty if the two types alone rule it out.
    pub(super) examples: Vec<String>,
}

/// A top-level column whose values must be looked at.
struct Check {
    old: Schema,
    new: Schema,
    /// Two values of a key must not become one, so each must convert back to itself.
    is_key: bool,
    /// The column is text from files in which a point may group thousands.
    may_group_by_points: bool,
    needs_cast: bool,
}

impl Retyping<'_> {
    /// The columns that would lose values under `schema`.
    pub fn losses(&self, schema: &Schema, conversion: Conversion) -> Result<Vec<Loss>> {
        let saved = self.saved();
        let changed = retyped(&saved.schema, schema);
        // A conversion of a conversion need not equal one step, so the sink must finish the first.
        let is_unfinished = |queue: &TableQueue| {
            changed.iter().any(|(path, ..)| queue.former_types.contains_key(path))
        };
        if saved.queues().any(is_unfinished) {
            let is_own = |name: &str| name == self.namespace;
            flush_for(self.pipeline, self.options, self.reporter, self.committer, &is_own)?;
        }
        let needs_cast =
            conversion == Conversion::Cast || saved.queues().any(TableQueue::has_reached_a_sink);
        let (key, mut fields) = (self.pipeline.merge_columns(self.namespace).0, HashMap::new());
        saved.schema.visit(|path, field| _ = fields.insert(path.to_owned(), field));
        let (mut losses, mut checks) = (Vec::<Loss>::new(), Vec::<Check>::new());
        for (path, old, new) in
            changed.iter().filter(|(path, _, new)| !fields[path].surely_fits(new))
        {
            let column = path.split('.').next().unwrap_or(path).to_owned();
            // Stored rows do not show whether their text is JSON.
            let swaps_json = matches!(
                (old.innermost(), new.innermost()),
                (Type::Json, Type::String) | (Type::String, Type::Json)
            ) && arrow::data_type(old).equals_datatype(&arrow::data_type(new));
            // The key `1` of a later record would not match `1.0`.
            let is_key = key.contains(&column);
            let has_point =
                matches!(old, Type::Float | Type::Double | Type::Decimal { scale: 1.., .. });
            if (swaps_json && needs_cast) || (is_key && has_point && **new == Type::String) {
                losses.push(Loss { column, examples: Vec::new() });
            } else if checks.last().is_none_or(|last| last.new.fields[0].name != column) {
                let [old, new] = [&saved.schema, schema].map(|all| {
                    Schema::new(
                        all.fields.iter().filter(|field| field.name == column).cloned().collect(),
                    )
                });
                let may_group_by_points = new.fields[0].ty.is_number()
                    && self.may_group_by_points(&old.fields[0], &saved.schema);
                checks.push(Check { old, new, is_key, may_group_by_points, needs_cast });
            }
        }
        if !checks.is_empty() {
            self.check_rows(&checks, &mut losses)?;
        }
        Ok(losses)
    }

    fn may_group_by_points(&self, field: &Field, schema: &Schema) -> bool {
        self.pipeline.source.read_options().numbers() == Some(Side::Second)
            || schema.precedents.show_decimal_commas()
            || matches!(field.reading, Reading::DecimalComma | Reading::UndecidedNumber)
    }

    fn check_rows(&self, checks: &[Check], losses: &mut Vec<Loss>) -> Result<()> {
        let (dataset, mut budget) = (Dataset::open(self.pipeline)?, MAX_ROWS_FOR_EXAMPLES);
        // One sink may hold a row that another has refused, so each is read. One that is down
        // stops its own table later, if it cannot convert a value.
        let (mut is_checked, mut failure) = (false, Ok(()));
        for id in self.pipeline.queue_ids(self.namespace) {
            match dataset.rows_in(&id, self.reporter) {
                Ok(rows) => {
                    Self::check_batches(rows.batches, checks, losses, &mut budget)?;
                    is_checked |= dataset.state.queue(&id).is_some_and(|it| it.gap.is_none());
                }
                Err(error) => failure = Err(error),
            }
        }
        if is_checked { Ok(()) } else { failure }
    }

    fn check_batches(
        batches: Batches,
        checks: &[Check],
        losses: &mut Vec<Loss>,
        budget: &mut usize,
    ) -> Result<()> {
        for batch in batches {
            let batch = batch?;
            for check in checks.iter().filter(|check| !check.passes(&batch)) {
                let column = &check.new.fields[0].name;
                if losses.iter().all(|loss| loss.column != *column) {
                    losses.push(Loss { column: column.clone(), examples: Vec::new() });
                }
                for loss in losses.iter_mut().filter(|loss| loss.column == *column) {
                    check.add_examples(&batch, &mut loss.examples, budget);
                }
            }
        }
        Ok(())
    }
}

impl Check {
    fn passes(&self, rows: &RecordBatch) -> bool {
        let [old, new] = [&self.old, &self.new].map(arrow::schema);
        let Ok(before) = conform(rows, &old) else { return false };
        let texts = before.column(0).as_string_opt::<i32>().filter(|_| self.may_group_by_points);
        if texts.is_some_and(|texts| texts.iter().flatten().any(|text| text.contains('.'))) {
            return false;
        }
        match conform(&before, &new) {
            Ok(after) => !self.is_key || conform(&after, &old).is_ok_and(|back| back == before),
            Err(error) => !self.needs_cast && LostValue::within(&error).is_none(),
        }
    }

    fn add_examples(&self, rows: &RecordBatch, examples: &mut Vec<String>, budget: &mut usize) {
        let Ok(rows) = conform(rows, &arrow::schema(&self.old)) else { return };
        let Ok(printers) = Printer::of_columns(&rows) else { return };
        for row in 0..rows.num_rows() {
            if examples.len() == MAX_EXAMPLES || (*budget == 0 && !examples.is_empty()) {
                return;
            }
            *budget = budget.saturating_sub(1);
            if !printers[0].is_null(row) && !self.passes(&rows.slice(row, 1)) {
                let value: String =
                    printers[0].string(row).chars().take(MAX_EXAMPLE_CHARS).collect();
                examples.extend((!examples.contains(&value)).then_some(value));
            }
        }
    }
}
