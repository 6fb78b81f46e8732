//! Decides what the rows that were read again do to one table, so that no other row is lost.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use skippr_connector::{Input, WriteMode};
use skippr_error::{Error, Result, shell_word, some_of};
use skippr_wal::Placement::{Among, Run};
use skippr_wal::{
    FORGOTTEN_INPUT, Gap, MIXED_INPUTS, Namespace, QueueId, REPLACED_INPUT, SinkId, State,
    TableQueue, UNPLACED_INPUTS,
};

use super::Reload;
use super::reading::Reading;

pub(super) enum Plan {
    /// The new rows take the place of all this many.
    ReplaceAll { rows: u64 },
    /// They take the place of these inputs' rows.
    ReplaceInputs { inputs: Vec<String>, rows: u64 },
    /// They are merged by key, and no row goes.
    Merge,
}

impl Plan {
    /// The one plan that loses no row in any of a table's sinks, which may differ in what they hold.
    pub fn for_all(in_sinks: &[Table]) -> Result<Self> {
        let plan_each = |plan: &dyn Fn(&Table) -> Result<Self>| -> Result<Vec<Self>> {
            let blamed = |table: &Table| {
                let sink = table.id.sink().unwrap_or(SinkId::First);
                plan(table).map_err(|error| table.reload.pipeline.blame(&sink, error))
            };
            in_sinks.iter().map(blamed).collect()
        };
        let mut plans = plan_each(&|table| table.plan())?;
        let is_of_all = |plan: &Self| matches!(plan, Self::ReplaceAll { .. });
        if plans.iter().any(is_of_all) && !plans.iter().all(is_of_all) {
            plans = plan_each(&|table| table.replace_inputs(None))?;
        }
        let join = |all, one| match (all, one) {
            (Self::ReplaceAll { rows }, Self::ReplaceAll { rows: other }) => {
                Self::ReplaceAll { rows: rows.max(other) }
            }
            (
                Self::ReplaceInputs { inputs, rows },
                Self::ReplaceInputs { inputs: more, rows: other },
            ) => {
                let inputs = BTreeSet::from_iter(inputs.into_iter().chain(more));
                Self::ReplaceInputs { inputs: inputs.into_iter().collect(), rows: rows.max(other) }
            }
            (all, _) => all,
        };
        Ok(plans.into_iter().reduce(join).unwrap_or(Self::Merge))
    }
}

/// The chosen inputs that have rows in any of these, and that the source no longer has.
pub(super) fn missing_inputs<'t>(tables: &'t [Table]) -> Vec<&'t str> {
    BTreeSet::from_iter(tables.iter().flat_map(Table::missing_inputs)).into_iter().collect()
}

/// Which inputs a table's rows are from, as far as the log knows.
pub(crate) struct Origins {
    pub inputs: BTreeMap<String, Origin>,
    /// Rows of an earlier release, or of inputs that have been forgotten.
    pub unknown_rows: u64,
    /// Some of those may be of an input that is still there.
    pub has_unplaced_rows: bool,
    /// Some of those may be even of an input that has other rows listed.
    pub has_mixed_rows: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Origin {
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
            for placement in placements {
                match placement {
                    Run(load, segment, row, rows) => {
                        add(&name, rows, (load, segment, row), (load, segment, row))
                    }
                    Among(first, last, rows) => add(&name, rows, (first, 0, 0), (last, 0, 0)),
                }
            }
        }
        for (index, segment) in queue.segments.iter().enumerate() {
            for (run, (name, rows)) in (0..).zip(segment.inputs.covering(segment.rows)) {
                add(&name, rows, (u64::MAX, index, run), (u64::MAX, index, run));
            }
        }
        inputs.remove("");
        let forgotten = inputs.remove(FORGOTTEN_INPUT).map_or(0, |origin| origin.rows);
        let mixed = [MIXED_INPUTS, UNPLACED_INPUTS].map(|name| inputs.remove(name));
        let has_mixed_rows = mixed.iter().any(Option::is_some);
        let known: u64 = inputs.values().map(|origin| origin.rows).sum();
        inputs.remove(REPLACED_INPUT);
        let unknown_rows = queue.rows().saturating_sub(known);
        Self { inputs, unknown_rows, has_unplaced_rows: unknown_rows > forgotten, has_mixed_rows }
    }
}

/// One table in one sink, with what the reload has read.
pub(super) struct Table<'a> {
    pub reload: &'a Reload<'a>,
    pub name: &'a str,
    pub saved: &'a Namespace,
    pub id: QueueId,
    pub queue: &'a TableQueue,
    pub origins: Origins,
    pub state: &'a State,
    pub reading: &'a Reading,
}

