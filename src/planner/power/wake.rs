//! Gives each waking slot a drone, or says at once that it will get none.

use std::collections::{BTreeMap, BTreeSet};

use dronekeeper_api::{Name, Node, Power, Time, hostlist};
use serde::{Deserialize, Serialize};

use super::bench::Bench;
use super::{Hook, nodes_by_name, taken_out_by};
use crate::planner::clock::Clock;
use crate::planner::demand::Request;
use crate::planner::headroom::{Headroom, Limit};
use crate::planner::{Planner, Reason, State};

/// A slot for which a machine has been asked, until one has joined or the wish has lapsed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Wake {
    pub(super) since: Time,
    /// The jobs that wait for it, if a hook has told.
    jobs: Vec<Name>,
    /// A read has shown it waking. Until then there is only an order, perhaps given by hand.
    is_confirmed: bool,
    /// It has had a drone.
    was_tried: bool,
}

impl Wake {
    pub(super) fn is_ahead_of_slurm(&self) -> bool {
        !self.is_confirmed
    }
}

/// Slots by machine type.
type Gang = BTreeMap<usize, Vec<Name>>;

impl Planner {
    pub(super) fn take_resume(&mut self, hook: Hook) {
        let wakes = &mut self.memory.slots.wakes;
        for name in hook.nodes {
            wakes.entry(name).or_insert(Wake { since: hook.given, ..Wake::default() }).jobs.clear();
        }
        for (job, nodes) in hook.jobs {
            for name in nodes {
                wakes.entry(name).and_modify(|wake| wake.jobs.push(job.clone()));
            }
        }
    }

    pub(in crate::planner) fn follow_power_states(&mut self, clock: &Clock) {
        self.update_wakes(clock);
        let wanted = self.wanted_slots();
        if wanted.is_empty() {
            return;
        }
        let mut headroom = Headroom::of(self, clock);
        let (mut granted, mut denied) = (Vec::new(), BTreeMap::new());
        let mut served: BTreeSet<Name> = BTreeSet::new();
        for slots in self.by_job(&wanted) {
            let mut gang = Gang::new();
            for name in slots.into_iter().filter(|name| !served.contains(name)) {
                gang.entry(wanted[&name]).or_default().push(name);
            }
            match headroom.take_all(gang.iter().map(|(&kind, slots)| (kind, slots.len() as u64))) {
                Ok(()) => {
                    served.extend(gang.values().flatten().cloned());
                    granted.push(gang);
                }
                Err(limit) => {
                    denied.extend(gang.into_values().flatten().map(|name| (name, limit.clone())))
                }
            }
        }
        denied.retain(|name, _| !served.contains(name));
        self.launch_gangs(granted, clock);
        self.deny(denied, &wanted, clock);
    }

    fn update_wakes(&mut self, clock: &Clock) {
        let (snapshot, wakes) = (&self.snapshot, &mut self.memory.slots.wakes);
        for node in snapshot.nodes.iter().filter(|node| node.power == Power::Waking) {
            let new = Wake { since: clock.now, ..Wake::default() };
            wakes.entry(node.name.clone()).or_insert(new).is_confirmed = true;
        }
        if wakes.is_empty() {
            return;
        }
        let nodes = nodes_by_name(snapshot);
        wakes.retain(|name, wake| {
            let is_recent = || !clock.reached(wake.since + self.policy.timeouts.join);
            match nodes.get(name) {
                _ if !wake.is_confirmed && snapshot.began <= wake.since => true,
                Some(node) if taken_out_by(node).is_some() || node.power == Power::On => false,
                Some(node) if node.power == Power::Waking => true,
                None if !snapshot.hides_sleepers => is_recent(),
                Some(_) | None => !wake.is_confirmed && is_recent(),
            }
        });
    }

    /// The slots that should get a drone now, with their machine types.
    fn wanted_slots(&mut self) -> BTreeMap<Name, usize> {
        self.outlook.unserved.clear();
        let (slots, mut wanted) = (&self.memory.slots, BTreeMap::new());
        if slots.wakes.is_empty() {
            return wanted;
        }
        let (nodes, held) = (nodes_by_name(&self.snapshot), self.held_slots());
        for (name, wake) in &slots.wakes {
            // Two machines under one name would kill each other's jobs.
            let is_free = !held.contains(name) && !slots.benches.contains_key(name);
            if !is_free || !wake.is_confirmed && self.snapshot.began <= wake.since {
                continue;
            }
            let claimant = match nodes.get(name) {
                Some(node @ Node { power: Power::Waking | Power::Off, .. }) => {
                    self.policy.claimant(name, Some(node)).map_err(|error| error.to_string())
                }
                None if !wake.is_confirmed && self.snapshot.hides_sleepers => {
                    self.policy.claimant(name, None).map_err(|error| error.to_string())
                }
                None if !wake.is_confirmed => Err("not a node of the cluster".to_owned()),
                Some(_) | None => continue,
            };
            match claimant {
                Ok(kind) => drop(wanted.insert(name.clone(), kind)),
                Err(why) => self.outlook.unserved.push((name.clone(), why)),
            }
        }
        wanted
    }

