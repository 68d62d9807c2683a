//! Which pod of a NodeSet is which drone.
//!
//! The operator makes the pods, so a launch cannot label a pod with its drone's id. Instead each new
//! pod is assigned to the drone that has waited longest, and the registry keeps the pod's UID. A pod
//! that no drone waits for is adopted as a new drone, whose id is derived from that UID.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dronekeeper_api::{DroneId, Machine, MachineRef, MachineState, Name, Time, digest};
use k8s_openapi::api::core::v1::Pod;

use super::node_set::NodeSet;
use crate::pod_state::{self, ENDED_STAY_LISTED, uid};

/// A count that someone else has set is reported for this long.
const REPORT_FOR: Duration = Duration::from_hours(1);

#[derive(Default)]
pub(super) struct PodAssignments {
    by_uid: BTreeMap<Name, DroneId>,
    /// The drones that wait for a pod, oldest first. The flag says that the count is known to have
    /// been raised for the drone.
    waiting: Vec<(DroneId, bool)>,
    /// The drones that have ended lately, each with its pod's UID if it had a pod, and the time.
    ended: BTreeMap<DroneId, (Option<Name>, Time)>,
    /// The counts that the next read may show if nobody else sets one. There are several after a
    /// write whose outcome is unknown.
    pub(super) expected_counts: Vec<usize>,
    /// The warning that another program has set the count, and when that was noticed.
    count_warning: Option<(String, Time)>,
}

/// The same pod always gets the same id, also after a restart.
fn adopted_id(site: &str, pod: &Pod) -> DroneId {
    DroneId::new(site, digest(uid(pod)))
}

impl PodAssignments {
    /// The assignments as the registry has them. A drone without a pod's UID still waits for a pod.
    pub(super) fn recalled<'a>(machines: impl Iterator<Item = &'a MachineRef>) -> Self {
        let mut assignments = Self::default();
        for machine in machines {
            match &machine.remote_id {
                Some(uid) => drop(assignments.by_uid.insert(uid.clone(), machine.drone.clone())),
                None => assignments.waiting.push((machine.drone.clone(), false)),
            }
        }
        assignments
    }

    pub(super) fn drone_of(&self, pod: &Pod) -> Option<&DroneId> {
        self.by_uid.get(uid(pod))
    }

    pub(super) fn is_among(&self, pod: &Pod, drones: &BTreeSet<DroneId>) -> bool {
        self.drone_of(pod).is_some_and(|drone| drones.contains(drone))
    }

    /// Whether the pod came without a launch of ours, as the operator's replacements do.
    pub(super) fn was_adopted(&self, site: &str, pod: &Pod) -> bool {
        self.drone_of(pod) == Some(&adopted_id(site, pod))
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = &DroneId> {
        self.waiting.iter().map(|(drone, _)| drone)
    }

    /// Those of `drones` that have neither had a pod nor wait for one.
    pub(super) fn new_among(&self, drones: impl Iterator<Item = DroneId>) -> Vec<DroneId> {
        let known: BTreeSet<&DroneId> =
            self.by_uid.values().chain(self.waiting()).chain(self.ended.keys()).collect();
        drones.filter(|drone| !known.contains(drone)).collect()
    }

    /// `is_covered` is false if the write of the count may not have taken effect.
    pub(super) fn add_waiting(&mut self, drones: Vec<DroneId>, is_covered: bool) {
        self.waiting.extend(drones.into_iter().map(|drone| (drone, is_covered)));
    }

    /// Ends those of `drones` that still wait for a pod.
    pub(super) fn cancel(&mut self, drones: &BTreeSet<DroneId>) {
        let cancelled = self.waiting.extract_if(.., |(drone, _)| drones.contains(drone));
        self.ended.extend(cancelled.map(|(drone, _)| (drone, (None, Time::now()))));
    }

    /// Takes a fresh read: ends the drones whose pods are gone, and assigns the new pods.
    pub(super) fn update(&mut self, site: &str, set: &NodeSet) {
        let now = Time::now();
        if let Some(expected) =
            self.expected_counts.last().filter(|_| !self.expected_counts.contains(&set.replicas))
        {
            let (name, writer) = (&set.name, set.writer.as_deref().unwrap_or("someone else"));
            let words = format!(
                "{writer} has changed the replicas of {name} from {expected} to {}; let only one program set them",
                set.replicas
            );
            self.count_warning = Some((words, now));
        }
        self.expected_counts = vec![set.replicas];
        self.count_warning.take_if(|(_, at)| now.since(*at) > REPORT_FOR);

        let present: BTreeSet<&str> = set.pods.iter().map(uid).collect();
        let gone = self.by_uid.extract_if(.., |uid, _| !present.contains(uid.as_str()));
        self.ended.extend(gone.map(|(uid, drone)| (drone, (Some(uid), now))));
        self.ended.retain(|_, (_, at)| now.since(*at) < ENDED_STAY_LISTED);

        for pod in &set.pods {
            if self.drone_of(pod).is_none() {
                let is_awaited = !self.waiting.is_empty() && !pod_state::is_terminating(pod);
                let drone =
                    if is_awaited { self.waiting.remove(0).0 } else { adopted_id(site, pod) };
                self.ended.remove(&drone);
                self.by_uid.insert(uid(pod).into(), drone);
            }
        }
        // The operator makes no pod beyond the count, so any further drones would wait in vain. A
        // drone that the count once covered has ended. A drone whose launch never took effect is
        // only forgotten, so that the launch can be made again.
        let pods_to_come = set
            .replicas
            .saturating_sub(set.pods.iter().filter(|pod| !pod_state::is_terminating(pod)).count());
        let uncovered = self.waiting.drain(pods_to_come.min(self.waiting.len())..);
        self.ended.extend(
            uncovered
                .filter(|(_, was_covered)| *was_covered)
                .map(|(drone, _)| (drone, (None, now))),
        );
        self.waiting.iter_mut().for_each(|(_, is_covered)| *is_covered = true);
    }

    pub(super) fn count_warning(&self) -> Option<String> {
        self.count_warning.as_ref().map(|(words, _)| words.clone())
    }

    pub(super) fn machines(&self, set: &NodeSet) -> Vec<Machine> {
        let pods = set.pods.iter().filter_map(|pod| {
            Some(Machine {
                node: set.node_name(pod),
                ..pod_state::machine(self.drone_of(pod)?.clone(), pod)
            })
        });
        let waiting = self.waiting().map(|drone| Machine {
            note: Some("the operator has made no pod for it".into()),
            ..Machine::new(drone.clone(), MachineState::Queued)
        });
        let ended =
            self.ended.iter().map(|(drone, (uid, _))| pod_state::ended(drone.clone(), uid.clone()));
        pods.chain(waiting).chain(ended).collect()
    }
}
