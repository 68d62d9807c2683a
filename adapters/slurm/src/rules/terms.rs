//! On what terms one partition takes an owner's jobs.

use std::convert::identity;
use std::time::Duration;

use dronekeeper_api::{Blocked, JobOwner, JobShape, Measure, Memory, Name, duration};

use super::limits::{Extent, Holders};
use super::policy::Policy;
use crate::parse::accounting::Exemptions;
use crate::parse::partitions::{AccessList, MemoryRule, Partition};

/// All that depends on the owner. It holds no user's name, so that most owners have equal terms.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Terms {
    /// Why it takes none of the owner's jobs.
    refusal: Option<Blocked>,
    exemptions: Exemptions,
    /// The accounting's limits on one job, each with the words that name it.
    max_wall: Option<(Duration, Name)>,
    per_job: Vec<(Measure, u64, Name)>,
}

/// What a job has left to its partition to decide, as far as can be told.
#[derive(Clone, Copy)]
pub(super) struct Unstated {
    time: bool,
    memory: bool,
}

impl Unstated {
    /// Slurm shows such a job with the values of the partition that it tried last, as if the job had
    /// asked for them. So a value that is the default of one of the job's partitions is taken for that.
    pub(super) fn of(shape: &JobShape, policy: &Policy<'_>) -> Self {
        let mut partitions = shape.partitions.iter().filter_map(|name| policy.partitions.get(name));
        let has_default_memory = |partition: &Partition| match partition
            .default_memory
            .or(policy.settings.default_memory)
        {
            Some(MemoryRule::PerCore(mib)) => {
                shape.total().memory_mib == mib.saturating_mul(shape.total().cores)
            }
            Some(MemoryRule::PerNode(mib)) => shape.per_node.memory_mib == mib,
            None => shape.whole_memory,
        };
        Self {
            // A `DefaultTime` is written into the job when it is submitted, and so counts as stated.
            time: (partitions.clone())
                .any(|it| it.default_time == it.max_time && it.max_time == shape.time_limit),
            memory: shape.partitions.len() > 1
                && policy.settings.allocates_memory
                && shape.gpus.memory_mib_each == 0
                && partitions.any(has_default_memory),
        }
    }
}

impl Terms {
    pub(super) fn of(
        owner: &JobOwner,
        name: &str,
        partition: &Partition,
        policy: &Policy<'_>,
    ) -> Self {
        let holders = Holders::of(owner, name, policy);
        let per_job = holders.limits().into_iter().filter(|limit| limit.extent == Extent::EachJob);
        let qos = policy.accounting.and_then(|accounting| accounting.qos(owner.qos.as_ref()));
        // A QOS whose flags could not be read may have any of them.
        let may_have = owner.qos.is_some();
        let unread = Exemptions { max_time: may_have, min_nodes: may_have, max_nodes: may_have };
        Self {
            refusal: match partition.starts_jobs {
                true => keeps_out(owner, partition, policy).map(|rule| refusal(&rule, name)),
                false => Some(Blocked::PartitionDown),
            },
            exemptions: qos.map_or(unread, |qos| qos.exemptions),
            max_wall: holders.max_wall().map(|(most, holder)| {
                (most, format!("MaxWall={} of {holder}", duration::display(most)).into())
            }),
            per_job: per_job.map(|it| (it.measure, it.most, it.to_string().into())).collect(),
        }
    }

    /// The job as it would run in the partition, or why it cannot.
    pub(super) fn apply(
        &self,
        (shape, unstated): (&JobShape, Unstated),
        name: &str,
        partition: &Partition,
        policy: &Policy<'_>,
    ) -> Result<JobShape, Blocked> {
        self.refusal.clone().map_or(Ok(()), Err)?;
        let mut shape = shape.clone();
        shape.exclusive |= partition.is_exclusive;
        shape.exclusive_to_user |= partition.is_exclusive_to_user;
        if unstated.time {
            // Users often ask for just the maximum, so the guess never makes a limit longer. That
            // would keep the job off drones that it can run on, and no feedback would correct it.
            let max_wall = self.max_wall.as_ref().map(|(most, _)| *most);
            let limits = [shape.time_limit, partition.default_time, max_wall];
            shape.time_limit = limits.into_iter().flatten().min();
        }
        if unstated.memory {
            set_memory(&mut shape, partition.default_memory.or(policy.settings.default_memory));
        }
        let max_memory = partition.max_memory.or(policy.settings.max_memory);
        self.fit_partition(&mut shape, partition, max_memory)
            .map_err(|rule| refusal(&rule, name))?;
        self.fit_accounting(&mut shape).map_err(|words| Blocked::Limit(words.clone()))?;
        Ok(shape)
    }

