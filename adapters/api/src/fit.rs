//! The arithmetic of putting a job, or a part of one, on one node.

use crate::{CpuUnit, Cpus, JobShape, Layout, Name, Need, Resource, Room};

/// What a job can never have, as a node lacks it.
const UNAVAILABLE: u64 = u64::MAX;

impl Need {
    /// How many times `self` goes into `room`.
    fn times_in(self, room: Self) -> u64 {
        let Self { cores, memory_mib, gpus, generic } =
            self.zip(room, |need, room| room.checked_div(need).unwrap_or(u64::MAX));
        generic.into_iter().fold(cores.min(memory_mib).min(gpus), u64::min)
    }

    /// Whether `room` has at least as much of everything.
    pub fn is_within(self, room: Self) -> bool {
        self.cores <= room.cores
            && self.memory_mib <= room.memory_mib
            && self.gpus <= room.gpus
            && self.generic.iter().zip(&room.generic).all(|(need, room)| need <= room)
    }

    /// `self`, `factor` times over.
    pub fn times(self, factor: u64) -> Self {
        self.zip(self, |amount, _| amount.saturating_mul(factor))
    }

    pub(crate) fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            cores: combine(self.cores, other.cores),
            memory_mib: combine(self.memory_mib, other.memory_mib),
            gpus: combine(self.gpus, other.gpus),
            generic: std::array::from_fn(|at| combine(self.generic[at], other.generic[at])),
        }
    }
}

/// Why a job cannot start on some number of equal, empty nodes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shortfall {
    /// Too few GPUs, or none of the right type.
    Gpus,
    /// Too little of another generic resource, or of temporary disk.
    Generic,
    /// Too few sockets, cores in a socket, or threads in a core.
    Layout,
    /// Too few CPUs.
    Cores,
    /// Too little memory.
    Memory,
}

impl JobShape {
    /// Whether the job may use a node with these features and partitions. A node with empty
    /// `partitions` serves all partitions.
    pub fn admits(&self, features: &[Name], partitions: &[Name]) -> bool {
        let shares_partition = partitions.is_empty()
            || self.partitions.is_empty()
            || self.partitions.iter().any(|partition| partitions.contains(partition));
        shares_partition && self.constraint.admits(features)
    }

    /// All nodes of a job are in one partition. These are the partitions to try one by one, or else a single
    /// `None` if that rule makes no difference to the job.
    pub fn partitions_to_lie_in(&self) -> impl Iterator<Item = Option<&Name>> {
        let matters = self.partitions.len() > 1 && !self.is_single_node();
        let each = self.partitions.iter().filter(move |_| matters).map(Some);
        each.chain((!matters).then_some(None))
    }

    /// The most nodes that the job can lie on. Each needs a task or a job-wide GPU to be of use.
    #[inline]
    pub fn most_nodes(&self) -> u32 {
        let gpus = self.gpus.per_job.try_into().unwrap_or(u32::MAX);
        self.max_nodes.min(self.tasks.max(gpus))
    }

    /// Whether the job must lie on one node.
    #[inline]
    pub fn is_single_node(&self) -> bool {
        self.min_nodes <= 1 && self.most_nodes() <= 1
    }

    /// How many such jobs fit whole into `room`, and what each takes.
    pub fn jobs_in(&self, room: &Room) -> (u64, Need) {
        let need = self.need_in(room, self.tasks.into(), self.gpus.per_job);
        let allowed = u64::from(self.tasks) <= self.task_limit(room) && self.may_enter(room);
        // The last of the jobs must still find enough to enter.
        let memory_mib = self.memory_to_enter(room, self.tasks.into());
        let to_enter = Need::new(self.cpus_to_enter(room), memory_mib, 0);
        let free = room.free.zip(to_enter.zip(need, u64::saturating_sub), u64::saturating_sub);
        (if allowed { need.times_in(free) } else { 0 }, need)
    }

