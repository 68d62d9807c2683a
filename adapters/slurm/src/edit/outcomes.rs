//! What Slurm's answer to an edit means.
//!
//! The answer says little: an edit of a list of nodes can fail and still apply to some of them, and
//! `create` can succeed and create nothing. Callers that need to know read the records afterwards.

use dronekeeper_api::{Outcome, Output, RefusalKind};

pub(crate) const NO_SUCH_NODE: &str = "Invalid node name";
pub(crate) const NO_SUCH_TRANSITION: &str = "Invalid node state";
pub(crate) const NO_SUCH_RESERVATION: &str = "reservation is invalid";
const NOT_ALLOWED: [&str; 2] = ["Invalid user id", "Access/permission denied"];

/// Only a lack of rights proves that nothing was changed. Any other failure is `Unknown`.
pub(crate) fn scontrol_outcome(output: &Output) -> Outcome {
    if output.code == 0 {
        Outcome::Done(())
    } else if NOT_ALLOWED.iter().any(|words| output.stderr.contains(words)) {
        Outcome::refused(RefusalKind::NotAuthorised, &output.complaint("scontrol"))
    } else {
        Outcome::Unknown(output.complaint("scontrol"))
    }
}

/// Whether Slurm complained in these words. It may have made a part of the edit all the same.
pub(crate) fn complains_of(outcome: &Outcome, complaint: &str) -> bool {
    matches!(outcome, Outcome::Unknown(words) if words.contains(complaint))
}

/// Counts an edit as done if Slurm's complaint is one that the caller expects.
pub(crate) fn done_despite(complaint: &str, outcome: Outcome) -> Outcome {
    if complains_of(&outcome, complaint) { Outcome::Done(()) } else { outcome }
}

/// The first outcome that was not `Done`, in a series of edits that goes on after a failure.
#[derive(Default)]
pub(crate) struct FirstFailure(Option<Outcome>);

impl FirstFailure {
    pub(crate) fn note(&mut self, outcome: Outcome) {
        if self.0.is_none() && outcome != Outcome::Done(()) {
            self.0 = Some(outcome);
        }
    }

    pub(crate) fn note_all(&mut self, outcomes: Vec<Outcome>) {
        outcomes.into_iter().for_each(|outcome| self.note(outcome));
    }

    /// The outcome for a change that a later read does not show: the failure, or a refusal with
    /// `message` if Slurm reported none.
    pub(crate) fn or_refused(&self, message: &str) -> Outcome {
        self.0.clone().unwrap_or_else(|| Outcome::refused(RefusalKind::Invalid, message))
    }

    /// The failure, or `Done` if there was none.
    pub(crate) fn outcome(&self) -> Outcome {
        self.0.clone().unwrap_or(Outcome::Done(()))
    }
}
