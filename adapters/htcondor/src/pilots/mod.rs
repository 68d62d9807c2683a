//! The `htcondor` site: each drone is a pilot job in another pool.
//!
//! `Schedds` implements `Host` of the `pilot` crate, which makes a site of it. It takes machines to
//! submit and job ids to hold or remove, and returns the schedds' jobs. `description` and
//! `template` turn the operator's submit file into the description of one batch.

mod config;
mod description;
mod template;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dronekeeper_api::{
    Command, Executor, Launch, MachineRef, MachineState, Mark, Name, Outcome, Output, ReadError,
    RefusalKind, Time,
};
use dronekeeper_pilot::{Host, Job, machine_type_in};

pub use self::config::PilotConfig;
use self::config::PilotType;
use crate::table::{self, Cell, free_text};

/// The job attribute that holds a pilot's tag.
pub(crate) const TAG: &str = "DronekeeperTag";
/// The job attribute that holds a pilot's walltime in seconds. It is stored in the job, so that the
/// pilot's end stays known when the configuration changes.
const WALLTIME: &str = "DronekeeperWalltime";
const OUR_HOLD: &str = "withdrawn by dronekeeper";
const SPOOLING: u32 = 16;

struct Schedds {
    name: Name,
    executor: Arc<dyn Executor>,
    types: BTreeMap<Name, Kind>,
}

struct Kind {
    keys: PilotType,
    template: String,
}

impl Schedds {
    async fn change(&self, command: Command, route: &Name, constraint: &str) -> Outcome {
        let schedd = self.types.get(route).map(|kind| kind.keys.schedd()).unwrap_or_default();
        let command = command.args(schedd).args(["-constraint", constraint]);
        match self.executor.run(&command).await {
            Ok(output) if output.code == 0 => Outcome::Done(()),
            Ok(output) => Outcome::Unknown(output.complaint(&command.program)),
            Err(error) => error.into(),
        }
    }
}

/// A constraint that matches the jobs with these ids. The ids need no escaping, as we have built
/// them from parsed numbers.
fn any_of(ids: &[&str]) -> String {
    format!(r#"stringListMember(strcat(ClusterId, ".", ProcId), "{}")"#, ids.join(","))
}

fn job(cells: &[Cell<'_>], route: &Name, types: &BTreeMap<Name, Kind>) -> Option<Job> {
    let &[cluster, process, status, hold_code, age, walltime, hold_reason, tag] = cells else {
        return None;
    };
    let (id, why) = (
        format!("{}.{}", cluster.number::<u64>()?, process.number::<u64>()?),
        hold_reason.text().unwrap_or_default(),
    );
    let (state, word) = match status.number::<u8>()? {
        1 => (MachineState::Queued, "idle"),
        2 | 6 => (MachineState::Running, "running"),
        3 => (MachineState::Ended, "removed"),
        4 => (MachineState::Ended, "completed"),
        5 if why.starts_with(OUR_HOLD) => (MachineState::Queued, "held"),
        5 if hold_code.number() == Some(SPOOLING) => (MachineState::Booting, "spooling"),
        5 => (MachineState::Stopped, "held"),
        // A suspended pilot may be resumed, and its jobs with it, so it does not count as stopped.
        _ => (MachineState::Error, "suspended"),
    };
    let note = if word == "held" {
        format!("job {id} is held: {why}")
    } else {
        format!("job {id} is {word}")
    };
    let tag = tag.text().unwrap_or_default();
    // A pilot that was submitted before its type was given a walltime lacks the attribute. The host
    // ends it all the same, so fall back on the configured walltime.
    let configured = || types.get(machine_type_in(&tag)?)?.keys.walltime;
    let walltime = walltime.number().map(Duration::from_secs).or_else(configured);
    let has_started = matches!(state, MachineState::Running | MachineState::Error);
    let age = age.number().filter(|_| has_started).map(Duration::from_secs);
    Some(Job {
        id: id.into(),
        route: route.clone(),
        tag: tag.into(),
        state,
        is_held: state == MachineState::Queued && word == "held",
        is_preempted: false,
        expires: walltime.zip(age).map(|(walltime, age)| Time::now() - age + walltime),
        note: note.into(),
    })
}

/// The job ids in the output of `condor_submit -terse`, which has lines such as `7.0 - 7.2`.
fn submitted_ids(stdout: &str) -> impl Iterator<Item = Name> {
    let ranges = stdout.lines().filter_map(|line| {
        let (first, last) = line.trim().split_once(" - ")?;
        let (cluster, first) = first.split_once('.')?;
        Some((
            cluster.parse::<u64>().ok()?,
            first.parse::<u16>().ok()?..=last.split_once('.')?.1.parse().ok()?,
        ))
    });
    ranges.flat_map(|(cluster, processes)| {
        processes.map(move |process| format!("{cluster}.{process}").into())
    })
}

/// The outcome of a `condor_submit` that did not return the expected ids. A batch is one
/// transaction, so an error before its commit proves that nothing was submitted. In any other case
/// the outcome is unknown.
fn failure<T>(output: &Output) -> Outcome<T> {
    let (said, complaint) = (output.stderr.to_lowercase(), output.complaint("condor_submit"));
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));
    let kind = match () {
        () if says(&["max_jobs"]) => RefusalKind::OverQuota,
        () if output.code == 0 || !says(&["error"]) || says(&["commit", "spool"]) => {
            return Outcome::Unknown(complaint);
        }
        () if says(&["authenticat", "permission denied"]) => RefusalKind::NotAuthorised,
        () => RefusalKind::Invalid,
    };
    Outcome::refused(kind, &complaint)
}

