//! Real servers, private to one test.
//!
//! Each test runs again inside new network, mount and process namespaces. So it has loopback and
//! nothing else, may use any port, and all that it started dies with it, however it ends.

mod command_site;
mod conformance;
#[cfg(feature = "ec2")]
mod ec2;
#[cfg(feature = "ec2")]
mod ec2_faults;
#[cfg(feature = "postgres")]
mod failover;
mod host;
#[cfg(feature = "ec2")]
mod moto;
mod pilots;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "ec2")]
mod proxy;
mod queue;
mod registry;
mod slurm;
mod slurm_adapter;
mod ssh;
mod sshd;

use std::fs::File;
use std::net::TcpStream;
use std::process::{Command, Stdio};

use crate::support::{text, wait_until};

/// A fresh file system in each lab. It is short, as a job's socket path must be.
const ROOT: &str = "/run/lab";
/// Outside a lab no such file exists, which keeps Slurm's commands from searching DNS.
pub(crate) const SLURM_CONF: &str = "/run/lab/slurm.conf";
const INSIDE: &str = "DRONEKEEPER_LAB";

/// The shell stays as process 1, to reap the daemons' orphans.
const ENTER: &str = r#"
    set -e
    ip link set lo up
    ip address add 127.0.0.2/8 dev lo # without a second address, getaddrinfo sees no network
    hostname localhost
    mount -t tmpfs -o mode=755 tmpfs /run
    mkdir /run/lab /run/munge /run/sshd
    mkdir -m 1777 /run/lab/tmp
    "$@"
    exit"#;

/// Runs `test` in a lab of its own.
fn isolated(test: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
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
        .args(std::env::var("MOTO_SERVER").map(|program| format!("MOTO_SERVER={program}")))
        .args(["setpriv", "--pdeathsig", "KILL"])
        .args(["unshare", "--net", "--mount", "--uts", "--pid", "--mount-proc", "--kill-child"])
        .args(["bash", "-c", ENTER, "lab"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", &name, "--nocapture", "--include-ignored"])
        .output()
        .expect("the lab needs util-linux");
    let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
    assert!(
        output.status.success() && stdout.contains("1 passed"),
        "{stdout}\n{stderr}\n(The lab needs root and real servers; tests/run sees to both.)"
    );
    eprint!("{stderr}");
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
    let started = command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn();
    started.unwrap_or_else(|error| panic!("cannot start {name}: {error}")).id()
}

fn log(name: &str) -> String {
    std::fs::read_to_string(format!("{ROOT}/{name}.log")).unwrap_or_default()
}

fn wait_for_port(port: u16) {
    wait_until(&format!("port {port} is open"), || TcpStream::connect(("127.0.0.1", port)).is_ok());
}
