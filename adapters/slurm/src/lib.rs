//! Slurm as the batch system, through its commands or slurmrestd; and as a site for pilots.

mod casualties;
mod changes;
mod client;
mod config;
mod constraint;
mod edit;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gres;
mod nodes;
mod partitions;
mod pilots;
mod placeholders;
mod power;
#[cfg(test)]
mod properties;
mod queue;
mod records;
mod rejections;
mod removal;
mod request;
mod reservations;
mod rest;
mod rows;
mod settings;
pub mod setup;
mod state;
mod table;
mod visibility;

use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;
use dronekeeper_api::{
    BatchSystem, Command, Completing, ExecError, Finding, Lease, Name, NodeEnd, NodeSpec, Offer,
    Outcome, ReadError, Removal, Requirements, Scope, Snapshot, Time, Upkeep,
};
use parking_lot::Mutex;

use crate::client::Client;
use crate::config::Ratio;
pub use crate::config::SlurmConfig;
pub use crate::pilots::PilotConfig;
use crate::queue::Queue;
use crate::rejections::Rejections;
use crate::reservations::Reservations;
use crate::rows::Rows;
use crate::settings::{Settings, SettingsCache};

/// A Slurm cluster.
struct Slurm {
    client: Client,
    /// The operator's options that hide nodes, and those that do not.
    filters: Vec<String>,
    options: Vec<String>,
    ratios: Vec<Ratio>,
    keeps_lease: bool,
    manager: Name,
    /// How the reason of every drain of ours begins.
    signature: String,
    settings: SettingsCache,
    rejections: Rejections,
    /// The declared nodes that bear our limit on their jobs.
    limited: Mutex<BTreeSet<Name>>,
}

