//! Each row's key as bytes, which are equal exactly if the keys are. They sort roughly as those do.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::ArrowError;
use skippr_columnar::print::Printer;

pub struct KeyBytes {
    bytes: Vec<u8>,
    /// Where each key starts, and where the last ends.
    offsets: Vec<usize>,
}

impl KeyBytes {
    /// `keys` has the key's columns alone. A key with a null has bytes that mean nothing.
    pub fn of(keys: &RecordBatch) -> Result<Self, ArrowError> {
        let printers = Printer::of_columns(keys)?;
        let encoders: Vec<_> = keys.columns().iter().zip(&printers).map(encoder).collect();
        let (mut bytes, mut offsets) = (Vec::new(), Vec::with_capacity(keys.num_rows() + 1));
        offsets.push(0);
        for row in 0..keys.num_rows() {
            encoders.iter().for_each(|encode| encode(row, &mut bytes));
            offsets.push(bytes.len());
        }
        Ok(Self { bytes, offsets })
    }

    pub fn get(&self, row: u32) -> &[u8] {
        &self.bytes[self.offsets[row as usize]..self.offsets[row as usize + 1]]
    }
}

type Encode<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

/// No byte of UTF-8 is 0xFF, so that ends a text.
fn encoder<'a>((array, printer): (&'a ArrayRef, &'a Printer)) -> Encode<'a> {
    if let Some(texts) = array.as_string_opt::<i32>() {
        return Box::new(|row, out| {
            out.extend_from_slice(texts.value(row).as_bytes());
            out.push(0xFF);
        });
    }
    if let Some(values) = array.as_fixed_size_binary_opt() {
        return Box::new(|row, out| out.extend_from_slice(values.value(row)));
    }
    // A NaN has many spellings in bits.
    let ty = array.data_type();
    let Some(width) = ty.primitive_width().filter(|_| !ty.is_floating()) else {
        return Box::new(|row, out| {
            printer.json(row, out);
            out.push(0xFF);
        });
    };
    let data = array.to_data();
    Box::new(move |row, out| {
        out.extend(data.buffers()[0][(data.offset() + row) * width..][..width].iter().rev())
    })
}
