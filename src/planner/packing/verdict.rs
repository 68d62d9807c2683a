//! Why a job waits.

use std::fmt;
use std::time::Duration;

use dronekeeper_api::{Blocked, Time, duration};

use super::Readiness;
use crate::planner::limits::Limit;

/// The variants' names, in snake case, are the codes that scripts see.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Verdict {
    /// The job fits on nodes that are there, and it is the scheduler's turn.
    FreeCapacity,
    DronesComing,
    Launching,
    Limited(Limit),
    NoFit(Misfit),
    // The rest are the reasons for which admission keeps a job out of packing.
    TooYoung,
    BackedOff(Time),
    Blocked(Blocked),
}

/// What the machine type that comes closest lacks, from the furthest off to the closest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Misfit {
    Partition,
    Features,
    Gpus,
    Memory,
    Cores,
    Lifetime,
    /// The job has no time limit, and this is the longest one that would fit.
    NoTimeLimit(Duration),
}

impl Verdict {
    /// The verdict on a job that was placed, given the readiness of its least ready host.
    pub(super) fn placed(readiness: Readiness) -> Self {
        match readiness {
            Readiness::Ready | Readiness::IdleDrone => Self::FreeCapacity,
            Readiness::Coming => Self::DronesComing,
            Readiness::New => Self::Launching,
        }
    }

    /// More drones would start the job, whether or not they can be had.
    pub(crate) fn wants_drones(&self) -> bool {
        matches!(self, Self::Launching | Self::DronesComing | Self::Limited(_))
    }

    /// A word for scripts.
    pub(crate) fn code(&self) -> &'static str {
        self.into()
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FreeCapacity => write!(out, "fits on free nodes; waits for the scheduler"),
            Self::DronesComing => write!(out, "waits for drones that are on their way"),
            Self::Launching => write!(out, "waits for the drones to be launched now"),
            Self::Limited(limit) => limit.fmt(out),
            Self::NoFit(misfit) => write!(out, "fits no machine type: {misfit}"),
            Self::TooYoung => write!(out, "has not waited for min_pending_age yet"),
            Self::BackedOff(until) => {
                write!(out, "did not start on idle drones, so it is backed off until {until}")
            }
            Self::Blocked(blocked) => blocked.fmt(out),
        }
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Partition => "none serves its partition",
            Self::Features => "none has its features",
            Self::Gpus => "none has its GPUs",
            Self::Memory => "too much memory",
            Self::Cores => "too many cores",
            Self::Lifetime => "its time limit exceeds their lifetime",
            Self::NoTimeLimit(longest) => {
                return write!(
                    out,
                    "it needs a time limit of at most {}, as their walltime would end it; give it \
                     one, give its partition a DefaultTime, or set demand.restartable_jobs",
                    duration::display(*longest)
                );
            }
        })
    }
}
