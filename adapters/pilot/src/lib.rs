//! What the sites whose drones are jobs on another batch system have in common.
//!
//! A [`Host`] speaks to that batch system. [`Pilots`] takes a host, and is the `Site`. It never
//! submits a drone twice, and never touches a job that it has not just seen to be a drone's. The
//! crate also owns the tags by which a job is recognised, and the variables that a pilot gets.

mod payload;
mod short_tag;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_trait::async_trait;
use dronekeeper_api::{
    DroneId, Inheritance, Launch, Listing, Machine, MachineRef, MachineState, Mark, Name, Outcome,
    ReadError, RefusalKind, Site, Time,
};

pub use self::payload::{check_payload, check_walltime, environment, exports, walltime_variable};
pub use self::short_tag::short_tag;

/// How far a job's submit time may be from the time at which TARDIS asked for the drone, for the
/// job to count as that drone's. TARDIS submits within seconds. The rest allows for a host whose
/// clock differs from ours.
const SUBMITTED_WITHIN: Duration = Duration::from_mins(10);

/// A batch system that takes pilot jobs.
#[async_trait]
pub trait Host: Send + Sync {
    /// Lists all of the account's jobs, each once. Returns an error rather than a part of them.
    async fn jobs(&self) -> Result<Vec<Job>, ReadError>;

    /// Submits a job for each machine, carrying that machine's [`tag`]. A successful outcome holds
    /// the job's id.
    async fn submit(
        &self,
        mark: &Mark,
        launch: &Launch,
        machines: &[MachineRef],
    ) -> Vec<Outcome<Name>>;

    /// Holds those of the jobs that have not started, so that they cannot start. Leaves the others
    /// alone.
    async fn hold(&self, route: &Name, ids: &[&str]) -> Outcome;

    /// Ends jobs. A job that has already ended counts as done.
    async fn cancel(&self, route: &Name, ids: &[&str]) -> Outcome;

    /// When the account's jobs were submitted, by id. An inherited job has no tag, and its id may
    /// have been reused. Only its submit time shows that it is still the job that the id once
    /// meant.
    async fn submit_times(&self, _route: &Name) -> Result<BTreeMap<Name, Time>, ReadError> {
        Ok(BTreeMap::new())
    }

    /// Completes an id from the registry to the form in which [`Host::jobs`] gives it.
    fn full_id(id: &Name) -> Name {
        id.clone()
    }

    /// As [`Site::boot_digest`].
    fn boot_digest(&self, _machine_type: &str) -> Option<u64> {
        None
    }

    /// Whether two machine types are configured, and submit to the same queue.
    fn shares_a_queue(&self, one: &Name, other: &Name) -> bool;
}

/// A job on the host.
#[derive(Debug, Clone)]
pub struct Job {
    /// The job's id. The same id can mean another job in another queue, or once the ids have
    /// wrapped.
    pub id: Name,
    /// The machine type whose options were used to find the job. Holding or cancelling the job
    /// needs the same options, to reach the same queue.
    pub route: Name,
    /// The text in which a pilot carries its [`tag`], after any [`short_tag`] and a `/`.
    pub tag: String,
    /// Its state as a machine.
    pub state: MachineState,
    /// The job is queued and held, so it cannot start.
    pub is_held: bool,
    /// When the host will end the job.
    pub expires: Option<Time>,
    /// The host has preempted the job. It may still be in its grace time.
    pub is_preempted: bool,
    /// Its state in the host's words.
    pub note: Name,
}

/// The text that a pilot carries to say whose it is, and which machine type and drone.
pub fn tag(mark: &Mark, site: &str, machine: &MachineRef) -> String {
    let kind = machine.machine_type.as_deref().unwrap_or_default();
    format!("{}{kind}/{}", mark.prefix(site), machine.label())
}

/// The machine type that a [`tag`] names.
pub fn machine_type_in(tag: &str) -> Option<&str> {
    tag.rsplit('/').nth(1)
}

/// A site of pilots.
pub struct Pilots<H> {
    name: Name,
    host: H,
    inheritance: Inheritance,
}

/// A job that is a drone's.
struct Pilot {
    machine: Machine,
    job: Job,
}

impl Pilot {
    fn is(&self, known: &MachineRef) -> bool {
        self.machine.drone == known.drone
            && known.remote_id.as_ref().is_none_or(|id| *id == self.job.id)
    }
}

impl<H: Host> Pilots<H> {
    /// The site called `name`.
    pub fn new(name: &Name, host: H) -> Self {
        Self { name: name.clone(), host, inheritance: Inheritance::default() }
    }

