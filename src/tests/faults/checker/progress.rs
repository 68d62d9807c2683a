//! Work goes on despite faults, and the pool comes to rest once they stop.

use std::collections::BTreeSet;
use std::time::Duration;

use dronekeeper_api::{DroneId, JobGroup, Name, Node, Time};
use dronekeeper_simulated::World;

use super::records::ReadHistory;
use super::{Checker, Registry, Verdict, slots};
use crate::planner::{AlarmKind, DemandPolicy, Drone, MachineType, Report, State};
use crate::tests::faults::systems::Systems;

impl Checker {
    /// A healthy site with nothing to do gets the waiting work, whatever ails the others.
    pub(super) fn work_goes_on(
        &self,
        registry: &Registry,
        report: &Report,
        world: &World,
        now: Time,
    ) -> Verdict {
        let is_current = |view: &ReadHistory| {
            view.is_good() && view.began.is_some_and(|at| now.since(at) < self.policy.interval * 2)
        };
        let grace = match self.policy.demand {
            DemandPolicy::Queue(queue) => queue.min_pending_age,
            DemandPolicy::Utilisation(_) => Duration::ZERO,
            // Which site a job waits for is Slurm's choice.
            DemandPolicy::PowerSave => return Ok(()),
        };
        // The rules in `demand` are for a cluster whose own rules can stop a job.
        let rules = world.rules();
        if !rules.reservations.is_empty()
            || !rules.hidden.is_empty()
            || self.policy.budget.per_month.is_some()
        {
            return Ok(());
        }
        let is_last_sites =
            |machine_type: &&MachineType| Some(machine_type.site) == self.sites.last_key();
        if self
            .policy
            .machine_types
            .iter()
            .filter(is_last_sites)
            .any(|it| it.terms.walltime.is_some())
        {
            return Ok(());
        }
        let has_waited = |group: &JobGroup| {
            self.snapshot.began.since(group.eligible_since) > grace + Duration::from_mins(2)
        };
        let job = self.snapshot.jobs.iter().find(|group| {
            let is_plain = group.blocked.is_none() && group.shape.partitions.is_empty();
            group.shape.total().cores == 4
                && group.shape.tasks == 1
                && is_plain
                && has_waited(group)
        });
        let has_room = |node: &Node| {
            node.drainer.is_none()
                && !node.dead
                && node.cores.is_some_and(|cores| cores.free() >= 4)
        };
        let is_idle = !self.snapshot.nodes.iter().any(has_room)
            && registry.is_empty()
            && self.paused.is_empty()
            // An `unpause` that a crash has cut off waits while the disk is full.
            && report.pauses.is_empty()
            && self.snapshots > 3
            && is_current(&self.batch);
        if let Some(job) = job.filter(|_| {
            is_idle && self.batch.heard_at == now && self.sites.last().is_some_and(is_current)
        }) {
            let is_excused = report.alarms.iter().any(|alarm| {
                matches!(
                    alarm.kind,
                    AlarmKind::Failing | AlarmKind::BackedOff | AlarmKind::RegistryFull
                )
            });
            require!(
                is_excused,
                "rule 7: job {} waits although a healthy site could serve it",
                job.first_id()
            );
        }
        Ok(())
    }

    /// Once the faults have stopped: every job has run, and only the minimum is left.
    pub(in crate::tests::faults) fn at_rest(
        &self,
        systems: &Systems,
        registry: &Registry,
        submitted: u64,
    ) -> Verdict {
        let (world, least) = (&systems.world, self.policy.pool.min_cores);
        let never = world
            .waiting()
            .filter(|waiting| waiting.job.shape.per_task.cores > 8)
            .map(|waiting| waiting.count)
            .sum::<u64>();
        require!(world.tally().completed + never == submitted, "rule 6: jobs never ran");
        let machines: BTreeSet<DroneId> = self
            .sites
            .keys()
            .flat_map(|site| systems.machines(site))
            .map(|machine| machine.drone)
            .collect();
        require!(
            machines.iter().eq(registry.keys()) && systems.twins.is_empty(),
            "rule 3: machines and drones differ"
        );
        require!(
            registry.values().all(|drone| drone.state == State::Available),
            "rule 6: a drone is stuck"
        );
        let nodes = world.snapshot().nodes;
        let takes_jobs = |drone: &&Drone| world.takes_jobs(drone.id.as_name());
        let has_open_rival = |drone: &Drone| {
            registry.values().filter(takes_jobs).any(|it| are_rivals(drone, it, &nodes))
        };
        for drone in registry.values() {
            let (is_open, has_open_rival) = (takes_jobs(&drone), has_open_rival(drone));
            require!(!(is_open && has_open_rival), "zones: a job could span two");
            require!(
                is_open || drone.is_closed() && has_open_rival,
                "rule 3: a useless machine was kept"
            );
        }

        let is_current = |drone: &Drone| {
            let mut hashes =
                systems.policy.machine_types.iter().map(|machine_type| &machine_type.spec_hash);
            drone.spec_hash.as_ref().is_none_or(|hash| hashes.any(|current| current == hash))
        };
        require!(registry.values().all(is_current), "a drone of a changed type was never replaced");
        require!(
            registry.keys().all(|drone| !self.records[drone].was_ordered_out),
            "an order was not carried out"
        );

        let is_mispriced = |drone: &&Drone| {
            let price = systems
                .markets
                .price_of(&drone.id)
                .filter(|_| drone.launch_group.as_ref().is_some_and(|it| it.place.is_some()));
            price.is_some_and(|price| drone.known_price() != Some(price))
        };
        require!(!registry.values().any(|it| is_mispriced(&it)), "money: a drone has an old price");

        let cores = || registry.values().map(|drone| u64::from(drone.hardware.cores));
        let all: u64 = cores().sum();
        require!(
            all >= least && cores().all(|one| all - one < least),
            "rule 6: the pool did not return to its minimum"
        );
        let is_explained = |name: &Name| {
            name.starts_with("own")
                || slots::is_slot(name)
                || registry.contains_key(name.as_str())
                || self.lost_sight_of.contains(name)
        };
        let left = world.records().find(|name| !is_explained(name));
        require!(left.is_none(), "rule 3: the record of {} was left behind", left.unwrap());
        self.slots_are_at_rest(world)
    }
}

/// The two share a partition, and were launched in different zones. Each place is a zone of its own.
fn are_rivals(a: &Drone, b: &Drone, nodes: &[Node]) -> bool {
    let zone = |it: &Drone| it.launch_group.as_ref()?.place.clone();
    let partitions = |drone: &Drone| {
        let node = nodes.iter().find(|node| node.name == *drone.node_name());
        node.map(|node| node.partitions.clone()).unwrap_or_default()
    };
    zone(a).zip(zone(b)).is_some_and(|(a, b)| a != b)
        && partitions(a).iter().any(|it| partitions(b).contains(it))
}
