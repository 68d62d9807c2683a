//! Asserts the safety rules at every step, from the truth and from what the manager was told.
//!
//! It takes each event and each plan, and returns the rule that was broken, if any. It shares no
//! reasoning with the planner. A manager whose reads are wrong for a whole time-out may act on
//! them, so the checker keeps its own record of what the reads have shown.

macro_rules! require {
    ($holds:expr, $($violation:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($violation)*));
        }
    };
}

mod bounds;
mod demand;
mod ending;
mod joining;
mod money;
mod notices;
mod progress;
mod records;
mod slots;

use std::collections::{BTreeMap, BTreeSet};

use dronekeeper_api::{Drainer, DroneId, MachineState, Name, Node, Snapshot, Time};
use dronekeeper_simulated::World;

pub(super) use self::bounds::Bounds;
pub(super) use self::demand::DemandRules;
use self::joining::Joinings;
pub(super) use self::money::MoneyRules;
use self::records::{DroneRecord, ReadHistory};
use super::systems::{HOSTILE, drones_of};
use crate::planner::{Action, Drone, PerSite, Plan, Policy, Quota, Reason, Report, SiteId, State};

pub(super) type Verdict = Result<(), String>;
type Registry = BTreeMap<DroneId, Drone>;

pub(super) struct Checker {
    pub(super) policy: Policy,
    records: BTreeMap<DroneId, DroneRecord>,
    records_when_the_disk_filled: BTreeMap<DroneId, DroneRecord>,
    /// The node that each drone of power saving was started for.
    slots: BTreeMap<DroneId, Name>,
    /// The drones that were lost with a registry, or that their site hid for a whole time-out. If
    /// such a machine ends before it is adopted, the manager cannot know that its node's record is
    /// ours.
    lost_sight_of: BTreeSet<Name>,
    /// How the machines that have no [`DroneRecord`] yet were last listed.
    unrecorded: BTreeMap<DroneId, MachineState>,
    issued: BTreeSet<DroneId>,
    /// The sites that the configuration no longer leads to. The manager ignores all reads of their
    /// drones.
    pub(super) moved: BTreeSet<Name>,
    /// The sites whose keys lead to another account, which the manager cannot know.
    pub(super) in_other_account: BTreeSet<SiteId>,
    joinings: Joinings,
    paused: BTreeSet<Name>,
    is_winding_down: bool,
    is_forced: bool,
    /// When an administrator last resumed each drone's node, whoever had drained it.
    resumed: BTreeMap<DroneId, Time>,
    /// The drones whose node an administrator may have opened before its end was reserved.
    tampered_with: BTreeSet<DroneId>,
    /// How many reads of the batch system the manager has had since its start.
    snapshots: u32,
    snapshot: Snapshot,
    batch: ReadHistory,
    sites: PerSite<ReadHistory>,
    /// By site: since when all launches have been refused, and in how many rounds.
    refused: BTreeMap<SiteId, (Time, Time, u32)>,
}

impl Checker {
    pub(super) fn new(policy: Policy) -> Self {
        Self {
            policy,
            records: BTreeMap::new(),
            slots: BTreeMap::new(),
            lost_sight_of: BTreeSet::new(),
            unrecorded: BTreeMap::new(),
            issued: BTreeSet::new(),
            moved: BTreeSet::new(),
            in_other_account: BTreeSet::new(),
            joinings: Joinings::default(),
            records_when_the_disk_filled: BTreeMap::new(),
            paused: BTreeSet::new(),
            is_winding_down: false,
            is_forced: false,
            resumed: BTreeMap::new(),
            tampered_with: BTreeSet::new(),
            snapshots: 0,
            snapshot: Snapshot::default(),
            batch: ReadHistory::default(),
            sites: PerSite::new(),
            refused: BTreeMap::new(),
        }
    }

    pub(super) fn restarted(&mut self) {
        (self.snapshots, self.batch) = (0, ReadHistory::default());
        self.sites = self.policy.sites.iter().map(|_| ReadHistory::default()).collect();
        self.refused.clear();
        self.joinings.restarted();
        for record in self.records.values_mut() {
            (record.lacked, record.last_action) = (0, None);
        }
    }

    pub(super) fn is_any_site_paused(&self) -> bool {
        !self.paused.is_empty()
    }

    pub(super) fn disk_filled(&mut self) {
        self.records_when_the_disk_filled = self.records.clone();
    }