impl Table<'_> {
    pub fn is_affected(&self) -> bool {
        if self.reload.pipeline.source.capabilities().has_changes {
            return self.reading.inputs.values().any(|input| input.namespace == self.name);
        }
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

    /// What to do if the table's rows cannot be replaced as was asked.
    pub fn way_on(&self) -> String {
        let (pipeline, namespace) = (self.reload.pipeline, shell_word(self.name));
        let whole = format!("`skipprd reload -p {} --namespace {namespace}", pipeline.name);
        let mut known = self.origins.inputs.keys().cloned().chain(self.state.checkpoints.keys());
        let is_of_files = pipeline.source.capabilities().has_named_inputs;
        if self.reload.is_whole(self.name)
            || known.all(|input| self.reload.covers(&input, self.name))
        {
            format!("if the rows that the source no longer has may go, run {whole} --drop-missing`")
        } else if is_of_files && pipeline.modes.of(self.name) != WriteMode::Replace {
            // Unlike --namespace, this takes a file that was edited for a correction.
            "reload more inputs with it, as in --input '{a,b}.csv', or all with --input '*'".into()
        } else {
            format!("reload all of the table, with {whole}`")
        }
    }

    fn refusal(&self, cause: String) -> Error {
        Error::data(format!("cannot reload {}, so nothing was changed", self.name))
            .cause(cause)
            .fix(self.way_on())
    }

    fn plan(&self) -> Result<Plan> {
        let (pipeline, options) = (self.reload.pipeline, self.reload.options);
        let is_whole = self.reload.is_whole(self.name);
        match pipeline.modes.of(self.name) {
            _ if self.reload.takes_copy_for_all(self.name) => self.replace_all(),
            // The copy starts with a truncate, so it follows the earlier changes as any other does.
            WriteMode::Append if pipeline.source.capabilities().has_changes => {
                Ok(Plan::ReplaceInputs { inputs: Vec::new(), rows: 0 })
            }
            _ if is_whole && options.drop_missing => self.replace_all(),
            WriteMode::Replace if is_whole => self.replace_unless_shrunk(),
            WriteMode::Replace => {
                Err(self.refusal("`replace` reads all of its inputs or none".into()))
            }
            WriteMode::Merge { .. } if let Some(moved) = self.moved_input() => {
                self.part_with(moved)
            }
            WriteMode::Merge { primary_key, order_by, .. } => self.merge(&primary_key, &order_by),
            WriteMode::Append | WriteMode::ReplaceFile => self.replace_what_was_read(),
        }
    }

    fn new_rows(&self) -> u64 {
        self.reading.rows_of(self.name).iter().map(|segment| segment.rows).sum()
    }

    fn check_deletion(&self, is_of_all_rows: bool) -> Result<()> {
        let pipeline = self.reload.pipeline;
        let Some(sink) = pipeline.sink_of(&self.id) else { return Ok(()) };
        sink.check_deletion(&pipeline.history(self.state, &self.id), is_of_all_rows)
    }

    fn replace_all(&self) -> Result<Plan> {
        self.check_deletion(true)?;
        Ok(Plan::ReplaceAll { rows: self.reload.count_landed(&self.id)? })
    }

    fn replace_unless_shrunk(&self) -> Result<Plan> {
        let (pipeline, old) = (self.reload.pipeline, self.reload.count_landed(&self.id)?);
        let is_believed = pipeline.allows_shrink() || pipeline.source.capabilities().is_consistent;
        if self.new_rows() * 2 < old && !is_believed {
            let new = self.new_rows();
            return Err(
                self.refusal(format!("the table has {old} rows, and the source only {new}"))
            );
        }
        self.replace_all()
    }

    /// An input that was read, and that may have rows here which the log does not list as its own.
    fn untracked_input(&self) -> Option<&str> {
        let Origins { inputs, has_unplaced_rows, has_mixed_rows, .. } = &self.origins;
        let may_feed_it = |input: &&Arc<Input>| {
            input.namespace == self.name || self.reload.pipeline.sorts_records()
        };
        let is_untracked = |input: &&Arc<Input>| {
            input.is_untracked
                || *has_mixed_rows
                || (*has_unplaced_rows && !inputs.contains_key(&input.name))
        };
        self.reading
            .inputs
            .values()
            .filter(may_feed_it)
            .find(is_untracked)
            .map(|input| &*input.name)
    }

    fn replace_what_was_read(&self) -> Result<Plan> {
        let (reload, origins) = (self.reload, &self.origins);
        let is_of_files = reload.pipeline.source.capabilities().has_named_inputs;
        let mut unmatched = None;
        if origins.inputs.keys().all(|input| self.is_replaced(input)) {
            // A file's checkpoint shows that it still has its rows. A table's cannot.
            let is_vouched_for = is_of_files
                && self.untracked_input().is_none()
                && origins.unknown_rows == 0
                && reload.count_landed(&self.id)? <= self.queue.rows();
            if is_vouched_for || *unmatched.insert(self.count_unmatched()?) == 0 {
                return self.replace_all();
            }
        }
        self.replace_inputs(unmatched)
    }

    /// `unmatched` is how many of its rows the source no longer gives, if they have been counted.
    fn replace_inputs(&self, unmatched: Option<u64>) -> Result<Plan> {
        let replaced: Vec<_> =
            self.origins.inputs.iter().filter(|(input, _)| self.is_replaced(input)).collect();
        let untracked = self.untracked_input();
        if self.queue.gap == Some(Gap::Open) && !self.queue.awaits_first_load() {
            let cause =
                "this sink has been out of the pipeline, and can only be given all rows anew";
            return Err(self.refusal(cause.into()));
        }
        if !self.reload.pipeline.source.capabilities().has_named_inputs || untracked.is_some() {
            return Err(self.refusal(match (unmatched, untracked) {
                (None, Some(input)) => format!("the log cannot tell which rows came from {input}"),
                (unmatched, _) => format!(
                    "the source no longer gives {} of the table's rows{}, which would be lost",
                    unmatched.unwrap_or(self.queue.rows()),
                    self.lost_columns_remark()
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

    fn lost_columns_remark(&self) -> String {
        let (old, new) = (&self.saved.schema, self.reading.schemas.get(self.name));
        match &self.reload.columns_that_source_has_lost(self.name, old, new.unwrap_or(old))[..] {
            [] => String::new(),
            columns => format!(", or their values of {}", some_of(columns)),
        }
    }

    fn count_unmatched(&self) -> Result<u64> {
        let (old, new) = (&self.saved.schema, self.reading.schemas.get(self.name));
        let rows = self.reading.rows_of(self.name);
        self.reload.count_unmatched(&self.id, [old, new.unwrap_or(old)], rows)
    }

    /// A SQL sink finds an input's rows by their lineage, which must agree with the log.
    fn require_lineage(&self, replaced: &[(&String, &Origin)]) -> Result<()> {
        let sink =
            self.reload.pipeline.sink_of(&self.id).filter(|_| !self.queue.awaits_first_load());
        if replaced.is_empty() || sink.is_none_or(|sink| !sink.capabilities().has_ledger) {
            return Ok(());
        }
        let counts = self.reload.count_by_lineage(&self.id)?;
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

    /// An input that has rows here, and that today's config gives another namespace.
    fn moved_input(&self) -> Option<&Input> {
        let read = self.origins.inputs.keys().filter_map(|name| self.reading.inputs.get(name));
        let mut moved = read.filter(|input| input.namespace != self.name);
        moved.next().filter(|_| !self.reload.pipeline.sorts_records()).map(|input| &**input)
    }

    /// A merge cannot take one input's rows out, so the table is made anew if it loses no others.
    fn part_with(&self, moved: &Input) -> Result<Plan> {
        let is_read_whole = |name: &String| {
            let read = self.reading.inputs.get(name);
            read.is_some_and(|input| !input.is_untracked && !input.has_lost_records.load(Relaxed))
        };
        if self.origins.unknown_rows == 0
            && self.origins.inputs.keys().all(is_read_whole)
            && self.reload.count_landed(&self.id)? <= self.queue.rows()
        {
            return self.replace_all();
        }
        Err(self.refusal(format!(
            "{} now goes to {}, and its rows can leave a merged table only if all others are read again",
            moved.name, moved.namespace
        )))
    }

    fn merge(&self, primary_key: &[String], order_by: &[String]) -> Result<Plan> {
        for column in primary_key {
            let new_rows = self.reading.rows_of(self.name);
            if self.reload.is_hashed_otherwise(&self.id, column, &self.saved.schema, new_rows)? {
                return Err(self.refusal(format!(
                    "its key \"{column}\" is not hashed as it was, so no row would match its old one"
                )));
            }
        }
        let is_of_files = self.reload.pipeline.source.capabilities().has_named_inputs;
        let Some(later) = self.overwritten_inputs().filter(|_| is_of_files && order_by.is_empty())
        else {
            return Ok(Plan::Merge);
        };
        let refusal = self.refusal(format!("older records would overwrite those of {later}"));
        Err(refusal.fix(format!("set order_by; or {}", self.way_on())))
    }

    /// With no `order_by`, the last record wins. Names the inputs that have records newer than some
    /// which were read again, and would not have the last word once more.
    fn overwritten_inputs(&self) -> Option<String> {
        let read = |name: &str| self.reading.inputs.get(name);
        if self.untracked_input().is_some() && self.state.checkpoints.len() > 1 {
            return Some("inputs whose order the log does not know".into());
        }
        let mut inputs = Vec::from_iter(&self.origins.inputs);
        inputs.sort_by_key(|(_, origin)| origin.last);
        // They are read in this order. From the last, `oldest` is the first record that is read later.
        let first_read = inputs.iter().position(|(name, _)| read(name).is_some())?;
        let (mut later, mut oldest) = (Vec::new(), None);
        for (index, (name, origin)) in inputs.into_iter().enumerate().rev() {
            let is_whole = read(name).is_some_and(|input| !input.has_lost_records.load(Relaxed));
            if oldest.is_some_and(|oldest| oldest < origin.last)
                || (index > first_read && !is_whole)
            {
                later.push(name.as_str());
            }
            oldest = oldest.into_iter().chain(read(name).map(|_| origin.first)).min();
        }
        (!later.is_empty()).then(|| some_of(&later))
    }
}
