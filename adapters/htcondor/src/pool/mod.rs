//! An HTCondor pool as the batch system. Startds join and leave by themselves, so there are no node
//! records to create or remove.
//!
//! `Pool` implements `BatchSystem`. A read takes the slots from one collector and the jobs from
//! each schedd, and returns both as one snapshot. While jobs wait, it adds which slots they match
//! and what the negotiator's settings allow. The only changes are drains, their cancellation, the
//! lease, and the attribute by which jobs are admitted. Between reads, `Pool` remembers the drains
//! that the collector does not show yet, each schedd's last answer, the matches, and those settings.

mod collectors;
mod config;
mod drains;
mod ends;
mod gate;
mod history;
mod lease;
mod matching;
mod negotiator;
mod queue;
mod running;
mod runs;
mod schedds;
mod slots;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use dronekeeper_api::{
    BatchSystem, Command, DroneId, Executor, Finding, GateEdit, JobGroup, JobRun, Lease, Name,
    Node, NodeEnd, NodeSpec, NodeStatus, Outcome, ReadError, Removal, Requirements, Rules, Scope,
    Snapshot, Time, duration, is_plain_name,
};
use dronekeeper_executor::Cached;
use parking_lot::Mutex;

use self::collectors::Collector;
pub use self::config::PoolConfig;
use self::drains::Unseen;
use self::gate::Whereabouts;
use self::history::History;
use self::matching::Matcher;
use self::negotiator::Negotiator;
use self::running::OurPool;
use self::schedds::{Queues, Schedds};
use self::slots::Slot;
use crate::table;

struct Pool {
    executor: Arc<Cached>,
    config: PoolConfig,
    manager: Name,
    burst_partition: Option<Name>,
    /// How the reason of every drain of ours begins.
    signature: String,
    /// The least time that a job must have left before a drain would evict it. With less, the drain
    /// is refused or taken back.
    margin: Duration,
    unseen: Mutex<Unseen>,
    cluster: OnceLock<Name>,
    /// The place, in the list of collectors, of the one that answered last.
    last_collector: AtomicUsize,
    schedds: tokio::sync::Mutex<Schedds>,
    history: tokio::sync::Mutex<History>,
    whereabouts: Mutex<Whereabouts>,
    ours: Mutex<OurPool>,
    matcher: tokio::sync::Mutex<Matcher>,
    negotiator: tokio::sync::Mutex<Negotiator>,
}

impl Pool {
    async fn slots(&self, collector: Collector) -> Result<(Time, Vec<Slot>), ReadError> {
        let (query, columns) = (collector.status(), slots::columns(self.config.ratios.values()));
        let (began, mut slots) = table::read(&*self.executor, query, &columns, Slot::parse).await?;
        self.catch_up(&mut slots);
        Ok((began, slots))
    }

    async fn nodes(&self, collector: Collector) -> Result<(Time, Vec<Node>, Vec<Slot>), ReadError> {
        let (began, slots) = self.slots(collector).await?;
        Ok((began, slots::nodes(&slots, &self.signature, self.margin), slots))
    }

    async fn queues(
        &self,
        collector: &Collector,
        scope: Scope,
        (began, nodes): (Time, &[Node]),
    ) -> Queues {
        let mut schedds = self.schedds.lock().await;
        // Without demand to read, the schedds matter only when a machine could be ended: because
        // its node is missing, which the scope says, or because it seems to have no job left.
        let seems_done = |node: &Node| {
            node.status == NodeStatus::Drained
                || node.completing.as_ref().is_some_and(|it| it.is_all_it_has)
        };
        if !self.config.reads_demand()
            && scope == Scope::Configured
            && !nodes.iter().any(seems_done)
        {
            *schedds = Schedds::default();
            return Queues::default();
        }
        let queues = schedds
            .read(&self.executor, collector, (&self.config, self.burst_partition.as_ref()), began)
            .await;
        queues.unwrap_or_else(|error| Queues {
            partial: Some(error),
            is_in_doubt: true,
            ..Queues::default()
        })
    }

    /// Marks the nodes that the waiting jobs do not match, and returns the rules that bind those
    /// jobs. Neither protects a job, and the planner copes without them, so a failure only warns.
    async fn refine_demand(
        &self,
        collector: &Collector,
        nodes: &[Node],
        slots: &[Slot],
        queues: &mut Queues,
    ) -> Rules {
        // Nothing is launched on a partial read, and it has already taken long.
        if queues.partial.is_some() {
            return Rules::default();
        }
        let mut matcher = self.matcher.lock().await;
        let failure = matcher.mark(&*self.executor, collector, slots, &mut queues.waiting).await;
        queues.warnings.extend(failure.map(|error| {
            format!("jobs may count on slots that they do not match, as that is unknown: {error}")
        }));
        self.negotiator.lock().await.rules(&self.executor, collector, nodes, queues).await
    }

    /// The jobs that run on `nodes`, and those that have left them since the last read.
    async fn runs(
        &self,
        collector: &Collector,
        nodes: &[Node],
        queues: &mut Queues,
    ) -> Vec<JobRun> {
        let (mut runs, mut history) = (std::mem::take(&mut queues.runs), self.history.lock().await);
        // The manager takes no runs from a partial read, so the history has to wait for a whole one.
        match nodes.iter().any(|node| DroneId::parse(&node.name).is_some()) {
            _ if queues.partial.is_some() => {}
            true => runs.extend(
                history.read(&*self.executor, collector, &queues.answered, Time::now()).await,
            ),
            false => history.skip_to(Time::now()),
        }
        runs::onto_nodes(runs, nodes)
    }

