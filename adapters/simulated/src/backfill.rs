//! Finds nodes for a job: now, or else at the earliest time that the time limits promise.
//!
//! This follows Slurm's backfill plug-in. It expects each running job to last for its whole limit,
//! and it keeps whole nodes for a waiting job, however little of them that job needs.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use dronekeeper_api::{JobShape, Name, Need, Room, Spread, Time};
use foldhash::fast::FixedState;

use crate::nodes::{NodeId, Nodes, Rank};
use crate::record::Record;
use crate::{ClusterRules, Period};

/// As Slurm's `bf_resolution`. A job that has outlasted its limit is expected to end this soon.
const RESOLUTION: Duration = Duration::from_secs(60);

/// What a job takes from each of its nodes.
pub(crate) type Shares = Vec<(NodeId, Need)>;

/// The search for one job's nodes.
pub(crate) struct Backfill<'a> {
    pub(crate) shape: &'a JobShape,
    /// The one of its partitions that is being tried, if it may span nodes and has several.
    pub(crate) partition: Option<&'a Name>,
    pub(crate) nodes: &'a Nodes,
    pub(crate) rules: &'a ClusterRules,
    pub(crate) now: Time,
}

impl Backfill<'_> {
    /// The job's nodes, if it can start now and delays no job that has been planned.
    pub(crate) fn start(&self) -> Option<Shares> {
        if self.shape.total().cores > self.nodes.free_cores() {
            return None;
        }
        let period = Period::of_job(self.shape, self.now);
        self.choose(self.nodes.with_room(), period, |id| &self.nodes[id].room)
    }

    /// The earliest start of a job that cannot start now, with its nodes. `running` has the running
    /// jobs in the order in which their limits end, and `planned_ends` says when the jobs end that
    /// nodes are kept for. No start after `latest` is looked for.
    pub(crate) fn earliest_start<'r>(
        &self,
        running: impl Iterator<Item = (Time, &'r Shares)>,
        planned_ends: impl Iterator<Item = Time>,
        latest: Option<Time>,
    ) -> Option<(Time, Shares)> {
        let Self { shape, nodes, rules, now, .. } = *self;
        if !self.fits_empty_cluster() {
            return None;
        }
        let reserved_until = rules.reservations.values().map(|it| it.period.end);
        let mut openings: BTreeSet<Time> =
            reserved_until.chain(planned_ends).filter(|end| *end > now).collect();
        let with_room = || nodes.with_room().filter(|rank| self.suits(&nodes[rank.id]));
        let mut free_cores: u64 = with_room().map(|rank| rank.free_cores).sum();
        // The nodes that jobs have left by then.
        let mut rooms: HashMap<NodeId, Room, FixedState> = HashMap::default();
        let (mut running, mut freed, cores) = (running.peekable(), Vec::new(), shape.total().cores);
        loop {
            let next_end =
                running.peek().map(|&(end, _)| if end > now { end } else { now + RESOLUTION });
            let time = next_end.into_iter().chain(openings.first().copied()).min()?;
            if latest.is_some_and(|latest| time > latest) {
                return None;
            }
            freed.clear();
            while let Some((_, shares)) = running.next_if(|(end, _)| *end <= time) {
                for &(id, need) in shares.iter().filter(|(id, _)| self.suits(&nodes[*id])) {
                    rooms.entry(id).or_insert_with(|| nodes[id].room.clone()).give_back(need);
                    free_cores += need.cores;
                    freed.push(id);
                }
            }
            let (period, is_opening) = (Period::of_job(shape, time), openings.remove(&time));
            if free_cores < cores || freed.is_empty() && !is_opening || rules.reserves_all(period) {
                continue;
            }
            let room = |id| rooms.get(&id).unwrap_or(&nodes[id].room);
            let rank = |&id: &NodeId| Rank::of(id, &nodes[id], room(id));
            // A job of one node fitted on none so far, so only those that have changed need a look.
            let mut candidates: Vec<Rank> = match shape.is_single_node() && !is_opening {
                true => freed.iter().map(rank).collect(),
                false => {
                    let unchanged = with_room().filter(|it| !rooms.contains_key(&it.id));
                    unchanged.chain(rooms.keys().map(rank)).collect()
                }
            };
            candidates.sort_unstable();
            if let Some(shares) = self.choose(candidates.iter().copied(), period, room) {
                return Some((time, shares));
            }
        }
    }

    fn fits_empty_cluster(&self) -> bool {
        let (shape, mut spread) = (self.shape, Spread::new(self.shape));
        let least = shape.least_need();
        shape.total().cores <= self.nodes.free_cores() + self.nodes.allocated_cores()
            && self.nodes.all().filter(|it| least.is_within(it.room.total) && self.suits(it)).any(
                |record| {
                    spread.offer(0, &Room::empty(&record.hardware));
                    spread.is_enough()
                },
            )
    }

    fn suits(&self, record: &Record) -> bool {
        let is_in =
            |partition| record.partitions.is_empty() || record.partitions.contains(partition);
        record.takes_jobs() && self.partition.is_none_or(is_in) && record.suits(self.shape)
    }

    fn is_open(&self, record: &Record, period: Period) -> bool {
        record.cut_off.is_none_or(|cut_off| period.end <= cut_off)
            && !record.planned.iter().any(|planned| planned.overlaps(period))
            && !self.rules.reserves(&record.name, period)
    }

    /// As in Slurm, a job gets the first of `candidates` that holds all of it, unless it may span nodes and
    /// that one is heavier than others. Otherwise it takes whatever is free on each node, however little,
    /// in the order of their weights and then of their records.
    fn choose<'r>(
        &self,
        candidates: impl Iterator<Item = Rank> + Clone,
        period: Period,
        room: impl Fn(NodeId) -> &'r Room,
    ) -> Option<Shares> {
        let (shape, cores) = (self.shape, self.shape.total().cores);
        let is_usable = |rank: &Rank| {
            let record = &self.nodes[rank.id];
            self.suits(record) && self.is_open(record, period) && shape.can_use(room(rank.id))
        };
        let whole = |rank: Rank| {
            let may_hold_it = rank.free_cores >= cores && shape.min_nodes <= 1 && is_usable(&rank);
            let (jobs, need) = may_hold_it.then(|| shape.jobs_in(room(rank.id)))?;
            (jobs > 0).then(|| vec![(rank.id, need)])
        };
        if shape.is_single_node() {
            return candidates.into_iter().find_map(whole);
        }
        let lightest = candidates.clone().find(is_usable)?.weight;
        let alone = candidates.clone().take_while(|it| it.weight <= lightest).find_map(whole);
        alone.or_else(|| {
            let mut spread = Spread::new(shape);
            let mut nodes: Vec<Rank> = candidates.collect();
            nodes.sort_unstable_by_key(|it| (it.weight, it.serial));
            nodes.iter().enumerate().filter(|(_, rank)| is_usable(rank)).find(
                |(place, rank)| {
                    spread.offer(*place, room(rank.id));
                    spread.is_enough()
                },
            )?;
            Some(spread.share_out().into_iter().map(|(at, need)| (nodes[at].id, need)).collect())
        })
    }
}
