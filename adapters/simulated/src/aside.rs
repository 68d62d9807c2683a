//! Lets a replay leave out of its reads what cannot change the planner's mind.
//!
//! A read of a large pool would otherwise cost the same whether one job had come or thousands. A
//! drone that is set aside goes on running jobs, and getting new ones. A waiting job that is set
//! aside starts just as it otherwise would.

use dronekeeper_api::{DroneId, Name, Need};

use crate::World;
use crate::nodes::NodeId;

/// What a read would show that the last one did not.
#[derive(Debug, Default)]
pub struct News {
    /// Whether there is anything.
    pub is_worth_a_read: bool,
    /// The drones that were set aside, and that reads show again.
    pub drones: Vec<DroneId>,
}

impl World {
    /// The least that any waiting job takes from a node. `None` if no job waits.
    pub fn least_need(&self) -> Option<Need> {
        let cores = self.scheduler.shown.values().map(|job| job.shape.least_need().cores).min()?;
        Some(Need::new(cores.max(1), 0, 0))
    }

    /// Leaves a drone's machine and node out of the reads, unless the node has room for `least`.
    /// Returns whether it did.
    pub fn set_aside(&mut self, drone: &DroneId, least: Option<Need>) -> bool {
        let node = drone.as_name();
        // A job that the gate has just admitted may have started there, and no read has shown that yet.
        let has_news = |id: &NodeId| self.nodes.turned.as_ref().is_some_and(|ids| ids.contains(id));
        let record = self.nodes.id_of(node).filter(|id| !has_news(id)).map(|id| &self.nodes[id]);
        let is_of_no_use = record.is_some_and(|it| least.is_none_or(|least| !it.room.holds(least)));
        let Some(host) = is_of_no_use.then(|| self.machines.remove(drone)).flatten() else {
            return false;
        };
        self.machines_aside.insert(node.clone(), host);
        self.nodes.set_aside(node, true);
        true
    }

    /// Shows a drone's machine and node again, and returns the drone if they were set aside.
    pub fn take_back(&mut self, node: &Name) -> Option<DroneId> {
        let host = self.machines_aside.remove(node)?;
        self.nodes.set_aside(node, false);
        let drone = host.machine.drone.clone();
        self.machines.insert(drone.clone(), host);
        Some(drone)
    }

    /// Takes back each drone that has fallen idle or got work, or that has room for a waiting job.
    pub fn take_news(&mut self) -> News {
        let mut ids = self.nodes.turned.as_mut().map(std::mem::take).unwrap_or_default();
        let record = |id: NodeId| self.nodes.by_id(id);
        // A node that has turned twice between two reads looks the same in both.
        ids.retain(|&id| {
            record(id).is_some_and(|it| !it.is_own && it.set_aside_busy != Some(it.is_busy()))
        });
        let least = self.least_need();
        let has_turned = std::mem::take(&mut self.has_news) || !ids.is_empty();
        let is_worth_a_read = has_turned || least.is_some() || self.had_waiting_jobs;
        self.had_waiting_jobs = least.is_some();

        let with_room = least
            .iter()
            .flat_map(|least| self.nodes.with_room().filter(|rank| rank.free_cores >= least.cores));
        ids.extend(with_room.map(|rank| rank.id));
        let aside =
            ids.into_iter().map(|id| &self.nodes[id]).filter(|it| it.set_aside_busy.is_some());
        let names: Vec<Name> = aside.map(|record| record.name.clone()).collect();
        News { is_worth_a_read, drones: names.iter().filter_map(|it| self.take_back(it)).collect() }
    }

    /// How many waiting jobs reads show.
    pub fn jobs_shown(&self) -> u64 {
        self.scheduler.shown.len() as u64
    }

    /// Whether a job waits, and reads show it.
    pub fn shows_job(&self, id: u64) -> bool {
        self.scheduler.shown.contains_key(&id)
    }

    /// Sets whether reads leave a job out. Returns whether it still waits.
    pub fn set_job_aside(&mut self, id: u64, is_aside: bool) -> bool {
        self.scheduler.set_aside(id, is_aside)
    }
}
