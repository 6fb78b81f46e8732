//! Folders such as `country=FR/`, in whose names Hive, Spark and DuckDB keep a column.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use skippr_schema::names::{normalize, stem};
use skippr_schema::{Key, Tag};

use crate::json::write_string;
use crate::tagged::push_tag;
use skippr_columnar::hive::{EMPTY_PARTITION, NULL_PARTITION};

/// How those writers spell a null.
const NULLS: [&str; 2] = [NULL_PARTITION, "NULL"];
/// `month=01` is padded only so that it sorts, and belongs in one column with `month=10`.
const CALENDAR_UNITS: [&str; 5] = ["month", "week", "day", "hour", "minute"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FolderKey {
    /// It holds nothing that JSON escapes.
    pub name: String,
    /// As tagged JSON. It is a whole number, an ISO date or text, however the file spells its own cells.
    pub value: Vec<u8>,
}

impl FolderKey {
    /// Those on the way to the file at `path`. Of two with one name, the inner one holds.
    pub fn all_in(path: &str) -> Vec<Self> {
        let mut keys: Vec<Self> = Vec::new();
        // An archive's name ends in `!`.
        let folders = path.rsplit('/').skip(1).filter(|folder| !folder.ends_with('!'));
        for key in folders.filter_map(Self::of) {
            if keys.iter().all(|earlier| stem(&earlier.name) != stem(&key.name)) {
                keys.insert(0, key);
            }
        }
        keys
    }

    fn of(folder: &str) -> Option<Self> {
        let (name, text) = folder.split_once('=')?;
        let is_empty = text == EMPTY_PARTITION;
        let [name, text] =
            [name, text].map(|part| percent_decode_str(part).decode_utf8().unwrap_or(part.into()));
        let is_name =
            name.chars().all(|letter| letter.is_alphanumeric() || "_-. ".contains(letter));
        // A name in base64 may end in `=`.
        (is_name && !normalize(&name).is_empty() && !folder.ends_with('=')).then_some(())?;
        let mut value = Vec::new();
        if NULLS.contains(&&*text) {
            value.extend(b"null");
        } else if is_empty {
            write_string(b"", &mut value);
        } else {
            let is_padded = text.len() == 2 && CALENDAR_UNITS.contains(&&*normalize(&name));
            let text = text.strip_prefix('0').filter(|_| is_padded).unwrap_or(&text);
            // As cells, `7` and `007` make one column of text, where JSON's kinds would make two.
            if text.strip_prefix('-').unwrap_or(text).bytes().all(|byte| byte.is_ascii_digit()) {
                push_tag(Tag::UNTYPED, &mut value);
            }
            write_string(text.as_bytes(), &mut value);
        }
        Some(Self { name: name.into(), value })
    }

    /// `keys`, and the column `sheet` with the last part of `path`. Unlike a folder's key, it takes
    /// another name where the header has that one.
    pub(crate) fn with_sheet(keys: &[Self], path: &str, header: &[Key]) -> Arc<[Self]> {
        let mut value = Vec::new();
        push_tag(Tag::STRING, &mut value);
        write_string(path.rsplit('/').next().unwrap_or(path).as_bytes(), &mut value);
        let names = ["sheet".into()].into_iter().chain((2..).map(|count| format!("sheet_{count}")));
        let mut free = names.map(|name| Self { name, value: value.clone() }).filter(|key| {
            !key.is_among(header) && keys.iter().all(|other| stem(&other.name) != key.name)
        });
        keys.iter().cloned().chain(free.next()).collect()
    }

    pub fn is_among(&self, header: &[Key]) -> bool {
        let name = stem(&self.name);
        header.iter().any(|key| stem(&key.text) == name)
    }
}
