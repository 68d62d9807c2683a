//! The signals by which a job can be told to write a checkpoint.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Each has the number that Linux gives it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Signal {
    /// Hang-up.
    Hup = 1,
    /// Interrupt.
    Int = 2,
    /// The first of the two that programs define for themselves.
    Usr1 = 10,
    /// The second of those.
    Usr2 = 12,
    /// Alarm.
    Alrm = 14,
    /// A request to end.
    Term = 15,
    /// Urgent. It is the only one here that a program ignores unless it has a handler.
    Urg = 23,
    /// CPU time is up.
    Xcpu = 24,
}

impl Signal {
    /// Whether a job that the signal of this `number` has killed under a notice is taken to have died of
    /// that notice. A host takes a machine back by SIGTERM and SIGKILL, and we may have sent `ours`.
    pub fn comes_with_a_notice(number: u8, ours: Option<Self>) -> bool {
        const KILL: u8 = 9;
        [KILL, Self::Term as u8].contains(&number) || ours.is_some_and(|it| it as u8 == number)
    }
}
