//! The world as faulty systems show it, and what becomes of calls to them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dronekeeper_api::{
    DroneId, Launch, Listing, Machine, MachineState, Name, Outcome, Power, ReadError, RefusalKind,
    Snapshot, Time,
};
use dronekeeper_simulated::World;

use super::markets::Markets;
use super::script::Fault;
use crate::planner::{Action, Event, MachineTypeId, Policy, SiteId};
use crate::simulation::carry_out;

/// Outside text, which must come to no harm wherever the planner passes it.
pub(super) const HOSTILE: &str = "$(oops)\u{1b}[2J";
const LAG: Duration = Duration::from_secs(60);
const ENDED_STAY_LISTED: Duration = Duration::from_secs(600);

/// A site by its index, or the batch system.
pub(super) type Target = Option<SiteId>;

pub(super) struct Systems {
    pub(super) world: World,
    pub(super) policy: Policy,
    pub(super) random: fastrand::Rng,
    pub(super) faults: BTreeMap<(Target, Fault), f64>,
    pub(super) limits: BTreeMap<SiteId, usize>,
    /// The drones that have a second machine.
    pub(super) twins: BTreeSet<DroneId>,
    pub(super) doomed: BTreeSet<(Time, DroneId)>,
    /// When each machine will be taken whose site has given notice.
    pub(super) notices: BTreeMap<DroneId, Time>,
    pub(super) markets: Markets,
    /// When each machine's walltime is over.
    expiries: BTreeMap<DroneId, Time>,
    /// The machines that have joined open, or will, and may have a job from before their end was reserved.
    open: BTreeSet<DroneId>,
    /// The other machines whose walltime has ended under a job.
    pub(super) expired_busy: Vec<DroneId>,
    /// The sites that the configuration no longer leads to.
    pub(super) moved: BTreeSet<SiteId>,
    /// The sites whose keys lead to another account.
    pub(super) in_other_account: BTreeSet<SiteId>,
    stuck_booting: BTreeSet<DroneId>,
    pub(super) launched: BTreeMap<DroneId, Time>,
    /// What each machine that exists costs an hour.
    pub(super) prices: BTreeMap<DroneId, f64>,
    /// When each machine leaves its site's queue.
    queued: BTreeMap<DroneId, Time>,
    ended: BTreeMap<DroneId, Time>,
    /// The nodes that have been told their address.
    addressed: BTreeSet<Name>,
}

impl Systems {
    pub(super) fn new(world: World, policy: Policy, seed: u64) -> Self {
        Self {
            world,
            policy,
            random: fastrand::Rng::with_seed(seed),
            faults: BTreeMap::new(),
            limits: BTreeMap::new(),
            twins: BTreeSet::new(),
            doomed: BTreeSet::new(),
            notices: BTreeMap::new(),
            markets: Markets::default(),
            expiries: BTreeMap::new(),
            expired_busy: Vec::new(),
            open: BTreeSet::new(),
            moved: BTreeSet::new(),
            in_other_account: BTreeSet::new(),
            stuck_booting: BTreeSet::new(),
            launched: BTreeMap::new(),
            prices: BTreeMap::new(),
            queued: BTreeMap::new(),
            ended: BTreeMap::new(),
            addressed: BTreeSet::new(),
        }
    }

    pub(super) fn strikes(&mut self, target: Target, fault: Fault) -> bool {
        self.faults.get(&(target, fault)).is_some_and(|&chance| self.random.f64() < chance)
    }

    /// Whether anything is wrong with a system. Ways in which systems differ do not count.
    pub(super) fn is_faulty(&self, target: Target) -> bool {
        let mut faults = self.faults.keys();
        target
            .is_some_and(|site| self.moved.contains(&site) || self.in_other_account.contains(&site))
            || target.is_some_and(|site| self.markets.levels.get(&site).is_some_and(|&it| it > 1.0))
            || faults.any(|&(of, fault)| of == target && fault < Fault::ReportsAddresses)
    }

    pub(super) fn advance(&mut self, now: Time) {
        while let Some((at, drone)) = self.doomed.first().filter(|(at, _)| *at <= now).cloned() {
            self.doomed.pop_first();
            self.world.advance(at);
            if self.expiries.get(&drone) == Some(&at)
                && self.world.is_busy(drone.as_name())
                && !self.open.contains(&drone)
            {
                self.expired_busy.push(drone.clone());
            }
            self.end(&drone, at);
        }
        self.world.advance(now);
    }

