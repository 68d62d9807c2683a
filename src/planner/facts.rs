//! The questions that the life cycle asks about a drone. Most of the safety rules are here.

use std::time::Duration;

use dronekeeper_api::{Drainer, MachineState, Name, Node, NodeStatus, Power, Snapshot, Time};

use super::clock::Clock;
use super::life_cycle::Next;
use super::tracked::{LaunchState, Sighting, Step, Tracked};
use super::tunables::{LISTING_LAG, LISTINGS_TO_BELIEVE_ABSENCE, TRIES_TO_RESERVE};
use super::{Freeze, Planner, Policy, Reason, State};

/// A drone's node, in a good read that began after our last change to it.
#[derive(Debug, Clone, Copy)]
pub(super) enum Seen<'a> {
    Unknown,
    Absent,
    Present(&'a Node),
    /// Several nodes could be its own, or other drones claim its node too.
    Ambiguous,
}

#[derive(Clone, Copy)]
pub(super) struct Facts<'a> {
    pub(super) tracked: &'a Tracked,
    pub(super) node: Seen<'a>,
    /// Its node in a read whose queue may be partial, which serves only to protect jobs.
    glimpse: Option<&'a Node>,
    snapshot: &'a Snapshot,
    /// When the read of the nodes began.
    read: Time,
    /// That read has only just come in.
    is_last_look: bool,
    is_registry_full: bool,
    pub(super) keeps_no_records: bool,
    site_is_paused: bool,
    /// Its node would join open, while a job waits that could outlast it.
    would_endanger_a_job: bool,
    site_has_answered: bool,
    site_is_fresh: bool,
    /// A listing has begun since our last word with the site.
    site_has_caught_up: bool,
    policy: &'a Policy,
    clock: &'a Clock,
}

impl<'a> Facts<'a> {
    pub(super) fn of(tracked: &'a Tracked, planner: &'a Planner, clock: &'a Clock) -> Self {
        let (policy, read) = (&planner.policy, planner.snapshot.began);
        let is_recent =
            clock.now.since(read) <= policy.stale_after() && read > tracked.node_changed;
        let shown = tracked.node(&planner.snapshot).filter(|_| is_recent);
        let node = match (shown, tracked.sighting) {
            _ if !is_recent || planner.batch.failure.is_some() => Seen::Unknown,
            (Some(node), _) => Seen::Present(node),
            (None, Sighting::Absent) => Seen::Absent,
            (None, Sighting::Ambiguous) => Seen::Ambiguous,
            (None, _) => Seen::Unknown,
        };
        let site = &planner.sites[tracked.site].source;
        let site_is_fresh = site.is_fresh(clock.now, policy);
        let site_has_caught_up = site_is_fresh && site.began > Some(tracked.site_changed);
        Self {
            tracked,
            node,
            glimpse: shown.filter(|_| planner.snapshot.partial.is_some()),
            snapshot: &planner.snapshot,
            read,
            is_last_look: clock.now.since(planner.snapshot_arrived) <= policy.last_look_holds(),
            is_registry_full: planner.is_registry_full,
            keeps_no_records: planner.snapshot.keeps_no_records,
            site_is_paused: planner.launches_are_stopped_at(&tracked.drone.site),
            would_endanger_a_job: planner.would_endanger_a_job(tracked),
            site_has_answered: site.has_answered(),
            site_is_fresh,
            site_has_caught_up,
            policy,
            clock,
        }
    }

    /// The facts if the last read's nodes are believed although its queue is not.
    pub(super) fn of_partial_read(&self) -> Option<Self> {
        self.glimpse.map(|node| Self { node: Seen::Present(node), ..*self })
    }

    pub(super) fn when(&self, is_due: bool, step: Step) -> Next {
        if is_due { Next::Do(step) } else { Next::Wait }
    }

    fn present(&self) -> Option<&Node> {
        match self.node {
            Seen::Present(node) => Some(node),
            Seen::Unknown | Seen::Absent | Seen::Ambiguous => None,
        }
    }

    /// A good read shows either its node, or that it has none.
    fn is_node_known(&self) -> bool {
        matches!(self.node, Seen::Present(_) | Seen::Absent)
    }

