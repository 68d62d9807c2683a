//! Finds nodes for a job: now, or else at the earliest time that the time limits promise.
//!
//! This follows Slurm's backfill plug-in. It expects each running job to last for its whole limit,
//! and it keeps whole nodes for a waiting job, however little of them that job needs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dronekeeper_api::{JobShape, Name, Need, Room, Spread, Time};

use crate::record::Record;
use crate::{ClusterRules, Period};

/// As Slurm's `bf_resolution`. A job that has outlasted its limit is expected to end this soon.
const RESOLUTION: Duration = Duration::from_secs(60);

/// What a job takes from each of its nodes.
pub(crate) type Shares = Vec<(Name, Need)>;

/// The nodes that take jobs, for one pass of the scheduler. Nodes go by their index here.
pub(crate) struct Backfill<'a> {
    now: Time,
    rules: &'a ClusterRules,
    /// Sorted by name.
    nodes: Vec<(&'a Name, &'a mut Record)>,
    /// The nodes that had a free core when the pass began. On a busy cluster they are few.
    with_room: Vec<usize>,
    free_cores: u64,
}

impl<'a> Backfill<'a> {
    /// Begins a pass. What the last one planned no longer holds.
    pub(crate) fn new(
        nodes: &'a mut BTreeMap<Name, Record>,
        rules: &'a ClusterRules,
        now: Time,
    ) -> Self {
        nodes.values_mut().for_each(|node| node.planned.clear());
        let nodes: Vec<_> = nodes.iter_mut().filter(|(_, node)| node.takes_jobs()).collect();
        let free = |index: &usize| nodes[*index].1.room.free.cores;
        let with_room: Vec<usize> = (0..nodes.len()).filter(|index| free(index) > 0).collect();
        let free_cores = with_room.iter().map(free).sum();
        Self { now, rules, nodes, with_room, free_cores }
    }

    /// No further job can start.
    pub(crate) fn is_full(&self) -> bool {
        self.free_cores == 0
    }

    /// Gives the job its nodes, if it can start now and delays no job that has been planned.
    pub(crate) fn start(&mut self, shape: &JobShape) -> Option<Shares> {
        if shape.total().cores > self.free_cores {
            return None;
        }
        let period = Period::of_job(shape, self.now);
        let open = self.with_room.iter().copied();
        let open = open.filter(|&index| self.suits(index, shape) && self.is_open(index, period));
        let chosen = self.choose(shape, open, |index| &self.nodes[index].1.room)?;
        let take = |(index, need): (usize, Need)| {
            let (name, node) = &mut self.nodes[index];
            node.take(need);
            self.free_cores = self.free_cores.saturating_sub(need.cores);
            ((*name).clone(), need)
        };
        Some(chosen.into_iter().map(take).collect())
    }

    /// The earliest start of a job that cannot start now, with its nodes. `running` has the running
    /// jobs in the order in which their limits end. No start after `latest` is looked for.
    pub(crate) fn earliest_start<'r>(
        &self,
        shape: &JobShape,
        running: impl Iterator<Item = (Time, &'r Shares)>,
        latest: Option<Time>,
    ) -> Option<(Time, Vec<usize>)> {
        let suitable: Vec<usize> =
            (0..self.nodes.len()).filter(|&index| self.suits(index, shape)).collect();
        let mut rooms: Vec<Room> =
            self.nodes.iter().map(|(_, it)| Room::empty(&it.hardware)).collect();
        self.choose(shape, suitable.iter().copied(), |index| &rooms[index])?;
        rooms.iter_mut().zip(&self.nodes).for_each(|(room, (_, it))| room.clone_from(&it.room));

        let overdue = self.now + RESOLUTION;
        let mut running = running.peekable();
        let mut openings = self.openings();
        let mut free_cores: u64 = suitable.iter().map(|&index| rooms[index].free.cores).sum();
        loop {
            let next_end =
                running.peek().map(|&(end, _)| if end > self.now { end } else { overdue });
            let time = next_end.into_iter().chain(openings.first().copied()).min()?;
            if latest.is_some_and(|latest| time > latest) {
                return None;
            }
            let mut freed = BTreeSet::new();
            while let Some((_, shares)) = running.next_if(|(end, _)| *end <= time) {
                for (name, need) in shares {
                    let found = suitable.binary_search_by_key(&name, |&index| self.nodes[index].0);
                    let Ok(index) = found.map(|place| suitable[place]) else { continue };
                    rooms[index].give_back(*need);
                    free_cores += need.cores;
                    freed.insert(index);
                }
            }
            let (period, is_opening) = (Period::of_job(shape, time), openings.remove(&time));
            if free_cores < shape.total().cores || self.rules.reserves_all(period) {
                continue;
            }
            // A job of one node fitted on none so far, so only those that have changed need a look.
            let candidates = match shape.is_single_node() && !is_opening {
                true => Vec::from_iter(freed),
                false => suitable.clone(),
            };
            let open = candidates.into_iter().filter(|&index| self.is_open(index, period));
            if let Some(chosen) = self.choose(shape, open, |index| &rooms[index]) {
                return Some((time, chosen.into_iter().map(|(index, _)| index).collect()));
            }
        }
    }

    /// Keeps nodes for a job, and returns their names, sorted.
    pub(crate) fn plan(&mut self, mut nodes: Vec<usize>, period: Period) -> Vec<Name> {
        nodes.sort_unstable();
        nodes.iter().for_each(|&index| self.nodes[index].1.planned.push(period));
        nodes.into_iter().map(|index| self.nodes[index].0.clone()).collect()
    }

    /// When reservations and planned jobs end.
    fn openings(&self) -> BTreeSet<Time> {
        let reserved = self.rules.reservations.values().map(|it| &it.period);
        let planned = self.nodes.iter().flat_map(|(_, node)| &node.planned);
        reserved.chain(planned).map(|period| period.end).filter(|end| *end > self.now).collect()
    }

    fn suits(&self, index: usize, shape: &JobShape) -> bool {
        self.nodes[index].1.suits(shape)
    }

    fn is_open(&self, index: usize, period: Period) -> bool {
        let (name, node) = &self.nodes[index];
        node.cut_off.is_none_or(|cut_off| period.end <= cut_off)
            && !node.planned.iter().any(|planned| planned.overlaps(period))
            && !self.rules.reserves(name, period)
    }

    /// Takes the nodes of the lowest weight, and of those the fullest.
    fn choose<'r>(
        &self,
        shape: &JobShape,
        candidates: impl Iterator<Item = usize>,
        room: impl Fn(usize) -> &'r Room,
    ) -> Option<Vec<(usize, Need)>> {
        let rank = |&index: &usize| {
            let node = &self.nodes[index].1;
            (node.hardware.weight, room(index).free.cores, node.serial)
        };
        let mut usable: Vec<usize> = candidates.filter(|&it| shape.can_use(room(it))).collect();
        let holds_it_whole = |&it: &usize| shape.min_nodes <= 1 && shape.jobs_in(room(it)).0 > 0;
        if let Some(index) = usable.iter().copied().filter(holds_it_whole).min_by_key(rank) {
            return Some(vec![(index, shape.jobs_in(room(index)).1)]);
        }
        usable.sort_by_key(rank);
        let mut spread = Spread::new(shape);
        usable.iter().enumerate().find(|&(place, &index)| {
            spread.offer(place, room(index));
            spread.is_enough()
        })?;
        Some(spread.finish().into_iter().map(|(place, need)| (usable[place], need)).collect())
    }
}
