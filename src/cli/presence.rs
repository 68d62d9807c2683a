//! Whether a manager runs, as far as a command can tell.

use super::output::complain;
use crate::registry::{Location, Registry, RegistryError};

pub(super) enum Presence {
    /// With its process.
    Running(String),
    Stopped,
    /// There is no registry to go by. Either no manager has run yet, or it runs on another host. This
    /// holds the words that say so.
    Unknown(String),
}

impl Presence {
    pub(super) async fn of(
        registry: Option<&mut Registry>,
        location: &Location,
    ) -> Result<Self, RegistryError> {
        let Some(registry) = registry else {
            return Ok(Self::Unknown(format!(
                "There is no registry at {location}, so nothing is known of the manager, its pauses and its \
                 drones. If it runs on another host, ask it with --url."
            )));
        };
        Ok(registry.leader().await?.map_or(Self::Stopped, Self::Running))
    }

    pub(super) fn is_running(&self) -> Option<bool> {
        (!matches!(self, Self::Unknown(_))).then_some(self.process().is_some())
    }

    pub(super) fn process(&self) -> Option<&str> {
        if let Self::Running(process) = self { Some(process) } else { None }
    }

    pub(super) fn warn_if_unknown(&self) {
        if let Self::Unknown(why) = self {
            complain(&format!("warning: {why}"));
        }
    }
}
