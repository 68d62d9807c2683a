//! What each account has left of its budget, in one review of the queue.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use dronekeeper_api::{JobEnd, JobGroup, JobShape, Name, Time};
use foldhash::fast::RandomState;

use super::Inputs;
use super::quotes::Quote;
use crate::planner::model::tunables::BUDGET_MARGIN;
use crate::planner::model::{Budget, MachineTypeId, Objection, State};

pub(super) struct Accounts<'a> {
    budget: &'a Budget,
    by_name: HashMap<Name, Account, RandomState>,
}

#[derive(Default)]
struct Account {
    spent: f64,
    /// What its running jobs, and the waiting ones that have been granted so far, may still cost.
    set_aside: f64,
    /// How many waiting jobs of each shape have been granted. They may share machines.
    granted: HashMap<*const JobShape, u64, RandomState>,
    /// The last words on why a job was refused, with the cost of that job and the sum set aside.
    refusal: Option<([f64; 2], Name)>,
}

/// What an account pays for, of the jobs of one group.
#[derive(Default)]
pub(super) struct Grant {
    pub(super) jobs: u64,
    /// Why it does not pay for the others.
    pub(super) refusal: Option<Objection>,
    /// It could not pay for these jobs on those machine types. If such drones were launched for
    /// them, the jobs would be taken back before they could start.
    pub(super) too_dear: Box<[MachineTypeId]>,
}

impl<'a> Accounts<'a> {
    pub(super) fn new(inputs: Inputs<'a>) -> Self {
        let Inputs { policy, fleet, ledger, clock, .. } = inputs;
        let mut accounts = Self { budget: &policy.budget, by_name: HashMap::default() };
        if !policy.budget.per_account.is_empty() {
            for (name, spent) in ledger.by_account(fleet, policy, clock.now) {
                accounts.by_name.entry(name).or_default().spent = spent;
            }
            accounts.set_aside_for_running_jobs(inputs);
        }
        accounts
    }

    /// The other jobs on a drone may end at any moment. So each account that has a job there may have
    /// to pay for the whole machine, until its last job's time is up and the drone has idled out.
    fn set_aside_for_running_jobs(
        &mut self,
        Inputs { policy, fleet, snapshot, ledger, clock, .. }: Inputs<'_>,
    ) {
        let paid = fleet
            .entries()
            .filter(|it| it.drone().cost_per_hour() > 0.0 && it.drone().state < State::Terminating);
        let by_node: HashMap<_, _, RandomState> =
            paid.map(|it| (it.drone().node_name(), it)).collect();
        let mut last_ends: BTreeMap<(&Name, Name), Time> = BTreeMap::new();
        for run in &snapshot.runs {
            let Some(entry) = by_node.get(&run.node) else { continue };
            let end = match run.end {
                JobEnd::Ended(_) => continue,
                JobEnd::By(end) => end,
                JobEnd::Unlimited => {
                    let length = entry.machine_type_in(policy).map(|it| it.assumed_job_length());
                    clock.now + length.unwrap_or_default()
                }
            };
            let account = run.owner.account.clone().unwrap_or_default();
            let last = last_ends.entry((&run.node, account)).or_insert(clock.now);
            *last = end.max(*last);
        }
        // The jobs that have just left a drone still pay for its idling.
        for (&node, entry) in by_node.iter().filter(|(_, it)| it.drone().idle_since.is_some()) {
            for (account, end) in ledger.ended_runs(&entry.drone().id) {
                let last = last_ends.entry((node, account.clone())).or_insert(end);
                *last = end.max(*last);
            }
        }
        for ((node, account), end) in last_ends {
            let hours = (end + policy.idle_allowance()).hours_since(clock.now);
            let price = by_node[node].drone().cost_per_hour();
            self.by_name.entry(account).or_default().set_aside += price * hours;
        }
    }

    /// Sets money aside for as many as it can of `count` jobs of a group.
    pub(super) fn grant(&mut self, group: &JobGroup, quote: &Quote<'_>, count: u64) -> Grant {
        let name = group.owner.account.clone().unwrap_or_default();
        let Some(cap) = self.budget.cap_of(&name) else {
            return Grant { jobs: count, ..Grant::default() };
        };
        let account = self.by_name.entry(name.clone()).or_default();
        let before = account.granted.get(&Arc::as_ptr(&group.shape)).copied().unwrap_or(0);
        let cost = |jobs: u64| quote.cost_of(before.saturating_add(jobs)) - quote.cost_of(before);
        let left = cap * (1.0 - BUDGET_MARGIN) - account.spent - account.set_aside;
        let mut granted = most_with(count, |jobs| cost(jobs) <= left.max(0.0));
        let too_dear = match granted {
            0 => Box::default(),
            _ => {
                let affordable =
                    (quote.cost_of(before) + left).max(quote.cost_of(before + granted));
                quote.dearer_than(affordable, before + granted)
            }
        };
        // What a job without a time limit will cost is only a guess. So an account that has any money
        // left may run one such job at a time.
        if granted == 0
            && group.shape.time_limit.is_none()
            && account.set_aside == 0.0
            && left > 0.0
        {
            granted = count.min(1);
        }
        if granted > 0 {
            account.set_aside += cost(granted);
            account.granted.insert(Arc::as_ptr(&group.shape), before + granted);
        }
        let next = (granted < count).then(|| cost(granted + 1) - cost(granted));
        Grant {
            jobs: granted,
            refusal: next.map(|cost| Objection::AccountCap(account.refusal(&name, cap, cost))),
            too_dear,
        }
    }
}

impl Account {
    /// An account can have very many jobs that are refused alike, which then share their words.
    fn refusal(&mut self, name: &str, cap: f64, cost: f64) -> Name {
        let Self { spent, set_aside, refusal, .. } = self;
        refusal.take_if(|(figures, _)| *figures != [cost, *set_aside]);
        let words = || {
            let whose = match name {
                "" => "the jobs without an account have".to_owned(),
                name => format!("account {name} has"),
            };
            let words = format!(
                "{whose} spent {spent:.2} of {cap:.2} in this month, {set_aside:.2} is set aside for \
                 other jobs, and this one may cost {cost:.2}"
            );
            ([cost, *set_aside], words.into())
        };
        refusal.get_or_insert_with(words).1.clone()
    }
}

/// The largest number up to `most` for which `holds`, which holds for all smaller ones too; or 0.
fn most_with(most: u64, holds: impl Fn(u64) -> bool) -> u64 {
    let (mut low, mut high) = (0, most);
    while low < high {
        let middle = high - (high - low) / 2;
        (low, high) = if holds(middle) { (middle, high) } else { (low, middle - 1) };
    }
    low
}
