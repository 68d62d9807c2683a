//! The pool in figures, for the dashboard and the metrics.

use dronekeeper_api::{Name, Time};

use super::clock::Clock;
use super::demand::{Standing, Supply};
use super::packing::Verdict;
use super::{Budget, Demand, Planner, State, WaitingJobs, rounded};

#[derive(Debug, Clone, Default)]
pub(crate) struct Overview {
    pub(crate) demand_cores: u64,
    /// Of the drones that take jobs, and of those that soon will.
    pub(crate) supply_cores: u64,
    pub(crate) coming_cores: u64,
    pub(crate) allocation: Option<f64>,
    pub(crate) utilisation: Option<f64>,
    pub(crate) cost_per_hour: f64,
    pub(crate) spent_this_month: f64,
    pub(crate) budget: Budget,
    pub(crate) waiting: Vec<WaitingJobs>,
    /// When each system was last read well, or else when the manager started. The batch system
    /// has no name.
    pub(crate) last_reads: Vec<(Option<Name>, Time)>,
    /// Until when the view of the batch system counts as fresh.
    pub(crate) fresh_until: Time,
    /// By site and machine type: whether a breaker lets only probes through.
    pub(crate) breakers: Vec<(Name, Name, bool)>,
}

impl Planner {
    pub(crate) fn overview(&self, now: Time) -> Overview {
        let (policy, supply) = (&self.policy, Supply::of(self, &Clock::new(now)));
        let sites = policy.sites.iter().zip(&self.sites);
        let sources = sites.map(|(site, state)| (Some(site.name.clone()), &state.source));
        let sources = [(None, &self.batch)].into_iter().chain(sources);
        let breakers = policy.machine_types.iter().enumerate().map(|(index, kind)| {
            let mut breakers =
                policy.origins(index).filter_map(|origin| self.memory.breakers.get(&origin));
            (
                policy.sites[kind.site].name.clone(),
                kind.name.clone(),
                breakers.any(|one| one.is_open()),
            )
        });
        let good_read = self.batch.began.filter(|_| self.batch.failure.is_none());
        Overview {
            demand_cores: self.demand_cores(),
            supply_cores: supply.cores(Standing::Serving),
            coming_cores: supply.cores(Standing::Coming),
            allocation: supply.mean(|node| node.allocation),
            utilisation: supply.mean(|node| node.utilisation),
            cost_per_hour: rounded(self.drones().map(|drone| drone.price_per_hour).sum()),
            spent_this_month: rounded(self.spent_this_month(now)),
            budget: policy.budget,
            waiting: self.waiting(),
            last_reads: sources
                .map(|(name, it)| (name, it.began.unwrap_or(self.started)))
                .collect(),
            fresh_until: good_read.map(|at| at + policy.stale_after()).unwrap_or_default(),
            breakers: breakers.collect(),
        }
    }

    fn demand_cores(&self) -> u64 {
        match self.policy.demand {
            Demand::Utilisation(_) => self.memory.demand.round() as u64,
            Demand::PowerSave => {
                let wanted = self.drones().filter(|drone| drone.state <= State::Available);
                wanted.map(|drone| u64::from(drone.hardware.cores)).sum()
            }
            Demand::Queue(_) => {
                let nodes = self.tracked().filter_map(|tracked| tracked.node(&self.snapshot));
                let in_use =
                    nodes.filter_map(|node| node.cores).map(|cores| cores.total - cores.free());
                let asked = self.outlook.waiting.iter().filter(|jobs| {
                    jobs.verdict.wants_drones() || jobs.verdict == Verdict::FreeCapacity
                });
                let asked = asked.map(|jobs| jobs.shape.total().cores.saturating_mul(jobs.count));
                in_use.chain(asked).fold(0, u64::saturating_add).max(self.policy.pool.min_cores)
            }
        }
    }
}
