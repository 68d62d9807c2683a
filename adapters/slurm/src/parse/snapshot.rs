//! Corrects the nodes of a snapshot by what the queue, or our own reservations, say about them.

use dronekeeper_api::{Completing, Node, Power, Snapshot, Time};

use super::nodes::mark_busy;
use super::queue::Queue;
use super::state::State;

/// Marks each node that holds a job as busy, and records the busy nodes that the snapshot lacks.
///
/// A job in the queue always makes its node busy. But the lack of a job proves something only if
/// the queue was read after the nodes, and a queue from the cache can be older than they are.
pub(crate) fn correct_by_queue(snapshot: &mut Snapshot, queue: &mut Queue, queue_began: Time) {
    let (has_demand, queue_is_newer) = (queue.has_runnable_jobs(), queue_began >= snapshot.began);
    snapshot.began = snapshot.began.min(queue_began);

    for node in &mut snapshot.nodes {
        let is_occupied = queue.occupied.remove(&node.name);
        let completing_job = queue.completing.remove(&node.name);
        // Resources that no job in the queue accounts for could belong to a job that it lacks.
        let is_accounted_for = completing_job.is_some() || holds_nothing(node);
        if is_occupied || completing_job.is_some() {
            mark_busy(node);
        } else if queue_is_newer {
            mark_empty_if_stuck(node);
            if has_demand {
                clear_allocation(node);
            }
        }
        if completing_job.is_some() || node.completing.is_some() {
            let is_all_it_has = queue_is_newer && !is_occupied && is_accounted_for;
            let job = completing_job.unwrap_or_default();
            node.completing = Some(Completing { job, is_all_it_has }.into());
        }
    }
    snapshot.unlisted_busy.extend(queue.occupied.drain());
    snapshot.unlisted_busy.extend(queue.completing.drain().map(|(node, _)| node));
    snapshot.awaited_without_requeue = std::mem::take(&mut queue.awaited_without_requeue);
}

/// Corrects a node whose jobs have all ended between the read of the nodes and that of the queue.
///
/// Jobs that depended on them are runnable in the queue, and would get a new drone if this node
/// still seemed full. The node stays busy, so no machine is ended on the queue's evidence alone.
fn clear_allocation(node: &mut Node) {
    for usage in [&mut node.cores, &mut node.memory_mib, &mut node.gpus].into_iter().flatten() {
        usage.allocated = 0;
    }
}

fn holds_nothing(node: &Node) -> bool {
    let usages = [node.cores, node.memory_mib, node.gpus];
    node.cores.is_some() && usages.iter().flatten().all(|usage| usage.allocated == 0)
}

/// Corrects a node that Slurm calls `allocated`, although it has no job in the queue and no resource
/// in use. Before 23.02.3 a dynamic node stays so if it had a job during a reconfiguration, and it
/// would count as busy for ever.
fn mark_empty_if_stuck(node: &mut Node) {
    if holds_nothing(node) && node.state.starts_with("allocated") && node.completing.is_none() {
        let mut state = State::parse("", &node.state);
        if state.power() == Power::On {
            state.busy = false;
            (node.busy, node.status) = (false, state.status());
        }
    }
}

/// Corrects a node that our own `limit` reservation holds. Slurm shows the node as `reserved`, but
/// that reservation's start moves with the clock and never comes, so the node still takes jobs.
pub(crate) fn ignore_reservation(node: &mut Node) {
    if node.reserved {
        let mut state = State::parse("", &node.state.replace("+reserved", ""));
        state.busy = node.busy;
        (node.reserved, node.status) = (state.reserved, state.status());
    }
}
