//! Keeps jobs from outlasting a pilot that has a walltime.
//!
//! In HTCondor only the drone's own START expression can turn such a job away, and only if the job
//! has a time limit. So there is no reservation to make. This module checks that each such drone's
//! START refers to its end.

use std::collections::BTreeSet;

use dronekeeper_api::{
    BatchSystem, DroneId, Finding, JobGroup, Name, NodeEnd, NodeKind, Outcome, ReadError,
    RefusalKind, Requirements, Scope,
};

use super::Pool;
use super::collectors::Collector;
use super::gate::ADMITTED;
use super::slots::DRONE_ID;
use crate::table::{self, Cell, free_text};

const ADVICE: &str = "have its script advertise DroneEnd and use that in START, as start-startd.sh \
                      does, or set demand.restartable_jobs: true";

/// A drone's startd.
pub(super) struct Startd {
    pub(super) drone: DroneId,
    cores: Option<u32>,
    heeds_its_end: bool,
    pub(super) heeds_the_gate: bool,
}

impl Pool {
    /// Refuses the nodes that take jobs of any length. The manager then drains them.
    pub(super) async fn confirm_ends(&self, ends: &[NodeEnd]) -> Vec<Outcome> {
        let startds = match self.startds().await {
            Ok(startds) => startds,
            Err(error) => return vec![Outcome::Unknown(error.to_string()); ends.len()],
        };
        let heedless = startds.iter().filter(|startd| !startd.heeds_its_end);
        let heedless: BTreeSet<&Name> = heedless.map(|startd| startd.drone.as_name()).collect();
        let outcome = |end: &NodeEnd| match heedless.contains(&end.name) {
            true => Outcome::refused(RefusalKind::Invalid, &format!("it takes any job; {ADVICE}")),
            false => Outcome::Done(()),
        };
        ends.iter().map(outcome).collect()
    }

    pub(super) async fn inspect_ends(&self, requirements: &Requirements) -> Vec<Finding> {
        let ending: Vec<&NodeKind> =
            requirements.kinds.iter().filter(|kind| kind.longest_job.is_some()).collect();
        if ending.is_empty() {
            return Vec::new();
        }
        let mut findings = match self.startds().await {
            Ok(startds) => ending.iter().map(|kind| judge_drones(kind, &startds)).collect(),
            Err(error) => vec![Finding::failure("drones' ends", error.to_string())],
        };
        // A failed read is ignored here, as another finding already reports it.
        if self.config.reads_demand()
            && let Ok(snapshot) = self.read(Scope::Configured).await
        {
            findings.push(judge_jobs(&snapshot.jobs, &self.config.time_limit));
        }
        findings
    }

    /// The drones' startds. Those that are draining are left out, because a drain replaces START.
    pub(super) async fn startds(&self) -> Result<Vec<Startd>, ReadError> {
        let columns = [
            free_text(&format!("({DRONE_ID} ?: Machine)")),
            "int(TotalCpus)".to_owned(),
            r#"DroneEnd > 0 && regexp("DroneEnd", unparse(Start), "i")"#.to_owned(),
            format!(r#"regexp("{ADMITTED}", unparse(Start), "i")"#),
        ];
        let parse = |cells: &[Cell<'_>]| {
            let &[name, cores, heeds, gate] = cells else { return None };
            let drone = name.text().and_then(|name| DroneId::parse(name.split('.').next()?));
            let (cores, heeds_its_end) = (cores.number(), heeds.is_true());
            Some(drone.map(|drone| Startd {
                drone,
                cores,
                heeds_its_end,
                heeds_the_gate: gate.is_true(),
            }))
        };
        let ask = |collector: Collector| {
            let query = collector.status().args(["-constraint", "Draining =!= true"]);
            table::read(&*self.executor, query, &columns, parse)
        };
        let (_, (_, startds)) = self.ask_a_collector(ask).await?;
        Ok(startds.into_iter().flatten().collect())
    }
}

fn judge_drones(kind: &NodeKind, startds: &[Startd]) -> Finding {
    let what = format!("end of {}", kind.name);
    let site = kind.name.split('/').next().unwrap_or_default();
    // An ad does not name its machine type, so match it by its site and its number of cores.
    let is_of_kind = |it: &&Startd| it.drone.is_of(site) && it.cores == Some(kind.hardware.cores);
    let drones = || startds.iter().filter(is_of_kind);
    let verdict = match drones().find(|startd| !startd.heeds_its_end) {
        Some(Startd { drone, .. }) => {
            return Finding::warning(
                &what,
                format!("{drone} takes jobs that its walltime will kill; {ADVICE}"),
            );
        }
        None if drones().next().is_none() => "no drone is up to show its START",
        None => "its drones take no job that could outlast them",
    };
    Finding::of(&what, Ok::<_, String>(verdict.to_owned()))
}

fn judge_jobs(waiting: &[JobGroup], time_limit: &str) -> Finding {
    const WHAT: &str = "jobs' time limits";
    let unlimited = || waiting.iter().filter(|group| group.shape.time_limit.is_none());
    let Some(example) = unlimited().next() else {
        return Finding::of(WHAT, Ok::<_, String>("no waiting job lacks one".to_owned()));
    };
    let count: u64 = unlimited().map(|group| group.count).sum();
    Finding::warning(
        WHAT,
        format!(
            "waiting jobs without {time_limit}: {count}, such as {}. They get no drone that has a \
             walltime. Have jobs set it, name your pool's own attribute in \
             batch_system.time_limit, or set demand.restartable_jobs: true",
            example.first_id()
        ),
    )
}
