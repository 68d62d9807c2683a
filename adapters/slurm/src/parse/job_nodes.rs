//! Which nodes the jobs in the queue run on, or name. It is read before a node's record is deleted.

use std::collections::HashSet;

use dronekeeper_api::{Command, Name, hostlist};

use super::squeue::SQUEUE_VARIABLES;
use super::table::given;

#[derive(Default)]
pub(crate) struct JobNodes {
    /// The nodes that hold a job.
    pub(crate) occupied: HashSet<Name>,
    /// The nodes in any job's `--nodelist` or `--exclude`.
    pub(crate) named: HashSet<Name>,
    /// The nodes that backfill keeps for a waiting job.
    pub(crate) planned: HashSet<Name>,
}

impl JobNodes {
    /// Takes the host lists that one job runs on, requires, excludes and is planned for.
    pub(crate) fn add(&mut self, [occupied, required, excluded, planned]: [&str; 4]) {
        let expand = |list| hostlist::expand(list).unwrap_or_default();
        self.occupied.extend(expand(occupied));
        self.named.extend(expand(required).into_iter().chain(expand(excluded)));
        self.planned.extend(given(planned).into_iter().flat_map(expand));
    }
}

pub(crate) fn command() -> Command {
    // Before 24.05 only `--format` has the excluded nodes, and `--Format` does not.
    Command::read("squeue")
        .args(["--noheader", "--all", "--local", "--format=%N|%n|%x|%Y"])
        .without_env(&SQUEUE_VARIABLES)
}

pub(crate) fn parse(output: &str) -> JobNodes {
    let mut found = JobNodes::default();
    for line in output.lines().filter(|line| *line != "|||(null)") {
        let mut lists = line.split('|');
        found.add(std::array::from_fn(|_| lists.next().unwrap_or_default()));
    }
    found
}
