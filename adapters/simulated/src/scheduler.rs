//! A small scheduler: jobs start in order on the fullest nodes that fit, and later ones fill gaps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{JobGroup, JobShape, Name, Need, Spread, Time};

use crate::world::Record;

/// A job, and what it will turn out to do.
#[derive(Debug, Clone)]
pub struct Job {
    /// When it is submitted.
    pub submitted: Time,
    /// What it asks for.
    pub shape: Arc<JobShape>,
    /// How long it runs.
    pub runtime: Duration,
}

/// What has become of the jobs so far.
#[derive(Debug, Clone, Default)]
pub struct Tally {
    /// How many have run to their end.
    pub completed: u64,
    /// How many lost a node while they ran. They were queued again.
    pub interrupted: u64,
    /// The core-seconds of the completed ones.
    pub used_core_seconds: f64,
    /// How long each job waited before each of its starts. Kept only after `World::keep_waits`.
    pub waits: Option<Vec<Duration>>,
}

#[derive(Debug)]
struct Run {
    job: Job,
    shares: Vec<(Name, Need)>,
}

#[derive(Debug, Default)]
pub(crate) struct Scheduler {
    submitted: u64,
    /// The waiting jobs by shape, and then by number. Scheduling a long queue thus costs only as
    /// much as it has shapes.
    queue: BTreeMap<Arc<JobShape>, BTreeMap<u64, Job>>,
    /// The running jobs, by end time and number.
    running: BTreeMap<(Time, u64), Run>,
    pub(crate) tally: Tally,
}

type Nodes = BTreeMap<Name, Record>;

impl Scheduler {
    pub(crate) fn submit(&mut self, job: Job) {
        self.submitted += 1;
        self.enqueue(self.submitted, job);
    }

    fn enqueue(&mut self, number: u64, job: Job) {
        self.queue.entry(job.shape.clone()).or_default().insert(number, job);
    }

    pub(crate) fn next_end(&self) -> Option<Time> {
        self.running.first_key_value().map(|((end, _), _)| *end)
    }

    pub(crate) fn waiting(&self) -> impl Iterator<Item = (&JobShape, u64)> {
        self.queue.iter().map(|(shape, jobs)| (&**shape, jobs.len() as u64))
    }

    pub(crate) fn groups(&self) -> Vec<JobGroup> {
        let groups = self.queue.iter().flat_map(|(shape, jobs)| {
            jobs.iter().map(|(&number, job)| JobGroup {
                priority: -number.cast_signed(),
                ..JobGroup::single(
                    smol_str::format_smolstr!("{number}"),
                    shape.clone(),
                    job.submitted,
                )
            })
        });
        JobGroup::in_order(groups.collect())
    }

    pub(crate) fn finish_jobs(&mut self, nodes: &mut Nodes, now: Time) {
        while let Some(entry) = self.running.first_entry().filter(|entry| entry.key().0 <= now) {
            let run = entry.remove();
            release(&run, nodes);
            self.tally.completed += 1;
            self.tally.used_core_seconds +=
                run.job.shape.total().cores as f64 * run.job.runtime.as_secs_f64();
        }
    }

    /// Queues again the jobs that have a part on `node`.
    pub(crate) fn interrupt(&mut self, node: &Name, nodes: &mut Nodes) {
        let is_hit =
            |_: &(Time, u64), run: &mut Run| run.shares.iter().any(|(name, _)| name == node);
        for ((_, number), run) in self.running.extract_if(.., is_hit).collect::<Vec<_>>() {
            release(&run, nodes);
            self.tally.interrupted += 1;
            self.enqueue(number, run.job);
        }
    }

    pub(crate) fn start_jobs(&mut self, nodes: &mut Nodes, now: Time) {
        let head = |(shape, jobs): (&Arc<JobShape>, &BTreeMap<u64, Job>)| {
            Some((*jobs.keys().next()?, shape.clone()))
        };
        let mut heads: BTreeSet<(u64, Arc<JobShape>)> =
            self.queue.iter().filter_map(head).collect();
        // Try only the first job of each shape. If it does not fit, no later job of that shape
        // does.
        while let Some((number, shape)) = heads.pop_first() {
            let Some(shares) = place(&shape, nodes, now) else { continue };
            let Some(jobs) = self.queue.get_mut(&shape) else { continue };
            let Some(job) = jobs.remove(&number) else { continue };
            match jobs.keys().next() {
                Some(&next) => drop(heads.insert((next, shape))),
                None => drop(self.queue.remove(&shape)),
            }
            for (name, need) in &shares {
                nodes.entry(name.clone()).and_modify(|node| node.room.take(*need));
            }
            if let Some(waits) = &mut self.tally.waits {
                waits.push(now.since(job.submitted));
            }
            self.running.insert((now + job.runtime, number), Run { job, shares });
        }
    }
}

fn release(run: &Run, nodes: &mut Nodes) {
    for (name, need) in &run.shares {
        nodes.entry(name.clone()).and_modify(|node| node.room.give_back(*need));
    }
}

fn place(shape: &JobShape, nodes: &Nodes, now: Time) -> Option<Vec<(Name, Need)>> {
    let suits = |node: &Record| {
        let hardware = &node.hardware;
        node.takes_jobs()
            && node.has_time_for(shape, now)
            && shape.can_use(&node.room)
            && shape.admits(&hardware.features, &node.partitions)
    };
    let mut open: Vec<(&Name, &Record)> = nodes.iter().filter(|(_, node)| suits(node)).collect();
    open.sort_by_key(|(_, node)| (node.hardware.weight, node.room.free.cores, node.serial));

    if shape.min_nodes <= 1
        && let Some((name, node)) = open.iter().find(|(_, node)| shape.jobs_in(&node.room).0 > 0)
    {
        return Some(vec![((*name).clone(), shape.jobs_in(&node.room).1)]);
    }
    let mut spread = Spread::new(shape);
    open.iter().enumerate().find(|(index, (_, node))| {
        spread.offer(*index, &node.room);
        spread.is_enough()
    })?;
    Some(spread.finish().into_iter().map(|(index, need)| (open[index].0.clone(), need)).collect())
}
