//! All of the configuration that the planner needs.

use std::ops::Index;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{Hardware, Name, Names, Place, Signal, SiteLimits, Terms, duration};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    BreakerKey, Budget, GatePolicy, MachineTypeId, MachineTypeKey, OpenKeys, PerMachineType,
    PerSite, SiteId, WarmPolicy,
};

/// It can be indexed by a [`SiteId`] or a [`MachineTypeId`].
#[derive(Debug, Clone)]
pub(crate) struct Policy {
    /// How often each system is read.
    pub(crate) interval: Duration,
    pub(crate) timeouts: Timeouts,
    pub(crate) demand: DemandPolicy,
    pub(crate) pool: PoolSize,
    /// Jobs may start on a machine that will be taken away before they end.
    pub(crate) restartable_jobs: bool,
    /// What the jobs on a machine get when its site gives notice.
    pub(crate) signal_on_notice: Option<Signal>,
    pub(crate) warm: Vec<WarmPolicy>,
    pub(crate) budget: Budget,
    pub(crate) gate: Option<GatePolicy>,
    pub(crate) sites: PerSite<SitePolicy>,
    pub(crate) machine_types: PerMachineType<MachineType>,
}

impl Index<SiteId> for Policy {
    type Output = SitePolicy;

    fn index(&self, site: SiteId) -> &SitePolicy {
        &self.sites[site]
    }
}

impl Index<MachineTypeId> for Policy {
    type Output = MachineType;

    fn index(&self, machine_type: MachineTypeId) -> &MachineType {
        &self.machine_types[machine_type]
    }
}

impl Policy {
    pub(crate) fn site_named(&self, name: &str) -> Option<SiteId> {
        self.sites.position(|site| site.name == name)
    }

    pub(crate) fn machine_type_named(&self, site: SiteId, name: &str) -> Option<MachineTypeId> {
        self.machine_types.position(|it| it.site == site && it.name == name)
    }

    pub(crate) fn machine_types_at(&self, site: SiteId) -> impl Iterator<Item = MachineTypeId> {
        self.machine_types.keys().filter(move |&machine_type| self[machine_type].site == site)
    }

    pub(crate) fn site_of(&self, machine_type: MachineTypeId) -> &SitePolicy {
        &self[self[machine_type].site]
    }

    /// `site/type`, as operators see it.
    pub(crate) fn full_name(&self, machine_type: MachineTypeId) -> String {
        format!("{}/{}", self.site_of(machine_type).name, self[machine_type].name)
    }

    pub(crate) fn is_power_saving(&self) -> bool {
        matches!(self.demand, DemandPolicy::PowerSave)
    }

    pub(in crate::planner) fn key_of(&self, machine_type: MachineTypeId) -> MachineTypeKey {
        MachineTypeKey::new(&self.site_of(machine_type).name, &self[machine_type].name)
    }

    pub(in crate::planner) fn breaker_key(
        &self,
        machine_type: MachineTypeId,
        place: Option<&Name>,
    ) -> BreakerKey {
        BreakerKey::new(self.key_of(machine_type), place)
    }

    /// One key for each of the machine type's places, or a single key if it has no places.
    pub(in crate::planner) fn breaker_keys(
        &self,
        machine_type: MachineTypeId,
    ) -> impl Iterator<Item = BreakerKey> {
        let places = &self[machine_type].terms.places;
        let names = places.iter().map(|place| Some(&place.name));
        names
            .chain(places.is_empty().then_some(None))
            .map(move |place| self.breaker_key(machine_type, place))
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Timeouts {
    /// For one command or request.
    #[serde(with = "duration")]
    #[schemars(with = "duration::Text")]
    pub(crate) command: Duration,
    /// For a running machine to become a node.
    #[serde(with = "duration")]
    #[schemars(with = "duration::Text")]
    pub(crate) join: Duration,
    /// For a dead or absent node to return.
    #[serde(with = "duration")]
    #[schemars(with = "duration::Text")]
    pub(crate) lost: Duration,
    /// For someone to give back a node that they took out of service.
    #[serde(with = "duration")]
    #[schemars(with = "duration::Text")]
    pub(crate) held: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            command: Duration::from_secs(60),
            join: Duration::from_mins(15),
            lost: Duration::from_mins(15),
            held: Duration::from_hours(1),
        }
    }
}

