//! Decides everything, and does nothing: no clock, no I/O, no randomness but its seed.
//!
//! [`Event`]s go in through [`Planner::observe`]. [`Planner::plan`] then returns what to commit,
//! what to do once that is committed, and when to ask again.
//!
//! The planner owns its parts and calls them in order. Each part keeps its fields to its folder, and
//! imports point one way. docs/architecture.md has the order of the folders, and the stages of a plan.

mod billing;
mod catalogues;
mod demand;
mod drain;
mod fleet;
mod gate;
mod lifecycle;
mod limits;
mod model;
mod packing;
mod power_save;
mod reads;
mod saved;
mod status;
#[cfg(test)]
mod test_pool;
mod upkeep;

use std::time::Duration;

use dronekeeper_api::{DroneId, Listing, ReadError, Scope, Snapshot, Time, Upkeep};

use self::billing::Ledger;
pub(crate) use self::billing::{
    Amounts, BillChanges, BilledJob, Charge, Run, UnbilledRuns, charges,
};
use self::catalogues::Catalogues;
use self::demand::{Demand, DemandReport, PoolView};
use self::drain::DrainRule;
pub(crate) use self::fleet::LostSite;
use self::fleet::{DroneChanges, Fleet, FleetEvent};
use self::gate::Gate;
pub(crate) use self::gate::Wait;
use self::lifecycle::{Inputs, Moves, Pass};
use self::limits::Limits;
pub(crate) use self::limits::{Costs, LivingCosts};
use self::model::Clock;
use self::model::tunables::{BUDGET_RETRY, STEPS_OF_A_TIME_OUT};
pub(crate) use self::model::{
    Action, Alarm, AlarmKind, Budget, ClaimError, DemandPolicy, Drone, Event, Freeze, GatePolicy,
    Hook, HookCall, MachineType, MachineTypeId, MayBurst, Notice, OpenKeys, Order, Ordered,
    Outline, Pause, PerMachineType, PerSite, Policy, PoolSize, QueuePolicy, Quota, Reason, SiteId,
    SitePolicy, State, Timeouts, Transition, UtilisationPolicy, WaitingPolicy, WarmPolicy,
    default_weight, examples, rounded, typical_price,
};
use self::power_save::PowerSave;
use self::reads::Reads;
pub(crate) use self::saved::{Changes, Plan, SavedState};
use self::status::Status;
pub(crate) use self::status::{
    Explanation, Health, Hindrance, Load, Overview, Queue, Report, SiteHealth, WaitingJobs,
};
use self::upkeep::{Placeholders, Tidying};

pub(crate) struct Planner {
    /// The configuration, with what `catalogues` adds to it.
    policy: Policy,
    catalogues: Catalogues,
    reads: Reads,
    fleet: Fleet,
    ledger: Ledger,
    limits: Limits,
    gate: Gate,
    demand: Demand,
    power_save: PowerSave,
    drain_rules: Vec<Box<dyn DrainRule>>,
    placeholders: Placeholders,
    tidying: Tidying,
    /// From the last plan that sized the pool.
    demand_report: DemandReport,
    /// What the registry has.
    committed: SavedState,
}

impl Planner {
    /// Carries on from what a registry holds, which may be nothing.
    pub(crate) fn new(
        mut policy: Policy,
        drones: Vec<Drone>,
        runs: UnbilledRuns,
        saved: SavedState,
        seed: u64,
        now: Time,
    ) -> Self {
        let committed = saved.clone();
        let catalogues = saved.catalogues.recover(&policy);
        catalogues.write_into(&mut policy);
        let mut fleet = Fleet::recover(drones, saved.fleet, &policy, seed, now);
        fleet.follow_prices(&catalogues, &policy, now);
        // If no manager has run on this registry yet, its drones were taken over from TARDIS. They
        // are demand that someone had, and must not be drained at once.
        let is_first_start = committed.site_identities().is_empty();
        let inherited_cores =
            if is_first_start { status::staying_cores(fleet.drones()) } else { 0 };
        Self {
            catalogues,
            reads: Reads::new(&policy, now),
            fleet,
            ledger: Ledger::recover(runs, saved.accounts),
            limits: Limits::recover(saved.limits, &policy, now),
            gate: Gate::default(),
            demand: Demand::recover(saved.demand, inherited_cores as f64, now),
            power_save: PowerSave::recover(saved.power_save, &policy, now),
            drain_rules: drain::rules(&policy),
            placeholders: Placeholders::new(now),
            tidying: Tidying::new(now),
            demand_report: DemandReport::default(),
            committed,
            policy,
        }
    }

