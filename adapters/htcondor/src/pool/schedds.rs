//! Asks each schedd apart from the others, and says what follows when one does not answer.
//!
//! `condor_q -global` would not do. It asks the schedds in turn, so a schedd that hangs holds up all
//! others, and its exit code tells only of the last schedd.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use dronekeeper_api::{JobRun, Name, ReadError, Time, duration, excerpt};
use dronekeeper_executor::Cached;
use futures_util::future::join_all;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::PoolConfig;
use super::collectors::Collector;
use super::queue::{Host, Query, Queue, Uses, Waiting};
use crate::table::{self, Cell, free_text};

/// How long a read waits for a schedd, unless it has been seen to need longer. This is well within
/// the margin by which a drain is taken back, whatever `timeouts.command` is.
const PATIENCE: Duration = Duration::from_mins(1);

/// What is known of the schedds from earlier reads.
#[derive(Default)]
pub(super) struct Schedds(BTreeMap<Name, Schedd>);

/// What all schedds together have said.
#[derive(Default)]
pub(super) struct Queues {
    /// By schedd.
    pub(super) waiting: BTreeMap<Name, Vec<Waiting>>,
    pub(super) running: Vec<Running>,
    /// Each one's `node` is its startd.
    pub(super) runs: Vec<JobRun>,
    /// The schedds that have answered.
    pub(super) answered: BTreeSet<Name>,
    /// Why waiting jobs that would count as demand may be missing.
    pub(super) partial: Option<ReadError>,
    /// Jobs may run where no answer shows them.
    pub(super) is_in_doubt: bool,
    pub(super) warnings: Vec<String>,
}

/// A startd on which a schedd has a job.
pub(super) struct Running {
    pub(super) startd: Name,
    /// The collectors of the startd's pool, as the schedd spells them.
    pub(super) pool: Option<Name>,
    /// This comes from the last answer of a schedd that no longer answers, so the job may have ended.
    pub(super) is_stale: bool,
    /// What the schedd's jobs on this startd take of the concurrency limits.
    pub(super) uses: Uses,
}

#[derive(Default)]
struct Schedd {
    /// The collectors of the schedd's own pool. That need not be ours: a schedd that flocks to our
    /// pool shows in our collector too.
    pool: Option<Name>,
    /// Where its jobs ran when it last answered.
    running: BTreeMap<Host, Uses>,
    runs: Vec<JobRun>,
    /// How long that answer took.
    took: Duration,
    silent_since: Option<Instant>,
    /// Why the schedd last failed, and the query that retries in the background. Reads do not wait
    /// for that query, so a hung schedd does not slow each of them.
    failure: Option<(ReadError, QueryTask)>,
}

/// A query under way, which ends by `timeouts.command`. Its result includes how long it took.
type QueryTask = JoinHandle<Result<(Queue, Duration), ReadError>>;

/// A schedd's ad in the collector.
struct Ad {
    pool: Option<Name>,
    is_empty: bool,
}

async fn ads(executor: &Cached, collector: &Collector) -> Result<BTreeMap<Name, Ad>, ReadError> {
    let columns = [free_text("Name"), free_text("CollectorHost"), "TotalJobAds =?= 0".to_owned()];
    let parse = |cells: &[Cell<'_>]| {
        let &[name, pool, is_empty] = cells else { return None };
        Some((name.text()?, Ad { pool: pool.text(), is_empty: is_empty.is_true() }))
    };
    let query = collector.status().args(["-schedd"]);
    Ok(table::read(executor, query, &columns, parse).await?.1.into_iter().collect())
}

