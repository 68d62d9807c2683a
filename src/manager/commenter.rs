//! Tells the owners of jobs why they wait, through a comment on each job in the batch system.
//!
//! It runs beside the planner, and takes the queue as the planner last judged it. No decision rests
//! on a comment, so nothing is stored: after a restart the batch system shows what each job has.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{BatchSystem, JobComment, Name};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::planner::{Alarm, AlarmKind, Queue};
use crate::registry::Fence;

/// Each changed job costs Slurm's controller a request, and two lines of its log.
const MOST_JOBS: usize = 500;
/// Each text takes a command of its own.
const MOST_TEXTS: usize = 10;
/// The jobs further back in the queue get no comment, which bounds the work of a round.
const DEPTH: usize = 50_000;

/// The leader's handle on the task.
pub(super) struct Commenter {
    queue: watch::Sender<Queue>,
    trouble: watch::Receiver<Option<String>>,
}

impl Commenter {
    /// The task makes at most one round of changes in each `interval`.
    pub(super) fn start(
        batch: Arc<dyn BatchSystem>,
        fence: Fence,
        interval: Duration,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let ((queue, mut queues), (report, trouble)) =
            (watch::channel(Queue::default()), watch::channel(None));
        tasks.spawn(async move {
            let mut written = Written::default();
            while queues.changed().await.is_ok() {
                let queue = queues.borrow_and_update().clone();
                let changes = written.changes(queue.comments());
                drop(queue);
                if !changes.is_empty() {
                    let Some(outcome) = fence.guard(batch.comment(&changes)).await else { return };
                    written.note(changes, outcome.problem());
                }
                report.send_replace(written.problem.clone());
                tokio::time::sleep(interval).await;
            }
        });
        Self { queue, trouble }
    }

    pub(super) fn show(&self, queue: Queue) {
        self.queue.send_replace(queue);
    }

    pub(super) fn alarm(&self) -> Option<Alarm> {
        let message = format!(
            "the jobs' AdminComment cannot be written: {}",
            self.trouble.borrow().as_ref()?
        );
        Some(Alarm::new(AlarmKind::BatchSystem, "admin_comment", &message))
    }
}

/// What the waiting jobs have been given.
#[derive(Default)]
struct Written {
    /// By job. One that has no comment of ours is not here.
    comments: HashMap<Name, Comment>,
    has_begun: bool,
    /// The jobs of the calls that have failed. They are tried again once all others are done, so that
    /// one job which Slurm will not change holds up no other.
    put_off: HashSet<Name>,
    /// The last failure, until nothing is left to write.
    problem: Option<String>,
}

enum Comment {
    /// The job waited when the manager started, and may have a comment from before.
    Unknown,
    Known(Name),
}

impl Written {
    fn has(&self, job: &str, text: Option<&Name>) -> bool {
        match self.comments.get(job) {
            None => text.is_none(),
            Some(Comment::Unknown) => false,
            Some(Comment::Known(written)) => text == Some(written),
        }
    }

    /// The first jobs whose comments are not as `wanted`. It forgets those that no longer wait.
    fn changes<'a>(
        &mut self,
        wanted: impl Iterator<Item = (&'a str, Option<Name>)>,
    ) -> Vec<JobComment> {
        let (mut waiting, mut by_text) = (HashSet::new(), BTreeMap::<_, Vec<Name>>::new());
        let mut left = MOST_JOBS;
        for (job, text) in wanted.take(DEPTH).filter(|(job, _)| waiting.insert(*job)) {
            if !self.has_begun {
                self.comments.insert(job.into(), Comment::Unknown);
            }
            let has_room = left > 0 && (by_text.len() < MOST_TEXTS || by_text.contains_key(&text));
            if has_room && !self.has(job, text.as_ref()) && !self.put_off.contains(job) {
                by_text.entry(text).or_default().push(job.into());
                left -= 1;
            }
        }
        self.has_begun = true;
        self.comments.retain(|job, _| waiting.contains(job.as_str()));
        if by_text.is_empty() && std::mem::take(&mut self.put_off).is_empty() {
            self.problem = None;
        }
        by_text.into_iter().map(|(text, jobs)| JobComment { jobs, text }).collect()
    }

    fn note(&mut self, changes: Vec<JobComment>, problem: Option<String>) {
        for JobComment { jobs, text } in changes {
            for job in jobs {
                match &text {
                    _ if problem.is_some() => _ = self.put_off.insert(job),
                    Some(text) => _ = self.comments.insert(job, Comment::Known(text.clone())),
                    None => _ = self.comments.remove(&job),
                }
            }
        }
        self.problem = problem.or(self.problem.take());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On a queue of 1,201 jobs. Returns the first job that is changed, and how many are.
    fn round(written: &mut Written, text: Option<&str>, fails: bool) -> (Option<u32>, usize) {
        let ids = Vec::from_iter((0..1201).map(|id| id.to_string()));
        let changes = written.changes(ids.iter().map(|id| (&**id, text.map(Name::new))));
        let jobs = changes.iter().flat_map(|it| &it.jobs);
        let shown = (jobs.clone().next().map(|id| id.parse().unwrap()), jobs.count());
        written.note(changes, fails.then(|| "refused".to_owned()));
        shown
    }

    #[test]
    fn a_long_queue_is_cleared_after_a_start_and_then_written_once_for_each_change() {
        let mut written = Written::default();
        for text in [None, Some("paused"), Some("coming"), None] {
            let rounds = [(); 4].map(|()| round(&mut written, text, false));
            assert_eq!(rounds, [(Some(0), 500), (Some(500), 500), (Some(1000), 201), (None, 0)]);
        }
    }

    #[test]
    fn jobs_that_fail_are_tried_again_after_the_others() {
        let mut written = Written::default();
        let firsts = [true, false, false, false, false]
            .map(|fails| round(&mut written, Some("paused"), fails).0);
        assert_eq!(
            (firsts, written.problem.is_some()),
            ([Some(0), Some(500), Some(1000), None, Some(0)], true)
        );
        assert_eq!((round(&mut written, Some("paused"), false).0, &written.problem), (None, &None));
    }
}
