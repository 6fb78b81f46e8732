//! Values as bytes. These never outlive the process, so they are no part of the state format.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use super::block::Entry;
use super::note_loss;
use super::tree::Tree;

/// A value of a packed collection. Equal values must give equal bytes.
pub trait Pack: Sized {
    fn pack(&self, out: &mut Vec<u8>);

    /// Takes what [`Pack::pack`] has written off the front of `bytes`.
    fn unpack(bytes: &mut &[u8]) -> Option<Self>;
}

/// Implements [`Pack`] for a struct, given all of its fields.
#[macro_export]
macro_rules! pack_fields {
    ($name:ident { $($field:ident),+ }) => {
        impl $crate::packed::Pack for $name {
            fn pack(&self, out: &mut Vec<u8>) {
                $($crate::packed::Pack::pack(&self.$field, out);)+
            }

            fn unpack(bytes: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: $crate::packed::Pack::unpack(bytes)?),+ })
            }
        }
    };
}

pub(super) fn store(tree: &mut Tree, key: &[u8], value: &impl Pack) {
    let mut bytes = Vec::with_capacity(512);
    value.pack(&mut bytes);
    tree.insert(Entry { key, value: &bytes });
}

pub(super) fn load<V: Pack>(mut bytes: &[u8]) -> Option<V> {
    let value = V::unpack(&mut bytes);
    if value.is_none() {
        note_loss(format!("a {} is damaged", std::any::type_name::<V>()));
    }
    value
}

/// Seven bits to a byte, since most numbers are small.
impl Pack for u64 {
    fn pack(&self, out: &mut Vec<u8>) {
        let mut rest = *self;
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        let (mut number, mut shift) = (0, 0);
        loop {
            let byte = *bytes.split_off_first()?;
            number |= u64::from(byte & 0x7f).checked_shl(shift)?;
            if byte < 0x80 {
                return Some(number);
            }
            shift += 7;
        }
    }
}

impl Pack for i64 {
    fn pack(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.to_ne_bytes());
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self::from_ne_bytes(bytes.split_off(..8)?.try_into().ok()?))
    }
}

impl Pack for bool {
    fn pack(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        bytes.split_off_first().map(|byte| *byte == 1)
    }
}

impl Pack for () {
    fn pack(&self, _: &mut Vec<u8>) {}

    fn unpack(_: &mut &[u8]) -> Option<Self> {
        Some(())
    }
}

fn pack_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    (bytes.len() as u64).pack(out);
    out.extend_from_slice(bytes);
}

fn unpack_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u64::unpack(bytes)? as usize;
    bytes.split_off(..length)
}

impl Pack for Box<[u8]> {
    fn pack(&self, out: &mut Vec<u8>) {
        pack_bytes(self, out);
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        unpack_bytes(bytes).map(Into::into)
    }
}

impl Pack for String {
    fn pack(&self, out: &mut Vec<u8>) {
        pack_bytes(self.as_bytes(), out);
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        str::from_utf8(unpack_bytes(bytes)?).ok().map(Into::into)
    }
}

impl Pack for PathBuf {
    fn pack(&self, out: &mut Vec<u8>) {
        pack_bytes(self.as_os_str().as_bytes(), out);
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        unpack_bytes(bytes).map(|path| OsStr::from_bytes(path).into())
    }
}

impl Pack for Duration {
    fn pack(&self, out: &mut Vec<u8>) {
        (self.as_secs() as i64, u64::from(self.subsec_nanos())).pack(out);
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        <(i64, u64)>::unpack(bytes).map(|(seconds, nanos)| Self::new(seconds as u64, nanos as u32))
    }
}

impl<T: Pack> Pack for Option<T> {
    fn pack(&self, out: &mut Vec<u8>) {
        self.is_some().pack(out);
        self.iter().for_each(|value| value.pack(out));
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        if bool::unpack(bytes)? { T::unpack(bytes).map(Some) } else { Some(None) }
    }
}

impl<T: Pack> Pack for Vec<T> {
    fn pack(&self, out: &mut Vec<u8>) {
        (self.len() as u64).pack(out);
        self.iter().for_each(|item| item.pack(out));
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        (0..u64::unpack(bytes)?).map(|_| T::unpack(bytes)).collect()
    }
}

impl<A: Pack, B: Pack> Pack for (A, B) {
    fn pack(&self, out: &mut Vec<u8>) {
        self.0.pack(out);
        self.1.pack(out);
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        Some((A::unpack(bytes)?, B::unpack(bytes)?))
    }
}