    /// After a reload: takes over what the registry does not keep, and what it would take a
    /// time-out to find out again.
    pub(crate) fn carry_on_from(&mut self, earlier: Self) {
        self.fleet.carry_on_from(&earlier.fleet);
        self.demand.carry_on_from(earlier.demand);
    }

    /// Gives an event to the parts that it concerns. Nothing is decided until the next plan.
    pub(crate) fn observe(&mut self, event: Event, now: Time) {
        let Self { policy, reads, fleet, ledger, limits, power_save, .. } = self;
        match event {
            Event::Snapshot(read) => self.take_snapshot(read, now),
            Event::Listing(site, read) => self.take_listing(site, read, now),
            Event::RegistryFull(is_full) => reads.set_registry_full(is_full),
            Event::RegistryIncomplete => limits.note_spending_unknown(now),
            Event::GateEdited(outcomes) => self.gate.take_outcomes(outcomes, policy, now),
            Event::Launched(outcomes) => fleet.take_launched(outcomes, policy, now),
            Event::HeldBack(drones) => fleet.take_held_back(&drones, now),
            Event::Finished(outcomes) => fleet.take_finished(outcomes, policy, now),
            Event::SlotsChanged(outcomes) => power_save.take_outcomes(&outcomes, policy, now),
            Event::Offered(outcome) => {
                self.placeholders.take_outcome(outcome.problem(), policy, now)
            }
            Event::Tidied(outcome) => {
                limits.take_tidied(&outcome, now);
                self.tidying.take_outcome(outcome.problem(), policy, now);
            }
            Event::Hook(hook) => {
                power_save.take_hook(&hook, policy, now);
                fleet.take_hook(&hook, now);
            }
            Event::Order(order, by) => {
                limits.take_order(&order, &by, reads.snapshot(), fleet, policy, now);
                ledger.take_order(&order, fleet, policy, now);
                fleet.take_order(&order, &by, policy);
            }
        }
        self.hand_on_fleet_events(now);
    }

    pub(crate) fn plan(&mut self, now: Time) -> Plan {
        let clock = &Clock::new(now);
        self.fleet.match_adopted(&self.reads, &self.policy);
        if let Some(order) = self.limits.pauses().wind_down() {
            self.fleet.wind_down(&order);
        }
        let interrupted = self.fleet.just_interrupted(clock);
        for (drone, core_hours) in self.ledger.lost_work(interrupted, &self.policy, now) {
            self.fleet.note_lost_work(&drone, core_hours);
        }
        self.hand_on_fleet_events(now);

        let first = self.advance(Pass::KeepReusable, clock);
        self.fleet.review_probation(&self.reads, &self.policy, clock);
        self.hand_on_fleet_events(now);
        if self.reads.suffice_for_sizing(&self.policy, clock) {
            self.size_pool(clock);
        }
        let Moves { steps, aborts, .. } = self.advance(Pass::MayTerminate { first: &first }, clock);

        let Self { policy, reads, fleet, limits, .. } = self;
        let mut actions = lifecycle::batch(fleet, steps, Inputs { policy, reads, limits, clock });
        actions.extend(self.gate.action(reads.snapshot(), policy, clock));
        actions.extend(self.placeholders.offer(policy, reads, fleet, limits, now));
        actions.extend(self.tidying.tidy(policy, reads, fleet, limits, now));
        actions.extend(self.power_save.actions(policy, reads, fleet, clock));
        let mut unsettled = fleet.entries().filter(|entry| entry.awaits_reads()).peekable();
        let (is_any_unsettled, next_read) = (unsettled.peek().is_some(), now + policy.interval);
        if unsettled.any(|entry| entry.drone().state != State::Booting) {
            clock.reached(next_read);
        }
        let deadline_without_faults = clock.deadline();
        if is_any_unsettled {
            clock.reached(next_read);
        }
        drop(unsettled);

        let timer_step = policy.timeouts.join.min(policy.timeouts.lost) / STEPS_OF_A_TIME_OUT;
        let (changes, deadline) = (self.take_changes(timer_step), clock.deadline());
        Plan { changes, actions, aborts, deadline, deadline_without_faults }
    }

