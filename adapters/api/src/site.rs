//! The places that machines come from.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{
    Catalogue, DroneId, Finding, Generic, Layout, Mark, Memory, Name, Names, Outcome, ReadError,
    RefusalKind, Time, is_plain_name,
};

/// Starts, lists and ends machines.
///
/// Each action returns one outcome for each drone, in the order given, within a bounded time. If
/// the action may have had an effect, the outcome must be [`Outcome::Unknown`], never a refusal:
/// the planner takes a refusal as proof that nothing happened.
#[async_trait]
pub trait Site: Send + Sync {
    /// Lists every machine that bears the mark. Returns an error rather than a part of the list, as
    /// the machines left out would seem gone.
    async fn list(&self, mark: &Mark) -> Result<Listing, ReadError>;

    /// Starts machines. The very call that makes a machine must set its mark, its drone's id and
    /// any slot. Otherwise a lost reply could leave a machine that no listing shows as ours.
    async fn launch(&self, mark: &Mark, launch: &Launch) -> Vec<Outcome<Machine>>;

    /// Ends machines. A machine that is already gone counts as done. To put a termination off,
    /// refuse it as [`RefusalKind::Throttled`].
    async fn terminate(&self, mark: &Mark, machines: &[MachineRef]) -> Vec<Outcome>;

    /// Whether a call of `terminate` may be dropped halfway. The manager does that when one of the
    /// call's nodes may get a job after all. A site returns false if a dropped call would leave
    /// behind a change that has to be undone.
    fn may_be_cut_off(&self) -> bool {
        true
    }

    /// Takes back machines that are [`MachineState::Queued`], and only if they still are. A machine
    /// that has started meanwhile is refused, and runs on undisturbed.
    async fn withdraw(&self, _mark: &Mark, machines: &[MachineRef]) -> Vec<Outcome> {
        vec![Outcome::refused(RefusalKind::Invalid, "this site has no queue"); machines.len()]
    }

    /// Looks, without changing anything, for whatever could stop a launch that a listing would not
    /// reveal.
    async fn check(&self, _mark: &Mark) -> Result<(), ReadError> {
        Ok(())
    }

    /// Looks, without changing anything, for whatever else an operator should know of before the first
    /// launch.
    async fn inspect(&self) -> Vec<Finding> {
        Vec::new()
    }

    /// A [`digest`](crate::digest) of what the type's machines start with besides its keys, such as
    /// the text of a boot script. When it changes, the type's drones are replaced.
    fn boot_digest(&self, _machine_type: &str) -> Option<u64> {
        None
    }

    /// Tells the site, before its first listing, which machines the registry knows there.
    fn recall(&self, _mark: &Mark, _machines: &[MachineRef]) {}
}

/// How large a site's batches may be, and how many may be under way at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SiteLimits {
    /// The most drones in one launch.
    pub launch_batch: usize,
    /// The most machines in one termination.
    pub terminate_batch: usize,
    /// The most launches, and the most terminations, under way together.
    pub concurrency: usize,
}

/// What a machine offers to the batch system.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hardware {
    /// Its CPUs.
    pub cores: u32,
    /// The memory that jobs may use.
    pub memory: Memory,
    /// Its GPUs.
    pub gpus: u32,
    /// The type of its GPUs.
    pub gpu_type: Option<Name>,
    /// Its features.
    pub features: Names,
    /// Nodes of lower weight are filled first.
    pub weight: u32,
    /// Its sockets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sockets: Option<u32>,
    /// How many of its CPUs make one core.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threads_per_core: Option<u32>,
    /// Its other generic resources. If its GPUs have several types, each type is among them.
    #[serde(default, rename = "gres", skip_serializing_if = "Vec::is_empty")]
    pub generic: Vec<Generic>,
    /// Its temporary disk.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tmp_disk: Option<Memory>,
}

impl Hardware {
    /// How its CPUs are arranged, if anything is known of that.
    pub fn layout(&self) -> Option<Layout> {
        self.sockets.or(self.threads_per_core).map(|_| Layout {
            sockets: self.sockets.unwrap_or(1).max(1),
            threads_per_core: self.threads_per_core.unwrap_or(1).max(1),
        })
    }

