//! Gathers the drones' next steps into as few calls as the systems allow.

use std::collections::{BTreeMap, BTreeSet};

use dronekeeper_api::{
    Declared, DroneId, Hardware, Launch, MachineRef, Name, NodeEnd, NodeSpec, Removal, Snapshot,
};

use super::Inputs;
use crate::planner::fleet::{Fleet, FleetEntry, LaunchState};
use crate::planner::model::{Action, LaunchGroup, Policy, SiteId, Step};

/// Returns the actions for those of `steps` that are due, and has the fleet note each as begun. A
/// step that repeats the last one waits for its back-off.
pub(crate) fn batch(
    fleet: &mut Fleet,
    steps: Vec<(DroneId, Step)>,
    inputs: Inputs<'_>,
) -> Vec<Action> {
    let Inputs { policy, reads, limits, clock } = inputs;
    let mut launches: BTreeMap<LaunchGroup, Vec<DroneId>> = BTreeMap::new();
    let mut endings: BTreeMap<(SiteId, Step), Vec<DroneId>> = BTreeMap::new();
    let mut node_changes = NodeChanges::default();
    if steps.iter().any(|(_, step)| *step == Step::Remove) {
        node_changes.shared_names = fleet.shared_names();
    }

    for (id, step) in steps {
        let Some(entry) = fleet.get(&id) else { continue };
        let next_try = entry.actions().next_try(step, policy.interval);
        match step {
            Step::Launch => {
                if let Some(group) = entry.drone().launch_group.as_deref() {
                    launches.entry(group.clone()).or_default().push(id);
                }
            }
            _ if next_try.is_some_and(|at| !clock.reached(at)) => {}
            Step::Withdraw | Step::Terminate => {
                endings.entry((entry.site(), step)).or_default().push(id);
            }
            Step::Reserve => {
                if let Some(end) = limits.node_end(entry, policy) {
                    fleet.begin_reserving(&id, end.at);
                    node_changes.reservations.push((id, end));
                }
            }
            _ => {
                if let Some(entry) = fleet.begin(&id, step, policy, clock.now) {
                    node_changes.add(entry, step, reads.snapshot(), policy);
                }
            }
        }
    }

    let launches =
        launches.into_iter().filter_map(|(group, due)| launch(fleet, group, &due, inputs));
    let mut actions: Vec<Action> = launches.collect();
    for ((site, step), drones) in endings {
        actions.extend(end_machines(fleet, site, step, &drones, inputs));
    }
    actions.extend(node_changes.into_actions(policy));
    actions
}

/// A launch is made, and repeated, only as a whole group. `due` are those of the group's drones that
/// still wait for it.
fn launch(
    fleet: &mut Fleet,
    group: LaunchGroup,
    due: &[DroneId],
    Inputs { policy, reads, limits, clock }: Inputs<'_>,
) -> Option<Action> {
    let entry = fleet.get(due.first()?)?;
    // If some of the group's machines have been found, the launch took place, and the site made no
    // others. A launch cannot be repeated either if its machine type has left the configuration.
    let is_whole = due.len() == group.count as usize;
    let Some(machine_type) = entry.machine_type_in(policy).filter(|_| is_whole) else {
        due.iter().for_each(|id| fleet.give_up_launch(id));
        return None;
    };

    let (site, hardware) = (entry.site(), Hardware::clone(&entry.drone().hardware));
    let is_repeat = entry.actions().launch() == LaunchState::Uncertain;
    // A first try has just been allowed by the headroom. A repeat must wait for the breaker here.
    let breaker = entry.breaker().filter(|_| is_repeat).and_then(|key| limits.breakers().get(key));
    let retry_at = breaker.map(|breaker| breaker.retry_at()).unwrap_or_default();
    if limits.are_launches_stopped(site, reads, policy)
        || limits.open_joins().would_endanger_a_job(entry)
        || !clock.reached(limits.throttles().until(site).max(retry_at))
    {
        return None;
    }

    for id in due {
        fleet.begin(id, Step::Launch, policy, clock.now);
    }
    let LaunchGroup { first, count, accept_fewer, place, joins_drained, .. } = group;
    let entries = (0..count).filter_map(|position| fleet.get(&first.offset(position)));
    let slots = entries.map(FleetEntry::drone).filter(|drone| drone.is_slot);
    let launch = Launch {
        slots: slots.map(|drone| drone.node_name().clone()).collect(),
        first,
        count,
        accept_fewer,
        machine_type: machine_type.name.clone(),
        place,
        is_repeat,
        hardware,
        boot_time: machine_type.boot_time,
        joins_drained,
        burst_partition: policy.gate.as_ref().map(|gate| gate.partition.clone()),
    };
    Some(Action::Launch(site, launch))
}

/// Makes only as many calls as the site can begin at once.
///
/// A termination that waited in a queue would act on what was known when it joined the queue, and
/// someone may have resumed the node since. So the other drones stay with the planner, which looks
/// at their nodes again when a call has come free.
fn end_machines(
    fleet: &mut Fleet,
    site: SiteId,
    step: Step,
    drones: &[DroneId],
    Inputs { policy, clock, .. }: Inputs<'_>,
) -> Vec<Action> {
    let limits = policy[site].limits;
    let at_site = fleet.entries().filter(|entry| entry.site() == site);
    let under_way = at_site.filter(|entry| entry.actions().heads_a_call_under_way()).count();
    let action = if step == Step::Withdraw { Action::Withdraw } else { Action::Terminate };
    let call = |drones: &[DroneId]| {
        fleet.begin_ending(drones, step, policy, clock.now);
        action(site, drones.iter().filter_map(|id| fleet.get(id)).flat_map(machines_of).collect())
    };
    let free = limits.concurrency.saturating_sub(under_way);
    drones.chunks(limits.terminate_batch).take(free).map(call).collect()
}

