//! `simulate --advise`: replays a history under many changes, and keeps the best trade-offs.
//!
//! All combinations would be hundreds of replays. So the first round changes one thing at a time, and the
//! second puts together what has saved money.

mod change;
mod words;

use std::time::Duration;

use serde::Serialize;

use self::change::{Change, new_gate, types_to_leave_out};
use super::{Figures, Replay, Setup, replay_all};
use crate::planner::{DemandPolicy, GatePolicy, Policy, WaitingPolicy};

const IDLE_TIMEOUTS: [Duration; 3] =
    [Duration::from_mins(1), Duration::from_mins(5), Duration::from_mins(20)];
/// An hour of waiting is tried at so many times what an hour of the mean job's cores costs.
const WAITING_COSTS: [f64; 5] = [0.1, 0.4, 1.5, 6.0, 25.0];
const MOST_SETS_OF_TYPES: usize = 8;
/// A smaller saving, as a part of the bill, may be chance.
const LEAST_SAVING: f64 = 0.01;
/// To be shown too, a dearer trade-off must shorten the mean wait by this part, and by ten seconds.
const LEAST_SHORTENING: f64 = 0.1;

pub(crate) struct Adviser<'a> {
    present: Setup<'a>,
    /// As the file has it, and not as it is replayed.
    configured: &'a Policy,
    /// The present one, or the one that is advised with waiting.
    gate: GatePolicy,
}

pub(crate) struct Advice {
    pub(crate) present: Replay,
    /// The cheapest first.
    pub(crate) tips: Vec<(Tip, Replay)>,
    /// All the rest that was tried, by name.
    pub(crate) others: Vec<(String, Figures)>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Tip {
    pub(crate) name: String,
    pub(crate) sentence: String,
    /// The keys to set, and the same as lines to paste.
    pub(crate) keys: serde_json::Value,
    pub(crate) yaml: String,
}

type Trial = (Change, Replay);

impl<'a> Adviser<'a> {
    pub(crate) fn new(present: Setup<'a>, configured: &'a Policy) -> Self {
        let gate = present.policy.gate.clone().unwrap_or_else(|| new_gate(present));
        Self { present, configured, gate }
    }

    /// `progress` hears a replay's name, and how many of its jobs have ended.
    pub(crate) fn advise(&self, progress: impl Fn(&str, u64) + Sync) -> Option<Advice> {
        let changes = [Change::default()].into_iter().chain(self.single_changes()).collect();
        let mut trials = self.try_out(changes, 1, &progress);
        let present = trials.first()?.1.figures.clone();
        trials.extend(self.try_out(combinations(&trials, &present), 2, &progress));

        let is_best = best(&trials, &present);
        let mut trials = trials.into_iter().zip(is_best);
        let ((_, first), _) = trials.next()?;
        let mut advice = Advice { present: first, tips: Vec::new(), others: Vec::new() };
        for ((change, replay), is_best) in trials {
            match is_best {
                true => advice.tips.push((self.tip(&change, &present, &replay.figures), replay)),
                false => advice.others.push((change.name(self.present.policy), replay.figures)),
            }
        }
        advice.tips.sort_by(|(_, a), (_, b)| {
            a.figures.bill(&present).total_cmp(&b.figures.bill(&present))
        });
        Some(advice)
    }

    fn single_changes(&self) -> impl Iterator<Item = Change> {
        let (policy, none) = (self.present.policy, Change::default);
        let timeouts = IDLE_TIMEOUTS.into_iter().filter(|timeout| {
            matches!(self.configured.demand, DemandPolicy::Queue(it) if it.idle_timeout != *timeout)
        });
        let sets =
            types_to_leave_out(policy, self.present.jobs).into_iter().take(MOST_SETS_OF_TYPES);
        (self.waiting_policies().map(move |it| Change { waiting: Some(it), ..none() }))
            .chain(timeouts.map(move |it| Change { idle_timeout: Some(it), ..none() }))
            .chain(sets.map(move |unused_types| Change { unused_types, ..none() }))
    }

    /// There are none without own nodes to wait for, or without prices.
    fn waiting_policies(&self) -> impl Iterator<Item = WaitingPolicy> {
        let Setup { policy, own_nodes, jobs, .. } = self.present;
        let paid = policy.machine_types.iter().filter(|it| it.price_per_hour > 0.0);
        let for_a_core = paid.map(|it| it.price_per_hour / f64::from(it.hardware.cores));
        let cores: f64 = jobs.iter().map(|job| job.shape.total().cores as f64).sum();
        let scale = for_a_core.reduce(f64::min).filter(|_| !own_nodes.is_empty());
        let scale = scale.map(|price| price * cores / jobs.len() as f64);
        let max_wait = policy.waiting().map_or(WaitingPolicy::DEFAULT_MAX_WAIT, |it| it.max_wait);
        let costs = scale.into_iter().flat_map(|scale| WAITING_COSTS.map(|factor| scale * factor));
        costs.map(move |cost| WaitingPolicy { cost_per_hour: two_digits(cost), max_wait })
    }

