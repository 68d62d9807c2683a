//! Finds the nodes on which a waiting job has room, but where its `Requirements` and the slot's
//! `START` do not agree.
//!
//! A read takes up to three steps: one job's ad for each new class of jobs (`jobs`), the ads of the
//! slots that have room (`slots`), and one command in which HTCondor evaluates the pairs that have
//! no answer yet (`answers`). Each step is bounded, and leaves the rest to the next read.
//!
//! A pair without an answer is taken to match. At worst the job then waits until the planner sees
//! that it does not start, whereas a wrong mismatch would rent a machine.

mod ad;
mod answers;
mod jobs;
mod question;
mod slots;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{Executor, JobShape, Name, Names, ReadError};

use self::ad::Ad;
use self::answers::{Answers, JobKind, OpenSlot};
use self::jobs::{Class, JobAds};
use self::question::{JOB_ROOTS, SLOT_ROOTS};
use self::slots::SlotAds;
use super::collectors::Collector;
use super::in_time;
use super::queue::Waiting;
use super::slots::Slot;

/// The most pairs of a job and a slot with room that a read looks at, which also bounds the answers
/// that are kept. Beyond that, the youngest jobs are left out.
const MOST_PAIRS: usize = 1_000_000;

/// The most names that one side's expressions may have us read from the other's ads, and the length
/// of each. Users choose such names, and they must all fit in one argument of a command.
const MOST_NAMES: usize = 1000;
const LONGEST_NAME: usize = 100;

/// What every slot looks at in a job.
const REQUESTS: [&str; 4] = ["requestcpus", "requestmemory", "requestdisk", "requestgpus"];

/// What is known of matches from earlier reads.
pub(super) struct Matcher {
    /// How long each step may hold up a read.
    patience: Duration,
    gate: Option<Name>,
    jobs: JobAds,
    slots: SlotAds,
    /// The attributes of jobs that any slot has looked at. They are never forgotten, so that a job
    /// keeps its digest when the drone that refused it is gone.
    asked_of_jobs: BTreeSet<Name>,
    answers: Answers,
}

impl Matcher {
    pub(super) fn new(patience: Duration, gate: Option<Name>) -> Self {
        Self {
            patience,
            gate,
            jobs: JobAds::default(),
            slots: SlotAds::default(),
            asked_of_jobs: JOB_ROOTS.into_iter().chain(REQUESTS).map(Name::new).collect(),
            answers: Answers::default(),
        }
    }

    /// Sets `mismatched` and `match_digest` in the jobs' shapes. If a step fails, this goes by what
    /// earlier reads have found, and returns the failure.
    pub(super) async fn mark(
        &mut self,
        executor: &dyn Executor,
        collector: &Collector,
        slots: &[Slot],
        waiting: &mut BTreeMap<Name, Vec<Waiting>>,
    ) -> Option<ReadError> {
        let jobs_read = in_time(
            self.patience,
            self.jobs.update(executor, collector, waiting, self.gate.as_ref()),
        )
        .await;
        let has_room = slots.iter().any(|slot| slot.room().is_some());
        let slots_read = match has_room && self.jobs.all().next().is_some() {
            true => self.read_slots(executor, collector).await,
            false => Ok(()),
        };

        let mut digests = BTreeMap::new();
        let mut kinds = Vec::new();
        for (schedd, jobs) in &*waiting {
            for (class, job) in jobs.iter().filter_map(|job| Some((Class::of(job)?, job))) {
                digests.entry((schedd.clone(), class)).or_insert_with(|| {
                    let ad = self.jobs.get(schedd, class)?;
                    let (digest, need) = (ad.digest(&self.asked_of_jobs), job.group.shape.per_task);
                    if matches!(class, Class::Autocluster(_)) {
                        kinds.push((job.group.priority, JobKind { digest, ad, need }));
                    }
                    Some(digest)
                });
            }
        }
        kinds.sort_by_key(|(priority, _)| std::cmp::Reverse(*priority));
        let mut seen = HashSet::new();
        let mut kinds = Vec::from_iter(
            kinds.into_iter().map(|(_, kind)| kind).filter(|kind| seen.insert(kind.digest)),
        );
        let mut open = Vec::from_iter(slots.iter().filter_map(|slot| {
            let room = slot.room()?;
            Some(OpenSlot { node: slot.node_name(), room, ad: self.slots.get(&slot.name, room) })
        }));
        open.sort_by_key(|slot| slot.node);

        kinds.truncate(MOST_PAIRS / open.len().max(1));

        let questions = self.answers.review(&kinds, &open, &self.slots.asked);
        let evaluated = in_time(self.patience, self.answers.ask(executor, questions)).await;
        let mismatched: HashMap<u64, Names> =
            kinds.iter().map(|kind| (kind.digest, self.answers.mismatched(kind, &open))).collect();
        for (schedd, jobs) in waiting {
            reshape(jobs, |class| {
                let digest = (*digests.get(&(schedd.clone(), class))?)?;
                let nodes =
                    mismatched.get(&digest).filter(|_| matches!(class, Class::Autocluster(_)));
                Some((digest, nodes.cloned().unwrap_or_default()))
            });
        }
        jobs_read.and(slots_read).and(evaluated).err()
    }

    async fn read_slots(
        &mut self,
        executor: &dyn Executor,
        collector: &Collector,
    ) -> Result<(), ReadError> {
        let mut asked = SLOT_ROOTS.map(Name::new).into();
        add_names(&mut asked, self.jobs.all().flat_map(Ad::outward_names));
        self.slots = in_time(self.patience, SlotAds::read(executor, collector, asked)).await?;
        add_names(&mut self.asked_of_jobs, self.slots.all().flat_map(|it| it.ad.outward_names()));
        Ok(())
    }
}

/// Gives each job the digest and the mismatched nodes of its class. Jobs that shared a shape and
/// are of one class go on sharing one.
fn reshape(jobs: &mut [Waiting], found: impl Fn(Class) -> Option<(u64, Names)>) {
    let mut shapes: BTreeMap<(Class, Arc<JobShape>), Arc<JobShape>> = BTreeMap::new();
    for job in jobs {
        let Some(class) = Class::of(job) else { continue };
        let shape =
            shapes.entry((class, job.group.shape.clone())).or_insert_with_key(|(_, old)| {
                found(class).map_or(old.clone(), |(match_digest, mismatched)| {
                    Arc::new(JobShape { match_digest, mismatched, ..JobShape::clone(old) })
                })
            });
        job.group.shape = shape.clone();
    }
}

fn add_names<'a>(names: &mut BTreeSet<Name>, more: impl Iterator<Item = &'a Name>) {
    for name in more.filter(|name| name.len() <= LONGEST_NAME) {
        if names.len() < MOST_NAMES && !names.contains(name) {
            names.insert(name.clone());
        }
    }
}
