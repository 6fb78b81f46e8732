//! The source, from its config.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use skippr_connector::adapters::objects::{self, SheetChoice};
use skippr_connector::paths::resolve;
use skippr_connector::{
    Capabilities, Connect, ConnectorContext, LogView, ReadContext, Source, SourceReader, Splitting,
    Stop, WriteMode,
};
use skippr_decode::{Limits, ReadOptions, Unpacker};
use skippr_error::{Error, Result, suggest};
use skippr_wal::Checkpoints;

use crate::auth::Auth;
use crate::client::{Client, Session};
use crate::config::{OnRewrite, ResourceConfig, SourceConfig};
use crate::files::{self, Content};
use crate::job::{Job, Purpose};
use crate::listing::Output;
use crate::parents::Family;
use crate::progress::has_listings;
use crate::reader::ApiReader;
use crate::resource::{Resource, parse_url};
use crate::secrets::Secrets;
use crate::throttle::Throttle;

pub(crate) struct ApiSource {
    pub client: Arc<Client>,
    /// A parent comes before its children.
    pub resources: Vec<Resource>,
    pub accepted_changes: Vec<String>,
    pub sheets: SheetChoice,
    pub lands_repeats: bool,
    concurrency: usize,
    /// The config shows that each resource is a file.
    is_of_files: bool,
    read: ReadOptions,
    stop: Stop,
}

impl Connect<dyn Source> for SourceConfig {
    fn connect(self, place: &str, context: &ConnectorContext) -> Result<Arc<dyn Source>> {
        let source = ApiSource::new(self, context);
        Ok(Arc::new(
            source.map_err(|error| Error { what: format!("{place}: {}", error.what), ..error })?,
        ))
    }
}

impl ApiSource {
    fn new(config: SourceConfig, context: &ConnectorContext) -> Result<Self> {
        let (url, mut secrets) = (parse_url(&config.url)?, Secrets::default());
        context.variables.iter().for_each(|(name, value)| secrets.add_variable(name, value));
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
        let auth = match (config.auth, url.username(), url.password()) {
            (None, "", None) => Auth::None,
            (Some(auth), "", None) => Auth::new(auth, &context.folder, &mut secrets)?,
            (None, user, password) => {
                Auth::basic(&decoded(user), &decoded(password.unwrap_or_default()), &mut secrets)
            }
            _ => {
                return Err(
                    Error::config("`url` has a login, and `auth` is set too").fix("take one out")
                );
            }
        };
        let mut entries: Vec<_> =
            config.resources.into_iter().map(|(name, entry)| (Some(name), entry)).collect();
        entries.extend(entries.is_empty().then(|| (None, ResourceConfig::default())));
        let mut resources = Vec::new();
        for (name, mut entry) in entries {
            let within =
                name.as_ref().map(|name| format!("resources.{name}: ")).unwrap_or_default();
            if name.as_ref().is_some_and(|name| {
                name.is_empty() || !name.chars().all(|it| it.is_alphanumeric() || "_-".contains(it))
            }) {
                return Err(Error::config(format!("{within}its name is that of a table"))
                    .fix("use letters, digits, _ and -, and give the rest as `path`"));
            }
            entry.endpoint = entry.endpoint.or(config.endpoint.clone());
            let resource = Resource::new(name, entry, &config.url, &mut secrets);
            resources.push(
                resource
                    .map_err(|error| Error { what: format!("{within}{}", error.what), ..error })?,
            );
        }
        let resources = parents_first(resources)?;
        let throttle = Throttle::new(config.rate_limit.as_deref());
        let authorities = config.ca_cert.map(|path| resolve(&context.folder, &path));
        if let Some(path) = authorities.as_ref().filter(|path| !path.is_file()) {
            return Err(Error::config(format!("there is no file {}", path.display()))
                .fix("correct ca_cert"));
        }
        let client = Client {
            http: skippr_http::Client::new(authorities),
            origin: url.origin(),
            auth,
            secrets,
            throttle: throttle.ok_or_else(|| {
                Error::config("rate_limit is no rate of one request an hour or more")
                    .fix("write it like 10/s, 600/m or 5000/h")
            })?,
            retries: config.retries.unwrap_or(8),
            silence: Duration::from_secs(config.timeout_seconds.unwrap_or(60)),
            has_had_reply: false.into(),
            has_had_links: false.into(),
        };
        let is_parent = |resource: &Resource| {
            resources.iter().any(|other| other.parent.is_some() && other.parent == resource.name)
        };
        Ok(Self {
            client: Arc::new(client),
            accepted_changes: config.accept_changes,
            sheets: SheetChoice::new(&config.sheets).map_err(|cause| {
                Error::config("`sheets` has a pattern that is not valid")
                    .cause(cause)
                    .fix("write names, with * for any text")
            })?,
            lands_repeats: config.on_rewrite == Some(OnRewrite::Append),
            concurrency: config.concurrency.unwrap_or(4),
            is_of_files: resources
                .iter()
                .all(|resource| resource.is_file(&config.read) && !is_parent(resource)),
            resources,
            read: config.read,
            stop: context.stop.clone(),
        })
    }

