//! The checker's own record of what the manager has been told.

use std::time::Duration;

use dronekeeper_api::{
    Drainer, DroneId, Listing, MachineState, Node, Outcome, Power, RefusalKind, Snapshot, Time,
};
use dronekeeper_simulated::World;

use super::Checker;
use crate::planner::{Action, Event, Order, SiteId};

/// What the manager has been told of one drone, and has done to it.
#[derive(Clone, Default)]
pub(super) struct DroneRecord {
    /// For how long good reads in a row have shown its node dead or absent.
    pub(super) silent: Option<Duration>,
    /// The same, for a node that someone else has drained.
    pub(super) held: Option<Duration>,
    /// The same, for a node that is completing a job.
    pub(super) completing: Option<Duration>,
    /// What `silent` was, if the last event was a read of the nodes.
    pub(super) silent_before: Option<Duration>,
    pub(super) completing_before: Option<Duration>,
    /// The site has said that it made no machine.
    pub(super) was_refused: bool,
    /// Its node was there when the manager last moved it on, so the manager knows it for its own.
    pub(super) was_node: bool,
    /// Some read has shown its node, whether or not the manager had a record of it then.
    pub(super) was_ever_shown: bool,
    pub(super) took_jobs: bool,
    /// The registry has that it joined, so the manager knows that after a crash too.
    pub(super) is_stored_as_joined: bool,
    pub(super) frozen: bool,
    pub(super) confirmed: bool,
    pub(super) was_ordered_out: bool,
    pub(super) listed_as: Option<MachineState>,
    /// The end that its site has given notice of.
    pub(super) notice: Option<Time>,
    /// Good listings that lacked it, since it was last listed or launched.
    pub(super) lacked: u32,
    /// Its last launch may have had an effect.
    pub(super) may_exist: bool,
    pub(super) was_launched: bool,
    /// It is being ended by a forced order, or because the reads showed its node silent, rightly or
    /// not. A job that dies with it breaks no rule.
    pub(super) may_kill_jobs: bool,
    pub(super) is_terminating: bool,
    /// The reads gave ground to end it.
    pub(super) has_ground_to_end: bool,
    pub(super) was_terminated: bool,
    /// Its last termination at its own account was not refused, and so may have worked.
    pub(super) may_have_been_ended: bool,
    /// Its site has said that it ended, or its node has agreed with a listing that lacked it.
    pub(super) was_shown_gone: bool,
    pub(super) last_action: Option<(std::mem::Discriminant<Action>, Time)>,
    /// Set if that action was to reserve its node.
    pub(super) last_cut_off: Option<Time>,
}

#[derive(Default)]
pub(super) struct ReadHistory {
    pub(super) began: Option<Time>,
    pub(super) is_failing: bool,
    pub(super) heard_at: Time,
}

impl ReadHistory {
    /// Notes a good read. Returns how long the system has been watched since the last one, or
    /// `None` if this read is out of date.
    fn accept(&mut self, began: Time, now: Time) -> Option<Duration> {
        if self.began >= Some(began) {
            return None;
        }
        let gap = self.began.filter(|_| !self.is_failing).map(|last| began.since(last));
        *self = Self { began: Some(began), is_failing: false, heard_at: now };
        Some(gap.filter(|gap| *gap < Duration::from_mins(5)).unwrap_or_default())
    }

    pub(super) fn is_good(&self) -> bool {
        self.began.is_some() && !self.is_failing
    }
}

impl Checker {
    pub(in crate::tests::faults) fn observe(&mut self, event: &Event, now: Time, world: &World) {
        self.records
            .values_mut()
            .for_each(|it| (it.silent_before, it.completing_before) = (None, None));
        match event {
            Event::Snapshot(Ok(snapshot)) => self.observe_nodes(snapshot, now),
            Event::Snapshot(Err(_)) => self.batch.is_failing = true,
            Event::Listing(site, Ok(listing)) => self.observe_machines(*site, listing, now),
            Event::Listing(site, Err(_)) => self.sites[*site].is_failing = true,
            Event::Launched(outcomes) => {
                for (drone, outcome) in outcomes {
                    let record = self.records.entry(drone.clone()).or_default();
                    record.lacked = 0;
                    record.was_refused = matches!(outcome, Outcome::Refused(_));
                    record.may_exist =
                        !matches!(outcome, Outcome::Refused(_)) || world.has_machine(drone);
                }
                let Some((first, outcome)) = outcomes.first() else { return };
                let site = self.policy.sites.position(|site| first.is_of(&site.name)).unwrap();
                match outcome {
                    Outcome::Refused(refusal) if refusal.kind != RefusalKind::Throttled => {
                        let (_, last, rounds) =
                            self.refused.entry(site).or_insert((now, Time::default(), 0));
                        *rounds += u32::from(std::mem::replace(last, now) != now);
                    }
                    Outcome::Done(_) => drop(self.refused.remove(&site)),
                    _ => {}
                }
            }
            Event::Order(order, _) => self.observe_order(order),
            Event::Finished(outcomes) => {
                for (drone, outcome) in outcomes {
                    let Some(record) = self.records.get_mut(drone) else { continue };
                    let ends_it = std::mem::discriminant(&Action::Terminate(0.into(), Vec::new()));
                    let answers_that = record.last_action.is_some_and(|(last, _)| last == ends_it);
                    record.may_have_been_ended &=
                        !(answers_that && matches!(outcome, Outcome::Refused(_)));
                }
            }
            Event::HeldBack(_)
            | Event::Offered(_)
            | Event::Tidied(_)
            | Event::RegistryFull(_)
            | Event::RegistryIncomplete
            | Event::GateEdited(_)
            | Event::SlotsChanged(_)
            | Event::Hook(_) => {}
        }
    }

