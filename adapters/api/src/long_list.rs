//! Room for the lists that a read of a large pool makes anew in each cycle.

/// Below this many bytes, what the allocator keeps back does not matter.
const LONG: usize = 1 << 20;
/// glibc maps a block of this size by itself, and gives its memory back to the system when it is freed.
const MAPPED: usize = 64 << 20;

/// An empty list for about `expected` items.
///
/// The allocator keeps smaller blocks for reuse, by thread and with gaps between them. In a pool of
/// 100,000 drones that would hold an eighth more memory than is ever in use. So a long list reserves
/// far more addresses than it needs. Those that it does not write to take no memory.
pub fn long_list<T>(expected: usize) -> Vec<T> {
    let size = size_of::<T>().max(1);
    let least = if expected * size < LONG { 0 } else { MAPPED / size };
    Vec::with_capacity(least.max(expected + expected / 8))
}
