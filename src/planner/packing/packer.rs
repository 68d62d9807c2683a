//! One round of packing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use dronekeeper_api::{JobGroup, JobShape, Name};

use super::choice::Fits;
use super::host_set::{HostSet, NotPlaced, Placed};
use super::{ClassOutcome, Host, JobClass, Packing, Readiness, Verdict, Waiting, parts};
use crate::planner::limits::Headroom;
use crate::planner::model::tunables::LOOK_AHEAD;
use crate::planner::model::{MachineTypeId, Policy};

pub(super) struct Packer<'a> {
    host_set: HostSet<'a>,
    /// In the order in which they first appear.
    classes: Vec<ClassState>,
    by_value: BTreeMap<JobClass, usize>,
    /// Most groups of one class share their shape's allocation, which spares comparing the shapes.
    by_address: HashMap<*const JobShape, usize, foldhash::fast::RandomState>,
}

/// How the jobs of one class have fared so far.
struct ClassState {
    class: JobClass,
    fits: Option<Fits>,
    /// Hosts only fill up, so those before this index will never suit the class again.
    cursor: usize,
    /// Why the last job found no place, and how many hosts there were then. Until there are more,
    /// the next job would find none either.
    stuck: Option<(Verdict, usize)>,
    /// How many of the jobs are expected to need new hosts.
    unplaced: u64,
    /// The verdicts on the jobs in their order, each with how many in a row it holds for.
    runs: Vec<(Verdict, u64)>,
    /// The first job that got each verdict.
    first_ids: BTreeMap<Verdict, Name>,
    outcome: Option<ClassOutcome>,
}

impl<'a> Packer<'a> {
    /// Without `headroom`, the round opens no hosts. `unplaced` is what such a round has left over.
    pub(super) fn new(
        policy: &'a Policy,
        hosts: Vec<Host<'a>>,
        headroom: Option<Headroom<'a>>,
        unplaced: Vec<(JobClass, u64)>,
    ) -> Self {
        let mut packer = Self {
            host_set: HostSet::new(policy, hosts, headroom),
            classes: Vec::new(),
            by_value: BTreeMap::new(),
            by_address: HashMap::default(),
        };
        for (class, count) in unplaced {
            let fits = Some(Fits::of(&class.shape, policy));
            let index = packer.index_of_class(class);
            (packer.classes[index].unplaced, packer.classes[index].fits) = (count, fits);
        }
        packer
    }

    fn index_of(&mut self, group: &JobGroup) -> usize {
        // This key must have all that `JobClass::of` reads, or unlike jobs would be packed alike.
        let address = Arc::as_ptr(&group.shape);
        if let Some(&index) = self.by_address.get(&address) {
            return index;
        }
        let index = self.index_of_class(JobClass::of(group));
        self.by_address.insert(address, index);
        index
    }

    fn index_of_class(&mut self, class: JobClass) -> usize {
        *self.by_value.entry(class.clone()).or_insert_with(|| {
            self.classes.push(ClassState {
                class,
                fits: None,
                cursor: 0,
                stuck: None,
                unplaced: 0,
                runs: Vec::new(),
                first_ids: BTreeMap::new(),
                outcome: None,
            });
            self.classes.len() - 1
        })
    }

    /// Notes why a group's jobs are not packed.
    pub(super) fn pass_over(&mut self, group: &JobGroup, verdict: Verdict) {
        let index = self.index_of(group);
        self.classes[index].note(verdict, group, 0, group.count);
    }

