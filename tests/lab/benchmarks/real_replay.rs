//! A piece of the KTH log, 480 times as fast, on real Slurm and in `simulate`.
//!
//! Slurm's time limits are whole minutes. So each second of a shortened limit becomes a minute, which keeps
//! the limits apart. Jobs of under ten minutes are left out, as they would be over before Slurm noticed.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::logs::{self, Job, export, machine_types};
use super::{benchmark, compare, show, wait_slowly};
use crate::lab::command_site::project;
use crate::lab::slurm::Slurm;
use crate::lab::{SLURM_CONF, sh};
use crate::support::{Project, numbers};

/// Slurm takes up to a second to start a job. At a higher speed that would be much of a job's wait, and
/// of its run time, so that the own nodes would get less done.
const SPEED: u64 = 480;
/// In a shorter piece, the chance placing of a few wide jobs can move the figures by a tenth.
const PIECE: std::ops::Range<usize> = 5300..5900;
const DELAY: &str = "min_pending_age: 60s";
const BY_PRICE: &str = "burst_partition: burst, waiting: {cost_per_hour: 6, max_wait: 180s}";
const SETTINGS: &str =
    "MaxNodeCount=1000\nSchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1";

fn piece() -> Option<Vec<Job>> {
    let mut jobs = logs::jobs(&logs::find("KTH")?);
    jobs.retain(|job| job.runtime >= 600);
    let first = jobs[PIECE.start].submitted;
    let shortened = |job: &Job| Job {
        submitted: (job.submitted - first) / SPEED,
        runtime: (job.runtime + SPEED / 2) / SPEED,
        limit: job.limit.div_ceil(SPEED) * 60,
        ..*job
    };
    Some(jobs[PIECE].iter().map(shortened).collect())
}

fn manager(demand: &str) -> Project {
    let demand = format!("{{type: queue, idle_timeout: 2s, max_cores: 640, {demand}}}");
    project("", &demand, &machine_types(&[4, 16], "features: [drone], boot_time: 1s"))
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

/// The bill and the mean wait that `simulate` predicts, if drones take so long to join.
fn predicted(demand: &str, jobs: &[Job], boot_time: f64) -> (f64, f64) {
    let project = manager(demand);
    let config = project.read("dronekeeper.yaml");
    let boot_time = format!("boot_time: {:.0}ms", boot_time * 1000.0);
    project.write("dronekeeper.yaml", config.replace("boot_time: 1s", &boot_time));
    project.write("jobs", export(jobs, 16));
    let figures = project.json(&["simulate", "--trace", "jobs", "--slurm-conf", SLURM_CONF]);
    (figures["cost"].as_f64().unwrap(), figures["mean_wait_s"].as_f64().unwrap())
}

/// The jobs with the times that Slurm has recorded, as sacct would export them, and their mean wait.
fn as_recorded(jobs: &[Job]) -> (Vec<Job>, f64) {
    let lines = sh("SLURM_TIME_FORMAT=%s squeue -h -t CD -S i -o '%V %S %e'");
    assert_eq!(lines.lines().count(), jobs.len(), "all have completed");
    let (mut recorded, mut first, mut waits) = (Vec::new(), None, 0);
    for (job, line) in jobs.iter().zip(lines.lines()) {
        let times: Vec<u64> = line.split(' ').map(|time| time.parse().unwrap()).collect();
        let [submit, start, end] = times[..] else { panic!("{line}") };
        let submitted = submit - *first.get_or_insert(submit);
        recorded.push(Job { submitted, runtime: end - start, ..*job });
        waits += start - submit;
    }
    (recorded, waits as f64 / jobs.len() as f64)
}

/// Returns the bill, and the drones' mean time from their launch until they joined.
fn run(name: &str, demand: &str, partitions: &str, jobs: &[Job]) -> (f64, f64) {
    let project = manager(demand);
    let lines = format!("{partitions}{}{SETTINGS}", project.stdout(&["slurm", "conf"]));
    let _slurm = Slurm::with_own_nodes(&["CPUs=16 RealMemory=65536"; 6], &lines);
    let _manager = project.start_leading();

    let start = now().ceil() + 5.0;
    for Job { submitted: at, runtime, cores, limit, .. } in jobs {
        std::thread::sleep(Duration::from_secs_f64((start + *at as f64 - now()).max(0.0)));
        let nodes = if *cores <= 16 { "-N 1" } else { "" };
        sh(&format!(
            "sbatch -Q -D / -o /dev/null -n {cores} {nodes} -t {} --wrap 'sleep {runtime}'",
            limit / 60
        ));
    }
    wait_slowly("all jobs and drones have ended", || {
        sh("squeue -h").is_empty() && project.drones().is_empty()
    });
    let (recorded, mean_wait) = as_recorded(jobs);
    let bill =
        numbers(&project.json(&["history", "--per", "account"])["usage"], "cost").iter().sum();
    let boot_time = boot_time(&project);

    let (predicted_bill, predicted_wait) = predicted(demand, &recorded, boot_time);
    show(&format!("{name}: from a launch until the node joins, s"), boot_time);
    for (what, real, predicted) in
        [("bill", bill, predicted_bill), ("mean wait, s", mean_wait, predicted_wait)]
    {
        show(&format!("{name}: {what}"), real);
        show(&format!("{name}: predicted {what}"), predicted);
        compare(&format!("{name}: the error in that"), (predicted / real - 1.0).abs(), 0.15);
    }
    (bill, boot_time)
}

fn boot_time(project: &Project) -> f64 {
    let time = |value: &serde_json::Value| value.as_str()?.parse::<jiff::Timestamp>().ok();
    let drones = project.query("SELECT record FROM history");
    let boots = drones.iter().filter_map(|record| {
        let drone: serde_json::Value = serde_json::from_str(record).unwrap();
        Some(time(&drone["joined"])?.duration_since(time(&drone["created"])?).as_secs_f64())
    });
    let boots: Vec<f64> = boots.collect();
    boots.iter().sum::<f64>() / boots.len() as f64
}

#[test]
#[ignore = "a benchmark"]
fn a_fixed_delay() {
    benchmark(|| {
        let Some(jobs) = piece() else { return };
        run("A fixed delay", DELAY, "", &jobs);
    });
}

#[test]
#[ignore = "a benchmark"]
fn waiting_by_price() {
    benchmark(|| {
        let Some(jobs) = piece() else { return };
        let partitions = "PartitionName=main Nodes=own[1-6] Default=YES\n";
        let (bill, boot_time) = run("Waiting by price", BY_PRICE, partitions, &jobs);
        // The other benchmark fails unless the delay's real bill is at least this.
        sh(&format!("sed -i 's/main Nodes=own.1-6./main Nodes=ALL/' {SLURM_CONF}"));
        let least = predicted(DELAY, &as_recorded(&jobs).0, boot_time).0 / 1.15;
        compare("Waiting by price: against the least that the delay may cost", bill / least, 1.0);
    });
}
