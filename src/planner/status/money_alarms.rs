//! The alarms about budgets and the gate.
//!
//! Their messages hold no figure that changes with every read, as each change is stored.

use dronekeeper_api::{Name, Time};

use super::Status;
use crate::planner::limits::JobEnds;
use crate::planner::model::tunables::{BUDGET_MARGIN, BUDGET_WARNING};
use crate::planner::model::{Alarm, AlarmKind, examples};

impl Status<'_> {
    pub(super) fn money_alarms(&self, now: Time) -> Vec<Alarm> {
        let budget = &self.policy.budget;
        let mut alarms =
            budget.per_month.map(|it| self.monthly_alarms(it, now)).unwrap_or_default();
        if !budget.per_account.is_empty() {
            alarms.extend(self.account_alarms(now));
        }
        let is_capped = budget.caps_a_month();
        if let Some(time) = self.limits.spending().unknown_before(now).filter(|_| is_capped) {
            let accounts = if budget.per_account.is_empty() {
                ""
            } else {
                ", and each account's with --account"
            };
            let message = format!(
                "this month's spending before {time} is unknown, as the registry was new then, or had \
                 lost data. State it with `dronekeeper spent AMOUNT`, even if it is 0{accounts}"
            );
            alarms.push(Alarm::new(AlarmKind::SpendingUnknown, "", &message));
        }
        alarms.extend(self.gate_alarms());
        alarms
    }

    fn monthly_alarms(&self, budget: f64, now: Time) -> Vec<Alarm> {
        let (costs, mut alarms) = (self.costs(now), Vec::new());
        let mut raise = |kind, message: &str| alarms.push(Alarm::new(kind, "", message));
        if costs.this_month >= budget * BUDGET_WARNING {
            let percent = BUDGET_WARNING * 100.0;
            raise(
                AlarmKind::BudgetWarning,
                &format!("at least {percent}% of the monthly budget of {budget} is spent"),
            );
        }
        if costs.this_month + self.cheapest_launch() > budget * (1.0 - BUDGET_MARGIN) {
            raise(
                AlarmKind::Budget,
                "the monthly budget is spent; drones that cost money get no further job",
            );
            if let jobs @ [_, ..] = &self.unlimited_jobs_on_paid_drones()[..] {
                let message = format!(
                    "jobs without a time limit keep drones running, beyond the monthly budget if they \
                     take long enough: {}. They are left to finish",
                    examples(jobs)
                );
                raise(AlarmKind::BudgetOverrun, &message);
            }
        } else if costs.forecast > budget {
            let message = format!(
                "at its rate so far this month would cost more than its budget of {budget}, so jobs \
                 will come to wait for own nodes"
            );
            raise(AlarmKind::BudgetForecast, &message);
        }
        alarms
    }

    /// The least that a paid drone costs, from its request to its end.
    fn cheapest_launch(&self) -> f64 {
        let policy = self.policy;
        let costs = policy.machine_types.iter().filter(|it| it.is_paid()).map(|it| {
            let span = it.boot_time + policy.time_to_open() + policy.time_to_end();
            it.highest_price() * span.as_secs_f64() / 3600.0
        });
        costs.reduce(f64::min).unwrap_or(0.0)
    }

    fn unlimited_jobs_on_paid_drones(&self) -> Vec<Name> {
        let job_ends = JobEnds::of(self.reads.snapshot());
        let paid = self.fleet.drones().filter(|drone| drone.cost_per_hour() > 0.0);
        let mut jobs: Vec<Name> =
            paid.filter_map(|it| job_ends.unlimited_on(it.node_name()).cloned()).collect();
        jobs.sort();
        jobs.dedup();
        jobs
    }

    fn account_alarms(&self, now: Time) -> impl Iterator<Item = Alarm> {
        self.ledger.by_account(self.fleet, self.policy, now).into_iter().filter_map(
            |(account, spent)| {
                let cap = self
                    .policy
                    .budget
                    .cap_of(&account)
                    .filter(|cap| spent >= cap * BUDGET_WARNING)?;
                let part = if spent >= cap {
                    "all".to_owned()
                } else {
                    format!("at least {}%", BUDGET_WARNING * 100.0)
                };
                let message =
                    format!("account `{account}` has spent {part} of its monthly budget of {cap}");
                Some(Alarm::new(AlarmKind::AccountBudget, &account, &message))
            },
        )
    }

    fn gate_alarms(&self) -> Vec<Alarm> {
        let mut alarms = Vec::new();
        if let Some((job, words)) = self.gate.failures().next() {
            let message =
                format!("jobs cannot be admitted to the drones, or taken back. Job {job}: {words}");
            alarms.push(Alarm::new(AlarmKind::Gate, "edits", &message));
        }
        if let jobs @ [_, ..] = self.gate.intruders() {
            let message = format!(
                "jobs that may not burst were submitted to the drones' partition alone, and can start \
                 on drones that others have asked for: {}. Give them another partition",
                examples(jobs)
            );
            alarms.push(Alarm::new(AlarmKind::Gate, "intruders", &message));
        }
        alarms
    }
}
