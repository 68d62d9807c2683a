//! What Slurm's reason for a pending job says about its use for more nodes.

use dronekeeper_api::Blocked;

/// What stops a job with this reason, or `None` if more nodes could start it. An unknown reason
/// counts as a limit, as most of Slurm's reasons are limits.
pub(super) fn blocked_by(reason: &str, knows_throttle: bool) -> Option<Blocked> {
    match reason {
        _ if is_lack_of_nodes(reason) => None,
        "" | "Priority" | "PartitionConfig" | "PartitionNodeLimit" | "BadConstraints"
        | "SchedDefer" => None,
        // Since 26.05, a topology plug-in has its own words for too few nodes.
        _ if reason.contains("topology") || reason.starts_with("Weight-based") => None,
        // Slurm also says this of a job that has asked for no reservation, after trying it in a
        // magnetic one. The job's own field decides instead.
        "Reservation" => None,
        // These two can be out of date. The eligible time, and the count of the array's started
        // tasks, decide instead.
        "BeginTime" => None,
        "JobArrayTaskLimit" => (!knows_throttle).then_some(Blocked::ArrayThrottle),
        "JobHeldUser" | "JobHeldAdmin" => Some(Blocked::Held),
        "Dependency" | "DependencyNeverSatisfied" => Some(Blocked::Dependency),
        "PartitionDown" | "PartitionInactive" => Some(Blocked::PartitionDown),
        _ => Some(Blocked::Limit(reason.into())),
    }
}

/// Whether Slurm knows nodes that would do for the job, and finds them busy or out of service.
pub(crate) fn is_lack_of_nodes(reason: &str) -> bool {
    matches!(reason, "Resources" | "NodeDown")
        || ["ReqNodeNotAvail", "Nodes required"].iter().any(|it| reason.starts_with(it))
}

/// Whether the reason comes from a rule of one partition. A job in several partitions shows the
/// reason of whichever the scheduler tried last, and may well run in another.
pub(super) fn is_of_one_partition(reason: &str) -> bool {
    reason.starts_with("Partition")
        || matches!(reason, "MaxMemPerLimit" | "AccountNotAllowed" | "QOSNotAllowed")
        || reason.contains(" use this partition")
}

/// Whether the reason is a limit of a QOS or an association. Either can differ from one partition to
/// the next, as a partition's own QOS adds limits and overrides others.
pub(super) fn is_accounting_limit(reason: &str) -> bool {
    ["QOSGrp", "QOSMax", "QOSMin", "AssocGrp", "AssocMax"].iter().any(|it| reason.starts_with(it))
        || reason.starts_with("Max") && reason.ends_with("PerAccount")
}

/// Whether such a limit is on what the running jobs hold, or on one job's size. Only those can be
/// worked out for each partition; for those on past use, say, Slurm's reason is all there is.
pub(super) fn is_counted_limit(reason: &str) -> bool {
    let has_any = |words: &[&str]| words.iter().any(|it| reason.contains(it));
    has_any(&["Jobs", "Cpu", "CPU", "Mem", "Node", "GRES", "WallDuration"])
        && !has_any(&["Minutes", "QOSMin", "Submit"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spent_allocation_is_no_limit_that_can_be_counted() {
        for counted in [
            "QOSMaxJobsPerUserLimit",
            "QOSGrpCpuLimit",
            "QOSMaxGRESPerUser",
            "QOSMaxWallDurationPerJobLimit",
        ] {
            assert!(is_accounting_limit(counted) && is_counted_limit(counted), "{counted}");
        }
        for other in
            ["AssocGrpBillingMinutes", "AssocGrpCPUMinutesLimit", "QOSMinGRES", "QOSGrpWallLimit"]
        {
            assert!(is_accounting_limit(other) && !is_counted_limit(other), "{other}");
        }
    }
}
