//! Has the operator remove exactly the pods that we have chosen, although it takes only a count.
//!
//! The chosen pods get the lowest deletion cost, and the count is lowered only if [`order`](super::order)
//! predicts that they go first. Otherwise the operator could remove a pod that runs jobs. The NodeSet
//! is then watched, and the count is put back if another pod gets in the way or nothing happens.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dronekeeper_api::{DroneId, RefusalKind, Time, back_off};
use futures_util::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use tokio::time::{Instant, sleep, timeout};

use super::node_set::NodeSet;
use super::order::{cost, due_cost, is_marked, obstructed};
use super::pod_assignments::PodAssignments;
use super::{ManagedSet, Slinky, TRIES};
use crate::errors::Failure;
use crate::pod_state::{created, host, is_terminating, name, uid};

// The pauses between the reads that watch a removal.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// The longest that a removal waits for `count_lock`. The planner's evidence that the nodes are empty
/// ages meanwhile, so after this the removal is refused, and the planner looks at the nodes again.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// How many pods are given their cost at once.
const MARKS_AT_ONCE: usize = 32;

/// The pods to go, by UID.
type Chosen = BTreeSet<String>;

/// The drones that were not removed, each with the cause.
pub(super) type Failures = BTreeMap<DroneId, Failure>;

/// A refusal that the planner answers by trying again later.
fn deferred(why: String) -> Failure {
    Failure::refused(RefusalKind::Throttled, why)
}

/// Fails unless the operator would remove the chosen pods before any other.
fn require_order(set: &NodeSet, chosen: &Chosen, as_if_marked: bool) -> Result<(), Failure> {
    match obstructed(&set.pods, |pod| chosen.contains(uid(pod)), as_if_marked) {
        Some((_, first)) => Err(would_go_first(first)),
        None => Ok(()),
    }
}

fn would_go_first(pod: &Pod) -> Failure {
    deferred(format!("the operator would remove {} first", name(pod)))
}

fn has_started(pod: &Pod) -> Failure {
    deferred(format!("{} has started", name(pod)))
}

/// Whether the pod is terminating because we have had it removed.
pub(super) fn is_leaving(pod: &Pod) -> bool {
    is_terminating(pod) && is_marked(pod)
}

impl Slinky {
    /// Removes those of the drones that can go now.
    pub(super) async fn shrink(
        &self,
        managed: &ManagedSet,
        mut drones: BTreeSet<DroneId>,
        only_if_queued: bool,
    ) -> Failures {
        let mut failures = Failures::new();
        let removal = async {
            if drones.is_empty() {
                return Ok(());
            }
            let _count_lock = timeout(LONGEST_WAIT, managed.count_lock.lock())
                .await
                .map_err(|_| deferred("another change of the count is under way".to_owned()))?;
            let mut assignments = managed.assignments.lock().await;
            let set = self
                .refresh(managed, &mut assignments)
                .await
                .map_err(Failure::before_the_change)?;
            failures = managed.set_aside(&set, &assignments, &mut drones, only_if_queued);
            drop(assignments);
            match drones.is_empty() {
                true => Ok(()),
                false => self.remove_together(managed, &drones, only_if_queued).await,
            }
        };
        if let Err(failure) = removal.await {
            failures.extend(drones.into_iter().map(|drone| (drone, failure.clone())));
        }
        failures
    }

    /// Removes all of `drones` with one change of the count. The caller holds `count_lock`.
    async fn remove_together(
        &self,
        managed: &ManagedSet,
        drones: &BTreeSet<DroneId>,
        only_if_queued: bool,
    ) -> Result<(), Failure> {
        let mut tries = 1;
        let (chosen, lowered) = loop {
            match self.lower(managed, drones, only_if_queued).await {
                Ok((_, Err(failure))) | Err(failure) if failure.is_conflict() && tries < TRIES => {
                    tries += 1
                }
                Ok((_, Err(failure))) if failure.is_refusal() => return Err(failure),
                result => break result.map_err(Failure::before_the_change)?,
            }
        };
        let confirmed = match lowered {
            Ok(()) => self.confirm(managed, &chosen).await,
            unknown => unknown,
        };
        // If the count stayed low, the operator would remove whichever pod next fails a readiness
        // probe, even a busy one.
        if confirmed.is_err() {
            self.grow(managed, std::iter::empty()).await.map_err(|failure| {
                Failure::unknown(format!(
                    "the count may be too low, and could not be put back: {}",
                    failure.message
                ))
            })?;
        }
        confirmed
    }

    /// Marks the pods, checks the order, and writes the count. The outer error means that the count
    /// was not written. The inner result is that of the write, which may have had an effect even so.
    async fn lower(
        &self,
        managed: &ManagedSet,
        drones: &BTreeSet<DroneId>,
        only_if_queued: bool,
    ) -> Result<(Chosen, Result<(), Failure>), Failure> {
        let mut assignments = managed.assignments.lock().await;
        let set = self.refresh(managed, &mut assignments).await?;
        let chosen = managed.choose(&set, &assignments, drones, only_if_queued)?;
        require_order(&set, &chosen, true)?;
        // Marking takes a call for each of many pods, and listings must not wait for that. The pods
        // can change meanwhile, so they are read and chosen again afterwards.
        drop(assignments);
        self.mark(&set, &chosen).await?;

        let mut assignments = managed.assignments.lock().await;
        let set = self.refresh(managed, &mut assignments).await?;
        let chosen = managed.choose(&set, &assignments, drones, only_if_queued)?;
        require_order(&set, &chosen, false)?;
        let still_waiting = assignments.waiting().filter(|drone| !drones.contains(*drone)).count();
        let replicas = set.pods.len() - chosen.len() + still_waiting;
        let written = self.set_count(&set, &mut assignments, replicas.min(set.replicas)).await;
        if written.is_ok() {
            assignments.cancel(drones);
        }
        Ok((chosen, written))
    }

