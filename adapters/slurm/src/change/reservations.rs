//! The manager's own reservations. Each is named `dronekeeper:MANAGER:KIND:WHAT`.
//!
//! | Kind | Holds | For |
//! |---|---|---|
//! | `end` | One node, from its cut-off on | Keeping off the jobs that could outlast its machine |
//! | `limit` | Declared nodes, from a time that moves with the clock | The same, before they have a machine |
//! | `lease` | Nothing | Telling a second manager of this name that the first is at work |

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dronekeeper_api::{JobLimit, Lease, Name, NodeEnd, Outcome, ReadError, Time, hostlist};

use super::owner::Owner;
use crate::client::Client;
use crate::edit::{
    FirstFailure, NO_SUCH_RESERVATION, Purpose, ReservationEdit, done_despite, is_one_node,
};
use crate::parse::reservations::{Reservation, Reservations};

/// Slurm counts in whole seconds, so a start this close to the wanted time is left as it is.
const CLOSE_ENOUGH: Duration = Duration::from_secs(2);

/// One manager's reservations on one cluster.
#[derive(Clone, Copy)]
pub(crate) struct OwnReservations<'a> {
    client: &'a Client,
    owner: &'a Owner,
}

impl<'a> OwnReservations<'a> {
    pub(crate) fn new(client: &'a Client, owner: &'a Owner) -> Self {
        Self { client, owner }
    }

    fn name(self, kind: &str, what: &str) -> String {
        format!("{}{kind}:{what}", self.owner.reservation_prefix())
    }

    /// Our reservations of one kind, each by the `WHAT` of its name.
    async fn list(self, kind: &str) -> Result<Reservations, ReadError> {
        let prefix = self.name(kind, "");
        let own = |(name, found): (Name, _)| Some((name.strip_prefix(&prefix)?.into(), found));
        Ok(self.client.reservations().await?.into_iter().filter_map(own).collect())
    }

    /// Gives each node an `end` reservation that starts at the node's end, or moves the one it has.
    pub(crate) async fn reserve(self, ends: &[NodeEnd]) -> Result<Vec<Outcome>, ReadError> {
        // An answer from the cache could show a reservation that the controller has lost since.
        self.client.forget_reads();
        let (before, mut edits) = (self.list("end").await?, Vec::new());
        for end in ends.iter().filter(|end| is_one_node(&end.name)) {
            let (name, purpose) = (self.name("end", &end.name), Purpose::End(end.clone()));
            let is_right = |found: &Reservation| {
                found.nodes == end.name
                    && (found.start.since(end.at).max(end.at.since(found.start)) <= CLOSE_ENOUGH
                        || found.is_active && end.at <= Time::now())
            };
            match before.get(&end.name) {
                None => edits.push(ReservationEdit::Create(name, purpose)),
                Some(found) if is_right(found) => {}
                Some(found) if found.nodes == end.name && !found.is_active => {
                    edits.push(ReservationEdit::Move(name, purpose));
                }
                // Slurm does not move a reservation that has begun, and a move changes no nodes.
                Some(_) => {
                    edits.extend([
                        ReservationEdit::Delete(name.clone()),
                        ReservationEdit::Create(name, purpose),
                    ]);
                }
            }
        }
        let mut failure = FirstFailure::default();
        failure.note(self.client.edit_reservations(&edits).await);
        let after = self.list("end").await?;
        let has_failed = failure.outcome() != Outcome::Done(());
        let outcome = |end: &NodeEnd| match (before.get(&end.name), after.get(&end.name)) {
            (Some(old), Some(new)) if has_failed && old.start == new.start => failure.outcome(),
            (_, Some(new)) if new.nodes == end.name => Outcome::Done(()),
            _ => failure.or_refused("Slurm made no reservation"),
        };
        Ok(ends.iter().map(outcome).collect())
    }

    /// The nodes that have an `end` reservation.
    pub(super) async fn reserved_nodes(self) -> Result<BTreeSet<Name>, ReadError> {
        Ok(self.list("end").await?.into_keys().collect())
    }

    /// Deletes these nodes' `end` reservations.
    pub(super) async fn release(self, nodes: impl Iterator<Item = &Name>) -> Outcome {
        let edits: Vec<_> =
            nodes.map(|node| ReservationEdit::Delete(self.name("end", node))).collect();
        done_despite(NO_SUCH_RESERVATION, self.client.edit_reservations(&edits).await)
    }

    /// Creates the `limit` reservations for `limits`, and deletes our other limits.
    pub(super) async fn set_limits(self, limits: &[JobLimit]) -> Result<Outcome, ReadError> {
        // The name holds the length and a digest of the nodes, so a changed limit is a new
        // reservation. That is created before the old one is deleted, so the nodes always have a limit.
        let key = |limit: &JobLimit| {
            let nodes = dronekeeper_api::digest(&hostlist::compress(&limit.nodes)) >> 32;
            Name::new(format!("{}s-{nodes:08x}", limit.longest.as_secs()))
        };
        let wanted: BTreeMap<Name, &JobLimit> =
            limits.iter().map(|limit| (key(limit), limit)).collect();
        let found = self.list("limit").await?;
        let missing = wanted.iter().filter(|(key, _)| !found.contains_key(*key));
        let missing = missing.map(|(key, &limit)| {
            ReservationEdit::Create(self.name("limit", key), Purpose::Limit(limit.clone()))
        });
        let outdated = found.keys().filter(|key| !wanted.contains_key(*key));
        let outdated = outdated.map(|key| ReservationEdit::Delete(self.name("limit", key)));
        Ok(self.client.edit_reservations(&missing.chain(outdated).collect::<Vec<_>>()).await)
    }

    /// The leases that have not run out. They are never read from the cache.
    pub(crate) async fn leases(self) -> Result<Vec<Lease>, ReadError> {
        self.client.forget_reads();
        let current = self.list("lease").await?.into_iter().filter(|(_, found)| found.is_active);
        let lease = |(holder, found): (Name, Reservation)| Lease {
            holder,
            revision: found.end.to_string().into(),
        };
        Ok(current.map(lease).collect())
    }

    pub(crate) async fn renew_lease(self, holder: &str, term: Duration) -> Outcome {
        let (name, purpose) = (self.name("lease", holder), Purpose::Lease(term));
        let edit = match self.list("lease").await {
            Ok(found) if found.contains_key(holder) => ReservationEdit::Move(name, purpose),
            Ok(_) => ReservationEdit::Create(name, purpose),
            Err(error) => return Outcome::Unknown(error.to_string()),
        };
        self.client.edit_reservations(&[edit]).await
    }

    pub(crate) async fn end_lease(self, holder: &str) -> Outcome {
        let edit = ReservationEdit::Delete(self.name("lease", holder));
        done_despite(NO_SUCH_RESERVATION, self.client.edit_reservations(&[edit]).await)
    }
}
