//! An HTCondor pool as the batch system. Its nodes come and go by themselves.

mod config;
mod queue;
mod slots;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use dronekeeper_api::{
    BatchSystem, Command, Executor, JobGroup, Name, NodeSpec, Outcome, ReadError, Removal, Scope,
    Snapshot, Time, is_plain_name,
};
use dronekeeper_executor::Cached;
use futures_util::StreamExt;
use futures_util::stream::iter;

pub use self::config::PoolConfig;
use self::slots::{GRACE_LEFT, Slot};
use crate::table;

/// `condor_drain` takes one startd at a time.
const DRAINS_AT_ONCE: usize = 8;

struct Pool {
    executor: Cached,
    config: PoolConfig,
    /// How the reason of every drain of ours begins.
    signature: String,
    /// The least that a drain must leave a job to run.
    margin: Duration,
    /// By startd: the drain that we last took back. The collector shows it for a while yet.
    cancelled: Mutex<BTreeMap<Name, Name>>,
    cluster: OnceLock<Name>,
}

impl Pool {
    fn command(&self, command: Command) -> Command {
        command.args(self.config.pool.iter().flat_map(|pool| ["-pool", pool]))
    }

    fn cancelled(&self) -> MutexGuard<'_, BTreeMap<Name, Name>> {
        self.cancelled.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn slots(&self) -> Result<(Time, Vec<Slot>), ReadError> {
        let (query, columns) = (
            self.command(Command::read("condor_status")),
            slots::columns(self.config.ratios.values()),
        );
        let (began, mut slots) = table::read(&self.executor, query, &columns, Slot::parse).await?;
        let (mut cancelled, mut still_shown) = (self.cancelled(), BTreeSet::new());
        for slot in &mut slots {
            let startd = Name::new(slot.startd());
            if slot.drain.take_if(|drain| cancelled.get(&startd) == Some(&drain.request)).is_some()
            {
                still_shown.insert(startd);
            }
        }
        cancelled.retain(|startd, _| still_shown.contains(startd));
        Ok((began, slots))
    }

    /// A collector that has just started knows no node yet, and does not say so.
    async fn is_warm(&self) -> Result<bool, ReadError> {
        let query = self.command(Command::read("condor_status")).args(["-collector"]);
        let columns = ["int(StatsLifetime ?: MonitorSelfAge)".to_owned()];
        let age =
            |cells: &[table::Cell<'_>]| Some(Duration::from_secs(cells[0].number().unwrap_or(0)));
        let (_, ages) = table::read(&self.executor, query, &columns, age).await?;
        Ok(ages.into_iter().min().unwrap_or_default() >= self.config.collector_warm_up)
    }

    async fn jobs(&self) -> Result<Vec<JobGroup>, ReadError> {
        if self.config.jobs == "false" {
            return Ok(Vec::new());
        }
        let constraint = queue::constraint(&self.config.jobs);
        let named = self.config.schedds.iter().flat_map(|name| ["-name", name]);
        let query = self
            .command(Command::read("condor_q"))
            .args(named)
            .args(self.config.schedds.is_empty().then_some("-global"));
        let query = query.args(["-allusers", "-constraint", &constraint]);
        let mut shapes = BTreeSet::new();
        let (_, jobs) = table::read(&self.executor, query, &queue::columns(), |cells| {
            queue::parse(cells, &mut shapes)
        })
        .await?;
        Ok(JobGroup::in_order(jobs))
    }

    /// Runs `condor_drain` for each startd of the nodes for which `options` gives any.
    async fn for_startds(
        &self,
        nodes: &[Name],
        options: impl Fn(&Slot) -> Option<Vec<String>>,
    ) -> Vec<Outcome> {
        let slots = match self.slots().await {
            Ok((_, slots)) => slots,
            Err(error) => return vec![Outcome::Unknown(error.to_string()); nodes.len()],
        };
        let places: BTreeMap<&str, usize> = nodes.iter().map(Name::as_str).zip(0..).collect();
        let (mut seen, mut commands) = (BTreeSet::new(), Vec::new());
        for slot in slots.iter().filter(|slot| !slot.name.starts_with('-')) {
            if let Some(&place) =
                places.get(slot.node_name()).filter(|_| seen.insert(slot.startd()))
            {
                let command = |options| {
                    self.command(Command::change("condor_drain"))
                        .args(options)
                        .args([slot.name.as_str()])
                };
                commands.extend(options(slot).map(|options| (place, command(options))));
            }
        }
        let mut outcomes = vec![Outcome::Done(()); nodes.len()];
        let runs = iter(commands)
            .map(|(place, command)| async move { (place, self.executor.run(&command).await) });
        for (place, result) in runs.buffer_unordered(DRAINS_AT_ONCE).collect::<Vec<_>>().await {
            match result {
                Ok(output) if output.code == 0 || output.stderr.contains("already in progress") => {
                }
                Ok(output) => outcomes[place] = Outcome::Unknown(output.complaint("condor_drain")),
                Err(error) => outcomes[place] = Outcome::Unknown(error.to_string()),
            }
        }
        outcomes
    }
}

#[async_trait]
impl BatchSystem for Pool {
    async fn cluster(&self) -> Result<Name, ReadError> {
        if let Some(name) = self.config.cluster.as_ref().or(self.cluster.get()) {
            return Ok(name.clone());
        }
        let collectors = match &self.config.pool {
            Some(pool) => pool.clone(),
            None => {
                let output = self
                    .executor
                    .run(&Command::read("condor_config_val").args(["COLLECTOR_HOST"]))
                    .await?;
                String::from_utf8_lossy(&output.successful("condor_config_val")?.stdout)
                    .into_owned()
            }
        };
        let host =
            collectors.trim().split([',', ' ', ':', '?']).next().filter(|host| is_plain_name(host));
        let host = host.ok_or_else(|| {
            ReadError::Unreadable("the collector has no plain name; set `cluster`".to_owned())
        })?;
        Ok(self.cluster.get_or_init(|| host.into()).clone())
    }