impl Schedds {
    /// Asks the schedds that the configuration names, and all others that have jobs.
    ///
    /// No answer is older than `since`, when the slots were read. Otherwise a job that has started in
    /// between would both fill its slot and seem to wait, and so get a drone.
    pub(super) async fn read(
        &mut self,
        executor: &Arc<Cached>,
        collector: &Collector,
        (config, gate): (&PoolConfig, Option<&Name>),
        since: Time,
    ) -> Result<Queues, ReadError> {
        let ads = ads(executor, collector).await?;
        let with_jobs = ads.iter().filter(|(_, ad)| !ad.is_empty).map(|(name, _)| name);
        let to_ask: BTreeSet<Name> = with_jobs.chain(&config.schedds).cloned().collect();
        // A schedd that the collector has dropped is remembered for as long as its jobs may still
        // run. Otherwise their machines would lose their protection.
        self.0.retain(|name, schedd| {
            to_ask.contains(name) || !ads.contains_key(name) && schedd.may_have_jobs(config)
        });
        for name in &to_ask {
            let schedd = self.0.entry(name.clone()).or_default();
            if let Some(ad) = ads.get(name) {
                schedd.pool.clone_from(&ad.pool);
            }
        }

        let asked = self.0.iter_mut().filter(|(name, _)| to_ask.contains(*name));
        let answers = asked.map(|(name, schedd)| {
            let chosen = if config.has_demand_at(name) { &config.jobs } else { "false" };
            let query = Query::new(collector.queue(name), chosen, &config.time_limit, gate);
            async move {
                executor.forget_if_before(&query.command(), since).await;
                (name.clone(), schedd.ask(executor, &query).await)
            }
        });
        let mut answers: BTreeMap<_, _> = join_all(answers).await.into_iter().collect();

        let mut queues = Queues::default();
        for (name, schedd) in &mut self.0 {
            match answers.remove(name) {
                Some(Ok(waiting)) => {
                    queues.waiting.insert(name.clone(), waiting);
                    queues.answered.insert(name.clone());
                }
                Some(Err(error)) => queues.do_without(name, schedd, &error, config),
                None => schedd.falls_silent(),
            }
            if schedd.may_have_jobs(config) {
                queues.runs.extend_from_slice(&schedd.runs);
                queues.running.extend(schedd.running.iter().map(|(host, uses)| Running {
                    startd: host.startd.clone(),
                    pool: host.flocked_to.clone().or_else(|| schedd.pool.clone()),
                    is_stale: schedd.silent_since.is_some(),
                    uses: uses.clone(),
                }));
            }
        }
        Ok(queues)
    }
}

impl Queues {
    fn do_without(&mut self, name: &Name, schedd: &Schedd, error: &ReadError, config: &PoolConfig) {
        let silence = format!("the schedd {} does not answer", excerpt(name));
        let may_have_jobs = schedd.may_have_jobs(config);
        self.is_in_doubt |= may_have_jobs;
        match (config.has_demand_at(name), may_have_jobs) {
            (true, true) => {
                self.partial.get_or_insert(ReadError::Unavailable(format!("{silence}: {error}")));
            }
            (true, false) => {
                self.warnings.push(format!("{silence}, so its jobs get no drones: {error}"));
            }
            (false, true) => {
                self.warnings.push(format!("{silence}, so no drone is given up as lost: {error}"));
            }
            // The operator takes no demand from this schedd, perhaps because it can never be reached.
            (false, false) => {}
        }
    }
}

impl Schedd {
    /// Whether jobs of this schedd may still be running. For a silent schedd that holds for
    /// `schedd_grace`: a startd gives a job up once it has not heard from the schedd for as long as
    /// the job's lease lasts.
    fn may_have_jobs(&self, config: &PoolConfig) -> bool {
        self.silent_since.is_none_or(|since| since.elapsed() < config.schedd_grace)
    }

    fn falls_silent(&mut self) {
        self.silent_since.get_or_insert_with(Instant::now);
    }

    /// The schedd's waiting jobs. After a failure this fails at once, until the retry in the background
    /// has succeeded.
    async fn ask(
        &mut self,
        executor: &Arc<Cached>,
        query: &Query,
    ) -> Result<Vec<Waiting>, ReadError> {
        let begin = || -> QueryTask {
            let (executor, query, began) = (executor.clone(), query.clone(), Instant::now());
            tokio::spawn(async move { Ok((query.run(&*executor).await?, began.elapsed())) })
        };
        if let Some((error, mut retry)) = self.failure.take() {
            if !retry.is_finished() {
                return Err(self.fail(error, retry));
            }
            // The retry's waiting jobs are older than this read's nodes, and could count twice. So only
            // its running jobs are kept, and the schedd is asked once more below.
            match answer(&mut retry).await {
                Ok((queue, took)) => {
                    (self.running, self.runs, self.took) = (queue.running, queue.runs, took)
                }
                Err(error) => return Err(self.fail(error, begin())),
            }
        }
        let (mut asking, patience) = (begin(), PATIENCE.max(self.took * 2));
        match timeout(patience, answer(&mut asking)).await {
            Ok(Ok((queue, took))) => {
                (self.running, self.took, self.silent_since) = (queue.running, took, None);
                self.runs = queue.runs;
                Ok(queue.waiting)
            }
            Ok(Err(error)) => Err(self.fail(error, begin())),
            Err(_) => {
                let why = format!("condor_q takes over {}", duration::display(patience));
                Err(self.fail(ReadError::Unavailable(why), asking))
            }
        }
    }

    fn fail(&mut self, error: ReadError, retry: QueryTask) -> ReadError {
        self.falls_silent();
        self.failure = Some((error.clone(), retry));
        error
    }
}

async fn answer(asking: &mut QueryTask) -> Result<(Queue, Duration), ReadError> {
    asking.await.unwrap_or_else(|error| Err(ReadError::Unreadable(error.to_string())))
}