    pub(super) fn drainer(&self) -> Option<Drainer> {
        self.present()?.drainer
    }

    fn machine(&self) -> Option<MachineState> {
        self.tracked.machine.filter(|_| self.site_is_fresh)
    }

    pub(super) fn site_says(&self) -> Name {
        self.tracked.note.clone().unwrap_or(Name::new_static(match self.tracked.machine {
            Some(MachineState::Stopped) => "the site shows it stopped",
            Some(MachineState::Error) => "the site shows an error",
            Some(MachineState::Ended) => "the site shows it ended",
            _ => "the site no longer lists it",
        }))
    }

    fn is_unlisted(&self) -> bool {
        self.site_is_fresh && self.tracked.missed >= LISTINGS_TO_BELIEVE_ABSENCE
    }

    /// Good reads have shown its node dead or absent for the whole of its time-out.
    fn has_been_silent(&self) -> bool {
        let drone = &self.tracked.drone;
        self.is_node_known()
            // While the site does not list it either, a freeze cannot tell whether it counts.
            && !(matches!(self.node, Seen::Absent) && drone.listed && self.tracked.missed > 0)
            && self.tracked.timers.silent.covers(self.longest_silence())
    }

    fn longest_silence(&self) -> Duration {
        let (drone, timeouts) = (&self.tracked.drone, self.policy.timeouts);
        let boot_time = self.tracked.kind(self.policy).map(|kind| kind.boot_time);
        let usual = match drone.joined {
            _ if drone.is_unproven() => timeouts.join + timeouts.held,
            Some(_) => timeouts.lost,
            None if drone.listed && !drone.has_run => timeouts.join + boot_time.unwrap_or_default(),
            None => timeouts.join,
        };
        if drone.freeze == Some(Freeze::Frozen) { usual.max(timeouts.held) } else { usual }
    }

    /// Nothing is known of it that would allow any step, and its time is not up.
    pub(super) fn awaits_proof(&self) -> bool {
        let drone = &self.tracked.drone;
        let is_overdue = self.has_been_silent() && !drone.may_be_anothers();
        drone.is_unproven() && !is_overdue && !self.has_been_ambiguous()
    }

    fn has_been_ambiguous(&self) -> bool {
        matches!(self.node, Seen::Ambiguous)
            && self.tracked.timers.held.covers(self.policy.timeouts.held)
    }

    fn has_been_completing(&self) -> bool {
        self.tracked.timers.completing.covers(self.policy.timeouts.held)
    }

    /// It has no job, or only one that has ended and that it will never be rid of.
    fn has_no_job(&self, node: &Node) -> bool {
        let only_completes = node.completing.as_ref().is_some_and(|job| job.is_all_it_has);
        !node.busy || only_completes && self.has_been_completing()
    }

    /// A launch that the site has never listed could still turn up until then.
    fn has_been_unlisted_from_the_start(&self) -> bool {
        !self.tracked.drone.listed
            && self.is_unlisted()
            && self.tracked.timers.unlisted.covers(self.policy.timeouts.join)
    }

    pub(super) fn may_relaunch(&self) -> bool {
        self.tracked.launch == LaunchState::Uncertain
            && self.is_unlisted()
            && !self.would_endanger_a_job
    }

    /// It waits in the site's queue: for too long, again after it had started, or at a job's peril.
    pub(super) fn must_be_withdrawn(&self) -> bool {
        let (tracked, drone) = (self.tracked, &self.tracked.drone);
        if tracked.machine != Some(MachineState::Queued) || !self.site_has_caught_up {
            return false;
        }
        match drone.may_be_anothers() {
            // Its site first makes sure that the id still means this machine.
            true => self.would_endanger_a_job && !drone.is_forced(),
            false => {
                drone.state > State::Booting
                    || self.would_endanger_a_job
                    || tracked.is_overdue(self.policy, self.clock)
            }
        }
    }

