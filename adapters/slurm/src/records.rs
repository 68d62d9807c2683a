//! The nodes' records. Unlike `sinfo`, these include those that no daemon has claimed yet.

use std::collections::HashMap;

use dronekeeper_api::{Command, Name, ReadError, excerpt};

use crate::client::Client;
use crate::table::value_of;

pub(crate) type Records = HashMap<Name, Record>;

pub(crate) struct Record {
    pub(crate) address: Name,
    pub(crate) dynamic: bool,
    pub(crate) cloud: bool,
    /// No daemon has ever registered for it.
    pub(crate) future: bool,
    /// Jobs run on it, as opposed to waiting there for its machine.
    pub(crate) runs_jobs: bool,
    pub(crate) is_asleep: bool,
    pub(crate) is_down: bool,
    pub(crate) is_drained: bool,
    pub(crate) is_silent: bool,
    pub(crate) reason: Name,
    /// Its first word.
    pub(crate) comment: Name,
    /// Why the controller turned its daemon away.
    pub(crate) rejection: Option<String>,
}

impl Record {
    /// `state` is the base and its flags, joined by `+`.
    pub(crate) fn new(address: &str, state: &str, reason: &str, comment: &str) -> Self {
        let has = |words: &[&str]| {
            state.split('+').any(|word| words.iter().any(|one| one.eq_ignore_ascii_case(word)))
        };
        Self {
            address: address.into(),
            dynamic: has(&["DYNAMIC_NORM"]),
            cloud: has(&["CLOUD"]),
            future: has(&["FUTURE"]),
            runs_jobs: has(&["ALLOCATED", "MIXED"]) && !has(&["POWERING_UP", "POWERED_DOWN"]),
            is_asleep: has(&["POWERING_DOWN", "POWERED_DOWN"]) && !has(&["POWERING_UP"]),
            is_down: has(&["DOWN"]),
            is_drained: has(&["DRAIN"]),
            is_silent: has(&["NOT_RESPONDING"]),
            reason: reason.into(),
            comment: comment.split(' ').next().unwrap_or_default().into(),
            rejection: has(&["INVALID_REG"]).then(|| excerpt(reason)),
        }
    }
}

pub(crate) async fn records(client: &Client) -> Result<Records, ReadError> {
    let by_rest = client.rest.as_ref().map(|rest| rest.records());
    client.either(by_rest, by_scontrol(client)).await
}

async fn by_scontrol(client: &Client) -> Result<Records, ReadError> {
    let command =
        Command::read("scontrol").args(["--all", "--future", "--oneliner", "show", "node"]);
    let output = client.read(command).await?;
    let parse_line = |line: &str| {
        let name = line.strip_prefix("NodeName=")?.split(' ').next()?;
        let reason = line.split_once(" Reason=").and_then(|(_, rest)| rest.split(" [").next());
        let address = value_of(line, "NodeAddr").unwrap_or_default();
        let comment = value_of(line, "Comment").filter(|it| *it != "(null)").unwrap_or_default();
        Some((
            name.into(),
            Record::new(address, value_of(line, "State")?, reason.unwrap_or_default(), comment),
        ))
    };
    Ok(String::from_utf8_lossy(&output.stdout).lines().filter_map(parse_line).collect())
}
