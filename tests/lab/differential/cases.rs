//! Makes up machine types, and `sbatch` requests to try on them. It knows nothing of the planner.

use fastrand::Rng;

/// One machine type, and one job or array of jobs.
#[derive(Clone)]
pub(super) struct Case {
    pub(super) machine: Machine,
    /// For `sbatch`.
    pub(super) options: String,
    /// The partition also has large nodes that are out of service. Slurm then accepts jobs that
    /// the machine type cannot run, and takes its estimate of a job's nodes from the large ones.
    pub(super) has_large_nodes: bool,
}

#[derive(Clone, Default)]
pub(super) struct Machine {
    cpus: u32,
    /// Sockets, and threads per core.
    layout: Option<(u32, u32)>,
    memory_mib: u32,
    /// The count of each type. A type may be empty.
    gpus: Vec<(&'static str, u32)>,
    other_gres: Vec<&'static str>,
    features: Vec<&'static str>,
    tmp_disk_mib: Option<u32>,
}

/// The keys of the large nodes, which have much of everything.
pub(super) const LARGE: &str = "Sockets=4 CoresPerSocket=16 ThreadsPerCore=2 RealMemory=2000000 \
    TmpDisk=900000 Features=fa,fb,fc Gres=gpu:ka:32,gpu:kb:32,nic:32,fpga:u1:32,fpga:u2:32,scratch:9T";

struct Dice<'a>(&'a mut Rng);

impl Dice<'_> {
    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    fn percent(&mut self, chance: u32) -> bool {
        self.0.u32(..100) < chance
    }

    fn up_to(&mut self, most: u32) -> u32 {
        self.0.u32(1..=most.max(1))
    }
}

impl Case {
    pub(super) fn new(rng: &mut Rng) -> Self {
        let dice = &mut Dice(rng);
        let machine = Machine::new(dice);
        let mut options = tasks(dice, &machine);
        let is_one_node = options.first().is_none_or(|option| option == "-N1");
        let has_gpus = dice.percent(if machine.gpus.is_empty() { 4 } else { 75 });
        if has_gpus {
            options.extend(gpus(dice, &options));
        }
        if has_gpus && dice.percent(15) {
            options.push(format!("--cpus-per-gpu={}", dice.up_to(4)));
        } else if dice.percent(45) {
            options.push(format!("-c{}", dice.one_of(&[1, 2, 2, 3, 4, 4, 5, 8])));
        }
        options.extend(memory(dice, &machine, has_gpus));
        for _ in 0..dice.one_of(&[0, 0, 0, 1, 1, 2]) {
            options.push(layout(dice));
        }
        if dice.percent(if machine.other_gres.is_empty() { 2 } else { 50 }) {
            let wanted = dice.one_of(&["nic", "nic:2", "fpga:1", "fpga:u1:1", "scratch:60G"]);
            // A second `--gres` would replace the first.
            match options.iter_mut().find(|option| option.starts_with("--gres")) {
                Some(gres) => *gres = format!("{gres},{wanted}"),
                None => options.push(format!("--gres={wanted}")),
            }
        }
        for _ in 0..dice.one_of(&[0, 0, 1, 1, 2]) {
            options.push(dice.one_of(&OTHERS).to_owned());
        }
        // Arrays show how jobs share a node. Of jobs that span nodes, Slurm would start each on the
        // first nodes that suffice, and so need not end up with the fewest.
        let spans = |option: &String| option.starts_with("--gpus=") || option.contains('*');
        if is_one_node && !options.iter().any(spans) && dice.percent(50) {
            options.push(format!("--array=1-{}", 1 + dice.up_to(7)));
        }
        Self { machine, options: options.join(" "), has_large_nodes: dice.percent(35) }
    }

    pub(super) fn describe(&self, allocation: &str) -> String {
        format!("{}  on  {}  with  {allocation}", self.options, self.machine.slurm_keys())
    }
}

const OTHERS: [&str; 22] = [
    "--exclusive",
    "--exclusive",
    "--exclusive",
    "--exclusive=user",
    "--exclusive=mcs",
    "--overcommit",
    "--oversubscribe",
    "--constraint=fa",
    "--constraint='fa|fb'",
    "--constraint='fa&fb'",
    "--constraint='[fb|fc]'",
    "--constraint='fa*2'",
    "--prefer=elsewhere",
    "--tmp=5G",
    "--time=90",
    "--time=90 --time-min=10",
    "--licenses=solver:2",
    "--contiguous",
    "--spread-job",
    "--use-min-nodes",
    "--distribution=cyclic",
    "--gres-flags=enforce-binding",
];

