//! `batch_system.type: fake`: every machine that runs is a node, and none has a job.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use dronekeeper_api::{
    BatchSystem, Drainer, DroneId, JobGroup, JobShape, Name, Need, Node, NodeSpec, NodeStatus,
    Outcome, ReadError, Removal, Scope, Snapshot, Time, long_list,
};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::signal::{Signal, Source};

/// What all its nodes show.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FakeBatchConfig {
    allocation: Signal,
    utilisation: Signal,
    #[serde(default = "available")]
    status: NodeStatus,
}

fn available() -> NodeStatus {
    NodeStatus::Available
}

impl FakeBatchConfig {
    /// Makes the adapter.
    pub fn build(&self) -> Arc<dyn BatchSystem> {
        let (allocation, utilisation) = (self.allocation.start(), self.utilisation.start());
        Arc::new(FakeBatch {
            allocation,
            utilisation,
            status: self.status,
            nodes: Mutex::default(),
        })
    }
}

struct FakeBatch {
    allocation: Source,
    utilisation: Source,
    status: NodeStatus,
    nodes: Mutex<Nodes>,
}

#[derive(Default)]
struct Nodes {
    by_site: BTreeMap<Name, Vec<Name>>,
    drained: BTreeSet<Name>,
}

impl FakeBatch {
    fn node(&self, name: &Name, is_drained: bool) -> Node {
        let (status, drainer) = match self.status {
            _ if is_drained => (NodeStatus::Drained, Some(Drainer::Us)),
            status @ (NodeStatus::Draining | NodeStatus::Drained) => (status, Some(Drainer::Other)),
            status => (status, None),
        };
        let (allocation, utilisation) =
            (Some(self.allocation.value()), Some(self.utilisation.value()));
        Node { name: name.clone(), status, drainer, allocation, utilisation, ..Node::default() }
    }
}

/// The one waiting job that is shown while there is no node, so that the first drone is launched.
fn any_job(now: Time) -> JobGroup {
    let shape = Arc::new(JobShape::of_tasks(1, Need { cores: 1, ..Need::default() }));
    let first_id = now.as_millis().to_string();
    JobGroup::single(&first_id, shape, now)
}

#[async_trait]
impl BatchSystem for FakeBatch {
    async fn cluster(&self) -> Result<Name, ReadError> {
        Ok("fake".into())
    }

    async fn read(&self, _: Scope) -> Result<Snapshot, ReadError> {
        let (began, known) = (Time::now(), self.nodes.lock());
        let names = known.by_site.values().flatten();
        let mut nodes = long_list(known.by_site.values().map(Vec::len).sum());
        nodes.extend(names.map(|name| self.node(name, known.drained.contains(name))));
        let jobs = nodes.is_empty().then(|| any_job(began)).into_iter().collect();
        Ok(Snapshot {
            began,
            unfiltered: true,
            keeps_no_records: true,
            cannot_reserve: true,
            nodes,
            jobs,
            ..Snapshot::default()
        })
    }

    fn notice(&self, site: &Name, running: &mut dyn Iterator<Item = &DroneId>) {
        let mut nodes = self.nodes.lock();
        let names = nodes.by_site.entry(site.clone()).or_default();
        names.clear();
        names.extend(running.map(|drone| drone.as_name().clone()));
        if !nodes.drained.is_empty() {
            let all: BTreeSet<Name> = nodes.by_site.values().flatten().cloned().collect();
            nodes.drained.retain(|name| all.contains(name));
        }
    }

    async fn check_rights(&self) -> Result<(), ReadError> {
        Ok(())
    }

    async fn integrate(&self, nodes: &[NodeSpec]) -> Vec<Outcome> {
        vec![Outcome::Done(()); nodes.len()]
    }

    async fn drain(&self, nodes: &[Name], _: &str) -> Vec<Outcome> {
        self.nodes.lock().drained.extend(nodes.iter().cloned());
        vec![Outcome::Done(()); nodes.len()]
    }

    async fn undrain(&self, nodes: &[Name]) -> Vec<Outcome> {
        let mut known = self.nodes.lock();
        nodes.iter().for_each(|name| drop(known.drained.take(name)));
        vec![Outcome::Done(()); nodes.len()]
    }

    async fn remove(&self, nodes: &[Removal]) -> Vec<Outcome> {
        vec![Outcome::Done(()); nodes.len()]
    }
}
