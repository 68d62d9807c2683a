//! The states of a drone, and the moves between them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The life cycle, in order.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
    strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum State {
    /// The intent is recorded. The site may or may not have a machine.
    Requested,
    /// The site has a machine.
    Booting,
    /// The machine runs, and its node does not take jobs yet.
    Integrating,
    Available,
    /// Its node is to take no more jobs.
    Draining,
    /// One read has shown that it has none. A second will end it.
    Drained,
    /// Its machine and then its node's record are being removed. There is no way back.
    Terminating,
}

impl State {
    /// Whether a drone may move from this state to `next`.
    ///
    /// Nothing leaves `Terminating`: the termination may be under way, and a job that started on
    /// the node would be killed. An available, draining or drained drone enters its own state again
    /// when only its reason changes.
    pub(in crate::planner) fn may_become(self, next: Self) -> bool {
        use State::{Available, Booting, Drained, Draining, Integrating, Requested, Terminating};

        match self {
            Requested => matches!(next, Booting | Draining | Terminating),
            Booting => matches!(next, Integrating | Draining | Terminating),
            Available => matches!(next, Integrating | Available | Draining | Terminating),
            Integrating => matches!(next, Available | Draining | Terminating),
            Draining | Drained => matches!(next, Integrating | Draining | Drained | Terminating),
            Terminating => false,
        }
    }
}
