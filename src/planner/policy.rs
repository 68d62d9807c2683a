//! All of the configuration that the planner needs.

use std::time::Duration;

use dronekeeper_api::{Hardware, Name, Names, Place, SiteLimits, Terms, duration};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Drone, Memory};

/// The configuration would cut drones off from their machines.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LostSite {
    #[error(
        "the registry has drones at site `{0}`, which is not configured; put the site back with \
         `quota: {{drones: 0}}` until they have ended"
    )]
    Dropped(Name),
    #[error(
        "the drones of site `{0}` are at `{1}`, and the site now leads elsewhere; keep it as it was \
         until they have ended, and give the new one another name"
    )]
    Moved(Name, Name),
}

#[derive(Debug, Clone)]
pub(crate) struct Policy {
    pub(crate) interval: Duration,
    pub(crate) timeouts: Timeouts,
    pub(crate) demand: Demand,
    pub(crate) pool: PoolSize,
    /// Jobs may start on a machine that will be taken away before they end.
    pub(crate) restartable_jobs: bool,
    pub(crate) budget: Budget,
    pub(crate) sites: Vec<SitePolicy>,
    pub(crate) machine_types: Vec<MachineType>,
}

fn still_holds(was: &str, is: &str) -> bool {
    was.strip_suffix('*').map_or(was == is, |settled| is.starts_with(settled))
}

impl Policy {
    pub(crate) fn site_named(&self, name: &str) -> Option<usize> {
        self.sites.iter().position(|site| site.name == name)
    }

    /// The site that still leads to the drone's machine.
    pub(crate) fn site_of(&self, drone: &Drone, memory: &Memory) -> Result<usize, LostSite> {
        let name = || drone.site.clone();
        let site = self.site_named(&drone.site).ok_or_else(|| LostSite::Dropped(name()))?;
        match memory.whereabouts.get(&drone.site) {
            Some(was) if !still_holds(was, &self.sites[site].whereabouts) => {
                Err(LostSite::Moved(name(), was.clone()))
            }
            _ => Ok(site),
        }
    }

    pub(crate) fn machine_type_named(&self, site: usize, name: &str) -> Option<usize> {
        self.machine_types.iter().position(|kind| kind.site == site && kind.name == name)
    }

    /// `site/type`.
    pub(crate) fn full_name(&self, machine_type: usize) -> String {
        let kind = &self.machine_types[machine_type];
        format!("{}/{}", self.sites[kind.site].name, kind.name)
    }

    /// What a breaker goes by: `site/type`, or `site/type in place`.
    pub(crate) fn origin(&self, machine_type: usize, place: Option<&Name>) -> Name {
        let name = self.full_name(machine_type);
        place.map_or_else(|| name.as_str().into(), |place| format!("{name} in {place}").into())
    }

    /// The [`Self::origin`] of each place of a machine type.
    pub(super) fn origins(&self, machine_type: usize) -> impl Iterator<Item = Name> {
        let places = &self.machine_types[machine_type].terms.places;
        let names = places.iter().map(|place| Some(&place.name));
        names
            .chain(places.is_empty().then_some(None))
            .map(move |place| self.origin(machine_type, place))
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

#[derive(Debug, Clone, Copy)]
pub(crate) enum Demand {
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
}

impl Default for QueuePolicy {
    fn default() -> Self {
        Self { idle_timeout: Duration::from_mins(5), min_pending_age: Duration::ZERO }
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

/// In the currency of `price_per_hour`.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Budget {
    pub(crate) per_hour: Option<f64>,
    pub(crate) per_month: Option<f64>,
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
    /// Its type, and whatever else decides which machines it can see.
    pub(crate) whereabouts: Name,
    pub(crate) priority: i32,
    pub(crate) quota: Quota,
    /// The most drones that may wait to start.
    pub(crate) max_waiting: Option<u64>,
    pub(crate) limits: SiteLimits,
    /// A remote id never comes to mean another machine.
    pub(crate) has_unique_ids: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct MachineType {
    /// Its index in [`Policy::sites`].
    pub(crate) site: usize,
    pub(crate) name: Name,
    pub(crate) hardware: Hardware,
    /// A digest of the keys that decide what its machines are.
    pub(crate) make: Name,
    /// The slots that it claims by name, sorted. Without any, it claims those of its partitions.
    pub(crate) nodes: Names,
    /// Empty if it serves all.
    pub(crate) partitions: Names,
    pub(crate) price_per_hour: f64,
    pub(crate) boot_time: Duration,
    pub(crate) lifetime: Option<Duration>,
    /// Its script is said to have the node join drained when it is told to.
    pub(crate) joins_drained: bool,
    pub(crate) quota: Quota,
    pub(crate) placeholders: u32,
    pub(crate) terms: Terms,
}

impl MachineType {
    pub(crate) fn price_in(&self, place: Option<&Place>) -> f64 {
        place.and_then(|place| place.price_per_hour).unwrap_or(self.price_per_hour)
    }

    /// [`Self::cost`] at the type's own price.
    pub(crate) fn list_cost(&self) -> f64 {
        self.cost(self.price_per_hour)
    }

    /// A machine's price, for comparing types. Among equal prices the least hardware wins, and then the
    /// fewest machines.
    pub(crate) fn cost(&self, price_per_hour: f64) -> f64 {
        let Hardware { cores, memory, gpus, .. } = self.hardware;
        let size = f64::from(cores) + f64::from(gpus) * 100.0 + memory.mib() as f64 / 1e5;
        price_per_hour + (size + 0.01) * 1e-8
    }
}
