//! `simulate`.

use std::io::IsTerminal;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use dronekeeper_api::{duration, printable};
use dronekeeper_simulated::{ClusterRules, Reservation, UserLimits};
use serde_json::json;

use super::output::{complain, print, print_json, table};
use super::{Failure, Format};
use crate::config::{Config, Overrides};
use crate::manager::load_config;
use crate::planner::{DemandPolicy, Policy, QueuePolicy};
use crate::simulation::{Figures, Maintenance, Replay, Trace, page, replay};

/// How many skipped lines, and kinds of job that never started, are shown. `--json` has them all.
const SHOWN: usize = 20;

#[derive(clap::Args)]
pub(super) struct Options {
    /// The job history: Standard Workload Format or an export of sacct, plain or gzipped
    #[arg(long, value_name = "FILE")]
    trace: PathBuf,
    /// Further configurations to replay beside the first
    #[arg(long, value_name = "FILE", num_args = 1..)]
    compare: Vec<PathBuf>,
    /// Replay each configuration of queue demand with each of these, such as 1m,5m,30m
    #[arg(long, value_name = "DURATIONS", value_delimiter = ',', value_parser = duration::parse)]
    idle_timeout: Vec<Duration>,
    /// Let each user run only so many jobs at a time
    #[arg(long, value_name = "JOBS")]
    max_jobs_per_user: Option<NonZeroU64>,
    /// Let each user's running jobs have only so many cores
    #[arg(long, value_name = "CORES")]
    max_cores_per_user: Option<NonZeroU64>,
    /// Reserve all nodes, as in 2026-03-02T08:00/12h, or 30d/12h from the first job on; may be repeated
    #[arg(long, value_name = "START/LENGTH")]
    maintenance: Vec<Maintenance>,
    /// Also write a page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(
    file: &Path,
    config: Config,
    overrides: &Overrides,
    options: &Options,
) -> Result<(), Failure> {
    let mut configs = vec![(file, config)];
    for file in &options.compare {
        configs.push((file, load_config(file, overrides)?));
    }
    let variants = variants(&configs, &options.idle_timeout)?;
    let inputs = configs.iter().map(|(file, _)| *file).chain([options.trace.as_path()]);
    let target = options.html.as_ref().and_then(|html| html.canonicalize().ok());
    if target.is_some() && inputs.into_iter().any(|input| input.canonicalize().ok() == target) {
        return Err(Failure::Usage("--html names one of the input files".to_owned()));
    }

    let trace = Trace::load(&options.trace)?;
    for skipped in trace.skipped.iter().take(SHOWN) {
        complain(&format!("{}: skipped {skipped}", options.trace.display()));
    }
    if trace.skipped.len() > SHOWN {
        complain(&format!(
            "{} more lines were skipped; --json lists them all",
            trace.skipped.len() - SHOWN
        ));
    }
    if !trace.has_accounts() && variants.iter().any(|(.., policy)| policy.goes_by_accounts()) {
        return Err(Failure::Usage(
            "the configuration goes by accounts, and the history names none; add Account to sacct's --format".to_owned(),
        ));
    }
    if !trace.has_users() && variants.iter().any(|(.., policy)| policy.goes_by_users()) {
        return Err(Failure::Usage(
            "may_burst goes by users, and the history names none; add User to sacct's --format"
                .to_owned(),
        ));
    }
    let rules = cluster_rules(options, &trace)?;
    let run = |(name, config, policy): (String, &Config, Policy)| {
        let own_nodes: Vec<crate::simulation::OwnNode> = match &config.batch_system { crate::config::BatchConfig::Simulated(it) => it.own_nodes().collect(), _ => Vec::new() };
        let setup = crate::simulation::Setup { policy: &policy, own_nodes: &own_nodes, rules: &rules, jobs: &trace.jobs, is_audited: false };
        let run = replay(setup, progress(&name, trace.jobs.len()));
        for jobs in run.never_started.iter().take(SHOWN) {
            let (count, request, reason) = (jobs.count, &jobs.request, &jobs.reason);
            complain(&printable(&format!(
                "{name}: never started: {count} of ({request}): {reason}"
            )));
        }
        (name, run)
    };
    let runs: Vec<(String, Replay)> = variants.into_iter().map(run).collect();

    let rows = rows(&runs);
    if options.format.json {
        print_json(&as_json(&runs, &trace))?;
    } else {
        let header: Vec<&str> = rows[0].iter().map(String::as_str).collect();
        print(&table(&header, rows[1..].to_vec()))?;
    }
    let Some(file) = &options.html else { return Ok(()) };
    let name = options.trace.file_name().unwrap_or_default().to_string_lossy();
    let written = page(&name, &runs, &rows)
        .map_err(std::io::Error::other)
        .and_then(|page| std::fs::write(file, page));
    written.map_err(|error| Failure::Io(format!("write {}", file.display()), error))
}

