//! Machines, nodes and jobs, moving from one event to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::Peekable;
use std::time::Duration;

use dronekeeper_api::{
    Completing, Drainer, DroneId, Hardware, JobShape, Listing, Machine, MachineRef, MachineState,
    Name, Names, Node, NodeStatus, Room, Snapshot, Time, Usage,
};

use crate::power::{PowerCall, SCAN_EVERY, Slot};
use crate::scheduler::{Job, Scheduler, Tally};

/// As Slurm's `SlurmdTimeout`: how long a node may be silent before it is set down.
const SILENCE: Duration = Duration::from_secs(300);

/// A cluster and the sites that lend to it. Machines register their own nodes once booted.
pub struct World {
    pub(crate) now: Time,
    arrivals: Peekable<Box<dyn Iterator<Item = Job> + Send>>,
    scheduler: Scheduler,
    pub(crate) nodes: BTreeMap<Name, Record>,
    /// Node records for which no daemon has registered yet, each with whoever has drained it. No
    /// snapshot shows them.
    unclaimed: BTreeMap<Name, Option<Drainer>>,
    machines: BTreeMap<DroneId, Host>,
    agenda: BTreeSet<(Time, Due)>,
    registered: u64,
    /// The partitions that a machine type serves, by site and type. A type without an entry serves
    /// all.
    partitions: BTreeMap<(Name, Name), Names>,
    pub(crate) power_calls: Option<Vec<(Time, PowerCall)>>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    Boot(DroneId),
    Silence(Name),
    PowerScan,
}

#[derive(Debug)]
struct Host {
    site: Name,
    machine: MachineRef,
    state: MachineState,
    /// The machine's daemon has been killed, or will never start.
    broken: bool,
}

/// A node as the controller knows it.
#[derive(Debug)]
pub(crate) struct Record {
    pub(crate) serial: u64,
    pub(crate) hardware: Hardware,
    pub(crate) room: Room,
    pub(crate) partitions: Names,
    pub(crate) drainer: Option<Drainer>,
    pub(crate) answers: bool,
    pub(crate) down: bool,
    pub(crate) slot: Option<Slot>,
    /// The start of the node's reservation. No job starts that could run beyond this time.
    pub(crate) cut_off: Option<Time>,
    /// An epilog hangs on the node.
    is_completing: bool,
}

impl Record {
    pub(crate) fn takes_jobs(&self) -> bool {
        self.answers && self.drainer.is_none() && !self.is_completing
    }

    pub(crate) fn has_time_for(&self, shape: &JobShape, now: Time) -> bool {
        self.cut_off.is_none_or(|end| shape.time_limit.is_some_and(|limit| now + limit <= end))
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.room.free != self.room.total
    }

    fn as_node(&self, name: &Name) -> Node {
        let Room { total, free, .. } = self.room;
        let usage = |total: u64, free: u64| Usage { allocated: total - free, total };
        let usages = [
            usage(total.cores, free.cores),
            usage(total.memory_mib, free.memory_mib),
            usage(total.gpus, free.gpus),
        ];
        let busy = self.is_busy() || self.is_completing;
        let (status, state) = match (self.drainer, busy) {
            _ if self.down => (NodeStatus::Drained, "down"),
            (Some(_), true) => (NodeStatus::Draining, "draining"),
            (Some(_), false) => (NodeStatus::Drained, "drained"),
            (None, true) => (NodeStatus::Available, "allocated"),
            (None, false) => (NodeStatus::Available, "idle"),
        };
        let mut node = Node {
            name: name.clone(),
            status,
            busy,
            completing: (self.is_completing)
                .then(|| Completing { job: name.clone(), is_all_it_has: !self.is_busy() }.into()),
            state: Name::new_static(state),
            features: self.hardware.features.clone(),
            partitions: self.partitions.clone(),
            cores: Some(usages[0]),
            memory_mib: Some(usages[1]),
            gpus: Some(usages[2]),
            gpu_type: self.hardware.gpu_type.clone(),
            drainer: self.drainer,
            dead: self.down,
            ..Node::default()
        };
        // Count memory only if some is allocated. Otherwise jobs that do not say how much memory
        // they need would make the node look unused.
        let memory = Some(usages[1]).filter(|memory| memory.allocated > 0);
        node.set_ratios([Some(usages[0]), memory, Some(usages[2])].into_iter().flatten());
        self.slot.iter().for_each(|slot| slot.show_in(&mut node));
        node
    }
}

impl World {
    /// An empty cluster, to which `jobs` will come in order.
    pub fn new(now: Time, jobs: impl Iterator<Item = Job> + Send + 'static) -> Self {
        let arrivals: Box<dyn Iterator<Item = Job> + Send> = Box::new(jobs);
        Self {
            now,
            arrivals: arrivals.peekable(),
            scheduler: Scheduler::default(),
            nodes: BTreeMap::new(),
            unclaimed: BTreeMap::new(),
            machines: BTreeMap::new(),
            agenda: BTreeSet::new(),
            registered: 0,
            partitions: BTreeMap::new(),
            power_calls: None,
        }
    }

