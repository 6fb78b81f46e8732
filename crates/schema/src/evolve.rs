//! From the saved schema and what a load has shown to the schema that the load is written with.
//!
//! A first load is no special case: a column is open until rows are committed with it, and an open
//! column takes its type from every value of the load.

use std::borrow::Cow;
use std::collections::HashSet;

use crate::amount::Currency;
use crate::columns::{assign_keys, unlisted};
use crate::data_keys::are_data;
use crate::infer::{has_mixed_kinds, missing_siblings, scalar_type};
use crate::names::{claim, normalize};
use crate::profile::Profile;
use crate::shape::Shape;
use crate::spelling::Precedents;
use crate::types::{Field, Schema, Type, join_path};
use crate::votes::ValueKind;
use crate::widen::{Extent, Widening};
use crate::xml::unify_xml;

/// Deeper values are kept as `json`, since few Parquet readers and warehouses nest further.
pub const MAX_TYPE_DEPTH: usize = 32;

/// A type that the config fixes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pin {
    /// As the config spells it.
    pub field: String,
    pub ty: Type,
    path: String,
}

impl Pin {
    pub fn new(field: &str, ty: Type) -> Self {
        let path = field.split('.').map(normalize).collect::<Vec<_>>().join(".");
        Self { field: field.into(), ty, path }
    }

    /// A pin names a column by its dotted path, or a top-level one by its source spelling.
    pub fn names(&self, path: &str, field: &Field) -> bool {
        let spelled = path == field.name && field.keys.iter().any(|key| key.text == self.field);
        field.sibling_of.is_none() && (self.path == path || spelled)
    }
}

impl Schema {
    /// The schema with the pinned type for each field that has had rows under another.
    #[must_use]
    pub fn pinned(mut self, pins: &[Pin]) -> Self {
        fn walk(fields: &mut [Field], parent: &str, pins: &[Pin]) {
            for field in fields {
                let path = join_path(parent, &field.name);
                let pin = pins.iter().find(|pin| pin.names(&path, field));
                if let Some(pin) = pin.filter(|pin| field.loaded && pin.ty != field.ty) {
                    (field.ty, field.extent) = (pin.ty.clone(), None);
                    (field.declared, field.pinned) = (true, true);
                }
                field.ty.fields_mut().into_iter().for_each(|inner| walk(inner, &path, pins));
            }
        }
        walk(&mut self.fields, "", pins);
        self
    }
}

#[derive(Clone, Debug)]
pub struct Rules {
    pub pins: Vec<Pin>,
    /// Once settled, the schema gains nothing.
    pub contract: bool,
    /// A type that `discover` saved stays, if it holds every value: someone may have reviewed it.
    pub keep_discovered: bool,
    /// A first load drops what `discover` saved and it does not have, as a new transform calls for.
    pub forgets_unseen: bool,
    /// Whether delimited cells may be anything but text.
    pub infer_cell_types: bool,
    /// Top-level columns that rows are matched or ordered by. They get no sibling.
    pub unsplit: Vec<String>,
    /// Top-level columns that the sink already has as text. Unless they have a type, they get that one.
    pub text_columns: Vec<String>,
    /// Every sink has timestamps that count nanoseconds, so a column may widen to them.
    pub has_nanoseconds: bool,
    /// The source is a database, whose declared types the columns follow.
    pub follows_source_types: bool,
    pub max_columns: usize,
}

pub fn evolve(saved: &Schema, seen: &Profile, rules: &Rules) -> Schema {
    let frozen = rules.contract && saved.is_settled();
    let evolution =
        Evolution { rules, frozen, forgets: rules.forgets_unseen && !saved.is_settled() };
    let mut precedents = Precedents::of(saved);
    seen.shown.iter().for_each(|(&layout, &shown)| precedents.add(layout, shown));
    let seen = &*seen.without_doubts(&precedents);
    let fields = evolution.fields(&saved.fields, seen, "", 1, !frozen);
    let mut schema = Schema { fields, precedents, last_id: saved.last_id };
    let surplus = schema.width().saturating_sub(rules.max_columns);
    if surplus > 0 {
        drop_latest_columns(&mut schema, seen, surplus);
    }
    schema
}

