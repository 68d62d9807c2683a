//! The tests that run the real program, in one binary.
//!
//! Those under `lab` need real servers; `tests/run` installs them.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod cli;
mod client;
mod imports;
mod lab;
mod stand_in;
mod support;
