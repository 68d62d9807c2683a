//! `type: simulated`, as a batch system and as a site: the [`World`] in real time.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Once};
use std::time::Duration;

use async_trait::async_trait;
use dronekeeper_api::{
    BatchSystem, Context, Drainer, GateEdit, Hardware, Invalid, Launch, Listing, Machine,
    MachineRef, MachineState, Mark, Memory, Name, Names, NoKeys, NodeEnd, NodeSpec, Outcome,
    ReadError, RefusalKind, Removal, Scope, Site, SiteConfig, SiteLimits, Snapshot, Time, Upkeep,
};
use parking_lot::{Mutex, MutexGuard};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{JobStream, World};

/// A job that a read has shown as ended is kept for so long after its end. A cluster that runs very
/// fast would otherwise fill the memory with them, and slow each read.
const KEPT_ONCE_SHOWN: Duration = Duration::from_secs(2);

/// The process's one world, advanced to the present. The cluster's adapter and the sites' adapters
/// all act on it, and so, like real systems, need not know of each other.
fn world() -> MutexGuard<'static, World> {
    static WORLD: LazyLock<Mutex<World>> =
        LazyLock::new(|| Mutex::new(World::new(Time::now(), std::iter::empty())));
    let mut world = WORLD.lock();
    world.advance(Time::now());
    world
}

/// The keys of `batch_system.type: simulated`, and the adapter itself.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SimulatedCluster {
    #[serde(default)]
    jobs: JobStream,
    own_nodes: Option<Nodes>,
    /// For power saving.
    cloud_nodes: Option<Nodes>,
}

/// Nodes that the cluster itself declares.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
struct Nodes {
    count: u16,
    cores: u32,
    memory: Memory,
    #[serde(default)]
    gpus: u32,
    /// The partitions that they are in. Without any, they run the jobs of all.
    #[serde(default)]
    partitions: Vec<Name>,
}

impl Nodes {
    fn named(&self, stem: &str) -> impl Iterator<Item = (Name, Hardware, Names)> {
        let &Self { count, cores, memory, gpus, .. } = self;
        let partitions = Names::from(self.partitions.as_slice());
        let hardware = Hardware { cores, memory, gpus, ..Hardware::default() };
        (1..=count).map(move |number| {
            (smol_str::format_smolstr!("{stem}{number}"), hardware.clone(), partitions.clone())
        })
    }
}

impl SimulatedCluster {
    /// Checks the values.
    pub fn resolve(&self) -> Result<(), Invalid> {
        let jobs = self.jobs;
        let is_bearable = f64::from(jobs.per_wave) <= 100_000.0 * jobs.period.as_secs_f64();
        Invalid::unless(is_bearable, "jobs", "asks for more than 100,000 jobs a second")
    }

    /// The cluster's own nodes, each with its partitions.
    pub fn own_nodes(&self) -> impl Iterator<Item = (Name, Hardware, Names)> {
        self.own_nodes.iter().flat_map(|nodes| nodes.named("own"))
    }

    /// Gives `world` the cluster's own nodes.
    pub fn furnish(&self, world: &mut World) {
        for (name, hardware, partitions) in self.own_nodes() {
            world.add_own_node(name, hardware, partitions);
        }
    }

    /// Gives `world` the cloud nodes, which its power saving powers up and down.
    pub fn declare_slots(&self, world: &mut World) {
        for (name, hardware, partitions) in
            self.cloud_nodes.iter().flat_map(|nodes| nodes.named("cloud"))
        {
            world.declare_slot(name, hardware, partitions);
        }
    }

    /// Starts the world, with this cluster and its jobs. Only the first call does so: a reload does
    /// not change a real cluster either.
    pub fn build(&self, burst_partition: Option<&Name>) -> Arc<dyn BatchSystem> {
        static STARTED: Once = Once::new();
        STARTED.call_once(|| {
            let mut world = world();
            *world = World::new(Time::now(), self.jobs.jobs(Time::now()));
            self.furnish(&mut world);
            self.declare_slots(&mut world);
            burst_partition.into_iter().for_each(|name| world.set_gate(name.clone()));
        });
        Arc::new(self.clone())
    }
}

fn set_drainer(nodes: &[Name], drainer: Option<Drainer>) -> Vec<Outcome> {
    let mut world = world();
    nodes.iter().for_each(|node| world.set_drainer(node, drainer));
    vec![Outcome::Done(()); nodes.len()]
}

#[async_trait]
impl BatchSystem for SimulatedCluster {
    async fn cluster(&self) -> Result<Name, ReadError> {
        Ok("simulated".into())
    }

    async fn read(&self, _: Scope) -> Result<Snapshot, ReadError> {
        let mut world = world();
        let snapshot = world.snapshot();
        world.forget_jobs_ended_before(snapshot.began - KEPT_ONCE_SHOWN);
        Ok(snapshot)
    }

    async fn check_rights(&self) -> Result<(), ReadError> {
        Ok(())
    }

