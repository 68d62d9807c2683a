//! Demand by feedback, as in COBalD: ask for more while the drones are full, and for less while
//! they are ill used.

use std::time::Duration;

use super::Wish;
use super::supply::{Standing, Supply};
use crate::planner::clock::Clock;
use crate::planner::headroom::Headroom;
use crate::planner::packing;
use crate::planner::policy::Controller;
use crate::planner::tracked::Tracked;
use crate::planner::{Planner, Reason, UtilisationPolicy};

impl Planner {
    pub(super) fn follow_utilisation(&mut self, policy: UtilisationPolicy, clock: &Clock) -> Wish {
        let elapsed = self.unused_time.take();
        let (supply, mut headroom) = (Supply::of(self, clock), Headroom::of(self, clock));
        let (pool, mut wish) = (self.policy.pool, Wish::within(&headroom));
        let mut demand = self.memory.demand;
        let (mut packed, mut seeded) = (None, 0.0);

        if let Some(elapsed) = elapsed.filter(|_| supply.committed_cores() > 0) {
            clock.wake_in(self.policy.interval);
            let next = policy.near_supply(policy.control(demand, &supply, elapsed), &supply);
            // Drones that a waiting job cannot use yet only look idle.
            demand = if self.is_still_gathering(&supply, clock) { next.max(demand) } else { next };
        }
        if supply.is_empty_or_idle() {
            // The ratios cannot show what waits, so the first job that does decides.
            let seed = self.pack_first_job(&supply, &mut headroom, &mut wish, clock);
            if seed.waiting.iter().any(|waiting| waiting.verdict.wants_drones()) {
                // Idle drones that the job cannot use may be just what keeps it from its own.
                let has_any = !seed.claimed.is_empty() || !seed.launch.is_empty();
                seeded = if has_any { supply.cores_after(&wish) as f64 } else { 0.0 };
                demand = demand.max(seeded);
            } else if supply.committed_cores() == 0 {
                demand = 0.0;
            }
            packed = Some(seed);
        }
        // An adopted fleet is demand that someone had.
        if supply.drones.iter().any(|(_, tracked)| tracked.has_just_been_adopted(&supply, clock)) {
            demand = demand.max(supply.committed_cores() as f64);
        }
        demand = demand.min(pool.max_cores.unwrap_or(u64::MAX) as f64).max(pool.min_cores as f64);

        wish.grow_to(pool.min_cores as f64, &Reason::MinCores, &supply, &mut headroom);
        let kept = self.outlook.target.filter(|&(_, until)| !clock.reached(until));
        let step = policy.granularity as f64;
        let (target, until) = kept.unwrap_or((
            if step > 1.0 { (demand / step).floor() * step } else { demand },
            clock.now + policy.window,
        ));
        let target = target.max(pool.min_cores as f64).max(seeded.min(demand));
        let reached = wish.grow_to(target, &Reason::HighAllocation, &supply, &mut headroom);
        if wish.shortfall.is_some() && supply.cores(Standing::Serving) > 0 {
            // Demand that cannot be met must not pile up, or it would take as long to unwind.
            demand = demand.min(reached as f64 + 1.0).max(pool.min_cores as f64);
        }
        let candidates = supply.least_needed_first().into_iter();
        supply.shrink_to(
            target,
            &Reason::LowUtilisation,
            candidates.map(|(tracked, _)| tracked),
            &mut wish,
        );

        self.memory.demand = demand;
        self.outlook.target = Some((target, until));
        self.outlook.waiting = packed.map(|packed| packed.waiting).unwrap_or_default();
        self.watch_seed(clock);
        wish
    }

    /// Starts what the first job that can run needs: one drone, unless it spans several.
    fn pack_first_job<'a>(
        &'a self,
        supply: &Supply<'a>,
        headroom: &mut Headroom<'a>,
        wish: &mut Wish,
        clock: &Clock,
    ) -> packing::Packing {
        // A spare drone is taken back even if it is full, as it will not stay so.
        let host = |&(standing, tracked): &(Standing, &'a Tracked)| {
            let mut host = self.host(tracked, standing, clock);
            host.room.free = host.room.total;
            host
        };
        let has_demand = self.has_runnable_jobs();
        let hosts = if has_demand { supply.drones.iter().map(host).collect() } else { Vec::new() };
        let excuse = self.excuses(Duration::ZERO, clock);
        let packed =
            packing::pack_first(&self.policy, &self.snapshot.jobs, hosts, headroom, excuse);
        let claimed = packed.claimed.iter().map(|&host| supply.drones[host]);
        let spares = claimed.filter(|(standing, _)| *standing == Standing::Spare);
        wish.take_back.extend(spares.map(|(_, spare)| spare.drone.id.clone()));
        wish.launch.extend(packed.launch.iter().map(|&kind| (kind, Reason::JobsWait)));
        packed
    }

    fn is_still_gathering(&self, supply: &Supply<'_>, clock: &Clock) -> bool {
        let patience = self.policy.scheduler_patience();
        let is_new = |(standing, tracked): &(Standing, &Tracked)| match standing {
            Standing::Coming => true,
            Standing::Serving => clock.now.since(tracked.drone.since) < patience,
            Standing::Spare | Standing::Unseen => false,
        };
        self.has_runnable_jobs() && supply.drones.iter().any(is_new)
    }
}

impl Tracked {
    fn has_just_been_adopted(&self, supply: &Supply<'_>, clock: &Clock) -> bool {
        let drone = &self.drone;
        drone.batch.is_none()
            && drone.joined == Some(supply.snapshot.began)
            && drone.since == clock.now
    }
}

impl UtilisationPolicy {
    fn near_supply(&self, demand: f64, supply: &Supply<'_>) -> f64 {
        let serving = (supply.cores(Standing::Serving) + supply.cores(Standing::Unseen)) as f64;
        let slack = |limit: Option<u64>| limit.map_or(f64::INFINITY, |cores| cores as f64);
        demand.clamp(serving - slack(self.backlog), serving + slack(self.surplus))
    }

    /// The next demand, in cores. While no drone serves, it holds still.
    fn control(&self, demand: f64, supply: &Supply<'_>, elapsed: Duration) -> f64 {
        let ratios = supply.mean(|node| node.utilisation).zip(supply.mean(|node| node.allocation));
        let Some((utilisation, allocation)) = ratios else { return demand };
        let serving = (supply.cores(Standing::Serving) + supply.cores(Standing::Unseen)) as f64;
        let committed = supply.committed_cores() as f64;
        let (is_ill_used, is_full) =
            (utilisation < self.low_utilisation, allocation > self.high_allocation);
        let step = self.rate * elapsed.as_secs_f64();
        match self.controller {
            Controller::Linear if is_ill_used => demand.min(committed) - step,
            Controller::Linear if is_full => demand + step,
            Controller::Linear => demand,
            Controller::RelativeSupply if is_ill_used => {
                // A tenth of a small pool is less than a drone, and would never release one.
                let idle = supply.serving().filter(|(_, node)| node.is_idle());
                let smallest_idle = idle.map(|(tracked, _)| tracked.drone.hardware.cores).min();
                (serving * self.low_scale).min(serving - f64::from(smallest_idle.unwrap_or(0)))
            }
            Controller::RelativeSupply if is_full => serving * self.high_scale,
            Controller::RelativeSupply => serving,
        }
    }
}
