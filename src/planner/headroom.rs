//! How many more drones of each machine type may be launched, and what stands in the way.

use std::fmt;

use dronekeeper_api::{Hardware, Name, Time};

use super::breaker::Gate;
use super::clock::Clock;
use super::spending::month_around;
use super::tracked::Tracked;
use super::tunables::MOST_DRONES;
use super::{Planner, Policy, Quota};

/// Sums of prices are not exact, and ten at 0.1 must fit a budget of 1.
const ROUNDING: f64 = 1e-9;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Limit {
    Paused(Name),
    RegistryFull,
    MaxCores,
    HourlyBudget,
    MonthlyBudget,
    SiteQuota(Name),
    TypeQuota(Name),
    SiteUnreadable(Name),
    SiteQueue(Name),
    Failing { origin: Name, cause: Name, until: Time },
    Probing(Name),
    JoinsOpen { kind: Name, job: Name },
    JobLimitMissing,
}

impl fmt::Display for Limit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused(site) => write!(out, "launches at site {site} are paused"),
            Self::RegistryFull => write!(out, "the registry's disk is full"),
            Self::MaxCores => write!(out, "the pool would exceed max_cores"),
            Self::HourlyBudget => write!(out, "the hourly budget would be exceeded"),
            Self::MonthlyBudget => write!(out, "the monthly budget is spent"),
            Self::SiteQuota(site) => write!(out, "the quota of site {site} would be exceeded"),
            Self::TypeQuota(name) => write!(out, "the quota of {name} would be exceeded"),
            Self::SiteUnreadable(site) => write!(out, "site {site} cannot be listed"),
            Self::SiteQueue(site) => write!(out, "site {site} has max_waiting drones waiting"),
            Self::Failing { origin, cause, until } => {
                write!(out, "{origin} is paused until {until} ({cause})")
            }
            Self::Probing(name) => write!(out, "{name} has been failing, and a probe is under way"),
            Self::JobLimitMissing => {
                write!(out, "its node woke while no limit kept long jobs off it")
            }
            Self::JoinsOpen { kind, job } => write!(
                out,
                "{kind} is not known to join drained, so none starts while job {job} waits, which \
                 could outlast it"
            ),
        }
    }
}

/// What is left of a quota.
#[derive(Debug, Clone, Copy)]
struct Left {
    cores: u64,
    drones: u64,
    gpus: u64,
}

impl Left {
    fn of(quota: Quota) -> Self {
        let all = |limit: Option<u64>| limit.unwrap_or(u64::MAX);
        Self { cores: all(quota.cores), drones: all(quota.drones), gpus: all(quota.gpus) }
    }

    fn fits(self, hardware: &Hardware) -> u64 {
        let times = |left: u64, each: u32| left.checked_div(each.into()).unwrap_or(u64::MAX);
        self.drones.min(times(self.cores, hardware.cores)).min(times(self.gpus, hardware.gpus))
    }

    fn give_back(&mut self, hardware: &Hardware) {
        self.cores = self.cores.saturating_add(hardware.cores.into());
        self.gpus = self.gpus.saturating_add(hardware.gpus.into());
        self.drones = self.drones.saturating_add(1);
    }

    /// Returns whether there was that much.
    fn take(&mut self, hardware: &Hardware, count: u64) -> bool {
        let (cores, gpus) = (u64::from(hardware.cores) * count, u64::from(hardware.gpus) * count);
        let had_room = cores <= self.cores && gpus <= self.gpus && count <= self.drones;
        self.cores = self.cores.saturating_sub(cores);
        self.gpus = self.gpus.saturating_sub(gpus);
        self.drones = self.drones.saturating_sub(count);
        had_room
    }
}

#[derive(Debug, Clone)]
pub(super) struct Headroom<'a> {
    policy: &'a Policy,
    pool: Left,
    per_hour: f64,
    sites: Vec<Left>,
    /// By site: how many more drones may wait to start.
    queues: Vec<u64>,
    types: Vec<(Left, Gate)>,
    /// By type: the price in the place where it would be launched now.
    prices: Vec<f64>,
    /// What has been counted is more than some quota allows.
    is_overdrawn: bool,
}

