//! Asserts the safety rules at every step, from the truth and from what the manager was told.
//!
//! It shares no reasoning with the planner. A manager that is lied to for a whole time-out may
//! act on the lie, so the checker keeps its own count of what the reads have shown.

macro_rules! require {
    ($holds:expr, $($violation:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($violation)*));
        }
    };
}

mod bounds;
mod joining;
mod slots;
mod told;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dronekeeper_api::{
    Drainer, DroneId, JobGroup, MachineState, Name, Node, Power, Snapshot, Time,
};
use dronekeeper_simulated::World;

pub(super) use self::bounds::Bounds;
use self::joining::Joinings;
use self::told::{File, View};
use super::systems::{HOSTILE, Systems, drones_of};
use crate::planner::{
    Action, Demand, Drone, MachineType, Plan, Policy, Quota, Reason, Report, State,
};

pub(super) type Verdict = Result<(), String>;
type Registry = BTreeMap<DroneId, Drone>;

pub(super) struct Checker {
    pub(super) policy: Policy,
    files: BTreeMap<DroneId, File>,
    files_when_the_disk_filled: BTreeMap<DroneId, File>,
    /// The node that each drone of power saving was started for.
    slots: BTreeMap<DroneId, Name>,
    /// Drones that went with a registry, or that their site hid for a whole time-out. If they end
    /// before they are adopted, nobody can know of their records.
    lost_sight_of: BTreeSet<Name>,
    /// How the machines that have no file yet were last listed.
    unfiled: BTreeMap<DroneId, MachineState>,
    issued: BTreeSet<DroneId>,
    /// The sites that the manager has lost. It heeds no read of their drones.
    pub(super) moved: BTreeSet<Name>,
    /// The sites whose keys lead to another account, which the manager cannot know.
    pub(super) in_other_account: BTreeSet<usize>,
    joinings: Joinings,
    paused: BTreeSet<Name>,
    is_winding_down: bool,
    is_forced: bool,
    /// When an administrator last resumed each drone's node, whoever had drained it.
    resumed: BTreeMap<DroneId, Time>,
    /// The drones that an administrator has ever done that to.
    tampered_with: BTreeSet<DroneId>,
    /// Since the manager's start.
    snapshots: u32,
    snapshot: Snapshot,
    batch: View,
    sites: Vec<View>,
    /// By site: since when all launches have been refused, and in how many rounds.
    refused: BTreeMap<usize, (Time, Time, u32)>,
}

impl Checker {
    pub(super) fn new(policy: Policy) -> Self {
        Self {
            policy,
            files: BTreeMap::new(),
            slots: BTreeMap::new(),
            lost_sight_of: BTreeSet::new(),
            unfiled: BTreeMap::new(),
            issued: BTreeSet::new(),
            moved: BTreeSet::new(),
            in_other_account: BTreeSet::new(),
            joinings: Joinings::default(),
            files_when_the_disk_filled: BTreeMap::new(),
            paused: BTreeSet::new(),
            is_winding_down: false,
            is_forced: false,
            resumed: BTreeMap::new(),
            tampered_with: BTreeSet::new(),
            snapshots: 0,
            snapshot: Snapshot::default(),
            batch: View::default(),
            sites: Vec::new(),
            refused: BTreeMap::new(),
        }
    }

    pub(super) fn restarted(&mut self) {
        (self.snapshots, self.batch) = (0, View::default());
        self.sites = self.policy.sites.iter().map(|_| View::default()).collect();
        self.refused.clear();
        self.joinings.restarted();
        for file in self.files.values_mut() {
            (file.lacked, file.last_action) = (0, None);
        }
    }

    pub(super) fn disk_filled(&mut self) {
        self.files_when_the_disk_filled = self.files.clone();
    }