fn tasks(dice: &mut Dice<'_>, machine: &Machine) -> Vec<String> {
    let most = dice.one_of(&[4, machine.cpus, 2 * machine.cpus, 3 * machine.cpus]);
    let (tasks, nodes) = (dice.up_to(most), dice.one_of(&[1, 1, 2, 2, 3, 4]));
    let (on_each, range) = (dice.up_to(machine.cpus.min(6)), nodes + dice.up_to(4));
    let text = match dice.up_to(14) {
        1..=3 => String::new(),
        4..=7 => format!("-n{tasks}"),
        8 => format!("-N{nodes}"),
        9 | 10 => format!("-N{nodes} -n{}", tasks.max(nodes)),
        11 if dice.percent(30) => format!("-N{nodes}-{range}"),
        11 => format!("-N{nodes}-{range} -n{}", tasks.max(nodes)),
        12 => format!("-N{nodes} --ntasks-per-node={on_each}"),
        13 => format!("-n{} --ntasks-per-node={on_each}", dice.up_to(on_each * 5)),
        _ if dice.percent(50) => format!("--ntasks-per-node={on_each}"),
        _ => format!("-N{nodes}-{range} --ntasks-per-node={on_each}"),
    };
    text.split_whitespace().map(str::to_owned).collect()
}

fn gpus(dice: &mut Dice<'_>, tasks: &[String]) -> Vec<String> {
    let kind = dice.one_of(&["", "", "", "ka:", "ka:", "kb:"]);
    let few = dice.one_of(&[1, 1, 1, 2, 2, 3, 4]);
    let has_tasks = tasks.iter().any(|option| option.starts_with("-n"));
    vec![match dice.up_to(14) {
        1..=3 => format!("--gres=gpu:{kind}{few}"),
        4 | 5 => format!("--gpus-per-node={kind}{few}"),
        6..=8 => format!("--gpus={kind}{}", dice.up_to(12)),
        9 | 10 if has_tasks => format!("--gpus-per-task={kind}{}", dice.one_of(&[1, 1, 2])),
        9 | 10 => format!("--gpus={kind}{few}"),
        11 => {
            let (gpus, sockets) = (dice.up_to(2), dice.up_to(2));
            format!("--gpus-per-socket={kind}{gpus} --sockets-per-node={sockets}")
        }
        12 if has_tasks => format!("--ntasks-per-gpu={}", dice.up_to(3)),
        12 => format!("--gpus={kind}{few} --ntasks-per-gpu={}", dice.up_to(3)),
        13 => format!("--gres=gpu:ka:{},gpu:kb:1", dice.up_to(2)),
        _ => format!("--gpus={} --gpus-per-node={few}", few * dice.up_to(3)),
    }]
}

fn memory(dice: &mut Dice<'_>, machine: &Machine, has_gpus: bool) -> Option<String> {
    let share = |whole: u32, percent: u32| (whole * percent / 100).max(1);
    let (all, each) = (machine.memory_mib, machine.memory_mib / machine.cpus);
    let of_node = dice.one_of(&[5, 20, 30, 45, 60, 100, 110]);
    match dice.up_to(20) {
        1..=5 => Some(format!("--mem={}", share(all, of_node))),
        6..=10 => {
            let percent = dice.one_of(&[25, 50, 100, 130, 200, 300]);
            Some(format!("--mem-per-cpu={}", share(each, percent)))
        }
        11 => Some("--mem=0".to_owned()),
        12..=14 if has_gpus => Some(format!("--mem-per-gpu={}", share(all, of_node))),
        _ => None,
    }
}

fn layout(dice: &mut Dice<'_>) -> String {
    match dice.up_to(12) {
        1 | 2 => "--hint=nomultithread".to_owned(),
        3 => format!("--hint={}", dice.one_of(&["multithread", "compute_bound", "memory_bound"])),
        4 | 5 => format!("--threads-per-core={}", dice.up_to(2)),
        6 | 7 => format!("--ntasks-per-core={}", dice.up_to(2)),
        8 => format!("--ntasks-per-socket={}", dice.up_to(4)),
        9 => format!("--sockets-per-node={}", dice.up_to(2)),
        10 => format!("--cores-per-socket={}", dice.up_to(4)),
        11 => format!("--mincpus={}", dice.up_to(8)),
        _ => format!("-B{}:{}", dice.up_to(2), dice.up_to(3)),
    }
}

