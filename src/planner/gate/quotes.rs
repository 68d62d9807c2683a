//! What waiting jobs may cost on drones, before packing has chosen any.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::JobShape;
use foldhash::fast::RandomState;

use super::Inputs;
use crate::planner::limits::{Funding, Headroom};
use crate::planner::model::tunables::UNLIMITED_JOB_LENGTH;
use crate::planner::model::{Drone, MachineType, MachineTypeId, PerMachineType, Policy, State};
use crate::planner::packing::{Capacity, Host};

/// Works out a [`Quote`] for each shape once.
pub(super) struct Quotes<'a> {
    policy: &'a Policy,
    headroom: &'a Headroom<'a>,
    drones: PerMachineType<OpenDrones>,
    by_address: HashMap<*const JobShape, Rc<Quote<'a>>, RandomState>,
}

/// The drones of one machine type that take jobs, or soon will.
#[derive(Clone, Copy, Default)]
struct OpenDrones {
    all: u64,
    /// Those on which a job could start at once.
    with_room: u64,
}

/// The ways to run jobs of one shape.
pub(super) struct Quote<'a> {
    /// The paid machine types that fit. If there are any, the jobs are taken to run on those, as the
    /// batch system may put them there even if a free machine would do.
    paid: Vec<Choice<'a>>,
    /// The drones of those types that have room. Each job could start on another of them.
    drones_with_room: u64,
    pub(super) fits_any_type: bool,
    /// A free machine type fits, and its quotas are large enough for the job.
    pub(super) has_free_type: bool,
    /// A further drone that fits could be launched now.
    pub(super) has_headroom: bool,
    /// The monthly budget would pay for one such job to be admitted, and to stay admitted.
    pub(super) may_be_admitted: bool,
    pub(super) may_stay: bool,
}

struct Choice<'a> {
    id: MachineTypeId,
    machine_type: &'a MachineType,
    capacity: Capacity,
    /// What one machine may cost for such jobs, from its launch until it has idled out.
    cost: f64,
    /// The same at its present price, for weighing against waiting. `None` if none could ever be launched.
    rent: Option<f64>,
    /// How many machines one such job needs beyond those that are open.
    lacking: u64,
    has_open_drones: bool,
    /// Its site's priority, if packing could choose the type. It takes the highest.
    rank: Option<i32>,
}

impl<'a> Quotes<'a> {
    pub(super) fn new(Inputs { policy, snapshot, fleet, headroom, .. }: Inputs<'a>) -> Self {
        let mut drones: PerMachineType<_> =
            policy.machine_types.iter().map(|_| OpenDrones::default()).collect();
        for entry in fleet.entries() {
            let Drone { state, reason, .. } = entry.drone();
            let is_open =
                *state < State::Draining || reason.may_undrain() && *state < State::Terminating;
            let Some(id) = entry.machine_type().filter(|_| is_open) else { continue };
            let cores = entry.node_in(snapshot).and_then(|node| node.cores);
            let has_room = *state == State::Available && cores.is_none_or(|it| it.free() > 0);
            drones[id].all += 1;
            drones[id].with_room += u64::from(has_room);
        }
        Self { policy, headroom, drones, by_address: HashMap::default() }
    }

