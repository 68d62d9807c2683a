//! Packs the waiting jobs by what has been learnt so far, and learns from how they have fared.

use std::collections::BTreeMap;
use std::time::Duration;

use dronekeeper_api::Time;
use serde::{Deserialize, Serialize};

use super::admission::Admission;
use super::due_soon::DueSoon;
use super::hosts::Hosts;
use super::lessons::{LessonIndex, Lessons};
use super::node_sizes::NodeSizes;
use super::own_partitions::OwnPartitions;
use super::probes::Learnt;
use super::replacements::Replacements;
use super::watch::{Claims, Turn, Watch};
use super::zones::{Round, pack_by_zones};
use super::{DemandReport, PoolView, SupplyState, new_hosts};
use crate::planner::limits::Headroom;
use crate::planner::model::{MachineTypeId, Policy, Proposal, Reason};
use crate::planner::packing::{self, Input, Packing};

pub(super) struct Placing {
    pub(super) feedback: Feedback,
    watch: Watch,
    replacements: Replacements,
    due_soon: DueSoon,
}

/// Where the batch system has proved the planner's picture of it wrong. All of it is stored.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Feedback {
    #[serde(flatten)]
    pub(crate) lessons: Lessons,
    #[serde(skip_serializing_if = "NodeSizes::is_empty")]
    pub(crate) node_sizes: NodeSizes,
}

#[derive(Clone, Copy)]
pub(super) enum Jobs {
    /// All that have waited for so long, on the cluster's own nodes too.
    OlderThan(Duration),
    /// Only the first that can run, and only on drones, as if those were empty.
    First,
}

impl Placing {
    pub(super) fn recover(mut feedback: Feedback, now: Time) -> Self {
        feedback.lessons.recover(now);
        let (watch, replacements, due_soon) = Default::default();
        Self { feedback, watch, replacements, due_soon }
    }

    pub(super) fn carry_on_from(&mut self, earlier: Self) {
        *self = Self { feedback: std::mem::take(&mut self.feedback), ..earlier };
    }

    /// For a plan that launches nothing for any one job. If the first job is a wide one, it sets its zone.
    pub(super) fn choose_zone<'a>(&mut self, pool: &PoolView<'a>, headroom: &mut Headroom<'a>) {
        let index = self.feedback.lessons.review(pool.snapshot(), pool.policy);
        std::mem::take(&mut self.watch).review_probes(&mut self.feedback.lessons, &index, pool);
        let mut runnable = pool.snapshot().jobs.iter().filter(|group| group.blocked.is_none());
        if pool.policy.has_several_zones()
            && runnable.any(|it| pool.policy.could_span_zones(&it.shape))
        {
            self.pack(Jobs::First, &index, pool, headroom);
        }
    }

    /// Proposes the drones that the jobs lack.
    pub(super) fn place<'a>(
        &mut self,
        jobs: Jobs,
        pool: &PoolView<'a>,
        headroom: &mut Headroom<'a>,
    ) -> (Proposal, DemandReport) {
        let index = self.feedback.lessons.review(pool.snapshot(), pool.policy);
        self.watch.review_probes(&mut self.feedback.lessons, &index, pool);
        let Round { packing: packed, drones, headroom: left } =
            self.pack(jobs, &index, pool, headroom);
        *headroom = left;

        let lessons = &mut self.feedback.lessons;
        let (last, claims) = (self.watch.begin_turn(pool), Claims::default());
        let mut turn = Turn { watch: &mut self.watch, lessons, index: &index, pool, last, claims };
        for placement in &packed.placements {
            let describe = |&at: &usize| {
                let drone = drones.get(at).copied().flatten();
                (packed.hosts[at].readiness, drone.map(|(_, entry)| entry))
            };
            turn.note(placement, &placement.hosts.iter().map(describe).collect::<Vec<_>>());
        }
        let (claims, mut proposal) = (turn.claims, Proposal::default());
        let reusable = pool.supply().with(SupplyState::Reusable).map(|entry| &entry.drone().id);
        proposal.undrains.extend(reusable.filter(|id| claims.needed.contains(*id)).cloned());
        propose_launches(&packed, pool.policy, headroom, &mut proposal);

        let Packing { waiting, verdicts, .. } = packed;
        (
            proposal,
            DemandReport { claims, waiting, verdicts: verdicts.into(), ..DemandReport::new(pool) },
        )
    }

    /// Sets the zones of the wide jobs in `headroom`, and takes nothing from it.
    fn pack<'a>(
        &mut self,
        jobs: Jobs,
        index: &LessonIndex,
        pool: &PoolView<'a>,
        headroom: &mut Headroom<'a>,
    ) -> Round<'a> {
        let Feedback { lessons, node_sizes } = &mut self.feedback;
        self.replacements.review(pool);
        node_sizes.review(pool);

        let own_partitions = OwnPartitions::by_type(pool);
        let new_hosts = new_hosts::of(pool, node_sizes, &own_partitions);
        self.due_soon.review(pool, &new_hosts);
        let learnt = Learnt::new(lessons, index, own_partitions, pool);
        let funding = headroom.funding().cloned();
        let pack = |mut headroom: Headroom<'a>, without_zone: &[MachineTypeId]| {
            let mut hosts = Hosts::new(pool, &self.replacements);
            if pool.has_runnable_jobs() {
                match jobs {
                    Jobs::OlderThan(_) => hosts.add_all_with_room(&new_hosts, &headroom),
                    Jobs::First => hosts.add_drones_as_if_empty(&new_hosts, &headroom),
                }
            }
            let Hosts { list, drones, .. } = hosts;
            let admission = |age| {
                Admission::new(age, &self.due_soon, &learnt, funding.as_ref(), without_zone, pool)
            };
            let input = Input {
                jobs: &pool.snapshot().jobs,
                hosts: list,
                new_hosts: &new_hosts,
                now: pool.clock.now,
            };
            let packing = match jobs {
                Jobs::OlderThan(age) => packing::pack(input, &mut headroom, admission(age)),
                Jobs::First => packing::pack_first(input, &mut headroom, admission(Duration::ZERO)),
            };
            Round { packing, drones, headroom }
        };
        pack_by_zones(pool, headroom, pack)
    }
}

/// Where a site can launch all or none, the new hosts of each wide job get a launch of their own.
fn propose_launches(
    packing: &Packing<'_>,
    policy: &Policy,
    headroom: &Headroom<'_>,
    proposal: &mut Proposal,
) {
    let can_launch_together = |id: MachineTypeId| policy[id].terms.largest_launch.is_some();
    // By host: the first wide job that counts on it, which is the one that it was opened for.
    let mut opened_for = BTreeMap::new();
    for (job, placement) in packing.wide_jobs(policy, can_launch_together).enumerate() {
        placement.hosts.iter().for_each(|&host| _ = opened_for.entry(host).or_insert(job));
    }
    let with_job = |(host, id)| (id, opened_for.get(&host).filter(|_| can_launch_together(id)));
    for alike in packing.new_hosts().map(with_job).collect::<Vec<_>>().chunk_by(PartialEq::eq) {
        match *alike {
            [(id, Some(_)), _, ..] => proposal.launch_together(headroom.target(id), alike.len()),
            _ => alike
                .iter()
                .for_each(|&(id, _)| proposal.launch(headroom.target(id), Reason::JobsWait)),
        }
    }
}
