//! Gathers the drones' next steps into batches.

use std::collections::BTreeMap;

use dronekeeper_api::{Declared, DroneId, Launch, MachineRef, Name, NodeSpec, Removal, Snapshot};

use super::clock::Clock;
use super::tracked::{LaunchState, Step, Tracked};
use super::tunables::{LONGEST_BACK_OFF, LONGEST_THROTTLE, back_off};
use super::{Action, Batch, Planner, Reason};

impl Planner {
    pub(super) fn batch_up(&mut self, steps: Vec<(DroneId, Step)>, clock: &Clock) -> Vec<Action> {
        let mut launches: BTreeMap<Batch, Vec<DroneId>> = BTreeMap::new();
        let mut terminations: BTreeMap<(usize, Step), Vec<DroneId>> = BTreeMap::new();
        let mut drains: BTreeMap<String, Vec<(DroneId, Name)>> = BTreeMap::new();
        let (mut integrations, mut undrains, mut removals) = (Vec::new(), Vec::new(), Vec::new());
        let mut reservations = Vec::new();
        let has_removals = steps.iter().any(|(_, step)| *step == Step::Remove);
        let shared = if has_removals { self.shared_names() } else { Default::default() };

        for (id, step) in steps {
            let Some(tracked) = self.drones.get_mut(&id) else { continue };
            if step == Step::Launch {
                if let Some(batch) = tracked.drone.batch.as_deref().cloned() {
                    launches.entry(batch).or_default().push(id);
                }
                continue;
            }
            let repeated = tracked.attempt.as_ref().filter(|last| last.step == step);
            let pause = repeated.and_then(|last| {
                let longest = if last.is_deferred { LONGEST_THROTTLE } else { LONGEST_BACK_OFF };
                Some(last.finished? + back_off(self.policy.interval, last.count, longest))
            });
            if pause.is_some_and(|until| !clock.reached(until)) {
                continue;
            }
            if matches!(step, Step::Withdraw | Step::Terminate) {
                terminations.entry((tracked.site, step)).or_default().push(id);
                continue;
            }
            tracked.begin(step);
            tracked.was_named |= step == Step::Integrate && tracked.drone.joined.is_some();
            if matches!(step, Step::Integrate | Step::Undrain) {
                // Stored first, as we may not live to hear the outcome.
                tracked.earlier_late_change = tracked.drone.late_change_until;
                let until = clock.now + self.policy.longest_call();
                tracked.set(|drone| &mut drone.late_change_until, Some(until));
            }
            let (drone, name) = (&tracked.drone, tracked.drone.node_name().clone());
            match step {
                Step::Launch | Step::Withdraw | Step::Terminate => {}
                Step::Integrate => {
                    let (address, hardware) =
                        (drone.address.clone().unwrap_or_default(), drone.hardware.clone());
                    let kind = tracked.kind(&self.policy);
                    let declared = drone.is_slot.then(|| Declared {
                        instance_id: drone.joined.and(drone.remote_id.clone()),
                        instance_type: (kind.and_then(|kind| kind.terms.instance_type.clone()))
                            .or_else(|| drone.machine_type.clone()),
                    });
                    integrations.push((id, NodeSpec { name, address, hardware, declared }));
                }
                Step::Reserve => {
                    reservations.extend(tracked.node_end(&self.policy).map(|end| (id, end)));
                    tracked.reserved = tracked.cut_off(&self.policy);
                }
                Step::Drain => {
                    let nodes = drains.entry(drone.reason.label().to_owned()).or_default();
                    let open = tracked.candidates(&self.snapshot).filter(|it| it.drainer.is_none());
                    let before = nodes.len();
                    nodes.extend(open.map(|node| (id.clone(), node.name.clone())));
                    nodes.extend((nodes.len() == before).then_some((id, name)));
                }
                Step::Undrain => undrains.push((id, name)),
                Step::Remove => {
                    // A record may have been made under its id before its node's name was known.
                    let own = drone.node.as_ref().map(|_| Removal::of(id.as_name().clone()));
                    let is_inherited = drone.node.is_some() && shared.contains(&name);
                    let node = (!is_inherited).then(|| tracked.removal(&self.snapshot));
                    removals.extend(own.into_iter().chain(node).map(|node| (id.clone(), node)));
                }
            }
        }

        let mut actions: Vec<Action> = launches
            .into_iter()
            .filter_map(|(batch, due)| self.launch(batch, &due, clock))
            .collect();
        for ((site, step), drones) in terminations {
            actions.extend(self.end_machines(site, step, &drones));
        }
        actions.extend((!undrains.is_empty()).then_some(Action::Undrain(undrains)));
        actions.extend(drains.into_iter().map(|(why, nodes)| Action::Drain(nodes, why)));
        actions.extend((!integrations.is_empty()).then_some(Action::Integrate(integrations)));
        actions.extend((!reservations.is_empty()).then_some(Action::Reserve(reservations)));
        actions.extend((!removals.is_empty()).then_some(Action::Remove(removals)));
        actions.extend(self.offer(clock));
        actions.extend(self.tidy(clock));
        actions
    }

