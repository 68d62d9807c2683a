//! When the cluster's own nodes could start the waiting jobs, if every job runs to its time limit.
//!
//! Slurm's own forecast is not enough. It comes a backfill pass late, and keeps whole nodes for each
//! job, also for those that are about to leave for a drone. This one counts only cores, or GPUs for the
//! jobs that need any. So it errs towards early starts, and thus towards waiting and not renting.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::iter::repeat_n;
use std::time::Duration;

use dronekeeper_api::{JobEnd, JobShape, Name, Node, Spread, Time};
use foldhash::fast::RandomState;

use super::Inputs;
use crate::planner::model::tunables::{MOST_FORECASTS, UNLIMITED_JOB_LENGTH};
use crate::planner::packing::Host;

/// Job ends that are less than one part in so many apart, counted from now, are taken together. That
/// bounds a timetable's length on a cluster of any size.
const RESOLUTION: u32 = 100;

pub(super) struct Outlook<'a> {
    inputs: Inputs<'a>,
    kinds: OnceCell<Vec<Kind<'a>>>,
    /// By the kinds that a job can use, and whether it needs GPUs.
    timetables: BTreeMap<(Vec<usize>, bool), Timetable>,
    forecasts_left: u64,
}

/// What the own nodes offer the jobs of one group.
#[derive(Debug, PartialEq)]
pub(super) enum Prospect {
    /// They could not run such a job even if they were empty.
    Never,
    /// So many of the jobs would start in time, and the others would not.
    InTime(u64),
    /// The nodes are out of service or held by jobs without a time limit, or the queue is too long.
    Unknown,
}

/// Own nodes that jobs cannot tell apart.
struct Kind<'a> {
    /// One of them, as if it were empty.
    host: Host<'a>,
    nodes: usize,
    /// When cores and GPUs come free on those that are in service. What is free already comes first.
    releases: Vec<(Time, f64, f64)>,
}

/// How much is free from each time on, until the next.
struct Timetable(Vec<(Time, f64)>);

impl<'a> Outlook<'a> {
    pub(super) fn new(inputs: Inputs<'a>) -> Self {
        let (kinds, timetables) = Default::default();
        Self { inputs, kinds, timetables, forecasts_left: MOST_FORECASTS }
    }

    /// Books the own nodes for as many of `count` jobs as would start there by `latest`. Ask in the
    /// order of the queue.
    pub(super) fn book(&mut self, shape: &JobShape, count: u64, latest: Option<Time>) -> Prospect {
        if self.forecasts_left == 0 {
            return Prospect::Unknown;
        }
        self.forecasts_left -= 1;
        let (kinds, now) = (self.kinds.get_or_init(|| kinds(self.inputs)), self.inputs.clock.now);
        let (usable, total) = (usable_kinds(kinds, shape), shape.total());
        if usable.is_empty() {
            return Prospect::Never;
        }
        let key = (usable, shape.needs_gpus());
        let timetable = self.timetables.entry(key).or_insert_with_key(|(usable, by_gpus)| {
            let releases = usable.iter().flat_map(|&it| &kinds[it].releases);
            let amount = |&(at, cores, gpus): &_| (at, if *by_gpus { gpus } else { cores });
            Timetable::new(releases.map(amount).collect(), now)
        });
        let amount = if shape.needs_gpus() { total.gpus } else { total.cores } as f64;
        let (length, mut booked) = (shape.time_limit.unwrap_or(UNLIMITED_JOB_LENGTH), 0);
        while booked < count {
            let Some(start) = timetable.earliest(amount, length) else { return Prospect::Unknown };
            if latest.is_some_and(|latest| timetable.0[start].0 > latest) {
                break;
            }
            if booked > 0 {
                let Some(left) = self.forecasts_left.checked_sub(1) else {
                    return Prospect::Unknown;
                };
                self.forecasts_left = left;
            }
            booked += timetable.book(start, amount, length, count - booked);
        }
        Prospect::InTime(booked)
    }
}

