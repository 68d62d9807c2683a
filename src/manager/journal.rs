//! Words the log lines that say what was decided and why. Drones that move alike share one line, so
//! that a large pool does not flood the log.

use std::collections::BTreeMap;

use dronekeeper_api::{Name, Time, printable};

use crate::planner::{Order, Report, Transition, examples};
use crate::telemetry::Decision;

pub(crate) enum Line {
    Info(String),
    Warning(String),
    Error(String),
}

impl Line {
    pub(super) fn log(&self) {
        match self {
            Self::Info(line) => tracing::info!("{line}"),
            Self::Warning(line) => tracing::warn!("{line}"),
            Self::Error(line) => tracing::error!("{line}"),
        }
    }

    pub(super) fn decided(&self, at: Time) -> Decision {
        let (level, message) = match self {
            Self::Info(line) => ("info", line),
            Self::Warning(line) => ("warning", line),
            Self::Error(line) => ("error", line),
        };
        Decision { at, level: level.to_owned(), message: message.clone() }
    }
}

pub(super) fn order(order: &Order, giver: &str) -> Line {
    Line::Info(printable(&format!("order of {giver}: {order}")))
}

pub(crate) fn drones(count: usize) -> String {
    format!("{count} drone{}", if count == 1 { "" } else { "s" })
}

/// One line for each group of drones with the same site, machine type, new state and reason.
pub(crate) fn transitions(transitions: &[Transition]) -> impl Iterator<Item = Line> {
    let mut batches: BTreeMap<_, (usize, Vec<Name>)> = BTreeMap::new();
    for (place, step) in transitions.iter().enumerate() {
        let key = (&step.site, &step.machine_type, step.to, &step.reason);
        batches.entry(key).or_insert((place, Vec::new())).1.push(step.drone.as_name().clone());
    }
    let mut batches: Vec<_> = batches.into_values().collect();
    batches.sort();
    batches.into_iter().map(|(first, ids)| {
        let step = &transitions[first];
        let machine_type = step.machine_type.as_deref().unwrap_or("?");
        let (count, state, reason) = (drones(ids.len()), step.state_name(), &step.reason);
        let line = format!(
            "{count} of {}/{machine_type} {state}: {reason} ({})",
            step.site,
            examples(&ids)
        );
        if reason.warns() { Line::Warning(line) } else { Line::Info(line) }
    })
}

/// An alarm is logged when it is raised and when it clears.
pub(crate) fn alarms(before: &Report, now: &Report) -> impl Iterator<Item = Line> {
    let raised = now.alarms.iter().filter(move |alarm| !alarm.is_among(&before.alarms));
    let raised = raised.map(|alarm| match alarm.kind.is_severe() {
        true => Line::Error(alarm.message.clone()),
        false => Line::Warning(alarm.message.clone()),
    });
    let cleared = before.alarms.iter().filter(move |alarm| !alarm.is_among(&now.alarms));
    raised.chain(cleared.map(|alarm| Line::Info(format!("no longer so: {}", alarm.message))))
}
