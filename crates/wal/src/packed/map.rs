//! The sorted map.

use std::fmt;
use std::marker::PhantomData;

use memchr::memmem::Finder;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::pack::{Pack, load, store};
use super::tree::Tree;

/// As a `BTreeMap<String, V>`, and serialized as one. It hands out copies of its keys and values.
pub struct PackedMap<V>(Tree, PhantomData<fn() -> V>);

impl<V: Pack> PackedMap<V> {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.0.get(key.as_bytes(), |_| Some(())).is_some()
    }

    pub fn get(&self, key: &str) -> Option<V> {
        self.0.get(key.as_bytes(), load)
    }

    pub fn insert(&mut self, key: &str, value: &V) {
        store(&mut self.0, key.as_bytes(), value);
    }

    pub fn remove(&mut self, key: &str) -> Option<V> {
        self.get(key).inspect(|_| self.0.remove(key.as_bytes()))
    }

    /// Inserts the value, or with `None` removes the key. Returns the value that it had.
    pub fn replace(&mut self, key: &str, value: Option<&V>) -> Option<V> {
        let Some(value) = value else { return self.remove(key) };
        let previous = self.get(key);
        self.insert(key, value);
        previous
    }

    /// The entries as they are now, by key. The map may be changed meanwhile.
    pub fn iter(&self) -> impl Iterator<Item = (String, V)> + use<V> {
        self.starting_at("")
    }

    /// As [`PackedMap::iter`], without the keys that are less than this one.
    pub fn starting_at(&self, key: &str) -> impl Iterator<Item = (String, V)> + use<V> {
        let mut cursor = self.0.cursor_at(key.as_bytes());
        std::iter::from_fn(move || {
            cursor.advance().and_then(|entry| Some((text(entry.key), load(entry.value)?)))
        })
    }

    /// As [`PackedMap::iter`], of the keys that start with `prefix`.
    pub fn with_prefix(&self, prefix: &str) -> impl Iterator<Item = (String, V)> + use<V> {
        let (mut cursor, prefix) = (self.0.cursor_at(prefix.as_bytes()), prefix.to_owned());
        std::iter::from_fn(move || {
            let entry =
                cursor.advance().filter(|entry| entry.key.starts_with(prefix.as_bytes()))?;
            Some((text(entry.key), load(entry.value)?))
        })
    }

    /// As [`PackedMap::iter`], of the values that have `text` in their packed bytes. It is fast, since
    /// it unpacks no others.
    pub fn mentioning(&self, text: &str) -> impl Iterator<Item = (String, V)> + use<V> {
        let (mut cursor, finder) = (self.0.cursor_at(&[]), Finder::new(text).into_owned());
        std::iter::from_fn(move || {
            loop {
                let entry = cursor.advance()?;
                if finder.find(entry.value).is_some() {
                    return Some((self::text(entry.key), load(entry.value)?));
                }
            }
        })
    }

    pub fn keys(&self) -> impl Iterator<Item = String> + use<V> {
        let mut cursor = self.0.cursor_at(&[]);
        std::iter::from_fn(move || cursor.advance().map(|entry| text(entry.key)))
    }

    pub fn values(&self) -> impl Iterator<Item = V> + use<V> {
        let mut cursor = self.0.cursor_at(&[]);
        std::iter::from_fn(move || load(cursor.advance()?.value))
    }
}

fn text(key: &[u8]) -> String {
    str::from_utf8(key).unwrap_or_default().into()
}

impl<V> Default for PackedMap<V> {
    fn default() -> Self {
        Self(Tree::default(), PhantomData)
    }
}

impl<V> Clone for PackedMap<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<V> PartialEq for PackedMap<V> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<V: Pack + fmt::Debug> fmt::Debug for PackedMap<V> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_map().entries(self.iter()).finish()
    }
}

impl<V: Pack> Extend<(String, V)> for PackedMap<V> {
    fn extend<I: IntoIterator<Item = (String, V)>>(&mut self, entries: I) {
        entries.into_iter().for_each(|(key, value)| self.insert(&key, &value));
    }
}

impl<V: Pack> FromIterator<(String, V)> for PackedMap<V> {
    fn from_iter<I: IntoIterator<Item = (String, V)>>(entries: I) -> Self {
        let mut map = Self::new();
        map.extend(entries);
        map
    }
}

impl<V: Pack + Serialize> Serialize for PackedMap<V> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.iter())
    }
}

impl<'de, V: Pack + Deserialize<'de>> Deserialize<'de> for PackedMap<V> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Filler(Self::new()))
    }
}

struct Filler<V>(PackedMap<V>);

impl<'de, V: Pack + Deserialize<'de>> Visitor<'de> for Filler<V> {
    type Value = PackedMap<V>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self::Value, A::Error> {
        while let Some((key, value)) = entries.next_entry::<String, V>()? {
            self.0.insert(&key, &value);
        }
        Ok(self.0)
    }
}
