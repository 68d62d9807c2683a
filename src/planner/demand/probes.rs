//! Applies the lessons in one round of packing.
//!
//! After a back-off, one job at a time tries each other machine type, and in the end that one again:
//! the *probe*. If unlike jobs have failed on a type and none of its drones has a job, the cause is
//! probably not theirs alone. Then the further jobs of that user, or of everyone, go one at a time as
//! well. So do the jobs of a partition that the type's drones may not join.

use std::collections::{BTreeMap, BTreeSet};

use dronekeeper_api::{JobGroup, Name, Time};

use super::PoolView;
use super::lessons::{Lesson, LessonIndex, Lessons};
use super::own_partitions::OwnPartitions;
use crate::planner::model::tunables::LESSONS_TO_DOUBT;
use crate::planner::model::{Clock, JobKey, MachineTypeId, PerMachineType};
use crate::planner::packing::{Obstacle, Terms};

/// What the lessons mean in this plan.
pub(super) struct Learnt<'a> {
    index: &'a LessonIndex,
    lessons: BTreeMap<&'a JobKey, (&'a Lesson, PerMachineType<Standing>)>,
    /// The jobs that share one probe although they have no lesson.
    doubts: PerMachineType<BTreeSet<Scope<'a>>>,
    own_partitions: PerMachineType<OwnPartitions>,
    /// This spares the usual plan a look at each machine type for each group.
    has_no_doubts: bool,
}

/// What one lesson says of one machine type.
struct Standing {
    backed_off_until: Option<Time>,
    calls_for_probe: bool,
    calls_for_spare_nodes: bool,
}

/// Jobs of which only one at a time may count on a machine type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Scope<'a> {
    Alike(&'a JobKey),
    User(&'a Name),
    Everyone,
    InUntriedPartitions,
}

/// The jobs of a scope that have failed on the machine type share one probe, and the others share
/// another. Otherwise the first might keep trying, and the others never get a turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Probe<'a> {
    scope: Scope<'a>,
    has_failed: bool,
}

impl<'a> Learnt<'a> {
    pub(super) fn new(
        lessons: &'a Lessons,
        index: &'a LessonIndex,
        own_partitions: PerMachineType<OwnPartitions>,
        pool: &PoolView<'_>,
    ) -> Self {
        let (policy, types) = (pool.policy, || pool.policy.machine_types.keys());
        let standings = |lesson: &Lesson| {
            let of = |id| Standing {
                backed_off_until: lesson.backed_off_until(id, policy),
                calls_for_probe: lesson.calls_for_probe(id, policy),
                calls_for_spare_nodes: lesson.calls_for_spare_nodes(id, policy),
            };
            types().map(of).collect()
        };
        let lessons: BTreeMap<_, (_, PerMachineType<_>)> =
            lessons.iter().map(|(key, lesson)| (key, (lesson, standings(lesson)))).collect();
        let doubts_about = |id: MachineTypeId| {
            let mut by_user = BTreeMap::<&Name, usize>::new();
            for (lesson, _) in lessons.values().filter(|(_, on)| on[id].backed_off_until.is_some())
            {
                *by_user.entry(&lesson.user).or_default() += 1;
            }
            let users = by_user.iter().filter(|(_, count)| **count >= LESSONS_TO_DOUBT);
            let everyone = (by_user.len() >= LESSONS_TO_DOUBT).then_some(Scope::Everyone);
            let doubts: BTreeSet<_> =
                users.map(|(user, _)| Scope::User(user)).chain(everyone).collect();
            let mut drones =
                pool.supply().serving().filter(|(it, _)| it.machine_type() == Some(id));
            let has_busy_aside = pool.fleet.aside().get(&id).is_some_and(|sum| sum.busy > 0);
            if doubts.is_empty() || has_busy_aside || drones.any(|(_, node)| node.busy) {
                BTreeSet::new()
            } else {
                doubts
            }
        };
        let doubts = types().map(doubts_about).collect();
        let has_no_doubts =
            lessons.is_empty() && own_partitions.iter().all(|it| it.untried.is_empty());
        Self { index, lessons, doubts, own_partitions, has_no_doubts }
    }

    fn probes(&self, group: &JobGroup, id: MachineTypeId) -> impl Iterator<Item = Probe<'a>> {
        let key = self.index.key_of(group).filter(|key| self.lessons[key].1[id].calls_for_probe);
        let has_failed = key.is_some_and(|key| self.lessons[key].1[id].backed_off_until.is_some());
        let doubts = self.doubts[id].iter().copied();
        let doubts =
            doubts.filter(|it| [Scope::Everyone, Scope::User(&group.owner.user)].contains(it));
        let is_untried = self.own_partitions[id].are_in_doubt_for(&group.shape);
        let untried = is_untried.then_some(Scope::InUntriedPartitions);
        let scopes = key.map(Scope::Alike).into_iter().chain(doubts).chain(untried);
        scopes.map(move |scope| Probe { scope, has_failed })
    }
}

/// The probes that one round of packing has given out.
#[derive(Clone)]
pub(super) struct Probes<'a> {
    learnt: &'a Learnt<'a>,
    taken: BTreeSet<(MachineTypeId, Probe<'a>)>,
}

impl<'a> Probes<'a> {
    pub(super) fn new(learnt: &'a Learnt<'a>) -> Self {
        Self { learnt, taken: BTreeSet::new() }
    }

    /// Adds to the terms for the group's next jobs.
    pub(super) fn restrict(&self, group: &JobGroup, terms: &mut Terms, clock: &Clock) {
        let learnt = self.learnt;
        if learnt.has_no_doubts {
            return;
        }
        let lesson = learnt.index.key_of(group).map(|key| &learnt.lessons[key]);
        if let Some((lesson, _)) = lesson {
            terms.avoids_own_nodes = lesson.avoids_own_nodes;
            terms.avoids_busy_drones = lesson.avoids_busy_drones;
        }
        for id in learnt.doubts.keys() {
            let end = lesson
                .and_then(|(_, on)| on[id].backed_off_until)
                .filter(|&end| !clock.reached(end));
            let taken = learnt.probes(group, id).find(|&it| self.taken.contains(&(id, it)));
            match (end, taken.map(|probe| probe.scope)) {
                (Some(end), _) => terms.barred.push((id, Obstacle::BackedOff(end))),
                (_, Some(Scope::InUntriedPartitions)) => {
                    terms.barred.push((id, Obstacle::UntriedPartition));
                }
                (_, Some(_)) => terms.barred.push((id, Obstacle::Probing)),
                _ if learnt.probes(group, id).next().is_some() => {
                    terms.probed.push(id);
                    let has_spares = lesson.is_some_and(|(_, on)| on[id].calls_for_spare_nodes);
                    terms.with_spare_nodes.extend(has_spares.then_some(id));
                }
                _ => {}
            }
        }
    }

    /// A job of the group counts on a drone of this machine type.
    pub(super) fn take(&mut self, group: &JobGroup, id: MachineTypeId) {
        self.taken.extend(self.learnt.probes(group, id).map(|probe| (id, probe)));
    }
}