    /// The whole pool as one collector knows it.
    async fn snapshot(&self, collector: Collector, scope: Scope) -> Result<Snapshot, ReadError> {
        let (mut began, mut nodes, mut slots) = self.nodes(collector.clone()).await?;
        let mut queues = self.queues(&collector, scope, (began, &nodes)).await;
        if queues.is_in_doubt {
            // Read the nodes again. The wait for a silent schedd may have left them out of date,
            // and they are what tells us that a drain is about to evict a job.
            (began, nodes, slots) = self.nodes(collector.clone()).await?;
        }
        let rules = self.refine_demand(&collector, &nodes, &slots, &mut queues).await;
        let runs = self.runs(&collector, &nodes, &mut queues).await;
        if self.burst_partition.is_some() {
            *self.whereabouts.lock() = Whereabouts::of(&collector, &queues.waiting);
        }
        // Ask for the collector's age last. If it has restarted during this read, it then shows as
        // young, and a node's absence is not believed.
        let report = collector.report(&*self.executor).await?;
        let configured = self.collector_list().await.unwrap_or_default();

        let mut ours = self.ours.lock();
        ours.add_addresses(collectors::addresses(&configured).chain(report.addresses));
        let unlisted_busy = ours.protect(&mut nodes, &queues.running);
        let has_heard_all =
            !queues.is_in_doubt && (self.config.reads_demand() || scope == Scope::Everything);
        let waiting = queues.waiting.into_values().flatten().map(|job| job.group);
        Ok(Snapshot {
            began,
            unfiltered: has_heard_all && report.age >= self.config.collector_warm_up,
            keeps_no_records: true,
            cannot_reserve: true,
            runs,
            nodes,
            unlisted_busy,
            jobs: JobGroup::in_order(waiting.collect()),
            rules: Box::new(rules),
            partial: queues.partial,
            warnings: queues.warnings,
            ..Snapshot::default()
        })
    }
}

#[async_trait]
impl BatchSystem for Pool {
    async fn cluster(&self) -> Result<Name, ReadError> {
        if let Some(name) = self.config.cluster.as_ref().or(self.cluster.get()) {
            return Ok(name.clone());
        }
        let collectors = self.collector_list().await?;
        let host =
            collectors.trim().split([',', ' ', ':', '?']).next().filter(|host| is_plain_name(host));
        let host = host.ok_or_else(|| {
            ReadError::Unreadable("the collector has no plain name; set `cluster`".to_owned())
        })?;
        Ok(self.cluster.get_or_init(|| host.into()).clone())
    }

    async fn read(&self, scope: Scope) -> Result<Snapshot, ReadError> {
        Ok(self.ask_a_collector(|collector| self.snapshot(collector, scope)).await?.1)
    }

    /// Only checks that `condor_drain` can be run. Each startd decides for itself who may drain it,
    /// so the right cannot be tested beforehand.
    async fn check_rights(&self) -> Result<(), ReadError> {
        Ok(self.executor.run(&Command::read("condor_drain").args(["-help"])).await.map(drop)?)
    }

    async fn integrate(&self, nodes: &[NodeSpec]) -> Vec<Outcome> {
        vec![Outcome::Done(()); nodes.len()]
    }

    async fn drain(&self, nodes: &[Name], why: &str) -> Vec<Outcome> {
        self.begin_drains(nodes, why).await
    }

    async fn undrain(&self, nodes: &[Name]) -> Vec<Outcome> {
        self.cancel_drains(nodes).await
    }

    async fn remove(&self, nodes: &[Removal]) -> Vec<Outcome> {
        vec![Outcome::Done(()); nodes.len()]
    }

    async fn reserve(&self, ends: &[NodeEnd]) -> Vec<Outcome> {
        self.confirm_ends(ends).await
    }

    async fn edit_gate(&self, edits: &[GateEdit]) -> Vec<Outcome> {
        self.edit_jobs(edits).await
    }

    /// This comes before the first read, or else after a read has been abandoned.
    fn recall_runs_since(&self, time: Time) {
        self.history.try_lock().into_iter().for_each(|mut history| history.recall_since(time));
    }

    async fn leases(&self) -> Result<Option<Vec<Lease>>, ReadError> {
        if !self.config.lease {
            return Ok(None);
        }
        self.read_leases().await.map(Some)
    }

    async fn renew_lease(&self, holder: &Name, term: Duration) -> Outcome {
        self.write_lease(holder, term).await
    }

    async fn end_lease(&self, holder: &Name) -> Outcome {
        self.delete_lease(holder).await
    }

    async fn inspect(&self, requirements: &Requirements) -> Vec<Finding> {
        let mut findings = self.inspect_ends(requirements).await;
        findings.extend(self.inspect_gate().await);
        findings
    }
}

/// For a step that a read can do without.
async fn in_time<T>(
    patience: Duration,
    step: impl Future<Output = Result<T, ReadError>>,
) -> Result<T, ReadError> {
    tokio::time::timeout(patience, step).await.unwrap_or_else(|_| {
        Err(ReadError::Unavailable(format!("it takes over {}", duration::display(patience))))
    })
}
