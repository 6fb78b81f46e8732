//! Some adjacent entries of a collection, as bytes.

/// A block that has grown past this size is split, unless it is one entry.
pub(super) const BLOCK_BYTES: usize = 16 << 10;

const SPAN_BYTES: usize = 12;

#[derive(Clone, Default)]
pub(super) struct Block {
    /// In the order of the keys.
    spans: Vec<Span>,
    /// Entries are only appended, so this also has those that were replaced or removed.
    bytes: Vec<u8>,
}

/// Where an entry's key and value lie.
#[derive(Clone, Copy)]
struct Span {
    start: u32,
    key_end: u32,
    end: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
}

impl Entry<'_> {
    pub fn size(&self) -> usize {
        self.key.len() + self.value.len() + SPAN_BYTES
    }
}

impl Block {
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + self.spans.len() * SPAN_BYTES
    }

    pub fn get(&self, index: usize) -> Option<Entry<'_>> {
        self.spans.get(index).map(|span| self.entry(span))
    }

    fn entry(&self, &Span { start, key_end, end }: &Span) -> Entry<'_> {
        let key = &self.bytes[start as usize..key_end as usize];
        Entry { key, value: &self.bytes[key_end as usize..end as usize] }
    }

    /// The index of the key, or else the one that it would get.
    pub fn search(&self, key: &[u8]) -> Result<usize, usize> {
        match self.spans.last() {
            // Most collections are filled in order.
            Some(last) if self.entry(last).key < key => Err(self.len()),
            _ => self.spans.binary_search_by(|span| self.entry(span).key.cmp(key)),
        }
    }

    pub fn insert(&mut self, index: usize, Entry { key, value }: Entry) {
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
        let (key_end, end) = (start + key.len() as u32, self.bytes.len() as u32);
        self.spans.insert(index, Span { start, key_end, end });
    }

    pub fn remove(&mut self, index: usize) {
        self.spans.remove(index);
    }

    /// Drops what was replaced or removed. If the block is still nearly full, it gives up the second
    /// half of its entries.
    pub fn compact(&mut self) -> Option<Self> {
        let size: usize = self.spans.iter().map(|span| self.entry(span).size()).sum();
        let is_split = size > BLOCK_BYTES * 7 / 8 && self.len() > 1;
        let kept = if is_split { self.len() / 2 } else { self.len() };
        let (first, second) = self.spans.split_at(kept);
        let [first, second] = [first, second].map(|spans| {
            let mut block = Self::default();
            spans.iter().for_each(|span| block.insert(block.len(), self.entry(span)));
            block
        });
        *self = first;
        is_split.then_some(second)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.size());
        out.extend_from_slice(&self.bytes);
        for &Span { start, key_end, end } in &self.spans {
            let words = [start, key_end, end];
            out.extend_from_slice(words.map(u32::to_ne_bytes).as_flattened());
        }
        out
    }

    /// `bytes` must be what [`Block::encode`] has made of a block with this many entries.
    pub fn decode(mut bytes: Vec<u8>, entries: usize) -> Self {
        let spans_at = bytes.len() - entries * SPAN_BYTES;
        let span = |words: &[[u8; 4]; 3]| {
            let [start, key_end, end] = words.map(u32::from_ne_bytes);
            Span { start, key_end, end }
        };
        let spans = bytes[spans_at..].as_chunks().0.as_chunks().0.iter().map(span).collect();
        bytes.truncate(spans_at);
        Self { spans, bytes }
    }
}