    /// Gives each pod its due cost. The terminating pods get theirs before any other, so that at
    /// no moment does the operator prefer a pod that the count still covers.
    async fn mark(&self, set: &NodeSet, chosen: &Chosen) -> Result<(), Failure> {
        let due = |pod: &Pod| due_cost(pod, chosen.contains(uid(pod)));
        let (terminating, living): (Vec<_>, Vec<_>) = set
            .pods
            .iter()
            .filter(|pod| cost(pod) != due(pod))
            .partition(|pod| is_terminating(pod));
        for pods in terminating.chunks(MARKS_AT_ONCE).chain(living.chunks(MARKS_AT_ONCE)) {
            try_join_all(pods.iter().map(|pod| self.set_cost(pod, due(pod)))).await?;
        }
        Ok(())
    }

    /// Waits until every chosen pod is terminating or gone. It fails as soon as the operator might
    /// remove another pod instead.
    async fn confirm(&self, managed: &ManagedSet, chosen: &Chosen) -> Result<(), Failure> {
        let (deadline, mut looks) = (Instant::now() + self.cluster.timeout, 0);
        loop {
            let set = self.refresh(managed, &mut *managed.assignments.lock().await).await?;
            let Some(left) =
                set.pods.iter().find(|pod| chosen.contains(uid(pod)) && !is_terminating(pod))
            else {
                return Ok(());
            };
            require_order(&set, chosen, false)?;
            if set.pods.len() <= set.replicas {
                return Err(deferred(format!("the count is met, and {} is left", name(left))));
            }
            if Instant::now() >= deadline {
                return Err(Failure::unknown(format!(
                    "the operator has not removed {}; is it running?",
                    name(left)
                )));
            }
            looks += 1;
            sleep(back_off(FIRST_PAUSE, looks, LONGEST_PAUSE)).await;
        }
    }
}

impl ManagedSet {
    /// Takes out of `drones` those that cannot go now, so that they do not hold up the others.
    fn set_aside(
        &self,
        set: &NodeSet,
        assignments: &PodAssignments,
        drones: &mut BTreeSet<DroneId>,
        only_if_queued: bool,
    ) -> Failures {
        let mut failures = Failures::new();
        for pod in set.pods.iter().filter(|pod| only_if_queued && host(pod).is_some()) {
            let asked = assignments.drone_of(pod).and_then(|drone| drones.take(drone));
            failures.extend(asked.map(|drone| (drone, has_started(pod))));
        }
        let obstruction =
            obstructed(&set.pods, |pod| self.is_to_go(pod, assignments, drones), true);
        if let Some((behind, first)) = obstruction {
            let asked =
                behind.into_iter().filter_map(|pod| drones.take(assignments.drone_of(pod)?));
            failures.extend(asked.map(|drone| (drone, would_go_first(first))));
        }
        failures
    }

    /// Whether the pod belongs to `drones`, or is one that the operator would remove before them and
    /// that we can spare.
    fn is_to_go(
        &self,
        pod: &Pod,
        assignments: &PodAssignments,
        drones: &BTreeSet<DroneId>,
    ) -> bool {
        // An adopted pod that has found no host in time, such as a replacement for which there is no
        // room. It ranks below every running pod, and so would block all removals for ever.
        let is_stranded = host(pod).is_none()
            && assignments.was_adopted(&self.site, pod)
            && Time::now().since(created(pod)) > self.config.start_within;
        assignments.is_among(pod, drones) || is_leaving(pod) || is_stranded
    }

    /// The pods to remove. It fails if a lower count would not remove them, as when the operator
    /// would only make fewer new pods.
    fn choose(
        &self,
        set: &NodeSet,
        assignments: &PodAssignments,
        drones: &BTreeSet<DroneId>,
        only_if_queued: bool,
    ) -> Result<Chosen, Failure> {
        let mut asked = set.pods.iter().filter(|pod| assignments.is_among(pod, drones));
        if let Some(pod) = asked.find(|pod| only_if_queued && host(pod).is_some()) {
            return Err(has_started(pod));
        }
        let chosen: Vec<&Pod> =
            set.pods.iter().filter(|pod| self.is_to_go(pod, assignments, drones)).collect();

        let takes_pods = chosen.iter().any(|pod| !is_terminating(pod));
        if takes_pods && assignments.waiting().any(|drone| !drones.contains(drone)) {
            return Err(deferred(
                "a lower count would only cancel pods that are yet to be made".to_owned(),
            ));
        }
        if takes_pods && set.counted > set.pods.len() {
            return Err(deferred(format!(
                "the operator counts {} pods, and its selector finds {}",
                set.counted,
                set.pods.len()
            )));
        }
        Ok(chosen.into_iter().map(|pod| uid(pod).to_owned()).collect())
    }
}
