//! How a manager marks what is its own in Slurm, so that it leaves alone what others have set.

use dronekeeper_api::Name;

pub(crate) struct Owner {
    pub(crate) manager: Name,
    /// How the reason begins whenever this manager drains a node or sets it down, and how its comments on jobs do.
    pub(crate) signature: String,
}

impl Owner {
    pub(crate) fn new(manager: &Name) -> Self {
        Self { manager: manager.clone(), signature: format!("dronekeeper {manager}:") }
    }

    /// `why`, with our signature in front. Double quotes become single ones, as `scontrol` would
    /// take them for its own quoting.
    pub(crate) fn reason(&self, why: &str) -> String {
        let why = why.trim_start_matches(&self.signature).trim();
        format!("{} {}", self.signature, why.replace('"', "'"))
    }

    /// How the names of our placeholders begin. An `Offer::key`, a dash and a number follow.
    pub(crate) fn placeholder_prefix(&self) -> String {
        format!("{}-placeholder-", self.manager)
    }

    /// How the names of our reservations begin.
    pub(crate) fn reservation_prefix(&self) -> String {
        format!("dronekeeper:{}:", self.manager)
    }

    /// The comment on the records of our drones' nodes.
    pub(super) fn comment(&self) -> String {
        format!("dronekeeper:{}", self.manager)
    }
}
