#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| dronekeeper::fuzz::trace(input));