impl Machine {
    fn new(dice: &mut Dice<'_>) -> Self {
        let layout = (dice.one_of(&[1, 2, 2, 4]), dice.one_of(&[1, 2, 2]));
        let cpus = layout.0 * layout.1 * dice.one_of(&[1, 2, 2, 3, 4, 4, 6, 8]);
        let count = dice.one_of(&[1, 2, 2, 4, 4, 8]);
        Self {
            cpus,
            layout: dice.percent(75).then_some(layout),
            memory_mib: cpus * dice.one_of(&[900, 1000, 2000, 2000, 3900, 8000]),
            gpus: match dice.up_to(20) {
                1..=3 => vec![("", count)],
                4..=7 => vec![("ka", count)],
                8 | 9 => vec![("ka", count), ("kb", dice.up_to(2))],
                _ => Vec::new(),
            },
            other_gres: match dice.up_to(12) {
                1 => vec!["nic:2", "scratch:200G"],
                2 => vec!["nic:3", "fpga:u1:2"],
                3 => vec!["fpga:u2:1", "scratch:100G"],
                _ => Vec::new(),
            },
            features: dice.one_of(&[&[][..], &["fa"], &["fa", "fb"], &["fa", "fb"]]).to_vec(),
            tmp_disk_mib: dice.one_of(&[None, None, Some(1000), Some(20_000)]),
        }
    }

    /// It has two sockets of two cores.
    pub(super) fn with_gpus(count: u32) -> Self {
        let (layout, gpus) = (Some((2, 1)), vec![("", count)]);
        Self { cpus: 4, layout, memory_mib: 8000, gpus, ..Self::default() }
    }

    /// It has two sockets of six cores, four GPUs, and the feature `fa`.
    pub(super) fn with_a_feature_and_gpus() -> Self {
        Self { cpus: 12, memory_mib: 24_000, features: vec!["fa"], ..Self::with_gpus(4) }
    }

    /// It has one socket of three cores, each with two threads.
    pub(super) fn with_threads() -> Self {
        Self { cpus: 6, layout: Some((1, 2)), memory_mib: 5400, ..Self::default() }
    }

    /// It has two sockets of three cores, each with two threads, and two GPUs.
    pub(super) fn with_threads_and_gpus() -> Self {
        Self { cpus: 12, layout: Some((2, 2)), memory_mib: 10_800, ..Self::with_gpus(2) }
    }

    /// It has four sockets of four cores, and one GPU.
    pub(super) fn with_four_sockets_and_a_gpu() -> Self {
        Self { cpus: 16, layout: Some((4, 1)), memory_mib: 16_000, ..Self::with_gpus(1) }
    }

    /// It has less memory for each CPU than a job gets by default.
    pub(super) fn short_of_memory() -> Self {
        let (layout, other_gres) = (Some((4, 2)), vec!["nic:4"]);
        Self { cpus: 48, layout, memory_mib: 43_200, other_gres, ..Self::default() }
    }

    fn gres(&self) -> Vec<String> {
        let gpus = self.gpus.iter().map(|(kind, count)| format!("gpu:{kind}:{count}"));
        let others = self.other_gres.iter().map(|&gres| gres.to_owned());
        gpus.map(|gres| gres.replace("::", ":")).chain(others).collect()
    }

    /// As an administrator would declare it in slurm.conf.
    pub(super) fn slurm_keys(&self) -> String {
        let mut keys = format!("CPUs={} RealMemory={}", self.cpus, self.memory_mib);
        if let Some((sockets, threads)) = self.layout {
            let cores = self.cpus / sockets / threads;
            keys += &format!(" Sockets={sockets} CoresPerSocket={cores} ThreadsPerCore={threads}");
        }
        let disk = self.tmp_disk_mib.map(|size| size.to_string()).unwrap_or_default();
        let (gres, features) = (self.gres().join(","), self.features.join(","));
        for (key, value) in [("Gres", gres), ("Features", features), ("TmpDisk", disk)] {
            if !value.is_empty() {
                keys += &format!(" {key}={value}");
            }
        }
        keys
    }

    /// Its lines in gres.conf.
    pub(super) fn gres_conf(&self) -> impl Iterator<Item = String> {
        self.gpus.iter().map(|(kind, count)| {
            format!("Name=gpu Type={kind} File=/dev/gpu{kind}[1-{count}]").replace("Type= ", "")
        })
    }

    /// As an administrator would describe it to the manager.
    pub(super) fn config_keys(&self) -> String {
        let (cpus, memory, features) = (self.cpus, self.memory_mib, self.features.join(", "));
        let mut keys = format!("cores: {cpus}, memory: {memory}MiB, features: [{features}]");
        if let Some((sockets, threads)) = self.layout {
            keys += &format!(", sockets: {sockets}, threads_per_core: {threads}");
        }
        if let Some(size) = self.tmp_disk_mib {
            keys += &format!(", tmp_disk: {size}MiB");
        }
        let others = &self.other_gres;
        keys + &match self.gpus[..] {
            [("", count)] => format!(", gpus: {count}, gres: {others:?}"),
            [(kind, count)] => format!(", gpus: {count}, gpu_type: {kind}, gres: {others:?}"),
            _ => format!(", gres: {:?}", self.gres()),
        }
    }
}
