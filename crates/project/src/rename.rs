//! `rename`: a pipeline's entry in the config, its state, and its name in the sinks' ledgers.

use serde::{Deserialize, Serialize};
use skippr_config::{Edit, merge, save, text_at};
use skippr_engine::Rename;
use skippr_error::{Error, Result, suggest};

use crate::project::Project;
use crate::registry::catalog;
use crate::state_names::StateName;

#[derive(Deserialize)]
pub struct RenameRequest {
    pub old_name: String,
    pub new_name: String,
    /// By default, the project's own.
    pub from_workspace: Option<String>,
    /// False for a config that has no file yet.
    pub saves_config: bool,
}

#[derive(Serialize)]
pub struct Renamed {
    pub ok: bool,
    pub pipeline: String,
    pub former_name: String,
    /// The namespace that has an earlier name of the pipeline, and keeps it.
    pub kept_namespace: Option<String>,
    pub warnings: Vec<String>,
}

impl Project {
    /// The config may have either name. Running it again after a kill finishes the job.
    pub fn rename(&self, request: &RenameRequest) -> Result<Renamed> {
        let RenameRequest { old_name, new_name, from_workspace, saves_config } = request;
        let workspace = from_workspace.clone().unwrap_or_else(|| self.workspace.clone());
        let (old, new) =
            (StateName { workspace, pipeline: old_name.clone() }, self.state_name(new_name));
        let configured = self.configured_name(&old, &new)?;
        let (path, catalog) = (self.config.path(), catalog());
        let edit = Edit::Rename { old: old_name.clone(), new: new_name.clone() };
        let edits = Vec::from_iter((*saves_config && configured != new_name).then_some(edit));
        // Better to find a file that cannot be edited before the state has moved.
        if !edits.is_empty() {
            merge(&text_at(path)?, path, catalog, &edits)?;
        }

        let (old_storage, new_storage) = (self.states.storage(&old)?, self.states.storage(&new)?);
        let (old_state, old_label) = (old_storage.state()?, old.label());
        let has_state = !old_state.namespaces.is_empty()
            || old_state.has_progress()
            || old_state.successor.is_some();
        let is_entry_only = configured != new_name && old.workspace == new.workspace;
        let save_config = || if edits.is_empty() { Ok(()) } else { save(path, catalog, &edits) };
        if has_state || is_entry_only {
            let (old_label, old_storage, new_storage) = (&old_label, &old_storage, &new_storage);
            Rename {
                old_name,
                old_label,
                old_storage,
                new_workspace: &new.workspace,
                new_name,
                new_storage,
            }
            .run(save_config)?;
        } else if new_storage.state()?.ancestry.labels.last() != Some(&old_label) {
            return Err(Error::config(format!(
                "the workspace {} has no state of a pipeline \"{old_name}\"",
                old.workspace
            ))
            .fix(
                "check the name, --from-workspace, and the settings that say where state is kept",
            ));
        }

        let signed = self.pipeline(configured).and_then(|mut pipeline| {
            (pipeline.storage, pipeline.label) = (new_storage.clone(), new.label());
            Rename::sign_sinks(&pipeline)
        });
        let unsigned = |error: Error| {
            format!("{}; the next sync gives the sink the new name", error.summary())
        };
        let state = new_storage.state()?;
        let is_kept = |name: &String| name != new_name && state.namespaces.contains_key(name);
        Ok(Renamed {
            ok: true,
            pipeline: new_name.clone(),
            former_name: old_name.clone(),
            kept_namespace: state.ancestry.default_namespace.clone().filter(is_kept),
            warnings: signed.err().map(unsigned).into_iter().collect(),
        })
    }

    /// Which of the two names the config has for the pipeline.
    fn configured_name<'n>(&self, old: &'n StateName, new: &'n StateName) -> Result<&'n str> {
        let (file, known) = (self.config.path().display(), self.config.pipeline_names());
        let [has_old, has_new] = [old, new].map(|name| known.contains(&&*name.pipeline));
        if old == new || new.pipeline.trim().is_empty() {
            Err(Error::config("the new name is empty, or the same as the old")
                .fix("give another name, or name the earlier workspace with --from-workspace"))
        } else if has_old && has_new && old.workspace == new.workspace {
            Err(Error::config(format!("{file} has a pipeline \"{}\" already", new.pipeline))
                .fix("choose another name, or take one of the two entries out"))
        } else if has_new {
            Ok(&new.pipeline)
        } else if has_old {
            Ok(&old.pipeline)
        } else {
            Err(Error::config(format!("{file} has no pipeline \"{}\"", old.pipeline))
                .fix(suggest(&old.pipeline, known)))
        }
    }
}
