//! Reads only Slurm and the site, and fails once a job or a machine has waited too long.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, Instant};

use super::{JOBS_FOR_EACH_USER, LICENCES, MAX_CORES, TYPES};
use crate::lab::sh;

/// With the soak's settings the scheduler's patience is 15 s. A job may spend that on own nodes and
/// again on busy drones. The rest is for a boot, the reads and the scheduler.
const LONGEST_WAIT: Duration = Duration::from_secs(2 * 15 + 30);
/// An idle drone is kept for a job for twice the patience. The rest is for its boot and its end.
const LONGEST_IDLE: Duration = Duration::from_secs(2 * 15 + 30);
/// Of any job at all, so that one that only own nodes can run cannot hold up the soak for ever.
const LONGEST_PENDING: Duration = Duration::from_mins(20);

const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Checker {
    /// By job: for how long in all it has waited, and for how much of that a new drone could have run it.
    waits: BTreeMap<String, (Duration, Duration)>,
    /// By machine: for how long it has had no job.
    idle: BTreeMap<String, Duration>,
    longest_wait: Duration,
    longest_idle: Duration,
}

struct Job<'a> {
    id: &'a str,
    is_pending: bool,
    user: &'a str,
    qos: &'a str,
    partitions: &'a str,
    needs_licence: bool,
    minutes: u64,
    is_eligible: bool,
    reason: &'a str,
    cores: u32,
    nodes: &'a str,
}

impl Checker {
    /// Takes one look, and returns whether the queue and the pool are empty.
    ///
    /// Each look counts for one second, however long it takes, so a loaded machine fails nothing.
    pub(super) fn look(&mut self) -> bool {
        let began = Instant::now();
        let queue = sh(
            "SLURM_TIME_FORMAT=%s squeue -h -r -O JobArrayID:'|',State:'|',UserName:'|',QOS:'|',\
                        Partition:'|',Licenses:'|',TimeLimit:'|',EligibleTime:'|',Reason:'|',Comment:'|',NodeList:",
        );
        let now: u64 = sh("date +%s").parse().unwrap();
        let jobs: Vec<Job<'_>> = queue.lines().map(|line| Job::parse(line, now)).collect();
        let machines = sh("mkdir -p machines; cd machines; grep -s -H . * || true");
        let cores_of = |line: &str| TYPES.iter().find(|it| line.contains(it.0)).unwrap().1;
        let room =
            MAX_CORES.checked_sub(machines.lines().map(cores_of).sum()).expect("within max_cores");
        let maintenance = sh(
            r"SLURM_TIME_FORMAT=%s scontrol -o show reservation | sed -n 's/.*StartTime=\([0-9]*\).*ALL_NODES.*/\1/p'",
        );
        let maintenance: Option<u64> = maintenance.parse().ok();

        for job in jobs.iter().filter(|job| job.is_pending) {
            let (pending, runnable) = self.waits.entry(job.id.to_owned()).or_default();
            // A boot of some seconds comes before the job's time limit.
            let ends_in_time = maintenance.is_none_or(|start| now + job.minutes * 60 + 10 < start);
            *pending += LOOK_EVERY;
            if job.cores <= room && ends_in_time && job.may_use_a_drone(&jobs) {
                *runnable += LOOK_EVERY;
            }
            self.longest_wait = self.longest_wait.max(*runnable);
            assert!(
                *runnable <= LONGEST_WAIT && *pending <= LONGEST_PENDING,
                "job {} is left waiting:\n{queue}",
                job.id
            );
        }

        let lists: Vec<&str> =
            jobs.iter().map(|job| job.nodes).filter(|it| !it.is_empty()).collect();
        let busy = sh(&format!("scontrol show hostnames 'none,{}'", lists.join(",")));
        let busy: BTreeSet<&str> = busy.lines().collect();
        let names = machines.lines().map(|line| line.split(':').next().unwrap());
        let idle_for = |name: &str| self.idle.get(name).copied().unwrap_or_default() + LOOK_EVERY;
        self.idle =
            names.filter(|it| !busy.contains(it)).map(|it| (it.to_owned(), idle_for(it))).collect();
        for (name, idle) in &self.idle {
            self.longest_idle = self.longest_idle.max(*idle);
            assert!(*idle <= LONGEST_IDLE, "{name} is left idle:\n{queue}");
        }

        std::thread::sleep(LOOK_EVERY.saturating_sub(began.elapsed()));
        jobs.is_empty() && machines.is_empty()
    }
}

impl<'a> Job<'a> {
    fn parse(line: &'a str, now: u64) -> Self {
        let fields: Vec<&str> = line.split('|').collect();
        let [id, state, user, qos, partitions, licences, limit, eligible, reason, cores, nodes] =
            fields[..]
        else {
            panic!("{line}")
        };
        Self {
            id,
            is_pending: state == "PENDING",
            user,
            qos,
            partitions,
            needs_licence: licences.contains("tool"),
            minutes: limit.split(':').next().unwrap().parse().unwrap(),
            is_eligible: eligible.parse().is_ok_and(|time: u64| time <= now),
            reason,
            cores: cores.parse().unwrap(),
            nodes,
        }
    }

    /// By the rules of the soak's cluster, and not by Slurm's reason, which can be out of date.
    fn may_use_a_drone(&self, all: &[Self]) -> bool {
        let started = || all.iter().filter(|job| !job.is_pending);
        let has_drones = |partition| match partition {
            "main" => true,
            "cloud" => self.minutes <= 10,
            "vip" => self.user == "ann",
            _ => false,
        };
        let own_few = started().filter(|job| (job.user, job.qos) == (self.user, "few"));
        self.is_eligible
            && !["Dependency", "JobArrayTaskLimit"].contains(&self.reason)
            && self.partitions.split(',').any(has_drones)
            && (!self.needs_licence || started().filter(|job| job.needs_licence).count() < LICENCES)
            && (self.qos != "few" || own_few.count() < JOBS_FOR_EACH_USER)
    }
}

impl fmt::Display for Checker {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [wait, idle] = [self.longest_wait, self.longest_idle].map(|it| it.as_secs());
        write!(out, "a runnable job waited {wait} s at most, and a drone idled {idle} s")
    }
}
