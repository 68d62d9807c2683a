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
mod request;
mod rest;
mod rows;
mod settings;
pub mod setup;
mod state;
mod table;

use async_trait::async_trait;
use dronekeeper_api::{
    BatchSystem, Command, ExecError, Finding, Name, NodeSpec, Offer, Outcome, ReadError, Removal,
    Requirements, Scope, Snapshot, Time,
};

use crate::client::Client;
use crate::config::Ratio;
pub use crate::config::SlurmConfig;
pub use crate::pilots::PilotConfig;
use crate::queue::Queue;
use crate::rejections::Rejections;
use crate::rows::Rows;
use crate::settings::{Settings, SettingsCache};

/// A Slurm cluster.
struct Slurm {
    client: Client,
    /// The operator's options that hide nodes, and those that do not.
    filters: Vec<String>,
    options: Vec<String>,
    ratios: Vec<Ratio>,
    manager: Name,
    /// How the reason of every drain of ours begins.
    signature: String,
    settings: SettingsCache,
    rejections: Rejections,
}

impl Slurm {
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
            let (mut queue, now) = (Queue::default(), Time::now());
            let mut rows = Rows::new(|row| queue.add(row, now, settings));
            let began =
                self.client.stream(queue::command(settings), &mut |piece| rows.feed(piece)).await?;
            rows.finish()?;
            Ok((began, queue))
        };
        self.client
            .either(self.client.rest.as_ref().map(|rest| rest.queue(settings)), by_squeue)
            .await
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
        let (began, mut queue) = self.read_queue(&settings).await?;
        let (has_demand, is_later) = (queue.has_runnable_jobs(), began >= snapshot.began);
        snapshot.began = snapshot.began.min(began);
        snapshot.hides_sleepers = settings.hides_sleepers;

        for node in &mut snapshot.nodes {
            if queue.occupied.remove(&node.name) {
                nodes::mark_busy(node);
            } else if has_demand && is_later && !settings.hides_jobs {
                nodes::free_room(node);
            }
        }
        snapshot.unlisted_busy.extend(queue.occupied.drain());
        if has_demand {
            queue.keep_to(&partitions::read(&self.client).await?);
        }
        snapshot.jobs = queue.into_groups();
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
        let outcomes =
            changes::remove(&self.client, nodes, &self.reason("its machine is gone")).await;
        outcomes.unwrap_or_else(|error| all_unknown(nodes.len(), &error))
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
