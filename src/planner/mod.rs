//! Decides everything, and does nothing: no clock, no I/O, no randomness but its seed.
//!
//! [`Event`]s go in through [`Planner::observe`]. [`Planner::plan`] then yields what to commit,
//! what to do once that is committed, and when to ask again.

mod actions;
mod breaker;
mod clock;
mod demand;
mod drone;
mod ends;
mod evidence;
mod explain;
mod facts;
mod freeze;
mod headroom;
mod health;
mod heirloom;
mod joining;
mod life_cycle;
mod listings;
mod messages;
mod node_index;
mod orders;
mod orphans;
mod outcomes;
mod overview;
mod packing;
mod policy;
mod power;
mod reason;
mod report;
mod sightings;
mod source;
mod spending;
#[cfg(test)]
mod stored_format;
mod tracked;
mod tunables;
mod upkeep;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{DroneId, Name, ReadError, Scope, Snapshot, Time};

use self::clock::Clock;
use self::demand::Outlook;
pub(crate) use self::drone::{Batch, Drone, Freeze, State};
pub(crate) use self::explain::{Explanation, Queue};
use self::facts::Facts;
pub(crate) use self::health::SiteHealth;
pub(crate) use self::heirloom::Heirloom;
use self::joining::Endangered;
use self::life_cycle::Next;
pub(crate) use self::messages::{Action, Changes, Event, Memory, Plan, Transition};
pub(crate) use self::orders::{Order, Pause};
use self::orphans::Orphans;
pub(crate) use self::overview::Overview;
pub(crate) use self::policy::{
    Budget, Demand, LostSite, MachineType, Policy, PoolSize, QueuePolicy, Quota, SitePolicy,
    Timeouts, UtilisationPolicy,
};
pub(crate) use self::power::{ClaimError, Hook, HookCall};
pub(crate) use self::reason::Reason;
pub(crate) use self::report::{Alarm, Report, WaitingJobs, examples};
use self::source::Source;
pub(crate) use self::spending::rounded;
use self::tracked::{Step, Tracked};
use self::tunables::STEPS_OF_A_TIME_OUT;
pub(crate) use self::tunables::back_off;
use self::upkeep::Periodic;

#[derive(Debug, Clone, Default)]
struct SiteState {
    source: Source,
    strangers: Vec<Name>,
    warnings: Vec<String>,
    /// Rounds of throttling in a row.
    throttles: u32,
    throttled_until: Time,
}

/// Each plan moves the drones twice.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    /// It ends no drone that demand could take back.
    BeforeDemand,
    AfterDemand,
}

pub(crate) struct Planner {
    policy: Policy,
    random: fastrand::Rng,
    started: Time,

    /// Boxed, as the tree's nodes are often half empty.
    drones: BTreeMap<DroneId, Box<Tracked>>,
    orphans: Orphans,
    next_serial: u64,
    memory: Memory,
    /// What is decided now may never be stored.
    is_registry_full: bool,

    batch: Source,
    /// When it first answered, from which time the sites can be read.
    first_snapshot: Option<Time>,
    /// The last one that had all the nodes, and when it came in.
    snapshot: Arc<Snapshot>,
    snapshot_arrived: Time,
    /// Drones were adopted since their nodes were last looked for.
    needs_matching: bool,
    /// By machine type, where that has machines that join open.
    endangered: BTreeMap<usize, Endangered>,
    /// The time covered by snapshots that the controller has not acted on.
    unused_time: Option<Duration>,
    sites: Vec<SiteState>,
    offering: Periodic,
    /// What `offering` is about: to keep placeholders, or to remove them.
    offers_any: bool,
    tidying: Periodic,
    /// When that first went well.
    tidied: Option<Time>,
    outlook: Outlook,

    // Waiting for the next plan.
    transitions: Vec<Transition>,
    forgotten: Vec<Arc<Drone>>,
    committed_memory: Memory,
}

