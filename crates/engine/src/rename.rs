//! Moves a pipeline's state to a new name, and recognises a pipeline that was renamed without it.

use std::fs;

use skippr_error::{Context, Error, ErrorKind, Result};
use skippr_wal::{Change, Log, State, random_id};

use crate::deliver::sign_ledgers;
use crate::history::Loader;
use crate::home::Home;
use crate::pipeline::Pipeline;
use crate::source::{Feed, Kind, Visit};

/// A state that the config has no pipeline for.
pub struct StrayState {
    pub home: Home,
    /// The command that would make it the state of the pipeline that found it.
    pub rename_command: String,
}

/// The stray state that made `loader`'s loads, if it has read what `pipeline` is about to read.
pub(crate) fn former_self(pipeline: &Pipeline, loader: &Loader) -> Result<Option<StrayState>> {
    for stray in (pipeline.find_stray_states)(&loader.pipeline) {
        match stray.home.state() {
            Ok(state) if state.id == loader.state && has_same_source(pipeline, &state)? => {
                return Ok(Some(stray));
            }
            Err(error) if error.kind == ErrorKind::Retry && stray.home.is_remote() => {
                return Err(error);
            }
            // A state that this user cannot open is somebody else's.
            _ => {}
        }
    }
    Ok(None)
}

fn has_same_source(pipeline: &Pipeline, other: &State) -> Result<bool> {
    let source = &pipeline.source;
    if source.may_have_made(&other.checkpoints)? {
        return Ok(true);
    }
    if source.kind() != Kind::Files {
        let is_same_server = match &other.source {
            Some(described) => *described == source.describe(),
            // Either it reads files, or it is from before sources were noted and loads had tokens.
            None => other.tables().all(|(_, table)| table.sink.token.is_none()),
        };
        return Ok(is_same_server && other.namespaces.keys().any(|name| source.covers(name)));
    }
    let Feed::Objects(listing) = source.open(Visit::Peek)? else { return Ok(false) };
    Ok(listing.objects.iter().any(|object| other.checkpoints.contains_key(&object.key)))
}

/// Files are known by their checkpoints. A database or a topic needs a note.
pub(crate) fn note_source(pipeline: &Pipeline, log: &mut Log) -> Result<()> {
    let source = pipeline.source.describe();
    if matches!(pipeline.source.kind(), Kind::Database | Kind::Topic)
        && log.state().source.as_ref() != Some(&source)
    {
        log.commit(vec![Change::NoteSource { source }])?;
    }
    Ok(())
}

/// Rows that landed now would be missing from the state's copy under its new name.
pub(crate) fn refuse_retired(pipeline: &Pipeline, state: &State) -> Result<()> {
    state.successor.as_ref().map_or(Ok(()), |successor| Err(unfinished(&pipeline.name, successor)))
}

fn unfinished(name: &str, (workspace, successor): &(String, String)) -> Error {
    Error::state(format!("pipeline \"{name}\" is half renamed"))
        .cause(format!("its state is moving to \"{successor}\" in the workspace {workspace}"))
        .fix("run the same rename again, which finishes it")
}

/// The move of one pipeline's state.
pub struct Rename<'a> {
    pub old_name: &'a str,
    pub old_label: &'a str,
    pub old_home: &'a Home,
    pub new_workspace: &'a str,
    pub new_name: &'a str,
    pub new_home: &'a Home,
}

impl Rename<'_> {
    /// Moves the state, and calls `save_config` once it is whole under the new name.
    ///
    /// The old state is retired first and cleared last. So at no moment can both names load, and
    /// after a kill at any step the same call finishes the job.
    pub fn run(&self, save_config: impl FnOnce() -> Result<()>) -> Result<()> {
        let successor = (self.new_workspace.to_owned(), self.new_name.to_owned());
        let mut old = self.old_home.claim(self.old_name)?;
        let mut new = self.new_home.claim(self.new_name)?;
        self.old_home.require_segments(old.log.state(), self.old_name)?;
        let mut state = old.log.state().clone();
        let is_copied = match state.successor.take() {
            Some(other) if other != successor => return Err(unfinished(self.old_name, &other)),
            retired => retired.is_some() && new.log.state().id == state.id,
        };
        if !is_copied {
            self.require_unused(new.log.state())?;
            old.log.commit(vec![Change::Retire { successor }])?;
            for segment in state.tables().flat_map(|(_, table)| &table.segments) {
                new.log.import_segment(segment, old.log.store(), self.new_home.scratch_file()?)?;
            }
            state.ancestry.labels.push(self.old_label.into());
            if !state.namespaces.is_empty() {
                state.ancestry.default_namespace.get_or_insert_with(|| self.old_name.into());
            }
            new.log.commit(vec![Change::Become(Box::new(state))])?;
        }
        self.new_home.write_state_copy(new.log.state())?;
        save_config()?;

        let nothing = State { id: random_id()?, ..State::default() };
        old.log.commit(vec![Change::Become(Box::new(nothing))])?;
        self.old_home.tidy(&mut old.log)?;
        old.log.snapshot()?;
        self.old_home.write_state_copy(old.log.state())?;
        self.remove_old_folder()
    }

    /// Tells the sinks of `pipeline`, which has the new name, whose loads they hold.
    pub fn sign_sinks(pipeline: &Pipeline) -> Result<()> {
        sign_ledgers(pipeline, &pipeline.home.state()?)
    }

    fn require_unused(&self, state: &State) -> Result<()> {
        let name = self.new_name;
        if let Some(successor) = &state.successor {
            return Err(unfinished(name, successor));
        }
        if !state.has_progress() && state.tables().all(|(_, table)| table.segments.is_empty()) {
            return Ok(());
        }
        Err(Error::config(format!("\"{name}\" has a state of its own"))
            .cause(format!("it has read input, as {} shows", self.new_home.describe()))
            .fix(format!(
                "choose another name; or, with \"{name}\" in the config, give that state up with \
                 `skipprd reset -p {name}`"
            )))
    }

    /// It goes aside first, since half of a log would look damaged.
    fn remove_old_folder(&self) -> Result<()> {
        let folder = self.old_home.folder();
        let remove = || {
            let parent = folder.parent().unwrap_or(folder);
            let aside = tempfile::Builder::new().prefix(".renamed").tempdir_in(parent)?;
            fs::rename(folder, aside.path().join("state")).and_then(|()| aside.close())
        };
        remove().context(|| format!("cannot remove {}", folder.display()))
    }
}
