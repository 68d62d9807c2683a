//! Which machine type to open for a job.

use std::collections::BTreeSet;

use dronekeeper_api::{JobShape, Shortfall, Spread};

use super::purchase::Purchase;
use super::verdict::{Misfit, Obstacles};
use super::{Host, NewHosts, Obstacle, Terms, Verdict};
use crate::planner::limits::Headroom;
use crate::planner::model::tunables::MOST_DRONES;
use crate::planner::model::{MachineTypeId, Policy};

/// The machine types that could run the jobs of a class.
#[derive(Debug, Clone)]
pub(super) struct Fits {
    /// Each with how many such jobs one machine takes, or 1 if they span machines.
    types: Vec<(MachineTypeId, u64)>,
    /// The types that would fit as well, and what keeps these jobs off each.
    barred: Vec<(MachineTypeId, Obstacle)>,
}

impl Fits {
    pub(super) fn of(shape: &JobShape, terms: &Terms, new_hosts: &NewHosts<'_>) -> Self {
        let fit = |(machine_type, host): (MachineTypeId, &Host<'_>)| {
            Some(match Capacity::of(shape, host)? {
                Capacity::JobsOnEach(jobs) => (machine_type, jobs),
                Capacity::MachinesForEach(_) => (machine_type, 1),
            })
        };
        let mut types: Vec<_> = new_hosts.by_type.iter_enumerated().filter_map(fit).collect();
        let has_no_gpus = |&(it, _): &(MachineTypeId, u64)| new_hosts.policy[it].hardware.gpus == 0;
        // A job without GPUs is put on a GPU machine only if no other machine can run it. It is worth
        // waiting to see how a probe fares.
        let may_serve = |&&(it, _): &&(MachineTypeId, u64)| {
            terms.obstacle(shape, &new_hosts.by_type[it]).is_none_or(|it| it.awaits_a_probe())
        };
        if !shape.needs_gpus() && types.iter().filter(may_serve).any(has_no_gpus) {
            types.retain(has_no_gpus);
        }
        let mut barred = Vec::new();
        types.retain(|&(machine_type, _)| {
            let obstacle = terms.obstacle(shape, &new_hosts.by_type[machine_type]);
            obstacle.map(|obstacle| barred.push((machine_type, obstacle))).is_none()
        });
        Self { types, barred }
    }

    /// What one job costs on a full machine of the type that suits it best.
    pub(super) fn cost_per_job(&self, purchase: Purchase<'_>) -> f64 {
        let costs =
            self.types.iter().map(|&(it, jobs)| purchase.cost_of_one(it, 1.0) / jobs as f64);
        costs.reduce(f64::min).unwrap_or(0.0)
    }

