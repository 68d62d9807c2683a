//! Learns from a site's listing which machines exist, and adopts those that the registry lacks.

use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{Listing, Machine, MachineState, Name, Snapshot, Time};

use super::{Fleet, FleetEntry, Sighting};
use crate::planner::model::tunables::{EXPIRY_JITTER, EXPIRY_JITTER_EARLIER, LISTING_LAG};
use crate::planner::model::{
    Drone, LaunchGroup, Policy, Reason, SiteId, State, Step, Timer, Timers,
};

impl Fleet {
    /// `gap` is the time that the listing adds to the time-outs. Returns the ids in it that are of
    /// no configured site, whose machines are left alone.
    pub(crate) fn take_listing(
        &mut self,
        site: SiteId,
        listing: Listing,
        gap: Duration,
        snapshot: &Snapshot,
        policy: &Policy,
        now: Time,
    ) -> Vec<Name> {
        let Listing { began, mut machines, .. } = listing;
        // In the order of the entries, so that one pass over both matches them.
        machines.sort_by_cached_key(|machine| machine.drone.clone());
        let mut listed = machines.chunk_by(|a, b| a.drone == b.drone).peekable();
        let mut unknown = Vec::new();
        for (id, entry) in self.entries.iter_mut().filter(|(_, entry)| entry.site == site) {
            unknown.extend(std::iter::from_fn(|| listed.next_if(|twins| twins[0].drone < *id)));
            match listed.next_if(|twins| twins[0].drone == *id) {
                Some(machines) => entry.take_machines(machines, began, policy),
                None => entry.take_absence(began, gap),
            }
        }

        let mut strangers = Vec::new();
        for twins in unknown.into_iter().chain(listed) {
            let (id, mut machines) = (twins[0].drone.clone(), twins.to_vec());
            machines.retain(|machine| machine.state != MachineState::Ended);
            if machines.is_empty() || self.entries.contains_key(&id) || self.orphans.has(&id) {
                continue;
            }
            if id.is_of(&policy[site].name) {
                self.adopt(site, &machines, snapshot, policy, now);
            } else if !policy.sites.iter().any(|other| id.is_of(&other.name)) {
                // Sites may share one `list` program, so another site's machine is no stranger.
                strangers.push(id.as_name().clone());
            }
        }
        self.review_notices(site);
        strangers
    }

    /// Makes a drone of `machines`, which all bear one id. It is born booting, as it has a machine.
    fn adopt(
        &mut self,
        site: SiteId,
        machines: &[Machine],
        snapshot: &Snapshot,
        policy: &Policy,
        now: Time,
    ) {
        let (id, site_name) = (machines[0].drone.clone(), policy[site].name.clone());
        let requested = Drone::requested(id, site_name, self.next_serial, Reason::Adopted, now);
        let mut drone = Drone { state: State::Booting, ..requested };
        self.next_serial += 1;

        let named = machines.iter().find_map(|machine| machine.machine_type.as_ref());
        let machine_type = named.and_then(|name| policy.machine_type_named(site, name));
        let machine_type = machine_type.filter(|&it| policy[it].is_sized());
        match machine_type {
            Some(machine_type) => drone.set_machine_type(&policy[machine_type]),
            None => assume_the_largest(&mut drone, site, policy),
        }
        if self.refused.remove(&drone.id).is_some() {
            // We asked for this machine ourselves, so it does not get an unproven drone's long wait.
            let joins_drained =
                machine_type.is_some_and(|it| policy.must_join_drained(&policy[it], snapshot));
            let first = drone.id.clone();
            let group = LaunchGroup {
                first,
                count: 1,
                accept_fewer: false,
                place: None,
                joins_drained,
                is_for_one_job: false,
            };
            (drone.launch_group, drone.reason) = (Some(group.into()), Reason::FoundAfterRefusal);
        }
        let mut entry = FleetEntry::new(drone, site, policy, now);
        entry.take_machines(machines, now, policy);
        entry.edit().is_slot = entry.drone.node.is_some() && policy.is_power_saving();
        self.add(entry);
        self.needs_matching = true;
    }
}

