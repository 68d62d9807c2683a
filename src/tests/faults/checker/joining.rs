//! No machine that is known to join open is launched while a job waits that could outlast it.

use std::collections::{BTreeMap, BTreeSet};

use dronekeeper_api::{DroneId, JobGroup, Launch, NodeStatus, Snapshot};
use dronekeeper_simulated::World;

use super::{Checker, Verdict};
use crate::planner::{MachineTypeId, SiteId};

/// What the reads have shown of how nodes join. Machine types go by their index.
#[derive(Default)]
pub(super) struct Joinings {
    /// The drones that were told to join drained, and whose node no read has shown yet.
    awaited: BTreeMap<DroneId, MachineTypeId>,
    /// The types whose last new node was open.
    open: BTreeSet<MachineTypeId>,
}

impl Joinings {
    /// A crash may have cost the manager what it had seen.
    pub(super) fn restarted(&mut self) {
        self.open.clear();
    }

    /// An `unpause` is the operator's word that the scripts have been mended.
    pub(super) fn unpaused(&mut self) {
        self.open.clear();
    }

    /// The manager cannot tell the machine type of a node whose drone it has forgotten.
    pub(super) fn forget(&mut self, drone: &DroneId) {
        self.awaited.remove(drone);
    }

    pub(super) fn observe(&mut self, snapshot: &Snapshot) {
        let new = snapshot.nodes.iter().filter_map(|node| {
            let machine_type = self.awaited.remove(node.name.as_str())?;
            Some((node.status == NodeStatus::Available, machine_type))
        });
        for (is_open, machine_type) in new.collect::<BTreeSet<_>>() {
            match is_open {
                true => self.open.insert(machine_type),
                false => self.open.remove(&machine_type),
            };
        }
    }
}

impl Checker {
    pub(super) fn endangers_no_job(
        &mut self,
        site: SiteId,
        launch: &Launch,
        world: &World,
    ) -> Verdict {
        let index = self.policy.machine_type_named(site, &launch.machine_type).unwrap();
        let machine_type = &self.policy.machine_types[index];
        let Some(walltime) = machine_type.terms.walltime else { return Ok(()) };
        self.joinings.awaited.extend(launch.drones().map(|drone| (drone, index)));
        let joins_open = !machine_type.joins_drained || self.joinings.open.contains(&index);
        let joins = world.partitions_of(&self.policy[site].name, &machine_type.name);
        let outlasts_it = |JobGroup { shape, .. }: &JobGroup| {
            shape.time_limit.is_none_or(|limit| limit > walltime)
                && shape.per_task.cores <= machine_type.hardware.cores.into()
                && (joins.is_empty()
                    || shape.partitions.is_empty()
                    || shape.partitions.iter().any(|it| joins.contains(it)))
        };
        require!(
            !joins_open || !self.batch.is_good() || !self.snapshot.jobs.iter().any(outlasts_it),
            "rule 1: {} was launched to join open while a longer job waits",
            launch.first
        );
        Ok(())
    }
}
