//! Gives columns that have rows the types that a person has chosen, if no value is lost.
//!
//! Rows in the WAL are converted here. Those in a sink are only checked: the log notes their former
//! types, and the sink converts them with its next load, as it does when a column widens.

mod losses;

use std::io::Cursor;

use skippr_columnar::print::write_json_lines;
use skippr_connector::{LogView, read_segment};
use skippr_decode::read_back;
use skippr_error::{Error, Result, shell_word};
use skippr_schema::{Schema, Type, retyped};
use skippr_wal::{Change, Namespace, Segment, State, Store, TableId, TableQueue};

use crate::commit::report_evolution;
use crate::committer::{Committer, SegmentColumns, Staging, ignore_conflict};
use crate::events::Reporter;
use crate::options::SyncOptions;
use crate::pipeline::Pipeline;
pub(crate) use losses::{Conversion, Loss};

pub(crate) struct Retyping<'a> {
    pub pipeline: &'a Pipeline,
    pub options: &'a SyncOptions,
    pub reporter: &'a Reporter<'a>,
    pub committer: &'a Committer<'a>,
    pub namespace: &'a str,
}

/// Converts each column that has rows under another type than the config now pins for it.
pub(crate) fn follow_pins(
    pipeline: &Pipeline,
    options: &SyncOptions,
    reporter: &Reporter,
    committer: &Committer,
) -> Result<()> {
    while let Some((namespace, old, new)) = committer.read(|state| pipeline.new_pins(state))? {
        let retyping = Retyping { pipeline, options, reporter, committer, namespace: &namespace };
        ignore_conflict(retyping.convert_or_refuse(&new))?;
        report_evolution(reporter, &namespace, &old, &new);
    }
    Ok(())
}

impl Retyping<'_> {
    fn saved(&self) -> Namespace {
        self.committer.state().namespaces.get(self.namespace).cloned().unwrap_or_default()
    }

    pub fn convert_or_refuse(&self, schema: &Schema) -> Result<()> {
        match &self.losses(schema, Conversion::DecodeWal)?[..] {
            [] => self.convert(schema),
            losses => Err(self.refusal(schema, losses)),
        }
    }

    pub fn refusal(&self, schema: &Schema, losses: &[Loss]) -> Error {
        let (name, namespace, saved) = (&self.pipeline.name, self.namespace, self.saved());
        let is_lossy =
            |path: &str| losses.iter().any(|loss| path.split('.').next() == Some(&loss.column));
        let changed =
            retyped(&saved.schema, schema).into_iter().filter(|(path, ..)| is_lossy(path));
        let changed: Vec<_> =
            changed.map(|(path, old, new)| format!("\"{path}\" from {old} to {new}")).collect();
        let examples = losses.iter().flat_map(|loss| &loss.examples);
        let examples: Vec<_> = examples.map(|value| format!("{value:?}")).collect();
        let cause = if examples.is_empty() || self.pipeline.conceals() {
            "a value that has landed does not fit the new type".into()
        } else {
            let examples = examples.join(", ");
            format!("a value that has landed does not fit the new type, such as {examples}")
        };
        let fix = match self.pipeline.can_reload() {
            true => format!(
                "choose a type that holds them; or pin the type under `columns:` and run `skipprd \
                 reload -p {name} --namespace {}`, which reads the source again and makes \
                 dead letters of the records that do not fit",
                shell_word(namespace)
            ),
            false => "choose a type that holds them, since the source cannot be read again".into(),
        };
        let what = format!("cannot change {} in {namespace}", changed.join(" and "));
        Error::data(what).cause(cause).fix(fix)
    }

    /// Saves `schema`, which must have no [`Retyping::losses`].
    pub fn convert(&self, schema: &Schema) -> Result<()> {
        let (state, saved) = (self.committer.read(State::clone)?, self.saved());
        let (staging, table) = (self.committer.stage(), TableId::Rows(self.namespace.into()));
        // The new segments must have the ids that the commit will give the fields.
        let mut schema = schema.clone();
        schema.number_fields(&saved.schema);
        let mut changes =
            vec![Change::Schema { namespace: self.namespace.into(), schema: schema.clone() }];
        let changed = retyped(&saved.schema, &schema);
        let only_widens = changed.iter().all(|(_, old, new)| new.includes(old));
        let lossy = |(path, ..): &(String, _, _)| Loss {
            column: path.split('.').next().unwrap_or(path).into(),
            examples: Vec::new(),
        };
        let lossy = self.refusal(&schema, &changed.iter().map(lossy).collect::<Vec<_>>());
        for (id, queue) in state.queues().filter(|(id, _)| id.table == table && !only_widens) {
            for old in queue.segments[queue.loading..].iter().filter(|segment| segment.rows > 0) {
                let store = self.pipeline.storage.store();
                let new = decode_again(old, [&saved.schema, &schema], &lossy, store, &staging)?;
                let (queue, old) = (id.clone(), vec![old.name.clone()]);
                changes.push(Change::Replace { queue, old, new: vec![new] });
            }
        }
        // A sink converts its rows only along with a load.
        if !changed.is_empty() && saved.queues().any(TableQueue::has_reached_a_sink) {
            let segment = staging.write(std::iter::empty(), &SegmentColumns::of(&schema, false))?;
            changes.push(Change::Append { table, segment });
        }
        let is_as_checked = |now: &State| {
            let now = now.namespaces.get(self.namespace);
            now.is_none_or(|now| now.schema == saved.schema && now.rows.rows() == saved.rows.rows())
        };
        self.committer.commit_if(changes, is_as_checked)?;
        let may_be_respelled = self.pipeline.source.capabilities().has_named_inputs;
        for (path, old, _) in
            changed.iter().filter(|(.., new)| may_be_respelled && **new == Type::String)
        {
            self.reporter.warn(format!(
                "{}: earlier values of \"{path}\" are spelled as a {old} prints, so `1.50` is `1.5`; \
                 `skipprd reload -p {} --namespace {}` gives them the files' spelling",
                self.namespace,
                self.pipeline.name,
                shell_word(self.namespace)
            ));
        }
        Ok(())
    }
}

/// Prints the rows and decodes them again, so that "fits" means what it means for new input.
fn decode_again(
    segment: &Segment,
    old_and_new: [&Schema; 2],
    lossy: &Error,
    store: &dyn Store,
    staging: &Staging,
) -> Result<Segment> {
    let [old, new] = old_and_new.map(|schema| SegmentColumns::of(schema, segment.has_changes));
    let batches = read_segment(segment, store, &old.schema)?.flat_map(|batch| {
        let mut text = Vec::new();
        match batch.and_then(|rows| write_json_lines(&rows, &mut text).map_err(|_| lossy.clone())) {
            Ok(()) => read_back::json_lines(Box::new(Cursor::new(text)), &old.schema, &new.schema)
                .map(|converted| converted.map_err(|_| lossy.clone()))
                .collect(),
            Err(error) => vec![Err(error)],
        }
    });
    let Segment { name, bytes, .. } = staging.write(batches, &new)?;
    Ok(Segment { name, bytes, ..segment.clone() })
}