    /// The manager has died with a full disk, and the next knows only what was stored before.
    pub(super) fn rolled_back(&mut self, known: &Registry, stored: &Registry) {
        let unstored = known.keys().filter(|drone| !stored.contains_key(*drone));
        self.lost_sight_of.extend(unstored.map(|drone| drone.as_name().clone()));
        self.records.values_mut().for_each(|record| record.is_terminating = false);
        for (drone, then) in &self.records_when_the_disk_filled {
            let now = self.records.get(drone).unwrap_or(then);
            let record = DroneRecord {
                may_kill_jobs: then.may_kill_jobs || now.may_kill_jobs,
                has_ground_to_end: then.has_ground_to_end || now.has_ground_to_end,
                may_have_been_ended: then.may_have_been_ended || now.may_have_been_ended,
                ..then.clone()
            };
            self.records.insert(drone.clone(), record);
        }
        for (drone, record) in &mut self.records {
            record.is_stored_as_joined = stored.get(drone).is_some_and(|it| it.joined.is_some());
        }
    }

    pub(super) fn resumed_by_hand(&mut self, drone: &DroneId, now: Time) {
        self.resumed.insert(drone.clone(), now);
        self.tampered_with.insert(drone.clone());
    }

    /// An administrator has resumed the node of a drone that the manager did not know or had not
    /// seen listed, and so could not reserve an end for.
    pub(super) fn resumed_out_of_sight(&mut self, drone: DroneId) {
        self.tampered_with.insert(drone);
    }

    /// The manager has died before it could store what its last read showed. That is as if the read
    /// had failed, so a time-out that the read would have reset goes on running.
    pub(super) fn last_read_was_lost(&mut self) {
        for record in self.records.values_mut() {
            record.silent = record.silent.max(record.silent_before);
            record.completing = record.completing.max(record.completing_before);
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
        for record in self.records.values_mut() {
            *record = DroneRecord { may_kill_jobs: record.may_kill_jobs, ..DroneRecord::default() };
        }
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
            let record = self.records.entry(drone.clone()).or_default();
            record.was_ordered_out = true;
            record.has_ground_to_end |= self.is_forced;
            record.may_kill_jobs |= self.is_forced;
        }
        for drone in plan.changes.changed.iter().filter(|drone| drone.joined.is_some()) {
            self.records.entry(drone.id.clone()).or_default().is_stored_as_joined = true;
        }
        // A drone may be adopted under a notice that no later listing shows.
        for (drone, notice) in
            plan.changes.changed.iter().filter_map(|it| Some((it, it.notice.as_ref()?)))
        {
            self.records.entry(drone.id.clone()).or_default().notice.get_or_insert(notice.ends);
        }
        for step in &plan.changes.transitions {
            let drone = &step.drone;
            let was_shown = self.batch.began.is_some() && self.node(drone).is_some();
            let record = self.records.entry(drone.clone()).or_default();
            record.was_node |= was_shown;
            record.listed_as = record.listed_as.or(self.unrecorded.remove(drone));
            let (record, site) =
                (&self.records[drone], self.policy.site_named(&step.site).unwrap());
            require!(
                !record.is_terminating || step.to.is_none(),
                "rule 1: {drone} came back from terminating"
            );
            match step.to {
                Some(State::Requested) => {
                    require!(
                        self.batch.is_good() && self.sites[site].is_good(),
                        "rule 2: {drone} was requested on a failed read"
                    );
                    self.limits_hold(registry, site, step.machine_type.as_ref())?;
                    self.records.get_mut(drone).unwrap().was_launched = true;
                    self.issued.insert(drone.clone());
                }
                Some(State::Booting) if step.reason == Reason::FoundAfterRefusal => {
                    require!(self.issued.contains(drone), "rule 5: {drone} was never asked for");
                    self.records.get_mut(drone).unwrap().was_launched = true;
                }
                Some(State::Integrating) if step.reason == Reason::NeededAgain => {
                    require!(!record.was_ordered_out, "{drone} was taken back against an order");
                }
                Some(State::Terminating) => {
                    if !matches!(step.reason, Reason::MachineGone(_) | Reason::NeverStarted) {
                        self.may_be_ended(drone)?;
                    }
                    self.records.get_mut(drone).unwrap().is_terminating = true;
                }
                None => {
                    let was_misled = record.lacked > 0
                        || !record.was_launched && !record.was_node
                        || record.was_refused
                        || matches!(step.reason, Reason::Abandoned(_));
                    require!(
                        !world.has_machine(drone) || was_misled,
                        "rule 3: {drone} was forgotten while its machine runs"
                    );
                    self.may_be_given_up(drone, world)?;
                    self.joinings.forget(drone);
                    let is_abandoned = matches!(step.reason, Reason::Abandoned(_));
                    self.lost_sight_of.extend(
                        (world.has_machine(drone) || is_abandoned).then(|| drone.as_name().clone()),
                    );
                    let record = self.records.remove(drone).unwrap();
                    if record.may_kill_jobs && world.has_machine(drone) {
                        self.records.insert(
                            drone.clone(),
                            DroneRecord { may_kill_jobs: true, ..DroneRecord::default() },
                        );
                    }
                }
                _ => {}
            }
        }
        for action in &plan.actions {
            if let Action::Launch(site, launch) = action {
                self.endangers_no_job(*site, launch, world)?;
            }
            self.may_be_sent(action, registry, now)?;
            if let Action::Remove(nodes) = action {
                nodes.iter().try_for_each(|(drone, _)| self.may_be_given_up(drone, world))?;
            }
        }
        self.notices_are_heeded(plan, registry, now)?;
        self.work_goes_on(registry, report, world, now)?;
        let is_printable = |text: &str| !text.contains(char::is_control);
        require!(
            report.alarms.iter().all(|alarm| is_printable(&alarm.message)),
            "rule 8: an alarm could steer a terminal"
        );
        require!(
            plan.changes.transitions.iter().all(|step| is_printable(&step.reason.to_string())),
            "rule 8: a reason could steer a terminal"
        );
        Ok(())
    }