    /// Whether any part of the job fits into `room`.
    #[inline]
    pub fn can_use(&self, room: &Room) -> bool {
        room.free.cores > 0
            && self.may_enter(room)
            && room.holds(self.need_in(room, 1, self.gpus.per_job.min(1)))
    }

    /// The least that the job takes from any node that it runs on.
    pub fn least_need(&self) -> Need {
        match self.is_single_node() {
            true => self.asked(self.tasks.into(), self.gpus.per_job),
            false => self.asked(1, self.gpus.per_job.min(1)),
        }
    }

    /// For a job that no number of nodes like `room` can run: what they lack.
    pub fn shortfall(&self, room: &Room) -> Shortfall {
        let nodes = u64::from(self.most_nodes().max(1));
        let (tasks, gpus) =
            (u64::from(self.tasks).div_ceil(nodes), self.gpus.per_job.div_ceil(nodes));
        let (need, has) = (self.need_in(room, tasks, gpus), room.total);
        let lacks_generic = |is_gpu: bool| {
            let mut amounts = room.generic().iter().zip(need.generic.iter().zip(has.generic));
            amounts.any(|(it, (&need, has))| it.resource.is_gpu() == is_gpu && need > has)
        };
        let is_absent = need.generic.contains(&UNAVAILABLE);
        match () {
            () if need.gpus > has.gpus || lacks_generic(true) && !is_absent => Shortfall::Gpus,
            () if is_absent || lacks_generic(false) => Shortfall::Generic,
            () if room.tmp_disk_mib < self.min_tmp_disk_mib => Shortfall::Generic,
            () if !self.suits_layout(room) => Shortfall::Layout,
            () if need.cores > has.cores => Shortfall::Cores,
            () if tasks > self.task_limit(room) => Shortfall::Layout,
            () => Shortfall::Memory,
        }
    }

    /// The most tasks, and the most job-wide GPUs, that a room which the job can use would take.
    pub(crate) fn most_in(&self, room: &Room) -> (u64, u64) {
        let one_gpu = self.gpus.per_job.min(1);
        let tasks = self.per_task.times_in(room.free).min(self.task_limit(room));
        let by_memory = room.free.memory_mib.checked_div(self.memory_to_enter(room, 1));
        let tasks = tasks.min(by_memory.unwrap_or(u64::MAX)).min(self.tasks.into());
        let gpus = self.gpus.per_job.min(room.free.gpus);
        (
            largest(tasks, |tasks| room.holds(self.need_in(room, tasks, one_gpu))),
            largest(gpus, |gpus| room.holds(self.need_in(room, 1, gpus))),
        )
    }

    #[inline]
    fn may_enter(&self, room: &Room) -> bool {
        room.total.memory_mib >= self.min_node_memory_mib
            && room.tmp_disk_mib >= self.min_tmp_disk_mib
            && (!self.exclusive || room.free == room.total)
            && self.suits_layout(room)
            && self.cpus_to_enter(room) <= room.free.cores
            && self.memory_to_enter(room, 1) <= room.free.memory_mib
    }

    /// For each task that has one CPU and a core to itself, Slurm wants the memory of all that core's
    /// threads to be free, even if the job then takes that of one.
    fn memory_to_enter(&self, room: &Room, tasks: u64) -> u64 {
        let Cpus { unit, tasks_per_core, memory_mib_each, .. } = self.cpus;
        if unit == CpuUnit::Thread || tasks_per_core != Some(1) || self.per_task.cores != 1 {
            return 0;
        }
        let threads = tasks.saturating_mul(room.layout().threads_per_core.into());
        memory_mib_each.saturating_mul(threads)
    }

