//! A script: configuration, a line `---`, and then one step on each line.

use std::time::Duration;

use dronekeeper_api::{Name, duration};
use serde::Deserialize;
use serde::de::IntoDeserializer;

use crate::config::{Config, Overrides};
use crate::planner::Order;

/// What a script's own configuration is laid over.
const DEFAULTS: &str = "\
<<:
  name: test
  batch_system: {type: simulated}
  demand: {type: queue}
  timeouts: {join: 10m, lost: 10m, held: 20m}
  sites: {cloud: {type: simulated, machine_types: {m: {cores: 4, memory: 8GiB, boot_time: 1m}}}}
";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Fault {
    // Of reads.
    Fails,
    Hangs,
    /// Answers come late, and so out of order.
    Late,
    /// No machines, or no nodes.
    Empty,
    /// Some machines or nodes are missing.
    Partial,
    /// Neither nodes nor jobs, as from a controller that has lost its state.
    Blank,
    /// The nodes can be read and the queue cannot, so some jobs do not show.
    HidesJobs,
    /// New machines are missing for a minute.
    Lags,

    // Of actions.
    LosesReplies,
    LosesCalls,
    /// Calls take effect late, some only after their time-out.
    Slow,
    /// A termination waits for up to its time-out before it leaves, and can be cut off meanwhile.
    SlowLogin,
    Refuses,
    Throttles,
    NoCapacity,
    /// A repeated launch starts a second machine.
    Doubles,
    /// A launch is refused after it has made its machines.
    RefusesTooLate,
    /// Machines are listed as booting for ever.
    NeverBoots,
    /// Machines run and never join.
    BrokenImage,
    /// Machines disappear half a minute after they have booted.
    DieYoung,
    /// Machines wait in a queue for up to twice `timeouts.join`.
    Queues,

    /// Calls of Slurm's power-save programs never arrive.
    LosesHooks,

    // No faults, but ways in which systems differ.
    ReportsAddresses,
    ListsEndedMachines,
    HidesSleepers,
    /// A pilot's script ignores that it is to join drained.
    JoinsOpen,
    /// The jobs that wake nodes cannot be requeued.
    CannotRequeue,
}

/// What can befall a drone's machine or node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Mishap {
    Reclaim,
    Stop,
    KillDaemon,
    /// An administrator drains the node.
    Hold,
    /// An administrator resumes the node, whoever drained it.
    Undrain,
    /// An epilog hangs, so the node is completing for ever.
    HangEpilog,
    /// The controller loses the node's record and jobs, and its daemon does not register again.
    Forget,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Crash {
    Now,
    /// These wait for the next plan that has an action.
    BeforeCommit,
    AfterCommit,
    AfterDispatch,
    LosingTheRegistry,
}

#[derive(Debug, Clone)]
pub(super) enum Step {
    /// `jobs 3 of 4 cores on 2 nodes for 10m`: the cores are those on each node. With
    /// `limited` before the count, they have that time limit.
    Jobs {
        count: u32,
        cores: u64,
        nodes: u32,
        runtime: Duration,
        has_limit: bool,
    },
    /// `wait 5m`
    Wait(Duration),
    /// `fault cloud loses-replies 50%`; the target is a site or `batch`.
    Fault(Name, Fault, f64),
    /// `mend cloud`
    Mend(Name),
    /// `limit cloud 96`: the provider's own quota, in machines.
    Limit(Name, usize),
    /// `reclaim 2 at cloud`
    Mishap(Mishap, usize, Name),
    /// `resume`: the administrator gives back all nodes.
    Resume,
    /// `stranger at cloud`: a machine with our mark that this registry knows nothing of.
    Stranger(Name),
    /// `crash after-commit`
    Crash(Crash),
    /// `clock +2h`, `clock -2h`. A clock is only ever set back across a restart.
    Clock(i64),
    /// `drain 2 at cloud` and `force 2 at cloud`
    OrderOut {
        count: usize,
        site: Name,
        is_forced: bool,
    },
    /// `pause`, `pause cloud`, `wind-down` and `wind-down --force`
    Order(Order),
    Unpause,
    /// `change cloud`: the manager starts again, with other images for the site's machine types.
    Change(Name),
    /// `walltime cloud 1h`: the site takes each machine back so long after its start.
    Walltime(Name, Duration),
    /// `terminate-batch cloud 1`: the most machines that the site ends in one call.
    TerminateBatch(Name, usize),
    /// `move cloud`: the manager starts again, with a site that leads nowhere; or is put back.
    Move(Name),
    /// `other-account cloud`: the manager starts again, with keys that lead to an empty account in
    /// which every termination succeeds; or they are put back.
    OtherAccount(Name),
    /// `declare-open cloud`: the configuration says that the site's scripts do not join drained.
    DeclareOpen(Name),
    /// `reload every 2m`
    ReloadEvery(Duration),
    /// `disk full` and `disk free`
    DiskFull(bool),
    /// `show`: the truth, for the timeline.
    Show,
    /// `settle`: all faults and pauses end, and the pool must come to rest.
    Settle,
}

