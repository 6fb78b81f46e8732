//! Hashes JSON by what it means: a warehouse may order its keys, and respell its numbers and strings.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::values::{hash_text, mix};

/// Deeper values are hashed as they are spelled, which bounds the stack.
const MAX_DEPTH: usize = 500;

/// `None` if the text is no JSON. The hash of `null` is 0.
pub(super) fn hash(text: &[u8], seed: u64) -> Option<u64> {
    let mut parser = Parser { rest: text, seed, members: Vec::new() };
    parser.value(0).filter(|_| parser.rest.trim_ascii().is_empty())
}

struct Parser<'a> {
    rest: &'a [u8],
    seed: u64,
    /// The keys and values of the objects that are open.
    members: Vec<(u64, u64)>,
}

impl Parser<'_> {
    fn skip(&mut self, mark: u8) -> bool {
        self.rest = self.rest.trim_ascii_start();
        self.rest.strip_prefix(&[mark]).map(|rest| self.rest = rest).is_some()
    }

    fn value(&mut self, depth: usize) -> Option<u64> {
        if depth > MAX_DEPTH {
            None
        } else if self.skip(b'{') {
            self.object(depth + 1)
        } else if self.skip(b'[') {
            let mut hash = self.seed ^ u64::from(b'[');
            while !self.skip(b']') {
                hash = mix(mix(hash).wrapping_add(self.value(depth + 1)?));
                self.skip(b',');
            }
            Some(hash)
        } else if self.rest.starts_with(b"\"") {
            self.string()
        } else {
            let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
            match self.rest.split_off(..self.rest.iter().take_while(is_part).count())? {
                b"null" => Some(0),
                word @ (b"true" | b"false") => Some(xxh3_64_with_seed(word, !self.seed)),
                number => hash_number(number, self.seed),
            }
        }
    }

    /// Of two members with the same key, the last counts.
    fn object(&mut self, depth: usize) -> Option<u64> {
        let start = self.members.len();
        while !self.skip(b'}') {
            let key = self.string().filter(|_| self.skip(b':'))?;
            let value = self.value(depth)?;
            self.members.push((key, value));
            self.skip(b',');
        }
        self.members[start..].sort_by_key(|(key, _)| *key);
        let alike = self.members[start..].chunk_by(|one, other| one.0 == other.0);
        let hashes = alike.filter_map(<[_]>::last).map(|(key, value)| mix(key ^ mix(*value)));
        let hash = hashes.fold(self.seed ^ u64::from(b'{'), u64::wrapping_add);
        self.members.truncate(start);
        Some(mix(hash))
    }

    fn string(&mut self) -> Option<u64> {
        let (mut end, mut has_escapes) = (1, false);
        self.rest.starts_with(b"\"").then_some(())?;
        loop {
            match self.rest.get(end)? {
                b'"' => break,
                b'\\' => (end, has_escapes) = (end + 2, true),
                _ => end += 1,
            }
        }
        let quoted = self.rest.split_off(..=end)?;
        let unescaped = has_escapes.then(|| serde_json::from_slice::<String>(quoted).ok());
        let unescaped = unescaped.flatten();
        Some(hash_text(unescaped.as_ref().map_or(&quoted[1..end], String::as_bytes), self.seed))
    }
}

/// By its significant digits and their exponent, so that `1.50` and `15e-1` are one number.
fn hash_number(text: &[u8], seed: u64) -> Option<u64> {
    let mut parts = text.splitn(2, |byte| b"eE".contains(byte));
    let (mantissa, exponent) = (parts.next()?, parts.next().unwrap_or(b"0"));
    let mut exponent: i64 = str::from_utf8(exponent).ok()?.parse().ok()?;
    let unsigned = mantissa.strip_prefix(b"-").unwrap_or(mantissa);
    unsigned.first()?;
    let (mut hash, mut zeros, mut is_zero, mut is_fraction) = (seed, 0, true, false);
    for &byte in unsigned {
        exponent = exponent.wrapping_sub(is_fraction.into());
        match byte {
            b'.' if !is_fraction => is_fraction = true,
            b'0' => zeros += i64::from(!is_zero),
            b'1'..=b'9' => {
                hash = mix(hash ^ (zeros as u64) << 8 ^ u64::from(byte));
                (zeros, is_zero) = (0, false);
            }
            _ => return None,
        }
    }
    let scale = exponent.wrapping_add(zeros) << 1 | i64::from(unsigned.len() < mantissa.len());
    Some(mix(hash ^ if is_zero { 1 } else { scale as u64 }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_value_hash_alike_and_other_values_do_not() {
        let groups: &[&[&str]] = &[
            &[r#"{"a":1,"b":[true,null]}"#, r#" {"b": [true, null], "a": 2, "\u0061": 1.0} "#],
            &[r#"{"a":[true,null],"b":1}"#],
            &[r#"{"a":1,"b":[null,true]}"#],
            &["1.50", "15e-1", "0.015E+2"],
            &["-1.5"],
            &["15"],
            &["105"],
            &["150", "1.5e2"],
            &["0", "-0.0", "0e9"],
            &["12345678901234567890123"],
            &["12345678901234567890124"],
            &[r#""a\u0000""#, "\"a\u{FFFD}\""],
            &[r#""15""#],
            &[r#""true""#],
            &["true"],
            &["null"],
            &["[]"],
            &["[[]]"],
            &["[null]"],
            &["{}"],
            &[r#"{"a":null}"#],
        ];
        let mut seen = std::collections::HashSet::new();
        for group in groups {
            let hashes: Vec<_> = group.iter().map(|text| hash(text.as_bytes(), 7)).collect();
            assert!(hashes.iter().all(|one| *one == hashes[0]), "{group:?}");
            assert!(seen.insert(hashes[0].unwrap()), "{group:?}");
        }
        for broken in ["", "[1", "{\"a\"}", "\"a", "1 2", "1.2.3", "nul", &"[".repeat(9999)] {
            assert_eq!(hash(broken.as_bytes(), 7), None);
        }
    }
}
