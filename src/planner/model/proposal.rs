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
    /// Drones that stay, but are to take no job for now.
    pub(crate) closings: Vec<DroneId>,
    pub(crate) openings: Vec<DroneId>,
    /// Drones whose slots no longer need them. Each is drained once that costs no job.
    pub(crate) dismissals: Vec<(DroneId, Reason)>,
    /// The monthly budget has the paid nodes reserved, so new ones must take no job before that.
    pub(crate) has_cut_off: bool,
    /// One for each machine type, in the order of the policy.
    launches: Vec<LaunchRequest>,
    /// Those for slots, and for the nodes of one job.
    separate_launches: Vec<LaunchRequest>,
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

impl<'a> LaunchTarget<'a> {
    pub(crate) fn zone(&self) -> Option<&'a Name> {
        self.place?.zone.as_ref()
    }
}

/// Drones of one machine type that the site is asked for together.
#[derive(Debug)]
pub(crate) struct LaunchRequest {
    pub(crate) machine_type: MachineTypeId,
    pub(crate) place: Option<Place>,
    /// Otherwise the launch is all or nothing.
    pub(crate) accept_fewer: bool,
    pub(crate) is_for_one_job: bool,
    pub(crate) drones: Vec<NewDrone>,
}

#[derive(Debug)]
pub(crate) struct NewDrone {
    /// How many drones, of any machine type, were proposed before this one.
    pub(crate) rank: u64,
    pub(crate) reason: Reason,
    pub(crate) slot: Option<Name>,
    /// The drone whose site has given notice, and whose place this one takes.
    pub(crate) replaces: Option<DroneId>,
}

impl LaunchRequest {
    fn new(target: LaunchTarget<'_>, accept_fewer: bool) -> Self {
        let LaunchTarget { machine_type, place, .. } = target;
        Self {
            machine_type,
            place: place.cloned(),
            accept_fewer,
            is_for_one_job: false,
            drones: Vec::new(),
        }
    }
}

impl Proposal {
    /// Adds one drone to the launch of its machine type.
    ///
    /// Such a launch is all or nothing at first, as a job may need all its drones. Once the site
    /// has said no, the launch takes whatever the site can give.
    pub(crate) fn launch(&mut self, target: LaunchTarget<'_>, reason: Reason) {
        let drone = self.new_drone(reason);
        self.shared_launch(target).drones.push(drone);
    }

    /// The same, for a drone that takes the place of `old`.
    pub(crate) fn launch_replacement(&mut self, target: LaunchTarget<'_>, old: DroneId) {
        let drone = NewDrone { replaces: Some(old), ..self.new_drone(Reason::Replacement) };
        self.shared_launch(target).drones.push(drone);
    }

    /// Adds a launch of its own for the nodes of one job, which is always all or nothing.
    pub(crate) fn launch_together(&mut self, target: LaunchTarget<'_>, count: usize) {
        let drones = (0..count).map(|_| self.new_drone(Reason::JobsWait)).collect();
        let request = LaunchRequest::new(target, false);
        self.separate_launches.push(LaunchRequest { is_for_one_job: true, drones, ..request });
    }

    /// Adds a launch of its own, with one drone for each slot. Unless it accepts fewer, those are one job's.
    pub(crate) fn launch_slots(
        &mut self,
        target: LaunchTarget<'_>,
        slots: Vec<Name>,
        accept_fewer: bool,
    ) {
        let in_slot = |slot| NewDrone { slot: Some(slot), ..self.new_drone(Reason::Woken) };
        let drones = slots.into_iter().map(in_slot).collect();
        let request = LaunchRequest::new(target, accept_fewer);
        self.separate_launches.push(LaunchRequest {
            is_for_one_job: !accept_fewer,
            drones,
            ..request
        });
    }

    fn new_drone(&mut self, reason: Reason) -> NewDrone {
        self.new_drones += 1;
        NewDrone { rank: self.new_drones - 1, reason, slot: None, replaces: None }
    }

    fn shared_launch(&mut self, target: LaunchTarget<'_>) -> &mut LaunchRequest {
        let launches = &mut self.launches;
        let at = launches.partition_point(|it| it.machine_type < target.machine_type);
        if launches.get(at).is_none_or(|it| it.machine_type != target.machine_type) {
            launches.insert(at, LaunchRequest::new(target, target.has_failed));
        }
        &mut launches[at]
    }

    pub(crate) fn launches(&self) -> impl Iterator<Item = &LaunchRequest> {
        self.launches.iter().chain(&self.separate_launches)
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
