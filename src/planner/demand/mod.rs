//! Sizes the pool. A source of demand makes a [`Wish`], within the headroom; this grants it.

mod back_off;
mod drift;
mod queue;
mod shares;
mod supply;
mod utilisation;

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{DroneId, Name, Time};

pub(super) use self::back_off::ShapeBackOff;
use self::back_off::Vigil;
use self::shares::Shares;
pub(super) use self::supply::{Standing, Supply};
use super::clock::Clock;
use super::explain::{Queue, Verdicts};
use super::headroom::{Headroom, Limit};
use super::packing::Waiting;
use super::tracked::Tracked;
use super::tunables::FIRST_LOGIN;
use super::{Batch, Demand, Drone, Planner, Reason, State};

/// How the pool should change.
#[derive(Debug, Default)]
struct Wish {
    /// Machine types, one entry for each drone, in the order in which they were packed.
    launch: Vec<(usize, Reason)>,
    take_back: Vec<DroneId>,
    drain: Vec<(DroneId, Reason)>,
    /// What kept the pool from reaching the size that it should have.
    shortfall: Option<Limit>,
    verdicts: Verdicts,
    /// The drones have been counted, and no quota is exceeded.
    is_within_quotas: bool,
}

/// What the last look at demand found.
#[derive(Debug, Default)]
pub(super) struct Outlook {
    pub(super) waiting: Vec<Waiting>,
    pub(super) queue: Queue,
    pub(super) shortfall: Option<Limit>,
    /// The waking slots that get no machine and are left to wait, and why.
    pub(super) unserved: Vec<(Name, String)>,
    /// The cores that the controller is held to, and until when.
    target: Option<(f64, Time)>,
    vigil: Vigil,
}

impl Outlook {
    pub(super) fn keep_watching(&mut self, earlier: Self) {
        self.vigil = earlier.vigil;
    }
}

/// A drone to be.
pub(super) struct Request {
    pub(super) serial: u64,
    pub(super) reason: Reason,
    pub(super) slot: Option<Name>,
}

impl Planner {
    pub(super) fn meet_demand(&mut self, clock: &Clock) {
        if !self.batch.is_fresh(clock.now, &self.policy) || self.awaits_first_listings(clock) {
            return;
        }
        self.pardon_shapes();
        let mut wish = match self.policy.demand {
            Demand::Queue(policy) => self.follow_queue(policy, clock),
            Demand::Utilisation(policy) => self.follow_utilisation(policy, clock),
            Demand::PowerSave => {
                self.follow_power_states(clock);
                self.note_if_limits_are_back();
                self.shed_dynamic_drones()
            }
        };
        self.shed_excess(&mut wish, clock);
        self.shed_outdated(&mut wish, clock);
        self.remember_queue(std::mem::take(&mut wish.verdicts));
        self.outlook.shortfall = wish.shortfall.take();
        self.grant(wish, clock);
    }

    fn has_runnable_jobs(&self) -> bool {
        self.snapshot.jobs.iter().any(|group| group.blocked.is_none())
    }

    /// A site that has not answered yet may hold drones that a lost registry knows nothing of, or
    /// be the preferred one. It is given a moment, and no more, as a slow site must delay no other.
    fn awaits_first_listings(&self, clock: &Clock) -> bool {
        let priorities = |has_answered: bool| {
            let sites = self.policy.sites.iter().zip(&self.sites);
            sites
                .filter(move |(_, site)| site.source.has_answered() == has_answered)
                .map(|(site, _)| site.priority)
        };
        let Some(best_silent) = priorities(false).max() else { return false };
        let is_preferred = priorities(true).any(|answered| answered < best_silent);
        let moment =
            self.policy.interval.max(if is_preferred { FIRST_LOGIN } else { Duration::ZERO });
        !clock.reached(self.first_snapshot.unwrap_or(clock.now) + moment)
    }

    /// Those of an earlier type of demand, which Slurm would never suspend.
    fn shed_dynamic_drones(&self) -> Wish {
        let dynamic =
            self.drones().filter(|drone| !drone.is_slot && drone.state == State::Available);
        Wish {
            drain: dynamic.map(|drone| (drone.id.clone(), Reason::NoSlot)).collect(),
            ..Wish::default()
        }
    }

    /// A limit can have been lowered, or an adopted fleet be larger than it.
    fn shed_excess(&self, wish: &mut Wish, clock: &Clock) {
        if wish.is_within_quotas || !Headroom::of(self, clock).is_overdrawn() {
            return;
        }
        let (supply, mut kept) = (Supply::of(self, clock), Headroom::unused(&self.policy));
        let leaving: BTreeSet<DroneId> = wish.drain.iter().map(|(id, _)| id.clone()).collect();
        for (tracked, _) in supply.least_needed_first().into_iter().rev() {
            if !leaving.contains(&tracked.drone.id) && !kept.admits(tracked) {
                wish.drain.push((tracked.drone.id.clone(), Reason::AboveLimit));
            }
        }
    }

