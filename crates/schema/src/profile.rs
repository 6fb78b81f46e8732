//! Everything that one load has shown about a field, in a size that does not grow with its rows.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use crate::amount::Currency;
use crate::locale::Reading;
use crate::shape::{Form, Origin, Shape};
use crate::spelling::{FileLayout, Precedent, Precedents, Spelling};
use crate::types::{Field, Key, Type};
use crate::votes::{ValueKind, Votes};
use crate::widen::Extent;

/// Cells such as `03/04/2031` in a file that does not show how to read them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Doubt {
    pub layout: FileLayout,
    pub spelling: Spelling,
    pub shape: Shape,
}

impl Doubt {
    fn spelling_by(self, precedents: &Precedents) -> Spelling {
        self.spelling.following(precedents.get(self.layout), self.layout)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// Where in the load the field first appears. Orders the columns.
    pub first_seen: u64,
    /// The field's place in the record in which it first appears, from 1.
    pub place: u32,
    /// How often the field appears, nulls included.
    pub count: u64,
    pub votes: Votes,
    pub shapes: BTreeSet<Shape>,
    /// Covers the whole numbers, decimals and times of typed columns, which have few shapes here.
    pub extent: Extent,
    /// Not among the shapes yet, since a later file of the load may settle them.
    pub doubts: BTreeSet<Doubt>,
    /// The least plain way in which a cell was read.
    pub reading: Reading,
    /// Only of a whole record: what the load's files have shown.
    pub shown: BTreeMap<FileLayout, Precedent>,
    pub objects: u64,
    pub arrays: u64,
    pub maps: u64,
    /// It was seen in XML, where an element that stands once may be an array of one.
    pub is_xml: bool,
    /// The fields of its objects. In boxes, since the map makes room for eleven at a time.
    pub members: BTreeMap<Key, Box<Profile>>,
    /// Pairs of members that give one name and stood in one object.
    pub clashes: BTreeSet<(Key, Key)>,
    /// Its objects have more keys than `members` lists.
    pub overflowed: bool,
    /// The elements of its arrays, and the values of its maps.
    pub items: Option<Box<Profile>>,
    pub map_keys: Option<Box<Profile>>,
}

impl Profile {
    pub(crate) fn has_values(&self) -> bool {
        !self.shapes.is_empty() || self.objects + self.arrays + self.maps > 0
    }

    pub(crate) fn clash(&self, a: &Key, b: &Key) -> bool {
        let has = |a: &Key, b: &Key| self.clashes.contains(&(a.clone(), b.clone()));
        !self.clashes.is_empty() && (has(a, b) || has(b, a))
    }

    /// The profile of the members with these spellings, taken as one field.
    pub(crate) fn member(&self, keys: &[Key]) -> Option<Cow<'_, Profile>> {
        let mut found = keys.iter().filter_map(|key| self.members.get(key).map(Box::as_ref));
        let mut merged = Cow::Borrowed(found.next()?);
        found.for_each(|other| merged.to_mut().merge(other));
        Some(merged)
    }

    /// Whether the source has this member's values as text: cells, or JSON strings.
    pub fn is_text_in_source(&self, field: &Field) -> bool {
        let is_text = |shape: &Shape| matches!(shape.origin, Origin::Cell | Origin::Quoted);
        self.member(&field.keys)
            .is_some_and(|nested| !nested.doubts.is_empty() || nested.shapes.iter().any(is_text))
    }

    /// The scalar type that a typed input states for the field, if it states just one.
    pub(crate) fn stated_type(&self) -> Option<Type> {
        let is_statement =
            |shape: &&Shape| shape.origin == Origin::Typed && shape.form == Form::NullWord;
        let mut types = self.shapes.iter().filter(is_statement).map(|shape| shape.tag.ty());
        types.next().filter(|_| types.next().is_none())
    }

    /// Notes a value, as its file spells it.
    pub fn add(&mut self, shape: Shape, spelling: Spelling) {
        self.reading = self.reading.max(spelling.reading(shape));
        self.shapes.insert(shape.read_as(spelling));
    }

    fn any_doubt(&self, test: &impl Fn(&Doubt) -> bool) -> bool {
        let mut inner = self.members.values().chain(&self.items);
        self.doubts.iter().any(test) || inner.any(|nested| nested.any_doubt(test))
    }