/// Until its node shows its size, a machine counts against the limits as the largest it may be.
fn assume_the_largest(drone: &mut Drone, site: SiteId, policy: &Policy) {
    let hardware = Arc::make_mut(&mut drone.hardware);
    for machine_type in policy.machine_types_at(site).map(|it| &policy[it]) {
        hardware.cores = hardware.cores.max(machine_type.hardware.cores);
        hardware.gpus = hardware.gpus.max(machine_type.hardware.gpus);
    }
    let dearest =
        policy.machine_types_at(site).map(|it| (&policy[it], policy[it].dearest_listed_place()));
    if let Some((machine_type, place)) =
        dearest.max_by(|a, b| a.0.cost_in(a.1).total_cmp(&b.0.cost_in(b.1)))
    {
        drone.set_price(machine_type, place);
    }
}

impl FleetEntry {
    /// A listing that began at `began` lacks the machine. That means nothing if the listing may
    /// have been made before our last call to the site took effect.
    fn take_absence(&mut self, began: Time, gap: Duration) {
        if began > self.actions.site_changed && !self.actions.is_in_flight_at_site() {
            self.machine.note_missing();
            self.timers.unlisted.record(true, gap);
            self.take_absence_after_notice(began);
            // A termination may have succeeded without an answer, or before a restart.
            if self.drone.state == State::Terminating && self.machine.is_unlisted() {
                self.note_machine_ended(began);
            }
        }
    }

    /// A launch that was repeated can yield twins: several machines with one drone's id. They share
    /// a node, so the one most alive speaks for the drone, and all are ended together.
    fn take_machines(&mut self, machines: &[Machine], now: Time, policy: &Policy) {
        let rank = |machine: &&Machine| (machine.state, machine.remote_id != self.drone.remote_id);
        let Some(primary) = machines.iter().min_by_key(rank) else { return };
        self.take_notice(primary);
        self.machine.note_listed(primary, machines, now);
        self.timers.unlisted = Timer::default();
        // Sites go on listing a machine for a while after its termination, but do not charge for that.
        if primary.state == MachineState::Ended {
            self.note_machine_ended(now);
        } else if self.drone.machine_ended.is_some_and(|ended| now > ended + LISTING_LAG) {
            self.edit().machine_ended = None;
        }

        let starts_to_run = primary.state == MachineState::Running && !self.drone.has_run;
        if !self.drone.listed || starts_to_run {
            // The time to boot counts from when the site lists the machine, and the time to join
            // from when the site says that it runs.
            self.timers.silent = Timer::default();
            let drone = self.edit();
            (drone.listed, drone.has_run) = (true, drone.has_run || starts_to_run);
        }
        let has_survived_termination = self.actions.last_call().is_some_and(|last| {
            last.step() == Step::Terminate
                && last.problem().is_some()
                && last.finished().is_some_and(|at| at < now)
        });
        if has_survived_termination {
            self.set(|drone| &mut drone.is_unreached, true);
        }
        self.learn(primary.clone());
        if self.drone.has_run
            && self.drone.expires.is_none()
            && let Some(walltime) = self.machine_type_in(policy).and_then(|it| it.terms.walltime)
        {
            // The site has a walltime, and does not say how much of it is left. To be safe, count
            // it from the earliest moment at which the machine can have started.
            let started = self.drone.created.max(self.machine.last_queued());
            self.edit().expires = Some(started + walltime);
        }
    }

    /// Takes over what the site knows of the machine. Where the site no longer gives a value, as
    /// for a machine that has ended, the old one is kept.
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
        self.machine.set_note(note);
        if address.is_some() && address != self.drone.address {
            self.edit().address = address;
            self.actions.has_record = false;
        }
        if remote_id.is_some() && remote_id != self.drone.remote_id {
            self.edit().remote_id = remote_id;
        }
        // A slot is the planner's own choice, which no listing changes.
        if let Some(node) = node.filter(|it| it != self.drone.node_name() && !self.drone.is_slot) {
            self.rename_node(node);
        }
    }

    /// What was seen of the node, or done to it, under its old name proves nothing any more.
    fn rename_node(&mut self, name: Name) {
        self.edit().node = Some(name);
        (self.node.sighting, self.node.candidates) = (Sighting::Unknown, Box::default());
        (self.actions.has_record, self.actions.was_drained) = (false, false);
        self.actions.reserved = None;
        self.timers = Timers { unlisted: self.timers.unlisted, ..Timers::default() };
    }
}
