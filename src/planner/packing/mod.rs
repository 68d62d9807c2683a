//! Puts waiting jobs on hosts, in their order, and opens new hosts for those that find none.
//!
//! Each job takes the first hosts that suit it, and new hosts go to the end. So once the new
//! hosts are on their way, packing again repeats every choice and launches nothing.

mod choice;
mod floor;
mod packer;
mod parts;
#[cfg(test)]
mod properties;
mod scraps;
mod verdict;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{Hardware, JobGroup, JobShape, Name, Room};

use self::packer::Packer;
pub(crate) use self::verdict::Verdict;
use super::Policy;
use super::explain::Verdicts;
use super::headroom::Headroom;

/// A node, or a machine that will be one.
#[derive(Debug, Clone)]
pub(super) struct Host<'a> {
    /// `None` while it is no node.
    pub(super) name: Option<&'a Name>,
    pub(super) room: Room,
    pub(super) features: &'a [Name],
    /// Empty if it serves all.
    pub(super) partitions: &'a [Name],
    pub(super) gpu_type: Option<&'a Name>,
    /// How long it will go on taking jobs.
    pub(super) life: Option<Duration>,
    /// Its machine will be taken away, so the batch system lets no longer job onto it, nor any
    /// job without a time limit.
    pub(super) longest_job: Option<Duration>,
    pub(super) readiness: Readiness,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Readiness {
    Ready,
    /// Ready, and paid for with nothing to do.
    IdleDrone,
    Coming,
    New,
}

impl<'a> Host<'a> {
    pub(super) fn of_hardware(hardware: &'a Hardware, partitions: &'a [Name]) -> Self {
        Self {
            name: None,
            room: Room::empty(hardware),
            features: &hardware.features,
            partitions,
            gpu_type: hardware.gpu_type.as_ref(),
            life: None,
            longest_job: None,
            readiness: Readiness::New,
        }
    }

    fn of_type(policy: &'a Policy, kind: usize) -> Self {
        let kind = &policy.machine_types[kind];
        Self {
            life: kind.life(),
            longest_job: policy.longest_job(kind),
            ..Self::of_hardware(&kind.hardware, &kind.partitions)
        }
    }

    /// The end of a lifetime only drains, so that alone keeps off no job without a time limit.
    fn lasts_for(&self, shape: &JobShape) -> bool {
        match shape.time_limit {
            Some(limit) => [self.life, self.longest_job].iter().flatten().all(|&it| limit <= it),
            None => self.longest_job.is_none(),
        }
    }

    fn suits(&self, shape: &JobShape) -> bool {
        shape.can_use(&self.room)
            && self.name.is_none_or(|name| shape.excluded.binary_search(name).is_err())
            && self.lasts_for(shape)
            && shape.admits(self.features, self.partitions, self.gpu_type)
    }
}

/// Jobs of one shape that wait for the same reason.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Waiting {
    pub(super) shape: Arc<JobShape>,
    pub(super) first_id: Name,
    pub(super) count: u64,
    pub(super) verdict: Verdict,
}

/// How the runnable jobs of one shape fared.
#[derive(Debug, Clone)]
pub(super) struct ShapeOutcome {
    pub(super) shape: Arc<JobShape>,
    pub(super) first_id: Name,
    pub(super) count: u64,
    /// How often they counted on an idle drone.
    pub(super) idle_drones: u64,
    /// They count on a drone that is not there yet.
    pub(super) awaits_drones: bool,
}

#[derive(Debug, Default)]
pub(super) struct Packing {
    /// The machine type of each new host.
    pub(super) launch: Vec<usize>,
    /// The given hosts that jobs count on, by index.
    pub(super) claimed: Vec<usize>,
    pub(super) waiting: Vec<Waiting>,
    pub(super) verdicts: Verdicts,
    pub(super) shapes: Vec<ShapeOutcome>,
}

/// Packs all `jobs` but those that have an `excuse`.
pub(super) fn pack<'a>(
    policy: &'a Policy,
    jobs: &[JobGroup],
    hosts: Vec<Host<'a>>,
    headroom: &mut Headroom<'a>,
    mut excuse: impl FnMut(&JobGroup) -> Option<Verdict>,
) -> Packing {
    let mut run = |mut packer: Packer<'a>| {
        for group in jobs {
            packer.add(group, group.count, excuse(group));
        }
        packer
    };
    let mut homeless = BTreeMap::new();
    if (0..policy.machine_types.len()).any(|kind| headroom.allows_one(kind)) {
        // A first round without launches tells what work the new hosts will have to share.
        let trial = run(Packer::new(policy, hosts.clone(), None, BTreeMap::new()));
        homeless = trial.homeless();
        if homeless.is_empty() {
            return trial.finish(headroom);
        }
    }
    run(Packer::new(policy, hosts, Some(headroom.clone()), homeless)).finish(headroom)
}

/// Packs only the first job that some machine type could run.
pub(super) fn pack_first<'a>(
    policy: &'a Policy,
    jobs: &[JobGroup],
    hosts: Vec<Host<'a>>,
    headroom: &mut Headroom<'a>,
    mut excuse: impl FnMut(&JobGroup) -> Option<Verdict>,
) -> Packing {
    let mut packer = Packer::new(policy, hosts, Some(headroom.clone()), BTreeMap::new());
    for group in jobs {
        let excuse = excuse(group);
        if packer.add(group, if excuse.is_some() { group.count } else { 1 }, excuse) {
            break;
        }
    }
    packer.finish(headroom)
}
