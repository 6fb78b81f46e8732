//! What the next file of each namespace may be expected to have in its header.

use std::collections::HashMap;

use skippr_formats::KnownNames;
use skippr_wal::{Namespace, State};

use crate::pipeline::Pipeline;

/// By the namespace of the input.
#[derive(Default)]
pub(super) struct Headers(HashMap<String, KnownNames>);

impl Headers {
    pub fn new(pipeline: &Pipeline, state: &State) -> Self {
        let names_of = |namespaces: &mut dyn Iterator<Item = &Namespace>| {
            let fields = namespaces.flat_map(|own| &own.schema.fields).filter(|own| own.loaded);
            let keys = fields.flat_map(|field| &field.keys).map(|key| key.text.as_str());
            KnownNames::new(keys.chain(pipeline.fields_not_in_schema()))
        };
        let mut all: HashMap<_, _> = (state.namespaces.iter())
            .map(|(name, own)| (name.clone(), names_of(&mut std::iter::once(own))))
            .collect();
        if pipeline.sorts_records() && !all.is_empty() {
            let names = names_of(&mut state.namespaces.values());
            all.insert(pipeline.default_namespace().into(), names);
        }
        Self(all)
    }

    pub fn of(&mut self, namespace: &str) -> KnownNames {
        self.0.entry(namespace.into()).or_default().clone()
    }
}
