//! What a node offers to jobs, and what is left of it.

use std::sync::Arc;

use crate::{Generic, Hardware, Name, Need, Node, Usage};

/// How a node's CPUs are arranged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Layout {
    /// Its sockets, which are equal.
    pub sockets: u32,
    /// How many CPUs make one core.
    pub threads_per_core: u32,
}

/// A node's resources, and what is left of them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Room {
    /// All that the node has.
    pub total: Need,
    /// What no job holds.
    pub free: Need,
    /// Without one, each CPU is a socket with one core. That is Slurm's default.
    pub(crate) layout: Option<Layout>,
    pub(crate) tmp_disk_mib: u64,
    pub(crate) gpu_type: Option<Name>,
    /// `generic[i]` is what [`Need::generic`]`[i]` counts. It is `None` rather than empty, which
    /// spares most rooms a reference count.
    generic: Option<Arc<[Generic]>>,
}

impl Room {
    /// A machine without jobs.
    pub fn empty(hardware: &Hardware) -> Self {
        let unused = |total| Usage { allocated: 0, total };
        let (cores, gpus) = (unused(hardware.cores.into()), unused(hardware.gpus.into()));
        Self {
            layout: hardware.layout(),
            tmp_disk_mib: hardware.tmp_disk.unwrap_or_default().mib(),
            gpu_type: hardware.gpu_type.clone(),
            ..Self::plain(cores, unused(hardware.memory.mib()), gpus)
        }
        .with_generic(hardware.generic.iter().map(|generic| (generic, 0)))
    }

    /// A node as it is now, or `None` if the batch system does not give its size.
    pub fn of_node(node: &Node) -> Option<Self> {
        let less =
            |usage: Usage, kept: u64| Usage { total: usage.total.saturating_sub(kept), ..usage };
        let extras = node.extras();
        let cores = less(node.cores?, extras.specialised.cores);
        let memory = less(node.memory_mib?, extras.specialised.memory_mib);
        let room = Self {
            layout: node.layout,
            tmp_disk_mib: extras.tmp_disk_mib,
            gpu_type: node.gpu_type.clone(),
            ..Self::plain(cores, memory, node.gpus.unwrap_or_default())
        };
        Some(room.with_generic(extras.generic.iter().map(|(generic, used)| (generic, *used))))
    }

    /// A room that has nothing but CPUs, memory in MiB, and GPUs without a type.
    pub fn plain(cores: Usage, memory: Usage, gpus: Usage) -> Self {
        let need = |of: fn(Usage) -> u64| Need::new(of(cores), of(memory), of(gpus));
        Self { total: need(|usage| usage.total), free: need(Usage::free), ..Self::default() }
    }

    /// Takes each resource with the amount that jobs hold.
    fn with_generic<'a>(mut self, all: impl Iterator<Item = (&'a Generic, u64)>) -> Self {
        let mut listed = Vec::new();
        for (slot, (generic, used)) in all.enumerate() {
            let free = generic.count.saturating_sub(used);
            if slot < Need::MOST_GENERIC {
                (self.total.generic[slot], self.free.generic[slot]) = (generic.count, free);
                listed.push(generic.clone());
            } else {
                // There is no place to count it down, so every job sees what was free at first.
                listed.push(Generic { count: free, is_lasting: true, ..generic.clone() });
            }
        }
        Self { generic: (!listed.is_empty()).then(|| listed.into()), ..self }
    }

    pub(crate) fn generic(&self) -> &[Generic] {
        self.generic.as_deref().unwrap_or_default()
    }

    pub(crate) fn layout(&self) -> Layout {
        let sockets = self.total.cores.try_into().unwrap_or(u32::MAX);
        let Layout { sockets, threads_per_core } =
            self.layout.unwrap_or(Layout { sockets, threads_per_core: 1 });
        Layout { sockets: sockets.max(1), threads_per_core: threads_per_core.max(1) }
    }

    pub(crate) fn cpus_per_socket(&self) -> u64 {
        self.total.cores / u64::from(self.layout().sockets)
    }

    /// Whether `need` is free.
    pub fn holds(&self, need: Need) -> bool {
        need.is_within(self.free)
    }

    /// Gives `need` to a job.
    pub fn take(&mut self, need: Need) {
        self.free = self.free.zip(need, u64::saturating_sub);
    }

    /// Gets `need` back from a job.
    pub fn give_back(&mut self, need: Need) {
        self.free = self.free.zip(need, u64::saturating_add);
    }
}
