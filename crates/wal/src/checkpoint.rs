//! How far the source has been read. Part of the state format.

use serde::de::DeserializeOwned;
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;
use skippr_error::{Error, Result};

use crate::packed::{Pack, PackedList, PackedMap};

/// By a key that the source chooses, such as the path of a file.
pub type Checkpoints = PackedMap<Checkpoint>;

impl Checkpoints {
    /// [`Checkpoint::read`], of the one with this key.
    pub fn read<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.get(key).map(|checkpoint| checkpoint.read()).transpose()
    }
}

/// A source that keeps text of its input in a checkpoint must do so under this key.
pub(crate) const INPUT_TEXT: &str = "held";

/// A source position. The log compares and keeps it, and does not look inside.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint(String);

impl Checkpoint {
    pub fn new(position: &impl Serialize) -> Result<Self> {
        let json = serde_json::to_string(position);
        json.map(Self).map_err(|error| Error::state("cannot save a checkpoint").cause(error))
    }

    pub fn as_json(&self) -> &str {
        &self.0
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(&self.0).map_err(|error| {
            Error::state("a checkpoint was not made by this kind of source")
                .cause(error)
                .fix("restore the pipeline's data_source, or run `skipprd reset`")
        })
    }

    /// The checkpoint as people may see it. `None` if it holds no text of its input.
    pub fn without_input_text(&self) -> Option<Self> {
        fn strip(value: &mut Value) {
            match value {
                Value::Object(members) => {
                    members.shift_remove(INPUT_TEXT);
                    members.values_mut().for_each(strip);
                }
                Value::Array(items) => items.iter_mut().for_each(strip),
                _ => {}
            }
        }
        let mut value = self.0.contains(INPUT_TEXT).then(|| self.read().unwrap_or_default())?;
        strip(&mut value);
        Self::new(&value).ok()
    }
}

/// It is stored as the JSON that it is, and not as a string.
impl Serialize for Checkpoint {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(&self.0).map_err(S::Error::custom)?.serialize(out)
    }
}

impl<'de> Deserialize<'de> for Checkpoint {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Box::<RawValue>::deserialize(input).map(|json| Self(Box::<str>::from(json).into()))
    }
}

impl Pack for Checkpoint {
    fn pack(&self, out: &mut Vec<u8>) {
        self.0.pack(out);
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        String::unpack(bytes).map(Self)
    }
}

/// Moves one checkpoint. A commit is refused unless the checkpoint stands at `from`, which keeps
/// the same input from being committed twice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckpointUpdate {
    pub key: String,
    pub from: Option<Checkpoint>,
    pub to: Option<Checkpoint>,
}

crate::pack_fields!(CheckpointUpdate { key, from, to });

/// In the order in which they apply. A first load has one for each of its files.
pub type CheckpointUpdates = PackedList<CheckpointUpdate>;

/// A block of ids of messages that have landed. A message queue has no position, so a redelivered
/// message is recognised by its id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MessageIds {
    /// In seconds since 1970.
    pub at: i64,
    /// The queue has confirmed that these messages are gone.
    pub is_deleted: bool,
    /// The first 12 bytes of each id's XXH3-128, in base64.
    pub ids: String,
}

/// Adds a block under a new key, or with `None` removes the one that has this key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MessageIdsUpdate {
    pub key: String,
    pub block: Option<MessageIds>,
}
