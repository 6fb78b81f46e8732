//! Decides what the rows that were read again do to one table, so that no other row is lost.

use std::collections::BTreeMap;

use skippr_connector::WriteMode;
use skippr_error::{Error, Result, shell_word};
use skippr_wal::Placement::{Among, Run};
use skippr_wal::{FORGOTTEN_INPUT, Namespace, QueueId, REPLACED_INPUT, State, TableId, TableQueue};

use super::Reload;
use super::reading::Reading;

const MAX_NAMES: usize = 3;

pub(super) enum Plan {
    /// The new rows take the place of all this many.
    ReplaceAll { rows: u64 },
    /// They take the place of these inputs' rows.
    ReplaceInputs { inputs: Vec<String>, rows: u64 },
    /// They are merged by key, and no row goes.
    Merge,
}

/// Which inputs a table's rows are from, as far as the log knows.
pub(super) struct Origins {
    pub inputs: BTreeMap<String, Origin>,
    /// Rows of an earlier release, or of inputs that have been forgotten.
    pub unknown_rows: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub rows: u64,
    /// Where its first and its last rows stand among the table's: by load, segment and row.
    pub first: (u64, usize, u64),
    pub last: (u64, usize, u64),
}

impl Origins {
    pub fn of(queue: &TableQueue) -> Self {
        let mut inputs = BTreeMap::<String, Origin>::new();
        let mut add = |name: &str, rows, first, last| {
            let known = inputs.entry(name.into()).or_insert(Origin { rows: 0, first, last });
            *known = Origin {
                rows: known.rows + rows,
                first: known.first.min(first),
                last: known.last.max(last),
            };
        };
        for (name, placements) in queue.delivered_inputs.iter() {
            for &placement in placements {
                match placement {
                    Run(load, segment, row, rows) => {
                        add(name, rows, (load, segment, row), (load, segment, row))
                    }
                    Among(first, last, rows) => add(name, rows, (first, 0, 0), (last, 0, 0)),
                }
            }
        }
        for (index, segment) in queue.segments.iter().enumerate() {
            for (run, (name, rows)) in (0..).zip(segment.inputs.covering(segment.rows)) {
                add(name, rows, (u64::MAX, index, run), (u64::MAX, index, run));
            }
        }
        inputs.remove("");
        inputs.remove(FORGOTTEN_INPUT);
        let known: u64 = inputs.values().map(|origin| origin.rows).sum();
        inputs.remove(REPLACED_INPUT);
        Self { inputs, unknown_rows: queue.rows().saturating_sub(known) }
    }
}

/// One table, with what the reload has read.
pub(super) struct Table<'a> {
    pub reload: &'a Reload<'a>,
    pub name: &'a str,
    pub saved: &'a Namespace,
    pub origins: Origins,
    pub state: &'a State,
    pub reading: &'a Reading,
}

