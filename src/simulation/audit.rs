//! Each job's and each drone's times and cost, from which anyone can work out a replay's figures.

use std::collections::BTreeSet;
use std::sync::Arc;

use dronekeeper_api::{DroneId, Time};

use super::Trace;
use crate::planner::{Charge, Drone, rounded};

const JOB_COLUMNS: &str =
    "job,user,account,cores,gpus,time_limit_s,submitted,started,ended,wait_s,run_s,cost,drones";
const DRONE_COLUMNS: &str =
    "drone,site,machine_type,cores,gpus,price_per_hour,launched,joined,ended,billed_s,cost";

pub(crate) struct Audit {
    /// In the order of the history.
    jobs: Vec<JobRecord>,
    /// Each with the time until which it was paid for.
    drones: Vec<(Arc<Drone>, Time)>,
}

#[derive(Clone, Default)]
struct JobRecord {
    start: Option<Time>,
    cost: f64,
    drones: BTreeSet<DroneId>,
}

impl Audit {
    pub(super) fn new(jobs: usize) -> Self {
        Self { jobs: vec![JobRecord::default(); jobs], drones: Vec::new() }
    }

    /// `id` is the world's, which counts from 1.
    fn job(&mut self, id: u64) -> Option<&mut JobRecord> {
        self.jobs.get_mut(usize::try_from(id).ok()?.checked_sub(1)?)
    }

    pub(super) fn note_start(&mut self, id: u64, start: Time) {
        self.job(id).into_iter().for_each(|job| job.start = Some(start));
    }

    pub(super) fn note_charge(&mut self, charge: &Charge) {
        if let Some(job) = charge.job.as_ref().and_then(|job| self.job(job.id.parse().ok()?)) {
            job.cost += charge.amounts.cost;
            job.drones.insert(charge.drone.clone());
        }
    }

    pub(super) fn note_end(&mut self, drone: Arc<Drone>, now: Time) {
        let end = drone.machine_ended.unwrap_or(now);
        self.drones.push((drone, end));
    }

    /// The header, and a row for each job of `trace`, which was replayed.
    pub(crate) fn jobs(&self, trace: &Trace) -> (&'static str, impl Iterator<Item = [String; 13]>) {
        let jobs = trace.jobs.iter().zip(&trace.ids).zip(&self.jobs);
        let rows = jobs.map(|((job, id), JobRecord { start, cost, drones })| {
            let drones: Vec<&str> = drones.iter().map(|id| id.as_name().as_str()).collect();
            [
                id.to_string(),
                job.owner.user.to_string(),
                or_blank(job.owner.account.as_ref()),
                job.shape.total().cores.to_string(),
                job.shape.total().gpus.to_string(),
                or_blank(job.shape.time_limit.map(|limit| limit.as_secs())),
                job.submitted.to_string(),
                or_blank(*start),
                or_blank(start.map(|start| start + job.runtime)),
                or_blank(start.map(|start| start.since(job.submitted).as_secs_f64())),
                job.runtime.as_secs_f64().to_string(),
                rounded(*cost).to_string(),
                drones.join(" "),
            ]
        });
        (JOB_COLUMNS, rows)
    }

    /// The header, and a row for each drone in the order of their launches.
    pub(crate) fn drones(&self) -> (&'static str, impl Iterator<Item = [String; 11]>) {
        let mut drones: Vec<_> = self.drones.iter().collect();
        drones.sort_by_key(|(drone, _)| drone.serial);
        let rows = drones.into_iter().map(|(drone, end)| {
            [
                drone.id.to_string(),
                drone.site.to_string(),
                or_blank(drone.machine_type.as_ref()),
                drone.hardware.cores.to_string(),
                drone.hardware.gpus.to_string(),
                drone.price_per_hour.to_string(),
                drone.created.to_string(),
                or_blank(drone.joined),
                end.to_string(),
                end.since(drone.created).as_secs_f64().to_string(),
                rounded(end.hours_since(drone.created) * drone.price_per_hour).to_string(),
            ]
        });
        (DRONE_COLUMNS, rows)
    }
}

fn or_blank(value: Option<impl ToString>) -> String {
    value.map(|it| it.to_string()).unwrap_or_default()
}
