//! Demand against supply over the last day, in a bounded number of samples.

use std::time::Duration;

use dronekeeper_api::Time;
use schemars::JsonSchema;
use serde::Serialize;

const MOST_SAMPLES: usize = 600;
const LONGEST_SPAN: Duration = Duration::from_hours(24);

/// The highest values from `at` until the next sample.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, JsonSchema)]
pub(crate) struct Sample {
    pub(super) at: Time,
    pub(super) demand_cores: u64,
    pub(super) supply_cores: u64,
}

impl Sample {
    fn absorb(&mut self, later: Self) {
        self.demand_cores = self.demand_cores.max(later.demand_cores);
        self.supply_cores = self.supply_cores.max(later.supply_cores);
    }
}

pub(super) struct Timeline {
    pub(super) samples: Vec<Sample>,
    /// It doubles whenever there are too many samples.
    step: Duration,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { samples: Vec::new(), step: Duration::from_millis(500) }
    }
}

impl Timeline {
    pub(super) fn record(&mut self, sample: Sample) {
        match self.samples.last_mut().filter(|last| sample.at < last.at + self.step) {
            Some(last) => last.absorb(sample),
            None => self.samples.push(sample),
        }
        let expired = self.samples.partition_point(|old| old.at + LONGEST_SPAN < sample.at);
        self.samples.drain(..expired);
        while self.samples.len() > MOST_SAMPLES {
            self.step *= 2;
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

    #[test]
    fn a_week_leaves_a_day_with_its_peak() {
        let mut timeline = Timeline::default();
        for second in (0..7 * 86_400).step_by(10) {
            let demand_cores = if second == 6 * 86_400 + 5000 { 99 } else { 1 };
            timeline.record(Sample {
                at: Time::from_millis(second * 1000),
                demand_cores,
                supply_cores: 0,
            });
        }
        let samples = &timeline.samples;
        assert!((MOST_SAMPLES / 2..=MOST_SAMPLES).contains(&samples.len()));
        assert_eq!(samples.last().unwrap().at.since(samples[0].at).as_secs() / 3600, 23);
        assert_eq!(samples.iter().filter(|sample| sample.demand_cores == 99).count(), 1);
    }
}
