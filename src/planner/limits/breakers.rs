//! Keeps a machine type that fails, in one of its places, from being tried over and over.
//!
//! Each round of failures doubles a pause. After a few failures the breaker is open: only one probe
//! at a time is launched, and the first that does well closes the breaker.

use std::collections::BTreeMap;

use dronekeeper_api::{Name, Time};
use serde::{Deserialize, Serialize};

use super::limit::{LaunchPermit, Limit};
use crate::planner::fleet::{Fault, Fleet, FleetEntry, LaunchRecord, LaunchState, Probation};
use crate::planner::model::tunables::FAILURES_TO_OPEN_BREAKER;
use crate::planner::model::{BreakerKey, Clock, MachineTypeId, Policy, State};

/// A machine type has a breaker in a place only while it is failing there.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Breakers(BTreeMap<BreakerKey, Breaker>);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Breaker {
    /// Refusals count once for each round, and bad machines one by one.
    failures: u32,
    /// A round is all the launches that were sent before any of them was known to have failed.
    rounds: u32,
    #[serde(rename = "has_duds")]
    has_bad_machines: bool,
    /// When the last round first failed.
    failed_at: Time,
    retry_at: Time,
    cause: String,
    /// The `spec_hash` of the drone that failed last.
    #[serde(rename = "make")]
    spec_hash: Option<Name>,
}

impl Breaker {
    pub(crate) fn is_open(&self) -> bool {
        self.failures >= FAILURES_TO_OPEN_BREAKER
    }

    pub(crate) fn retry_at(&self) -> Time {
        self.retry_at
    }

    pub(crate) fn cause(&self) -> &str {
        &self.cause
    }

    /// Whether a launch that was sent at `asked` came after the last failure. Only such a launch can
    /// show that the fault has been mended.
    fn is_probe(&self, asked: Time) -> bool {
        asked > self.failed_at
    }

    fn awaits_verdict_on(&self, entry: &FleetEntry) -> bool {
        self.is_probe(entry.actions().asked())
            && entry.drone().state <= State::Available
            && entry.actions().launch() != LaunchState::GivenUp
            && entry.probation() == Probation::Pending
    }
}

impl Breakers {
    /// The clock may have been set back since the breakers were stored. No pause may grow by that.
    pub(super) fn clamp_times(&mut self, now: Time, policy: &Policy) {
        for breaker in self.0.values_mut() {
            let longest = policy.retry_after(breaker.rounds).max(policy.no_capacity_pause());
            breaker.failed_at = breaker.failed_at.min(now);
            breaker.retry_at = breaker.retry_at.min(now + longest);
        }
    }

    pub(super) fn note_failure(
        &mut self,
        launch: &LaunchRecord,
        fault: Fault,
        cause: &str,
        policy: &Policy,
        now: Time,
    ) {
        let Some(key) = launch.breaker.clone() else { return };
        let breaker = self.0.entry(key).or_default();
        let is_new_round = breaker.rounds == 0 || breaker.is_probe(launch.asked);
        if is_new_round {
            let least = match fault {
                Fault::NoCapacity => policy.no_capacity_pause(),
                Fault::Refusal | Fault::NoRoomFor(_) | Fault::BadMachine => policy.interval,
            };
            breaker.rounds += 1;
            breaker.failed_at = now;
            breaker.retry_at = now + policy.retry_after(breaker.rounds).max(least);
        }
        breaker.failures += u32::from(is_new_round || fault == Fault::BadMachine);
        breaker.has_bad_machines |= fault == Fault::BadMachine;
        cause.clone_into(&mut breaker.cause);
        breaker.spec_hash.clone_from(&launch.spec_hash);
    }

    /// A machine from the site shows that refusals are over. It does not show that machines work.
    pub(super) fn note_delivered(&mut self, launch: &LaunchRecord) {
        self.close_if(launch, |breaker| !breaker.has_bad_machines);
    }

    pub(super) fn note_served(&mut self, launch: &LaunchRecord) {
        self.close_if(launch, |_| true);
    }

    fn close_if(&mut self, launch: &LaunchRecord, is_mended: fn(&Breaker) -> bool) {
        if let Some(key) = &launch.breaker
            && self.0.get(key).is_some_and(|it| it.is_probe(launch.asked) && is_mended(it))
        {
            self.0.remove(key);
        }
    }

    pub(crate) fn get(&self, key: &BreakerKey) -> Option<&Breaker> {
        self.0.get(key)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&BreakerKey, &Breaker)> {
        self.0.iter()
    }

    /// The breakers of a machine type, in all its places.
    pub(crate) fn of(
        &self,
        machine_type: MachineTypeId,
        policy: &Policy,
    ) -> impl Iterator<Item = &Breaker> {
        policy.breaker_keys(machine_type).filter_map(|key| self.0.get(&key))
    }

    /// Whether the machine type's settings have changed since it last failed.
    pub(crate) fn is_untried(&self, machine_type: MachineTypeId, policy: &Policy) -> bool {
        let current = Some(&policy[machine_type].spec_hash);
        self.of(machine_type, policy).all(|breaker| breaker.spec_hash.as_ref() != current)
    }

