//! The write mode of each namespace.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use skippr_wal::WriteMode;

/// Its copies share the keys that any of them learns.
#[derive(Clone, Default)]
pub struct WriteModes {
    default: WriteMode,
    configured: BTreeMap<String, WriteMode>,
    /// The merges that go by the source's primary keys.
    learned: Arc<RwLock<BTreeMap<String, WriteMode>>>,
}

impl WriteModes {
    pub fn new(default: WriteMode, configured: BTreeMap<String, WriteMode>) -> Self {
        Self { default, configured, learned: Arc::default() }
    }

    pub fn of(&self, namespace: &str) -> WriteMode {
        let learned = self.learned.read().unwrap_or_else(PoisonError::into_inner);
        learned.get(namespace).or(self.configured.get(namespace)).unwrap_or(&self.default).clone()
    }

    /// Of a namespace with no settings of its own.
    pub fn usual(&self) -> &WriteMode {
        &self.default
    }

    /// Gives a merge the key that the config leaves to the source.
    pub fn learn_key(&self, namespace: &str, key: Vec<String>) {
        let mut mode = self.of(namespace);
        if let WriteMode::Merge { primary_key, .. } = &mut mode {
            *primary_key = key;
            let mut learned = self.learned.write().unwrap_or_else(PoisonError::into_inner);
            learned.insert(namespace.into(), mode);
        }
    }

    /// Of the modes as the config gives them.
    pub fn any(&self, test: impl Fn(&WriteMode) -> bool) -> bool {
        self.configured.values().chain([&self.default]).any(test)
    }

    pub fn has(&self, mode: &WriteMode) -> bool {
        self.any(|other| other == mode)
    }
}
