//! Compares the planner with real Slurm on made-up requests and machine types: does the job start
//! on such machines, and on how few?
//!
//! Each case has a machine type, a partition and [`NODES`] drained nodes to itself. While its job
//! waits, `plan` says how many machines it would launch. Then the nodes are put into service one at
//! a time, and the test notes with how many Slurm starts the job. They are power-saved nodes, so
//! Slurm allocates them although they have no daemon, and one controller can try hundreds of cases.
//! Each case on which the two disagree then goes to [`feedback`].
//!
//! `SEED` picks other cases, and `CASES` says how many.

mod cases;
mod feedback;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Write;
use std::process::Command;

use self::cases::{Case, LARGE};
use super::command_site::config;
use super::slurm::Slurm;
use super::slurmrestd::{slurmrestd, tokens};
use super::{ROOT, SLURM_CONF, isolated, on_newer_slurm, serve, sh};
use crate::support::{Project, column, wait_until};

/// How many nodes a case has, which is also the quota of its machine type.
const NODES: u64 = 8;
const CASES_PER_CLUSTER: usize = 64;

/// The values of `SelectTypeParameters`, one for each cluster in turn. `CR_Socket_Memory` is not among
/// them: there Slurm often chooses nodes for a job, and then finds that their memory is too small.
const WAYS_TO_ALLOCATE: [&str; 8] = [
    "CR_Core_Memory",
    "CR_CPU_Memory",
    "CR_Core",
    "CR_Core_Memory",
    "CR_Socket",
    "CR_Core_Memory,CR_ONE_TASK_PER_CORE",
    "CR_CPU",
    "CR_Core_Memory",
];

const CONF: &str = "\
MaxNodeCount=5000
GresTypes=gpu,nic,fpga,scratch
Licenses=solver:100000
SuspendProgram=/bin/true
ResumeProgram=/bin/true
SuspendTime=3600
ResumeTimeout=3600
SchedulerType=sched/builtin
SchedulerParameters=sched_interval=1,batch_sched_delay=0,default_queue_depth=10000,sched_min_interval=0
";

const REST: &str =
    "rest: {url: 'http://127.0.0.1:6820', token_command: [/usr/bin/scontrol, token]}";

/// A case that `sbatch` has accepted. Both counts are 0 for a job that no number of nodes starts.
struct Outcome {
    case: Case,
    allocation: &'static str,
    by_slurm: u64,
    by_commands: u64,
    by_rest: u64,
}

impl Outcome {
    fn agrees(&self) -> bool {
        [self.by_commands, self.by_rest] == [self.by_slurm; 2]
    }
}

/// A slurmctld that can be given another cluster.
struct Controller {
    base_conf: String,
}

impl Controller {
    fn start() -> Self {
        // A failure is not explained by the state of the last cluster, which this would print.
        drop(Slurm::start(&format!("{}{CONF}", tokens())));
        Self { base_conf: std::fs::read_to_string(SLURM_CONF).unwrap() }
    }

    /// Starts it afresh, with more lines for slurm.conf, and with this gres.conf.
    fn restart(&self, more_conf: &str, gres_conf: &str) {
        sh("kill -9 $(cat /run/slurmctld.pid)");
        wait_until("the controller is gone", || sh("ss -Hltn sport = :6817").is_empty());
        sh("rm -r state /run/slurmctld.pid; mkdir state");
        std::fs::write(SLURM_CONF, format!("{}{more_conf}", self.base_conf)).unwrap();
        std::fs::write(format!("{ROOT}/gres.conf"), gres_conf).unwrap();
        serve("slurmctld", Command::new("slurmctld").args(["-D", "-i"]));
        super::wait_for_port(6817);
    }
}

fn declare(name: &str, keys: &str) -> String {
    let addresses = ["127.0.0.1"; NODES as usize].join(",");
    format!("NodeName={name}[1-{NODES}] NodeAddr={addresses} State=CLOUD {keys}\n")
}

