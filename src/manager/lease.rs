//! Keeps a second manager of the same name off the cluster, whatever its registry.
//!
//! Two such managers would adopt each other's drones, double the limits, and end machines by each
//! other's time-outs. All that they share is the batch system, so the lease is kept there. A
//! manager plans nothing until it has tried to look at the leases, nor while it knows of a rival.
//! While it cannot keep a lease, a rival would go unnoticed, so it only protects jobs.
//!
//! In Slurm a lease is a reservation, and any change to a reservation ends the backfill scheduler's
//! pass. So a holder does not prove that it lives by renewing often. It only looks at the leases
//! often. Whoever wants to know writes a question beside its lease, and the holder answers by
//! renewing. One that does not answer in time is taken for dead.

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use dronekeeper_api::{BatchSystem, Lease, Name, ReadError, digest, printable};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use crate::planner::Policy;
use crate::registry::Location;

const INTERVALS_TO_LOOK: u32 = 6;
const SHORTEST_LOOK: Duration = Duration::from_secs(5);
/// A lease lasts twice this, so that of a dead manager goes even if nobody comes after it.
const RENEW_EVERY: Duration = Duration::from_hours(1);
/// A batch system that answers everything but this must not keep jobs from being protected.
const TRIES_TO_LOOK: u32 = 3;

/// A manager's process, as its lease names it: `PID_MACHINE_REGISTRY_SECONDS_HOST`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Holder {
    pid: u32,
    /// The same for two processes that can see each other.
    machine: String,
    registry: String,
    /// How soon it answers a question.
    answer_seconds: u32,
    host: String,
}

impl Holder {
    pub(crate) fn this_process(registry: &Location) -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let processes = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        // A copy of a file is another registry, even under the same path.
        let file = registry.file().and_then(|file| file.metadata().ok());
        let file = file.map(|file| (file.dev(), file.ino()));
        let place = file.map_or_else(|| registry.to_string(), |file| format!("{file:?}"));
        // A file, or a database on `localhost`, is another one on each host.
        let place = if registry.is_local() { format!("{host} {place}") } else { place };
        let short = |text: String| format!("{:08x}", digest(&text) >> 32);
        Self {
            pid: std::process::id(),
            machine: short(format!("{host} {boot} {}", processes.display())),
            registry: short(place),
            answer_seconds: 0,
            host: host.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-"),
        }
    }

    fn name(&self) -> Name {
        let Self { pid, machine, registry, answer_seconds, host } = self;
        format!("{pid}_{machine}_{registry}_{answer_seconds}_{host}").into()
    }

    fn parse(name: &str) -> Option<Self> {
        let mut parts = name.splitn(5, '_').map(str::to_owned);
        Some(Self {
            pid: parts.next()?.parse().ok()?,
            machine: parts.next()?,
            registry: parts.next()?,
            answer_seconds: parts.next()?.parse().ok()?,
            host: parts.next()?,
        })
    }

    fn answer_time(&self) -> Duration {
        Duration::from_secs(self.answer_seconds.into())
    }

    /// Whether `other` still runs, if that can be told from here.
    fn sees_alive(&self, other: &Self) -> Option<bool> {
        // A registry has one leader at a time, and that is this process.
        if other.registry == self.registry {
            return Some(false);
        }
        let pid = Pid::from_raw(other.pid.try_into().ok()?)?;
        let is_alive = || other.pid != self.pid && test_kill_process(pid) != Err(Errno::SRCH);
        (other.machine == self.machine).then(is_alive)
    }

    /// The managers with another registry that may be at work under this name.
    pub(crate) fn rivals(&self, leases: &[Lease]) -> impl Iterator<Item = Self> {
        let holders = leases.iter().filter_map(|lease| Self::parse(&lease.holder));
        holders.filter(|other| self.sees_alive(other) != Some(false))
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "pid {} on {}", self.pid, printable(&self.host))
    }
}

#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum LeaseError {
    #[error(
        "another manager of this name is at work on this cluster ({0}), with another registry; \
         stop that one, or give this one another `name`"
    )]
    Taken(Holder),
    #[error(
        "waiting for the lease of another manager ({0}), which has been asked whether it lives"
    )]
    MayBeTaken(Holder),
    #[error(transparent)]
    Unreadable(#[from] ReadError),
}

/// This process's lease. It outlasts reloads.
pub(super) struct LeaseKeeper {
    me: Holder,
    is_held: bool,
    look_at: Instant,
    renew_at: Instant,
    /// By the name of the lease whose holder was asked.
    questions: BTreeMap<Name, Question>,
    /// Whom the last good look has made this manager wait for.
    rival: Option<Holder>,
    failed_looks: u32,
    /// Why a second manager would go unnoticed.
    problem: Option<String>,
}

/// Another holder has been asked to show that it lives, by renewing its lease.
struct Question {
    /// As it was before.
    revision: Name,
    /// `None` until the question has been written.
    deadline: Option<Instant>,
}

/// How often a holder looks at the leases, and how soon it therefore answers a question.
#[derive(Clone, Copy)]
pub(super) struct LeaseTerms {
    look_every: Duration,
    answer_seconds: u32,
}

impl LeaseTerms {
    /// An answer may be late by one look that is missed, and a read that hangs before the next.
    pub(super) fn of(policy: &Policy) -> Self {
        let look_every = (policy.interval * INTERVALS_TO_LOOK).max(SHORTEST_LOOK);
        let answer = look_every * 2 + policy.timeouts.command;
        Self { look_every, answer_seconds: answer.as_secs().try_into().unwrap_or(u32::MAX) }
    }
}

