//! The few facts about a cluster that decide how its answers are read.

use std::time::Duration;

use dronekeeper_api::{Command, CpuUnit, Name, ReadError, excerpt};

use super::partitions::MemoryRule;
use super::visibility::Hidden;

#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    pub(crate) cluster: Name,
    /// For Slurm 22.05.8, `release` is `(22, 5)` and `patch` is 8. They are those of the commands,
    /// or of slurmrestd if the commands do not answer.
    pub(crate) release: (u32, u32),
    pub(crate) patch: u32,
    /// Memory is shared out among jobs, as with `CR_Core_Memory`.
    pub(crate) allocates_memory: bool,
    /// Whether jobs are given cores, or with `CR_Socket` sockets, or with `CR_CPU` threads.
    pub(crate) cpu_unit: CpuUnit,
    /// Cloud nodes that are powered down are shown to nobody.
    pub(crate) hides_sleepers: bool,
    /// The cluster has `PrivateData=jobs`, or may have.
    pub(crate) hides_jobs: bool,
    /// The cluster has `PrivateData=reservations`, or may have.
    pub(crate) hides_reservations: bool,
    /// Whether `PrivateData` hides jobs from our commands, or from our token.
    pub(crate) hidden_jobs: Hidden,
    /// `PrivateData` may hide reservations from our token.
    pub(crate) rest_lacks_reservations: bool,
    /// Every job must have an association, so its account is one that the accounting knows.
    pub(crate) checks_accounts: bool,
    /// The limits of QOS and associations are enforced.
    pub(crate) enforces_limits: bool,
    /// The configuration has never been read, so the two above are not known.
    pub(crate) is_assumed: bool,
    /// The jobs' comments are left unread.
    pub(crate) skips_comments: bool,
    /// The jobs' accounts are left unread.
    pub(crate) skips_accounts: bool,
    /// The jobs' QOS is left unread.
    pub(crate) skips_qos: bool,
    /// The manager's own `burst_partition`.
    pub(crate) burst_partition: Option<Name>,
    /// Jobs are recorded by slurmdbd.
    pub(crate) has_accounting: bool,
    /// For how long the controller shows a job after its end. `None` if for ever, or not known.
    pub(crate) min_job_age: Option<Duration>,
    /// These hold in the partitions that have none of their own.
    pub(crate) default_memory: Option<MemoryRule>,
    pub(crate) max_memory: Option<MemoryRule>,
    /// The longest time between two passes of the scheduler.
    pub(crate) scheduler_pass: Option<Duration>,
    pub(crate) slurm_user: Option<u32>,
    pub(crate) slurm_user_name: Option<String>,
}

/// The running controller's configuration, as [`config_command`] prints it.
pub(crate) struct LiveConfig(pub(crate) String);

pub(crate) fn config_command() -> Command {
    Command::read("scontrol").args(["show", "config"])
}

pub(crate) fn version_command() -> Command {
    Command::read("squeue").args(["--version"])
}

impl LiveConfig {
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        let mut pairs = self.0.lines().filter_map(|line| line.split_once('='));
        let value = pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim());
        value.filter(|value| *value != "(null)")
    }

    /// The number that a value such as `60 sec` begins with.
    pub(crate) fn number(&self, key: &str) -> Option<u64> {
        self.get(key)?.split(' ').next()?.parse().ok()
    }

    /// Whether the value of `key` contains `word`, which must be in lower case.
    pub(crate) fn mentions(&self, key: &str, word: &str) -> bool {
        self.get(key).is_some_and(|value| value.to_lowercase().contains(word))
    }
}

impl Settings {
    /// Leaves out one more column that a user can fill with our separators, so that one such job cannot
    /// stop the pool. Accounts go last, as money depends on them.
    pub(crate) fn with_less_text(&self) -> Option<Self> {
        let mut next = self.clone();
        let columns = [
            (&mut next.skips_comments, self.burst_partition.is_some()),
            (&mut next.skips_qos, self.release >= (24, 11)),
            (&mut next.skips_accounts, !self.checks_accounts),
        ];
        *columns.into_iter().find(|(is_skipped, is_free)| *is_free && !**is_skipped)?.0 = true;
        Some(next)
    }

