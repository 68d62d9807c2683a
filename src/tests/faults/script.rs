//! A script: configuration, a line `---`, and then one step on each line.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{JobOwner, JobShape, Name, Names, Need, duration};
use dronekeeper_simulated::{Rule, UserLimits};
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
    /// The listing has no catalogue.
    HidesPrices,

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
    /// The site gives notice, and takes the machine two minutes later.
    Notice,
    /// The same, with anything from no time to ten minutes.
    OddNotice,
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

/// `jobs 3 of 4 cores for 10m`. These may follow `cores`, in any order: `on 2 nodes`, each with that
/// many cores; `limit 2h`; `by ann`, whose account has her name; and `in own,paid`. `jobs limited 3 …` have their run time as
/// their limit.
#[derive(Debug, Clone)]
pub(super) struct Jobs {
    pub(super) count: u32,
    pub(super) shape: Arc<JobShape>,
    pub(super) owner: Arc<JobOwner>,
    pub(super) runtime: Duration,
}

/// What the cluster's administrator does.
#[derive(Debug, Clone)]
pub(super) enum RuleChange {
    /// `admit ann,bob to paid`, and `admit all to paid`
    Admit(Name, Option<BTreeSet<Name>>),
    /// `user-limit 2 jobs`, `user-limit 8 cores` and `user-limit none`. Each replaces the last.
    UserLimits(UserLimits),
    /// `reserve all in 10m for 1h`
    Reserve { nodes: Reserved, after: Duration, length: Duration },
    /// `unreserve`: all reservations are deleted.
    Unreserve,
    /// `hide backfill`, `hide partitions`, `hide reservations` and `hide limits`
    Hide(Rule),
    /// `partitions cloud paid,debug`: the site's new nodes join these, whatever the manager's
    /// configuration says.
    Partitions(Name, Names),
}

#[derive(Debug, Clone)]
pub(super) enum Reserved {
    /// `all`, with the nodes that join later
    All,
    /// `own1,own2`
    Named(BTreeSet<Name>),
    /// `2 at cloud`
    Drones(usize, Name),
}

#[derive(Debug, Clone)]
pub(super) enum Step {
    Jobs(Jobs),
    Rules(RuleChange),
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
    /// `zones cloud`: the site has the zones x and y and tells its prices, which are lower in y.
    Zones(Name),
    /// `prices cloud 150%`: the prices that the site tells, as a share of the written ones.
    Prices(Name, f64),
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
    /// `settle`: all faults, pauses and monthly budgets end, every partition admits everyone, and the pool must
    /// come to rest. The other rules stay.
    Settle,
}

impl Step {
    /// Whether the step upsets the pool at once. Faults and pauses do so for as long as they last.
    pub(super) fn is_trouble(&self) -> bool {
        matches!(
            self,
            Self::Mishap(..)
                | Self::Stranger(_)
                | Self::Crash(Crash::LosingTheRegistry)
                | Self::Clock(_)
                | Self::OrderOut { .. }
                | Self::Change(_)
                | Self::Prices(..)
        )
    }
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

fn word<'a, T: Deserialize<'a>>(word: &'a str) -> T {
    T::deserialize(word.into_deserializer())
        .unwrap_or_else(|error: serde::de::value::Error| panic!("{error}"))
}

fn span(text: &str) -> Duration {
    duration::parse(text).unwrap()
}

fn share(percent: &str) -> f64 {
    percent.trim_end_matches('%').parse::<f64>().unwrap() / 100.0
}

fn list<T: FromIterator<Name>>(text: &str) -> T {
    text.split(',').map(Name::new).collect()
}

fn jobs(count: &str, cores: &str, mut rest: &[&str], is_limited: bool) -> Step {
    let mut shape =
        JobShape::of_tasks(1, Need { cores: cores.parse().unwrap(), ..Need::default() });
    let (mut owner, mut runtime) = (JobOwner::default(), None);
    while let [key, value, after @ ..] = rest {
        match *key {
            "on" => {
                (shape.tasks, shape.min_nodes) = (value.parse().unwrap(), value.parse().unwrap())
            }
            "for" => runtime = Some(span(value)),
            "limit" => shape.time_limit = Some(span(value)),
            "by" => (owner.user, owner.account) = (Name::new(value), Some(Name::new(value))),
            "in" => shape.partitions = list(value),
            _ => panic!("jobs have no `{key}`"),
        }
        rest = after.strip_prefix(&["nodes"]).unwrap_or(after);
    }
    assert!(rest.is_empty(), "`{}` lacks a value", rest[0]);
    shape.time_limit = shape.time_limit.or(runtime.filter(|_| is_limited));
    let (count, runtime) = (count.parse().unwrap(), runtime.unwrap());
    Step::Jobs(Jobs { count, shape: shape.into(), owner: owner.into(), runtime })
}

fn rule_change(words: &[&str]) -> Option<RuleChange> {
    let limits = |jobs, cores| RuleChange::UserLimits(UserLimits { jobs, cores });
    Some(match *words {
        ["admit", users, "to", partition] => {
            RuleChange::Admit(partition.into(), (users != "all").then(|| list(users)))
        }
        ["user-limit", "none"] => limits(None, None),
        ["user-limit", most, "jobs"] => limits(Some(most.parse().unwrap()), None),
        ["user-limit", most, "cores"] => limits(None, Some(most.parse().unwrap())),
        ["reserve", ref nodes @ .., "in", after, "for", length] => {
            let nodes = match *nodes {
                ["all"] => Reserved::All,
                [names] => Reserved::Named(list(names)),
                [count, "at", site] => Reserved::Drones(count.parse().unwrap(), site.into()),
                _ => return None,
            };
            RuleChange::Reserve { nodes, after: span(after), length: span(length) }
        }
        ["unreserve"] => RuleChange::Unreserve,
        ["hide", rule] => RuleChange::Hide(word(rule)),
        ["partitions", site, partitions] => RuleChange::Partitions(site.into(), list(partitions)),
        _ => return None,
    })
}

fn step(line: &str) -> Step {
    let words: Vec<&str> = line.split(' ').collect();
    match words[..] {
        ["jobs", count, "of", cores, "cores", ref rest @ ..] => jobs(count, cores, rest, false),
        ["jobs", "limited", count, "of", cores, "cores", ref rest @ ..] => {
            jobs(count, cores, rest, true)
        }
        ["wait", time] => Step::Wait(span(time)),
        ["fault", target, fault] => Step::Fault(target.into(), word(fault), 1.0),
        ["fault", target, fault, percent] => {
            Step::Fault(target.into(), word(fault), share(percent))
        }
        ["zones", site] => Step::Zones(site.into()),
        ["prices", site, percent] => Step::Prices(site.into(), share(percent)),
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
        _ => Step::Rules(rule_change(&words).unwrap_or_else(|| panic!("`{line}` is no step"))),
    }
}
