//! What the reservations of others mean for the waiting jobs.

use dronekeeper_api::{JobOwner, Name, Names, Node, Time, hostlist};

use super::policy::Policy;
use crate::parse::nodes::position;
use crate::parse::queue::Queue;
use crate::parse::reservations::{Reservation, Reservations};
use crate::parse::table::given;

/// Whether jobs may run in it without asking for it. None can in one whose start moves with the clock.
pub(crate) fn is_magnetic(reservation: &Reservation) -> bool {
    reservation.has_flag("MAGNETIC") && !reservation.has_flag("TIME_FLOAT")
}

/// Whether a job that asks for it can start now on a node that it does not hold.
pub(crate) fn allows_other_nodes(reservation: &Reservation) -> bool {
    reservation.has_flag("FLEX") || reservation.has_flag("ANY_NODES") && reservation.is_active
}

/// The reservations that close whole nodes to other jobs. One of licences shows in what is left of
/// those, and one of cores leaves the rest of its nodes open.
///
/// Slurm shows the next time of a reservation that repeats, and the present times of one that floats.
pub(crate) fn of_whole_nodes(
    reservations: &Reservations,
    known: &[Node],
    queue: &Queue,
    policy: &Policy<'_>,
    now: Time,
) -> Vec<dronekeeper_api::Reservation> {
    let convert = |(name, found): (&Name, &Reservation)| {
        let new_nodes: Option<Names> = match &found.partition {
            _ if found.has_flag("ALL_NODES") => Some(Names::default()),
            Some(partition) if found.has_flag("PART_NODES") => Some([partition.clone()].into()),
            _ => None,
        };
        let mut nodes = hostlist::expand(given(&found.nodes).unwrap_or_default()).ok()?;
        nodes.sort();
        let closes_nodes =
            new_nodes.is_some() || !nodes.is_empty() && !is_of_cores(found, &nodes, known);
        if found.end <= now || !closes_nodes {
            return None;
        }
        let owners = is_magnetic(found).then(|| queue.waiting_owners()).into_iter().flatten();
        Some(dronekeeper_api::Reservation {
            name: name.clone(),
            start: found.start,
            end: found.end,
            nodes: nodes.into(),
            new_nodes,
            open_to: owners.filter(|owner| may_use(owner, found, policy)).cloned().collect(),
        })
    };
    reservations.iter().filter_map(convert).collect()
}

/// Whether it has fewer CPUs than its nodes offer to jobs. 22.05 does not always list a reservation's cores.
fn is_of_cores(reservation: &Reservation, nodes: &[Name], known: &[Node]) -> bool {
    let offered = |name: &Name| {
        let node = &known[position(known, name)?];
        Some(node.cores?.total.saturating_sub(node.extras().specialised.cores))
    };
    let whole = nodes.iter().filter_map(offered).fold(0, u64::saturating_add);
    reservation.cpus.is_some_and(|cpus| cpus < whole)
}

/// The owner must pass each of the lists of users, groups and accounts that the reservation has.
fn may_use(owner: &JobOwner, reservation: &Reservation, policy: &Policy<'_>) -> bool {
    let names =
        |list: &[Name], name: &str| list.iter().any(|it| it.trim_start_matches('-') == name);
    // A list either allows or denies, and its first entry tells which.
    let passes = |list: &[Name], is_named: Option<bool>| {
        list.first()
            .zip(is_named)
            .is_none_or(|(first, is_named)| is_named != first.starts_with('-'))
    };
    let Reservation { users, groups, accounts, .. } = reservation;
    policy.is_privileged(owner)
        || passes(users, Some(names(users, &owner.user)))
            && !policy.is_outside(owner, groups)
            && passes(accounts, policy.is_under(owner, |account| names(accounts, account)))
}
