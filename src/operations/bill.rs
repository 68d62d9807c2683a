//! The bill: what the drones have cost, by account, user or job.
//!
//! It comes from three places, which one view of the registry keeps from overlapping: the charges
//! that are stored, the living drones' time that has not been billed yet, and the drones that ended
//! before there was a bill.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use dronekeeper_api::{Name, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::OperationError;
use super::usage::UsageQuery;
use crate::planner::{Amounts, BilledJob, Drone, Policy, Reason, Report, Run, charges};
use crate::registry::{CostQuery, CostRow, Payers, Registry, RegistryError};

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Per {
    Account,
    User,
    Job,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Bill {
    /// In each period the dearest come first, and what no job has caused comes last.
    pub(crate) usage: Vec<BillRow>,
    pub(crate) total: Amounts,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct BillRow {
    /// `2026-03-09`, `2026-W11`, `2026-03` or `all`.
    pub(crate) period: Name,
    #[serde(flatten)]
    pub(crate) payer: Payer,
    #[serde(flatten)]
    pub(crate) amounts: Amounts,
}

/// The names are null in the row of what no job has caused. An account is empty for jobs that have none.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Payer {
    Job { job: Option<Name>, user: Option<Name>, account: Option<Name>, drones: BTreeSet<Name> },
    Account { account: Option<Name> },
    User { user: Option<Name> },
}

/// The bill as a table.
impl Per {
    /// The columns that say who pays.
    fn titles(self) -> &'static [&'static str] {
        match self {
            Self::Account => &["account"],
            Self::User => &["user"],
            Self::Job => &["job", "user", "account", "drones"],
        }
    }

    pub(crate) fn header(self) -> Vec<&'static str> {
        [&["period"], self.titles(), &["used_core_hours", "core_hours", "gpu_hours", "cost"]]
            .concat()
    }
}

impl Bill {
    /// The cells under [`Per::header`]. `number` writes an amount.
    pub(crate) fn rows(&self, number: impl Fn(f64) -> String) -> impl Iterator<Item = Vec<String>> {
        self.usage.iter().map(move |it| cells(&it.period, it.payer.names(), it.amounts, &number))
    }

    pub(crate) fn total_row(&self, per: Per, number: impl Fn(f64) -> String) -> Vec<String> {
        cells("total", vec![String::new(); per.titles().len()], self.total, number)
    }
}

fn cells(
    period: &str,
    names: Vec<String>,
    amounts: Amounts,
    number: impl Fn(f64) -> String,
) -> Vec<String> {
    let Amounts { used_core_hours, core_hours, gpu_hours, cost } = amounts;
    let numbers = [used_core_hours, core_hours, gpu_hours, cost].map(number);
    [period.to_owned()].into_iter().chain(names).chain(numbers).collect()
}

impl Payer {
    fn names(&self) -> Vec<String> {
        let first = |name: &Option<Name>| name.as_deref().unwrap_or("(no job)").to_owned();
        let further = |name: &Option<Name>| name.as_deref().unwrap_or_default().to_owned();
        match self {
            Self::Account { account: name } | Self::User { user: name } => vec![first(name)],
            Self::Job { job, user, account, drones } => {
                let drones = Vec::from_iter(drones.iter().map(Name::as_str)).join(" ");
                vec![first(job), further(user), further(account), drones]
            }
        }
    }
}

/// By period and payer. A job has only those of its names that the bill goes by.
struct Sums<'a> {
    query: &'a UsageQuery,
    per: Per,
    /// Whole days.
    days: Range<Time>,
    rows: BTreeMap<(Name, Option<BilledJob>), (Amounts, BTreeSet<Name>)>,
}

