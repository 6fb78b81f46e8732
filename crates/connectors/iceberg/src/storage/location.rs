//! What a location in a table's metadata points at.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use skippr_error::{Error, Result};

/// A location is no URL: `%`, `?` and `#` in it are part of a name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Location<'a> {
    Local(&'a Path),
    Object { bucket: &'a str, key: &'a str },
}

impl<'a> Location<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let (scheme, rest) = match text.split_once(':') {
            Some(parts) if !text.starts_with('/') => parts,
            _ => ("file", text),
        };
        match (&*scheme.to_ascii_lowercase(), rest.strip_prefix("//")) {
            ("s3" | "s3a" | "s3n", Some(rest)) => {
                let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
                return Ok(Self::Object { bucket, key });
            }
            ("file", after_slashes) => {
                let path = after_slashes.map_or(rest, |rest| rest.trim_start_matches("localhost"));
                if path.starts_with('/') {
                    return Ok(Self::Local(Path::new(path)));
                }
            }
            _ => {}
        }
        // The rest is left out, since what stands before a host may be a password.
        let found = match text.split_once("://") {
            Some((scheme, _)) => format!("its location starts with {scheme}://"),
            None => "its location is no absolute path".into(),
        };
        Err(Error::config("cannot reach the files of an Iceberg table")
            .cause(format!("{found}, and only local folders and s3:// can be reached"))
            .fix(
                "use a warehouse in a local folder, in S3, or in a store that speaks S3's protocol",
            ))
    }

    /// How a table's metadata is to spell an absolute path.
    pub fn of_path(path: &str) -> String {
        // Readers that take a `file:` location for a URL would cut it short at these.
        if path.contains(['?', '#']) { path.into() } else { format!("file://{path}") }
    }

    /// Whether both are one folder, whatever links lead to it.
    pub fn is_same_folder(self, other: Location) -> bool {
        let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
        match (self, other) {
            (Self::Local(one), Location::Local(other)) => {
                one == other || identity(one).is_some_and(|one| Some(one) == identity(other))
            }
            (Self::Object { bucket, key }, Location::Object { bucket: other, key: other_key }) => {
                bucket == other && key.trim_end_matches('/') == other_key.trim_end_matches('/')
            }
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_other_engines_are_understood() {
        for text in ["/a/b%20:c", "file:/a/b%20:c", "file:///a/b%20:c", "file://localhost/a/b%20:c"]
        {
            assert_eq!(Location::parse(text), Ok(Location::Local(Path::new("/a/b%20:c"))));
        }
        assert_eq!(
            Location::parse("s3a://b/k#?"),
            Ok(Location::Object { bucket: "b", key: "k#?" })
        );
        for text in ["gs://b/k", "abfss://c@a.dfs.core.windows.net/k", "file://host/a", "a/b", ""] {
            assert!(Location::parse(text).is_err(), "{text}");
        }
    }
}
