//! What the state remembers of dropped and hashed fields. Part of the state format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::state::State;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Privacy {
    /// The paths to drop or hash that a load may lack, by their names.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub paths: BTreeMap<String, KnownPath>,
    /// The fingerprint of the key that the committed hashes were made with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash_key: Option<KeyFingerprint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownPath {
    /// The path with the other settings that decide what it matches.
    pub meaning: String,
    /// Whether the path has ever matched a field. If not, the entry is ignored.
    pub has_matched: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyFingerprint {
    pub salt: String,
    pub digest: u32,
}

impl State {
    pub fn hash_key(&self) -> Option<&KeyFingerprint> {
        self.privacy.as_ref()?.hash_key.as_ref()
    }

    pub(crate) fn add_privacy(&mut self, news: Privacy) {
        let privacy = self.privacy.get_or_insert_default();
        privacy.paths.extend(news.paths);
        privacy.hash_key = news.hash_key.or(privacy.hash_key.take());
    }
}
