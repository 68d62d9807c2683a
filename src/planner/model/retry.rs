//! The record of a call that may have to be made again.

use std::time::Duration;

use dronekeeper_api::{Time, back_off};

/// The last call about one thing: which step it was, how often in a row, and how it went.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Retry<Step> {
    step: Step,
    count: u32,
    /// `None` while the call is under way.
    finished: Option<Time>,
    /// A repeated call keeps this until its own outcome is known, so that an alarm does not flicker.
    problem: Option<String>,
}

impl<Step: Copy + PartialEq> Retry<Step> {
    /// A call that begins now. If `last` was the same step, this one counts as its repetition.
    pub(crate) fn begin(step: Step, last: Option<Self>) -> Self {
        match last.filter(|last| last.step == step) {
            Some(last) => Self { count: last.count + 1, finished: None, ..last },
            None => Self { step, count: 1, finished: None, problem: None },
        }
    }

    /// Records the outcome. One call can have several outcomes for the same thing, such as a drain
    /// of two nodes for one drone. A problem with any of them counts.
    pub(crate) fn finish(&mut self, problem: Option<String>, now: Time) {
        if self.finished.replace(now).is_none() || problem.is_some() {
            self.problem = problem;
        }
    }

    pub(crate) fn step(&self) -> Step {
        self.step
    }

    pub(crate) fn count(&self) -> u32 {
        self.count
    }

    pub(crate) fn finished(&self) -> Option<Time> {
        self.finished
    }

    pub(crate) fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }

    pub(crate) fn is_in_flight(&self) -> bool {
        self.finished.is_none()
    }

    pub(crate) fn has_done(&self, step: Step) -> bool {
        self.step == step && self.finished.is_some() && self.problem.is_none()
    }

    /// The earliest time for `step`, if it would repeat this call. The pause starts at `first`, and
    /// doubles with each repetition up to `longest`.
    pub(crate) fn next_try(&self, step: Step, first: Duration, longest: Duration) -> Option<Time> {
        let finished = self.finished.filter(|_| self.step == step)?;
        Some(finished + back_off(first, self.count, longest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_for_one_step_and_starts_afresh_for_another() {
        let (now, second) = (Time::default(), Duration::from_secs(1));
        let mut last = None;
        let pauses = ['a', 'a', 'a', 'a', 'b'].map(|step| {
            let call = last.insert(Retry::begin(step, last.clone()));
            call.finish(Some("no".into()), now);
            assert_eq!(call.next_try('z', second, second * 5), None);
            call.next_try(step, second, second * 5).unwrap().since(now).as_secs()
        });
        assert_eq!(pauses, [1, 2, 4, 5, 1]);
    }

    #[test]
    fn a_problem_with_any_part_of_a_call_counts() {
        let mut call = Retry::begin((), None);
        for problem in [None, Some("no".to_owned()), None] {
            call.finish(problem, Time::default());
        }
        assert_eq!(call.problem(), Some("no"));
    }
}
