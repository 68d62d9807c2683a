//! The places that have run short lately, without having failed: they have given notice for a machine,
//! or have had no room for a whole job. Such a place is asked only if no other can be.
//!
//! None of this is stored, as it holds only for minutes.

use std::collections::BTreeMap;

use dronekeeper_api::Time;

use crate::planner::fleet::LaunchRecord;
use crate::planner::model::{BreakerKey, Clock, Policy};

/// Each entry has the time until which it holds.
#[derive(Default)]
pub(super) struct Shortages {
    notices: BTreeMap<BreakerKey, Time>,
    /// With how many machines were asked for.
    refusals: BTreeMap<BreakerKey, (u32, Time)>,
}

impl Shortages {
    pub(super) fn note_notice(&mut self, launch: &LaunchRecord, policy: &Policy, now: Time) {
        self.notices
            .extend(launch.breaker.clone().map(|key| (key, now + policy.no_capacity_pause())));
    }

    pub(super) fn note_no_room(
        &mut self,
        launch: &LaunchRecord,
        count: u32,
        policy: &Policy,
        now: Time,
    ) {
        let refusal = (count, now + policy.no_capacity_pause());
        self.refusals.extend(launch.breaker.clone().map(|key| (key, refusal)));
    }

    pub(super) fn has_given_notice(&self, place: &BreakerKey, clock: &Clock) -> bool {
        self.notices.get(place).is_some_and(|&until| !clock.reached(until))
    }

    /// The most machines that the place may have room for at once.
    pub(super) fn room(&self, place: &BreakerKey, clock: &Clock) -> u64 {
        let refusal = self.refusals.get(place).filter(|(_, until)| !clock.reached(*until));
        refusal.map_or(u64::MAX, |(count, _)| count.saturating_sub(1).into())
    }
}
