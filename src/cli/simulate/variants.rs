//! What is to be replayed, from the flags and the configurations.

use std::num::NonZeroU64;
use std::path::Path;

use dronekeeper_api::duration;
use dronekeeper_simulated::{ClusterRules, Reservation, UserLimits};
use dronekeeper_slurm::setup::Declarations;
use jiff::tz::TimeZone;

use super::Options;
use crate::cli::Failure;
use crate::cli::output::complain;
use crate::config::{BatchConfig, Config};
use crate::planner::{DemandPolicy, Policy, QueuePolicy};
use crate::simulation::{OwnNode, Trace, own_nodes, take_partitions};

pub(super) struct Variant {
    /// What sets it apart.
    pub(super) name: String,
    pub(super) policy: Policy,
    pub(super) own_nodes: Vec<OwnNode>,
}

/// Each configuration with each idle time-out.
pub(super) fn variants(
    configs: &[(&Path, Config)],
    slurm_conf: Option<&Declarations>,
    options: &Options,
) -> Result<Vec<Variant>, Failure> {
    let (mut variants, mut has_queue) = (Vec::new(), false);
    for (file, config) in configs {
        let is_unique =
            configs.iter().filter(|(other, _)| other.file_name() == file.file_name()).count() == 1;
        let name =
            file.file_name().filter(|_| is_unique).map_or(*file, Path::new).display().to_string();
        let mut policy = config.policy.for_replay();
        if config.policy.is_power_saving() {
            complain(&format!(
                "{name}: replayed as queue demand, with idle_timeout for SuspendTime"
            ));
        }
        slurm_conf.iter().for_each(|conf| take_partitions(conf, &mut policy));
        let own_nodes = match (slurm_conf, &config.batch_system) {
            (Some(conf), _) => own_nodes(conf, &policy),
            (None, BatchConfig::Simulated(cluster)) => cluster.own_nodes().collect(),
            (None, _) => Vec::new(),
        };
        if own_nodes.is_empty() && (options.advise || policy.waiting().is_some()) {
            complain(&format!(
                "{name}: replayed without own nodes, so no job waits for any; --slurm-conf gives them"
            ));
        }
        match policy.demand {
            DemandPolicy::Queue(queue) if !options.idle_timeout.is_empty() => {
                has_queue = true;
                let prefix = if configs.len() > 1 { format!("{name}, ") } else { String::new() };
                variants.extend(options.idle_timeout.iter().map(|&idle_timeout| {
                    let demand = DemandPolicy::Queue(QueuePolicy { idle_timeout, ..queue });
                    Variant {
                        name: format!("{prefix}idle {}", duration::display(idle_timeout)),
                        policy: Policy { demand, ..policy.clone() },
                        own_nodes: own_nodes.clone(),
                    }
                }));
            }
            _ => variants.push(Variant { name, policy, own_nodes }),
        }
    }
    if !options.idle_timeout.is_empty() && !has_queue {
        return Err(Failure::Usage(
            "--idle-timeout needs a configuration with `demand.type: queue`".to_owned(),
        ));
    }
    Ok(variants)
}

/// Refuses a history that lacks names which the replay would go by, or has them cut short.
pub(super) fn check_names(
    variants: &[Variant],
    rules: &ClusterRules,
    trace: &Trace,
    file: &Path,
) -> Result<(), Failure> {
    let any = |test: fn(&Policy) -> bool| variants.iter().any(|variant| test(&variant.policy));
    if !trace.has_accounts() && any(Policy::goes_by_accounts) {
        return Err(Failure::Usage(
            "the configuration goes by accounts, and the history names none; add Account to sacct's --format".to_owned(),
        ));
    }
    if !trace.has_users() && any(Policy::goes_by_users) {
        return Err(Failure::Usage(
            "may_burst goes by users, and the history names none; add User to sacct's --format"
                .to_owned(),
        ));
    }
    let has_partitions = |Variant { policy, own_nodes, .. }: &Variant| {
        policy.machine_types.iter().any(|it| !it.partitions.is_empty())
            || own_nodes.iter().any(|(.., partitions)| !partitions.is_empty())
    };
    let columns = [
        ("partition", variants.iter().any(has_partitions)),
        ("user", any(Policy::goes_by_users) || rules.user_limits != UserLimits::default()),
        ("account", any(Policy::goes_by_accounts)),
        ("qos", any(Policy::goes_by_qos)),
    ];
    for (column, is_needed) in columns {
        match trace.cut_name(column).map(|cut| format!("{}: {cut}", file.display())) {
            Some(words) if is_needed => return Err(Failure::Usage(words)),
            Some(words) => complain(&words),
            None => {}
        }
    }
    Ok(())
}

/// The limits and reservations that the flags ask for.
pub(super) fn cluster_rules(
    options: &Options,
    trace: &Trace,
    zone: &TimeZone,
) -> Result<ClusterRules, Failure> {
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
        let period = maintenance.period(first_job, zone);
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
