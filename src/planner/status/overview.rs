//! The pool in figures, for the dashboard and the metrics.

use dronekeeper_api::{Name, Time};

use super::{Queue, Status, WaitingJobs, staying_cores};
use crate::planner::demand::{Supply, SupplyState};
use crate::planner::limits::Costs;
use crate::planner::model::{Budget, Clock, DemandPolicy, Drone, rounded};
use crate::planner::packing::Verdict;

#[derive(Debug, Clone, Default)]
pub(crate) struct Overview {
    /// `None` while there is no fresh read of the batch system that the pool has been sized by.
    pub(crate) load: Option<Load>,
    pub(crate) drones: u64,
    pub(crate) cost_per_hour: f64,
    /// Some drone's price is not known, and `cost_per_hour` lacks it.
    pub(crate) has_unpriced_drones: bool,
    pub(crate) costs: Costs,
    /// Set if `costs` lack whatever was spent before this time.
    pub(crate) counted_since: Option<Time>,
    /// What each account that has a cap has cost in this month, and that cap.
    pub(crate) accounts: Vec<(Name, f64, f64)>,
    pub(crate) budget: Budget,
    /// When each system was last read well, or else when the manager started. The batch system
    /// has no name.
    pub(crate) last_reads: Vec<(Option<Name>, Time)>,
    /// Until when the view of the batch system counts as fresh.
    pub(crate) fresh_until: Time,
    /// By site and machine type: whether a breaker lets only probes through.
    pub(crate) breakers: Vec<(Name, Name, bool)>,
}

/// The figures that only a read of the batch system can give.
#[derive(Debug, Clone)]
pub(crate) struct Load {
    pub(crate) demand_cores: u64,
    /// Of the drones that take jobs, and of those that soon will.
    pub(crate) supply_cores: u64,
    pub(crate) coming_cores: u64,
    pub(crate) allocation: Option<f64>,
    pub(crate) utilisation: Option<f64>,
    /// All of the queue. Only queue demand has a verdict on each job, and so lists all in `waiting`.
    pub(crate) waiting_jobs: u64,
    pub(crate) waiting: Vec<WaitingJobs>,
    pub(crate) queue: Queue,
}

impl Status<'_> {
    pub(crate) fn overview(&self, now: Time) -> Overview {
        let Self { policy, reads, fleet, limits, .. } = *self;
        let sites =
            policy.sites.keys().map(|site| (Some(policy[site].name.clone()), reads.site(site)));
        let systems = [(None, reads.batch_system())].into_iter().chain(sites);
        let last_reads =
            systems.map(|(name, it)| (name, it.last_good().unwrap_or(reads.started())));
        let breakers = policy.machine_types.keys().map(|machine_type| {
            let is_open = limits.breakers().of(machine_type, policy).any(|it| it.is_open());
            (policy.site_of(machine_type).name.clone(), policy[machine_type].name.clone(), is_open)
        });
        let batch_system = reads.batch_system();
        let good_read = batch_system.last_good().filter(|_| batch_system.failure().is_none());
        Overview {
            load: self.load(now),
            drones: fleet.drones().count() as u64,
            cost_per_hour: rounded(fleet.drones().map(Drone::cost_per_hour).sum()),
            has_unpriced_drones: fleet.drones().any(|drone| drone.known_price().is_none()),
            costs: self.costs(now),
            counted_since: limits.spending().unknown_before(now),
            accounts: self.capped_accounts(now),
            budget: policy.budget.clone(),
            last_reads: last_reads.collect(),
            fresh_until: good_read.map(|at| at + policy.stale_after()).unwrap_or_default(),
            breakers: breakers.collect(),
        }
    }

    fn load(&self, now: Time) -> Option<Load> {
        let supply = || Supply::of(self.policy, self.reads, self.fleet, &Clock::new(now));
        let supply = self.is_sized(now).then(supply)?;
        Some(Load {
            demand_cores: self.demand_cores(),
            supply_cores: supply.cores(SupplyState::Serving),
            coming_cores: supply.cores(SupplyState::Coming),
            allocation: supply.mean(|node| node.allocation),
            utilisation: supply.mean(|node| node.utilisation),
            waiting_jobs: self.reads.snapshot().jobs.iter().map(|group| group.count).sum(),
            waiting: self.waiting(),
            queue: self.queue(),
        })
    }

    /// Those that the configuration names, and those under `*` that have cost anything.
    fn capped_accounts(&self, now: Time) -> Vec<(Name, f64, f64)> {
        let budget = &self.policy.budget;
        if budget.per_account.is_empty() {
            return Vec::new();
        }
        let mut spent = self.ledger.by_account(self.fleet, self.policy, now);
        for name in budget.per_account.keys().filter(|name| *name != "*") {
            spent.entry(name.clone()).or_default();
        }
        let with_cap = |(name, cost): (Name, f64)| {
            let cap = budget.cap_of(&name)?;
            Some((name, rounded(cost), cap))
        };
        spent.into_iter().filter_map(with_cap).collect()
    }

    fn demand_cores(&self) -> u64 {
        match self.policy.demand {
            DemandPolicy::Utilisation(_) => self.demand.controller_cores().round() as u64,
            DemandPolicy::PowerSave => staying_cores(self.fleet.drones()),
            DemandPolicy::Queue(_) => {
                let nodes = self.fleet.entries().filter_map(|it| it.node_in(self.reads.snapshot()));
                let in_use =
                    nodes.filter_map(|node| node.cores).map(|cores| cores.total - cores.free());
                let asked = self.demand_report.waiting.iter().filter(|jobs| {
                    jobs.verdict.wants_drones() || jobs.verdict == Verdict::FreeCapacity
                });
                let asked = asked.map(|jobs| jobs.shape.total().cores.saturating_mul(jobs.count));
                in_use.chain(asked).fold(0, u64::saturating_add).max(self.policy.pool.min_cores)
            }
        }
    }
}