    fn grant(&mut self, wish: Wish, clock: &Clock) {
        let now = clock.now;
        let take_back =
            wish.take_back.into_iter().map(|id| (id, State::Integrating, Reason::NeededAgain));
        let drain = wish.drain.into_iter().map(|(id, reason)| (id, State::Draining, reason));
        for (id, state, reason) in take_back.chain(drain) {
            if let Some(tracked) = self.drones.get_mut(&id) {
                // Its time to be useful starts afresh.
                tracked.edit().idle_since = None;
                self.transitions.push(tracked.enter(state, reason, now));
            }
        }

        let mut by_type: BTreeMap<usize, Vec<Request>> = BTreeMap::new();
        for (kind, reason) in wish.launch {
            let request = Request { serial: self.take_serial(), reason, slot: None };
            by_type.entry(kind).or_default().push(request);
        }
        for (kind, requests) in by_type {
            self.request(kind, &requests, None, clock);
        }
    }

    /// Unless `accept_fewer` says otherwise, a launch is all or nothing at first; and once the
    /// site has said no, whatever it can give.
    pub(super) fn request(
        &mut self,
        kind: usize,
        requests: &[Request],
        accept_fewer: Option<bool>,
        clock: &Clock,
    ) {
        let place = self.best_place(kind, clock).0.cloned();
        let name = place.as_ref().map(|place| place.name.clone());
        let has_said_no =
            self.memory.breakers.contains_key(&self.policy.origin(kind, name.as_ref()));
        let machine_type = &self.policy.machine_types[kind];
        let site = &self.policy.sites[machine_type.site];
        let joins_drained = self.must_join_drained(machine_type);

        for requests in requests.chunks(site.limits.launch_batch) {
            let count = requests.len() as u32;
            let first = loop {
                let first = DroneId::new(&site.name, self.random.u64(..));
                if (0..count).all(|place| !self.drones.contains_key(&first.offset(place))) {
                    break first;
                }
            };
            let accept_fewer = accept_fewer.unwrap_or(has_said_no);
            let batch =
                Arc::new(Batch { first, count, accept_fewer, place: name.clone(), joins_drained });
            for (index, Request { serial, reason, slot }) in (0..).zip(requests) {
                let id = batch.first.offset(index);
                let mut drone = Drone::requested(
                    id.clone(),
                    site.name.clone(),
                    *serial,
                    reason.clone(),
                    clock.now,
                );
                drone.become_a(machine_type);
                drone.price_per_hour = machine_type.price_in(place.as_ref());
                drone.batch = Some(batch.clone());
                (drone.node, drone.is_slot) = (slot.clone(), slot.is_some());
                let tracked = Tracked::new(drone, machine_type.site, &self.policy, clock.now);
                self.transitions.push(tracked.transition(Some(State::Requested)));
                self.drones.insert(id, tracked.into());
            }
        }
    }
}

impl Wish {
    fn within(headroom: &Headroom<'_>) -> Self {
        Self { is_within_quotas: !headroom.is_overdrawn(), ..Self::default() }
    }

    /// Adds drones of any type until the pool has `target` cores. Returns how many it then has.
    fn grow_to(
        &mut self,
        target: f64,
        reason: &Reason,
        supply: &Supply<'_>,
        headroom: &mut Headroom<'_>,
    ) -> u64 {
        let types = &supply.policy.machine_types;
        let mut cores = supply.cores_after(self);
        let chosen: BTreeSet<DroneId> = self.take_back.iter().cloned().collect();
        for spare in supply.with(Standing::Spare).filter(|spare| !chosen.contains(&spare.drone.id))
        {
            if (cores as f64) < target {
                self.take_back.push(spare.drone.id.clone());
                cores += u64::from(spare.drone.hardware.cores);
            }
        }
        let is_spread =
            matches!(supply.policy.demand, Demand::Utilisation(policy) if policy.spread);
        let mut shares = (is_spread && (cores as f64) < target).then(|| Shares::of(supply, self));
        while (cores as f64) < target {
            // The cheapest cores, not counting those that nobody asked for.
            let lacking = (target - cores as f64).ceil();
            let rank = |&kind: &usize| {
                let machine_type = &types[kind];
                let useful = f64::from(machine_type.hardware.cores).min(lacking);
                (
                    -i64::from(supply.policy.sites[machine_type.site].priority),
                    shares.as_ref().map(|shares| shares.fullness(kind)),
                    headroom.cost(kind) / useful,
                )
            };
            let by_rank =
                |a: &usize, b: &usize| rank(a).partial_cmp(&rank(b)).unwrap_or(Ordering::Equal);
            let allowed = (0..types.len()).filter(|&kind| headroom.allows_one(kind));
            let Some(kind) = allowed.min_by(by_rank) else {
                let favourite = (0..types.len()).min_by(by_rank);
                self.shortfall = favourite.and_then(|kind| headroom.allows(kind, 1).err());
                break;
            };
            headroom.take(kind, 1);
            shares.iter_mut().for_each(|shares| shares.add(kind));
            self.launch.push((kind, reason.clone()));
            cores += u64::from(types[kind].hardware.cores);
        }
        cores
    }
}
