//! How one schema differs from another.

use std::collections::{BTreeMap, HashMap};

use crate::types::{Field, Schema, Type};

/// Dotted paths of the fields that differ.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    pub added: Vec<String>,
    pub retyped: Vec<String>,
    pub removed: Vec<String>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

pub fn changes(old: &Schema, new: &Schema) -> Changes {
    let mut before = BTreeMap::new();
    old.visit(|path, field| drop(before.insert(path.to_owned(), field.ty.to_string())));
    let mut changes = Changes::default();
    new.visit(|path, field| match before.remove(path) {
        None => changes.added.push(path.into()),
        Some(ty) if ty != field.ty.to_string() => changes.retyped.push(path.into()),
        Some(_) => {}
    });
    changes.removed = before.into_keys().collect();
    changes
}

/// The fields that have had rows under `old` and have another type under `new`: each one's dotted
/// path, with its old and its new type. A struct is not listed for what happens to its members.
pub fn retyped<'a>(old: &'a Schema, new: &'a Schema) -> Vec<(String, &'a Type, &'a Type)> {
    fn differs(old: &Type, new: &Type) -> bool {
        match (old, new) {
            (Type::Null, _) | (Type::Struct(_), Type::Struct(_)) => false,
            (Type::Array(old), Type::Array(new)) => differs(old, new),
            (Type::Map(old_key, old), Type::Map(new_key, new)) => {
                differs(old_key, new_key) || differs(old, new)
            }
            _ => old != new,
        }
    }
    let (mut before, mut found) = (HashMap::new(), Vec::new());
    old.visit(|path, field| before.extend(field.loaded.then(|| (path.to_owned(), &field.ty))));
    new.visit(|path, field| {
        let old = before.get(path).filter(|old| differs(old, &field.ty));
        found.extend(old.map(|&old| (path.to_owned(), old, &field.ty)));
    });
    found
}

/// Whether rows written under `old` are right under `new` once they get nulls for what is new.
pub fn only_adds(old: &Schema, new: &Schema) -> bool {
    fields_only_add(&old.fields, &new.fields)
}

fn fields_only_add(old: &[Field], new: &[Field]) -> bool {
    let new: HashMap<&str, &Field> = new.iter().map(|field| (&*field.name, field)).collect();
    old.iter().all(|old| {
        new.get(&*old.name).is_some_and(|new| {
            new.keys.starts_with(&old.keys)
                && new.sibling_of == old.sibling_of
                && (old.currency.is_none() || new.currency == old.currency)
                && type_only_adds(&old.ty, &new.ty)
        })
    })
}

fn type_only_adds(old: &Type, new: &Type) -> bool {
    match (old, new) {
        (Type::Null, _) => true,
        (Type::Struct(old), Type::Struct(new)) => fields_only_add(old, new),
        (Type::Array(old), Type::Array(new)) => type_only_adds(old, new),
        (Type::Map(old_key, old), Type::Map(new_key, new)) => {
            old_key == new_key && type_only_adds(old, new)
        }
        _ => old == new,
    }
}
