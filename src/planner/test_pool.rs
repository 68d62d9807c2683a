//! What the unit tests of the planner's parts start from: a policy, drones, and reads of them.
//!
//! It decides nothing. A test sets up what the systems show, lets time pass, and asks one part.

use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{
    DroneId, Hardware, JobEnd, JobGroup, JobRun, JobShape, Listing, Machine, MachineState, Memory,
    Node, NodeStatus, Outcome, Place, SiteLimits, Snapshot, Time,
};

use super::billing::Ledger;
use super::demand::{DemandReport, PoolView};
use super::drain::DrainRule;
use super::fleet::{Fleet, FleetEntry};
use super::lifecycle::Inputs;
use super::limits::{Headroom, Limits};
use super::model::{
    Clock, DemandPolicy, Drone, LaunchGroup, MachineType, MachineTypeId, Order, Policy, Proposal,
    Reason, SiteId, SitePolicy, State, Step,
};
use super::reads::Reads;

/// 2026-01-10.
pub(super) const START: Time = Time::from_millis(1_768_003_200_000);

pub(super) fn minutes(count: u64) -> Duration {
    Duration::from_mins(count)
}

pub(super) fn site(name: &str) -> SitePolicy {
    SitePolicy {
        name: name.into(),
        identity: "test".into(),
        priority: 0,
        quota: Default::default(),
        max_waiting: None,
        limits: SiteLimits { launch_batch: 100, terminate_batch: 100, concurrency: 4 },
        has_unique_ids: false,
    }
}

/// A machine type of the first site.
pub(super) fn machine_type(name: &str, cores: u32, gib: u64, price_per_hour: f64) -> MachineType {
    MachineType {
        site: SiteId::from(0),
        name: name.into(),
        hardware: Arc::new(Hardware {
            cores,
            memory: Memory::from_mib(gib * 1024),
            ..Hardware::default()
        }),
        open_keys: Default::default(),
        spec_hash: "current".into(),
        offer_key: name.into(),
        nodes: Default::default(),
        partitions: Default::default(),
        price_per_hour,
        boot_time: minutes(2),
        lifetime: None,
        joins_drained: false,
        quota: Default::default(),
        placeholders: None,
        terms: Default::default(),
    }
}

/// Queue demand and the default time-outs, with the site `a` and its type `m` of four cores.
pub(super) fn policy() -> Policy {
    Policy {
        interval: Duration::from_secs(10),
        timeouts: Default::default(),
        demand: DemandPolicy::Queue(Default::default()),
        pool: Default::default(),
        restartable_jobs: false,
        signal_on_notice: None,
        warm: Vec::new(),
        budget: Default::default(),
        gate: None,
        sites: vec![site("a")].into(),
        machine_types: vec![machine_type("m", 4, 8, 1.0)].into(),
    }
}

/// The same, with a place in each of the zones `a` and `b`.
pub(super) fn policy_with_zones() -> Policy {
    let place =
        |zone: &str| Place { name: zone.into(), zone: Some(zone.into()), ..Place::default() };
    let mut policy = policy();
    policy.machine_types[first_type()].terms.places = ["a", "b"].map(place).into();
    policy
}

pub(super) fn first_type() -> MachineTypeId {
    MachineTypeId::from(0)
}

pub(super) fn id(number: u64) -> DroneId {
    DroneId::new("a", number)
}

/// A drone of [`policy`] that we launched, and that has come as far as `state`.
pub(super) fn drone(number: u64, state: State) -> Drone {
    let group = LaunchGroup {
        first: id(number),
        count: 1,
        accept_fewer: false,
        place: None,
        joins_drained: false,
        is_for_one_job: false,
    };
    let has_joined = state >= State::Available;
    let reason = if state >= State::Draining { Reason::Idle } else { Reason::JobsWait };
    let mut drone = Drone {
        state,
        launch_group: Some(Arc::new(group)),
        listed: state >= State::Booting,
        has_run: state >= State::Integrating,
        seen_as_node: has_joined,
        joined: has_joined.then_some(START),
        ..Drone::requested(id(number), "a".into(), number, reason, START)
    };
    drone.set_machine_type(&policy()[first_type()]);
    drone
}

