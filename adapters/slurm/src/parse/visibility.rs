//! Whether the manager sees every job.
//!
//! With `PrivateData=jobs`, Slurm shows an ordinary user only their own jobs, and does not say
//! that it has left any out. A suspended job shows nowhere but in the queue, so its node would seem
//! empty, and its machine would be ended. A queue is therefore believed only from a user who is known
//! to be privileged. The commands and slurmrestd may act as different users, so each is tested.

use dronekeeper_api::{Outcome, ReadError, RefusalKind};

const REMEDY: &str = "use root, SlurmUser or a Slurm administrator";

/// Whether private data may be hidden from the commands' user, and from the user of slurmrestd's token.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Hidden {
    pub(crate) from_commands: bool,
    pub(crate) from_rest: bool,
    /// A test got no clear answer, so it is worth repeating soon.
    pub(crate) is_in_doubt: bool,
}

impl Hidden {
    /// Takes the outcomes of the two tests of privilege. Only `Done` shows that a user has it.
    pub(crate) fn from_tests(by_commands: &Outcome, by_rest: &Outcome) -> Self {
        let is_settled = |outcome: &Outcome| match outcome {
            Outcome::Done(()) => true,
            Outcome::Refused(refusal) => refusal.kind == RefusalKind::NotAuthorised,
            Outcome::Unknown(_) => false,
        };
        Self {
            from_commands: *by_commands != Outcome::Done(()),
            from_rest: *by_rest != Outcome::Done(()),
            is_in_doubt: !is_settled(by_commands) || !is_settled(by_rest),
        }
    }

    /// Fails if `squeue` might leave jobs out.
    pub(crate) fn check_commands(self) -> Result<(), ReadError> {
        match self.from_commands {
            true => Err(ReadError::Unavailable(format!(
                "with PrivateData=jobs, squeue's user is not known to see all jobs; {REMEDY}"
            ))),
            false => Ok(()),
        }
    }

    pub(crate) fn warning(self) -> Option<String> {
        self.from_rest.then(|| {
            format!(
                "with PrivateData=jobs, slurmrestd's token is not known to see all jobs, so they \
                 are not read through it; for the token, {REMEDY}"
            )
        })
    }
}
