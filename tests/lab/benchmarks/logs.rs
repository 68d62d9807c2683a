//! The public job logs, and the pool that they are replayed on. docs/simulate.md describes both.

use std::io::{BufRead, BufReader};

use flate2::read::GzDecoder;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Job {
    /// These three are in seconds.
    pub(super) submitted: u64,
    pub(super) runtime: u64,
    pub(super) cores: u64,
    pub(super) limit: u64,
    pub(super) user: i64,
}

/// The file in the folder `JOB_LOGS` whose name begins so. Without it, the benchmark says so and is left out.
pub(super) fn find(name: &str) -> Option<String> {
    let files = std::env::var("JOB_LOGS").ok().and_then(|folder| std::fs::read_dir(folder).ok());
    let files = files.into_iter().flatten().flatten();
    let mut found = files.filter(|file| file.file_name().to_string_lossy().starts_with(name));
    let path = found.next().map(|file| file.path().display().to_string());
    if path.is_none() {
        eprintln!("| Not measured, as the folder JOB_LOGS has no log of {name} | | | |");
    }
    path
}

/// Those that ran, in the order of their submission. None outlasts its limit.
pub(super) fn jobs(file: &str) -> Vec<Job> {
    let lines = BufReader::new(GzDecoder::new(std::fs::File::open(file).unwrap())).lines();
    let job = |line: String| {
        let fields: Vec<i64> = line
            .split_whitespace()
            .map(|it| Some(it.parse::<f64>().ok()? as i64))
            .collect::<Option<_>>()?;
        let [_, submitted, _, runtime @ (1..), cores @ (1..), _, _, _, limit, _, _, user, ..] =
            fields[..]
        else {
            return None;
        };
        let limit = if limit > 0 { limit.max(runtime) } else { 0 };
        let [submitted, runtime, cores, limit] =
            [submitted, runtime, cores, limit].map(|it| it as u64);
        Some(Job { submitted, runtime, cores, limit, user })
    };
    let mut jobs: Vec<Job> = lines.map_while(Result::ok).filter_map(job).collect();
    jobs.sort();
    jobs
}

/// As sacct would export them. A job of up to `one_node` cores needs one node.
pub(super) fn export(jobs: &[Job], one_node: u64) -> String {
    let line = |(id, job): (u64, &Job)| {
        let Job { submitted, runtime, cores, limit, user } = *job;
        let limit =
            if limit > 0 { format!("{}:{}", limit / 60, limit % 60) } else { String::new() };
        let (submitted, nodes) = (1_700_000_000 + submitted, cores.div_ceil(one_node));
        format!("{id}|{submitted}|{runtime}|{cores}|{nodes}|{limit}|u{user}|a{user}\n")
    };
    let lines: String = (1..).zip(jobs).map(line).collect();
    format!("JobID|Submit|ElapsedRaw|NCPUS|NNodes|Timelimit|User|Account\n{lines}")
}

/// Machines of these sizes, which cost their cores and 0.1 an hour.
pub(super) fn machine_types(sizes: &[u32], keys: &str) -> String {
    let machine_type = |&cores: &u32| {
        format!(
            "c{cores}: {{cores: {cores}, memory: {}GiB, price_per_hour: {cores}.1, {keys}}}",
            cores * 4
        )
    };
    sizes.iter().map(machine_type).collect::<Vec<_>>().join(", ")
}
