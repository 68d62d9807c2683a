//! The log of what was decided and why: a line for each batch, never for each drone.

use std::collections::BTreeMap;

use dronekeeper_api::Name;

use crate::planner::{Alarm, Report, Transition, examples};

pub(crate) fn drones(count: usize) -> String {
    format!("{count} drone{}", if count == 1 { "" } else { "s" })
}

pub(super) fn transitions(transitions: &[Transition]) {
    let mut batches: BTreeMap<_, (usize, Vec<Name>)> = BTreeMap::new();
    for (place, step) in transitions.iter().enumerate() {
        let key = (&step.site, &step.machine_type, step.to, &step.reason);
        batches.entry(key).or_insert((place, Vec::new())).1.push(step.drone.as_name().clone());
    }
    let mut batches: Vec<_> = batches.into_values().collect();
    batches.sort();
    for (first, ids) in batches {
        let step = &transitions[first];
        let kind = step.machine_type.as_deref().unwrap_or("?");
        let (count, state, reason) = (drones(ids.len()), step.state_name(), &step.reason);
        let line =
            format!("{count} of {}/{kind} {state}: {reason} ({})", step.site, examples(&ids));
        if reason.is_trouble() { tracing::warn!("{line}") } else { tracing::info!("{line}") }
    }
}

/// An alarm is logged when it is raised and when it clears.
pub(super) fn alarms(before: &Report, now: &Report) {
    let is_in = |report: &Report, alarm: &Alarm| {
        report
            .alarms
            .iter()
            .any(|other| (&other.kind, &other.subject) == (&alarm.kind, &alarm.subject))
    };
    for alarm in now.alarms.iter().filter(|alarm| !is_in(before, alarm)) {
        match alarm.kind.as_str() {
            "frozen" => tracing::error!("{}", alarm.message),
            _ => tracing::warn!("{}", alarm.message),
        }
    }
    for alarm in before.alarms.iter().filter(|alarm| !is_in(now, alarm)) {
        tracing::info!("no longer so: {}", alarm.message);
    }
}