struct Evolution<'a> {
    rules: &'a Rules,
    frozen: bool,
    forgets: bool,
}

impl Evolution<'_> {
    fn fields(
        &self,
        saved: &[Field],
        seen: &Profile,
        parent: &str,
        depth: usize,
        may_add: bool,
    ) -> Vec<Field> {
        // An open sibling is only a forecast, which this load replaces.
        let is_seen = |field: &Field| field.keys.iter().any(|key| seen.members.contains_key(key));
        let keep = |field: &&Field| {
            let is_forecast = field.sibling_of.is_some() || (self.forgets && !is_seen(field));
            !is_forecast || !field.is_open() || has_fixed_fields(&field.ty)
        };
        let mut fields: Vec<Field> = saved.iter().filter(keep).cloned().collect();
        assign_keys(&mut fields, seen, may_add);
        let mut taken: HashSet<String> = fields.iter().map(|field| field.name.clone()).collect();
        let kept_siblings: Vec<&Field> =
            saved.iter().filter(|field| field.sibling_of.is_some() && keep(field)).collect();

        let mut new_siblings = Vec::new();
        for field in &mut fields {
            let path = join_path(parent, &field.name);
            let pin = self.rules.pins.iter().find(|pin| pin.names(&path, field));
            if field.is_open() && self.rules.text_columns.contains(&path) {
                (field.ty, field.declared) = (Type::String, true);
            }
            let mut values = seen.member(&field.keys);
            if let Some(values) = &mut values {
                unify_xml(field, pin.map(|pin| &pin.ty), values);
                self.note_spelling(field, pin.is_some(), values);
            }
            field.pinned = pin.is_some();
            if let Some(pin) = pin {
                (field.ty, field.declared, field.extent) = (pin.ty.clone(), true, None);
                continue;
            }
            let Some(values) = values else { continue };
            self.set_type(field, &values, &path, depth);
            field.currency.take_if(|_| field.ty == Type::String);
            if self.frozen || self.rules.unsplit.contains(&path) {
                continue;
            }
            let siblings =
                kept_siblings.iter().filter(|s| s.sibling_of.as_ref() == Some(&field.name));
            for ty in siblings_to_add(field, &values, &siblings.map(|s| &s.ty).collect::<Vec<_>>())
            {
                let name = claim(&format!("{}_{}", field.name, ty.label()), &mut taken);
                let sibling_of = Some(field.name.clone());
                let currency = field.currency.clone().filter(|_| ty.is_number());
                new_siblings.push(Field { sibling_of, currency, ..Field::new(name, ty) });
            }
        }
        fields.extend(new_siblings);
        fields
    }

    /// Like a type, a currency is settled by the first rows. A chosen type takes the first that comes.
    fn note_spelling(&self, field: &mut Field, is_pinned: bool, seen: &mut Cow<Profile>) {
        let cells = seen.items.as_deref().filter(|_| field.repeats).unwrap_or(seen);
        let (is_chosen, currencies) = (is_pinned || field.declared, cells.currencies());
        if !field.loaded && cells.has_cells() && (self.rules.infer_cell_types || is_chosen) {
            field.reading = cells.told_reading();
        }
        if !field.loaded || (is_chosen && field.currency.is_none()) {
            let only = currencies.first().filter(|_| currencies.len() == 1);
            field.currency = only.and_then(|currency| currency.sign()).map(Into::into);
        }
        if !currencies.is_empty() {
            seen.to_mut().keep_currency(Currency::named(field.currency.as_deref()));
        }
    }

    fn set_type(&self, field: &mut Field, seen: &Profile, path: &str, depth: usize) {
        let widening = Widening {
            landed: if field.loaded { field.extent } else { Some(Extent::default()) },
            is_declared: field.declared,
            has_nanoseconds: self.rules.has_nanoseconds,
        };
        let stated = seen.stated_type().filter(|_| self.rules.follows_source_types && depth == 1);
        let ty = if field.is_open() && !self.frozen && !has_fixed_fields(&field.ty) {
            self.type_of_open(field, seen, path, depth)
        } else {
            let stated = stated.as_ref().filter(|_| !field.declared && !self.frozen);
            let followed = stated.map(|stated| widening.follow(&field.ty, stated, seen));
            // Without an extent, the values that have landed are known only by their old type.
            let landed = widening.remembered(&field.ty, &field.ty, &Profile::default());
            let widening = Some(Widening { landed, ..widening }).filter(|_| !self.frozen);
            self.grow(followed.as_ref().unwrap_or(&field.ty), widening, seen, path, depth)
        };
        field.extent = widening.remembered(&field.ty, &ty, seen);
        (field.ty, field.source_type) = (ty, stated.or(field.source_type.take()));
    }

    fn type_of_open(&self, field: &Field, seen: &Profile, path: &str, depth: usize) -> Type {
        if !seen.has_values() {
            return field.ty.clone();
        }
        if self.rules.keep_discovered && field.ty != Type::Null {
            let grown = self.grow(&field.ty, None, seen, path, depth);
            if holds_all(&grown, seen, false) {
                return grown;
            }
        }
        self.infer(seen, path, depth)
    }

    /// The type that these values call for, given a free choice.
    fn infer(&self, seen: &Profile, path: &str, depth: usize) -> Type {
        match seen.votes.winner() {
            None if !seen.has_values() => Type::Null,
            None if !self.rules.infer_cell_types && seen.has_cells() => Type::String,
            Some(ValueKind::Object | ValueKind::Array | ValueKind::Map)
                if depth >= MAX_TYPE_DEPTH =>
            {
                Type::Json
            }
            Some(ValueKind::Object) if seen.members.is_empty() || has_data_keys(&[], seen) => {
                Type::Json
            }
            Some(ValueKind::Object) => Type::Struct(self.fields(&[], seen, path, depth + 1, true)),
            Some(kind @ (ValueKind::Array | ValueKind::Map)) => {
                let inner = |nested: &Option<Box<Profile>>| {
                    Box::new(
                        nested
                            .as_ref()
                            .map_or(Type::Null, |profile| self.infer(profile, path, depth + 1)),
                    )
                };
                match kind {
                    _ if seen
                        .items
                        .iter()
                        .chain(&seen.map_keys)
                        .any(|nested| has_mixed_kinds(nested)) =>
                    {
                        Type::Json
                    }
                    ValueKind::Array => Type::Array(inner(&seen.items)),
                    _ if seen.map_keys.is_none() => Type::Json,
                    _ => Type::Map(inner(&seen.map_keys), inner(&seen.items)),
                }
            }
            kind => scalar_type(seen, kind),
        }
    }

    /// `ty` with the additions that these values call for. What it already says stays, unless
    /// `widening` finds a wider scalar type.
    fn grow(
        &self,
        ty: &Type,
        widening: Option<Widening>,
        seen: &Profile,
        path: &str,
        depth: usize,
    ) -> Type {
        match (ty, seen.items.as_deref()) {
            (Type::Null, _) if !self.frozen => self.infer(seen, path, depth),
            (Type::Struct(fields), _) => {
                let may_add = !self.frozen && !has_data_keys(fields, seen);
                Type::Struct(self.fields(fields, seen, path, depth + 1, may_add))
            }
            (Type::Array(element), Some(items)) => {
                Type::Array(Box::new(self.grow(element, widening, items, path, depth + 1)))
            }
            (Type::Map(key, value), Some(items)) => {
                // A column's extent is that of its map's values, and says nothing of the keys.
                let of_keys = widening.map(|widening| Widening { landed: None, ..widening });
                let wider = of_keys
                    .zip(seen.map_keys.as_deref())
                    .map(|(of_keys, keys)| of_keys.widen(key, keys));
                let value = self.grow(value, widening, items, path, depth + 1);
                Type::Map(wider.map_or_else(|| key.clone(), Box::new), Box::new(value))
            }
            _ => widening.map_or_else(|| ty.clone(), |widening| widening.widen(ty, seen)),
        }
    }
}

