//! Slurm as a [`BatchSystem`]. It takes the manager's calls, and hands each to `client`, `change` or
//! `setup`. It owns what must be remembered from one call to the next.

mod missed_runs;
mod rejections;
mod rules;
mod slow;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dronekeeper_api::{
    BatchSystem, Finding, GateEdit, JobComment, Lease, Name, NodeEnd, NodeSpec, Offers, Outcome,
    ReadError, RefusalKind, Removal, Requirements, Scope, Signal, Snapshot, Time, Upkeep,
};
use parking_lot::Mutex;

use self::missed_runs::MissedRuns;
use self::rejections::Rejections;
use self::rules::RulesReader;
use crate::change::comments::WipedReasons;
use crate::change::reservations::OwnReservations;
use crate::change::set_aside::SetAside;
use crate::change::{self, Owner, placeholders, power, removal, requeue};
use crate::client::Client;
use crate::parse::nodes::{self, Ratio};
use crate::parse::settings::Settings;
use crate::parse::snapshot::{correct_by_queue, ignore_reservation};
use crate::setup;

/// What the operator has chosen.
pub(crate) struct Options {
    /// The options of `sinfo` that hide nodes.
    pub(crate) filters: Vec<String>,
    /// The options of `sinfo` that hide no node.
    pub(crate) sinfo_options: Vec<String>,
    pub(crate) ratios: Vec<Ratio>,
    pub(crate) keeps_lease: bool,
    /// The time between two of the manager's reads.
    pub(crate) interval: Duration,
}

/// A Slurm cluster.
pub(crate) struct Slurm {
    client: Arc<Client>,
    signalled: requeue::Signalled,
    owner: Owner,
    options: Options,
    missed_runs: MissedRuns,
    rejections: Rejections,
    rules: RulesReader,
    set_aside: SetAside,
    wiped_reasons: WipedReasons,
    /// The declared nodes that our `limit` reservations hold, as of the last `tidy`.
    limited: Mutex<BTreeSet<Name>>,
}

impl Slurm {
    pub(crate) fn new(client: Client, manager: &Name, options: Options) -> Self {
        let (missed_runs, rejections, set_aside, limited) = Default::default();
        let (client, owner) = (Arc::new(client), Owner::new(manager));
        let rules = RulesReader::new(client.clone(), &owner, options.interval);
        Self {
            client,
            signalled: Default::default(),
            owner,
            options,
            missed_runs,
            rejections,
            rules,
            set_aside,
            wiped_reasons: WipedReasons::default(),
            limited,
        }
    }

    fn reservations(&self) -> OwnReservations<'_> {
        OwnReservations::new(&self.client, &self.owner)
    }

    async fn read_nodes(&self, filters: &[String]) -> Result<Snapshot, ReadError> {
        let Options { sinfo_options, ratios, .. } = &self.options;
        self.client.nodes(sinfo_options, filters, &self.owner.signature, ratios).await
    }

    /// Reads the queue, corrects the snapshot's nodes by it, and adds the pending jobs and the
    /// rules that they are under.
    async fn add_jobs(
        &self,
        snapshot: &mut Snapshot,
        settings: &Settings,
    ) -> Result<(), ReadError> {
        let (began, mut queue) = self.client.queue(settings, snapshot.began).await?;
        correct_by_queue(snapshot, &mut queue, began);
        snapshot.rules.scheduler_pass = settings.scheduler_pass;
        if queue.has_waiting_jobs() {
            self.rules.apply(snapshot, &mut queue, settings).await?;
        }
        snapshot.jobs = queue.into_groups();
        self.wiped_reasons.restore(&mut snapshot.jobs, began);
        self.missed_runs.add_to(snapshot, &self.client, settings).await;
        Ok(())
    }

    /// With filters, `Scope::Everything` takes a second read, which shows the nodes that they hide.
    async fn read_nodes_in(&self, scope: Scope) -> Result<Snapshot, ReadError> {
        let configured = self.read_nodes(&self.options.filters).await?;
        if configured.unfiltered || scope == Scope::Configured {
            return Ok(configured);
        }
        let mut everything = self.read_nodes(&[]).await?;
        for node in &mut everything.nodes {
            node.filtered_out = nodes::position(&configured.nodes, &node.name).is_none();
        }
        Ok(everything)
    }
}

