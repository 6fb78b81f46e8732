//! Learns from a table's other XML files which elements are its records.
//!
//! A list with one item looks like a record that holds an object. Only the other files show which
//! it is.

use std::collections::HashMap;

use skippr_decode::{ChunkReader, ReadError, RecordNames};
use skippr_wal::packed::PackedMap;

use super::Object;
use super::progress::Progress;
use super::reading::ObjectRead;

/// How many files that have not landed are looked into, spread evenly over them.
const NEIGHBOURS: usize = 32;

/// By namespace.
pub(super) type KnownRecords = HashMap<Option<String>, RecordNames>;

impl ObjectRead<'_> {
    /// Call it before the reader's first step.
    pub fn expect_xml_records(&mut self, reader: &mut ChunkReader) -> Result<(), ReadError> {
        if reader.is_xml()? && self.filler.context.unpacker.options.record_path.is_none() {
            let namespace = &self.object.namespace;
            if !self.scan.xml_records.contains_key(namespace) {
                let names = self.records_of_neighbours();
                self.scan.xml_records.insert(namespace.clone(), names);
            }
            reader.expect_xml_records(&self.scan.xml_records[namespace]);
        }
        Ok(())
    }

    pub fn note_xml_records(&mut self, names: &RecordNames) {
        if let Some(known) = self.scan.xml_records.get_mut(&self.object.namespace) {
            known.merge(names);
        }
    }

    fn records_of_neighbours(&self) -> RecordNames {
        let (landed, mut names) = (&self.scan.landed, RecordNames::default());
        let saved =
            landed.checkpoints.values().filter_map(|checkpoint| checkpoint.read::<Progress>().ok());
        for progress in saved.filter(|progress| progress.namespace == self.object.namespace) {
            names.merge(&progress.position.xml_records);
        }
        let is_unknown = |object: &Object| {
            let has_names = |progress: Progress| !progress.position.xml_records.is_empty();
            object.namespace == self.object.namespace
                && object.key != self.object.key
                && !landed.progress(&object.key).is_ok_and(|saved| saved.is_some_and(has_names))
        };
        let unknown = landed.all_listed().filter(is_unknown);
        let others: PackedMap<()> = unknown.map(|object| (object.key, ())).collect();
        let keys = others.keys().step_by(others.len().div_ceil(NEIGHBOURS).max(1));
        for object in &Vec::from_iter(keys.filter_map(|key| landed.listed(&key))) {
            // A file that cannot be read is reported when its own turn comes.
            let Ok(content) = self.filler.content(object) else { continue };
            let mut reader =
                self.filler.reader(content, &object.key, self.filler.namespace_of(object));
            if reader.is_xml().is_ok_and(|is_xml| is_xml) && reader.step().is_ok() {
                names.merge(&reader.position().xml_records);
            }
        }
        names
    }
}
