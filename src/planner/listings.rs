//! Learns from a site's listing which machines exist, and adopts those that the registry lacks.

use dronekeeper_api::{DroneId, Hardware, Listing, Machine, MachineState, Time};

use super::evidence::Evidence;
use super::tracked::{Attempt, Step, Tracked};
use super::tunables::{EXPIRY_JITTER, EXPIRY_JITTER_EARLIER};
use super::{Batch, Demand, Drone, Planner, Policy, Reason, State};

impl Planner {
    pub(super) fn take_listing(&mut self, site: usize, listing: Listing, now: Time) {
        let Some(gap) = self.sites[site].source.accept(listing.began, &self.policy) else { return };
        let mut strangers = listing.strangers;

        // In the order of the drones, so that one pass matches them.
        let mut machines = listing.machines;
        machines.sort_by(|a, b| a.drone.cmp(&b.drone));
        let (mut listed, mut unknown) =
            (machines.chunk_by(|a, b| a.drone == b.drone).peekable(), Vec::new());
        for (id, tracked) in self.drones.iter_mut().filter(|(_, tracked)| tracked.site == site) {
            unknown.extend(std::iter::from_fn(|| listed.next_if(|twins| twins[0].drone < *id)));
            match listed.next_if(|twins| twins[0].drone == *id) {
                Some(machines) => tracked.take_machines(machines, listing.began, &self.policy),
                None if listing.began > tracked.site_changed && !tracked.is_in_flight_at_site() => {
                    tracked.machine = None;
                    tracked.missed += 1;
                    tracked.timers.unlisted.record(true, gap);
                }
                None => {}
            }
        }

        for twins in unknown.into_iter().chain(listed) {
            let (id, mut machines) = (twins[0].drone.clone(), twins.to_vec());
            machines.retain(|machine| machine.state != MachineState::Ended);
            // Sites may share one `list` program.
            let is_of = |other: usize| id.is_of(&self.policy.sites[other].name);
            if machines.is_empty() || self.drones.contains_key(&id) || self.orphans.has(&id) {
                continue;
            } else if is_of(site) {
                self.adopt(site, id, &machines, now);
            } else if !(0..self.sites.len()).any(is_of) {
                strangers.push(id.as_name().clone());
            }
        }
        (self.sites[site].strangers, self.sites[site].warnings) = (strangers, listing.warnings);
    }

    fn adopt(&mut self, site: usize, id: DroneId, machines: &[Machine], now: Time) {
        let named = machines.iter().find_map(|machine| machine.machine_type.as_ref());
        let site_name = self.policy.sites[site].name.clone();
        let mut drone = Drone::requested(id, site_name, self.take_serial(), Reason::Adopted, now);
        drone.state = State::Booting;
        let kind = named.and_then(|name| self.policy.machine_type_named(site, name));
        let kind = kind.map(|kind| &self.policy.machine_types[kind]);
        match kind {
            Some(kind) => drone.become_a(kind),
            None => self.assume_the_largest(&mut drone, site),
        }
        if self.memory.refused.remove(&drone.id).is_some() {
            let (first, joins_drained) =
                (drone.id.clone(), kind.is_some_and(|it| self.must_join_drained(it)));
            drone.batch = Some(
                Batch { first, count: 1, accept_fewer: false, place: None, joins_drained }.into(),
            );
            drone.reason = Reason::FoundAfterRefusal;
        }
        let mut tracked = Tracked::new(drone, site, &self.policy, now);
        tracked.take_machines(machines, now, &self.policy);
        tracked.edit().is_slot =
            tracked.drone.node.is_some() && matches!(self.policy.demand, Demand::PowerSave);
        self.transitions.push(tracked.transition(Some(State::Booting)));
        self.drones.insert(tracked.drone.id.clone(), tracked.into());
        self.needs_matching = true;
    }

    /// Until its node shows its size, a machine counts against the limits as the largest it may be.
    fn assume_the_largest(&self, drone: &mut Drone, site: usize) {
        for kind in self.policy.machine_types.iter().filter(|kind| kind.site == site) {
            let Hardware { cores, gpus, .. } = kind.hardware;
            drone.hardware.cores = drone.hardware.cores.max(cores);
            drone.hardware.gpus = drone.hardware.gpus.max(gpus);
            drone.price_per_hour = drone.price_per_hour.max(kind.price_per_hour);
        }
    }
}

impl Tracked {
    /// A launch that was repeated can yield twins. They share a node, so the one most alive
    /// speaks for the drone, and all are ended together.
    fn take_machines(&mut self, machines: &[Machine], now: Time, policy: &Policy) {
        let rank = |machine: &&Machine| (machine.state, machine.remote_id != self.drone.remote_id);
        let Some(machine) = machines.iter().min_by_key(rank) else { return };
        let is_twin =
            |other: &&Machine| !std::ptr::eq(*other, machine) && other.state != MachineState::Ended;
        self.twins = machines.iter().filter(is_twin).map(|twin| twin.remote_id.clone()).collect();

        let starts_to_run = machine.state == MachineState::Running && !self.drone.has_run;
        if !self.drone.listed || starts_to_run {
            // The time to boot counts from when the site lists it, and the time to join from when
            // the site says running.
            self.timers.silent = Evidence::default();
        }
        if !self.drone.listed || starts_to_run {
            let drone = self.edit();
            (drone.listed, drone.has_run) = (true, drone.has_run || starts_to_run);
        }
        let has_failed = |last: &Attempt| {
            last.step == Step::Terminate
                && last.problem.is_some()
                && last.finished.is_some_and(|at| at < now)
        };
        if self.attempt.as_ref().is_some_and(has_failed) {
            self.set(|drone| &mut drone.is_unreached, true);
        }
        (self.machine, self.missed) = (Some(machine.state), 0);
        self.timers.unlisted = Evidence::default();
        match machine.state {
            MachineState::Queued => self.last_queued = now,
            MachineState::Running => self.last_running = now,
            _ => {}
        }
        self.learn(machine.clone());
        if self.drone.has_run
            && self.drone.expires.is_none()
            && let Some(walltime) = self.kind(policy).and_then(|kind| kind.terms.walltime)
        {
            // Its site has a walltime and does not say what is left of it. It began no earlier.
            self.edit().expires = Some(self.drone.created.max(self.last_queued) + walltime);
        }
    }

    /// Takes over what the site knows. What it no longer says, as of an ended machine, is kept.
    pub(super) fn learn(&mut self, machine: Machine) {
        let Machine { remote_id, address, node, expires, note, .. } = machine;
        let is_news = |at: &Time| {
            self.drone.expires.is_none_or(|known| {
                at.since(known) > EXPIRY_JITTER || known.since(*at) > EXPIRY_JITTER_EARLIER
            })
        };
        if let Some(expires) = expires.filter(is_news) {
            self.set(|drone| &mut drone.expires, Some(expires));
        }
        self.note = note;
        if address.is_some() && address != self.drone.address {
            self.set(|drone| &mut drone.address, address);
            self.has_record = false;
        }
        if remote_id.is_some() && remote_id != self.drone.remote_id {
            self.edit().remote_id = remote_id;
        }
        // A slot is the manager's own choice, which no listing changes.
        if let Some(node) =
            node.filter(|node| node != self.drone.node_name() && !self.drone.is_slot)
        {
            self.set(|drone| &mut drone.node, Some(node));
            self.forget_node();
        }
    }
}
