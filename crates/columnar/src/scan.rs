//! Searches short runs of text 16 bytes at a time, where a call to `memchr` would cost more.
//!
//! Every x86-64 and Arm processor has vectors of that size, and most values end within one.

use wide::u8x16;

pub type Block = u8x16;

#[inline(always)]
pub fn below(block: Block, bound: u8) -> Block {
    block.min(Block::splat(bound - 1)).simd_eq(block)
}

#[inline(always)]
pub fn equal(block: Block, byte: u8) -> Block {
    block.simd_eq(Block::splat(byte))
}

#[inline(always)]
pub fn no_digit(block: Block) -> Block {
    !below(block - Block::splat(b'0'), 10)
}

/// The first position from `at` that `marks` marks, or the end of the text.
#[inline(always)]
pub fn find(text: &[u8], mut at: usize, marks: impl Fn(Block) -> Block) -> usize {
    while let Some(&block) = text.get(at..at + 16).and_then(<[u8]>::first_chunk) {
        match marks(Block::from_array(block)).to_bitmask() {
            0 => at += 16,
            found => return at + found.trailing_zeros() as usize,
        }
    }
    text.len().min(
        at + marks(Block::from_array(padded(&text[at..]))).to_bitmask().trailing_zeros() as usize,
    )
}

/// Every position that `marks` marks.
#[inline(always)]
pub fn find_all(text: &[u8], marks: impl Fn(Block) -> Block) -> Vec<u32> {
    let (mut found, (steps, rest)) = (Vec::with_capacity(text.len() / 6), text.as_chunks::<64>());
    for (step, start) in steps.iter().chain([&padded(rest)]).zip((0u32..).step_by(64)) {
        let blocks = step.as_chunks().0.iter().rev();
        let mut bits = blocks.fold(0, |all, &block| {
            all << 16 | u64::from(marks(Block::from_array(block)).to_bitmask())
        });
        let end = found.len() + bits.count_ones() as usize;
        // Ten at a time, since a loop's end is what a processor guesses wrong.
        while found.len() < end {
            found.extend_from_slice(&std::array::from_fn::<u32, 10, _>(|_| {
                let at = start + bits.trailing_zeros();
                bits &= bits.wrapping_sub(1);
                at
            }));
        }
        found.truncate(end);
    }
    found.truncate(found.partition_point(|&at| (at as usize) < text.len()));
    found
}

/// The end of a text, with zeros after it.
#[cold]
pub fn padded<const N: usize>(rest: &[u8]) -> [u8; N] {
    let mut block = [0; N];
    block[..rest.len()].copy_from_slice(rest);
    block
}

/// The position of the next line feed from `at`, or the end of the text.
pub fn line_end(text: &[u8], at: usize) -> usize {
    memchr::memchr(b'\n', &text[at..]).map_or(text.len(), |found| at + found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_what_a_plain_search_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text: Vec<u8> = (0..random.usize(..50)).map(|_| random.u8(..)).collect();
            let plain = text.iter().position(|&b| b == b'"' || b < 8).unwrap_or(text.len());
            assert_eq!(find(&text, 0, |word| equal(word, b'"') | below(word, 8)), plain);
        }
    }
}
