//! Demand by feedback, as in COBalD: asks for more cores while the drones are full, and for fewer
//! while they are ill used.

use std::time::Duration;

use dronekeeper_api::Time;

use super::growth::grow_to;
use super::notices::replace_drones_under_notice;
use super::placing::{Jobs, Placing};
use super::{DemandReport, PoolView, Supply, SupplyState};
use crate::planner::fleet::FleetEntry;
use crate::planner::limits::Headroom;
use crate::planner::model::{Clock, Controller, Proposal, Reason, UtilisationPolicy};

pub(super) struct UtilisationController {
    /// The controller's output.
    cores: f64,
    /// The time covered by snapshots that the controller has not acted on. Without a new snapshot
    /// it is `None`, and the output holds still however often the planner runs.
    unused_time: Option<Duration>,
    /// The cores that the pool is held to for the policy's `window`, and until when.
    target: Option<(f64, Time)>,
}

impl UtilisationController {
    pub(super) fn recover(cores: f64) -> Self {
        Self { cores, unused_time: None, target: None }
    }

    pub(super) fn cores(&self) -> f64 {
        self.cores
    }

    pub(super) fn add_time(&mut self, gap: Duration) {
        self.unused_time = Some(self.unused_time.unwrap_or_default() + gap);
    }

    /// A job that has taken a warm drone is demand that the output does not hold yet.
    pub(super) fn keep_busy_drones(&mut self, supply: &Supply<'_>) {
        let busy = supply.serving().filter(|(_, node)| node.busy);
        self.cores =
            self.cores.max(busy.map(|(entry, _)| f64::from(entry.drone().hardware.cores)).sum());
    }

    pub(super) fn size<'a>(
        &mut self,
        policy: UtilisationPolicy,
        placing: &mut Placing,
        pool: &PoolView<'a>,
        headroom: &mut Headroom<'a>,
    ) -> (Proposal, DemandReport) {
        let (supply, size) = (pool.supply(), pool.policy.pool);
        let (min_cores, max_cores) =
            (size.min_cores as f64, size.max_cores.unwrap_or(u64::MAX) as f64);
        self.follow_ratios(&policy, pool);

        // The ratios of an idle pool cannot show what waits, so the first job that does decides.
        let (mut proposal, mut report) = (Proposal::default(), DemandReport::new(pool));
        let mut for_first_job = 0.0;
        if supply.is_empty_or_idle() {
            (proposal, report) = placing.place(Jobs::First, pool, headroom);
            // Packing has stopped at that job, so its verdicts do not explain the queue.
            report.verdicts = Default::default();
            if report.waiting.iter().any(|waiting| waiting.verdict.wants_drones()) {
                // If the job gets no drone at all, the idle ones must be free to go: they may hold
                // the very quota that the job needs.
                if !report.claims.needed.is_empty() || proposal.launches().next().is_some() {
                    for_first_job = supply.cores_after(&proposal) as f64;
                }
                self.cores = self.cores.max(for_first_job);
            } else if supply.committed_cores() == 0 {
                self.cores = 0.0;
            }
        } else {
            placing.choose_zone(pool, headroom);
        }
        // An adopted fleet is demand that someone had, and must not be drained at once.
        if supply.drones().iter().any(|(_, entry)| has_just_been_adopted(entry, pool)) {
            self.cores = self.cores.max(supply.committed_cores() as f64);
        }
        self.cores = self.cores.min(max_cores).max(min_cores);

        let (windowed, until) = self.windowed_target(&policy, pool.clock);
        let target = windowed.max(min_cores).max(for_first_job.min(self.cores));
        self.target = Some((target, until));
        replace_drones_under_notice(pool, headroom, &mut proposal, &mut report);
        let to_minimum = grow_to(min_cores, &Reason::MinCores, pool, headroom, &mut proposal);
        let to_target = grow_to(target, &Reason::HighAllocation, pool, headroom, &mut proposal);
        let shortfall = to_target.and(to_minimum).err();
        if shortfall.is_some() && supply.cores(SupplyState::Serving) > 0 {
            // Demand that cannot be met must not pile up, or it would take as long to unwind.
            let reached = supply.cores_after(&proposal) as f64;
            self.cores = self.cores.min(reached + 1.0).max(min_cores);
        }

        (proposal, DemandReport { keep_cores: target, shortfall, ..report })
    }

    /// Takes one step of the feedback loop, if a snapshot has come in since the last.
    fn follow_ratios(&mut self, policy: &UtilisationPolicy, pool: &PoolView<'_>) {
        let supply = pool.supply();
        let elapsed = self.unused_time.take().filter(|_| supply.committed_cores() > 0);
        let Some(elapsed) = elapsed else { return };
        pool.clock.wake_in(pool.policy.interval);

        let joined = supply.joined_cores() as f64;
        let slack = |limit: Option<u64>| limit.map_or(f64::INFINITY, |cores| cores as f64);
        let next = control(policy, self.cores, supply, elapsed)
            .clamp(joined - slack(policy.backlog), joined + slack(policy.surplus));
        // The drones that still finish their jobs look full, and a new one could run nothing.
        let next = if are_new_nodes_reserved(pool) { next.min(self.cores) } else { next };
        self.cores = if is_still_gathering(pool) { next.max(self.cores) } else { next };
    }

    /// The last target while its window lasts, or else the output rounded down to the granularity.
    fn windowed_target(&self, policy: &UtilisationPolicy, clock: &Clock) -> (f64, Time) {
        let step = policy.granularity as f64;
        let rounded = if step > 1.0 { (self.cores / step).floor() * step } else { self.cores };
        let windowed = self.target.filter(|&(_, until)| !clock.reached(until));
        windowed.unwrap_or((rounded, clock.now + policy.window))
    }
}

