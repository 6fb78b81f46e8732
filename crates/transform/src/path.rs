//! Fields as a config names them: dotted, and compared by the name rule.

use std::sync::atomic::{AtomicBool, Ordering};

use skippr_schema::names::stem;

use skippr_columnar::print::write_string;

/// One key of a record.
pub(crate) struct Name {
    pub text: String,
    pub quoted: Vec<u8>,
    pub stem: String,
    /// Differs from the stem for a key with dots in it, which a path may spell as it is.
    dotted: String,
}

impl Name {
    pub fn new(text: &str) -> Self {
        let mut quoted = Vec::new();
        write_string(text.as_bytes(), &mut quoted);
        Self { text: text.into(), quoted, stem: stem(text), dotted: dotted(text) }
    }

    /// What is left of `path` after this key: nothing, or the path within its value.
    pub fn strip<'p>(&self, path: &'p str, is_flat: bool) -> Option<&'p str> {
        let (head, rest) = path.split_at_checked(self.stem.len())?;
        // Fields that flatten to one column are one field.
        let is_alike =
            |(step, byte): (u8, u8)| step == byte || (is_flat && step == b'.' && byte == b'_');
        (head == self.dotted || head.bytes().zip(self.stem.bytes()).all(is_alike)).then_some(())?;
        match rest {
            "" => Some(""),
            _ => rest.strip_prefix('.').or(rest.strip_prefix('_').filter(|_| is_flat)),
        }
    }
}

/// What `rename_fields` calls a field.
pub(crate) struct NewName {
    pub name: Name,
    /// In a flattened record it is the column's whole name.
    pub is_whole: bool,
}

pub(crate) fn dotted(text: &str) -> String {
    let steps = text.trim_start_matches("$.").split('.').filter(|step| !step.is_empty());
    steps.map(stem).collect::<Vec<_>>().join(".")
}

pub(crate) struct Path {
    /// The option that names it.
    pub option: &'static str,
    pub spelled: String,
    /// The ways in which it can be meant.
    pub readings: Vec<String>,
    /// It is to be dropped or hashed where it occurs, and need not occur.
    pub is_optional: bool,
    has_matched: AtomicBool,
}

impl Path {
    pub fn new(option: &'static str, spelled: &str) -> Self {
        let readings = vec![dotted(spelled)];
        let (spelled, has_matched) = (spelled.into(), AtomicBool::new(false));
        Self { option, spelled, readings, is_optional: false, has_matched }
    }

    pub fn conceals(&self) -> bool {
        matches!(self.option, "drop_fields" | "hash_fields")
    }

    /// Says that it has matched nothing.
    pub fn absence(&self) -> String {
        format!("{} names \"{}\", which no record has", self.option, self.spelled)
    }

    pub fn has_matched(&self) -> bool {
        self.has_matched.load(Ordering::Relaxed)
    }

    pub fn note_match(&self) {
        // Most calls only read, so the cores do not fight over the flag.
        if !self.has_matched() {
            self.has_matched.store(true, Ordering::Relaxed);
        }
    }

    /// Adds the reading in which `outer`, a field that it is or lies in, stands for `meant`.
    pub fn also_read(&mut self, outer: &str, meant: &str) {
        let other = |reading: &String| {
            let rest = reading
                .strip_prefix(outer)
                .filter(|rest| rest.is_empty() || rest.starts_with('.'))?;
            Some(format!("{meant}{rest}").trim_start_matches('.').to_owned())
                .filter(|path| !path.is_empty())
        };
        let others: Vec<String> = self.readings.iter().filter_map(other).collect();
        self.readings.extend(others);
    }

    /// Whether `inner` is this field, or lies within it.
    pub fn covers(&self, inner: &Path) -> bool {
        let within = |outer: &String, inner: &String| {
            inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        self.readings.iter().any(|outer| inner.readings.iter().any(|inner| within(outer, inner)))
    }
}