fn large_nodes() -> String {
    declare("large", LARGE)
}

fn slurm_conf(cases: &[Case], allocation: &str) -> String {
    let mut conf = format!("SelectTypeParameters={allocation}\n{}", large_nodes());
    conf += &declare("marker", "RealMemory=1000 Features=elsewhere");
    writeln!(conf, "PartitionName=marker Nodes=marker[1-{NODES}]").unwrap();
    for (at, case) in cases.iter().enumerate() {
        conf += &declare(&format!("c{at}n"), &case.machine.slurm_keys());
        let large = if case.has_large_nodes { format!(",large[1-{NODES}]") } else { String::new() };
        writeln!(conf, "PartitionName=c{at} Nodes=c{at}n[1-{NODES}]{large}").unwrap();
    }
    conf
}

/// The controller reads this for nodes that have never registered. Without it, it would not know the
/// devices of their GPUs, and would count those otherwise than on a real node.
fn gres_conf(cases: &[Case]) -> String {
    // It parses the whole file once for each node, so equal lines are joined.
    let mut lines = BTreeMap::<String, Vec<String>>::new();
    for (at, case) in cases.iter().enumerate() {
        for line in case.machine.gres_conf() {
            lines.entry(line).or_default().push(format!("c{at}n[1-{NODES}]"));
        }
    }
    lines.iter().map(|(line, nodes)| format!("NodeName={} {line}\n", nodes.join(","))).collect()
}

/// Starts the controller afresh with these cases, and submits their jobs. Returns the cases that
/// `sbatch` has accepted, by index. The error is a case that has crashed the controller.
fn submit(controller: &Controller, cases: &[Case], allocation: &str) -> Result<Vec<usize>, usize> {
    controller.restart(&slurm_conf(cases, allocation), &gres_conf(cases));
    let mut script = "scontrol update NodeName=ALL State=DRAIN Reason=later\n".to_owned();
    for (at, Case { options, .. }) in cases.iter().enumerate() {
        writeln!(
            script,
            "if said=$(sbatch -Q -o /dev/null -p c{at} {options} --wrap true 2>&1); then echo {at}
             elif [[ $said == *'Zero Bytes'* ]]; then echo crash {at}; exit; fi"
        )
        .unwrap();
    }
    let said = sh(&script);
    match said.split_once("crash ") {
        Some((_, at)) => Err(at.parse().unwrap()),
        None => Ok(said.lines().map(|at| at.parse().unwrap()).collect()),
    }
}

/// By machine type: how many machines `plan` would launch.
fn ask_the_planner(cases: &[Case], batch: &str) -> HashMap<String, u64> {
    let machine_type = |(at, case): (usize, &Case)| {
        let keys = case.machine.config_keys();
        format!("c{at}: {{{keys}, partitions: [c{at}], quota: {{drones: {NODES}}}}}")
    };
    let types: Vec<String> = cases.iter().enumerate().map(machine_type).collect();
    let project = Project::new(&config(batch, "{type: queue}", &types.join(", ")));
    project.script("site", "true");
    if !batch.is_empty() {
        // A failure of slurmrestd must not be hidden by the commands taking its place.
        project.script("bin/squeue", "[[ $* == --version ]] && exec /usr/bin/squeue --version");
    }
    let launch = &project.json(&["plan"])["launch"];
    let counts = column(launch, "count").into_iter().map(|count| count.parse().unwrap());
    column(launch, "machine_type").into_iter().zip(counts).collect()
}

