//! Works out what resources a job asks for.

use std::cmp::Ordering;
use std::time::Duration;

use dronekeeper_api::{
    Constraint, Cpus, Generic, GenericNeed, Gpus, JobShape, Name, Need, hostlist,
};

use super::settings::Settings;
use super::table::{amount_in, given, parse_mib};
use super::task_rules::{self, Overcommit};
use super::{constraint, gres};

/// Slurm's backfill gives this limit to a job that has none, when it starts that job.
const A_YEAR: Duration = Duration::from_hours(365 * 24);

/// What a pending job asks for, as `squeue` or slurmrestd gives it.
///
/// A count is `None` if it is 0 or not given. A value that every job must have is a `Result`, whose
/// error is the text that stood in its place.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct RequestRow<'a> {
    /// Separated by commas.
    pub(crate) partitions: &'a str,
    pub(crate) cpus: Result<u32, Name>,
    /// Slurm's estimate of the nodes that the job will get.
    pub(crate) nodes: Result<u32, Name>,
    /// If the job has no maximum, `squeue` repeats `nodes` here.
    pub(crate) max_nodes: Option<u32>,
    /// If the job names no number, Slurm gives one for each of its least number of nodes.
    pub(crate) tasks: Option<u32>,
    pub(crate) cpus_per_task: Option<u32>,
    pub(crate) cpus_per_node: Option<u32>,
    pub(crate) tasks_per_node: Option<u32>,
    pub(crate) tasks_per_socket: Option<u32>,
    /// Under `CR_ONE_TASK_PER_CORE`, Slurm itself fills this in.
    pub(crate) tasks_per_core: Option<u32>,
    pub(crate) sockets_per_node: Option<u32>,
    pub(crate) cores_per_socket: Option<u32>,
    pub(crate) threads_per_core: Option<u32>,
    pub(crate) tmp_disk_mib: u64,
    /// For each CPU or for each node: `squeue` does not say which.
    pub(crate) min_memory_mib: Result<u64, Name>,
    /// The whole job's totals, such as `cpu=2,mem=1000M,node=1`.
    pub(crate) tres: &'a str,
    pub(crate) gres_per_node: &'a str,
    pub(crate) gres_per_job: &'a str,
    pub(crate) gres_per_task: &'a str,
    pub(crate) gres_per_socket: &'a str,
    pub(crate) memory_per_gres: &'a str,
    pub(crate) cpus_per_gres: &'a str,
    /// Such as `solver:2,viewer`.
    pub(crate) licences: &'a str,
    pub(crate) is_exclusive: bool,
    /// `--exclusive=user` or `--exclusive=mcs`.
    pub(crate) is_exclusive_to_user: bool,
    pub(crate) time_limit: Option<Duration>,
    /// `--time-min`. It may also be zero if the job has none.
    pub(crate) min_time: Option<Duration>,
    /// The host list of `--exclude`.
    pub(crate) excluded: &'a str,
    /// The expression of `--constraint`.
    pub(crate) features: &'a str,
    /// Without these, they are guessed from the other fields.
    pub(crate) details: Option<Details>,
    /// Some or all of the details are missing.
    pub(crate) lacks_details: bool,
}

/// What `squeue` has no column for. slurmrestd and `scontrol show job` give it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Details {
    /// This tells `-n 16`, which may lie on any number of nodes, from `-N 1 -n 16`.
    pub(crate) max_nodes: Option<u32>,
    pub(crate) is_memory_per_cpu: bool,
    /// `--ntasks-per-gpu`, which by itself asks for GPUs.
    pub(crate) tasks_per_gpu: Option<u32>,
}

