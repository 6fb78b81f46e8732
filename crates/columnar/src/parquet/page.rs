//! The values of one leaf column that wait for their page to fill.
//!
//! They are copied out of their batches without the nulls, so that memory goes by the count of
//! values, however many columns or batches they are spread over.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_buffer::ScalarBuffer;

use super::dictionary::Text;
use super::levels::Leaf;
use super::packing::{Hybrid, width_of};
use super::values::PhysicalType;

pub(super) struct OpenPage {
    pub kind: PhysicalType,
    pub rows: usize,
    /// The count of levels: values, nulls and empty lists.
    pub slots: usize,
    definitions: Hybrid<u8>,
    /// Only within a list.
    repetitions: Option<Box<Hybrid<u8>>>,
    /// A double is kept as its bits.
    pub numbers: Vec<i64>,
    /// All texts, one after the other.
    pub text: Vec<u8>,
    lengths: Vec<u32>,
}

impl OpenPage {
    /// Takes the leaf's greatest level of definition, and of repetition.
    pub fn new(kind: PhysicalType, defined: u8, repeated: u8) -> Self {
        let levels = |top: u8| Hybrid::new(width_of(top.into()));
        let (rows, slots, numbers, text, lengths) = Default::default();
        let (definitions, repetitions) =
            (levels(defined), (repeated > 0).then(|| Box::new(levels(repeated))));
        Self { kind, rows, slots, definitions, repetitions, numbers, text, lengths }
    }

    pub fn values(&self) -> usize {
        self.numbers.len() + self.lengths.len()
    }

    /// At least what the page takes before compression.
    pub fn bytes(&self) -> usize {
        let repetitions = self.repetitions.as_deref().map_or(0, Hybrid::bytes);
        self.definitions.bytes() + repetitions + self.text.len() + 8 * self.values()
    }

    pub fn memory(&self) -> usize {
        let levels =
            self.definitions.memory() + self.repetitions.as_deref().map_or(0, Hybrid::memory);
        levels + self.text.capacity() + 8 * self.numbers.capacity() + 4 * self.lengths.capacity()
    }

    pub fn add_nulls(&mut self, rows: usize) {
        (self.rows, self.slots) = (self.rows + rows, self.slots + rows);
        self.definitions.repeat(0, rows);
        self.repetitions.iter_mut().for_each(|levels| levels.repeat(0, rows));
    }

    pub fn add(&mut self, leaf: &Leaf) {
        self.rows += leaf.rows;
        self.slots += leaf.levels.definitions.len();
        self.definitions.extend(&leaf.levels.definitions);
        self.repetitions.iter_mut().for_each(|levels| levels.extend(&leaf.levels.repetitions));
        let values = || {
            let data = leaf.array.to_data();
            (data.buffers()[0].clone(), data.offset())
        };
        match self.kind {
            PhysicalType::Text => self.add_texts(leaf),
            PhysicalType::Boolean => {
                let all = leaf.array.as_boolean().values();
                leaf.gather(&mut self.numbers, |at| all.value(at).into())
            }
            PhysicalType::Int32 => {
                let (buffer, start) = values();
                let all = ScalarBuffer::<i32>::new(buffer, start, leaf.array.len());
                leaf.gather(&mut self.numbers, |at| all[at].into())
            }
            PhysicalType::Int64 | PhysicalType::Double => {
                let (buffer, start) = values();
                let all = ScalarBuffer::<i64>::new(buffer, start, leaf.array.len());
                match leaf.nulls {
                    None => self.numbers.extend_from_slice(&all),
                    Some(_) => leaf.gather(&mut self.numbers, |at| all[at]),
                }
            }
        }
    }

    fn add_texts(&mut self, leaf: &Leaf) {
        let strings = leaf.array.as_string::<i32>();
        let (offsets, bytes) = (strings.value_offsets(), strings.value_data());
        let between =
            |start: usize, end: usize| &bytes[offsets[start] as usize..offsets[end] as usize];
        let (all, first) = (between(0, strings.len()), self.lengths.len());
        let Some(nulls) = &leaf.nulls else {
            self.lengths.extend(offsets.windows(2).map(|pair| (pair[1] - pair[0]) as u32));
            return self.text.extend_from_slice(all);
        };
        leaf.gather(&mut self.lengths, |at| (offsets[at + 1] - offsets[at]) as u32);
        // As a rule no text stands hidden behind a null.
        if self.lengths[first..].iter().sum::<u32>() as usize == all.len() {
            return self.text.extend_from_slice(all);
        }
        nulls.valid_slices().for_each(|(start, end)| self.text.extend(between(start, end)));
    }

    pub fn texts(&self) -> impl ExactSizeIterator<Item = Text<'_>> {
        let mut rest = &self.text[..];
        self.lengths.iter().map(move |&length| {
            let text = Text { rest, length: length as usize };
            rest = &rest[text.length..];
            text
        })
    }

    /// Appends the levels as a page starts with them, and forgets them.
    pub fn write_levels(&mut self, page: &mut Vec<u8>) {
        for levels in self.repetitions.as_deref_mut().into_iter().chain([&mut self.definitions]) {
            let packed = levels.finish();
            page.extend_from_slice(&(packed.len() as u32).to_le_bytes());
            page.extend_from_slice(&packed);
        }
    }

    /// Keeps its room for the next page.
    pub fn clear(&mut self) {
        (self.rows, self.slots) = (0, 0);
        self.numbers.clear();
        self.text.clear();
        self.lengths.clear();
    }
}
