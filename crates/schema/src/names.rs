//! The one naming rule, shared by every destination.

use std::collections::HashSet;

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;
use xxhash_rust::xxh3::xxh3_64;

/// The fields that say what came with a message's value. They are fields like any other, so that
/// keys, transforms and partitions can name them, and only they keep their leading `_`.
pub const MESSAGE_FIELDS: [&str; 5] =
    ["_skippr_key", "_skippr_headers", "_skippr_timestamp", "_skippr_partition", "_skippr_offset"];

/// True only of a spelling that [`normalize`] leaves as it is, and of most of those.
pub fn is_normal(spelling: &str) -> bool {
    let is_word = |word: &[u8]| {
        !word.is_empty() && word.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'))
    };
    spelling.as_bytes().split(|&byte| byte == b'_').all(is_word)
}

/// Lower-cases `spelling` and joins its runs of letters and digits with `_`. May be empty.
pub fn normalize(spelling: &str) -> String {
    if is_normal(spelling) {
        return spelling.into();
    }
    let mut name = String::with_capacity(spelling.len());
    let mut in_word = false;
    for letter in spelling.nfc().flat_map(char::to_lowercase) {
        // Many scripts write vowels and tones as marks, which belong to the letter before them.
        let belongs = letter.is_alphanumeric() || (in_word && is_combining_mark(letter));
        if belongs {
            if !in_word && !name.is_empty() {
                name.push('_');
            }
            name.push(letter);
        }
        in_word = belongs;
    }
    let is_within = |field| {
        let rest = spelling.strip_prefix(field);
        rest.is_some_and(|rest: &str| rest.is_empty() || rest.starts_with(['_', '.']))
    };
    if MESSAGE_FIELDS.into_iter().any(is_within) {
        name.insert(0, '_');
    }
    name
}

/// Spellings with one stem give one name. Keys such as `%` and `#` give none, and stay apart.
pub fn stem(spelling: &str) -> String {
    Some(normalize(spelling)).filter(|name| !name.is_empty()).unwrap_or_else(|| spelling.into())
}

/// The first of `wanted`, `wanted_2`, `wanted_3` and so on that `is_free` accepts.
pub fn first_free(wanted: &str, mut is_free: impl FnMut(&str) -> bool) -> String {
    let (mut name, mut suffix) = (wanted.to_owned(), 1);
    while !is_free(&name) {
        suffix += 1;
        name = format!("{wanted}_{suffix}");
    }
    name
}

/// Adds the [`first_free`] name to `taken`, and returns it.
pub(crate) fn claim(wanted: &str, taken: &mut HashSet<String>) -> String {
    first_free(wanted, |name| taken.insert(name.into()))
}

/// `name` in at most `bytes` bytes. One that is cut ends in a hash of the whole, and so stays distinct.
pub fn shortened(mut name: String, bytes: usize) -> String {
    if name.len() > bytes {
        let hash = format!("_{:016x}", xxh3_64(name.as_bytes()));
        name.truncate(name.floor_char_boundary(bytes - hash.len()));
        name += &hash;
    }
    name
}

/// Spells a name as one path component that is not hidden and differs for different names.
pub fn path_component(name: &str) -> String {
    let mut component = String::new();
    for letter in name.chars() {
        let inner = !component.is_empty() && letter == '.';
        if letter.is_alphanumeric() || matches!(letter, '_' | '-') || inner {
            component.push(letter);
        } else {
            for byte in letter.encode_utf8(&mut [0; 4]).bytes() {
                component.push_str(&format!("%{byte:02X}"));
            }
        }
    }
    if component.is_empty() { "%".into() } else { component }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_letters_and_digits_of_any_script() {
        for (spelling, name) in [
            (" Unit Price ($) ", "unit_price"),
            ("__id__", "id"),
            ("a.b--c", "a_b_c"),
            ("GRÖSSE", "grösse"),
            ("Cafe\u{301}", "café"),
            ("हिन्दी नाम", "हिन्दी_नाम"),
            ("%", ""),
        ] {
            assert_eq!(normalize(spelling), name);
        }
    }

    #[test]
    fn name_never_leaves_its_folder() {
        assert_eq!(path_component("../a/b"), "%2E.%2Fa%2Fb");
        assert_eq!(path_component("sqs.orders"), "sqs.orders");
        assert_eq!(path_component(""), "%");
    }
}
