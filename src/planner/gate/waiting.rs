//! Whether a job waits for the cluster's own nodes or is rented for, under `demand.waiting`.
//!
//! A job *breaks even* when its waiting has cost as much as renting for it would, and waits no longer than
//! that. If the own nodes are not expected to start it within that span from now, it is admitted at once, as
//! waiting would most likely only add to the cost.

use std::time::Duration;

use dronekeeper_api::{JobGroup, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Inputs;
use super::outlook::{Outlook, Prospect};
use super::quotes::Quote;
use crate::planner::model::{Clock, WaitingPolicy, rounded};

pub(super) struct Waiting<'a> {
    policy: WaitingPolicy,
    outlook: Outlook<'a>,
    clock: &'a Clock,
}

/// No machine is rented for a job yet.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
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
        let (wait, break_even) = self.until_break_even(group, quote)?;
        let latest = self.clock.now + break_even;
        // The batch system knows of more than cores, but expects only one task of an array.
        let expected = u64::from(group.forecast.start.is_some_and(|start| start <= latest));
        let jobs = match self.outlook.book(&group.shape, group.count, Some(latest)) {
            Prospect::InTime(jobs) => jobs.max(expected),
            Prospect::Never => expected,
            Prospect::Unknown => group.count,
        };
        (jobs > 0).then_some((jobs, wait))
    }

    /// A job that a free machine could run is admitted at once, and waits only for the paid ones.
    pub(super) fn for_paid_drones(&self, group: &JobGroup, quote: &Quote<'_>) -> Option<Wait> {
        quote.has_free_type.then(|| self.until_break_even(group, quote))?.map(|(wait, _)| wait)
    }

    /// The wait, unless it is over; and how long it takes to break even, whatever `max_wait` says.
    fn until_break_even(&self, group: &JobGroup, quote: &Quote<'_>) -> Option<(Wait, Duration)> {
        let cost = quote.rent_for_each(group.count);
        let seconds = cost / self.policy.cost_per_hour * 3600.0;
        let break_even = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
        let until = group.eligible_since + break_even.min(self.policy.max_wait);
        (!self.clock.reached(until)).then(|| (Wait { until, cost: rounded(cost) }, break_even))
    }
}
