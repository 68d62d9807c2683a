//! Who has caused what the drones cost.
//!
//! [`Ledger`] owns the jobs that have run on each drone since it was last billed, and what each
//! account has been charged in this month. It takes each snapshot's runs, and returns the
//! [`Charge`]s for the registry. A drone is billed when it ends, after each day, and whenever it
//! has had very many jobs. A charge never changes afterwards.

mod lost_work;
mod split;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::BuildHasher;

use dronekeeper_api::{DroneId, JobEnd, JobRun, Name, Snapshot, Time};
use foldhash::fast::RandomState;
use serde::{Deserialize, Serialize};

pub(crate) use self::split::{Amounts, BilledJob, Charge, Run, charges};
use super::fleet::Fleet;
use super::model::tunables::MOST_UNBILLED_RUNS;
use super::model::{Drone, Order, Policy};

/// By drone: the runs that have not been billed to their ends, in the order of their keys.
pub(crate) type UnbilledRuns = BTreeMap<DroneId, Vec<Run>>;

#[derive(Default)]
pub(super) struct Ledger {
    runs: HashMap<DroneId, Vec<Run>, RandomState>,
    accounts: AccountSpending,
    /// The start and the id of each of those jobs whose work has been counted as lost.
    lost_jobs: BTreeSet<(Time, Name)>,
    /// Waiting for the next commit.
    changes: BillChanges,
}

/// What has been charged to each account in one month.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct AccountSpending {
    month: Time,
    charged: BTreeMap<Name, f64>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct BillChanges {
    /// By drone, start and job: a run as it is now, or `None` if it has been billed to its end.
    pub(crate) runs: BTreeMap<(DroneId, Time, Name), Option<Run>>,
    pub(crate) charges: Vec<Charge>,
}

fn key(run: &Run) -> (Time, &Name) {
    (run.start, &run.job.id)
}

impl Ledger {
    pub(super) fn recover(mut runs: UnbilledRuns, accounts: AccountSpending) -> Self {
        runs.values_mut().for_each(|runs| runs.sort_by(|a, b| key(a).cmp(&key(b))));
        Self { runs: runs.into_iter().collect(), accounts, ..Self::default() }
    }

    pub(super) fn saved(&self) -> AccountSpending {
        self.accounts.clone()
    }

    pub(super) fn take_changes(&mut self) -> BillChanges {
        std::mem::take(&mut self.changes)
    }

    /// Notes the jobs that the snapshot shows on drones, and bills the drones that are due. Returns
    /// those, each with the time until which it is billed now.
    pub(super) fn take_snapshot(
        &mut self,
        snapshot: &Snapshot,
        fleet: &Fleet,
        policy: &Policy,
    ) -> Vec<(DroneId, Time)> {
        // A job that such a read lacks may still run. The next whole read makes up for it.
        if snapshot.partial.is_some() {
            return Vec::new();
        }
        // One sorted list takes less memory than a map with a list for each node.
        let hasher = RandomState::default();
        let mut by_node: Vec<(u64, &JobRun)> =
            snapshot.runs.iter().map(|run| (hasher.hash_one(&run.node), run)).collect();
        by_node.sort_by_key(|(hash, _)| *hash);
        let starts: HashMap<u64, usize, RandomState> =
            by_node.iter().enumerate().rev().map(|(at, it)| (it.0, at)).collect();
        // A job that has just ended may show only in the next read.
        let complete_until = snapshot.began - policy.stale_after();
        let (midnight, mut billed) = (complete_until.day().start, Vec::new());
        for drone in fleet.drones() {
            let (node, hash) = (drone.node_name(), hasher.hash_one(drone.node_name()));
            let alike = starts.get(&hash).into_iter().flat_map(|&start| &by_node[start..]);
            let alike = alike.take_while(|it| it.0 == hash).map(|it| it.1);
            let shown: Vec<&JobRun> = alike.filter(|run| run.node == *node).collect();
            let mut until = midnight;
            if !shown.is_empty() || self.runs.contains_key(&drone.id) {
                self.note_runs(drone, &shown, snapshot.began);
                until = until.max(self.end_of_a_full_page(drone, complete_until).unwrap_or(until));
            }
            if drone.unbilled_since() < drone.paid_until(until) {
                self.bill(drone, until, policy);
                billed.push((drone.id.clone(), drone.paid_until(until)));
            }
        }
        billed
    }

    /// Bills all that is left of a drone that has ended.
    pub(super) fn close(&mut self, drone: &Drone, policy: &Policy, now: Time) {
        self.bill(drone, now, policy);
        for run in self.runs.remove(&drone.id).unwrap_or_default() {
            self.changes.runs.insert((drone.id.clone(), run.start, run.job.id), None);
        }
    }

    pub(super) fn take_order(&mut self, order: &Order, fleet: &Fleet, policy: &Policy, now: Time) {
        if let Order::Spent { amount, account: Some(account), at } = order
            && now.month().contains(at)
        {
            let known = self.by_account(fleet, policy, now.min(*at)).remove(account).unwrap_or(0.0);
            self.accounts.add(account, amount - known, now);
        }
    }

    /// What each account has cost in this month so far, billed or not.
    pub(super) fn by_account(
        &self,
        fleet: &Fleet,
        policy: &Policy,
        now: Time,
    ) -> BTreeMap<Name, f64> {
        let mut spending = self.accounts.clone();
        // In the fleet's own order, as looking each drone up in it takes far longer in a large pool.
        for entry in fleet.entries().filter(|it| self.runs.contains_key(&it.drone().id)) {
            self.unbilled(entry.drone(), policy, now).iter().for_each(|it| spending.add_charge(it));
        }
        if spending.month >= now.month().start { spending.charged } else { BTreeMap::new() }
    }