    /// `key` names one of the machine type's places.
    pub(super) fn permit(
        &self,
        machine_type: MachineTypeId,
        key: &BreakerKey,
        fleet: &Fleet,
        policy: &Policy,
        clock: &Clock,
    ) -> LaunchPermit {
        let mut drones = fleet.entries().filter(|entry| entry.breaker() == Some(key));
        let probing = || LaunchPermit::Blocked(Limit::Probing(key.to_string().into()));
        match self.0.get(key) {
            Some(breaker) if !clock.reached(breaker.retry_at) => {
                let (cause, until) = (breaker.cause.as_str().into(), breaker.retry_at);
                LaunchPermit::Blocked(Limit::Failing { breaker: key.clone(), cause, until })
            }
            Some(breaker) if !breaker.is_open() => LaunchPermit::Allowed,
            Some(breaker) if drones.any(|entry| breaker.awaits_verdict_on(entry)) => probing(),
            Some(_) => LaunchPermit::ProbeOnly,
            None if !self.has_bad_machines_of_late(machine_type, policy, clock) => {
                LaunchPermit::Allowed
            }
            // The cause is most likely the image, which all places share. Each would otherwise get a
            // whole pool's worth of bad machines in its turn.
            None => {
                let living = drones.filter(|entry| entry.drone().state <= State::Available);
                let verdicts: Vec<Probation> = living.map(FleetEntry::probation).collect();
                match () {
                    () if verdicts.contains(&Probation::Passed) => LaunchPermit::Allowed,
                    () if verdicts.contains(&Probation::Pending) => probing(),
                    () => LaunchPermit::ProbeOnly,
                }
            }
        }
    }

    fn has_bad_machines_of_late(
        &self,
        machine_type: MachineTypeId,
        policy: &Policy,
        clock: &Clock,
    ) -> bool {
        let mut bad = self.0.iter().filter(|(_, it)| it.is_open() && it.has_bad_machines);
        bad.any(|(key, breaker)| {
            clock.now < breaker.retry_at + policy.timeouts.join
                && policy.breaker_keys(machine_type).any(|it| it == *key)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::planner::model::SiteId;
    use crate::planner::test_pool::{START, TestPool, first_type, policy};

    fn at(seconds: u64) -> Time {
        START + Duration::from_secs(seconds)
    }

    fn key() -> BreakerKey {
        policy().breaker_key(first_type(), None)
    }

    fn sent_at(seconds: u64) -> LaunchRecord {
        let spec_hash = Some("current".into());
        LaunchRecord { site: SiteId::from(0), breaker: Some(key()), asked: at(seconds), spec_hash }
    }

    /// After a failure of each launch that was sent at these seconds, one second later.
    fn after(fault: Fault, launches: &[u64]) -> Breakers {
        let mut breakers = Breakers::default();
        for &sent in launches {
            breakers.note_failure(&sent_at(sent), fault, "broken", &policy(), at(sent + 1));
        }
        breakers
    }

    fn state(breakers: &Breakers) -> (bool, Time) {
        let breaker = breakers.get(&key()).unwrap();
        (breaker.is_open(), breaker.retry_at())
    }

    #[test]
    fn each_round_doubles_the_pause_and_the_third_opens_the_breaker() {
        assert_eq!(state(&after(Fault::Refusal, &[0])), (false, at(11)));
        assert_eq!(state(&after(Fault::Refusal, &[0, 100])), (false, at(121)));
        assert_eq!(state(&after(Fault::Refusal, &[0, 100, 200])), (true, at(241)));
        assert_eq!(state(&after(Fault::NoCapacity, &[0])), (false, at(181)));
    }

    #[test]
    fn refusals_of_one_round_count_once_and_its_bad_machines_one_by_one() {
        assert_eq!(state(&after(Fault::Refusal, &[0, 0, 0])), (false, at(11)));
        assert_eq!(state(&after(Fault::BadMachine, &[0, 0, 0])), (true, at(11)));
    }

    #[test]
    fn only_a_later_launch_closes_it_and_after_bad_machines_only_one_that_serves() {
        let mut refused = after(Fault::Refusal, &[10]);
        refused.note_served(&sent_at(5));
        assert!(refused.get(&key()).is_some());
        refused.note_delivered(&sent_at(20));
        assert!(refused.get(&key()).is_none());

        let mut bad = after(Fault::BadMachine, &[10]);
        bad.note_delivered(&sent_at(20));
        assert!(bad.get(&key()).is_some());
        bad.note_served(&sent_at(20));
        assert!(bad.get(&key()).is_none());
    }

    #[test]
    fn an_open_breaker_lets_one_probe_through_after_its_pause() {
        let (breakers, mut pool) =
            (after(Fault::BadMachine, &[0, 0, 0]), TestPool::new(policy(), Vec::new()));
        let permit = |pool: &TestPool| {
            breakers.permit(first_type(), &key(), &pool.fleet, &pool.policy, &Clock::new(pool.now))
        };
        assert!(matches!(permit(pool.read()), LaunchPermit::Blocked(Limit::Failing { .. })));
        assert_eq!(permit(pool.read()), LaunchPermit::ProbeOnly);
        assert_eq!(permit(pool.request()), LaunchPermit::Blocked(Limit::Probing("a/m".into())));
    }

    #[test]
    fn a_clock_that_is_set_back_does_not_lengthen_the_pause() {
        let mut breakers = after(Fault::NoCapacity, &[100_000]);
        breakers.clamp_times(at(0), &policy());
        assert_eq!(state(&breakers), (false, at(180)));
    }
}
