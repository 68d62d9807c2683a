//! Indices into the policy, and the keys under which state is stored.
//!
//! An index holds only for one policy, as a reload may reorder the sites. So whatever is stored
//! goes by names.

use std::fmt;

use derive_more::{From, Into};
use dronekeeper_api::{JobShape, Name};
use serde::{Deserialize, Serialize};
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

/// Names the breaker of one machine type in one place.
///
/// The text is stored. If it changed, an upgrade would forget which machine types are failing.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct BreakerKey(Name);

impl BreakerKey {
    pub(super) fn new(site: &str, machine_type: &str, place: Option<&Name>) -> Self {
        Self(match place {
            Some(place) => format!("{site}/{machine_type} in {place}").into(),
            None => format!("{site}/{machine_type}").into(),
        })
    }
}

impl fmt::Display for BreakerKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// Names the jobs that share a back-off.
///
/// The text is stored. If it changed, an upgrade would launch once more for every job that is
/// backed off. It is the shape as messages describe it, and a test here pins those words.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ShapeKey(String);

impl ShapeKey {
    pub(crate) fn of(shape: &JobShape) -> Self {
        Self(shape.to_string())
    }
}

impl fmt::Display for ShapeKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use dronekeeper_api::{Constraint, Gpus, Need};

    use super::*;

    #[test]
    fn stored_keys_keep_their_text() {
        assert_eq!(BreakerKey::new("aws", "large", None).0, "aws/large");
        assert_eq!(BreakerKey::new("aws", "large", Some(&"spot".into())).0, "aws/large in spot");

        let shape = JobShape {
            min_nodes: 2,
            exclusive: true,
            gpus: Gpus { kind: Some("a100".into()), per_job: 2, ..Gpus::default() },
            constraint: Constraint::Feature("fast".into()),
            time_limit: Some(Duration::from_mins(90)),
            partitions: ["main".into(), "long".into()].into(),
            ..JobShape::of_tasks(1, Need { cores: 4, memory_mib: 8192, gpus: 0 })
        };
        assert_eq!(
            ShapeKey::of(&shape).0,
            "4 cores, 8GiB, 2 a100 GPU, 2 nodes, exclusive, features fast, for 1h30m, in main,long"
        );
    }
}
