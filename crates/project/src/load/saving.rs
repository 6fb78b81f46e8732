//! `load --save`: the entries in the config, and the state under the pipeline's name.

use std::path::Path;

use skippr_config::{Config, Edit, Role, merge, save, text_at};
use skippr_engine::{Pipeline, Rename};
use skippr_error::{Error, Result};

use super::plan::{OPENING_VARIABLE, Plan};
use crate::project::{Overrides, Project};
use crate::registry::catalog;

pub(super) struct Saving {
    pub name: String,
    /// As it will be.
    project: Project,
    edits: Vec<Edit>,
}

impl Saving {
    /// Fails before anything is loaded if the pipeline could not be saved.
    pub fn prepare(name: &str, plan: &Plan, path: &Path, overrides: &Overrides) -> Result<Self> {
        let (catalog, text) = (catalog(), text_at(path)?);
        let present = Config::parse(&text, path, catalog)?;
        let sections = ["pipelines".into(), Role::DataSource.section(), Role::DataSink.section()];
        if let Some(section) =
            sections.iter().find(|section| present.names_in(section).contains(&name))
        {
            return Err(Error::config(format!("{} has {section}.{name} already", path.display()))
                .fix(
                    "choose another name for --save; a saved pipeline goes on with `skipprd sync`",
                ));
        }
        let (edits, variables) = plan.edits(name, name);
        if variables.contains_key(OPENING_VARIABLE) {
            return Err(Error::config(
                "an argument has ${, which a config would take for a variable",
            )
            .fix("write it without that, or leave --save out"));
        }
        let config = Config::parse(&merge(&text, path, catalog, &edits)?, path, catalog)?;
        overrides.refuse_clustered("load")?;
        let project = Project::new(config, overrides)?;
        let storage = project.storage(name)?;
        if storage.state()?.has_progress() {
            return Err(Error::config(format!(
                "an earlier pipeline \"{name}\" has left its state"
            ))
            .cause(format!("it is in {}", storage.describe()))
            .fix("choose another name for --save, or delete that state"));
        }
        Ok(Self { name: name.into(), project, edits })
    }

    /// The name under which the sink must know the load.
    pub fn label(&self) -> String {
        self.project.state_name(&self.name).label()
    }

    /// Makes the state of `loaded` that of the new pipeline.
    pub fn finish(&self, loaded: &Pipeline) -> Result<()> {
        let (name, path) = (&*self.name, self.project.config.path());
        Rename {
            old_name: &loaded.name,
            old_label: &loaded.label,
            old_storage: &loaded.storage,
            new_workspace: &self.project.workspace,
            new_name: name,
            new_storage: &self.project.storage(name)?,
        }
        .run(|| save(path, catalog(), &self.edits))
        .map_err(|error| Error {
            what: format!("the rows are loaded, but the pipeline was not saved: {}", error.what),
            ..error
        })
    }
}
