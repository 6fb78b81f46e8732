//! What a transform does to one record.

use std::ops::Range;

use super::Rewritten;
use super::record::{Finder, Member, Value};
use crate::{Transform, namespace_of};
use skippr_decode::FolderKey;
use skippr_decode::shred::Provenance;
use skippr_decode::tagged::{close, tag_at};
use skippr_decode::{Reason, Reject};
use skippr_schema::Tag;

pub(crate) struct Rewriter<'t> {
    transform: &'t Transform,
    folder_keys: &'t [FolderKey],
    finder: Finder,
}

impl<'t> Rewriter<'t> {
    pub fn new(transform: &'t Transform, folder_keys: &'t [FolderKey]) -> Self {
        Self { transform, folder_keys, finder: Finder::new(transform.is_flat) }
    }

    /// `place` is where the record stands in its chunk.
    pub fn rewrite<'a>(
        &mut self,
        json: &'a [u8],
        place: Range<usize>,
        provenance: Provenance,
        out: &mut Rewritten,
    ) where
        't: 'a,
    {
        let transform = self.transform;
        // A sample names no namespace, and so has none to show its types to.
        let is_wanted = !provenance.is_sample || transform.namespaces.is_empty();
        let mut whole = Value::Raw(json);
        let (records, is_found) = match self.records_in(&mut whole) {
            Some(records) => (records, true),
            None => (vec![whole], false),
        };
        self.rewrite_each(
            records.into_iter().filter(|_| is_wanted),
            is_found,
            place,
            provenance,
            out,
        );
    }

    /// Writes what the rules make of a record that has no field of its own.
    pub fn rewrite_constants(&mut self, out: &mut Rewritten) {
        self.rewrite_each([Value::Raw(b"{}")], true, 0..0, Provenance::default(), out);
    }

    /// `is_found` is false for a record that has nothing at `record_field_path`.
    fn rewrite_each<'a>(
        &mut self,
        records: impl IntoIterator<Item = Value<'a>>,
        is_found: bool,
        place: Range<usize>,
        provenance: Provenance,
        out: &mut Rewritten,
    ) where
        't: 'a,
    {
        for mut record in records {
            if is_found {
                self.add_folder_keys(&mut record);
            }
            let is_concealed = self.conceal(&mut record, provenance.is_sample);
            let reason = match self.finder.open(&mut record) {
                _ if !is_found => Reason::NoRecords,
                Value::Object(..) if is_concealed => {
                    let namespace = self.reshape(&mut record);
                    let lines = out.lines(namespace, provenance);
                    self.write(record, &mut lines.text);
                    lines.end_line(place.clone());
                    continue;
                }
                Value::Object(..) => Reason::Embedded,
                _ => Reason::NotAnObject,
            };
            let mut text = Vec::new();
            record.write(&mut text);
            let reject = Reject { rewritten: Some(text), ..Reject::new(place.clone(), reason) };
            out.rest.rejects.extend((!provenance.is_sample).then_some(reject));
        }
    }

    /// What stands at `record_field_path`, or else the record itself.
    fn records_in<'a>(&mut self, whole: &mut Value<'a>) -> Option<Vec<Value<'a>>> {
        let take = |value: &mut Value<'a>| std::mem::replace(value, Value::Dropped);
        let Some(path) = &self.transform.records else { return Some(vec![take(whole)]) };
        let mut records: Option<Vec<Value>> = None;
        self.finder.each(whole, path, &mut |member, finder| match finder.open(&mut member.value) {
            Value::Array(_, items) => records.get_or_insert_default().append(items),
            value if value.is_null() => {}
            value => records.get_or_insert_default().push(take(value)),
        });
        records
    }

    /// They come before all rules, and so are dropped, hashed and renamed as any field is.
    fn add_folder_keys<'a>(&mut self, record: &mut Value<'a>)
    where
        't: 'a,
    {
        for key in self.folder_keys {
            let name = self.finder.name(key.name.as_bytes());
            if let Value::Object(_, members) = self.finder.open(record)
                && members.iter().all(|member| member.name.stem != name.stem)
            {
                members.push(Member { name, new_name: None, value: Value::Raw(&key.value) });
            }
        }
    }

    /// False if a field may be left, out of reach.
    fn conceal(&mut self, record: &mut Value, is_sample: bool) -> bool {
        let transform = self.transform;
        self.finder.has_met_embedded = false;
        for path in &transform.drops {
            self.finder.each(record, path, &mut |member, _| member.value = Value::Dropped);
        }
        for path in &transform.hashes {
            self.finder.each(record, path, &mut |member, finder| {
                hash(transform, &mut member.value, is_sample, finder)
            });
        }
        !self.finder.has_met_embedded
    }

    /// Renames and injects. Returns the namespace that the record's fields name.
    fn reshape<'a>(&mut self, record: &mut Value<'a>) -> Option<String>
    where
        't: 'a,
    {
        let transform = self.transform;
        for (path, name) in &transform.renames {
            self.finder.each(record, path, &mut |member, _| member.new_name = Some(name));
        }
        if !transform.renames.is_empty() {
            record.put_renamed_first();
        }
        let Value::Object(_, members) = record else { return None };
        for (key, value) in &transform.injected {
            // The injected field keeps its name, so one that the record has already comes after it.
            let name = self.finder.name(key);
            let namesakes: Vec<Member> =
                members.extract_if(.., |member| member.final_name().stem == name.stem).collect();
            members.push(Member { name, new_name: None, value: Value::Raw(value.as_bytes()) });
            members.extend(namesakes);
        }
        let mut parts = Vec::new();
        for path in &transform.namespaces {
            let mut part = None;
            self.finder.each(record, path, &mut |member, _| {
                part = part.take().or_else(|| member.value.text())
            });
            parts.extend(part.unwrap_or_default());
            parts.push(b' ');
        }
        namespace_of(&parts)
    }

    fn write(&mut self, record: Value, out: &mut Vec<u8>) {
        match record {
            Value::Object(_, mut members) if self.transform.is_flat => {
                out.push(b'{');
                self.finder.write_flat(&mut members, "", out);
                close(b'}', out);
            }
            // A map or a `json` value that is a record has fields like any other.
            Value::Object(_, members) => Value::Object(&[], members).write(out),
            _ => {}
        }
    }
}

/// An array stays one, so that its elements can still be joined on.
fn hash(transform: &Transform, value: &mut Value, is_sample: bool, finder: &mut Finder) {
    match finder.open(value) {
        Value::Hashed(_) | Value::Dropped => {}
        Value::Raw(raw) if tag_at(raw, 0).is_some_and(|(_, tag)| tag == Tag::HASHED) => {}
        Value::Array(_, items) => {
            items.iter_mut().for_each(|item| hash(transform, item, is_sample, finder))
        }
        value if is_sample => *value = Value::missing_string(),
        value => {
            let Some(text) = value.text() else { return };
            let mut quoted = vec![b'"'];
            transform.write_hash(&text, &mut quoted);
            quoted.push(b'"');
            *value = Value::Hashed(quoted);
        }
    }
}