/// The kinds in those of the job's partitions that could run it if they were empty.
fn usable_kinds(kinds: &[Kind<'_>], shape: &JobShape) -> Vec<usize> {
    let mut usable = BTreeSet::new();
    for partition in shape.partitions_to_lie_in() {
        let members = || kinds.iter().enumerate().filter(|(_, it)| it.suits(shape, partition));
        let mut rooms = members().flat_map(|(_, it)| repeat_n(&it.host.room, it.nodes)).enumerate();
        let mut spread = Spread::new(shape);
        let completes_it = |(node, room)| {
            spread.offer(node, room);
            spread.is_enough()
        };
        if shape.is_single_node() || rooms.any(completes_it) {
            usable.extend(members().map(|(index, _)| index));
        }
    }
    usable.into_iter().collect()
}

impl Kind<'_> {
    fn suits(&self, shape: &JobShape, partition: Option<&Name>) -> bool {
        let Host { room, features, partitions, .. } = &self.host;
        let fits =
            if shape.is_single_node() { shape.jobs_in(room).0 > 0 } else { shape.can_use(room) };
        fits && shape.admits(features, partitions)
            && partition.is_none_or(|it| self.host.serves(it))
    }
}

/// A node that is out of service still has its kind, so that a job is not sent away for a short outage.
fn kinds<'a>(Inputs { policy, snapshot, fleet, clock, .. }: Inputs<'a>) -> Vec<Kind<'a>> {
    let is_placeholder =
        |node: &Node| policy.gate.iter().any(|gate| node.partitions.contains(&gate.partition));
    let (mut kinds, mut indices) = (Vec::<Kind<'a>>::new(), BTreeMap::new());
    let mut in_service: HashMap<&Name, usize, RandomState> = HashMap::default();
    for node in fleet.own_nodes(snapshot).filter(|node| !is_placeholder(node)) {
        let Some(mut host) = Host::of_node(node) else { continue };
        let free = std::mem::replace(&mut host.room.free, host.room.total);
        let key = (host.room.total, &node.gpu_type, host.partitions, host.features);
        let index = *indices.entry(key).or_insert_with(|| {
            kinds.push(Kind { host, nodes: 0, releases: vec![(clock.now, 0.0, 0.0)] });
            kinds.len() - 1
        });
        kinds[index].nodes += 1;
        if node.drainer.is_none() && !node.dead && !node.reserved {
            let (_, cores, gpus) = &mut kinds[index].releases[0];
            (*cores, *gpus) = (*cores + free.cores as f64, *gpus + free.gpus as f64);
            in_service.insert(&node.name, index);
        }
    }
    for run in &snapshot.runs {
        if let (JobEnd::By(end), Some(&index)) = (run.end, in_service.get(&run.node)) {
            kinds[index].releases.push((end.max(clock.now), run.cores, run.gpus));
        }
    }
    kinds
}

impl Timetable {
    /// A wide job's share of a node can be a fraction, and those do not add up exactly.
    const ROUNDING: f64 = 1e-6;

    fn new(mut releases: Vec<(Time, f64)>, now: Time) -> Self {
        releases.sort_by_key(|(at, _)| *at);
        let (mut steps, mut free) = (vec![(now, 0.0)], Self::ROUNDING);
        for (at, amount) in releases {
            free += amount;
            match steps.last_mut() {
                Some(last) if at.since(last.0) <= at.since(now) / RESOLUTION => last.1 = free,
                _ => steps.push((at, free)),
            }
        }
        Self(steps)
    }

    /// The first step from which `amount` stays free for `length`.
    fn earliest(&self, amount: f64, length: Duration) -> Option<usize> {
        let mut start = 0;
        for (step, &(at, free)) in self.0.iter().enumerate() {
            if step > start && at >= self.0[start].0 + length {
                break;
            }
            start = if free < amount { step + 1 } else { start };
        }
        (start < self.0.len()).then_some(start)
    }

    /// Books at least one and at most `most` jobs from a step that [`Self::earliest`] has found.
    fn book(&mut self, start: usize, amount: f64, length: Duration, most: u64) -> u64 {
        let end = self.0[start].0 + length;
        let after = self.0.partition_point(|(at, _)| *at < end).max(start + 1);
        if self.0.get(after).is_none_or(|(at, _)| *at > end) {
            self.0.insert(after, (end, self.0[after - 1].1));
        }
        let steps = &mut self.0[start..after];
        let least = steps.iter().map(|(_, free)| *free).fold(f64::INFINITY, f64::min);
        let jobs = ((least / amount) as u64).clamp(1, most);
        steps.iter_mut().for_each(|(_, free)| *free -= amount * jobs as f64);
        jobs
    }
}
