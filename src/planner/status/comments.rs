//! What the owners of waiting jobs are told in the batch system itself.

use std::collections::BTreeMap;

use dronekeeper_api::{Blocked, Name, printable};

use super::Queue;
use crate::planner::limits::Limit;
use crate::planner::model::Objection;
use crate::planner::packing::{Obstacle, SiteObstacle, Verdict};

impl Queue {
    /// Each waiting job in order, with why it waits for a drone. A job that waits for the batch
    /// system instead has `None`, as the batch system gives its own reason. One that a limit stops is
    /// left out, as it must not be changed. An array can come several times, and its first task decides.
    pub(crate) fn comments(&self) -> impl Iterator<Item = (&str, Option<Name>)> {
        let mut worded = BTreeMap::<&Verdict, Option<Name>>::new();
        // By shape: the runs of verdicts that are not used up, and how many jobs into the first we are.
        let mut rests = BTreeMap::new();
        let jobs = self
            .snapshot
            .jobs
            .iter()
            .flat_map(|group| group.members().map(move |job| (group, job)));
        jobs.filter_map(move |(group, (job, tasks))| {
            let all = self.verdicts.get(&group.shape)?.as_slice();
            let (runs, passed) = rests.entry(&group.shape).or_insert((all, 0));
            while let Some(((_, length), later)) =
                runs.split_first().filter(|(run, _)| run.1 <= *passed)
            {
                (*runs, *passed) = (later, *passed - length);
            }
            *passed += tasks;
            let verdict = runs.first().map(|(verdict, _)| verdict);
            let verdict = verdict.filter(|it| {
                !matches!(it, Verdict::Blocked(Blocked::Limit(_) | Blocked::PartitionDown))
            })?;
            Some((job, worded.entry(verdict).or_insert_with(|| comment(verdict)).clone()))
        })
    }
}

/// Each change of a comment costs the batch system a request. So a comment has no time or amount
/// in it, and is the same for a drone that is launched and for one that boots.
fn comment(verdict: &Verdict) -> Option<Name> {
    let words = match verdict {
        Verdict::FreeCapacity | Verdict::Blocked(_) => return None,
        Verdict::Launching => Verdict::DronesComing.to_string(),
        _ if verdict.obstacles().is_empty() => verdict.to_string(),
        _ => {
            let mut causes = Vec::from_iter(verdict.obstacles().iter().map(lasting_cause));
            causes.sort();
            causes.dedup();
            causes.join("; ")
        }
    };
    Some(printable(&words).into())
}

fn lasting_cause(it @ SiteObstacle { site, machine_type, obstacle }: &SiteObstacle) -> String {
    match obstacle {
        Obstacle::Limit(Limit::Failing { .. } | Limit::Probing(_) | Limit::NoRoom { .. }) => {
            format!("launches of {site}/{machine_type} fail, and are retried")
        }
        Obstacle::Limit(Limit::LongJob(_)) => Limit::MonthlyBudget.to_string(),
        Obstacle::Reserved { name, .. } => {
            format!("reservation {name} would hold a new node before the job could end")
        }
        Obstacle::BackedOff(_) | Obstacle::Probing => {
            format!("such jobs did not start on idle drones of {site}/{machine_type}")
        }
        Obstacle::NotAdmitted(Objection::AccountCap(_)) => {
            "not admitted to the drones: its account cannot pay for it in this month".to_owned()
        }
        _ => it.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::planner::test_pool::{START, minutes};

    #[test]
    fn a_comment_stays_the_same_while_times_and_amounts_move() {
        let words = |obstacle| {
            lasting_cause(&SiteObstacle {
                site: "aws".into(),
                machine_type: "big".into(),
                obstacle,
            })
        };
        assert_eq!(
            words(Obstacle::BackedOff(START)),
            words(Obstacle::BackedOff(START + minutes(5)))
        );
        let floating = |start| {
            words(Obstacle::Reserved { name: "float".into(), start, end: start + minutes(9) })
        };
        assert_eq!(floating(START), floating(START + minutes(1)));
        let spent =
            |figures: &str| words(Obstacle::NotAdmitted(Objection::AccountCap(figures.into())));
        assert_eq!(spent("account bio has spent 1.00"), spent("account bio has spent 2.00"));
        assert_eq!(comment(&Verdict::Launching), comment(&Verdict::DronesComing));
        assert_eq!(comment(&Verdict::FreeCapacity), None);
    }
}