    /// For a replay: see [`Fleet::set_aside`].
    pub(crate) fn set_aside(
        &mut self,
        now: Time,
        accept: impl FnMut(&DroneId, Option<Time>) -> bool,
    ) {
        self.fleet.set_aside(&self.policy, now, accept);
    }

    /// For a replay whose history is over, so that its pool can come to rest.
    pub(crate) fn stop_keeping_warm(&mut self) -> bool {
        !std::mem::take(&mut self.policy.warm).is_empty()
    }

    pub(crate) fn take_back(&mut self, drone: &DroneId) {
        self.fleet.take_back(drone);
    }

    /// The cores that are being paid for, and their price for an hour.
    pub(crate) fn supply(&self) -> (u64, f64) {
        let billed = || self.drones().filter(|drone| drone.machine_ended.is_none());
        let cores: u64 = billed().map(|drone| u64::from(drone.hardware.cores)).sum();
        let prices = billed()
            .map(|it| it.price_per_hour)
            .chain(self.fleet.aside().values().map(|sum| sum.price_per_hour));
        (cores + self.fleet.cores_aside(&self.policy), prices.sum())
    }

    /// For a manager that stops: all that the next planner needs to carry on from exactly here.
    pub(crate) fn take_last_changes(&mut self) -> Changes {
        self.take_changes(Duration::ZERO)
    }

    /// For a manager that stops after a forced wind-down: the tidying that deletes the time limits
    /// on the slots. They have stayed until now, because an `unpause` would need them at once.
    pub(crate) fn give_up_slot_time_limits(&mut self) -> Option<Upkeep> {
        let is_over =
            self.limits.pauses().is_wound_down_by_force() && self.drones().next().is_none();
        let limits = upkeep::slot_time_limits(&self.policy, self.reads.snapshot());
        (is_over && !limits.is_empty()).then(|| {
            self.limits.note_slot_time_limits_deleted();
            Upkeep::default()
        })
    }

    pub(crate) fn drones(&self) -> impl Iterator<Item = &Drone> {
        self.fleet.drones()
    }

    /// What the living drones have cost since each was last billed.
    pub(crate) fn unbilled_charges(&self, now: Time) -> Vec<Charge> {
        self.drones().flat_map(|drone| self.ledger.unbilled(drone, &self.policy, now)).collect()
    }

    /// What the next read of the batch system must cover.
    pub(crate) fn scope(&self) -> Scope {
        self.fleet.scope(&self.policy, self.reads.snapshot())
    }

    /// Whether another policy could carry on with the drones.
    pub(crate) fn fits(&self, policy: &Policy) -> Result<(), LostSite> {
        self.fleet.fits(policy)
    }

    pub(crate) fn paused_sites(&self) -> Vec<SiteId> {
        let is_paused = |&site: &SiteId| self.limits.pauses().of(&self.policy[site].name).is_some();
        self.policy.sites.keys().filter(is_paused).collect()
    }

