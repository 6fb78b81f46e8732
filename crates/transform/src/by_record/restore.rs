//! Takes a dead letter's record back to the shape that its source had, for today's rules to work on.
//!
//! Renames, constants and flattening can be undone. Dropping and hashing cannot, so each hash gets
//! a tag that keeps it from being hashed again.

use std::rc::Rc;

use skippr_columnar::print::write_string;
use skippr_decode::tagged::push_tag;
use skippr_decode::{FolderKey, Stage};
use skippr_schema::Tag;

use super::record::{Finder, Member, Value};
use crate::Transform;
use crate::path::{Name, Path};

const HASH_LETTERS: usize = 64;

/// A record that an earlier transform has worked on.
pub struct EditedRecord<'a> {
    /// Valid JSON, perhaps with tags.
    pub json: &'a [u8],
    pub by: &'a Transform,
    pub stage: Stage,
    /// A release before format 3 kept it, so it may be as its source had it after all.
    pub is_presumed: bool,
    pub folder_keys: &'a [FolderKey],
}

impl Transform {
    /// A tagged line that gives the row which this transform would have made of the source's record.
    pub fn restore(&self, edited: &EditedRecord) -> Vec<u8> {
        let former = edited.by;
        let mut restorer = Restorer { today: self, former, finder: Finder::new(former.is_flat) };
        let mut record = Value::Raw(edited.json);
        let mut is_extracted = former.records.is_some() && edited.stage != Stage::Document;
        if let Some(path) = former.records.as_ref().filter(|_| edited.is_presumed) {
            restorer.finder.each(&mut record, path, &mut |_, _| is_extracted = false);
        }
        if let Value::Object(_, members) = restorer.finder.open(&mut record) {
            if edited.stage == Stage::Reshaped {
                restorer.remove_injected(members, edited.is_presumed);
                match former.is_flat {
                    true => *members = restorer.nest(std::mem::take(members)),
                    false => restorer.restore_names(members, ""),
                }
            }
            // They are added again, with the types that folders give.
            members.retain(|member| {
                !edited.folder_keys.iter().any(|key| {
                    key.name == member.name.text
                        && Value::Raw(&key.value).text() == member.value.text()
                })
            });
        }
        for path in &former.hashes {
            restorer.finder.each(&mut record, path, &mut |member, finder| {
                mark_hashes(&mut member.value, finder)
            });
        }
        let envelope = self.records.as_ref().filter(|_| is_extracted);
        let steps: Vec<&str> =
            envelope.iter().flat_map(|path| path.readings[0].split('.')).collect();
        let mut line = Vec::new();
        for step in &steps {
            line.push(b'{');
            write_string(step.as_bytes(), &mut line);
            line.push(b':');
        }
        line.extend(envelope.map(|_| b'['));
        record.write(&mut line);
        line.extend(envelope.map(|_| b']'));
        line.extend(steps.iter().map(|_| b'}'));
        line
    }
}

/// It goes by their look, since a person may have written a plain value in the place of one.
fn mark_hashes(value: &mut Value, finder: &mut Finder) {
    if let Value::Array(_, items) = finder.open(value) {
        return items.iter_mut().for_each(|item| mark_hashes(item, finder));
    }
    let is_digit = |byte: &u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    let is_hash = |text: &Vec<u8>| text.len() == HASH_LETTERS && text.iter().all(is_digit);
    if let Some(hash) = value.text().filter(is_hash) {
        let mut tagged = Vec::new();
        push_tag(Tag::HASHED, &mut tagged);
        write_string(&hash, &mut tagged);
        *value = Value::Hashed(tagged);
    }
}

struct Restorer<'t> {
    today: &'t Transform,
    former: &'t Transform,
    finder: Finder,
}

fn joined(parent: &str, step: &str) -> String {
    if parent.is_empty() { step.into() } else { format!("{parent}.{step}") }
}

fn last_step(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}