impl Table<'_> {
    pub fn is_affected(&self) -> bool {
        self.reload.is_whole(self.name)
            || self.reading.schemas.contains_key(self.name)
            || self.loses_rows()
    }

    pub fn loses_rows(&self) -> bool {
        self.origins.inputs.keys().any(|input| self.is_replaced(input))
            || (self.reload.is_whole(self.name) && self.origins.unknown_rows > 0)
    }

    fn is_replaced(&self, input: &str) -> bool {
        self.reading.inputs.contains_key(input)
            || (self.reload.options.drop_missing && self.reload.covers(input, self.name))
    }

    /// The chosen inputs that have rows here, and that the source no longer has.
    pub fn missing_inputs(&self) -> Vec<&str> {
        let all = self.origins.inputs.keys().map(String::as_str);
        all.filter(|input| {
            !self.reading.inputs.contains_key(*input) && self.reload.covers(input, self.name)
        })
        .collect()
    }

    fn whole_command(&self) -> String {
        let (pipeline, namespace) = (&self.reload.pipeline.name, shell_word(self.name));
        format!("`skipprd reload -p {pipeline} --namespace {namespace}`")
    }

    fn refusal(&self, cause: String) -> Error {
        let fix = match self.reload.options.scope.is_namespace() {
            true => "if the rows that the source no longer has may go, add --drop-missing".into(),
            false => format!("reload all of the table, with {}", self.whole_command()),
        };
        Error::data(format!("cannot reload {}, so nothing was changed", self.name))
            .cause(cause)
            .fix(fix)
    }

    pub fn plan(&self) -> Result<Plan> {
        let (pipeline, options) = (self.reload.pipeline, self.reload.options);
        let is_whole = self.reload.is_whole(self.name);
        match pipeline.modes.of(self.name) {
            _ if is_whole && options.drop_missing => self.replace_all(),
            WriteMode::Replace if is_whole => self.replace_unless_shrunk(),
            WriteMode::Replace => {
                Err(self.refusal("`replace` reads all of its inputs or none".into()))
            }
            WriteMode::Merge { primary_key, order_by } => self.merge(&primary_key, &order_by),
            WriteMode::Append | WriteMode::ReplaceFile => self.replace_what_was_read(),
        }
    }

    fn new_rows(&self) -> u64 {
        self.reading.rows_of(self.name).iter().map(|segment| segment.rows).sum()
    }

    fn check_deletion(&self, is_of_all_rows: bool) -> Result<()> {
        let (pipeline, table) = (self.reload.pipeline, TableId::Rows(self.name.into()));
        let mut queues = self.state.queues().filter(|(id, _)| id.table == table);
        queues.try_for_each(|(id, _)| {
            let history = pipeline.history(self.state, &id);
            pipeline
                .sink_of(&id)
                .map_or(Ok(()), |sink| sink.check_deletion(&history, is_of_all_rows))
        })
    }

    fn replace_all(&self) -> Result<Plan> {
        self.check_deletion(true)?;
        Ok(Plan::ReplaceAll { rows: self.reload.count_landed(self.name)? })
    }

    fn replace_unless_shrunk(&self) -> Result<Plan> {
        let (pipeline, old) = (self.reload.pipeline, self.reload.count_landed(self.name)?);
        let is_believed = pipeline.allows_shrink() || pipeline.source.capabilities().is_consistent;
        if self.new_rows() * 2 < old && !is_believed {
            let new = self.new_rows();
            return Err(
                self.refusal(format!("the table has {old} rows, and the source only {new}"))
            );
        }
        self.replace_all()
    }

    fn replace_what_was_read(&self) -> Result<Plan> {
        let (reload, origins) = (self.reload, &self.origins);
        let (replaced, others): (Vec<_>, Vec<_>) =
            origins.inputs.iter().partition(|(input, _)| self.is_replaced(input));
        let untracked = self.reading.inputs.values().find(|input| {
            input.is_untracked && (input.namespace == self.name || reload.pipeline.sorts_records())
        });
        let is_of_files = reload.pipeline.source.capabilities().has_named_inputs;
        let mut unmatched = None;
        if others.is_empty() {
            // A file's checkpoint shows that it still has its rows. A table's cannot.
            let is_vouched_for = is_of_files
                && untracked.is_none()
                && origins.unknown_rows == 0
                && reload.count_landed(self.name)? <= self.saved.rows.rows();
            if is_vouched_for || *unmatched.insert(self.count_unmatched()?) == 0 {
                return self.replace_all();
            }
        }
        if !is_of_files || untracked.is_some() {
            return Err(self.refusal(match (unmatched, untracked) {
                (None, Some(input)) => {
                    format!("the log cannot tell which rows came from {}", input.name)
                }
                (unmatched, _) => format!(
                    "the source no longer has {} of the table's rows, which would be lost",
                    unmatched.unwrap_or(self.saved.rows.rows())
                ),
            }));
        }
        self.require_lineage(&replaced)?;
        if !replaced.is_empty() {
            self.check_deletion(false)?;
        }
        let rows = replaced.iter().map(|(_, origin)| origin.rows).sum();
        Ok(Plan::ReplaceInputs {
            inputs: replaced.into_iter().map(|(input, _)| input.clone()).collect(),
            rows,
        })
    }

    /// A record that today's config rejects is kept as a dead letter, so it is not lost.
    fn count_unmatched(&self) -> Result<u64> {
        let (old, new) = (&self.saved.schema, self.reading.schemas.get(self.name));
        let rows = self.reading.rows_of(self.name);
        let unmatched = self.reload.count_unmatched(self.name, [old, new.unwrap_or(old)], rows)?;
        Ok(unmatched.saturating_sub(self.reading.tally.dead_letters.values().sum()))
    }

    /// A SQL sink finds an input's rows by their lineage, which must agree with the log.
    fn require_lineage(&self, replaced: &[(&String, &Origin)]) -> Result<()> {
        let sink = self.reload.pipeline.sink_of(&QueueId::from(TableId::Rows(self.name.into())));
        if replaced.is_empty() || sink.is_none_or(|sink| !sink.capabilities().has_ledger) {
            return Ok(());
        }
        let counts = self.reload.count_by_lineage(self.name)?;
        let count = |input: &str| counts.get(input).copied().unwrap_or(0);
        let Some((input, origin)) =
            replaced.iter().find(|(input, origin)| count(input) != origin.rows)
        else {
            return Ok(());
        };
        let why = match count(input) {
            0 => "they landed without `lineage`, or under another name".into(),
            named => format!("{} have landed, and {named} name it in their lineage", origin.rows),
        };
        let missing = self.missing_inputs();
        let gone = (!missing.is_empty())
            .then(|| format!("; and {} cannot be read again", some_of(&missing)));
        Err(self.refusal(format!(
            "the table does not show which rows came from {input}: {why}{}",
            gone.unwrap_or_default()
        )))
    }

    fn merge(&self, primary_key: &[String], order_by: &[String]) -> Result<Plan> {
        let (pipeline, origins) = (self.reload.pipeline, &self.origins);
        for column in primary_key.iter().filter(|column| pipeline.hashes(column)) {
            if self.reload.has_plain_values(self.name, column)? {
                let cause = format!(
                    "its key \"{column}\" is hashed now, so no row would match its old one"
                );
                return Err(self.refusal(cause));
            }
        }
        // With no order_by, the last record wins, so an old input must not come after a newer one.
        if order_by.is_empty() && pipeline.source.capabilities().has_named_inputs {
            let is_read = |input: &str| self.reading.inputs.contains_key(input);
            let is_untracked = self.reading.inputs.values().any(|input| input.is_untracked);
            let firsts = origins.inputs.iter().filter(|(input, _)| is_read(input));
            let first = firsts.map(|(_, origin)| origin.first).min().filter(|_| !is_untracked);
            let later = origins
                .inputs
                .iter()
                .filter(|(input, origin)| !is_read(input) && Some(origin.last) > first);
            let later: Vec<&str> = later.map(|(input, _)| input.as_str()).collect();
            let may_be_older = is_untracked && !self.reload.options.scope.is_namespace();
            if !later.is_empty() || may_be_older {
                let later = if later.is_empty() { "other inputs".into() } else { some_of(&later) };
                let refusal =
                    self.refusal(format!("older records would overwrite those of {later}"));
                let fix =
                    format!("set order_by; or {}", refusal.fix.as_deref().unwrap_or_default());
                return Err(refusal.fix(fix));
            }
        }
        Ok(Plan::Merge)
    }
}

/// The first few of `names`, for a message.
pub(super) fn some_of(names: &[&str]) -> String {
    let shown = names[..names.len().min(MAX_NAMES)].join(", ");
    match names.len().saturating_sub(MAX_NAMES) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
