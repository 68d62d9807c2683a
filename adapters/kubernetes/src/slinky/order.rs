//! Predicts which pods the operator removes first when the count is lowered, for Slinky 0.2 to 1.2.
//!
//! The operator takes the pods without a host first, then those that do not run, then those that are
//! not ready. Only among pods that are alike in these does the deletion cost decide. So a low cost is
//! not enough to have a pod removed: a busy pod that is not ready would go before it.

use std::time::Duration;

use dronekeeper_api::Time;
use k8s_openapi::api::core::v1::Pod;

use crate::pod_state::{
    annotation, created, host, is_ready, is_terminating, is_unschedulable, phase,
};

pub(super) const COST: &str = "nodeset.slinky.slurm.net/pod-deletion-cost";
/// The lowest cost that the operator reads. It is for chosen pods that are already terminating.
///
/// The operator counts a terminating pod until it is gone, and so goes on looking for a pod to
/// remove. It must keep finding the terminating pod. At equal costs it would take the pod with the
/// higher ordinal, which may be one that we have only just marked. It would then replace that pod,
/// as the count still covers it.
const LEAVING_COST: i32 = i32::MIN;
/// For the pods that are to go next.
const CHOSEN_COST: i32 = LEAVING_COST + 1;

/// For this long, a new pod is expected to become ready at any moment. Without such a limit, two pods
/// that never become ready would each block the other's removal for ever.
const STARTING_FOR: Duration = Duration::from_mins(1);

pub(super) fn cost(pod: &Pod) -> Option<i32> {
    annotation(pod, COST)?.parse().ok()
}

/// Whether we have chosen the pod for removal. Our two costs are the only record of that.
pub(super) fn is_marked(pod: &Pod) -> bool {
    matches!(cost(pod), Some(LEAVING_COST | CHOSEN_COST))
}

/// The cost that a pod should have. A pod that is to stay loses a cost of ours, and keeps any other.
pub(super) fn due_cost(pod: &Pod, is_chosen: bool) -> Option<i32> {
    match is_chosen {
        true if is_terminating(pod) => Some(LEAVING_COST),
        true => Some(CHOSEN_COST),
        false => cost(pod).filter(|_| !is_marked(pod)),
    }
}

/// Whether a pod has a host, its phase, whether it is ready, and its cost.
type Rank = (bool, u8, bool, i32);
const RUNNING: u8 = 2;

/// The pod with the lower rank is removed first. The operator breaks a tie by deadlines, cordons and
/// ordinals. We rely on none of those, and take a tie to mean that either pod could go.
fn rank(pod: &Pod, cost: Option<i32>) -> Rank {
    let phase = match phase(pod) {
        "Running" => RUNNING,
        "Unknown" => 1,
        _ => 0,
    };
    (host(pod).is_some(), phase, is_ready(pod), cost.unwrap_or(0))
}

/// The highest rank that a pod may have reached by the time that the operator acts. The rank of a
/// starting pod rises as it gets a host, runs and becomes ready, and another pod may then go first.
fn latest_rank(pod: &Pod, cost: Option<i32>) -> Rank {
    let is_starting = Time::now().since(created(pod)) < STARTING_FOR
        && matches!(phase(pod), "Pending" | "Running")
        && !is_terminating(pod)
        && !is_unschedulable(pod);
    if is_starting { (true, RUNNING, true, cost.unwrap_or(0)) } else { rank(pod, cost) }
}

/// The `chosen` pods that the operator might spare, and the pod that it would remove instead; or
/// `None` if all chosen pods certainly go first. With `as_if_marked`, the prediction is for the time
/// when every pod has its [`due_cost`].
pub(super) fn obstructed(
    pods: &[Pod],
    chosen: impl Fn(&Pod) -> bool,
    as_if_marked: bool,
) -> Option<(Vec<&Pod>, &Pod)> {
    let cost_of = |pod: &Pod| if as_if_marked { due_cost(pod, chosen(pod)) } else { cost(pod) };
    let staying = pods.iter().filter(|pod| !chosen(pod)).map(|pod| (rank(pod, cost_of(pod)), pod));
    let (lowest, first) = staying.min_by_key(|&(rank, _)| rank)?;
    let behind: Vec<_> =
        pods.iter().filter(|pod| chosen(pod) && latest_rank(pod, cost_of(pod)) >= lowest).collect();
    (!behind.is_empty()).then_some((behind, first))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pod_state::name;

    const LOWEST_COST: &str = "-2147483648";

    fn pod(name: &str, phase: &str, is_ready: bool, cost: &str) -> Pod {
        let conditions =
            [json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }})];
        let node = if phase == "Unscheduled" { "" } else { "k1" };
        let pod = json!({
            "metadata": {"name": name, "annotations": {COST: cost}},
            "spec": {"containers": [], "nodeName": node},
            "status": {"phase": phase.replace("Unscheduled", "Pending"), "conditions": conditions},
        });
        serde_json::from_value(pod).unwrap()
    }

    #[test]
    fn only_a_pod_that_is_as_healthy_and_costs_more_is_safe() {
        let cases = [
            (pod("other", "Running", true, ""), false),
            (pod("other", "Running", true, "-5"), false),
            (pod("other", "Running", true, LOWEST_COST), true),
            (pod("other", "Running", false, "100"), true),
            (pod("other", "Unknown", true, ""), true),
            (pod("other", "Pending", false, ""), true),
            (pod("other", "Unscheduled", false, ""), true),
            (pod("other", "Failed", false, ""), true),
        ];
        for (other, is_at_risk) in cases {
            let pods = [pod("chosen", "Running", true, LOWEST_COST), other];
            let found = obstructed(&pods, |pod| name(pod) == "chosen", false);
            assert_eq!(found.is_some(), is_at_risk, "{:?}", pods[1]);
        }
    }

    #[test]
    fn a_cost_that_is_not_set_yet_counts_only_in_the_forecast() {
        let pods = [pod("chosen", "Running", true, ""), pod("other", "Running", true, "")];
        let is_safe =
            |as_if_marked| obstructed(&pods, |pod| name(pod) == "chosen", as_if_marked).is_none();
        assert!(is_safe(true) && !is_safe(false));
    }
}
