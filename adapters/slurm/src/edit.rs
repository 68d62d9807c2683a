//! One change to Slurm, through slurmrestd where that can make it, and else through `scontrol`.
//!
//! Its answer says little: a list can fail and still apply in part, and `create` can succeed and
//! create nothing. So callers look at the records before and after.

use dronekeeper_api::{Command, Name, Outcome, RefusalKind};

use crate::client::Client;

pub(crate) const NOT_CREATED: &str =
    "Slurm made no record; is MaxNodeCount in slurm.conf large enough?";
/// Keeps a list of the longest names below Linux's limit of 128 KiB for one argument.
pub(crate) const LIST_LENGTH: usize = 500;
pub(crate) const NO_SUCH_NODE: &str = "Invalid node name";
pub(crate) const NO_SUCH_TRANSITION: &str = "Invalid node state";
const NOT_ALLOWED: [&str; 2] = ["Invalid user id", "Access/permission denied"];

#[derive(Debug, Clone)]
pub(crate) enum Edit<'a> {
    State {
        nodes: Vec<&'a Name>,
        state: &'static str,
        reason: Option<&'a str>,
    },
    Addresses {
        nodes: Vec<&'a Name>,
        addresses: Vec<&'a Name>,
    },
    Comment {
        nodes: Vec<&'a Name>,
        comment: &'a str,
    },
    /// The keys of a node line.
    Create(Vec<String>),
    Delete(Vec<&'a Name>),
}

impl Edit<'_> {
    pub(crate) async fn apply(self, client: &Client) -> Outcome {
        let by_rest = client.rest.as_ref().map(|rest| rest.edit(&self));
        client.change_either(by_rest, self.clone().by_scontrol(client)).await
    }

    async fn by_scontrol(self, client: &Client) -> Outcome {
        let (verb, keys) = match self {
            Self::State { nodes, state, reason } => {
                let keys = [list("NodeName", nodes), format!("State={state}")];
                (
                    "update",
                    keys.into_iter().chain(reason.map(|why| format!("Reason={why}"))).collect(),
                )
            }
            Self::Addresses { nodes, addresses } => {
                ("update", vec![list("NodeName", nodes), list("NodeAddr", addresses)])
            }
            Self::Comment { nodes, comment } => {
                ("update", vec![list("NodeName", nodes), format!("Comment={comment}")])
            }
            Self::Create(keys) => ("create", keys),
            Self::Delete(nodes) => ("delete", vec![list("NodeName", nodes)]),
        };
        scontrol(client, verb, keys).await
    }
}

/// `key=a,b,c`.
pub(crate) fn list<'a>(key: &str, names: impl IntoIterator<Item = &'a Name>) -> String {
    format!("{key}={}", names.into_iter().map(Name::as_str).collect::<Vec<_>>().join(","))
}

pub(crate) async fn scontrol(client: &Client, verb: &str, keys: Vec<String>) -> Outcome {
    run_scontrol(client, Command::change("scontrol").args([verb]).args(keys)).await
}

pub(crate) async fn run_scontrol(client: &Client, command: Command) -> Outcome {
    match client.run(command).await {
        Err(error) => error.into(),
        Ok(output) if output.code == 0 => Outcome::Done(()),
        Ok(output) if NOT_ALLOWED.iter().any(|words| output.stderr.contains(words)) => {
            Outcome::refused(RefusalKind::NotAuthorised, &output.complaint("scontrol"))
        }
        Ok(output) => Outcome::Unknown(output.complaint("scontrol")),
    }
}

/// Whether Slurm complained in these words. It may have changed some of the nodes all the same.
pub(crate) fn met(outcome: &Outcome, complaint: &str) -> bool {
    matches!(outcome, Outcome::Unknown(words) if words.contains(complaint))
}

/// The first thing that went wrong in a series of changes.
#[derive(Default)]
pub(crate) struct Trouble(Option<Outcome>);

impl Trouble {
    pub(crate) fn note(&mut self, outcome: Outcome) {
        if self.0.is_none() && outcome != Outcome::Done(()) {
            self.0 = Some(outcome);
        }
    }

    pub(crate) fn note_all(&mut self, outcomes: Vec<Outcome>) {
        outcomes.into_iter().for_each(|outcome| self.note(outcome));
    }

    pub(crate) fn or(&self, suspicion: &str) -> Outcome {
        self.0.clone().unwrap_or_else(|| Outcome::refused(RefusalKind::Invalid, suspicion))
    }

    pub(crate) fn outcome(&self) -> Outcome {
        self.0.clone().unwrap_or(Outcome::Done(()))
    }
}
