//! Searches short runs of text eight bytes at a time, where a call to `memchr` would cost more.

const ONES: u64 = u64::from_ne_bytes([1; 8]);
const HIGHS: u64 = ONES << 7;

/// Marks the bytes of `word` below `bound`. Only the lowest mark is certain, which is the one used.
#[inline(always)]
pub(crate) fn below(word: u64, bound: u8) -> u64 {
    word.wrapping_sub(ONES * u64::from(bound)) & !word & HIGHS
}

#[inline(always)]
pub(crate) fn equal(word: u64, byte: u8) -> u64 {
    below(word ^ (ONES * u64::from(byte)), 1)
}

/// The first position from `at` that `marks` marks, or the end of the text.
#[inline(always)]
pub(crate) fn find(text: &[u8], mut at: usize, marks: impl Fn(u64) -> u64) -> usize {
    let first = |word: [u8; 8]| marks(u64::from_le_bytes(word)).trailing_zeros() as usize / 8;
    while let Some(&word) = text[at..].first_chunk() {
        match first(word) {
            8 => at += 8,
            found => return at + found,
        }
    }
    let mut word = [0; 8];
    word[..text.len() - at].copy_from_slice(&text[at..]);
    text.len().min(at + first(word))
}

/// The position of the next line feed from `at`, or the end of the text.
pub(crate) fn line_end(text: &[u8], at: usize) -> usize {
    memchr::memchr(b'\n', &text[at..]).map_or(text.len(), |found| at + found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_what_a_plain_search_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text: Vec<u8> = (0..random.usize(..30)).map(|_| random.u8(..)).collect();
            let plain = text.iter().position(|&b| b == b'"' || b < 8).unwrap_or(text.len());
            assert_eq!(find(&text, 0, |word| equal(word, b'"') | below(word, 8)), plain);
        }
    }
}
