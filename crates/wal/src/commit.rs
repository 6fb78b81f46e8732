//! One entry of the log. Part of the state format.

use std::fmt;

use serde::de::{SeqAccess, Visitor};
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::change::Change;

#[derive(Serialize, Deserialize)]
pub(crate) struct Commit {
    pub number: u64,
    /// Makes the bytes differ from any other writer's, even for the same changes.
    pub writer: String,
    #[serde(serialize_with = "spread", deserialize_with = "gather")]
    pub changes: Vec<Change>,
}

/// Writes each update of a [`Change::Checkpoints`] as a change of its own.
fn spread<S: Serializer>(changes: &[Change], out: S) -> Result<S::Ok, S::Error> {
    let mut list = out.serialize_seq(None)?;
    for change in changes {
        match change {
            Change::Checkpoints(updates) => updates
                .iter()
                .map(Change::Checkpoint)
                .try_for_each(|one| list.serialize_element(&one))?,
            other => list.serialize_element(other)?,
        }
    }
    list.end()
}

/// Packs adjacent checkpoint updates as they are read, since there may be millions.
fn gather<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Change>, D::Error> {
    input.deserialize_seq(ChangesVisitor)
}

struct ChangesVisitor;

impl<'de> Visitor<'de> for ChangesVisitor {
    type Value = Vec<Change>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a list of changes")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut stored: A) -> Result<Vec<Change>, A::Error> {
        let mut changes = Vec::new();
        while let Some(change) = stored.next_element()? {
            match (change, changes.last_mut()) {
                (Change::Checkpoint(update), Some(Change::Checkpoints(all))) => all.push(&update),
                (Change::Checkpoint(update), _) => {
                    changes.push(Change::Checkpoints([update].into_iter().collect()))
                }
                (other, _) => changes.push(other),
            }
        }
        Ok(changes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Checkpoint, CheckpointUpdate};

    #[test]
    fn packed_updates_are_stored_as_single_ones() {
        let update = |number: u64| CheckpointUpdate {
            key: format!("file {}", number % 700),
            from: Checkpoint::new(&number).ok().filter(|_| number > 9),
            to: Checkpoint::new(&[number]).ok(),
        };
        let (claim, numbers) = (|| Change::Claim { epoch: 1 }, [0..1, 1..3000]);
        let packed =
            numbers.clone().map(|it| [Change::Checkpoints(it.map(update).collect()), claim()]);
        let single = numbers
            .map(|it| Vec::from_iter(it.map(update).map(Change::Checkpoint).chain([claim()])));
        let commit = Commit { number: 1, writer: "w".into(), changes: packed.concat() };
        let json = serde_json::to_string(&commit).unwrap();
        let changes = serde_json::to_string(&single.concat()).unwrap();
        assert_eq!(json, format!(r#"{{"number":1,"writer":"w","changes":{changes}}}"#));
        assert_eq!(serde_json::from_str::<Commit>(&json).unwrap().changes, commit.changes);
    }
}
