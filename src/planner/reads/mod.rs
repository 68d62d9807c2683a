//! What each system last said, and whether that is still fresh.
//!
//! [`Reads`] owns the last snapshot of the batch system, and a [`ReadStatus`] for every system. It
//! takes each read as it arrives, drops one that is out of order, and returns the time for which
//! the read is evidence. What a read says of a drone is the fleet's to keep.

mod status;

use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{Listing, Name, ReadError, Snapshot, Time};

pub(super) use self::status::ReadStatus;
use super::model::tunables::FIRST_LOGIN;
use super::model::{Clock, PerSite, Policy, SiteId};

pub(super) struct Reads {
    /// When the planner started. A system that has never answered has been silent since then.
    started: Time,
    batch_system: ReadStatus,
    /// When the batch system's first good read began. The sites are read only from then on.
    first_snapshot: Option<Time>,
    /// The last read that had all the nodes. Its queue may be partial.
    snapshot: Arc<Snapshot>,
    snapshot_arrived: Time,
    sites: PerSite<SiteReads>,
    is_registry_full: bool,
}

#[derive(Debug, Clone, Default)]
struct SiteReads {
    status: ReadStatus,
    /// Machines that bear our mark, but no id of a drone of that site.
    strangers: Vec<Name>,
    warnings: Vec<String>,
}

impl Reads {
    pub(super) fn new(policy: &Policy, now: Time) -> Self {
        Self {
            started: now,
            batch_system: ReadStatus::default(),
            first_snapshot: None,
            snapshot: Arc::default(),
            snapshot_arrived: now,
            sites: policy.sites.iter().map(|_| SiteReads::default()).collect(),
            is_registry_full: false,
        }
    }

    /// Returns the time that the read adds to the drones' time-outs, or `None` if it brings no news.
    ///
    /// A read whose queue is partial counts as a failed one, and adds no time. It is kept all the
    /// same, because its nodes can still show that a drone is alive.
    pub(super) fn take_snapshot(
        &mut self,
        read: Result<Snapshot, ReadError>,
        policy: &Policy,
        now: Time,
    ) -> Option<Duration> {
        let snapshot = read.map_err(|error| self.batch_system.fail(error)).ok()?;
        let mut gap = self.batch_system.accept(snapshot.began, policy)?;
        if let Some(error) = &snapshot.partial {
            self.batch_system.fail(error.clone());
            gap = Duration::ZERO;
        }
        self.first_snapshot.get_or_insert(snapshot.began);
        (self.snapshot, self.snapshot_arrived) = (snapshot.into(), now);
        Some(gap)
    }

    /// Returns the listing with the time that it adds to the drones' time-outs, or `None` if it
    /// brings no news. Its strangers and warnings stay here.
    pub(super) fn take_listing(
        &mut self,
        site: SiteId,
        read: Result<Listing, ReadError>,
        policy: &Policy,
    ) -> Option<(Listing, Duration)> {
        let site = &mut self.sites[site];
        let mut listing = read.map_err(|error| site.status.fail(error)).ok()?;
        let gap = site.status.accept(listing.began, policy)?;
        site.strangers = std::mem::take(&mut listing.strangers);
        site.warnings = std::mem::take(&mut listing.warnings);
        Some((listing, gap))
    }

    /// Adds to the strangers of the site's last listing.
    pub(super) fn add_strangers(&mut self, site: SiteId, strangers: Vec<Name>) {
        self.sites[site].strangers.extend(strangers);
    }

    pub(super) fn set_registry_full(&mut self, is_full: bool) {
        self.is_registry_full = is_full;
    }

    pub(super) fn started(&self) -> Time {
        self.started
    }

    /// Empty until the first read.
    pub(super) fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    /// Once the ledger has them, only a month's budget and `waiting` need these, and they take much memory.
    /// The runs that wait for their nodes tell power saving which slots belong together.
    pub(super) fn forget_started_runs(&mut self) {
        if let Some(snapshot) = Arc::get_mut(&mut self.snapshot) {
            snapshot.runs.retain(|run| run.start.is_none());
            snapshot.runs.shrink_to_fit();
        }
    }

    pub(super) fn snapshot_arrived(&self) -> Time {
        self.snapshot_arrived
    }

    pub(super) fn batch_system(&self) -> &ReadStatus {
        &self.batch_system
    }

    pub(super) fn site(&self, site: SiteId) -> &ReadStatus {
        &self.sites[site].status
    }

    pub(super) fn strangers(&self, site: SiteId) -> &[Name] {
        &self.sites[site].strangers
    }

    pub(super) fn warnings(&self, site: SiteId) -> &[String] {
        &self.sites[site].warnings
    }

    /// While the registry's disk is full, what is decided may never be stored.
    pub(super) fn is_registry_full(&self) -> bool {
        self.is_registry_full
    }

    /// Whether enough is known to decide the size of the pool.
    pub(super) fn suffice_for_sizing(&self, policy: &Policy, clock: &Clock) -> bool {
        self.batch_system.is_fresh(clock.now, policy) && !self.await_first_listings(policy, clock)
    }

    /// A site that has not answered yet may hold drones that a lost registry knows nothing of, or
    /// may be the preferred site. Launching elsewhere now could cost money for nothing. So such a
    /// site is given a moment, but no more, because a slow site must not delay the others.
    fn await_first_listings(&self, policy: &Policy, clock: &Clock) -> bool {
        let priorities = |has_answered: bool| {
            let sites = policy.sites.iter().zip(&self.sites);
            sites
                .filter(move |(_, reads)| reads.status.has_answered() == has_answered)
                .map(|(site, _)| site.priority)
        };
        let Some(best_silent) = priorities(false).max() else { return false };
        let is_preferred = priorities(true).any(|answered| answered < best_silent);
        let moment = policy.interval.max(if is_preferred { FIRST_LOGIN } else { Duration::ZERO });
        !clock.reached(self.first_snapshot.unwrap_or(clock.now) + moment)
    }
}