    pub(crate) fn status(&self) -> Status<'_> {
        Status {
            policy: &self.policy,
            reads: &self.reads,
            fleet: &self.fleet,
            ledger: &self.ledger,
            limits: &self.limits,
            gate: &self.gate,
            demand: &self.demand,
            demand_report: &self.demand_report,
            power_save: &self.power_save,
            placeholders: &self.placeholders,
            tidying: &self.tidying,
        }
    }

    fn take_snapshot(&mut self, read: Result<Snapshot, ReadError>, now: Time) {
        let Some(gap) = self.reads.take_snapshot(read, &self.policy, now) else { return };
        let is_about_to_wake = |slot: &_| self.power_save.is_about_to_wake(slot);
        self.fleet.take_snapshot(self.reads.snapshot(), gap, is_about_to_wake, &self.policy);
        self.hand_on_fleet_events(now);
        for (id, until) in
            self.ledger.take_snapshot(self.reads.snapshot(), &self.fleet, &self.policy)
        {
            self.fleet.note_billed(&id, until);
        }
        if !self.policy.budget.caps_a_month() && self.policy.waiting().is_none() {
            self.reads.forget_started_runs();
        }
        self.limits.take_snapshot(self.reads.snapshot(), &self.fleet, &self.policy);
        self.demand.take_snapshot(self.reads.snapshot(), gap);
    }

    fn take_listing(&mut self, site: SiteId, read: Result<Listing, ReadError>, now: Time) {
        // A site that has orphans counts as unreadable, so that nothing is launched or adopted there.
        // The registry keeps one identity for each site, and the orphans need the old one.
        let read = match self.fleet.lost_site(&self.policy[site].name) {
            Some(cause) => Err(ReadError::Unavailable(cause.to_string())),
            None => read,
        };
        let Some((mut listing, gap)) = self.reads.take_listing(site, read, &self.policy) else {
            return;
        };
        if self.catalogues.take(&self.policy[site].name, std::mem::take(&mut listing.catalogue)) {
            if self.catalogues.write_into(&mut self.policy) {
                self.placeholders.note_new_size();
            }
            self.fleet.follow_prices(&self.catalogues, &self.policy, now);
        }
        let strangers =
            self.fleet.take_listing(site, listing, gap, self.reads.snapshot(), &self.policy, now);
        self.reads.add_strangers(site, strangers);
    }

    fn advance(&mut self, pass: Pass<'_>, clock: &Clock) -> Moves {
        let Self { policy, reads, fleet, limits, .. } = self;
        let moves = lifecycle::advance(fleet, pass, Inputs { policy, reads, limits, clock });
        self.hand_on_fleet_events(clock.now);
        moves
    }

    /// The deciding stages. They all see the same pool and share one headroom, and the fleet changes
    /// only once the last has had its say.
    fn size_pool(&mut self, clock: &Clock) {
        let Self { policy, reads, fleet, ledger, limits, demand, .. } = self;
        let (snapshot, now) = (&**reads.snapshot(), clock.now);
        let mut headroom = limits.headroom(policy, reads, fleet, clock);
        let is_winding_down = limits.pauses().wind_down().is_some();
        let inputs = gate::Inputs {
            policy,
            snapshot,
            fleet,
            ledger,
            headroom: &headroom,
            is_winding_down,
            clock,
        };
        let review = self.gate.review(inputs);
        match &review {
            Some(it) => limits.review_exposure(
                it.exposed(&snapshot.jobs),
                &mut headroom,
                snapshot,
                policy,
                now,
            ),
            None => {
                limits.review_exposure(snapshot.jobs.iter(), &mut headroom, snapshot, policy, now)
            }
        }

        let pool = PoolView::new(policy, reads, fleet, limits, review.as_ref(), clock);
        let (mut proposal, report) = match policy.demand {
            DemandPolicy::Queue(it) => demand.size_by_queue(it, &pool, &mut headroom),
            DemandPolicy::Utilisation(it) => demand.size_by_utilisation(it, &pool, &mut headroom),
            DemandPolicy::PowerSave => {
                demand.forget_feedback();
                self.power_save.size(&pool, &mut headroom)
            }
        };
        for rule in &mut self.drain_rules {
            rule.propose(&pool, &report, &mut headroom, &mut proposal);
        }
        let cut_off = pool.limits.next_cut_off(&headroom, policy, clock);
        drop(pool);

        if let Some(lifted) = limits.set_cut_off(cut_off) {
            fleet.forget_reservations_from(lifted);
        }
        proposal.has_cut_off = cut_off.is_some();
        fleet.apply(&proposal, snapshot, policy, now);
        limits.review_slot_time_limits(snapshot, policy);
        if report.awaits_money() {
            clock.reached(now.month().end.min(now + BUDGET_RETRY));
        }
        self.demand_report = report;
    }

    fn hand_on_fleet_events(&mut self, now: Time) {
        for event in self.fleet.take_events() {
            self.limits.take_event(&event, &self.policy, now);
            match &event {
                FleetEvent::LeftSlot(entry) => {
                    self.power_save.note_left(entry, self.reads.snapshot(), &self.policy, now);
                    self.tidying.note_left(entry, &self.policy, now);
                }
                FleetEvent::Ended(drone) => self.ledger.close(drone, &self.policy, now),
                _ => {}
            }
        }
    }

    /// A running time-out counts as a change once it has run on by more than `timer_step`.
    fn take_changes(&mut self, timer_step: Duration) -> Changes {
        let DroneChanges { changed, forgotten, transitions } = self.fleet.take_changes(timer_step);
        let state = SavedState {
            catalogues: self.catalogues.clone(),
            fleet: self.fleet.saved(),
            accounts: self.ledger.saved(),
            limits: self.limits.saved(),
            demand: self.demand.saved(),
            power_save: self.power_save.saved(),
        };
        let saved_state = (state != self.committed).then_some(state);
        saved_state.iter().for_each(|state| self.committed.clone_from(state));
        Changes { changed, forgotten, transitions, bill: self.ledger.take_changes(), saved_state }
    }
}
