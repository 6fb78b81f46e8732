//! Looks ahead at an element's children, to tell which of them repeat.

use std::collections::BTreeSet;

use super::markup::{self, Markup, MarkupKind};
use crate::options::DEEPEST;

#[derive(Default)]
pub(super) struct Survey<'a> {
    pub children: Vec<Child<'a>>,
    /// Where the parent ends, if it does in the text.
    pub end: Option<usize>,
    /// What was looked at.
    pub text: &'a [u8],
}

pub(super) struct Child<'a> {
    pub open: Markup<'a>,
    /// It has children or attributes, and is more than one value.
    pub has_parts: bool,
}

impl<'a> Survey<'a> {
    /// The children of `parent` that start in `text` from `at`.
    pub fn of(text: &'a [u8], mut at: usize, parent: &[u8], levels: usize) -> Self {
        let mut survey = Self { text, ..Self::default() };
        while let Ok(open) = markup::next(text, at) {
            at = open.end;
            if open.kind == MarkupKind::Close && open.name == parent {
                survey.end = Some(at);
                break;
            }
            if open.starts_element() {
                let end = markup::element_end(text, open, parent, levels, true);
                let inside = &text[..end.unwrap_or(text.len())];
                let inner = std::iter::successors(markup::next(inside, at).ok(), |last| {
                    markup::next(inside, last.end).ok()
                });
                let has_parts = open.has_attributes(text)
                    || inner.into_iter().any(|markup| markup.starts_element());
                survey.children.push(Child { open, has_parts });
                at = inside.len();
            }
        }
        survey
    }

    /// The children whose name another has too.
    pub fn repeated(&self) -> Vec<&Child<'a>> {
        let mut uses = ahash::AHashMap::new();
        self.children.iter().for_each(|child| *uses.entry(child.open.name).or_insert(0) += 1);
        self.children.iter().filter(|child| uses[child.open.name] > 1).collect()
    }

    /// The names of a child's attributes and of its own children.
    pub fn fields_of(&self, child: &Child) -> BTreeSet<&'a [u8]> {
        let Markup { kind, end, name, .. } = child.open;
        let inner = (kind == MarkupKind::Open).then(|| Survey::of(self.text, end, name, DEEPEST));
        let children =
            inner.into_iter().flat_map(|content| content.children).map(|child| child.open.name);
        child.open.attribute_names(self.text).chain(children).collect()
    }

    /// The path from here to the first elements with parts that repeat, at most `levels` down.
    pub fn path_to_repeats(&self, text: &[u8], levels: usize) -> Option<String> {
        let name = |child: &Child| String::from_utf8_lossy(child.open.name).into_owned();
        let below = |child: &Child| {
            let inner = Survey::of(text, child.open.end, child.open.name, DEEPEST);
            Some(format!(
                "{}/{}",
                name(child),
                inner.path_to_repeats(text, levels.checked_sub(1)?)?
            ))
        };
        let mut parents = self
            .children
            .iter()
            .filter(|child| child.has_parts && child.open.kind == MarkupKind::Open);
        self.repeated()
            .into_iter()
            .find(|child| child.has_parts)
            .map(name)
            .or_else(|| parents.find_map(below))
    }
}
