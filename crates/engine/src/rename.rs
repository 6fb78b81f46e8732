//! Moves a pipeline's state to a new name.

use std::fs;

use skippr_connector::LogView;
use skippr_error::{Context, Error, Result};
use skippr_wal::{Change, Log, State, random_id};

use crate::committer::Committer;
use crate::delivery::{half_renamed, sign_ledgers};
use crate::pipeline::Pipeline;
use crate::storage::PipelineStorage;

/// The move of one pipeline's state.
pub struct Rename<'a> {
    pub old_name: &'a str,
    pub old_label: &'a str,
    pub old_storage: &'a PipelineStorage,
    pub new_workspace: &'a str,
    pub new_name: &'a str,
    pub new_storage: &'a PipelineStorage,
}

impl Rename<'_> {
    /// Moves the state, and calls `save_config` once it is whole under the new name.
    ///
    /// The old state is retired first and cleared last. So at no moment can both names load, and
    /// after a kill at any step the same call finishes the job.
    pub fn run(&self, save_config: impl FnOnce() -> Result<()>) -> Result<()> {
        let successor = (self.new_workspace.to_owned(), self.new_name.to_owned());
        let old = Committer::claim(self.old_storage, self.old_name)?;
        let new = Committer::claim(self.new_storage, self.new_name)?;
        let mut state = old.state().clone();
        self.old_storage.require_segments(&state, self.old_name)?;
        let is_copied = match state.successor.take() {
            Some(other) if other != successor => return Err(half_renamed(self.old_name, &other)),
            retired => retired.is_some() && new.state().id == state.id,
        };
        if !is_copied {
            self.require_unused(&new.state())?;
            old.commit(vec![Change::Retire { successor }])?;
            for segment in state.queues().flat_map(|(_, queue)| &queue.segments) {
                let scratch = self.new_storage.scratch().file()?;
                new.with_log(|log| log.import_segment(segment, self.old_storage.store(), scratch))?;
            }
            state.ancestry.labels.push(self.old_label.into());
            if !state.namespaces.is_empty() {
                state.ancestry.default_namespace.get_or_insert_with(|| self.old_name.into());
            }
            new.commit(vec![Change::Become(Box::new(state))])?;
        }
        new.write_state_copy()?;
        save_config()?;

        let nothing = State { id: random_id()?, ..State::default() };
        old.commit(vec![Change::Become(Box::new(nothing))])?;
        old.tidy()?;
        old.with_log(Log::snapshot)?;
        old.write_state_copy()?;
        self.remove_old_folder()
    }

    /// Tells the sinks of `pipeline`, which has the new name, whose loads they hold.
    pub fn sign_sinks(pipeline: &Pipeline) -> Result<()> {
        sign_ledgers(pipeline, &pipeline.read_state()?)
    }

    fn require_unused(&self, state: &State) -> Result<()> {
        let name = self.new_name;
        if let Some(successor) = &state.successor {
            return Err(half_renamed(name, successor));
        }
        if !state.has_progress() && state.queues().all(|(_, queue)| queue.segments.is_empty()) {
            return Ok(());
        }
        Err(Error::config(format!("\"{name}\" has a state of its own"))
            .cause(format!("it has read input, as {} shows", self.new_storage.describe()))
            .fix(format!(
                "choose another name; or, with \"{name}\" in the config, give that state up with \
                 `skipprd reset -p {name}`"
            )))
    }

    /// It goes aside first, since half of a log would look damaged.
    fn remove_old_folder(&self) -> Result<()> {
        let folder = self.old_storage.folder();
        let remove = || {
            let parent = folder.parent().unwrap_or(folder);
            let aside = tempfile::Builder::new().prefix(".renamed").tempdir_in(parent)?;
            fs::rename(folder, aside.path().join("state")).and_then(|()| aside.close())
        };
        remove().context(|| format!("cannot remove {}", folder.display()))
    }
}