    async fn read(&self, _: Scope) -> Result<Snapshot, ReadError> {
        // Its age is asked for last, so that a restart in between shows.
        let ((began, slots), jobs, is_warm) =
            (self.slots().await?, self.jobs().await?, self.is_warm().await?);
        let nodes = slots::nodes(&slots, &self.signature, self.margin);
        Ok(Snapshot {
            began,
            unfiltered: is_warm,
            keeps_no_records: true,
            nodes,
            jobs,
            ..Snapshot::default()
        })
    }

    /// Each startd decides who may drain it, so this can only look for the program.
    async fn check_rights(&self) -> Result<(), ReadError> {
        Ok(self.executor.run(&Command::read("condor_drain").args(["-help"])).await.map(drop)?)
    }

    async fn integrate(&self, nodes: &[NodeSpec]) -> Vec<Outcome> {
        vec![Outcome::Done(()); nodes.len()]
    }

    async fn drain(&self, nodes: &[Name], why: &str) -> Vec<Outcome> {
        // The startd itself checks this, so a job that began after our last read is safe too.
        let is_safe = format!(
            "State =!= \"Claimed\" || Activity =?= \"Idle\" || {GRACE_LEFT} > {}",
            self.margin.as_secs()
        );
        let reason = format!("{} {why}", self.signature);
        let options = ["-graceful", "-start", "false", "-check", &is_safe, "-reason", &reason]
            .map(str::to_owned);
        self.for_startds(nodes, |slot| slot.drain.is_none().then(|| options.to_vec())).await
    }

    async fn undrain(&self, nodes: &[Name]) -> Vec<Outcome> {
        let taken_back = Mutex::new(Vec::new());
        let cancel = |slot: &Slot| {
            let drain =
                slot.drain.as_ref().filter(|drain| drain.reason.starts_with(&self.signature))?;
            taken_back.lock().ok()?.push((
                Name::new(slot.node_name()),
                Name::new(slot.startd()),
                drain.request.clone(),
            ));
            Some(["-cancel", "-request-id", &drain.request].map(str::to_owned).to_vec())
        };
        let outcomes = self.for_startds(nodes, cancel).await;
        let done: BTreeSet<&Name> = nodes
            .iter()
            .zip(&outcomes)
            .filter(|(_, it)| it.problem().is_none())
            .map(|(node, _)| node)
            .collect();
        let taken_back = taken_back.into_inner().unwrap_or_default().into_iter();
        self.cancelled().extend(
            taken_back
                .filter(|(node, ..)| done.contains(node))
                .map(|(_, startd, request)| (startd, request)),
        );
        outcomes
    }

    async fn remove(&self, nodes: &[Removal]) -> Vec<Outcome> {
        vec![Outcome::Done(()); nodes.len()]
    }
}
