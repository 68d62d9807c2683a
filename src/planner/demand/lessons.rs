//! What has been learnt from jobs that did not start where they seemed to fit.
//!
//! The batch system has more rules than we can read. So a job that does not start proves our
//! packing wrong, for the jobs of its owner that ask for the same. Nobody else's jobs are concerned.
//! A lesson lasts for as long as such jobs wait, for nodes or for a limit.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{Blocked, JobGroup, JobOwner, JobShape, Name, Snapshot, Time, back_off};
use foldhash::fast::RandomState;
use serde::{Deserialize, Serialize};

use crate::planner::model::tunables::LONGEST_JOB_BACK_OFF;
use crate::planner::model::{JobKey, MachineTypeId, MachineTypeKey, Policy, ShapeKey};
use crate::planner::packing::Readiness;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Lessons {
    #[serde(rename = "lessons", skip_serializing_if = "BTreeMap::is_empty")]
    by_jobs: BTreeMap<JobKey, Lesson>,
    /// What release 0.1.0 stored. It becomes lessons once a snapshot has shown whose jobs it is about.
    #[serde(rename = "backed_off", skip_serializing_if = "BTreeMap::is_empty")]
    to_migrate: BTreeMap<String, ReleasedBackOff>,
    /// No snapshot has been looked at since these were read from the registry.
    #[serde(skip)]
    is_just_recovered: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lesson {
    pub(crate) user: Name,
    /// The last job that did not start, and what it asks for in words.
    pub(crate) job: Name,
    pub(crate) request: String,
    pub(crate) avoids_own_nodes: bool,
    pub(crate) avoids_busy_drones: bool,
    /// The machine types on whose idle drones such a job did not start.
    back_offs: BTreeMap<MachineTypeKey, BackOff>,
    /// The machine types on which one has started since.
    started_on: BTreeSet<MachineTypeKey>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct BackOff {
    /// How many tries have failed. Each doubles the pause.
    tries: u32,
    /// When the last one failed.
    since: Time,
    /// From then on, one job at a time may try the machine type again.
    until: Time,
    /// A machine type that has been changed since gets a fresh start.
    spec_hash: Name,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct ReleasedBackOff {
    strikes: u32,
    until: Time,
    job: Name,
}

/// The first of the waiting jobs that a lesson is about, and how many its group has. Once this
/// changes, one of them has started.
pub(super) type Head = (Name, u64);

/// Which groups of one snapshot the lessons are about.
#[derive(Default)]
pub(super) struct LessonIndex {
    /// Making a key is slow, and a million groups share far fewer owners and shapes.
    keys: HashMap<(*const JobOwner, *const JobShape), JobKey, RandomState>,
    heads: BTreeMap<JobKey, Head>,
}

impl LessonIndex {
    pub(super) fn key_of(&self, group: &JobGroup) -> Option<&JobKey> {
        self.keys.get(&address(group))
    }

    pub(super) fn head(&self, key: &JobKey) -> Option<&Head> {
        self.heads.get(key)
    }
}

fn address(group: &JobGroup) -> (*const JobOwner, *const JobShape) {
    (Arc::as_ptr(&group.owner), Arc::as_ptr(&group.shape))
}

impl Lesson {
    /// Until when a machine type is not tried again. It stays set once that time has passed.
    pub(crate) fn backed_off_until(&self, id: MachineTypeId, policy: &Policy) -> Option<Time> {
        if self.back_offs.is_empty() {
            return None;
        }
        let back_off = self.back_offs.get(&policy.key_of(id))?;
        (back_off.spec_hash == policy[id].spec_hash).then_some(back_off.until)
    }

    /// Whether such jobs try the machine type one at a time. What has stopped them on one type may do
    /// so on any.
    pub(super) fn calls_for_probe(&self, id: MachineTypeId, policy: &Policy) -> bool {
        let is_changed = self.back_offs.contains_key(&policy.key_of(id))
            && self.backed_off_until(id, policy).is_none();
        !self.back_offs.is_empty() && !is_changed && !self.started_on.contains(&policy.key_of(id))
    }

    /// The job may have failed only for needing more nodes than packing gave it. So every second try
    /// gets spare ones.
    pub(super) fn calls_for_spare_nodes(&self, id: MachineTypeId, policy: &Policy) -> bool {
        self.back_offs.get(&policy.key_of(id)).is_some_and(|it| it.tries % 2 == 1)
    }
}

impl Lessons {
    /// The clock may have been set back since these were stored. No pause may grow by that.
    pub(super) fn recover(&mut self, now: Time) {
        self.is_just_recovered = !self.by_jobs.is_empty();
        let back_offs = self.by_jobs.values_mut().flat_map(|it| it.back_offs.values_mut());
        for BackOff { since, until, .. } in back_offs.filter(|it| it.since > now) {
            (*since, *until) = (now, now + until.since(*since));
        }
        for ReleasedBackOff { until, .. } in self.to_migrate.values_mut() {
            *until = (*until).min(now + LONGEST_JOB_BACK_OFF);
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&JobKey, &Lesson)> {
        self.by_jobs.iter()
    }

    /// Forgets the lessons about jobs of which none waits any more, and finds the others' jobs.
    pub(super) fn review(&mut self, snapshot: &Snapshot, policy: &Policy) -> LessonIndex {
        self.migrate(snapshot, policy);
        if std::mem::take(&mut self.is_just_recovered) {
            self.follow_jobs(snapshot);
        }
        let mut index = LessonIndex::default();
        if self.by_jobs.is_empty() {
            return index;
        }
        let users: HashSet<&Name, RandomState> = self.by_jobs.values().map(|it| &it.user).collect();
        let (mut seen, mut shapes) =
            (HashSet::<_, RandomState>::default(), HashMap::<_, _, RandomState>::default());
        // The first of a lesson's jobs that could start shows whether they move, so those come first.
        let jobs = || snapshot.jobs.iter().filter(|group| users.contains(&group.owner.user));
        let is_limited = |group: &&JobGroup| {
            matches!(group.blocked.as_deref(), Some(Blocked::Limit(_) | Blocked::ArrayThrottle))
        };
        for group in jobs().filter(|it| it.blocked.is_none()).chain(jobs().filter(is_limited)) {
            if seen.insert(address(group)) {
                let shape = shapes.entry(Arc::as_ptr(&group.shape));
                let key =
                    JobKey::new(&group.owner, shape.or_insert_with(|| ShapeKey::of(&group.shape)));
                if self.by_jobs.contains_key(&key) {
                    index
                        .heads
                        .entry(key.clone())
                        .or_insert((group.first_id().into(), group.count));
                    index.keys.insert(address(group), key);
                }
            }
        }
        self.by_jobs.retain(|key, _| index.heads.contains_key(key));
        index
    }

    /// An adapter that has just started may give the same job another `match_digest`. The lesson then
    /// moves to the key that its job has now.
    fn follow_jobs(&mut self, snapshot: &Snapshot) {
        let mut keys: HashMap<Name, JobKey> =
            self.by_jobs.iter().map(|(key, lesson)| (lesson.job.clone(), key.clone())).collect();
        for group in snapshot.jobs.iter().filter(|group| group.shape.match_digest != 0) {
            if let Some(old) = keys.remove(group.first_id())
                && self.by_jobs.get(&old).is_some_and(|it| it.request == group.shape.to_string())
                && let Some(lesson) = self.by_jobs.remove(&old)
            {
                self.by_jobs.insert(JobKey::new(&group.owner, &ShapeKey::of(&group.shape)), lesson);
            }
        }
    }

    /// A released back-off holds for every machine type.
    fn migrate(&mut self, snapshot: &Snapshot, policy: &Policy) {
        for ReleasedBackOff { strikes, until, job } in
            std::mem::take(&mut self.to_migrate).into_values()
        {
            let Some(group) = snapshot.jobs.iter().find(|it| it.first_id() == job) else {
                continue;
            };
            let back_offs = policy.machine_types.iter_enumerated().map(|(id, it)| {
                let (since, spec_hash) = (snapshot.began, it.spec_hash.clone());
                (policy.key_of(id), BackOff { tries: strikes, since, until, spec_hash })
            });
            self.about(group).back_offs.extend(back_offs);
        }
    }

    /// The group's first job did not start on hosts that are in use: own nodes, or busy drones.
    pub(super) fn avoid(&mut self, group: &JobGroup, hosts: Readiness) {
        let lesson = self.about(group);
        lesson.avoids_own_nodes |= hosts == Readiness::OwnNode;
        lesson.avoids_busy_drones |= hosts == Readiness::BusyDrone;
    }

    /// The group's first job did not start on idle drones of a machine type. The first pause is
    /// four times as long as the wait that was `wasted` on it.
    pub(super) fn back_off(
        &mut self,
        group: &JobGroup,
        id: MachineTypeId,
        wasted: Duration,
        policy: &Policy,
        now: Time,
    ) {
        let Lesson { back_offs, started_on, .. } = self.about(group);
        started_on.remove(&policy.key_of(id));
        let spec_hash = policy[id].spec_hash.clone();
        let last = back_offs.get(&policy.key_of(id)).filter(|it| it.spec_hash == spec_hash);
        // The many drones of one try count once.
        if last.is_none_or(|last| last.until <= now) {
            let tries = last.map_or(1, |last| last.tries + 1);
            let until = now + back_off(wasted * 4, tries, LONGEST_JOB_BACK_OFF);
            back_offs.insert(policy.key_of(id), BackOff { tries, since: now, until, spec_hash });
        }
    }

    /// One of these jobs has started on a drone of the machine type.
    pub(super) fn lift_back_off(&mut self, key: &JobKey, id: MachineTypeId, policy: &Policy) {
        if let Some(lesson) = self.by_jobs.get_mut(key) {
            lesson.back_offs.remove(&policy.key_of(id));
            lesson.started_on.insert(policy.key_of(id));
        }
    }

    fn about(&mut self, group: &JobGroup) -> &mut Lesson {
        let key = JobKey::new(&group.owner, &ShapeKey::of(&group.shape));
        let lesson = self.by_jobs.entry(key).or_default();
        (lesson.user, lesson.job) = (group.owner.user.clone(), group.first_id().into());
        lesson.request = group.shape.to_string();
        lesson
    }
}

#[cfg(test)]
mod tests {
    use dronekeeper_api::Need;
    use serde_json::json;

    use super::*;
    use crate::planner::test_pool::{START, first_type, job_group, minutes, policy};

    fn queue() -> Snapshot {
        let shape = JobShape::of_tasks(4, Need { cores: 1, ..Need::default() });
        Snapshot { jobs: vec![job_group(shape, 1)], ..Snapshot::default() }
    }

    fn until(lessons: &Lessons, policy: &Policy) -> Option<Time> {
        lessons.iter().next()?.1.backed_off_until(first_type(), policy)
    }

    #[test]
    fn a_back_off_from_the_first_release_goes_on_for_as_long_as_such_jobs_wait() {
        let (end, policy, mut queue) = (START + minutes(20), policy(), queue());
        let stored = json!({"backed_off": {"4 cores": {"strikes": 2, "until": end, "job": "1"}}});
        let mut lessons: Lessons = serde_json::from_value(stored).unwrap();
        for first in ["1", "2"] {
            queue.jobs[0].ids = first.into();
            assert!(lessons.review(&queue, &policy).key_of(&queue.jobs[0]).is_some());
            assert_eq!(until(&lessons, &policy), Some(end));
        }
        lessons.review(&Snapshot::default(), &policy);
        assert_eq!(lessons, Lessons::default());
    }

    #[test]
    fn a_clock_that_is_set_back_makes_no_pause_longer() {
        let (mut lessons, policy) = (Lessons::default(), policy());
        lessons.back_off(&queue().jobs[0], first_type(), minutes(5), &policy, START + minutes(900));
        lessons.recover(START);
        assert_eq!(until(&lessons, &policy), Some(START + minutes(20)));
    }

    #[test]
    fn a_lesson_follows_its_job_to_the_digest_that_it_has_after_a_restart() {
        let (mut lessons, policy, mut queue) = (Lessons::default(), policy(), queue());
        lessons.back_off(&queue.jobs[0], first_type(), minutes(5), &policy, START);
        lessons.recover(START);
        let mut is_known_as = |digest| {
            Arc::make_mut(&mut queue.jobs[0].shape).match_digest = digest;
            lessons.review(&queue, &policy).key_of(&queue.jobs[0]).is_some()
        };
        assert_eq!([7, 7, 8].map(&mut is_known_as), [true, true, false]);
    }

    #[test]
    fn a_held_job_neither_stands_for_a_lessons_jobs_nor_keeps_it() {
        let (mut lessons, policy, mut queue) = (Lessons::default(), policy(), queue());
        lessons.avoid(&queue.jobs[0], Readiness::OwnNode);
        let (ids, blocked) = ("held".into(), Some(Blocked::Held.into()));
        queue.jobs.insert(0, JobGroup { ids, blocked, ..queue.jobs[0].clone() });
        let index = lessons.review(&queue, &policy);
        assert_eq!(index.head(index.key_of(&queue.jobs[1]).unwrap()).unwrap().0, "1");
        queue.jobs.pop();
        lessons.review(&queue, &policy);
        assert_eq!(lessons, Lessons::default());
    }

    #[test]
    fn each_try_doubles_the_pause_and_a_changed_machine_type_has_none() {
        let (mut lessons, mut policy, queue) = (Lessons::default(), policy(), queue());
        let ends = [0, 0, 30].map(|passed| {
            let now = START + minutes(passed);
            lessons.back_off(&queue.jobs[0], first_type(), minutes(5), &policy, now);
            until(&lessons, &policy).unwrap().since(START)
        });
        assert_eq!(ends, [20, 20, 70].map(minutes));
        policy.machine_types[first_type()].spec_hash = "changed".into();
        assert_eq!(until(&lessons, &policy), None);
    }
}
