//! The budgets, the gate and the bill.
//!
//! The month's cost is counted from the machines that really exist. It may pass the budget only by
//! what they have cost while the manager could not act, and by what no time limit could show.

use std::collections::{BTreeMap, BTreeSet};

use dronekeeper_api::{DroneId, JobEnd, JobRun, Name, Time};

use super::{Registry, Verdict};
use crate::planner::{Action, Plan, Policy, State};
use crate::tests::faults::systems::Systems;

#[derive(Default)]
pub(in crate::tests::faults) struct MoneyRules {
    counted_until: Time,
    spent: f64,
    excused: f64,
    /// The machines that have had a job without a time limit, or one that no cut-off could keep off.
    uncontrolled: BTreeSet<DroneId>,
    /// Until when machines may linger, or take jobs, because of a fault or a crash.
    trouble_until: Time,
    has_had_trouble: bool,
    /// The registry has lost commits, or the clock has jumped, so its sums prove nothing.
    has_gaps: bool,
    /// What the registry's ended drones have cost.
    ended: f64,
    /// What has been charged so far: for each living drone, and to each account.
    charged: BTreeMap<DroneId, f64>,
    by_account: BTreeMap<Name, f64>,
    /// The jobs that have run on each drone, and are not in the bill yet.
    unbilled: BTreeMap<DroneId, BTreeSet<Name>>,
    billed: BTreeSet<(DroneId, Name)>,
    has_had_unlimited_job: bool,
}

impl MoneyRules {
    /// A job that starts in such a time can keep its machine for as long as any job runs.
    pub(in crate::tests::faults) fn note_trouble(&mut self) {
        (self.trouble_until, self.has_had_trouble) = (Time::NEVER, true);
    }

    pub(in crate::tests::faults) fn note_outage(&mut self, until: Time) {
        self.trouble_until = self.trouble_until.max(until);
    }

    pub(in crate::tests::faults) fn note_gap(&mut self) {
        self.has_gaps = true;
    }

    /// Before anything happens at `now`.
    pub(in crate::tests::faults) fn count(&mut self, systems: &Systems, now: Time) -> Verdict {
        let hours = now.hours_since(std::mem::replace(&mut self.counted_until, now));
        for (drone, price) in &systems.prices {
            self.spent += price * hours;
            if now <= self.trouble_until || self.uncontrolled.contains(drone) {
                self.excused += price * hours;
            }
        }
        let budget = systems.policy.budget.per_month.unwrap_or(f64::MAX);
        require!(
            self.spent - self.excused <= budget,
            "money: the month has cost {:.3} of {budget}",
            self.spent
        );
        Ok(())
    }

    /// At each read, whatever the manager gets to see of it.
    pub(in crate::tests::faults) fn watch_jobs(&mut self, systems: &Systems) -> Verdict {
        let policy = &systems.policy;
        if policy.gate.is_none() && policy.budget.per_month.is_none() {
            return Ok(());
        }
        for run in systems.world.runs() {
            let on_node =
                |drone: &&DroneId| systems.world.node_served_by(drone).as_ref() == Some(&run.node);
            let Some(drone) = systems.prices.keys().find(on_node) else { continue };
            require!(
                may_burst(&run, policy),
                "gate: job {} of {} runs on {drone}",
                run.job,
                run.owner.user
            );
            let has_joined_open = systems.has_joined_open(drone) && policy.gate.is_none();
            // Once jobs without a limit wait, no cut-off keeps a job off that no read has shown yet.
            if run.end == JobEnd::Unlimited
                || has_joined_open
                || self.has_had_unlimited_job && policy.gate.is_none()
            {
                self.uncontrolled.insert(drone.clone());
            }
            let is_running = run.end > JobEnd::Ended(Time::NEVER);
            if is_running
                && !policy.is_power_saving()
                && !self.billed.contains(&(drone.clone(), run.job.clone()))
            {
                self.unbilled.entry(drone.clone()).or_default().insert(run.job);
            }
        }
        Ok(())
    }

    pub(in crate::tests::faults) fn note_unlimited_job(&mut self) {
        self.has_had_unlimited_job = true;
    }

    /// After each commit. `now` is on the manager's clock.
    pub(in crate::tests::faults) fn planned(
        &mut self,
        plan: &Plan,
        registry: &Registry,
        policy: &Policy,
        now: Time,
    ) -> Verdict {
        let has_edits = plan.actions.iter().any(|action| matches!(action, Action::EditGate(_)));
        require!(!has_edits || policy.gate.is_some(), "gate: a job was edited without one");
        if self.has_gaps {
            return Ok(());
        }
        for charge in &plan.changes.bill.charges {
            require!(charge.amounts.cost >= 0.0, "bill: {charge:?}");
            *self.charged.entry(charge.drone.clone()).or_default() += charge.amounts.cost;
            if let Some(job) = &charge.job {
                *self.by_account.entry(job.account.clone()).or_default() += charge.amounts.cost;
                self.unbilled.entry(charge.drone.clone()).or_default().remove(&job.id);
                self.billed.insert((charge.drone.clone(), job.id.clone()));
            }
        }
        for drone in &plan.changes.forgotten {
            let (cost, charged) =
                (drone.cost(drone.created, now), self.charged.remove(&drone.id).unwrap_or(0.0));
            require!(
                (cost - charged).abs() < 1e-6,
                "bill: {} cost {cost}, and {charged} was charged",
                drone.id
            );
            self.ended += cost;
            let missing = self.unbilled.remove(&drone.id).unwrap_or_default();
            require!(
                missing.is_empty() || self.has_had_trouble,
                "bill: it lacks {missing:?} on {}",
                drone.id
            );
        }
        if plan.changes.transitions.iter().any(|step| step.to == Some(State::Requested)) {
            let known =
                self.ended + registry.values().map(|it| it.cost(it.created, now)).sum::<f64>();
            require!(
                known < policy.budget.per_month.unwrap_or(f64::MAX),
                "money: a launch after {known:.3} was spent"
            );
        }
        for (account, cost) in self.by_account.iter().filter(|_| self.excused == 0.0) {
            let cap = policy.budget.cap_of(account).unwrap_or(f64::MAX);
            require!(*cost <= cap, "money: account {account} was charged {cost:.3} of {cap}");
        }
        Ok(())
    }
}

fn may_burst(run: &JobRun, policy: &Policy) -> bool {
    let denied = policy.gate.as_ref().and_then(|gate| gate.may_burst.deny.users.as_ref());
    let cap = policy.budget.cap_of(run.owner.account.as_deref().unwrap_or_default());
    denied.is_none_or(|users| !users.contains(&run.owner.user)) && cap != Some(0.0)
}
