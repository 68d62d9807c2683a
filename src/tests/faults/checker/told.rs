//! The checker's own record of what the manager has been told.

use std::time::Duration;

use dronekeeper_api::{
    Drainer, DroneId, Listing, MachineState, Node, Outcome, Power, RefusalKind, Snapshot, Time,
};
use dronekeeper_simulated::World;

use super::Checker;
use crate::planner::{Action, Event, Order};

/// What the manager has been told of one drone, and has done to it.
#[derive(Clone, Default)]
pub(super) struct File {
    /// How long unbroken good reads have shown its node dead or absent, and held by someone else.
    pub(super) silent: Option<Duration>,
    pub(super) held: Option<Duration>,
    pub(super) completing: Option<Duration>,
    /// What `silent` was, if the last event was a read of the nodes.
    pub(super) silent_before: Option<Duration>,
    /// The site has said that it made no machine.
    pub(super) was_refused: bool,
    /// Its node was there when the manager last moved it on, so the manager knows it for its own.
    pub(super) was_node: bool,
    /// Some read has shown its node, whether or not the manager had a record of it then.
    pub(super) was_ever_shown: bool,
    pub(super) took_jobs: bool,
    /// A crash has not wiped that from the manager's mind.
    pub(super) is_stored_as_joined: bool,
    pub(super) frozen: bool,
    pub(super) confirmed: bool,
    pub(super) was_ordered_out: bool,
    pub(super) listed_as: Option<MachineState>,
    /// Good listings that lacked it, since it was last listed or launched.
    pub(super) lacked: u32,
    /// Its last launch may have had an effect.
    pub(super) may_exist: bool,
    pub(super) was_launched: bool,
    /// It is being ended on the strength of the reads, right or wrong.
    pub(super) condemned: bool,
    pub(super) is_terminating: bool,
    /// The reads gave ground to end it.
    pub(super) is_cleared: bool,
    pub(super) was_terminated: bool,
    /// Its last termination at its own account was not refused, and so may have worked.
    pub(super) may_have_been_ended: bool,
    /// Its site has said that it ended, or its node has agreed with a listing that lacked it.
    pub(super) was_shown_gone: bool,
    pub(super) last_action: Option<(std::mem::Discriminant<Action>, Time)>,
}

#[derive(Default)]
pub(super) struct View {
    pub(super) began: Option<Time>,
    pub(super) is_failing: bool,
    pub(super) heard_at: Time,
}

