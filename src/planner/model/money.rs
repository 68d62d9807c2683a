//! What the configuration says of money, and of whose jobs may cost any.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dronekeeper_api::{JobGroup, Name, Place, duration};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::tunables::{ASSUMED_BOOTS, BOOTS_TO_SPARE, LONGEST_ASSUMED_JOB, MOST_TIME_TO_SPARE};
use super::{DemandPolicy, MachineType, Policy, QueuePolicy};

/// In the currency of `price_per_hour`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Budget {
    pub(crate) per_hour: Option<f64>,
    pub(crate) per_month: Option<f64>,
    /// What each account may cost in a month. `*` stands for each account that is not named.
    #[serde(default)]
    pub(crate) per_account: BTreeMap<Name, f64>,
}

impl Budget {
    pub(crate) fn caps_anything(&self) -> bool {
        self.per_hour.is_some() || self.caps_a_month()
    }

    pub(crate) fn caps_a_month(&self) -> bool {
        self.per_month.is_some() || !self.per_account.is_empty()
    }

    /// The jobs that have no account count as one account, whose name is empty.
    pub(crate) fn cap_of(&self, account: &str) -> Option<f64> {
        self.per_account.get(account).or_else(|| self.per_account.get("*")).copied()
    }
}

/// Only the jobs that the manager admits may run on drones.
#[derive(Debug, Clone)]
pub(crate) struct GatePolicy {
    /// The one partition that drones join.
    pub(crate) partition: Name,
    pub(crate) may_burst: MayBurst,
    pub(crate) waiting: Option<WaitingPolicy>,
}

/// Why the gate does not admit a job, in words for its owner.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Objection {
    /// The job's account cannot pay for it. The words have amounts, which change in each cycle.
    AccountCap(Name),
    Other(Name),
}

impl Objection {
    pub(crate) fn words(&self) -> &str {
        let (Self::AccountCap(words) | Self::Other(words)) = self;
        words
    }
}

/// Weighs the waiting of each job against what renting for it would cost.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct WaitingPolicy {
    /// What an hour of one job's waiting is worth, in the currency of `price_per_hour`.
    pub(crate) cost_per_hour: f64,
    /// The longest that any job waits for the sake of money.
    #[serde(default = "default_max_wait", with = "duration")]
    #[schemars(with = "duration::Text")]
    pub(crate) max_wait: Duration,
}

impl WaitingPolicy {
    pub(crate) const DEFAULT_MAX_WAIT: Duration = Duration::from_hours(24);
}

fn default_max_wait() -> Duration {
    WaitingPolicy::DEFAULT_MAX_WAIT
}

/// A job may burst if each list under `allow` that is given names it, and none under `deny` does.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct MayBurst {
    pub(crate) allow: JobLists,
    pub(crate) deny: JobLists,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct JobLists {
    pub(crate) partitions: Option<BTreeSet<Name>>,
    pub(crate) accounts: Option<BTreeSet<Name>>,
    pub(crate) users: Option<BTreeSet<Name>>,
    pub(crate) qos: Option<BTreeSet<Name>>,
}

impl JobLists {
    fn all(&self) -> [Option<&BTreeSet<Name>>; 4] {
        [&self.partitions, &self.accounts, &self.users, &self.qos].map(Option::as_ref)
    }
}

impl GatePolicy {
    /// Why `may_burst` keeps the jobs out, if it does.
    pub(in crate::planner) fn objection(&self, group: &JobGroup) -> Option<&'static str> {
        const BY_PARTITION: &str = "may_burst rules out its partition";
        let (MayBurst { allow, deny }, owner) = (&self.may_burst, &group.owner);
        let properties = [
            (BY_PARTITION, &*group.shape.partitions),
            ("may_burst rules out its account", owner.account.as_slice()),
            ("may_burst rules out its user", std::slice::from_ref(&owner.user)),
            ("may_burst rules out its QOS", owner.qos.as_slice()),
        ];
        let mut checks = properties.into_iter().zip(allow.all().into_iter().zip(deny.all()));
        checks.find_map(|((words, names), (allowed, denied))| {
            // Every job shows the drones' partition, whether or not it is admitted.
            let is_own = |name: &&Name| words != BY_PARTITION || **name != self.partition;
            let is_in =
                |list: &BTreeSet<Name>| names.iter().filter(is_own).any(|it| list.contains(it));
            (!allowed.is_none_or(is_in) || denied.is_some_and(is_in)).then_some(words)
        })
    }
}

impl Policy {
    /// For so long after a job has ended, an idle drone is that job's doing: it waits out the idle
    /// time-out, and then takes a few reads to end.
    pub(crate) fn idle_allowance(&self) -> Duration {
        let idle_timeout = match self.demand {
            DemandPolicy::Queue(queue) => queue.idle_timeout,
            _ => QueuePolicy::default().idle_timeout,
        };
        idle_timeout + self.time_to_end() * 3
    }

    pub(crate) fn waiting(&self) -> Option<WaitingPolicy> {
        self.gate.as_ref()?.waiting
    }

    pub(crate) fn goes_by_users(&self) -> bool {
        let mut lists = self.gate.iter().flat_map(|it| [&it.may_burst.allow, &it.may_burst.deny]);
        lists.any(|it| it.users.is_some())
    }

    pub(crate) fn goes_by_qos(&self) -> bool {
        let mut lists = self.gate.iter().flat_map(|it| [&it.may_burst.allow, &it.may_burst.deny]);
        lists.any(|it| it.qos.is_some())
    }

    pub(crate) fn goes_by_accounts(&self) -> bool {
        let has_lists = |MayBurst { allow, deny }: &MayBurst| {
            allow.accounts.is_some() || deny.accounts.is_some()
        };
        !self.budget.per_account.is_empty() || self.gate.iter().any(|it| has_lists(&it.may_burst))
    }
}

impl MachineType {
    /// Its machines cost money, in at least one place.
    pub(crate) fn is_paid(&self) -> bool {
        self.highest_price() > 0.0 || self.terms.places.iter().any(Place::is_unpriced)
    }

    /// The place whose price an adopted machine is taken to have, if its site sets the prices.
    pub(in crate::planner) fn dearest_listed_place(&self) -> Option<&Place> {
        let listed = self.terms.places.iter().filter(|place| place.price_key.is_some());
        listed.max_by(|a, b| self.price_in(Some(a)).total_cmp(&self.price_in(Some(b))))
    }

    pub(in crate::planner) fn highest_price(&self) -> f64 {
        let prices = self.terms.places.iter().map(|place| self.price_in(Some(place)));
        prices.reduce(f64::max).unwrap_or(self.price_per_hour)
    }

    /// How long a job without a time limit is taken to run, when money is set aside for it.
    pub(in crate::planner) fn assumed_job_length(&self) -> Duration {
        self.boot_time.saturating_mul(ASSUMED_BOOTS).min(LONGEST_ASSUMED_JOB)
    }

    /// For how long the monthly budget must last, to launch one for a further job without a time limit.
    pub(in crate::planner) fn time_to_spare(&self) -> Duration {
        self.boot_time.saturating_mul(BOOTS_TO_SPARE).min(MOST_TIME_TO_SPARE)
    }
}

/// A sum of money for display: without the rounding errors of adding up, and never `-0`.
pub(crate) fn rounded(amount: f64) -> f64 {
    (amount * 1e6).round() / 1e6 + 0.0
}
