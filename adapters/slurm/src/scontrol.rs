//! Runs `scontrol`.
//!
//! Its exit code says little: a list can fail and still apply in part, and `create` can succeed
//! and create nothing. So callers look at the [`records`] before and after.

use std::collections::HashMap;

use dronekeeper_api::{Command, Name, Outcome, ReadError, RefusalKind, excerpt};

use crate::client::Client;
use crate::table::value_of;

pub(crate) const NOT_CREATED: &str =
    "Slurm made no record; is MaxNodeCount in slurm.conf large enough?";
/// Keeps a list of the longest names below Linux's limit of 128 KiB for one argument.
pub(crate) const LIST_LENGTH: usize = 500;
const NO_SUCH_NODE: &str = "Invalid node name";
const NOT_ALLOWED: [&str; 2] = ["Invalid user id", "Access/permission denied"];

/// A node's record. Unlike `sinfo`, `scontrol` can show those that no daemon has claimed yet.
pub(crate) struct Record {
    pub(crate) address: Name,
    pub(crate) dynamic: bool,
    /// No daemon has ever registered for it.
    pub(crate) future: bool,
    /// Why the controller turned its daemon away.
    pub(crate) rejection: Option<String>,
}

pub(crate) async fn records(client: &Client) -> Result<HashMap<Name, Record>, ReadError> {
    let command =
        Command::read("scontrol").args(["--all", "--future", "--oneliner", "show", "node"]);
    let output = client.read(command).await?;
    let parse_line = |line: &str| {
        let name = line.strip_prefix("NodeName=")?.split(' ').next()?;
        let address = value_of(line, "NodeAddr").unwrap_or_default().into();
        let state = value_of(line, "State")?;
        let (dynamic, future) = (state.contains("DYNAMIC_NORM"), state.starts_with("FUTURE"));
        let reason = line.split_once(" Reason=").filter(|_| state.contains("INVALID_REG"));
        let rejection = reason.and_then(|(_, reason)| reason.split(" [").next()).map(excerpt);
        Some((name.into(), Record { address, dynamic, future, rejection }))
    };
    Ok(String::from_utf8_lossy(&output.stdout).lines().filter_map(parse_line).collect())
}

/// `key=a,b,c`.
pub(crate) fn list<'a>(key: &str, names: impl IntoIterator<Item = &'a Name>) -> String {
    format!("{key}={}", names.into_iter().map(Name::as_str).collect::<Vec<_>>().join(","))
}

pub(crate) async fn scontrol(
    client: &Client,
    verb: &str,
    keys: impl IntoIterator<Item = String>,
) -> Outcome {
    match client.run(Command::change("scontrol").args([verb]).args(keys)).await {
        Err(error) => error.into(),
        Ok(output) if output.code == 0 => Outcome::Done(()),
        Ok(output) if NOT_ALLOWED.iter().any(|words| output.stderr.contains(words)) => {
            Outcome::refused(RefusalKind::NotAuthorised, &output.complaint("scontrol"))
        }
        Ok(output) => Outcome::Unknown(output.complaint("scontrol")),
    }
}

/// An update stops at the first name that has no record, having changed those before it.
pub(crate) fn met_unknown_name(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Unknown(words) if words.contains(NO_SUCH_NODE))
}

/// The first thing that went wrong in a series of commands.
#[derive(Default)]
pub(crate) struct Trouble(Option<Outcome>);

impl Trouble {
    pub(crate) fn note(&mut self, outcome: Outcome) {
        if self.0.is_none() && outcome != Outcome::Done(()) {
            self.0 = Some(outcome);
        }
    }

    pub(crate) fn or(&self, suspicion: &str) -> Outcome {
        self.0.clone().unwrap_or_else(|| Outcome::refused(RefusalKind::Invalid, suspicion))
    }
}