    /// Why the drone must be given up, if it must.
    pub(super) fn must_go(&self) -> Option<Reason> {
        let (tracked, drone) = (self.tracked, &self.tracked.drone);
        // Draining a node that wakes ends its jobs, and Slurm may have given it others since.
        let is_unwanted = || self.present().is_some_and(|node| !node.busy);
        if drone.is_dismissed_by_slurm() || drone.dismissed.is_some() && is_unwanted() {
            return drone.dismissed.clone();
        }
        let may_be_drained = !drone.is_slot || drone.joined.is_some() || is_unwanted();
        if let Some(order) = drone.ordered.as_ref().filter(|_| may_be_drained) {
            return Some(order.reason());
        }
        // A job waits on the slot, and no other drone may have it.
        if drone.is_slot
            && drone.state == State::Requested
            && tracked.launch == LaunchState::GivenUp
            && self.is_unlisted()
        {
            return Some(Reason::NeverListed);
        }
        if let Some(MachineState::Stopped | MachineState::Error) = self.machine() {
            return Some(Reason::MachineFailed(self.site_says()));
        }
        if !tracked.twins.is_empty() || tracked.shares_slot && may_be_drained {
            return Some(Reason::Twins);
        }
        if self.has_been_silent() {
            match (drone.joined, drone.listed) {
                _ if drone.is_unproven() => return Some(Reason::NeverSeen),
                (Some(_), _) => return Some(Reason::Lost),
                (None, true) if !drone.has_run => return Some(Reason::NeverBooted),
                (None, true) => return Some(Reason::NeverJoined),
                (None, false) if self.has_been_unlisted_from_the_start() => {
                    return Some(Reason::NeverListed);
                }
                (None, false) => {}
            }
        }
        if self.has_been_ambiguous() {
            return Some(Reason::Ambiguous);
        }
        let node = self.present()?;
        if node.drainer == Some(Drainer::Other) {
            return Some(Reason::DrainedByOther(node.reason.clone().unwrap_or_default()));
        }
        let was_never_opened = drone.joined.is_none() && node.drainer == Some(Drainer::Us);
        if was_never_opened && tracked.timers.held.covers(self.policy.timeouts.join) {
            return Some(Reason::NeverJoined);
        }
        if tracked.timers.held.covers(self.policy.timeouts.held) {
            return Some(Reason::Unusable(node.state.clone()));
        }
        if self.has_been_completing() {
            return Some(Reason::StuckCompleting);
        }
        self.must_take_no_more_jobs()
    }

    /// Its time is nearly up, or the batch system cannot be told when it will be.
    pub(super) fn must_take_no_more_jobs(&self) -> Option<Reason> {
        let has_failed = self.tracked.attempt.as_ref().is_some_and(|last| {
            last.step == Step::Reserve && last.problem.is_some() && last.count >= TRIES_TO_RESERVE
        });
        if has_failed && self.drainer().is_none() && self.needs_reservation() {
            return Some(Reason::EndNotReserved);
        }
        let end_of_life = self.tracked.end_of_life(self.policy)?;
        self.clock.reached(end_of_life).then_some(Reason::Lifetime)
    }

    /// It has a node and a cut-off, and the batch system has not confirmed that one.
    pub(super) fn needs_reservation(&self) -> bool {
        let cut_off = self.tracked.cut_off(self.policy);
        cut_off.is_some()
            && cut_off != self.tracked.reserved
            && self.present().is_some()
            && !self.keeps_no_records
    }

    /// An end from the registry may have been reckoned by a clock that has been set back since, and
    /// would then move the reservation too late. So a listing must have confirmed it.
    pub(super) fn may_reserve(&self) -> bool {
        self.tracked.machine.is_some()
    }

    /// An undrain lets jobs in. So it must be stored first, and no termination may be on its way.
    pub(super) fn may_undrain(&self) -> bool {
        !self.is_registry_full && self.clock.reached(self.tracked.may_be_ending_until)
    }

    /// Its launch has certainly had no effect, and is no longer wanted.
    pub(super) fn is_called_off(&self) -> bool {
        let (tracked, drone) = (self.tracked, &self.tracked.drone);
        tracked.launch == LaunchState::Due
            && !drone.listed
            && (self.site_is_paused || self.would_endanger_a_job || drone.ordered.is_some())
    }

    pub(super) fn newly_forced(&self) -> Option<Reason> {
        let drone = &self.tracked.drone;
        let order = drone.ordered.as_ref().filter(|order| order.is_forced)?;
        (drone.state < State::Terminating).then(|| order.reason())
    }

