//! Operators' orders, and what is kept of them.

use std::fmt;

use dronekeeper_api::{DroneId, Name, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Reason, examples};

/// An order may wait in the registry until a manager runs. It names its drones, and not a filter,
/// so that it cannot hit drones that were launched after it was given.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Order {
    /// These frozen drones really are lost.
    ConfirmLost(Vec<DroneId>),
    Drain(Vec<DroneId>),
    /// End these now, whatever runs on them.
    Force(Vec<DroneId>),
    /// Launch nothing at this site, or anywhere.
    Pause(Option<Name>),
    Unpause(Option<Name>),
    /// Pause everywhere, and drain every drone that there is or that turns up.
    WindDown,
    /// The same, but end them now, whatever runs on them.
    ForcedWindDown,
    /// The month that held `at` had cost so much by then: the whole pool, or one account.
    Spent {
        amount: f64,
        account: Option<Name>,
        at: Time,
    },
}

/// What a drone keeps of the order to end it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ordered {
    pub(crate) by: Name,
    pub(crate) is_forced: bool,
}

/// Launches are paused.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Pause {
    /// Without one, at all sites.
    pub(crate) site: Option<Name>,
    pub(crate) by: Name,
    pub(crate) since: Time,
    /// All drones are being drained, too.
    pub(crate) winding_down: bool,
}

impl Order {
    pub(crate) fn drones(&self) -> &[DroneId] {
        match self {
            Self::ConfirmLost(drones) | Self::Drain(drones) | Self::Force(drones) => drones,
            _ => &[],
        }
    }

    pub(crate) fn is_wind_down(&self) -> bool {
        matches!(self, Self::WindDown | Self::ForcedWindDown)
    }
}

impl fmt::Display for Order {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<Name> = self.drones().iter().map(|id| id.as_name().clone()).collect();
        let drones = examples(&names);
        match self {
            Self::ConfirmLost(_) => write!(out, "take {drones} for lost"),
            Self::Drain(_) => write!(out, "drain {drones}"),
            Self::Force(_) => write!(out, "end {drones} by force"),
            Self::Pause(Some(site)) => write!(out, "pause launches at {site}"),
            Self::Pause(None) => write!(out, "pause all launches"),
            Self::Unpause(Some(site)) => write!(out, "unpause launches at {site}"),
            Self::Unpause(None) => write!(out, "unpause all launches"),
            Self::WindDown => write!(out, "wind the pool down"),
            Self::ForcedWindDown => write!(out, "wind the pool down by force"),
            Self::Spent { amount, account: None, .. } => write!(out, "count {amount} as spent"),
            Self::Spent { amount, account: Some(account), .. } => {
                write!(out, "count {amount} as spent by account {account}")
            }
        }
    }
}

impl Ordered {
    pub(crate) fn reason(&self) -> Reason {
        if self.is_forced {
            Reason::Forced(self.by.clone())
        } else {
            Reason::Ordered(self.by.clone())
        }
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.site {
            _ if self.winding_down => write!(out, "the pool is winding down")?,
            Some(site) => write!(out, "launches at {site} are paused")?,
            None => write!(out, "all launches are paused")?,
        }
        write!(out, ", by order of {} since {}", self.by, self.since)
    }
}