impl RequestRow<'_> {
    /// The least number of nodes that the job asks for, and Slurm's estimate.
    fn node_counts(&self) -> Result<(u32, u32), Name> {
        let estimate = self.nodes.clone()?;
        let asked = amount_in(self.tres, "node").and_then(|nodes| nodes.parse().ok());
        Ok((asked.filter(|&nodes| nodes > 0).unwrap_or(estimate).min(estimate), estimate))
    }

    /// The CPUs that the job asks for. Slurm's own count is that of the scheduler's last try, and
    /// can change with each pass. The totals stay as they were submitted.
    fn asked_cpus(&self) -> Result<u32, Name> {
        let asked = amount_in(self.tres, "cpu").and_then(|cpus| cpus.parse().ok());
        self.cpus.clone().map(|shown| asked.map_or(shown, |asked: u32| asked.clamp(1, shown)))
    }

    /// Whether `scontrol` could change what the job is taken to ask for.
    pub(super) fn is_ambiguous(&self, settings: &Settings) -> bool {
        let Ok((min_nodes, _)) = self.node_counts() else { return false };
        // Then the total is the same for memory on each node, and for each CPU.
        let hides_memory = settings.allocates_memory && self.asked_cpus() == Ok(min_nodes);
        self.lacks_details
            && (hides_memory || self.tasks > Some(1) || given(self.gres_per_job).is_some())
    }

    /// Slurm does not show `--overcommit`, but such a job asks for one CPU on each node.
    pub(super) fn overcommit(&self) -> Option<Overcommit> {
        let (min_nodes, cpus) = (self.node_counts().ok()?.0, self.asked_cpus().ok()?);
        let kind = match self.gres_per_task.starts_with("cpu") {
            true => Overcommit::WithCpusPerTask,
            false => Overcommit::Plain,
        };
        (self.tasks > Some(min_nodes.max(cpus))).then_some(kind)
    }

    fn guess_details(&self) -> Result<Details, Name> {
        let (min_nodes, estimate) = self.node_counts()?;
        let on_nodes = self.min_memory_mib.clone()?.saturating_mul(min_nodes.into());
        let memory = amount_in(self.tres, "mem").and_then(parse_mib);
        Ok(Details {
            max_nodes: self.max_nodes.filter(|&most| most != estimate || estimate == min_nodes),
            is_memory_per_cpu: memory.is_some_and(|total| total != on_nodes),
            tasks_per_gpu: None,
        })
    }
}

/// A job's shape, but for all that depends on its [`Details`].
#[derive(Clone)]
pub(super) struct Draft {
    shape: JobShape,
    estimate: u32,
    min_memory_mib: u64,
    overcommit: Option<Overcommit>,
    /// The tasks that its CPUs would do for.
    tasks_by_cpus: u32,
}

/// Returns the job's shape, with the details that the row lacks guessed, and the draft from which
/// other details would make another. The error is the value that could not be read.
pub(super) fn read(row: &RequestRow<'_>, settings: &Settings) -> Result<(JobShape, Draft), Name> {
    let details = row.details.map_or_else(|| row.guess_details(), Ok)?;
    let mut draft = draft(row, settings)?;
    let mut shape = draft.finish(details, settings);
    shape.doubt = task_rules::doubt(row, &shape, settings);
    draft.shape.doubt.clone_from(&shape.doubt);
    Ok((shape, draft))
}

fn draft(row: &RequestRow<'_>, settings: &Settings) -> Result<Draft, Name> {
    let (min_nodes, estimate) = row.node_counts()?;
    let (cpus, cpus_per_task) = (row.asked_cpus()?, row.cpus_per_task.unwrap_or(1));
    let tasks_by_cpus = cpus / cpus_per_task;
    let tasks = row.tasks.unwrap_or(tasks_by_cpus).max(min_nodes);

    let mut excluded =
        hostlist::expand(given(row.excluded).unwrap_or_default()).map_err(|_| row.excluded)?;
    excluded.sort();

    let mut shape = JobShape {
        per_node: Need::new(row.cpus_per_node.unwrap_or(1).into(), 0, 0),
        min_nodes,
        max_tasks_per_node: row.tasks_per_node.unwrap_or(u32::MAX),
        cpus: Cpus {
            unit: settings.cpu_unit,
            min_sockets: row.sockets_per_node.unwrap_or(0),
            min_cores_per_socket: row.cores_per_socket.unwrap_or(0),
            threads_per_core: row.threads_per_core,
            tasks_per_core: row.tasks_per_core,
            tasks_per_socket: row.tasks_per_socket,
            // Slurm wants room for these even if the job has fewer tasks, or overcommits.
            min_free: u64::from(row.tasks_per_node.unwrap_or(0)) * u64::from(cpus_per_task),
            ..Cpus::default()
        },
        exclusive: row.is_exclusive,
        exclusive_to_user: row.is_exclusive_to_user,
        min_tmp_disk_mib: row.tmp_disk_mib,
        constraint: given(row.features)
            .map_or(Some(Constraint::None), constraint::parse)
            .ok_or(row.features)?,
        partitions: row.partitions.split(',').map(Name::new).collect(),
        excluded: excluded.into(),
        time_limit: row.time_limit.filter(|time| *time != A_YEAR),
        min_time: row.min_time.filter(|time| !time.is_zero()),
        licences: licences(row.licences).ok_or(row.licences)?,
        ..JobShape::of_tasks(tasks, Need::new(cpus_per_task.into(), 0, 0))
    };
    set_generic(&mut shape, row)?;
    let (min_memory_mib, overcommit) = (row.min_memory_mib.clone()?, row.overcommit());
    Ok(Draft { shape, estimate, min_memory_mib, overcommit, tasks_by_cpus })
}