pub(super) fn parse(script: &str) -> (Config, Vec<(&str, Step)>) {
    let (config, steps) = script.split_once("---\n").unwrap();
    let config =
        Config::parse(&format!("{DEFAULTS}{config}"), "script".as_ref(), &Overrides::default());
    let lines =
        steps.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    (
        config.unwrap_or_else(|error| panic!("{error}")),
        lines.map(|line| (line, step(line))).collect(),
    )
}

fn step(line: &str) -> Step {
    fn word<'a, T: Deserialize<'a>>(word: &'a str) -> T {
        T::deserialize(word.into_deserializer())
            .unwrap_or_else(|error: serde::de::value::Error| panic!("{error}"))
    }
    let span = |text| duration::parse(text).unwrap();
    let (line, has_limit) =
        (line.replace("jobs limited", "jobs"), line.starts_with("jobs limited"));
    let jobs = |count: &str, cores: &str, nodes: &str, runtime| Step::Jobs {
        count: count.parse().unwrap(),
        cores: cores.parse().unwrap(),
        nodes: nodes.parse().unwrap(),
        runtime: span(runtime),
        has_limit,
    };
    match line.split(' ').collect::<Vec<_>>()[..] {
        ["jobs", count, "of", cores, "cores", "for", runtime] => jobs(count, cores, "1", runtime),
        ["jobs", count, "of", cores, "cores", "on", nodes, "nodes", "for", runtime] => {
            jobs(count, cores, nodes, runtime)
        }
        ["wait", time] => Step::Wait(span(time)),
        ["fault", target, fault] => Step::Fault(target.into(), word(fault), 1.0),
        ["fault", target, fault, percent] => Step::Fault(
            target.into(),
            word(fault),
            percent.trim_end_matches('%').parse::<f64>().unwrap() / 100.0,
        ),
        ["mend", target] => Step::Mend(target.into()),
        ["limit", site, machines] => Step::Limit(site.into(), machines.parse().unwrap()),
        ["stranger", "at", site] => Step::Stranger(site.into()),
        [order @ ("drain" | "force"), count, "at", site] => Step::OrderOut {
            count: count.parse().unwrap(),
            site: site.into(),
            is_forced: order == "force",
        },
        ["pause"] => Step::Order(Order::Pause(None)),
        ["pause", site] => Step::Order(Order::Pause(Some(site.into()))),
        ["wind-down"] => Step::Order(Order::WindDown),
        ["wind-down", "--force"] => Step::Order(Order::ForcedWindDown),
        ["walltime", site, time] => Step::Walltime(site.into(), span(time)),
        ["terminate-batch", site, most] => Step::TerminateBatch(site.into(), most.parse().unwrap()),
        ["move", site] => Step::Move(site.into()),
        ["other-account", site] => Step::OtherAccount(site.into()),
        ["declare-open", site] => Step::DeclareOpen(site.into()),
        ["reload", "every", time] => Step::ReloadEvery(span(time)),
        ["disk", state @ ("full" | "free")] => Step::DiskFull(state == "full"),
        ["change", site] => Step::Change(site.into()),
        [mishap, count, "at", site] => {
            Step::Mishap(word(mishap), count.parse().unwrap(), site.into())
        }
        ["resume"] => Step::Resume,
        ["crash", when] => Step::Crash(word(when)),
        ["clock", jump] => Step::Clock(
            span(&jump[1..]).as_millis() as i64 * if jump.starts_with('-') { -1 } else { 1 },
        ),
        ["unpause"] => Step::Unpause,
        ["show"] => Step::Show,
        ["settle"] => Step::Settle,
        _ => panic!("`{line}` is no step"),
    }
}