/// A drone's machine and its twins, which stay in one call so that the drone gets one answer. A twin
/// without an id cannot be named. It is ended by a later call, once it is the only one listed.
fn machines_of(entry: &FleetEntry) -> impl Iterator<Item = MachineRef> {
    let twin = |id: &Name| MachineRef { remote_id: Some(id.clone()), ..entry.drone().machine() };
    let twins = entry.machine().twins().iter().flatten().map(twin);
    std::iter::once(entry.drone().machine()).chain(twins)
}

/// The steps that go to the batch system.
#[derive(Default)]
struct NodeChanges {
    undrains: Vec<(DroneId, Name)>,
    /// By the reason that the batch system is given.
    drains: BTreeMap<&'static str, Vec<(DroneId, Name)>>,
    signals: Vec<(DroneId, NodeEnd)>,
    requeues: Vec<(DroneId, NodeEnd)>,
    with_killed_jobs: Vec<(DroneId, Removal)>,
    integrations: Vec<(DroneId, NodeSpec)>,
    reservations: Vec<(DroneId, NodeEnd)>,
    removals: Vec<(DroneId, Removal)>,
    /// The node names that several drones go by. Their records are not removed.
    shared_names: BTreeSet<Name>,
}

impl NodeChanges {
    fn add(&mut self, entry: &FleetEntry, step: Step, snapshot: &Snapshot, policy: &Policy) {
        let drone = entry.drone();
        let (id, name) = (drone.id.clone(), drone.node_name().clone());
        match step {
            Step::Integrate => self.integrations.push((id, node_spec(entry, policy))),
            Step::Undrain => self.undrains.push((id, name)),
            Step::Drain | Step::DrainRecord => {
                // If the drone's node is ambiguous, every candidate that takes jobs is drained.
                let nodes = self.drains.entry(drone.reason.label()).or_default();
                let open = entry.node().candidates(snapshot).filter(|node| node.drainer.is_none());
                let before = nodes.len();
                nodes.extend(open.map(|node| (id.clone(), node.name.clone())));
                nodes.extend((nodes.len() == before).then_some((id, name)));
            }
            Step::Signal | Step::Requeue => {
                let ends =
                    if step == Step::Signal { &mut self.signals } else { &mut self.requeues };
                ends.extend(drone.notice.as_ref().map(|it| (id, NodeEnd { name, at: it.ends })));
            }
            Step::RequeueKilled => {
                self.with_killed_jobs.push((id, entry.removal(snapshot, policy)))
            }
            Step::Remove => {
                // A record may have been made under the drone's id before its node's name was known.
                let by_id = drone.node.as_ref().map(|_| Removal::of(id.as_name().clone()));
                let is_shared = drone.node.is_some() && self.shared_names.contains(&name);
                let by_name = (!is_shared).then(|| entry.removal(snapshot, policy));
                self.removals.extend(by_id.into_iter().chain(by_name).map(|it| (id.clone(), it)));
            }
            Step::Launch | Step::Reserve | Step::Withdraw | Step::Terminate => {}
        }
    }

    fn into_actions(self, policy: &Policy) -> Vec<Action> {
        let Self {
            undrains, drains, signals, requeues, integrations, reservations, removals, ..
        } = self;
        let mut actions = Vec::new();
        // The drains come first, as a wide job could start on the nodes of both.
        actions.extend(drains.into_iter().map(|(why, nodes)| Action::Drain(nodes, why.to_owned())));
        actions.extend((!undrains.is_empty()).then_some(Action::Undrain(undrains)));
        actions.extend((!requeues.is_empty()).then_some(Action::Requeue(requeues)));
        let killed = self.with_killed_jobs;
        actions.extend((!killed.is_empty()).then_some(Action::RequeueKilled(killed)));
        let signal = policy.signal_on_notice.filter(|_| !signals.is_empty());
        actions.extend(signal.map(|signal| Action::Signal(signals, signal)));
        actions.extend((!integrations.is_empty()).then_some(Action::Integrate(integrations)));
        actions.extend((!reservations.is_empty()).then_some(Action::Reserve(reservations)));
        actions.extend((!removals.is_empty()).then_some(Action::Remove(removals)));
        actions
    }
}

fn node_spec(entry: &FleetEntry, policy: &Policy) -> NodeSpec {
    let drone = entry.drone();
    // An adopted drone's place is not known, but all of its machine type's may have one instance type.
    let places = entry.machine_type_in(policy).map_or(&[][..], |it| &it.terms.places);
    let is_one_type = places.windows(2).all(|two| two[0].instance_type == two[1].instance_type);
    let place = entry.place(policy).or(places.first().filter(|_| is_one_type));
    let instance_type = place.and_then(|place| place.instance_type.clone());
    NodeSpec {
        name: drone.node_name().clone(),
        address: drone.address.clone().unwrap_or_default(),
        hardware: drone.hardware.clone(),
        declared: drone.is_slot.then(|| Declared {
            instance_id: drone.joined.and(drone.remote_id.clone()),
            instance_type: instance_type.or_else(|| drone.machine_type.clone()),
        }),
    }
}