    /// Chooses the next machine for `unplaced` single-node jobs. Each machine type is judged by its
    /// own cost, plus that of the jobs it leaves over, less what its spare room saves: `spare_worth`
    /// says what the other jobs that fit into that room would otherwise cost.
    pub(super) fn choose_one(
        &self,
        shape: &JobShape,
        unplaced: u64,
        new_hosts: &NewHosts<'_>,
        purchase: Purchase<'_>,
        spare_worth: impl Fn(Host<'_>) -> f64,
    ) -> Result<MachineTypeId, Verdict> {
        let headroom = purchase.headroom;
        let cost =
            |it: MachineTypeId, jobs: u64| purchase.cost_of_one(it, unplaced as f64 / jobs as f64);
        let offer = |machine_type: MachineTypeId, jobs: u64| {
            let peers = self.types.iter().filter(|&&(other, _)| {
                headroom.preference(other) == headroom.preference(machine_type)
                    && headroom.allows_one(other)
            });
            let left = unplaced.saturating_sub(jobs);
            let rest = peers.map(|&(other, each)| cost(other, each) * left.div_ceil(each) as f64);
            let rest = rest.reduce(f64::min).unwrap_or(0.0);
            let mut host = new_hosts.by_type[machine_type].clone();
            host.room.take(shape.jobs_in(&host.room).1.times(unplaced.min(jobs)));
            // This looks at every class of jobs, which a full pool cannot afford for each of them.
            let saved = if headroom.allows_one(machine_type) { spare_worth(host) } else { 0.0 };
            Some((1, cost(machine_type, jobs) + rest - saved))
        };
        self.best(shape, new_hosts, headroom, offer).map(|(machine_type, _)| machine_type)
    }

    /// Chooses enough machines of one type for a job that spans nodes. `lacking` says how many of each
    /// type it needs beyond the hosts that it has.
    pub(super) fn choose_many(
        &self,
        shape: &JobShape,
        lacking: impl Fn(MachineTypeId) -> Option<u64>,
        new_hosts: &NewHosts<'_>,
        headroom: &Headroom<'_>,
    ) -> Result<(MachineTypeId, u64), Verdict> {
        // A job of one task needs all its GPUs on one node, but Slurm shows it just like a job that
        // may span nodes. One machine that has them all serves either.
        let alone = |machine_type: MachineTypeId, _| {
            let holds_it = shape.jobs_in(&new_hosts.by_type[machine_type].room).0 > 0;
            holds_it.then(|| (1, headroom.cost(machine_type)))
        };
        if (shape.tasks, shape.min_nodes) == (1, 1)
            && let Ok(choice) = self.best(shape, new_hosts, headroom, alone)
        {
            return Ok(choice);
        }
        self.best(shape, new_hosts, headroom, |machine_type, _| {
            let count = lacking(machine_type)?;
            let purchase = Purchase { policy: new_hosts.policy, headroom, cores: 0 };
            Some((count, purchase.cost_of_one(machine_type, count as f64) * count as f64))
        })
    }

    /// `offer` gives a machine type's count and cost. Of the offers that the headroom allows, this
    /// takes the cheapest at the most preferred site. If it allows none, the error says what stops
    /// each, beginning with the best.
    fn best(
        &self,
        shape: &JobShape,
        new_hosts: &NewHosts<'_>,
        headroom: &Headroom<'_>,
        offer: impl Fn(MachineTypeId, u64) -> Option<(u64, f64)>,
    ) -> Result<(MachineTypeId, u64), Verdict> {
        let policy = new_hosts.policy;
        let with_type =
            |&(machine_type, jobs): &_| Some((machine_type, offer(machine_type, jobs)?));
        let mut offers: Vec<_> = self.types.iter().filter_map(with_type).collect();
        offers.sort_by(|(a, (_, a_cost)), (b, (_, b_cost))| {
            headroom.preference(*b).cmp(&headroom.preference(*a)).then(a_cost.total_cmp(b_cost))
        });
        let offers = offers.into_iter().map(|(machine_type, (count, _))| (machine_type, count));
        if let Some(best) = offers.clone().find(|&(it, count)| headroom.allows(it, count).is_ok()) {
            return Ok(best);
        }
        let limits = offers.flat_map(|(machine_type, count)| {
            headroom.limits(machine_type, count).map(move |it| (machine_type, Obstacle::Limit(it)))
        });
        let obstacles = Obstacles::new(limits.chain(self.barred.iter().cloned()), policy);
        Err(obstacles.map_or_else(|| Verdict::NoFit(misfit(shape, new_hosts)), Verdict::stopped_by))
    }
}

/// How the jobs of one shape lie on the machines of one type.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Capacity {
    JobsOnEach(u64),
    MachinesForEach(u64),
}

impl Capacity {
    /// `None` if no number of such machines can run the job. Of a job whose parts differ, only the
    /// first part is looked at.
    pub(crate) fn of(shape: &JobShape, host: &Host<'_>) -> Option<Self> {
        match shape.is_single_node() {
            _ if !host.suits(shape) => None,
            true => {
                Some(shape.jobs_in(&host.room).0).filter(|jobs| *jobs > 0).map(Self::JobsOnEach)
            }
            false => hosts_needed(&Spread::new(shape), host).map(Self::MachinesForEach),
        }
    }

