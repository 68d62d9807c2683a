//! What each step of a script does.

use std::fmt::Write;
use std::time::Duration;

use dronekeeper_api::{Drainer, DroneId, Machine, Name, Power};
use dronekeeper_simulated::Job;

use super::{Harness, Scheduled};
use crate::planner::{Budget, Drone, Freeze, MayBurst, Order, Reason, SiteId};
use crate::tests::faults::checker::Verdict;
use crate::tests::faults::script::{Crash, Fault, Jobs, Mishap, Step};
use crate::tests::faults::systems::Target;

/// Enough for the longest back-off, and for all jobs to run on the smallest pool.
const TIME_TO_SETTLE: Duration = Duration::from_hours(24);

impl Harness {
    fn target(&self, name: &Name) -> Target {
        (name != "batch").then(|| self.systems.policy.site_named(name).unwrap())
    }

    pub(in crate::tests::faults) fn perform(&mut self, line: &str, step: &Step) -> Verdict {
        if !matches!(step, Step::Wait(_) | Step::Show) {
            self.log(|_| format!("> {line}"));
        }
        if self.is_in_trouble() || step.is_trouble() {
            self.money_rules.note_trouble();
            self.demand_rules.note_trouble(&self.systems.policy, self.now);
        }
        match step {
            Step::Jobs(Jobs { count, shape, owner, runtime }) => {
                let (shape, owner) = (shape.clone(), owner.clone());
                self.demand_rules.note_jobs((count * shape.min_nodes).into());
                if shape.time_limit.is_none() {
                    self.money_rules.note_unlimited_job();
                }
                let job = Job { submitted: self.now, shape, owner, runtime: *runtime };
                (0..*count).for_each(|_| self.systems.world.submit(job.clone()));
                self.submitted += u64::from(*count);
            }
            Step::Rules(change) => self.change_rules(change),
            Step::Wait(span) => return self.wait(*span),
            Step::Fault(target, fault, chance) => {
                self.systems.faults.insert((self.target(target), *fault), *chance);
            }
            Step::Mend(target) => self.mend(self.target(target)),
            Step::Limit(site, machines) => {
                self.systems.limits.insert(self.target(site).unwrap(), *machines);
            }
            Step::Mishap(mishap, count, site) => {
                self.inject(*mishap, *count, self.target(site).unwrap())
            }
            Step::Resume => self.resume(),
            Step::Stranger(site) => {
                let drone = DroneId::new(site, self.systems.random.u64(..));
                let machine =
                    Drone::requested(drone.clone(), site.clone(), 0, Reason::Adopted, self.now)
                        .machine();
                self.systems.world.launch(site, machine, Duration::ZERO);
                self.systems.world.kill_daemon(&drone);
            }
            Step::Crash(Crash::Now) => self.kill(),
            Step::Crash(Crash::LosingTheRegistry) => {
                self.kill();
                self.money_rules.note_gap();
                self.checker.registry_lost(self.registry.0.keys());
                (self.registry, self.on_the_full_disk) = Default::default();
                self.bounds.begin_anew();
                // Orders wait in the registry.
                self.orders.clear();
            }
            Step::Crash(later) => self.crash = Some(*later),
            Step::Clock(jump) => {
                if *jump < 0 {
                    self.kill();
                }
                self.money_rules.note_gap();
                self.skew += jump;
            }
            Step::OrderOut { count, site, is_forced } => {
                // An order can name only the drones that are stored.
                let stored = &self.on_the_full_disk.as_ref().unwrap_or(&self.registry).0;
                let drones = stored.values().filter(|drone| drone.site == *site);
                let mut drones: Vec<DroneId> = drones.map(|drone| drone.id.clone()).collect();
                self.systems.random.shuffle(&mut drones);
                drones.truncate(*count);
                return self.give([if *is_forced {
                    Order::Force(drones)
                } else {
                    Order::Drain(drones)
                }]);
            }
            Step::Order(order) => return self.give([order.clone()]),
            Step::Unpause => return self.unpause(),
            Step::Change(site) => {
                let site = self.target(site).unwrap();
                for machine_type in self
                    .systems
                    .policy
                    .machine_types
                    .iter_mut()
                    .filter(|machine_type| machine_type.site == site)
                {
                    machine_type.spec_hash = format!("{}'", machine_type.spec_hash).into();
                }
                self.kill();
            }
            Step::Walltime(site, walltime) => {
                let site = self.target(site).unwrap();
                let machine_types = self.systems.policy.machine_types.iter_mut();
                for machine_type in machine_types.filter(|machine_type| machine_type.site == site) {
                    (machine_type.terms.walltime, machine_type.terms.drain_ahead) =
                        (Some(*walltime), *walltime / 4);
                }
                self.checker.policy = self.systems.policy.clone();
                self.kill();
            }
            Step::Zones(site) => {
                let site = self.target(site).unwrap();
                let machine_types = self.systems.policy.machine_types.iter_mut();
                machine_types
                    .filter(|it| it.site == site)
                    .for_each(|it| self.systems.markets.open(it));
                self.checker.policy = self.systems.policy.clone();
                self.kill();
            }
            Step::Prices(site, level) => {
                self.systems.change_prices(self.target(site).unwrap(), *level)
            }
            Step::TerminateBatch(site, most) => {
                let site = self.target(site).unwrap();
                self.systems.policy.sites[site].limits.terminate_batch = *most;
                self.kill();
            }
            Step::Move(site) => self.move_site(self.target(site).unwrap()),
            Step::OtherAccount(site) => self.switch_account(self.target(site).unwrap()),
            Step::DeclareOpen(site) => {
                let site = self.target(site).unwrap();
                let machine_types = self.systems.policy.machine_types.iter_mut();
                machine_types
                    .filter(|machine_type| machine_type.site == site)
                    .for_each(|machine_type| machine_type.joins_drained = false);
                self.checker.policy = self.systems.policy.clone();
                self.kill();
            }
            Step::ReloadEvery(every) => self.after(*every, Scheduled::Reload(*every)),
            Step::DiskFull(true) => {
                self.on_the_full_disk.get_or_insert_with(|| {
                    self.checker.disk_filled();
                    self.registry.clone()
                });
            }
            Step::DiskFull(false) => {
                self.on_the_full_disk = None;
                return self.give([]);
            }
            Step::Show => self.log(|harness| harness.truth()),
            Step::Settle => return self.settle(),
        }
        Ok(())
    }

