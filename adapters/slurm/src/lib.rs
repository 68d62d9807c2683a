//! Slurm as the batch system, through `sinfo`, `squeue` and `scontrol`; and as a site for pilots.

mod casualties;
mod changes;
mod client;
mod config;
mod constraint;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gres;
mod hostlist;
mod nodes;
mod partitions;
mod pilots;
mod placeholders;
#[cfg(test)]
mod properties;
mod queue;
mod rejections;
mod request;
mod scontrol;
mod settings;
mod state;
mod table;

use async_trait::async_trait;
use dronekeeper_api::{
    BatchSystem, Name, NodeSpec, Offer, Outcome, ReadError, Removal, Scope, Snapshot,
};

use crate::client::Client;
use crate::config::Ratio;
pub use crate::config::SlurmConfig;
pub use crate::pilots::PilotConfig;
use crate::queue::Queue;
use crate::rejections::Rejections;
use crate::settings::SettingsCache;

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
        let output = self.client.read(nodes::command(&self.options, filters)).await?;
        let nodes = nodes::parse(&output.stdout, &self.signature, &self.ratios)?;
        let unfiltered = filters.is_empty();
        Ok(Snapshot { began: output.began, unfiltered, nodes, ..Snapshot::default() })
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
        let output = self.client.read(queue::command(&settings)).await?;
        let mut queue = Queue::parse(&output.stdout, output.began, &settings)?;
        snapshot.began = snapshot.began.min(output.began);

        for name in std::mem::take(&mut queue.occupied) {
            match nodes::position(&snapshot.nodes, &name) {
                Some(index) => nodes::mark_busy(&mut snapshot.nodes[index]),
                None => drop(snapshot.unlisted_busy.insert(name)),
            }
        }
        if queue.has_runnable_jobs() {
            let output = self.client.read(partitions::command()).await?;
            queue.keep_to(&partitions::parse(&output.stdout));
        }
        snapshot.jobs = queue.into_groups();
        Ok(snapshot)
    }

    async fn check_rights(&self) -> Result<(), ReadError> {
        changes::check_rights(&self.client).await
    }

    async fn integrate(&self, nodes: &[NodeSpec]) -> Vec<Outcome> {
        changes::integrate(&self.client, nodes).await
    }

    async fn drain(&self, nodes: &[Name], why: &str) -> Vec<Outcome> {
        let reason = format!("Reason={} {why}", self.signature);
        changes::set_state(&self.client, nodes, &["State=DRAIN", &reason]).await
    }

    async fn undrain(&self, nodes: &[Name]) -> Vec<Outcome> {
        // RESUME would also bring back a node that someone has set down.
        changes::set_state(&self.client, nodes, &["State=UNDRAIN"]).await
    }

    async fn remove(&self, nodes: &[Removal]) -> Vec<Outcome> {
        changes::remove(&self.client, nodes, &self.signature).await
    }

    async fn offer(&self, machine_types: &[Offer]) -> Outcome {
        placeholders::keep(&self.client, &self.manager, machine_types).await
    }
}
