//! For how long the monthly budget can keep the paid drones open to new jobs.
//!
//! Every drone must be paid for until its running jobs reach their time limits. One that is *open*,
//! and so may get further jobs, must be paid for until those would end too. The *horizon* is the
//! latest time until which what is left pays for all open drones together. No job may start on one
//! unless it ends by then. Each launch brings the horizon nearer, and each job that ends early
//! puts it off.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{JobEnd, Name, Snapshot, Time};
use foldhash::fast::RandomState;

use crate::planner::fleet::{Fleet, FleetEntry};
use crate::planner::model::tunables::BUDGET_MARGIN;
use crate::planner::model::{Policy, Reason, State, is_open};

/// A job can run far into the next month, which has the same budget. A pool that this much of it can
/// pay for stays within every later month too.
const LONGEST_MONTH: Duration = Duration::from_hours(31 * 24);

/// An amount for this month, and one for the next.
type ByMonth = [f64; 2];

#[derive(Debug, Clone)]
pub(crate) struct Funds {
    now: Time,
    months: [Range<Time>; 2],
    /// What is left once each drone has been paid for until its running jobs have ended.
    left: ByMonth,
    /// In the order of `ends`.
    open: Arc<[OpenDrones]>,
    /// The hourly price of the drones that this plan launches.
    launched: f64,
    /// A job without a time limit runs on a paid drone.
    has_unlimited_job: bool,
    time_to_end: Duration,
}

/// One open drone, together with all that would end before it if they got no further job.
#[derive(Debug)]
struct OpenDrones {
    ends: Time,
    price: f64,
    /// What they will have cost from now on, by the time at which each ends.
    committed: f64,
}

/// By node: the last end of the jobs that run on it.
pub(crate) struct JobEnds<'a>(HashMap<&'a Name, (Time, Option<&'a Name>), RandomState>);

impl<'a> JobEnds<'a> {
    pub(crate) fn of(snapshot: &'a Snapshot) -> Self {
        let mut by_node = HashMap::<_, (Time, Option<&Name>), _>::default();
        for run in snapshot.runs.iter().filter(|run| !matches!(run.end, JobEnd::Ended(_))) {
            let (last, unlimited) = by_node.entry(&run.node).or_default();
            match run.end {
                JobEnd::By(end) => *last = end.max(*last),
                _ => *unlimited = Some(&run.job),
            }
        }
        Self(by_node)
    }

    /// When the last of the node's jobs that have a time limit will have ended.
    pub(crate) fn last_on(&self, node: &Name) -> Option<Time> {
        self.0.get(node).map(|(last, _)| *last)
    }

    /// A job on the node that has no time limit.
    pub(crate) fn unlimited_on(&self, node: &Name) -> Option<&'a Name> {
        self.0.get(node)?.1
    }

    /// Until when the drone is paid for even if it gets no further job.
    pub(crate) fn busy_until(&self, entry: &FleetEntry, policy: &Policy, now: Time) -> Time {
        let drone = entry.drone();
        let last_job = self.last_on(drone.node_name()).unwrap_or(now).max(now);
        let is_new = drone.state < State::Available && drone.reason != Reason::NeededAgain;
        let Some(machine_type) = entry.machine_type_in(policy).filter(|_| is_new) else {
            return last_job;
        };
        // A job that has woken a slot gets its whole time from when the node is up.
        let opened = drone.created + machine_type.boot_time + policy.time_to_open();
        last_job + opened.since(now)
    }

    /// Whether the drone may be kept beyond [`Self::busy_until`].
    pub(crate) fn is_open(&self, entry: &FleetEntry, snapshot: &Snapshot) -> bool {
        let (drone, node) = (entry.drone(), entry.node_in(snapshot));
        let has_job_of_unknown_end = match self.0.get(drone.node_name()) {
            Some((_, unlimited)) => unlimited.is_some(),
            None => node.is_some_and(|node| node.busy && node.completing.is_none()),
        };
        drone.state < State::Draining
            || drone.state < State::Terminating
                && (drone.reason.may_undrain()
                    || has_job_of_unknown_end
                    || node.is_some_and(is_open))
    }
}

impl Funds {
    /// `spent` is what this month has cost until `now`.
    pub(super) fn new(
        budget: f64,
        spent: f64,
        fleet: &Fleet,
        snapshot: &Snapshot,
        policy: &Policy,
        now: Time,
    ) -> Self {
        let (usable, month_end) = (budget * (1.0 - BUDGET_MARGIN), now.month().end);
        let mut funds = Self {
            now,
            months: [now..month_end, month_end..month_end + LONGEST_MONTH],
            left: [usable - spent, usable],
            open: Arc::default(),
            launched: 0.0,
            has_unlimited_job: false,
            time_to_end: policy.time_to_end(),
        };
        let job_ends = JobEnds::of(snapshot);
        let living = fleet.entries().map(|entry| {
            let busy_until = job_ends.busy_until(entry, policy, now);
            (entry.drone(), busy_until, job_ends.is_open(entry, snapshot))
        });
        let orphans = fleet.orphans().map(|(drone, _)| (drone, now, true));
        let mut open = Vec::new();
        for (drone, busy_until, is_open) in living.chain(orphans) {
            let (price, ends) = (drone.cost_per_hour(), busy_until + funds.time_to_end);
            let committed = funds.cost(price, now..ends);
            funds.left = [0, 1].map(|month| funds.left[month] - committed[month]);
            funds.has_unlimited_job |=
                price > 0.0 && job_ends.unlimited_on(drone.node_name()).is_some();
            open.extend((is_open && price > 0.0).then_some((ends, price)));
        }
        open.sort_by_key(|(ends, _)| *ends);
        let sums = open.into_iter().scan((0.0, 0.0), |(prices, committed), (ends, price)| {
            (*prices, *committed) = (*prices + price, *committed + price * ends.hours_since(now));
            Some(OpenDrones { ends, price: *prices, committed: *committed })
        });
        Self { open: sums.collect(), ..funds }
    }

