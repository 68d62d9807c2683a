//! Whether a drone may be launched, must be taken out of its site's queue, or may be opened to jobs.

use dronekeeper_api::MachineState;

use super::{Facts, Inputs, Seen};
use crate::planner::fleet::LaunchState;
use crate::planner::model::{Reason, State};

impl Facts<'_> {
    /// The drone is unproven, so nothing is done to it until its node shows up or its time is up.
    /// If its machine may be someone else's, silence is no ground to end it at all.
    pub(crate) fn awaits_proof(&self) -> bool {
        let drone = self.drone();
        let is_overdue = self.has_been_silent() && !drone.may_be_foreign();
        drone.is_unproven() && !is_overdue && !self.has_been_ambiguous()
    }

    /// A launch with an unknown outcome is sent again only when the listings show that it made no
    /// machine. Otherwise a site that cannot recognise a repeat would make two.
    pub(crate) fn may_relaunch(&self) -> bool {
        self.entry.actions().launch() == LaunchState::Uncertain
            && self.is_unlisted()
            && !self.would_endanger_a_job()
    }

    /// Why the drone's launch, which has certainly had no effect yet, is no longer wanted.
    pub(crate) fn why_called_off(&self) -> Option<&'static str> {
        let (Inputs { reads, limits, .. }, drone) = (self.inputs, self.drone());
        if self.entry.actions().launch() != LaunchState::Due || drone.listed {
            None
        } else if reads.is_registry_full() {
            Some("called off, as the registry's disk is full")
        } else if drone.ordered.is_some() || limits.pauses().of(&drone.site).is_some() {
            Some("called off by an order")
        } else {
            self.would_endanger_a_job().then_some("called off, as a waiting job could outlast it")
        }
    }

    /// The machine waits in its site's queue, and must not start. It has waited for too long, or is
    /// back in the queue after it had started, or would join open while a long job waits.
    pub(crate) fn must_be_withdrawn(&self) -> bool {
        let drone = self.drone();
        if !self.entry.machine().is(MachineState::Queued) || !self.site_has_caught_up() {
            return false;
        }
        if drone.may_be_foreign() {
            // Only the danger to a job is worth touching a machine that may not be ours. The site
            // first makes sure that the id still means the machine that TARDIS queued.
            return self.would_endanger_a_job() && !drone.is_forced();
        }
        drone.state > State::Booting
            || self.would_endanger_a_job()
            || self.entry.is_overdue(self.policy(), self.clock())
    }

    /// The site gives an address, and the batch system does not have it yet.
    pub(crate) fn needs_record(&self) -> bool {
        let (drone, actions) = (self.drone(), self.entry.actions());
        drone.address.is_some()
            && !self.keeps_no_records()
            && match self.node {
                // A slot is updated once more after it has joined, as Slurm wipes the instance's id
                // when the node registers.
                Seen::Present(_) if drone.is_slot => {
                    !actions.has_record() || drone.joined.is_some() && !actions.has_instance_id()
                }
                Seen::Present(node) => node.address != drone.address,
                Seen::Absent => drone.joined.is_none() && !actions.has_record(),
                Seen::Unknown | Seen::Ambiguous => false,
            }
    }

    /// The drone has a node and a cut-off, and the batch system has not been told that cut-off.
    pub(crate) fn needs_reservation(&self) -> bool {
        let cut_off = self.inputs.limits.node_end(self.entry, self.policy()).map(|end| end.at);
        // Slurm ignores a daemon's wish to join drained if we have made its record, and a slot takes jobs
        // from the moment that it wakes. So the budget cannot wait until a read shows either.
        let (drone, has_record) = (self.drone(), self.entry.actions().has_record());
        let is_unseen = drone.is_slot || has_record && drone.joined.is_none();
        let has_node =
            self.present().is_some() || is_unseen && self.inputs.limits.cut_off().is_some();
        cut_off.is_some() && cut_off != self.entry.actions().reserved() && has_node
    }

    /// An end from the registry may have been reckoned by a clock that has been set back since. The
    /// reservation would then begin too late, so a listing must have confirmed the end first. The
    /// budget's cut-off needs none.
    pub(crate) fn may_reserve(&self) -> bool {
        self.entry.machine().state().is_some() || self.entry.cut_off(self.policy()).is_none()
    }

    /// An undrain lets jobs in. So it must be possible to store it first, and no termination by the
    /// previous manager may still be on its way.
    pub(crate) fn may_undrain(&self) -> bool {
        !self.inputs.reads.is_registry_full()
            && self.clock().reached(self.entry.actions().may_be_ending_until())
    }

    /// The drone was adopted, and has not been in service since.
    pub(crate) fn is_newly_adopted(&self) -> bool {
        self.drone().launch_group.is_none() && self.drone().reason == Reason::Running
    }

    /// The node would join open, while a job waits that could outlast the machine.
    fn would_endanger_a_job(&self) -> bool {
        self.inputs.limits.open_joins().would_endanger_a_job(self.entry)
    }
}

#[cfg(test)]
mod tests {
    use dronekeeper_api::{Drainer, JobShape, Need, Outcome};

    use super::*;
    use crate::planner::model::{Drone, Order, Step};
    use crate::planner::test_pool::{
        START, TestPool, drone, first_type, job_group, minutes, policy,
    };

    fn adopted(state: State) -> Drone {
        Drone { launch_group: None, ..drone(0, state) }
    }

    /// A pool whose machines have a walltime and join open.
    fn of_pilots(drones: Vec<Drone>) -> TestPool {
        let mut policy = policy();
        policy.machine_types[first_type()].terms.walltime = Some(minutes(60));
        TestPool::new(policy, drones)
    }

