//! One round of packing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use dronekeeper_api::{JobGroup, JobShape, Time};

use super::choice::{Fits, fits_placeholders};
use super::class::JobClass;
use super::host_set::{HostSet, NotPlaced, Shares};
use super::tally::Tally;
use super::{Admit, Host, NewHosts, Packing, Placement, Readiness, Terms, Verdict, parts};
use crate::planner::limits::Headroom;
use crate::planner::model::MachineTypeId;
use crate::planner::model::tunables::LOOK_AHEAD;

pub(super) struct Packer<'a, 'n, Admission> {
    host_set: HostSet<'a, 'n>,
    admission: Admission,
    /// Both are in the order in which they first appear.
    shapes: Vec<ShapeState>,
    classes: Vec<ClassState>,
    by_value: BTreeMap<Arc<JobShape>, usize>,
    /// Most groups of one shape share its allocation, which spares comparing the shapes.
    by_address: HashMap<*const JobShape, usize, foldhash::fast::RandomState>,
    placements: Vec<Placement<'a>>,
}

struct ShapeState {
    shape: Arc<JobShape>,
    /// The indices of the shape's classes.
    classes: BTreeMap<Terms, usize>,
    tally: Tally,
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
    /// One of the jobs has had its chance to be packed by its loosened shape.
    was_loosened: bool,
}

impl ClassState {
    fn new(class: JobClass) -> Self {
        Self { class, fits: None, cursor: 0, stuck: None, unplaced: 0, was_loosened: false }
    }
}

impl<'a, 'n, Admission: Admit> Packer<'a, 'n, Admission> {
    /// Without `headroom`, the round opens no hosts. `unplaced` is what such a round has left over.
    pub(super) fn new(
        new_hosts: &'n NewHosts<'a>,
        hosts: Vec<Host<'a>>,
        headroom: Option<Headroom<'a>>,
        admission: Admission,
        unplaced: Vec<(JobClass, u64)>,
    ) -> Self {
        let mut packer = Self {
            host_set: HostSet::new(new_hosts, hosts, headroom),
            admission,
            shapes: Vec::new(),
            classes: Vec::new(),
            by_value: BTreeMap::new(),
            by_address: HashMap::default(),
            placements: Vec::new(),
        };
        for (JobClass { shape, terms }, count) in unplaced {
            let fits = Some(Fits::of(&shape, &terms, new_hosts));
            let shape = packer.index_of_shape(&shape);
            let index = packer.index_of_class(shape, terms);
            (packer.classes[index].unplaced, packer.classes[index].fits) = (count, fits);
        }
        packer
    }

    fn index_of_shape(&mut self, shape: &Arc<JobShape>) -> usize {
        *self.by_address.entry(Arc::as_ptr(shape)).or_insert_with(|| {
            *self.by_value.entry(shape.clone()).or_insert_with(|| {
                let (classes, tally) = Default::default();
                self.shapes.push(ShapeState { shape: shape.clone(), classes, tally });
                self.shapes.len() - 1
            })
        })
    }

    fn index_of_class(&mut self, shape: usize, terms: Terms) -> usize {
        let ShapeState { shape, classes, .. } = &mut self.shapes[shape];
        *classes.entry(terms).or_insert_with_key(|terms| {
            let class = JobClass { shape: shape.clone(), terms: terms.clone() };
            self.classes.push(ClassState::new(class));
            self.classes.len() - 1
        })
    }

    /// Packs up to `count` jobs of a group, and returns how many found a place. If any finds none,
    /// its verdict holds for all the rest of the group.
    pub(super) fn add(&mut self, group: &'a JobGroup, count: u64) -> u64 {
        let (shape, mut placed) = (self.index_of_shape(&group.shape), 0);
        while placed < count {
            match self.add_next(group, shape, count - placed) {
                Ok((verdict, jobs)) => {
                    self.shapes[shape].tally.note(verdict, group, placed, jobs);
                    placed += jobs;
                }
                Err(verdict) => {
                    self.shapes[shape].tally.note(verdict, group, placed, group.count - placed);
                    break;
                }
            }
        }
        placed
    }

    pub(super) fn keep_planned_nodes(&mut self, group: &JobGroup, now: Time) {
        self.host_set.keep_planned_nodes(&group.forecast, now);
    }

    /// Places at least one of the `left` jobs of a group, and returns the verdict on how many.
    fn add_next(
        &mut self,
        group: &'a JobGroup,
        shape: usize,
        left: u64,
    ) -> Result<(Verdict, u64), Verdict> {
        let (terms, most) = self.admission.admit(group)?;
        let class = self.index_of_class(shape, terms);
        let attempt = self.add_to_class(group, class, left.min(most));
        let state = &mut self.classes[class];
        let may_be_too_large = matches!(attempt, Err(Verdict::NoFit(_) | Verdict::Limited(_)));
        if !may_be_too_large || state.was_loosened || !self.admission.is_vouched_for(group) {
            return attempt;
        }
        state.was_loosened = true;
        if fits_placeholders(&state.class.shape, self.host_set.new_hosts.policy) {
            return attempt;
        }
        // The batch system's verdict outranks ours, so one job finds out which of them is right.
        let loosened = ClassState::new(state.class.loosened());
        self.classes.push(loosened);
        let second = self.add_to_class(group, self.classes.len() - 1, 1);
        if matches!(second, Err(Verdict::NoFit(_))) { attempt } else { second }
    }

