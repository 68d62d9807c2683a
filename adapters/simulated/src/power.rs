//! Slurm's power saving: declared nodes that wake for waiting jobs, and sleep once idle.

use std::time::Duration;

use dronekeeper_api::{Drainer, DroneId, Hardware, Name, Names, Node, NodeStatus, Power, Time};

use crate::record::Record;
use crate::{Period, Waiting, World};

/// These three stand for `SuspendTime`, `SuspendTimeout` and `ResumeTimeout` of slurm.conf.
const SUSPEND_TIME: Duration = Duration::from_secs(120);
const SUSPEND_TIMEOUT: Duration = Duration::from_secs(60);
const RESUME_TIMEOUT: Duration = Duration::from_secs(420);
pub(crate) const SCAN_EVERY: Duration = Duration::from_secs(10);

/// A call that Slurm would make to one of its power-save programs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PowerCall {
    /// For the nodes of one job.
    Resume(Vec<Name>),
    /// For a node that has idled.
    Suspend(Name),
    /// For a node that has not come up in time.
    ResumeFail(Name),
}

#[derive(Debug)]
pub(crate) struct Slot {
    power: Power,
    /// When `power` last changed, or the node last had a job.
    since: Time,
    /// The machine whose daemon has registered.
    pub(crate) machine: Option<DroneId>,
    must_power_down: bool,
}

impl Slot {
    pub(crate) fn show_in(&self, node: &mut Node) {
        (node.is_cloud, node.power) = (true, self.power);
        node.downer = node.dead.then_some(Drainer::Us);
        if self.power != Power::On && node.status == NodeStatus::Available {
            // A waking node counts as busy, as the job that woke it is already allocated to it.
            (node.status, node.busy) = (NodeStatus::NotAvailable, self.power == Power::Waking);
        }
    }
}

impl Record {
    fn is_in_service_and(&self, power: Power) -> bool {
        self.drainer.is_none()
            && !self.down
            && self.slot.as_ref().is_some_and(|slot| slot.power == power)
    }

    fn switch(&mut self, power: Power, now: Time) {
        self.answers = false;
        self.slot = Some(Slot { power, since: now, machine: None, must_power_down: false });
    }

    /// A machine's daemon registers for a slot. As with `ReturnToService=2`, a slot that was down
    /// comes back into service.
    pub(crate) fn take_machine(&mut self, drone: &DroneId, now: Time) {
        if let Some(slot) = self.slot.as_mut().filter(|slot| slot.power != Power::Suspending) {
            (slot.power, slot.since, slot.machine) = (Power::On, now, Some(drone.clone()));
            (self.answers, self.down) = (true, false);
        }
    }
}

impl World {
    /// Declares a node that has no machine until a job needs it.
    pub(crate) fn declare_slot(&mut self, name: Name, hardware: Hardware, partitions: Names) {
        self.add_node(name.clone(), hardware, partitions);
        self.nodes.change_named(&name, |record| record.switch(Power::Off, self.now));
        self.plan_power_scan();
    }

    /// Returns the calls of the power-save programs since this was last called. They are recorded
    /// only from the first call on.
    pub fn take_power_calls(&mut self) -> Vec<(Time, PowerCall)> {
        self.power_calls.replace(Vec::new()).unwrap_or_default()
    }

    /// Drains a slot, sets it down, and has it powered down. A slot that has a job is only drained,
    /// unless `even_if_busy` is set.
    pub fn bench(&mut self, name: &Name, even_if_busy: bool) {
        self.set_drainer(name, Some(Drainer::Us));
        if even_if_busy || !self.is_busy(name) {
            self.set_down(name);
            self.nodes.change_named(name, |record| {
                if let Some(slot) = &mut record.slot {
                    slot.must_power_down = slot.power != Power::Suspending;
                }
            });
        }
    }

    /// Puts a slot back into service.
    pub fn restore(&mut self, name: &Name) {
        self.nodes.change_named(name, |record| record.down = false);
        self.set_drainer(name, None);
    }

    pub(crate) fn scan_power(&mut self) {
        let (now, mut calls) = (self.now, Vec::new());
        self.nodes.change_shown(|record| {
            let (name, is_busy) = (record.name.clone(), record.is_busy());
            let Some(slot) = &mut record.slot else { return };
            let age = now.since(slot.since);
            match slot.power {
                _ if is_busy => slot.since = now,
                power if slot.must_power_down || power == Power::On && age > SUSPEND_TIME => {
                    record.switch(Power::Suspending, now);
                    calls.push(PowerCall::Suspend(name));
                }
                Power::Suspending if age > SUSPEND_TIMEOUT => record.switch(Power::Off, now),
                Power::Waking if age > RESUME_TIMEOUT => {
                    record.switch(Power::Off, now);
                    (record.down, record.drainer) = (true, None);
                    calls.push(PowerCall::ResumeFail(name));
                }
                _ => {}
            }
        });
        calls.extend(self.wake_slots());
        if let Some(kept) = &mut self.power_calls {
            kept.extend(calls.into_iter().map(|call| (now, call)));
        }
        self.plan_power_scan();
    }

    /// Wakes slots until each waiting job has nodes of its own. Slots that are already waking are
    /// counted first.
    fn wake_slots(&mut self) -> Vec<PowerCall> {
        let records = self.nodes.shown().map(|(_, record)| (&record.name, record));
        let in_service = |power| records.clone().filter(move |(_, it)| it.is_in_service_and(power));
        let mut waking = in_service(Power::Waking).count();
        let mut sleepers: Vec<_> = in_service(Power::Off).collect();
        // Wake the slots that have slept longest first. Otherwise a slot that keeps failing would
        // be chosen again and again, and the others never.
        sleepers.sort_by_key(|(_, record)| record.slot.as_ref().map(|slot| slot.since));
        let mut gangs: Vec<Vec<Name>> = Vec::new();
        for Waiting { job, count, .. } in self.waiting() {
            let Some(shape) = self.rules.admitted(job) else { continue };
            let (room, _) = self.scheduler.left_for(&job.owner.user, &self.rules).room_for(&shape);
            let period = Period::of_job(&shape, self.now);
            for _ in 0..count.min(room).min(records.len() as u64) {
                let lacking = (shape.min_nodes as usize).saturating_sub(waking);
                waking = waking.saturating_sub(shape.min_nodes as usize);
                let fits = |(name, record): &(&Name, &Record)| {
                    shape.can_use(&record.room)
                        && record.suits(&shape)
                        && !self.rules.reserves(name, period)
                };
                if lacking > 0 && sleepers.iter().filter(|sleeper| fits(sleeper)).count() >= lacking
                {
                    let chosen = sleepers.extract_if(.., |sleeper| fits(sleeper)).take(lacking);
                    gangs.push(chosen.map(|(name, _)| name.clone()).collect());
                }
            }
        }
        drop(records);
        for name in gangs.iter().flatten() {
            self.nodes.change_named(name, |record| record.switch(Power::Waking, self.now));
        }
        gangs.into_iter().map(PowerCall::Resume).collect()
    }
}
