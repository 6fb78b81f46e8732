//! A zstd frame for a plain page of 64-bit integers, laid out with no search for matches.
//!
//! Ids, counts and times mostly share their high bytes with the value before. The library finds
//! that out anew for every value, which costs a fifth of a load that has many such columns. Here
//! each value is a few low bytes as literals, and a match for the rest from 8 bytes back. All the
//! sequences of a block are then alike, and RFC 8878 lets a block state such a sequence once.

const VALUE_BYTES: usize = 8;
/// A match has at least three bytes.
const MOST_LOW_BYTES: usize = 5;
/// A block stands for at most 128 KiB.
const BLOCK_VALUES: usize = 16_000;
/// What a value with other high bytes costs, in bytes: a new block, and the reader's time for it.
const BREAK_COST: usize = 32;
const FEWEST_VALUES: usize = 256;
const SAMPLE_STEP: usize = 7;

const MAGIC: u32 = 0xFD2F_B528;
/// One segment, whose size follows in four bytes.
const FRAME_DESCRIPTOR: u8 = 0xA0;
const RAW_BLOCK: usize = 0;
const COMPRESSED_BLOCK: usize = 2;
const EMPTY_LAST_BLOCK: [u8; 3] = [1, 0, 0];
/// Literals that are not compressed, with a size of 20 bits.
const RAW_LITERALS: usize = 0b1100;
/// The literals' length, the offset and the match's length each have one code for the whole block.
const ONE_CODE_EACH: u8 = 0b0101_0100;

type Value = [u8; VALUE_BYTES];

/// `page` has levels, and from `start` on the values. `None` if the library would do much better.
pub(super) fn compress(page: &[u8], start: usize) -> Option<Vec<u8>> {
    let (levels, (values, [])) = (&page[..start], page[start..].as_chunks()) else { return None };
    if values.len() < FEWEST_VALUES || levels.len() > values.len() {
        return None;
    }
    let low_bytes = best_low_bytes(values)?;
    let mut frame = Frame::new(page.len().try_into().ok()?, low_bytes, values.len());
    levels.chunks(BLOCK_VALUES * VALUE_BYTES).for_each(|some| frame.raw_block(some));
    values.chunks(BLOCK_VALUES).for_each(|some| frame.blocks(some));
    frame.bytes.extend(EMPTY_LAST_BLOCK);
    // The sample may have misled.
    (frame.bytes.len() < values.len() * (low_bytes + 2)).then_some(frame.bytes)
}

/// The bits in which two neighbours differ.
fn change(pair: &[Value]) -> u64 {
    u64::from_le_bytes(pair[0]) ^ u64::from_le_bytes(pair[1])
}

fn best_low_bytes(values: &[Value]) -> Option<usize> {
    // How many values differ from the one before in just so many low bytes.
    let mut counts = [0; VALUE_BYTES + 1];
    for pair in values.windows(2).step_by(SAMPLE_STEP) {
        counts[VALUE_BYTES - change(pair).leading_zeros() as usize / 8] += 1;
    }
    let sampled: usize = counts.iter().sum();
    let cost = |low: usize| sampled * low + counts[low + 1..].iter().sum::<usize>() * BREAK_COST;
    let best = (1..=MOST_LOW_BYTES).min_by_key(|&low| cost(low))?;
    let has_many_repeats = counts[0] > sampled / 4;
    (!has_many_repeats && cost(best) <= sampled * (MOST_LOW_BYTES + 1)).then_some(best)
}

struct Frame {
    bytes: Vec<u8>,
    low_bytes: usize,
    has_match: bool,
}

impl Frame {
    fn new(content_bytes: u32, low_bytes: usize, values: usize) -> Self {
        let mut bytes = Vec::with_capacity(values * (low_bytes + 1));
        bytes.extend(MAGIC.to_le_bytes());
        bytes.push(FRAME_DESCRIPTOR);
        bytes.extend(content_bytes.to_le_bytes());
        Self { bytes, low_bytes, has_match: false }
    }

