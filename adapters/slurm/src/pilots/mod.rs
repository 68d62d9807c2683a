//! The `slurm` site: each drone is a pilot job on another cluster.

mod config;
mod jobs;
mod submit;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dronekeeper_api::{
    Command, Executor, Launch, Listing, Machine, MachineRef, MachineState, Mark, Name, Outcome,
    ReadError, RefusalKind, Site, Time,
};

pub use self::config::PilotConfig;
use self::config::PilotType;
use self::submit::Probes;

struct Pilots {
    name: Name,
    executor: Arc<dyn Executor>,
    types: BTreeMap<Name, PilotType>,
    probes: Probes,
    /// How long the answer to a probe holds.
    probe_every: Duration,
}

impl Pilots {
    /// One `squeue` for each distinct way of asking; usually that is one.
    async fn read(&self, mark: &Mark) -> Result<Listing, ReadError> {
        let queries: BTreeSet<Vec<String>> =
            self.types.values().map(|kind| kind.options(&kind.squeue_options)).collect();
        let mut listing = Listing { began: Time::now(), ..Listing::default() };
        let mut seen = BTreeSet::new();
        for options in queries {
            let output = self.executor.run(&jobs::command(options)).await?.successful("squeue")?;
            let machines =
                jobs::parse(&output.stdout, &jobs::prefix(mark, &self.name), output.began)?;
            let is_new =
                |machine: &Machine| seen.insert((machine.drone.clone(), machine.remote_id.clone()));
            listing.machines.extend(machines.into_iter().filter(is_new));
        }
        Ok(listing)
    }

    /// Runs one command for all the jobs that share their options.
    async fn for_jobs(
        &self,
        machines: &[&MachineRef],
        command: impl Fn(&PilotType, Vec<&str>) -> Command,
    ) -> Outcome {
        let mut groups: BTreeMap<_, (&PilotType, Vec<&str>)> = BTreeMap::new();
        for machine in machines {
            let kind = machine.machine_type.as_ref().and_then(|name| self.types.get(name));
            // An id that is no number could be read as an option, and names no job anyway.
            let id = machine.remote_id.as_deref().filter(|id| id.parse::<u32>().is_ok());
            if let Some((kind, id)) = kind.or(self.types.values().next()).zip(id) {
                groups
                    .entry(kind.options(&kind.scancel_options))
                    .or_insert((kind, Vec::new()))
                    .1
                    .push(id);
            }
        }
        for (kind, ids) in groups.into_values() {
            let command = command(kind, ids);
            match self.executor.run(&command).await {
                Ok(output) if output.code == 0 || jobs::only_misses_jobs(&output.stderr) => {}
                Ok(output) => return Outcome::Unknown(output.complaint(&command.program)),
                Err(error) => return error.into(),
            }
        }
        Outcome::Done(())
    }

    async fn cancel(&self, machines: &[&MachineRef]) -> Outcome {
        self.for_jobs(machines, |kind, ids| {
            Command::change("scancel")
                .args(kind.options(&kind.scancel_options))
                .args(ids)
                .without_env(&jobs::SCANCEL_AMBIENT)
        })
        .await
    }
}

#[async_trait]
impl Site for Pilots {
    async fn list(&self, mark: &Mark) -> Result<Listing, ReadError> {
        self.read(mark).await
    }

    async fn launch(&self, mark: &Mark, launch: &Launch) -> Vec<Outcome<Machine>> {
        let for_all = |outcome: Outcome<Machine>| vec![outcome; launch.count as usize];
        let Some(kind) = self.types.get(&launch.machine_type) else {
            return for_all(Outcome::refused(
                RefusalKind::Invalid,
                "there is no such machine type",
            ));
        };
        // Slurm has no client tokens, so a repeat looks for the job's name first.
        let submitted = match launch.is_repeat {
            true => self.read(mark).await.map(|listing| listing.machines),
            false => Ok(Vec::new()),
        };
        let submitted = match submitted {
            Ok(machines) => machines,
            Err(error) => return for_all(Outcome::Unknown(error.to_string())),
        };
        let mut outcomes = Vec::new();
        for machine in launch.machines() {
            outcomes.push(match submitted.iter().find(|job| job.drone == machine.drone) {
                Some(job) => Outcome::Done(job.clone()),
                None => self.submit(mark, kind, launch.place.as_ref(), &machine).await,
            });
        }
        outcomes
    }

    async fn terminate(&self, _: &Mark, machines: &[MachineRef]) -> Vec<Outcome> {
        vec![self.cancel(&machines.iter().collect::<Vec<_>>()).await; machines.len()]
    }

    /// `scancel --state=PENDING` filters in the client, and so races with the job's start. A job
    /// that is held and then seen pending cannot start.
    async fn withdraw(&self, mark: &Mark, machines: &[MachineRef]) -> Vec<Outcome> {
        let hold = |kind: &PilotType, ids: Vec<&str>| {
            Command::change("scontrol").args(kind.options(&[])).args(["hold", &ids.join(",")])
        };
        // It may fail for a job that has just started or ended. The read says whom it reached.
        let _reached_some = self.for_jobs(&machines.iter().collect::<Vec<_>>(), hold).await;
        let jobs = match self.read(mark).await {
            Ok(listing) => listing.machines,
            Err(error) => return vec![Outcome::Unknown(error.to_string()); machines.len()],
        };
        let job_of = |machine: &MachineRef| {
            jobs.iter().find(|job| job.drone == machine.drone && job.remote_id == machine.remote_id)
        };
        let is_held = |job: &Machine| {
            job.state == MachineState::Queued && job.note.as_deref() == Some(jobs::HELD)
        };
        let held: Vec<&MachineRef> =
            machines.iter().filter(|machine| job_of(machine).is_some_and(is_held)).collect();
        let cancelled = self.cancel(&held).await;
        let outcome = |machine| match job_of(machine) {
            Some(job) if is_held(job) => cancelled.clone(),
            Some(job) if job.state == MachineState::Ended => Outcome::Done(()),
            Some(job) if job.state != MachineState::Queued => {
                Outcome::refused(RefusalKind::Invalid, "it has started")
            }
            _ => Outcome::Unknown("the pilot could not be held".to_owned()),
        };
        machines.iter().map(outcome).collect()
    }
}
