//! What a site can tell of its machines, so that the operator need not write it down.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Memory, Name};

/// Prices, sizes and zones, as far as a site has found them out. The registry keeps the last value
/// of each entry, so a site may leave out whatever it cannot read just now.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Catalogue {
    /// The price of an hour, by [`Place::price_key`](crate::Place::price_key).
    pub prices: BTreeMap<Name, f64>,
    /// By [`Place::instance_type`](crate::Place::instance_type).
    pub sizes: BTreeMap<Name, Size>,
    /// The zone that a [`Place::zone`](crate::Place::zone) lies in, where that is only a part of one.
    pub zones: BTreeMap<Name, Name>,
}

/// What one machine offers to jobs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    /// Its CPUs, which count each thread.
    pub cores: u32,
    /// How many of those make one core.
    pub threads_per_core: u32,
    /// What the operating system leaves of its memory.
    pub memory: Memory,
    /// Its GPUs.
    pub gpus: u32,
}

impl Size {
    /// What a machine is sure to have if it may be of either size.
    #[must_use]
    pub fn least(self, other: Self) -> Self {
        // With more threads in each core, the same CPUs are fewer cores.
        let threads_per_core = self.threads_per_core.max(other.threads_per_core).max(1);
        let cores = self.cores.min(other.cores);
        Self {
            cores,
            threads_per_core: if cores.is_multiple_of(threads_per_core) {
                threads_per_core
            } else {
                1
            },
            memory: Memory::from_mib(self.memory.mib().min(other.memory.mib())),
            gpus: self.gpus.min(other.gpus),
        }
    }
}

/// What the operator has left out of a machine type, for its site's [`Catalogue`] to tell.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LeftOut {
    /// `cores` or `memory`.
    pub size: bool,
    /// `price_per_hour`.
    pub price: bool,
}
