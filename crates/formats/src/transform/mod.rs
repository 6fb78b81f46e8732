//! Rewrites records between parsing and inference, so no schema, segment or sink sees them before.
//!
//! The order is fixed: find the records, add folder keys, drop, hash, rename, inject, choose the namespace, flatten.

mod header;
mod path;
mod private;
mod record;
mod rewrite;
mod rules;

use std::collections::BTreeSet;

use ahash::AHashMap;

pub use header::PrivateFields;
pub use private::PrivatePath;
pub use rules::{RuleError, Transform, TransformRules};

use crate::chunk::{Chunk, Layout};
use crate::delimited::RowWriter;
use crate::options::Limits;
use crate::reject::Reason;
use crate::repair::Patched;
use crate::shred::{Node, NodeId, Provenance, ROOT, Shred, parse, parse_generated};
use rewrite::Rewriter;

const MAX_SEEN_FIELDS: usize = 5000;

/// A chunk's records after a transform, by namespace.
pub struct Rewritten {
    /// In the order of their first records.
    groups: Vec<Group>,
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

impl Transform {
    pub fn apply(&self, chunk: &Chunk, limits: &Limits, repairs: bool) -> Rewritten {
        let is_quoted = self.conceals() || self.records.is_some();
        let mut out = Rewritten {
            groups: Vec::new(),
            by_namespace: AHashMap::new(),
            rest: Shred::new(),
            is_quoted,
        };
        let (mut rewriter, mut row) = (Rewriter::new(self, &chunk.folder_keys), Vec::new());
        for mut shred in parse(chunk, limits, repairs) {
            out.rest.take_over(&mut shred);
            let text = shred.text(&chunk.text);
            let mut rows =
                matches!(chunk.layout, Layout::Delimited(_)).then(|| RowWriter::new(&shred, text));
            for &record in &shred.nodes[ROOT].cells {
                let json =
                    rows.as_mut().map_or(&text[record.span()], |rows| rows.write(record, &mut row));
                rewriter.rewrite(json, shred.original(record.span()), shred.provenance, &mut out);
            }
            if self.records.as_ref().is_some_and(|path| !path.has_matched()) {
                self.note_fields(&shred, 1);
            }
        }
        out
    }

    /// Remembers the names of fields, for the warning about a path that matches none.
    fn note_fields(&self, shred: &Shred, levels: usize) {
        fn walk(
            nodes: &[Node],
            id: NodeId,
            prefix: &str,
            levels: usize,
            seen: &mut BTreeSet<String>,
        ) {
            nodes[id].items.inspect(|&items| walk(nodes, items, prefix, levels, seen));
            for &member in nodes[id].members.iter().filter(|_| levels > 0) {
                if seen.len() < MAX_SEEN_FIELDS {
                    let path = format!("{prefix}{}", path::dotted(&nodes[member].key.text));
                    walk(nodes, member, &format!("{path}."), levels - 1, seen);
                    seen.insert(path);
                }
            }
        }
        if let Ok(mut seen) = self.seen.lock() {
            walk(&shred.nodes, ROOT, "", levels, &mut seen);
        }
    }

    /// Shreds what [`Transform::apply`] gave. `refusal` may turn away the records of a namespace.
    pub fn shred(
        &self,
        rewritten: Rewritten,
        limits: &Limits,
        refusal: impl Fn(Option<&str>) -> Option<Reason>,
    ) -> Vec<Shred> {
        let Rewritten { groups, mut rest, .. } = rewritten;
        let mut shreds = Vec::new();
        for Group { namespace, provenance, lines } in groups {
            if let Some(reason) = refusal(namespace.as_deref()) {
                rest.rejects.extend(lines.reject_all(&reason).filter(|_| !provenance.is_sample));
                continue;
            }
            for mut shred in parse_generated(lines, provenance, limits) {
                if self.unmatched().next().is_some() {
                    self.note_fields(&shred, usize::MAX);
                }
                shred.summarize(&[], false);
                shred.namespace = namespace.clone();
                shreds.push(shred);
            }
        }
        shreds.extend(Some(rest).filter(Shred::has_output));
        shreds
    }
}

impl Rewritten {
    /// `None` stands for the namespace of the input.
    pub fn namespaces(&self) -> impl Iterator<Item = Option<&str>> {
        self.groups.iter().map(|group| group.namespace.as_deref())
    }

    fn lines(&mut self, namespace: Option<String>, provenance: Provenance) -> &mut Patched {
        let index = *self.by_namespace.entry((namespace, provenance.is_sample)).or_insert_with_key(
            |(namespace, _)| {
                self.groups.push(Group {
                    namespace: namespace.clone(),
                    provenance,
                    lines: Patched::default(),
                });
                self.groups.len() - 1
            },
        );
        self.groups[index].lines.is_quoted = self.is_quoted;
        &mut self.groups[index].lines
    }
}
