//! Walks a document, and picks out its records.

use std::sync::Arc;

use memchr::memmem;

use super::choice::{Chooser, LOOKAHEAD_BYTES, Role};
use super::markup::{self, Markup, MarkupKind, Name, is_blank};
use super::{Entities, RecordNames, Records};
use crate::input::{Guess, ReadError};
use crate::options::{DEEPEST, Limits, ReadOptions};
use crate::reject::KEPT_START_BYTES;
use crate::typed::damaged;

/// What follows the text at hand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Supply {
    More,
    /// More, but not soon.
    Idle,
    Nothing,
}

#[derive(Default)]
pub(crate) struct Cutter {
    chooser: Chooser,
    limits: Limits,
    /// How far the walk has come in the input. The last chunk may have ended before it.
    at: u64,
    /// The elements around the walk.
    open: Vec<Name>,
    /// An element that is being passed over, and how many of its name are open.
    passing: Option<(Name, usize)>,
    /// What ends a piece of markup that is too long to hold.
    awaited: Option<&'static [u8]>,
    entities: Arc<Entities>,
}

/// The text at hand.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub text: &'a [u8],
    /// Where it starts in the input.
    pub base: u64,
    pub supply: Supply,
}

impl<'a> View<'a> {
    /// The text up to `length` past `start`, once it is all there or no more is in sight.
    pub fn through(self, start: usize, length: usize) -> Option<&'a [u8]> {
        self.text.get(..start + length).or((self.supply != Supply::More).then_some(self.text))
    }
}

impl Cutter {
    pub fn new(options: &ReadOptions, limits: Limits) -> Self {
        Self { chooser: Chooser::new(options, limits), limits, ..Self::default() }
    }

    /// The length of a chunk of about `wanted` bytes, and its records. It takes nothing that starts
    /// at `until` or later. A length of 0 asks for more text, or is the end.
    pub fn cut(
        &mut self,
        text: &[u8],
        base: u64,
        supply: Supply,
        wanted: usize,
        until: u64,
    ) -> Result<(usize, Records), ReadError> {
        let (view, mut records) = (View { text, base, supply }, Records::default());
        let until = usize::try_from(until.saturating_sub(base)).unwrap_or(usize::MAX);
        let mut at = (self.at - base) as usize;
        while at < until && !records.ends_oversized && (records.is_empty() || at < wanted) {
            match self.advance(view, at, until, &mut records)? {
                Some(next) if next > at => at = next,
                _ => break,
            }
        }
        self.at = base + at as u64;
        records.entities = self.entities.clone();
        records.are_named = self.chooser.has_several_kinds();
        // A chunk ends with a record, so that a document can gain more before its closing tag.
        let end = match records.spans.last() {
            Some(last) => last.end as usize,
            None if at >= until => until,
            None if supply == Supply::Nothing => self.finish(&text[at..]).map(|()| 0)?,
            None if at > LOOKAHEAD_BYTES => at,
            None => 0,
        };
        Ok((end, records))
    }

    pub fn expect(&mut self, names: &RecordNames) {
        self.chooser.expected.merge(names);
    }

    pub fn record_names(&self) -> RecordNames {
        self.chooser.found.clone()
    }

    pub fn has_missed(&self) -> bool {
        self.chooser.has_missed()
    }

    pub fn take_guesses(&mut self) -> Vec<Guess> {
        std::mem::take(&mut self.chooser.guesses)
    }

    fn finish(&mut self, rest: &[u8]) -> Result<(), ReadError> {
        if !self.open.is_empty()
            || self.passing.is_some()
            || self.awaited.is_some()
            || !is_blank(rest)
        {
            return Err(damaged("its XML ends before it is closed").into());
        }
        self.chooser.finish();
        Ok(())
    }