    /// The CPUs that must be free, even if the job then takes fewer. Slurm wants room for all the
    /// tasks that the job allows on one socket or core, and for the sockets and cores that it names.
    fn cpus_to_enter(&self, room: &Room) -> u64 {
        let for_tasks = match self.cpus.tasks_per_socket.or(self.cpus.tasks_per_core).map(u64::from)
        {
            Some(tasks @ 2..) if self.max_tasks_per_node == u32::MAX => {
                self.cores_for(room, tasks, self.per_task.cores.saturating_mul(tasks)).1
            }
            _ => 0,
        };
        let threads = u64::from(room.layout().threads_per_core);
        let min_free = self.cpus.min_free.div_ceil(self.threads_used(room)).saturating_mul(threads);
        let in_each = u64::from(self.cpus.min_cores_per_socket.max(1)) * threads;
        let others = u64::from(self.cpus.min_sockets.saturating_sub(1));
        // Jobs of few tasks fill one socket after the other. Those of more are dealt out over all.
        let is_dealt_out = u64::from(self.tasks / self.min_nodes.max(1)) > others;
        let in_others = if is_dealt_out { in_each } else { room.cpus_per_socket() };
        // Each socket may be left with just too few cores for one more such job.
        let scraps = (in_each - threads)
            .saturating_mul(room.layout().sockets.into())
            .saturating_add(threads);
        for_tasks
            .max(scraps)
            .max(min_free)
            .max(in_others.saturating_mul(others).saturating_add(in_each))
    }

    fn suits_layout(&self, room: &Room) -> bool {
        let (wanted, Layout { sockets, threads_per_core }) = (&self.cpus, room.layout());
        let cores = u64::from(wanted.min_cores_per_socket) * u64::from(threads_per_core);
        let in_socket = cores.max(wanted.tasks_per_socket.unwrap_or(0).into());
        let on_node = Some(self.max_tasks_per_node).filter(|&tasks| tasks < u32::MAX);
        wanted.min_sockets <= sockets
            && on_node.is_none_or(|tasks| self.task_limit(room) == u64::from(tasks))
            && wanted.threads_per_core.is_none_or(|threads| threads <= threads_per_core)
            && in_socket.saturating_mul(sockets.into()) <= room.total.cores
    }

    /// The most tasks that may lie on the node, however large it is.
    fn task_limit(&self, room: &Room) -> u64 {
        let on_sockets = |each: u32| {
            let (mut each, of_task) = (u64::from(each), self.per_task.cores.max(1));
            if self.cpus.fills_cores {
                let cores = self.cores_for(room, each, of_task.saturating_mul(each)).0;
                each = each.max(cores.saturating_mul(self.threads_used(room)) / of_task);
            }
            each.saturating_mul(room.layout().sockets.into())
        };
        let by_sockets = self.cpus.tasks_per_socket.map_or(u64::MAX, on_sockets);
        by_sockets.min(self.task_limit_by_gpus(room)).min(self.max_tasks_per_node.into())
    }

    /// A job that names the CPUs for each of its GPUs gets no more than those on a node, unless it
    /// could not be placed otherwise.
    fn task_limit_by_gpus(&self, room: &Room) -> u64 {
        let of_job_wide = (self.gpus.cores_each > 0 && self.gpus.per_job > 0)
            .then(|| self.gpus.cores_each.saturating_mul(room.total.gpus));
        let in_whole_cores = |cpus: u64| {
            let threads = self.threads_used(room);
            cpus.div_ceil(threads).saturating_mul(threads)
        };
        let cpus = self.cpus.most_on_node.map(in_whole_cores).or(of_job_wide);
        let Some(cpus) = cpus.filter(|_| self.max_tasks_per_node == u32::MAX) else {
            return u64::MAX;
        };
        let least = self.tasks.div_ceil(self.most_nodes().max(1));
        (cpus / self.per_task.cores.max(1)).max(least.into())
    }

    /// What the job asks of any node that gets `tasks` of its tasks and `gpus` of its job-wide GPUs.
    #[inline]
    fn asked(&self, tasks: u64, gpus: u64) -> Need {
        let need = self.per_task.times(tasks).zip(self.per_node, u64::max);
        let with_each_gpu = Need::new(self.gpus.cores_each, self.gpus.memory_mib_each, 1);
        let need = need.zip(with_each_gpu.times(need.gpus.max(gpus)), u64::max);
        Need { cores: need.cores.max(1), ..need }
    }