    async fn read(&self, mark: &Mark) -> Result<Vec<Pilot>, ReadError> {
        let (prefix, owner) = (mark.prefix(&self.name), short_tag::owner(mark, &self.name));
        let jobs = self.host.jobs().await?.into_iter();
        Ok(jobs.filter_map(|job| self.recognise(job, &prefix, &owner)).collect())
    }

    /// The pilot that `job` is, if it is ours by its tag, its short tag or an inherited id. Our
    /// tags begin with `prefix`, and our short tags with `owner`.
    fn recognise(&self, mut job: Job, prefix: &str, owner: &str) -> Option<Pilot> {
        let is_here = |kind: &Name| self.host.shares_a_queue(kind, &job.route);
        let (drone, tag) = short_tag::split(&job.tag, owner, &self.name).unzip();
        let tagged = tag.unwrap_or(&job.tag).strip_prefix(prefix).and_then(|rest| {
            let (kind, label) = rest.split_once('/')?;
            Some(Machine {
                machine_type: Some(kind.into()),
                ..Machine::labelled(label, job.state)?
            })
        });
        let machine = match tagged.or_else(|| Some(Machine::new(drone?, job.state))) {
            Some(machine) => machine,
            None => self.inheritance.machine(&job.id, job.state).filter(|machine| {
                let is_configured = |kind: &&Name| self.host.shares_a_queue(kind, kind);
                machine.machine_type.as_ref().filter(is_configured).is_none_or(is_here)
            })?,
        };
        job.route = machine.machine_type.clone().filter(is_here).unwrap_or(job.route);
        let (remote_id, note) = (Some(job.id.clone()), Some(job.note.clone()));
        let (expires, notice) =
            (job.expires, job.is_preempted.then(|| job.expires.unwrap_or_else(Time::now)));
        Some(Pilot { machine: Machine { remote_id, note, expires, notice, ..machine }, job })
    }

    /// Reads the host's jobs afresh, and returns the pilots of `machines` that have not ended.
    async fn find(&self, mark: &Mark, machines: &[MachineRef]) -> Result<Vec<Pilot>, ReadError> {
        let wanted: BTreeSet<_> =
            machines.iter().map(|it| (&it.drone, it.remote_id.as_ref())).collect();
        let mut pilots = self.read(mark).await?;
        pilots.retain(|Pilot { machine, job }| {
            let is_wanted =
                [Some(&job.id), None].iter().any(|id| wanted.contains(&(&machine.drone, *id)));
            is_wanted && job.state != MachineState::Ended
        });
        Ok(pilots)
    }

    async fn cancel(&self, pilots: &[Pilot]) -> Outcome {
        let mut outcome = Outcome::Done(());
        for (route, ids) in by_route(pilots) {
            // Report any failure as unknown. The jobs of another route may have been cancelled, so
            // a refusal, which promises no effect, would not hold for the whole batch.
            if let Some(problem) = self.host.cancel(route, &ids).await.problem() {
                outcome = Outcome::Unknown(problem);
            }
        }
        outcome
    }

    /// The inherited drones whose job id may by now mean another job. That is assumed unless the
    /// job was submitted at about the time at which the drone was asked for.
    async fn doubtful(
        &self,
        pilots: &[Pilot],
        machines: &[MachineRef],
    ) -> Result<BTreeSet<DroneId>, ReadError> {
        let (mut by_route, mut doubtful) = (BTreeMap::new(), BTreeSet::new());
        for pilot @ Pilot { job, machine } in pilots {
            let known = machines.iter().find(|known| pilot.is(known));
            let Some(asked) = known.and_then(|known| known.unproven_since) else { continue };
            if !by_route.contains_key(&job.route) {
                by_route.insert(&job.route, self.host.submit_times(&job.route).await?);
            }
            let apart =
                by_route[&job.route].get(&job.id).map(|at| at.since(asked).max(asked.since(*at)));
            if apart.is_none_or(|apart| apart > SUBMITTED_WITHIN) {
                doubtful.insert(machine.drone.clone());
            }
        }
        Ok(doubtful)
    }

