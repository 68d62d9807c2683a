//! One round of packing.

use std::time::Duration;

use dronekeeper_api::{JobGroup, Time};

use super::choice::{Fits, fits_placeholders};
use super::class::JobClass;
use super::class_states::{ClassState, ClassStates};
use super::host_set::{HostSet, NotPlaced, Shares};
use super::purchase::Purchase;
use super::tally::{ShapeId, Tallies};
use super::{Admit, Host, NewHosts, Packing, Placement, Position, Readiness, Verdict, parts};
use crate::planner::limits::{Headroom, Purpose};
use crate::planner::model::MachineTypeId;
use crate::planner::model::tunables::LOOK_AHEAD;

pub(super) struct Packer<'a, 'n, Admission> {
    host_set: HostSet<'a, 'n>,
    admission: Admission,
    classes: ClassStates,
    tallies: Tallies,
    placements: Vec<Placement<'a>>,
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
        let (mut classes, mut tallies) = (ClassStates::default(), Tallies::default());
        for (JobClass { shape, terms }, count) in unplaced {
            let fits = Some(Fits::of(&shape, &terms, new_hosts));
            let index = classes.index_of(tallies.id_of(&shape), &shape, terms);
            (classes[index].unplaced, classes[index].fits) = (count, fits);
        }
        let host_set = HostSet::new(new_hosts, hosts, headroom);
        Self { host_set, admission, classes, tallies, placements: Vec::new() }
    }

    /// Packs up to `count` jobs of a group, and returns how many found a place. If any finds none,
    /// its verdict holds for all the rest of the group.
    pub(super) fn add(&mut self, index: usize, group: &'a JobGroup, count: u64) -> u64 {
        let (shape, mut placed) = (self.tallies.id_of(&group.shape), 0);
        self.set_purpose(Purpose::Job(group.shape.time_limit));
        while placed < count {
            let next = Position { group: index, job: placed };
            match self.add_next(group, shape, next, count - placed) {
                Ok((verdict, jobs)) => {
                    self.tallies.of(shape).note(verdict, group, placed, jobs);
                    placed += jobs;
                }
                Err(verdict) => {
                    self.tallies.of(shape).note(verdict, group, placed, group.count - placed);
                    break;
                }
            }
        }
        placed
    }

    pub(super) fn keep_planned_nodes(&mut self, group: &JobGroup, now: Time) {
        self.host_set.keep_planned_nodes(&group.forecast, now);
    }

    fn set_purpose(&mut self, purpose: Purpose) {
        if let Some(funding) = self.host_set.headroom.as_mut().and_then(Headroom::funding_mut) {
            funding.set_purpose(purpose);
        }
    }

    /// Places at least one of the `left` jobs of a group, and returns the verdict on how many.
    fn add_next(
        &mut self,
        group: &'a JobGroup,
        shape: ShapeId,
        next: Position,
        left: u64,
    ) -> Result<(Verdict, u64), Verdict> {
        let (terms, most) = self.admission.admit(group, next)?;
        let class = self.classes.index_of(shape, &group.shape, terms);
        let attempt = self.add_to_class(group, class, left.min(most));
        let is_refused = matches!(attempt, Err(Verdict::NoFit(_) | Verdict::Limited(_)));
        if !is_refused || !self.admission.is_vouched_for(group) {
            return attempt;
        }
        let ClassState { class, may_be_loosened, .. } = &mut self.classes[class];
        let seems_too_large = || !fits_placeholders(&class.shape, self.host_set.new_hosts.policy);
        let may_be_loosened = may_be_loosened.get_or_insert_with(seems_too_large);
        if !*may_be_loosened {
            return attempt;
        }
        // The batch system's verdict outranks ours, so one job finds out which of them is right.
        *may_be_loosened = false;
        let loosened = class.loosened();
        let loosened = self.classes.add(loosened);
        let second = self.add_to_class(group, loosened, 1);
        if matches!(second, Err(Verdict::NoFit(_))) { attempt } else { second }
    }

    /// The same for up to `count` jobs that have been admitted.
    fn add_to_class(
        &mut self,
        group: &'a JobGroup,
        class: usize,
        count: u64,
    ) -> Result<(Verdict, u64), Verdict> {
        let verdict = match self.classes[class].stuck_among(self.host_set.hosts.len()) {
            Some(verdict) => verdict.clone(),
            None => match self.place(class, count) {
                Ok((jobs, shares)) => return Ok((self.occupy(group, class, jobs, shares), jobs)),
                Err((verdict, kept)) => {
                    self.classes.note_stuck(class, &verdict, self.host_set.hosts.len());
                    if !kept.is_empty() {
                        self.placements.push(Placement { group, hosts: kept, is_whole: false });
                    }
                    verdict
                }
            },
        };
        let unplaced = &mut self.classes[class].unplaced;
        *unplaced = if self.host_set.headroom.is_some() { 0 } else { *unplaced + count };
        Err(verdict)
    }

    /// Gives so many jobs of a class their shares, and returns the verdict on them.
    fn occupy(&mut self, group: &'a JobGroup, class: usize, jobs: u64, shares: Shares) -> Verdict {
        let (hosts, state) = (self.host_set.occupy(shares), &mut self.classes[class]);
        let readiness = self.host_set.readiness(&hosts);
        if readiness == Readiness::New {
            state.unplaced = state.unplaced.saturating_sub(jobs);
        }
        let used = hosts.iter().map(|&host| &self.host_set.hosts[host]);
        self.admission.note_placed(group, (&state.class.terms, jobs), used);
        self.placements.push(Placement { group, hosts, is_whole: true });
        Verdict::placed(readiness)
    }

    /// Finds hosts for at least one and at most `count` jobs of a class, and says for how many.
    fn place(&mut self, index: usize, count: u64) -> Result<(u64, Shares), NotPlaced> {
        let host_set = &mut self.host_set;
        let ClassState { class, cursor, fits, .. } = &mut self.classes[index];
        let JobClass { shape, terms } = &*class;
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
        let limit = shape.time_limit;
        let others = || {
            let states = self.classes.iter().enumerate().filter(|(other, state)| {
                *other != index && state.unplaced > 0 && state.class.shape.is_single_node()
            });
            states.map(|(_, state)| state).take(LOOK_AHEAD)
        };
        // This looks at every class of jobs, which a full pool cannot afford for each of them.
        let can_launch = new_hosts.by_type.keys().any(|it| headroom.allows_one(it));
        let of_others =
            can_launch.then(others).into_iter().flatten().map(|it| (&it.class.shape, it.unplaced));
        let cores = of_others
            .chain([(&shape, unplaced)])
            .map(|(it, jobs)| it.total().cores.saturating_mul(jobs));
        let purchase = Purchase {
            policy: new_hosts.policy,
            headroom,
            cores: cores.fold(0, u64::saturating_add),
        };
        let spare_worth = |mut host: Host<'_>| {
            let mut worth = 0.0;
            for other in (host.room.free.cores > 0).then(others).into_iter().flatten() {
                let JobClass { shape, terms } = &other.class;
                if let Some(fits) = other.fits.as_ref().filter(|_| terms.allow(shape, &host)) {
                    let (fit, need) = shape.jobs_in(&host.room);
                    let jobs = fit.min(other.unplaced);
                    host.room.take(need.times(jobs));
                    let overlap = overlap(limit, shape.time_limit);
                    worth += fits.cost_per_job(purchase) * jobs as f64 * overlap;
                }
            }
            worth
        };
        fits.choose_one(&shape, unplaced, new_hosts, purchase, spare_worth)
    }

    /// After a round without launches: how many jobs of each class found no place.
    pub(super) fn unplaced(&self) -> Vec<(JobClass, u64)> {
        let unplaced = self.classes.iter().filter(|state| state.unplaced > 0);
        unplaced.map(|state| (state.class.clone(), state.unplaced)).collect()
    }

    /// Takes the new hosts from `headroom`.
    pub(super) fn finish(mut self, headroom: &mut Headroom<'a>) -> Packing<'a> {
        self.set_purpose(Purpose::Standby);
        let HostSet { hosts, headroom: used, new_hosts, .. } = self.host_set;
        match (used, headroom.funding_mut()) {
            (Some(used), _) => *headroom = used,
            (None, Some(funding)) => {
                for Placement { group, hosts: used, .. } in &self.placements {
                    funding.set_purpose(Purpose::Job(group.shape.time_limit));
                    let types = used.iter().filter_map(|&host| hosts[host].machine_type);
                    types.for_each(|id| funding.keep_for_job(&new_hosts.policy[id]));
                }
                funding.set_purpose(Purpose::Standby);
            }
            (None, None) => {}
        }
        let (waiting, verdicts) = self.tallies.finish();
        Packing { hosts, placements: self.placements, waiting, verdicts }
    }
}

/// For which part of a machine's stay two jobs with these time limits would both be on it.
fn overlap(one: Option<Duration>, other: Option<Duration>) -> f64 {
    match (one, other) {
        _ if one == other => 1.0,
        (Some(one), Some(other)) => one.min(other).div_duration_f64(one.max(other)),
        _ => 0.0,
    }
}
