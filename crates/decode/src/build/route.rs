//! Decides which column takes each cell.

use std::borrow::Cow;
use std::collections::BTreeMap;

use ahash::AHashSet;
use arrow_array::ArrayRef;
use arrow_buffer::NullBuffer;
use skippr_schema::{Currency, Field, Key, Origin, Shape, Type};

use super::{Builder, Items, Members};
use crate::cell::{Cell, Detail, Token};
use crate::reject::Reason;
use crate::shred::{NodeId, ROOT};

impl<'a> Builder<'a> {
    /// The cell that each of `parents` gives to `field`, one of `fields`.
    pub(super) fn gather(
        &mut self,
        field: &Field,
        fields: &[Field],
        members: &Members,
        parents: &[Cell],
    ) -> Cow<'a, [Cell]> {
        let aligned = |builder: &Self, key: &Key| {
            members.get(key).map(|sources| align(builder.cells_of(sources), parents))
        };
        let mut chosen: Option<Cow<[Cell]>> = None;
        for key in &field.keys {
            let Some(cells) = aligned(self, key) else { continue };
            let Some(chosen) = &mut chosen else {
                chosen = Some(cells);
                continue;
            };
            let has_overflow =
                fields.iter().any(|f| !f.displaced_by.is_empty() && f.keys[0] == *key);
            for (slot, cell) in chosen.to_mut().iter_mut().zip(cells.iter()) {
                if slot.token == Token::Absent {
                    *slot = *cell;
                } else if !cell.is_null() && !has_overflow {
                    self.refusals.push((cell.start, self.no_column(&key.text)));
                }
            }
        }
        let mut chosen = chosen.unwrap_or_default();
        if !field.displaced_by.is_empty() {
            let rivals: Vec<_> =
                field.displaced_by.iter().filter_map(|k| aligned(self, k)).collect();
            for (at, slot) in chosen.to_mut().iter_mut().enumerate() {
                if rivals.iter().all(|rival| rival[at].token == Token::Absent) {
                    *slot = Cell::ABSENT;
                }
            }
        }
        chosen
    }

    /// Takes the cells that do not fit `field` out of `cells`, and returns them per sibling.
    pub(super) fn divert(
        &mut self,
        field: &Field,
        fields: &[Field],
        cells: &mut Cow<[Cell]>,
        sources: &[NodeId],
    ) -> BTreeMap<usize, Vec<Cell>> {
        let mut diverted = BTreeMap::new();
        let misfits = self.misfits(&field.ty, field, cells, sources);
        if misfits.is_empty() {
            return diverted;
        }
        let is_sibling = |at: &usize| fields[*at].sibling_of.as_ref() == Some(&field.name);
        let siblings: Vec<usize> = (0..fields.len()).filter(is_sibling).collect();
        let (mut scratch, read) = (Vec::new(), self.reader(field, sources));
        for at in misfits {
            let cell = std::mem::replace(&mut cells.to_mut()[at], Cell::ABSENT);
            let shape = cell
                .shape(self.text, &mut scratch)
                .map(|shape| read(cell.obeying(shape, self.dates, self.text)));
            self.doubts
                .extend(shape.and_then(Shape::doubt).map(|doubt| (field.name.clone(), doubt)));
            let is_top = std::ptr::eq(fields, &self.columns.stored.fields[..]);
            if is_top && self.columns.unsplit.contains(&field.name) {
                let (field, ty) = (field.name.clone(), field.ty.to_string());
                self.refusals.push((cell.start, Reason::KeyType { field, ty }));
            } else if field.pinned {
                let currency = field.currency.as_ref().map(|sign| format!(" in {sign}"));
                let (field, ty) =
                    (field.name.clone(), format!("{}{}", field.ty, currency.unwrap_or_default()));
                self.refusals.push((cell.start, Reason::PinnedType { field, ty }));
            } else if let Some(sibling) = sibling_for(shape, field.repeats, &siblings, fields) {
                self.has_made_do |= shape
                    .is_none_or(|shape| shape.own_type().label() != fields[sibling].ty.label());
                let nulls = || vec![Cell::ABSENT; cells.len()];
                diverted.entry(sibling).or_insert_with(nulls)[at] = cell;
            } else {
                self.refusals.push((cell.start, self.no_column(&field.name)));
            }
        }
        diverted
    }

    /// Gives the shape that a cell of these nodes has in the column of `field`.
    fn reader(&self, field: &Field, sources: &[NodeId]) -> impl Fn(Shape) -> Shape + use<> {
        let (spelling, currency) =
            (self.spelling(sources), Currency::named(field.currency.as_deref()));
        move |shape| shape.read_as(spelling).in_currency(currency)
    }

    /// A record has no sibling to go to, so a top-level key without a column refuses it.
    pub(super) fn refuse_unknown_keys(&mut self, fields: &[Field]) {
        for id in self.unknown_members(fields, &[ROOT]) {
            let node = &self.nodes[id];
            for cell in node.cells.iter().filter(|cell| !cell.is_null()) {
                self.refusals.push((cell.start, self.no_column(&node.key.text)));
            }
        }
    }

    /// `arrays` are the top-level columns of `records`.
    pub(super) fn refuse_missing_keys(&mut self, arrays: &[ArrayRef], records: &[Cell]) {
        for name in &self.columns.required {
            let array = self.columns.arrow.index_of(name).ok().map(|index| &arrays[index]);
            let nulls = array.map_or_else(
                || Some(NullBuffer::new_null(records.len())),
                |array| array.logical_nulls(),
            );
            for (record, _) in
                records.iter().zip(nulls.iter().flatten()).filter(|(_, is_valid)| !is_valid)
            {
                self.refusals.push((record.start, Reason::NullKey { field: name.clone() }));
            }
        }
    }

    fn no_column(&self, field: &str) -> Reason {
        match self.contract {
            true => Reason::SchemaChange { field: field.into() },
            false => Reason::TooManyColumns(self.limits.columns),
        }
    }

    fn unknown_members(&self, fields: &[Field], sources: &[NodeId]) -> Vec<NodeId> {
        let known: AHashSet<&Key> = fields.iter().flat_map(|field| &field.keys).collect();
        let members = sources.iter().flat_map(|&source| &self.nodes[source].members);
        members.copied().filter(|&id| !known.contains(&self.nodes[id].key)).collect()
    }

    /// The indices of the cells that `ty`, the type of `field` or of its elements, cannot hold.
    pub(super) fn misfits(
        &self,
        ty: &Type,
        field: &Field,
        cells: &[Cell],
        sources: &[NodeId],
    ) -> Vec<usize> {
        let (container, strays) = match ty {
            Type::Json => return Vec::new(),
            Type::String if field.declared => return Vec::new(),
            Type::Struct(fields) => {
                let unknown = self.cells_of(&self.unknown_members(fields, sources));
                let values = unknown.iter().filter(|cell| !cell.is_null());
                (Token::Object, values.map(|cell| cell.start).collect())
            }
            Type::Array(element) if field.repeats && std::ptr::eq(ty, &field.ty) => {
                let items = self.elements(true, cells, sources);
                let owner =
                    |item| items.offsets.partition_point(|&start| start as usize <= item) - 1;
                let misfits = self.misfits(element, field, &items.cells, &items.sources);
                let mut owners: Vec<usize> = misfits.into_iter().map(owner).collect();
                owners.dedup();
                return owners;
            }
            Type::Array(element) => {
                (Token::Array, self.strays(element, field, self.elements(false, cells, sources)))
            }
            Type::Map(key, value) => {
                let mut strays = self.strays(key, field, self.map_keys(cells, sources));
                strays.extend(self.strays(value, field, self.elements(false, cells, sources)));
                strays.sort_unstable();
                (Token::Map, strays)
            }
            _ => (Token::Absent, Vec::new()),
        };
        let has_text = container == Token::Object && ty.fields().iter().any(Field::is_xml_text);
        let read = self.reader(field, sources);
        let holds = |shape: Shape| {
            (has_text && shape.origin == Origin::Cell) || read(shape).fits(ty, field.declared)
        };
        let all_fit = sources.iter().map(|&id| &self.nodes[id].summary).all(|seen| {
            seen.shapes.iter().all(|&shape| holds(shape))
                && (seen.objects == 0 || container == Token::Object)
                && (seen.arrays == 0 || container == Token::Array)
                && (seen.maps == 0 || container == Token::Map)
                && !seen.partial
        });
        if all_fit && strays.is_empty() {
            return Vec::new();
        }
        let mut scratch = Vec::new();
        let examines = ty.needs_examining() || field.declared;
        let mut fits = |cell: Cell| match cell.shape(self.text, &mut scratch) {
            Some(shape) => {
                let holds = |shape| holds(cell.obeying(shape, self.dates, self.text));
                holds(shape)
                    || (examines && cell.examined_shape(self.text, &mut scratch).is_some_and(holds))
            }
            None if cell.is_null() => true,
            None => {
                let stray = strays.get(strays.partition_point(|&start| start <= cell.start));
                cell.token == container
                    && cell.detail != Detail::Partial
                    && stray.is_none_or(|&start| start >= cell.end)
            }
        };
        (0..cells.len()).filter(|&at| !fits(cells[at])).collect()
    }

    /// Where the items stand that `ty` cannot hold.
    fn strays(&self, ty: &Type, field: &Field, items: Items) -> Vec<u32> {
        let misfits = self.misfits(ty, field, &items.cells, &items.sources);
        misfits.into_iter().map(|at| items.cells[at].start).collect()
    }
}