    /// The same for up to `count` jobs that have been admitted.
    fn add_to_class(
        &mut self,
        group: &'a JobGroup,
        class: usize,
        count: u64,
    ) -> Result<(Verdict, u64), Verdict> {
        let attempt = self.place(class, count);
        let state = &mut self.classes[class];
        match attempt {
            Ok((jobs, shares)) => {
                let hosts = self.host_set.occupy(shares);
                let readiness = self.host_set.readiness(&hosts);
                if readiness == Readiness::New {
                    state.unplaced = state.unplaced.saturating_sub(jobs);
                }
                let used = hosts.iter().map(|&host| &self.host_set.hosts[host]);
                self.admission.note_placed(group, (&state.class.terms, jobs), used);
                self.placements.push(Placement { group, hosts, is_whole: true });
                Ok((Verdict::placed(readiness), jobs))
            }
            Err((verdict, kept)) => {
                state.stuck = Some((verdict.clone(), self.host_set.hosts.len()));
                state.unplaced =
                    if self.host_set.headroom.is_some() { 0 } else { state.unplaced + count };
                if !kept.is_empty() {
                    self.placements.push(Placement { group, hosts: kept, is_whole: false });
                }
                Err(verdict)
            }
        }
    }

    /// Finds hosts for at least one and at most `count` jobs of a class, and says for how many.
    fn place(&mut self, index: usize, count: u64) -> Result<(u64, Shares), NotPlaced> {
        let host_set = &mut self.host_set;
        let ClassState { class, stuck, cursor, fits, .. } = &mut self.classes[index];
        let JobClass { shape, terms } = &*class;
        if let Some((verdict, _)) = stuck.as_ref().filter(|it| it.1 == host_set.hosts.len()) {
            return Err((verdict.clone(), Vec::new()));
        }
        if let Some(alternatives) = parts::alternatives(shape) {
            return Ok((1, host_set.spread_one_of(&alternatives, terms)?));
        }
        let holds = |host: &Host<'_>| {
            terms.allow(shape, host) && (!shape.is_single_node() || shape.jobs_in(&host.room).0 > 0)
        };
        *cursor = host_set.free_room.search(&host_set.hosts, *cursor, shape.least_need(), holds);
        if !shape.is_single_node() {
            return Ok((1, host_set.spread((shape, terms), *cursor, &[], fits)?));
        }
        let (shape, cursor) = (shape.clone(), *cursor);
        if cursor == host_set.hosts.len() {
            let machine_type = self.choose_one(index, count).map_err(|it| (it, Vec::new()))?;
            self.host_set.open(machine_type, 1);
        }
        let host = &self.host_set.hosts[cursor];
        let (fit, need) = shape.jobs_in(&host.room);
        let is_probe = self.classes[index].class.terms.is_probe_on(host);
        let jobs = if host.takes_one_job || is_probe { 1 } else { fit.min(count) };
        Ok((jobs, vec![(cursor, need.times(jobs))]))
    }

    /// Chooses the machine type to open for a job, with an eye to what other classes could use.
    fn choose_one(&mut self, index: usize, count: u64) -> Result<MachineTypeId, Verdict> {
        let new_hosts = self.host_set.new_hosts;
        let headroom = self.host_set.headroom.as_ref().ok_or(Verdict::Launching)?;
        let ClassState { class, fits, unplaced, .. } = &mut self.classes[index];
        let (shape, unplaced) = (class.shape.clone(), count.max(*unplaced));
        let fits = fits.get_or_insert_with(|| Fits::of(&shape, &class.terms, new_hosts)).clone();
        let spare_worth = |mut host: Host<'_>| {
            let others = self.classes.iter().enumerate().filter(|(other, state)| {
                *other != index && state.unplaced > 0 && state.class.shape.is_single_node()
            });
            let mut worth = 0.0;
            for (_, other) in others.take(if host.room.free.cores > 0 { LOOK_AHEAD } else { 0 }) {
                let JobClass { shape, terms } = &other.class;
                if let Some(fits) = other.fits.as_ref().filter(|_| terms.allow(shape, &host)) {
                    let (fit, need) = shape.jobs_in(&host.room);
                    let jobs = fit.min(other.unplaced);
                    host.room.take(need.times(jobs));
                    worth += fits.cost_per_job(new_hosts.policy) * jobs as f64;
                }
            }
            worth
        };
        fits.choose_one(&shape, unplaced, new_hosts, headroom, spare_worth)
    }

    /// After a round without launches: how many jobs of each class found no place.
    pub(super) fn unplaced(&self) -> Vec<(JobClass, u64)> {
        let unplaced = self.classes.iter().filter(|state| state.unplaced > 0);
        unplaced.map(|state| (state.class.clone(), state.unplaced)).collect()
    }

    /// Takes the new hosts from `headroom`.
    pub(super) fn finish(self, headroom: &mut Headroom<'a>) -> Packing<'a> {
        let HostSet { hosts, headroom: used, .. } = self.host_set;
        if let Some(used) = used {
            *headroom = used;
        }
        let mut packing = Packing { hosts, placements: self.placements, ..Packing::default() };
        for ShapeState { shape, tally, .. } in self.shapes {
            tally.finish(shape, &mut packing.waiting, &mut packing.verdicts);
        }
        packing
    }
}
