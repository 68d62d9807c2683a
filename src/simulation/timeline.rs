//! Demand, supply and cost over time, in a bounded number of buckets however long a replay runs.

use std::time::Duration;

use dronekeeper_api::Time;

/// About one for every two pixels of a chart.
const MOST_BUCKETS: usize = 512;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Sample {
    /// The cores of running and waiting jobs.
    pub(super) demand: f64,
    /// The cores of drones that are being paid for.
    pub(super) supply: f64,
    pub(super) cost_per_hour: f64,
}

impl Sample {
    fn plus(self, other: Self, weight: f64) -> Self {
        Self {
            demand: self.demand + other.demand * weight,
            supply: self.supply + other.supply * weight,
            cost_per_hour: self.cost_per_hour + other.cost_per_hour * weight,
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Timeline {
    start: Time,
    pub(super) bucket: Duration,
    /// Each bucket's values, times the seconds for which they held.
    sums: Vec<Sample>,
    latest: (Duration, Sample),
}

impl Timeline {
    pub(super) fn new(start: Time, bucket: Duration) -> Self {
        Self { start, bucket, sums: Vec::new(), latest: Default::default() }
    }

    /// `sample` holds from `now` until the next.
    pub(super) fn record(&mut self, now: Time, sample: Sample) {
        let until = now.since(self.start);
        while until >= self.bucket * MOST_BUCKETS as u32 {
            self.double_buckets();
        }
        let (mut from, held) = std::mem::replace(&mut self.latest, (until, sample));
        while from < until {
            let index = (from.as_nanos() / self.bucket.as_nanos()) as usize;
            let to = until.min(self.bucket * (index as u32 + 1));
            self.sums.resize(index + 1, Sample::default());
            self.sums[index] = self.sums[index].plus(held, (to - from).as_secs_f64());
            from = to;
        }
    }

    /// The same with buckets that are at least so long.
    pub(super) fn with_buckets_of(&self, bucket: Duration) -> Self {
        let mut coarser = self.clone();
        while coarser.bucket < bucket {
            coarser.double_buckets();
        }
        coarser
    }

    fn double_buckets(&mut self) {
        let merge =
            |pair: &[Sample]| pair.iter().fold(Sample::default(), |sum, one| sum.plus(*one, 1.0));
        self.sums = self.sums.chunks(2).map(merge).collect();
        self.bucket *= 2;
    }

    pub(super) fn length(&self) -> Duration {
        self.latest.0
    }

    /// Each bucket's start and end, in seconds from the beginning, and its means.
    pub(super) fn means(&self) -> impl Iterator<Item = (f64, f64, Sample)> {
        (0..).zip(&self.sums).map(|(index, sum)| {
            let (from, to) = (self.bucket * index, self.length().min(self.bucket * (index + 1)));
            (
                from.as_secs_f64(),
                to.as_secs_f64(),
                Sample::default().plus(*sum, 1.0 / (to - from).as_secs_f64()),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_buckets_keeps_the_area() {
        let at = |seconds| Time::default() + Duration::from_secs(seconds);
        let mut timeline = Timeline::new(at(0), Duration::from_secs(1));
        for (seconds, supply) in [(0, 4.0), (300, 0.0), (100_000, 10.0), (100_007, 0.0)] {
            timeline.record(at(seconds), Sample { supply, ..Sample::default() });
        }
        let area: f64 = timeline.means().map(|(from, to, mean)| (to - from) * mean.supply).sum();
        assert_eq!((area.round(), timeline.means().count()), (1270.0, 391));
    }
}
