//! The error that every front shows: what failed, why, and what to do about it.

use std::borrow::Borrow;
use std::fmt;
use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What has to happen before the failed step can succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The machine or a service is in the way. The same step may succeed later.
    Retry,
    /// Someone else is using it. The step is worth waiting for.
    Busy,
    /// Another writer has changed what the step relied on, and nothing was committed. The step can
    /// be worked out again at once.
    Conflict,
    /// The config or the command must change.
    Config,
    /// The input must change.
    Data,
    /// The stored state is damaged, too new or in someone else's hands.
    State,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub kind: ErrorKind,
    pub what: String,
    pub cause: Option<String>,
    pub fix: Option<String>,
    /// Set if the cause may quote input: what can be said in its place.
    pub redacted_cause: Option<String>,
}

impl Error {
    pub fn new(kind: ErrorKind, what: impl Into<String>) -> Self {
        Self { kind, what: what.into(), cause: None, fix: None, redacted_cause: None }
    }

    pub fn config(what: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, what)
    }

    pub fn data(what: impl Into<String>) -> Self {
        Self::new(ErrorKind::Data, what)
    }

    pub fn state(what: impl Into<String>) -> Self {
        Self::new(ErrorKind::State, what)
    }

    pub fn conflict() -> Self {
        Self::new(ErrorKind::Conflict, "another worker has changed what this step relied on")
            .fix("run the command again")
    }

    pub fn is_conflict(&self) -> bool {
        self.kind == ErrorKind::Conflict
    }

    /// An operating system failure, with the fix that its kind calls for.
    pub fn io(what: impl Into<String>, cause: &io::Error) -> Self {
        use io::ErrorKind::*;
        if let Some(wrapped) = Self::within(cause) {
            return wrapped.clone();
        }
        let fix = match cause.kind() {
            StorageFull | QuotaExceeded => "free some disk space and run the command again",
            FileTooLarge => "raise the file size limit (ulimit -f) and run the command again",
            PermissionDenied => "give this user access to that path and run the command again",
            ReadOnlyFilesystem => "use a writable location and run the command again",
            NotADirectory | AlreadyExists => "move the file that stands where a folder is needed",
            NotFound => "check that the path exists",
            _ => "remove the cause and run the command again",
        };
        Self::new(ErrorKind::Retry, what).cause(cause).fix(fix)
    }

    /// One of ours that has come through `Read` or another interface of `std::io`.
    pub fn within(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }

    #[must_use]
    pub fn cause(mut self, cause: impl fmt::Display) -> Self {
        self.cause = Some(cause.to_string());
        self
    }

    /// Takes over another error's cause, and whether that may quote input.
    #[must_use]
    pub fn caused_by(self, other: Error) -> Self {
        let cause = other.cause.or(Some(other.what));
        Self { cause, redacted_cause: other.redacted_cause, ..self }
    }

    /// Marks the cause as one that may quote input, as a server's message about a value does.
    /// `class` says what kind of failure it is, such as `SQLSTATE 22P02`.
    #[must_use]
    pub fn quoting_input(mut self, class: impl fmt::Display) -> Self {
        self.redacted_cause =
            Some(format!("{class}; its message is left out, since it may quote a value"));
        self
    }

    /// The error as a pipeline that drops or hashes fields may show it.
    #[must_use]
    pub fn redacted(self) -> Self {
        Self { cause: self.redacted_cause.clone().or(self.cause), ..self }
    }

    #[must_use]
    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.fix = Some(fix.into());
        self
    }

    /// The failure and its cause on one line, for events and logs.
    pub fn summary(&self) -> String {
        match &self.cause {
            Some(cause) => format!("{}: {cause}", self.what),
            None => self.what.clone(),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.what)?;
        if let Some(cause) = &self.cause {
            write!(f, "\n  cause: {cause}")?;
        }
        if let Some(fix) = &self.fix {
            write!(f, "\n  fix:   {fix}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

/// Whether the machine or a service failed, and not the bytes that were being read.
pub fn is_outside_fault(error: &io::Error) -> bool {
    error.raw_os_error().is_some() || Error::within(error).is_some()
}

/// Says which step an I/O failure belongs to.
pub trait Context<T> {
    fn context<S: Into<String>>(self, what: impl FnOnce() -> S) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn context<S: Into<String>>(self, what: impl FnOnce() -> S) -> Result<T> {
        self.map_err(|cause| Error::io(what(), &cause))
    }
}

/// The fix for a name that is not among `known`: the nearest one, or else all of them.
pub fn suggest<S: AsRef<str>>(wrong: &str, known: impl IntoIterator<Item = S>) -> String {
    const LISTED: usize = 20;
    let known: Vec<S> = known.into_iter().collect();
    let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
    let wrong = wrong.to_lowercase();
    let likeness = |name: &str| strsim::jaro_winkler(&wrong, &name.to_lowercase());
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        None => "there is none to choose from yet".into(),
        Some(name) if likeness(name) > 0.82 => format!("did you mean \"{name}\"?"),
        Some(_) if known.len() > LISTED => format!("use one of: {}, …", known[..LISTED].join(", ")),
        Some(_) => format!("use one of: {}", known.join(", ")),
    }
}

/// The first few of `names`, for a message.
pub fn some_of<S: Borrow<str>>(names: &[S]) -> String {
    const SHOWN: usize = 3;
    let shown = names[..names.len().min(SHOWN)].join(", ");
    match names.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Whether the names differ by no more than a slip or two of the hand. Stricter than [`suggest`].
pub fn is_misspelling(wrong: &str, name: &str) -> bool {
    let slips = strsim::damerau_levenshtein(&wrong.to_lowercase(), &name.to_lowercase());
    slips <= 2 && slips * 3 <= wrong.chars().count()
}

/// How alike two names are, from 0 to 1.
pub fn likeness(one: &str, other: &str) -> f64 {
    strsim::sorensen_dice(one, other)
}

/// `text` as one word of a command that a fix suggests, so that it is safe to paste into a shell.
pub fn shell_word(text: &str) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || "_-./:=@+,".contains(letter);
    match !text.is_empty() && text.chars().all(is_plain) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn full_disk_comes_with_its_fix() {
        let error = Error::io("cannot write a", &io::ErrorKind::StorageFull.into());
        assert_eq!(
            error.to_string(),
            "cannot write a\n  cause: no storage space\n  fix:   free some disk space and run the command again"
        );
    }

    #[test]
    fn near_name_is_suggested_and_a_far_one_gets_the_list() {
        assert_eq!(suggest("pth", ["format", "path"]), "did you mean \"path\"?");
        assert_eq!(suggest("zzz", ["format", "path"]), "use one of: format, path");
    }
}
