//! Gives each spelling in a load its column.

use std::collections::{HashMap, HashSet};

use crate::names::{claim, normalize, stem};
use crate::profile::Profile;
use crate::types::{Field, Key, Type};

/// The members of `seen` that no field lists, in the order in which they appeared.
pub(crate) fn unlisted<'a>(fields: &[Field], seen: &'a Profile) -> Vec<(&'a Key, &'a Profile)> {
    let listed: HashSet<&Key> = fields.iter().flat_map(|field| &field.keys).collect();
    let members = seen.members.iter().map(|(key, member)| (key, &**member));
    let mut members: Vec<_> = members.filter(|(key, _)| !listed.contains(key)).collect();
    members.sort_by_key(|(_, member)| (member.first_seen, member.place));
    members
}

/// Adds new spellings to the fields of their name. With `may_add`, the others get new fields.
pub(crate) fn assign_keys(fields: &mut Vec<Field>, seen: &Profile, may_add: bool) {
    let saved = fields.len();
    let mut by_stem: HashMap<String, Vec<usize>> = HashMap::new();
    for (index, field) in fields.iter().enumerate() {
        if field.sibling_of.is_none() && field.displaced_by.is_empty() {
            let stem = field.keys.first().map_or_else(|| field.name.clone(), |key| stem(&key.text));
            by_stem.entry(stem).or_default().push(index);
        }
    }
    for (key, member) in unlisted(fields, seen) {
        let namesakes = by_stem.entry(stem(&key.text)).or_default();
        let shares =
            |&&index: &&usize| fields[index].keys.iter().all(|existing| !seen.clash(existing, key));
        if let Some(&index) = namesakes.iter().find(shares) {
            fields[index].keys.push(key.clone());
        } else if may_add {
            namesakes.push(fields.len());
            fields.push(new_field(key, member));
        }
    }
    if may_add {
        let displaced = displaced_fields(fields, seen);
        fields.extend(displaced);
    }
    make_names_distinct(fields, saved);
}

fn new_field(key: &Key, member: &Profile) -> Field {
    let name = Some(normalize(&key.text)).filter(|name| !name.is_empty());
    let name = name.unwrap_or_else(|| format!("column_{}", member.place));
    Field { keys: vec![key.clone()], ..Field::new(name, Type::Null) }
}

/// Fields for spellings that already share a column and now turn up in one record.
fn displaced_fields(fields: &[Field], seen: &Profile) -> Vec<Field> {
    let has_field =
        |key: &Key| fields.iter().any(|f| !f.displaced_by.is_empty() && f.keys.contains(key));
    let mut added = Vec::new();
    for field in fields {
        for (index, key) in field.keys.iter().enumerate() {
            let earlier = &field.keys[..index];
            if earlier.iter().any(|other| seen.clash(other, key))
                && !has_field(key)
                && let Some(member) = seen.members.get(key)
            {
                added.push(Field { displaced_by: earlier.to_vec(), ..new_field(key, member) });
            }
        }
    }
    added
}

/// Suffixes come last, so that a key spelled `a_2` keeps that name beside `a` and `A`.
fn make_names_distinct(fields: &mut [Field], saved: usize) {
    let (saved, added) = fields.split_at_mut(saved);
    let mut taken: HashSet<String> = saved.iter().map(|field| field.name.clone()).collect();
    let late: Vec<_> = added.iter_mut().filter(|field| !taken.insert(field.name.clone())).collect();
    for field in late {
        field.name = claim(&field.name, &mut taken);
    }
}