    async fn integrate(&self, nodes: &[NodeSpec]) -> Vec<Outcome> {
        let message = "only simulated machines can join a simulated cluster";
        vec![Outcome::refused(RefusalKind::Invalid, message); nodes.len()]
    }

    async fn drain(&self, nodes: &[Name], _: &str) -> Vec<Outcome> {
        set_drainer(nodes, Some(Drainer::Us))
    }

    async fn undrain(&self, nodes: &[Name]) -> Vec<Outcome> {
        set_drainer(nodes, None)
    }

    async fn remove(&self, nodes: &[Removal]) -> Vec<Outcome> {
        let mut world = world();
        let remove = |node: &Removal| match world.remove_node(&node.name, node.requeue) {
            true => Outcome::Done(()),
            false => Outcome::refused(RefusalKind::Invalid, "the node is busy or reserved"),
        };
        nodes.iter().map(remove).collect()
    }

    async fn reserve(&self, ends: &[NodeEnd]) -> Vec<Outcome> {
        let mut world = world();
        let reserve = |end: &NodeEnd| match world.reserve(&end.name, end.at) {
            true => Outcome::Done(()),
            false => Outcome::refused(RefusalKind::Invalid, "there is no such node"),
        };
        ends.iter().map(reserve).collect()
    }

    async fn requeue(&self, ends: &[NodeEnd]) -> Vec<Outcome> {
        let mut world = world();
        ends.iter().for_each(|end| world.requeue(&end.name));
        vec![Outcome::Done(()); ends.len()]
    }

    async fn tidy(&self, upkeep: &Upkeep) -> Outcome {
        world().tidy(upkeep);
        Outcome::Done(())
    }

    async fn edit_gate(&self, edits: &[GateEdit]) -> Vec<Outcome> {
        world().edit_gate(edits);
        vec![Outcome::Done(()); edits.len()]
    }

    async fn bench(&self, nodes: &[Removal], _: &str) -> Vec<Outcome> {
        let mut world = world();
        nodes.iter().for_each(|node| world.bench(&node.name, node.requeue));
        vec![Outcome::Done(()); nodes.len()]
    }

    async fn restore(&self, nodes: &[Name]) -> Vec<Outcome> {
        let mut world = world();
        nodes.iter().for_each(|node| world.restore(node));
        vec![Outcome::Done(()); nodes.len()]
    }
}

/// The keys of a site of `type: simulated`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SimulatedSite {
    /// The most machines that it has. Beyond it, launches find no capacity.
    capacity: Option<usize>,
}

impl SiteConfig for SimulatedSite {
    type Machine = NoKeys;

    fn resolve(&mut self, _: &mut BTreeMap<Name, NoKeys>, _: &Context<'_>) -> Result<(), Invalid> {
        Ok(())
    }

    fn limits(&self) -> SiteLimits {
        SiteLimits { launch_batch: 1000, terminate_batch: 1000, concurrency: 1 }
    }

    fn build(
        &self,
        _: &BTreeMap<Name, NoKeys>,
        context: &Context<'_>,
    ) -> Result<Arc<dyn Site>, Invalid> {
        Ok(Arc::new(Yard { name: context.name.clone(), capacity: self.capacity }))
    }
}

struct Yard {
    name: Name,
    capacity: Option<usize>,
}

impl Yard {
    /// The site name under which the world keeps the machines that have this site and this mark.
    fn corner(&self, mark: &Mark) -> Name {
        smol_str::format_smolstr!("{}/{}/{}", self.name, mark.manager, mark.cluster)
    }
}

#[async_trait]
impl Site for Yard {
    async fn list(&self, mark: &Mark) -> Result<Listing, ReadError> {
        Ok(world().listing(&self.corner(mark)))
    }

    async fn launch(&self, mark: &Mark, launch: &Launch) -> Vec<Outcome<Machine>> {
        let mut world = world();
        let corner = self.corner(mark);
        let room =
            self.capacity.map(|all| all.saturating_sub(world.listing(&corner).machines.len()));
        let start = |(place, machine): (usize, MachineRef)| {
            if room.is_some_and(|room| place >= room) {
                return Outcome::refused(RefusalKind::NoCapacity, "the simulated site is full");
            }
            world.launch(&corner, machine.clone(), launch.boot_time);
            Outcome::Done(Machine::new(machine.drone, MachineState::Booting))
        };
        launch.machines().enumerate().map(start).collect()
    }

    async fn terminate(&self, _: &Mark, machines: &[MachineRef]) -> Vec<Outcome> {
        let mut world = world();
        machines.iter().for_each(|machine| world.terminate(&machine.drone));
        vec![Outcome::Done(()); machines.len()]
    }

    /// Recreates the machines that the registry knows. Real machines survive a restart of the
    /// manager, but the world does not.
    fn recall(&self, mark: &Mark, machines: &[MachineRef]) {
        let mut world = world();
        for machine in machines {
            world.launch(&self.corner(mark), machine.clone(), Duration::ZERO);
        }
    }
}
