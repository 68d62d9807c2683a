//! Tests that span several folders and need their private items, and so cannot live in `tests/`.

mod faults;
