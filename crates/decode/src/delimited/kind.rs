//! The rough kinds of cells and columns, by which a row is seen to belong in a table or not.

use serde::{Deserialize, Serialize};
use skippr_schema::{Form, Origin, Shape};

use super::rows::Row;
use crate::input::charset;

/// How many rows show a column's kind.
const KIND_ROWS: usize = 50;
const LONGEST_CODE: usize = 32;
const SHORTEST_HASH: usize = 16;
const EMAIL: CellKind = CellKind::Pattern(1);
const URL: CellKind = CellKind::Pattern(2);
const HASH: CellKind = CellKind::Pattern(3);

/// Part of the state format, in dead letters' contexts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum CellKind {
    Number,
    Date,
    Boolean,
    /// An email address, a URL, a hash, or a code such as `A-17`. Codes that differ only in their digits are alike.
    Pattern(u32),
    Words,
}

impl CellKind {
    /// `None` if the cell is empty, a null word, or a mark such as `?` that stands for no value.
    pub fn of(text: &[u8]) -> Option<Self> {
        Some(match Shape::of(&charset::readable(text), Origin::Cell).form {
            Form::NullWord => return None,
            Form::Boolean => CellKind::Boolean,
            Form::Number(_) | Form::Separated { .. } => CellKind::Number,
            Form::Text if text.iter().all(|byte| b"?-.*_=+:/".contains(byte)) => return None,
            Form::Text
                if let [figure @ .., b'0'..=b'9', b'%'] = text
                    && figure.iter().all(|byte| b"0123456789.,-".contains(byte)) =>
            {
                CellKind::Number
            }
            Form::Text => Self::of_text(text),
            _ => CellKind::Date,
        })
    }

    fn of_text(text: &[u8]) -> Self {
        let is_hash = |byte: &u8| byte.is_ascii_hexdigit() || *byte == b'-';
        let is_one_word = !text.contains(&b' ');
        if is_one_word
            && text.iter().skip(1).skip_while(|&&byte| byte != b'@').any(|&byte| byte == b'.')
        {
            EMAIL
        } else if text.starts_with(b"http://") || text.starts_with(b"https://") {
            URL
        } else if text.len() >= SHORTEST_HASH && text.iter().all(is_hash) {
            HASH
        } else if text.len() <= LONGEST_CODE && text.iter().any(u8::is_ascii_digit) {
            let runs = text.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
            let marks = runs.map(|run| if run[0].is_ascii_digit() { b'0' } else { run[0] });
            CellKind::Pattern(
                marks.fold(0, |hash: u32, mark| hash.wrapping_mul(31).wrapping_add(mark.into())),
            )
        } else {
            CellKind::Words
        }
    }

    pub fn is_typed(self) -> bool {
        matches!(self, CellKind::Number | CellKind::Date | CellKind::Boolean)
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Column {
    /// That of most of its values. `None` if it has none.
    pub kind: Option<CellKind>,
    has_typed_value: bool,
}

impl Column {
    pub fn of<'a>(rows: impl IntoIterator<Item = &'a Row<'a>>, column: usize) -> Self {
        let kinds: Vec<CellKind> =
            rows.into_iter().take(KIND_ROWS).filter_map(|row| row.kind(column)).collect();
        let is_most =
            |kind: &&CellKind| kinds.iter().filter(|other| other == kind).count() * 2 > kinds.len();
        Self {
            kind: kinds.iter().find(is_most).copied().or(kinds.first().map(|_| CellKind::Words)),
            has_typed_value: kinds.iter().any(|kind| kind.is_typed()),
        }
    }

    pub fn is_typed(self) -> bool {
        self.kind.is_some_and(CellKind::is_typed)
    }

    /// Whether a value of this kind would be a stranger here.
    pub fn is_foreign(self, kind: Option<CellKind>) -> bool {
        match (self.kind, kind) {
            (None, _) | (_, None) => false,
            (Some(usual), Some(kind)) if usual.is_typed() => usual != kind,
            (Some(usual), Some(kind @ (EMAIL | URL))) => usual != kind,
            (Some(_), Some(kind)) => kind.is_typed() && !self.has_typed_value,
        }
    }
}
