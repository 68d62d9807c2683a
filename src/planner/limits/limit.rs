//! What stands in the way of a launch.

use std::fmt;

use dronekeeper_api::{Name, Time};

use crate::planner::model::BreakerKey;

/// It displays as the reason that operators and the owners of jobs are given.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Limit {
    Paused(Name),
    RegistryFull,
    MaxCores,
    HourlyBudget,
    MonthlyBudget,
    /// This job could start on a new drone, and the monthly budget would not pay for that.
    LongJob(Name),
    SiteQuota(Name),
    TypeQuota(Name),
    SiteUnreadable(Name),
    SiteQueue(Name),
    Failing {
        breaker: BreakerKey,
        cause: Name,
        until: Time,
    },
    Probing(Name),
    /// The machine type has lately had no room for so many at once.
    NoRoom {
        machine_type: Name,
        count: u64,
    },
    /// New drones must be in this zone, and the machine type has no place there.
    Zone(Name),
    NoZone,
    Unpriced(Name),
    Unsized(Name),
    JoinsOpen {
        machine_type: Name,
        job: Name,
    },
    SlotTimeLimitMissing,
}

/// Whether a machine type may be launched at all, whatever is left of the quotas.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum LaunchPermit {
    Allowed,
    /// One probe may be launched: a drone, or all the drones of one job.
    ProbeOnly,
    Blocked(Limit),
}

impl fmt::Display for Limit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused(site) => write!(out, "launches at site {site} are paused"),
            Self::RegistryFull => write!(out, "the registry's disk is full"),
            Self::MaxCores => write!(out, "the pool would exceed max_cores"),
            Self::HourlyBudget => write!(out, "the hourly budget would be exceeded"),
            Self::MonthlyBudget => write!(out, "the monthly budget would be exceeded"),
            Self::LongJob(job) => write!(
                out,
                "job {job} could start on a new drone, and the monthly budget would not last for \
                 its time limit"
            ),
            Self::SiteQuota(site) => write!(out, "the quota of site {site} would be exceeded"),
            Self::TypeQuota(name) => write!(out, "the quota of {name} would be exceeded"),
            Self::SiteUnreadable(site) => write!(out, "site {site} cannot be listed"),
            Self::SiteQueue(site) => write!(out, "site {site} has max_waiting drones waiting"),
            Self::Failing { breaker, cause, until } => {
                write!(out, "{breaker} is paused until {until} ({cause})")
            }
            Self::Probing(name) => write!(out, "{name} has been failing, and a probe is under way"),
            Self::NoRoom { machine_type, count } => {
                write!(out, "{machine_type} has just had no room for {count} machines in one place")
            }
            Self::Zone(zone) => write!(out, "a wide job keeps new drones to the zone {zone}"),
            Self::NoZone => write!(out, "no one zone can take all its nodes just now"),
            Self::Unpriced(name) => {
                write!(out, "the price of {name} is not known, and money could not be counted")
            }
            Self::Unsized(name) => write!(out, "the size of {name} is not known"),
            Self::SlotTimeLimitMissing => {
                write!(out, "its node woke while no limit kept long jobs off it")
            }
            Self::JoinsOpen { machine_type, job } => write!(
                out,
                "{machine_type} is not known to join drained, so none starts while job {job} \
                 waits, which could outlast it"
            ),
        }
    }
}
