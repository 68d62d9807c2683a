//! The `slurm` site: each drone is a pilot job on another cluster, the host. The job's name is the tag
//! that says which drone it is.
//!
//! It takes launches and terminations from `dronekeeper_pilot`, and returns the host's jobs. It owns
//! only the recent results of `sbatch --test-only`. The host has an executor of its own, so nothing
//! here goes through `client`.

mod config;
mod host;
mod jobs;
mod machine_type;
mod submit;

pub use self::config::PilotConfig;