    /// The account and the end of each job that has left the drone since it was last billed.
    pub(super) fn ended_runs(&self, drone: &DroneId) -> impl Iterator<Item = (&Name, Time)> {
        self.runs.get(drone).into_iter().flatten().filter_map(|it| Some((&it.job.account, it.end?)))
    }

    /// What the drone would be charged if it were billed now.
    pub(super) fn unbilled(&self, drone: &Drone, policy: &Policy, now: Time) -> Vec<Charge> {
        let runs = self.runs.get(&drone.id).map_or(&[][..], Vec::as_slice);
        charges(drone, runs, now, policy.idle_allowance())
    }

    /// `shown` are the runs on the drone's node, according to a whole read that began at `read`.
    fn note_runs(&mut self, drone: &Drone, shown: &[&JobRun], read: Time) {
        // Many drones have one job, and an empty list would grow to room for four.
        let runs = self.runs.entry(drone.id.clone()).or_insert_with(|| Vec::with_capacity(1));
        let mut note = |run: &Run| {
            let key = (drone.id.clone(), run.start, run.job.id.clone());
            self.changes.runs.insert(key, Some(run.clone()));
        };
        let mut shown: Vec<Run> = shown.iter().filter_map(|it| unbilled_run(it, drone)).collect();
        shown.sort_by(|a, b| key(a).cmp(&key(b)));
        // The batch system has not said when such a job ended. A job that is requeued is one.
        let is_shown = |run: &Run| shown.binary_search_by_key(&key(run), key).is_ok();
        for run in runs.iter_mut().filter(|run| run.end.is_none() && !is_shown(run)) {
            run.end = Some(read);
            note(run);
        }
        for run in shown {
            match runs.binary_search_by_key(&key(&run), key) {
                Ok(at) if (runs[at].end, runs[at].killed_by) == (run.end, run.killed_by) => {}
                Ok(at) => {
                    (runs[at].end, runs[at].killed_by) = (run.end, run.killed_by);
                    note(&runs[at]);
                }
                Err(at) => {
                    note(&run);
                    runs.insert(at, run);
                }
            }
        }
    }

    /// If too many of the drone's jobs have ended by `latest`: when the last job before that started.
    /// To bill up to a job's start never parts an idle stretch from the jobs that pay for it.
    fn end_of_a_full_page(&self, drone: &Drone, latest: Time) -> Option<Time> {
        let runs = self.runs.get(&drone.id).filter(|runs| runs.len() > MOST_UNBILLED_RUNS)?;
        let until = runs.iter().map(|run| run.start).rfind(|start| *start <= latest)?;
        let ended = runs.iter().filter(|run| run.end.is_some_and(|end| end < until));
        (ended.count() > MOST_UNBILLED_RUNS).then_some(until)
    }

    fn bill(&mut self, drone: &Drone, until: Time, policy: &Policy) {
        let mut runs = self.runs.remove(&drone.id).unwrap_or_default();
        for charge in charges(drone, &runs, until, policy.idle_allowance()) {
            self.accounts.add_charge(&charge);
            self.changes.charges.push(charge);
        }
        for run in runs.extract_if(.., |run| run.last_instant().is_some_and(|end| end <= until)) {
            self.changes.runs.insert((drone.id.clone(), run.start, run.job.id), None);
        }
        self.runs.extend((!runs.is_empty()).then(|| (drone.id.clone(), runs)));
    }
}

/// `None` if the job has yet to start, or lies outside the drone's unbilled time. A slot's node has
/// the jobs of its earlier and later drones too.
fn unbilled_run(shown: &JobRun, drone: &Drone) -> Option<Run> {
    let JobRun { job, owner, cores, gpus, .. } = shown;
    let account = owner.account.clone().unwrap_or_default();
    // Batch systems count in whole seconds, so a quick drone's job can seem to start before its request.
    let start = shown.start?;
    let early = Some(drone.created.since(start)).filter(|early| early.as_secs() == 0);
    let corrected = |time: Time| time + early.unwrap_or_default();
    let run = Run {
        job: BilledJob { id: job.clone(), user: owner.user.clone(), account },
        cores: *cores,
        gpus: *gpus,
        start: corrected(start),
        end: if let JobEnd::Ended(end) = shown.end { Some(corrected(end)) } else { None },
        killed_by: shown.killed_by,
    };
    let is_unbilled = run.last_instant().is_none_or(|end| end > drone.unbilled_since())
        && drone.machine_ended.is_none_or(|ended| run.start < ended);
    is_unbilled.then_some(run)
}

impl AccountSpending {
    pub(super) fn is_empty(&self) -> bool {
        self.charged.is_empty()
    }

    fn add_charge(&mut self, charge: &Charge) {
        if let Some(job) = charge.job.as_ref().filter(|_| charge.amounts.cost > 0.0) {
            self.add(&job.account, charge.amounts.cost, charge.period.start);
        }
    }

    /// Does nothing if `at` lies in an earlier month than some amount that has been added.
    fn add(&mut self, account: &Name, amount: f64, at: Time) {
        if at >= self.month.month().end {
            *self = Self { month: at.month().start, charged: BTreeMap::new() };
        }
        if at >= self.month {
            *self.charged.entry(account.clone()).or_default() += amount;
        }
    }
}

#[cfg(test)]
mod tests;
