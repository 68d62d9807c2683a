//! Which partitions can start jobs, and on what terms.

use std::collections::BTreeMap;
use std::time::Duration;

use dronekeeper_api::{Command, Name};

use super::table::{parse_time_limit, value_of};

pub(crate) type Partitions = BTreeMap<Name, Partition>;

pub(crate) struct Partition {
    /// This holds for a draining partition too: it takes no new jobs, but starts those that it has.
    pub(crate) starts_jobs: bool,
    pub(crate) max_nodes: u32,
    /// The time limit of a job that names none. This field and the next two serve only
    /// `dronekeeper check`, and are not read from slurmrestd.
    pub(crate) default_time: Option<Duration>,
    /// `None` if the partition sets no value of its own, and `Duration::MAX` for `INFINITE`.
    pub(crate) resume_timeout: Option<Duration>,
    pub(crate) suspend_time: Option<Duration>,
}

impl Partition {
    pub(crate) fn new(state: &str, max_nodes: Option<u32>) -> Self {
        Self {
            starts_jobs: !matches!(state, "DOWN" | "INACTIVE"),
            max_nodes: max_nodes.unwrap_or(u32::MAX),
            default_time: None,
            resume_timeout: None,
            suspend_time: None,
        }
    }
}

pub(crate) fn command() -> Command {
    Command::read("scontrol").args(["--all", "--oneliner", "show", "partition"])
}

pub(crate) fn parse(output: &str) -> Partitions {
    let parse_line = |line| {
        let seconds = |key| match value_of(line, key)? {
            "INFINITE" => Some(Duration::MAX),
            seconds => seconds.parse().ok().map(Duration::from_secs),
        };
        let partition = Partition {
            default_time: match value_of(line, "DefaultTime") {
                None | Some("NONE") => value_of(line, "MaxTime"),
                given => given,
            }
            .and_then(parse_time_limit),
            resume_timeout: seconds("ResumeTimeout"),
            suspend_time: seconds("SuspendTime"),
            ..Partition::new(value_of(line, "State")?, value_of(line, "MaxNodes")?.parse().ok())
        };
        Some((value_of(line, "PartitionName")?.into(), partition))
    };
    output.lines().filter_map(parse_line).collect()
}
