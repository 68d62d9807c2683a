//! A week of hourly waves of jobs, two thousand times as fast, with the API on.

use std::time::Duration;

use super::{benchmark, compare, memory, show};
use crate::support::Project;

#[test]
#[ignore = "a benchmark"]
fn a_week() {
    benchmark(|| {
        let project = Project::new(
            "name: test
interval: 10ms
batch_system: {type: simulated, jobs: {period: 1800ms, per_wave: 400, runtime: 400ms}}
demand: {type: queue, idle_timeout: 150ms}
api: {listen: '127.0.0.1:9615', token_file: token}
sites: {lab: {type: simulated, machine_types: {m: {cores: 4, memory: 8GiB, boot_time: 60ms}}}}",
        );
        project.write("token", "0123456789abcdef0123456789abcdef");
        let manager = project.start();
        let days = [(); 7].map(|()| {
            std::thread::sleep(Duration::from_hours(24) / 2000);
            memory(manager.pid(), "VmRSS")
        });
        show(
            "A week of churn: drones",
            project.json(&["history"])["total"]["drones"].as_f64().unwrap(),
        );
        show("A week of churn: memory after day 2, MiB", days[1]);
        compare("A week of churn: memory after day 7, MiB", days[6], days[1] * 1.05);
    });
}