    /// It was draining already, and could have been taken back.
    pub(super) fn newly_ordered(&self) -> Option<Reason> {
        let drone = &self.tracked.drone;
        let could_return =
            drone.reason.is_lack_of_demand() || matches!(drone.reason, Reason::DrainedByOther(_));
        Some(drone.ordered.as_ref().filter(|_| could_return)?.reason())
    }

    pub(super) fn was_ordered_out_before_joining(&self) -> bool {
        let drone = &self.tracked.drone;
        drone.ordered.is_some() && !drone.is_slot && !drone.seen_as_node && !self.is_written_off()
    }

    /// A forced end gets one try at keeping new jobs away.
    pub(super) fn cannot_wait_for_a_drain(&self) -> bool {
        let was_tried = self
            .tracked
            .attempt
            .as_ref()
            .is_some_and(|last| matches!(last.step, Step::Drain | Step::Terminate));
        self.tracked.drone.is_forced() && was_tried
    }

    /// The site gives an address, and the batch system does not have it yet.
    pub(super) fn needs_record(&self) -> bool {
        let drone = &self.tracked.drone;
        drone.address.is_some()
            && !self.keeps_no_records
            && match self.node {
                // And once more after it has joined, as registering wipes the instance's id.
                Seen::Present(_) if drone.is_slot => {
                    !self.tracked.has_record || drone.joined.is_some() && !self.tracked.was_named
                }
                Seen::Present(node) => node.address != drone.address,
                Seen::Absent => drone.joined.is_none() && !self.tracked.has_record,
                Seen::Unknown | Seen::Ambiguous => false,
            }
    }

    pub(super) fn is_newly_adopted(&self) -> bool {
        self.tracked.drone.batch.is_none() && self.tracked.drone.reason == Reason::Running
    }

    pub(super) fn was_resumed(&self) -> bool {
        matches!(self.tracked.drone.reason, Reason::DrainedByOther(_))
            && self.present().is_some_and(|node| node.drainer != Some(Drainer::Other))
    }

    /// A drain by someone else serves as well as ours, and its reason is not ours to overwrite.
    pub(super) fn needs_drain(&self) -> bool {
        match self.node {
            _ if self.is_shut_out() || self.is_set_down_by_other() => false,
            Seen::Present(node) => node.drainer.is_none() && !node.drain_would_evict,
            Seen::Absent => self.is_written_off() && !self.tracked.was_drained,
            Seen::Ambiguous => {
                !self.has_a_successor()
                    && self.may_touch_candidates()
                    && self.candidates().any(|node| node.drainer.is_none())
            }
            Seen::Unknown => false,
        }
    }

    /// Our drain is about to cost a job. It is made again once that job has ended.
    pub(super) fn must_spare_a_job(&self) -> bool {
        let is_lost_anyway = self.tracked.terminated || self.tracked.drone.is_forced();
        let would_evict = |node: &Node| node.drain_would_evict && node.drainer == Some(Drainer::Us);
        self.present().is_some_and(would_evict) && !is_lost_anyway
    }

    /// The read shows that the node has no job and can get none.
    pub(super) fn is_empty(&self) -> bool {
        match self.node {
            _ if self.is_shut_out() => true,
            Seen::Present(node) if self.is_set_down_by_other() => self.has_no_job(node),
            Seen::Present(node) => {
                // The batch system takes minutes to notice that a switched-off machine runs nothing.
                node.drainer.is_some()
                    && (self.has_no_job(node) || self.machine() == Some(MachineState::Stopped))
            }
            Seen::Absent => self.is_written_off() && self.tracked.was_drained,
            Seen::Ambiguous => {
                self.may_touch_candidates()
                    && self.candidates().all(|node| node.drainer.is_some() && !node.busy)
            }
            Seen::Unknown => false,
        }
    }

    fn candidates(&self) -> impl Iterator<Item = &Node> {
        self.tracked.candidates(self.snapshot)
    }

