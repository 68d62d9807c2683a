//! The `moab` site: each drone is a pilot job on a cluster that Moab schedules. See
//! docs/opportunistic.md.
//!
//! This crate takes the site's keys as `MoabConfig`, and implements `Host` of the `pilot` crate,
//! which makes a site of it. It submits with `msub`, holds with `mjobctl`, ends with `canceljob`,
//! and returns the jobs that `showq` lists.

mod config;
mod showq;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use dronekeeper_api::{
    Command, Executor, Launch, MachineRef, Mark, Name, Outcome, Output, ReadError, RefusalKind,
    Time, is_plain_name,
};
use dronekeeper_pilot::{Host, Job, environment, exports, short_tag, tag};
use tokio::sync::OnceCell;

pub use self::config::MoabConfig;
use self::config::PilotType;

/// Replaces the slashes of a tag in a job's name, because that name is also used for the job's
/// output file.
const SLASH: &str = "+";

struct Moab {
    name: Name,
    executor: Arc<dyn Executor>,
    types: BTreeMap<Name, PilotType>,
    user: OnceCell<String>,
}

impl Moab {
    async fn read(&self, command: Command) -> Result<String, ReadError> {
        let output = self.executor.run(&command).await?.successful(&command.program)?;
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    async fn showq(&self, option: Option<&str>) -> Result<String, ReadError> {
        let user =
            self.user.get_or_try_init(|| self.read(Command::read("id").args(["-un"]))).await?;
        self.read(Command::read("showq").args(option).args([
            "--xml",
            "-w",
            &format!("user={user}"),
        ]))
        .await
    }

    async fn change(&self, command: Command) -> Outcome {
        match self.executor.run(&command).await {
            Ok(output) if output.code == 0 => Outcome::Done(()),
            Ok(output) => Outcome::Unknown(output.complaint(&command.program)),
            Err(error) => error.into(),
        }
    }

    fn msub(&self, mark: &Mark, machine: &MachineRef) -> Result<Command, Outcome<Name>> {
        let kind = machine.machine_type.as_ref().and_then(|name| self.types.get(name));
        let kind = kind.ok_or_else(|| {
            Outcome::refused(RefusalKind::Invalid, "there is no such machine type")
        })?;
        let (hardware, variables) = (
            &machine.hardware,
            environment(kind.walltime, &kind.variables, mark, &self.name, machine),
        );
        let gpus = Some(hardware.gpus).filter(|gpus| *gpus > 0).map(|gpus| format!(":gpus={gpus}"));
        let nodes = kind
            .node_request
            .clone()
            .unwrap_or_else(|| format!("1:ppn={}{}", hardware.cores, gpus.unwrap_or_default()));
        let resources = format!(
            "walltime={},mem={}mb,nodes={nodes}",
            kind.walltime.as_secs(),
            hardware.memory.mib()
        );
        let tags = [short_tag(mark, &self.name, &machine.drone), tag(mark, &self.name, machine)];
        let msub = Command::submit("msub")
            .args(["-j", "oe", "-m", "p", "-l", &resources])
            .args(&kind.msub_options)
            .args(["-N", &tags.join("/").replace('/', SLASH)]);
        if let Some(command) = &kind.start_command {
            return Ok(msub.input(format!("#!/bin/sh\n{}{command}\n", exports(&variables)?)));
        }
        // A value in msub's `-v` list cannot hold a comma, a space, a quote or a semicolon. Such a
        // variable is listed by its name alone, and msub takes the value from its own environment.
        let (mut msub, mut listed) = (msub, Vec::new());
        for (name, value) in variables.into_iter().filter(|(_, value)| !value.is_empty()) {
            if value.contains([',', ' ', '\'', '"', ';']) {
                msub = msub.env(&name, value);
                listed.push(name);
            } else {
                listed.push(format!("{name}={value}"));
            }
        }
        Ok(msub.args(["-v", &listed.join(",")]).args(&kind.script))
    }

    async fn submit_one(&self, mark: &Mark, machine: &MachineRef) -> Outcome<Name> {
        match self.msub(mark, machine) {
            Ok(command) => self
                .executor
                .run(&command)
                .await
                .map_or_else(Outcome::from, |output| submitted(&output)),
            Err(refusal) => refusal,
        }
    }
}

/// The outcome of an `msub`, with the job's id. An id is a number, perhaps with a server's name
/// before or after it.
fn submitted(output: &Output) -> Outcome<Name> {
    let stdout = String::from_utf8_lossy(&output.stdout);
    let is_id = |line: &&str| {
        is_plain_name(line) && line.split('.').any(|part| part.parse::<u64>().is_ok())
    };
    let (said, complaint) = (output.stderr.to_lowercase(), output.complaint("msub"));
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));
    match stdout.lines().map(str::trim).rfind(is_id) {
        Some(id) if output.code == 0 => Outcome::Done(id.into()),
        _ if output.code == 0 || says(&["timed out", "timeout", "communication", "connection"]) => {
            Outcome::Unknown(complaint)
        }
        _ if says(&["maxjob", "maxijob", "maxsubmitjobs", "maximum number of jobs"]) => {
            Outcome::refused(RefusalKind::OverQuota, &complaint)
        }
        _ if says(&["cannot submit", "cannot open", "invalid", "violates"]) => {
            Outcome::refused(RefusalKind::Invalid, &complaint)
        }
        _ => Outcome::Unknown(complaint),
    }
}

#[async_trait]
impl Host for Moab {
    /// Reads the unfinished jobs first, and then the completed ones. A job that ends between the
    /// two reads is then in one list or both. In the other order it could be in neither.
    async fn jobs(&self) -> Result<Vec<Job>, ReadError> {
        let mut jobs = BTreeMap::new();
        for which in [None, Some("-c")] {
            let xml = self.showq(which).await?;
            jobs.extend(
                showq::parse(&xml, which.is_none())?.into_iter().map(|job| (job.id.clone(), job)),
            );
        }
        Ok(jobs.into_values().collect())
    }

    async fn submit(&self, mark: &Mark, _: &Launch, machines: &[MachineRef]) -> Vec<Outcome<Name>> {
        let mut outcomes = Vec::new();
        for machine in machines {
            outcomes.push(self.submit_one(mark, machine).await);
        }
        outcomes
    }

    async fn hold(&self, _: &Name, ids: &[&str]) -> Outcome {
        for id in ids {
            let outcome = self.change(Command::change("mjobctl").args(["-h", "user", id])).await;
            if outcome.problem().is_some() {
                return outcome;
            }
        }
        Outcome::Done(())
    }

    async fn cancel(&self, _: &Name, ids: &[&str]) -> Outcome {
        self.change(Command::change("canceljob").args(ids.iter().copied())).await
    }

    async fn submit_times(&self, _: &Name) -> Result<BTreeMap<Name, Time>, ReadError> {
        showq::submit_times(&self.showq(None).await?)
    }

    /// All machine types submit to the same queue.
    fn shares_a_queue(&self, _: &Name, _: &Name) -> bool {
        true
    }
}
