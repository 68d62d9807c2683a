//! `slurm`: Slurm's power-save programs, and the lines of slurm.conf.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use dronekeeper_api::{Name, Time, excerpt, hostlist, is_plain_name};
use dronekeeper_slurm::setup::{Declarations, NeededLines, PROGRAMS, needed_lines};
use serde_json::json;

use super::output::{complain, print, print_json};
use super::{DEFAULT_CONFIG, Failure, Format, block_on, catalogues};
use crate::config::{BatchConfig, Config};
use crate::hooks::{Call, Spool};
use crate::planner::{ClaimError, HookCall, Policy};

const USUAL_SLURM_CONF: &str = "/etc/slurm/slurm.conf";

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Be Slurm's ResumeProgram: ask for a machine for each node
    Resume(Nodes),
    /// Be Slurm's SuspendProgram: have the nodes' machines ended once they have no job
    Suspend(Nodes),
    /// Be Slurm's ResumeFailProgram: end the nodes' machines, and bring the nodes back later
    ResumeFail(Nodes),
    /// Print the lines of slurm.conf that the configuration needs
    Conf {
        /// The slurm.conf that they are for [default: this host's, if Slurm's commands run here]
        #[arg(long, value_name = "FILE")]
        from: Option<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Args)]
pub(super) struct Nodes {
    /// Such as cloud[01-16],gpu1
    hostlist: String,
    /// What Slurm adds when it reboots nodes for a job
    #[arg(hide = true)]
    features: Option<String>,
}

/// The process's arguments. Under the name of a power-save program they are that program's.
pub(super) fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    let name = arguments.first().and_then(|program| Path::new(program).file_name());
    let known = PROGRAMS.iter().find(|(_, known)| name.is_some_and(|name| name == *known));
    if let Some(verb) = known.and_then(|(_, name)| name.strip_prefix("dronekeeper-")) {
        arguments.splice(..1, ["dronekeeper", "slurm", verb].map(OsString::from));
    }
    arguments
}

/// Slurm gives its programs no environment but `SLURM_CONF`, so the file may lie beside that.
pub(super) fn config_beside_slurm_conf() -> Option<PathBuf> {
    let beside = Path::new(&std::env::var_os("SLURM_CONF")?).with_file_name("dronekeeper.yaml");
    // It may be a link, and relative paths in the file must lead where they lead the manager.
    beside.canonicalize().ok().filter(|_| !Path::new(DEFAULT_CONFIG).exists())
}

pub(super) fn run(mut config: Config, command: Command) -> Result<(), Failure> {
    match command {
        Command::Resume(nodes) => hook(&config, HookCall::Resume, nodes.hostlist),
        Command::Suspend(nodes) => hook(&config, HookCall::Suspend, nodes.hostlist),
        Command::ResumeFail(nodes) => hook(&config, HookCall::ResumeFail, nodes.hostlist),
        Command::Conf { from, format } => {
            block_on(catalogues::complete(&mut config, false))?;
            conf(&config, from.as_deref(), format)
        }
    }
}

fn conf(config: &Config, from: Option<&Path>, format: Format) -> Result<(), Failure> {
    let program =
        std::env::current_exe().map_err(|error| Failure::Io("find this program".into(), error))?;
    let declared = match from {
        Some(file) => Some(Declarations::read(file)?),
        None => local_slurm_conf(config),
    };
    let NeededLines { lines, warnings } =
        needed_lines(&config.requirements(), declared.as_ref(), &program);
    warnings.iter().for_each(|warning| complain(&format!("warning: {warning}")));
    if format.json { print_json(&json!({ "lines": lines })) } else { print(&lines.join("\n")) }
}

/// The file that Slurm's commands would read here, if it is that of the manager's cluster.
fn local_slurm_conf(config: &Config) -> Option<Declarations> {
    let is_local = matches!(&config.batch_system, BatchConfig::Slurm(it) if it.is_local_cluster());
    let file = std::env::var_os("SLURM_CONF").map_or(USUAL_SLURM_CONF.into(), PathBuf::from);
    let read = (is_local && file.exists()).then(|| Declarations::read(&file))?;
    read.inspect_err(|error| complain(&format!("warning: {error}"))).ok()
}

/// Asks no other system and starts no runtime, as slurmctld should not wait.
fn hook(config: &Config, kind: HookCall, nodes: String) -> Result<(), Failure> {
    let usage = |message: &str| Failure::Usage(message.to_owned());
    let spool =
        config.spool.as_ref().ok_or_else(|| usage("this needs `demand.type: power_save`"))?;
    let names = hostlist::expand(&nodes).map_err(|error| usage(&error.to_string()))?;
    match names.iter().find(|name| !is_plain_name(name)) {
        Some(name) => return Err(usage(&format!("`{}` cannot be a node's name", excerpt(name)))),
        None if names.is_empty() => return Err(usage("the host list is empty")),
        None => {}
    }
    let (claimed, unclaimed) = sort_out(&config.policy, names);

    let mut is_heard = true;
    if !claimed.is_empty() {
        let nodes = hostlist::compress(&claimed);
        let mut call = Call { call: kind, given: Time::now(), nodes, jobs: BTreeMap::new() };
        let file = std::env::var_os("SLURM_RESUME_FILE").filter(|_| kind == HookCall::Resume);
        if let Some(error) = file.and_then(|file| call.read_jobs(file.as_ref()).err()) {
            complain(&format!("warning: SLURM_RESUME_FILE: {error}; each node is taken by itself"));
        }
        let folder = spool.0.display();
        spool
            .put(&call)
            .map_err(|error| Failure::Io(format!("record the order in {folder}"), error))?;
        if let Some(Err(error)) = managers_user(config, spool).map(|user| spool.admit(user)) {
            complain(&format!("warning: cannot let the manager's user into {folder}: {error}"));
        }
        is_heard = spool.wake_manager();
    }
    let absence = (!is_heard).then(|| Failure::NoManager(spool.0.display().to_string()));
    if unclaimed.is_empty() {
        return absence.map_or(Ok(()), Err);
    }
    absence.iter().for_each(|failure| complain(&format!("error: {failure}")));
    let rest = if claimed.is_empty() { "" } else { ". The order stands for the other nodes" };
    Err(usage(&format!(
        "{}: {}{rest}",
        excerpt(&hostlist::compress(&unclaimed)),
        ClaimError::Unclaimed
    )))
}

/// The registry's owner or, before the first start, that of the folder around the spool. A manager
/// that is root or this same user needs no help.
fn managers_user(config: &Config, spool: &Spool) -> Option<u32> {
    let mut places = config.settings.registry.file().into_iter().chain(spool.0.parent());
    let owner = places.find_map(|place| place.metadata().ok())?.uid();
    (owner != 0 && owner != rustix::process::geteuid().as_raw()).then_some(owner)
}

/// The nodes that may be ours, and those that certainly are not. Only the manager knows which
/// partitions a node is in.
fn sort_out(policy: &Policy, names: Vec<Name>) -> (Vec<Name>, Vec<Name>) {
    let goes_by_partitions =
        policy.machine_types.iter().any(|machine_type| machine_type.nodes.is_empty());
    names.into_iter().partition(|name| goes_by_partitions || policy.claimant(name, None).is_ok())
}