    /// Narrows the job to the partition's limits, or names the one that it breaks.
    fn fit_partition(
        &self,
        shape: &mut JobShape,
        partition: &Partition,
        max_memory: Option<MemoryRule>,
    ) -> Result<(), String> {
        let Exemptions { max_time, min_nodes, max_nodes } = self.exemptions;
        if let Some(most) = partition.max_time.filter(|&most| !max_time && shape.outlasts(most)) {
            return Err(format!("MaxTime={}", duration::display(most)));
        }
        if !min_nodes && shape.min_nodes < partition.min_nodes {
            return Err(format!("MinNodes={}", partition.min_nodes));
        }
        if let Some(most) = partition.max_nodes.filter(|_| !max_nodes) {
            cap_nodes(shape, most).ok_or_else(|| format!("MaxNodes={most}"))?;
        }
        // The fullest of the job's nodes has at least this many tasks.
        let tasks = u64::from(shape.tasks.div_ceil(shape.max_nodes.max(1)));
        match max_memory {
            Some(MemoryRule::PerCore(most)) => add_cores_for_memory(shape, most),
            Some(MemoryRule::PerNode(most)) => {
                let by_tasks = shape.per_task.memory_mib.saturating_mul(tasks);
                if by_tasks.max(shape.per_node.memory_mib).max(shape.min_node_memory_mib) > most {
                    return Err(format!("MaxMemPerNode={}", Memory::from_mib(most)));
                }
            }
            None => {}
        }
        if let Some(most) = partition.max_cores_per_node {
            if shape.per_task.cores.saturating_mul(tasks).max(shape.per_node.cores) > most.into() {
                return Err(format!("MaxCPUsPerNode={most}"));
            }
            let room = (u64::from(most) / shape.per_task.cores.max(1)) as u32;
            if room < shape.tasks {
                shape.max_tasks_per_node = shape.max_tasks_per_node.min(room);
            }
        }
        Ok(())
    }

    /// The same for the accounting's limits on one job.
    fn fit_accounting(&self, shape: &mut JobShape) -> Result<(), &Name> {
        if let Some((_, words)) = self.max_wall.as_ref().filter(|(most, _)| shape.outlasts(*most)) {
            return Err(words);
        }
        let total = shape.total();
        for (measure, most, words) in &self.per_job {
            let fits = match measure {
                Measure::Jobs => true,
                Measure::Cores => total.cores <= *most,
                Measure::MemoryMib => total.memory_mib <= *most,
                Measure::Gpus => total.gpus <= *most,
                Measure::Nodes => {
                    cap_nodes(shape, (*most).try_into().unwrap_or(u32::MAX)).is_some()
                }
            };
            if !fits {
                return Err(words);
            }
        }
        Ok(())
    }
}

fn refusal(rule: &str, partition: &str) -> Blocked {
    Blocked::Limit(format!("{rule} of partition {partition}").into())
}

/// The rule by which the partition takes no job of this owner, if one is known to.
fn keeps_out(owner: &JobOwner, partition: &Partition, policy: &Policy<'_>) -> Option<String> {
    let names = |list: &[Name], name: &str| list.iter().any(|it| it.eq_ignore_ascii_case(name));
    let has_account = |list: &[Name]| match policy.settings.release < (23, 2) {
        true => owner.account.as_ref().map(|account| names(list, account)),
        false => policy.is_under(owner, |account| names(list, account)),
    };
    // From 24.11 on a job may name several, and runs under any that the partition admits.
    let has_qos = |list: &[Name]| {
        let mut listed = owner.qos.as_ref()?.split(',').map(|qos| names(list, qos));
        Some(if partition.qos.allowed.is_empty() {
            listed.all(identity)
        } else {
            listed.any(identity)
        })
    };
    match () {
        () if partition.needs_reservation => Some("ReqResv=YES".to_owned()),
        () if partition.is_root_only && !policy.is_privileged(owner) => {
            Some("RootOnly=YES".to_owned())
        }
        () if partition.refuses_root && owner.user == "root" => {
            Some("DisableRootJobs=YES".to_owned())
        }
        () if policy.is_outside(owner, &partition.groups) => {
            Some(format!("AllowGroups={}", partition.groups.join(",")))
        }
        () => broken_list(&partition.accounts, "Accounts", has_account)
            .or_else(|| broken_list(&partition.qos, "Qos", has_qos)),
    }
}

/// Where a partition has a list of the allowed, Slurm ignores that of the denied.
fn broken_list(
    AccessList { allowed, denied }: &AccessList,
    what: &str,
    is_in: impl Fn(&[Name]) -> Option<bool>,
) -> Option<String> {
    match allowed.is_empty() {
        false => (!is_in(allowed)?).then(|| format!("Allow{what}={}", allowed.join(","))),
        true => (!denied.is_empty() && is_in(denied)?)
            .then(|| format!("Deny{what}={}", denied.join(","))),
    }
}

/// Keeps the job to `most` nodes. `None` if it needs more.
fn cap_nodes(shape: &mut JobShape, most: u32) -> Option<()> {
    shape.max_nodes = shape.max_nodes.min(most);
    let for_tasks = shape.tasks.div_ceil(shape.max_tasks_per_node.max(1));
    (shape.min_nodes.max(for_tasks) <= most).then_some(())
}

/// Gives the job a default. Where there is none, a job gets all the memory of its nodes.
fn set_memory(shape: &mut JobShape, default: Option<MemoryRule>) {
    shape.whole_memory = default.is_none();
    shape.cpus.memory_mib_each = if let Some(MemoryRule::PerCore(mib)) = default { mib } else { 0 };
    (shape.per_task.memory_mib, shape.per_node.memory_mib) = match default {
        Some(MemoryRule::PerCore(mib)) => {
            (mib.saturating_mul(shape.per_task.cores), mib.saturating_mul(shape.per_node.cores))
        }
        Some(MemoryRule::PerNode(mib)) => (0, mib),
        None => (0, 0),
    };
}

/// Slurm does not refuse a job that wants more than `MaxMemPerCPU`, but gives it more CPUs.
fn add_cores_for_memory(shape: &mut JobShape, most: u64) {
    let factor = shape.per_task.memory_mib.div_ceil(shape.per_task.cores.max(1)).div_ceil(most);
    shape.per_task.cores = shape.per_task.cores.saturating_mul(factor.max(1));
    shape.cpus.memory_mib_each /= factor.max(1);
    shape.per_node.cores = shape.per_node.cores.max(shape.per_node.memory_mib.div_ceil(most));
}
