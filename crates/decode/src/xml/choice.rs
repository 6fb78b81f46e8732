//! Decides which elements are records.

use std::collections::BTreeSet;

use ahash::{AHashMap, AHashSet};
use skippr_error::{is_misspelling, suggest};

use super::cutter::{Supply, View};
use super::markup::{self, Markup, MarkupKind, Name, is_blank};
use super::names::{RecordNames, is_plural_of};
use super::survey::{Child, Survey};
use crate::input::{Guess, ReadError};
use crate::options::{Limits, ReadOptions};

/// An element counts as repeated if another of its name starts within this distance, or twice it.
pub(super) const LOOKAHEAD_BYTES: usize = 1 << 20;
/// Bounds what is remembered of a document's names.
const MAX_NAMES: usize = 10_000;
const MAX_WARNINGS: usize = 5;
const COMPARED_RECORDS: usize = 64;
/// How far below the root a `record_path` to suggest is looked for.
const PATH_LEVELS: usize = 6;

pub(super) enum Role {
    Record,
    Parent,
    Unwanted,
}

#[derive(Default)]
pub(super) struct Chooser {
    /// `record_path`
    path: Option<Vec<String>>,
    limits: Limits,
    may_quote_names: bool,
    is_event: bool,
    /// Where each name first stands among the root's children, up to `surveyed`.
    first_uses: AHashMap<Name, u64>,
    surveyed: u64,
    record_names: AHashSet<Name>,
    /// What the other files of the table have as their records, and what this one has.
    pub expected: RecordNames,
    pub found: RecordNames,
    /// Until it matches, the elements that `record_path` might have meant.
    other_paths: BTreeSet<String>,
    has_matched: bool,
    warned: BTreeSet<String>,
    pub guesses: Vec<Guess>,
}

impl Chooser {
    pub fn new(options: &ReadOptions, limits: Limits) -> Self {
        let path = options.record_path.as_deref().and_then(super::steps);
        let (may_quote_names, is_event) = (options.may_quote_input(), options.is_event);
        Self { path, limits, may_quote_names, is_event, ..Self::default() }
    }

