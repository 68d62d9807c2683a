//! A batch system and a site that only pretend. Each works with any other adapter, so that an
//! operator can try a real site without a pool, or a configuration without either.
//!
//! `FakeBatchConfig` builds a batch system that shows each running machine as a node, with made-up
//! ratios. `FakeSiteConfig` builds a site whose machines exist only in memory.

mod batch;
mod signal;
mod site;

pub use batch::FakeBatchConfig;
pub use site::FakeSiteConfig;
