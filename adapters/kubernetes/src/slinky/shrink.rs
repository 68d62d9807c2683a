//! Has the operator remove just the pods that we have chosen. It takes only a count.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dronekeeper_api::{DroneId, RefusalKind, Time, back_off};
use futures_util::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use tokio::time::{Instant, sleep, timeout};

use super::books::Books;
use super::node_set::NodeSet;
use super::order::{cost, due_cost, is_marked, obstructed};
use super::{Fleet, Slinky, TRIES};
use crate::errors::Failure;
use crate::pod_state::{created, host, is_terminating, name, uid};

/// While the count is lowered, the order is looked at again and again: soon at first.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// A removal that waits longer for its turn goes back to the planner, which looks at the nodes again.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// So many pods are given their cost at once.
const MARKS_AT_ONCE: usize = 32;

/// The pods to go, by UID.
type Chosen = BTreeSet<String>;

/// The drones that were not removed, each with the cause.
pub(super) type Failures = BTreeMap<DroneId, Failure>;

fn deferred(why: String) -> Failure {
    Failure::refused(RefusalKind::Throttled, why)
}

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

/// We have had it removed, and it is not gone yet.
pub(super) fn is_leaving(pod: &Pod) -> bool {
    is_terminating(pod) && is_marked(pod)
}

impl Slinky {
    /// Removes those of the drones that can go now.
    pub(super) async fn shrink(
        &self,
        fleet: &Fleet,
        mut drones: BTreeSet<DroneId>,
        only_if_queued: bool,
    ) -> Failures {
        let mut failures = Failures::new();
        let removal = async {
            if drones.is_empty() {
                return Ok(());
            }
            let _turn = timeout(LONGEST_WAIT, fleet.turn.lock())
                .await
                .map_err(|_| deferred("another change of the count is under way".to_owned()))?;
            let mut books = fleet.books.lock().await;
            let set = self.look(fleet, &mut books).await.map_err(Failure::before_the_change)?;
            failures = fleet.set_aside(&set, &books, &mut drones, only_if_queued);
            drop(books);
            match drones.is_empty() {
                true => Ok(()),
                false => self.remove_together(fleet, &drones, only_if_queued).await,
            }
        };
        if let Err(failure) = removal.await {
            failures.extend(drones.into_iter().map(|drone| (drone, failure.clone())));
        }
        failures
    }

    /// The caller has the turn.
    async fn remove_together(
        &self,
        fleet: &Fleet,
        drones: &BTreeSet<DroneId>,
        only_if_queued: bool,
    ) -> Result<(), Failure> {
        let mut tries = 1;
        let (chosen, lowered) = loop {
            match self.lower(fleet, drones, only_if_queued).await {
                Ok((_, Err(failure))) | Err(failure) if failure.is_conflict() && tries < TRIES => {
                    tries += 1
                }
                Ok((_, Err(failure))) if failure.is_refusal() => return Err(failure),
                result => break result.map_err(Failure::before_the_change)?,
            }
        };
        let confirmed = match lowered {
            Ok(()) => self.confirm(fleet, &chosen).await,
            unknown => unknown,
        };
        // A count that stayed low would cost whichever pod next fails a probe.
        if confirmed.is_err() {
            self.grow(fleet, std::iter::empty()).await.map_err(|failure| {
                Failure::unknown(format!(
                    "the count may be too low, and could not be put back: {}",
                    failure.message
                ))
            })?;
        }
        confirmed
    }

    /// Marks the pods, checks the order, and writes the count. Returns how the writing went.
    async fn lower(
        &self,
        fleet: &Fleet,
        drones: &BTreeSet<DroneId>,
        only_if_queued: bool,
    ) -> Result<(Chosen, Result<(), Failure>), Failure> {
        let mut books = fleet.books.lock().await;
        let set = self.look(fleet, &mut books).await?;
        let chosen = fleet.choose(&set, &books, drones, only_if_queued)?;
        require_order(&set, &chosen, true)?;
        // Marking may take a call for each of many pods, and listings must go on meanwhile.
        drop(books);
        self.mark(&set, &chosen).await?;

        let mut books = fleet.books.lock().await;
        let set = self.look(fleet, &mut books).await?;
        let chosen = fleet.choose(&set, &books, drones, only_if_queued)?;
        require_order(&set, &chosen, false)?;
        let still_waiting = books.waiting().filter(|drone| !drones.contains(*drone)).count();
        let replicas = set.pods.len() - chosen.len() + still_waiting;
        let written = self.set_count(&set, &mut books, replicas.min(set.replicas)).await;
        if written.is_ok() {
            books.cancel(drones);
        }
        Ok((chosen, written))
    }

    /// Gives each pod its due cost. The terminating ones get theirs before any other, so that at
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

    /// Waits until the operator has taken every chosen pod, and no other is in the way.
    async fn confirm(&self, fleet: &Fleet, chosen: &Chosen) -> Result<(), Failure> {
        let (deadline, mut looks) = (Instant::now() + self.cluster.timeout, 0);
        loop {
            let set = self.look(fleet, &mut *fleet.books.lock().await).await?;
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

impl Fleet {
    /// Takes out of `drones` those that cannot go now, so that they do not hold up the others.
    fn set_aside(
        &self,
        set: &NodeSet,
        books: &Books,
        drones: &mut BTreeSet<DroneId>,
        only_if_queued: bool,
    ) -> Failures {
        let mut failures = Failures::new();
        for pod in set.pods.iter().filter(|pod| only_if_queued && host(pod).is_some()) {
            let asked = books.drone_of(pod).and_then(|drone| drones.take(drone));
            failures.extend(asked.map(|drone| (drone, has_started(pod))));
        }
        let obstruction = obstructed(&set.pods, |pod| self.is_to_go(pod, books, drones), true);
        if let Some((behind, first)) = obstruction {
            let asked = behind.into_iter().filter_map(|pod| drones.take(books.drone_of(pod)?));
            failures.extend(asked.map(|drone| (drone, would_go_first(first))));
        }
        failures
    }

    /// The drones' pods go, and with them those that cannot help going first.
    fn is_to_go(&self, pod: &Pod, books: &Books, drones: &BTreeSet<DroneId>) -> bool {
        // Such as a replacement that finds no room. It would be in the way for ever.
        let is_stranded = host(pod).is_none()
            && books.was_adopted(&self.site, pod)
            && Time::now().since(created(pod)) > self.kind.start_within;
        books.is_among(pod, drones) || is_leaving(pod) || is_stranded
    }

    /// The pods to go, unless a lower count would miss them.
    fn choose(
        &self,
        set: &NodeSet,
        books: &Books,
        drones: &BTreeSet<DroneId>,
        only_if_queued: bool,
    ) -> Result<Chosen, Failure> {
        let mut asked = set.pods.iter().filter(|pod| books.is_among(pod, drones));
        if let Some(pod) = asked.find(|pod| only_if_queued && host(pod).is_some()) {
            return Err(has_started(pod));
        }
        let chosen: Vec<&Pod> =
            set.pods.iter().filter(|pod| self.is_to_go(pod, books, drones)).collect();

        let takes_pods = chosen.iter().any(|pod| !is_terminating(pod));
        if takes_pods && books.waiting().any(|drone| !drones.contains(drone)) {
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
