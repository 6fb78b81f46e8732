//! One value, as a place in a chunk's text.

use std::ops::Range;

use skippr_schema::{DateFormat, Form, Origin, Shape, Tag};

use crate::{delimited, json};

/// No number or time is written longer, so longer text need not be unescaped to know its shape.
const LONGEST_TYPED_TEXT: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    /// The record has no such key.
    Absent,
    Null,
    Boolean,
    Number,
    String,
    /// A delimited cell, or text in XML.
    Untyped,
    /// A scalar of a typed input.
    Typed,
    Object,
    Array,
    Map,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Plain,
    Backslashes,
    DoubledQuotes,
    /// A delimited cell in which a backslash escapes quotes and itself.
    EscapedQuotes,
    /// It escapes delimiters and line ends too.
    EscapedMarks,
    /// And `\n` or `\t` stands for a control character.
    EscapedLetters,
    /// A container whose contents were not all noted. Only a `json` column can take it.
    Partial,
    /// A type with no value, in the sample that a typed input starts with.
    Missing,
}

/// One value. The span of a string leaves out its quotes.
#[derive(Clone, Copy, Debug)]
pub struct Cell {
    pub start: u32,
    pub end: u32,
    pub token: Token,
    pub detail: Detail,
    pub tag: Tag,
}

impl Cell {
    pub const ABSENT: Cell = Cell::new(0..0, Token::Absent, Detail::Plain);

    #[inline(always)]
    pub const fn new(span: Range<usize>, token: Token, detail: Detail) -> Self {
        Self { start: span.start as u32, end: span.end as u32, token, detail, tag: Tag::UNTYPED }
    }

    /// The cell in a text where `shift` more bytes, wrapping, stand before it.
    #[inline(always)]
    pub fn shifted(self, shift: usize) -> Self {
        Self {
            start: self.start.wrapping_add(shift as u32),
            end: self.end.wrapping_add(shift as u32),
            ..self
        }
    }

    #[inline(always)]
    pub fn span(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        matches!(self.token, Token::Absent | Token::Null)
    }

    #[inline(always)]
    pub fn is_container(self) -> bool {
        matches!(self.token, Token::Object | Token::Array | Token::Map)
    }

    /// The end counts, because an empty last cell starts where its row ends.
    #[inline(always)]
    pub fn contains(self, position: u32) -> bool {
        self.is_container() & (self.start <= position) & (position <= self.end)
    }

    #[inline(always)]
    pub fn append_value(self, text: &[u8], out: &mut Vec<u8>) {
        let raw = &text[self.span()];
        match self.detail {
            Detail::Backslashes => json::unescape(raw, out),
            Detail::DoubledQuotes => delimited::unescape(raw, text[self.end as usize], out),
            Detail::EscapedQuotes | Detail::EscapedMarks | Detail::EscapedLetters => {
                delimited::unescape_backslashes(
                    raw,
                    self.detail,
                    text.get(self.end as usize).copied(),
                    out,
                )
            }
            Detail::Plain | Detail::Partial | Detail::Missing => out.extend_from_slice(raw),
        }
    }

    #[inline(always)]
    pub fn value<'a>(self, text: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
        if self.detail == Detail::Plain {
            return &text[self.span()];
        }
        scratch.clear();
        self.append_value(text, scratch);
        scratch
    }

    /// The shape of a scalar. Nulls and containers have none.
    #[inline(always)]
    pub fn shape(self, text: &[u8], scratch: &mut Vec<u8>) -> Option<Shape> {
        let origin = match self.token {
            Token::Boolean | Token::Number => Origin::Literal,
            Token::String => Origin::Quoted,
            Token::Untyped => Origin::Cell,
            Token::Typed => return Some(self.typed_shape(text, scratch)),
            Token::Absent | Token::Null | Token::Object | Token::Array | Token::Map => return None,
        };
        if self.detail != Detail::Plain && self.span().len() > LONGEST_TYPED_TEXT {
            return Some(Shape::new(origin, Form::Text));
        }
        Some(Shape::of(self.value(text, scratch), origin))
    }

    #[inline(never)]
    fn typed_shape(self, text: &[u8], scratch: &mut Vec<u8>) -> Shape {
        Shape::typed((self.detail != Detail::Missing).then(|| self.value(text, scratch)), self.tag)
    }

    /// `shape`, which is this cell's, where a person has said how dates are written in text.
    pub fn obeying(self, shape: Shape, format: Option<&DateFormat>, text: &[u8]) -> Shape {
        match format.filter(|_| {
            matches!(self.token, Token::Untyped | Token::String)
                && self.span().len() <= LONGEST_TYPED_TEXT
        }) {
            Some(format) => {
                shape.obeying(format, self.value(text, &mut Vec::new()), &mut Vec::new())
            }
            None => shape,
        }
    }

    pub fn examined_shape(self, text: &[u8], scratch: &mut Vec<u8>) -> Option<Shape> {
        let shape = self.shape(text, scratch)?;
        Some(if self.token == Token::Typed {
            shape
        } else {
            shape.examined(self.value(text, scratch))
        })
    }
}
