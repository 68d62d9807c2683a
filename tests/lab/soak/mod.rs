//! A busy cluster on real Slurm with accounting: own nodes, several users and partitions, backfill,
//! and an administrator who gets in the way. `SEED` picks the jobs and what the administrator does.

mod administrator;
mod checker;
mod users;

use std::time::{Duration, Instant};

use fastrand::Rng;

use self::administrator::Administrator;
use self::checker::Checker;
use self::users::Users;
use super::command_site::{launches, project};
use super::{accounting, isolated, on_newer_slurm, sh};
use crate::support::wait_until;

const MAX_CORES: u32 = 24;
/// Each type's name, cores and memory.
const TYPES: [(&str, u32, u32); 2] = [("small", 2, 4000), ("large", 4, 16_000)];
const LICENCES: usize = 2;
/// Of the QOS `few`.
const JOBS_FOR_EACH_USER: usize = 2;

/// `main` has all nodes, and `vip` admits only Ann.
const CONF: &str = "\
NodeSet=drones Feature=drone
PartitionName=batch Nodes=own[1-3] MaxTime=60
PartitionName=debug Nodes=own4 MaxTime=2 PriorityTier=2
PartitionName=cloud Nodes=drones MaxTime=10
PartitionName=vip Nodes=drones AllowGroups=ann
";

fn soak(length: Duration) {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = Rng::with_seed(seed);
    accounting::add_users(&users::NAMES, &[]);
    let conf = format!("{CONF}Licenses=tool:{LICENCES}\nSlurmdTimeout=30\n");
    let slurm = accounting::cluster(&["CPUs=4 RealMemory=8000"; 4], &conf);
    accounting::open_reports_to_all();
    accounting::sacctmgr(&format!(
        "add qos few MaxJobsPerUser={JOBS_FOR_EACH_USER}\nadd account lab"
    ));
    users::NAMES
        .iter()
        .for_each(|user| accounting::enrol(user, "lab", "qos=normal,few DefaultQOS=normal"));

    let types = TYPES.map(|(name, cores, memory)| {
        let size =
            format!("cores: {cores}, memory: {memory}MiB, price_per_hour: {}", memory / 4000);
        format!("{name}: {{{size}, features: [drone], boot_time: 3s}}")
    });
    let demand = format!("{{type: queue, idle_timeout: 5s, max_cores: {MAX_CORES}}}");
    let project = project("", &demand, &types.join(", "));
    project.edit("interval: 300ms", "interval: 1s");
    project.edit("command: 20s", "command: 10s, held: 20s, lost: 30s, join: 40s");
    let mut manager = project.start();
    wait_until("the placeholders are there", || slurm.records().len() > 4);

    let (mut users, mut administrator) =
        (Users::new(random.fork()), Administrator::new(random.fork()));
    let (mut checker, start) = (Checker::default(), Instant::now());
    while start.elapsed() < length {
        users.act(start.elapsed(), &slurm);
        administrator.act(start.elapsed(), &mut manager, &project);
        checker.look();
    }
    administrator.undo();
    // The checker's bounds end this if the queue or the pool does not empty.
    while !checker.look() {}

    slurm.assert_no_job_was_killed();
    wait_until("no drone or record is left", || {
        project.drones().is_empty() && slurm.drone_records().iter().all(|it| it.starts_with("own"))
    });
    assert_eq!(sh("ls machines"), "");
    assert!(!launches().is_empty());
    eprintln!(
        "seed {seed}: {} jobs, {} drones, {} acts of the administrator, {} back-offs; {checker}",
        slurm.lines("finished"),
        launches().len(),
        administrator.acts,
        project
            .read("log")
            .lines()
            .filter(|it| it.contains("WARN") && it.contains("backed off"))
            .count(),
    );
}

#[test]
fn a_minute_and_a_half_on_newer_slurm() {
    on_newer_slurm(|| soak(Duration::from_secs(90)));
}

#[test]
#[ignore = "a soak"]
fn half_an_hour_on_older_slurm() {
    isolated(|| soak(Duration::from_mins(30)));
}

#[test]
#[ignore = "a soak"]
fn half_an_hour_on_newer_slurm() {
    on_newer_slurm(|| soak(Duration::from_mins(30)));
}