    pub(super) fn end(&mut self, drone: &DroneId, now: Time) {
        if self.world.has_machine(drone) {
            self.ended.insert(drone.clone(), now);
        }
        self.twins.remove(drone);
        self.prices.remove(drone);
        self.world.terminate(drone);
    }

    pub(super) fn give_notice(&mut self, drone: DroneId, ends: Time) {
        self.doomed.insert((*self.notices.entry(drone.clone()).or_insert(ends), drone));
    }

    pub(super) fn change_prices(&mut self, site: SiteId, level: f64) {
        self.markets.levels.insert(site, level);
        for (drone, price) in &mut self.prices {
            *price = self.markets.price_of(drone).unwrap_or(*price);
        }
    }

    pub(super) fn machines(&self, site: SiteId) -> Vec<Machine> {
        self.world.listing(&self.policy.sites[site].name).machines
    }

    pub(super) fn has_joined_open(&self, drone: &DroneId) -> bool {
        self.open.contains(drone)
    }

    pub(super) fn is_queued(&self, drone: &DroneId, now: Time) -> bool {
        self.queued.get(drone).is_some_and(|&until| now < until)
    }

    pub(super) fn snapshot(&mut self) -> Snapshot {
        let mut snapshot = self.world.snapshot();
        let hides_sleepers = self.strikes(None, Fault::HidesSleepers);
        if self.strikes(None, Fault::Blank) {
            return Snapshot { unfiltered: true, hides_sleepers, ..Snapshot::default() };
        }
        snapshot.hides_sleepers = hides_sleepers;
        snapshot.nodes.retain(|node| !hides_sleepers || node.power != Power::Off);
        let (is_empty, is_partial) =
            (self.strikes(None, Fault::Empty), self.strikes(None, Fault::Partial));
        let hidden =
            snapshot.nodes.extract_if(.., |_| is_empty || is_partial && self.random.bool());
        snapshot.unlisted_busy = hidden.filter(|node| node.busy).map(|node| node.name).collect();
        for node in &mut snapshot.nodes {
            node.address = self.addressed.get(&node.name).cloned();
            node.reason = Some(HOSTILE.into());
        }
        if self.strikes(None, Fault::CannotRequeue) {
            let waking =
                self.world.snapshot().nodes.into_iter().filter(|it| it.power == Power::Waking);
            snapshot.awaited_without_requeue = waking.map(|node| node.name).collect();
        }
        if self.strikes(None, Fault::HidesJobs) {
            snapshot.partial = Some(ReadError::Unavailable(HOSTILE.to_owned()));
            (snapshot.jobs, snapshot.runs, snapshot.unlisted_busy) = Default::default();
            snapshot.nodes.iter_mut().for_each(|node| node.busy &= self.random.bool());
        }
        snapshot
    }

    pub(super) fn listing(&mut self, site: SiteId, now: Time) -> Listing {
        if self.in_other_account.contains(&site) {
            return Listing::default();
        }
        let mut machines = self.machines(site);
        for machine in machines.iter_mut().filter(|machine| machine.state == MachineState::Booting)
        {
            if self.is_queued(&machine.drone, now) {
                machine.state = MachineState::Queued;
            }
        }
        for machine in &mut machines {
            if self.stuck_booting.contains(&machine.drone) && machine.state == MachineState::Running
            {
                machine.state = MachineState::Booting;
            }
            let has_started = machine.state != MachineState::Queued;
            machine.expires = self.expiries.get(&machine.drone).copied().filter(|_| has_started);
        }
        let twins = machines.iter().filter(|machine| self.twins.contains(&machine.drone));
        let twins: Vec<_> = twins
            .map(|machine| Machine { remote_id: Some("twin".into()), ..machine.clone() })
            .collect();
        machines.extend(twins);
        if self.strikes(Some(site), Fault::ListsEndedMachines) {
            self.ended.retain(|_, at| now.since(*at) < ENDED_STAY_LISTED);
            let ended =
                self.ended.keys().filter(|drone| drone.is_of(&self.policy.sites[site].name));
            machines.extend(ended.map(|drone| Machine::new(drone.clone(), MachineState::Ended)));
        }
        let [is_empty, is_partial, lags, has_addresses] =
            [Fault::Empty, Fault::Partial, Fault::Lags, Fault::ReportsAddresses]
                .map(|fault| self.strikes(Some(site), fault));
        machines.retain_mut(|machine| {
            machine.remote_id.get_or_insert_with(|| machine.drone.as_name().clone());
            machine.address = has_addresses.then(|| machine.drone.as_name().clone());
            machine.note = Some(HOSTILE.into());
            machine.notice = self.notices.get(&machine.drone).copied();
            let is_new = self.launched.get(&machine.drone).is_some_and(|at| now.since(*at) < LAG);
            !(is_empty || is_partial && self.random.bool() || lags && is_new)
        });
        let catalogue = Some(self.markets.catalogue(site))
            .filter(|_| !self.strikes(Some(site), Fault::HidesPrices));
        Listing { machines, catalogue: catalogue.unwrap_or_default(), ..Listing::default() }
    }