impl Planner {
    /// Starts with no drones.
    pub(crate) fn empty(policy: Policy, seed: u64, now: Time) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            started: now,
            drones: BTreeMap::new(),
            orphans: Orphans::default(),
            next_serial: 0,
            is_registry_full: false,
            memory: Memory::default(),
            batch: Source::default(),
            first_snapshot: None,
            snapshot: Arc::default(),
            snapshot_arrived: now,
            needs_matching: false,
            endangered: BTreeMap::new(),
            unused_time: None,
            sites: vec![SiteState::default(); policy.sites.len()],
            offering: Periodic::new(now),
            offers_any: false,
            tidying: Periodic::new(now),
            tidied: None,
            outlook: Outlook::default(),
            transitions: Vec::new(),
            forgotten: Vec::new(),
            committed_memory: Memory::default(),
            policy,
        }
    }

    /// Carries on from what a registry holds.
    pub(crate) fn recover(mut self, drones: Vec<Drone>, memory: Memory) -> Self {
        for mut drone in drones {
            drone.bring_back_to(self.started, &self.policy);
            self.next_serial = self.next_serial.max(drone.serial + 1);
            match self.policy.site_of(&drone, &memory) {
                Ok(site) => {
                    let tracked = Tracked::recovered(drone, site, &self.policy, self.started);
                    self.drones.insert(tracked.drone.id.clone(), tracked.into());
                }
                Err(cause) => self.orphans.add(drone, cause),
            }
        }
        self.committed_memory = memory.clone();
        self.memory = memory;
        self.memory.bring_back_to(self.started, &self.policy);
        if self.memory.whereabouts.is_empty() {
            // No manager has run yet, so these were taken over, and someone had demand for them.
            let kept = self.drones().filter(|drone| drone.state <= State::Available);
            self.memory.demand = kept
                .map(|drone| f64::from(drone.hardware.cores))
                .sum::<f64>()
                .max(self.memory.demand);
        }
        self.memory.pauses.keep_to(&self.policy);
        self.forget_outdated_joinings();
        self.remember_whereabouts();
        self
    }

    /// After a reload: takes over what the registry does not keep, and what it would take a
    /// time-out to find out again.
    pub(crate) fn carry_on_from(&mut self, earlier: Self) {
        for (id, before) in &earlier.drones {
            self.drones.get_mut(id).into_iter().for_each(|tracked| tracked.carry_on_from(before));
        }
        self.outlook.keep_watching(earlier.outlook);
    }

    pub(crate) fn observe(&mut self, event: Event, now: Time) {
        match event {
            Event::Snapshot(Ok(snapshot)) => self.take_snapshot(snapshot, now),
            Event::Snapshot(Err(error)) => self.batch.failure = Some(error),
            // The site is closed until its drones are dealt with, as the registry keeps only one
            // address for it.
            Event::Listing(site, _)
                if let Some(cause) = self.orphans.cause_at(&self.policy.sites[site].name) =>
            {
                self.sites[site].source.failure = Some(ReadError::Unavailable(cause.to_string()));
            }
            Event::Listing(site, Ok(listing)) => self.take_listing(site, listing, now),
            Event::Listing(site, Err(error)) => self.sites[site].source.failure = Some(error),
            Event::Launched(outcomes) => self.take_launched(outcomes, now),
            Event::HeldBack(drones) => self.take_held_back(&drones, now),
            Event::Finished(outcomes) => self.take_finished(outcomes, now),
            Event::Offered(outcome) => self.take_offered(outcome.problem(), now),
            Event::Tidied(outcome) => self.take_tidied(outcome.problem(), now),
            Event::RegistryFull(is_full) => self.is_registry_full = is_full,
            Event::SlotsChanged(outcomes) => self.take_slots_changed(outcomes, now),
            Event::Hook(hook) => self.take_hook(hook, now),
            Event::Order(order, by) => self.take_order(order, by, now),
        }
    }

    pub(crate) fn plan(&mut self, now: Time) -> Plan {
        let clock = Clock::new(now);
        if self.needs_matching {
            self.match_nodes();
        }
        self.wind_down();
        // Demand gets a last chance to take a drained drone back before anything is ended.
        self.advance(&clock, Pass::BeforeDemand);
        self.judge_machine_types(&clock);
        self.meet_demand(&clock);
        let (steps, cut_off) = self.advance(&clock, Pass::AfterDemand);
        let mut actions = self.batch_up(steps, &clock);
        actions.extend(self.tend_benches(&clock));
        if self.tracked().any(Tracked::awaits_reads) {
            clock.wake_in(self.policy.interval);
        }
        let Timeouts { join, lost, .. } = self.policy.timeouts;
        let changes = self.changes_with_timers(join.min(lost) / STEPS_OF_A_TIME_OUT);
        Plan { changes, actions, cut_off, deadline: clock.deadline() }
    }

    /// What the next read of the batch system must cover.
    pub(crate) fn scope(&self) -> Scope {
        let is_plain_to_see =
            |tracked: &Tracked| tracked.node(&self.snapshot).is_some_and(|node| !node.filtered_out);
        // A filter must not hide a node that wakes.
        let is_power_saving = matches!(self.policy.demand, Demand::PowerSave);
        if !is_power_saving && self.tracked().all(is_plain_to_see) {
            Scope::Configured
        } else {
            Scope::Everything
        }
    }

    fn tracked(&self) -> impl Iterator<Item = &Tracked> {
        self.drones.values().map(Box::as_ref)
    }

    pub(crate) fn drones(&self) -> impl Iterator<Item = &Drone> {
        self.tracked().map(|tracked| &*tracked.drone).chain(self.orphans.drones())
    }

    /// Whether another policy could carry on with the drones.
    pub(crate) fn fits(&self, policy: &Policy) -> Result<(), LostSite> {
        self.tracked().try_for_each(|it| policy.site_of(&it.drone, &self.memory).map(drop))
    }

    /// Moves every drone as far as the facts allow. Returns the steps that they wait for, and the
    /// drones whose terminations must be cut off.
    fn advance(&mut self, clock: &Clock, pass: Pass) -> (Vec<(DroneId, Step)>, Vec<DroneId>) {
        let decide = |planner: &Self, tracked: &Tracked| {
            life_cycle::next(&Facts::of(tracked, planner, clock))
        };
        // One that had nothing to do a moment ago, and that demand has left alone, still has nothing.
        let may_move = |it: &&Tracked| pass == Pass::BeforeDemand || it.has_moves || it.dirty;
        let decisions = self.tracked().filter(may_move).map(|it| (it, decide(self, it)));
        let mut pending: Vec<(DroneId, Next)> = decisions
            .filter(|(_, next)| *next != Next::Wait)
            .map(|(tracked, next)| (tracked.drone.id.clone(), next))
            .collect();
        pending.reverse();

        let (mut steps, mut cut_off) = (Vec::new(), Vec::new());
        while let Some((id, next)) = pending.pop() {
            let Some(tracked) = self.drones.get_mut(&id) else { continue };
            tracked.has_moves = pass == Pass::BeforeDemand;
            match next {
                Next::Wait => {}
                Next::CutOff => cut_off.push(id),
                Next::Do(step) => steps.push((id, step)),
                Next::CallOff => {
                    let is_ordered = tracked.drone.ordered.is_some()
                        || self.memory.pauses.of(&tracked.drone.site).is_some();
                    let why = match () {
                        () if self.is_registry_full => "called off, as the registry's disk is full",
                        () if is_ordered => "called off by an order",
                        () => "called off, as a waiting job could outlast it",
                    };
                    tracked.edit().was_not_launched(why);
                    self.forget(&id, clock.now);
                }
                Next::Forget => self.forget(&id, clock.now),
                Next::Enter(State::Terminating, reason)
                    if pass == Pass::BeforeDemand && reason.is_lack_of_demand() => {}
                Next::Enter(state, reason) => {
                    self.transitions.push(tracked.enter(state, reason, clock.now));
                    pending.extend(self.drones.get(&id).map(|tracked| (id, decide(self, tracked))));
                }
            }
        }
        (steps, cut_off)
    }

    fn take_serial(&mut self) -> u64 {
        self.next_serial += 1;
        self.next_serial - 1
    }

    fn forget(&mut self, id: &DroneId, now: Time) {
        if let Some(tracked) = self.drones.remove(id) {
            if tracked.drone.is_slot && tracked.drone.state == State::Terminating {
                self.vacate(&tracked, now);
                if tracked.drone.expires.is_some() {
                    // Its reservation must not keep jobs off the slot. By then the slot is down.
                    self.tidying.bring_forward_to(now + self.policy.interval * 3);
                }
            }
            self.memory.spent.add(&tracked.drone, now);
            self.transitions.push(tracked.transition(None));
            self.forgotten.push(tracked.drone);
        }
    }

    /// All that the next planner needs to carry on from exactly here.
    pub(crate) fn take_last_changes(&mut self) -> Changes {
        self.changes_with_timers(Duration::ZERO)
    }

    /// What has changed since the last plan. A time-out has once it has run on by more than `step`.
    fn changes_with_timers(&mut self, step: Duration) -> Changes {
        let changed = self.drones.values_mut().filter_map(|tracked| {
            tracked.store_timers(step);
            std::mem::take(&mut tracked.dirty).then(|| tracked.drone.clone())
        });
        let memory = (self.memory != self.committed_memory).then(|| {
            self.committed_memory = self.memory.clone();
            self.memory.clone()
        });
        Changes {
            changed: changed.chain(self.orphans.take_changed()).collect(),
            forgotten: std::mem::take(&mut self.forgotten),
            transitions: std::mem::take(&mut self.transitions),
            memory,
        }
    }
}
