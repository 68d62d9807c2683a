//! The `slurm` site: each drone is a pilot job on another cluster, whose name is its tag.

mod config;
mod jobs;
mod submit;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dronekeeper_api::{
    Command, Executor, Launch, MachineRef, Mark, Name, Outcome, ReadError, RefusalKind, Time,
};
use dronekeeper_pilot::{Host, Job};

pub use self::config::PilotConfig;
use self::config::PilotType;
use self::jobs::{Record, View};
use self::submit::Probes;

struct HostCluster {
    name: Name,
    executor: Arc<dyn Executor>,
    types: BTreeMap<Name, PilotType>,
    probes: Probes,
    /// How long the answer to a probe holds.
    probe_every: Duration,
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
            Ok(output) if output.code == 0 || jobs::only_misses_jobs(&output.stderr) => {
                Outcome::Done(())
            }
            Ok(output) => Outcome::Unknown(output.complaint(&command.program)),
            Err(error) => error.into(),
        }
    }
}

#[async_trait]
impl Host for HostCluster {
    /// One `squeue` for each distinct way of asking; usually that is one. A second follows the jobs
    /// that have gone to a sibling.
    async fn jobs(&self) -> Result<Vec<Job>, ReadError> {
        let queries = self
            .types
            .iter()
            .map(|(name, kind)| (kind.options(&kind.squeue_options), (name, kind)));
        let (mut found, mut seen) = (Vec::new(), BTreeSet::new());
        for (options, (route, kind)) in queries.collect::<BTreeMap<_, _>>() {
            let mut records = self.records(route, &options, View::Local).await?;
            // A copy is found through its origin, which is also the one to hold or cancel it.
            records.retain(|record| !record.is_copy);
            if records.iter().any(|record| record.is_elsewhere) {
                jobs::follow(&mut records, &self.records(route, &options, View::Siblings).await?);
            }
            found.extend(records.into_iter().map(|record| record.job).filter(|job| {
                // `cluster` may name the host itself. A tag shows that it is the same pilot then.
                let queue = kind.cluster.as_ref().filter(|_| !job.tag.starts_with("dronekeeper/"));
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
                Some(kind) => self.submit_one(mark, kind, launch.place.as_ref(), machine).await,
                None => no_such_type(),
            });
        }
        outcomes
    }

    async fn hold(&self, route: &Name, ids: &[&str]) -> Outcome {
        let hold = |kind: &PilotType| {
            Command::change("scontrol").args(kind.options(&[])).args(["hold", &ids.join(",")])
        };
        self.change(route, hold).await
    }

    async fn cancel(&self, route: &Name, ids: &[&str]) -> Outcome {
        let cancel = |kind: &PilotType| {
            let scancel = Command::change("scancel").without_env(&jobs::SCANCEL_AMBIENT);
            scancel.args(kind.options(&kind.scancel_options)).args(ids.iter().copied())
        };
        self.change(route, cancel).await
    }

    async fn submit_times(&self, route: &Name) -> Result<BTreeMap<Name, Time>, ReadError> {
        let Some(kind) = self.types.get(route) else { return Ok(BTreeMap::new()) };
        let command = jobs::submit_times_command(&kind.options(&kind.squeue_options));
        jobs::parse_submit_times(&self.executor.run(&command).await?.successful("squeue")?.stdout)
    }

    fn shares_a_queue(&self, one: &Name, other: &Name) -> bool {
        self.types
            .get(one)
            .zip(self.types.get(other))
            .is_some_and(|(one, other)| one.cluster == other.cluster)
    }
}
