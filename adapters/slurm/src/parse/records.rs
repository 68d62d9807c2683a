//! The controller's records of the nodes, from `scontrol show node`. Unlike `sinfo`, this also shows
//! the `FUTURE` records, for which no daemon has registered yet.

use std::collections::HashMap;

use dronekeeper_api::{Command, Name, Specialised, Time, excerpt};

use super::table::value_of;

pub(crate) type Records = HashMap<Name, Record>;

pub(crate) struct Record {
    pub(crate) address: Name,
    pub(crate) dynamic: bool,
    pub(crate) cloud: bool,
    /// No daemon has ever registered for the node.
    pub(crate) future: bool,
    /// Jobs run on the node. Jobs that only wait for its machine to boot do not count.
    pub(crate) runs_jobs: bool,
    pub(crate) is_asleep: bool,
    pub(crate) is_down: bool,
    pub(crate) is_drained: bool,
    pub(crate) is_not_responding: bool,
    /// Backfill keeps the node for a job. A drain does not clear this; its next pass does.
    pub(crate) is_planned: bool,
    pub(crate) reason: Name,
    /// When the reason was set. Only `scontrol`'s answer is read for this.
    pub(crate) reason_set: Option<Time>,
    /// Only the first word of the node's comment.
    pub(crate) comment: Name,
    /// Why the controller rejected the registration of the node's daemon.
    pub(crate) rejection: Option<String>,
    pub(crate) specialised: Specialised,
}

impl Record {
    /// `state` is the base state and its flags, joined by `+`.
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
            is_not_responding: has(&["NOT_RESPONDING"]),
            is_planned: has(&["PLANNED"]),
            reason: reason.into(),
            reason_set: None,
            comment: comment.split(' ').next().unwrap_or_default().into(),
            rejection: has(&["INVALID_REG"]).then(|| excerpt(reason)),
            specialised: Specialised::default(),
        }
    }

    /// Takes all of the node's CPUs, those that jobs can have, and its `MemSpecLimit`.
    pub(crate) fn with_specialised(
        self,
        cpus: Option<u64>,
        usable: Option<u64>,
        memory_mib: Option<u64>,
    ) -> Self {
        let usable = usable.filter(|&usable| usable > 0);
        let cores = cpus.zip(usable).map_or(0, |(all, usable)| all.saturating_sub(usable));
        Self { specialised: Specialised { cores, memory_mib: memory_mib.unwrap_or(0) }, ..self }
    }
}

pub(crate) fn command() -> Command {
    Command::read("scontrol")
        .args(["--all", "--future", "--oneliner", "show", "node"])
        .env("SLURM_TIME_FORMAT", "%s")
}

pub(crate) fn parse(output: &str) -> Records {
    let parse_line = |line: &str| {
        let name = line.strip_prefix("NodeName=")?.split(' ').next()?;
        // The reason ends in who has set it and when: `[root@1767225600]`.
        let from_reason = line.split_once(" Reason=").map(|(_, rest)| rest);
        let reason = from_reason.and_then(|rest| rest.split(" [").next());
        let seconds =
            from_reason.and_then(|rest| rest.split_once('@')?.1.split_once(']')?.0.parse().ok());
        let address = value_of(line, "NodeAddr").unwrap_or_default();
        let comment =
            value_of(line, "Comment").filter(|text| *text != "(null)").unwrap_or_default();
        let record =
            Record::new(address, value_of(line, "State")?, reason.unwrap_or_default(), comment);
        let [cpus, usable, memory] =
            ["CPUTot", "CPUEfctv", "MemSpecLimit"].map(|key| value_of(line, key)?.parse().ok());
        let record = Record { reason_set: seconds.map(Time::from_secs), ..record };
        Some((name.into(), record.with_specialised(cpus, usable, memory)))
    };
    output.lines().filter_map(parse_line).collect()
}
