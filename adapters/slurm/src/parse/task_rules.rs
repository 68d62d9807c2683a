//! How each release of Slurm lays a job's tasks onto nodes, where that is not what the job's options
//! suggest. tests/lab/differential.rs compares these rules with real controllers.

use dronekeeper_api::{Cpus, JobShape, Name};

use super::request::RequestRow;
use super::settings::Settings;

/// How a job has asked for `--overcommit`. Only later releases show the difference.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Overcommit {
    Plain,
    WithCpusPerTask,
}

/// Changes the shape so that packing comes to the number of nodes that Slurm would.
pub(super) fn apply(shape: &mut JobShape, overcommit: Option<Overcommit>, settings: &Settings) {
    let is_older = settings.release < (23, 2);
    // In later releases, tasks that have GPUs of their own share no CPUs.
    let may_share = is_older || shape.per_task.gpus == 0 && !cannot_overcommit(shape, settings);
    if overcommit.is_some() && may_share {
        // 24.11 starts such a job only if it may have a node for each task.
        if overcommit == Some(Overcommit::WithCpusPerTask) && settings.release == (24, 11) {
            shape.min_nodes = shape.min_nodes.max(shape.tasks.min(shape.max_nodes));
        }
        share_cpus(shape);
    } else if is_older {
        count_only_cpus(shape);
    } else {
        limit_tasks_by_gpus(shape);
        count_only_whole_tasks(shape);
    }
}

/// Slurm 24.11 starts an exclusive job only if each task has its CPUs, even with `--overcommit`.
fn cannot_overcommit(shape: &JobShape, settings: &Settings) -> bool {
    shape.exclusive && settings.release == (24, 11)
}

/// An exclusive job with `--overcommit` needs CPUs for all its tasks on 24.11, but still asks for only
/// one on each node. So Slurm adds no nodes to make room for the tasks. It does add them for GPUs.
pub(super) fn gets_no_nodes_for_tasks(
    shape: &JobShape,
    overcommit: Option<Overcommit>,
    settings: &Settings,
) -> bool {
    let gpus_add_nodes = shape.per_task.gpus > 0 || shape.gpus.per_job > 0;
    overcommit.is_some() && cannot_overcommit(shape, settings) && !gpus_add_nodes
}

/// `--ntasks-per-gpu` by itself asks for GPUs. Later releases take it to be about each of the job's
/// generic resources.
pub(super) fn set_tasks_per_gpu(shape: &mut JobShape, tasks: u32, settings: &Settings) {
    if !shape.needs_gpus() {
        shape.gpus.per_job = (shape.tasks / tasks).into();
    }
    let cores = shape.per_task.cores * u64::from(tasks);
    shape.gpus.cores_each = shape.gpus.cores_each.max(cores);
    let on_node = shape.generic.iter().map(|it| it.per_node).filter(|&count| count > 0).min();
    if let Some(count) = on_node.filter(|_| settings.release >= (23, 2)) {
        let most = count.saturating_mul(tasks.into()).try_into().unwrap_or(u32::MAX);
        shape.max_tasks_per_node = shape.max_tasks_per_node.min(most);
    }
}

/// Slurm 24.11 accepts two kinds of request that it then hardly ever starts, however many nodes are idle.
pub(super) fn doubt(row: &RequestRow<'_>, shape: &JobShape, settings: &Settings) -> Option<Name> {
    let has_more_tasks = |&(_, nodes): &(_, u32)| shape.tasks > nodes.max(shape.min_nodes);
    let what = match () {
        () if settings.release != (24, 11) => return None,
        // It gets more CPUs than it asks for, which may be enough for all its tasks.
        () if shape.exclusive => return None,
        () if row.overcommit() == Some(Overcommit::WithCpusPerTask)
            && (row.tasks > row.max_nodes || row.tasks_per_node > Some(1))
            && shape.per_task.gpus == 0 =>
        {
            "--overcommit with --cpus-per-task"
        }
        () if row.tasks_per_node.is_some() => return None,
        // With a GPU for each task, the GPUs decide how many nodes it gets.
        () if shape.per_task.gpus > 0 || shape.gpus.per_job >= shape.tasks.into() => return None,
        () if shape.constraint.counts().iter().any(has_more_tasks) => {
            "a count in --constraint without --ntasks-per-node"
        }
        () => return None,
    };
    Some(format!("Slurm 24.11 hardly ever starts {what}").into())
}

/// Slurm 22.05 counts the tasks on a node only if the job has generic resources, or something for each
/// task or CPU. Otherwise it starts the job as soon as its nodes have enough CPUs between them.
fn count_only_cpus(shape: &mut JobShape) {
    if shape.needs_gpus() || !shape.generic.is_empty() {
        return;
    }
    let Cpus { tasks_per_core, tasks_per_socket, .. } = shape.cpus;
    shape.cpus.fills_cores = tasks_per_socket.is_some();
    let counts_tasks = shape.per_task.memory_mib > 0
        || shape.max_tasks_per_node != u32::MAX
        || tasks_per_core.or(tasks_per_socket).is_some();
    if let Ok(cpus) = u32::try_from(shape.per_task.cores.saturating_mul(shape.tasks.into()))
        && !counts_tasks
        && shape.tasks > shape.min_nodes
    {
        shape.max_nodes = shape.most_nodes();
        shape.per_node.cores = shape.per_node.cores.max(shape.per_task.cores);
        (shape.tasks, shape.per_task.cores) = (cpus, 1);
    }
}

/// Later releases give a node no more tasks than the CPUs that go with its GPUs. They look at each
/// type of GPU by itself.
fn limit_tasks_by_gpus(shape: &mut JobShape) {
    let of_types = shape.generic.iter().filter(|it| it.resource.is_gpu()).map(|it| it.per_node);
    let gpus = of_types.filter(|&count| count > 0).min().unwrap_or(shape.per_node.gpus);
    let cpus = gpus.saturating_mul(shape.gpus.cores_each);
    shape.cpus.most_on_node = (cpus > 0).then_some(cpus);
}

/// Later releases find a job's `--mincpus` only in room for whole tasks, unless it has generic resources.
fn count_only_whole_tasks(shape: &mut JobShape) {
    if !shape.needs_gpus() && shape.generic.is_empty() {
        let whole = shape.per_node.cores.next_multiple_of(shape.per_task.cores.max(1));
        shape.cpus.min_free = shape.cpus.min_free.max(whole);
    }
}

/// With `--overcommit`, all the tasks on a node share the CPUs of one.
fn share_cpus(shape: &mut JobShape) {
    let gpus = std::mem::take(&mut shape.per_task.gpus).saturating_mul(shape.tasks.into());
    shape.gpus.per_job = shape.gpus.per_job.max(gpus);
    shape.min_nodes = shape.min_nodes.max(shape.tasks.div_ceil(shape.max_tasks_per_node));
    shape.tasks = shape.min_nodes;
}
