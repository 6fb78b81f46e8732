//! The list.

use std::fmt;
use std::marker::PhantomData;

use super::pack::{Pack, load, store};
use super::tree::Tree;

/// As a `Vec<V>`. It hands out copies of its values.
pub struct PackedList<V>(Tree, PhantomData<fn() -> V>);

impl<V: Pack> PackedList<V> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, index: usize) -> Option<V> {
        self.0.get(&index.to_be_bytes(), load)
    }

    pub fn push(&mut self, value: &V) {
        let index = self.len();
        store(&mut self.0, &index.to_be_bytes(), value);
    }

    pub fn pop(&mut self) -> Option<V> {
        let last = self.len().checked_sub(1)?;
        self.get(last).inspect(|_| self.0.remove(&last.to_be_bytes()))
    }

    /// The values as they are now. The list may be changed meanwhile.
    pub fn iter(&self) -> impl Iterator<Item = V> + use<V> {
        let mut cursor = self.0.cursor_at(&[]);
        std::iter::from_fn(move || load(cursor.advance()?.value))
    }
}

impl<V: Pack> FromIterator<V> for PackedList<V> {
    fn from_iter<I: IntoIterator<Item = V>>(values: I) -> Self {
        let mut list = Self::default();
        values.into_iter().for_each(|value| list.push(&value));
        list
    }
}

impl<V> Default for PackedList<V> {
    fn default() -> Self {
        Self(Tree::default(), PhantomData)
    }
}

impl<V> Clone for PackedList<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<V> PartialEq for PackedList<V> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<V: Pack + fmt::Debug> fmt::Debug for PackedList<V> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_list().entries(self.iter()).finish()
    }
}