    /// The slots that are of use only together: those of each job, the oldest first, and then
    /// each of the others by itself.
    fn by_job(&self, wanted: &BTreeMap<Name, usize>) -> Vec<Vec<Name>> {
        let mut names: Vec<Name> = wanted.keys().cloned().collect();
        hostlist::sort(&mut names);
        let (mut jobs, mut alone) = (BTreeMap::<_, Vec<Name>>::new(), Vec::new());
        for name in names {
            let waiting = &self.memory.slots.wakes[&name].jobs;
            for job in waiting {
                jobs.entry(hostlist::sort_key(job)).or_default().push(name.clone());
            }
            alone.extend(waiting.is_empty().then(|| vec![name]));
        }
        jobs.into_values().chain(alone).collect()
    }

    /// A job's nodes of one type are one launch, all or nothing. Lone slots share launches, and
    /// take what there is.
    fn launch_gangs(&mut self, gangs: Vec<Gang>, clock: &Clock) {
        let (mut launches, mut alone) = (Vec::new(), Gang::new());
        for (kind, slots) in gangs.into_iter().flatten() {
            match slots.len() {
                1 => alone.entry(kind).or_default().extend(slots),
                _ => launches.push((kind, slots, false)),
            }
        }
        launches.extend(alone.into_iter().map(|(kind, slots)| (kind, slots, true)));
        for (kind, slots, accept_fewer) in launches {
            let request = |name: Name| {
                self.memory
                    .slots
                    .wakes
                    .entry(name.clone())
                    .and_modify(|wake| wake.was_tried = true);
                Request { serial: self.take_serial(), reason: Reason::Woken, slot: Some(name) }
            };
            let requests: Vec<Request> = slots.into_iter().map(request).collect();
            self.request(kind, &requests, Some(accept_fewer), clock);
        }
    }

    fn deny(
        &mut self,
        denied: BTreeMap<Name, Limit>,
        wanted: &BTreeMap<Name, usize>,
        clock: &Clock,
    ) {
        let frees_quota = self.drones().any(|drone| drone.dismissed.is_some());
        let mut given_up: BTreeSet<Name> = BTreeSet::new();
        for (name, limit) in denied {
            let Some(wake) = self.memory.slots.wakes.get(&name) else { continue };
            let is_unfit = self.lacks_limit_for(&self.policy.machine_types[wanted[&name]]);
            if self.snapshot.awaited_without_requeue.contains(&name) && !is_unfit {
                // To set the node down would end the job, which may yet get its machine before
                // Slurm's ResumeTimeout. So every plan tries again.
                self.outlook
                    .unserved
                    .push((name, format!("its job cannot be requeued, and waits: {limit}")));
                continue;
            }
            let patience = wake.since + self.policy.stale_after();
            // A requeued job loses minutes, so what is about to pass is waited out.
            let is_passing = match &limit {
                Limit::Failing { until, .. } => !wake.was_tried && *until < patience,
                Limit::SiteUnreadable(_) | Limit::SiteQueue(_) | Limit::Probing(_) => true,
                Limit::MonthlyBudget
                | Limit::Paused(_)
                | Limit::RegistryFull
                | Limit::JoinsOpen { .. }
                | Limit::JobLimitMissing => false,
                Limit::MaxCores
                | Limit::HourlyBudget
                | Limit::SiteQuota(_)
                | Limit::TypeQuota(_) => frees_quota,
            };
            if is_passing && !clock.reached(patience) {
                continue;
            }
            given_up.extend(wake.jobs.iter().cloned());
            let soonest = clock.now + self.policy.no_capacity_pause();
            let bench = match limit {
                Limit::Failing { origin, cause, until } => {
                    Bench::denied(&format!("{origin}: {cause}"), until.max(soonest), is_unfit)
                }
                limit => Bench::denied(&limit.to_string(), soonest, is_unfit),
            };
            self.memory.slots.wakes.remove(&name);
            self.memory.slots.benches.insert(name, bench);
        }
        self.release_the_rest_of(&given_up);
    }

    /// A job that cannot have all its nodes needs none.
    fn release_the_rest_of(&mut self, jobs: &BTreeSet<Name>) {
        let is_useless =
            |wake: &Wake| !wake.jobs.is_empty() && wake.jobs.iter().all(|job| jobs.contains(job));
        for tracked in self.drones.values_mut() {
            let wake = self.memory.slots.wakes.get(tracked.drone.node_name());
            let is_coming = tracked.drone.joined.is_none() && tracked.drone.state < State::Draining;
            if is_coming && wake.is_some_and(is_useless) {
                tracked.dismiss(Reason::JobIncomplete);
            }
        }
    }
}