    /// An element's name or path, for a message. Text such as `<jo@example.com>` reads as a name too.
    fn shown<'a>(&self, name: &'a str) -> &'a str {
        if self.may_quote_names { name } else { "…" }
    }

    pub fn has_path(&self) -> bool {
        self.path.is_some()
    }

    pub fn has_several_kinds(&self) -> bool {
        !self.has_path() && self.found.has_several_kinds_with(&self.expected)
    }

    /// Whether `record_path` has matched nothing in a document that holds other elements.
    pub fn has_missed(&self) -> bool {
        !self.has_matched && self.other_paths.len() > 1
    }

    pub fn finish(&mut self) {
        if let Some(path) =
            self.path.as_ref().filter(|_| self.has_missed()).map(|path| path.join("/"))
        {
            let is_quotable =
                |other: &&String| self.may_quote_names || is_misspelling(&path, other);
            let nearest = match self.other_paths.iter().filter(is_quotable).collect::<Vec<_>>() {
                others if others.is_empty() => "correct that path".into(),
                others => suggest(&path, others),
            };
            self.warn(format!(
                "has no element at record_path {path}, so it was not read; {nearest}"
            ));
        }
    }

    /// `None` if that needs more text.
    pub fn role(
        &mut self,
        view: View,
        around: &[Name],
        open: Markup,
    ) -> Result<Option<Role>, ReadError> {
        match around.first() {
            _ if self.has_path() => Ok(Some(self.by_path(around, open))),
            None if self.is_event => Ok(Some(Role::Record)),
            None => {
                let role = self.of_root(view, open)?;
                if matches!(role, Some(Role::Record)) {
                    self.found.add_kind(open.name);
                }
                if matches!(role, Some(Role::Parent)) && open.has_attributes(view.text) {
                    let name = String::from_utf8_lossy(open.name);
                    let name = self.shown(&name);
                    self.warn(format!("has attributes on its root, which are in no record (`record_path: {name}` makes the root one)"));
                }
                Ok(role)
            }
            Some(root) => Ok(self.of_child(view, root, open)),
        }
    }

    fn by_path(&mut self, around: &[Name], open: Markup) -> Role {
        let names = || around.iter().map(|name| &**name).chain([open.name]);
        let is_step = |(name, step): (&[u8], &String)| {
            name.strip_suffix(step.as_bytes())
                .is_some_and(|prefix| prefix.is_empty() || prefix.ends_with(b":"))
        };
        let path = self.path.as_deref().unwrap_or_default();
        if path.len() <= around.len() + 1 && names().rev().zip(path.iter().rev()).all(is_step) {
            self.has_matched = true;
            return Role::Record;
        }
        if !self.has_matched && self.other_paths.len() < MAX_NAMES {
            let last = names().skip((around.len() + 1).saturating_sub(path.len()));
            self.other_paths
                .insert(last.map(String::from_utf8_lossy).collect::<Vec<_>>().join("/"));
        }
        Role::Parent
    }

    fn of_root(&mut self, view: View, root: Markup) -> Result<Option<Role>, ReadError> {
        if root.kind == MarkupKind::Empty {
            return Ok(Some(if root.has_attributes(view.text) {
                Role::Record
            } else {
                Role::Parent
            }));
        }
        self.record_names.extend(self.expected.items_of(root.name).map(Name::from));
        let Some(survey) = self.survey_root(view, root)? else { return Ok(None) };
        let Some(end) = survey.end else {
            let is_too_early = survey.repeated().is_empty() && view.supply == Supply::Idle;
            self.note_children(root.name, &survey, view.base);
            return Ok((!is_too_early).then_some(Role::Parent));
        };
        let has_twin = match markup::next(view.text, end) {
            Ok(next) => {
                next.starts_element()
                    && next.name == root.name
                    && next.start < end + LOOKAHEAD_BYTES
            }
            Err(_) if view.through(end, LOOKAHEAD_BYTES).is_none() => return Ok(None),
            Err(_) => false,
        };
        if self.is_one_record(root, &survey, &view.text[..end], has_twin) {
            self.record_names.extend(has_twin.then(|| root.name.into()));
            return Ok(Some(Role::Record));
        }
        self.first_uses.clear();
        self.note_children(root.name, &survey, view.base);
        Ok(Some(Role::Parent))
    }

    /// Looks until the root ends or a child repeats.
    fn survey_root<'a>(
        &self,
        view: View<'a>,
        root: Markup,
    ) -> Result<Option<Survey<'a>>, ReadError> {
        let of = |text| Survey::of(text, root.end, root.name, self.limits.depth);
        // A short document needs no lookahead, which in a stream of many would be slow to come.
        let near = of(&view.text[..view.text.len().min(root.end + 2 * LOOKAHEAD_BYTES)]);
        if near.end.is_some() {
            return Ok(Some(near));
        }
        let Some(ahead) = view.through(root.end, 2 * LOOKAHEAD_BYTES) else { return Ok(None) };
        if !near.repeated().is_empty() {
            return Ok(Some(near));
        }
        let most = self.limits.record_bytes + 2 * LOOKAHEAD_BYTES;
        let Some(far) = view.through(root.end, most).map(of) else { return Ok(None) };
        if far.end.is_none() && far.repeated().is_empty() && far.text.len() == root.end + most {
            let path = near.path_to_repeats(ahead, PATH_LEVELS);
            return Err(ReadError::Refused {
                cause:
                    "no child of its root repeats, and as one record it is over limits.record_bytes"
                        .into(),
                fix: format!(
                    "name its records, as in `record_path: {}`",
                    path.as_deref().filter(|_| self.may_quote_names).unwrap_or("orders/order")
                ),
            });
        }
        Ok(Some(far))
    }

    /// For a root that ends where `text` does. `has_twin` if another of its name follows at once.
    fn is_one_record(
        &mut self,
        root: Markup,
        survey: &Survey,
        text: &[u8],
        has_twin: bool,
    ) -> bool {
        // A list stays one on a day when it has a single item, or none.
        let items = survey
            .children
            .iter()
            .filter(|child| child.has_parts && is_plural_of(root.name, child.open.name));
        self.record_names.extend(items.filter(|_| !has_twin).map(|child| child.open.name.into()));
        let is_list = !has_twin
            && self.expected.items_of(root.name).any(|item| is_plural_of(root.name, item))
            && survey.children.iter().all(|child| !child.has_parts);
        if is_list
            || survey.children.iter().any(|child| self.record_names.contains(child.open.name))
        {
            return false;
        }
        if self.record_names.contains(root.name) {
            return true;
        }
        let repeated = survey.repeated();
        let path =
            (repeated.is_empty() && !has_twin).then(|| survey.path_to_repeats(text, PATH_LEVELS));
        if let Some(path) = path.flatten() {
            let path = self.shown(&path);
            self.warn(format!(
                "is one record, since no child of its root repeats; `record_path: {path}` reads those elements as records"
            ));
        }
        match &survey.children[..] {
            [] => {
                let close = memchr::memrchr(b'<', text).unwrap_or(root.end);
                (has_twin && root.has_attributes(text)) || !is_blank(&text[root.end..close])
            }
            [only] if only.has_parts && !has_twin => {
                self.record_names.insert(only.open.name.into());
                false
            }
            // Plain values that repeat beside others, such as tags, are a list in one record.
            all => {
                repeated.len() < all.len()
                    && (has_twin || repeated.iter().all(|child| !child.has_parts))
            }
        }
    }

    fn of_child(&mut self, view: View, root: &[u8], child: Markup) -> Option<Role> {
        let is_surveyed = view.base + (child.start + LOOKAHEAD_BYTES) as u64 <= self.surveyed;
        if !self.record_names.contains(child.name) && !is_surveyed {
            let text = view.through(child.start, 2 * LOOKAHEAD_BYTES)?;
            let survey = Survey::of(text, child.start, root, self.limits.depth);
            self.note_children(root, &survey, view.base);
            if survey.end.is_none()
                && view.supply == Supply::Idle
                && !self.record_names.contains(child.name)
            {
                return None;
            }
        }
        if self.record_names.contains(child.name) {
            self.found.add_kind(child.name);
            if self.expected.items_of(root).any(|item| item == child.name) {
                self.found.add_list(root, child.name);
            }
            return Some(Role::Record);
        }
        let name = String::from_utf8_lossy(child.name);
        let name = self.shown(&name);
        self.warn(format!(
            "has a <{name}> that does not repeat, so it is no record and was not read (record_path overrides this)"
        ));
        Some(Role::Unwanted)
    }

    fn note_children(&mut self, root: &[u8], survey: &Survey, base: u64) {
        for &Child { open: Markup { name, start, .. }, has_parts } in &survey.children {
            let start = base + start as u64;
            if self.first_uses.get(name).is_some_and(|&first| first != start) {
                self.record_names.insert(name.into());
                self.found.add_kind(name);
                if has_parts {
                    self.found.add_list(root, name);
                }
            } else if self.first_uses.len() < MAX_NAMES {
                self.first_uses.insert(name.into(), start);
            }
        }
        self.admit_lone_kinds(survey);
        self.surveyed =
            base + survey.end.map_or(survey.text.len(), |end| end + LOOKAHEAD_BYTES) as u64;
    }

    /// One `<sell>` among many `<buy>` is a record too, if it has the fields that they have.
    fn admit_lone_kinds(&mut self, survey: &Survey) {
        let with_parts = survey.children.iter().filter(|child| child.has_parts);
        let (records, lone): (Vec<_>, Vec<_>) =
            with_parts.partition(|child| self.record_names.contains(child.open.name));
        if lone.is_empty() {
            return;
        }
        let known: BTreeSet<_> =
            records.iter().take(COMPARED_RECORDS).map(|record| survey.fields_of(record)).collect();
        for child in lone
            .iter()
            .take(COMPARED_RECORDS)
            .filter(|element| known.contains(&survey.fields_of(element)))
        {
            self.record_names.insert(child.open.name.into());
            self.found.add_kind(child.open.name);
        }
    }

    fn warn(&mut self, warning: String) {
        if self.warned.len() < MAX_WARNINGS && self.warned.insert(warning.clone()) {
            self.guesses.push(Guess { kind: "xml_records", warning });
        }
    }
}