impl<'a> Headroom<'a> {
    /// Every drone counts, from its request until its machine is gone.
    pub(super) fn of(planner: &'a Planner, clock: &Clock) -> Self {
        let mut headroom = Self::unused(&planner.policy);
        for tracked in planner.tracked().filter(|tracked| holds_quota(tracked, planner)) {
            let (drone, queue) = (&tracked.drone, &mut headroom.queues[tracked.site]);
            *queue = queue.saturating_sub(tracked.is_waiting_to_start().into());
            headroom.count(
                tracked.site,
                tracked.machine_type,
                &drone.hardware,
                drone.price_per_hour,
                1,
            );
        }
        for drone in planner.orphans.drones() {
            headroom.pool.take(&drone.hardware, 1);
            headroom.per_hour -= drone.price_per_hour;
        }
        let budget = planner.policy.budget.per_month;
        let month_is_spent = budget
            .is_some_and(|budget| planner.spent_this_month(clock.now) >= budget)
            && !clock.reached(month_around(clock.now).1);
        for (kind, (_, gate)) in headroom.types.iter_mut().enumerate() {
            let (machine_type, (place, health)) =
                (&planner.policy.machine_types[kind], planner.best_place(kind, clock));
            let site = machine_type.site;
            headroom.prices[kind] = machine_type.price_in(place);
            let site_name = || planner.policy.sites[site].name.clone();
            *gate = if planner.memory.pauses.of(&site_name()).is_some() {
                Gate::Shut(Limit::Paused(site_name()))
            } else if planner.lacks_limit_for(machine_type) {
                Gate::Shut(Limit::JobLimitMissing)
            } else if planner.is_registry_full {
                Gate::Shut(Limit::RegistryFull)
            } else if month_is_spent && headroom.prices[kind] > 0.0 {
                Gate::Shut(Limit::MonthlyBudget)
            } else if !planner.sites[site].source.is_fresh(clock.now, &planner.policy) {
                Gate::Shut(Limit::SiteUnreadable(site_name()))
            } else {
                planner.joining_limit(kind).map_or(health, Gate::Shut)
            };
        }
        headroom
    }

    /// The limits of a pool without drones or faults.
    pub(super) fn unused(policy: &'a Policy) -> Self {
        let pool = Quota { cores: policy.pool.max_cores, drones: Some(MOST_DRONES), gpus: None };
        Self {
            policy,
            is_overdrawn: false,
            pool: Left::of(pool),
            per_hour: policy.budget.per_hour.unwrap_or(f64::INFINITY),
            sites: policy.sites.iter().map(|site| Left::of(site.quota)).collect(),
            queues: policy.sites.iter().map(|site| site.max_waiting.unwrap_or(u64::MAX)).collect(),
            prices: policy.machine_types.iter().map(|kind| kind.price_per_hour).collect(),
            types: policy
                .machine_types
                .iter()
                .map(|kind| (Left::of(kind.quota), Gate::Open))
                .collect(),
        }
    }

    /// Whether `count` more of a type may be launched, for one job or as one probe.
    pub(super) fn allows(&self, kind: usize, count: u64) -> Result<(), Limit> {
        let machine_type = &self.policy.machine_types[kind];
        let (hardware, site) = (&machine_type.hardware, machine_type.site);
        let price = self.prices[kind] * count as f64;
        Err(match &self.types[kind] {
            (_, Gate::Shut(first @ (Limit::Paused(_) | Limit::JobLimitMissing))) => first.clone(),
            _ if self.pool.fits(hardware) < count => Limit::MaxCores,
            _ if self.sites[site].fits(hardware) < count => {
                Limit::SiteQuota(self.policy.sites[site].name.clone())
            }
            (left, _) if left.fits(hardware) < count => {
                Limit::TypeQuota(self.policy.full_name(kind).into())
            }
            _ if price > 0.0 && price > self.per_hour + ROUNDING => Limit::HourlyBudget,
            (_, Gate::Shut(limit)) => limit.clone(),
            _ if self.queues[site] < count => {
                Limit::SiteQueue(self.policy.sites[site].name.clone())
            }
            (_, Gate::Open | Gate::Ajar) => return Ok(()),
        })
    }

