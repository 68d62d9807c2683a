//! What a replay has measured.

use std::time::Duration;

use serde::Serialize;

use super::bill::Bill;
use crate::planner::rounded;

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct Figures {
    pub(crate) jobs_completed: u64,
    pub(crate) jobs_never_started: u64,
    pub(crate) mean_wait_s: f64,
    pub(crate) p95_wait_s: f64,
    pub(crate) max_wait_s: f64,
    pub(crate) used_core_hours: f64,
    pub(crate) billed_core_hours: f64,
    pub(crate) cost: f64,
    pub(crate) dearest_month_cost: f64,
    pub(crate) drones_launched: u64,
    pub(crate) peak_cores: u64,
}

impl Figures {
    pub(super) fn with_waits(self, mut waits: Vec<Duration>) -> Self {
        waits.sort();
        let percentile = |percent: usize| {
            let rank = (waits.len() * percent).div_ceil(100).saturating_sub(1);
            waits.get(rank).map_or(0.0, Duration::as_secs_f64)
        };
        Self {
            mean_wait_s: waits.iter().sum::<Duration>().as_secs_f64() / waits.len().max(1) as f64,
            p95_wait_s: percentile(95),
            max_wait_s: percentile(100),
            ..self
        }
    }

    pub(super) fn with_bill(self, bill: &Bill) -> Self {
        let total = bill.total();
        Self {
            billed_core_hours: rounded(total.core_hours),
            cost: rounded(total.cost),
            dearest_month_cost: bill.months().iter().map(|it| it.amounts.cost).fold(0.0, f64::max),
            ..self
        }
    }
}
