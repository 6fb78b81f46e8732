//! The names of states: where each is kept, and what the sinks call it.

use std::path::PathBuf;

use skippr_engine::{PipelineStorage, StrayState};
use skippr_error::Result;
use skippr_schema::names::path_component;

use crate::stores::Storage;

pub(crate) const DEFAULT_WORKSPACE: &str = "default";

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct StateName {
    pub workspace: String,
    pub pipeline: String,
}

impl StateName {
    pub fn label(&self) -> String {
        match &*self.workspace {
            DEFAULT_WORKSPACE => self.pipeline.clone(),
            workspace => format!("{workspace}.{}", self.pipeline),
        }
    }

    /// Each name that has this label. There may be several, since a name may hold a dot.
    fn all_with_label(label: &str) -> impl Iterator<Item = Self> {
        let parts = label.match_indices('.').map(|(at, _)| (&label[..at], &label[at + 1..]));
        let name = |(workspace, pipeline): (&str, &str)| Self {
            workspace: workspace.into(),
            pipeline: pipeline.into(),
        };
        [(DEFAULT_WORKSPACE, label)].into_iter().chain(parts).map(name)
    }
}

/// Where a project keeps the states of all its workspaces.
#[derive(Clone)]
pub(crate) struct States {
    pub data_dir: PathBuf,
    /// A `DATA_DIR` may hold other things too, so only the usual folder is made private.
    pub is_usual_dir: bool,
    pub storage: Storage,
}

impl States {
    pub fn storage(&self, name: &StateName) -> Result<PipelineStorage> {
        let path =
            format!("{}/{}", path_component(&name.workspace), path_component(&name.pipeline));
        let workspace = self.data_dir.join(path_component(&name.workspace));
        let parents =
            self.is_usual_dir.then(|| self.data_dir.clone()).into_iter().chain([workspace]);
        Ok(self.storage.storage(self.data_dir.join(&path), &path)?.below(parents.collect()))
    }

    /// The places where a state with this label would be, but for those that are `configured`.
    /// `finder` is the pipeline that may have been renamed from one of them.
    pub fn strays(
        &self,
        label: &str,
        finder: &StateName,
        configured: &[StateName],
    ) -> Vec<StrayState> {
        let stray = |name: StateName| {
            let (old, new) = (shell_word(&name.pipeline), shell_word(&finder.pipeline));
            let mut rename_command = format!("skipprd rename -p {old} {new}");
            if name.workspace != finder.workspace {
                let (from, to) = (shell_word(&name.workspace), shell_word(&finder.workspace));
                rename_command += &format!(" --from-workspace {from} --workspace {to}");
            }
            Some(StrayState { storage: self.storage(&name).ok()?, rename_command })
        };
        let names = StateName::all_with_label(label);
        names.filter(|name| !configured.contains(name)).filter_map(stray).collect()
    }
}

/// A name comes from a sink, and goes into a command that someone may paste.
fn shell_word(name: &str) -> String {
    match name.chars().all(|letter| letter.is_alphanumeric() || "_-.".contains(letter)) {
        true => name.into(),
        false => format!("'{}'", name.replace('\'', r"'\''")),
    }
}
