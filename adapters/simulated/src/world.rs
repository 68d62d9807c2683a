//! Machines, nodes and jobs, moving from one event to the next.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::iter::Peekable;
use std::time::Duration;

use dronekeeper_api::{
    Drainer, DroneId, Hardware, Listing, Machine, MachineRef, MachineState, Name, Names, Offer,
    Time, Upkeep,
};
use foldhash::fast::FixedState;

use crate::gate::Gate;
use crate::nodes::Nodes;
use crate::power::{PowerCall, SCAN_EVERY};
use crate::record::Record;
use crate::scheduler::Scheduler;
use crate::{ClusterRules, Job, NodeUse, Period, Tally, Waiting};

/// As Slurm's `SlurmdTimeout`: how long a node may be silent before it is set down.
const SILENCE: Duration = Duration::from_secs(300);

/// A cluster and the sites that lend to it. Machines register their own nodes once booted.
pub struct World {
    pub(crate) now: Time,
    arrivals: Peekable<Box<dyn Iterator<Item = Job> + Send>>,
    pub(crate) scheduler: Scheduler,
    pub(crate) rules: ClusterRules,
    pub(crate) gate: Option<Gate>,
    pub(crate) nodes: Nodes,
    /// Node records for which no daemon has registered yet, each with whoever has drained it. No
    /// snapshot shows them.
    unclaimed: BTreeMap<Name, Option<Drainer>>,
    pub(crate) machines: BTreeMap<DroneId, Box<Host>>,
    /// The machines that reads leave out, by their nodes.
    pub(crate) machines_aside: HashMap<Name, Box<Host>, FixedState>,
    agenda: BTreeSet<(Time, Due)>,
    registered: u64,
    /// A machine has booted, or a reservation begun or ended, since this was last asked.
    pub(crate) has_news: bool,
    pub(crate) had_waiting_jobs: bool,
    /// The partitions that a machine type serves, by site and type. A type without an entry serves
    /// all.
    pub(crate) partitions: BTreeMap<(Name, Name), Names>,
    /// The machine types that have placeholders: each one's key, and its name.
    pub(crate) offered: Vec<(Name, Name)>,
    pub(crate) power_calls: Option<Vec<(Time, PowerCall)>>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    Boot(DroneId),
    Silence(Name),
    PowerScan,
}

#[derive(Debug)]
pub(crate) struct Host {
    site: Name,
    pub(crate) machine: MachineRef,
    state: MachineState,
    /// The machine's daemon has been killed, or will never start.
    broken: bool,
    /// Set while it boots, as on the hidden record that Slurm has of such a node.
    cut_off: Option<Time>,
}

impl World {
    /// An empty cluster, to which `jobs` will come in order.
    pub fn new(now: Time, jobs: impl Iterator<Item = Job> + Send + 'static) -> Self {
        let arrivals: Box<dyn Iterator<Item = Job> + Send> = Box::new(jobs);
        Self {
            now,
            arrivals: arrivals.peekable(),
            scheduler: Scheduler::default(),
            rules: ClusterRules::default(),
            gate: None,
            nodes: Nodes::default(),
            unclaimed: BTreeMap::new(),
            machines: BTreeMap::new(),
            machines_aside: HashMap::default(),
            agenda: BTreeSet::new(),
            registered: 0,
            has_news: false,
            had_waiting_jobs: false,
            partitions: BTreeMap::new(),
            offered: Vec::new(),
            power_calls: None,
        }
    }

    /// When something will next happen by itself.
    pub fn next_event(&mut self) -> Option<Time> {
        let arrival = self.arrivals.peek().map(|job| job.submitted);
        let due = self.agenda.first().map(|(time, _)| *time);
        [arrival, due, self.scheduler.next_end(), self.rules.next_change(self.now)]
            .into_iter()
            .flatten()
            .min()
    }