    /// Whether cells that were read by the `old` precedents are the same by the `new` ones.
    pub fn is_read_alike(&self, old: &Precedents, new: &Precedents) -> bool {
        let read = |doubt: &Doubt, by| doubt.shape.read_as(doubt.spelling_by(by));
        old == new || !self.any_doubt(&|doubt| read(doubt, old) != read(doubt, new))
    }

    pub(crate) fn without_doubts(&self, precedents: &Precedents) -> Cow<'_, Profile> {
        fn settle(profile: &mut Profile, precedents: &Precedents) {
            for doubt in std::mem::take(&mut profile.doubts) {
                profile.add(doubt.shape, doubt.spelling_by(precedents));
            }
            let inner = profile.members.values_mut().chain(&mut profile.items);
            inner.for_each(|nested| settle(nested, precedents));
        }
        let mut settled = Cow::Borrowed(self);
        if self.any_doubt(&|_| true) {
            settle(settled.to_mut(), precedents);
        }
        settled
    }

    /// Text in a column is a better reason for its type than any doubt.
    pub(crate) fn told_reading(&self) -> Reading {
        let has_text = self.shapes.iter().any(|shape| shape.form == Form::Text);
        if has_text && self.reading.doubt().is_some() { Reading::Plain } else { self.reading }
    }

    pub(crate) fn currencies(&self) -> BTreeSet<Currency> {
        self.shapes
            .iter()
            .map(|shape| shape.currency())
            .filter(|&currency| currency != Currency::NONE)
            .collect()
    }

    pub(crate) fn keep_currency(&mut self, currency: Currency) {
        self.shapes = self.shapes.iter().map(|shape| shape.in_currency(currency)).collect();
        self.items.iter_mut().for_each(|items| items.keep_currency(currency));
    }

    pub(crate) fn has_cells(&self) -> bool {
        self.shapes.iter().any(|shape| shape.origin == Origin::Cell)
    }

    /// Takes each plain XML element as one with attributes, whose text is a member.
    pub(crate) fn make_text_a_member(&mut self) {
        let text = Profile {
            first_seen: self.first_seen,
            count: self.count - self.objects,
            shapes: self.shapes.extract_if(.., |shape| shape.origin == Origin::Cell).collect(),
            reading: std::mem::take(&mut self.reading),
            ..Profile::default()
        };
        self.members.entry(Key::new(Key::XML_TEXT)).or_default().merge(&text);
    }

    /// The profile with each value that is no array taken as an array of one.
    pub(crate) fn all_arrays(&self) -> Profile {
        let mut items = Profile { arrays: 0, items: None, ..self.clone() };
        items.votes.remove(ValueKind::Array);
        self.items.iter().for_each(|profile| items.merge(profile));
        let Profile { first_seen, place, count, .. } = *self;
        let (votes, items) = (Votes::one(first_seen, ValueKind::Array), Some(Box::new(items)));
        Profile { first_seen, place, count, arrays: count, votes, items, ..Profile::default() }
    }

    /// Makes the votes of all its fields small, for a load that has thousands of fields.
    pub fn shrink(&mut self) {
        self.votes.join_runs();
        let inner = self.items.iter_mut().chain(&mut self.map_keys);
        self.members.values_mut().chain(inner).for_each(|nested| nested.shrink());
    }

    fn merge(&mut self, other: &Profile) {
        if self.count == 0 || other.first_seen < self.first_seen {
            (self.first_seen, self.place) = (other.first_seen, other.place);
        }
        self.count += other.count;
        self.objects += other.objects;
        self.arrays += other.arrays;
        self.maps += other.maps;
        self.is_xml |= other.is_xml;
        self.overflowed |= other.overflowed;
        self.reading = self.reading.max(other.reading);
        self.votes.merge(&other.votes);
        self.shapes.extend(&other.shapes);
        self.extent = self.extent.max(other.extent);
        self.clashes.extend(other.clashes.iter().cloned());
        for (key, member) in &other.members {
            self.members.entry(key.clone()).or_default().merge(member);
        }
        if let Some(items) = &other.items {
            self.items.get_or_insert_default().merge(items);
        }
        if let Some(keys) = &other.map_keys {
            self.map_keys.get_or_insert_default().merge(keys);
        }
    }
}