/// An available drone of [`policy_with_zones`].
pub(super) fn drone_in(zone: &str, number: u64) -> Drone {
    let mut drone = drone(number, State::Available);
    drone.launch_group.iter_mut().for_each(|it| Arc::make_mut(it).place = Some(zone.into()));
    drone
}

/// So many available drones, numbered from 0.
pub(super) fn available(count: u64) -> Vec<Drone> {
    (0..count).map(|number| drone(number, State::Available)).collect()
}

/// Runnable jobs that have waited since the start.
pub(super) fn job_group(shape: JobShape, count: u64) -> JobGroup {
    JobGroup { count, priority: 1, ..JobGroup::single("1", Arc::new(shape), START) }
}

/// A job that has had all of a drone since the start.
pub(super) fn job_run(drone: u64, end: JobEnd) -> JobRun {
    let (job, node) = (format!("on{drone}").into(), id(drone).as_name().clone());
    JobRun {
        job,
        owner: Arc::default(),
        node,
        cores: 4.0,
        gpus: 0.0,
        start: Some(START),
        end,
        killed_by: None,
    }
}

pub(super) struct TestPool {
    pub(super) policy: Policy,
    pub(super) reads: Reads,
    pub(super) fleet: Fleet,
    pub(super) ledger: Ledger,
    pub(super) limits: Limits,
    pub(super) now: Time,
    /// What the next reads will show.
    pub(super) snapshot: Snapshot,
    pub(super) machines: Vec<Machine>,
}

impl TestPool {
    /// Nothing has been read yet. The reads will show a running machine for each drone that is
    /// listed, and an idle, available node for each that has been seen as one.
    pub(super) fn new(policy: Policy, drones: Vec<Drone>) -> Self {
        let nodes = drones.iter().filter(|drone| drone.seen_as_node).map(|drone| Node {
            name: drone.node_name().clone(),
            status: NodeStatus::Available,
            ..Node::default()
        });
        let listed = drones.iter().filter(|drone| drone.listed);
        Self {
            snapshot: Snapshot { nodes: nodes.collect(), unfiltered: true, ..Snapshot::default() },
            machines: listed.map(|it| Machine::new(it.id.clone(), MachineState::Running)).collect(),
            reads: Reads::new(&policy, START),
            fleet: Fleet::recover(drones, Default::default(), &policy, 0, START),
            ledger: Ledger::default(),
            limits: Limits::recover(Default::default(), &policy, START),
            now: START,
            policy,
        }
    }

    pub(super) fn of(drone: Drone) -> Self {
        Self::new(policy(), vec![drone])
    }

    /// The first node of the next reads.
    pub(super) fn node(&mut self) -> &mut Node {
        &mut self.snapshot.nodes[0]
    }

    /// The first drone.
    pub(super) fn entry(&self) -> &FleetEntry {
        self.fleet.entries().next().unwrap()
    }

    /// An interval passes, and both systems are read.
    pub(super) fn read(&mut self) -> &mut Self {
        self.read_nodes();
        let listing =
            Listing { began: self.now, machines: self.machines.clone(), ..Listing::default() };
        let (site, policy) = (SiteId::from(0), &self.policy);
        let (listing, gap) = self.reads.take_listing(site, Ok(listing), policy).unwrap();
        self.fleet.take_listing(site, listing, gap, self.reads.snapshot(), policy, self.now);
        self.hand_on_events();
        self
    }

