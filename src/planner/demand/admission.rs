//! Which waiting jobs count as demand, and which hosts they may count on.
//!
//! To add a reason for a job not to count, give it a variant of [`Verdict`], whose text the job's
//! owner will see, and return that from [`Admission::admit`].

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{Blocked, JobGroup, JobOwner, JobShape, Name, Reservation, intern};
use foldhash::fast::RandomState;

use super::PoolView;
use super::allowances::Remaining;
use super::due_soon::DueSoon;
use super::probes::{Learnt, Probes};
use crate::planner::gate::Review;
use crate::planner::limits::{Funding, Limit};
use crate::planner::model::{Clock, MachineTypeId, Policy};
use crate::planner::packing::{Admit, Host, Obstacle, Position, Terms, Verdict};

/// The rules of admission, for one round of packing the jobs of one snapshot.
#[derive(Clone)]
pub(super) struct Admission<'a> {
    min_pending_age: Duration,
    due_soon: &'a DueSoon,
    /// The reservations that let some waiting jobs in.
    open_reservations: Vec<&'a Reservation>,
    /// The names of those that are open to an owner, by its address, which most of its groups share.
    open_to: HashMap<*const JobOwner, Option<Rc<BTreeSet<Name>>>, RandomState>,
    /// Each of those sets once, so that two equal ones are told by their address.
    open_sets: HashSet<Rc<BTreeSet<Name>>>,
    /// The partitions that hold placeholders, and no own node.
    drones_partitions: BTreeSet<&'a Name>,
    scheduler_patience: Duration,
    /// The shapes in doubt of which one job has been placed.
    doubts_tried: HashSet<Arc<JobShape>>,
    remaining: Remaining<'a>,
    probes: Probes<'a>,
    gate: Option<&'a Review>,
    /// As it was before this plan's launches.
    funding: Option<&'a Funding>,
    /// The machine types that can give a wide job no zone.
    without_zone: &'a [MachineTypeId],
    policy: &'a Policy,
    clock: &'a Clock,
}

impl<'a> Admission<'a> {
    pub(super) fn new<'p: 'a>(
        min_pending_age: Duration,
        due_soon: &'a DueSoon,
        learnt: &'a Learnt<'a>,
        funding: Option<&'a Funding>,
        without_zone: &'a [MachineTypeId],
        pool: &PoolView<'p>,
    ) -> Self {
        let rules = &pool.snapshot().rules;
        let mut drones_partitions: BTreeSet<&Name> =
            rules.offered_partitions.values().flat_map(|names| names.iter()).collect();
        if !drones_partitions.is_empty() {
            for partition in pool.own_nodes().iter().flat_map(|node| node.partitions.iter()) {
                drones_partitions.remove(partition);
            }
        }
        Self {
            min_pending_age,
            due_soon,
            drones_partitions,
            scheduler_patience: pool.scheduler_patience(),
            open_reservations: rules
                .reservations
                .iter()
                .filter(|it| !it.open_to.is_empty())
                .collect(),
            open_to: HashMap::default(),
            open_sets: HashSet::new(),
            doubts_tried: HashSet::new(),
            remaining: Remaining::new(&rules.allowances),
            probes: Probes::new(learnt),
            gate: pool.gate,
            funding,
            without_zone,
            policy: pool.policy,
            clock: pool.clock,
        }
    }

    /// Bars the drones that the gate or the monthly budget keeps the group's next jobs off, and returns
    /// for how many jobs that holds at most. They can still count on the cluster's own nodes.
    fn restrict_by_money(&self, group: &JobGroup, next: Position, terms: &mut Terms) -> u64 {
        let types = self.policy.machine_types.iter_enumerated();
        let decision = self.gate.map(|review| review.decision(next.group));
        if let Some(decision) = decision.filter(|it| next.job >= it.admitted) {
            let obstacle =
                decision.objection.clone().map_or(Obstacle::WorthWaiting, Obstacle::NotAdmitted);
            terms.barred.extend(types.map(|(id, _)| (id, obstacle.clone())));
            return u64::MAX;
        }
        let too_dear = decision.iter().flat_map(|decision| &decision.too_dear);
        terms.barred.extend(too_dear.map(|&id| (id, Obstacle::TooDear)));
        let paid = types.filter(|(_, machine_type)| machine_type.is_paid());
        if self.funding.is_some_and(|funding| !funding.covers(&group.shape)) {
            terms.barred.extend(paid.map(|(id, _)| (id, Obstacle::Limit(Limit::MonthlyBudget))));
        } else if decision.is_some_and(|decision| decision.is_for_free_drones) {
            terms.barred.extend(paid.map(|(id, _)| (id, Obstacle::WorthWaiting)));
        }
        decision.map_or(u64::MAX, |decision| decision.admitted - next.job)
    }

