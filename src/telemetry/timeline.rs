//! The pool's size, queue and cost over some span of time, in a bounded number of samples.

use std::time::Duration;

use dronekeeper_api::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::planner::Overview;

const MOST_SAMPLES: usize = 400;

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Span {
    Hour,
    #[default]
    Day,
    Week,
    /// 31 days.
    Month,
}

impl Span {
    fn length(self) -> Duration {
        Duration::from_hours(match self {
            Self::Hour => 1,
            Self::Day => 24,
            Self::Week => 7 * 24,
            Self::Month => 31 * 24,
        })
    }
}

/// The highest values from `at` until `until`. If the next sample begins later, no manager acted
/// in between.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Sample {
    at: Time,
    until: Time,
    #[serde(flatten)]
    levels: Levels,
}

/// The cores and the jobs are null while the batch system cannot be read, and the cost while a price is not known.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Levels {
    demand_cores: Option<u64>,
    supply_cores: Option<u64>,
    waiting_jobs: Option<u64>,
    drones: u64,
    cost_per_hour: Option<f64>,
}

impl Levels {
    pub(super) fn of(
        Overview { load, drones, cost_per_hour, has_unpriced_drones, .. }: &Overview,
    ) -> Self {
        Self {
            demand_cores: load.as_ref().map(|load| load.demand_cores),
            supply_cores: load.as_ref().map(|load| load.supply_cores),
            waiting_jobs: load.as_ref().map(|load| load.waiting_jobs),
            drones: *drones,
            cost_per_hour: (!has_unpriced_drones).then_some(*cost_per_hour),
        }
    }
}

impl Sample {
    fn absorb(&mut self, Self { until, levels: later, .. }: Self) {
        let levels = self.levels;
        self.until = until;
        self.levels = Levels {
            demand_cores: levels.demand_cores.max(later.demand_cores),
            supply_cores: levels.supply_cores.max(later.supply_cores),
            waiting_jobs: levels.waiting_jobs.max(later.waiting_jobs),
            drones: levels.drones.max(later.drones),
            cost_per_hour: levels
                .cost_per_hour
                .into_iter()
                .chain(later.cost_per_hour)
                .reduce(f64::max),
        };
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Timeline {
    pub(super) samples: Vec<Sample>,
    /// The least time between two samples. It doubles whenever there are too many, so that a young
    /// pool is shown in detail.
    step: Duration,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { samples: Vec::new(), step: Duration::from_millis(500) }
    }
}

impl Timeline {
    /// `is_unbroken` says that a manager has acted ever since the last call.
    pub(super) fn record(&mut self, span: Span, levels: Levels, is_unbroken: bool, now: Time) {
        // The clock may have been set back since the samples were stored.
        self.samples.retain(|old| old.at <= now && now <= old.until + span.length());
        if let Some(last) = self.samples.last_mut().filter(|last| is_unbroken || last.until > now) {
            last.until = now;
        }
        let sample = Sample { at: now, until: now, levels };
        match self.samples.last_mut().filter(|last| now < last.at + self.step) {
            Some(last) => last.absorb(sample),
            None => self.samples.push(sample),
        }
        while self.samples.len() > MOST_SAMPLES {
            self.step = self.step.max(Duration::from_millis(1)) * 2;
            self.samples.dedup_by(|next, kept| {
                let is_near = next.at < kept.at + self.step;
                if is_near {
                    kept.absorb(*next);
                }
                is_near
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: u32 = 86_400;

    #[test]
    fn two_months_leave_each_span_with_its_peak_and_its_gap() {
        let (peak, down) = (59 * DAY + 6000, 55 * DAY..56 * DAY);
        for (span, hours, gaps) in [(Span::Day, 24, 0), (Span::Week, 168, 1), (Span::Month, 744, 1)]
        {
            let mut timeline = Timeline::default();
            for second in (0..60 * DAY).step_by(60).filter(|it| !down.contains(it)) {
                let levels =
                    Levels { drones: if second == peak { 99 } else { 1 }, ..Levels::default() };
                timeline.record(span, levels, second != down.end, Time::from_secs(second));
            }
            let samples = &timeline.samples;
            assert!((MOST_SAMPLES / 3..=MOST_SAMPLES).contains(&samples.len()), "{span:?}");
            let covered = samples.last().unwrap().until.hours_since(samples[0].at);
            assert!((0.0..3.0).contains(&(covered - f64::from(hours))), "{span:?}: {covered}");
            assert_eq!(samples.iter().filter(|it| it.levels.drones == 99).count(), 1);
            let lengths =
                samples.windows(2).map(|pair| pair[1].at.hours_since(pair[0].until).round());
            assert_eq!(Vec::from_iter(lengths.filter(|hours| *hours > 0.0)), vec![24.0; gaps]);
        }
    }

    #[test]
    fn samples_from_the_future_give_way() {
        let mut timeline = Timeline::default();
        for (second, is_unbroken) in [(100, false), (200, true), (150, false)] {
            timeline.record(Span::Day, Levels::default(), is_unbroken, Time::from_secs(second));
        }
        let times = timeline.samples.iter().flat_map(|it| [it.at, it.until]);
        assert!(times.eq([100, 150, 150, 150].map(Time::from_secs)));
    }
}
