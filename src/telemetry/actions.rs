//! Counts and times the actions.

use std::time::Duration;

use dronekeeper_api::{Outcome, RefusalKind};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::metrics::{Labels, labels};
use crate::planner::Event;

const SECONDS: [f64; 9] = [0.01, 0.05, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 180.0];

#[derive(Clone)]
pub(crate) struct ActionMetrics {
    outcomes: Family<Labels, Counter>,
    durations: Family<Labels, Histogram>,
}

impl Default for ActionMetrics {
    fn default() -> Self {
        let durations = Family::new_with_constructor((|| Histogram::new(SECONDS)) as fn() -> _);
        Self { outcomes: Family::default(), durations }
    }
}

fn word<T>(outcome: &Outcome<T>) -> &'static str {
    match outcome {
        Outcome::Done(_) => "done",
        Outcome::Unknown(_) => "unknown",
        Outcome::Refused(refusal) => match refusal.kind {
            RefusalKind::NoCapacity => "no_capacity",
            RefusalKind::OverQuota => "over_quota",
            RefusalKind::Throttled => "throttled",
            RefusalKind::NotAuthorised => "not_authorised",
            RefusalKind::Invalid => "invalid",
        },
    }
}

fn words<Who, T>(outcomes: &[(Who, Outcome<T>)]) -> Vec<&'static str> {
    outcomes.iter().map(|(_, outcome)| word(outcome)).collect()
}

impl ActionMetrics {
    /// An action on the batch system has no `site`.
    pub(crate) fn record(&self, site: &str, action: &str, result: &Event, took: Duration) {
        let words = match result {
            Event::Launched(outcomes) => words(outcomes),
            Event::Finished(outcomes) => words(outcomes),
            Event::SlotsChanged(outcomes) | Event::GateEdited(outcomes) => words(outcomes),
            Event::Offered(outcome) | Event::Tidied(outcome) => vec![word(outcome)],
            Event::Snapshot(_)
            | Event::Listing(..)
            | Event::HeldBack(_)
            | Event::RegistryFull(_)
            | Event::RegistryIncomplete
            | Event::Hook(_)
            | Event::Order(..) => return,
        };
        let which = [("site", site), ("action", action)];
        self.durations.get_or_create(&labels(&which)).observe(took.as_secs_f64());
        for alike in words.chunk_by(|a, b| a == b) {
            let which = labels(&[which[0], which[1], ("outcome", alike[0])]);
            self.outcomes.get_or_create(&which).inc_by(alike.len() as u64);
        }
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        let Self { outcomes, durations } = self.clone();
        registry.register("actions", "Outcomes of actions, one for each drone or node", outcomes);
        registry.register(
            "action_duration_seconds",
            "How long each batch of actions took",
            durations,
        );
    }
}
