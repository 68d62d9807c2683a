//! Reads what the waiting jobs are under, beyond the nodes and the queue, and hands it to `rules`.
//! Nothing is read that no waiting job could be affected by.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use dronekeeper_api::{Name, ReadError, Snapshot, Specialised, Time};

use super::slow::Slow;
use crate::change::Owner;
use crate::client::Client;
use crate::parse::accounting::Accounting;
use crate::parse::groups::Groups;
use crate::parse::licences::Licences;
use crate::parse::nodes::position;
use crate::parse::partitions::Partitions;
use crate::parse::queue::Queue;
use crate::parse::reservations::Reservations;
use crate::parse::settings::Settings;
use crate::rules::{Policy, admit, allowances, placeholders, reservations};

/// For how many intervals the accounting's limits and the members of groups are reused.
const LIMITS_MAX_AGE: u32 = 12;
/// The same for what takes a read of all records.
const RECORDS_MAX_AGE: u32 = 30;

pub(super) struct RulesReader {
    client: Arc<Client>,
    reservation_prefix: String,
    placeholder_prefix: String,
    accounting: Slow<Accounting>,
    groups: Slow<Groups>,
    from_records: Slow<FromRecords>,
    /// Some job has waited for a limit. Without `scontrol`, nothing else shows that limits are enforced.
    has_seen_limits: AtomicBool,
}

struct FromRecords {
    /// The keys of the machine types whose placeholders are in no partition.
    without_partition: BTreeSet<Name>,
    /// The nodes that keep CPUs or memory from jobs, which `sinfo` does not show.
    specialised: Vec<(Name, Specialised)>,
}

impl RulesReader {
    pub(super) fn new(client: Arc<Client>, owner: &Owner, interval: Duration) -> Self {
        Self {
            client,
            reservation_prefix: owner.reservation_prefix(),
            placeholder_prefix: owner.placeholder_prefix(),
            accounting: Slow::new(interval.saturating_mul(LIMITS_MAX_AGE)),
            groups: Slow::new(interval.saturating_mul(LIMITS_MAX_AGE)),
            from_records: Slow::new(interval.saturating_mul(RECORDS_MAX_AGE)),
            has_seen_limits: AtomicBool::new(false),
        }
    }

    /// To be called when placeholders may have been made or deleted.
    pub(super) fn forget_placeholders(&self) {
        self.from_records.expire();
    }

    /// Fills in the snapshot's rules, and narrows or blocks the queue's jobs by them.
    pub(super) async fn apply(
        &self,
        snapshot: &mut Snapshot,
        queue: &mut Queue,
        settings: &Settings,
    ) -> Result<(), ReadError> {
        let from_records = self.read_records().await;
        for (name, specialised) in from_records.iter().flat_map(|it| &it.specialised) {
            if let Some(at) = position(&snapshot.nodes, name) {
                snapshot.nodes[at].extras.get_or_insert_default().specialised = *specialised;
            }
        }
        let partitions = self.client.partitions().await?;
        let mut others = self.client.reservations().await?;
        others.retain(|name, _| !name.starts_with(&self.reservation_prefix));
        let needs_licences = queue.waiting_shapes().any(|shape| !shape.licences.is_empty());
        let licences =
            if needs_licences { self.client.licences().await } else { Ok(Licences::new()) };
        let mut warn =
            |what, failure| snapshot.warnings.push(format!("cannot read {what}: {failure}"));
        let licences =
            licences.map_err(|failure| warn("the licences", failure)).unwrap_or_default();
        let groups = self.read_groups(queue, &partitions, &others).await;
        if let Some(failure) = self.groups.failure().filter(|_| groups.is_some()) {
            warn("the members of groups", failure);
        }
        let groups = groups.unwrap_or_default();
        let accounting = self.read_accounting(queue, settings).await;
        if let Some(failure) = self.accounting.failure().filter(|_| settings.enforces_limits) {
            warn("the limits of the accounting", failure);
        }

        let has_seen_limits = self.has_seen_limits.fetch_or(queue.shows_limits, Ordering::Relaxed);
        let is_evident = settings.is_assumed && (has_seen_limits || queue.shows_limits);
        let policy = Policy {
            settings,
            partitions: &partitions,
            groups: &groups,
            accounting: accounting.as_deref(),
            checks_accounts: settings.checks_accounts || is_evident,
            enforces_limits: settings.enforces_limits || is_evident,
        };
        let rules = &mut snapshot.rules;
        rules.offered_partitions = placeholders::partitions(&partitions, &self.placeholder_prefix);
        for key in from_records.iter().flat_map(|it| &it.without_partition) {
            rules.offered_partitions.entry(key.clone()).or_default();
        }
        rules.reservations =
            reservations::of_whole_nodes(&others, &snapshot.nodes, queue, &policy, Time::now());
        queue.untie(|name| others.get(name).is_some_and(reservations::allows_other_nodes));
        let with_drones: BTreeSet<&Name> =
            rules.offered_partitions.values().flat_map(|names| names.iter()).collect();
        let open = partitions
            .iter()
            .filter(|(name, _)| with_drones.is_empty() || with_drones.contains(name));
        rules.longest_job =
            open.map(|(_, it)| it.max_time).reduce(|a, b| Some(a?.max(b?))).flatten();
        admit(queue, &policy, &with_drones);
        rules.allowances = allowances(queue, &policy, licences);
        Ok(())
    }

    async fn read_records(&self) -> Option<Arc<FromRecords>> {
        let (client, prefix) = (self.client.clone(), self.placeholder_prefix.clone());
        // The records come first. A placeholder that is made between the two reads is then not known,
        // where otherwise it would seem to be in no partition.
        let read = async move {
            let records = client.records().await?;
            client.forget_partitions().await;
            let offered = placeholders::partitions(&client.partitions().await?, &prefix);
            let keys = records.keys().filter_map(|name| placeholders::key(name, &prefix));
            let keys = keys.filter(|key| !offered.contains_key(*key));
            let specialised = records.iter().map(|(name, it)| (name.clone(), it.specialised));
            Ok(FromRecords {
                without_partition: keys.map(Name::new).collect(),
                specialised: specialised.filter(|(_, it)| *it != Specialised::default()).collect(),
            })
        };
        self.from_records.get(read).await
    }

    /// `None` if no rule names a group.
    async fn read_groups(
        &self,
        queue: &Queue,
        partitions: &Partitions,
        reservations: &Reservations,
    ) -> Option<Arc<Groups>> {
        let magnetic = reservations.values().filter(|one| reservations::is_magnetic(one));
        let of_partitions = partitions.values().flat_map(|partition| &partition.groups);
        let groups: BTreeSet<Name> =
            of_partitions.chain(magnetic.flat_map(|one| &one.groups)).cloned().collect();
        if groups.is_empty() {
            return None;
        }
        let users = queue.waiting_owners().map(|owner| owner.user.clone()).collect();
        if self.groups.last().is_some_and(|last| !last.has_asked_for(&groups, &users)) {
            self.groups.expire();
        }
        let client = self.client.clone();
        let read = async move { client.groups(groups, users).await };
        Some(self.groups.get(read).await.unwrap_or_default())
    }

    /// Jobs have a QOS only on a cluster that has accounting.
    async fn read_accounting(&self, queue: &Queue, settings: &Settings) -> Option<Arc<Accounting>> {
        queue.waiting_owners().find(|owner| owner.qos.is_some())?;
        let (client, cluster) = (self.client.clone(), settings.cluster.clone());
        self.accounting.get(async move { client.accounting(&cluster).await }).await
    }
}
