//! What waiting jobs may cost on drones, before packing has chosen any.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use dronekeeper_api::JobShape;
use foldhash::fast::RandomState;

use super::Inputs;
use crate::planner::limits::{Funding, Headroom};
use crate::planner::model::{MachineType, MachineTypeId, PerMachineType, Policy, State};
use crate::planner::packing::{Capacity, Host};

/// Works out a [`Quote`] for each shape once.
pub(super) struct Quotes<'a> {
    policy: &'a Policy,
    headroom: &'a Headroom<'a>,
    /// How many drones of each type take jobs, or soon will.
    open_drones: PerMachineType<u64>,
    by_address: HashMap<*const JobShape, Rc<Quote<'a>>, RandomState>,
}

/// The ways to run jobs of one shape.
pub(super) struct Quote<'a> {
    /// The paid machine types that fit. If there are any, the jobs are taken to run on those, as the
    /// batch system may put them there even if a free machine would do.
    paid: Vec<Choice<'a>>,
    pub(super) fits_any_type: bool,
    /// A further drone that fits could be launched now.
    pub(super) has_headroom: bool,
    /// The monthly budget would pay for one such job to be admitted, and to stay admitted.
    pub(super) may_be_admitted: bool,
    pub(super) may_stay: bool,
}

struct Choice<'a> {
    machine_type: &'a MachineType,
    capacity: Capacity,
    /// What one machine may cost for such jobs, from its launch until it has idled out.
    cost: f64,
    open_drones: u64,
    /// Its site's priority, if the machines for one such job are there or allowed. Packing takes the highest.
    rank: Option<i32>,
}

impl<'a> Quotes<'a> {
    pub(super) fn new(Inputs { policy, fleet, headroom, .. }: Inputs<'a>) -> Self {
        let mut open_drones: PerMachineType<u64> = policy.machine_types.iter().map(|_| 0).collect();
        let is_open = |state, may_undrain| {
            state < State::Draining || may_undrain && state < State::Terminating
        };
        let open =
            fleet.entries().filter(|it| is_open(it.drone().state, it.drone().reason.may_undrain()));
        open.filter_map(|entry| entry.machine_type()).for_each(|id| open_drones[id] += 1);
        Self { policy, headroom, open_drones, by_address: HashMap::default() }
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
        let fit = |id| Some((id, Capacity::of(shape, &Host::of_type(policy, id))?));
        let fitting: Vec<(MachineTypeId, Capacity)> =
            policy.machine_types.keys().filter_map(fit).collect();
        let choice = |&(id, capacity): &(MachineTypeId, Capacity)| {
            let machine_type = &policy[id];
            let length = shape.time_limit.unwrap_or_else(|| machine_type.assumed_job_length());
            let span = (machine_type.boot_time + policy.idle_allowance()).saturating_add(length);
            let cost = machine_type.highest_price() * span.as_secs_f64() / 3600.0;
            let open_drones = self.open_drones[id];
            let lacking = capacity.machines_for(1).saturating_sub(open_drones);
            let is_to_be_had = lacking == 0 || self.headroom.allows(id, lacking).is_ok();
            let rank = is_to_be_had.then(|| policy.site_of(id).priority);
            Choice { machine_type, capacity, cost, open_drones, rank }
        };
        let paid: Vec<_> =
            fitting.iter().filter(|(id, _)| policy[*id].is_paid()).map(choice).collect();
        let has_free_type = paid.len() < fitting.len();
        let is_funded = |is_new| {
            let funding = self.headroom.funding().filter(|_| !paid.is_empty());
            funding.is_none_or(|funding| {
                let is_harmless =
                    paid.iter().all(|it| it.open_drones == 0) || funding.covers(shape);
                let is_of_use =
                    has_free_type || paid.iter().any(|it| it.is_funded(shape, funding, is_new));
                is_harmless && is_of_use
            })
        };
        Quote {
            fits_any_type: !fitting.is_empty(),
            has_headroom: fitting.iter().any(|(id, _)| self.headroom.allows_one(*id)),
            may_be_admitted: is_funded(true),
            may_stay: is_funded(false),
            paid,
        }
    }
}

impl Choice<'_> {
    /// A job that `is_new` must leave time for a boot even if its drones are there. Otherwise it
    /// could be admitted in one read, and taken back in the next.
    fn is_funded(&self, shape: &JobShape, funding: &Funding, is_new: bool) -> bool {
        let lacking = self.capacity.machines_for(1).saturating_sub(self.open_drones);
        let end = funding.end_on_new(self.machine_type, shape.time_limit.unwrap_or_default());
        lacking == 0 && !is_new
            || funding.funds().suffice(self.machine_type.highest_price() * lacking as f64, end)
    }
}

impl Quote<'_> {
    /// What so many jobs may cost, if they have the machines to themselves. They are reckoned on the
    /// type that would be launched for them, or on a dearer one if such a drone is open to them. With any
    /// cheaper one, they would be taken back as soon as their drones had been launched.
    pub(super) fn cost_of(&self, jobs: u64) -> f64 {
        let cost = |choice: &Choice<'_>| choice.cost * choice.capacity.machines_for(jobs) as f64;
        let best = self.paid.iter().map(|choice| choice.rank).max();
        let preferred = self.paid.iter().filter(|choice| Some(choice.rank) == best);
        let cheapest = preferred.map(cost).reduce(f64::min).unwrap_or(0.0);
        self.paid.iter().filter(|choice| choice.open_drones > 0).map(cost).fold(cheapest, f64::max)
    }
}