    pub(super) fn has_unlimited_job(&self) -> bool {
        self.has_unlimited_job
    }

    pub(super) fn add_launch(&mut self, price_per_hour: f64) {
        self.launched += price_per_hour;
    }

    /// Whether the open drones, and further ones of this hourly price, can run jobs until `until`.
    pub(crate) fn suffice(&self, price_per_hour: f64, until: Time) -> bool {
        self.shortfall(price_per_hour, until).iter().all(|lacking| *lacking <= 0.0)
    }

    /// `None` if the open drones can run for ever.
    pub(crate) fn horizon(&self) -> Option<Time> {
        let (mut paid, mut unpaid) = (self.now, self.months[1].end);
        if self.suffice(0.0, unpaid) {
            return None;
        }
        while unpaid.since(paid) > Duration::from_millis(1) {
            let middle = paid + unpaid.since(paid) / 2;
            *(if self.suffice(0.0, middle) { &mut paid } else { &mut unpaid }) = middle;
        }
        Some(paid)
    }

    /// What each month lacks for [`Self::suffice`]. It is negative if there is money to spare.
    pub(crate) fn shortfall(&self, price_per_hour: f64, until: Time) -> ByMonth {
        let ends = until + self.time_to_end;
        let new = self.cost(self.launched + price_per_hour, self.now..ends);
        let [this, both] =
            self.months.each_ref().map(|month| self.to_stay_open(ends.min(month.end)));
        [this + new[0] - self.left[0], both - this + new[1] - self.left[1]]
    }

    /// What is saved if one open drone takes no job that would keep it from `busy_until` to `until`.
    pub(crate) fn saving(&self, price_per_hour: f64, busy_until: Time, until: Time) -> ByMonth {
        self.cost(price_per_hour, busy_until + self.time_to_end..until + self.time_to_end)
    }

    /// What it adds if no open drone ends before `ends`.
    fn to_stay_open(&self, ends: Time) -> f64 {
        let earlier = &self.open[..self.open.partition_point(|it| it.ends < ends)];
        earlier.last().map_or(0.0, |it| it.price * ends.hours_since(self.now) - it.committed)
    }

    fn cost(&self, price_per_hour: f64, period: Range<Time>) -> ByMonth {
        self.months.each_ref().map(|month| {
            price_per_hour * period.end.min(month.end).hours_since(period.start.max(month.start))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::planner::test_pool::{START, TestPool, available, id, job_run, minutes, policy};

    /// Drones that cost 1 an hour, and take no time to end.
    fn horizon_in_hours(pool: &TestPool, usable: f64, now: Time) -> Option<f64> {
        let policy = Policy { interval: Duration::ZERO, ..policy() };
        let budget = usable / (1.0 - BUDGET_MARGIN);
        let funds = Funds::new(budget, 0.0, &pool.fleet, pool.reads.snapshot(), &policy, now);
        funds.horizon().map(|time| (time.hours_since(now) * 1000.0).round() / 1000.0)
    }

    #[test]
    fn the_open_drones_share_what_running_jobs_leave() {
        let mut pool = TestPool::new(policy(), available(3));
        assert_eq!(horizon_in_hours(pool.read(), 30.0, START), Some(10.0));
        pool.snapshot.runs = vec![job_run(0, JobEnd::By(START + minutes(20 * 60)))];
        assert_eq!(horizon_in_hours(pool.read(), 30.0, START), Some(5.0));
        assert_eq!(horizon_in_hours(&pool, 90.0, START), Some(30.0));
        assert_eq!(horizon_in_hours(&pool, 19.0, START), Some(0.0));
    }

    #[test]
    fn a_drained_drone_costs_only_what_its_jobs_may_unless_one_has_no_limit() {
        let mut pool = TestPool::new(policy(), available(2));
        pool.fleet.enter(&id(0), State::Draining, Reason::OverBudget, START);
        assert_eq!(
            horizon_in_hours(pool.read(), 30.0, START),
            Some(15.0),
            "its node is still open"
        );
        pool.node().status = dronekeeper_api::NodeStatus::Draining;
        pool.node().drainer = Some(dronekeeper_api::Drainer::Us);
        pool.snapshot.runs = vec![job_run(0, JobEnd::By(START + minutes(2 * 60)))];
        assert_eq!(horizon_in_hours(pool.read(), 30.0, START), Some(28.0));
        pool.snapshot.runs.push(job_run(0, JobEnd::Unlimited));
        assert_eq!(horizon_in_hours(pool.read(), 30.0, START), Some(15.0));
    }

    #[test]
    fn what_falls_into_the_next_month_comes_out_of_its_budget() {
        let pool = TestPool::new(policy(), available(1));
        let late = START.month().end - minutes(10 * 60);
        assert_eq!(horizon_in_hours(&pool, 9.0, late), Some(9.0));
        assert_eq!(horizon_in_hours(&pool, 11.0, late), Some(21.0));
        assert_eq!(horizon_in_hours(&pool, 745.0, late), None);
    }
}