    /// Withdraws queued pilots: holds them, reads the queue again, and cancels those seen held.
    ///
    /// Cancelling a job because it was queued at the last read would race with its start, and could
    /// kill a pilot that has just taken jobs. A job that is held, and is then still seen queued,
    /// can no longer start.
    async fn hold_and_cancel(
        &self,
        mark: &Mark,
        machines: &[MachineRef],
    ) -> Result<Vec<Outcome>, ReadError> {
        let mut queued = self.find(mark, machines).await?;
        queued.retain(|pilot| pilot.job.state == MachineState::Queued);
        let doubtful = self.doubtful(&queued, machines).await?;
        let is_certain = |pilot: &Pilot| !doubtful.contains(&pilot.machine.drone);
        queued.retain(is_certain);
        // The hold may fail for a job that has just started or ended. Go on regardless: the next
        // read shows which jobs are held.
        let mut trouble = None;
        for (route, ids) in by_route(&queued) {
            trouble = self.host.hold(route, &ids).await.problem().or(trouble);
        }
        let (held, others): (Vec<_>, Vec<_>) = self
            .find(mark, machines)
            .await?
            .into_iter()
            .partition(|pilot| pilot.job.is_held && is_certain(pilot));
        let cancelling = self.cancel(&held).await;
        let outcome = |known: &MachineRef| match others.iter().find(|pilot| pilot.is(known)) {
            Some(pilot) if pilot.job.state != MachineState::Queued => {
                Outcome::refused(RefusalKind::Invalid, "it has started")
            }
            Some(pilot) if !is_certain(pilot) => Outcome::refused(
                RefusalKind::Invalid,
                "its job was not submitted when TARDIS asked for it, and may be another's",
            ),
            None if held.iter().any(|pilot| pilot.is(known)) => cancelling.clone(),
            _ => Outcome::Unknown(
                trouble.clone().unwrap_or_else(|| "it was not seen held".to_owned()),
            ),
        };
        Ok(machines.iter().map(outcome).collect())
    }
}

fn by_route(pilots: &[Pilot]) -> BTreeMap<&Name, Vec<&str>> {
    let mut routes: BTreeMap<_, Vec<_>> = BTreeMap::new();
    pilots
        .iter()
        .for_each(|Pilot { job, .. }| routes.entry(&job.route).or_default().push(job.id.as_str()));
    routes
}

#[async_trait]
impl<H: Host> Site for Pilots<H> {
    async fn list(&self, mark: &Mark) -> Result<Listing, ReadError> {
        let began = Time::now();
        let machines = self.read(mark).await?.into_iter().map(|pilot| pilot.machine).collect();
        Ok(Listing { began, machines, ..Listing::default() })
    }

    fn boot_digest(&self, machine_type: &str) -> Option<u64> {
        self.host.boot_digest(machine_type)
    }

    async fn launch(&self, mark: &Mark, launch: &Launch) -> Vec<Outcome<Machine>> {
        // A batch system has no client tokens with which to recognise a repeated submission. So
        // look for the tags of the earlier try first, or a drone could get two pilots.
        let found = if launch.is_repeat { self.read(mark).await } else { Ok(Vec::new()) };
        let found = match found {
            Ok(pilots) => pilots,
            Err(error) => return vec![Outcome::Unknown(error.to_string()); launch.count as usize],
        };
        let earlier = |machine: &MachineRef| found.iter().find(|pilot| pilot.is(machine));
        let missing: Vec<_> =
            launch.machines().filter(|machine| earlier(machine).is_none()).collect();
        let submitted = if missing.is_empty() {
            Vec::new()
        } else {
            self.host.submit(mark, launch, &missing).await
        };
        let mut submitted = submitted.into_iter();
        let outcome = |machine: MachineRef| match earlier(&machine) {
            Some(pilot) => Some(Outcome::Done(pilot.machine.clone())),
            None => Some(submitted.next()?.map(|id| Machine {
                remote_id: Some(id),
                ..Machine::new(machine.drone, MachineState::Queued)
            })),
        };
        launch.machines().map_while(outcome).collect()
    }

    async fn terminate(&self, mark: &Mark, machines: &[MachineRef]) -> Vec<Outcome> {
        let outcome = match self.find(mark, machines).await {
            Ok(pilots) => self.cancel(&pilots).await,
            Err(error) => Outcome::Unknown(error.to_string()),
        };
        vec![outcome; machines.len()]
    }

    async fn withdraw(&self, mark: &Mark, machines: &[MachineRef]) -> Vec<Outcome> {
        let outcomes = self.hold_and_cancel(mark, machines).await;
        outcomes.unwrap_or_else(|error| vec![Outcome::Unknown(error.to_string()); machines.len()])
    }

    fn recall(&self, _: &Mark, machines: &[MachineRef]) {
        let in_full = |known: &MachineRef| MachineRef {
            remote_id: known.remote_id.as_ref().map(H::full_id),
            ..known.clone()
        };
        self.inheritance.recall(&machines.iter().map(in_full).collect::<Vec<_>>());
    }
}
