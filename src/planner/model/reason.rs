//! Why a drone changed its state.

use std::fmt;

use dronekeeper_api::{Name, printable};
use serde::{Deserialize, Serialize};

/// The variants' names are stored. Those with a [`Name`] carry outside text, or who gave an order.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reason {
    // On the way into service.
    JobsWait,
    HighAllocation,
    MinCores,
    Warm,
    Replacement,
    Woken,
    Probe,
    Adopted,
    Inherited,
    Launched,
    Found,
    FoundAfterRefusal,
    Running,
    Joined,
    NeededAgain,
    Resumed,
    StillDrained,
    Closed,

    // On the way out.
    Idle,
    Unused,
    Dearer,
    LowUtilisation,
    AboveLimit,
    OverBudget,
    Unpriced,
    OtherZone,
    Lifetime,
    Notice,
    Outdated,
    Ordered(Name),
    Forced(Name),
    Suspended,
    ResumeTimedOut,
    JobIncomplete,
    NoSlot,
    DrainedByOther(Name),
    Unusable(Name),
    NeverListed,
    NeverStarted,
    NeverJoined,
    NeverBooted,
    NeverSeen,
    EndNotReserved,
    Ambiguous,
    StuckCompleting,
    Abandoned(Name),
    Lost,
    Twins,
    MachineFailed(Name),
    MachineGone(Name),
    Refused(Name),
}

/// How the planner treats a reason.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Category {
    /// The pool is doing its work.
    Routine,
    /// The drone is sound, and only not needed just now.
    LackOfDemand,
    /// An operator should know, but the machine is not at fault.
    Unusual,
    /// The machine or its node did not work.
    Failure,
}

impl Reason {
    /// Whether a drone that drains for this reason may go back into service if work turns up.
    pub(crate) fn may_undrain(&self) -> bool {
        self.describe().0 == Category::LackOfDemand
    }

    /// Whether something went wrong. The change of state is then logged as a warning, and a slot
    /// that the drone leaves stays down for a while.
    pub(crate) fn warns(&self) -> bool {
        matches!(self.describe().0, Category::Unusual | Category::Failure)
    }

    /// Whether a new drone that leaves for this reason counts against its machine type's breaker.
    pub(crate) fn blames_machine_type(&self) -> bool {
        self.describe().0 == Category::Failure
    }

    /// The reason without any outside text, and so fit to be sent to the batch system.
    pub(crate) fn label(&self) -> &'static str {
        self.describe().1
    }

    /// There is no catch-all arm, so that a new reason does not compile until it has a category.
    fn describe(&self) -> (Category, &'static str) {
        use Category::{Failure, LackOfDemand, Routine, Unusual};

        match self {
            Self::JobsWait => (Routine, "jobs are waiting"),
            Self::HighAllocation => (Routine, "demand is above supply"),
            Self::MinCores => (Routine, "the pool is below min_cores"),
            Self::Warm => (Routine, "to be kept warm"),
            Self::Replacement => (Routine, "it replaces a drone that is about to be taken"),
            Self::Woken => (Routine, "Slurm resumes its node"),
            Self::Probe => (Routine, "to see whether its changed machine type works"),
            Self::Adopted => (Unusual, "adopted: it bears our mark but was not in the registry"),
            Self::Inherited => (Routine, "taken over from TARDIS"),
            Self::Launched => (Routine, "the site accepted the launch"),
            Self::Found => (Routine, "found after a launch with an unknown outcome"),
            Self::FoundAfterRefusal => (Unusual, "found although its launch was refused"),
            Self::Running => (Routine, "the machine runs"),
            Self::Joined => (Routine, "the node takes jobs"),
            Self::NeededAgain => (Routine, "needed again"),
            Self::Resumed => (Routine, "resumed by someone else"),
            Self::StillDrained => (Routine, "the node still has an earlier drain of ours"),
            Self::Closed => (Routine, "closed for now, so that no job spans two zones"),
            Self::Idle => (LackOfDemand, "idle for idle_timeout"),
            Self::Unused => (Routine, "the jobs that it was kept for did not start on it"),
            Self::Dearer => (Routine, "cheaper drones can keep min_cores"),
            Self::LowUtilisation => (LackOfDemand, "supply is above demand"),
            Self::AboveLimit => (Routine, "the pool is above a quota or max_cores"),
            Self::OverBudget => (Routine, "the monthly budget pays for no further job"),
            Self::Unpriced => (Routine, "its price is not known, so the budget cannot count it"),
            Self::OtherZone => (LackOfDemand, "a wide job must not spread to its zone"),
            Self::Notice => (Routine, "its site has given notice"),
            Self::Lifetime => (Routine, "its lifetime is over"),
            Self::Outdated => (Routine, "its machine type has changed"),
            Self::Ordered(_) => (Routine, "drained by order"),
            Self::Forced(_) => (Unusual, "ended by force, by order"),
            Self::Suspended => (Routine, "Slurm has suspended its node"),
            Self::ResumeTimedOut => (Failure, "it did not join within Slurm's ResumeTimeout"),
            Self::JobIncomplete => (Routine, "its job's other nodes cannot be had"),
            Self::NoSlot => (Routine, "it is not one of the nodes that Slurm powers"),
            Self::DrainedByOther(_) => (Failure, "drained by someone else"),
            Self::Unusable(_) => (Failure, "the node was out of service for timeouts.held"),
            Self::NeverListed => (Failure, "the site did not list it within timeouts.join"),
            Self::NeverStarted => (Failure, "withdrawn from the site's queue"),
            Self::NeverJoined => (Failure, "it did not join within timeouts.join"),
            Self::NeverBooted => {
                (Failure, "it was still booting after boot_time and timeouts.join")
            }
            Self::NeverSeen => (Failure, "it was no node for timeouts.join and timeouts.held"),
            Self::EndNotReserved => {
                (Failure, "the batch system could not be told when its machine ends")
            }
            Self::Ambiguous => {
                (Failure, "its node was in doubt, and had no job, for timeouts.held")
            }
            Self::StuckCompleting => (Failure, "the node was completing one job for timeouts.held"),
            Self::Abandoned(_) => (Unusual, "forgotten without its site, by order"),
            Self::Lost => (Failure, "the node was dead or absent for timeouts.lost"),
            Self::Twins => (Failure, "it was launched more than once"),
            Self::MachineFailed(_) => (Failure, "the machine failed"),
            Self::MachineGone(_) => (Failure, "the machine is gone"),
            Self::Refused(_) => (Unusual, "not launched"),
        }
    }
}

/// A reason that carries text needs an arm here, or the text is not shown.
impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DrainedByOther(words)
            | Self::Unusable(words)
            | Self::MachineFailed(words)
            | Self::MachineGone(words)
            | Self::Refused(words) => write!(out, "{}: {}", self.label(), printable(words)),
            Self::Ordered(by) | Self::Forced(by) | Self::Abandoned(by) => {
                write!(out, "{} of {}", self.label(), printable(by))
            }
            _ => out.write_str(self.label()),
        }
    }
}