    /// What it really takes from this node, which may be more.
    pub(crate) fn need_in(&self, room: &Room, tasks: u64, gpus: u64) -> Need {
        let mut need = self.asked(tasks, gpus);
        if self.exclusive && (self.gpus.kind.is_none() || self.gpus.kind == room.gpu_type) {
            // It is given all GPUs, and so the memory that goes with each.
            need.memory_mib =
                need.memory_mib.max(self.gpus.memory_mib_each.saturating_mul(room.total.gpus));
        }
        let (taken, usable) = self.cpus_in(room, tasks, need.cores);
        need.cores = taken;
        need.memory_mib = need.memory_mib.max(self.cpus.memory_mib_each.saturating_mul(usable));
        if let Some(kind) = &self.gpus.kind
            && room.gpu_type.as_ref() != Some(kind)
        {
            let resource = Resource { name: Name::new_static("gpu"), kind: Some(kind.clone()) };
            let count = need.gpus;
            add_generic(&mut need, room, &resource, count);
        }
        for wanted in &self.generic {
            // The types of the job-wide GPUs are taken to be mixed alike on all nodes.
            let of_job = wanted.per_job.saturating_mul(gpus).div_ceil(self.gpus.per_job.max(1));
            let count = wanted.per_task.saturating_mul(tasks).max(wanted.per_node).max(of_job);
            add_generic(&mut need, room, &wanted.resource, count);
        }
        if self.exclusive {
            need = need.zip(room.total, u64::max);
        } else if self.whole_memory {
            need.memory_mib = need.memory_mib.max(room.total.memory_mib);
        }
        need
    }

    /// For `tasks` tasks that ask for `asked` CPUs: how many CPUs they keep from other jobs, and for
    /// how many they get memory. A job takes whole cores, even if it uses one thread of each.
    fn cpus_in(&self, room: &Room, tasks: u64, asked: u64) -> (u64, u64) {
        let (wanted, layout) = (&self.cpus, room.layout());
        let threads = u64::from(layout.threads_per_core);
        if threads == 1 && wanted.unit != CpuUnit::Socket && !self.exclusive {
            return (asked, asked);
        }
        let mut cores = self.cores_for(room, tasks, asked).0;
        let all_cores = room.total.cores / threads;
        if self.exclusive {
            cores = cores.max(all_cores);
        } else if wanted.unit == CpuUnit::Socket {
            let of_socket = (room.cpus_per_socket() / threads).max(1);
            // Tasks of one CPU are dealt out, a core at a time, over all sockets that are free.
            let is_dealt_out = self.per_task.cores == 1 && self.max_tasks_per_node == u32::MAX;
            let for_tasks = match wanted.tasks_per_socket {
                Some(each) => tasks.div_ceil(each.into()),
                None if is_dealt_out => cores.min(room.free.cores / threads / of_socket),
                None => 0,
            };
            let sockets = cores.div_ceil(of_socket).max(for_tasks.min(layout.sockets.into()));
            cores = sockets.saturating_mul(of_socket);
        }
        let allowed = self.threads_allowed(room);
        let is_by_thread = wanted.unit == CpuUnit::Thread && !self.exclusive;
        (
            cores.saturating_mul(threads),
            if is_by_thread { asked } else { cores.saturating_mul(allowed) },
        )
    }

    /// The cores that these tasks use, and the CPUs in those cores.
    fn cores_for(&self, room: &Room, tasks: u64, asked: u64) -> (u64, u64) {
        let used = self.threads_used(room);
        let mut cores = asked.div_ceil(used);
        if self.cpus.tasks_per_core == Some(1) {
            cores = cores.max(self.per_task.cores.div_ceil(used).saturating_mul(tasks));
        }
        (cores, cores.saturating_mul(room.layout().threads_per_core.into()))
    }

