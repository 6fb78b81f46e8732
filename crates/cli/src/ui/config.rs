//! The config as the page sees it. A mistake in it takes away no more of the page than it must.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use skippr_config::{Config, read_text};
use skippr_error::{Error, Result};
use skippr_project::{Overrides, Project, catalog};

pub struct PageConfig {
    /// The file to follow, if the config has one.
    file: Option<(PathBuf, Overrides)>,
    latest: Mutex<Edition>,
}

#[derive(Clone)]
pub(super) struct Edition {
    /// Rises with each change of the file.
    pub number: u64,
    text: Result<String>,
    /// From the latest text that made one.
    pub project: Arc<Project>,
    /// Why other commands would refuse the file.
    pub problem: Option<Error>,
}

impl PageConfig {
    /// A config that stays as it is.
    pub fn of(project: Project) -> Self {
        let edition =
            Edition { number: 0, text: Ok(String::new()), project: project.into(), problem: None };
        Self { file: None, latest: edition.into() }
    }

    /// Follows the file as it is edited.
    pub(crate) fn of_file(path: PathBuf, overrides: Overrides) -> Result<Self> {
        // A config in a pipe can be read only once, and one that is missing has its own advice.
        if !path.is_file() {
            return Project::open(&path, &overrides).map(Self::of);
        }
        let (text, file) = (read_text(&path), (path, overrides));
        let (project, problem) = open(&text, &file)?;
        Ok(Self { file: Some(file), latest: Edition { number: 0, text, project, problem }.into() })
    }

    pub(super) fn latest(&self) -> Edition {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(file) = &self.file
            && let text = read_text(&file.0)
            && text != latest.text
        {
            let (project, problem) =
                open(&text, file).unwrap_or_else(|error| (latest.project.clone(), Some(error)));
            *latest = Edition { number: latest.number + 1, text, project, problem };
        }
        latest.clone()
    }
}

fn open(
    text: &Result<String>,
    (path, overrides): &(PathBuf, Overrides),
) -> Result<(Arc<Project>, Option<Error>)> {
    let (text, catalog) = (text.clone()?, catalog());
    let project = Project::new(Config::parse_unchecked(&text, path, catalog)?, overrides)?;
    Ok((project.into(), Config::parse(&text, path, catalog).err()))
}
