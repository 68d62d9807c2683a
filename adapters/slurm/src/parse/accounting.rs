//! The limits of QOS and associations, from `sacctmgr`. What is in use of them is taken from the queue.

use std::collections::HashMap;
use std::iter::successors;
use std::time::Duration;

use dronekeeper_api::{Command, JobOwner, Measure, Name};

use super::table::{amount_in, parse_mib, parse_time_limit};

/// No real tree of accounts is this deep. A circle among the parents must not hang the read.
const DEEPEST: usize = 64;

pub(crate) const MEASURES: [Measure; 5] =
    [Measure::Jobs, Measure::Cores, Measure::MemoryMib, Measure::Gpus, Measure::Nodes];

/// A limit on each measure, if one is set.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Limits([Option<u64>; 5]);

impl Limits {
    /// Takes a limit on jobs, and those on trackable resources by Slurm's names for them.
    pub(crate) fn new(jobs: Option<u64>, tres: impl Fn(&str) -> Option<u64>) -> Self {
        Self(MEASURES.map(|measure| tres_name(measure).map_or(jobs, &tres)))
    }

    pub(crate) fn get(&self, measure: Measure) -> Option<u64> {
        self.0[measure as usize]
    }
}

/// Slurm's name for a measure, unless that is the number of jobs.
pub(crate) fn tres_name(measure: Measure) -> Option<&'static str> {
    match measure {
        Measure::Jobs => None,
        Measure::Cores => Some("cpu"),
        Measure::MemoryMib => Some("mem"),
        Measure::Gpus => Some("gres/gpu"),
        Measure::Nodes => Some("node"),
    }
}

#[derive(Debug, Default)]
pub(crate) struct Qos {
    pub(crate) name: Name,
    /// Its limits come before those of a partition's QOS.
    pub(crate) overrides_partition_qos: bool,
    pub(crate) exemptions: Exemptions,
    /// On all its jobs together.
    pub(crate) group: Limits,
    pub(crate) per_user: Limits,
    pub(crate) per_account: Limits,
    pub(crate) per_job: Limits,
    pub(crate) max_wall: Option<Duration>,
    /// Multiplies the associations' limits on resources.
    pub(crate) limit_factor: Option<f64>,
}

/// The limits of partitions that the jobs of a QOS may exceed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Exemptions {
    pub(crate) max_time: bool,
    pub(crate) min_nodes: bool,
    pub(crate) max_nodes: bool,
}

/// An account, or a user within one.
#[derive(Debug, Default)]
pub(crate) struct Association {
    pub(crate) account: Name,
    /// Empty for the account's own association.
    pub(crate) user: Name,
    /// Empty unless the association is for one partition.
    pub(crate) partition: Name,
    /// Given only in an account's own association.
    pub(crate) parent_account: Name,
    /// On the jobs of this association and all below it together.
    pub(crate) group: Limits,
    /// These three count only in a job's own association, which is shown with what it inherits.
    pub(crate) max_jobs: Option<u64>,
    pub(crate) per_job: Limits,
    pub(crate) max_wall: Option<Duration>,
}

#[derive(Debug, Default)]
pub(crate) struct Accounting {
    qos: HashMap<Name, Qos>,
    /// By account, user and partition.
    associations: HashMap<[Name; 3], Association>,
}

impl Accounting {
    pub(crate) fn new(
        qos: impl Iterator<Item = Qos>,
        associations: impl Iterator<Item = Association>,
    ) -> Self {
        let keyed = |one: Association| (key([&one.account, &one.user, &one.partition]), one);
        Self {
            qos: qos.map(|one| (one.name.to_lowercase().into(), one)).collect(),
            associations: associations.map(keyed).collect(),
        }
    }

    pub(crate) fn qos(&self, name: Option<&Name>) -> Option<&Qos> {
        self.qos.get(name?.to_lowercase().as_str())
    }

    /// The association of the owner's jobs in this partition.
    pub(crate) fn association(&self, owner: &JobOwner, partition: &str) -> Option<&Association> {
        let account = owner.account.as_ref()?;
        [partition, ""]
            .iter()
            .find_map(|it| self.associations.get(&key([account, &owner.user, it])))
    }

    /// The associations of an account and of all its parents, from the bottom up.
    pub(crate) fn lineage(&self, account: &str) -> impl Iterator<Item = &Association> + use<'_> {
        let of = |account: &str| self.associations.get(&key([account, "", ""]));
        successors(of(account), move |child| of(&child.parent_account)).take(DEEPEST)
    }
}

/// The database does not tell upper case from lower.
fn key(names: [&str; 3]) -> [Name; 3] {
    names.map(|name| name.to_lowercase().into())
}

fn command(what: &[&str], format: &str) -> Command {
    Command::read("sacctmgr")
        .args(["--noheader", "--parsable2", "show"])
        .args(what.iter().copied())
        .args([format!("format={format}")])
}

pub(crate) fn qos_command() -> Command {
    command(
        &["qos"],
        "Name,Flags,GrpJobs,GrpTRES,MaxJobsPU,MaxTRESPU,MaxJobsPA,MaxTRESPA,MaxTRES,MaxWall,LimitFactor",
    )
}

pub(crate) fn associations_command(cluster: &str) -> Command {
    command(
        &["associations", &format!("cluster={cluster}")],
        "Account,User,Partition,ParentName,GrpJobs,GrpTRES,MaxJobs,MaxTRES,MaxWall",
    )
}

/// Takes the outputs of the two commands. Lines that are no rows, such as a banner's, are skipped.
pub(crate) fn parse(qos: &str, associations: &str) -> Accounting {
    Accounting::new(
        qos.lines().filter_map(qos_row),
        associations.lines().filter_map(association_row),
    )
}

fn fields<const N: usize>(line: &str) -> Option<[&str; N]> {
    line.trim_end().split('|').collect::<Vec<_>>().try_into().ok()
}

/// Takes a count such as `5`, and a list such as `cpu=30,mem=50G`. Either may be empty.
fn limits(jobs: &str, tres: &str) -> Limits {
    Limits::new(jobs.parse().ok(), |name| {
        let value = amount_in(tres, name)?;
        if name == "mem" { parse_mib(value) } else { value.parse().ok() }
    })
}

fn qos_row(line: &str) -> Option<Qos> {
    let [
        name,
        flags,
        jobs,
        tres,
        user_jobs,
        user_tres,
        account_jobs,
        account_tres,
        job,
        wall,
        factor,
    ] = fields(line)?;
    let has_flag = |flag| flags.split(',').any(|own| own == flag);
    Some(Qos {
        name: name.into(),
        overrides_partition_qos: has_flag("OverPartQOS"),
        exemptions: Exemptions {
            max_time: has_flag("PartitionTimeLimit"),
            min_nodes: has_flag("PartitionMinNodes"),
            max_nodes: has_flag("PartitionMaxNodes"),
        },
        group: limits(jobs, tres),
        per_user: limits(user_jobs, user_tres),
        per_account: limits(account_jobs, account_tres),
        per_job: limits("", job),
        max_wall: parse_time_limit(wall),
        limit_factor: factor.parse().ok(),
    })
}

fn association_row(line: &str) -> Option<Association> {
    let [account, user, partition, parent, jobs, tres, max_jobs, job, wall] = fields(line)?;
    Some(Association {
        account: account.into(),
        user: user.into(),
        partition: partition.into(),
        parent_account: parent.into(),
        group: limits(jobs, tres),
        max_jobs: max_jobs.parse().ok(),
        per_job: limits("", job),
        max_wall: parse_time_limit(wall),
    })
}
