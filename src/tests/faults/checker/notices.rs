//! A drone under notice takes no more jobs, and no job is requeued sooner than it must be.

use std::time::Duration;

use dronekeeper_api::{DroneId, MachineState, Time};

use super::{Checker, Registry, Verdict};
use crate::planner::{Action, Plan, State};

/// With the minute by which a site's times may wobble.
const LAST_MOMENT: Duration = Duration::from_secs(15 + 60);

impl Checker {
    pub(super) fn notices_are_heeded(
        &self,
        plan: &Plan,
        registry: &Registry,
        now: Time,
    ) -> Verdict {
        let notice_of = |drone: &DroneId| self.records.get(drone).and_then(|record| record.notice);
        for action in &plan.actions {
            let Action::Requeue(ends) = action else { continue };
            for (drone, _) in ends {
                let ends = notice_of(drone);
                require!(
                    ends.is_some_and(|ends| ends <= now + LAST_MOMENT),
                    "rule 1: the jobs on {drone} were requeued while they could run on"
                );
            }
        }
        for (id, drone) in registry.iter().filter(|(_, drone)| drone.state == State::Available) {
            let site = self.policy.site_named(&drone.site).unwrap();
            let is_seen = self.batch.is_good()
                && self.sites[site].is_good()
                && self.sites[site].heard_at == now
                && now.since(self.snapshot.began) <= self.policy.interval
                && !self.moved.contains(&drone.site)
                && self.node(id).is_some()
                && self.records.get(id).is_some_and(|record| {
                    let is_call_under_way = record
                        .last_action
                        .is_some_and(|(_, at)| now.since(at) <= self.policy.timeouts.command);
                    record.listed_as == Some(MachineState::Running) && !is_call_under_way
                });
            require!(!is_seen || notice_of(id).is_none(), "notice: {id} stays in service");
        }
        Ok(())
    }
}
