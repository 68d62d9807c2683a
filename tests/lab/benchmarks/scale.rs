//! A large pool at its limit, with ten waiting jobs for each drone. Slurm's commands and the site's
//! listing are scripts that print files.

use std::fmt::Write;
use std::time::Instant;

use super::busy_slurm::{self, id};
use super::{OnDisk, benchmark, calls, compare, cpu, memory, show, wait_for_calls};
use crate::support::Project;

const CYCLES: usize = 6;
const STATUS_COMMANDS: [&str; 3] = ["status --summary", "status --state draining", "status"];

struct Cost {
    cpu_per_cycle: f64,
    peak_memory: f64,
    settled_writes: f64,
    settled_commands: f64,
    /// The wall time of each of [`STATUS_COMMANDS`].
    status: [f64; 3],
}

/// With `has_budgets`, every waiting job is admitted already, and there is money for all.
fn measure(drones: usize, burst: usize, has_budgets: bool) -> Cost {
    let project = Project::new(&format!(
        "name: test
interval: 4s
batch_system: {{type: slurm}}
demand: {{type: queue, max_cores: {}, idle_timeout: 1h}}
sites:
  lab: {{type: command, launch: 'false', terminate: 'false', list: list, machine_types: {{m: {{cores: 16, memory: 64000MiB, features: [drone]}}}}}}",
        drones * 16
    ));
    if has_budgets {
        let budget = "budget: {per_month: 1000000000, per_account: {'*': 100000000}}";
        project.edit("1h}", &format!("1h, burst_partition: main}}\n{budget}"));
        project.edit("features", "price_per_hour: 1, features");
    }
    project.write(
        "machines",
        (0..drones).fold(String::new(), |mut all, drone| {
            writeln!(all, "{} running machine_type=m", id(drone)).unwrap();
            all
        }),
    );
    project.script("bin/list", "echo list >>calls; exec cat machines");
    busy_slurm::install(&project, drones, burst);

    // The first manager adopts them. The second starts as any does, from its registry.
    let registry = OnDisk::new();
    let first = registry.start(&project);
    registry.wait_until_available(drones);
    first.stop();
    let manager = registry.start(&project);
    wait_for_calls(&project, "sinfo", 3);
    let before = cpu(manager.pid());
    wait_for_calls(&project, "sinfo", CYCLES);
    let (cpu_per_cycle, peak_memory) =
        ((cpu(manager.pid()) - before) / CYCLES as f64, memory(manager.pid(), "VmHWM"));

    project.write("settled", "");
    // The manager asks about a bounded number of new jobs in each cycle, until it knows its sample.
    let mut asked = usize::MAX;
    while std::mem::replace(&mut asked, calls(&project, "details")) != asked {
        wait_for_calls(&project, "sinfo", 2);
    }
    let db = rusqlite::Connection::open(registry.file()).unwrap();
    let version =
        || db.pragma_query_value(None, "data_version", |row| row.get::<_, i64>(0)).unwrap();
    let version_before = version();
    let commands = || calls(&project, "") - calls(&project, "seldom");
    let before = commands();
    wait_for_calls(&project, "sinfo", CYCLES);
    // The listing runs beside sinfo, and so falls on either side of the count's two ends.
    let settled_commands = ((commands() - before) as f64 / CYCLES as f64).round();
    assert!(!project.read("log").contains("requested"), "the pool was not at its limit");
    let status = STATUS_COMMANDS.map(|command| {
        let (words, began) = (Vec::from_iter(command.split(' ')), Instant::now());
        let output =
            project.command(&words).env("DRONEKEEPER_REGISTRY", registry.file()).output().unwrap();
        assert!(output.stdout.starts_with(b"Manager test is running"));
        began.elapsed().as_secs_f64()
    });
    Cost {
        status,
        cpu_per_cycle,
        peak_memory,
        settled_writes: (version() - version_before) as f64,
        settled_commands,
    }
}

fn tenfold(what: &str, burst: usize, has_budgets: bool) -> [Cost; 2] {
    let [tenth, whole] = [10_000, 100_000].map(|drones| measure(drones, burst, has_budgets));
    show(&format!("{what}, 10,000 drones: CPU for a cycle, s"), tenth.cpu_per_cycle);
    compare(&format!("{what}, 100,000 drones: CPU for a cycle, s"), whole.cpu_per_cycle, 1.0);
    compare(
        &format!("{what}, 100,000 drones: times the tenth"),
        whole.cpu_per_cycle / tenth.cpu_per_cycle,
        12.0,
    );
    compare(&format!("{what}, 100,000 drones: peak memory, MiB"), whole.peak_memory, 400.0);
    [tenth, whole]
}

#[test]
#[ignore = "a benchmark"]
fn jobs_in_bursts() {
    benchmark(|| {
        let [tenth, whole] = tenfold("Jobs in bursts of 100", 100, false);
        compare("100,000 drones: status --summary, s", whole.status[0], 0.3);
        compare("100,000 drones: status with a filter, s", whole.status[1], 0.3);
        show("100,000 drones: status of all, s", whole.status[2]);
        compare("Settled: registry writes", tenth.settled_writes + whole.settled_writes, 0.0);
        compare(
            "Settled: commands in a cycle at 100,000 drones, against 10,000",
            whole.settled_commands,
            tenth.settled_commands,
        );
    });
}

#[test]
#[ignore = "a benchmark"]
fn jobs_one_by_one() {
    benchmark(|| _ = tenfold("Each job unlike the last", 1, false));
}

#[test]
#[ignore = "a benchmark"]
fn jobs_in_bursts_behind_the_gate() {
    benchmark(|| _ = tenfold("Jobs in bursts, with the gate and budgets", 100, true));
}
