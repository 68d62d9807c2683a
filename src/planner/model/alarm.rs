//! What an operator should look into.

use dronekeeper_api::{Name, printable};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A message names this many drones at most.
const EXAMPLES: usize = 3;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Alarm {
    /// With `subject`, it stays the same for as long as the cause does.
    // A client that is generated from the schema must not fail on a kind that a release adds.
    #[schemars(with = "String")]
    pub(crate) kind: AlarmKind,
    pub(crate) subject: Name,
    pub(crate) message: String,
}

/// The words are stored, and scripts and alerts match them. Alarms about drones are listed in the
/// order of their kinds, which is alphabetical.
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
    strum::Display,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum AlarmKind {
    /// An account has spent most of its budget.
    AccountBudget,
    /// An action on a drone failed.
    Action,
    Ambiguous,
    BackedOff,
    /// The batch system's adapter has a warning.
    BatchSystem,
    /// A slot was set down for want of a machine.
    Benched,
    /// The monthly budget is spent.
    Budget,
    /// At the rate so far, the month would cost more than its budget.
    BudgetForecast,
    /// A job without a time limit keeps a drone beyond the monthly budget.
    BudgetOverrun,
    /// Most of the monthly budget is spent.
    BudgetWarning,
    Completing,
    /// A machine type's breaker has counted failures.
    Failing,
    Frozen,
    /// A job could not be admitted to the drones, or be kept off them.
    Gate,
    JoinedOpen,
    MinCores,
    Orphaned,
    Placeholders,
    RegistryFull,
    RegistryLoss,
    Reload,
    Sink,
    /// A site's adapter has a warning.
    Site,
    Slow,
    SpendingUnknown,
    Stale,
    Stranger,
    /// Someone else has drained a slot, or set it down.
    TakenOut,
    Twins,
    /// A machine type's nodes offer less than it declares.
    Undersized,
    Undrainable,
    Unlisted,
    /// A site has not told the price of a machine type.
    Unpriced,
    Unproven,
    /// A waking slot gets no machine, and is left to wait.
    Unserved,
    /// A site has not told the size of a machine type.
    Unsized,
    Upkeep,
    /// A limit keeps warm drones from being launched.
    Warm,
    /// A kind that a later release has stored. It must not keep this one from reading the registry.
    #[serde(other)]
    Other,
}

impl AlarmKind {
    /// Whether the alarm is logged as an error, and not as a warning.
    pub(crate) fn is_severe(self) -> bool {
        matches!(self, Self::Frozen | Self::Orphaned | Self::RegistryFull | Self::RegistryLoss)
    }
}

impl Alarm {
    /// The message may hold outside text, and is made printable.
    pub(crate) fn new(kind: AlarmKind, subject: &str, message: &str) -> Self {
        Self { kind, subject: subject.into(), message: printable(message) }
    }

    /// Whether `alarms` has one of the same kind and subject, whatever its message is.
    pub(crate) fn is_among(&self, alarms: &[Self]) -> bool {
        alarms.iter().any(|other| (other.kind, &other.subject) == (self.kind, &self.subject))
    }
}

/// `a, b, c and 7 more`.
pub(crate) fn examples(names: &[Name]) -> String {
    let shown = names[..names.len().min(EXAMPLES)].join(", ");
    match names.len().saturating_sub(EXAMPLES) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
