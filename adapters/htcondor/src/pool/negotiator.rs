//! What the negotiator's settings mean for waiting jobs: how often it looks at them, and what is
//! left of its concurrency limits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use dronekeeper_api::{Allowances, Command, Executor, Name, Node, ReadError, Rules};
use dronekeeper_executor::Cached;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::collectors::Collector;
use super::schedds::Queues;
use crate::table::{self, Cell};

/// How long the settings are reused. They change only when an administrator changes them.
const MAX_AGE: Duration = Duration::from_mins(1);

/// How soon a negotiator that has never answered is asked again.
const RETRY: Duration = Duration::from_secs(10);

/// The names of the settings that are read.
const WANTED: &str = "_LIMIT$|CONCURRENCY_LIMIT_DEFAULT|NEGOTIATOR_(INTERVAL|CYCLE_DELAY)$";

/// What is known of the negotiator from earlier reads.
pub(super) struct Negotiator {
    /// How long a read waits for the first answer. A negotiator answers only between its cycles,
    /// which can take minutes, so the query then goes on in the background.
    patience: Duration,
    /// Its last answer, which holds until it gives another.
    settings: Option<Settings>,
    asked_at: Option<Instant>,
    query: Option<JoinHandle<Result<Settings, ReadError>>>,
    failure: Option<ReadError>,
}

struct Settings {
    /// By name in lower case. A value that is no plain number is `None`.
    values: BTreeMap<String, Option<f64>>,
    /// The longest of its last cycles.
    cycle: Duration,
}

impl Negotiator {
    pub(super) fn new(patience: Duration) -> Self {
        Self { patience, settings: None, asked_at: None, query: None, failure: None }
    }

    /// The rules for the waiting jobs. While none could start, the negotiator is not asked.
    pub(super) async fn rules(
        &mut self,
        executor: &Arc<Cached>,
        collector: &Collector,
        nodes: &[Node],
        queues: &mut Queues,
    ) -> Rules {
        if queues.waiting.values().flatten().any(|job| job.group.blocked.is_none()) {
            self.refresh(executor, collector).await;
        }
        let jobs = queues.waiting.values().flatten().map(|job| &job.group);
        let mut wanted: BTreeMap<&Name, bool> = BTreeMap::new();
        for job in jobs.filter(|job| job.blocked.is_none()) {
            for (name, _) in &job.shape.licences {
                *wanted.entry(name).or_default() |= is_reached(name, &job.forecast.reason);
            }
        }
        if let (None, Some(error), false) = (&self.settings, &self.failure, wanted.is_empty()) {
            let warning = format!("jobs may get drones beyond their concurrency limits: {error}");
            queues.warnings.push(warning);
        }

        // What is taken comes from the same answers as the waiting jobs, so a job that has just
        // started counts exactly once. Jobs in other pools draw on the limits of those.
        let startds: BTreeSet<&Name> = nodes.iter().flat_map(|node| &*node.daemons).collect();
        let mut taken: BTreeMap<&Name, f64> = BTreeMap::new();
        let here = queues.running.iter().filter(|jobs| startds.contains(&jobs.startd));
        for (name, amount) in here.flat_map(|jobs| &jobs.uses) {
            *taken.entry(name).or_default() += amount;
        }
        let left = |(name, is_reached): (&Name, bool)| {
            let taken = taken.get(name).copied();
            // Where a limit's size is not known, go by the negotiator's word that it is reached. That
            // word stays on a job until the next negotiation, so it counts only while some is taken.
            let size = self.settings.as_ref().and_then(|settings| settings.limit(name));
            let size = size.or(taken.filter(|_| is_reached))?;
            Some((name.clone(), (size - taken.unwrap_or(0.0)).max(0.0) as u64))
        };
        let licences = wanted.into_iter().filter_map(left).collect();
        Rules {
            allowances: Allowances { licences, ..Allowances::default() },
            scheduler_pass: self.settings.as_ref().and_then(Settings::pass),
            ..Rules::default()
        }
    }

