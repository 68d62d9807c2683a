//! The alarms about single drones and slots. All that have the same trouble share one alarm.

use std::collections::BTreeMap;

use dronekeeper_api::{MachineState, Name, Time};

use super::Status;
use crate::planner::fleet::{FleetEntry, Sighting};
use crate::planner::model::{Alarm, AlarmKind, Freeze, State, examples, is_alive};

impl Status<'_> {
    pub(super) fn drone_alarms(&self, now: Time) -> impl Iterator<Item = Alarm> {
        let mut troubled: BTreeMap<(AlarmKind, String), Vec<Name>> = BTreeMap::new();
        let mut add =
            |name: &Name, trouble| troubled.entry(trouble).or_default().push(name.clone());
        for (slot, why) in self.power_save.unserved() {
            add(slot, (AlarmKind::Unserved, why.clone()));
        }
        for (slot, why) in self.power_save.troubled_slots() {
            add(slot, (AlarmKind::Benched, why));
        }
        for (slot, reason) in self.power_save.taken_out() {
            let what = format!("out of service ({reason}) until someone resumes it with scontrol");
            add(slot, (AlarmKind::TakenOut, what));
        }
        for entry in self.fleet.entries() {
            if let Some(trouble) = self.trouble(entry, now) {
                add(entry.drone().id.as_name(), trouble);
            }
        }
        for (drone, cause) in self.fleet.orphans() {
            let what = format!("{cause}; or end them yourself, and then `drain --force` them");
            add(drone.id.as_name(), (AlarmKind::Orphaned, what));
        }
        troubled.into_iter().map(|((kind, what), names)| {
            Alarm::new(kind, &what, &format!("{}: {what}", examples(&names)))
        })
    }

    /// A drone has one trouble at most: the first that applies.
    fn trouble(&self, entry: &FleetEntry, now: Time) -> Option<(AlarmKind, String)> {
        let (drone, machine, timeouts) = (entry.drone(), entry.machine(), self.policy.timeouts);
        let node = entry.node_in(self.reads.snapshot());
        let (in_state, is_ending) = (now.since(drone.since), drone.state == State::Terminating);
        let should_be_a_node = !is_ending && !machine.is(MachineState::Queued);
        let (kind, what) = match () {
            () if drone.freeze == Some(Freeze::Frozen) => (
                AlarmKind::Frozen,
                "vanished from the batch system while still running, so their removal is frozen \
                 for timeouts.held; if they really are lost, confirm with `dronekeeper unpause`",
            ),
            () if drone.state == State::Draining && node.is_some_and(|it| it.drain_would_evict) => {
                (
                    AlarmKind::Undrainable,
                    "takes jobs until it has none that a drain would evict; raise MAXJOBRETIREMENTTIME",
                )
            }
            () if let Some(failure) = self.failed_action(entry, now) => {
                return Some((AlarmKind::Action, failure));
            }
            () if entry.node().sighting() == Sighting::Ambiguous && !is_ending => (
                AlarmKind::Ambiguous,
                "matches several nodes, or shares its node; it ends once none has had a job for \
                 timeouts.held",
            ),
            () if drone.may_be_foreign() && should_be_a_node => (
                AlarmKind::Unproven,
                "taken over from TARDIS but never seen as a node, so only `drain --force DRONE` ends it",
            ),
            () if entry.is_stuck_completing(self.policy) && !is_ending => (
                AlarmKind::Completing,
                "does not finish completing a job, so it is no supply; it ends after timeouts.held",
            ),
            () if drone.is_unproven() && should_be_a_node => (
                AlarmKind::Unproven,
                "marked as ours but never seen as a node; it ends after timeouts.join and \
                 timeouts.held",
            ),
            () if !machine.twins().is_empty() || entry.node().shares_slot() && !is_ending => {
                (AlarmKind::Twins, "has several machines, which will end together")
            }
            () if drone.is_unreached
                && machine.was_missed()
                && node.is_some_and(is_alive)
                && in_state > timeouts.lost =>
            {
                (
                    AlarmKind::Unlisted,
                    "is a living node that its site neither lists nor ends; if the site's keys \
                     have changed, put them back; or end it yourself, and `drain --force` it",
                )
            }
            () if machine.is_unlisted() && !is_ending => {
                (AlarmKind::Unlisted, "not listed by the site")
            }
            () if drone.state == State::Booting
                && in_state.min(now.since(machine.last_queued())) > timeouts.join =>
            {
                (AlarmKind::Slow, "still booting after timeouts.join")
            }
            () if is_ending && in_state > timeouts.lost => {
                (AlarmKind::Slow, "still not gone after timeouts.lost")
            }
            () => return None,
        };
        Some((kind, what.to_owned()))
    }

    /// A failure from an earlier state is over, as the drone has moved on. A call that the site has
    /// only put off is no trouble until that has gone on for `timeouts.lost`.
    fn failed_action(&self, entry: &FleetEntry, now: Time) -> Option<String> {
        let (call, since) = (entry.actions().last_call()?, entry.drone().since);
        let problem = call.problem()?;
        let is_current = call.finished().is_none_or(|at| at > since);
        let is_excused =
            entry.actions().is_deferred() && now.since(since) <= self.policy.timeouts.lost;
        (is_current && !is_excused).then(|| format!("could not {}: {problem}", call.step()))
    }
}