    /// The manager has died with a full disk, and the next knows only what was stored before.
    pub(super) fn rolled_back(&mut self, known: &Registry, stored: &Registry) {
        let unstored = known.keys().filter(|drone| !stored.contains_key(*drone));
        self.lost_sight_of.extend(unstored.map(|drone| drone.as_name().clone()));
        self.files.values_mut().for_each(|file| file.is_terminating = false);
        for (drone, then) in &self.files_when_the_disk_filled {
            let now = self.files.get(drone).unwrap_or(then);
            let file = File {
                condemned: then.condemned || now.condemned,
                is_cleared: then.is_cleared || now.is_cleared,
                may_have_been_ended: then.may_have_been_ended || now.may_have_been_ended,
                ..then.clone()
            };
            self.files.insert(drone.clone(), file);
        }
        for (drone, file) in &mut self.files {
            file.is_stored_as_joined = stored.get(drone).is_some_and(|it| it.joined.is_some());
        }
    }

    pub(super) fn resumed_by_hand(&mut self, drone: &DroneId, now: Time) {
        self.resumed.insert(drone.clone(), now);
        self.tampered_with.insert(drone.clone());
    }

    /// The manager could not reserve its end, as it has not known of it or been able to list it.
    pub(super) fn resumed_out_of_sight(&mut self, drone: DroneId) {
        self.tampered_with.insert(drone);
    }

    /// The manager has died before it could store what its last read showed. That is as if the read
    /// had failed, so it has wiped no time-out.
    pub(super) fn last_read_was_lost(&mut self) {
        for file in self.files.values_mut() {
            file.silent = file.silent.max(file.silent_before);
        }
    }

    /// An administrator who opens a node before its end is reserved lets any job onto it.
    pub(super) fn expired_under_a_job(&self, drone: &DroneId) -> Verdict {
        require!(self.tampered_with.contains(drone), "rule 1: the walltime of {drone} ended a job");
        Ok(())
    }