    async fn refresh(&mut self, executor: &Arc<Cached>, collector: &Collector) {
        let mut patience = Duration::ZERO;
        let pause = if self.settings.is_some() { MAX_AGE } else { RETRY };
        if self.query.is_none() && self.asked_at.is_none_or(|at| at.elapsed() >= pause) {
            let (executor, collector) = (executor.clone(), collector.clone());
            let query = tokio::spawn(async move { Settings::read(&*executor, &collector).await });
            (self.query, self.asked_at) = (Some(query), Some(Instant::now()));
            if self.settings.is_none() && self.failure.is_none() {
                patience = self.patience;
            }
        }
        let Some(query) = &mut self.query else { return };
        let Ok(answer) = timeout(patience, query).await else { return };
        self.query = None;
        match answer.unwrap_or_else(|error| Err(ReadError::Unreadable(error.to_string()))) {
            Ok(settings) => self.settings = Some(settings),
            Err(error) => self.failure = Some(error),
        }
    }
}

/// Whether a reason such as `concurrency limit a, b reached` names this limit.
fn is_reached(limit: &str, reason: &str) -> bool {
    let names =
        reason.strip_prefix("concurrency limit ").and_then(|it| it.strip_suffix(" reached"));
    names.is_some_and(|names| names.split(", ").any(|name| name == limit))
}

impl Settings {
    async fn read(executor: &dyn Executor, collector: &Collector) -> Result<Self, ReadError> {
        let query = collector.command(Command::read("condor_config_val"));
        let query = query.args(["-negotiator", "-dump", "-expand", WANTED]);
        let output = executor.run(&query).await?.successful(&query.program)?;

        let columns = [0, 1, 2].map(|age| format!("int(LastNegotiationCycleDuration{age})"));
        let longest = |cells: &[Cell<'_>]| Some(cells.iter().filter_map(|it| it.number()).max());
        let query = collector.status().args(["-negotiator"]);
        let (_, cycles) = table::read(executor, query, &columns, longest).await?;
        let cycle: u32 = cycles.into_iter().flatten().max().unwrap_or(0);
        let dump = String::from_utf8_lossy(&output.stdout);
        Ok(Self::parse(&dump, Duration::from_secs(cycle.into())))
    }

    fn parse(dump: &str, cycle: Duration) -> Self {
        let lines = dump.lines().filter(|line| !line.starts_with('#'));
        let settings = lines.filter_map(|line| line.split_once('='));
        let settings = settings.filter(|(_, value)| !value.trim().is_empty());
        let parse = |(name, value): (&str, &str)| {
            (name.trim().to_lowercase(), value.trim().parse().ok().filter(|it: &f64| *it >= 0.0))
        };
        Self { values: settings.map(parse).collect(), cycle }
    }

    /// The first of these settings that is set, if it is a number.
    fn first_of(&self, names: impl IntoIterator<Item = String>) -> Option<f64> {
        let mut spellings = names.into_iter().flat_map(|it| [format!("negotiator.{it}"), it]);
        *spellings.find_map(|name| self.values.get(&name))?
    }

    /// How much of a concurrency limit there is in all. A name such as `disk.home` has a default in
    /// common with all others of `disk`.
    fn limit(&self, name: &str) -> Option<f64> {
        const DEFAULT: &str = "concurrency_limit_default";
        let of_set = name.rsplit_once('.').map(|(set, _)| format!("{DEFAULT}_{set}"));
        let names = [Some(format!("{name}_limit")), of_set, Some(DEFAULT.to_owned())];
        self.first_of(names.into_iter().flatten())
    }

    /// The longest time from one cycle's start to the next one's.
    fn pass(&self) -> Option<Duration> {
        let interval = self.first_of(["negotiator_interval".to_owned()])?;
        let delay = self.first_of(["negotiator_cycle_delay".to_owned()]).unwrap_or(0.0);
        Duration::try_from_secs_f64(interval.max(delay)).ok()?.checked_add(self.cycle)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_its_own_setting_or_else_the_nearest_default() {
        let dump = "# Parameters with names that match a=b:
CONCURRENCY_LIMIT_DEFAULT = 100
CONCURRENCY_LIMIT_DEFAULT_disk = 7
disk.home_LIMIT = 3
EMPTY_LIMIT = 
MATLAB_LIMIT = 1
NEGOTIATOR.MATLAB_LIMIT = 4
NEGOTIATOR_CYCLE_DELAY = 20
NEGOTIATOR_INTERVAL = 60
SUM_LIMIT = 2 + 2";
        let settings = Settings::parse(dump, Duration::from_secs(30));
        assert_eq!(
            ["disk.home", "disk.work", "matlab", "other", "empty", "sum"]
                .map(|it| settings.limit(it)),
            [Some(3.0), Some(7.0), Some(4.0), Some(100.0), Some(100.0), None]
        );
        assert_eq!(settings.pass(), Some(Duration::from_secs(90)));
    }
}
