//! Made-up values.

use std::f64::consts::TAU;
use std::time::{Duration, Instant};

use dronekeeper_api::duration;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A mean, with a sine wave and Gaussian noise on it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Signal {
    mean: f64,
    sigma: f64,
    seed: Option<u64>,
    amplitude: f64,
    #[serde(with = "duration")]
    #[schemars(with = "duration::Text")]
    period: Duration,
    /// In radians.
    phase: f64,
}

impl Default for Signal {
    fn default() -> Self {
        Self {
            mean: 0.0,
            sigma: 0.0,
            seed: None,
            amplitude: 0.0,
            period: Duration::from_hours(1),
            phase: 0.0,
        }
    }
}

pub(crate) struct Source {
    signal: Signal,
    started: Instant,
    random: Mutex<fastrand::Rng>,
}

impl Signal {
    pub(crate) fn start(self) -> Source {
        let random = self.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
        Source { signal: self, started: Instant::now(), random: random.into() }
    }
}

impl Source {
    /// The signal's present value, which is never below zero.
    pub(crate) fn value(&self) -> f64 {
        let Signal { mean, sigma, amplitude, period, phase, .. } = self.signal;
        let mut value = mean;
        if amplitude > 0.0 {
            value +=
                amplitude * (self.started.elapsed().div_duration_f64(period) * TAU + phase).sin();
        }
        if sigma > 0.0 {
            // Box and Muller's transform.
            let mut random = self.random.lock();
            value += sigma * (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos();
        }
        value.max(0.0)
    }

    pub(crate) fn seconds(&self) -> Duration {
        Duration::try_from_secs_f64(self.value()).unwrap_or(Duration::MAX)
    }
}