#[async_trait]
impl Host for Schedds {
    /// Runs one `condor_q` for each schedd that a machine type submits to. Usually there is just
    /// one.
    async fn jobs(&self) -> Result<Vec<Job>, ReadError> {
        let schedds: BTreeMap<_, _> =
            self.types.iter().map(|(name, kind)| (kind.keys.schedd(), name)).collect();
        // Compute a pilot's age by the schedd's clock alone, as that clock may differ from ours.
        let age = "(ServerTime ?: time()) - JobCurrentStartDate";
        let numbers = ["ClusterId", "ProcId", "JobStatus", "HoldReasonCode", age, WALLTIME]
            .map(str::to_owned);
        let columns = [&numbers[..], &["HoldReason", TAG].map(free_text)].concat();
        let mut found = Vec::new();
        for (options, route) in schedds {
            let query = Command::read("condor_q").args(options);
            found.extend(
                table::read(&*self.executor, query, &columns, |cells| {
                    job(cells, route, &self.types)
                })
                .await?
                .1,
            );
        }
        Ok(found)
    }

    async fn submit(
        &self,
        mark: &Mark,
        launch: &Launch,
        machines: &[MachineRef],
    ) -> Vec<Outcome<Name>> {
        let for_all = |outcome| vec![outcome; machines.len()];
        let kind = self
            .types
            .get(&launch.machine_type)
            .ok_or_else(|| "there is no such machine type".to_owned());
        let (kind, description) =
            match kind.and_then(|kind| Ok((kind, kind.describe(mark, &self.name, machines)?))) {
                Ok(described) => described,
                Err(why) => return for_all(Outcome::refused(RefusalKind::Invalid, &why)),
            };
        let command = Command::submit("condor_submit")
            .args(["-terse"])
            .args(&kind.keys.submit_options)
            .input(description);
        let output = match self.executor.run(&command).await {
            Ok(output) => output,
            Err(error) => return for_all(error.into()),
        };
        let ids: Vec<Name> = submitted_ids(&String::from_utf8_lossy(&output.stdout))
            .take(machines.len() + 1)
            .collect();
        match output.code == 0 && ids.len() == machines.len() {
            true => ids.into_iter().map(Outcome::Done).collect(),
            false => for_all(failure(&output)),
        }
    }

    async fn hold(&self, route: &Name, ids: &[&str]) -> Outcome {
        let hold = Command::change("condor_hold").args(["-reason", OUR_HOLD]);
        self.change(hold, route, &format!("JobStatus == 1 && {}", any_of(ids))).await
    }

    async fn cancel(&self, route: &Name, ids: &[&str]) -> Outcome {
        self.change(Command::change("condor_rm"), route, &any_of(ids)).await
    }

    /// Adds `.0` to a bare cluster number, which is all that old releases of TARDIS kept.
    fn full_id(id: &Name) -> Name {
        if id.contains('.') { id.clone() } else { format!("{id}.0").into() }
    }

    async fn submit_times(&self, route: &Name) -> Result<BTreeMap<Name, Time>, ReadError> {
        let schedd = self.types.get(route).map(|kind| kind.keys.schedd()).unwrap_or_default();
        let columns = [r#"strcat(ClusterId, ".", ProcId)"#, "QDate"].map(str::to_owned);
        let parse = |cells: &[Cell<'_>]| {
            let &[id, seconds] = cells else { return None };
            Some((id.text()?, Time::from_secs(seconds.number()?)))
        };
        let query = Command::read("condor_q").args(schedd);
        Ok(table::read(&*self.executor, query, &columns, parse).await?.1.into_iter().collect())
    }

    fn boot_digest(&self, machine_type: &str) -> Option<u64> {
        self.types.get(machine_type).map(|kind| dronekeeper_api::digest(&kind.template))
    }

    fn shares_a_queue(&self, one: &Name, other: &Name) -> bool {
        self.types
            .get(one)
            .zip(self.types.get(other))
            .is_some_and(|(one, other)| one.keys.schedd() == other.keys.schedd())
    }
}
