//! Notices a changed `hash_key` by a fingerprint in the state.
//!
//! The fingerprint must be no shortcut to the key. It is salted and stretched, so that trying a guess
//! on it costs thousands of times more than trying one on a hashed value, and it is cut to 32 bits,
//! so that countless wrong keys fit it too.

use std::num::NonZeroU32;
use std::sync::{Mutex, PoisonError};

use ring::pbkdf2;
use skippr_config::Secret;
use skippr_error::{Error, Result};
use skippr_wal::{KeyFingerprint, State};

/// Part of the state format.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(10_000).unwrap();

pub(crate) struct HashKey {
    key: Secret,
    /// The last one worked out, since each commit asks for it.
    cached: Mutex<Option<KeyFingerprint>>,
}

impl HashKey {
    pub fn new(key: Secret) -> Self {
        Self { key, cached: Mutex::default() }
    }

    /// The state's random id is the first salt, so that workers with one key agree.
    pub fn fingerprint(&self, state: &State) -> KeyFingerprint {
        let salt = state.hash_key().map_or(&state.id, |saved| &saved.salt);
        let mut cached = self.cached.lock().unwrap_or_else(PoisonError::into_inner);
        cached.take_if(|known| known.salt != *salt);
        let derive = || {
            let (key, mut digest) = (self.key.expose().as_bytes(), [0; 4]);
            pbkdf2::derive(
                pbkdf2::PBKDF2_HMAC_SHA256,
                ITERATIONS,
                salt.as_bytes(),
                key,
                &mut digest,
            );
            KeyFingerprint { salt: salt.clone(), digest: u32::from_be_bytes(digest) }
        };
        cached.get_or_insert_with(derive).clone()
    }

    pub fn check(&self, pipeline: &str, state: &State) -> Result<()> {
        if state.hash_key().is_none_or(|saved| *saved == self.fingerprint(state)) {
            return Ok(());
        }
        Err(Error::config(format!("the hash_key of \"{pipeline}\" has changed"))
            .cause("rows have been hashed with another key, so new hashes would join with none of theirs")
            .fix(format!(
                "restore the earlier key; or hash only new rows with this one, by `skipprd sync -p {pipeline} \
                 --once --accept-new-hash-key`; and then, to hash earlier rows anew, `skipprd reload -p {pipeline} --namespace …`"
            )))
    }
}
