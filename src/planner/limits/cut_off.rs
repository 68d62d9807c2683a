//! The time from which the monthly budget has all paid nodes reserved, and whether it does so at all.

use std::time::Duration;

use dronekeeper_api::{JobGroup, JobShape, Name, NodeEnd, Room, Snapshot, Time};

use super::funding::{Funding, LongestJob};
use super::{Headroom, Limits};
use crate::planner::fleet::FleetEntry;
use crate::planner::model::tunables::UNLIMITED_JOB_MEMORY;
use crate::planner::model::{Clock, MachineType, Policy};

/// The batch system counts in whole seconds.
const PRECISION: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct CutOff {
    at: Option<Time>,
    /// This plan sets one, if any job could outlast the horizon.
    is_wanted: bool,
    /// When a job without a time limit last waited for a paid drone.
    unlimited_job_seen: Option<Time>,
    /// Until when slots may still be booting that were launched while a job waited that only the
    /// cut-off keeps off them. A slot takes jobs as soon as it is up, and cannot be drained before.
    guards_slots_until: Time,
    /// The last `Rules::longest_job` of a read in which jobs waited. Other reads lack the rules.
    longest_allowed: Option<Duration>,
}

impl CutOff {
    pub(super) fn recover(at: Option<Time>, policy: &Policy) -> Self {
        Self { at: at.filter(|_| policy.budget.per_month.is_some()), ..Self::default() }
    }

    pub(super) fn at(&self) -> Option<Time> {
        self.at
    }

    fn next(&self, funding: &Funding, policy: &Policy, clock: &Clock) -> Option<Time> {
        let now = clock.now;
        let horizon = funding.funds().horizon().filter(|_| self.is_wanted);
        let horizon = horizon.filter(|&horizon| self.could_be_outlasted(horizon, policy, clock))?;
        // Each move is a call for every paid node. So the cut-off stays a little short of the horizon,
        // and moves only when the horizon passes it, has run far ahead, or a job needs the rest.
        let span = horizon.since(now);
        let slack = if span > policy.least_patience() { span / 10 } else { Duration::ZERO };
        let needed = funding.needed_until().unwrap_or(now).min(horizon);
        let short_by = |slack: Duration| (horizon - slack).max(needed) - PRECISION;
        let is_good = |at: &Time| {
            (short_by(slack * 3) - PRECISION..=horizon).contains(at) || span.is_zero() && *at <= now
        };
        let at = self.at.filter(is_good).unwrap_or_else(|| short_by(slack));
        clock.reached(at - policy.interval);
        Some(at)
    }

    /// False if the partitions' own `MaxTime` keeps every job within the horizon. Once there is a
    /// cut-off that takes twice as much, so that the reservations do not come and go.
    fn could_be_outlasted(&self, horizon: Time, policy: &Policy, clock: &Clock) -> bool {
        self.longest_allowed.is_none_or(|longest| {
            let span = longest.saturating_mul(if self.at.is_some() { 2 } else { 1 });
            clock.reached(horizon - span - policy.stale_after())
        })
    }
}