pub(crate) fn has_fixed_fields(ty: &Type) -> bool {
    ty.fields().iter().any(|field| !field.is_open() || has_fixed_fields(&field.ty))
}

fn has_data_keys(fields: &[Field], seen: &Profile) -> bool {
    seen.overflowed || are_data(&unlisted(fields, seen), seen.objects)
}

fn siblings_to_add(field: &Field, seen: &Profile, existing: &[&Type]) -> Vec<Type> {
    let misfits = seen.shapes.iter().filter(|shape| !shape.fits(&field.ty, field.declared));
    let mut missing = missing_siblings(&misfits.copied().collect::<Vec<Shape>>(), existing);
    let has_json = existing.contains(&&Type::Json) || missing.contains(&Type::Json);
    if !holds_containers(&field.ty, seen, field.declared) && !has_json {
        missing.push(Type::Json);
    }
    missing
}

fn holds_all(ty: &Type, seen: &Profile, declared: bool) -> bool {
    seen.shapes.iter().all(|shape| shape.fits(ty, declared)) && holds_containers(ty, seen, declared)
}

fn holds_containers(ty: &Type, seen: &Profile, declared: bool) -> bool {
    let holds = |ty, inner: &Option<Box<Profile>>| {
        inner.iter().all(|nested| holds_all(ty, nested, declared))
    };
    match ty {
        Type::Json => true,
        Type::String if declared => true,
        Type::Struct(fields) => {
            let homeless = unlisted(fields, seen).iter().any(|(_, member)| member.has_values());
            seen.arrays + seen.maps == 0 && !seen.overflowed && !homeless
        }
        Type::Array(element) => seen.objects + seen.maps == 0 && holds(element, &seen.items),
        Type::Map(key, value) => {
            seen.objects + seen.arrays == 0
                && holds(key, &seen.map_keys)
                && holds(value, &seen.items)
        }
        _ => seen.objects + seen.arrays + seen.maps == 0,
    }
}