/// The name of the short lease that stands for a question to `holder`.
fn question_to(holder: &str) -> Name {
    format!("ask_{holder}").into()
}

impl LeaseKeeper {
    pub(super) fn new(me: Holder) -> Self {
        Self {
            me,
            is_held: false,
            look_at: Instant::now(),
            renew_at: Instant::now(),
            questions: BTreeMap::new(),
            rival: None,
            failed_looks: 0,
            problem: None,
        }
    }

    /// Why this manager cannot know that it is the only one, if it cannot.
    pub(super) fn why_not_alone(&self) -> Option<ReadError> {
        let problem = self.problem.as_ref()?;
        Some(ReadError::Unavailable(format!(
            "no lease can be kept, so a second manager of this name would go unnoticed: {problem}"
        )))
    }

    pub(super) fn has_rival(&self) -> bool {
        self.rival.is_some()
    }

    /// After a reload with other terms, the lease must say so at once.
    pub(super) fn is_due(&self, terms: LeaseTerms) -> bool {
        self.look_at <= Instant::now()
            || self.problem.is_some()
            || terms.answer_seconds != self.me.answer_seconds
    }

    /// Takes or keeps the lease. The manager may act only after this succeeds.
    pub(super) async fn keep(
        &mut self,
        batch: &dyn BatchSystem,
        terms: LeaseTerms,
    ) -> Result<(), LeaseError> {
        let now = Instant::now();
        (self.me.answer_seconds, self.look_at) = (terms.answer_seconds, now);
        match self.look(batch).await {
            Ok(()) => {
                (self.look_at, self.rival, self.failed_looks) = (now + terms.look_every, None, 0);
            }
            Err(LeaseError::Unreadable(error)) => {
                // The others may not have been able to read their questions either.
                self.questions.clear();
                self.failed_looks += 1;
                if self.failed_looks >= TRIES_TO_LOOK && !self.has_rival() {
                    self.problem = Some(error.to_string());
                } else if !self.is_held {
                    return Err(error.into());
                }
            }
            Err(ref error @ (LeaseError::Taken(ref other) | LeaseError::MayBeTaken(ref other))) => {
                self.rival = Some(other.clone());
                self.end(batch).await;
                return Err(error.clone());
            }
        }
        Ok(())
    }

    async fn look(&mut self, batch: &dyn BatchSystem) -> Result<(), LeaseError> {
        let (Some(leases), name) = (batch.leases().await?, self.me.name()) else {
            self.problem = None;
            return Ok(());
        };
        let stands = |name: &Name| leases.iter().any(|lease| lease.holder == *name);
        let is_established = self.is_held && stands(&name);
        self.questions.retain(|holder, _| stands(holder));
        for lease in leases.iter().filter(|lease| lease.holder != name) {
            self.settle_with(batch, lease, is_established).await?;
        }

        let now = Instant::now();
        if is_established && now < self.renew_at && !stands(&question_to(&name)) {
            self.problem = None;
            return Ok(());
        }
        let term = RENEW_EVERY * 2 + self.me.answer_time();
        self.problem = batch.renew_lease(&name, term).await.problem();
        self.is_held = true;
        if self.problem.is_some() {
            return Ok(());
        }
        self.renew_at = now + RENEW_EVERY;
        if !is_established {
            // Two that start together have each seen no other. At least one sees the other now.
            let leases = batch.leases().await?.unwrap_or_default();
            if let Some(other) = self.me.rivals(&leases).next() {
                return Err(LeaseError::MayBeTaken(other));
            }
        }
        Ok(())
    }

    /// Ends another's lease if its holder is dead. Fails if this manager must wait, or give way.
    async fn settle_with(
        &mut self,
        batch: &dyn BatchSystem,
        lease: &Lease,
        is_established: bool,
    ) -> Result<(), LeaseError> {
        let Some(other) = Holder::parse(&lease.holder) else { return Ok(()) };
        let is_alive = match self.me.sees_alive(&other) {
            // Its process runs, but may be a newcomer that is about to give way.
            Some(true) if is_established => self.ask(batch, lease, &other).await,
            None => self.ask(batch, lease, &other).await,
            known => known,
        };
        match is_alive {
            // If this fails, the next look tries again.
            Some(false) => drop(batch.end_lease(&lease.holder).await),
            // A newcomer gives way. Of two that have both gone on, the first by name stays.
            Some(true) if is_established && self.me.name() < lease.holder => {}
            Some(true) => return Err(LeaseError::Taken(other)),
            None if is_established => {}
            None => return Err(LeaseError::MayBeTaken(other)),
        }
        Ok(())
    }

    /// Whether `other` lives. `None` while it still has time to answer.
    async fn ask(
        &mut self,
        batch: &dyn BatchSystem,
        lease: &Lease,
        other: &Holder,
    ) -> Option<bool> {
        let unasked = Question { revision: lease.revision.clone(), deadline: None };
        let question = self.questions.entry(lease.holder.clone()).or_insert(unasked);
        if question.revision != lease.revision {
            self.questions.remove(&lease.holder);
            return Some(true);
        }
        match question.deadline {
            Some(deadline) => (deadline <= Instant::now()).then_some(false),
            None => {
                let time = other.answer_time();
                let outcome = batch.renew_lease(&question_to(&lease.holder), time).await;
                question.deadline = outcome.problem().is_none().then(|| Instant::now() + time);
                None
            }
        }
    }

    /// Lets another manager start at once. If this fails, that one waits for an answer first.
    pub(super) async fn end(&mut self, batch: &dyn BatchSystem) {
        if std::mem::take(&mut self.is_held) {
            batch.end_lease(&self.me.name()).await;
        }
    }
}