    pub(super) fn registry_lost<'a>(&mut self, drones: impl Iterator<Item = &'a DroneId>) {
        (self.paused, self.is_winding_down, self.is_forced) = (BTreeSet::new(), false, false);
        self.joinings = Joinings::default();
        self.lost_sight_of.extend(drones.map(|drone| drone.as_name().clone()));
        for file in self.files.values_mut() {
            *file = File { condemned: file.condemned, ..File::default() };
        }
    }

    /// The manager may already have decided to end this node's machine.
    pub(super) fn may_be_ending(&self, node: &str) -> bool {
        let is_due = |held: Duration| held + self.policy.interval * 5 >= self.policy.timeouts.held;
        let mut files = self.files.iter().filter(|(drone, _)| self.node_name(drone) == node);
        files.any(|(_, file)| {
            file.is_cleared
                || file.was_ordered_out
                || file.held.max(file.completing).is_some_and(is_due)
        })
    }

    fn node(&self, drone: &DroneId) -> Option<&Node> {
        self.snapshot.nodes.iter().find(|node| node.name == *self.node_name(drone))
    }

    fn node_name<'a>(&'a self, drone: &'a DroneId) -> &'a Name {
        self.slots.get(drone).unwrap_or(drone.as_name())
    }

    /// After each commit, and before its actions leave.
    pub(super) fn planned(
        &mut self,
        plan: &Plan,
        registry: &Registry,
        report: &Report,
        world: &World,
        now: Time,
    ) -> Verdict {
        let in_slots = plan.changes.changed.iter().filter(|drone| drone.is_slot);
        self.slots.extend(in_slots.map(|drone| (drone.id.clone(), drone.node_name().clone())));
        for drone in registry.keys().filter(|_| self.is_winding_down) {
            let file = self.files.entry(drone.clone()).or_default();
            file.was_ordered_out = true;
            file.is_cleared |= self.is_forced;
            file.condemned |= self.is_forced;
        }
        for drone in plan.changes.changed.iter().filter(|drone| drone.joined.is_some()) {
            self.files.entry(drone.id.clone()).or_default().is_stored_as_joined = true;
        }
        for step in &plan.changes.transitions {
            let drone = &step.drone;
            let was_shown = self.batch.began.is_some() && self.node(drone).is_some();
            let file = self.files.entry(drone.clone()).or_default();
            file.was_node |= was_shown;
            file.listed_as = file.listed_as.or(self.unfiled.remove(drone));
            let (file, site) = (&self.files[drone], self.policy.site_named(&step.site).unwrap());
            require!(
                !file.is_terminating || step.to.is_none(),
                "rule 1: {drone} came back from terminating"
            );
            match step.to {
                Some(State::Requested) => {
                    require!(
                        self.batch.is_good() && self.sites[site].is_good(),
                        "rule 2: {drone} was requested on a failed read"
                    );
                    self.limits_hold(registry, site, step.machine_type.as_ref())?;
                    self.files.get_mut(drone).unwrap().was_launched = true;
                    self.issued.insert(drone.clone());
                }
                Some(State::Booting) if step.reason == Reason::FoundAfterRefusal => {
                    require!(self.issued.contains(drone), "rule 5: {drone} was never asked for");
                    self.files.get_mut(drone).unwrap().was_launched = true;
                }
                Some(State::Integrating) if step.reason == Reason::NeededAgain => {
                    require!(!file.was_ordered_out, "{drone} was taken back against an order");
                }
                Some(State::Terminating) => {
                    if !matches!(step.reason, Reason::MachineGone(_) | Reason::NeverStarted) {
                        self.may_be_ended(drone)?;
                    }
                    self.files.get_mut(drone).unwrap().is_terminating = true;
                }
                None => {
                    let was_misled = file.lacked > 0
                        || !file.was_launched && !file.was_node
                        || file.was_refused
                        || matches!(step.reason, Reason::Abandoned(_));
                    require!(
                        !world.has_machine(drone) || was_misled,
                        "rule 3: {drone} was forgotten while its machine runs"
                    );
                    self.may_be_given_up(drone, world)?;
                    let is_abandoned = matches!(step.reason, Reason::Abandoned(_));
                    self.lost_sight_of.extend(
                        (world.has_machine(drone) || is_abandoned).then(|| drone.as_name().clone()),
                    );
                    let file = self.files.remove(drone).unwrap();
                    if file.condemned && world.has_machine(drone) {
                        self.files
                            .insert(drone.clone(), File { condemned: true, ..File::default() });
                    }
                }
                _ => {}
            }
        }
        for action in &plan.actions {
            self.may_be_sent(action, registry, now)?;
            if let Action::Remove(nodes) = action {
                nodes.iter().try_for_each(|(drone, _)| self.may_be_given_up(drone, world))?;
            }
        }
        self.work_goes_on(registry, report, now)?;
        let is_tame = |text: &str| !text.contains(char::is_control);
        require!(
            report.alarms.iter().all(|alarm| is_tame(&alarm.message)),
            "rule 8: an alarm could steer a terminal"
        );
        require!(
            plan.changes.transitions.iter().all(|step| is_tame(&step.reason.to_string())),
            "rule 8: a reason could steer a terminal"
        );
        Ok(())
    }

    /// In another account a termination succeeds and ends nothing. Only the node shows that.
    fn may_be_given_up(&mut self, drone: &DroneId, world: &World) -> Verdict {
        let is_beyond_reach =
            self.in_other_account.iter().any(|&site| drone.is_of(&self.policy.sites[site].name));
        let is_alive = self.batch.is_good()
            && self.node(drone).is_some_and(|node| !node.dead && node.power == Power::On)
            && world.node_served_by(drone).is_some()
            && world.has_machine(drone);
        let file = &self.files[drone];
        require!(
            !is_beyond_reach || !is_alive || file.condemned || file.may_have_been_ended,
            "rule 3: {drone} was given up on another account's word, while its node lives"
        );
        // It may join yet, and nobody will know of that record.
        if is_beyond_reach && world.has_machine(drone) {
            self.lost_sight_of.insert(drone.as_name().clone());
        }
        Ok(())
    }

    /// At the moment at which a termination leaves that could have been cut off until now.
    pub(super) fn leaves(&self, action: &Action) -> Verdict {
        for drone in drones_of(action) {
            let is_open = self.node(&drone).is_some_and(|node| {
                node.drainer.is_none() && !node.dead && node.power == Power::On
            });
            let is_spared = |file: &File| {
                !file.condemned
                    && file.listed_as != Some(MachineState::Stopped)
                    && file.listed_as != Some(MachineState::Ended)
            };
            require!(
                !is_open || !self.files.get(&drone).is_some_and(is_spared),
                "rule 1: the termination of {drone} went on although a read showed its node open"
            );
        }
        Ok(())
    }

    fn limits_hold(&self, registry: &Registry, site: usize, name: Option<&Name>) -> Verdict {
        let is_within = |quota: Quota, counts: &dyn Fn(&Drone) -> bool| {
            let drones = || registry.values().filter(|drone| counts(drone));
            drones().count() as u64 <= quota.drones.unwrap_or(u64::MAX)
                && drones().map(|drone| u64::from(drone.hardware.cores)).sum::<u64>()
                    <= quota.cores.unwrap_or(u64::MAX)
        };
        let (policy, at) = (&self.policy, &self.policy.sites[site]);
        let kind = &policy.machine_types[policy.machine_type_named(site, name.unwrap()).unwrap()];
        require!(
            is_within(Quota { cores: policy.pool.max_cores, ..Quota::default() }, &|_| true),
            "rule 4: above max_cores"
        );
        require!(
            is_within(at.quota, &|drone| drone.site == at.name),
            "rule 4: above the quota of {}",
            at.name
        );
        let is_alike = |drone: &Drone| drone.site == at.name && drone.machine_type.as_ref() == name;
        require!(is_within(kind.quota, &is_alike), "rule 4: above the quota of {}", kind.name);
        let hourly: f64 = registry.values().map(|drone| drone.price_per_hour).sum();
        require!(
            hourly <= policy.budget.per_hour.unwrap_or(f64::MAX) + 1e-6,
            "rule 4: above the hourly budget"
        );
        Ok(())
    }

    fn may_be_sent(&mut self, action: &Action, registry: &Registry, now: Time) -> Verdict {
        self.slots_may_be_changed(action)?;
        if let Action::Launch(site, launch) = action {
            self.endangers_no_job(*site, launch)?;
        }
        if let Action::Drain(_, why) = action {
            require!(!why.contains(&HOSTILE[..7]), "rule 8: outside text went into a command");
        }
        if let Action::Launch(site, _) = action {
            require!(
                !self.paused.contains(&self.policy.sites[*site].name),
                "a launch went to a paused site"
            );
        }
        if let Action::Launch(site, _) = action
            && let Some(&(since, _, rounds)) = self.refused.get(site)
        {
            // For each type: doubling pauses up to ten minutes, and then one round in each ten.
            let types =
                self.policy.machine_types.iter().filter(|kind| kind.site == *site).count() as u64;
            let allowed = types * (10 + now.since(since).as_secs() / 600);
            require!(
                u64::from(rounds) <= allowed,
                "rule 6: {rounds} launches in a row were refused, with too little pause"
            );
        }
        for drone in drones_of(action).into_iter().collect::<BTreeSet<_>>() {
            require!(
                registry.contains_key(&drone),
                "rule 3: {drone} was acted on, and is not in the registry"
            );
            let drainer = self.node(&drone).and_then(|node| node.drainer);
            match action {
                Action::Launch(..) => {
                    let file = self.files.entry(drone.clone()).or_default();
                    require!(
                        !file.may_exist || file.lacked >= 2,
                        "rule 3: {drone} was launched again without being looked up"
                    );
                    file.may_exist = true;
                }
                Action::Terminate(site, _) => {
                    self.may_be_ended(&drone)?;
                    // Its node may have vanished since, while the termination was held up.
                    let (is_absent, lost) =
                        (self.node(&drone).is_none(), self.policy.timeouts.lost);
                    let file = self.files.get_mut(&drone).unwrap();
                    file.condemned |= is_absent && file.silent >= Some(lost);
                    file.may_have_been_ended |= !self.in_other_account.contains(site);
                    // The manager answers for whatever its last read could show.
                    self.resumed.retain(|other, at| *other != drone || *at >= self.snapshot.began);
                }
                Action::Remove(_) => {
                    let file = &self.files[&drone];
                    let is_alive = self.node(&drone).is_some_and(|node| !node.dead);
                    let is_only_unlisted =
                        is_alive && file.listed_as.is_none() && !file.was_terminated;
                    require!(
                        !is_only_unlisted || file.was_shown_gone,
                        "rule 2: {drone} was given up on a listing alone"
                    );
                }
                Action::Drain(..) | Action::Undrain(_) => {
                    require!(
                        drainer != Some(Drainer::Other),
                        "rule 5: someone else's drain of {drone} was touched"
                    );
                }
                _ => {}
            }
            self.files.entry(drone.clone()).or_default().was_terminated |=
                matches!(action, Action::Withdraw(..) | Action::Terminate(..));
            let kind = std::mem::discriminant(action);
            let last =
                self.files.entry(drone.clone()).or_default().last_action.replace((kind, now));
            let is_hasty = last
                .is_some_and(|(last, at)| last == kind && now.since(at) < self.policy.interval / 2);
            require!(
                !is_hasty || matches!(action, Action::Launch(..)),
                "rule 6: an action on {drone} was repeated at once"
            );
        }
        Ok(())
    }

    /// The decision counts when it is first made. A termination may then be repeated.
    fn may_be_ended(&mut self, drone: &DroneId) -> Verdict {
        let (file, timeouts) = (&self.files[drone], self.policy.timeouts);
        if !file.is_cleared {
            let is_ours = file.was_launched || file.was_node || file.was_ever_shown;
            require!(
                is_ours || file.silent >= Some(timeouts.join + timeouts.held),
                "rule 5: {drone} was ended before it had had its time to show whose it is"
            );
            require!(
                !file.frozen || file.confirmed || file.silent >= Some(timeouts.held),
                "rule 2: {drone} was ended although many vanished with it"
            );
            let is_off = file.listed_as == Some(MachineState::Stopped);
            let is_silent = file.silent
                >= Some(if file.took_jobs {
                    timeouts.lost
                } else {
                    timeouts.join.min(timeouts.lost)
                });
            let is_stuck = |node: &Node| {
                node.completing.as_ref().is_some_and(|job| job.is_all_it_has)
                    && file.completing >= Some(timeouts.held)
            };
            let is_empty = self.node(drone).is_some_and(|node| match node.drainer {
                Some(_) if is_stuck(node) => true,
                Some(Drainer::Us) => !node.busy,
                Some(Drainer::Other) => {
                    !node.busy && (file.was_ordered_out || file.held >= Some(timeouts.held))
                }
                None => false,
            });
            require!(
                self.snapshot.partial.is_none(),
                "rule 2: {drone} was ended on a partial read"
            );
            let is_empty = is_empty || self.is_slot_vacant(drone);
            require!(is_off || is_silent || is_empty, "rule 1: no read gave ground to end {drone}");
            let is_condemned = is_silent && (!is_empty || self.node(drone).is_none());
            let file = self.files.get_mut(drone).unwrap();
            (file.is_cleared, file.condemned) = (true, file.condemned || is_condemned);
        }
        Ok(())
    }

    /// A healthy site with nothing to do gets the waiting work, whatever ails the others.
    fn work_goes_on(&self, registry: &Registry, report: &Report, now: Time) -> Verdict {
        let is_current = |view: &View| {
            view.is_good() && view.began.is_some_and(|at| now.since(at) < self.policy.interval * 2)
        };
        let grace = match self.policy.demand {
            Demand::Queue(queue) => queue.min_pending_age,
            Demand::Utilisation(_) => Duration::ZERO,
            // Which site a job waits for is Slurm's choice.
            Demand::PowerSave => return Ok(()),
        };
        let is_last_sites = |kind: &&MachineType| kind.site + 1 == self.sites.len();
        if self
            .policy
            .machine_types
            .iter()
            .filter(is_last_sites)
            .any(|it| it.terms.walltime.is_some())
        {
            return Ok(());
        }
        let has_waited = |group: &JobGroup| {
            self.snapshot.began.since(group.eligible_since) > grace + Duration::from_mins(2)
        };
        let job = self.snapshot.jobs.iter().find(|group| {
            group.shape.total().cores == 4 && group.shape.tasks == 1 && has_waited(group)
        });
        let has_room = |node: &Node| {
            node.drainer.is_none()
                && !node.dead
                && node.cores.is_some_and(|cores| cores.free() >= 4)
        };
        let is_idle = !self.snapshot.nodes.iter().any(has_room)
            && registry.is_empty()
            && self.paused.is_empty()
            // An `unpause` that a crash has cut off waits while the disk is full.
            && report.pauses.is_empty()
            && self.snapshots > 3
            && is_current(&self.batch);
        if let Some(job) = job.filter(|_| {
            is_idle && self.batch.heard_at == now && self.sites.last().is_some_and(is_current)
        }) {
            let is_excused = report.alarms.iter().any(|alarm| {
                matches!(alarm.kind.as_str(), "failing" | "backed_off" | "budget" | "registry_full")
            });
            require!(
                is_excused,
                "rule 7: job {} waits although a healthy site could serve it",
                job.first_id
            );
        }
        Ok(())
    }

    /// At the moment at which a call reaches its system.
    pub(super) fn takes_effect(&self, action: &Action, world: &World) -> Verdict {
        self.slots_come_to_no_harm(action, world)?;
        for drone in drones_of(action) {
            let name = &world.node_served_by(&drone).unwrap_or_else(|| drone.as_name().clone());
            let is_condemned = self.files.get(&drone).is_some_and(|file| file.condemned);
            match action {
                Action::Terminate(..) => {
                    let is_condemned = is_condemned || self.resumed.contains_key(&drone);
                    require!(
                        is_condemned || !world.is_busy(name),
                        "rule 1: a job was killed on {drone}"
                    );
                    require!(
                        is_condemned || !world.takes_jobs(name),
                        "rule 1: {drone} was ended while it could get a job"
                    );
                }
                Action::Remove(nodes) if world.has_machine(&drone) && world.is_busy(name) => {
                    let is_set_down =
                        nodes.iter().any(|(_, node)| node.name == *name && node.requeue);
                    require!(
                        is_condemned || !is_set_down,
                        "rule 1: {drone} was set down under a job"
                    );
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Once the faults have stopped: every job has run, and only the minimum is left.
    pub(super) fn at_rest(
        &self,
        systems: &Systems,
        registry: &Registry,
        submitted: u64,
    ) -> Verdict {
        let (world, least) = (&systems.world, self.policy.pool.min_cores);
        let never = world
            .waiting()
            .filter(|(shape, _)| shape.per_task.cores > 8)
            .map(|(_, jobs)| jobs)
            .sum::<u64>();
        require!(world.tally().completed + never == submitted, "rule 6: jobs never ran");
        let machines: BTreeSet<DroneId> = (0..self.sites.len())
            .flat_map(|site| systems.machines(site))
            .map(|machine| machine.drone)
            .collect();
        require!(
            machines.iter().eq(registry.keys()) && systems.twins.is_empty(),
            "rule 3: machines and drones differ"
        );
        require!(
            registry.values().all(|drone| drone.state == State::Available),
            "rule 6: a drone is stuck"
        );
        require!(
            registry.keys().all(|drone| world.takes_jobs(drone.as_name())),
            "rule 3: a useless machine was kept"
        );

        let is_current = |drone: &Drone| {
            let mut makes = systems.policy.machine_types.iter().map(|kind| &kind.make);
            drone.make.as_ref().is_none_or(|make| makes.any(|current| current == make))
        };
        require!(registry.values().all(is_current), "a drone of a changed type was never replaced");
        require!(
            registry.keys().all(|drone| !self.files[drone].was_ordered_out),
            "an order was not carried out"
        );

        let cores = || registry.values().map(|drone| u64::from(drone.hardware.cores));
        let all: u64 = cores().sum();
        require!(
            all >= least && cores().all(|one| all - one < least),
            "rule 6: the pool did not return to its minimum"
        );
        let is_explained = |name: &Name| {
            name.starts_with("own")
                || slots::is_slot(name)
                || registry.contains_key(name.as_str())
                || self.lost_sight_of.contains(name)
        };
        let left = world.records().find(|name| !is_explained(name));
        require!(left.is_none(), "rule 3: the record of {} was left behind", left.unwrap());
        self.slots_are_at_rest(world)
    }
}