    pub(super) fn is_overdrawn(&self) -> bool {
        self.is_overdrawn
    }

    pub(super) fn allows_one(&self, kind: usize) -> bool {
        self.allows(kind, 1).is_ok()
    }

    /// Whether one of a type could be launched once `old` is gone.
    pub(super) fn could_replace(&self, old: &Tracked, kind: usize) -> bool {
        let (mut after, hardware) = (self.clone(), &old.drone.hardware);
        after.pool.give_back(hardware);
        after.sites[old.site].give_back(hardware);
        if old
            .machine_type
            .map_or(self.policy.machine_types[kind].site == old.site, |own| own == kind)
        {
            after.types[kind].0.give_back(hardware);
        }
        after.per_hour += old.drone.price_per_hour;
        after.allows_one(kind)
    }

    pub(super) fn awaits_probe(&self, kind: usize) -> bool {
        matches!(self.types[kind].1, Gate::Ajar)
    }

    /// [`MachineType::cost`](super::MachineType::cost), in the place where it would be launched now.
    pub(super) fn cost(&self, kind: usize) -> f64 {
        self.policy.machine_types[kind].cost(self.prices[kind])
    }

    /// Counts a drone if the quotas have room for it. The budget only ever stops launches.
    pub(super) fn admits(&mut self, tracked: &Tracked) -> bool {
        let hardware = &tracked.drone.hardware;
        let of_type = tracked.machine_type.map(|kind| self.types[kind].0);
        let quotas = [self.pool, self.sites[tracked.site]].into_iter().chain(of_type);
        let has_room = quotas.map(|left| left.fits(hardware)).all(|room| room > 0);
        if has_room {
            self.count(tracked.site, tracked.machine_type, hardware, 0.0, 1);
        }
        has_room
    }

    /// Takes so many of each type, or nothing at all.
    pub(super) fn take_all(
        &mut self,
        counts: impl Iterator<Item = (usize, u64)>,
    ) -> Result<(), Limit> {
        let mut after = self.clone();
        for (kind, count) in counts {
            after.allows(kind, count)?;
            after.take(kind, count);
        }
        *self = after;
        Ok(())
    }

    pub(super) fn take(&mut self, kind: usize, count: u64) {
        let machine_type = &self.policy.machine_types[kind];
        let (hardware, price) = (&machine_type.hardware, self.prices[kind]);
        self.queues[machine_type.site] = self.queues[machine_type.site].saturating_sub(count);
        self.count(machine_type.site, Some(kind), hardware, price, count);
        if matches!(self.types[kind].1, Gate::Ajar) {
            self.types[kind].1 = Gate::Shut(Limit::Probing(self.policy.full_name(kind).into()));
        }
    }

    fn count(
        &mut self,
        site: usize,
        kind: Option<usize>,
        hardware: &Hardware,
        price: f64,
        count: u64,
    ) {
        self.is_overdrawn |= !self.pool.take(hardware, count);
        self.is_overdrawn |= !self.sites[site].take(hardware, count);
        self.per_hour -= price * count as f64;
        for (index, (left, _)) in self.types.iter_mut().enumerate() {
            // A machine of no known type could be any of its site's.
            if kind.map_or(self.policy.machine_types[index].site == site, |kind| kind == index) {
                self.is_overdrawn |= !left.take(hardware, count);
            }
        }
    }
}

/// A reservation can keep the record of a machine that is gone for days.
fn holds_quota(tracked: &Tracked, planner: &Planner) -> bool {
    let is_reserved = tracked.node(&planner.snapshot).is_some_and(|node| node.reserved);
    !(is_reserved && tracked.is_certainly_gone() && tracked.is_removing_record())
}