    /// The nodes that could be its own are left alone until none has had a job for a time-out.
    /// From then on all of them are drained, and all must be empty before it ends.
    fn may_touch_candidates(&self) -> bool {
        self.has_been_ambiguous()
            || self.tracked.drone.reason == Reason::Ambiguous
            || self.tracked.drone.state == State::Terminating
    }

    /// Another drone has taken over the name of this one, which was ending already.
    fn has_a_successor(&self) -> bool {
        let (tracked, drone) = (self.tracked, &self.tracked.drone);
        drone.state == State::Terminating
            && tracked.candidates.len() == 1
            && drone.reason != Reason::Ambiguous
    }

    /// Its slot has gone to sleep, and will take only a machine that boots after that.
    ///
    /// One that never joined may be such a machine. It is drained like any other.
    fn is_shut_out(&self) -> bool {
        let drone = &self.tracked.drone;
        match self.node {
            _ if !drone.is_slot => false,
            Seen::Present(node) if drone.joined.is_some() => node.power != Power::On,
            Seen::Absent => drone.joined.is_some() && self.is_asleep(),
            Seen::Present(_) | Seen::Unknown | Seen::Ambiguous => false,
        }
    }

    /// A slot outlives its drone, so a drain of ours would in the end undo their order.
    fn is_set_down_by_other(&self) -> bool {
        self.tracked.drone.is_slot
            && self.present().is_some_and(|node| node.downer == Some(Drainer::Other))
    }

    /// Where sleeping nodes are hidden, it takes Slurm's word to tell that from a bad read.
    fn is_asleep(&self) -> bool {
        match self.node {
            Seen::Present(node) => self.tracked.drone.is_slot && node.power.is_asleep(),
            Seen::Absent => {
                self.snapshot.hides_sleepers && self.tracked.drone.is_dismissed_by_slurm()
            }
            Seen::Unknown | Seen::Ambiguous => false,
        }
    }

    /// A dead or absent node gets its whole time-out, unless it or its machine is switched off.
    fn is_written_off(&self) -> bool {
        self.has_been_silent() || self.machine() == Some(MachineState::Stopped) || self.is_asleep()
    }

    /// An empty drone is ended on the word of a second read.
    pub(super) fn may_end(&self) -> bool {
        let tracked = self.tracked;
        let is_ours_to_end = match self.present() {
            _ if self.is_written_off() || self.is_shut_out() => true,
            Some(node) if node.dead => false,
            Some(node) if node.drainer == Some(Drainer::Other) || self.is_set_down_by_other() => {
                tracked.drone.ordered.is_some()
                    || tracked.timers.held.covers(self.policy.timeouts.held)
                    || self.has_been_completing()
            }
            _ => true,
        };
        is_ours_to_end && self.read > tracked.drone.since && self.no_change_is_pending()
    }

    /// A site that had stopped listing it may lead to another account or cluster by now, where a
    /// termination succeeds and ends nothing. So the node must show that it has worked.
    fn may_have_survived(&self) -> bool {
        let may_be_alive = match self.node {
            Seen::Present(node) => is_alive(node),
            Seen::Unknown => self.tracked.sighting != Sighting::Ambiguous,
            Seen::Absent | Seen::Ambiguous => false,
        };
        self.tracked.drone.is_unreached && !self.tracked.drone.is_forced() && may_be_alive
    }

    /// While its termination is on its way, its node has been resumed or has got a job.
    pub(super) fn has_outlived_its_last_look(&self) -> bool {
        let facts = self.of_partial_read().unwrap_or(*self);
        let has_or_takes_jobs = match facts.node {
            Seen::Present(node) => node.status == NodeStatus::Available || !self.has_no_job(node),
            Seen::Unknown | Seen::Absent | Seen::Ambiguous => {
                self.tracked.sighting == Sighting::Working
            }
        };
        self.tracked.is_in_flight_with(Step::Terminate)
            && has_or_takes_jobs
            && !facts.is_empty()
            && !matches!(self.tracked.machine, Some(MachineState::Stopped | MachineState::Ended))
            && !self.tracked.drone.is_forced()
    }