/// Takes out the `surplus` open columns that appeared last. Records that use them are rejected.
fn drop_latest_columns(schema: &mut Schema, seen: &Profile, surplus: usize) {
    fn list(fields: &[Field], seen: &Profile, parent: &str, leaves: &mut Vec<(u64, String)>) {
        for field in fields {
            let path = join_path(parent, &field.name);
            let values = seen.member(&field.keys);
            if !field.ty.fields().is_empty() {
                let (mut ty, mut inner) = (&field.ty, values.as_deref());
                while let Type::Array(element) | Type::Map(_, element) = ty {
                    (ty, inner) = (element, inner.and_then(|profile| profile.items.as_deref()));
                }
                list(ty.fields(), inner.unwrap_or(&Profile::default()), &path, leaves);
            } else if field.is_open() {
                leaves.push((values.map_or(u64::MAX, |values| values.first_seen), path));
            }
        }
    }
    fn remove(fields: &mut Vec<Field>, parent: &str, dropped: &HashSet<String>) {
        fields.retain_mut(|field| {
            let path = join_path(parent, &field.name);
            let Some(children) = field.ty.fields_mut() else { return !dropped.contains(&path) };
            remove(children, &path, dropped);
            !children.is_empty()
        });
    }
    let mut leaves = Vec::new();
    list(&schema.fields, seen, "", &mut leaves);
    leaves.sort_by_key(|&(first_seen, _)| first_seen);
    let dropped = leaves.into_iter().rev().take(surplus).map(|(_, path)| path).collect();
    remove(&mut schema.fields, "", &dropped);
}
