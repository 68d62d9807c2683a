//! Puts waiting jobs on hosts, in their order, and opens new hosts for those that find none.
//!
//! Packing owns no state and knows no drones. It takes the jobs, the [`Host`]s that exist or are on
//! their way, and the plan's headroom. It returns a [`Packing`]: the machine types to launch, the
//! hosts that jobs count on, and a [`Verdict`] on every job.
//!
//! Each job takes the first hosts that suit it, and new hosts go to the end. So once the new
//! hosts are on their way, packing again repeats every choice and launches nothing.

mod choice;
mod free_room;
mod host;
mod host_set;
mod packer;
mod parts;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::BTreeMap;
use std::sync::Arc;

use dronekeeper_api::{JobGroup, JobShape, Name};

pub(super) use self::host::{Host, Readiness};
use self::packer::Packer;
pub(super) use self::verdict::Verdict;
use super::limits::Headroom;
use super::model::{MachineTypeId, Policy};

/// Jobs that packing treats alike. If one of them finds no place, the next is not tried again.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct JobClass {
    shape: Arc<JobShape>,
}

impl JobClass {
    /// `Packer::index_of` caches this, and must be kept in step with it.
    pub(super) fn of(group: &JobGroup) -> Self {
        Self { shape: group.shape.clone() }
    }
}

/// For each class: the verdicts on its jobs in their order, each with how many in a row it holds for.
pub(super) type Verdicts = BTreeMap<JobClass, Vec<(Verdict, u64)>>;

/// Jobs of one class that wait for the same reason.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Waiting {
    pub(super) shape: Arc<JobShape>,
    pub(super) first_id: Name,
    pub(super) count: u64,
    pub(super) verdict: Verdict,
}

/// How the admitted jobs of one class fared.
#[derive(Debug, Clone)]
pub(super) struct ClassOutcome {
    pub(super) shape: Arc<JobShape>,
    pub(super) first_id: Name,
    pub(super) count: u64,
    /// How often the jobs counted on an idle drone.
    pub(super) idle_drones: u64,
    /// Some of the jobs count on a drone that is not there yet.
    pub(super) awaits_drones: bool,
}

#[derive(Debug, Default)]
pub(super) struct Packing {
    /// The machine type of each new host. They have been taken from the headroom.
    pub(super) launch: Vec<MachineTypeId>,
    /// The given hosts that jobs count on, by index.
    pub(super) claimed: Vec<usize>,
    pub(super) waiting: Vec<Waiting>,
    pub(super) verdicts: Verdicts,
    pub(super) classes: Vec<ClassOutcome>,
}

/// Packs all `jobs` that `admit` lets in. The others keep the verdict that it gives them.
pub(super) fn pack<'a>(
    policy: &'a Policy,
    jobs: &[JobGroup],
    hosts: Vec<Host<'a>>,
    headroom: &mut Headroom<'a>,
    mut admit: impl FnMut(&JobGroup) -> Result<(), Verdict>,
) -> Packing {
    let mut run = |mut packer: Packer<'a>| {
        for group in jobs {
            match admit(group) {
                Ok(()) => _ = packer.add(group, group.count),
                Err(verdict) => packer.pass_over(group, verdict),
            }
        }
        packer
    };
    let mut unplaced = Vec::new();
    if policy.machine_types.keys().any(|machine_type| headroom.allows_one(machine_type)) {
        // A first round without launches tells what work the new hosts will have to share. Without
        // that, the first job would choose a machine that is just large enough for itself.
        let trial = run(Packer::new(policy, hosts.clone(), None, Vec::new()));
        unplaced = trial.unplaced();
        if unplaced.is_empty() {
            return trial.finish(headroom);
        }
    }
    run(Packer::new(policy, hosts, Some(headroom.clone()), unplaced)).finish(headroom)
}

/// Packs only the first admitted job that finds a place.
pub(super) fn pack_first<'a>(
    policy: &'a Policy,
    jobs: &[JobGroup],
    hosts: Vec<Host<'a>>,
    headroom: &mut Headroom<'a>,
    mut admit: impl FnMut(&JobGroup) -> Result<(), Verdict>,
) -> Packing {
    let mut packer = Packer::new(policy, hosts, Some(headroom.clone()), Vec::new());
    for group in jobs {
        match admit(group) {
            Ok(()) if packer.add(group, 1) => break,
            Ok(()) => {}
            Err(verdict) => packer.pass_over(group, verdict),
        }
    }
    packer.finish(headroom)
}
