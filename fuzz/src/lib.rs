//! In every input, the first byte chooses where the rest is cut into chunks.

#[path = "../../crates/decode/tests/decoding/properties.rs"]
pub mod properties;

use skippr_decode::{Format, ReadOptions};

use properties::{check_cuts, check_repair, check_transform};

pub fn text(input: &[u8], format: Format) {
    let Some((&cut, bytes)) = input.split_first() else { return };
    let record_path = (format == Format::Xml && cut % 4 == 0).then(|| "o".into());
    let options = ReadOptions { format: Some(format), record_path, ..ReadOptions::default() };
    check_cuts(bytes, &options, cut.into());
    check_repair(bytes, &options);
    check_transform(bytes, &options);
}

pub fn typed(input: &[u8], format: Format) {
    let Some((&cut, bytes)) = input.split_first() else { return };
    check_cuts(
        bytes,
        &ReadOptions { format: Some(format), ..ReadOptions::default() },
        usize::from(cut) * 16,
    );
}
