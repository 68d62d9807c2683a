//! Users who submit in bursts, with ordinary habits. Every job can run somewhere, sooner or later.

use std::time::Duration;

use fastrand::Rng;

use crate::lab::sh;
use crate::lab::slurm::{JOBS, Slurm};

pub(super) const NAMES: [&str; 4] = ["ann", "bob", "cy", "dee"];

/// With more rows in the queue the users wait, so that it can empty at the end.
const LONGEST_QUEUE: usize = 25;

const PARTITIONS: [&str; 8] =
    ["batch", "debug", "cloud", "main", "batch,cloud", "batch,cloud", "debug,cloud", "batch,vip"];

/// Each with the nodes that it needs at least, and the most cores that it takes from the quota.
const REQUESTS: [(&str, u32, u32); 9] = [
    ("", 1, 4),
    ("-c 2", 1, 4),
    ("-c 4", 1, 4),
    ("--mem 6000", 1, 4),
    ("-c 2 --mem-per-cpu 3000", 1, 4),
    ("--exclusive", 1, 4),
    ("-n 6", 2, 8),
    ("-N 2 --ntasks-per-node 2", 2, 8),
    ("-N 3 --exclusive", 3, 12),
];

pub(super) struct Users {
    random: Rng,
    next: Duration,
    last_job: Option<String>,
}

impl Users {
    pub(super) fn new(random: Rng) -> Self {
        Self { random, next: Duration::ZERO, last_job: None }
    }

    pub(super) fn act(&mut self, now: Duration, slurm: &Slurm) {
        if now < self.next || sh("squeue -h -r -t PD").lines().count() > LONGEST_QUEUE {
            return;
        }
        // One pause in eight is long enough for the pool to shrink.
        let pause = if self.random.u8(..8) == 0 { 30..60 } else { 2..10 };
        self.next = now + Duration::from_secs(self.random.u64(pause));
        (0..self.random.u8(1..4)).for_each(|_| self.submit(slurm));
    }

    fn submit(&mut self, slurm: &Slurm) {
        let random = &mut self.random;
        let (request, nodes, cores) = random.choice(REQUESTS).unwrap();
        let partitions = PARTITIONS.iter().filter(|it| nodes == 1 || !it.contains("debug"));
        let partitions = *random.choice(partitions.collect::<Vec<_>>()).unwrap();
        let longest = match partitions {
            "debug" => 2,
            "cloud" | "debug,cloud" => 10,
            _ => 15,
        };
        let (user, minutes) = (random.choice(NAMES).unwrap(), random.u32(2..=longest));
        // The comment is for the checker, which is to share no code with the manager.
        let mut options = format!(
            "--uid {user} --gid {user} -p {partitions} -t {minutes} {request} --comment {cores}"
        );
        let tasks = if nodes == 1 && random.u8(..3) == 0 { random.usize(2..9) } else { 1 };
        if tasks > 1 {
            options += &format!(" --array 1-{tasks}{}", random.choice(["", "", "%2"]).unwrap());
        }
        match (random.u8(..10), &self.last_job) {
            (0, _) => options += " --licenses tool",
            (1 | 2, _) => options += " --qos few",
            (3, Some(last)) => options += &format!(" --dependency afterany:{last}"),
            (4, _) => options += " --begin now+10",
            _ => {}
        }
        let report = |file| format!("echo $SLURM_JOB_ID >>{JOBS}/{file}");
        let work =
            format!("{}; sleep {}; {}", report("started"), random.u8(2..20), report("finished"));
        self.last_job =
            Some(sh(&format!("sbatch --parsable -D / -o /dev/null {options} --wrap '{work}'")));
        slurm.expect_more(tasks);
    }
}