    pub(crate) fn machines_for(self, jobs: u64) -> u64 {
        match self {
            Self::JobsOnEach(each) => jobs.div_ceil(each),
            Self::MachinesForEach(each) => jobs.saturating_mul(each),
        }
    }
}

impl Policy {
    /// The machine types of which enough machines could run the job, whatever the limits say.
    pub(crate) fn types_for(&self, shape: &JobShape) -> impl Iterator<Item = MachineTypeId> {
        self.machine_types
            .keys()
            .filter(|&id| Capacity::of(shape, &Host::of_type(self, id)).is_some())
    }

    /// The same for a job whose parts may differ, each type once.
    pub(crate) fn types_for_any_part(&self, shape: &JobShape) -> Vec<MachineTypeId> {
        let parts = std::iter::once(shape).chain(&shape.components);
        let types: BTreeSet<_> = parts.flat_map(|it| self.types_for(it)).collect();
        types.into_iter().collect()
    }

    /// Whether the job would take several machines, and those that suit it lie in more than one zone.
    pub(crate) fn could_span_zones(&self, shape: &JobShape) -> bool {
        self.machine_types.keys().any(|id| self.is_wide(shape, id))
            && self.lie_in_several_zones(self.types_for_any_part(shape))
    }

    /// Whether the job would take several machines of the type.
    pub(crate) fn is_wide(&self, shape: &JobShape, id: MachineTypeId) -> bool {
        let capacity = || Capacity::of(shape, &Host::of_type(self, id));
        !shape.components.is_empty()
            || !shape.is_single_node() && capacity().is_some_and(|it| it.machines_for(1) > 1)
    }
}

pub(super) fn hosts_needed(spread: &Spread<'_>, host: &Host<'_>) -> Option<u64> {
    spread.lacking(&host.room, MOST_DRONES)
}

/// Whether the job fits some machine type as its placeholders show it. They are as many as its limits
/// allow in an empty pool. They know of no lifetime, and of no node that has turned out smaller.
pub(crate) fn fits_placeholders(shape: &JobShape, policy: &Policy) -> bool {
    policy.machine_types.keys().any(|id| {
        let host = Host::of_type(policy, id);
        // Limits that allow no drone at all say nothing of how the job lies on nodes.
        let most = policy.most_drones_of(&[id]).filter(|&most| most > 0).unwrap_or(u64::MAX);
        shape.admits(host.features, host.partitions)
            && hosts_needed(&Spread::new(shape), &host).is_some_and(|count| count <= most)
    })
}

/// What the machine type that comes closest to running the job lacks.
fn misfit(shape: &JobShape, new_hosts: &NewHosts<'_>) -> Misfit {
    let lacks = |host: &Host<'_>| {
        let is_large_enough = hosts_needed(&Spread::new(shape), host).is_some();
        if !host.serves_a_partition_of(shape) {
            Misfit::Partition
        } else if !shape.constraint.admits(host.features) {
            Misfit::Features
        } else if is_large_enough && !host.lasts_for(shape) {
            match (shape.shortest_limit(), host.longest_job) {
                (None, Some(longest)) => Misfit::NoTimeLimit(longest),
                _ => Misfit::Lifetime,
            }
        } else {
            match shape.shortfall(&host.room) {
                Shortfall::Gpus => Misfit::Gpus,
                Shortfall::Generic => Misfit::Generic,
                Shortfall::Layout => Misfit::Layout,
                Shortfall::Cores => Misfit::Cores,
                Shortfall::Memory => Misfit::Memory,
            }
        }
    };
    new_hosts.by_type.iter().map(lacks).max().unwrap_or(Misfit::Partition)
}