    /// An interval passes, and only the batch system is read.
    pub(super) fn read_nodes(&mut self) -> &mut Self {
        self.now = self.now + self.policy.interval;
        let snapshot = Snapshot { began: self.now, ..self.snapshot.clone() };
        let gap = self.reads.take_snapshot(Ok(snapshot), &self.policy, self.now).unwrap();
        self.fleet.take_snapshot(self.reads.snapshot(), gap, |_| false, &self.policy);
        self.hand_on_events();
        for (id, until) in
            self.ledger.take_snapshot(self.reads.snapshot(), &self.fleet, &self.policy)
        {
            self.fleet.note_billed(&id, until);
        }
        self.limits.take_snapshot(self.reads.snapshot(), &self.fleet, &self.policy);
        self
    }

    pub(super) fn read_for(&mut self, span: Duration) -> &mut Self {
        let end = self.now + span;
        while self.now < end {
            self.read();
        }
        self
    }

    /// A call about the first drone is made, and answered at once.
    pub(super) fn call(&mut self, step: Step, outcome: Outcome) -> &mut Self {
        let id = self.begin(step);
        self.fleet.take_finished(vec![(id, outcome)], &self.policy, self.now);
        self
    }

    /// A call about the first drone is made.
    pub(super) fn begin(&mut self, step: Step) -> DroneId {
        let id = self.entry().drone().id.clone();
        match self.limits.node_end(self.entry(), &self.policy).filter(|_| step == Step::Reserve) {
            Some(end) => self.fleet.begin_reserving(&id, end.at),
            None => drop(self.fleet.begin(&id, step, &self.policy, self.now)),
        }
        id
    }

    pub(super) fn order(&mut self, order: &Order) -> &mut Self {
        let (by, snapshot) = ("root".into(), self.reads.snapshot());
        self.limits.take_order(order, &by, snapshot, &self.fleet, &self.policy, self.now);
        self.ledger.take_order(order, &self.fleet, &self.policy, self.now);
        self.fleet.take_order(order, &by, &self.policy);
        self
    }

    /// Requests one drone of the first machine type.
    pub(super) fn request(&mut self) -> &mut Self {
        let mut proposal = Proposal::default();
        proposal.launch(self.headroom().target(first_type()), Reason::JobsWait);
        self.fleet.apply(&proposal, self.reads.snapshot(), &self.policy, self.now);
        self
    }

    fn hand_on_events(&mut self) {
        for event in self.fleet.take_events() {
            self.limits.take_event(&event, &self.policy, self.now);
        }
    }

    pub(super) fn headroom(&self) -> Headroom<'_> {
        self.limits.headroom(&self.policy, &self.reads, &self.fleet, &Clock::new(self.now))
    }

    pub(super) fn inputs<'a>(&'a self, clock: &'a Clock) -> Inputs<'a> {
        Inputs { policy: &self.policy, reads: &self.reads, limits: &self.limits, clock }
    }

    pub(super) fn view<'a>(&'a self, clock: &'a Clock) -> PoolView<'a> {
        PoolView::new(&self.policy, &self.reads, &self.fleet, &self.limits, None, clock)
    }

    /// Runs one drain rule, which adds to `proposal`.
    pub(super) fn propose(
        &self,
        mut rule: impl DrainRule,
        demand: &DemandReport,
        mut proposal: Proposal,
    ) -> Proposal {
        let clock = Clock::new(self.now);
        let pool = self.view(&clock);
        let mut headroom = self.headroom();
        proposal.new_drones().for_each(|machine_type| headroom.take(machine_type, 1));
        rule.propose(&pool, demand, &mut headroom, &mut proposal);
        proposal
    }

    /// The numbers of the drones that one drain rule drains, in its order. All must have `reason`.
    #[track_caller]
    pub(super) fn drained_by(
        &self,
        rule: impl DrainRule,
        demand: &DemandReport,
        reason: &Reason,
    ) -> Vec<u64> {
        let drains = self.propose(rule, demand, Proposal::default()).drains;
        assert!(drains.iter().all(|(_, given)| given == reason), "{drains:?}");
        drains.iter().map(|(id, _)| id.number()).collect()
    }
}

impl MachineType {
    pub(super) fn edit_hardware(&mut self) -> &mut Hardware {
        Arc::make_mut(&mut self.hardware)
    }
}