    fn truth(&self) -> String {
        let machines: usize =
            self.systems.policy.sites.keys().map(|site| self.systems.machines(site).len()).sum();
        let (world, drones) = (&self.systems.world, self.registry.0.len());
        let (tally, waiting) = (world.tally(), world.waiting().map(|it| it.count).sum::<u64>());
        let mut line = format!(
            "= machines: {machines}, drones: {drones}; jobs waiting: {waiting}, completed: {}, interrupted: {}",
            tally.completed, tally.interrupted
        );
        for jobs in self.planner.iter().flat_map(|planner| planner.status().waiting()) {
            write!(line, "\n        = {} of {}: {}", jobs.count, jobs.request, jobs.reason)
                .unwrap();
        }
        line
    }

    fn move_site(&mut self, site: SiteId) {
        let is_back = self.systems.moved.remove(&site);
        self.systems.moved.extend((!is_back).then_some(site));
        let moved = self.systems.moved.iter();
        self.checker.moved = moved.map(|&it| self.systems.policy.sites[it].name.clone()).collect();
        let identity = if is_back { "simulated" } else { "nowhere" };
        self.systems.policy.sites[site].identity = identity.into();
        self.kill();
    }

    fn switch_account(&mut self, site: SiteId) {
        let sites = &mut self.systems.in_other_account;
        if !sites.remove(&site) {
            sites.insert(site);
        }
        self.checker.in_other_account = sites.clone();
        self.kill();
    }

    fn mend(&mut self, target: Target) {
        self.systems
            .faults
            .retain(|&(of, fault), _| of != target || fault >= Fault::ReportsAddresses);
        self.systems.limits.retain(|&site, _| Some(site) != target);
    }

