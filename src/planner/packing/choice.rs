//! Which machine type to open for a job.

use dronekeeper_api::{JobShape, Room, Spread};

use super::verdict::Misfit;
use super::{Host, Verdict};
use crate::planner::limits::Headroom;
use crate::planner::model::tunables::MOST_DRONES;
use crate::planner::model::{MachineTypeId, Policy};

/// The machine types that could run a shape.
#[derive(Debug, Clone)]
pub(super) struct Fits {
    /// Each with how many such jobs one machine takes, or 1 if they span machines.
    types: Vec<(MachineTypeId, u64)>,
}

impl Fits {
    pub(super) fn of(shape: &JobShape, policy: &Policy) -> Self {
        let fit = |machine_type| {
            let host =
                Some(Host::of_type(policy, machine_type)).filter(|host| host.suits(shape))?;
            let jobs = match shape.is_single_node() {
                true => shape.jobs_in(&host.room).0,
                false => hosts_needed(Spread::new(shape), 0, &host).is_some().into(),
            };
            (jobs > 0).then_some((machine_type, jobs))
        };
        let mut types: Vec<(MachineTypeId, u64)> =
            policy.machine_types.keys().filter_map(fit).collect();
        let has_no_gpus =
            |&(machine_type, _): &(MachineTypeId, u64)| policy[machine_type].hardware.gpus == 0;
        // A job without GPUs is put on a GPU machine only if no other machine can run it.
        if !shape.needs_gpus() && types.iter().any(has_no_gpus) {
            types.retain(has_no_gpus);
        }
        Self { types }
    }

    /// What one job costs on a full machine of the type that suits it best.
    pub(super) fn cost_per_job(&self, policy: &Policy) -> f64 {
        let costs = self
            .types
            .iter()
            .map(|&(machine_type, jobs)| policy[machine_type].list_cost() / jobs as f64);
        costs.reduce(f64::min).unwrap_or(0.0)
    }

    /// What `count` jobs cost on the best single type.
    fn cost_of(
        &self,
        count: u64,
        policy: &Policy,
        is_usable: impl Fn(MachineTypeId) -> bool,
    ) -> f64 {
        let usable = self.types.iter().filter(|(machine_type, _)| is_usable(*machine_type));
        let costs = usable.map(|&(machine_type, jobs)| {
            policy[machine_type].list_cost() * count.div_ceil(jobs) as f64
        });
        costs.reduce(f64::min).unwrap_or(0.0)
    }

    /// Chooses the next machine for `unplaced` single-node jobs. Each machine type is judged by its
    /// own cost, plus that of the jobs it leaves over, less what its spare room saves: `spare_worth`
    /// says what the other jobs that fit into that room would otherwise cost.
    pub(super) fn choose_one(
        &self,
        shape: &JobShape,
        unplaced: u64,
        policy: &Policy,
        headroom: &Headroom<'_>,
        spare_worth: impl Fn(Host<'_>) -> f64,
    ) -> Result<MachineTypeId, Verdict> {
        let offer = |machine_type: MachineTypeId, jobs: u64| {
            let is_peer = |other: MachineTypeId| {
                priority(policy, other) == priority(policy, machine_type)
                    && headroom.allows_one(other)
            };
            let rest = self.cost_of(unplaced.saturating_sub(jobs), policy, is_peer);
            let mut host = Host::of_type(policy, machine_type);
            host.room.take(shape.jobs_in(&host.room).1.times(unplaced.min(jobs)));
            Some((1, headroom.cost(machine_type) + rest - spare_worth(host)))
        };
        self.best(shape, policy, headroom, offer).map(|(machine_type, _)| machine_type)
    }

    /// Chooses enough machines of one type to complete `spread`. They will be the hosts from the
    /// index `next` on.
    pub(super) fn choose_many(
        &self,
        shape: &JobShape,
        spread: &Spread<'_>,
        next: usize,
        policy: &Policy,
        headroom: &Headroom<'_>,
    ) -> Result<(MachineTypeId, u64), Verdict> {
        self.best(shape, policy, headroom, |machine_type, _| {
            let count = hosts_needed(spread.clone(), next, &Host::of_type(policy, machine_type))?;
            Some((count, headroom.cost(machine_type) * count as f64))
        })
    }

    /// `offer` gives a machine type's count and cost. Of the offers that the headroom allows, this
    /// takes the cheapest at the most preferred site. If it allows none, the error says what stops
    /// the best one.
    fn best(
        &self,
        shape: &JobShape,
        policy: &Policy,
        headroom: &Headroom<'_>,
        offer: impl Fn(MachineTypeId, u64) -> Option<(u64, f64)>,
    ) -> Result<(MachineTypeId, u64), Verdict> {
        let offers = self.types.iter().filter_map(|&(machine_type, jobs)| {
            let (count, cost) = offer(machine_type, jobs)?;
            Some((headroom.allows(machine_type, count), machine_type, count, cost))
        });
        let best = offers.min_by(|a, b| {
            let tier = |allowed: &Result<(), _>, machine_type| {
                (allowed.is_err(), -priority(policy, machine_type))
            };
            tier(&a.0, a.1).cmp(&tier(&b.0, b.1)).then(a.3.total_cmp(&b.3))
        });
        let (allowed, machine_type, count, _) =
            best.ok_or_else(|| Verdict::NoFit(misfit(shape, policy)))?;
        allowed.map(|()| (machine_type, count)).map_err(Verdict::Limited)
    }
}

fn priority(policy: &Policy, machine_type: MachineTypeId) -> i64 {
    policy.site_of(machine_type).priority.into()
}

fn hosts_needed(mut spread: Spread<'_>, next: usize, host: &Host<'_>) -> Option<u64> {
    (1..=MOST_DRONES.min(spread.most_nodes() as u64)).find(|&count| {
        spread.offer(next + count as usize - 1, &host.room);
        spread.is_enough()
    })
}

/// What the machine type that comes closest to running the job lacks.
fn misfit(shape: &JobShape, policy: &Policy) -> Misfit {
    let lacks = |machine_type| {
        let host = Host::of_type(policy, machine_type);
        let Room { total, .. } = host.room;
        let nodes = u64::from(shape.max_nodes.min(shape.tasks));
        let (all, each) = (shape.total(), shape.per_task);
        let is_short =
            |all: u64, least: u64, has: u64| least > has || all > has.saturating_mul(nodes);
        let any_feature =
            JobShape { constraint: Default::default(), gpus: Default::default(), ..shape.clone() };
        if !any_feature.admits(&[], host.partitions, None) {
            Misfit::Partition
        } else if !shape.constraint.admits(host.features) {
            Misfit::Features
        } else if !shape.admits(host.features, host.partitions, host.gpu_type)
            || is_short(all.gpus, each.gpus.max(shape.per_node.gpus), total.gpus)
        {
            Misfit::Gpus
        } else if is_short(all.cores, each.cores.max(shape.per_node.cores), total.cores) {
            Misfit::Cores
        } else if !host.lasts_for(shape) {
            match (shape.time_limit, host.longest_job) {
                (None, Some(longest)) => Misfit::NoTimeLimit(longest),
                _ => Misfit::Lifetime,
            }
        } else {
            Misfit::Memory
        }
    };
    policy.machine_types.keys().map(lacks).max().unwrap_or(Misfit::Partition)
}