    /// The answer to a call that has no effect, if this is one.
    pub(super) fn idle_answer(&mut self, action: &Action) -> Option<Outcome> {
        let target = target_of(action);
        let is_launch = matches!(action, Action::Launch(..));
        if target.is_some_and(|site| self.in_other_account.contains(&site)) {
            let refusal = Outcome::refused(RefusalKind::Invalid, "this account has no such image");
            return Some(if is_launch { refusal } else { Outcome::Done(()) });
        }
        let kinds = [
            (Fault::Refuses, RefusalKind::Invalid, true),
            (Fault::Throttles, RefusalKind::Throttled, true),
            (Fault::NoCapacity, RefusalKind::NoCapacity, is_launch),
        ];
        kinds
            .into_iter()
            .find(|&(fault, _, applies)| applies && self.strikes(target, fault))
            .map(|(_, kind, _)| Outcome::refused(kind, "says the provider"))
    }

    pub(super) fn apply(&mut self, action: Action, now: Time) -> Event {
        match &action {
            Action::Launch(site, launch) => return self.launch(*site, launch, now),
            Action::Withdraw(..) => {
                let withdraw = |drone: DroneId| {
                    if self.world.has_machine(&drone) && !self.is_queued(&drone, now) {
                        return (drone, Outcome::refused(RefusalKind::Invalid, "it has started"));
                    }
                    self.end(&drone, now);
                    (drone, Outcome::Done(()))
                };
                return Event::Finished(drones_of(&action).into_iter().map(withdraw).collect());
            }
            Action::Terminate(_, machines) => {
                let ends_twin = |drone: &DroneId| {
                    machines.iter().any(|machine| {
                        machine.drone == *drone && machine.remote_id.as_deref() == Some("twin")
                    })
                };
                // A twin that is not named lives on, as the drone's one machine.
                for machine in
                    machines.iter().filter(|machine| machine.remote_id.as_deref() != Some("twin"))
                {
                    if !self.twins.remove(&machine.drone) || ends_twin(&machine.drone) {
                        self.end(&machine.drone, now);
                    }
                }
                return answer(&action, Outcome::Done(()));
            }
            Action::Reserve(ends) => {
                for (drone, end) in ends {
                    // A later end is the budget's, which is all there is until the machine is listed.
                    let is_in_time =
                        self.expiries.get(drone).is_none_or(|&expires| end.at <= expires);
                    if is_in_time
                        && self.world.takes_jobs(&end.name)
                        && !self.world.is_busy(&end.name)
                    {
                        self.open.remove(drone);
                    }
                }
            }
            Action::Integrate(nodes) => {
                self.addressed.extend(nodes.iter().map(|(_, node)| node.name.clone()))
            }
            _ => {}
        }
        carry_out(action, &mut self.world, &self.policy)
    }