    fn inject(&mut self, mishap: Mishap, count: usize, site: SiteId) {
        self.bounds.begin_anew();
        let mut machines = self.systems.machines(site);
        self.systems.random.shuffle(&mut machines);
        for Machine { drone, node, .. } in machines.into_iter().take(count) {
            let node = node.unwrap_or_else(|| drone.as_name().clone());
            match mishap {
                Mishap::Reclaim => self.systems.end(&drone, self.now),
                Mishap::Notice => {
                    self.systems.give_notice(drone, self.now + Duration::from_mins(2))
                }
                Mishap::OddNotice => {
                    let ends = self.now + self.up_to(Duration::from_mins(10));
                    self.systems.give_notice(drone, ends);
                }
                Mishap::Stop => self.systems.world.stop(&drone),
                Mishap::KillDaemon => self.systems.world.kill_daemon(&drone),
                Mishap::Undrain => {
                    self.checker.resumed_by_hand(&drone, self.managers_time());
                    self.systems.world.set_drainer(&node, None);
                }
                Mishap::HangEpilog => self.systems.world.hang_epilog(&node),
                Mishap::Forget => {
                    self.systems.world.kill_daemon(&drone);
                    self.systems.world.remove_node(&node, true);
                }
                Mishap::Hold => self.systems.world.set_drainer(&node, Some(Drainer::Other)),
            }
        }
    }

    /// The administrator resumes the nodes that they drained, except those that the manager may
    /// have decided to end already. A job on such a node could be lost through no fault of the
    /// manager.
    fn resume(&mut self) {
        self.bounds.begin_anew();
        for node in self.systems.world.snapshot().nodes {
            if node.drainer == Some(Drainer::Other) && !self.checker.may_be_ending(&node.name) {
                self.systems.world.set_drainer(&node.name, None);
                let is_unlisted =
                    |drone: &DroneId| self.registry.0.get(drone).is_none_or(|it| !it.listed);
                if let Some(drone) = DroneId::parse(&node.name).filter(is_unlisted) {
                    self.checker.resumed_out_of_sight(drone);
                }
            }
        }
    }

    /// The administrator resumes the empty slots that they drained, as a slot stays drained after
    /// its drone has ended. Where sleeping nodes are hidden, they resume all empty slots, since the
    /// manager cannot see which are down.
    fn restore_slots(&mut self) {
        let is_hiding = self.systems.faults.contains_key(&(None, Fault::HidesSleepers));
        for node in
            self.systems.world.snapshot().nodes.iter().filter(|node| node.power == Power::Off)
        {
            let is_vacant = self.systems.world.machines_for(&node.name).next().is_none();
            if is_vacant && (is_hiding || node.drainer == Some(Drainer::Other)) {
                self.systems.world.restore(&node.name);
            }
        }
    }

    fn unpause(&mut self) -> Verdict {
        let frozen = self.registry.0.values().filter(|drone| drone.freeze == Some(Freeze::Frozen));
        self.give([
            Order::Unpause(None),
            Order::ConfirmLost(frozen.map(|drone| drone.id.clone()).collect()),
        ])
    }

    /// The manager starts again, with a configuration that lets every job run.
    fn lift_budgets(&mut self) {
        let policy = &mut self.systems.policy;
        if policy.budget.per_month.is_some() || policy.gate.is_some() {
            policy.budget = Budget { per_hour: policy.budget.per_hour, ..Budget::default() };
            policy.gate.iter_mut().for_each(|gate| gate.may_burst = MayBurst::default());
            self.checker.policy = policy.clone();
            self.demand_rules.note_trouble(&self.systems.policy, self.now);
            self.kill();
        }
    }

    fn settle(&mut self) -> Verdict {
        self.systems.faults.retain(|&(_, fault), _| fault >= Fault::ReportsAddresses);
        self.systems.limits.clear();
        for (site, level) in self.systems.markets.levels.clone() {
            self.systems.change_prices(site, level.min(1.0));
        }
        self.lift_budgets();
        self.systems.world.change_rules(|rules| rules.partition_users.clear());
        self.demand_rules.note_new_rules(&self.systems);
        (self.crash, self.on_the_full_disk) = (None, None);
        self.systems.moved.clone().into_iter().for_each(|site| self.move_site(site));
        self.systems
            .in_other_account
            .clone()
            .into_iter()
            .for_each(|site| self.switch_account(site));
        let (end, mut verdict) = (self.now + TIME_TO_SETTLE, Ok(()));
        while self.now < end {
            self.wait(self.systems.policy.timeouts.join)?;
            // The operator confirms nothing and ends nothing: every state must end by itself.
            self.give([Order::Unpause(None)])?;
            self.restore_slots();
            verdict = self.checker.at_rest(&self.systems, &self.registry.0, self.submitted);
            if verdict.is_ok() {
                self.log(|harness| harness.truth());
                break;
            }
        }
        verdict
    }
}