impl UsageQuery {
    /// Costs are billed by the day, so this covers every day that the query touches. It fails if there
    /// would be more than `most_rows`.
    pub(crate) async fn bill(
        &self,
        per: Per,
        most_rows: usize,
        registry: Option<&mut Registry>,
        policy: &Policy,
    ) -> Result<Bill, OperationError> {
        self.check_order()?;
        let now = Time::now();
        let end = self
            .until
            .map(|until| if until == until.day().start { until } else { until.day().end });
        let days = self.since.unwrap_or_default().day().start
            ..end.unwrap_or(Time::NEVER).min(now.day().end);
        let mut sums = Sums { query: self, per, days: days.clone(), rows: BTreeMap::new() };
        if let Some(registry) = registry {
            registry.freeze_view().await?;
            let stored = registry.load().await?;
            for drone in &stored.drones {
                sums.add_unbilled(
                    drone,
                    stored.runs.get(&drone.id).map_or(&[], Vec::as_slice),
                    now,
                    policy,
                );
            }
            let unbilled = days.start..stored.billed_since.unwrap_or(Time::NEVER);
            registry
                .for_each_ended(unbilled, |drone, ended| {
                    sums.add_unbilled(&drone, &[], ended, policy)
                })
                .await?;
            let mut next = match stored.billed_since {
                Some(_) => registry.first_billed_day(days.start).await?,
                None => None,
            };
            while let Some(day) = next.filter(|day| *day < days.end && sums.rows.len() <= most_rows)
            {
                sums.add_billed(day, registry).await?;
                next = Some(day.day().end);
            }
        }
        if sums.rows.len() > most_rows {
            let why = format!("the bill has more than {most_rows} rows; ask for a shorter time");
            return Err(OperationError::Invalid(why));
        }
        if sums.rows.is_empty() {
            self.filter.check(policy, &Report::default(), std::iter::empty())?;
        }
        Ok(sums.into_bill())
    }
}

impl Sums<'_> {
    fn add(&mut self, period: Name, job: Option<BilledJob>, drone: &str, amounts: Amounts) {
        let job = job.map(|job| match self.per {
            Per::Account => BilledJob { account: job.account, ..BilledJob::default() },
            Per::User => BilledJob { user: job.user, ..BilledJob::default() },
            Per::Job => job,
        });
        let has_drones = matches!(self.per, Per::Job) && job.is_some();
        let (sum, drones) = self.rows.entry((period, job)).or_default();
        *sum += amounts;
        drones.extend(has_drones.then(|| drone.into()));
    }

    fn add_unbilled(&mut self, drone: &Drone, runs: &[Run], until: Time, policy: &Policy) {
        if !self.query.filter.admits(drone) || matches!(drone.reason, Reason::Refused(_)) {
            return;
        }
        for charge in charges(drone, runs, until.min(self.days.end), policy.idle_allowance()) {
            if charge.period.start >= self.days.start {
                let period = self.query.by.around(charge.period.start).0.into();
                self.add(period, charge.job, drone.id.as_name(), charge.amounts);
            }
        }
    }

    async fn add_billed(
        &mut self,
        day: Time,
        registry: &mut Registry,
    ) -> Result<(), RegistryError> {
        let (period, filter) = (Name::from(self.query.by.around(day).0), &self.query.filter);
        let (site, machine_type) = (filter.site.as_deref(), filter.machine_type.as_deref());
        let jobs = match self.per {
            Per::Account => Payers::Account,
            Per::User => Payers::User,
            Per::Job => Payers::Job,
        };
        for payers in [jobs, Payers::None] {
            for row in registry.costs(CostQuery { payers, day, site, machine_type }).await? {
                let CostRow { name, user, account, drone, amounts } = row;
                let job = match payers {
                    Payers::Account => {
                        Some(BilledJob { account: name.into(), ..BilledJob::default() })
                    }
                    Payers::User => Some(BilledJob { user: name.into(), ..BilledJob::default() }),
                    Payers::Job => Some(BilledJob {
                        id: name.into(),
                        user: user.into(),
                        account: account.into(),
                    }),
                    Payers::None => None,
                };
                self.add(period.clone(), job, &drone, amounts);
            }
        }
        Ok(())
    }

    fn into_bill(self) -> Bill {
        let (mut rows, mut total) = (Vec::from_iter(self.rows), Amounts::default());
        rows.sort_by(|((period, job), (amounts, _)), ((other_period, other_job), (other, _))| {
            let by_place = (period, job.is_none()).cmp(&(other_period, other_job.is_none()));
            by_place.then(other.cost.total_cmp(&amounts.cost))
        });
        let row =
            |((period, job), (amounts, drones)): ((Name, Option<BilledJob>), (Amounts, _))| {
                total += amounts;
                let [job, user, account] =
                    job.map_or([None, None, None], |it| [it.id, it.user, it.account].map(Some));
                let payer = match self.per {
                    Per::Account => Payer::Account { account },
                    Per::User => Payer::User { user },
                    Per::Job => Payer::Job { job, user, account, drones },
                };
                BillRow { period, payer, amounts: amounts.rounded() }
            };
        let usage = rows.into_iter().map(row).collect();
        Bill { usage, total: total.rounded() }
    }
}