/// By partition: how many nodes were in service when Slurm last started a job there.
fn ask_slurm(cases: usize) -> HashMap<String, u64> {
    let (mut needed, mut started) = (HashMap::new(), HashSet::new());
    for nodes in 1..=NODES {
        let next: Vec<String> = (0..cases).map(|at| format!("c{at}n{nodes}")).collect();
        // Jobs are tried in the order of their submission. So when the marker has been given its
        // node, the scheduler has tried all the others on theirs.
        sh(&format!(
            "scontrol update NodeName={},marker{nodes} State=UNDRAIN
             sbatch -Q -o /dev/null -p marker --exclusive --wrap true",
            next.join(",")
        ));
        wait_until("the scheduler has passed", || sh("squeue -h -p marker -t PENDING").is_empty());
        for job in sh("squeue -h -r -t CONFIGURING,RUNNING -o '%P %i'").lines() {
            if started.insert(job.to_owned()) {
                needed.insert(job.split(' ').next().unwrap().to_owned(), nodes);
            }
        }
    }
    needed
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |number| number.parse().unwrap())
}

fn compare(default_cases: u64) {
    let (seed, wanted) = (setting("SEED", 1), setting("CASES", default_cases) as usize);
    let mut rng = fastrand::Rng::with_seed(seed);
    let controller = Controller::start();
    slurmrestd();

    let (mut outcomes, mut rejected) = (Vec::new(), 0);
    for allocation in WAYS_TO_ALLOCATE.into_iter().cycle() {
        if outcomes.len() >= wanted {
            break;
        }
        let mut cases: Vec<Case> = (0..CASES_PER_CLUSTER).map(|_| Case::new(&mut rng)).collect();
        let accepted = loop {
            match submit(&controller, &cases, allocation) {
                Ok(accepted) => break accepted,
                Err(at) => {
                    eprintln!("slurmctld crashes: {}", cases.remove(at).describe(allocation))
                }
            }
        };
        assert!(accepted.len() > cases.len() / 4, "sbatch rejects most requests");
        rejected += cases.len() - accepted.len();
        let (by_commands, by_rest) = (ask_the_planner(&cases, ""), ask_the_planner(&cases, REST));
        let by_slurm = ask_slurm(cases.len());
        outcomes.extend(accepted.into_iter().map(|at| {
            let count = |counts: &HashMap<String, u64>| counts.get(&format!("c{at}")).copied();
            Outcome {
                case: cases[at].clone(),
                allocation,
                by_slurm: count(&by_slurm).unwrap_or(0),
                by_commands: count(&by_commands).unwrap_or(0),
                by_rest: count(&by_rest).unwrap_or(0),
            }
        }));
    }
    outcomes.truncate(wanted);

    let share = |holds: fn(&Outcome) -> bool| outcomes.iter().filter(|it| holds(it)).count();
    let agreed = share(Outcome::agrees);
    eprintln!(
        "Seed {seed}: {agreed} of {wanted} agree. {} never start, and {} need several nodes. \
         sbatch rejected {rejected} more.",
        share(|it| it.by_slurm == 0),
        share(|it| it.by_slurm > 1),
    );
    let others = || (1..).zip(outcomes.iter().filter(|outcome| !outcome.agrees()));
    for (at, Outcome { case, allocation, by_slurm, by_commands, by_rest }) in others() {
        let counts = format!("Slurm {by_slurm}, commands {by_commands}, slurmrestd {by_rest}");
        eprintln!("{at}. {counts}: {}", case.describe(allocation));
    }
    for (at, Outcome { case, allocation, by_slurm, .. }) in others() {
        eprintln!("{at}. {}", feedback::resolve(&controller, case, allocation, *by_slurm > 0));
    }
    assert!(share(|it| it.by_slurm > 1) * 4 > wanted, "the cases are too easy");
    assert!(agreed * 100 >= wanted * 99);
}

#[test]
fn the_planner_agrees_with_slurm() {
    isolated(|| compare(200));
}

#[test]
fn the_planner_agrees_with_a_newer_slurm() {
    on_newer_slurm(|| compare(200));
}

#[test]
#[ignore = "takes minutes"]
fn on_a_thousand_requests() {
    isolated(|| compare(1000));
}

#[test]
#[ignore = "takes minutes"]
fn on_a_thousand_requests_to_a_newer_slurm() {
    on_newer_slurm(|| compare(1000));
}
