//! Everything that one load has shown about a field, in a size that does not grow with its rows.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use crate::locale::Reading;
use crate::shape::Shape;
use crate::types::Key;

/// How many of a field's first values decide which kind keeps its name.
pub const VOTERS: usize = 1000;

/// JSON's own kinds of value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Boolean,
    Number,
    String,
    Object,
    Array,
}

#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// Where in the load the field first appears. Orders the columns.
    pub first_seen: u64,
    /// The field's place in the record in which it first appears, from 1.
    pub place: u32,
    /// How often the field appears, nulls included.
    pub count: u64,
    /// The place in the load and the kind of the first [`VOTERS`] values that have a kind.
    pub votes: Vec<(u64, Kind)>,
    pub shapes: BTreeSet<Shape>,
    /// The shapes of the cells from files with `;` between them, where `,` is often the point.
    pub semicolon_cells: BTreeSet<Shape>,
    pub other_cells: BTreeSet<Shape>,
    pub objects: u64,
    pub arrays: u64,
    /// The fields of its objects.
    pub members: BTreeMap<Key, Profile>,
    /// Pairs of members that give one name and stood in one object.
    pub clashes: BTreeSet<(Key, Key)>,
    /// Its objects have more keys than `members` lists.
    pub overflowed: bool,
    /// The elements of its arrays.
    pub items: Option<Box<Profile>>,
}

impl Profile {
    pub(crate) fn has_values(&self) -> bool {
        !self.shapes.is_empty() || self.objects > 0 || self.arrays > 0
    }

    pub(crate) fn clash(&self, a: &Key, b: &Key) -> bool {
        let has = |a: &Key, b: &Key| self.clashes.contains(&(a.clone(), b.clone()));
        !self.clashes.is_empty() && (has(a, b) || has(b, a))
    }

    /// The profile of the members with these spellings, taken as one field.
    pub(crate) fn member(&self, keys: &[Key]) -> Option<Cow<'_, Profile>> {
        let mut found = keys.iter().filter_map(|key| self.members.get(key));
        let mut merged = Cow::Borrowed(found.next()?);
        found.for_each(|other| merged.to_mut().merge(other));
        Some(merged)
    }

    pub(crate) fn read_as(&mut self, reading: Reading) {
        self.shapes = self.shapes.iter().map(|shape| shape.read_as(reading)).collect();
    }

    /// The commonest kind among the first values, the earliest on a tie.
    pub(crate) fn leading_kind(&self) -> Option<Kind> {
        let mut tally = [0; 5];
        self.votes.iter().for_each(|&(_, kind)| tally[kind as usize] += 1);
        let most = tally.into_iter().max()?;
        self.votes.iter().map(|&(_, kind)| kind).find(|&kind| tally[kind as usize] == most)
    }

    fn merge(&mut self, other: &Profile) {
        if self.count == 0 || other.first_seen < self.first_seen {
            (self.first_seen, self.place) = (other.first_seen, other.place);
        }
        self.count += other.count;
        self.objects += other.objects;
        self.arrays += other.arrays;
        self.overflowed |= other.overflowed;
        self.semicolon_cells.extend(&other.semicolon_cells);
        self.other_cells.extend(&other.other_cells);
        self.votes.extend(&other.votes);
        self.votes.sort_unstable();
        self.votes.truncate(VOTERS);
        self.shapes.extend(&other.shapes);
        self.clashes.extend(other.clashes.iter().cloned());
        for (key, member) in &other.members {
            self.members.entry(key.clone()).or_default().merge(member);
        }
        if let Some(items) = &other.items {
            self.items.get_or_insert_default().merge(items);
        }
    }
}
