//! What all listings of one resource share within a scan.

use std::collections::BTreeSet;
use std::time::Duration;

use skippr_connector::{ReadContext, ReadMode, WriteMode};
use skippr_error::Error;

use crate::client::Session;
use crate::resource::Resource;

/// A kill costs at most this much reading.
const COMMIT_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// The records that have not landed.
    News,
    /// All records, which take the place of those that have landed.
    Replacement,
    /// All records. No checkpoint is read or made.
    All,
    /// As `All`, but only the first page.
    Sample,
}

#[derive(Clone)]
pub(crate) struct Job<'a> {
    pub resource: &'a Resource,
    pub session: &'a Session,
    pub namespace: &'a str,
    pub purpose: Purpose,
    /// That of a merge.
    pub primary_key: Option<Vec<String>>,
    /// `None` outside a pipeline's scan.
    pub context: Option<&'a ReadContext>,
    pub accepted_changes: &'a [String],
}

impl<'a> Job<'a> {
    /// Reads for its own sake, and not for a table.
    pub fn apart(resource: &'a Resource, session: &'a Session, purpose: Purpose) -> Self {
        let namespace = resource.name.as_deref().unwrap_or("the source");
        Self {
            resource,
            session,
            namespace,
            purpose,
            primary_key: None,
            context: None,
            accepted_changes: &[],
        }
    }

    pub fn new(
        resource: &'a Resource,
        session: &'a Session,
        context: &'a ReadContext,
        accepted_changes: &'a [String],
    ) -> Self {
        let namespace = resource.name.as_ref().unwrap_or(&context.default_namespace);
        let mode = context.modes.of(namespace);
        let purpose = match context.mode {
            ReadMode::Sample => Purpose::Sample,
            ReadMode::Audit => Purpose::All,
            _ if context.reread.is_some() || mode == WriteMode::Replace => Purpose::Replacement,
            _ => Purpose::News,
        };
        let primary_key =
            if let WriteMode::Merge { primary_key, .. } = mode { Some(primary_key) } else { None };
        Self {
            resource,
            session,
            namespace,
            purpose,
            primary_key,
            context: Some(context),
            accepted_changes,
        }
    }

    pub fn merges(&self) -> bool {
        self.primary_key.is_some()
    }

    pub fn replaces(&self) -> bool {
        self.context.is_some_and(|context| context.modes.of(self.namespace) == WriteMode::Replace)
    }

    pub fn conceals(&self) -> bool {
        self.context.is_some_and(|context| context.conceals)
    }

    /// Whether the pipeline drops or hashes the field at `path`, or an object around it.
    pub fn is_private(&self, namespace: &str, path: &str) -> bool {
        let mut outer = path.match_indices('.').map(|(end, _)| &path[..end]).chain([path]);
        self.context
            .is_some_and(|context| outer.any(|path| (context.fate_of)(namespace, path).is_private))
    }

    /// The paths that the pipeline drops from its records.
    pub fn dropped_paths(&self) -> Vec<String> {
        let Some(context) = self.context else { return Vec::new() };
        let is_dropped = |path: &&String| (context.fate_of)(self.namespace, path).column.is_none();
        BTreeSet::from_iter(context.fields_not_in_schema.iter().filter(is_dropped).cloned())
            .into_iter()
            .collect()
    }

    /// Whether records that have waited so long, and are of this size, should be committed.
    pub fn is_commit_due(&self, waited: Duration, bytes: u64) -> bool {
        self.context.is_some_and(|it| {
            waited >= it.buffer_time.min(COMMIT_INTERVAL) || bytes >= it.commit_bytes
        })
    }

    /// The way on that reads all of it again.
    pub fn reload(&self) -> String {
        let pipeline = self.context.map_or("PIPELINE", |context| &context.pipeline_name);
        format!(
            "`skipprd reload -p {pipeline} --namespace {}`",
            skippr_error::shell_word(self.namespace)
        )
    }

    /// Says which resource an error is about. A child's URL holds values of its parent.
    pub fn explain(&self, url: &url::Url, error: Error) -> Error {
        let place = match self.conceals() && self.resource.parent.is_some() {
            true => url.origin().ascii_serialization(),
            false => self.session.client.secrets.shown(url),
        };
        let name =
            self.resource.name.as_ref().map(|name| format!("{name} from ")).unwrap_or_default();
        Error { what: format!("cannot read {name}{place}: {}", error.what), ..error }
    }
}
