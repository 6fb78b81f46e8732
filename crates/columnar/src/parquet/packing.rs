//! Parquet's two ways to pack whole numbers into few bits.

/// So many values are either a run, or packed.
const BLOCK: usize = 64;
/// In groups of eight values. Few enough for a header of one byte, which some readers expect.
const PACKED_GROUPS: u8 = 32;
const DELTA_BLOCK: usize = 128;
const DELTA_PART: usize = 32;

pub(super) fn width_of(largest: u64) -> u32 {
    u64::BITS - largest.leading_zeros()
}

fn varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn zigzag(value: i64, out: &mut Vec<u8>) {
    varint(((value << 1) ^ (value >> 63)) as u64, out);
}

/// Eight values take `width` bytes.
#[inline(always)]
fn pack<T: Copy + Into<u64>>(values: &[T; 8], width: u32, out: &mut Vec<u8>) {
    let end = out.len() + width as usize;
    let join =
        |values: &[T]| values.iter().rev().fold(0, |all: u64, &value| all << width | value.into());
    if width <= 8 {
        out.extend_from_slice(&join(values).to_le_bytes());
    } else if width <= 16 {
        let all = u128::from(join(&values[4..])) << (4 * width) | u128::from(join(&values[..4]));
        out.extend_from_slice(&all.to_le_bytes());
    } else {
        let (mut held, mut bits) = (0u128, 0);
        for &value in values {
            (held, bits) = (held | u128::from(value.into()) << bits, bits + width);
            if bits >= 64 {
                out.extend_from_slice(&(held as u64).to_le_bytes());
                (held, bits) = (held >> 64, bits - 64);
            }
        }
        out.extend_from_slice(&(held as u64).to_le_bytes());
    }
    out.truncate(end);
}

/// The hybrid of runs and bit-packing, for levels and dictionary indices. It encodes values as they
/// come, so that a million nulls take a few bytes while their page is open.
pub(super) struct Hybrid<T> {
    width: u32,
    encoded: Vec<u8>,
    /// A run that follows what is encoded, and may yet grow.
    run: (T, usize),
    /// Where the header of the last packed values stands, if more can join them.
    packed_header: Option<usize>,
    /// The first `waiting` of these follow the run.
    block: [T; BLOCK],
    waiting: usize,
}

impl<T: Copy + Default + PartialEq + Into<u64>> Hybrid<T> {
    pub fn new(width: u32) -> Self {
        let (encoded, run, packed_header, waiting) = Default::default();
        Self { width, encoded, run, packed_header, block: [T::default(); BLOCK], waiting }
    }

    pub fn memory(&self) -> usize {
        self.encoded.capacity()
    }

    pub fn bytes(&self) -> usize {
        self.encoded.len()
    }

    pub fn extend(&mut self, values: &[T]) {
        let (first, later) = values.split_at(values.len().min(self.room()));
        self.wait(first);
        let (blocks, rest) = later.as_chunks::<BLOCK>();
        blocks.iter().for_each(|block| self.encode(block));
        self.wait(rest);
    }

    pub fn repeat(&mut self, value: T, count: usize) {
        let (block, first) = ([value; BLOCK], count.min(self.room()));
        let (later, rest) = (count - first, (count - first) % BLOCK);
        self.wait(&block[..first]);
        if later > rest {
            self.lengthen_run(value, later - rest);
        }
        self.wait(&block[..rest]);
    }

    /// Returns all that it was given, and starts anew.
    pub fn finish(&mut self) -> Vec<u8> {
        if let count @ 1.. = std::mem::take(&mut self.waiting) {
            self.encode(&{ self.block }[..count]);
        }
        self.end_run();
        self.packed_header = None;
        std::mem::take(&mut self.encoded)
    }

    /// How many values would complete a block that has begun.
    fn room(&self) -> usize {
        (BLOCK - self.waiting) % BLOCK
    }

    fn wait(&mut self, values: &[T]) {
        self.block[self.waiting..][..values.len()].copy_from_slice(values);
        self.waiting += values.len();
        if self.waiting == BLOCK {
            self.waiting = 0;
            self.encode(&{ self.block });
        }
    }

    /// Only the last block may be short, since packed values go in eights.
    #[inline(always)]
    fn encode(&mut self, block: &[T]) {
        let first = block[0];
        if block[block.len() - 1] == first
            && block.iter().fold(true, |all, &other| all & (other == first))
        {
            return self.lengthen_run(first, block.len());
        }
        self.end_run();
        let has_room = |&header: &usize| self.encoded[header] >> 1 < PACKED_GROUPS;
        let header = self.packed_header.filter(has_room).unwrap_or_else(|| {
            self.encoded.push(1);
            self.encoded.len() - 1
        });
        self.packed_header = Some(header);
        self.encoded[header] += (block.len().div_ceil(8) << 1) as u8;
        let (groups, rest) = block.as_chunks();
        groups.iter().for_each(|group| pack(group, self.width, &mut self.encoded));
        if !rest.is_empty() {
            let padded = std::array::from_fn(|at| rest.get(at).copied().unwrap_or_default());
            pack(&padded, self.width, &mut self.encoded);
        }
    }

    fn lengthen_run(&mut self, value: T, count: usize) {
        if self.run.0 != value {
            self.end_run();
        }
        self.run = (value, self.run.1 + count);
    }

    #[inline(always)]
    fn end_run(&mut self) {
        if let (value, count @ 1..) = std::mem::take(&mut self.run) {
            varint((count << 1) as u64, &mut self.encoded);
            let bytes = value.into().to_le_bytes();
            self.encoded.extend_from_slice(&bytes[..self.width.div_ceil(8) as usize]);
            self.packed_header = None;
        }
    }
}

/// `DELTA_BINARY_PACKED`.
pub(super) fn deltas(values: &[i64], out: &mut Vec<u8>) {
    [DELTA_BLOCK, DELTA_BLOCK / DELTA_PART, values.len()]
        .into_iter()
        .for_each(|number| varint(number as u64, out));
    zigzag(values.first().copied().unwrap_or(0), out);
    let later = values.get(1..).unwrap_or_default();
    for (earlier, later) in values.chunks(DELTA_BLOCK).zip(later.chunks(DELTA_BLOCK)) {
        let steps = || later.iter().zip(earlier).map(|(value, before)| value.wrapping_sub(*before));
        let (least, mut block) = (steps().min().unwrap_or(0), [0u64; DELTA_BLOCK]);
        block
            .iter_mut()
            .zip(steps())
            .for_each(|(slot, step)| *slot = step.wrapping_sub(least) as u64);
        let parts = block.as_chunks::<DELTA_PART>().0;
        let widths: [u32; DELTA_BLOCK / DELTA_PART] =
            std::array::from_fn(|at| width_of(parts[at].iter().fold(0, |all, step| all | step)));
        zigzag(least, out);
        out.extend(widths.map(|width| width as u8));
        for (part, width) in parts.iter().zip(widths) {
            part.as_chunks().0.iter().for_each(|group| pack(group, width, out));
        }
    }
}
