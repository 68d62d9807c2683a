//! What a replay has cost, by month and by account.

use std::collections::BTreeMap;

use dronekeeper_api::{Name, Time};
use serde::Serialize;

use crate::planner::{Amounts, Charge};

/// By the first instant of a month, and by account. `None` stands for what no job has caused.
#[derive(Default)]
pub(crate) struct Bill(BTreeMap<(Time, Option<Name>), Amounts>);

#[derive(Serialize)]
pub(crate) struct Month {
    /// Such as `2026-03`.
    pub(crate) month: String,
    #[serde(flatten)]
    pub(crate) amounts: Amounts,
}

#[derive(Serialize)]
pub(crate) struct Account {
    account: Option<Name>,
    #[serde(flatten)]
    amounts: Amounts,
    months: Vec<Month>,
}

impl Month {
    fn new(start: Time, amounts: Amounts) -> Self {
        Self { month: start.date().strftime("%Y-%m").to_string(), amounts: amounts.rounded() }
    }
}

impl Bill {
    pub(super) fn add(&mut self, charges: Vec<Charge>) {
        for Charge { job, period, amounts, .. } in charges {
            *self.0.entry((period.start.month().start, job.map(|job| job.account))).or_default() +=
                amounts;
        }
    }

    pub(super) fn total(&self) -> Amounts {
        let mut total = Amounts::default();
        self.0.values().for_each(|amounts| total += *amounts);
        total
    }

    /// Those in which there was any drone.
    pub(crate) fn months(&self) -> Vec<Month> {
        let mut months = BTreeMap::<Time, Amounts>::new();
        self.0
            .iter()
            .for_each(|((month, _), amounts)| *months.entry(*month).or_default() += *amounts);
        months.into_iter().map(|(start, amounts)| Month::new(start, amounts)).collect()
    }

    /// The dearest first, and last what no job has caused.
    pub(crate) fn accounts(&self) -> Vec<Account> {
        let mut by_name = BTreeMap::<_, (Amounts, Vec<Month>)>::new();
        for ((month, account), amounts) in &self.0 {
            let (sum, months) = by_name.entry(account.clone()).or_default();
            *sum += *amounts;
            months.push(Month::new(*month, *amounts));
        }
        let account = |(account, (sum, months)): (_, (Amounts, _))| Account {
            account,
            amounts: sum.rounded(),
            months,
        };
        let mut accounts: Vec<Account> = by_name.into_iter().map(account).collect();
        accounts.sort_by(|a, b| {
            a.account
                .is_none()
                .cmp(&b.account.is_none())
                .then(b.amounts.cost.total_cmp(&a.amounts.cost))
        });
        accounts
    }
}