impl View {
    /// The time watched since the last read, or `None` for a read that is out of date.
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
    pub(in crate::tests::faults) fn told(&mut self, event: &Event, now: Time, world: &World) {
        self.files.values_mut().for_each(|file| file.silent_before = None);
        match event {
            Event::Snapshot(Ok(snapshot)) => self.told_nodes(snapshot, now),
            Event::Snapshot(Err(_)) => self.batch.is_failing = true,
            Event::Listing(site, Ok(listing)) => self.told_machines(*site, listing, now),
            Event::Listing(site, Err(_)) => self.sites[*site].is_failing = true,
            Event::Launched(outcomes) => {
                for (drone, outcome) in outcomes {
                    let file = self.files.entry(drone.clone()).or_default();
                    file.lacked = 0;
                    file.was_refused = matches!(outcome, Outcome::Refused(_));
                    file.may_exist =
                        !matches!(outcome, Outcome::Refused(_)) || world.has_machine(drone);
                }
                let Some((first, outcome)) = outcomes.first() else { return };
                let site =
                    self.policy.sites.iter().position(|site| first.is_of(&site.name)).unwrap();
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
            Event::Order(order, _) => self.told_to(order),
            Event::Finished(outcomes) => {
                for (drone, outcome) in outcomes {
                    let Some(file) = self.files.get_mut(drone) else { continue };
                    let ends_it = std::mem::discriminant(&Action::Terminate(0, Vec::new()));
                    let answers_that = file.last_action.is_some_and(|(last, _)| last == ends_it);
                    file.may_have_been_ended &=
                        !(answers_that && matches!(outcome, Outcome::Refused(_)));
                }
            }
            Event::HeldBack(_)
            | Event::Offered(_)
            | Event::Tidied(_)
            | Event::RegistryFull(_)
            | Event::SlotsChanged(_)
            | Event::Hook(_) => {}
        }
    }

    fn told_to(&mut self, order: &Order) {
        for drone in order.drones() {
            let Some(file) = self.files.get_mut(drone) else { continue };
            match order {
                Order::ConfirmLost(_) => file.confirmed = true,
                Order::Force(_) => (file.is_cleared, file.condemned) = (true, true),
                _ => file.was_ordered_out = true,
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
            Order::ConfirmLost(_) | Order::Drain(_) | Order::Force(_) => {}
        }
        self.is_winding_down =
            !self.paused.is_empty() && (self.is_winding_down || order.is_wind_down());
        self.is_forced =
            self.is_winding_down && (self.is_forced || *order == Order::ForcedWindDown);
    }

    fn told_nodes(&mut self, snapshot: &Snapshot, now: Time) {
        let Some(gap) = self.batch.accept(snapshot.began, now) else { return };
        (self.snapshot, self.snapshots) = (snapshot.clone(), self.snapshots + 1);
        self.batch.is_failing = snapshot.partial.is_some();
        self.joinings.told(snapshot);
        let gap = if self.batch.is_failing { Duration::ZERO } else { gap };
        let count = |so_far: Option<Duration>, holds: bool| {
            holds.then(|| so_far.map_or(Duration::ZERO, |time| time + gap))
        };
        let mut vanished = Vec::new();
        let is_heeded = |drone: &DroneId| !self.moved.iter().any(|site| drone.is_of(site));
        for (drone, file) in self.files.iter_mut().filter(|(drone, _)| is_heeded(drone)) {
            let name = self.slots.get(drone).unwrap_or(drone.as_name());
            let node = snapshot.nodes.iter().find(|node| node.name == *name);
            let is_absent = node.is_none() && !snapshot.unlisted_busy.contains(name);
            let has_no_daemon =
                |node: &Node| node.dead || node.power != Power::On && !file.took_jobs;
            file.silent_before = file.silent;
            file.silent = count(file.silent, is_absent || node.is_some_and(has_no_daemon));
            file.held =
                count(file.held, node.is_some_and(|node| node.drainer == Some(Drainer::Other)));
            file.completing =
                count(file.completing, node.is_some_and(|it| it.completing.is_some()));
            file.was_shown_gone |= file.listed_as.is_none() && file.silent.is_some();
            file.was_ever_shown |= node.is_some();
            file.took_jobs |= (node.filter(|node| node.power == Power::On))
                .is_some_and(|node| node.drainer.is_none() && !node.dead || node.busy);
            let is_running = file.listed_as == Some(MachineState::Running);
            if node.is_some() {
                (file.frozen, file.confirmed) = (false, false);
            } else if is_running
                && snapshot.partial.is_none()
                && !snapshot.hides_sleepers
                && (file.was_launched || file.was_node)
                && file.took_jobs
                && file.is_stored_as_joined
                && !file.is_terminating
                && !file.confirmed
            {
                vanished.push(drone.clone());
            }
        }
        // Every drone that may count as joined counts here, so that this is never too strict.
        if vanished.len() >= 3 && vanished.len() * 4 > self.files.len() {
            vanished.iter().for_each(|drone| self.files.get_mut(drone).unwrap().frozen = true);
        }
    }

    fn told_machines(&mut self, site: usize, listing: &Listing, now: Time) {
        if self.sites[site].accept(listing.began, now).is_none() {
            return;
        }
        let unfiled = listing.machines.iter().filter(|it| !self.files.contains_key(&it.drone));
        self.unfiled = unfiled.map(|machine| (machine.drone.clone(), machine.state)).collect();
        for (drone, file) in
            self.files.iter_mut().filter(|(drone, _)| drone.is_of(&self.policy.sites[site].name))
        {
            let states = listing
                .machines
                .iter()
                .filter(|machine| machine.drone == *drone)
                .map(|machine| machine.state);
            file.listed_as = states.min();
            file.was_shown_gone |= file.listed_as == Some(MachineState::Ended)
                || file.listed_as.is_none() && file.silent.is_some();
            file.lacked = if file.listed_as.is_some() { 0 } else { file.lacked + 1 };
            file.frozen &= file.listed_as.is_none_or(|state| state == MachineState::Running);
        }
    }
}