/// Lines `cells` up with the objects that contain them.
fn align<'a>(cells: Cow<'a, [Cell]>, parents: &[Cell]) -> Cow<'a, [Cell]> {
    let paired = |(parent, cell): (&Cell, &Cell)| parent.contains(cell.start);
    if cells.len() == parents.len() && parents.iter().zip(cells.iter()).all(paired) {
        return cells;
    }
    let mut waiting = cells.iter().peekable();
    let take = |parent: &Cell| {
        while waiting.next_if(|cell| cell.start < parent.start).is_some() {}
        waiting.next_if(|cell| parent.contains(cell.start)).copied().unwrap_or(Cell::ABSENT)
    };
    parents.iter().map(take).collect()
}

/// The sibling of a value's own type or else the `string` one; for a container, the `json` one.
fn sibling_for(
    shape: Option<Shape>,
    repeats: bool,
    siblings: &[usize],
    fields: &[Field],
) -> Option<usize> {
    let labelled =
        |ty: Type| siblings.iter().copied().find(|&at| fields[at].ty.label() == ty.label());
    let Some(shape) = shape else { return labelled(Type::Json) };
    let holder = |ty| labelled(ty).filter(|&at| shape.fits(&fields[at].ty, false));
    // An XML element that may repeat has only a sibling for arrays, even where it stands once.
    holder(shape.own_type())
        .or_else(|| holder(Type::String))
        .or_else(|| holder(Type::Json).filter(|_| repeats))
}