impl Restorer<'_> {
    /// A constant stands before any field of the source that has its name.
    fn remove_injected(&mut self, members: &mut Vec<Member>, must_be_equal: bool) {
        for (key, constant) in &self.former.injected {
            let (name, constant) = (self.finder.name(key), Value::Raw(constant.as_bytes()).text());
            let is_it = |member: &Member| {
                member.name.text == name.text && (!must_be_equal || member.value.text() == constant)
            };
            if let Some(at) = members.iter().position(is_it) {
                members.remove(at);
            }
        }
    }

    /// The path in the source of the field that has this name within the object at `parent`, if
    /// it was renamed. `taken` has those that this object's earlier fields have had, and `is_column`
    /// says that the name starts a flattened key.
    ///
    /// Several fields may have come to one name. Then any that has been made private since is
    /// taken to be the one, so that a doubt never lets a value through.
    fn source_of(
        &self,
        name: &Name,
        parent: &str,
        is_column: bool,
        taken: &mut Vec<String>,
    ) -> Option<String> {
        let (renames, current_path) = (&self.former.renames, joined(parent, &name.stem));
        let sources = renames.iter().filter(|(_, to)| to.name.text == name.text);
        let sources = sources.filter_map(|(from, to)| {
            let path = from.readings.last()?;
            let is_here = path.rsplit_once('.').map_or("", |split| split.0) == parent;
            (is_here || (is_column && to.is_whole)).then_some(path)
        });
        let may_be_own = renames.iter().all(|(from, _)| !from.readings.contains(&current_path));
        let was_dropped =
            |path: &str| self.former.drops.iter().any(|drop| drop.covers(&Path::new("", path)));
        let candidates: Vec<&String> = sources
            .chain(may_be_own.then_some(&current_path))
            .filter(|path| !taken.contains(path) && !was_dropped(path))
            .collect();
        let is_private = |transform: &Transform, path: &str| {
            let path = Path::new("", path);
            // A path to hash may go by a field's new name, which says nothing of its source.
            let covers = |private: &Path| {
                let private = Path::new("", &private.spelled);
                private.covers(&path) || path.covers(&private)
            };
            transform.drops.iter().chain(&transform.hashes).any(covers)
        };
        let is_newly_private =
            |path: &&&String| is_private(self.today, path) && !is_private(self.former, path);
        let source = (*candidates.iter().find(is_newly_private).or(candidates.first())?).clone();
        (source != current_path).then(|| {
            taken.push(source.clone());
            source
        })
    }

    fn restore_names(&mut self, members: &mut [Member], parent: &str) {
        let mut taken = Vec::new();
        for member in members {
            if let Some(source) = self.source_of(&member.name, parent, false, &mut taken) {
                member.name = Rc::new(Name::new(last_step(&source)));
            }
            self.restore_within(&mut member.value, &joined(parent, &member.name.stem));
        }
    }

    fn restore_within(&mut self, value: &mut Value, path: &str) {
        if self.former.renames.is_empty() {
            return;
        }
        match self.finder.open(value) {
            Value::Object(_, members) => self.restore_names(members, path),
            Value::Array(_, items) => {
                items.iter_mut().for_each(|item| self.restore_within(item, path))
            }
            _ => {}
        }
    }

    /// The objects that flattened keys stand for, under their source's names.
    fn nest<'a>(&mut self, flat: Vec<Member<'a>>) -> Vec<Member<'a>> {
        let (mut nested, mut taken) = (Vec::new(), Vec::new());
        for Member { name, mut value, .. } in flat {
            let (mut steps, mut path) = (Vec::<Name>::new(), String::new());
            let count = name.text.split('.').count();
            for (at, step) in name.text.split('.').map(Name::new).enumerate() {
                // Many keys lead through one object, but only one can end in each field.
                let taken = if at + 1 == count { &mut taken } else { &mut Vec::new() };
                match self.source_of(&step, &path, at == 0, taken) {
                    Some(source) => {
                        steps.extend(source.split('.').skip(steps.len()).map(Name::new));
                        path = source;
                    }
                    None => {
                        path = joined(&path, &step.stem);
                        steps.push(step);
                    }
                }
            }
            self.restore_within(&mut value, &path);
            insert(&mut nested, &mut steps.into_iter().peekable(), value);
        }
        nested
    }
}

fn insert<'a>(
    members: &mut Vec<Member<'a>>,
    steps: &mut std::iter::Peekable<std::vec::IntoIter<Name>>,
    value: Value<'a>,
) {
    let Some(name) = steps.next().map(Rc::new) else { return };
    if steps.peek().is_none() {
        return members.push(Member { name, new_name: None, value });
    }
    let is_parent = |member: &Member| {
        member.name.stem == name.stem && matches!(member.value, Value::Object([], _))
    };
    let at = members.iter().position(is_parent).unwrap_or(members.len());
    if at == members.len() {
        members.push(Member { name, new_name: None, value: Value::Object(&[], Vec::new()) });
    }
    if let Value::Object(_, inner) = &mut members[at].value {
        insert(inner, steps, value);
    }
}
