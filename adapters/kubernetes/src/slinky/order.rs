//! The order in which the operator removes pods, of releases 0.2 to 1.2.

use k8s_openapi::api::core::v1::Pod;

use crate::pod_state::{annotation, host, is_ready, phase};

pub(super) const COST: &str = "nodeset.slinky.slurm.net/pod-deletion-cost";
/// The least that the operator reads, and so also our own mark on a pod that is to go.
pub(super) const LOWEST_COST: &str = "-2147483648";

pub(super) fn is_marked(pod: &Pod) -> bool {
    annotation(pod, COST) == Some(LOWEST_COST)
}

/// The lower goes first. Beyond the cost the operator looks at deadlines, cordons and ordinals,
/// none of which we rely on.
fn rank(pod: &Pod, cost: Option<i32>) -> (bool, u8, bool, i32) {
    let phase = match phase(pod) {
        "Running" => 2,
        "Unknown" => 1,
        _ => 0,
    };
    let own_cost = annotation(pod, COST).and_then(|cost| cost.parse().ok());
    (host(pod).is_some(), phase, is_ready(pod), cost.or(own_cost).unwrap_or(0))
}

/// A pod that is to stay, and that the operator might remove before one of the `chosen`.
/// With `as_if_marked`, as it will be once these and no others have the lowest cost.
pub(super) fn in_the_way(
    pods: &[Pod],
    chosen: impl Fn(&Pod) -> bool,
    as_if_marked: bool,
) -> Option<&Pod> {
    let last = pods
        .iter()
        .filter(|pod| chosen(pod))
        .map(|pod| rank(pod, as_if_marked.then_some(i32::MIN)))
        .max()?;
    let cost = |pod: &Pod| (as_if_marked && is_marked(pod)).then_some(0);
    pods.iter().find(|pod| !chosen(pod) && rank(pod, cost(pod)) <= last)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pod_state::name;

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
    fn only_a_pod_that_is_as_sound_and_dearer_is_safe() {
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
            let found = in_the_way(&pods, |pod| name(pod) == "chosen", false);
            assert_eq!(found.is_some(), is_at_risk, "{:?}", pods[1]);
        }
    }

    #[test]
    fn a_cost_that_is_not_set_yet_counts_only_in_the_forecast() {
        let pods = [pod("chosen", "Running", true, ""), pod("other", "Running", true, "")];
        let is_safe =
            |as_if_marked| in_the_way(&pods, |pod| name(pod) == "chosen", as_if_marked).is_none();
        assert!(is_safe(true) && !is_safe(false));
    }
}