    pub(super) fn of(&mut self, shape: &Arc<JobShape>) -> Rc<Quote<'a>> {
        if let Some(known) = self.by_address.get(&Arc::as_ptr(shape)) {
            return known.clone();
        }
        let quote = Rc::new(self.work_out(shape));
        self.by_address.insert(Arc::as_ptr(shape), quote.clone());
        quote
    }

    fn work_out(&self, shape: &JobShape) -> Quote<'a> {
        let policy = self.policy;
        let (mut fitting, mut paid, mut has_free_type) = (Vec::new(), Vec::new(), false);
        for id in policy.machine_types.keys() {
            // Nothing is launched without a price where one is needed, and no job may seem to be free.
            if policy[id].is_unpriced() && policy.needs_prices() && self.drones[id].all == 0 {
                continue;
            }
            let capacity = Capacity::of(shape, &Host::of_type(policy, id));
            fitting.extend(capacity.map(|_| id));
            match policy[id].is_paid() {
                true => paid.extend(self.choice(shape, id, capacity)),
                false => has_free_type |= capacity.is_some_and(|it| self.is_within_quotas(id, it)),
            }
        }
        let is_funded = |is_new| {
            let funding = self.headroom.funding().filter(|_| !paid.is_empty());
            funding.is_none_or(|funding| {
                let is_harmless =
                    !paid.iter().any(|it| it.has_open_drones) || funding.covers(shape);
                let is_of_use =
                    has_free_type || paid.iter().any(|it| it.is_funded(shape, funding, is_new));
                is_harmless && is_of_use
            })
        };
        Quote {
            has_free_type,
            fits_any_type: !fitting.is_empty(),
            has_headroom: fitting.iter().any(|&id| self.headroom.allows_one(id)),
            may_be_admitted: is_funded(true),
            may_stay: is_funded(false),
            drones_with_room: paid.iter().map(|it| self.drones[it.id].with_room).sum(),
            paid,
        }
    }

    /// Whether an empty pool could have enough machines of the type for one such job.
    fn is_within_quotas(&self, id: MachineTypeId, capacity: Capacity) -> bool {
        self.policy.most_drones_of(&[id]).is_none_or(|most| capacity.machines_for(1) <= most)
    }

    /// A type is not launched for a job that is longer than its `lifetime`. But the batch system knows
    /// nothing of that, and can still start the job on an open drone of the type. So such a type counts too.
    fn choice(
        &self,
        shape: &JobShape,
        id: MachineTypeId,
        on_new: Option<Capacity>,
    ) -> Option<Choice<'a>> {
        let (policy, open, may_be_launched) = (self.policy, self.drones[id].all, on_new.is_some());
        if !may_be_launched && open == 0 {
            return None;
        }
        let on_open = || Capacity::of(shape, &Host { life: None, ..Host::of_type(policy, id) });
        let capacity = on_new.or_else(on_open)?;
        let machine_type = &policy[id];
        let hours = |if_unlimited: Duration| {
            let overhead = machine_type.boot_time + policy.idle_allowance();
            overhead.saturating_add(shape.time_limit.unwrap_or(if_unlimited)).as_secs_f64() / 3600.0
        };
        let lacking = capacity.machines_for(1).saturating_sub(open);
        let is_to_be_had =
            may_be_launched && (lacking == 0 || self.headroom.allows(id, lacking).is_ok());
        Some(Choice {
            id,
            machine_type,
            capacity,
            cost: machine_type.highest_price() * hours(machine_type.assumed_job_length()),
            rent: (is_to_be_had || may_be_launched && self.is_within_quotas(id, capacity))
                .then(|| self.headroom.price(id) * hours(UNLIMITED_JOB_LENGTH)),
            lacking,
            has_open_drones: open > 0,
            rank: is_to_be_had.then(|| policy.site_of(id).priority),
        })
    }
}

impl Choice<'_> {
    /// A job that `is_new` must leave time for a boot even if its drones are there. Otherwise it
    /// could be admitted in one read, and taken back in the next.
    fn is_funded(&self, shape: &JobShape, funding: &Funding, is_new: bool) -> bool {
        let price = self.machine_type.highest_price() * self.lacking as f64;
        let end = funding.end_on_new(self.machine_type, shape.time_limit.unwrap_or_default());
        self.lacking == 0 && !is_new || funding.funds().suffice(price, end)
    }

    fn cost_of(&self, jobs: u64) -> f64 {
        self.cost * self.capacity.machines_for(jobs) as f64
    }
}

impl Quote<'_> {
    /// What so many jobs may cost, if they have the machines to themselves. They are reckoned on the
    /// type that would be launched for them, or on a dearer one if such a drone is open to them. With any
    /// cheaper one, they would be taken back as soon as their drones had been launched.
    pub(super) fn cost_of(&self, jobs: u64) -> f64 {
        let cost = |choice: &Choice<'_>| choice.cost_of(jobs);
        let best = self.paid.iter().map(|choice| choice.rank).max();
        let preferred = self.paid.iter().filter(|choice| Some(choice.rank) == best);
        let cheapest = preferred.map(cost).reduce(f64::min).unwrap_or(0.0);
        let scattered = jobs.min(self.drones_with_room) as f64;
        let open = self.paid.iter().filter(|choice| choice.has_open_drones);
        open.map(|choice| cost(choice).max(choice.cost * scattered)).fold(cheapest, f64::max)
    }

    /// What renting would cost for each of so many jobs, on the paid type that is cheapest for them.
    pub(super) fn rent_for_each(&self, jobs: u64) -> f64 {
        let rent = |it: &Choice<'_>| Some(it.rent? * it.capacity.machines_for(jobs) as f64);
        self.paid.iter().filter_map(rent).reduce(f64::min).unwrap_or(0.0) / jobs.max(1) as f64
    }

    /// The machine types on which so many jobs may cost more than `amount`.
    pub(super) fn dearer_than(&self, amount: f64, jobs: u64) -> Box<[MachineTypeId]> {
        let dearer = self.paid.iter().filter(|choice| choice.cost_of(jobs) > amount);
        dearer.map(|choice| choice.id).collect()
    }
}