/// What decides the size of the pool.
#[derive(Debug, Clone, Copy)]
pub(crate) enum DemandPolicy {
    Queue(QueuePolicy),
    Utilisation(UtilisationPolicy),
    PowerSave,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct QueuePolicy {
    #[serde(with = "duration")]
    #[schemars(with = "duration::Text")]
    pub(crate) idle_timeout: Duration,
    #[serde(with = "duration")]
    #[schemars(with = "duration::Text")]
    pub(crate) min_pending_age: Duration,
    /// Nothing is launched for a job that is expected to start on own nodes this soon. By default that is
    /// the shortest `boot_time` of the machine types that fit it.
    #[serde(with = "duration::optional")]
    #[schemars(with = "Option<duration::Text>")]
    pub(crate) wait_if_starts_within: Option<Duration>,
}

impl Default for QueuePolicy {
    fn default() -> Self {
        Self {
            idle_timeout: Duration::from_mins(5),
            min_pending_age: Duration::ZERO,
            wait_if_starts_within: None,
        }
    }
}

/// The defaults are COBalD's.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct UtilisationPolicy {
    pub(crate) controller: Controller,
    pub(crate) low_utilisation: f64,
    pub(crate) high_allocation: f64,
    /// Cores a second, for the linear controller.
    pub(crate) rate: f64,
    /// Factors for each cycle, for the relative-supply controller.
    pub(crate) low_scale: f64,
    pub(crate) high_scale: f64,
    /// Demand counts in multiples of so many cores.
    pub(crate) granularity: u64,
    /// The most cores by which demand may be above supply, and below it.
    pub(crate) surplus: Option<u64>,
    pub(crate) backlog: Option<u64>,
    /// How long a demand is kept to before the next counts.
    #[serde(with = "duration")]
    #[schemars(with = "duration::Text")]
    pub(crate) window: Duration,
    /// Share the drones out over all sites and machine types, by how well theirs are used.
    pub(crate) spread: bool,
}

impl Default for UtilisationPolicy {
    fn default() -> Self {
        Self {
            controller: Controller::Linear,
            low_utilisation: 0.5,
            high_allocation: 0.5,
            rate: 1.0,
            low_scale: 0.9,
            high_scale: 1.1,
            granularity: 1,
            surplus: None,
            backlog: None,
            window: Duration::ZERO,
            spread: false,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Controller {
    Linear,
    RelativeSupply,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct PoolSize {
    pub(crate) min_cores: u64,
    pub(crate) max_cores: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Quota {
    pub(crate) cores: Option<u64>,
    pub(crate) drones: Option<u64>,
    pub(crate) gpus: Option<u64>,
}

#[derive(Debug, Clone)]
pub(crate) struct SitePolicy {
    pub(crate) name: Name,
    /// Which account or cluster the site points to: its type, and every key that decides which
    /// machines it can see. If this changes, the site can no longer reach its drones.
    pub(crate) identity: Name,
    pub(crate) priority: i32,
    pub(crate) quota: Quota,
    /// The most drones that may wait to start.
    pub(crate) max_waiting: Option<u64>,
    pub(crate) limits: SiteLimits,
    /// The site never reuses a remote id for another machine.
    pub(crate) has_unique_ids: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct MachineType {
    pub(crate) site: SiteId,
    pub(crate) name: Name,
    /// Shared with its drones, as there may be very many of them.
    pub(crate) hardware: Arc<Hardware>,
    pub(crate) open_keys: OpenKeys,
    /// A digest of the keys that decide what its machines are. A drone that was made under another
    /// digest is outdated, and is replaced.
    pub(crate) spec_hash: Name,
    /// What its placeholders go by in the batch system.
    pub(crate) offer_key: Name,
    /// The slots that it claims by name, sorted. Without any, it claims those of its partitions.
    pub(crate) nodes: Names,
    /// The partitions whose jobs it is started for. Empty means all.
    pub(crate) partitions: Names,
    /// As written, or else the lowest that its site has told.
    pub(crate) price_per_hour: f64,
    pub(crate) boot_time: Duration,
    pub(crate) lifetime: Option<Duration>,
    /// The operator says that its script makes the node join drained when asked to.
    pub(crate) joins_drained: bool,
    pub(crate) quota: Quota,
    /// `None` leaves the number to the quotas.
    pub(crate) placeholders: Option<u32>,
    pub(crate) terms: Terms,
}

impl MachineType {
    /// It is 0 in a place that [`Place::is_unpriced`].
    pub(crate) fn price_in(&self, place: Option<&Place>) -> f64 {
        let own = place.filter(|it| it.price_per_hour.is_some() || it.price_key.is_some());
        own.map_or(self.price_per_hour, |place| place.price_per_hour.unwrap_or(0.0))
    }

    /// A machine's price, for comparing types. Among equal prices the least hardware wins, and then the
    /// fewest machines. A price that is not known is higher than any that is.
    pub(crate) fn cost_in(&self, place: Option<&Place>) -> f64 {
        let Hardware { cores, memory, gpus, .. } = *self.hardware;
        let size = f64::from(cores) + f64::from(gpus) * 100.0 + memory.mib() as f64 / 1e5;
        let by_size = if place.is_some_and(Place::is_unpriced) { 1e6 } else { 1e-8 };
        self.price_in(place) + (size + 0.01) * by_size
    }

    /// Makes the [`Site::boot_digest`](dronekeeper_api::Site::boot_digest) a part of `spec_hash`.
    pub(crate) fn add_boot_digest(&mut self, digest: u64) {
        // Six digits keep the whole short enough for a `Name` to need no allocation, in every drone.
        self.spec_hash =
            format!("{}+{:06x}", self.spec_hash, (digest ^ digest >> 32) & 0xff_ffff).into();
    }

    /// Whether `stored` is this type's `spec_hash` as a registry has it that knows of no boot digests.
    pub(in crate::planner) fn is_spec_without_boot_digest(&self, stored: &str) -> bool {
        self.spec_hash.split_once('+').is_some_and(|(keys, _)| keys == stored)
    }
}
