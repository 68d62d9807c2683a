//! Reads YAML into a tree that remembers its line numbers, and typed sections out of that tree.
//!
//! `serde-saphyr` does the parsing. The tree is there for what serde's `flatten` and tagged enums
//! would lose: the line of a bad key under a `type:`, a hint at its spelling, and a site's defaults
//! for its machine types.

mod reader;
mod tree;

pub(super) use self::reader::keys_of;
pub(crate) use self::tree::{TYPE_KEY, Value};
