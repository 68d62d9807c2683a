//! How the deciding stages of a plan want the pool to change.

use std::collections::BTreeSet;

use dronekeeper_api::{DroneId, Name, Place};

use super::{MachineTypeId, Reason};

/// Demand, power saving and the drain rules add to this, and change no drone themselves. Only
/// `Fleet::apply` acts on it.
#[derive(Debug, Default)]
pub(crate) struct Proposal {
    /// Drones that drain only for lack of demand, and are needed again.
    pub(crate) undrains: Vec<DroneId>,
    pub(crate) drains: Vec<(DroneId, Reason)>,
    /// Drones whose slots no longer need them. Each is drained once that costs no job.
    pub(crate) dismissals: Vec<(DroneId, Reason)>,
    /// The monthly budget has the paid nodes reserved, so new ones must take no job before that.
    pub(crate) has_cut_off: bool,
    /// One for each machine type, in the order of the policy.
    launches: Vec<LaunchRequest>,
    slot_launches: Vec<LaunchRequest>,
    new_drones: u64,
}

/// Where a machine type would be launched now.
#[derive(Debug, Clone, Copy)]
pub(crate) struct LaunchTarget<'a> {
    pub(crate) machine_type: MachineTypeId,
    pub(crate) place: Option<&'a Place>,
    /// The last launch there failed, and none has done well since.
    pub(crate) has_failed: bool,
}

/// Drones of one machine type that the site is asked for together.
#[derive(Debug)]
pub(crate) struct LaunchRequest {
    pub(crate) machine_type: MachineTypeId,
    pub(crate) place: Option<Place>,
    /// Otherwise the launch is all or nothing.
    pub(crate) accept_fewer: bool,
    pub(crate) drones: Vec<NewDrone>,
}

#[derive(Debug)]
pub(crate) struct NewDrone {
    /// How many drones, of any machine type, were proposed before this one.
    pub(crate) rank: u64,
    pub(crate) reason: Reason,
    pub(crate) slot: Option<Name>,
}

impl LaunchRequest {
    fn new(target: LaunchTarget<'_>, accept_fewer: bool) -> Self {
        let LaunchTarget { machine_type, place, .. } = target;
        Self { machine_type, place: place.cloned(), accept_fewer, drones: Vec::new() }
    }
}

impl Proposal {
    /// Adds one drone to the launch of its machine type.
    ///
    /// Such a launch is all or nothing at first, as a job may need all its drones. Once the site
    /// has said no, the launch takes whatever the site can give.
    pub(crate) fn launch(&mut self, target: LaunchTarget<'_>, reason: Reason) {
        let launches = &mut self.launches;
        let at = launches.partition_point(|it| it.machine_type < target.machine_type);
        if launches.get(at).is_none_or(|it| it.machine_type != target.machine_type) {
            launches.insert(at, LaunchRequest::new(target, target.has_failed));
        }
        launches[at].drones.push(NewDrone { rank: self.new_drones, reason, slot: None });
        self.new_drones += 1;
    }

    /// Adds a launch of its own, with one drone for each slot.
    pub(crate) fn launch_slots(
        &mut self,
        target: LaunchTarget<'_>,
        slots: Vec<Name>,
        accept_fewer: bool,
    ) {
        let mut request = LaunchRequest::new(target, accept_fewer);
        for slot in slots {
            let (rank, slot) = (self.new_drones, Some(slot));
            request.drones.push(NewDrone { rank, reason: Reason::Woken, slot });
            self.new_drones += 1;
        }
        self.slot_launches.push(request);
    }

    pub(crate) fn launches(&self) -> impl Iterator<Item = &LaunchRequest> {
        self.launches.iter().chain(&self.slot_launches)
    }

    /// The machine type of each drone that is to be launched.
    pub(crate) fn new_drones(&self) -> impl Iterator<Item = MachineTypeId> {
        self.launches().flat_map(|it| std::iter::repeat_n(it.machine_type, it.drones.len()))
    }

    /// The drones that an earlier rule has chosen to drain.
    pub(crate) fn leaving(&self) -> BTreeSet<DroneId> {
        self.drains.iter().map(|(id, _)| id.clone()).collect()
    }
}