#[async_trait]
impl BatchSystem for Slurm {
    async fn cluster(&self) -> Result<Name, ReadError> {
        Ok(self.client.settings().await?.cluster)
    }

    async fn read(&self, scope: Scope) -> Result<Snapshot, ReadError> {
        let settings = self.client.settings().await?;
        if scope == Scope::Everything {
            self.rejections.log_new(&self.client).await;
        }
        // The nodes are read before the queue. A job that held a node at the first read is then
        // still in the queue at the second, or has ended. And a job that starts between the reads is
        // missed as demand. In the other order it would count twice: as pending, and on its node.
        // So a queue from the cache serves only if it is no older than the nodes.
        let mut snapshot = self.read_nodes_in(scope).await?;
        snapshot.hides_sleepers = settings.hides_sleepers;
        // Without the commands there is only slurmrestd, which makes reservations from 25.05 on.
        snapshot.cannot_reserve = settings.is_assumed && settings.release < (25, 5);
        snapshot.warnings.extend(settings.hidden_jobs.warning());
        let limited = self.limited.lock().clone();
        let nodes = snapshot.nodes.iter_mut().filter(|node| limited.contains(&node.name));
        nodes.for_each(ignore_reservation);
        snapshot.partial = self.add_jobs(&mut snapshot, &settings).await.err();
        self.set_aside.note(&snapshot);
        Ok(snapshot)
    }

    async fn check_rights(&self) -> Result<(), ReadError> {
        change::nodes::check_rights(&self.client).await
    }

    async fn integrate(&self, nodes: &[NodeSpec]) -> Vec<Outcome> {
        let outcomes = change::nodes::integrate(&self.client, nodes).await;
        self.set_aside.take_up(&self.client).await;
        if let Ok(settings) = self.client.settings().await {
            power::name_instances(&self.client, &settings, nodes).await;
        }
        outcomes.unwrap_or_else(|error| all_unknown(nodes.len(), &error))
    }

    async fn drain(&self, nodes: &[Name], why: &str) -> Vec<Outcome> {
        change::nodes::set_state(&self.client, nodes, "DRAIN", Some(&self.owner.reason(why))).await
    }

    async fn undrain(&self, nodes: &[Name]) -> Vec<Outcome> {
        // Not RESUME, which would also bring back a node that an administrator has set down.
        change::nodes::set_state(&self.client, nodes, "UNDRAIN", None).await
    }

    async fn remove(&self, nodes: &[Removal]) -> Vec<Outcome> {
        let outcomes = removal::remove(&self.client, &self.owner, nodes).await;
        outcomes.unwrap_or_else(|error| all_unknown(nodes.len(), &error))
    }

    async fn reserve(&self, ends: &[NodeEnd]) -> Vec<Outcome> {
        let outcomes = self.reservations().reserve(ends).await;
        outcomes.unwrap_or_else(|error| all_unknown(ends.len(), &error))
    }

    async fn signal(&self, ends: &[NodeEnd], signal: Signal) -> Vec<Outcome> {
        let unsent = |error: ReadError| Outcome::refused(RefusalKind::Invalid, &error.to_string());
        vec![
            requeue::signal(&self.client, &self.signalled, ends, signal)
                .await
                .unwrap_or_else(unsent);
            ends.len()
        ]
    }

    async fn requeue(&self, ends: &[NodeEnd]) -> Vec<Outcome> {
        match requeue::requeue(&self.client, ends).await {
            Ok(outcome) => vec![outcome; ends.len()],
            Err(error) => all_unknown(ends.len(), &error),
        }
    }

