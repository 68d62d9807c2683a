#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| dronekeeper::fuzz::config(input));