/// The controller's next output, in cores. While no drone serves, it holds still.
fn control(policy: &UtilisationPolicy, cores: f64, supply: &Supply<'_>, elapsed: Duration) -> f64 {
    let ratios = supply.mean(|node| node.utilisation).zip(supply.mean(|node| node.allocation));
    let Some((utilisation, allocation)) = ratios else { return cores };
    let (joined, committed) = (supply.joined_cores() as f64, supply.committed_cores() as f64);
    let is_ill_used = utilisation < policy.low_utilisation;
    let is_full = allocation > policy.high_allocation;
    let step = policy.rate * elapsed.as_secs_f64();
    match policy.controller {
        Controller::Linear if is_ill_used => cores.min(committed) - step,
        Controller::Linear if is_full => cores + step,
        Controller::Linear => cores,
        Controller::RelativeSupply if is_ill_used => {
            // A tenth of a small pool is less than a drone, and would never release one.
            let idle = supply.serving().filter(|(_, node)| !node.busy);
            let smallest_idle = idle.map(|(entry, _)| entry.drone().hardware.cores).min();
            (joined * policy.low_scale).min(joined - f64::from(smallest_idle.unwrap_or(0)))
        }
        Controller::RelativeSupply if is_full => joined * policy.high_scale,
        Controller::RelativeSupply => joined,
    }
}

/// Jobs wait, and drones are on their way or have only just joined. The first drones of a wide job
/// look idle until the last has come, so the pool must not shrink on their account.
fn is_still_gathering(pool: &PoolView<'_>) -> bool {
    let patience = pool.scheduler_patience();
    let is_new = |(state, entry): &(SupplyState, &FleetEntry)| match state {
        // Closing and opening change a drone's state, and could keep the pool from ever shrinking.
        _ if entry.node().was_closed() => false,
        SupplyState::Coming => true,
        SupplyState::Serving => pool.clock.now.since(entry.drone().since) < patience,
        SupplyState::Reusable | SupplyState::Unseen => false,
    };
    pool.has_runnable_jobs() && pool.supply().drones().iter().any(is_new)
}

/// A reservation has begun that takes in every new node, as one for maintenance does.
fn are_new_nodes_reserved(pool: &PoolView<'_>) -> bool {
    let mut begun = pool.reservations().filter(|it| it.start <= pool.clock.now);
    begun.any(|it| it.new_nodes.as_ref().is_some_and(|partitions| partitions.is_empty()))
}

/// The drone was adopted, and has gone into service in this very plan.
fn has_just_been_adopted(entry: &FleetEntry, pool: &PoolView<'_>) -> bool {
    let drone = entry.drone();
    drone.launch_group.is_none()
        && drone.joined == Some(pool.snapshot().began)
        && drone.since == pool.clock.now
}