    fn limits_hold(&self, registry: &Registry, site: SiteId, name: Option<&Name>) -> Verdict {
        // A reservation keeps a node's record after its machine has gone, and that costs nothing.
        let is_only_a_record = |drone: &Drone| {
            drone.state == State::Terminating
                && self.node(&drone.id).is_some_and(|node| node.reserved)
                && self.records[&drone.id].listed_as.is_none_or(|it| it == MachineState::Ended)
        };
        let all = || registry.values().filter(|drone| !is_only_a_record(drone));
        let is_within = |quota: Quota, counts: &dyn Fn(&Drone) -> bool| {
            let drones = || all().filter(|drone| counts(drone));
            drones().count() as u64 <= quota.drones.unwrap_or(u64::MAX)
                && drones().map(|drone| u64::from(drone.hardware.cores)).sum::<u64>()
                    <= quota.cores.unwrap_or(u64::MAX)
        };
        let (policy, at) = (&self.policy, &self.policy.sites[site]);
        let machine_type =
            &policy.machine_types[policy.machine_type_named(site, name.unwrap()).unwrap()];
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
        require!(
            is_within(machine_type.quota, &is_alike),
            "rule 4: above the quota of {}",
            machine_type.name
        );
        let hourly: f64 = all().map(|drone| drone.price_per_hour).sum();
        require!(
            hourly <= policy.budget.per_hour.unwrap_or(f64::MAX) + 1e-6,
            "rule 4: above the hourly budget"
        );
        Ok(())
    }

    fn may_be_sent(&mut self, action: &Action, registry: &Registry, now: Time) -> Verdict {
        self.slots_may_be_changed(action)?;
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
            // For each type in each place: doubling pauses up to ten minutes, and then one round in each ten.
            let types = self.policy.machine_types.iter().filter(|it| it.site == *site);
            let places: u64 = types.map(|it| it.terms.places.len().max(1) as u64).sum();
            let allowed = places * (10 + now.since(since).as_secs() / 600);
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
                    let record = self.records.entry(drone.clone()).or_default();
                    require!(
                        !record.may_exist || record.lacked >= 2,
                        "rule 3: {drone} was launched again without being looked up"
                    );
                    record.may_exist = true;
                }
                Action::Terminate(site, _) => {
                    self.may_be_ended(&drone)?;
                    // Its node may have vanished since, while the termination was held up.
                    let (is_absent, lost) =
                        (self.node(&drone).is_none(), self.policy.timeouts.lost);
                    let record = self.records.get_mut(&drone).unwrap();
                    record.may_kill_jobs |= is_absent && record.silent >= Some(lost);
                    record.may_have_been_ended |= !self.in_other_account.contains(site);
                    // The manager answers for whatever its last read could show.
                    self.resumed.retain(|other, at| *other != drone || *at >= self.snapshot.began);
                }
                Action::Remove(_) => {
                    let record = &self.records[&drone];
                    let is_alive = self.node(&drone).is_some_and(|node| !node.dead);
                    let is_only_unlisted =
                        is_alive && record.listed_as.is_none() && !record.was_terminated;
                    require!(
                        !is_only_unlisted || record.was_shown_gone,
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
            self.records.entry(drone.clone()).or_default().was_terminated |=
                matches!(action, Action::Withdraw(..) | Action::Terminate(..));
            let kind = std::mem::discriminant(action);
            let last =
                self.records.entry(drone.clone()).or_default().last_action.replace((kind, now));
            let is_hasty = last
                .is_some_and(|(last, at)| last == kind && now.since(at) < self.policy.interval / 2);
            let cut_off = match action {
                Action::Reserve(ends) => {
                    ends.iter().find(|(it, _)| *it == drone).map(|(_, end)| end.at)
                }
                _ => None,
            };
            let record = self.records.entry(drone.clone()).or_default();
            let has_moved = std::mem::replace(&mut record.last_cut_off, cut_off) != cut_off;
            require!(
                !is_hasty || has_moved || matches!(action, Action::Launch(..)),
                "rule 6: an action on {drone} was repeated at once"
            );
        }
        Ok(())
    }
}
