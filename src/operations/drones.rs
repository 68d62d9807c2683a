//! The living drones, one by one and in sum.

use std::collections::BTreeMap;

use dronekeeper_api::{DroneId, Name, Time};
use schemars::JsonSchema;
use serde::Serialize;

use super::OperationError;
use crate::planner::{Drone, Freeze, MachineType, Policy, Report, State, rounded};

/// A machine that the pool has borrowed.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Drone")]
pub(crate) struct DroneView {
    id: DroneId,
    site: Name,
    machine_type: Option<Name>,
    state: State,
    /// Why it is in this state.
    reason: String,
    since: Time,
    created: Time,
    node: Name,
    /// What its site calls it.
    remote_id: Option<Name>,
    address: Option<Name>,
    /// The partition, subnet or market that it was asked for in.
    place: Option<Name>,
    /// When its site will end it.
    expires: Option<Time>,
    /// When its site takes it back, if the site has given notice.
    taken_back: Option<Time>,
    cores: u32,
    gpus: u32,
    /// Null while its site has not told it.
    price_per_hour: Option<f64>,
    /// It takes jobs, and has none.
    idle: bool,
    frozen: bool,
    /// An operator has ordered it out.
    ordered: bool,
}

impl From<&Drone> for DroneView {
    fn from(drone: &Drone) -> Self {
        Self {
            id: drone.id.clone(),
            site: drone.site.clone(),
            machine_type: drone.machine_type.clone(),
            state: drone.state,
            reason: drone.reason.to_string(),
            since: drone.since,
            created: drone.created,
            node: drone.node_name().clone(),
            remote_id: drone.remote_id.clone(),
            address: drone.address.clone(),
            place: drone.launch_group.as_ref().and_then(|group| group.place.clone()),
            expires: drone.expires,
            taken_back: drone.notice.as_ref().map(|notice| notice.ends),
            cores: drone.hardware.cores,
            gpus: drone.hardware.gpus,
            price_per_hour: drone.known_price(),
            idle: drone.state == State::Available && drone.idle_since.is_some(),
            frozen: drone.freeze == Some(Freeze::Frozen),
            ordered: drone.ordered.is_some(),
        }
    }
}

/// Picks drones by where and what they are.
#[derive(Debug, Clone, Default, clap::Args)]
pub(crate) struct Filter {
    /// Only the drones of this site
    #[arg(long, value_name = "NAME")]
    pub(crate) site: Option<String>,
    /// Only the drones of this machine type
    #[arg(long = "type", visible_alias = "machine-type", value_name = "NAME")]
    pub(crate) machine_type: Option<String>,
}

impl Filter {
    pub(crate) fn admits(&self, drone: &Drone) -> bool {
        self.site.as_ref().is_none_or(|site| drone.site == site)
            && self
                .machine_type
                .as_deref()
                .is_none_or(|name| drone.machine_type.as_deref() == Some(name))
    }

    /// Fails if the filter admits none of `drones` and names an unknown site or machine type.
    /// Otherwise a misspelt name would look like one that has no drones.
    pub(crate) fn check<'a>(
        &self,
        policy: &Policy,
        report: &Report,
        mut drones: impl Iterator<Item = &'a Drone>,
    ) -> Result<(), OperationError> {
        if drones.any(|drone| self.admits(drone)) {
            return Ok(());
        }
        self.site.iter().try_for_each(|name| check_site(policy, report, name))?;
        let is_at_the_site = |machine_type: &&MachineType| {
            self.site.as_ref().is_none_or(|name| policy.sites[machine_type.site].name == name)
        };
        let mut machine_types = policy.machine_types.iter().filter(is_at_the_site);
        match &self.machine_type {
            Some(name) if !machine_types.any(|machine_type| machine_type.name == name) => {
                Err(OperationError::unknown("machine type", name))
            }
            _ => Ok(()),
        }
    }
}

/// Fails unless the file or the manager's last report has this site. The file may have been edited
/// since the manager read it.
pub(super) fn check_site(
    policy: &Policy,
    report: &Report,
    name: &str,
) -> Result<(), OperationError> {
    let is_known =
        policy.site_named(name).is_some() || report.sites.iter().any(|site| site.name == name);
    if is_known { Ok(()) } else { Err(OperationError::unknown("site", name)) }
}

/// The drones of one site, machine type and state.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Group {
    pub(crate) site: Name,
    pub(crate) machine_type: Option<Name>,
    pub(crate) state: State,
    pub(crate) count: u64,
    pub(crate) cores: u64,
    pub(crate) cost_per_hour: f64,
}

pub(crate) fn summary<'a>(drones: impl IntoIterator<Item = &'a Drone>) -> Vec<Group> {
    let mut sums: BTreeMap<_, (u64, u64, f64)> = BTreeMap::new();
    for drone in drones {
        let (count, cores, cost) =
            sums.entry((&drone.site, &drone.machine_type, drone.state)).or_default();
        *count += 1;
        *cores += u64::from(drone.hardware.cores);
        *cost += drone.cost_per_hour();
    }
    let groups =
        sums.into_iter().map(|((site, machine_type, state), (count, cores, cost))| Group {
            site: site.clone(),
            machine_type: machine_type.clone(),
            state,
            count,
            cores,
            cost_per_hour: rounded(cost),
        });
    groups.collect()
}
