//! A server, as Nova shows it.

use std::collections::BTreeMap;

use dronekeeper_api::{MachineState, Name, Outcome, RefusalKind, excerpt};
use dronekeeper_cloud::{Placement, Vm};
use serde::Deserialize;

use crate::is_about_quota;

pub(crate) const OWNER: &str = "dronekeeper:owner";
pub(crate) const LABEL: &str = "dronekeeper:drone";

#[derive(Deserialize)]
pub(crate) struct Server {
    pub(crate) id: Name,
    #[serde(default)]
    name: String,
    status: String,
    #[serde(default)]
    metadata: BTreeMap<String, String>,
    #[serde(default)]
    addresses: BTreeMap<String, Vec<Address>>,
    fault: Option<Fault>,
    #[serde(rename = "OS-EXT-STS:task_state")]
    task: Option<String>,
    #[serde(rename = "hostId", default)]
    host: String,
    /// When the server first ran, or `None` if it never has. If the cloud hides this field, we
    /// assume that the server may have run, and so may have jobs.
    #[serde(rename = "OS-SRV-USG:launched_at", default = "perhaps")]
    launched: Option<String>,
}

fn perhaps() -> Option<String> {
    Some(String::new())
}

#[derive(Deserialize)]
struct Address {
    addr: Name,
    #[serde(rename = "OS-EXT-IPS:type")]
    kind: Option<String>,
}

#[derive(Deserialize)]
struct Fault {
    message: String,
}

impl Server {
    fn state(&self) -> MachineState {
        match self.status.as_str() {
            "BUILD" => MachineState::Booting,
            "ACTIVE" | "MIGRATING" | "PASSWORD" | "REBOOT" | "HARD_REBOOT" | "RESIZE"
            | "VERIFY_RESIZE" | "REVERT_RESIZE" => MachineState::Running,
            "SHUTOFF" | "SHELVED" | "SHELVED_OFFLOADED" => MachineState::Stopped,
            "ERROR" if self.launched.is_none() => MachineState::Stopped,
            "DELETED" | "SOFT_DELETED" => MachineState::Ended,
            // Paused, suspended, out of reach, or in error after a failed migration. Such a server
            // may still have jobs, so it must not count as stopped.
            _ => MachineState::Error,
        }
    }

    fn note(&self) -> String {
        let fault = self.fault.as_ref().map(|fault| format!(": {}", fault.message));
        excerpt(&format!("the server is {}{}", self.status, fault.unwrap_or_default()))
    }

    pub(crate) fn placement(&self) -> Placement {
        let note = self.note();
        let is_full = ["No valid host", "Exceeded maximum number of retries"]
            .iter()
            .any(|words| note.contains(words));
        let kind = match self.status.as_str() {
            "BUILD" if self.host.is_empty() || self.task.as_deref() == Some("scheduling") => {
                return Placement::Pending;
            }
            "ERROR" if is_full => RefusalKind::NoCapacity,
            "ERROR" if is_about_quota(&note) => RefusalKind::OverQuota,
            "ERROR" if self.launched.is_none() => RefusalKind::Invalid,
            _ => return Placement::Placed,
        };
        Placement::Failed(Outcome::refused(kind, &note))
    }
}

impl From<Server> for Vm {
    fn from(mut server: Server) -> Self {
        let (state, note) = (server.state(), server.note().into());
        let all = server
            .addresses
            .iter()
            .flat_map(|(network, all)| all.iter().map(move |one| (network, one)));
        let mut all: Vec<_> = all.collect();
        all.sort_by_key(|(_, one)| {
            (one.kind.as_deref() == Some("floating"), one.addr.contains(':'))
        });
        Self {
            addresses: all
                .into_iter()
                .map(|(network, one)| (network.clone(), one.addr.clone()))
                .collect(),
            owner: server.metadata.remove(OWNER).unwrap_or_default(),
            label: server.metadata.remove(LABEL).unwrap_or(server.name),
            id: server.id,
            state,
            note,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_server_in_error_is_harmless_only_if_it_is_known_never_to_have_run() {
        let state = |launched: Option<Option<&str>>| {
            let mut server = json!({"id": "a", "status": "ERROR"});
            launched.into_iter().for_each(|at| server["OS-SRV-USG:launched_at"] = at.into());
            serde_json::from_value::<Server>(server).unwrap().state()
        };
        assert_eq!(
            [Some(None), Some(Some("2026-01-01T00:00:00")), None].map(state),
            [MachineState::Stopped, MachineState::Error, MachineState::Error]
        );
    }
}
