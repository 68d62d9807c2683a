//! Keeps a second manager of the same name off the cluster, even if it has another registry.
//!
//! Two such managers would adopt each other's drones, double the limits, and end machines by each
//! other's time-outs. All that they share is the batch system, so the lease is kept there. (The
//! lease that picks the leader of one PostgreSQL registry is another thing; see `registry`.)
//!
//! A manager plans nothing until it has tried to read the leases, nor while it knows of a rival.
//! While it cannot keep a lease, a rival would go unnoticed, so the manager only protects jobs.
//!
//! In Slurm a lease is a reservation, and any change to a reservation ends the backfill scheduler's
//! pass. So a holder does not prove that it lives by renewing often; it only reads the leases
//! often. A manager that finds another's lease writes a *question*: a short lease that is named
//! after it. The holder answers by renewing its own lease. A holder that does not answer in time is
//! taken for dead, and its lease is ended.

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use dronekeeper_api::{BatchSystem, Lease, Name, ReadError, digest, printable};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use crate::planner::Policy;
use crate::registry::Location;

/// The leases are read once in so many intervals, but no more often than [`SHORTEST_LOOK`].
const INTERVALS_TO_LOOK: u32 = 6;
const SHORTEST_LOOK: Duration = Duration::from_secs(5);
/// A lease lasts twice this long, so a dead manager's lease expires even if no other manager ends
/// it.
const RENEW_EVERY: Duration = Duration::from_hours(1);
/// After so many failed reads of the leases in a row, the manager reads the nodes without a lease.
/// Otherwise a batch system that refuses only this one call would keep it from protecting jobs.
const TRIES_TO_LOOK: u32 = 3;

/// A manager's process, as its lease names it: `PID_MACHINE_REGISTRY_SECONDS_HOST`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Holder {
    pid: u32,
    /// A digest of the host, its boot and the PID namespace. Where two holders have the same, each
    /// can check whether the other's process exists.
    machine: String,
    /// A digest of the registry's identity.
    registry: String,
    /// Within how many seconds this holder answers a question.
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

    /// Whether `other` may still be acting, or `None` if only a question can tell.
    fn sees_alive(&self, other: &Self) -> Option<bool> {
        // A registry has one leader at a time, and that is this process. So another holder with the
        // same registry has died or lost the lead.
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

/// This process's lease, and what it knows of the others. It outlasts reloads.
pub(super) struct LeaseKeeper {
    me: Holder,
    is_held: bool,
    look_at: Instant,
    renew_at: Instant,
    /// By the name of the lease whose holder was asked.
    questions: BTreeMap<Name, Question>,
    /// The other manager that this one must wait for or give way to, as of the last good read.
    rival: Option<Holder>,
    failed_looks: u32,
    /// Why the lease cannot be read or written, so that a second manager would go unnoticed.
    problem: Option<String>,
}

/// Another holder has been asked to show that it lives, by renewing its lease.
struct Question {
    /// The revision of the other's lease when it was asked. Any other revision is the answer.
    revision: Name,
    /// When the time to answer runs out. `None` until the question has been written.
    deadline: Option<Instant>,
}

/// How often a holder looks at the leases, and how soon it therefore answers a question.
#[derive(Clone, Copy)]
pub(super) struct LeaseTerms {
    look_every: Duration,
    answer_seconds: u32,
}

impl LeaseTerms {
    /// The time to answer covers two reads of the leases and one `timeouts.command`, so that a
    /// living holder is not taken for dead after one read that hangs.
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

    /// Whether to read the leases now: at the usual time, after a problem, or after a reload has
    /// changed the time to answer. Rivals take that time from the lease's name, so a new one must
    /// be written at once.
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
                // While the leases cannot be read, the other holders may not see our questions
                // either, so their silence proves nothing. They are asked anew.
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
        // This manager is *established* if its lease is still there from an earlier read. Otherwise
        // it is a newcomer.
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
            // Two managers that start together may both have read the leases before either wrote
            // its own. So each reads again after writing, and at least one of them then sees the
            // other.
            let leases = batch.leases().await?.unwrap_or_default();
            if let Some(other) = self.me.rivals(&leases).next() {
                return Err(LeaseError::MayBeTaken(other));
            }
        }
        Ok(())
    }

    /// Ends another manager's lease if its holder is dead. Fails if this manager must wait or give
    /// way.
    async fn settle_with(
        &mut self,
        batch: &dyn BatchSystem,
        lease: &Lease,
        is_established: bool,
    ) -> Result<(), LeaseError> {
        let Some(other) = Holder::parse(&lease.holder) else { return Ok(()) };
        let is_alive = match self.me.sees_alive(&other) {
            // The other process exists, but may be a newcomer that is about to give way. So an
            // established manager asks it, rather than stop at once.
            Some(true) if is_established => self.ask(batch, lease, &other).await,
            None => self.ask(batch, lease, &other).await,
            known => known,
        };
        match is_alive {
            // If the lease cannot be ended, the next read tries again.
            Some(false) => drop(batch.end_lease(&lease.holder).await),
            // A newcomer always gives way to a living holder. If both are established, the one
            // whose lease's name sorts first stays.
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

    /// Gives the lease up, so that another manager can start at once. If that fails, the next
    /// manager may have to ask its question and wait for the time to answer.
    pub(super) async fn end(&mut self, batch: &dyn BatchSystem) {
        if std::mem::take(&mut self.is_held) {
            batch.end_lease(&self.me.name()).await;
        }
    }
}