    /// Packs `count` jobs of a group. True if any found a place.
    pub(super) fn add(&mut self, group: &JobGroup, count: u64) -> bool {
        let index = self.index_of(group);
        let (mut left, mut idle_drones, mut awaits_drones) = (count, 0, false);
        while left > 0 {
            let attempt = self.place(index, left);
            let state = &mut self.classes[index];
            match attempt {
                Ok(placed) => {
                    state.note(Verdict::placed(placed.readiness), group, count - left, placed.jobs);
                    if placed.readiness == Readiness::New {
                        state.unplaced = state.unplaced.saturating_sub(placed.jobs);
                    }
                    left -= placed.jobs;
                    idle_drones += placed.idle_drones;
                    awaits_drones |= placed.readiness >= Readiness::Coming;
                }
                Err((verdict, kept)) => {
                    state.stuck = Some((verdict.clone(), self.host_set.hosts.len()));
                    state.unplaced =
                        if self.host_set.headroom.is_some() { 0 } else { state.unplaced + left };
                    state.note(verdict, group, count - left, left);
                    idle_drones += kept;
                    break;
                }
            }
        }
        let outcome = self.classes[index].outcome.get_or_insert_with(|| ClassOutcome {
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

    /// Places at least one and at most `count` jobs of a class.
    fn place(&mut self, index: usize, count: u64) -> Result<Placed, NotPlaced> {
        let ClassState { class: JobClass { shape }, stuck, cursor, .. } = &mut self.classes[index];
        if let Some((verdict, _)) =
            stuck.as_ref().filter(|(_, hosts)| *hosts == self.host_set.hosts.len())
        {
            return Err((verdict.clone(), 0));
        }
        let shape = shape.clone();
        if let Some(alternatives) = parts::alternatives(&shape) {
            return self.host_set.place_one_of(&alternatives);
        }
        let holds = |host: &Host<'_>| {
            host.suits(&shape) && (!shape.is_single_node() || shape.jobs_in(&host.room).0 > 0)
        };
        *cursor = self.host_set.free_room.search(
            &self.host_set.hosts,
            *cursor,
            shape.least_need(),
            holds,
        );
        let cursor = *cursor;
        if !shape.is_single_node() {
            return self.host_set.spread(&shape, cursor, &mut self.classes[index].fits);
        }
        if cursor == self.host_set.hosts.len() {
            let machine_type = self.choose_one(index, count).map_err(|verdict| (verdict, 0))?;
            self.host_set.open(machine_type, 1);
        }
        let (fit, need) = shape.jobs_in(&self.host_set.hosts[cursor].room);
        let jobs = fit.min(count);
        Ok(Placed { jobs, ..self.host_set.occupy(&[(cursor, need.times(jobs))]) })
    }

    /// Chooses the machine type to open for a job, with an eye to what other classes could use.
    fn choose_one(&mut self, index: usize, count: u64) -> Result<MachineTypeId, Verdict> {
        let policy = self.host_set.policy;
        let headroom = self.host_set.headroom.as_ref().ok_or(Verdict::Launching)?;
        let ClassState { class: JobClass { shape }, fits, unplaced, .. } = &mut self.classes[index];
        let (shape, unplaced) = (shape.clone(), count.max(*unplaced));
        let fits = fits.get_or_insert_with(|| Fits::of(&shape, policy)).clone();
        let spare_worth = |mut host: Host<'_>| {
            let others = self.classes.iter().enumerate().filter(|(other, state)| {
                *other != index && state.unplaced > 0 && state.class.shape.is_single_node()
            });
            let mut worth = 0.0;
            for (_, other) in others.take(if host.room.free.cores > 0 { LOOK_AHEAD } else { 0 }) {
                if let Some(fits) = other.fits.as_ref().filter(|_| host.suits(&other.class.shape)) {
                    let (fit, need) = other.class.shape.jobs_in(&host.room);
                    let jobs = fit.min(other.unplaced);
                    host.room.take(need.times(jobs));
                    worth += fits.cost_per_job(policy) * jobs as f64;
                }
            }
            worth
        };
        fits.choose_one(&shape, unplaced, policy, headroom, spare_worth)
    }

    /// After a round without launches: how many jobs of each class found no place.
    pub(super) fn unplaced(&self) -> Vec<(JobClass, u64)> {
        let unplaced = self.classes.iter().filter(|state| state.unplaced > 0);
        unplaced.map(|state| (state.class.clone(), state.unplaced)).collect()
    }

    /// Takes the new hosts from `headroom`.
    pub(super) fn finish(self, headroom: &mut Headroom<'a>) -> Packing {
        let HostSet { claimed, launch, headroom: used, .. } = self.host_set;
        if let Some(used) = used {
            *headroom = used;
        }
        let claimed = (0..claimed.len()).filter(|&host| claimed[host]).collect();
        let mut packing = Packing { launch, claimed, ..Packing::default() };
        for ClassState { class, runs, first_ids, outcome, .. } in self.classes {
            let mut counts = BTreeMap::<&Verdict, u64>::new();
            for (verdict, length) in &runs {
                *counts.entry(verdict).or_default() += length;
            }
            let waiting = |((verdict, first_id), count)| Waiting {
                shape: class.shape.clone(),
                first_id,
                count,
                verdict,
            };
            packing.waiting.extend(first_ids.into_iter().zip(counts.into_values()).map(waiting));
            packing.classes.extend(outcome);
            packing.verdicts.insert(class, runs);
        }
        packing
    }
}

impl ClassState {
    /// Notes the verdict on `count` jobs, the first of which has `position` others before it in its group.
    fn note(&mut self, verdict: Verdict, group: &JobGroup, position: u64, count: u64) {
        match self.runs.last_mut() {
            Some((last, length)) if *last == verdict => *length += count,
            _ => {
                self.first_ids
                    .entry(verdict.clone())
                    .or_insert_with(|| group.id_at(position).clone());
                self.runs.push((verdict, count));
            }
        }
    }
}
