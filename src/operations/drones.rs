//! The living drones, one by one and in sum.

use std::collections::BTreeMap;

use dronekeeper_api::{DroneId, Name, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::OperationError;
use crate::planner::{Drone, Freeze, MachineType, Policy, Report, State, rounded};

/// A machine that the pool has borrowed.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Drone")]
pub(crate) struct DroneView {
    pub(crate) id: DroneId,
    pub(crate) site: Name,
    pub(crate) machine_type: Option<Name>,
    pub(crate) state: State,
    /// Why it is in this state.
    pub(crate) reason: String,
    pub(crate) since: Time,
    pub(crate) created: Time,
    node: Name,
    /// What its site calls it.
    remote_id: Option<Name>,
    pub(crate) address: Option<Name>,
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
    pub(crate) frozen: bool,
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
        self.admits_kind(&drone.site, drone.machine_type.as_deref())
    }

    pub(crate) fn admits_kind(&self, site: &str, machine_type: Option<&str>) -> bool {
        self.site.as_ref().is_none_or(|name| site == name)
            && self.machine_type.as_deref().is_none_or(|name| machine_type == Some(name))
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

/// Whether `part` is in the drone's id, its node's name, its remote id or its address, in any letter case.
pub(crate) fn has_in_a_name(drone: &Drone, part: &str) -> bool {
    let has_it = |name: &Name| {
        name.as_bytes().windows(part.len()).any(|it| it.eq_ignore_ascii_case(part.as_bytes()))
    };
    let names = [&drone.node, &drone.remote_id, &drone.address].into_iter().flatten();
    part.is_empty() || names.chain([drone.id.as_name()]).any(has_it)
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
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Group {
    pub(crate) site: Name,
    pub(crate) machine_type: Option<Name>,
    pub(crate) state: State,
    pub(crate) count: u64,
    pub(crate) cores: u64,
    pub(crate) cost_per_hour: f64,
    /// Those whose price is not known, and which `cost_per_hour` therefore lacks.
    pub(crate) unpriced: u64,
}

/// Drones, added up one at a time.
#[derive(Default)]
pub(crate) struct Summary(BTreeMap<(Name, Option<Name>, State), Group>);

impl Summary {
    pub(crate) fn add(&mut self, drone @ Drone { site, machine_type, state, .. }: &Drone) {
        let empty = |(site, machine_type, state): &(Name, Option<Name>, State)| {
            let (site, machine_type, state) = (site.clone(), machine_type.clone(), *state);
            Group { site, machine_type, state, count: 0, cores: 0, cost_per_hour: 0.0, unpriced: 0 }
        };
        let group =
            self.0.entry((site.clone(), machine_type.clone(), *state)).or_insert_with_key(empty);
        group.count += 1;
        group.cores += u64::from(drone.hardware.cores);
        group.cost_per_hour += drone.cost_per_hour();
        group.unpriced += u64::from(drone.known_price().is_none());
    }

    pub(crate) fn into_groups(self) -> Vec<Group> {
        self.0
            .into_values()
            .map(|it| Group { cost_per_hour: rounded(it.cost_per_hour), ..it })
            .collect()
    }
}

pub(crate) fn summary<'a>(drones: impl IntoIterator<Item = &'a Drone>) -> Vec<Group> {
    let mut summary = Summary::default();
    drones.into_iter().for_each(|drone| summary.add(drone));
    summary.into_groups()
}
