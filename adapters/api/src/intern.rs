//! One copy of equal values.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::hash::{BuildHasher, Hash};

/// The `Arc` or `Rc` in `known` that equals `value`, which is added if there is none.
///
/// A million jobs have few shapes and owners. With one copy of each they take little memory, and two
/// equal ones are told by their address.
pub fn intern<T, Pointer>(known: &mut HashSet<Pointer, impl BuildHasher>, value: T) -> Pointer
where
    T: Eq + Hash,
    Pointer: Borrow<T> + From<T> + Clone + Eq + Hash,
{
    known.get(&value).cloned().unwrap_or_else(|| {
        let shared = Pointer::from(value);
        known.insert(shared.clone());
        shared
    })
}
