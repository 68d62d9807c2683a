//! `simulate`.

mod progress;
mod results;
mod variants;

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use dronekeeper_api::duration;
use dronekeeper_slurm::setup::Declarations;
use jiff::tz::TimeZone;

use self::progress::Progress;
use self::results::Results;
use self::variants::{check_names, cluster_rules, variants};
use super::output::complain;
use super::{Failure, Format, block_on, catalogues};
use crate::config::{Config, Overrides};
use crate::manager::load_config;
use crate::simulation::{Adviser, Maintenance, Setup, Trace, replay_all};

/// How many skipped lines, and kinds of job that never started, are shown. `--json` has more.
const SHOWN: usize = 20;

#[derive(clap::Args)]
pub(super) struct Options {
    /// The job history: Standard Workload Format or an export of sacct, plain or gzipped
    #[arg(long, value_name = "FILE")]
    trace: PathBuf,
    /// The zone of the history's times, such as Europe/Berlin or UTC [default: this host's]
    #[arg(long, value_name = "ZONE", value_parser = TimeZone::get)]
    time_zone: Option<TimeZone>,
    /// Take the cluster's own nodes and its partitions from this slurm.conf
    #[arg(long, value_name = "FILE")]
    slurm_conf: Option<PathBuf>,
    /// Also try waiting costs, idle time-outs and sets of machine types, and print the best trade-offs
    #[arg(long, conflicts_with_all = ["compare", "idle_timeout"])]
    advise: bool,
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
    /// Also write each job's times and cost in the first run
    #[arg(long, value_name = "FILE")]
    jobs_csv: Option<PathBuf>,
    /// Also write each drone's times and cost in the first run
    #[arg(long, value_name = "FILE")]
    drones_csv: Option<PathBuf>,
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
    for (_, config) in &mut configs {
        block_on(catalogues::complete(config, true))?;
    }
    let slurm_conf = options.slurm_conf.as_deref().map(Declarations::read).transpose()?;
    let variants = variants(&configs, slurm_conf.as_ref(), options)?;
    options.check_outputs(file, slurm_conf.as_ref())?;
    let zone = options.time_zone.clone().unwrap_or_else(TimeZone::system);
    let trace = Trace::load(&options.trace, &zone)?;
    report_skipped(&trace, &options.trace);
    let rules = cluster_rules(options, &trace, &zone)?;
    check_names(&variants, &rules, &trace, &options.trace)?;

    let has_csv = options.jobs_csv.is_some() || options.drones_csv.is_some();
    let setups = variants.iter().enumerate().map(|(index, variant)| Setup {
        policy: &variant.policy,
        own_nodes: &variant.own_nodes,
        rules: &rules,
        jobs: &trace.jobs,
        is_audited: has_csv && index == 0,
    });
    let (setups, progress) = (setups.collect::<Vec<_>>(), Progress::new(trace.jobs.len()));
    let results = if options.advise {
        let adviser = Adviser::new(setups[0], &configs[0].1.policy);
        let advice = adviser.advise(|name, completed| progress.note(name, completed));
        advice.map(|it| Results::of_advice(&variants[0].name, it)).unwrap_or_default()
    } else {
        let runs =
            replay_all(&setups, |at, completed| progress.note(&variants[at].name, completed));
        Results::of_runs(variants.iter().map(|it| it.name.clone()).zip(runs).collect())
    };
    results.print(&trace, options)?;
    results.write(&trace, options)
}

impl Options {
    /// No file that is written may be one that is read, or be written twice.
    fn check_outputs(
        &self,
        config: &Path,
        slurm_conf: Option<&Declarations>,
    ) -> Result<(), Failure> {
        let real = |file: &Path| file.canonicalize().or_else(|_| std::path::absolute(file)).ok();
        let of_slurm = slurm_conf.into_iter().flat_map(|conf| &conf.files);
        let inputs = self.compare.iter().chain([&self.trace]).chain(of_slurm);
        let inputs: Vec<_> = inputs.map(|file| real(file)).chain([real(config)]).collect();
        let mut outputs = Vec::new();
        let flags = ["--html", "--jobs-csv", "--drones-csv"].into_iter();
        for (flag, file) in flags.zip([&self.html, &self.jobs_csv, &self.drones_csv]) {
            let Some(file) = file.as_deref().map(real) else { continue };
            if inputs.contains(&file) {
                return Err(Failure::Usage(format!("{flag} names one of the input files")));
            } else if outputs.contains(&file) {
                return Err(Failure::Usage(format!("{flag} names the file of another flag")));
            }
            outputs.push(file);
        }
        Ok(())
    }
}

fn report_skipped(trace: &Trace, file: &Path) {
    for skipped in trace.skipped.iter().take(SHOWN) {
        complain(&format!("{}: skipped {skipped}", file.display()));
    }
    if let more @ 1.. = trace.skipped_count.saturating_sub(SHOWN as u64) {
        complain(&format!("{more} more lines were skipped; --json lists them"));
    }
}