    fn observe_order(&mut self, order: &Order) {
        for drone in order.drones() {
            let Some(record) = self.records.get_mut(drone) else { continue };
            match order {
                Order::ConfirmLost(_) => record.confirmed = true,
                Order::Force(_) => (record.has_ground_to_end, record.may_kill_jobs) = (true, true),
                _ => record.was_ordered_out = true,
            }
        }
        let all = self.policy.sites.iter().map(|site| site.name.clone());
        match order {
            Order::Pause(Some(site)) => drop(self.paused.insert(site.clone())),
            Order::Pause(None) | Order::WindDown | Order::ForcedWindDown => self.paused.extend(all),
            Order::Unpause(_) => {
                self.paused.clear();
                self.joinings.unpaused();
            }
            Order::ConfirmLost(_) | Order::Drain(_) | Order::Force(_) | Order::Spent { .. } => {}
        }
        self.is_winding_down =
            !self.paused.is_empty() && (self.is_winding_down || order.is_wind_down());
        self.is_forced =
            self.is_winding_down && (self.is_forced || *order == Order::ForcedWindDown);
    }

    fn observe_nodes(&mut self, snapshot: &Snapshot, now: Time) {
        let Some(gap) = self.batch.accept(snapshot.began, now) else { return };
        (self.snapshot, self.snapshots) = (snapshot.clone(), self.snapshots + 1);
        self.batch.is_failing = snapshot.partial.is_some();
        self.joinings.observe(snapshot);
        let gap = if self.batch.is_failing { Duration::ZERO } else { gap };
        let count = |so_far: Option<Duration>, holds: bool| {
            holds.then(|| so_far.map_or(Duration::ZERO, |time| time + gap))
        };
        let mut vanished = Vec::new();
        let is_heeded = |drone: &DroneId| !self.moved.iter().any(|site| drone.is_of(site));
        for (drone, record) in self.records.iter_mut().filter(|(drone, _)| is_heeded(drone)) {
            let name = self.slots.get(drone).unwrap_or(drone.as_name());
            let node = snapshot.nodes.iter().find(|node| node.name == *name);
            let is_absent = node.is_none() && !snapshot.unlisted_busy.contains(name);
            let has_no_daemon =
                |node: &Node| node.dead || node.power != Power::On && !record.took_jobs;
            (record.silent_before, record.completing_before) = (record.silent, record.completing);
            record.silent = count(record.silent, is_absent || node.is_some_and(has_no_daemon));
            record.held =
                count(record.held, node.is_some_and(|node| node.drainer == Some(Drainer::Other)));
            record.completing =
                count(record.completing, node.is_some_and(|it| it.completing.is_some()));
            record.was_shown_gone |= record.listed_as.is_none() && record.silent.is_some();
            record.was_ever_shown |= node.is_some();
            record.took_jobs |= (node.filter(|node| node.power == Power::On))
                .is_some_and(|node| node.drainer.is_none() && !node.dead || node.busy);
            let is_running = record.listed_as == Some(MachineState::Running);
            if node.is_some() {
                (record.frozen, record.confirmed) = (false, false);
            } else if is_running
                && snapshot.partial.is_none()
                && !snapshot.hides_sleepers
                && (record.was_launched || record.was_node)
                && record.took_jobs
                && record.is_stored_as_joined
                && !record.is_terminating
                && !record.confirmed
            {
                vanished.push(drone.clone());
            }
        }
        // Every drone that may count as joined counts here, so that this is never too strict.
        if vanished.len() >= 3 && vanished.len() * 4 > self.records.len() {
            vanished.iter().for_each(|drone| self.records.get_mut(drone).unwrap().frozen = true);
        }
    }

    fn observe_machines(&mut self, site: SiteId, listing: &Listing, now: Time) {
        if self.sites[site].accept(listing.began, now).is_none() {
            return;
        }
        let unrecorded = listing.machines.iter().filter(|it| !self.records.contains_key(&it.drone));
        self.unrecorded =
            unrecorded.map(|machine| (machine.drone.clone(), machine.state)).collect();
        for (drone, record) in
            self.records.iter_mut().filter(|(drone, _)| drone.is_of(&self.policy.sites[site].name))
        {
            let states = listing
                .machines
                .iter()
                .filter(|machine| machine.drone == *drone)
                .map(|machine| machine.state);
            record.listed_as = states.min();
            let mut machines = listing.machines.iter().filter(|machine| machine.drone == *drone);
            record.notice = machines.find_map(|machine| machine.notice).or(record.notice);
            // The site has said that it would have taken the machine by now, and no longer lists it.
            let is_taken = record.listed_as.is_none()
                && record.notice.is_some_and(|ends| ends <= listing.began);
            record.was_shown_gone |= is_taken;
            record.may_kill_jobs |= is_taken;
            record.was_shown_gone |= record.listed_as == Some(MachineState::Ended)
                || record.listed_as.is_none() && record.silent.is_some();
            record.lacked = if record.listed_as.is_some() { 0 } else { record.lacked + 1 };
            record.frozen &= record.listed_as.is_none_or(|state| state == MachineState::Running);
        }
    }
}