    /// Takes one step. `None` if that needs more text.
    fn advance(
        &mut self,
        view: View,
        at: usize,
        until: usize,
        records: &mut Records,
    ) -> Result<Option<usize>, ReadError> {
        let text = view.text;
        if self.awaited.is_some() || self.passing.is_some() {
            return Ok(Some(self.pass(text, at)));
        }
        let next = markup::next(text, at);
        let gap = &text[at..next.map_or_else(|stop| stop, |markup| markup.start)];
        let is_whole = next.is_ok()
            || view.supply == Supply::Nothing
            || text.len() - at > self.limits.record_bytes;
        if !is_whole {
            return Ok(None);
        }
        if !gap.is_empty() {
            // Text that belongs to no element may be what is left of a record.
            let start = at + gap.len() - gap.trim_ascii_start().len();
            if !is_blank(gap) && start < until && (!self.chooser.has_path() || self.open.is_empty())
            {
                records.spans.push(start as u32..(at + gap.trim_ascii_end().len()) as u32);
            }
            return Ok(Some(at + gap.len()));
        }
        let Ok(markup) = next else {
            let is_cut_off = text.len() - at <= self.limits.record_bytes;
            return if is_cut_off {
                Ok(None)
            } else {
                Ok(Some(self.pass_long_markup(text, at, records)))
            };
        };
        let is_stray = match markup.kind {
            MarkupKind::Open | MarkupKind::Empty => return self.element(view, markup, records),
            MarkupKind::Close => {
                let depth = self.open.iter().rposition(|name| **name == *markup.name);
                depth.inspect(|&depth| self.open.truncate(depth)).is_none()
            }
            // The records so far were written under the entities so far.
            MarkupKind::Doctype if !records.is_empty() => return Ok(None),
            MarkupKind::Doctype => {
                self.entities = Arc::new(Entities::declared_in(&text[markup.start..markup.end]));
                false
            }
            MarkupKind::CharacterData => !self.chooser.has_path(),
            MarkupKind::Remark => false,
        };
        records.spans.extend(is_stray.then_some(markup.start as u32..markup.end as u32));
        Ok(Some(markup.end))
    }

    fn element(
        &mut self,
        view: View,
        open: Markup,
        records: &mut Records,
    ) -> Result<Option<usize>, ReadError> {
        match self.chooser.role(view, &self.open, open)? {
            None => return Ok(None),
            Some(Role::Record) => return Ok(self.record(view, open, records)),
            Some(_) if open.kind == MarkupKind::Empty => {}
            Some(Role::Parent) if self.open.len() < DEEPEST => self.open.push(open.name.into()),
            Some(Role::Parent) => return Err(damaged("its elements nest without end").into()),
            Some(Role::Unwanted) => self.passing = Some((open.name.into(), 1)),
        }
        Ok(Some(open.end))
    }

    fn record(&mut self, view: View, open: Markup, records: &mut Records) -> Option<usize> {
        let most = view.text.get(..(open.start + self.limits.record_bytes).max(open.end));
        let parent = self.open.last().map_or(&[][..], |name| name);
        let is_all = most.is_some() || view.supply == Supply::Nothing;
        if let Some(end) =
            markup::element_end(most.unwrap_or(view.text), open, parent, self.limits.depth, is_all)
        {
            records.spans.push(open.start as u32..end as u32);
            return Some(end);
        }
        let most = most?;
        self.passing = Some((open.name.into(), 1));
        let at = self.pass(most, open.end);
        records.push_oversized(open.start, at);
        Some(at)
    }

    /// Passes over what is awaited and the rest of an unwanted element, as far as `text` goes.
    fn pass(&mut self, text: &[u8], mut at: usize) -> usize {
        if let Some(awaited) = self.awaited {
            let Some(found) = memmem::find(&text[at..], awaited) else {
                return at.max(text.len().saturating_sub(awaited.len()));
            };
            (at, self.awaited) = (at + found + awaited.len(), None);
        }
        while let Some((name, depth)) = &mut self.passing {
            match markup::next(text, at) {
                Ok(markup) => {
                    let is_own = |kind| usize::from(markup.kind == kind && *markup.name == **name);
                    (at, *depth) =
                        (markup.end, *depth + is_own(MarkupKind::Open) - is_own(MarkupKind::Close));
                    self.passing.take_if(|(_, depth)| *depth == 0);
                }
                Err(start) if text.len() - start > self.limits.record_bytes => {
                    self.awaited = Some(markup::terminator(&text[start..]));
                    return start + 1;
                }
                Err(start) => return start,
            }
        }
        at
    }

    /// Markup that is over the limit on its own, such as a tag with a huge attribute.
    fn pass_long_markup(&mut self, text: &[u8], start: usize, records: &mut Records) -> usize {
        self.awaited = Some(markup::terminator(&text[start..]));
        let at = self.pass(&text[..start + self.limits.record_bytes], start + 1);
        records.push_oversized(start, at);
        at
    }
}

impl Records {
    fn push_oversized(&mut self, start: usize, passed: usize) {
        self.spans.push(start as u32..passed.min(start + KEPT_START_BYTES) as u32);
        self.ends_oversized = true;
    }
}