    pub fn family(&self) -> Family<'_> {
        Family { resources: &self.resources, concurrency: self.concurrency }
    }

    /// Outside a scan.
    fn session(&self) -> Session {
        let unpacker = Unpacker {
            options: self.read.clone(),
            limits: Limits::default(),
            scratch: std::env::temp_dir(),
        };
        let mut session = Session::new(self.client.clone(), self.stop.clone(), unpacker);
        session.is_peek = true;
        session
    }

    fn look_at(&self, resource: &Resource, session: &Session) -> Result<String> {
        let job = Job::apart(resource, session, Purpose::Sample);
        let place = files::key(&job)?;
        let first = match resource
            .may_be_file()
            .then(|| files::fetch(&job, &self.sheets, &Checkpoints::new()))
            .transpose()?
        {
            Some(Content::Files(_)) => return Ok(format!("a file at {place}")),
            Some(Content::Pages(reply)) => Some(reply),
            None => None,
        };
        let mut count = 0;
        self.family().read(&job, &mut Checkpoints::new(), first, &mut |output| {
            if let Output::Lines(lines) = output {
                count += memchr::memchr_iter(b'\n', &lines).count();
            }
            Ok(())
        })?;
        let plural = if count == 1 { "" } else { "s" };
        Ok(match (&resource.name, &resource.parent) {
            (Some(name), Some(parent)) => {
                format!("{count} record{plural} of {name} for the first of {parent}")
            }
            _ => format!("{count} record{plural} on the first page of {place}"),
        })
    }
}

fn parents_first(mut waiting: Vec<Resource>) -> Result<Vec<Resource>> {
    let names: Vec<_> = waiting.iter().filter_map(|resource| resource.name.clone()).collect();
    let mut sorted = Vec::<Resource>::new();
    while let Some(first) = waiting.first() {
        let is_ready = |resource: &Resource| {
            resource.parent.is_none() || sorted.iter().any(|it| it.name == resource.parent)
        };
        let Some(ready) = waiting.iter().position(is_ready) else {
            let unknown =
                waiting.iter().filter_map(|it| it.parent.as_ref()).find(|it| !names.contains(it));
            return Err(match unknown {
                Some(parent) => Error::config(format!("the parent \"{parent}\" is no resource"))
                    .fix(suggest(parent, &names)),
                None => Error::config(format!(
                    "the parents of \"{}\" go round in a loop",
                    first.name.as_deref().unwrap_or_default()
                ))
                .fix("take a `parent` out"),
            });
        };
        sorted.push(waiting.remove(ready));
    }
    Ok(sorted)
}

impl Source for ApiSource {
    fn describe(&self) -> String {
        self.client.secrets.shown(&self.resources[0].base)
    }

    fn read_options(&self) -> &ReadOptions {
        &self.read
    }

    fn capabilities(&self) -> Capabilities {
        // Each resource is one worker's, and its records land in their order.
        Capabilities {
            splitting: Splitting::KeepsOrder,
            has_named_inputs: self.is_of_files,
            ..objects::CAPABILITIES
        }
    }

    fn check(&self) -> Result<String> {
        self.look_at(&self.resources[0], &self.session())
    }

    fn check_each(&self, _: &dyn Fn(&str) -> WriteMode) -> Vec<Result<String>> {
        let session = self.session();
        self.resources.iter().map(|resource| self.look_at(resource, &session)).collect()
    }

    fn open(
        self: Arc<Self>,
        context: &ReadContext,
        log: &dyn LogView,
    ) -> Result<Box<dyn SourceReader>> {
        Ok(Box::new(ApiReader::start(self, context, log)?))
    }

    fn covers(&self, namespace: &str) -> bool {
        self.resources.iter().any(|resource| {
            let Some(name) = &resource.name else { return true };
            // The sheets of a workbook may be tables of their own.
            let may_have_sheets =
                resource.may_be_file() && !resource.has_had_pages.load(Ordering::Relaxed);
            namespace == name || (may_have_sheets && namespace.starts_with(&format!("{name}_")))
        })
    }

    fn recall(&self, checkpoints: &Checkpoints) -> Result<()> {
        for resource in &self.resources {
            let has_had_pages =
                resource.name.as_ref().is_some_and(|name| has_listings(name, checkpoints));
            resource.has_had_pages.store(has_had_pages, Ordering::Relaxed);
        }
        Ok(())
    }

    fn may_have_made(&self, checkpoints: &Checkpoints) -> Result<bool> {
        let session = self.session();
        let key = |resource| files::key(&Job::apart(resource, &session, Purpose::Sample));
        Ok(self.resources.iter().flat_map(key).any(|key| checkpoints.contains_key(&key)))
    }
}
