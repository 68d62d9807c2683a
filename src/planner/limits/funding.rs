//! Which jobs the monthly budget pays for, in one plan.
//!
//! The batch system chooses the jobs that run on a drone, and none of them may outlast the horizon
//! of the [`Funds`]. There are two ways to see to that:
//!
//! - With a *cut-off*, each paid node is reserved from the horizon on, and the batch system itself
//!   keeps longer jobs off it. That also keeps off every job without a time limit.
//! - Without one, the horizon must lie beyond the end of the longest job that could start. So fewer
//!   drones are launched, and some are drained when the horizon comes too near.

use std::time::Duration;

use dronekeeper_api::{JobShape, Name, Time};

use super::funds::Funds;
use super::limit::Limit;
use crate::planner::model::{MachineType, Policy};

/// The longest of the waiting jobs that could start on a paid drone, and have a time limit.
#[derive(Debug, Clone)]
pub(crate) struct LongestJob {
    pub(super) id: Name,
    pub(super) time_limit: Duration,
}

/// The machines that the next launches are for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// They are to be there, as for `min_cores`.
    Standby,
    /// A job with this time limit, or without one.
    Job(Option<Duration>),
}

#[derive(Debug, Clone)]
pub(crate) struct Funding {
    funds: Funds,
    now: Time,
    interval: Duration,
    time_to_open: Duration,
    /// The horizon before this plan's launches.
    horizon: Option<Time>,
    /// The plan counts on a cut-off to keep long jobs off the drones.
    relies_on_cut_off: bool,
    longest_job: Option<LongestJob>,
    purpose: Purpose,
    /// The jobs that this plan has put on paid drones will have ended by then.
    needed_until: Option<Time>,
}

impl Funding {
    pub(super) fn new(funds: Funds, policy: &Policy, now: Time) -> Self {
        Self {
            horizon: funds.horizon(),
            funds,
            now,
            interval: policy.interval,
            time_to_open: policy.time_to_open(),
            relies_on_cut_off: false,
            longest_job: None,
            purpose: Purpose::Standby,
            needed_until: None,
        }
    }

    pub(crate) fn funds(&self) -> &Funds {
        &self.funds
    }

    pub(super) fn needed_until(&self) -> Option<Time> {
        self.needed_until
    }

    pub(super) fn set_exposure(
        &mut self,
        longest_job: Option<LongestJob>,
        relies_on_cut_off: bool,
    ) {
        (self.longest_job, self.relies_on_cut_off) = (longest_job, relies_on_cut_off);
    }

    /// For how long after now any drone that is open must be paid for: until the next read, and
    /// then for any job that may have started on it.
    pub(crate) fn least_span(&self) -> Duration {
        let exposed = self.longest_job.as_ref().filter(|_| !self.relies_on_cut_off);
        self.interval + exposed.map_or(Duration::ZERO, |job| job.time_limit)
    }

    /// Whether the job may count on the paid drones that are there, and so on new ones at all.
    pub(crate) fn covers(&self, shape: &JobShape) -> bool {
        match shape.time_limit {
            None if self.relies_on_cut_off => false,
            limit => self.ends_by_horizon(limit.unwrap_or_default()).unwrap_or(true),
        }
    }

    /// Whether the drones that are there are paid for until a job of this length would end, if it
    /// started by the next read. `None` if there is no horizon.
    pub(super) fn ends_by_horizon(&self, length: Duration) -> Option<bool> {
        self.horizon.map(|horizon| self.now + self.interval + length <= horizon)
    }

    /// When a job would end on a machine of this type that is launched now.
    pub(crate) fn end_on_new(&self, machine_type: &MachineType, length: Duration) -> Time {
        self.now + machine_type.boot_time + self.time_to_open + length
    }

    pub(crate) fn set_purpose(&mut self, purpose: Purpose) {
        self.purpose = purpose;
    }

    /// The job of the present purpose counts on a drone of this type. No later launch may take the
    /// money that it needs.
    pub(crate) fn keep_for_job(&mut self, machine_type: &MachineType) {
        if machine_type.is_paid() {
            let end = self.end_on_new(machine_type, self.length_on(machine_type));
            self.needed_until = self.needed_until.max(Some(end));
        }
    }

    pub(super) fn add_launch(&mut self, price_per_hour: f64) {
        self.funds.add_launch(price_per_hour);
    }

    /// What stops machines of this type, which together have this price. If they may `join_open`,
    /// they can take any job before a cut-off is set.
    pub(super) fn limit(
        &self,
        machine_type: &MachineType,
        price_per_hour: f64,
        joins_open: bool,
    ) -> Option<Limit> {
        let pays_for = |length| {
            let end = self.end_on_new(machine_type, length);
            self.funds.suffice(price_per_hour, end.max(self.needed_until.unwrap_or(end)))
        };
        if !pays_for(self.length_on(machine_type)) {
            return Some(Limit::MonthlyBudget);
        }
        let exposed =
            self.longest_job.as_ref().filter(|_| joins_open || !self.relies_on_cut_off)?;
        (!pays_for(exposed.time_limit)).then(|| Limit::LongJob(exposed.id.clone()))
    }

    fn length_on(&self, machine_type: &MachineType) -> Duration {
        match self.purpose {
            Purpose::Job(Some(time_limit)) => time_limit,
            // One such job at a time gets its machines as long as anything is left. Otherwise the
            // last of the budget could not be used.
            Purpose::Job(None) if self.needed_until.is_some() || self.funds.has_unlimited_job() => {
                machine_type.time_to_spare()
            }
            Purpose::Job(None) | Purpose::Standby => Duration::ZERO,
        }
    }
}
