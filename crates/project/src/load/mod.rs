//! `load`: a pipeline that is made from two arguments, with a state that lasts only for its one run.

mod advice;
mod endpoint;
mod outputs;
mod plan;
mod request;
mod saving;
mod url;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;
use skippr_config::{Config, merge};
use skippr_connector::paths::{resolve, spell};
use skippr_connector::{ONE_OFF_LABEL, Source, Stop};
use skippr_engine::{Event, OneOffOptions, OneOffSummary, Pipeline, Preview, Reporter};
use skippr_error::{Context, Result};
use skippr_wal::WorkFolder;

use crate::project::{Overrides, Project};
use crate::registry::catalog;
use endpoint::{Destination, Folders};
use outputs::{RejectedFile, SingleFile};
use plan::Plan;
pub use request::{LoadMode, LoadRequest, load_options};
use saving::Saving;
pub use url::without_passwords;

/// How much of the input a preview reads, and of each table of a database.
const PREVIEW_BYTES: u64 = 64 << 20;
const PREVIEW_BYTES_OF_TABLE: u64 = 1 << 20;

pub struct Load {
    request: LoadRequest,
    plan: Plan,
    current_folder: PathBuf,
    pipeline: Pipeline,
    saving: Option<Saving>,
    /// Those that a saved pipeline needs.
    variables: Vec<String>,
    stop: Stop,
    /// Holds the pipeline's state.
    _work: WorkFolder,
}

#[derive(Serialize)]
pub struct LoadReport {
    pub ok: bool,
    pub destination: String,
    #[serde(flatten)]
    pub summary: OneOffSummary,
    pub rejected_file: Option<String>,
    /// The name under which it was saved.
    pub pipeline: Option<String>,
    /// What must be set before that pipeline syncs, since it holds a password.
    pub variables: Vec<String>,
    pub elapsed_ms: u64,
}

impl Load {
    /// Checks the request, and reaches neither end. The config and `overrides` count only if it is
    /// to be saved.
    pub fn new(
        request: LoadRequest,
        config: &Path,
        overrides: &Overrides,
        stop: &Stop,
    ) -> Result<Self> {
        let current = std::env::current_dir().context(|| "cannot find the current folder")?;
        let path = match request.save {
            Some(_) => resolve(&current, &config.to_string_lossy()),
            None => current.join("skippr.yml"),
        };
        let folders = Folders { project: path.parent().unwrap_or(&path).into(), current };
        let catalog = catalog();
        let mut plan = Plan::new(&request, &folders, catalog)?;
        let saving =
            request.save.as_deref().map(|name| Saving::prepare(name, &plan, config, overrides));
        let saving = saving.transpose()?;
        if plan.destination.is_none() {
            let bytes =
                if plan.source.is_database() { PREVIEW_BYTES_OF_TABLE } else { PREVIEW_BYTES };
            plan.settings.push((vec!["limits", "first_load_bytes"], bytes.into()));
            plan.settings.push((vec!["buffer_threshold_bytes"], bytes.into()));
        }

        let (edits, secrets) = plan.edits(&plan.table, request.save.as_deref().unwrap_or("load"));
        let mut variables = Vec::from_iter(secrets.keys().filter(|_| saving.is_some()).cloned());
        variables.sort();
        let text = merge("", &path, catalog, &edits).map_err(advice::of_error)?;
        let config = Config::parse(&text, &path, catalog)?.of_command(secrets);
        let temporary = std::env::temp_dir();
        let work = WorkFolder::new_in(&temporary)
            .context(|| format!("cannot write to {}", temporary.display()));
        let work =
            work.map_err(|error| error.fix("set TMPDIR to a folder with room for the rows"))?;
        let own_state = Overrides { data_dir: Some(work.path().into()), ..Overrides::default() };
        let project = Project::new(config, &own_state)?.stopped_by(stop);
        let mut pipeline = project.pipeline(&plan.table).map_err(advice::of_error)?;
        pipeline.label = saving.as_ref().map_or(ONE_OFF_LABEL.into(), Saving::label);
        pipeline.is_one_off = true;
        let (current_folder, stop) = (folders.current, stop.clone());
        Ok(Self { request, plan, current_folder, pipeline, saving, variables, stop, _work: work })
    }

    /// Of the input that names no table of its own.
    pub fn table(&self) -> &str {
        &self.plan.table
    }

    /// Takes the place of standard input.
    pub fn read_from(&mut self, source: Arc<dyn Source>) {
        self.pipeline.source = source;
    }

    pub fn preview(&self, rows: u64, reporter: &Reporter) -> Result<Preview> {
        skippr_engine::preview(&self.pipeline, rows, &advising(reporter), &self.stop)
            .map_err(advice::of_error)
    }

    pub fn run(&self, reporter: &Reporter) -> Result<LoadReport> {
        let (started, reporter) = (Instant::now(), &advising(reporter));
        let (request, pipeline) = (&self.request, &self.pipeline);
        let (file, beside) = match &self.plan.destination {
            Some(Destination::File(path, format)) => {
                let (name, may_replace) =
                    (request.destination.as_deref().unwrap_or_default(), request.mode.is_some());
                (Some(SingleFile { path, name, format: *format, may_replace }), Some(path))
            }
            _ => (None, self.plan.sink().and_then(|sink| sink.path.as_ref())),
        };
        file.iter().try_for_each(SingleFile::check)?;
        // In a folder of tables it would pass for one of them.
        let folder = beside
            .and_then(|path| path.parent())
            .filter(|folder| skippr_wal::disk::check_writable(folder).is_ok());
        let mut rejected = RejectedFile::new(folder.unwrap_or(&self.current_folder), self.table());
        let options = OneOffOptions {
            must_be_empty: request.mode.is_none(),
            fail_on_dead_letters: request.fail_on_dead_letters,
            stop: self.stop.clone(),
        };
        let loaded = skippr_engine::load_once(pipeline, &options, reporter, &mut || {
            rejected.write(pipeline, reporter)
        })
        .and_then(|summary| {
            file.iter().try_for_each(|file| file.write(pipeline, reporter)).map(|()| summary)
        });
        let rejected_file = rejected.path.map(|path| spell(&self.current_folder, &path));
        let summary = loaded.map_err(|error| {
            if let Some(path) = &rejected_file {
                reporter.emit(Event::Warning {
                    message: format!("the rejected records are in {path}"),
                });
            }
            advice::of_error(error)
        })?;
        self.saving.iter().try_for_each(|saving| saving.finish(pipeline))?;
        let of_sink = pipeline.sink.as_ref().map(|sink| sink.destination());
        Ok(LoadReport {
            ok: true,
            destination: of_sink.or(file.map(|file| file.name.into())).unwrap_or_default(),
            summary,
            rejected_file,
            pipeline: request.save.clone(),
            variables: self.variables.clone(),
            elapsed_ms: started.elapsed().as_millis() as u64,
        })
    }
}

fn advising<'a>(reporter: &'a Reporter) -> Reporter<'a> {
    Reporter::new(reporter.pipeline(), |_, event| {
        reporter.emit(match event {
            Event::Warning { message } => Event::Warning { message: advice::of_warning(message) },
            other => other.clone(),
        })
    })
}
