//! Beside TARDIS, on its own fake site: start, bring up so many drones, and hold them for 30 s.

use std::time::Duration;

use super::{OnDisk, benchmark, compare, cpu, memory, show, wait_slowly};
use crate::cli::tardis::FAKE;
use crate::lab::tardis::Tardis;
use crate::support::Project;

/// CPU and peak memory.
fn after_holding(pid: u32) -> (f64, f64) {
    std::thread::sleep(Duration::from_secs(30));
    (cpu(pid), memory(pid, "VmHWM"))
}

fn race(drones: usize, most_memory: fn(f64) -> f64) {
    let config = FAKE
        .replace("minimum: 3, maximum: 3", &format!("minimum: {drones}, maximum: {drones}"))
        .replace("low_utilisation: 0.5", "low_utilisation: 0.9")
        .replace(
            "quota: 100, drone_heartbeat_interval: 1",
            "quota: 1000000, drone_heartbeat_interval: 5",
        )
        .replace("mu: 0.1,", "mu: 1,")
        .replace("mu: 0.01,", "mu: 0.1,")
        + "  Plugins: {SqliteRegistry: {db_file: theirs.db}}";
    let project = Project::new(&config);
    let tardis = Tardis::start(&project);
    wait_slowly("TARDIS has them all", || {
        Tardis::states(&project) == vec!["AvailableState"; drones]
    });
    let (their_cpu, their_memory) = after_holding(tardis.pid());
    drop(tardis);

    let (project, registry) = (Project::new(&config), OnDisk::new());
    let manager = registry.start(&project);
    registry.wait_until_available(drones);
    let (our_cpu, our_memory) = after_holding(manager.pid());
    show(&format!("{drones} drones, TARDIS: CPU, s"), their_cpu);
    show(&format!("{drones} drones, TARDIS: peak memory, MiB"), their_memory);
    compare(&format!("{drones} drones: CPU, s"), our_cpu, their_cpu / 100.0);
    compare(&format!("{drones} drones: peak memory, MiB"), our_memory, most_memory(their_memory));
}

#[test]
#[ignore = "a benchmark"]
fn a_thousand_drones() {
    benchmark(|| race(1000, |theirs| theirs * 0.4));
}

#[test]
#[ignore = "a benchmark"]
fn ten_thousand_drones() {
    benchmark(|| race(10_000, |_| 40.0));
}
