//! Tells jobs from their steps, also where sacct has cut their ids short or a spreadsheet has taken them
//! for numbers.

use std::collections::HashSet;

use dronekeeper_api::Name;

use super::values::whole_number;

/// Takes the rows in their order.
#[derive(Default)]
pub(super) struct Steps {
    /// The jobs whose ids are plain numbers.
    plain: HashSet<u64>,
    /// Those that have been read from an id such as `1001.0`.
    with_fraction: HashSet<u64>,
    /// The jobs below 1000 that have had a numbered step.
    with_steps: HashSet<u64>,
    last_job: String,
}

#[derive(Debug, PartialEq)]
pub(super) enum Kind {
    /// With its id as sacct would have printed it.
    Job(Name),
    Step,
    Unknown,
}

impl Steps {
    /// `looks_like_job` is what the row's other columns say, if they say anything.
    pub(super) fn kind_of(&mut self, id: &str, looks_like_job: Option<bool>) -> Kind {
        let job = match id.split_once('.') {
            Some((job, step)) => self.job_behind(id, job, step, looks_like_job),
            None => match id.strip_suffix('+') {
                Some(start) => match looks_like_job {
                    Some(is_job) => is_job.then(|| id.into()),
                    None if self.last_job.starts_with(start) => None,
                    None => return Kind::Unknown,
                },
                None => {
                    let number = whole_number(id);
                    self.plain.extend(number);
                    Some(number.map_or_else(|| id.into(), |number| number.to_string().into()))
                }
            },
        };
        let Some(job): Option<Name> = job else { return Kind::Step };
        job.as_str().clone_into(&mut self.last_job);
        Kind::Job(job)
    }

    /// An id with a dot is a step's, unless it is a job's number with a fraction of zero, or with a dot
    /// between its thousands.
    fn job_behind(
        &mut self,
        id: &str,
        job: &str,
        step: &str,
        looks_like_job: Option<bool>,
    ) -> Option<Name> {
        let (job, number) = (whole_number(job)?, whole_number(id));
        let is_job = match number.filter(|_| looks_like_job != Some(false)) {
            None => false,
            Some(number) if number == job => {
                !self.plain.contains(&job)
                    && (self.with_fraction.insert(job) || looks_like_job == Some(true))
            }
            // Steps count up from 0, so step 100 has had others before it.
            Some(_) => step.starts_with('0') || !self.with_steps.contains(&job),
        };
        if !is_job && job < 1000 && step.len() < 3 {
            self.with_steps.insert(job);
        }
        number.filter(|_| is_job).map(|number| number.to_string().into())
    }

    /// The jobs that were read from an id such as `1001.0`, although job `1001` came later. In a file that
    /// has been sorted anew, those were its first steps.
    pub(super) fn mistaken(&self) -> HashSet<Name> {
        self.with_fraction.intersection(&self.plain).map(|job| job.to_string().into()).collect()
    }
}