    /// Lets everything happen up to `until`.
    pub fn advance(&mut self, until: Time) {
        while let Some(time) = self.next_event().filter(|time| *time <= until) {
            self.has_news |= self.rules.next_change(self.now) == Some(time);
            self.now = self.now.max(time);
            self.scheduler.finish_jobs(&mut self.nodes, self.now);
            while let Some(job) = self.arrivals.next_if(|job| job.submitted <= time) {
                self.enqueue(job);
            }
            while self.agenda.first().is_some_and(|(at, _)| *at <= time)
                && let Some((_, due)) = self.agenda.pop_first()
            {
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

    pub(crate) fn schedule(&mut self) {
        self.rules.reservations.retain(|_, reservation| self.now < reservation.period.end);
        self.scheduler.start_jobs(&mut self.nodes, &self.rules, self.now);
    }

    /// Submits a job now.
    pub fn submit(&mut self, job: Job) {
        self.enqueue(job);
        self.schedule();
    }

    fn enqueue(&mut self, job: Job) {
        self.scheduler.submit(match &self.gate {
            Some(gate) => gate.with_home(job),
            None => job,
        });
    }

    /// What has become of the jobs.
    pub fn tally(&self) -> &Tally {
        &self.scheduler.tally
    }

    /// For a replay, whose reads can be far apart. From now on each job's start is kept, and reads
    /// show a drone's ended jobs until those are forgotten.
    pub fn keep_history(&mut self) {
        self.scheduler.tally.starts = Some(Vec::new());
        self.nodes.turned = Some(Vec::new());
    }

    /// Reads no longer show the jobs that have ended before `time`.
    pub fn forget_jobs_ended_before(&mut self, time: Time) {
        self.nodes.forget_jobs_ended_before(time);
    }

    /// The cores that the waiting jobs ask for.
    pub fn waiting_cores(&self) -> u64 {
        self.scheduler.waiting_cores
    }

    /// The waiting jobs, by shape and owner.
    pub fn waiting(&self) -> impl Iterator<Item = Waiting<'_>> {
        self.scheduler.waiting()
    }

    /// The cores that jobs hold.
    pub fn allocated_cores(&self) -> u64 {
        self.nodes.allocated_cores()
    }

    /// Whether a job runs on the node.
    pub fn is_busy(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(Record::is_busy)
    }

    /// How a node has been used, if it has a record.
    pub fn node_use(&self, node: &str) -> Option<NodeUse> {
        self.nodes.get(node).map(Record::usage)
    }

    /// The administrator's rules, hidden or not.
    pub fn rules(&self) -> &ClusterRules {
        &self.rules
    }

    /// Changes the rules. Jobs that run already go on, whatever the new rules say.
    pub fn change_rules(&mut self, change: impl FnOnce(&mut ClusterRules)) {
        change(&mut self.rules);
        self.schedule();
    }

    /// Whether the rules, hidden or not, would let a waiting job run for `period` on new nodes of
    /// a machine type. That says nothing of whether it fits on them, or has been admitted.
    pub fn would_admit(&self, job: &Job, site: &Name, machine_type: &Name, period: Period) -> bool {
        let as_admitted = self.gate.as_ref().map(|gate| gate.edited(job, true));
        let (job, partitions) =
            (as_admitted.as_ref().unwrap_or(job), self.partitions_of(site, machine_type));
        let is_in_one = |asked: &Names| {
            asked.is_empty()
                || partitions.is_empty()
                || asked.iter().any(|it| partitions.contains(it))
        };
        self.scheduler.permitted(job, &self.rules).is_some_and(|it| is_in_one(&it.partitions))
            && !self.rules.reserves_all(period)
    }

    /// Keeps placeholders for exactly these machine types. They show which partitions each joins.
    pub fn offer(&mut self, offers: &[Offer]) {
        let kept =
            offers.iter().filter(|offer| offer.placeholders.max(offer.most_placeholders) > 0);
        let keyed =
            |it: &Offer| (Offer::key(&it.machine_type, &it.hardware), it.machine_type.clone());
        self.offered = kept.map(keyed).collect();
    }

    /// The partitions that the nodes of a machine type join. Without any, they serve all.
    pub fn partitions_of(&self, site: &Name, machine_type: &Name) -> Names {
        match &self.gate {
            Some(gate) => [gate.partition.clone()].into(),
            None => self
                .partitions
                .get(&(site.clone(), machine_type.clone()))
                .cloned()
                .unwrap_or_default(),
        }
    }

    /// Puts the nodes of a machine type into these partitions only.
    pub fn restrict(&mut self, site: Name, machine_type: Name, partitions: Names) {
        self.partitions.insert((site, machine_type), partitions);
    }

    /// Adds one of the cluster's own nodes.
    pub fn add_own_node(&mut self, name: Name, hardware: Hardware, partitions: Names) {
        self.add_node(name.clone(), hardware, partitions);
        self.nodes.change_named(&name, |record| record.is_own = true);
    }

    /// Adds a node, as when its daemon registers.
    pub(crate) fn add_node(&mut self, name: Name, hardware: Hardware, partitions: Names) {
        self.registered += 1;
        let drainer = self.unclaimed.remove(&name).flatten();
        let mut record = Record::new(name, self.registered, hardware, partitions, self.now);
        record.drainer = drainer;
        self.nodes.add(record);
    }

    /// Makes a record for a node whose daemon is yet to register.
    pub fn expect_node(&mut self, name: &Name) {
        if self.nodes.get(name).is_none() {
            self.unclaimed.entry(name.clone()).or_default();
        }
    }

    /// The names of all records, claimed or not.
    pub fn records(&self) -> impl Iterator<Item = &Name> {
        self.records_shown().chain(self.unclaimed.keys())
    }

    pub(crate) fn records_shown(&self) -> impl Iterator<Item = &Name> {
        self.nodes.shown().map(|(_, record)| &record.name)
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
        } else if let Some(id) = self.nodes.id_of(node) {
            self.nodes.change(id, |record| record.drainer = drainer);
            // Thousands of nodes may be drained at once, and most change no plan.
            if drainer.is_none() || !self.nodes[id].planned.is_empty() {
                self.schedule();
            }
        }
    }

    /// Keeps off a node the jobs that could run beyond `cut_off`. False if it has no record.
    pub fn reserve(&mut self, node: &str, cut_off: Time) -> bool {
        let found = self.nodes.change_named(node, |record| record.cut_off = Some(cut_off));
        let found = found.or_else(|| {
            (self.machines.values_mut())
                .find(|host| host.state == MachineState::Booting && host.machine.node == node)
                .map(|host| host.cut_off = Some(cut_off))
        });
        self.schedule();
        found.is_some()
    }

    /// Lets jobs of any length onto those of the manager's nodes that are to have no end.
    pub fn tidy(&mut self, upkeep: &Upkeep) {
        let ending: BTreeSet<&Name> = upkeep.ends.iter().map(|end| &end.name).collect();
        let released = self.machines.values_mut().filter(|it| !ending.contains(&it.machine.node));
        released.for_each(|host| host.cut_off = None);
        let mut has_changed = false;
        for name in upkeep.nodes.iter().filter(|name| !ending.contains(name)) {
            has_changed |=
                self.nodes.change_named(name, |node| node.cut_off.take()).flatten().is_some();
        }
        if has_changed {
            self.schedule();
        }
    }

    /// Makes an epilog hang on a node, so that it takes no jobs until it is set down.
    pub fn hang_epilog(&mut self, node: &str) {
        if self.nodes.get(node).is_some_and(|record| record.answers) {
            self.nodes.change_named(node, |record| record.is_completing = true);
            self.schedule();
        }
    }

    /// Puts all of a node's jobs back into the queue.
    pub fn requeue(&mut self, node: &Name) {
        self.scheduler.interrupt(node, &mut self.nodes, self.now);
        self.schedule();
    }

    pub(crate) fn set_down(&mut self, node: &Name) {
        self.scheduler.interrupt(node, &mut self.nodes, self.now);
        self.nodes.change_named(node, |record| {
            (record.down, record.answers, record.is_completing) = (true, false, false);
        });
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
    /// allows its jobs to be interrupted. As in Slurm, so is a node that a reservation holds now.
    pub fn remove_node(&mut self, node: &Name, requeue: bool) -> bool {
        if requeue {
            self.set_down(node);
        }
        let record = self.nodes.get(node);
        let is_free =
            record.is_none_or(|it| !it.is_busy() && !self.rules.is_reserved(node, self.now));
        let changes_plans = requeue || record.is_some_and(|it| !it.planned.is_empty());
        if is_free {
            self.unclaimed.remove(node);
            if let Some(at) = self.nodes.remove(node).and_then(|record| record.silence_ends) {
                self.agenda.remove(&(at, Due::Silence(node.clone())));
            }
        }
        if changes_plans {
            self.schedule();
        }
        is_free
    }

    /// Starts a machine, unless the drone has one. It boots after `boot_time`.
    pub fn launch(&mut self, site: &Name, machine: MachineRef, boot_time: Duration) {
        if !self.machines.contains_key(&machine.drone) {
            let (drone, site, state) = (machine.drone.clone(), site.clone(), MachineState::Booting);
            self.agenda.insert((self.now + boot_time, Due::Boot(drone.clone())));
            self.machines.insert(
                drone,
                Box::new(Host { site, machine, state, broken: false, cut_off: None }),
            );
        }
    }

    fn boot(&mut self, drone: &DroneId) {
        let booting =
            self.machines.get_mut(drone).filter(|host| host.state == MachineState::Booting);
        let Some(host) = booting else { return };
        host.state = MachineState::Running;
        self.has_news = true;
        let cut_off = host.cut_off;
        let MachineRef { node, machine_type, hardware, is_slot, joins_drained, .. } =
            host.machine.clone();
        match (host.broken, is_slot) {
            (true, _) => {}
            (false, true) => {
                // Whatever ran on an earlier machine of the slot is lost.
                self.scheduler.interrupt(&node, &mut self.nodes, self.now);
                self.nodes.change_named(&node, |record| record.take_machine(drone, self.now));
            }
            (false, false) => {
                let site = host.site.clone();
                let partitions = self.partitions_of(&site, &machine_type.unwrap_or_default());
                if joins_drained {
                    self.unclaimed.entry(node.clone()).or_default().get_or_insert(Drainer::Us);
                }
                self.add_node(node.clone(), hardware, partitions);
                self.nodes.change_named(&node, |it| it.cut_off = it.cut_off.or(cut_off));
            }
        }
    }

    /// Ends a machine's daemon, or keeps it from ever starting. The machine runs on.
    pub fn kill_daemon(&mut self, drone: &DroneId) {
        if let Some(host) = self.machines.get_mut(drone) {
            host.broken = true;
        }
        let Some(name) = &self.node_served_by(drone) else { return };
        let Some(id) = self.nodes.id_of(name).filter(|&id| self.nodes[id].answers) else { return };
        let changes_plans = self.nodes[id].is_busy() || !self.nodes[id].planned.is_empty();
        let at = self.now + SILENCE;
        self.nodes.change(id, |record| (record.answers, record.silence_ends) = (false, Some(at)));
        self.agenda.insert((at, Due::Silence(name.clone())));
        self.scheduler.interrupt(name, &mut self.nodes, self.now);
        if changes_plans {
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