    fn threads_allowed(&self, room: &Room) -> u64 {
        let threads = room.layout().threads_per_core;
        self.cpus.threads_per_core.unwrap_or(threads).clamp(1, threads).into()
    }

    /// How many threads of each core the job's tasks use.
    pub(crate) fn threads_used(&self, room: &Room) -> u64 {
        let by_tasks = |each| u64::from(each).saturating_mul(self.per_task.cores);
        self.cpus.tasks_per_core.map_or(u64::MAX, by_tasks).clamp(1, self.threads_allowed(room))
    }
}

/// Adds `count` of a generic resource to `need`. If the node lacks it, `need` can then not be held.
fn add_generic(need: &mut Need, room: &Room, wanted: &Resource, count: u64) {
    if wanted.is_gpu() && (wanted.kind.is_none() || wanted.kind == room.gpu_type) {
        // `need.gpus` counts these already.
        return;
    }
    let matching = room.generic().iter().enumerate().filter(|(_, has)| {
        has.resource.name == wanted.name
            && (wanted.kind.is_none() || wanted.kind == has.resource.kind)
            && count <= has.count
    });
    let free = |slot: usize| room.free.generic.get(slot).copied().unwrap_or(u64::MAX);
    match matching.max_by_key(|&(slot, _)| free(slot)) {
        Some((_, has)) if has.is_lasting => {}
        Some((slot, _)) => need.generic[slot] = need.generic[slot].saturating_add(count),
        None if wanted.is_gpu() => need.gpus = UNAVAILABLE,
        None => need.generic[0] = UNAVAILABLE,
    }
}

