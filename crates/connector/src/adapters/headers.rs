//! What the next file of each namespace may be expected to have in its header.

use std::collections::HashMap;

use skippr_decode::KnownNames;
use skippr_wal::{Namespace, State};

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

    pub fn of(&mut self, namespace: &str) -> KnownNames {
        self.0.entry(namespace.into()).or_default().clone()
    }
}
