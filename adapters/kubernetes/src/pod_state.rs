//! What a pod's status says of it as a machine.

use std::time::Duration;

use dronekeeper_api::{DroneId, Machine, MachineState, Name, Time, excerpt};
use k8s_openapi::api::core::v1::{Pod, PodCondition};

/// How long a pod that is gone is still listed, as ended. This outlasts any retry of a call for it.
pub(crate) const ENDED_STAY_LISTED: Duration = Duration::from_mins(20);

/// The reasons for a container to wait that more time is unlikely to mend.
const HOPELESS: [&str; 7] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
    "CrashLoopBackOff",
];

pub(crate) fn name(pod: &Pod) -> &str {
    pod.metadata.name.as_deref().unwrap_or_default()
}

pub(crate) fn uid(pod: &Pod) -> &str {
    pod.metadata.uid.as_deref().unwrap_or_default()
}

pub(crate) fn annotation<'a>(pod: &'a Pod, key: &str) -> Option<&'a str> {
    pod.metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

pub(crate) fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending")
}

/// The Kubernetes node on which the pod has been scheduled, if any.
pub(crate) fn host(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref().filter(|name| !name.is_empty())
}

pub(crate) fn is_terminating(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some()
}

pub(crate) fn is_ready(pod: &Pod) -> bool {
    condition(pod, "Ready").is_some_and(|ready| ready.status == "True")
}

/// The scheduler has looked for a host, and found none.
pub(crate) fn is_unschedulable(pod: &Pod) -> bool {
    condition(pod, "PodScheduled").is_some_and(|scheduled| scheduled.status == "False")
}

pub(crate) fn created(pod: &Pod) -> Time {
    Time::from_millis(
        pod.metadata.creation_timestamp.as_ref().map_or(0, |time| time.0.as_millisecond()),
    )
}

fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)
}

fn words(reason: Option<&String>, message: Option<&String>) -> Option<Name> {
    let parts: Vec<&str> = reason.into_iter().chain(message).map(String::as_str).collect();
    (!parts.is_empty()).then(|| excerpt(&parts.join(": ")).into())
}

pub(crate) fn machine(drone: DroneId, pod: &Pod) -> Machine {
    let status = pod.status.as_ref();
    let of_condition =
        |kind| condition(pod, kind).and_then(|is| words(is.reason.as_ref(), is.message.as_ref()));
    let containers = status
        .into_iter()
        .flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
    let states = containers.flatten().flatten().filter_map(|container| container.state.as_ref());
    let stuck = (states.clone().filter_map(|state| state.waiting.as_ref()))
        .find(|waiting| waiting.reason.as_deref().is_some_and(|reason| HOPELESS.contains(&reason)));
    let exit = || {
        let ended = states.clone().find_map(|state| state.terminated.as_ref())?;
        words(ended.reason.as_ref(), Some(&format!("exit code {}", ended.exit_code)))
    };

    let (state, note) = match (phase(pod), stuck) {
        ("Succeeded" | "Failed", _) => {
            let cause =
                status.and_then(|status| words(status.reason.as_ref(), status.message.as_ref()));
            (
                MachineState::Stopped,
                cause.or_else(|| of_condition("DisruptionTarget")).or_else(exit),
            )
        }
        // A pod that is being deleted may run its jobs until its grace period is over, so it does
        // not count as stopped yet.
        _ if is_terminating(pod) => (
            MachineState::Error,
            of_condition("DisruptionTarget").or(Some("the pod is being deleted".into())),
        ),
        ("Pending", _) if host(pod).is_none() => {
            (MachineState::Queued, of_condition("PodScheduled"))
        }
        ("Pending", Some(stuck)) => {
            (MachineState::Error, words(stuck.reason.as_ref(), stuck.message.as_ref()))
        }
        ("Pending", None) => (MachineState::Booting, None),
        // The pod runs. Whether it can take jobs is shown by its node in the batch system.
        _ => (MachineState::Running, None),
    };
    Machine {
        remote_id: Some(uid(pod).into()),
        note,
        notice: notice(pod),
        ..Machine::new(drone, state)
    }
}

/// A pod's deletion time is the end of its grace period. A kubelet that evicts a pod for lack of
/// resources does not delete it, and gives no grace that could be relied on.
fn notice(pod: &Pod) -> Option<Time> {
    let deleted = pod.metadata.deletion_timestamp.as_ref();
    let is_evicted = phase(pod) == "Failed"
        && condition(pod, "DisruptionTarget").is_some_and(|it| it.status == "True");
    let deleted = deleted.map(|time| Time::from_millis(time.0.as_millisecond()));
    deleted.or_else(|| is_evicted.then(Time::now)).filter(|_| host(pod).is_some())
}

pub(crate) fn ended(drone: DroneId, uid: Option<Name>) -> Machine {
    Machine {
        remote_id: uid,
        note: Some("the pod is gone".into()),
        ..Machine::new(drone, MachineState::Ended)
    }
}
