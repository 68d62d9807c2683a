//! Has the operator remove just the pods that we have chosen. It takes only a count.

use std::collections::BTreeSet;
use std::time::Duration;

use dronekeeper_api::{DroneId, RefusalKind, Time};
use k8s_openapi::api::core::v1::Pod;
use tokio::time::{Instant, sleep};

use super::books::Books;
use super::node_set::NodeSet;
use super::order::{LOWEST_COST, in_the_way, is_marked};
use super::{Fleet, Slinky, TRIES};
use crate::errors::Failure;
use crate::pod_state::{created, host, is_terminating, name, uid};

/// While the count is lowered, the order is looked at again and again: soon at first.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// The pods to go, by UID.
type Chosen = BTreeSet<String>;

fn deferred(why: String) -> Failure {
    Failure::refused(RefusalKind::Throttled, why)
}

fn require_order(set: &NodeSet, chosen: &Chosen, as_if_marked: bool) -> Result<(), Failure> {
    match in_the_way(&set.pods, |pod| chosen.contains(uid(pod)), as_if_marked) {
        Some(pod) => Err(deferred(format!("the operator would remove {} first", name(pod)))),
        None => Ok(()),
    }
}

/// We have had it removed, and it is not gone yet.
pub(super) fn is_leaving(pod: &Pod) -> bool {
    is_terminating(pod) && is_marked(pod)
}

impl Slinky {
    pub(super) async fn shrink(
        &self,
        fleet: &Fleet,
        drones: &BTreeSet<DroneId>,
        only_if_queued: bool,
    ) -> Result<(), Failure> {
        let _turn = fleet.turn.lock().await;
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
        for pod in set.pods.iter().filter(|pod| is_marked(pod) != chosen.contains(uid(pod))) {
            self.set_cost(pod, chosen.contains(uid(pod)).then_some(LOWEST_COST)).await?;
        }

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

    /// Waits until the operator has taken every chosen pod, and no other is in the way.
    async fn confirm(&self, fleet: &Fleet, chosen: &Chosen) -> Result<(), Failure> {
        let (deadline, mut pause) = (Instant::now() + self.cluster.timeout, FIRST_PAUSE);
        loop {
            let set = self.look(fleet, &mut *fleet.books.lock().await).await?;
            let Some(left) =
                set.pods.iter().find(|pod| chosen.contains(uid(pod)) && !is_terminating(pod))
            else {
                return Ok(());
            };
            require_order(&set, chosen, false)?;
            if Instant::now() >= deadline {
                return Err(Failure::unknown(format!(
                    "the operator has not removed {}; is it running?",
                    name(left)
                )));
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}

impl Fleet {
    /// The drones' pods, and with them those that cannot help going first.
    fn choose(
        &self,
        set: &NodeSet,
        books: &Books,
        drones: &BTreeSet<DroneId>,
        only_if_queued: bool,
    ) -> Result<Chosen, Failure> {
        let is_asked = |pod: &Pod| books.drone_of(pod).is_some_and(|drone| drones.contains(drone));
        if let Some(pod) =
            set.pods.iter().find(|pod| only_if_queued && is_asked(pod) && host(pod).is_some())
        {
            return Err(deferred(format!("{} has started", name(pod))));
        }
        // Such as a replacement that finds no room. It would be in the way for ever.
        let is_stranded = |pod: &Pod| {
            host(pod).is_none()
                && books.was_adopted(&self.site, pod)
                && Time::now().since(created(pod)) > self.kind.start_within
        };
        let chosen =
            set.pods.iter().filter(|pod| is_asked(pod) || is_leaving(pod) || is_stranded(pod));
        let chosen: Vec<&Pod> = chosen.collect();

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
