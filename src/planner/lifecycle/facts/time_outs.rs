//! Whether one of a drone's time-outs has run out.

use std::time::Duration;

use dronekeeper_api::MachineState;

use super::{Facts, Seen};
use crate::planner::model::Freeze;

impl Facts<'_> {
    /// Good reads have shown the node dead or absent for the whole of its time-out.
    pub(crate) fn has_been_silent(&self) -> bool {
        // If the node is absent and the site's last listing lacked the machine too, do not call the
        // drone lost yet. The freeze protects only drones whose machines are still listed, so it
        // might miss this one. Wait until the site lists it again, or `is_gone` holds.
        let is_missing_twice = matches!(self.node, Seen::Absent)
            && self.drone().listed
            && self.entry.machine().was_missed();
        self.is_node_known()
            && !is_missing_twice
            && self.entry.timers().silent.covers(self.longest_silence())
    }

    fn longest_silence(&self) -> Duration {
        let (drone, timeouts) = (self.drone(), self.policy().timeouts);
        let boot_time = self.entry.machine_type_in(self.policy()).map(|it| it.boot_time);
        let usual = match drone.joined {
            _ if drone.is_unproven() => timeouts.join + timeouts.held,
            Some(_) => timeouts.lost,
            None if drone.listed && !drone.has_run => timeouts.join + boot_time.unwrap_or_default(),
            None => timeouts.join,
        };
        if drone.freeze == Some(Freeze::Frozen) { usual.max(timeouts.held) } else { usual }
    }

    /// The node has been in doubt for `timeouts.held`, and no candidate has had a job in that time.
    pub(crate) fn has_been_ambiguous(&self) -> bool {
        matches!(self.node, Seen::Ambiguous)
            && self.entry.timers().held.covers(self.policy().timeouts.held)
    }

    /// The node has been cleaning up after one and the same job for `timeouts.held`.
    pub(crate) fn has_been_completing(&self) -> bool {
        self.entry.timers().completing.covers(self.policy().timeouts.held)
    }

    /// No listing has shown the machine for `timeouts.join`. Until then it could still turn up.
    pub(crate) fn has_been_unlisted_from_the_start(&self) -> bool {
        !self.drone().listed
            && self.is_unlisted()
            && self.entry.timers().unlisted.covers(self.policy().timeouts.join)
    }

    /// The node is not expected back. A dead or absent node gets its whole time-out first, unless
    /// its machine is switched off or its slot is asleep.
    pub(super) fn is_written_off(&self) -> bool {
        self.has_been_silent() || self.machine() == Some(MachineState::Stopped) || self.is_asleep()
    }
}

#[cfg(test)]
mod tests {
    use dronekeeper_api::{Completing, Node};

    use super::*;
    use crate::planner::model::{Drone, State};
    use crate::planner::test_pool::{TestPool, available, drone, id, minutes, policy};

    /// After how many minutes of reads the answer becomes yes, if it does within three hours.
    fn minutes_until(pool: &mut TestPool, question: fn(&Facts<'_>) -> bool) -> Option<u64> {
        pool.read();
        for passed in 0..180 {
            if pool.ask(question) {
                return Some(passed);
            }
            pool.read_for(minutes(1));
        }
        None
    }

    fn without_nodes(drones: Vec<Drone>) -> TestPool {
        let mut pool = TestPool::new(policy(), drones);
        pool.snapshot.nodes.clear();
        pool
    }

    #[test]
    fn how_long_a_node_may_be_silent_depends_on_how_far_its_drone_has_come() {
        let silence = |mut pool: TestPool| {
            pool.policy.timeouts.lost = minutes(5);
            minutes_until(&mut pool, |it| it.has_been_silent())
        };
        assert_eq!(silence(TestPool::of(drone(0, State::Available))), None);
        assert_eq!(silence(without_nodes(available(1))), Some(5));
        assert_eq!(silence(without_nodes(available(3))), Some(60), "frozen");
        assert_eq!(silence(TestPool::of(drone(0, State::Integrating))), Some(15));
        let unproven = Drone { launch_group: None, ..drone(0, State::Integrating) };
        assert_eq!(silence(TestPool::of(unproven)), Some(75));
        let mut booting = TestPool::of(drone(0, State::Booting));
        booting.machines[0].state = MachineState::Booting;
        assert_eq!(silence(booting), Some(17));
    }

    #[test]
    fn neither_an_outage_nor_a_machine_that_is_unlisted_too_makes_a_node_silent() {
        let mut pool = without_nodes(available(1));
        pool.read();
        pool.now = pool.now + minutes(600);
        assert_eq!(minutes_until(&mut pool, |it| it.has_been_silent()), Some(15));
        pool.machines.clear();
        assert_eq!(minutes_until(&mut pool, |it| it.has_been_silent()), None);
    }

    #[test]
    fn a_job_that_could_be_a_drones_halts_its_time_out_and_does_not_restart_it() {
        let is_silent_after_an_hour = |has_stranger: fn(u64) -> bool| {
            let mut pool = TestPool::of(drone(0, State::Integrating));
            pool.snapshot.keeps_no_records = true;
            for cycle in 0..=360 {
                pool.snapshot.unlisted_busy =
                    has_stranger(cycle).then(|| "other".into()).into_iter().collect();
                pool.read();
            }
            pool.ask(|it| it.has_been_silent())
        };
        assert!(!is_silent_after_an_hour(|cycle| cycle < 360));
        assert!(is_silent_after_an_hour(|cycle| cycle % 2 == 1));
    }

    #[test]
    fn an_ambiguous_node_times_out_only_while_no_candidate_has_a_job() {
        let mut pool = TestPool::of(drone(0, State::Available));
        let features = [id(0).as_name().clone()].into();
        pool.snapshot.nodes.push(Node {
            name: "other".into(),
            features,
            busy: true,
            ..Node::default()
        });
        assert_eq!(minutes_until(&mut pool, |it| it.has_been_ambiguous()), None);
        pool.snapshot.nodes[1].busy = false;
        assert_eq!(minutes_until(&mut pool, |it| it.has_been_ambiguous()), Some(60));
    }

    #[test]
    fn completing_times_out_for_one_job_and_not_for_several_in_a_row() {
        let mut pool = TestPool::of(drone(0, State::Available));
        let completing =
            |job: &str| Some(Completing { job: job.into(), is_all_it_has: true }.into());
        pool.node().completing = completing("1");
        pool.read_for(minutes(59)).node().completing = completing("2");
        assert_eq!(minutes_until(&mut pool, |it| it.has_been_completing()), Some(60));
    }

    #[test]
    fn only_a_machine_that_was_never_listed_is_unlisted_from_the_start() {
        let unlisted = |state| {
            let mut pool = TestPool::of(drone(0, state));
            pool.machines.clear();
            minutes_until(&mut pool, |it| it.has_been_unlisted_from_the_start())
        };
        assert_eq!([unlisted(State::Requested), unlisted(State::Booting)], [Some(15), None]);
    }

    #[test]
    fn an_absent_node_is_written_off_at_once_if_its_machine_is_stopped() {
        let mut pool = without_nodes(available(1));
        assert!(!pool.read().ask(|it| it.is_written_off()));
        pool.machines[0].state = MachineState::Stopped;
        assert!(pool.read().ask(|it| it.is_written_off()));
    }
}
