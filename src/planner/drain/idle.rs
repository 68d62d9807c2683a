//! Under queue demand: drains the drones that have been idle for long, and that no job counts on.

use std::collections::HashMap;
use std::time::Duration;

use dronekeeper_api::{Name, Time};

use super::{DrainRule, drain_spare};
use crate::planner::demand::{DemandReport, PoolView, SupplyState};
use crate::planner::fleet::FleetEntry;
use crate::planner::limits::Headroom;
use crate::planner::model::{Proposal, Reason};

pub(super) struct Idle {
    pub(super) timeout: Duration,
}

impl DrainRule for Idle {
    fn propose(
        &mut self,
        pool: &PoolView<'_>,
        demand: &DemandReport,
        _: &mut Headroom<'_>,
        proposal: &mut Proposal,
    ) {
        let has_idled = |entry: &&FleetEntry| {
            entry.drone().idle_since.is_some_and(|since| pool.clock.reached(since + self.timeout))
        };
        // Most plans have no such drone, and are spared sorting the pool.
        if pool.supply().with(SupplyState::Serving).any(|entry| has_idled(&entry)) {
            let starts = planned_starts(pool);
            let candidates = pool.supply().least_needed_first().filter(has_idled);
            let are_more_coming = pool.supply().cores(SupplyState::Coming) > 0
                || proposal.launches().next().is_some()
                || !proposal.undrains.is_empty();
            let candidates = candidates.filter(|entry| {
                let start = starts.get(entry.drone().node_name());
                !start.is_some_and(|&start| self.keeps_planned(entry, start, are_more_coming, pool))
            });
            drain_spare(candidates, &Reason::Idle, pool, demand, proposal);
        }
    }
}

impl Idle {
    /// Whether a drone stays on which the scheduler expects to start a job at `start`. A forecast can
    /// slip for ever, so it keeps the drone for one boot at most.
    fn keeps_planned(
        &self,
        entry: &FleetEntry,
        start: Time,
        are_more_coming: bool,
        pool: &PoolView<'_>,
    ) -> bool {
        let (drone, clock) = (entry.drone(), pool.clock);
        let boot_time =
            entry.machine_type_in(pool.policy).map(|it| it.boot_time).unwrap_or_default();
        let is_due = start <= clock.now + boot_time;
        // The scheduler has taken a new drone from the job that it was launched for. If this one went
        // before its replacement has joined, the scheduler would take that as well, and so on.
        let shields_the_next = are_more_coming && drone.idle_since == drone.joined;
        let latest = self.timeout + boot_time + pool.scheduler_patience();
        (is_due || shields_the_next)
            && drone.idle_since.is_some_and(|since| !clock.reached(since + latest))
    }
}

/// By node: when the scheduler expects to start the first of the jobs that it keeps the node for.
fn planned_starts<'a>(pool: &PoolView<'a>) -> HashMap<&'a Name, Time> {
    let mut starts = HashMap::new();
    for forecast in pool.snapshot().jobs.iter().map(|group| &group.forecast) {
        for (node, start) in forecast.nodes.iter().filter_map(|node| Some((node, forecast.start?)))
        {
            starts
                .entry(node)
                .and_modify(|first: &mut Time| *first = start.min(*first))
                .or_insert(start);
        }
    }
    starts
}

#[cfg(test)]
mod tests {
    use dronekeeper_api::{Forecast, JobGroup, JobShape, Need};

    use super::*;
    use crate::planner::model::{Drone, State};
    use crate::planner::test_pool::{
        START, TestPool, available, drone, id, job_group, minutes, policy,
    };

    fn drained(pool: &TestPool, demand: &DemandReport) -> Vec<u64> {
        pool.drained_by(Idle { timeout: minutes(5) }, demand, &Reason::Idle)
    }

    #[test]
    fn a_drone_goes_after_the_time_out_and_a_job_restarts_that() {
        let (mut pool, demand) = (TestPool::new(policy(), available(2)), DemandReport::default());
        pool.read_for(minutes(1)).node().busy = true;
        pool.read().node().busy = false;
        assert_eq!(drained(pool.read_for(minutes(3)), &demand), [0; 0]);
        assert_eq!(drained(pool.read_for(minutes(1)), &demand), [1]);
        assert_eq!(drained(pool.read_for(minutes(2)), &demand), [1, 0]);
    }

    #[test]
    fn the_drones_that_jobs_count_on_and_the_cores_to_keep_stay() {
        let mut pool = TestPool::new(policy(), available(4));
        let mut demand = DemandReport { keep_cores: 5.0, ..Default::default() };
        demand.claims.needed.insert(id(3));
        assert_eq!(drained(pool.read_for(minutes(6)), &demand), [2, 1]);
    }

    #[test]
    fn a_planned_drone_stays_only_for_a_job_that_is_due_within_one_boot() {
        let mut pool = TestPool::new(policy(), available(1));
        pool.node().planned = true;
        let mut drained_if_due_in = |span| {
            let (start, nodes) = (Some(pool.now + span), [id(0).as_name().clone()].into());
            let forecast = Forecast { start, nodes, ..Forecast::default() }.into();
            let job = job_group(JobShape::of_tasks(1, Need::default()), 1);
            pool.snapshot.jobs = vec![JobGroup { forecast, ..job }];
            drained(pool.read_for(minutes(1)), &DemandReport::default()).len()
        };
        let by_minute = [60, 60, 60, 60, 60, 60, 3, 3, 3].map(|it| drained_if_due_in(minutes(it)));
        assert_eq!(by_minute, [0, 0, 0, 0, 0, 1, 0, 0, 1]);
    }

    #[test]
    fn a_new_drone_that_is_planned_stays_until_its_replacement_has_joined() {
        let drained_beside = |other: State| {
            let new = Drone {
                idle_since: Some(START),
                joined: Some(START),
                ..drone(0, State::Available)
            };
            let mut pool = TestPool::new(policy(), vec![new, drone(1, other)]);
            let (start, nodes) = (Some(START + minutes(999)), [id(0).as_name().clone()].into());
            let forecast = Forecast { start, nodes, ..Forecast::default() }.into();
            let job = job_group(JobShape::of_tasks(1, Need::default()), 1);
            pool.snapshot.jobs = vec![JobGroup { forecast, ..job }];
            let rule = Idle { timeout: Duration::ZERO };
            pool.read().drained_by(rule, &DemandReport::default(), &Reason::Idle).contains(&0)
        };
        assert_eq!([State::Booting, State::Available].map(drained_beside), [false, true]);
    }

    #[test]
    fn drones_that_an_earlier_rule_drains_count_as_gone() {
        let mut pool = TestPool::new(policy(), available(3));
        let demand = DemandReport { keep_cores: 4.0, ..Default::default() };
        let mut earlier = Proposal::default();
        earlier.drains.push((id(2), Reason::Outdated));
        let proposal =
            pool.read_for(minutes(6)).propose(Idle { timeout: minutes(5) }, &demand, earlier);
        assert_eq!(proposal.drains, [(id(2), Reason::Outdated), (id(1), Reason::Idle)]);
    }
}
