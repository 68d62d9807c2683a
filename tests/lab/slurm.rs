//! A real slurmctld, and jobs that prove that they were not killed.

use std::cell::Cell;
use std::path::Path;
use std::process::Command;

use super::{ROOT, SLURM_CONF, log, serve, sh, wait_for_port};
use crate::support::wait_until;

/// Dynamic nodes all listen on one port, so each needs a loopback address of its own. With
/// `NoInAddrAny`, slurmd binds to whatever its host name resolves to. The lab has only loopback.
const CONF: &str = "\
ClusterName=lab
SlurmctldHost=localhost(controller)
CommunicationParameters=NoInAddrAny
SlurmctldParameters=enable_configless
SlurmUser=root
StateSaveLocation=/run/lab/state
SlurmdSpoolDir=/run/spool-%n
SlurmdPidFile=/run/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1000
SlurmdParameters=config_overrides
MaxNodeCount=100
TreeWidth=65533
ReturnToService=2
MinJobAge=3600
GresTypes=gpu
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=2
";
/// Unless a test has a line of its own for this partition.
const MAIN: &str = "PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP\n";

/// The folder that jobs report to.
pub(super) const JOBS: &str = "/run/lab/jobs";

pub(super) struct Slurm {
    submitted: Cell<usize>,
}

impl Slurm {
    pub(super) fn start(extra_conf: &str) -> Self {
        let main = if extra_conf.contains("PartitionName=main Nodes=own") { "" } else { MAIN };
        std::fs::write(SLURM_CONF, format!("{CONF}{main}{extra_conf}\n")).unwrap();
        sh(&format!("install -d -o slurm state; mkdir {JOBS}"));
        start_munge();
        serve("slurmctld", Command::new("slurmctld").arg("-D"));
        wait_for_port(6817);
        Self { submitted: Cell::new(0) }
    }

    /// The same, with nodes of the cluster's own, `own1` and so on. `nodes` has the keys of each.
    pub(super) fn with_own_nodes(nodes: &[&str], extra_conf: &str) -> Self {
        let numbered = || (1..).zip(nodes);
        let line = |(at, keys)| {
            format!("NodeName=own{at} NodeAddr=127.0.0.1 Port={} {keys}\n", 17_000 + at)
        };
        let slurm = Self::start(&(numbered().map(line).collect::<String>() + extra_conf));
        for name in numbered().map(|(at, _)| format!("own{at}")) {
            serve(&name, Command::new("slurmd").args(["-D", "-N", &name]));
            wait_until("the own node is up", || sh(&format!("sinfo -h -n {name} -o %T")) == "idle");
        }
        slurm
    }

    /// Submits `count` jobs that run until [`Slurm::release_jobs`].
    pub(super) fn submit(&self, count: usize, options: &str) {
        self.submit_idle(count, options);
        self.expect_more(count);
    }

    /// The same, for jobs that are not expected to run.
    pub(super) fn submit_idle(&self, count: usize, options: &str) {
        sbatch(count, options, &format!("until [ -e {JOBS}/release ]; do sleep 0.2; done"));
    }

    #[cfg(feature = "ec2")]
    pub(super) fn submit_lasting(&self, seconds: u32) {
        sbatch(1, "", &format!("sleep {seconds}"));
        self.expect_more(1);
    }

    pub(super) fn expect_more(&self, jobs: usize) {
        self.submitted.set(self.submitted.get() + jobs);
    }

    pub(super) fn release_jobs(&self) {
        sh(&format!("touch {JOBS}/release"));
    }

    pub(super) fn lines(&self, file: &str) -> usize {
        std::fs::read_to_string(format!("{JOBS}/{file}")).unwrap_or_default().lines().count()
    }

    pub(super) fn wait_until_all_run(&self) {
        wait_until("all jobs run", || self.lines("started") == self.submitted.get());
    }

    /// Waits for the jobs' end. Each must have started once and ended well.
    pub(super) fn assert_no_job_was_killed(&self) {
        let jobs = self.submitted.get();
        let completed = || {
            sh("squeue -h -r -t COMPLETED -o %T").lines().filter(|is| *is == "COMPLETED").count()
        };
        wait_until("all jobs have completed", || completed() == jobs);
        assert_eq!((self.lines("started"), self.lines("finished")), (jobs, jobs));
    }

    /// The names of all node records, the hidden ones too.
    pub(super) fn records(&self) -> Vec<String> {
        let shown = sh("scontrol --all --future --oneliner show node");
        let names =
            shown.lines().filter_map(|line| line.strip_prefix("NodeName=")?.split(' ').next());
        names.map(str::to_owned).collect()
    }

    pub(super) fn drone_records(&self) -> Vec<String> {
        self.records()
            .into_iter()
            .filter(|name| !name.contains("-placeholder-") && !name.starts_with("own"))
            .collect()
    }

    /// The nodes whose ends the manager has reserved.
    pub(super) fn reserved(&self) -> Vec<String> {
        let names = sh(r"scontrol -o show reservation | sed -n 's/^[^ ]*:end:\([^ ]*\).*/\1/p'");
        names.lines().map(str::to_owned).collect()
    }

    /// Waits until the manager has read the nodes `cycles` more times.
    pub(super) fn wait_for_cycles(&self, cycles: u64) {
        self.wait_for_reads(reads() + cycles);
    }

    /// Waits until the jobs have been read so often since the start.
    pub(super) fn wait_for_reads(&self, goal: u64) {
        wait_until("the manager has gone on reading", || reads() >= goal);
    }
}

/// Submits a job that runs for as long as the lab does, and returns its id.
pub(super) fn submit_endless(options: &str) -> String {
    sh(&format!("sbatch --parsable -D / -o /dev/null {options} --wrap 'sleep infinity'"))
}

/// Starts munged, unless that has been done.
pub(super) fn start_munge() {
    if Path::new(ROOT).join("munge.key").exists() {
        return;
    }
    sh("umask 077; head -c 128 /dev/urandom >munge.key");
    let files = ["key", "pid", "seed"].map(|kind| format!("--{kind}-file={ROOT}/munge.{kind}"));
    serve("munged", Command::new("munged").args(["--foreground", "--force"]).args(files));
    wait_until("munged answers", || sh("munge -n 2>/dev/null || true").starts_with("MUNGE"));
}

fn reads() -> u64 {
    sh("sdiag | sed -n 's/.*REQUEST_JOB_INFO .*count:\\([0-9]*\\).*/\\1/p'").parse().unwrap_or(0)
}

fn sbatch(count: usize, options: &str, work: &str) {
    let job = format!(
        "echo $SLURM_JOB_ID >>{JOBS}/started; {work}; echo $SLURM_JOB_ID >>{JOBS}/finished"
    );
    sh(&format!(
        "for _ in $(seq {count}); do sbatch -Q -D / -o /dev/null {options} --wrap '{job}'; done"
    ));
}

impl Drop for Slurm {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let state = sh(
                "set +e; sinfo -N -O NodeList:30,StateComplete:50,Reason; squeue -t all; for log in *.log; do grep -H -v -i mpi $log | tail -n 25; done",
            );
            eprintln!("--- Slurm ---\n{state}\n{}", log("site"));
        }
    }
}