    /// `version` is the output of [`version_command`].
    pub(crate) fn parse(config: &LiveConfig, version: &str) -> Result<Self, ReadError> {
        // SlurmUser is a name and an id, such as `slurm(64030)`.
        let user = |part| config.get("SlurmUser").and_then(|user| user.split(['(', ')']).nth(part));
        let settings = Self {
            cluster: config
                .get("ClusterName")
                .ok_or_else(|| lacking("ClusterName", &config.0))?
                .into(),
            allocates_memory: config.get("SelectTypeParameters").is_none()
                || config.mentions("SelectTypeParameters", "memory"),
            cpu_unit: match () {
                () if config.mentions("SelectTypeParameters", "cr_socket") => CpuUnit::Socket,
                () if config.mentions("SelectTypeParameters", "cr_cpu") => CpuUnit::Thread,
                () => CpuUnit::Core,
            },
            hides_jobs: config.mentions("PrivateData", "jobs"),
            hides_reservations: config.mentions("PrivateData", "reservations"),
            checks_accounts: config.mentions("AccountingStorageEnforce", "associations"),
            has_accounting: config.mentions("AccountingStorageType", "slurmdbd"),
            min_job_age: config.number("MinJobAge").filter(|age| *age > 0).map(Duration::from_secs),
            enforces_limits: config.mentions("AccountingStorageEnforce", "limits"),
            default_memory: MemoryRule::either(
                config.number("DefMemPerCPU"),
                config.number("DefMemPerNode"),
            ),
            max_memory: MemoryRule::either(
                config.number("MaxMemPerCPU"),
                config.number("MaxMemPerNode"),
            ),
            scheduler_pass: scheduler_pass(config),
            slurm_user: user(1).and_then(|id| id.parse().ok()),
            slurm_user_name: user(0).map(str::to_owned),
            ..Self::default()
        };
        let settings = settings.with_release(version)?;
        let hides_sleepers = settings.release < (23, 2) && !config.mentions("PrivateData", "cloud");
        Ok(Self { hides_sleepers, ..settings })
    }

    /// What is assumed of a cluster whose configuration has never been read. Jobs are taken to be
    /// private, so that a queue is believed only from a user who is known to see all of it.
    pub(crate) fn assumed() -> Self {
        Self {
            allocates_memory: true,
            is_assumed: true,
            hides_jobs: true,
            hides_reservations: true,
            ..Self::default()
        }
    }

    /// Whether the controller crashes if a node that backfill has planned a job on is no longer in
    /// its place at the next pass.
    pub(crate) fn crashes_on_lost_planned_nodes(&self) -> bool {
        let version = (self.release, self.patch);
        version < ((22, 5), 9) || version == ((23, 2), 0)
    }

    /// `version` ends in a word such as `22.05.8`.
    pub(crate) fn with_release(self, version: &str) -> Result<Self, ReadError> {
        let word = version.split_whitespace().last().unwrap_or_default();
        let mut numbers = word.split(['.', '-']).map_while(|number| number.parse().ok());
        let release =
            numbers.next().zip(numbers.next()).ok_or_else(|| lacking("version", version))?;
        Ok(Self { release, patch: numbers.next().unwrap_or(0), ..self })
    }
}

/// The longer of the two schedulers' intervals, as some jobs are started by only one of them. An
/// interval of -1 turns its scheduler off.
fn scheduler_pass(config: &LiveConfig) -> Option<Duration> {
    let parameters = config.get("SchedulerParameters").unwrap_or_default().to_lowercase();
    let interval = |key: &str, default: u32| {
        let given = parameters.split(',').find_map(|pair| pair.trim().strip_prefix(key));
        given.map_or(Some(default), |seconds| seconds.parse().ok())
    };
    let backfill =
        interval("bf_interval=", 30).filter(|_| config.mentions("SchedulerType", "backfill"));
    let longest = interval("sched_interval=", 60).max(backfill)?;
    Some(Duration::from_secs(longest.max(1).into()))
}

fn lacking(what: &str, text: &str) -> ReadError {
    ReadError::Unreadable(format!("no {what} in `{}`", excerpt(text)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_is_that_of_the_slower_scheduler_that_runs() {
        for (kind, parameters, seconds) in [
            ("backfill", "(null)", Some(60)),
            ("backfill", "defer,sched_interval=5", Some(30)),
            ("builtin", "sched_interval=5", Some(5)),
            ("backfill", "sched_min_interval=900,sched_interval=-1,bf_interval=10", Some(10)),
            ("backfill", "sched_interval=-1,bf_interval=-1", None),
        ] {
            let config = LiveConfig(format!(
                "SchedulerType = sched/{kind}\nSchedulerParameters = {parameters}"
            ));
            assert_eq!(scheduler_pass(&config), seconds.map(Duration::from_secs), "{parameters}");
        }
    }
}