impl Draft {
    pub(super) fn finish(&self, details: Details, settings: &Settings) -> JobShape {
        let mut shape = self.shape.clone();
        if let Some(tasks) = details.tasks_per_gpu {
            task_rules::set_tasks_per_gpu(&mut shape, tasks, settings);
            // The option sets the number of tasks, but later releases keep the CPUs of `-B`.
            if settings.release >= (23, 2) {
                shape.tasks = shape.tasks.max(self.tasks_by_cpus);
            }
        }
        set_memory(&mut shape, self.min_memory_mib, details, settings);
        shape.max_nodes = self.max_nodes(&shape, details, settings);
        shape.estimated_nodes = if self.estimate > shape.min_nodes { self.estimate } else { 0 };
        task_rules::apply(&mut shape, self.overcommit, settings);
        // So that equal requests have equal shapes, whether or not their details are known.
        JobShape { max_nodes: shape.most_nodes(), ..shape }
    }

    fn max_nodes(&self, shape: &JobShape, details: Details, settings: &Settings) -> u32 {
        // For a job of one-CPU tasks that it cannot place, Slurm 24.11 shows its estimate as the
        // maximum. That is far more common than a range from 1 up to just that estimate.
        let may_be_estimate = settings.release >= (23, 2)
            && shape.min_nodes == 1
            && shape.per_task.cores == 1
            && self.estimate > 1;
        // Nor can a maximum be real that is below a count in the job's constraint.
        let counted = shape.constraint.counts().iter().map(|(_, nodes)| *nodes).max().unwrap_or(0);
        let is_real = |&most: &u32| most >= counted && !(may_be_estimate && most == self.estimate);
        let stated = details.max_nodes.filter(is_real);
        // A job that has counted its tasks gets no more nodes than that, whatever its GPUs need.
        let on_each = Some(shape.max_tasks_per_node).filter(|&tasks| tasks < u32::MAX);
        // Later releases make a task of each core that `-B` and its like name.
        let Cpus { min_sockets, min_cores_per_socket, .. } = shape.cpus;
        let by_layout = min_sockets.max(1).saturating_mul(min_cores_per_socket.max(1));
        let by_layout = Some(by_layout).filter(|&tasks| {
            settings.release >= (23, 2) && tasks.saturating_mul(shape.min_nodes) == shape.tasks
        });
        let implied_tasks = shape.min_nodes.saturating_mul(on_each.or(by_layout).unwrap_or(1));
        let by_tasks = match shape.tasks.cmp(&implied_tasks) {
            Ordering::Greater => Some(shape.tasks),
            Ordering::Less if settings.release >= (23, 2) && shape.min_nodes > 1 => {
                Some(shape.min_nodes)
            }
            _ => None,
        };
        let by_cpus = task_rules::gets_no_nodes_for_tasks(shape, self.overcommit, settings)
            .then(|| details.max_nodes.unwrap_or(self.estimate));
        let limits = [stated, by_tasks, by_cpus].into_iter().flatten();
        limits.min().unwrap_or(u32::MAX).max(shape.min_nodes)
    }
}

