//! Keeps calls within EC2's token buckets, which the whole account shares.

use std::time::Duration;

use dronekeeper_api::RefusalKind;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::errors::Failure;

/// The longest that a launch waits for tokens. A launch that would wait longer is refused as
/// throttled, and so goes back to the planner, which may no longer need it.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// A termination that cannot be sent within this time is refused as throttled. Its node may have
/// been given a job by then, so the planner has to look again before the instance is ended.
pub(crate) const LONGEST_TERMINATION_DELAY: Duration = Duration::from_secs(3);

pub(crate) struct Pace {
    launch_calls: Bucket,
    launched: Bucket,
    terminate_calls: Bucket,
    terminated: Bucket,
    tag_calls: Bucket,
}

impl Pace {
    /// The buckets have EC2's default sizes and rates, except that `launch_rate` sets the rate of
    /// launched instances.
    pub(crate) fn new(launch_rate: f64) -> Self {
        Self {
            launch_calls: Bucket::new(5.0, 2.0),
            launched: Bucket::new(1000.0, launch_rate),
            terminate_calls: Bucket::new(100.0, 5.0),
            terminated: Bucket::new(1000.0, 20.0),
            tag_calls: Bucket::new(100.0, 10.0),
        }
    }

    pub(crate) async fn launch(&self, instances: u32) -> Result<(), Failure> {
        let wait = self.launched.take(instances.into());
        if wait > LONGEST_WAIT {
            self.launched.take(-f64::from(instances));
            let message = "keeping to EC2's launch rate (`launch_rate`)".to_owned();
            return Err(Failure::refused(RefusalKind::Throttled, message));
        }
        sleep(wait.max(self.launch_calls.take(1.0))).await;
        Ok(())
    }

    pub(crate) async fn tag(&self) {
        sleep(self.tag_calls.take(1.0)).await;
    }

    /// Waits until a call may end this many instances. Refuses as throttled, and takes no tokens,
    /// if that would be after `deadline`.
    pub(crate) async fn terminate(
        &self,
        instances: usize,
        deadline: Instant,
    ) -> Result<(), Failure> {
        let wait = self.terminated.take(instances as f64).max(self.terminate_calls.take(1.0));
        if Instant::now() + wait > deadline {
            self.not_terminated(instances);
            self.terminate_calls.take(-1.0);
            let message = "keeping to EC2's rate of terminations".to_owned();
            return Err(Failure::refused(RefusalKind::Throttled, message));
        }
        sleep(wait).await;
        Ok(())
    }

    /// Gives back the tokens of instances that a call has not ended.
    pub(crate) fn not_terminated(&self, instances: usize) {
        self.terminated.take(-(instances as f64));
    }
}

struct Bucket {
    size: f64,
    per_second: f64,
    /// The tokens left, which go negative as callers queue, and when they were counted.
    level: Mutex<(f64, Instant)>,
}

impl Bucket {
    fn new(size: f64, per_second: f64) -> Self {
        Self { size, per_second, level: Mutex::new((size, Instant::now())) }
    }

    /// Takes the tokens, and returns how long the caller must wait until the bucket has refilled
    /// that far. A negative number gives tokens back.
    fn take(&self, tokens: f64) -> Duration {
        let mut level = self.level.lock();
        let refilled = (level.0 + level.1.elapsed().as_secs_f64() * self.per_second).min(self.size);
        *level = (refilled - tokens, Instant::now());
        Duration::from_secs_f64((-level.0).max(0.0) / self.per_second)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn fifteen_hundred_launches_take_as_long_as_the_bucket_needs() {
        let (pace, start) = (Pace::new(2.0), Instant::now());
        for batch in 0..15 {
            while pace.launch(100).await.is_err() {
                assert!(batch >= 10, "the first thousand need no refill");
                sleep(Duration::from_secs(5)).await;
            }
        }
        assert_eq!(start.elapsed().as_secs_f64().round(), 250.0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_termination_that_would_queue_is_refused_at_once_and_costs_no_tokens() {
        let (pace, start) = (Pace::new(2.0), Instant::now());
        let terminate = || pace.terminate(500, Instant::now() + LONGEST_TERMINATION_DELAY);
        for is_let_through in [true, true, false, false] {
            assert_eq!(terminate().await.is_ok(), is_let_through);
        }
        assert_eq!(start.elapsed(), Duration::ZERO);
        sleep(Duration::from_secs(25)).await;
        assert!(terminate().await.is_ok());
    }
}