    /// Makes only as many calls as the site can begin at once.
    ///
    /// A termination that waited in a queue would act on what was known when it joined the queue,
    /// and someone may have resumed the node since. So the other drones stay with the planner, which
    /// looks at their nodes again when a call has come free.
    fn end_machines(&mut self, site: usize, step: Step, drones: &[DroneId]) -> Vec<Action> {
        let limits = self.policy.sites[site].limits;
        let under_way = self.tracked().filter(|it| it.site == site && it.heads_a_call_under_way());
        let free = limits.concurrency.saturating_sub(under_way.count());
        let action = if step == Step::Withdraw { Action::Withdraw } else { Action::Terminate };
        let call = |drones: &[DroneId]| {
            let mut machines = Vec::new();
            for id in drones {
                let Some(tracked) = self.drones.get_mut(id) else { continue };
                tracked.begin(step);
                if tracked.machine.is_some() {
                    tracked.set(|drone| &mut drone.is_unreached, false);
                }
                tracked.attempt.iter_mut().for_each(|it| it.heads_its_call = machines.is_empty());
                // Twins stay in one call, so that their drone gets one answer.
                machines.extend(tracked.machines());
            }
            action(site, machines)
        };
        drones.chunks(limits.terminate_batch).take(free).map(call).collect()
    }

    /// A launch is made, and repeated, only as a whole.
    fn launch(&mut self, batch: Batch, due: &[DroneId], clock: &Clock) -> Option<Action> {
        let first = self.drones.get(due.first()?)?;
        let (site, kind, hardware) = (first.site, first.machine_type, first.drone.hardware.clone());
        let retry_at = self.memory.breaker_of(first).map(|breaker| breaker.retry_at);
        let is_repeat = first.launch == LaunchState::Uncertain;
        let is_paused =
            self.launches_are_stopped_at(&first.drone.site) || self.would_endanger_a_job(first);
        let not_before = self.sites[site]
            .throttled_until
            .max(retry_at.filter(|_| is_repeat).unwrap_or_default());

        // If some of it was found, the launch took place, and the rest were not part of it.
        let kind = kind.filter(|_| due.len() == batch.count as usize);
        if kind.is_some() && (is_paused || !clock.reached(not_before)) {
            return None;
        }
        for id in due {
            let tracked = self.drones.get_mut(id)?;
            match kind {
                Some(_) => {
                    tracked.begin(Step::Launch);
                    tracked.asked = clock.now;
                }
                None => tracked.launch = LaunchState::GivenUp,
            }
        }
        let Batch { first, count, accept_fewer, place, joins_drained } = batch;
        let drones = (0..count).filter_map(|place| self.drones.get(&first.offset(place)));
        let slots = drones.map(|tracked| &tracked.drone).filter(|drone| drone.is_slot);
        let slots: Vec<Name> = slots.map(|drone| drone.node_name().clone()).collect();
        let kind = &self.policy.machine_types[kind?];
        let (machine_type, boot_time) = (kind.name.clone(), kind.boot_time);
        Some(Action::Launch(
            site,
            Launch {
                first,
                count,
                slots,
                accept_fewer,
                machine_type,
                place,
                is_repeat,
                hardware,
                boot_time,
                joins_drained,
            },
        ))
    }
}

impl Tracked {
    pub(super) fn removal(&self, snapshot: &Snapshot) -> Removal {
        let was_taken = matches!(self.drone.reason, Reason::MachineGone(_) | Reason::Forced(_));
        Removal {
            name: self.drone.node_name().clone(),
            requeue: self.node(snapshot).is_some_and(|node| node.busy) && self.is_certainly_gone(),
            lost_after: self.drone.joined.filter(|_| was_taken).map(|_| self.last_running),
        }
    }

    fn heads_a_call_under_way(&self) -> bool {
        self.is_in_flight() && self.attempt.as_ref().is_some_and(|last| last.heads_its_call)
    }

    /// Its machine, and any twins. A twin without an id is what the next try finds still listed.
    fn machines(&self) -> impl Iterator<Item = MachineRef> {
        let twin = |id: &Name| MachineRef { remote_id: Some(id.clone()), ..self.drone.machine() };
        std::iter::once(self.drone.machine()).chain(self.twins.iter().flatten().map(twin))
    }
}
