//! Reads a resource for each record of its parent, a few at a time.

use std::collections::{HashMap, VecDeque};
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{Scope, ScopedJoinHandle};

use serde_json::Value;
use skippr_connector::STACK_BYTES;
use skippr_error::{Context, Error, ErrorKind, Result, suggest};
use skippr_wal::Checkpoints;
use xxhash_rust::xxh3::xxh3_64;

use crate::config::text_of;
use crate::job::{Job, Purpose};
use crate::json::{Json, chained, find};
use crate::listing::{self, Outcome, Outlet, Output};
use crate::progress::Saved;
use crate::reply::Reply;
use crate::resource::Resource;

const MAX_PARENTS: usize = 1_000_000;
const SAMPLED_PARENTS: usize = 20;
/// After so many in a row, the cause is hardly in single parents. An outage has cost many retries.
const MAX_REFUSALS: usize = 100;
const MAX_OUTAGES: usize = 3;
/// How many pages a listing may read before its turn.
const PAGES_AHEAD: usize = 8;

/// A resource with no parent has one listing, for the default.
#[derive(Default)]
pub(crate) struct Parent {
    /// The fields that the child needs, by their paths.
    pub values: Vec<(String, Value)>,
    /// The hash of those, and that of all its fields. Both are part of the state format.
    pub id: u64,
    pub hash: u64,
}

impl Parent {
    /// The name of each column that the child's records get, with that member as JSON.
    pub fn columns(&self, job: &Job) -> Vec<(String, String)> {
        let column = |(path, value): &(String, Value)| {
            let name = column_name(job.resource, path);
            (name.clone(), format!("{}:{value}", Value::from(name)))
        };
        self.values.iter().map(column).collect()
    }
}

fn column_name(child: &Resource, path: &str) -> String {
    format!("{}_{}", child.parent.as_deref().unwrap_or_default(), path.replace('.', "_"))
}

/// The resources of a source.
pub(crate) struct Family<'a> {
    pub resources: &'a [Resource],
    pub concurrency: usize,
}

type Running<'s> = (Receiver<Output>, ScopedJoinHandle<'s, Result<Outcome>>);

impl Family<'_> {
    /// Gives `outlet` one listing after the other. `saved` has the resource's checkpoints, and is
    /// left with those of parents that have gone.
    pub fn read(
        &self,
        job: &Job,
        saved: &mut Checkpoints,
        mut first: Option<Reply>,
        outlet: &mut Outlet,
    ) -> Result<()> {
        let (mut parents, has_been_read) = (self.parents_of(job)?, !saved.is_empty());
        parents.sort_by_cached_key(|parent| Saved::turn(job.namespace, parent.id, saved));
        let (mut failures, mut gone, mut refusals, mut outages) = (Vec::new(), Vec::new(), 0, 0);
        std::thread::scope(|scope| {
            let (mut waiting, mut running) = (parents.iter(), VecDeque::new());
            while refusals < MAX_REFUSALS
                && outages < MAX_OUTAGES
                && !job.session.stop.is_requested()
            {
                for parent in waiting.by_ref().take(self.concurrency - running.len()) {
                    let saved = Saved::take(job.namespace, parent.id, saved);
                    running.push_back(start(scope, job, parent, saved, first.take())?);
                }
                let Some((outputs, thread)) = running.pop_front() else { break };
                let mut is_covered = true;
                for output in outputs {
                    is_covered = matches!(output, Output::Checkpoints { .. });
                    outlet(output)?;
                }
                match thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
                    Ok(Outcome::Read) => (refusals, outages) = (0, 0),
                    Ok(Outcome::Gone(error)) => gone.push(error),
                    // One parent that cannot be read must not keep the others out for ever.
                    Err(error) if is_covered && job.purpose == Purpose::News => {
                        *(if error.kind == ErrorKind::Retry {
                            &mut outages
                        } else {
                            &mut refusals
                        }) += 1;
                        failures.push(error);
                    }
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        })?;
        if job.session.stop.is_requested() {
            return Err(Error::new(ErrorKind::Retry, "the run was stopped"));
        }
        let more = failures.len().saturating_sub(1);
        if let Some(mut error) = failures.into_iter().next() {
            if more > 0 {
                error.what += &format!(" (and {more} more of its URLs have failed)");
            }
            if job.resource.parent.is_some() && error.what.contains(": HTTP ") {
                error.fix = error.fix.map(|fix| {
                    fix + "; if that status means no children, list it in skip_statuses"
                });
            }
            return Err(error);
        }
        match gone.first() {
            Some(error)
                if gone.len() == parents.len()
                    && (!has_been_read || gone.len() >= SAMPLED_PARENTS) =>
            {
                return Err(error.clone());
            }
            Some(_) => job.session.warn(format!(
                "{} was not found for {} of its {} parents, which may have been deleted",
                job.namespace,
                gone.len(),
                parents.len()
            )),
            None => {}
        }
        Ok(())
    }

    /// All of them, whatever their cursor, since a child may change while its parent does not.
    fn parents_of(&self, child: &Job) -> Result<Vec<Parent>> {
        let is_parent =
            |other: &&Resource| other.name.is_some() && other.name == child.resource.parent;
        let Some(resource) = self.resources.iter().find(is_parent) else {
            return Ok(vec![Parent::default()]);
        };
        let purpose = if child.purpose == Purpose::Sample { Purpose::Sample } else { Purpose::All };
        let job = Job { context: child.context, ..Job::apart(resource, child.session, purpose) };
        refuse_exposing(child, job.namespace)?;
        let mut found = Found::default();
        let mut take = |output| match output {
            Output::Lines(lines) => lines
                .split(|byte| *byte == b'\n')
                .filter(|line| !line.is_empty())
                .try_for_each(|line| found.add(line, child)),
            Output::Checkpoints { .. } => Ok(()),
        };
        self.read(&job, &mut Checkpoints::new(), None, &mut take)?;
        if let Some((path, names)) = found.lacking.filter(|_| !found.has_fields) {
            let what = format!(
                "{} needs \"{path}\", which no record of {} has",
                child.namespace, job.namespace
            );
            return Err(Error::config(what).fix(suggest(&path, names)));
        }
        found.parents.truncate(if purpose == Purpose::Sample {
            SAMPLED_PARENTS
        } else {
            MAX_PARENTS
        });
        Ok(found.parents)
    }
}

