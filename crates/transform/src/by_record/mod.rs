//! Applies the rules to one record at a time, and shreds the text that comes of it.
//!
//! This defines what the rules mean. It takes every chunk that [`crate::by_column`] gives up on.

mod record;
mod restore;
mod rewrite;
mod row_writer;

use ahash::AHashMap;
use skippr_decode::shred::{NODE_BYTES, Provenance, ROOT, parse, parse_generated};
use skippr_decode::{Chunk, FolderKey, Limits, Patched, Shred};

use crate::{Refusal, Transform};
pub(crate) use record::embeds;
pub use restore::EditedRecord;
use rewrite::Rewriter;
use row_writer::RowWriter;

/// A chunk's records as tagged lines, by namespace.
pub(crate) struct Rewritten {
    /// In the order of their first records.
    groups: Vec<Group>,
    /// The index of each namespace's group of rows, and of its sample's.
    by_namespace: AHashMap<(Option<String>, bool), usize>,
    /// The rejects, and the count of repairs.
    rest: Shred,
    is_quoted: bool,
}

struct Group {
    namespace: Option<String>,
    provenance: Provenance,
    lines: Patched,
}

impl Rewritten {
    fn new(transform: &Transform) -> Self {
        let (groups, by_namespace, rest) = Default::default();
        Self { groups, by_namespace, rest, is_quoted: transform.quotes_edits() }
    }

    pub fn of_chunk(transform: &Transform, chunk: &Chunk, limits: &Limits, repairs: bool) -> Self {
        let (mut out, mut row) = (Self::new(transform), Vec::new());
        let mut rewriter = Rewriter::new(transform, &chunk.folder_keys);
        for mut shred in parse(chunk, limits, repairs) {
            out.rest.take_over(&mut shred);
            let text = shred.text(&chunk.text);
            let mut rows = chunk.is_delimited().then(|| RowWriter::new(&shred, text));
            for &record in &shred.nodes[ROOT].cells {
                let json =
                    rows.as_mut().map_or(&text[record.span()], |rows| rows.write(record, &mut row));
                rewriter.rewrite(json, shred.original(record.span()), shred.provenance, &mut out);
            }
            if transform.records.as_ref().is_some_and(|path| !path.has_matched()) {
                transform.note_fields(&shred, 1);
            }
        }
        out
    }

    /// The fields that every record gains, as one record. `None` if the rules reject it.
    pub fn constants(
        transform: &Transform,
        folder_keys: &[FolderKey],
        limits: &Limits,
    ) -> Option<Shred> {
        let mut out = Self::new(transform);
        Rewriter::new(transform, folder_keys).rewrite_constants(&mut out);
        let shred = out.into_shreds(limits, &|_| None).pop()?;
        shred.rejects.is_empty().then_some(shred)
    }

    pub fn namespaces(&self) -> Vec<Option<&str>> {
        self.groups.iter().map(|group| group.namespace.as_deref()).collect()
    }

    /// Each field of a line will have a cell, and each field of a group's first line a node.
    pub fn memory_when_parted(&self) -> usize {
        let of_group = |Group { lines, .. }: &Group| {
            let first_line = lines.text.iter().take_while(|&&byte| byte != b'\n');
            4 * lines.text.len() + first_line.filter(|&&byte| byte == b':').count() * NODE_BYTES
        };
        self.rest.memory() + self.groups.iter().map(of_group).sum::<usize>()
    }

    pub fn into_shreds(self, limits: &Limits, refusal: &Refusal) -> Vec<Shred> {
        let (Self { groups, mut rest, .. }, mut shreds) = (self, Vec::new());
        for Group { namespace, provenance, lines } in groups {
            if let Some(reason) = refusal(namespace.as_deref()) {
                rest.rejects.extend(lines.reject_all(&reason).filter(|_| !provenance.is_sample));
                continue;
            }
            for mut shred in parse_generated(lines, provenance, limits) {
                shred.namespace.clone_from(&namespace);
                shreds.push(shred);
            }
        }
        shreds.extend(Some(rest).filter(Shred::has_output));
        shreds
    }

    fn lines(&mut self, namespace: Option<String>, provenance: Provenance) -> &mut Patched {
        let add = |(namespace, _): &(Option<String>, bool)| {
            self.groups.push(Group {
                namespace: namespace.clone(),
                provenance,
                lines: Patched::default(),
            });
            self.groups.len() - 1
        };
        let index =
            *self.by_namespace.entry((namespace, provenance.is_sample)).or_insert_with_key(add);
        self.groups[index].lines.is_quoted = self.is_quoted;
        &mut self.groups[index].lines
    }
}
