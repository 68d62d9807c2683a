//! A real slurmdbd on MariaDB, and users other than root.

use std::process::Command;

use super::slurm::{JOBS, Slurm, start_munge};
use super::{serve, sh, wait_for_port};
use crate::support::wait_until;

const SLURMDBD_CONF: &str = "\
DbdHost=localhost
SlurmUser=root
PidFile=/run/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
";
const MARIADB: [&str; 4] =
    ["--no-defaults", "--user=root", "--datadir=/run/lab/mysql", "--innodb-log-file-size=8M"];

/// Starts slurmdbd, with more lines for its configuration. Returns the lines for slurm.conf.
pub(super) fn start_database(extra_conf: &str) -> &'static str {
    // slurmdbd finds what an association inherits by a stored procedure, and those need MariaDB's own
    // tables. Without them it reads garbage, and it or the controller crashes.
    sh(&format!(
        "mkdir mysql; (umask 077; echo '{SLURMDBD_CONF}{extra_conf}' >slurmdbd.conf)
         {{ echo 'create database mysql;'; echo 'use mysql;'; cat /usr/share/m*/m*_system_tables.sql; }} |
             mariadbd {} --bootstrap",
        MARIADB.join(" ")
    ));
    let access = ["--skip-grant-tables", "--bind-address=127.0.0.1", "--socket=/run/mysql"];
    serve("mariadb", Command::new("mariadbd").args(MARIADB).args(access));
    wait_for_port(3306);
    start_munge();
    serve("slurmdbd", Command::new("slurmdbd").arg("-D"));
    wait_for_port(6819);
    "AccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageHost=127.0.0.1\n"
}

/// A cluster that enforces associations, QOS and limits. The arguments are those of
/// [`Slurm::with_own_nodes`].
pub(super) fn cluster(nodes: &[&str], extra_conf: &str) -> Slurm {
    // slurmrestd's tokens must be good for slurmdbd too.
    let tokens = extra_conf.lines().filter(|line| line.starts_with("AuthAlt"));
    let database = start_database(&tokens.collect::<Vec<_>>().join("\n"));
    let conf = format!("{database}AccountingStorageEnforce=limits,qos\n{extra_conf}");
    let slurm = Slurm::with_own_nodes(nodes, &conf);
    wait_until("the cluster has registered", || {
        sh("sacctmgr -nP show cluster format=ControlPort") == "6817"
    });
    slurm
}

/// Runs `sacctmgr` for each line.
pub(super) fn sacctmgr(lines: &str) {
    for line in lines.lines() {
        sh(&format!("sacctmgr --immediate {line}"));
    }
}

/// Gives a user an association, and waits until the controller knows of it.
pub(super) fn enrol(user: &str, account: &str, keys: &str) {
    sacctmgr(&format!("add user {user} account={account} {keys}"));
    wait_until("the controller knows the user", || {
        sh("scontrol -o show assoc_mgr flags=assoc")
            .contains(&format!("Account={account} UserName={user}("))
    });
}

/// Makes Unix users, for this lab alone, each with a group of the same name. `groups` are further
/// ones, each with its members separated by commas. It must be called before Slurm starts.
///
/// `sbatch --uid NAME` then submits a job as one of them.
pub(super) fn add_users(users: &[&str], groups: &[(&str, &str)]) {
    sh(
        "cp /etc/passwd /etc/group .; mount --bind passwd /etc/passwd; mount --bind group /etc/group",
    );
    for (id, user) in (50_001..).zip(users) {
        sh(&format!("echo {user}:x:{id}:{id}::/:/bin/sh >>passwd; echo {user}:x:{id}: >>group"));
    }
    for (id, (group, members)) in (60_001..).zip(groups) {
        sh(&format!("echo {group}:x:{id}:{members} >>group"));
    }
}

/// Submits a job as `user`, and returns its id.
pub(super) fn sbatch(user: &str, options: &str, work: &str) -> String {
    sh(&format!(
        "setpriv --reuid {user} --regid {user} --init-groups \
         sbatch --parsable -D / -o /dev/null --wrap '{work}' {options}"
    ))
}

/// Lets every user's jobs report their start and end. It must be called after Slurm has started.
pub(super) fn open_reports_to_all() {
    sh(&format!("cd {JOBS}; touch started finished; chmod 666 started finished"));
}
