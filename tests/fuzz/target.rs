#![no_main]

mod properties;

libfuzzer_sys::fuzz_target!(|input: &[u8]| properties::check(input));
