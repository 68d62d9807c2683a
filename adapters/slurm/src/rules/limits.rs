//! Which limits of the accounting hold for an owner's jobs in one partition.
//!
//! Slurm looks at the partition's QOS, the job's QOS and the associations, in that order, and takes each
//! limit from the first that sets it. A job's QOS with the flag `OverPartQOS` comes first instead.

use std::fmt;
use std::time::Duration;

use dronekeeper_api::{JobOwner, Measure};

use super::policy::Policy;
use crate::parse::accounting::{Association, Limits, MEASURES, Qos, tres_name};

/// What a limit is set on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Holder<'a> {
    Qos(&'a str),
    /// An account, a user and a partition, as in [`Association`].
    Association([&'a str; 3]),
}

/// Which of its holder's jobs a limit counts together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Extent<'a> {
    All,
    OfUser(&'a str),
    OfAccount(&'a str),
    /// The same as `All`, but for an association's `MaxJobs`, which has no parents' jobs to count.
    Own,
    EachJob,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Limit<'a> {
    pub(super) holder: Holder<'a>,
    pub(super) extent: Extent<'a>,
    pub(super) measure: Measure,
    pub(super) most: u64,
}

/// All that can hold limits on an owner's jobs in one partition.
pub(super) struct Holders<'a> {
    owner: &'a JobOwner,
    qos: Vec<&'a Qos>,
    /// The job's own, and then those above it.
    associations: Vec<&'a Association>,
}

impl<'a> Holders<'a> {
    /// There are none unless Slurm enforces limits.
    pub(super) fn of(owner: &'a JobOwner, partition: &str, policy: &Policy<'a>) -> Self {
        let Some(accounting) = policy.accounting.filter(|_| policy.enforces_limits) else {
            return Self { owner, qos: Vec::new(), associations: Vec::new() };
        };
        let own = accounting.qos(owner.qos.as_ref());
        let shared = policy.partitions.get(partition).and_then(|it| it.own_qos.as_ref());
        let mut qos: Vec<&Qos> = accounting.qos(shared).into_iter().chain(own).collect();
        if own.is_some_and(|own| own.overrides_partition_qos) {
            qos.reverse();
        }
        qos.dedup_by_key(|qos| &qos.name);
        let own = accounting.association(owner, partition);
        let above = own.into_iter().flat_map(|own| accounting.lineage(&own.account));
        Self { owner, qos, associations: own.into_iter().chain(above).collect() }
    }

    /// Every sum that a running job counts towards, also where another limit overrides.
    pub(super) fn sums(&self) -> Vec<(Holder<'a>, Extent<'a>)> {
        let [user, account] = self.extents();
        let of_qos =
            |qos: &&'a Qos| [Extent::All, user, account].map(|it| (Holder::Qos(&qos.name), it));
        let own = self.associations.first().map(|own| (holder(own), Extent::Own));
        let shared = self.associations.iter().map(|one| (holder(one), Extent::All));
        self.qos.iter().flat_map(of_qos).chain(own).chain(shared).collect()
    }

    fn extents(&self) -> [Extent<'a>; 2] {
        let account = self.owner.account.as_deref().unwrap_or_default();
        [Extent::OfUser(&self.owner.user), Extent::OfAccount(account)]
    }

    /// The limits that are in force.
    pub(super) fn limits(&self) -> Vec<Limit<'a>> {
        let [user, account] = self.extents();
        let factor = self.qos.iter().find_map(|qos| qos.limit_factor).filter(|it| *it > 0.0);
        let mut limits = Vec::new();
        for measure in MEASURES {
            let mut add = |holder, extent, most: Option<u64>| {
                limits.extend(most.map(|most| Limit { holder, extent, measure, most }));
            };
            let mut add_from_qos = |extent, field: fn(&Qos) -> &Limits| {
                let first = self.qos.iter().find(|qos| field(qos).get(measure).is_some());
                first
                    .map(|qos| add(Holder::Qos(&qos.name), extent, field(qos).get(measure)))
                    .is_some()
            };
            let has_group = add_from_qos(Extent::All, |qos| &qos.group);
            let has_per_user = add_from_qos(user, |qos| &qos.per_user);
            let has_per_account = add_from_qos(account, |qos| &qos.per_account);
            let has_per_job = add_from_qos(Extent::EachJob, |qos| &qos.per_job);

            let scaled = |limits: &Limits| match factor.filter(|_| measure != Measure::Jobs) {
                Some(factor) => limits.get(measure).map(|most| (most as f64 * factor) as u64),
                None => limits.get(measure),
            };
            for one in self.associations.iter().filter(|_| !has_group) {
                add(holder(one), Extent::All, scaled(&one.group));
            }
            let Some(own) = self.associations.first() else { continue };
            if measure == Measure::Jobs && !has_per_user && !has_per_account {
                add(holder(own), Extent::Own, own.max_jobs);
            }
            if !has_per_job {
                add(holder(own), Extent::EachJob, scaled(&own.per_job));
            }
        }
        limits
    }

    /// The longest time limit that a job may have, and who says so.
    pub(super) fn max_wall(&self) -> Option<(Duration, Holder<'a>)> {
        let of_qos = self.qos.iter().find_map(|qos| Some((qos.max_wall?, Holder::Qos(&qos.name))));
        of_qos.or_else(|| {
            self.associations.first().and_then(|own| Some((own.max_wall?, holder(own))))
        })
    }
}

fn holder(association: &Association) -> Holder<'_> {
    Holder::Association([&association.account, &association.user, &association.partition])
}

impl fmt::Display for Holder<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Qos(name) => write!(out, "QOS {name}"),
            Self::Association([account, "", _]) => write!(out, "account {account}"),
            Self::Association(_) => write!(out, "the user's association"),
        }
    }
}

/// As `sacctmgr` would set it: `MaxJobsPerUser=2 of QOS normal`, or `GrpTRES=cpu=30 of account bio`.
impl fmt::Display for Limit<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { holder, most, .. } = self;
        let (prefix, suffix) = match self.extent {
            Extent::All => ("Grp", ""),
            Extent::OfUser(_) => ("Max", "PerUser"),
            Extent::OfAccount(_) => ("Max", "PerAccount"),
            Extent::Own => ("Max", ""),
            Extent::EachJob => ("Max", "PerJob"),
        };
        let unit = if self.measure == Measure::MemoryMib { "M" } else { "" };
        match tres_name(self.measure) {
            Some(tres) => write!(out, "{prefix}TRES{suffix}={tres}={most}{unit} of {holder}"),
            None => write!(out, "{prefix}Jobs{suffix}={most} of {holder}"),
        }
    }
}
