//! Any bytes decode as MySQL's events, statements and binary JSON without a panic.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| skippr_connector_mysql::decode_anything(input));