    async fn requeue_killed(&self, nodes: &[Removal]) -> Vec<Outcome> {
        match requeue::requeue_killed_jobs(&self.client, nodes).await {
            Ok(outcome) => vec![outcome; nodes.len()],
            Err(error) => all_unknown(nodes.len(), &error),
        }
    }

    async fn edit_gate(&self, edits: &[GateEdit]) -> Vec<Outcome> {
        let edit = async {
            let partition = self.client.settings().await?.burst_partition.unwrap_or_default();
            change::gate::edit(&self.client, &partition, edits).await
        };
        edit.await.unwrap_or_else(|error| all_unknown(edits.len(), &error))
    }

    async fn comment(&self, comments: &[JobComment]) -> Outcome {
        let outcome =
            change::comments::write(&self.client, &self.owner, &self.wiped_reasons, comments).await;
        outcome.unwrap_or_else(|error| Outcome::Unknown(error.to_string()))
    }

    fn recall_runs_since(&self, time: Time) {
        self.missed_runs.recall_since(time);
    }

    async fn tidy(&self, upkeep: &Upkeep) -> Outcome {
        *self.limited.lock() =
            upkeep.limits.iter().flat_map(|limit| &limit.nodes).cloned().collect();
        let outcome = change::upkeep::tidy(&self.client, &self.owner, upkeep).await;
        outcome.unwrap_or_else(|error| Outcome::Unknown(error.to_string()))
    }

    async fn leases(&self) -> Result<Option<Vec<Lease>>, ReadError> {
        if !self.options.keeps_lease {
            return Ok(None);
        }
        self.reservations().leases().await.map(Some)
    }

    async fn renew_lease(&self, holder: &Name, term: Duration) -> Outcome {
        self.reservations().renew_lease(holder, term).await
    }

    async fn end_lease(&self, holder: &Name) -> Outcome {
        self.reservations().end_lease(holder).await
    }

    async fn bench(&self, nodes: &[Removal], why: &str) -> Vec<Outcome> {
        match power::power_down(&self.client, nodes, &self.owner.reason(why)).await {
            Ok(outcome) => vec![outcome; nodes.len()],
            Err(error) => all_unknown(nodes.len(), &error),
        }
    }

    async fn restore(&self, nodes: &[Name]) -> Vec<Outcome> {
        power::restore(&self.client, nodes).await
    }

    fn expect_news(&self) {
        self.client.forget_reads();
    }

    async fn hook_user(&self) -> Result<Option<u32>, ReadError> {
        if let Some(user) = self.client.settings().await?.slurm_user {
            return Ok(Some(user));
        }
        // Only `scontrol` names SlurmUser. If `scontrol` is installed, it may do so at a later try.
        match self.client.lacks_scontrol().await {
            true => Ok(None),
            false => Err(ReadError::Unavailable("scontrol has not named SlurmUser".to_owned())),
        }
    }

    async fn inspect(&self, requirements: &Requirements) -> Vec<Finding> {
        let mut findings = Vec::new();
        if let Some(description) = self.client.describe_rest().await {
            findings.push(Finding::of("slurmrestd", description));
        }
        let inspection = async {
            let settings = self.client.settings().await?;
            let nodes = self.read_nodes(&[]).await?.nodes;
            setup::inspect(&self.client, &settings, &nodes, requirements).await
        };
        match inspection.await {
            Ok(found) => findings.extend(found),
            Err(error) => {
                findings.push(Finding::warning("slurm.conf", format!("not checked: {error}")))
            }
        }
        findings
    }

    async fn offer(&self, offers: &Offers) -> Outcome {
        let outcome = placeholders::set(&self.client, &self.owner, &self.set_aside, offers).await;
        self.rules.forget_placeholders();
        outcome.unwrap_or_else(|error| Outcome::Unknown(error.to_string()))
    }
}

fn all_unknown(count: usize, error: &ReadError) -> Vec<Outcome> {
    vec![Outcome::Unknown(error.to_string()); count]
}
