//! Why a job waits.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{Blocked, Name, Reservation, Time, duration};

use super::Readiness;
use crate::planner::limits::Limit;
use crate::planner::model::{MachineTypeId, Objection, Policy};

const WORTH_WAITING: &str = "waiting for own or free nodes costs less than renting for it";

/// The variants' names, in snake case, are the codes that scripts see.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Verdict {
    /// The job fits on nodes that are there, and it is the scheduler's turn.
    FreeCapacity,
    DronesComing,
    Launching,
    Limited(Arc<Obstacles>),
    /// Each machine type that fits has been tried, and such a job did not start there.
    BackedOff(Arc<Obstacles>),
    /// The gate keeps the job off all drones.
    NotAdmitted(Arc<Obstacles>),
    /// Renting for the job would cost more than its waiting does.
    WorthWaiting,
    NoFit(Misfit),
    // The rest are the reasons for which admission keeps a job out of packing.
    TooYoung,
    /// The batch system expects to start the job on own nodes before a drone would be of use.
    StartsSoon,
    Blocked(Blocked),
}

/// What keeps a job from getting a drone of a machine type that fits it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Obstacle {
    Limit(Limit),
    /// This reservation would take the drone in, before the job could end.
    Reserved {
        name: Name,
        start: Time,
        end: Time,
    },
    /// The job has reached this limit of the batch system's, in the drones' partition.
    Allowance(Name),
    /// Such a job did not start on idle drones of the type, which is not tried again until then.
    BackedOff(Time),
    /// Jobs did not start on idle drones, and another is trying the type now.
    Probing,
    /// The type's drones may not join the job's partition, and another job is finding out.
    UntriedPartition,
    /// The gate does not admit the job, for this reason.
    NotAdmitted(Objection),
    /// Renting for the job would cost more than its waiting does.
    WorthWaiting,
    /// The job's account can pay for it only on a cheaper machine type.
    TooDear,
}

/// An obstacle, and where it stands.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SiteObstacle {
    pub(crate) site: Name,
    pub(crate) machine_type: Name,
    pub(crate) obstacle: Obstacle,
}

/// All that stops a job at each machine type that fits it, beginning with the best type.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Obstacles(Vec<SiteObstacle>);

impl Obstacle {
    /// Jobs have not started on the type's drones.
    pub(crate) fn is_a_lesson(&self) -> bool {
        matches!(self, Self::BackedOff(_) | Self::Probing)
    }

    pub(super) fn awaits_a_probe(&self) -> bool {
        matches!(self, Self::Probing | Self::UntriedPartition)
    }

    pub(super) fn reserved(Reservation { name, start, end, .. }: &Reservation) -> Self {
        Self::Reserved { name: name.clone(), start: *start, end: *end }
    }
}

impl Obstacles {
    /// `None` if there are none.
    pub(super) fn new(
        obstacles: impl Iterator<Item = (MachineTypeId, Obstacle)>,
        policy: &Policy,
    ) -> Option<Self> {
        let locate = |(id, obstacle): (MachineTypeId, _)| SiteObstacle {
            site: policy.site_of(id).name.clone(),
            machine_type: policy[id].name.clone(),
            obstacle,
        };
        Some(Self(obstacles.map(locate).collect())).filter(|all| !all.0.is_empty())
    }
}

