//! Admits jobs to the drones by an attribute, which the drones' START asks for.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use dronekeeper_api::{Command, Executor, Finding, GateEdit, JobOwner, Name, Outcome, RefusalKind};

use super::Pool;
use super::collectors::Collector;
use super::queue::{IS_WAITING, JobId, Waiting};

/// An admitted job has the manager's `burst_partition` in this attribute.
pub(super) const ADMITTED: &str = "DroneBurst";
/// A user keeps a job off the drones by setting this attribute to true.
pub(super) const OPT_OUT: &str = "NoBurst";

/// Which schedd has which waiting job, as of the last read.
#[derive(Default)]
pub(super) struct Whereabouts {
    collector: Option<Collector>,
    /// Each job with its owner, and whether it is admitted.
    by_schedd: BTreeMap<Name, Vec<(JobId, Arc<JobOwner>, bool)>>,
}

impl Whereabouts {
    pub(super) fn of(collector: &Collector, waiting: &BTreeMap<Name, Vec<Waiting>>) -> Self {
        let job = |it: &Waiting| (it.id, it.group.owner.clone(), it.group.gate.is_admitted);
        let by_schedd =
            waiting.iter().map(|(name, jobs)| (name.clone(), jobs.iter().map(job).collect()));
        Self { collector: Some(collector.clone()), by_schedd: by_schedd.collect() }
    }

    /// By schedd and new value: the jobs to change, each with the index of its edit.
    fn locate(&self, edits: &[GateEdit]) -> BTreeMap<(Name, bool), Vec<(JobId, usize)>> {
        let mut wanted: HashMap<_, Vec<usize>> = HashMap::new();
        for (index, edit) in edits.iter().enumerate() {
            if let Some(id) = JobId::parse(&edit.job) {
                wanted.entry((id, &edit.user, edit.is_admitted)).or_default().push(index);
            }
        }
        let mut found = BTreeMap::<_, Vec<_>>::new();
        for (schedd, jobs) in &self.by_schedd {
            for (id, owner, is_admitted) in jobs {
                if let Some(index) =
                    wanted.get_mut(&(*id, &owner.user, !is_admitted)).and_then(Vec::pop)
                {
                    found.entry((schedd.clone(), !is_admitted)).or_default().push((*id, index));
                }
            }
        }
        found
    }
}

impl Pool {
    pub(super) async fn edit_jobs(&self, edits: &[GateEdit]) -> Vec<Outcome> {
        let mut outcomes = vec![Outcome::Done(()); edits.len()];
        let (collector, located) = {
            let whereabouts = self.whereabouts.lock();
            (whereabouts.collector.clone(), whereabouts.locate(edits))
        };
        let Some((collector, gate)) = collector.zip(self.burst_partition.as_ref()) else {
            return outcomes;
        };
        for ((schedd, is_admitted), jobs) in located {
            let value = if is_admitted { format!("\"{gate}\"") } else { "undefined".to_owned() };
            let chosen =
                format!("{IS_WAITING} && {}", JobId::is_among(jobs.iter().map(|(id, _)| *id)));
            let edit = collector.command(Command::change("condor_qedit"));
            let outcome = match self
                .executor
                .run(&edit.args(["-name", &schedd, "-constraint", &chosen, ADMITTED, &value]))
                .await
            {
                Ok(output) if output.code == 0 => continue,
                Ok(output) => {
                    Outcome::refused(RefusalKind::Invalid, &output.complaint("condor_qedit"))
                }
                Err(error) => error.into(),
            };
            jobs.iter().for_each(|(_, index)| outcomes[*index] = outcome.clone());
        }
        outcomes
    }

    pub(super) async fn inspect_gate(&self) -> Option<Finding> {
        const WHAT: &str = "burst_partition";
        let gate = self.burst_partition.as_ref()?;
        let startds = match self.startds().await {
            Ok(startds) => startds,
            Err(error) => return Some(Finding::failure(WHAT, error.to_string())),
        };
        let verdict = match startds.iter().find(|startd| !startd.heeds_the_gate) {
            Some(startd) => Err(format!(
                "{} takes jobs that are not admitted; have its script add `TARGET.{ADMITTED} =?= \"{gate}\"` \
                 to START, as start-startd.sh does",
                startd.drone
            )),
            None if startds.is_empty() => Ok("no drone is up to show its START".to_owned()),
            None => Ok(format!("the drones take only jobs that have {ADMITTED}")),
        };
        Some(Finding::of(WHAT, verdict))
    }
}
