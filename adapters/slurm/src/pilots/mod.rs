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

/// A pilot, and a machine type whose options reach the cluster on which it was seen.
struct Job<'a> {
    machine: Machine,
    kind: &'a PilotType,
}

impl Job<'_> {
    fn is(&self, known: &MachineRef) -> bool {
        let id = &self.machine.remote_id;
        self.machine.drone == known.drone && (known.remote_id.is_none() || known.remote_id == *id)
    }

    fn is_held(&self) -> bool {
        self.machine.state == MachineState::Queued
            && self.machine.note.as_deref() == Some(jobs::HELD)
    }
}

impl Pilots {
    /// One `squeue` for each distinct way of asking; usually that is one.
    async fn read(&self, mark: &Mark) -> Result<Vec<Job<'_>>, ReadError> {
        let queries: BTreeMap<_, _> =
            self.types.values().map(|kind| (kind.options(&kind.squeue_options), kind)).collect();
        let (mut found, mut seen) = (Vec::new(), BTreeSet::new());
        for (options, asked) in queries {
            let output = self.executor.run(&jobs::command(options)).await?.successful("squeue")?;
            for machine in
                jobs::parse(&output.stdout, &jobs::prefix(mark, &self.name), output.began)?
            {
                let own = machine.machine_type.as_ref().and_then(|name| self.types.get(name));
                let kind = own.filter(|own| own.cluster == asked.cluster).unwrap_or(asked);
                if seen.insert((machine.drone.clone(), machine.remote_id.clone())) {
                    found.push(Job { machine, kind });
                }
            }
        }
        Ok(found)
    }

    /// A job's id means another job on another cluster, or once the ids have wrapped. So only
    /// jobs that have just been seen under their drone's name are ever touched.
    async fn find(&self, mark: &Mark, machines: &[MachineRef]) -> Result<Vec<Job<'_>>, ReadError> {
        let mut jobs = self.read(mark).await?;
        jobs.retain(|job| {
            job.machine.state != MachineState::Ended && machines.iter().any(|known| job.is(known))
        });
        Ok(jobs)
    }

    /// Runs one command for all the jobs that share their options.
    async fn for_jobs<'a>(
        &self,
        jobs: impl Iterator<Item = &'a Job<'a>>,
        command: fn(&PilotType, Vec<&str>) -> Command,
    ) -> Outcome {
        let mut groups: BTreeMap<_, (&PilotType, Vec<&str>)> = BTreeMap::new();
        for Job { machine, kind } in jobs {
            let group =
                groups.entry(kind.options(&kind.scancel_options)).or_insert((kind, Vec::new()));
            group.1.extend(machine.remote_id.as_deref());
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

    /// `scancel --state=PENDING` filters in the client, and so races with the job's start. A job
    /// that is held and then seen pending cannot start.
    async fn hold_and_cancel(
        &self,
        mark: &Mark,
        machines: &[MachineRef],
    ) -> Result<Vec<Outcome>, ReadError> {
        let mut queued = self.find(mark, machines).await?;
        queued.retain(|job| job.machine.state == MachineState::Queued);
        // It may fail for a job that has just started or ended. The next read says whom it reached.
        let holding = self.for_jobs(queued.iter(), hold).await;
        let (mut held, mut others) = (Vec::new(), Vec::new());
        for job in self.find(mark, machines).await? {
            if job.is_held() { held.push(job) } else { others.push(job) }
        }
        let cancelling = self.for_jobs(held.iter(), cancel).await;
        let outcome = |known: &MachineRef| match others.iter().find(|job| job.is(known)) {
            Some(job) if job.machine.state != MachineState::Queued => {
                Outcome::refused(RefusalKind::Invalid, "it has started")
            }
            None if held.iter().any(|job| job.is(known)) => cancelling.clone(),
            _ => Outcome::Unknown(
                holding.problem().unwrap_or_else(|| "it was not seen held".to_owned()),
            ),
        };
        Ok(machines.iter().map(outcome).collect())
    }
}

fn hold(kind: &PilotType, ids: Vec<&str>) -> Command {
    Command::change("scontrol").args(kind.options(&[])).args(["hold", &ids.join(",")])
}

fn cancel(kind: &PilotType, ids: Vec<&str>) -> Command {
    Command::change("scancel")
        .args(kind.options(&kind.scancel_options))
        .args(ids)
        .without_env(&jobs::SCANCEL_AMBIENT)
}

#[async_trait]
impl Site for Pilots {
    async fn list(&self, mark: &Mark) -> Result<Listing, ReadError> {
        let began = Time::now();
        let machines = self.read(mark).await?.into_iter().map(|job| job.machine).collect();
        Ok(Listing { began, machines, ..Listing::default() })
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
            true => self.list(mark).await.map(|listing| listing.machines),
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

    async fn terminate(&self, mark: &Mark, machines: &[MachineRef]) -> Vec<Outcome> {
        let outcome = match self.find(mark, machines).await {
            Ok(jobs) => self.for_jobs(jobs.iter(), cancel).await,
            Err(error) => Outcome::Unknown(error.to_string()),
        };
        vec![outcome; machines.len()]
    }

    async fn withdraw(&self, mark: &Mark, machines: &[MachineRef]) -> Vec<Outcome> {
        let outcomes = self.hold_and_cancel(mark, machines).await;
        outcomes.unwrap_or_else(|error| vec![Outcome::Unknown(error.to_string()); machines.len()])
    }
}
