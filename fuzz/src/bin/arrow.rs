#![no_main]

use skippr_decode::Format;

libfuzzer_sys::fuzz_target!(|input: &[u8]| skippr_fuzz::typed(input, Format::Arrow));
