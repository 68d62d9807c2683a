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
                let mut problem = None;
                if !changes.is_empty() {
                    let Some(outcome) = fence.guard(batch.comment(&changes)).await else { return };
                    problem = outcome.problem();
                }
                if problem.is_none() {
                    written.note(changes);
                }
                report.send_replace(problem);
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

/// The text that each waiting job was last given.
#[derive(Default)]
struct Written(HashMap<Name, Name>);

impl Written {
    /// The first jobs whose comments are not as `wanted`. It forgets those that no longer wait.
    fn changes<'a>(
        &mut self,
        wanted: impl Iterator<Item = (&'a str, Option<Name>)>,
    ) -> Vec<JobComment> {
        let (mut waiting, mut by_text) = (HashSet::new(), BTreeMap::<_, Vec<Name>>::new());
        let mut left = MOST_JOBS;
        for (job, text) in wanted.take(DEPTH).filter(|(job, _)| waiting.insert(*job)) {
            let has_room = left > 0 && (by_text.len() < MOST_TEXTS || by_text.contains_key(&text));
            if has_room && self.0.get(job) != text.as_ref() {
                by_text.entry(text).or_default().push(job.into());
                left -= 1;
            }
        }
        self.0.retain(|job, _| waiting.contains(job.as_str()));
        by_text.into_iter().map(|(text, jobs)| JobComment { jobs, text }).collect()
    }

    fn note(&mut self, changes: Vec<JobComment>) {
        for JobComment { jobs, text } in changes {
            for job in jobs {
                match &text {
                    Some(text) => self.0.insert(job, text.clone()),
                    None => self.0.remove(&job),
                };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_queue_is_written_once_from_its_head_and_cleared_once() {
        let (ids, mut written) =
            (Vec::from_iter((0..1201).map(|id| id.to_string())), Written::default());
        let mut round = |text: Option<&str>| {
            let changes = written.changes(ids.iter().map(|id| (&**id, text.map(Name::new))));
            let jobs = changes.iter().flat_map(|it| &it.jobs);
            let shown = (jobs.clone().next().map(|id| id.parse::<u32>().unwrap()), jobs.count());
            written.note(changes);
            shown
        };
        assert_eq!(round(None), (None, 0));
        for text in [Some("paused"), Some("coming"), None] {
            let rounds = [(); 4].map(|()| round(text));
            assert_eq!(rounds, [(Some(0), 500), (Some(500), 500), (Some(1000), 201), (None, 0)]);
        }
    }
}
