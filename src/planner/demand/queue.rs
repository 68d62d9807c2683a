//! Demand from the queue: start what the waiting jobs need, and drain what has been idle.

use std::collections::BTreeSet;
use std::time::Duration;

use dronekeeper_api::{JobGroup, Need, Node, NodeStatus, Room, Usage};

use super::Wish;
use super::supply::{Standing, Supply};
use crate::planner::clock::Clock;
use crate::planner::headroom::Headroom;
use crate::planner::packing::{self, Host, Readiness, Verdict};
use crate::planner::tracked::{Sighting, Tracked};
use crate::planner::{Demand, MachineType, Planner, QueuePolicy, Reason};

impl Planner {
    pub(super) fn follow_queue(&mut self, policy: QueuePolicy, clock: &Clock) -> Wish {
        let (supply, mut headroom) = (Supply::of(self, clock), Headroom::of(self, clock));
        let mut wish = Wish::within(&headroom);

        let (mut hosts, mut owners) = (Vec::new(), Vec::new());
        if self.has_runnable_jobs() {
            hosts.extend(self.own_nodes().filter_map(Host::of_node));
            owners.resize(hosts.len(), None);
            for &(standing, tracked) in supply.drones.iter().filter(|(s, _)| *s != Standing::Unseen)
            {
                hosts.push(self.host(tracked, standing, clock));
                owners.push(Some((standing, &tracked.drone.id)));
            }
        }
        let excuse = self.excuses(policy.min_pending_age, clock);
        let packed = packing::pack(&self.policy, &self.snapshot.jobs, hosts, &mut headroom, excuse);

        let claimed = || packed.claimed.iter().filter_map(|&host| owners[host]);
        let spares = claimed().filter(|(standing, _)| *standing == Standing::Spare);
        wish.take_back.extend(spares.map(|(_, id)| id.clone()));
        wish.launch.extend(packed.launch.iter().map(|&kind| (kind, Reason::JobsWait)));
        let min_cores = self.policy.pool.min_cores as f64;
        wish.grow_to(min_cores, &Reason::MinCores, &supply, &mut headroom);

        let needed: BTreeSet<_> = claimed().map(|(_, id)| id).collect();
        let has_idled = |tracked: &Tracked| {
            tracked.drone.idle_since.is_some_and(|since| clock.reached(since + policy.idle_timeout))
                && !needed.contains(&tracked.drone.id)
        };
        if supply.with(Standing::Serving).any(has_idled) {
            let candidates = supply.least_needed_first().into_iter().map(|(tracked, _)| tracked);
            supply.shrink_to(
                min_cores,
                &Reason::Idle,
                candidates.filter(|t| has_idled(t)),
                &mut wish,
            );
        }

        (self.outlook.waiting, wish.verdicts) = (packed.waiting, packed.verdicts);
        self.watch_shapes(&packed.shapes, policy.idle_timeout, clock);
        wish
    }

    /// Tells why a group of jobs is no demand just now, if it is none.
    pub(super) fn excuses(
        &self,
        min_age: Duration,
        clock: &Clock,
    ) -> impl FnMut(&JobGroup) -> Option<Verdict> {
        let mut backed_off_until = self.memory.back_offs();
        move |group| {
            if let Some(blocked) = &group.blocked {
                return Some(Verdict::Blocked(blocked.clone()));
            }
            if !min_age.is_zero() && !clock.reached(group.eligible_since + min_age) {
                return Some(Verdict::TooYoung);
            }
            backed_off_until(&group.shape)
                .filter(|&until| !clock.reached(until))
                .map(Verdict::BackedOff)
        }
    }

    /// The cluster's available nodes that are not drones.
    fn own_nodes(&self) -> impl Iterator<Item = &Node> {
        let mut is_drone = vec![false; self.snapshot.nodes.len()];
        for tracked in self.tracked() {
            if let Sighting::Present(index) = tracked.sighting {
                is_drone[index] = true;
            }
        }
        let nodes = self.snapshot.nodes.iter().zip(is_drone);
        nodes.filter_map(|(node, is_drone)| {
            (!is_drone && node.status == NodeStatus::Available).then_some(node)
        })
    }

    /// A drone as a place for jobs: as its type promises, until jobs run on it.
    ///
    /// An idle node that breaks the promise (it is in another partition, say) must still count for
    /// the job that it was started for. That job is then backed off, rather than launched for again.
    pub(super) fn host<'a>(
        &'a self,
        tracked: &'a Tracked,
        standing: Standing,
        clock: &Clock,
    ) -> Host<'a> {
        let kind = tracked.kind(&self.policy);
        let node = tracked.node(&self.snapshot).filter(|_| tracked.drone.joined.is_some());
        let promised = || {
            Host::of_hardware(&tracked.drone.hardware, kind.map_or(&[], |kind| &kind.partitions))
        };
        // A job whose limit is the whole lifetime must still count on the drone started for it.
        let slack = self.policy.scheduler_patience();
        let worn_out = tracked.worn_out(&self.policy).map(|end| (end + slack).since(clock.now));
        let expires = tracked.drone.expires.map(|end| end.since(clock.now));
        let promised_time = kind.and_then(|kind| self.policy.longest_job(kind));
        let time_left = tracked.cut_off(&self.policy).map(|end| end.since(clock.now));
        let (expires, longest_job) = match self.is_new_and_unused(tracked, clock) {
            true => (None, promised_time.or(time_left)),
            false => (expires, time_left.or(promised_time)),
        };
        Host {
            name: node.map(|node| &node.name),
            life: [worn_out, expires, kind.and_then(MachineType::life)].into_iter().flatten().min(),
            longest_job,
            readiness: match standing {
                Standing::Serving if node.is_some_and(|node| !node.busy) => Readiness::IdleDrone,
                Standing::Serving => Readiness::Ready,
                _ => Readiness::Coming,
            },
            ..node
                .filter(|node| node.busy || kind.is_none())
                .and_then(Host::of_node)
                .unwrap_or_else(promised)
        }
    }

    /// A pilot that was slow to join has less time left than its type promised. The job that it
    /// was started for must count on it until that job is backed off, or it would get one pilot
    /// after another and run on none.
    fn is_new_and_unused(&self, tracked: &Tracked, clock: &Clock) -> bool {
        let (drone, patience) = (&tracked.drone, self.policy.scheduler_patience());
        let idle_timeout = match self.policy.demand {
            Demand::Queue(policy) => policy.idle_timeout,
            Demand::Utilisation(_) | Demand::PowerSave => Duration::ZERO,
        };
        drone.joined.is_none_or(|joined| {
            drone.idle_since == Some(joined)
                && clock.now < joined + idle_timeout.max(patience) + patience
        })
    }
}

impl<'a> Host<'a> {
    fn of_node(node: &'a Node) -> Option<Self> {
        let (cores, memory, gpus) = (node.cores?, node.memory_mib?, node.gpus.unwrap_or_default());
        let need = |of: fn(Usage) -> u64| Need {
            cores: of(cores),
            memory_mib: of(memory),
            gpus: of(gpus),
        };
        Some(Self {
            name: Some(&node.name),
            room: Room { total: need(|usage| usage.total), free: need(Usage::free) },
            features: &node.features,
            partitions: &node.partitions,
            gpu_type: node.gpu_type.as_ref(),
            life: None,
            longest_job: None,
            readiness: Readiness::Ready,
        })
    }
}