/// Sets the GPUs and the other generic resources.
fn set_generic(shape: &mut JobShape, row: &RequestRow<'_>) -> Result<(), Name> {
    let mut needs: Vec<GenericNeed> = Vec::new();
    let mut read = |list: &str, set: &dyn Fn(&mut GenericNeed, u64)| {
        for Generic { resource, count, .. } in gres::all(list).ok_or(list)? {
            let at = needs.iter().position(|need| need.resource == resource).unwrap_or_else(|| {
                needs.push(GenericNeed { resource, ..GenericNeed::default() });
                needs.len() - 1
            });
            set(&mut needs[at], count);
        }
        Ok::<_, Name>(())
    };
    // GPUs that gres.conf ties to no cores count for every socket, so one socket's may be enough.
    read(row.gres_per_socket, &|need, count| need.per_node = count)?;
    read(row.gres_per_node, &|need, count| need.per_node = need.per_node.max(count))?;
    read(row.gres_per_task, &|need, count| need.per_task = count)?;
    read(row.gres_per_job, &|need, count| need.per_job = count)?;
    needs.sort();

    let gpus = || needs.iter().filter(|need| need.resource.is_gpu());
    // GPUs of no type include those of a type: `gpu:2,gpu:a100:1` asks for two.
    let count = |of: fn(&GenericNeed) -> u64| {
        let (typed, any): (Vec<_>, Vec<_>) = gpus().partition(|need| need.resource.kind.is_some());
        let sum = |needs: Vec<_>| needs.into_iter().map(of).fold(0, u64::saturating_add);
        sum(typed).max(sum(any))
    };
    let each = |list: &str| {
        let counts = gres::all(list).ok_or(list)?.into_iter().map(|it| it.count);
        Ok::<_, Name>(counts.max().unwrap_or(0))
    };
    (shape.per_node.gpus, shape.per_task.gpus) = (count(|it| it.per_node), count(|it| it.per_task));
    let for_tasks = shape.per_task.gpus.saturating_mul(row.tasks_per_node.unwrap_or(0).into());
    shape.per_node.gpus = shape.per_node.gpus.max(for_tasks);
    shape.gpus = Gpus {
        kind: gpus().next().filter(|_| gpus().count() == 1).and_then(|it| it.resource.kind.clone()),
        per_job: count(|it| it.per_job),
        cores_each: each(row.cpus_per_gres)?,
        memory_mib_each: each(row.memory_per_gres)?,
    };
    let has_one_type = shape.gpus.kind.is_some();
    needs.retain(|need| !need.resource.is_gpu() || need.resource.kind.is_some() && !has_one_type);
    shape.generic = needs;
    Ok(())
}

fn set_memory(shape: &mut JobShape, each: u64, details: Details, settings: &Settings) {
    // `--mem-per-gpu` replaces the default memory, which `each` may still show.
    let is_per_gpu = shape.gpus.memory_mib_each > 0 && shape.needs_gpus();
    if !settings.allocates_memory {
        shape.gpus.memory_mib_each = 0;
        shape.min_node_memory_mib = if is_per_gpu { 0 } else { each };
    } else if is_per_gpu {
        // It is all in `shape.gpus`.
    } else if each == 0 {
        shape.whole_memory = true;
    } else if details.is_memory_per_cpu {
        shape.cpus.memory_mib_each = each;
        shape.per_task.memory_mib = each.saturating_mul(shape.per_task.cores);
        shape.per_node.memory_mib = each.saturating_mul(shape.per_node.cores);
    } else {
        shape.per_node.memory_mib = each;
    }
}

/// Reads `solver:2,viewer@db`. A choice such as `a|b` gives none, as the job needs neither for sure.
fn licences(list: &str) -> Option<Vec<(Name, u64)>> {
    let mut licences = std::collections::BTreeMap::<Name, u64>::new();
    let list = given(list).filter(|list| !list.contains('|')).unwrap_or_default();
    for entry in list.split([',', ';']).filter(|entry| !entry.is_empty()) {
        let (name, count) = entry.split_once([':', '*', '=']).unwrap_or((entry, "1"));
        let sum = licences.entry(name.into()).or_default();
        *sum = sum.saturating_add(count.parse().ok()?);
    }
    Some(licences.into_iter().filter(|(_, count)| *count > 0).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse::squeue;

    /// Slurm 24.11 shows both counts in turn for `-n3 -c4 --overcommit`.
    #[test]
    fn a_job_is_read_the_same_whichever_count_of_cpus_the_scheduler_has_left() {
        let read = |cpus: u32| {
            let job = format!(
                "JobID=1 NumCPUs={cpus} NumNodes=1 MaxNodes=1 NumTasks=3 cpus-per-task=4 MinCPUs=4 \
                 tres-alloc=cpu=1,mem=1M,node=1 tres-per-task=cpu=4"
            );
            let settings = Settings { release: (24, 11), ..Settings::default() };
            squeue::of_waiting_jobs([job].into_iter(), &settings).into_groups()
        };
        assert_eq!(read(1)[0].shape.total().cores, 4);
        assert_eq!(read(3), read(1));
    }
}
