//! What the next file of each namespace may be expected to have in its header.

use std::collections::{BTreeSet, HashMap};

use skippr_decode::KnownNames;
use skippr_wal::{Namespace, State};

use super::objects::sheet_tables::{PlacedSheet, SheetHeader};
use crate::ReadContext;

/// By the namespace of the input.
#[derive(Default)]
pub(super) struct Headers(HashMap<String, KnownNames>);

impl Headers {
    pub fn new(context: &ReadContext, state: &State) -> Self {
        let names_of = |namespaces: &mut dyn Iterator<Item = &Namespace>| {
            let fields = namespaces
                .flat_map(|namespace| &namespace.schema.fields)
                .filter(|field| field.loaded);
            let keys = fields.flat_map(|field| &field.keys).map(|key| key.text.as_str());
            KnownNames::new(keys.chain(context.fields_not_in_schema.iter().map(String::as_str)))
        };
        let mut all: HashMap<_, _> = (state.namespaces.iter())
            .map(|(name, namespace)| (name.clone(), names_of(&mut std::iter::once(namespace))))
            .collect();
        if context.sorts_records && !all.is_empty() {
            let names = names_of(&mut state.namespaces.values());
            all.insert(context.default_namespace.clone(), names);
        }
        Self(all)
    }

    /// The tables that the sheets of earlier workbooks may have made, for a source with no checkpoints.
    pub fn sheets_of(&self, base: &str) -> BTreeSet<PlacedSheet> {
        let placed = |(namespace, names): (&String, &KnownNames)| {
            let suffix = namespace.strip_prefix(base)?;
            let name = if suffix.is_empty() { suffix } else { suffix.strip_prefix('_')? };
            let names = names.to_vec();
            let columns = names.iter().map(String::as_str).filter(|name| *name != "sheet");
            let header = SheetHeader::new(columns);
            Some(PlacedSheet { namespace: namespace.clone(), name: name.into(), header })
        };
        self.0.iter().filter_map(placed).collect()
    }

    pub fn of(&mut self, namespace: &str) -> KnownNames {
        self.0.entry(namespace.into()).or_default().clone()
    }
}
