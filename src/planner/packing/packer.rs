//! One round of packing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use dronekeeper_api::{JobGroup, JobShape, Name};

use super::choice::Fits;
use super::floor::{Floor, Placed, Unplaced};
use super::{Host, Packing, Readiness, ShapeOutcome, Verdict, Waiting, parts};
use crate::planner::Policy;
use crate::planner::headroom::Headroom;
use crate::planner::tunables::LOOK_AHEAD;

pub(super) struct Packer<'a> {
    floor: Floor<'a>,
    /// In the order in which they first appear.
    shapes: Vec<Shape>,
    by_value: BTreeMap<Arc<JobShape>, usize>,
    /// Most groups share their shape's allocation, which spares comparing it.
    by_address: HashMap<*const JobShape, usize, foldhash::fast::RandomState>,
}

struct Shape {
    shape: Arc<JobShape>,
    fits: Option<Fits>,
    /// Hosts only fill up, so those before this one will never suit it again.
    cursor: usize,
    /// Why its last job found no place, and how many hosts there were then.
    stuck: Option<(Verdict, usize)>,
    /// Its jobs that are expected to need new hosts.
    homeless: u64,
    /// The verdicts on its jobs in their order, each with how many in a row it holds for.
    runs: Vec<(Verdict, u64)>,
    /// The first job that got each verdict.
    first_ids: BTreeMap<Verdict, Name>,
    outcome: Option<ShapeOutcome>,
}

impl<'a> Packer<'a> {
    pub(super) fn new(
        policy: &'a Policy,
        hosts: Vec<Host<'a>>,
        headroom: Option<Headroom<'a>>,
        homeless: BTreeMap<usize, (Arc<JobShape>, u64)>,
    ) -> Self {
        let claimed = vec![false; hosts.len()];
        let floor = Floor {
            policy,
            hosts,
            scraps: Default::default(),
            claimed,
            launch: Vec::new(),
            headroom,
        };
        let mut packer = Self {
            floor,
            shapes: Vec::new(),
            by_value: BTreeMap::new(),
            by_address: HashMap::default(),
        };
        for (shape, count) in homeless.into_values() {
            let index = packer.index_of(&shape);
            packer.shapes[index].homeless = count;
            packer.shapes[index].fits = Some(Fits::of(&shape, policy));
        }
        packer
    }

    fn index_of(&mut self, shape: &Arc<JobShape>) -> usize {
        *self.by_address.entry(Arc::as_ptr(shape)).or_insert_with(|| {
            *self.by_value.entry(shape.clone()).or_insert_with(|| {
                self.shapes.push(Shape {
                    shape: shape.clone(),
                    fits: None,
                    cursor: 0,
                    stuck: None,
                    homeless: 0,
                    runs: Vec::new(),
                    first_ids: BTreeMap::new(),
                    outcome: None,
                });
                self.shapes.len() - 1
            })
        })
    }

    /// Packs `count` jobs of a group, or notes their excuse. True if any found a place.
    pub(super) fn add(&mut self, group: &JobGroup, count: u64, excuse: Option<Verdict>) -> bool {
        let index = self.index_of(&group.shape);
        if let Some(excuse) = excuse {
            self.shapes[index].note(excuse, group, 0, count);
            return false;
        }
        let (mut left, mut idle_drones, mut awaits_drones) = (count, 0, false);
        while left > 0 {
            let attempt = self.place(index, left);
            let shape = &mut self.shapes[index];
            match attempt {
                Ok(placed) => {
                    shape.note(Verdict::placed(placed.readiness), group, count - left, placed.jobs);
                    if placed.readiness == Readiness::New {
                        shape.homeless = shape.homeless.saturating_sub(placed.jobs);
                    }
                    left -= placed.jobs;
                    idle_drones += placed.idle_drones;
                    awaits_drones |= placed.readiness >= Readiness::Coming;
                }
                Err((verdict, kept)) => {
                    shape.stuck = Some((verdict.clone(), self.floor.hosts.len()));
                    shape.homeless =
                        if self.floor.headroom.is_some() { 0 } else { shape.homeless + left };
                    shape.note(verdict, group, count - left, left);
                    idle_drones += kept;
                    break;
                }
            }
        }
        let outcome = self.shapes[index].outcome.get_or_insert_with(|| ShapeOutcome {
            shape: group.shape.clone(),
            first_id: group.first_id.clone(),
            count: 0,
            idle_drones: 0,
            awaits_drones: false,
        });
        outcome.count += count;
        outcome.idle_drones += idle_drones;
        outcome.awaits_drones |= awaits_drones;
        left < count
    }

