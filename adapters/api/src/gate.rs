//! The gate: only the jobs that the manager has admitted may run on drones.

use crate::Name;

/// Where a waiting job stands with the gate. It is the default if there is no gate.
///
/// Whether or not a job is admitted, its shape says what it would ask of a drone. So the shape has
/// the drones' partition, unless that partition's own rules would turn the job away.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct GateStatus {
    /// The batch system would start the job on a drone.
    pub is_admitted: bool,
    /// The job's owner wants it to stay off drones.
    pub has_opted_out: bool,
    /// The job has no other partition than the drones', so that cannot be taken from it. Its shape does not
    /// tell, as that lacks the partitions which are down or closed to the job.
    pub has_no_other_partition: bool,
}

/// Admits waiting jobs to the drones, or takes that back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GateEdit {
    /// A job's id, or an array's.
    pub job: Name,
    /// The job's user. HTCondor's schedds each number their own jobs, so an id alone can mean several.
    pub user: Name,
    /// How many of an array's tasks to change. The first are admitted, and the last are taken back.
    pub count: u64,
    /// What [`GateStatus::is_admitted`] is to become.
    pub is_admitted: bool,
}