fn start<'s>(
    scope: &'s Scope<'s, '_>,
    job: &'s Job,
    parent: &'s Parent,
    saved: Saved,
    first: Option<Reply>,
) -> Result<Running<'s>> {
    let (sender, outputs) = sync_channel(PAGES_AHEAD);
    let read = move || {
        let mut send =
            |output| sender.send(output).map_err(|_| Error::state("the run has stopped"));
        listing::read(job, parent, saved, first, &mut send)
    };
    let thread = std::thread::Builder::new().name("listing".into()).stack_size(STACK_BYTES);
    Ok((outputs, thread.spawn_scoped(scope, read).context(|| "cannot start a thread")?))
}

/// A field that is dropped or hashed in the parent must not land as it is in the child.
fn refuse_exposing(child: &Job, parent: &str) -> Result<()> {
    for path in &child.resource.parent_fields {
        let column = column_name(child.resource, path);
        if child.is_private(parent, path) && !child.is_private(child.namespace, &column) {
            return Err(Error::config(format!(
                "\"{path}\" of {parent} is dropped or hashed, and would land in {} as \"{column}\"",
                child.namespace
            ))
            .fix(format!("list {column} in drop_fields or hash_fields too")));
        }
    }
    Ok(())
}

#[derive(Default)]
struct Found {
    parents: Vec<Parent>,
    /// By their ids.
    places: HashMap<u64, usize>,
    /// Some record has all the fields, be they null.
    has_fields: bool,
    /// A field that a record lacks, with those that it has.
    lacking: Option<(String, Vec<String>)>,
}

impl Found {
    /// A record that lacks a field, or has no value for it, has no children.
    fn add(&mut self, line: &[u8], child: &Job) -> Result<()> {
        let (members, mut values) = (Json::trusted(line).members(), Vec::new());
        for path in &child.resource.parent_fields {
            let Some(field) = find(&members, path) else {
                self.lacking.get_or_insert_with(|| {
                    (path.clone(), members.iter().map(|(name, _)| name.to_string()).collect())
                });
                return Ok(());
            };
            if field.is_list() || field.is_object() {
                return Err(Error::config(format!(
                    "{} needs \"{path}\" of its parent, which is a list or an object",
                    child.namespace
                ))
                .fix(format!("name a value within it, as in {{{path}.id}}")));
            }
            values.push((path.clone(), field.to_value()));
        }
        self.has_fields = true;
        if values.iter().any(|(_, value)| value.is_null() || value == "") {
            return Ok(());
        }
        let id =
            values.iter().map(|(_, value)| xxh3_64(text_of(value).as_bytes())).fold(0, chained);
        let place = *self.places.entry(id).or_insert(self.parents.len());
        if place == self.parents.len() {
            self.parents.push(Parent { values, id, hash: 0 });
        }
        self.parents[place].hash =
            self.parents[place].hash.wrapping_add(Json::trusted(line).hash());
        match self.parents.len() > MAX_PARENTS {
            true => Err(Error::config(format!(
                "{} has over {MAX_PARENTS} parents",
                child.namespace
            ))
            .fix("narrow the parent with `params`, or read an endpoint that lists all children")),
            false => Ok(()),
        }
    }
}
