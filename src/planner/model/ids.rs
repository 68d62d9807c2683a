//! Indices into the policy.
//!
//! An index holds only for one policy, as a reload may reorder the sites. So it is never stored.

use derive_more::{From, Into};
use typed_index_collections::TiVec;

/// A site's position in the policy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, From, Into)]
pub(crate) struct SiteId(usize);

/// A machine type's position in the policy, counted over all sites.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, From, Into)]
pub(crate) struct MachineTypeId(usize);

/// One value for each site.
pub(crate) type PerSite<T> = TiVec<SiteId, T>;

/// One value for each machine type.
pub(crate) type PerMachineType<T> = TiVec<MachineTypeId, T>;
