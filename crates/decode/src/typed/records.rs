//! Records that a program hands over, value by value.

use skippr_schema::{Tag, Type};

use crate::chunk::{Chunk, Layout};
use crate::json::write_string;
use crate::tagged::{close, push_tag};
use skippr_columnar::print::spelling;

/// Tagged lines in the making. A value of JSON's own kinds is inferred as in JSON.
#[derive(Default)]
pub struct Records {
    text: Vec<u8>,
    count: u64,
}

impl Records {
    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// `null`, `true`, `false`, or a number.
    pub fn literal(&mut self, text: &str) {
        self.value(|out| out.extend_from_slice(text.as_bytes()));
    }

    pub fn integer(&mut self, value: i64) {
        self.value(|out| spelling::integer(value, out));
    }

    pub fn float(&mut self, value: f64) {
        if !value.is_finite() {
            push_tag(Tag::DOUBLE, &mut self.text);
        }
        self.value(|out| spelling::exact_float(value, out));
    }

    pub fn string(&mut self, text: &[u8]) {
        self.value(|out| write_string(text, out));
    }

    pub fn binary(&mut self, bytes: &[u8]) {
        let mut text = Vec::new();
        spelling::binary(bytes, &mut text);
        self.typed(&Type::Binary, &text);
    }

    pub fn typed(&mut self, ty: &Type, text: &[u8]) {
        push_tag(Tag::of(ty), &mut self.text);
        if ty.is_number() {
            self.value(|out| out.extend_from_slice(text))
        } else {
            self.string(text)
        }
    }

    pub fn key(&mut self, name: &[u8]) {
        write_string(name, &mut self.text);
        self.text.push(b':');
    }

    /// With `{` or `[`.
    pub fn open(&mut self, bracket: u8) {
        self.text.push(bracket);
    }

    pub fn close(&mut self, bracket: u8) {
        self.value(|out| close(bracket, out));
    }

    pub fn end_record(&mut self) {
        close(b'\n', &mut self.text);
        self.count += 1;
    }

    /// `earlier` is the count of the records before these.
    pub fn into_chunk(self, earlier: u64) -> Chunk {
        Chunk::new(self.text, 0, earlier + 1, Layout::Tagged { has_sample: false })
    }

    fn value(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.text);
        self.text.push(b',');
    }
}