    fn launch(&mut self, site: SiteId, launch: &Launch, now: Time) -> Event {
        // As with a client token, a repeated launch gives the first one's machines.
        let is_repeat = self.launched.contains_key(&launch.first);
        let room = self
            .limits
            .get(&site)
            .map_or(usize::MAX, |limit| limit.saturating_sub(self.machines(site).len()));
        let room = if room < launch.count as usize && !launch.accept_fewer { 0 } else { room };
        let refuses = !is_repeat && self.strikes(Some(site), Fault::RefusesTooLate);
        let machine_type = self.policy.machine_type_named(site, &launch.machine_type);
        let walltime = machine_type
            .and_then(|machine_type| self.policy.machine_types[machine_type].terms.walltime);
        let mut outcomes = Vec::new();
        for (place, mut machine) in launch.machines().enumerate() {
            let drone = machine.drone.clone();
            if is_repeat
                && self.world.has_machine(&drone)
                && self.strikes(Some(site), Fault::Doubles)
            {
                self.twins.insert(drone.clone());
            } else if !is_repeat && place < room {
                let longest_wait =
                    self.policy.timeouts.join * 2 * self.strikes(Some(site), Fault::Queues).into();
                let wait = longest_wait.mul_f64(self.random.f64());
                if self.strikes(Some(site), Fault::JoinsOpen) {
                    machine.joins_drained = false;
                    self.open.insert(drone.clone());
                }
                self.world.launch(&self.policy.sites[site].name, machine, wait + launch.boot_time);
                self.queued.insert(drone.clone(), now + wait);
                self.launched.insert(drone.clone(), now);
                let price = |id: MachineTypeId| {
                    self.markets.launch(&drone, &self.policy[id], launch.place.as_ref())
                };
                self.prices.extend(machine_type.map(price).map(|price| (drone.clone(), price)));
                if let Some(expires) = walltime.map(|walltime| now + wait + walltime) {
                    self.expiries.insert(drone.clone(), expires);
                    self.doomed.insert((expires, drone.clone()));
                }
                let never_boots = self.strikes(Some(site), Fault::NeverBoots);
                self.stuck_booting.extend(never_boots.then(|| drone.clone()));
                if never_boots || self.strikes(Some(site), Fault::BrokenImage) {
                    self.world.kill_daemon(&drone);
                }
                if self.strikes(Some(site), Fault::DieYoung) {
                    self.doomed.insert((
                        now + wait + launch.boot_time + Duration::from_secs(30),
                        drone.clone(),
                    ));
                }
            }
            let outcome = match self.launched.contains_key(&drone) {
                true if refuses => Outcome::refused(RefusalKind::Invalid, "the script has failed"),
                true if self.is_queued(&drone, now) => {
                    Outcome::Done(Machine::new(drone.clone(), MachineState::Queued))
                }
                true => Outcome::Done(Machine::new(drone.clone(), MachineState::Booting)),
                false => Outcome::refused(RefusalKind::OverQuota, "the account's limit is reached"),
            };
            outcomes.push((drone, outcome));
        }
        Event::Launched(outcomes)
    }
}

pub(super) fn target_of(action: &Action) -> Target {
    match action {
        Action::Launch(site, _) | Action::Withdraw(site, _) | Action::Terminate(site, _) => {
            Some(*site)
        }
        _ => None,
    }
}

pub(super) fn drones_of(action: &Action) -> Vec<DroneId> {
    match action {
        Action::Launch(_, launch) => launch.drones().collect(),
        Action::Withdraw(_, machines) | Action::Terminate(_, machines) => {
            machines.iter().map(|machine| machine.drone.clone()).collect()
        }
        Action::Integrate(nodes) => nodes.iter().map(|(drone, _)| drone.clone()).collect(),
        Action::Drain(nodes, _) | Action::Undrain(nodes) => {
            nodes.iter().map(|(drone, _)| drone.clone()).collect()
        }
        Action::Remove(nodes) | Action::RequeueKilled(nodes) => {
            nodes.iter().map(|(drone, _)| drone.clone()).collect()
        }
        Action::Reserve(ends) | Action::Signal(ends, _) | Action::Requeue(ends) => {
            ends.iter().map(|(drone, _)| drone.clone()).collect()
        }
        Action::EditGate(_)
        | Action::Offer(_)
        | Action::Tidy(_)
        | Action::SetDown(..)
        | Action::Restore(_) => Vec::new(),
    }
}

/// The same outcome for every drone of an action.
pub(super) fn answer(action: &Action, outcome: Outcome) -> Event {
    let drones = drones_of(action).into_iter();
    match action {
        Action::Offer(_) => Event::Offered(outcome),
        Action::Tidy(_) => Event::Tidied(outcome),
        Action::EditGate(edits) => Event::GateEdited(
            edits.iter().map(|edit| (edit.job.clone(), outcome.clone())).collect(),
        ),
        Action::SetDown(nodes, _) => Event::SlotsChanged(
            nodes.iter().map(|node| (node.name.clone(), outcome.clone())).collect(),
        ),
        Action::Restore(nodes) => {
            Event::SlotsChanged(nodes.iter().map(|node| (node.clone(), outcome.clone())).collect())
        }
        Action::Launch(..) => {
            let booting = |drone: &DroneId| {
                outcome.clone().map(|()| Machine::new(drone.clone(), MachineState::Booting))
            };
            Event::Launched(drones.map(|drone| (drone.clone(), booting(&drone))).collect())
        }
        _ => Event::Finished(drones.map(|drone| (drone, outcome.clone())).collect()),
    }
}
