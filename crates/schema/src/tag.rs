//! A scalar type in two printable bytes, small enough to travel with each value of a typed input.

use crate::number::MAX_DIGITS;
use crate::types::Type;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag(pub [u8; 2]);

impl Tag {
    /// Text with no type of its own, as a delimited cell is.
    pub const UNTYPED: Tag = Tag(*b"__");
    /// A string that is a hash already, in a dead letter that is read again.
    pub const HASHED: Tag = Tag(*b"##");
    /// A date in a sheet, which a column of times takes as its midnight.
    pub(crate) const MIDNIGHT: Tag = Tag(*b"@@");
    pub const STRING: Tag = Tag::simple(0);
    pub const JSON: Tag = Tag::simple(1);
    pub const BINARY: Tag = Tag::simple(2);
    pub const FLOAT: Tag = Tag::simple(9);
    pub const DOUBLE: Tag = Tag::simple(10);

    const fn simple(index: usize) -> Self {
        Tag([b't', b'a' + index as u8])
    }

    /// Anything but a scalar type is [`Tag::UNTYPED`].
    pub fn of(ty: &Type) -> Self {
        match *ty {
            Type::Decimal { precision, scale } => Tag([b'0' + precision, b'0' + scale]),
            _ => Type::SIMPLE
                .iter()
                .position(|simple| simple == ty)
                .map_or(Tag::UNTYPED, Tag::simple),
        }
    }

    pub fn ty(self) -> Type {
        match self.0.map(|byte| byte.wrapping_sub(b'0')) {
            [precision @ 1..=MAX_DIGITS, scale] if scale <= precision => {
                Type::Decimal { precision, scale }
            }
            _ => {
                let index = usize::from(self.0[1].wrapping_sub(b'a'));
                Type::SIMPLE.get(index).cloned().unwrap_or(Type::String)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_scalar_type_has_its_own_tag() {
        let decimals =
            [(1, 0), (38, 38)].map(|(precision, scale)| Type::Decimal { precision, scale });
        for ty in Type::SIMPLE.into_iter().chain(decimals) {
            assert_eq!(Tag::of(&ty).ty(), ty);
        }
        let named = [Tag::STRING, Tag::JSON, Tag::BINARY, Tag::FLOAT, Tag::DOUBLE].map(Tag::ty);
        assert_eq!(named, [Type::String, Type::Json, Type::Binary, Type::Float, Type::Double]);
    }
}