/// The largest number up to `most` that `fits`, given that 1 does, and all below one that does.
fn largest(most: u64, fits: impl Fn(u64) -> bool) -> u64 {
    if most <= 1 || fits(most) {
        return most;
    }
    let (mut fitting, mut too_large) = (1, most);
    while too_large - fitting > 1 {
        let middle = fitting.midpoint(too_large);
        *(if fits(middle) { &mut fitting } else { &mut too_large }) = middle;
    }
    fitting
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{GenericNeed, Gpus, Hardware, Memory, Spread};

    /// Two sockets of four cores, each with two threads.
    fn room(generic: &[&str]) -> Room {
        let generic: Vec<crate::Generic> = generic.iter().map(|it| it.parse().unwrap()).collect();
        Room::empty(&Hardware {
            cores: 16,
            memory: Memory::from_mib(16_000),
            gpus: generic.iter().filter(|it| it.resource.is_gpu()).map(|it| it.count as u32).sum(),
            sockets: Some(2),
            threads_per_core: Some(2),
            generic,
            ..Hardware::default()
        })
    }

    fn job(cores: u64, cpus: Cpus) -> JobShape {
        JobShape { cpus, ..JobShape::of_tasks(1, Need::new(cores, 0, 0)) }
    }

    fn needing(name: &str, kind: Option<&str>, per_node: u64) -> JobShape {
        let resource = Resource { name: name.into(), kind: kind.map(Name::new) };
        let generic = vec![GenericNeed { resource, per_node, ..GenericNeed::default() }];
        JobShape { generic, ..job(1, Cpus::default()) }
    }

    #[test]
    fn a_job_takes_whole_cores_or_sockets() {
        let plain = Cpus::default;
        let one_thread = || Cpus { threads_per_core: Some(1), ..plain() };
        let cases = [
            (job(1, plain()), 8),
            (job(3, plain()), 4),
            (job(3, one_thread()), 2),
            (job(1, Cpus { threads_per_core: Some(4), ..plain() }), 0),
            (job(1, Cpus { unit: CpuUnit::Socket, ..plain() }), 2),
            (job(1, Cpus { memory_mib_each: 2000, ..plain() }), 4),
            (job(1, Cpus { min_sockets: 2, ..plain() }), 4),
            (job(1, Cpus { min_cores_per_socket: 5, ..plain() }), 0),
            (job(3, Cpus { unit: CpuUnit::Socket, ..plain() }), 2),
            (JobShape { tasks: 3, ..job(1, Cpus { unit: CpuUnit::Socket, ..plain() }) }, 1),
            (job(1, Cpus { memory_mib_each: 4000, ..one_thread() }), 4),
            (job(1, Cpus { memory_mib_each: 4000, tasks_per_core: Some(1), ..one_thread() }), 3),
        ];
        for (shape, jobs) in cases {
            assert_eq!(shape.jobs_in(&room(&[])).0, jobs, "{shape}");
        }
    }

    #[test]
    fn generic_resources_are_shared_out_by_name_and_type() {
        let room = room(&["gpu:a:2", "gpu:b:1", "fpga:x:6", "net:no_consume:4", "fifth:3"]);
        let gpu_of = |kind: &str| JobShape {
            gpus: Gpus { kind: Some(kind.into()), per_job: 1, ..Gpus::default() },
            ..job(1, Cpus::default())
        };
        let cases = [
            (gpu_of("a"), 2),
            (gpu_of("b"), 1),
            (gpu_of("c"), 0),
            (needing("fpga", None, 2), 3),
            (needing("fpga", Some("y"), 1), 0),
            (needing("net", None, 4), 8),
            (needing("net", None, 5), 0),
            (needing("fifth", None, 3), 8),
            (needing("fifth", None, 4), 0),
        ];
        for (shape, jobs) in cases {
            assert_eq!(shape.jobs_in(&room).0, jobs, "{shape}");
        }
        assert_eq!(gpu_of("c").shortfall(&room), Shortfall::Gpus);
        assert_eq!(needing("fpga", None, 7).shortfall(&room), Shortfall::Generic);
    }

    #[test]
    fn a_spread_job_leaves_a_node_that_it_does_not_need() {
        let shape = JobShape::of_tasks(32, Need::new(1, 0, 0));
        let (mut spread, mut nearly_full) = (Spread::new(&shape), room(&[]));
        nearly_full.take(Need::new(14, 0, 0));
        for (node, room) in [nearly_full, room(&[]), room(&[])].iter().enumerate() {
            spread.offer(node, room);
        }
        assert_eq!(spread.finish(), [1, 2].map(|node| (node, Need::new(16, 0, 0))));
    }

    proptest! {
        #[test]
        fn a_spread_job_gets_all_that_it_asks_for_and_overfills_no_node(
            (tasks, cores, min_nodes, gpus) in (1..40_u32, 1..6_u64, 1..4_u32, 0..8_u64),
            limits in [proptest::option::of(1..3_u32), proptest::option::of(1..3_u32)],
            (memory_mib_each, cores_each) in (0..3000_u64, 0..4_u64),
            taken in proptest::collection::vec(0..8_u64, 1..12),
        ) {
            let [threads_per_core, tasks_per_core] = limits;
            let shape = JobShape {
                min_nodes,
                cpus: Cpus { threads_per_core, tasks_per_core, memory_mib_each, ..Cpus::default() },
                gpus: Gpus { per_job: gpus, cores_each, ..Gpus::default() },
                ..JobShape::of_tasks(tasks.max(min_nodes), Need::new(cores, 0, 0))
            };
            let mut rooms = vec![room(&["gpu:a:2", "gpu:b:1"]); taken.len()];
            let mut spread = Spread::new(&shape);
            for (node, room) in rooms.iter_mut().enumerate() {
                room.take(Need::new(2 * taken[node], 0, 0));
                spread.offer(node, room);
            }
            let (is_enough, shares) = (spread.is_enough(), spread.finish());
            prop_assert!(shares.iter().all(|&(node, need)| rooms[node].holds(need)));
            let sum = |sum: Need, share: &(usize, Need)| sum.zip(share.1, u64::saturating_add);
            let given = shares.iter().fold(Need::default(), sum);
            prop_assert!(!is_enough || shape.total().is_within(given), "{shares:?}");
        }
    }
}