    /// There is no machine any more. A listing alone never proves that: our own termination or
    /// the node must agree.
    pub(super) fn is_gone(&self) -> bool {
        let (tracked, drone, timeouts) = (self.tracked, &self.tracked.drone, self.policy.timeouts);
        if let Some(state) = tracked.machine {
            return state == MachineState::Ended;
        }
        // Many scripts fail when told to end a machine that they no longer have.
        let was_tried = tracked.attempt.as_ref().is_some_and(|last| last.step >= Step::Terminate);
        if !drone.listed {
            let has_existed = drone.seen_as_node || drone.remote_id.is_some();
            return (tracked.terminated || was_tried && !has_existed)
                && self.is_unlisted()
                && self.clock.reached(drone.created + timeouts.join)
                && !self.may_have_survived();
        }
        if tracked.terminated {
            return tracked.missed > 0 && !self.may_have_survived();
        }
        let grace =
            if drone.joined.is_some() { timeouts.lost } else { timeouts.lost.min(LISTING_LAG) };
        let node_agrees = match self.node {
            Seen::Present(node) if drone.is_slot && node.power != Power::On => {
                tracked.timers.unlisted.covers(grace)
            }
            Seen::Present(node) => node.dead && drone.joined.is_some(),
            Seen::Absent => tracked.timers.unlisted.covers(grace),
            Seen::Unknown | Seen::Ambiguous => {
                tracked.sighting == Sighting::Ambiguous && tracked.timers.unlisted.covers(grace)
            }
        };
        // A node that had vanished can come back, and then disagrees after all.
        let is_back = self.present().is_some_and(is_alive);
        let has_agreed = self.was_taken_for_gone() || tracked.is_removing_record();
        self.is_unlisted() && (node_agrees || has_agreed && !is_back)
    }

    pub(super) fn was_taken_for_gone(&self) -> bool {
        matches!(self.tracked.drone.reason, Reason::MachineGone(_))
    }

    /// It has not been terminated yet, or the site goes on listing it; and it still has no job.
    pub(super) fn may_terminate(&self) -> bool {
        let tracked = self.tracked;
        let is_due = match tracked.terminated {
            true => self.site_has_caught_up && tracked.machine.is_some(),
            false if tracked.drone.is_forced() => true,
            // One that was taken for gone, and is listed again, has yet to earn its end.
            false => !self.was_taken_for_gone() || self.machine().is_some() && self.may_end(),
        };
        let is_safe = self.is_empty() && self.is_last_look && self.no_change_is_pending()
            || self.has_a_successor() && !self.was_taken_for_gone();
        // Just after a start, it is not known yet whether its site still lists it.
        is_due && (is_safe && self.site_has_answered || tracked.drone.is_forced())
    }

    /// Removal is asked for even if no read shows a record: one that no daemon has claimed is
    /// hidden. A record that is still there afterwards is not ours to delete.
    pub(super) fn is_record_gone(&self) -> bool {
        self.tracked.sighting == Sighting::Ambiguous
            || self.tracked.has_done(Step::Remove) && self.is_node_known()
    }

    pub(super) fn may_remove_record(&self) -> bool {
        self.is_node_known() && self.no_change_is_pending()
    }

    /// A slot that seems to work is given up only on the site's plain word.
    pub(super) fn may_vacate(&self) -> bool {
        let seems_to_work = self.present().is_some_and(is_alive);
        self.may_remove_record() && (self.tracked.is_certainly_gone() || !seems_to_work)
    }

    /// Whatever we sent that could undo a drain or a removal has landed by the read, or never will.
    fn no_change_is_pending(&self) -> bool {
        self.tracked.drone.late_change_until.is_none_or(|until| self.read > until)
    }
}

/// As far as the batch system knows, a machine answers for the node.
pub(super) fn is_alive(node: &Node) -> bool {
    !node.dead && node.power == Power::On
}

impl Tracked {
    /// Setting a node down kills its jobs, so only the site's plain word, or our own
    /// termination, is ground for it.
    pub(super) fn is_certainly_gone(&self) -> bool {
        self.machine == Some(MachineState::Ended) || self.terminated
    }

    pub(super) fn is_in_flight_at_site(&self) -> bool {
        [Step::Launch, Step::Withdraw, Step::Terminate]
            .into_iter()
            .any(|it| self.is_in_flight_with(it))
    }
}
