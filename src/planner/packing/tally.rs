//! The verdicts of one round of packing, kept by shape.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use dronekeeper_api::{Forecast, JobGroup, JobShape, Name};
use foldhash::fast::RandomState;

use super::Verdict;

/// For each shape: the verdicts on its jobs in their order, each with how many in a row it holds for.
pub(crate) type Verdicts = BTreeMap<Arc<JobShape>, Vec<(Verdict, u64)>>;

/// Jobs of one shape that wait for the same reason.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Waiting {
    pub(crate) shape: Arc<JobShape>,
    pub(crate) first_id: Name,
    /// That of the first job.
    pub(crate) forecast: Arc<Forecast>,
    pub(crate) count: u64,
    pub(crate) verdict: Verdict,
}

/// Stands for all equal shapes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ShapeId(usize);

#[derive(Default)]
pub(super) struct Tallies {
    /// In the order in which the shapes first appear.
    tallies: Vec<Tally>,
    by_value: BTreeMap<Arc<JobShape>, ShapeId>,
    /// Most groups of one shape share its allocation, which spares comparing the shapes.
    by_address: HashMap<*const JobShape, ShapeId, RandomState>,
}

impl Tallies {
    pub(super) fn id_of(&mut self, shape: &Arc<JobShape>) -> ShapeId {
        *self.by_address.entry(Arc::as_ptr(shape)).or_insert_with(|| {
            *self.by_value.entry(shape.clone()).or_insert_with(|| {
                let (runs, firsts) = Default::default();
                self.tallies.push(Tally { shape: shape.clone(), runs, firsts });
                ShapeId(self.tallies.len() - 1)
            })
        })
    }

    pub(super) fn of(&mut self, shape: ShapeId) -> &mut Tally {
        &mut self.tallies[shape.0]
    }

    pub(super) fn finish(self) -> (Vec<Waiting>, Verdicts) {
        let (mut waiting, mut verdicts) = Default::default();
        self.tallies.into_iter().for_each(|tally| tally.finish(&mut waiting, &mut verdicts));
        (waiting, verdicts)
    }
}

/// The verdicts on the jobs of one shape.
pub(super) struct Tally {
    shape: Arc<JobShape>,
    runs: Vec<(Verdict, u64)>,
    /// The first job that got each verdict.
    firsts: BTreeMap<Verdict, (Name, Arc<Forecast>)>,
}

impl Tally {
    /// Notes the verdict on `count` jobs, the first of which has `position` others before it in its group.
    pub(super) fn note(&mut self, verdict: Verdict, group: &JobGroup, position: u64, count: u64) {
        match self.runs.last_mut() {
            Some((last, length)) if *last == verdict => *length += count,
            _ => {
                let first = || (group.id_at(position), group.forecast.clone());
                self.firsts.entry(verdict.clone()).or_insert_with(first);
                self.runs.push((verdict, count));
            }
        }
    }

    fn finish(self, waiting: &mut Vec<Waiting>, verdicts: &mut Verdicts) {
        let mut counts = BTreeMap::<&Verdict, u64>::new();
        for (verdict, length) in &self.runs {
            *counts.entry(verdict).or_default() += length;
        }
        let sum = |((verdict, (first_id, forecast)), count)| Waiting {
            shape: self.shape.clone(),
            first_id,
            forecast,
            count,
            verdict,
        };
        waiting.extend(self.firsts.into_iter().zip(counts.into_values()).map(sum));
        verdicts.insert(self.shape, self.runs);
    }
}