impl Limits {
    /// Decides whether this plan relies on a cut-off. `jobs` are those of the snapshot that the batch
    /// system may start on drones.
    pub(crate) fn review_exposure<'a>(
        &mut self,
        jobs: impl Iterator<Item = &'a JobGroup>,
        headroom: &mut Headroom<'_>,
        snapshot: &Snapshot,
        policy: &Policy,
        now: Time,
    ) {
        let Some(funding) = headroom.funding_mut() else { return };
        let (state, hosts) = (&mut self.cut_off, PaidHosts::of(policy, snapshot));
        if snapshot.jobs.iter().any(|group| group.blocked.is_none()) {
            state.longest_allowed = snapshot.rules.longest_job;
        }
        let mut longest: Option<(LongestJob, &MachineType)> = None;
        for group @ JobGroup { shape, blocked, .. } in jobs.filter(|group| !group.is_held_or_tied())
        {
            match shape.time_limit {
                None if blocked.is_none() && state.unlimited_job_seen != Some(now) => {
                    state.unlimited_job_seen =
                        hosts.dearest_for(shape).map(|_| now).or(state.unlimited_job_seen);
                }
                Some(time_limit)
                    if longest.as_ref().is_none_or(|it| it.0.time_limit < time_limit) =>
                {
                    let job = LongestJob { id: group.first_id().into(), time_limit };
                    longest = hosts.dearest_for(shape).map(|it| (job, it)).or(longest);
                }
                _ => {}
            }
        }
        // Drones may have been launched for a job without a limit. A cut-off would keep it off them, and
        // they would be launched again once they had gone. So it is enough then that they are paid for.
        let awaits_drones = state.at.is_none() && state.unlimited_job_seen == Some(now);
        let is_too_long = longest.as_ref().is_some_and(|(job, machine_type)| {
            let end = funding.end_on_new(machine_type, job.time_limit);
            let is_paid_for =
                awaits_drones && funding.ends_by_horizon(job.time_limit) == Some(true);
            !is_paid_for && !funding.funds().suffice(machine_type.highest_price(), end)
        });
        let has_unlimited_jobs =
            state.unlimited_job_seen.is_some_and(|seen| now < seen + UNLIMITED_JOB_MEMORY);
        if is_too_long && policy.is_power_saving() {
            let boot_time = policy.machine_types.iter().map(|it| it.boot_time).max();
            state.guards_slots_until = now + boot_time.unwrap_or_default();
        }
        let guards_slots = now < state.guards_slots_until;
        state.is_wanted =
            !snapshot.cannot_reserve && (is_too_long || guards_slots || !has_unlimited_jobs);
        // A gate admits only what the budget pays for. There the cut-off is for jobs that get round it.
        let is_relied_on = state.is_wanted && (is_too_long || policy.gate.is_none());
        funding.set_exposure(longest.map(|(job, _)| job), is_relied_on);
    }

    /// The cut-off that is needed once the plan's launches have been taken from `headroom`.
    pub(crate) fn next_cut_off(
        &self,
        headroom: &Headroom<'_>,
        policy: &Policy,
        clock: &Clock,
    ) -> Option<Time> {
        self.cut_off.next(headroom.funding()?, policy, clock)
    }

    /// Returns the last cut-off if there is none any more.
    pub(crate) fn set_cut_off(&mut self, at: Option<Time>) -> Option<Time> {
        std::mem::replace(&mut self.cut_off.at, at).filter(|_| at.is_none())
    }

    /// By when the monthly budget needs all jobs on paid drones to have ended, if it has to say so.
    pub(crate) fn cut_off(&self) -> Option<Time> {
        self.cut_off.at
    }

    /// What the batch system is to be told of the drone's end: the budget's cut-off, or that of the
    /// machine itself if that is earlier.
    pub(crate) fn node_end(&self, entry: &FleetEntry, policy: &Policy) -> Option<NodeEnd> {
        let by_budget = self.cut_off.at.filter(|_| entry.drone().cost_per_hour() > 0.0);
        let at = entry.cut_off(policy).into_iter().chain(by_budget).min()?;
        Some(NodeEnd { name: entry.drone().node_name().clone(), at })
    }
}

/// An empty machine of each paid type, with the partitions that it joins. The dearest come first.
struct PaidHosts<'a>(Vec<(&'a MachineType, Room, &'a [Name])>);

impl<'a> PaidHosts<'a> {
    fn of(policy: &'a Policy, snapshot: &'a Snapshot) -> Self {
        let host = |it: &'a MachineType| {
            let offered = snapshot.rules.offered_partitions.get(&it.offer_key);
            // The batch system goes by the partitions that a node is in, whatever its type is for.
            (
                it,
                Room::empty(&it.hardware),
                &**offered.filter(|all| !all.is_empty()).unwrap_or(&it.partitions),
            )
        };
        let mut hosts: Vec<_> =
            policy.machine_types.iter().filter(|it| it.is_paid()).map(host).collect();
        hosts.sort_by(|a, b| b.0.highest_price().total_cmp(&a.0.highest_price()));
        Self(hosts)
    }

    fn dearest_for(&self, shape: &JobShape) -> Option<&'a MachineType> {
        let fits = |(it, room, partitions): &&(&MachineType, Room, &[_])| {
            shape.can_use(room) && shape.admits(&it.hardware.features, partitions)
        };
        self.0.iter().find(fits).map(|(machine_type, ..)| *machine_type)
    }
}
