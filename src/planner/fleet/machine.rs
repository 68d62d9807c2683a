//! What the site's listings have shown of a drone's machine since the planner started.

use dronekeeper_api::{Machine, MachineState, Name, Time};

use crate::planner::model::tunables::LISTINGS_TO_BELIEVE_ABSENCE;

#[derive(Debug, Clone)]
pub(crate) struct MachineEvidence {
    state: Option<MachineState>,
    note: Option<Name>,
    twins: Box<[Option<Name>]>,
    /// Good listings in a row that lacked the machine, all begun after our last call about it.
    missed: u32,
    last_queued: Time,
    last_running: Time,
}

impl MachineEvidence {
    pub(super) fn new(now: Time) -> Self {
        Self {
            state: None,
            note: None,
            twins: Box::default(),
            missed: 0,
            last_queued: Time::default(),
            last_running: now,
        }
    }

    /// A listing has shown `machines` for the drone, and `primary` is the one that counts.
    pub(super) fn note_listed(&mut self, primary: &Machine, machines: &[Machine], now: Time) {
        let is_twin =
            |other: &&Machine| !std::ptr::eq(*other, primary) && other.state != MachineState::Ended;
        self.twins = machines.iter().filter(is_twin).map(|twin| twin.remote_id.clone()).collect();
        (self.state, self.missed) = (Some(primary.state), 0);
        match primary.state {
            MachineState::Queued => self.last_queued = now,
            MachineState::Running => self.last_running = now,
            _ => {}
        }
    }

    pub(super) fn note_missing(&mut self) {
        self.state = None;
        self.missed += 1;
    }

    /// The site has taken the machine back, although no listing says so in words.
    pub(super) fn note_taken(&mut self) {
        self.state = Some(MachineState::Ended);
    }

    /// We have launched or ended the machine, so the listings before that say nothing any more.
    pub(super) fn forget_misses(&mut self) {
        self.missed = 0;
    }

    pub(super) fn set_note(&mut self, note: Option<Name>) {
        self.note = note;
    }

    /// What the last good listing said, if it had the machine.
    pub(crate) fn state(&self) -> Option<MachineState> {
        self.state
    }

    pub(crate) fn is(&self, state: MachineState) -> bool {
        self.state == Some(state)
    }

    /// The site says in so many words that the machine runs nothing. Being unlisted is not that.
    pub(crate) fn is_switched_off(&self) -> bool {
        matches!(self.state, Some(MachineState::Stopped | MachineState::Ended))
    }

    /// The site's own words on the machine's state.
    pub(crate) fn note(&self) -> Option<&Name> {
        self.note.as_ref()
    }

    /// The further machines that claim to be this drone, with their ids if the site gives any.
    pub(crate) fn twins(&self) -> &[Option<Name>] {
        &self.twins
    }

    /// The last listing lacked the machine, although it began after our last call about it.
    pub(crate) fn was_missed(&self) -> bool {
        self.missed > 0
    }

    /// Enough such listings in a row have lacked the machine for that to be no glitch.
    pub(crate) fn is_unlisted(&self) -> bool {
        self.missed >= LISTINGS_TO_BELIEVE_ABSENCE
    }

    /// When a listing last showed the machine in the site's queue.
    pub(crate) fn last_queued(&self) -> Time {
        self.last_queued
    }

    /// When a listing last showed the machine running, or else when this evidence began.
    pub(super) fn last_running(&self) -> Time {
        self.last_running
    }
}