    /// When something will next happen by itself.
    pub fn next_event(&mut self) -> Option<Time> {
        let arrival = self.arrivals.peek().map(|job| job.submitted);
        let due = self.agenda.first().map(|(time, _)| *time);
        [arrival, due, self.scheduler.next_end()].into_iter().flatten().min()
    }

    /// Lets everything happen up to `until`.
    pub fn advance(&mut self, until: Time) {
        while let Some(time) = self.next_event().filter(|time| *time <= until) {
            self.now = self.now.max(time);
            self.scheduler.finish_jobs(&mut self.nodes, self.now);
            while let Some(job) = self.arrivals.next_if(|job| job.submitted <= time) {
                self.scheduler.submit(job);
            }
            for (_, due) in self.agenda.extract_if(.., |(at, _)| *at <= time).collect::<Vec<_>>() {
                match due {
                    Due::Boot(drone) => self.boot(&drone),
                    Due::Silence(node) => self.give_up_on(&node),
                    Due::PowerScan => self.scan_power(),
                }
            }
            self.schedule();
        }
        self.now = self.now.max(until);
    }

    pub(crate) fn plan_power_scan(&mut self) {
        self.agenda.insert((self.now + SCAN_EVERY, Due::PowerScan));
    }

    fn schedule(&mut self) {
        self.scheduler.start_jobs(&mut self.nodes, self.now);
    }

    /// Submits a job now.
    pub fn submit(&mut self, job: Job) {
        self.scheduler.submit(job);
        self.schedule();
    }

    /// What has become of the jobs.
    pub fn tally(&self) -> &Tally {
        &self.scheduler.tally
    }

    /// From now on, keeps each job's wait.
    pub fn keep_waits(&mut self) {
        self.scheduler.tally.waits = Some(Vec::new());
    }

    /// The shapes in the queue, with their numbers of jobs.
    pub fn waiting(&self) -> impl Iterator<Item = (&JobShape, u64)> {
        self.scheduler.waiting()
    }

    /// The cores that jobs hold.
    pub fn allocated_cores(&self) -> u64 {
        self.nodes.values().map(|node| node.room.total.cores - node.room.free.cores).sum()
    }

    /// Whether a job runs on the node.
    pub fn is_busy(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(Record::is_busy)
    }

