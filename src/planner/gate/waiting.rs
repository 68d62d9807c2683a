//! Whether a job waits for the cluster's own nodes or is rented for, under `demand.waiting`.
//!
//! A job *breaks even* when its waiting has cost as much as renting for it would. If the own nodes are
//! expected to start it sooner than that from now, it waits. If they are not, it is admitted at once, as
//! waiting would only add to the cost. Without a forecast it waits until it has broken even.

use std::time::Duration;

use dronekeeper_api::{JobGroup, Time};
use schemars::JsonSchema;
use serde::Serialize;

use super::Inputs;
use super::outlook::{Outlook, Prospect};
use super::quotes::Quote;
use crate::planner::model::tunables::BREAK_EVENS_TO_WAIT;
use crate::planner::model::{Clock, WaitingPolicy, rounded};

pub(super) struct Waiting<'a> {
    policy: WaitingPolicy,
    outlook: Outlook<'a>,
    clock: &'a Clock,
}

/// No machine is rented for a job yet.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, JsonSchema)]
pub(crate) struct Wait {
    /// When one will be at the latest.
    pub(crate) until: Time,
    /// What renting would cost if the job ran for its whole time limit.
    pub(crate) cost: f64,
}

impl<'a> Waiting<'a> {
    pub(super) fn new(policy: WaitingPolicy, inputs: Inputs<'a>) -> Self {
        Self { policy, outlook: Outlook::new(inputs), clock: inputs.clock }
    }

    /// For runnable jobs that cannot be admitted now. They take up own nodes ahead of the later ones.
    pub(super) fn note_kept_home(&mut self, group: &JobGroup) {
        self.outlook.book(&group.shape, group.count, None);
    }

    /// How many of the group's jobs wait, and for how long. Ask in the order of the queue.
    pub(super) fn decide(&mut self, group: &JobGroup, quote: &Quote<'_>) -> Option<(u64, Wait)> {
        let (cost, now) = (quote.rent_for_each(group.count), self.clock.now);
        let break_even = self.break_even(cost);
        let until = |span: Duration| group.eligible_since + span.min(self.policy.max_wait);
        let (without_forecast, with_forecast) =
            (until(break_even), until(break_even.saturating_mul(BREAK_EVENS_TO_WAIT)));
        if with_forecast <= now {
            return None;
        }
        let latest = now + break_even;
        let is_expected = group.forecast.start.is_some_and(|start| start <= latest);
        let (jobs, until) = match self.outlook.book(&group.shape, group.count, Some(latest)) {
            Prospect::InTime(jobs) => (jobs.max(is_expected.into()), with_forecast),
            _ if is_expected && group.count == 1 => (1, with_forecast),
            Prospect::Unknown => (group.count, without_forecast),
            Prospect::Never => return None,
        };
        (jobs > 0 && !self.clock.reached(until))
            .then(|| (jobs, Wait { until, cost: rounded(cost) }))
    }

    /// A job that a free machine could run is admitted at once, and waits only for the paid ones.
    pub(super) fn for_paid_drones(&self, group: &JobGroup, quote: &Quote<'_>) -> Option<Wait> {
        let cost = quote.has_free_type.then(|| quote.rent_for_each(group.count))?;
        let until = group.eligible_since + self.break_even(cost).min(self.policy.max_wait);
        (!self.clock.reached(until)).then(|| Wait { until, cost: rounded(cost) })
    }

    fn break_even(&self, cost: f64) -> Duration {
        let seconds = cost / self.policy.cost_per_hour * 3600.0;
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    }
}