/// The limits and reservations that the flags ask for.
fn cluster_rules(options: &Options, trace: &Trace) -> Result<ClusterRules, Failure> {
    let user_limits = UserLimits {
        jobs: options.max_jobs_per_user.map(NonZeroU64::get),
        cores: options.max_cores_per_user.map(NonZeroU64::get),
    };
    if user_limits != UserLimits::default() && !trace.has_users() {
        return Err(Failure::Usage(
            "a limit for each user needs a history that names them; add User to sacct's --format"
                .to_owned(),
        ));
    }
    let mut rules = ClusterRules { user_limits, ..ClusterRules::default() };
    let first_job = trace.jobs.first().map(|job| job.submitted).unwrap_or_default();
    for (number, maintenance) in (1..).zip(&options.maintenance) {
        let period = maintenance.period(first_job);
        if period.end <= first_job {
            return Err(Failure::Usage(format!(
                "--maintenance is over at {}, and the first job comes only at {first_job}",
                period.end
            )));
        }
        let name = format!("maintenance{number}").into();
        rules.reservations.insert(name, Reservation { period, nodes: None });
    }
    let last_end = rules.reservations.values().map(|it| it.period.end).max();
    let earlier = trace.jobs.iter().take_while(|job| Some(job.submitted) < last_end);
    let unlimited = earlier.filter(|job| job.shape.time_limit.is_none()).count();
    if unlimited > 0 {
        complain(&format!(
            "jobs without a time limit do not start in the year before a maintenance, as in Slurm; \
             the history has {unlimited}"
        ));
    }
    Ok(rules)
}

/// Each configuration with each idle time-out, named by what sets it apart.
fn variants<'a>(
    configs: &'a [(&Path, Config)],
    idle_timeouts: &[Duration],
) -> Result<Vec<(String, &'a Config, Policy)>, Failure> {
    let (mut variants, mut has_queue) = (Vec::new(), false);
    for (file, config) in configs {
        let is_unique =
            configs.iter().filter(|(other, _)| other.file_name() == file.file_name()).count() == 1;
        let name =
            file.file_name().filter(|_| is_unique).map_or(*file, Path::new).display().to_string();
        let policy = config.policy.for_replay();
        if config.policy.is_power_saving() {
            complain(&format!(
                "{name}: replayed as queue demand, with idle_timeout for SuspendTime"
            ));
        }
        match policy.demand {
            DemandPolicy::Queue(queue) if !idle_timeouts.is_empty() => {
                has_queue = true;
                let prefix = if configs.len() > 1 { format!("{name}, ") } else { String::new() };
                variants.extend(idle_timeouts.iter().map(|&idle_timeout| {
                    let demand = DemandPolicy::Queue(QueuePolicy { idle_timeout, ..queue });
                    let name = format!("{prefix}idle {}", duration::display(idle_timeout));
                    (name, config, Policy { demand, ..policy.clone() })
                }));
            }
            _ => variants.push((name, config, policy)),
        }
    }
    if !idle_timeouts.is_empty() && !has_queue {
        return Err(Failure::Usage(
            "--idle-timeout needs a configuration with `demand.type: queue`".to_owned(),
        ));
    }
    Ok(variants)
}

/// Reports now and then on a replay that takes a while.
fn progress(name: &str, jobs: usize) -> impl FnMut(u64) + use<> {
    // A terminal's line is written over, and a log's is not.
    let (every, rewind) =
        if std::io::stderr().is_terminal() { (1, "\x1b[A\x1b[K") } else { (5, "") };
    let (name, mut last, mut is_shown) = (name.to_owned(), Instant::now(), false);
    move |completed| {
        if last.elapsed().as_secs() >= every {
            let rewind = if std::mem::replace(&mut is_shown, true) { rewind } else { "" };
            complain(&format!(
                "{rewind}{name}: {completed} of {jobs} jobs ({}%)",
                completed * 100 / jobs as u64
            ));
            last = Instant::now();
        }
    }
}

/// A header, and a row for each figure with a column for each run.
fn rows(runs: &[(String, Replay)]) -> Vec<Vec<String>> {
    type Show = fn(&Figures) -> String;
    let figures: [(&str, Show); 12] = [
        ("jobs completed", |run| run.jobs_completed.to_string()),
        ("jobs never started", |run| run.jobs_never_started.to_string()),
        ("mean wait (s)", |run| format!("{:.1}", run.mean_wait_s)),
        ("95th percentile wait (s)", |run| format!("{:.0}", run.p95_wait_s)),
        ("longest wait (s)", |run| format!("{:.0}", run.max_wait_s)),
        ("used core-hours", |run| format!("{:.1}", run.used_core_hours)),
        ("billed core-hours", |run| format!("{:.1}", run.billed_core_hours)),
        ("billed / used", |run| match run.used_core_hours > 0.0 {
            true => format!("{:.2}", run.billed_core_hours / run.used_core_hours),
            false => "-".to_owned(),
        }),
        ("cost", |run| format!("{:.2}", run.cost)),
        ("cost of the dearest month", |run| format!("{:.2}", run.dearest_month_cost)),
        ("drones launched", |run| run.drones_launched.to_string()),
        ("peak cores", |run| run.peak_cores.to_string()),
    ];
    let header =
        [String::new()].into_iter().chain(runs.iter().map(|(name, _)| name.clone())).collect();
    let row = |(title, show): (&str, Show)| {
        [title.to_owned()]
            .into_iter()
            .chain(runs.iter().map(|(_, run)| show(&run.figures)))
            .collect()
    };
    [header].into_iter().chain(figures.map(row)).collect()
}

/// The first run's figures stand at the top, and all runs under `runs`.
fn as_json(runs: &[(String, Replay)], trace: &Trace) -> serde_json::Value {
    let named = |(name, run): &(String, Replay)| {
        let mut figures = json!(run.figures);
        figures["name"] = json!(name);
        figures["months"] = json!(run.bill.months());
        figures["accounts"] = json!(run.bill.accounts());
        figures["never_started"] = json!(run.never_started);
        figures
    };
    let mut all = runs.first().map(named).unwrap_or_default();
    all["runs"] = runs.iter().map(named).collect();
    all["skipped_lines"] = json!(trace.skipped);
    all
}