    /// Its GPUs and other generic resources as one list in Slurm's words, if it has any.
    pub fn gres(&self) -> Option<String> {
        let gpus = match (self.gpus, &self.gpu_type) {
            _ if self.generic.iter().any(|generic| generic.resource.is_gpu()) => None,
            (0, _) => None,
            (count, Some(kind)) => Some(format!("gpu:{kind}:{count}")),
            (count, None) => Some(format!("gpu:{count}")),
        };
        let gres: Vec<_> =
            gpus.into_iter().chain(self.generic.iter().map(Generic::to_string)).collect();
        (!gres.is_empty()).then(|| gres.join(","))
    }

    /// The names of its generic resources, with `gpu` if it has GPUs. A name may come twice.
    pub fn gres_names(&self) -> impl Iterator<Item = &str> {
        let others = self.generic.iter().map(|generic| generic.resource.name.as_str());
        (self.gpus > 0).then_some("gpu").into_iter().chain(others)
    }

    /// The machine as the keys of a Slurm node line, for `scontrol create` or `slurmd --conf`.
    pub fn slurm_keys(&self) -> Vec<String> {
        let mut keys = vec![
            format!("CPUs={}", self.cores),
            format!("RealMemory={}", self.memory.mib()),
            format!("Weight={}", self.weight),
        ];
        if !self.features.is_empty() {
            keys.push(format!("Features={}", self.features.join(",")));
        }
        keys.extend(self.gres().map(|gres| format!("Gres={gres}")));
        if let Some(Layout { sockets, threads_per_core }) = self.layout() {
            keys.extend([
                format!("Sockets={sockets}"),
                format!("CoresPerSocket={}", self.cores / sockets / threads_per_core),
                format!("ThreadsPerCore={threads_per_core}"),
            ]);
        }
        keys.extend(self.tmp_disk.map(|size| format!("TmpDisk={}", size.mib())));
        keys
    }
}

/// An order for machines of one type. A retry repeats it exactly.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Launch {
    /// The first drone, which also names the launch.
    pub first: DroneId,
    /// How many drones there are.
    pub count: u32,
    /// For each drone, the declared node that it is started for. Empty if the nodes are dynamic.
    pub slots: Vec<Name>,
    /// Fewer than `count` machines are better than none, so the site should start as many as it
    /// can.
    pub accept_fewer: bool,
    /// The machine type's name in the configuration.
    pub machine_type: Name,
    /// Which of the type's [`Terms::places`](crate::Terms::places) to use, if it has any.
    pub place: Option<Name>,
    /// This launch was tried before, and that try may have made machines.
    pub is_repeat: bool,
    /// What each machine offers.
    pub hardware: Hardware,
    /// How long each is expected to take until it joins.
    pub boot_time: Duration,
    /// Each node must join drained. Otherwise it could take a job before the batch system knows
    /// when its machine ends, and that job could outlast the machine.
    pub joins_drained: bool,
    /// Set if only the jobs that have been admitted under this name may run on the machines.
    pub burst_partition: Option<Name>,
}

impl Launch {
    /// The drones, in order.
    pub fn drones(&self) -> impl Iterator<Item = DroneId> {
        (0..self.count).map(|place| self.first.offset(place))
    }

    /// The machines that this launch is to make, in order.
    pub fn machines(&self) -> impl Iterator<Item = MachineRef> {
        self.drones().enumerate().map(|(place, drone)| MachineRef {
            node: self.slots.get(place).unwrap_or(drone.as_name()).clone(),
            is_slot: place < self.slots.len(),
            joins_drained: self.joins_drained,
            burst_partition: self.burst_partition.clone(),
            ..MachineRef::new(drone, Some(self.machine_type.clone()), self.hardware.clone())
        })
    }
}

/// What a site says of a machine, from the most alive to the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum MachineState {
    /// It is up.
    Running,
    /// It is on its way up.
    Booting,
    /// It waits for its turn in the site's queue.
    Queued,
    /// Something is wrong with it. It may still run jobs.
    Error,
    /// It is switched off, but exists and must still be ended.
    Stopped,
    /// It is gone for good.
    Ended,
}

/// One machine at a site.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Machine {
    /// The drone that it was started for.
    pub drone: DroneId,
    /// Its state.
    pub state: MachineState,
    /// The site's own id for it.
    pub remote_id: Option<Name>,
    /// Where it can be reached. Without one, it must register with the batch system by itself.
    pub address: Option<Name>,
    /// Its node's name, if that is not the drone's id.
    pub node: Option<Name>,
    /// Its machine type's name in the configuration.
    pub machine_type: Option<Name>,
    /// When the site will end it, whatever runs on it.
    pub expires: Option<Time>,
    /// The site has given notice that it takes the machine back at this time. For a machine that it
    /// has taken back already, any time that has passed will do.
    pub notice: Option<Time>,
    /// Why it stopped or ended, in the provider's words.
    pub note: Option<Name>,
}