    /// The cluster as a perfect read would show it.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            began: self.now,
            unfiltered: true,
            nodes: self.nodes.iter().map(|(name, record)| record.as_node(name)).collect(),
            jobs: self.scheduler.groups(),
            ..Snapshot::default()
        }
    }

    /// Puts the nodes of a machine type into these partitions only.
    pub fn restrict(&mut self, site: Name, machine_type: Name, partitions: Names) {
        self.partitions.insert((site, machine_type), partitions);
    }

    /// Adds a node, as when its daemon registers.
    pub(crate) fn add_node(&mut self, name: Name, hardware: Hardware, partitions: Names) {
        self.registered += 1;
        let drainer = self.unclaimed.remove(&name).flatten();
        let (serial, room) = (self.registered, Room::empty(&hardware));
        let record = Record {
            serial,
            hardware,
            room,
            partitions,
            drainer,
            answers: true,
            down: false,
            slot: None,
            cut_off: None,
            is_completing: false,
        };
        self.nodes.entry(name).or_insert(record);
    }

    /// Makes a record for a node whose daemon is yet to register.
    pub fn expect_node(&mut self, name: &Name) {
        if !self.nodes.contains_key(name) {
            self.unclaimed.entry(name.clone()).or_default();
        }
    }

    /// The names of all records, claimed or not.
    pub fn records(&self) -> impl Iterator<Item = &Name> {
        self.nodes.keys().chain(self.unclaimed.keys())
    }

    /// Whether a job could start on the node.
    pub fn takes_jobs(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(Record::takes_jobs)
    }

    /// Whether the drone has a machine.
    pub fn has_machine(&self, drone: &DroneId) -> bool {
        self.machines.contains_key(drone)
    }

    /// The machines that were started for a node.
    pub fn machines_for(&self, node: &Name) -> impl Iterator<Item = &DroneId> {
        self.machines
            .iter()
            .filter(move |(_, host)| host.machine.node == *node)
            .map(|(drone, _)| drone)
    }

    /// The node whose jobs would run on the drone's machine.
    pub fn node_served_by(&self, drone: &DroneId) -> Option<Name> {
        let name = self.machines.get(drone).map_or(drone.as_name(), |host| &host.machine.node);
        let slot = self.nodes.get(name)?.slot.as_ref();
        slot.is_none_or(|slot| slot.machine.as_ref() == Some(drone)).then(|| name.clone())
    }

    /// Drains a node, or with `None` undrains it.
    pub fn set_drainer(&mut self, node: &str, drainer: Option<Drainer>) {
        if let Some(unclaimed) = self.unclaimed.get_mut(node) {
            *unclaimed = drainer;
        } else if let Some(record) = self.nodes.get_mut(node) {
            record.drainer = drainer;
            self.schedule();
        }
    }

    /// Keeps off a node the jobs that could run beyond `cut_off`. False if it has no record.
    pub fn reserve(&mut self, node: &str, cut_off: Time) -> bool {
        let found = self.nodes.get_mut(node).map(|record| record.cut_off = Some(cut_off));
        self.schedule();
        found.is_some()
    }

    /// Makes an epilog hang on a node, so that it takes no jobs until it is set down.
    pub fn hang_epilog(&mut self, node: &str) {
        if let Some(record) = self.nodes.get_mut(node).filter(|record| record.answers) {
            record.is_completing = true;
        }
    }

    pub(crate) fn set_down(&mut self, node: &Name) {
        self.scheduler.interrupt(node, &mut self.nodes);
        if let Some(record) = self.nodes.get_mut(node) {
            (record.down, record.answers, record.is_completing) = (true, false, false);
        }
    }

    /// Sets a silent node down, if it is still silent. A slot may have gone to sleep since it fell
    /// silent, or have got another machine, and is then left alone.
    fn give_up_on(&mut self, node: &Name) {
        let is_silent = |record: &Record| {
            !record.answers && record.slot.as_ref().is_none_or(|slot| slot.machine.is_some())
        };
        if self.nodes.get(node).is_some_and(is_silent) {
            self.set_down(node);
        }
    }

    /// Deletes a node's record, and returns whether it did. A busy node is kept, unless `requeue`
    /// allows its jobs to be interrupted.
    pub fn remove_node(&mut self, node: &Name, requeue: bool) -> bool {
        if requeue {
            self.set_down(node);
        }
        let is_free = !self.is_busy(node);
        if is_free {
            self.nodes.remove(node);
            self.unclaimed.remove(node);
            self.agenda.retain(|(_, due)| !matches!(due, Due::Silence(name) if name == node));
            self.schedule();
        }
        is_free
    }

    /// Starts a machine, unless the drone has one. It boots after `boot_time`.
    pub fn launch(&mut self, site: &Name, machine: MachineRef, boot_time: Duration) {
        if !self.machines.contains_key(&machine.drone) {
            let (drone, site, state) = (machine.drone.clone(), site.clone(), MachineState::Booting);
            self.agenda.insert((self.now + boot_time, Due::Boot(drone.clone())));
            self.machines.insert(drone, Host { site, machine, state, broken: false });
        }
    }

    fn boot(&mut self, drone: &DroneId) {
        let booting =
            self.machines.get_mut(drone).filter(|host| host.state == MachineState::Booting);
        let Some(host) = booting else { return };
        host.state = MachineState::Running;
        let MachineRef { node, machine_type, hardware, is_slot, joins_drained, .. } =
            host.machine.clone();
        match (host.broken, is_slot) {
            (true, _) => {}
            (false, true) => {
                // Whatever ran on an earlier machine of the slot is lost.
                self.scheduler.interrupt(&node, &mut self.nodes);
                self.nodes.entry(node).and_modify(|record| record.take_machine(drone, self.now));
            }
            (false, false) => {
                let kind = (host.site.clone(), machine_type.unwrap_or_default());
                let partitions = self.partitions.get(&kind).cloned().unwrap_or_default();
                if joins_drained {
                    self.unclaimed.entry(node.clone()).or_default().get_or_insert(Drainer::Us);
                }
                self.add_node(node, hardware, partitions);
            }
        }
    }

    /// Ends a machine's daemon, or keeps it from ever starting. The machine runs on.
    pub fn kill_daemon(&mut self, drone: &DroneId) {
        if let Some(host) = self.machines.get_mut(drone) {
            host.broken = true;
        }
        let Some(name) = &self.node_served_by(drone) else { return };
        if self.nodes.get_mut(name).is_some_and(|record| std::mem::take(&mut record.answers)) {
            self.agenda.insert((self.now + SILENCE, Due::Silence(name.clone())));
            self.scheduler.interrupt(name, &mut self.nodes);
            self.schedule();
        }
    }

    /// Switches a machine off, with whatever runs on it.
    pub fn stop(&mut self, drone: &DroneId) {
        self.kill_daemon(drone);
        if let Some(host) = self.machines.get_mut(drone) {
            host.state = MachineState::Stopped;
        }
    }

    /// Ends a machine, with whatever runs on it.
    pub fn terminate(&mut self, drone: &DroneId) {
        self.kill_daemon(drone);
        self.machines.remove(drone);
    }

    /// A site's machines as a perfect read would show them.
    pub fn listing(&self, site: &str) -> Listing {
        let machines = self.machines.iter().filter(|(_, host)| host.site == site);
        let machines = machines.map(|(drone, host)| Machine {
            machine_type: host.machine.machine_type.clone(),
            node: host.machine.is_slot.then(|| host.machine.node.clone()),
            ..Machine::new(drone.clone(), host.state)
        });
        Listing { began: self.now, machines: machines.collect(), ..Listing::default() }
    }
}
