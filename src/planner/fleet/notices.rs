//! Follows the notices that sites give for their machines.

use std::collections::BTreeMap;

use dronekeeper_api::{DroneId, Machine, MachineState, Name, Time};

use super::{Fleet, FleetEntry, FleetEvent};
use crate::planner::model::tunables::EXPIRY_JITTER_EARLIER;
use crate::planner::model::{Clock, Interruption, Notice, Policy, SiteId, State};

impl Fleet {
    /// The drones that a listing since the start has shown under notice.
    pub(crate) fn under_notice(&self) -> impl Iterator<Item = (&FleetEntry, &Notice)> {
        let entries = self.under_notice.iter().filter_map(|id| self.get(id));
        entries.filter_map(|entry| Some((entry, entry.drone.notice.as_deref()?)))
    }

    /// Whether nothing has been launched in the drone's place, or the last such launch was refused.
    pub(crate) fn lacks_replacement(&self, notice: &Notice) -> bool {
        notice.replacement.as_ref().is_none_or(|id| self.refused.contains_key(id))
    }

    /// The drones whose notice has just run out, or that end before then because no job is left.
    pub(crate) fn just_interrupted(&self, clock: &Clock) -> Vec<(DroneId, Interruption)> {
        let open = self.under_notice().filter(|(_, notice)| notice.lost_core_hours.is_none());
        let interrupted = open.filter_map(|(entry, notice)| {
            let (drone, due) = (entry.drone(), notice.requeue_due());
            let due = match entry.machine.is_switched_off() {
                true => due.min(entry.machine.last_running()),
                false if drone.state == State::Terminating || clock.reached(due) => due,
                false => return None,
            };
            Some((drone.id.clone(), Interruption { notice: notice.clone(), due }))
        });
        interrupted.collect()
    }

    pub(crate) fn note_lost_work(&mut self, id: &DroneId, core_hours: f64) {
        if let Some(entry) = self.entries.get_mut(id) {
            entry.edit_notice(|notice| notice.lost_core_hours = Some(core_hours));
        }
    }

    /// Call this when the fleet has taken a listing of `site`.
    pub(super) fn review_notices(&mut self, site: SiteId) {
        self.under_notice
            .retain(|id| self.entries.get(id).is_some_and(|it| it.drone.notice.is_some()));
        for (id, entry) in self.entries.iter().filter(|(_, entry)| entry.site == site) {
            if entry.drone.notice.is_some() && self.under_notice.insert(id.clone()) {
                self.events.push(FleetEvent::Notice(entry.launch_record()));
            }
        }
    }
}

impl FleetEntry {
    /// Call this before the evidence takes the same listing.
    pub(super) fn take_notice(&mut self, machine: &Machine) {
        let known = self.drone.notice.as_deref().map(|notice| notice.ends);
        match (known, machine.notice) {
            // A site cannot always tell our own termination from an eviction.
            _ if self.drone.state == State::Terminating => {}
            (None, Some(ends)) => {
                let given = self.machine.last_running().min(ends);
                self.edit().notice = Some(Notice::new(given, ends).into());
            }
            (Some(_), _) if machine.state >= MachineState::Stopped => {}
            (Some(known), Some(ends))
                if known.since(ends).max(ends.since(known)) > EXPIRY_JITTER_EARLIER =>
            {
                self.edit_notice(|notice| (notice.ends, notice.was_requeued) = (ends, false));
            }
            // The site has taken its notice back, so no job may be requeued for it.
            (Some(_), None) if machine.state == MachineState::Running => {
                let drone = self.edit();
                drone.withdrawn_notice = drone.notice.take();
            }
            _ => {}
        }
    }

    /// A listing that lacks a machine may be wrong. But if the site had said that it would have taken
    /// the machine by now, that is as good as its word that it has.
    pub(super) fn take_absence_after_notice(&mut self, listed: Time) {
        if self.machine.is_unlisted()
            && self.drone.notice.as_ref().is_some_and(|it| it.ends <= listed)
        {
            self.machine.note_taken();
            self.note_machine_ended(listed);
        }
    }

    /// `killed` has the end and the signal of each run in the last read that a signal has ended, by node.
    pub(super) fn find_killed_jobs(
        &mut self,
        killed: &BTreeMap<&Name, Vec<(Time, u8)>>,
        policy: &Policy,
    ) {
        let drone = self.drone();
        let has_died_of_notice = |&&(end, signal): &&(Time, u8)| {
            drone.harmful_notice(end).is_some_and(|notice| notice.has_killed(end, signal, policy))
        };
        let killed = killed.get(drone.node_name()).into_iter().flatten();
        self.node.first_killed = killed.filter(has_died_of_notice).map(|&(end, _)| end).min();
    }

    /// A call's outcome can come after the site has taken its notice back.
    pub(super) fn edit_notice(&mut self, change: impl FnOnce(&mut Notice)) {
        let drone = self.edit();
        if let Some(notice) = drone.notice.as_mut().or(drone.withdrawn_notice.as_mut()) {
            change(notice);
        }
    }
}