/// What the machine type that comes closest lacks, from the furthest off to the closest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Misfit {
    Partition,
    Features,
    Gpus,
    Generic,
    Layout,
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
            Readiness::OwnNode | Readiness::BusyDrone | Readiness::IdleDrone => Self::FreeCapacity,
            Readiness::Coming => Self::DronesComing,
            Readiness::New => Self::Launching,
        }
    }

    pub(super) fn stopped_by(obstacles: Obstacles) -> Self {
        let is_back_off = |it: &SiteObstacle| it.obstacle.is_a_lesson();
        let is_gate = |it: &SiteObstacle| matches!(it.obstacle, Obstacle::NotAdmitted(_));
        match () {
            () if obstacles.0.iter().all(is_back_off) => Self::BackedOff(obstacles.into()),
            () if obstacles.0.iter().all(|it| it.obstacle == Obstacle::WorthWaiting) => {
                Self::WorthWaiting
            }
            () if obstacles.0.iter().all(is_gate) => Self::NotAdmitted(obstacles.into()),
            () => Self::Limited(obstacles.into()),
        }
    }

    pub(crate) fn obstacles(&self) -> &[SiteObstacle] {
        match self {
            Self::Limited(obstacles)
            | Self::BackedOff(obstacles)
            | Self::NotAdmitted(obstacles) => &obstacles.0,
            _ => &[],
        }
    }

    /// The best machine type has failed, and will be tried again.
    pub(super) fn awaits_a_retry(&self) -> bool {
        let first = self.obstacles().first().map(|it| &it.obstacle);
        matches!(first, Some(Obstacle::Limit(Limit::Failing { .. } | Limit::Probing(_))))
    }

    /// More drones would start the job, whether or not they can be had.
    pub(crate) fn wants_drones(&self) -> bool {
        matches!(self, Self::Launching | Self::DronesComing)
            || self.obstacles().iter().any(|it| matches!(it.obstacle, Obstacle::Limit(_)))
    }

    /// The job has no place, and will not get one just by waiting.
    pub(crate) fn is_lasting(&self) -> bool {
        match self {
            Self::FreeCapacity | Self::DronesComing | Self::Launching => false,
            Self::TooYoung | Self::StartsSoon | Self::WorthWaiting => false,
            Self::NoFit(_) | Self::Blocked(_) => true,
            Self::Limited(_) | Self::BackedOff(_) | Self::NotAdmitted(_) => true,
        }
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
            Self::Limited(obstacles)
            | Self::BackedOff(obstacles)
            | Self::NotAdmitted(obstacles) => obstacles.fmt(out),
            Self::NoFit(misfit) => write!(out, "fits no machine type: {misfit}"),
            Self::TooYoung => write!(out, "has not waited for min_pending_age yet"),
            Self::StartsSoon => {
                write!(out, "is expected to start on own nodes within wait_if_starts_within")
            }
            Self::WorthWaiting => out.write_str(WORTH_WAITING),
            Self::Blocked(blocked) => blocked.fmt(out),
        }
    }
}

impl fmt::Display for SiteObstacle {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { site, machine_type, obstacle } = self;
        match obstacle {
            Obstacle::Limit(limit) => limit.fmt(out),
            Obstacle::Reserved { name, start, end } => {
                write!(out, "reservation {name} holds every new node from {start} until {end}")
            }
            Obstacle::Allowance(limit) => {
                write!(out, "stopped in the drones' partition by {limit}")
            }
            Obstacle::BackedOff(until) => write!(
                out,
                "did not start on idle drones of {site}/{machine_type}, so it is backed off until \
                 {until}"
            ),
            Obstacle::Probing => write!(
                out,
                "jobs did not start on idle drones, so they try {site}/{machine_type} one at a time"
            ),
            Obstacle::NotAdmitted(why) => {
                write!(out, "not admitted to the drones: {}", why.words())
            }
            Obstacle::WorthWaiting => out.write_str(WORTH_WAITING),
            Obstacle::TooDear => {
                write!(out, "its account cannot pay for it on {site}/{machine_type}")
            }
            Obstacle::UntriedPartition => write!(
                out,
                "no drone of {site}/{machine_type} has been seen in its partition, so jobs try one \
                 at a time"
            ),
        }
    }
}

/// An obstacle that several machine types share, such as the budget, is named once.
impl fmt::Display for Obstacles {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut named = Vec::new();
        for words in self.0.iter().map(SiteObstacle::to_string) {
            if !named.contains(&words) {
                named.push(words);
            }
        }
        out.write_str(&named.join("; "))
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Partition => "none serves its partition",
            Self::Features => "none has its features",
            Self::Gpus => "none has its GPUs",
            Self::Generic => "none has its generic resources or temporary disk",
            Self::Layout => "none has its sockets, cores and threads",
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
