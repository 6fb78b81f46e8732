//! Which part of a source is read again.

use globset::{GlobBuilder, GlobMatcher};
use skippr_error::{Error, Result};

#[derive(Clone)]
pub enum ReloadScope {
    Namespace(String),
    Inputs(GlobMatcher),
}

impl ReloadScope {
    /// Takes exactly one of the two.
    pub fn new(namespace: Option<&str>, glob: Option<&str>) -> Result<Self> {
        match (namespace, glob) {
            (Some(name), None) => Ok(Self::Namespace(name.into())),
            (None, Some(glob)) => Self::inputs(glob),
            _ => Err(Error::config("reload needs either a namespace or an input")
                .fix("give one of the two")),
        }
    }

    fn inputs(glob: &str) -> Result<Self> {
        let built = GlobBuilder::new(glob.trim_start_matches("./").trim_end_matches('/'))
            .literal_separator(true)
            .build();
        built.map(|glob| Self::Inputs(glob.compile_matcher())).map_err(|error| {
            Error::config("--input is not a valid glob")
                .cause(error)
                .fix("close each [ and {, or put a backslash before it")
        })
    }

    pub(super) fn is_namespace(&self) -> bool {
        matches!(self, Self::Namespace(_))
    }

    /// A glob may leave out the folders that a name starts with. One that matches a folder or an
    /// archive matches all that is in it.
    pub(super) fn covers(&self, input: &str, namespace: &str) -> bool {
        match self {
            Self::Namespace(name) => name == namespace,
            Self::Inputs(glob) => {
                let slashes = || input.match_indices('/').map(|(at, _)| at);
                let ends = || slashes().chain([input.len()]);
                [0].into_iter().chain(slashes().map(|at| at + 1)).any(|start| {
                    let mut parts = ends().filter(|&end| end > start).map(|end| &input[start..end]);
                    parts.any(|part| {
                        glob.is_match(part) || glob.is_match(part.trim_end_matches('!'))
                    })
                })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn glob_matches_whole_steps_of_a_name() {
        let covers = |glob, input| ReloadScope::inputs(glob).unwrap().covers(input, "");
        for glob in ["a.csv", "in/2026/a.csv", "./in/*/a.csv", "*.csv", "2026/", "**/a.*"] {
            assert!(covers(glob, "in/2026/a.csv"), "{glob}");
        }
        for glob in ["csv", "in/*.csv", "26/a.csv", "a.cs"] {
            assert!(!covers(glob, "in/2026/a.csv"), "{glob}");
        }
        assert!(
            covers("x.zip", "s3://b/x.zip!/a.csv") && covers("s3://b/*.zip", "s3://b/x.zip!/a.csv")
        );
    }
}
