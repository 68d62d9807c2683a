//! A batch system and a site that only pretend, and that each go with any other: to try a real
//! site without a pool, or a configuration without either.

mod batch;
mod signal;
mod site;

pub use batch::FakeBatchConfig;
pub use site::FakeSiteConfig;