    /// Places at least one and at most `count` jobs of a shape.
    fn place(&mut self, index: usize, count: u64) -> Result<Placed, Unplaced> {
        let Shape { shape, stuck, cursor, .. } = &mut self.shapes[index];
        if let Some((verdict, _)) =
            stuck.as_ref().filter(|(_, hosts)| *hosts == self.floor.hosts.len())
        {
            return Err((verdict.clone(), 0));
        }
        let shape = shape.clone();
        if let Some(alternatives) = parts::alternatives(&shape) {
            return self.floor.place_one_of(&alternatives);
        }
        let holds = |host: &Host<'_>| {
            host.suits(&shape) && (!shape.is_single_node() || shape.jobs_in(&host.room).0 > 0)
        };
        *cursor = self.floor.scraps.search(&self.floor.hosts, *cursor, shape.least_need(), holds);
        let cursor = *cursor;
        if !shape.is_single_node() {
            return self.floor.spread(&shape, cursor, &mut self.shapes[index].fits);
        }
        if cursor == self.floor.hosts.len() {
            let kind = self.choose_one(index, count).map_err(|verdict| (verdict, 0))?;
            self.floor.open(kind, 1);
        }
        let (fit, need) = shape.jobs_in(&self.floor.hosts[cursor].room);
        let jobs = fit.min(count);
        Ok(Placed { jobs, ..self.floor.occupy(&[(cursor, need.times(jobs))]) })
    }

    fn choose_one(&mut self, index: usize, count: u64) -> Result<usize, Verdict> {
        let policy = self.floor.policy;
        let headroom = self.floor.headroom.as_ref().ok_or(Verdict::Launching)?;
        let Shape { shape, fits, homeless, .. } = &mut self.shapes[index];
        let (shape, homeless) = (shape.clone(), count.max(*homeless));
        let fits = fits.get_or_insert_with(|| Fits::of(&shape, policy)).clone();
        let spare_worth = |mut host: Host<'_>| {
            let others = self.shapes.iter().enumerate().filter(|(other, state)| {
                *other != index && state.homeless > 0 && state.shape.is_single_node()
            });
            let mut worth = 0.0;
            for (_, other) in others.take(if host.room.free.cores > 0 { LOOK_AHEAD } else { 0 }) {
                if let Some(fits) = other.fits.as_ref().filter(|_| host.suits(&other.shape)) {
                    let (fit, need) = other.shape.jobs_in(&host.room);
                    let jobs = fit.min(other.homeless);
                    host.room.take(need.times(jobs));
                    worth += fits.cost_per_job(policy) * jobs as f64;
                }
            }
            worth
        };
        fits.choose_one(&shape, homeless, policy, headroom, spare_worth)
    }

    /// After a round without launches: the jobs that found no place, by their shape's order.
    pub(super) fn homeless(&self) -> BTreeMap<usize, (Arc<JobShape>, u64)> {
        let homeless = self.shapes.iter().enumerate().filter(|(_, shape)| shape.homeless > 0);
        homeless.map(|(index, state)| (index, (state.shape.clone(), state.homeless))).collect()
    }

    pub(super) fn finish(self, headroom: &mut Headroom<'a>) -> Packing {
        let Floor { claimed, launch, headroom: used, .. } = self.floor;
        if let Some(used) = used {
            *headroom = used;
        }
        let claimed = (0..claimed.len()).filter(|&host| claimed[host]).collect();
        let mut packing = Packing { launch, claimed, ..Packing::default() };
        for Shape { shape, runs, first_ids, outcome, .. } in self.shapes {
            let mut counts = BTreeMap::<&Verdict, u64>::new();
            for (verdict, length) in &runs {
                *counts.entry(verdict).or_default() += length;
            }
            let waiting = |((verdict, first_id), count)| Waiting {
                shape: shape.clone(),
                first_id,
                count,
                verdict,
            };
            packing.waiting.extend(first_ids.into_iter().zip(counts.into_values()).map(waiting));
            packing.shapes.extend(outcome);
            packing.verdicts.insert(shape, runs);
        }
        packing
    }
}

impl Shape {
    /// Of `count` jobs, from `place` in their group.
    fn note(&mut self, verdict: Verdict, group: &JobGroup, place: u64, count: u64) {
        match self.runs.last_mut() {
            Some((last, length)) if *last == verdict => *length += count,
            _ => {
                self.first_ids.entry(verdict.clone()).or_insert_with(|| group.id_at(place).clone());
                self.runs.push((verdict, count));
            }
        }
    }
}
