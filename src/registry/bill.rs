//! The tables of the bill: the rows that a commit adds, and the reading of one day.

use std::collections::BTreeMap;

use dronekeeper_api::Time;
use serde::Serialize;

use super::store::Lookup;
use super::{Registry, RegistryError};
use crate::planner::{Amounts, BillChanges};

/// The first format that has these tables.
pub(super) const FIRST_FORMAT: usize = 2;

/// Whose costs are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Payers {
    Account,
    User,
    Job,
    /// The costs that no job has caused.
    None,
}

/// What one payer has cost on one day. Only the row of a job has more names than the first.
pub(crate) struct CostRow {
    pub(crate) name: String,
    pub(crate) user: String,
    pub(crate) account: String,
    pub(crate) drone: String,
    pub(crate) amounts: Amounts,
}

/// Which costs to read.
#[derive(Clone, Copy)]
pub(crate) struct CostQuery<'a> {
    pub(crate) payers: Payers,
    /// Its first instant.
    pub(crate) day: Time,
    pub(crate) site: Option<&'a str>,
    pub(crate) machine_type: Option<&'a str>,
}

impl CostQuery<'_> {
    /// `$1` is the day, `$2` the site and `$3` the machine type. `schema` goes before each table's name.
    pub(super) fn sql(&self, schema: &str) -> String {
        let chosen =
            "day = $1 AND site = coalesce($2, site) AND machine_type = coalesce($3, machine_type)";
        match self.payers {
            Payers::Job => format!(
                "SELECT job, user_name, account, drone, used_core_hours, core_hours, gpu_hours, cost
                 FROM {schema}charges WHERE {chosen}"
            ),
            payers => format!(
                "SELECT name, '', '', '', sum(used_core_hours), sum(core_hours), sum(gpu_hours), sum(cost)
                 FROM {schema}daily_costs WHERE {chosen} AND per = '{}' GROUP BY name",
                <&str>::from(payers)
            ),
        }
    }
}

impl CostRow {
    /// From the columns of [`CostQuery::sql`].
    pub(super) fn new(names: [String; 4], amounts: [f64; 4]) -> Self {
        let ([name, user, account, drone], [used_core_hours, core_hours, gpu_hours, cost]) =
            (names, amounts);
        Self {
            name,
            user,
            account,
            drone,
            amounts: Amounts { used_core_hours, core_hours, gpu_hours, cost },
        }
    }
}

/// The fields of these rows are named after their tables' columns.
#[derive(Serialize)]
pub(super) struct RunRow<'a> {
    pub(super) drone: &'a str,
    pub(super) started: i64,
    pub(super) job: &'a str,
    /// `None` deletes the row.
    pub(super) record: Option<String>,
}

#[derive(Serialize)]
pub(super) struct ChargeRow<'a> {
    pub(super) day: i64,
    pub(super) drone: &'a str,
    pub(super) site: &'a str,
    pub(super) machine_type: &'a str,
    pub(super) job: &'a str,
    pub(super) user_name: &'a str,
    pub(super) account: &'a str,
    pub(super) started: i64,
    pub(super) ended: i64,
    #[serde(flatten)]
    pub(super) amounts: Amounts,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct DailyKey<'a> {
    pub(super) per: Payers,
    pub(super) day: i64,
    pub(super) name: &'a str,
    pub(super) site: &'a str,
    pub(super) machine_type: &'a str,
}

/// To be added to the row with the same key.
#[derive(Serialize)]
pub(super) struct DailyRow<'a> {
    #[serde(flatten)]
    pub(super) key: DailyKey<'a>,
    #[serde(flatten)]
    pub(super) amounts: Amounts,
}

pub(super) struct BillRows<'a> {
    pub(super) runs: Vec<RunRow<'a>>,
    pub(super) charges: Vec<ChargeRow<'a>>,
    /// Each key once.
    pub(super) daily: Vec<DailyRow<'a>>,
}

impl<'a> BillRows<'a> {
    pub(super) fn of(changes: &'a BillChanges) -> serde_json::Result<Self> {
        let runs = changes.runs.iter().map(|((drone, start, job), run)| {
            let record = run.as_ref().map(serde_json::to_string).transpose()?;
            Ok(RunRow { drone: drone.as_name(), started: start.as_millis(), job, record })
        });
        let (mut charges, mut daily) = (Vec::new(), BTreeMap::<_, Amounts>::new());
        for charge in &changes.charges {
            let (day, amounts) = (charge.period.start.day().start.as_millis(), charge.amounts);
            let (site, machine_type) =
                (&*charge.site, charge.machine_type.as_deref().unwrap_or_default());
            let mut add = |per, name: &'a str| {
                *daily.entry(DailyKey { per, day, name, site, machine_type }).or_default() +=
                    amounts;
            };
            let Some(job) = &charge.job else {
                add(Payers::None, "");
                continue;
            };
            add(Payers::Account, &job.account);
            add(Payers::User, &job.user);
            charges.push(ChargeRow {
                day,
                drone: charge.drone.as_name(),
                site,
                machine_type,
                job: &job.id,
                user_name: &job.user,
                account: &job.account,
                started: charge.period.start.as_millis(),
                ended: charge.period.end.as_millis(),
                amounts,
            });
        }
        let daily = daily.into_iter().map(|(key, amounts)| DailyRow { key, amounts }).collect();
        Ok(Self { runs: runs.collect::<serde_json::Result<_>>()?, charges, daily })
    }
}

impl Registry {
    /// From now on, all reads show the registry as it is at the first of them. Nothing can be written
    /// any more.
    pub(crate) async fn freeze_view(&mut self) -> Result<(), RegistryError> {
        self.store.freeze_view().await.map_err(|fault| fault.of(&self.name))
    }

    /// The first day from `since` on for which any cost has been billed.
    pub(crate) async fn first_billed_day(
        &mut self,
        since: Time,
    ) -> Result<Option<Time>, RegistryError> {
        let mut first = Vec::new();
        for payers in [Payers::Account, Payers::None] {
            let rows =
                self.store.look_up(Lookup::BilledDay, since.as_millis(), &[payers.into()]).await;
            first.extend(rows.map_err(|fault| fault.of(&self.name))?.first().map(|row| row.0));
        }
        Ok(first.into_iter().min().map(Time::from_millis))
    }

    pub(crate) async fn costs(
        &mut self,
        query: CostQuery<'_>,
    ) -> Result<Vec<CostRow>, RegistryError> {
        self.store.costs(query).await.map_err(|fault| fault.of(&self.name))
    }
}
