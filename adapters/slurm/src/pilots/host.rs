//! The host cluster, on which pilots are listed, submitted, held and cancelled.
//!
//! A `route` is the name of the machine type whose options reach a job.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use dronekeeper_api::{
    Command, Executor, Launch, MachineRef, Mark, Name, Outcome, ReadError, RefusalKind, Time,
};
use dronekeeper_pilot::{Host, Job};

use super::jobs::{self, Record, View};
use super::machine_type::PilotType;
use super::submit::Submitter;
use crate::parse::running_jobs::SCANCEL_VARIABLES;

pub(super) struct HostCluster {
    pub(super) executor: Arc<dyn Executor>,
    pub(super) types: BTreeMap<Name, PilotType>,
    pub(super) submitter: Submitter,
}

fn no_such_type<T>() -> Outcome<T> {
    Outcome::refused(RefusalKind::Invalid, "there is no such machine type")
}

impl HostCluster {
    async fn records(
        &self,
        route: &Name,
        options: &[String],
        view: View,
    ) -> Result<Vec<Record>, ReadError> {
        let output =
            self.executor.run(&jobs::command(options, view)).await?.successful("squeue")?;
        jobs::parse(&output.stdout, route, output.began)
    }

    async fn change(&self, route: &Name, command: impl FnOnce(&PilotType) -> Command) -> Outcome {
        let Some(command) = self.types.get(route).map(command) else { return no_such_type() };
        match self.executor.run(&command).await {
            Ok(output) if output.code == 0 || jobs::says_jobs_have_ended(&output.stderr) => {
                Outcome::Done(())
            }
            Ok(output) => Outcome::Unknown(output.complaint(&command.program)),
            Err(error) => error.into(),
        }
    }
}

#[async_trait]
impl Host for HostCluster {
    /// Runs one `squeue` for each distinct set of options, which is usually one in all. In a
    /// federation, a second `squeue` finds the jobs that have gone to a sibling cluster.
    async fn jobs(&self) -> Result<Vec<Job>, ReadError> {
        let queries = self.types.iter().map(|(name, pilot_type)| {
            (pilot_type.options(&pilot_type.squeue_options), (name, pilot_type))
        });
        let (mut found, mut seen) = (Vec::new(), BTreeSet::new());
        for (options, (route, pilot_type)) in queries.collect::<BTreeMap<_, _>>() {
            let mut records = self.records(route, &options, View::Local).await?;
            // A copy of a sibling's job is left out. That job is listed, held and cancelled through
            // the cluster that it was submitted to.
            records.retain(|record| !record.is_copy);
            if records.iter().any(|record| record.is_elsewhere) {
                jobs::follow_to_siblings(
                    &mut records,
                    &self.records(route, &options, View::Siblings).await?,
                );
            }
            found.extend(records.into_iter().map(|record| record.job).filter(|job| {
                // A machine type's `cluster` may name the host itself, so two queries can show the
                // same job. A job with our tag is therefore listed once, whichever query found it.
                let queue =
                    pilot_type.cluster.as_ref().filter(|_| !job.tag.starts_with("dronekeeper/"));
                seen.insert((queue, job.id.clone(), job.tag.clone()))
            }));
        }
        Ok(found)
    }

    async fn submit(
        &self,
        mark: &Mark,
        launch: &Launch,
        machines: &[MachineRef],
    ) -> Vec<Outcome<Name>> {
        let mut outcomes = Vec::new();
        for machine in machines {
            outcomes.push(match self.types.get(&launch.machine_type) {
                Some(pilot_type) => {
                    self.submitter.submit(mark, pilot_type, launch.place.as_ref(), machine).await
                }
                None => no_such_type(),
            });
        }
        outcomes
    }

    async fn hold(&self, route: &Name, ids: &[&str]) -> Outcome {
        let hold = |pilot_type: &PilotType| {
            Command::change("scontrol").args(pilot_type.options(&[])).args(["hold", &ids.join(",")])
        };
        self.change(route, hold).await
    }

    async fn cancel(&self, route: &Name, ids: &[&str]) -> Outcome {
        let cancel = |pilot_type: &PilotType| {
            let scancel = Command::change("scancel").without_env(&SCANCEL_VARIABLES);
            scancel.args(pilot_type.options(&pilot_type.scancel_options)).args(ids.iter().copied())
        };
        self.change(route, cancel).await
    }

    async fn submit_times(&self, route: &Name) -> Result<BTreeMap<Name, Time>, ReadError> {
        let Some(pilot_type) = self.types.get(route) else { return Ok(BTreeMap::new()) };
        let command = jobs::submit_times_command(&pilot_type.options(&pilot_type.squeue_options));
        jobs::parse_submit_times(&self.executor.run(&command).await?.successful("squeue")?.stdout)
    }

    fn shares_a_queue(&self, one: &Name, other: &Name) -> bool {
        self.types
            .get(one)
            .zip(self.types.get(other))
            .is_some_and(|(one, other)| one.cluster == other.cluster)
    }
}
