//! Corrects the nodes of a snapshot by what the queue, or our own reservations, say about them.

use dronekeeper_api::{Completing, Node, Power, Snapshot, Time};

use super::allocations::Allocation;
use super::nodes::mark_busy;
use super::queue::Queue;
use super::started::{Amounts, Started};
use super::state::State;

/// Marks each node that holds a job as busy, and records the busy nodes that the snapshot lacks.
///
/// A job in the queue always makes its node busy. But the lack of a job proves something only if
/// the queue was read after the nodes, which a clock that was set back can leave in doubt.
pub(crate) fn correct_by_queue(snapshot: &mut Snapshot, queue: &mut Queue, queue_began: Time) {
    let (has_demand, queue_is_newer) = (queue.has_waiting_jobs(), queue_began >= snapshot.began);
    snapshot.began = snapshot.began.min(queue_began);
    let started = &mut queue.started;
    let shares_are_off = has_demand && a_job_has_ended_beside_wide_ones(&snapshot.nodes, started);

    for node in &mut snapshot.nodes {
        let held = started.occupied.remove(&node.name);
        let is_occupied = held.is_some();
        let completing_job = started.completing.remove(&node.name);
        // Resources that no job in the queue accounts for could belong to a job that it lacks.
        let is_accounted_for = completing_job.is_some() || holds_nothing(node);
        if is_occupied || completing_job.is_some() {
            mark_busy(node);
        } else if queue_is_newer {
            mark_empty_if_stuck(node);
        }
        let held = held.unwrap_or_default();
        if has_demand && queue_is_newer && (held.even_share.is_none() || shares_are_off) {
            release_ended_jobs(
                node,
                [held.alone, held.even_share.map(|it| *it).unwrap_or_default()],
            );
        }
        if completing_job.is_some() || node.completing.is_some() {
            let is_all_it_has = queue_is_newer && !is_occupied && is_accounted_for;
            let job = completing_job.unwrap_or_default();
            node.completing = Some(Completing { job, is_all_it_has }.into());
        }
    }
    snapshot.unlisted_busy.extend(started.occupied.drain().map(|(node, _)| node));
    snapshot.unlisted_busy.extend(started.completing.drain().map(|(node, _)| node));
    snapshot.awaited_without_requeue = std::mem::take(&mut started.awaited_without_requeue);
    snapshot.runs = Allocation::into_runs(std::mem::take(&mut queue.runs), &snapshot.nodes);
}

/// Whether the nodes of the jobs that span several show more CPUs in use than the queue accounts for.
///
/// The queue does not say how such a job is spread. So an even spread is assumed only when some job
/// on those nodes is known to have ended, and the guess lasts for just that read.
fn a_job_has_ended_beside_wide_ones(nodes: &[Node], started: &Started) -> bool {
    let left_to_wide_jobs = |node: &Node| {
        let held = started.occupied.get(&node.name).filter(|held| held.even_share.is_some())?;
        Some(node.cores?.allocated.saturating_sub(held.alone[0]))
    };
    started.cores_of_wide_jobs > 0
        && nodes.iter().filter_map(left_to_wide_jobs).fold(0, u64::saturating_add)
            > started.cores_of_wide_jobs
}

/// Corrects a node on which jobs have ended between the read of the nodes and that of the queue.
/// `held` adds up to what its remaining jobs hold.
///
/// Jobs that depended on the ended ones are runnable in the queue, and would get a new drone if this
/// node still seemed full. The node stays busy, so no machine is ended on the queue's evidence alone.
fn release_ended_jobs(node: &mut Node, held: [Amounts; 2]) {
    let [cores, memory_mib, gpus] = [0, 1, 2].map(|at| held[0][at].saturating_add(held[1][at]));
    // Every job has a CPU, and CPUs are the one thing that the queue always counts.
    if node.cores.is_some_and(|shown| shown.allocated > cores) {
        let usages =
            [(&mut node.cores, cores), (&mut node.memory_mib, memory_mib), (&mut node.gpus, gpus)];
        for (usage, held) in usages {
            usage.iter_mut().for_each(|usage| usage.allocated = usage.allocated.min(held));
        }
        if let Some(extras) = node.extras.as_mut().filter(|_| cores == 0) {
            extras.generic.iter_mut().for_each(|(_, used)| *used = 0);
        }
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