    fn try_out(
        &self,
        changes: Vec<Change>,
        round: u32,
        progress: &(impl Fn(&str, u64) + Sync),
    ) -> Vec<Trial> {
        let policies: Vec<Policy> =
            changes.iter().map(|it| it.apply(self.present.policy, &self.gate)).collect();
        let setups = changes.iter().zip(&policies).map(|(change, policy)| Setup {
            policy,
            is_audited: self.present.is_audited && *change == Change::default(),
            ..self.present
        });
        let setups: Vec<Setup<'_>> = setups.collect();
        let name = |index| format!("round {round} of 2, replay {index} of {}", changes.len());
        let names: Vec<String> = (1..=changes.len()).map(name).collect();
        let replays = replay_all(&setups, |index, completed| progress(&names[index], completed));
        changes.into_iter().zip(replays).collect()
    }

    fn tip(&self, change: &Change, present: &Figures, figures: &Figures) -> Tip {
        let names_partitions =
            self.configured.machine_types.iter().any(|it| !it.partitions.is_empty());
        let keys = change.keys(self.present.policy, &self.gate, names_partitions);
        Tip {
            name: change.name(self.present.policy),
            sentence: words::sentence(present, figures),
            yaml: words::yaml(&keys),
            keys,
        }
    }
}

impl Figures {
    /// The cost, or the billed core-hours where the `present` configuration has only free drones.
    fn bill(&self, present: &Self) -> f64 {
        let is_free = present.cost == 0.0 && present.billed_core_hours > 0.0;
        if is_free { self.billed_core_hours } else { self.cost }
    }

    /// A job that never starts costs nothing, and does not count for the waits.
    fn runs_as_much_as(&self, present: &Self) -> bool {
        self.jobs_never_started <= present.jobs_never_started
    }
}

/// The idle time-out and the machine types that have saved the most, together with each waiting cost, and
/// with the one that should keep the mean wait as it is.
fn combinations(trials: &[Trial], present: &Figures) -> Vec<Change> {
    let cheapest = |is_of_kind: fn(&Change) -> bool| {
        let saves =
            |it: &Figures| it.bill(present) < present.bill(present) * (1.0 - LEAST_SAVING / 2.0);
        let trials = trials.iter().map(|(change, replay)| (change, &replay.figures));
        (trials
            .filter(|(change, it)| is_of_kind(change) && it.runs_as_much_as(present) && saves(it)))
        .min_by(|a, b| a.1.bill(present).total_cmp(&b.1.bill(present)))
        .map(|(change, _)| change.clone())
        .unwrap_or_default()
    };
    let both = Change {
        idle_timeout: cheapest(|it| it.idle_timeout.is_some()).idle_timeout,
        ..cheapest(|it| !it.unused_types.is_empty())
    };
    let tried =
        trials.iter().filter_map(|(it, replay)| Some((it.waiting?, replay.figures.mean_wait_s)));
    let tried: Vec<_> = tried.collect();
    let as_now = tried.windows(2).find_map(|pair| {
        let [(low, longer), (high, shorter)] = *pair else { return None };
        // Between the two, the mean wait is taken to fall as a power of the cost. The aim is just short
        // of the present wait, as a change that is better in both ways is the easiest to accept.
        let part = (longer / (present.mean_wait_s * 0.95)).ln() / (longer / shorter).ln();
        let cost = low.cost_per_hour * (high.cost_per_hour / low.cost_per_hour).powf(part);
        (0.0..1.0).contains(&part).then(|| WaitingPolicy { cost_per_hour: two_digits(cost), ..low })
    });
    let waiting = tried.iter().map(|(waiting, _)| Some(*waiting)).chain([as_now, None]);
    let mut changes = Vec::new();
    let alone = Change { waiting: as_now, ..Change::default() };
    for change in waiting.map(|waiting| Change { waiting, ..both.clone() }).chain([alone]) {
        if !changes.contains(&change) && trials.iter().all(|(earlier, _)| *earlier != change) {
            changes.push(change);
        }
    }
    changes
}

/// For each trial: whether it differs enough from the present configuration, and no other is about as good
/// in both the bill and the mean wait.
fn best(trials: &[Trial], present: &Figures) -> Vec<bool> {
    let mut ranked: Vec<(usize, &Figures)> =
        trials.iter().map(|it| &it.1.figures).enumerate().collect();
    ranked.retain(|(_, figures)| figures.runs_as_much_as(present));
    ranked.sort_by(|a, b| a.1.bill(present).total_cmp(&b.1.bill(present)));
    let is_sooner = |it: &Figures, than: f64| {
        it.mean_wait_s < (than * (1.0 - LEAST_SHORTENING)).min(than - 10.0)
    };
    let (mut is_best, mut shortest) = (vec![false; trials.len()], f64::INFINITY);
    for (index, figures) in ranked {
        let saves = figures.bill(present) < present.bill(present) * (1.0 - LEAST_SAVING);
        let is_first_without_delay = (figures.mean_wait_s..shortest).contains(&present.mean_wait_s);
        if (saves || is_sooner(figures, present.mean_wait_s))
            && (is_sooner(figures, shortest) || is_first_without_delay)
        {
            (is_best[index], shortest) = (true, figures.mean_wait_s);
        }
    }
    is_best
}

fn two_digits(number: f64) -> f64 {
    format!("{number:.1e}").parse().unwrap_or(number)
}