impl Machine {
    /// The machine that a [`MachineRef::label`] describes, or `None` if `label` is malformed.
    pub fn labelled(label: &str, state: MachineState) -> Option<Self> {
        let (drone, node) =
            label.split_once('@').map_or((label, None), |(id, node)| (id, Some(node)));
        let machine =
            Self { node: node.map(Name::new), ..Self::new(DroneId::parse(drone)?, state) };
        node.is_none_or(is_plain_name).then_some(machine)
    }

    /// A machine of which nothing else is known.
    pub fn new(drone: DroneId, state: MachineState) -> Self {
        Self {
            drone,
            state,
            remote_id: None,
            address: None,
            node: None,
            machine_type: None,
            expires: None,
            notice: None,
            note: None,
        }
    }
}

/// A site's machines at one moment.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Listing {
    /// When the read began.
    pub began: Time,
    /// The machines that bear our mark.
    pub machines: Vec<Machine>,
    /// Entries of the site's list that cannot be read as a drone. They are reported and left alone.
    pub strangers: Vec<Name>,
    /// What else an operator should look into.
    pub warnings: Vec<String>,
    /// What the site has looked up for its machine types.
    pub catalogue: Catalogue,
}

/// A machine as the registry knows it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MachineRef {
    /// Its drone.
    pub drone: DroneId,
    /// The site's own id for it, if that was ever learned.
    pub remote_id: Option<Name>,
    /// Its node's name.
    pub node: Name,
    /// The batch system declares that node, and the machine only fills it.
    pub is_slot: bool,
    /// Another program started the machine, so it has no mark. The site finds it by its remote id,
    /// or by its name until that id is known.
    pub is_inherited: bool,
    /// When the other program asked for this inherited machine. Set only while nothing has shown
    /// that the remote id still means that machine, rather than a later one with the same id.
    pub unproven_since: Option<Time>,
    /// The [`Machine::notice`] that it was last listed with.
    pub notice: Option<Time>,
    /// As [`Launch::joins_drained`].
    pub joins_drained: bool,
    /// As [`Launch::burst_partition`].
    pub burst_partition: Option<Name>,
    /// Its machine type's name, unless it was adopted and fits none.
    pub machine_type: Option<Name>,
    /// What it offers.
    pub hardware: Hardware,
}

impl MachineRef {
    /// A machine that is yet to be made, for a node that bears its drone's id.
    pub fn new(drone: DroneId, machine_type: Option<Name>, hardware: Hardware) -> Self {
        let node = drone.as_name().clone();
        Self {
            drone,
            remote_id: None,
            node,
            is_slot: false,
            is_inherited: false,
            unproven_since: None,
            notice: None,
            joins_drained: false,
            burst_partition: None,
            machine_type,
            hardware,
        }
    }

    /// `DRONE`, or `DRONE@NODE` for a slot. A site that can store only one word to identify a
    /// machine must store this.
    pub fn label(&self) -> String {
        match self.is_slot {
            true => format!("{}@{}", self.drone, self.node),
            false => self.drone.to_string(),
        }
    }

    /// The `DRONE_*` variables that tell a program which machine it is about.
    pub fn variables(&self) -> [(&'static str, String); 10] {
        let hardware = &self.hardware;
        let mut slurmd_conf = hardware.slurm_keys();
        slurmd_conf.extend(self.joins_drained.then(|| "State=DRAIN".to_owned()));
        [
            ("DRONE_ID", self.drone.to_string()),
            ("DRONE_NODE_NAME", self.node.to_string()),
            ("DRONE_NODE_KIND", if self.is_slot { "declared" } else { "dynamic" }.to_owned()),
            ("DRONE_MACHINE_TYPE", self.machine_type.as_deref().unwrap_or_default().to_owned()),
            ("DRONE_CORES", hardware.cores.to_string()),
            ("DRONE_MEMORY_MB", hardware.memory.mib().to_string()),
            ("DRONE_GPUS", hardware.gpus.to_string()),
            ("DRONE_FEATURES", hardware.features.join(",")),
            ("DRONE_SLURMD_CONF", slurmd_conf.join(" ")),
            (
                "DRONE_BURST_PARTITION",
                self.burst_partition.as_deref().unwrap_or_default().to_owned(),
            ),
        ]
    }
}
