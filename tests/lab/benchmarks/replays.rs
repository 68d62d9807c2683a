//! What the planner saves on the public job logs, and how fast they are replayed.

use std::time::Instant;

use serde_json::Value;

use super::logs::{self, export, machine_types};
use super::{benchmark, compare, show};
use crate::support::Project;

const SIZES: [u32; 6] = [2, 4, 8, 16, 32, 64];
const DELAY: &str = "min_pending_age: 8h";

fn pool(own_nodes: u32, demand: &str, sizes: &[u32]) -> Project {
    Project::new(&format!(
        "name: bench
interval: 10s
batch_system: {{type: simulated, own_nodes: {{count: {own_nodes}, cores: 16, memory: 64GiB}}}}
demand: {{type: queue, {demand}}}
sites: {{cloud: {{type: simulated, machine_types: {{{}}}}}}}
",
        machine_types(sizes, "boot_time: 120s")
    ))
}

struct Figures(Value);

impl Figures {
    fn of(project: &Project, history: &str) -> Self {
        project.write("jobs", history);
        let figures = Self(project.json(&["simulate", "--trace", "jobs"]));
        assert_eq!(figures.get("jobs_never_started"), 0.0);
        figures
    }

    fn get(&self, name: &str) -> f64 {
        self.0[name].as_f64().unwrap()
    }

    fn unit_cost(&self) -> f64 {
        self.get("cost") / self.get("used_core_hours")
    }

    fn show(&self, what: &str) {
        for name in ["cost", "mean_wait_s", "p95_wait_s", "max_wait_s"] {
            show(&format!("{what}: {name}"), self.get(name));
        }
    }
}

/// The CPU time of the child processes that end during `work`, in seconds.
fn cpu_of_children(work: impl FnOnce()) -> f64 {
    let so_far = || {
        let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
        let ticks = stat.rsplit_once(") ").unwrap().1.split(' ').skip(13).take(2);
        ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
    };
    let before = so_far();
    work();
    so_far() - before
}

#[test]
#[ignore = "a benchmark"]
fn waiting_by_price_against_a_fixed_delay() {
    benchmark(|| {
        let mut ratios = Vec::new();
        for (name, own_nodes) in [("KTH", 6), ("CERIT", 96)] {
            let Some(file) = logs::find(name) else { return };
            let history = export(&logs::jobs(&file), 16);
            let delayed = Figures::of(&pool(own_nodes, DELAY, &SIZES), &history);
            let by_price = |cost: f64| {
                let demand = format!("burst_partition: burst, waiting: {{cost_per_hour: {cost}}}");
                Figures::of(&pool(own_nodes, &demand, &SIZES), &history)
            };
            // The lowest cost of waiting, to a tenth, at which the mean wait is no longer.
            let (mut low, mut high) = (1, 257);
            while high - low > 1 {
                let middle = (low + high) / 2;
                let wait = by_price(f64::from(middle) / 10.0).get("mean_wait_s");
                *(if wait > delayed.get("mean_wait_s") { &mut low } else { &mut high }) = middle;
            }
            let (cost, figures) = (f64::from(high) / 10.0, by_price(f64::from(high) / 10.0));
            assert!(figures.get("mean_wait_s") <= delayed.get("mean_wait_s"));
            delayed.show(&format!("{name}, {DELAY}"));
            figures.show(&format!("{name}, cost_per_hour: {cost}"));
            ratios.push(figures.get("cost") / delayed.get("cost"));
            show(&format!("{name}: the bill's ratio"), figures.get("cost") / delayed.get("cost"));
        }
        compare("The ratios' geometric mean", ratios.iter().product::<f64>().sqrt(), 0.55);
    });
}

#[test]
#[ignore = "a benchmark"]
fn the_cost_of_a_used_core_hour() {
    benchmark(|| {
        for (name, at_most) in [("KTH", Some(1.245)), ("CERIT", Some(1.18)), ("NASA", None)] {
            let Some(file) = logs::find(name) else { return };
            let jobs = logs::jobs(&file);
            for (what, one_node) in [("up to 16 cores on one node", 16), ("on any nodes", 1)] {
                let history = export(&jobs, one_node);
                let offering = |sizes: &[u32]| Figures::of(&pool(0, "", sizes), &history);
                let (all, what) = (offering(&SIZES), format!("{name}, {what}"));
                match at_most.filter(|_| one_node > 1) {
                    Some(at_most) => {
                        compare(&format!("{what}: cost"), all.unit_cost(), at_most);
                        compare(&format!("{what}: mean wait, s"), all.get("mean_wait_s"), 50.0);
                    }
                    None => show(&format!("{what}: cost"), all.unit_cost()),
                }
                let sizes = SIZES.into_iter().filter(|&size| u64::from(size) >= one_node);
                let best =
                    sizes.map(|size| offering(&[size]).unit_cost()).reduce(f64::min).unwrap();
                show(&format!("{what}: cost of the best single size"), best);
                compare(&format!("{what}: against that"), all.unit_cost() / best, 1.01);
            }
        }
    });
}

#[test]
#[ignore = "a benchmark"]
fn speed() {
    benchmark(|| {
        let [Some(cerit), Some(kth), Some(ricc)] = ["CERIT", "KTH", "RICC"].map(logs::find) else {
            return;
        };
        let jobs = logs::jobs(&cerit);
        for (what, demand) in [("CERIT", ""), ("CERIT under a cap", "max_cores: 256")] {
            let [few, many] = [1500, 15_000].map(|count| {
                let (project, history) = (pool(0, demand, &SIZES), export(&jobs[..count], 16));
                cpu_of_children(|| (0..3).for_each(|_| drop(Figures::of(&project, &history)))) / 3.0
            });
            show(&format!("{what}: CPU for 15,000 jobs, s"), many);
            compare(&format!("{what}: against 1,500"), many / few, 12.0);
        }

        let project = pool(0, "", &SIZES);
        let cpu = cpu_of_children(|| drop(project.stdout(&["simulate", "--trace", &ricc])));
        compare("RICC: CPU, s", cpu, 20.0);

        let (project, start) = (pool(6, DELAY, &SIZES), Instant::now());
        project.write("jobs", export(&logs::jobs(&kth), 16));
        let output = project.run(&["simulate", "--trace", "jobs", "--advise"]);
        compare("--advise on KTH: wall time, s", start.elapsed().as_secs_f64(), 60.0);
        assert!(
            output.status.success() && crate::support::text(&output.stderr).contains("round 1")
        );
    });
}
