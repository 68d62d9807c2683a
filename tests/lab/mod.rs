//! Real servers, private to one test.
//!
//! Each test runs again inside new network, mount and process namespaces. So it has loopback and
//! nothing else, may use any port, and all that it started dies with it, however it ends.

mod accounting;
mod benchmarks;
mod browser;
mod clouds;
mod command_site;
mod conformance;
mod dashboard;
mod deadlines;
mod differential;
#[cfg(feature = "ec2")]
mod ec2;
#[cfg(feature = "ec2")]
mod ec2_faults;
mod ends;
#[cfg(feature = "postgres")]
mod failover;
mod federation;
mod feedback;
mod first_hour;
mod host;
mod htcondor;
mod job_owner;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod last_look;
mod lease;
mod manual;
mod moab_site;
mod money;
#[cfg(feature = "ec2")]
mod moto;
mod notices;
mod operating;
mod pilots;
mod placeholders;
#[cfg(feature = "postgres")]
mod postgres;
mod power_save;
#[cfg(feature = "ec2")]
mod proxy;
mod queue;
mod registry;
mod requests;
mod rolling;
mod rules;
mod sinks;
mod slurm;
mod slurm_adapter;
mod slurm_conf;
mod slurmrestd;
mod soak;
mod spool;
mod ssh;
mod sshd;
mod tardis;
mod trouble;
mod warm;

use std::fs::File;
use std::net::TcpStream;
use std::process::{Command, Stdio};

use crate::support::{text, wait_until};

/// A fresh file system in each lab. It is short, as a job's socket path must be.
const ROOT: &str = "/run/lab";
/// Outside a lab no such file exists, which keeps Slurm's commands from searching DNS.
pub(crate) const SLURM_CONF: &str = "/run/lab/slurm.conf";
const INSIDE: &str = "DRONEKEEPER_LAB";
const PASSED_ON: [&str; 12] = [
    "JOB_LOGS",
    "PATIENCE",
    "SEED",
    "CASES",
    "KUBERNETES",
    "MOTO_SERVER",
    "NEWER_SLURM",
    "ALL_ON_SLURM",
    "PROPTEST_RNG_SEED",
    "SCREENSHOTS",
    "HTCONDOR",
    "TARDIS",
];

/// The shell stays as process 1, to reap the daemons' orphans.
const ENTER: &str = r#"
    set -e
    ip link set lo up
    ip address add 127.0.0.2/8 dev lo # without a second address, getaddrinfo sees no network
    ip route flush table local 127.0.0.0/8
    ip route add local 127.0.0.0/8 dev lo # with no source of its own; see `become`
    hostname localhost
    mount -t tmpfs -o mode=755 tmpfs /run
    mkdir /run/lab /run/munge /run/sshd
    mkdir -m 1777 /run/lab/tmp
    printf '127.0.0.1 %s\n' localhost controller >/run/lab/hosts
    mount --bind /run/lab/hosts /etc/hosts
    "$@"
    exit"#;

/// Runs `test` in a lab of its own.
fn isolated(test: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        std::env::var("ALL_ON_SLURM").iter().for_each(|root| switch_to(root));
        return test();
    }
    let name = std::thread::current().name().unwrap().to_owned();
    // Slurm's daemons need to be root. Whoever else runs the tests gets there through sudo.
    let as_root: &[&str] = if rustix::process::geteuid().is_root() { &[] } else { &["sudo", "-n"] };
    let path = format!("PATH={}:/usr/sbin:/sbin", std::env::var("PATH").unwrap());
    let output = Command::new("env")
        .args(as_root)
        .args([
            "env",
            &path,
            "TMPDIR=/run/lab/tmp",
            &format!("{INSIDE}=1"),
            &format!("SLURM_CONF={SLURM_CONF}"),
        ])
        .args(crate::support::NO_AWS.map(|(name, value)| format!("{name}={value}")))
        .args(
            PASSED_ON
                .iter()
                .filter_map(|name| Some(format!("{name}={}", std::env::var(name).ok()?))),
        )
        .args(["setpriv", "--pdeathsig", "KILL"])
        .args(["unshare", "--net", "--mount", "--uts", "--pid", "--mount-proc", "--kill-child"])
        .args(["bash", "-c", ENTER, "lab"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", &name, "--nocapture", "--include-ignored"])
        .output()
        .expect("the lab needs util-linux");
    let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
    // The test's own panic is on standard error. It comes first, so that a log that is cut short
    // still shows it.
    assert!(
        output.status.success() && stdout.contains("1 passed"),
        "{stderr}\n{stdout}\n(The lab needs root and real servers; tests/run sees to both.)"
    );
    eprint!("{stderr}");
}

/// The same, on the Slurm that tests/run has unpacked from Debian's next release.
fn on_newer_slurm(test: impl FnOnce()) {
    isolated(|| {
        switch_to(&std::env::var("NEWER_SLURM").expect("tests/run sets NEWER_SLURM"));
        test();
    });
}

/// Lays an unpacked Slurm over the installed one, in this lab alone.
fn switch_to(root: &str) {
    sh(&format!(
        "mkdir -p /run/unpacked; mount --bind {root} /run/unpacked
         echo CgroupPlugin=disabled >cgroup.conf
         mount --bind {root}/usr/lib/*/slurm-wlm /usr/lib/*/slurm-wlm
         for program in {root}/programs/*; do
             ! installed=$(command -v ${{program##*/}}) || mount --bind $program $installed
         done"
    ));
}

/// Runs a shell script, which must succeed, and returns what it printed.
#[track_caller]
fn sh(script: &str) -> String {
    let output = Command::new("bash").args(["-ec", script]).current_dir(ROOT).output().unwrap();
    assert!(output.status.success(), "{script}: {}{}", text(&output.stdout), text(&output.stderr));
    text(&output.stdout).trim().to_owned()
}

/// Starts a server that lives as long as the lab, and returns its process id.
fn serve(name: &str, command: &mut Command) -> u32 {
    let log = File::options().create(true).append(true).open(format!("{ROOT}/{name}.log")).unwrap();
    // A server that crashes must not leave its core in the checkout.
    if command.get_current_dir().is_none() {
        command.current_dir(ROOT);
    }
    let started = command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn();
    started.unwrap_or_else(|error| panic!("cannot start {name}: {error}")).id()
}

fn log(name: &str) -> String {
    std::fs::read_to_string(format!("{ROOT}/{name}.log")).unwrap_or_default()
}

fn wait_for_port(port: u16) {
    wait_until(&format!("port {port} is open"), || TcpStream::connect(("127.0.0.1", port)).is_ok());
}