    fn reservations_open_to(&mut self, owner: &Arc<JobOwner>) -> Option<Rc<BTreeSet<Name>>> {
        if self.open_reservations.is_empty() {
            return None;
        }
        let open = self.open_reservations.iter().filter(|it| it.open_to.contains(owner));
        let names = || {
            let names: BTreeSet<Name> = open.map(|it| it.name.clone()).collect();
            (!names.is_empty()).then(|| intern(&mut self.open_sets, names))
        };
        self.open_to.entry(Arc::as_ptr(owner)).or_insert_with(names).clone()
    }
}

impl Admit for Admission<'_> {
    fn admit(&mut self, group: &JobGroup, next: Position) -> Result<(Terms, u64), Verdict> {
        if let Some(blocked) = group.blocked.as_deref() {
            return Err(Verdict::Blocked(blocked.clone()));
        }
        let doubt = doubt_about(&group.shape);
        if let Some(doubt) = doubt
            && (!self.is_vouched_for(group) || self.doubts_tried.contains(&group.shape))
        {
            return Err(Verdict::Blocked(Blocked::Limit(doubt.clone())));
        }
        let min_age = self.min_pending_age;
        if !min_age.is_zero() && !self.clock.reached(group.eligible_since + min_age) {
            return Err(Verdict::TooYoung);
        }
        // Of an array, the scheduler expects only one task.
        let wanting = group.count - u64::from(self.due_soon.has(next.group));
        if next.job >= wanting {
            return Err(Verdict::StartsSoon);
        }
        let open_reservations = self.reservations_open_to(&group.owner);
        let mut terms = Terms { open_reservations, ..Terms::default() };
        let most = self.remaining.restrict(group, wanting - next.job, &mut terms)?;
        let most = most.min(self.restrict_by_money(group, next, &mut terms));
        let unfit = self.without_zone.iter().filter(|&&id| self.policy.is_wide(&group.shape, id));
        terms.barred.extend(unfit.map(|&id| (id, Obstacle::Limit(Limit::NoZone))));
        self.probes.restrict(group, &mut terms, self.clock);
        Ok((terms, if doubt.is_some() { 1 } else { most }))
    }

    /// The nodes that such a job is said to wait for can only be drones or their placeholders. The
    /// scheduler is first given time to change its mind.
    fn is_vouched_for(&self, group: &JobGroup) -> bool {
        group.forecast.lacks_only_nodes
            && self.clock.now >= group.eligible_since + self.scheduler_patience
            && group.shape.partitions.iter().all(|it| self.drones_partitions.contains(it))
    }

    fn note_placed<'h>(
        &mut self,
        group: &JobGroup,
        (terms, jobs): (&Terms, u64),
        hosts: impl Iterator<Item = &'h Host<'h>> + Clone,
    ) {
        if doubt_about(&group.shape).is_some() {
            self.doubts_tried.insert(group.shape.clone());
        }
        let is_used =
            |it: &&Name| !terms.is_closed(it) && hosts.clone().all(|host| host.serves(it));
        self.remaining.take(group, jobs, group.shape.partitions.iter().find(is_used));
        let probed = hosts.filter(|host| terms.is_probe_on(host));
        probed.filter_map(|host| host.machine_type).for_each(|id| self.probes.take(group, id));
    }
}

/// The components of a heterogeneous job start together, so a doubt about one holds for all.
fn doubt_about(shape: &JobShape) -> Option<&Name> {
    std::iter::once(shape).chain(&shape.components).find_map(|part| part.doubt.as_ref())
}
