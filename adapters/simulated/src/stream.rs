//! The built-in jobs: a wave of them in every period, and then quiet.

use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{JobOwner, JobShape, Need, Time, duration};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smol_str::format_smolstr;

use crate::Job;

/// A seeded, endless stream of jobs.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct JobStream {
    /// The same seed gives the same jobs.
    pub seed: u64,
    /// The jobs of a wave come in the first quarter of this.
    #[serde(with = "duration")]
    #[schemars(with = "duration::Text")]
    pub period: Duration,
    /// How many jobs a wave has.
    pub per_wave: u32,
    /// Jobs run for between half and one and a half times this.
    #[serde(with = "duration")]
    #[schemars(with = "duration::Text")]
    pub runtime: Duration,
    /// Jobs take between one core and this many, and 1 GiB for each.
    pub max_cores: u32,
    /// The jobs belong to so many users in turn, `user1` of `account1` and so on.
    pub users: u32,
}

impl Default for JobStream {
    fn default() -> Self {
        let (period, runtime) = (Duration::from_secs(60), Duration::from_secs(10));
        Self { seed: 1, period, per_wave: 40, runtime, max_cores: 4, users: 0 }
    }
}

impl JobStream {
    /// The jobs from `start` on, in order.
    pub fn jobs(self, start: Time) -> impl Iterator<Item = Job> + Send {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let waves = if self.per_wave == 0 { 0..0 } else { 0..u32::MAX };
        let places = waves.flat_map(move |wave| (0..self.per_wave).map(move |place| (wave, place)));
        let owner = move |place: u32| match place.checked_rem(self.users).map(|it| it + 1) {
            Some(number) => JobOwner {
                user: format_smolstr!("user{number}"),
                account: Some(format_smolstr!("account{number}")),
                qos: None,
            },
            None => JobOwner::default(),
        };
        places.map(move |(wave, place)| {
            let into_wave = (f64::from(place) + random.f64()) / f64::from(self.per_wave) / 4.0;
            let cores = random.u64(1..=self.max_cores.max(1).into());
            Job {
                submitted: start
                    + self.period.saturating_mul(wave)
                    + self.period.mul_f64(into_wave),
                shape: Arc::new(JobShape::of_tasks(
                    1,
                    Need { cores, memory_mib: cores * 1024, ..Need::default() },
                )),
                owner: Arc::new(owner(place)),
                runtime: self.runtime.mul_f64(0.5 + random.f64()),
            }
        })
    }
}