    fn submit_endless_job(pool: &mut TestPool) -> &mut TestPool {
        let shape = JobShape::of_tasks(1, Need { cores: 1, ..Need::default() });
        pool.snapshot.jobs.push(job_group(shape, 1));
        pool.read()
    }

    #[test]
    fn an_unproven_drone_awaits_proof_until_its_time_is_up_and_an_inherited_one_for_ever() {
        assert!(!TestPool::of(drone(0, State::Integrating)).read().ask(|it| it.awaits_proof()));

        let mut pool = TestPool::of(adopted(State::Integrating));
        assert!(pool.read_for(minutes(74)).ask(|it| it.awaits_proof()));
        assert!(!pool.read_for(minutes(2)).ask(|it| it.awaits_proof()));

        let mut pool = TestPool::of(Drone { is_inherited: true, ..adopted(State::Integrating) });
        assert!(pool.read_for(minutes(200)).ask(|it| it.awaits_proof()));
    }

    #[test]
    fn an_uncertain_launch_is_repeated_after_two_listings_unless_that_endangers_a_job() {
        let mut pool = of_pilots(vec![drone(0, State::Requested)]);
        assert!(!pool.read().ask(|it| it.may_relaunch()));
        assert!(pool.read().ask(|it| it.may_relaunch()));
        assert!(!submit_endless_job(&mut pool).ask(|it| it.may_relaunch()));
    }

    #[test]
    fn only_a_launch_that_has_had_no_effect_is_called_off() {
        let why = |pool: &TestPool| pool.ask(|it| it.why_called_off()).unwrap_or("not");
        let mut pool = of_pilots(Vec::new());
        assert_eq!(why(pool.read().request()), "not");
        assert!(why(submit_endless_job(&mut pool)).contains("could outlast it"));
        assert!(why(pool.order(&Order::Pause(None))).contains("by an order"));
        pool.reads.set_registry_full(true);
        assert!(why(&pool).contains("disk is full"));

        let mut uncertain = TestPool::of(drone(0, State::Requested));
        assert_eq!(why(uncertain.order(&Order::Pause(None))), "not");
    }

    #[test]
    fn a_queued_machine_is_withdrawn_if_it_is_overdue_requeued_or_a_danger() {
        let queued = |drone| {
            let mut pool = of_pilots(vec![drone]);
            pool.machines[0].state = MachineState::Queued;
            pool
        };
        let is_withdrawn = |pool: &TestPool| pool.ask(|it| it.must_be_withdrawn());
        let mut pool = queued(drone(0, State::Booting));
        assert!(!is_withdrawn(pool.read_for(minutes(14))));
        assert!(is_withdrawn(pool.read_for(minutes(1))));
        assert!(!is_withdrawn(pool.call(Step::Withdraw, Outcome::Done(()))), "no listing since");
        assert!(is_withdrawn(queued(drone(0, State::Available)).read()));
        assert!(is_withdrawn(submit_endless_job(&mut queued(drone(0, State::Booting)))));

        let mut inherited = queued(Drone { is_inherited: true, ..adopted(State::Booting) });
        assert!(!is_withdrawn(inherited.read_for(minutes(60))));
        assert!(is_withdrawn(submit_endless_job(&mut inherited)));
    }

    #[test]
    fn a_record_is_made_once_and_again_if_its_address_is_wrong() {
        let with_address = |state| Drone { address: Some("127.0.0.2".into()), ..drone(0, state) };
        let mut pool = TestPool::of(with_address(State::Booting));
        assert!(pool.read().ask(|it| it.needs_record()));
        assert!(!pool.call(Step::Integrate, Outcome::Done(())).read().ask(|it| it.needs_record()));

        let mut pool = TestPool::of(with_address(State::Available));
        assert!(pool.read().ask(|it| it.needs_record()));
        pool.node().address = Some("127.0.0.2".into());
        assert!(!pool.read().ask(|it| it.needs_record()));
    }

    #[test]
    fn an_end_is_reserved_once_a_listing_confirms_it_and_again_if_it_moves_or_the_call_fails() {
        let ask = |pool: &TestPool| pool.ask(|it| (it.needs_reservation(), it.may_reserve()));
        let expires = Some(START + minutes(60));
        let mut pool = TestPool::of(Drone { expires, ..drone(0, State::Available) });
        assert_eq!(ask(pool.read_nodes()), (true, false));
        assert_eq!(ask(pool.read()), (true, true));
        assert_eq!(
            ask(pool.call(Step::Reserve, Outcome::Unknown("timed out".into()))),
            (true, true)
        );
        assert_eq!(ask(pool.call(Step::Reserve, Outcome::Done(()))), (false, true));
        pool.machines[0].expires = Some(START + minutes(59));
        assert_eq!(ask(pool.read()), (true, true));
    }

    #[test]
    fn an_undrain_waits_for_the_previous_managers_calls_and_for_room_on_the_disk() {
        let mut pool = TestPool::of(drone(0, State::Draining));
        pool.node().drainer = Some(Drainer::Us);
        assert!(!pool.read_for(minutes(1)).ask(|it| it.may_undrain()));
        assert!(pool.read_for(minutes(1)).ask(|it| it.may_undrain()));
        pool.reads.set_registry_full(true);
        assert!(!pool.ask(|it| it.may_undrain()));
    }

    #[test]
    fn a_drone_is_newly_adopted_until_it_has_been_in_service() {
        let is_new = |drone| TestPool::of(drone).ask(|it| it.is_newly_adopted());
        assert!(is_new(Drone { reason: Reason::Running, ..adopted(State::Integrating) }));
        assert!(!is_new(Drone { reason: Reason::NeededAgain, ..adopted(State::Integrating) }));
        assert!(!is_new(Drone { reason: Reason::Running, ..drone(0, State::Integrating) }));
    }
}
