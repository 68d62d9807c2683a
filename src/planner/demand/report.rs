//! What demand has found in one plan.

use std::sync::Arc;

use dronekeeper_api::{Name, Snapshot};

use super::{Claims, PoolView};
use crate::planner::limits::Limit;
use crate::planner::packing::{Obstacle, Verdicts, Waiting};

/// The drain rules read it in the same plan, and the status until the next one.
#[derive(Debug, Default)]
pub(crate) struct DemandReport {
    /// So many cores must go on serving, whatever is drained for lack of demand.
    pub(crate) keep_cores: f64,
    pub(crate) claims: Claims,
    pub(crate) waiting: Vec<Waiting>,
    /// What kept the pool from growing to the cores that it should have.
    pub(crate) shortfall: Option<Limit>,
    /// What kept warm drones from being launched, by the machine type's name in `demand.warm`.
    pub(crate) warm_shortfalls: Vec<(Name, Limit)>,
    /// The read whose queue `verdicts` is about. Both are shared with whoever explains a job.
    pub(crate) snapshot: Arc<Snapshot>,
    pub(crate) verdicts: Arc<Verdicts>,
}

impl DemandReport {
    /// A report on the pool's last read that says nothing yet.
    pub(crate) fn new(pool: &PoolView<'_>) -> Self {
        Self { snapshot: pool.reads.snapshot().clone(), ..Self::default() }
    }

    /// Whether the monthly budget keeps the pool from growing.
    pub(crate) fn awaits_money(&self) -> bool {
        let obstacles = self.waiting.iter().flat_map(|jobs| jobs.verdict.obstacles());
        let limits = obstacles.filter_map(|it| match &it.obstacle {
            Obstacle::Limit(limit) => Some(limit),
            _ => None,
        });
        limits
            .chain(&self.shortfall)
            .chain(self.warm_shortfalls.iter().map(|(_, limit)| limit))
            .any(|it| matches!(it, Limit::MonthlyBudget | Limit::LongJob(_)))
    }
}