impl Slurm {
    fn reservations(&self) -> Reservations<'_> {
        Reservations { client: &self.client, settings: &self.settings, manager: &self.manager }
    }

    async fn read_nodes(&self, filters: &[String]) -> Result<Snapshot, ReadError> {
        let by_rest =
            self.client.rest.as_ref().map(|rest| rest.nodes(&self.signature, &self.ratios));
        let by_sinfo = async {
            let output = self.client.read(nodes::command(&self.options, filters)).await?;
            let nodes = nodes::parse(&output.stdout, &self.signature, &self.ratios)?;
            let unfiltered = filters.is_empty();
            Ok(Snapshot { began: output.began, unfiltered, nodes, ..Snapshot::default() })
        };
        self.client.either(by_rest, by_sinfo).await
    }

    /// The jobs, and when their read began.
    async fn read_queue(&self, settings: &Settings) -> Result<(Time, Queue), ReadError> {
        let by_squeue = async {
            settings.hidden.check_commands()?;
            let (mut queue, now) = (Queue::default(), Time::now());
            let mut rows = Rows::new(|row| queue.add(row, now, settings));
            let began =
                self.client.stream(queue::command(settings), &mut |piece| rows.feed(piece)).await?;
            rows.finish()?;
            Ok((began, queue))
        };
        let rest = self.client.rest.as_ref().filter(|_| !settings.hidden.from_rest);
        self.client.either(rest.map(|rest| rest.queue(settings)), by_squeue).await
    }

    /// Reads the queue, and corrects the nodes by it.
    async fn add_jobs(
        &self,
        snapshot: &mut Snapshot,
        settings: &Settings,
    ) -> Result<(), ReadError> {
        let (began, mut queue) = self.read_queue(settings).await?;
        // From the cache, the queue can be older than the nodes. Then it proves no node empty.
        let (has_demand, is_later) = (queue.has_runnable_jobs(), began >= snapshot.began);
        snapshot.began = snapshot.began.min(began);

        for node in &mut snapshot.nodes {
            let is_occupied = queue.occupied.remove(&node.name);
            let ended = queue.completing.remove(&node.name);
            // What is allocated to no job in the queue could belong to one that it lacks.
            let is_explained = ended.is_some() || nodes::holds_nothing(node);
            if is_occupied || ended.is_some() {
                nodes::mark_busy(node);
            } else if is_later {
                nodes::mark_empty_if_stuck(node);
                if has_demand {
                    nodes::free_room(node);
                }
            }
            if ended.is_some() || node.completing.is_some() {
                let is_all_it_has = is_later && !is_occupied && is_explained;
                node.completing =
                    Some(Completing { job: ended.unwrap_or_default(), is_all_it_has }.into());
            }
        }
        snapshot.unlisted_busy.extend(queue.occupied.drain());
        snapshot.unlisted_busy.extend(queue.completing.drain().map(|(node, _)| node));
        snapshot.awaited_without_requeue = std::mem::take(&mut queue.awaited_without_requeue);
        if has_demand {
            queue.keep_to(&partitions::read(&self.client).await?);
        }
        snapshot.jobs = queue.into_groups();
        Ok(())
    }

    /// `why` as a reason of ours. `scontrol` would take quotation marks for its own.
    fn reason(&self, why: &str) -> String {
        let why = why.trim_start_matches(&self.signature).trim();
        format!("{} {}", self.signature, why.replace('"', "'"))
    }

    async fn read_nodes_in(&self, scope: Scope) -> Result<Snapshot, ReadError> {
        let configured = self.read_nodes(&self.filters).await?;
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
        Ok(self.settings.get(&self.client).await?.cluster)
    }

    async fn read(&self, scope: Scope) -> Result<Snapshot, ReadError> {
        let settings = self.settings.get(&self.client).await?;
        if scope == Scope::Everything {
            self.rejections.log_new(&self.client).await;
        }
        // Nodes first. A job that was on a node then is still in the queue now, or has ended;
        // and one that starts in between is missed as demand, rather than counted twice.
        let mut snapshot = self.read_nodes_in(scope).await?;
        snapshot.hides_sleepers = settings.hides_sleepers;
        snapshot.warnings.extend(settings.hidden.warning());
        let limited = self.limited.lock().clone();
        let nodes = snapshot.nodes.iter_mut().filter(|node| limited.contains(&node.name));
        nodes.for_each(nodes::ignore_reservation);
        snapshot.partial = self.add_jobs(&mut snapshot, &settings).await.err();
        Ok(snapshot)
    }

    async fn check_rights(&self) -> Result<(), ReadError> {
        changes::check_rights(&self.client).await
    }

    async fn integrate(&self, nodes: &[NodeSpec]) -> Vec<Outcome> {
        let outcomes = changes::integrate(&self.client, nodes).await;
        if let Ok(settings) = self.settings.get(&self.client).await {
            power::name_instances(&self.client, &settings, nodes).await;
        }
        outcomes.unwrap_or_else(|error| all_unknown(nodes.len(), &error))
    }

    async fn drain(&self, nodes: &[Name], why: &str) -> Vec<Outcome> {
        changes::set_state(&self.client, nodes, "DRAIN", Some(&self.reason(why))).await
    }

    async fn undrain(&self, nodes: &[Name]) -> Vec<Outcome> {
        // RESUME would also bring back a node that someone has set down.
        changes::set_state(&self.client, nodes, "UNDRAIN", None).await
    }

    async fn remove(&self, nodes: &[Removal]) -> Vec<Outcome> {
        self.remove_nodes(nodes).await.unwrap_or_else(|error| all_unknown(nodes.len(), &error))
    }

    async fn reserve(&self, ends: &[NodeEnd]) -> Vec<Outcome> {
        let outcomes = self.reservations().reserve(ends).await;
        outcomes.unwrap_or_else(|error| all_unknown(ends.len(), &error))
    }

    async fn tidy(&self, upkeep: &Upkeep) -> Outcome {
        *self.limited.lock() = upkeep.limits.iter().flat_map(|it| &it.nodes).cloned().collect();
        self.keep_in_order(upkeep).await.unwrap_or_else(|error| Outcome::Unknown(error.to_string()))
    }

    async fn leases(&self) -> Result<Option<Vec<Lease>>, ReadError> {
        if !self.keeps_lease {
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
        match power::bench(&self.client, nodes, &self.reason(why)).await {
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
        if let Some(user) = self.settings.get(&self.client).await?.slurm_user {
            return Ok(Some(user));
        }
        // Only `scontrol` can tell. If there is one, it will when it next answers.
        match self.client.run(Command::read("scontrol").args(["--version"])).await {
            Err(ExecError::NotStarted { .. }) => Ok(None),
            _ => Err(ReadError::Unavailable("scontrol has not named SlurmUser".to_owned())),
        }
    }

    async fn inspect(&self, requirements: &Requirements) -> Vec<Finding> {
        let mut findings = Vec::new();
        if let Some(rest) = &self.client.rest {
            findings.push(Finding::of("slurmrestd", rest.describe().await));
        }
        let inspection = async {
            let settings = self.settings.get(&self.client).await?;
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

    async fn offer(&self, machine_types: &[Offer]) -> Outcome {
        placeholders::keep(&self.client, &self.manager, machine_types).await
    }
}

fn all_unknown(count: usize, error: &ReadError) -> Vec<Outcome> {
    vec![Outcome::Unknown(error.to_string()); count]
}
