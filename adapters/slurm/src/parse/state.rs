//! What Slurm's state words mean, for releases 22.05 to 26.05.

use dronekeeper_api::{NodeStatus, Power};

/// All that `sinfo`'s `StateLong` and `StateComplete` say of a node. Either may lack a flag that the
/// other has, so both are read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct State {
    /// The node has jobs.
    pub(super) busy: bool,
    pub(super) drain: bool,
    /// The fail flag. dronekeeper never sets it.
    pub(super) fail: bool,
    pub(super) planned: bool,
    pub(super) reserved: bool,
    pub(super) down: bool,
    pub(super) cloud: bool,
    pub(super) completing: bool,
    /// The node's own daemon, or `scontrol create`, made its record.
    pub(super) dynamic: bool,
    powering_up: bool,
    powering_down: bool,
    powered_down: bool,
    not_responding: bool,
    /// The node takes no jobs.
    unusable: bool,
    /// The node is wanted for something else, such as a reservation or a reboot. It counts as
    /// available while it has jobs, and no longer once it is empty.
    set_aside: bool,
    /// The node's base state, such as `idle` or `mixed`, is one that runs jobs.
    working: bool,
}

impl State {
    pub(super) fn parse(long: &str, complete: &str) -> Self {
        let mut state = Self::default();
        let word = long.trim_end_matches(|suffix| flag_for_suffix(suffix).is_some());
        let suffixes = long[word.len()..].chars().filter_map(flag_for_suffix);
        suffixes.for_each(|flag| state.add(flag));
        complete.split('+').chain([word]).for_each(|word| state.add(word));
        state
    }

    fn add(&mut self, word: &str) {
        match word {
            "" => {}
            "idle" => self.working = true,
            "allocated" | "mixed" => (self.working, self.busy) = (true, true),
            "completing" => (self.working, self.busy, self.completing) = (true, true, true),
            "planned" => (self.working, self.planned) = (true, true),
            "drain" | "drained" => self.drain = true,
            "draining" => (self.drain, self.busy) = (true, true),
            "fail" => self.fail = true,
            "failing" => (self.fail, self.busy) = (true, true),
            "down" => self.down = true,
            "not_responding" => self.not_responding = true,
            "maint" | "maintenance" | "reserved" => (self.set_aside, self.reserved) = (true, true),
            "reboot_requested" | "power_down" | "blocked" | "perfctrs" => self.set_aside = true,
            "cloud" => self.cloud = true,
            "dynamic_norm" => self.dynamic = true,
            // These name a kind of record or a command, and say nothing about the node's state.
            "external" | "dynamic_future" | "cancel_reboot" | "undrain" | "resume" => {}
            "powering_up" => (self.unusable, self.powering_up) = (true, true),
            "powering_down" => (self.unusable, self.powering_down) = (true, true),
            "powered_down" => (self.unusable, self.powered_down) = (true, true),
            "reboot" | "reboot_issued" | "power_up" | "future" | "inval" | "invalid_reg"
            | "error" | "unknown" => {
                self.unusable = true;
            }
            _a_word_of_a_later_release => self.unusable = true,
        }
    }

    pub(super) fn is_dead(self) -> bool {
        self.down && self.not_responding
    }

    /// A node can have two of the flags, as when it is asked to wake while it wakes. The first arm
    /// that matches decides.
    pub(super) fn power(self) -> Power {
        match self {
            Self { powering_up: true, .. } => Power::Waking,
            Self { powering_down: true, .. } => Power::Suspending,
            Self { powered_down: true, .. } => Power::Off,
            _ => Power::On,
        }
    }

    /// The first arm that matches decides. docs/slurm.md has the same table.
    pub(super) fn status(self) -> NodeStatus {
        match self {
            _ if self.is_dead() => NodeStatus::Drained,
            Self { drain: true, busy: true, .. } | Self { fail: true, busy: true, .. } => {
                NodeStatus::Draining
            }
            Self { drain: true, .. } | Self { fail: true, .. } => NodeStatus::Drained,
            Self { down: true, .. }
            | Self { not_responding: true, .. }
            | Self { unusable: true, .. }
            | Self { set_aside: true, busy: false, .. }
            | Self { working: false, .. } => NodeStatus::NotAvailable,
            Self { working: true, .. } => NodeStatus::Available,
        }
    }
}

/// `StateLong` shows some flags as a character after the state, as in `idle~`.
fn flag_for_suffix(suffix: char) -> Option<&'static str> {
    Some(match suffix {
        '$' => "maintenance",
        '^' => "reboot_issued",
        '@' => "reboot_requested",
        '#' => "powering_up",
        '%' => "powering_down",
        '~' => "powered_down",
        '!' => "power_down",
        '*' => "not_responding",
        '+' => "completing",
        '-' => "planned",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use NodeStatus::{Available, Drained, Draining, NotAvailable};

    use super::*;

    #[test]
    fn states_of_later_releases() {
        let cases = [
            ("mixed-", "mixed+planned", Available, true),
            ("allocated+", "allocated+completing", Available, true),
            ("draining", "mixed+drain", Draining, true),
            ("failing", "mixed+fail", Draining, true),
            ("blocked", "idle+blocked", NotAvailable, false),
            ("idle", "idle+external", Available, false),
            ("idle~", "idle+cloud+powered_down", NotAvailable, false),
            ("mixed*", "mixed+not_responding", NotAvailable, true),
            ("drained*", "idle+drain+not_responding", Drained, false),
            ("maint", "down+maintenance+not_responding", Drained, false),
            ("idle", "idle+?", NotAvailable, false),
            ("hibernating", "mixed+hibernating", NotAvailable, true),
            ("cloud", "", NotAvailable, false),
            ("", "", NotAvailable, false),
        ];
        for (long, complete, status, busy) in cases {
            let state = State::parse(long, complete);
            assert_eq!((state.status(), state.busy), (status, busy), "{long} {complete}");
        }
    }
}