    /// Alternates between runs of values that share their high bytes, and values that are whole.
    fn blocks(&mut self, values: &[Value]) {
        let shift = 8 * self.low_bytes;
        let count = |from: usize, shares: bool| {
            let pairs = values[from - 1..].windows(2);
            pairs.take_while(|pair| (change(pair) >> shift == 0) == shares).count()
        };
        let mut at = 1 + count(1, false);
        self.raw_block(values[..at].as_flattened());
        while at < values.len() {
            // The first match names its offset otherwise, and so needs a block of its own.
            let run_end = at + if self.has_match { count(at, true) } else { 1 };
            let end = run_end + count(run_end, false);
            self.compressed_block(&values[at..run_end], &values[run_end..end]);
            at = end;
        }
    }

    fn push_three_bytes(&mut self, number: usize) {
        self.bytes.extend(&number.to_le_bytes()[..3]);
    }

    fn raw_block(&mut self, bytes: &[u8]) {
        self.push_three_bytes(bytes.len() << 3 | RAW_BLOCK << 1);
        self.bytes.extend(bytes);
    }

    /// Literals that are left after the last sequence are copied as they are, which gives `whole`.
    fn compressed_block(&mut self, run: &[Value], whole: &[Value]) {
        let (low, count) = (self.low_bytes, run.len());
        // A frame begins with 8 as the third of its recent offsets, and once used it is the first.
        // The last byte is the stream of bits: its end mark, and for the third offset one more bit.
        let (offset_code, bits) = if self.has_match { (0, 0b1) } else { (1, 0b11) };
        let match_code = (MOST_LOW_BYTES - low) as u8;
        let [high, rest] = (count as u16).to_be_bytes();
        let section = [0x80 | high, rest, ONE_CODE_EACH, low as u8, offset_code, match_code, bits];
        // A count below 128 takes one byte.
        let section = &section[usize::from(count < 128)..];
        let literals = count * low + whole.len() * VALUE_BYTES;
        self.push_three_bytes((3 + literals + section.len()) << 3 | COMPRESSED_BLOCK << 1);
        self.push_three_bytes(literals << 4 | RAW_LITERALS);

        // Copying a whole value is one instruction. The next one overwrites its high bytes.
        let start = self.bytes.len();
        self.bytes.resize(start + count * low + VALUE_BYTES, 0);
        let out = &mut self.bytes[start..];
        for (at, value) in run.iter().enumerate() {
            out[at * low..][..VALUE_BYTES].copy_from_slice(value);
        }
        self.bytes.truncate(start + count * low);
        self.bytes.extend(whole.as_flattened());
        self.bytes.extend(section);
        self.has_match = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page_of(levels: usize, values: impl Iterator<Item = i64>) -> Vec<u8> {
        (0..levels).map(|at| at as u8).chain(values.flat_map(i64::to_le_bytes)).collect()
    }

    #[test]
    fn library_reads_back_every_frame() {
        let mut frames = 0;
        for seed in 0..600 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let (count, levels) = (random.usize(200..40_000), random.usize(..300));
            let (mut base, step) = (random.i64(..) >> random.u32(..64), 1 << random.u32(..34));
            let (spread, rarity) = (1 << random.u32(..42), 1 << random.u32(3..16));
            let value = |_| {
                base = base.wrapping_add(random.i64(0..step));
                let noise =
                    if random.u32(..rarity) == 0 { random.i64(..) } else { random.i64(0..spread) };
                base.wrapping_add(noise)
            };
            let page = page_of(levels, (0..count).map(value));
            if let Some(frame) = compress(&page, levels) {
                assert!(zstd::bulk::decompress(&frame, page.len()).unwrap() == page, "seed {seed}");
                assert!(zstd::decode_all(&*frame).unwrap() == page, "seed {seed}");
                frames += 1;
            }
        }
        assert!(frames > 300, "{frames}");
    }

    #[test]
    fn ids_take_about_a_byte_each_and_other_patterns_are_left_to_the_library() {
        let size = |value: fn(i64) -> i64| {
            compress(&page_of(0, (0..10_000).map(value)), 0).map(|frame| frame.len())
        };
        assert!(size(|at| (1 << 40) + at).unwrap() < 11_000);
        assert_eq!(size(|at| at / 10), None);
        assert_eq!(size(|at| if at % 2 == 0 { at } else { -at }), None);
    }
}
