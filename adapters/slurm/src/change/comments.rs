//! Writes why jobs wait into their `AdminComment`.
//!
//! Any update of a job resets its reason to `None` until the scheduler looks at it again. A job that
//! a limit stops would then look like demand, and get a drone in vain. So such a job is never changed.
//! For the others, [`WipedReasons`] keeps the reason meanwhile.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{Forecast, JobComment, JobGroup, Name, Outcome, ReadError, Time};
use parking_lot::Mutex;

use super::Owner;
use crate::client::Client;
use crate::edit::FirstFailure;
use crate::parse::admin_comments::Commented;
use crate::parse::reasons::is_lack_of_nodes;

/// The scheduler has looked at every job again by then.
const REASON_KEPT_FOR: Duration = Duration::from_mins(10);

/// By job: that Slurm has said it lacks only nodes, and when a comment wiped that.
///
/// Some jobs count as demand only on that word. Without it, a comment would change the verdict on such a
/// job, and so call for another comment, over and over.
#[derive(Default)]
pub(crate) struct WipedReasons(Mutex<HashMap<Name, (Name, Time)>>);

impl WipedReasons {
    fn note(&self, found: &[Commented], changed: &[&str]) {
        let changed = found.iter().filter(|job| changed.contains(&&*job.id));
        let reasons = changed.filter_map(|job| {
            Some((&job.id, job.reason.clone().filter(|it| is_lack_of_nodes(it))?))
        });
        self.0.lock().extend(reasons.map(|(id, reason)| (id.into(), (reason, Time::now()))));
    }

    /// Gives the jobs that have no reason the one that they had.
    pub(crate) fn restore(&self, groups: &mut [JobGroup], now: Time) {
        let mut wiped = self.0.lock();
        wiped.retain(|_, (_, at)| now < *at + REASON_KEPT_FOR);
        if wiped.is_empty() {
            return;
        }
        for group in groups.iter_mut().filter(|group| group.forecast.reason.is_empty()) {
            if let Some((reason, _)) = wiped.get(group.first_id()) {
                let rest = Forecast::clone(&group.forecast);
                group.forecast =
                    Arc::new(Forecast { reason: reason.clone(), lacks_only_nodes: true, ..rest });
            }
        }
    }
}

pub(crate) async fn write(
    client: &Client,
    owner: &Owner,
    wiped: &WipedReasons,
    comments: &[JobComment],
) -> Result<Outcome, ReadError> {
    let ids: Vec<&str> = comments.iter().flat_map(|it| &it.jobs).map(|id| id.as_str()).collect();
    let before = client.admin_comments(&ids).await?;
    let text_of =
        |it: &JobComment| it.text.as_ref().map(|why| owner.reason(why)).unwrap_or_default();
    let mut failure = FirstFailure::default();
    for comment in comments {
        let text = text_of(comment);
        let jobs = to_change(&before, comment, &text, owner);
        if !jobs.is_empty() {
            wiped.note(&before, &jobs);
            let keys = vec![format!("JobId={}", jobs.join(",")), format!("AdminComment={text}")];
            failure.note(client.scontrol("update", keys).await);
        }
    }
    if failure.outcome().problem().is_none() {
        return Ok(Outcome::Done(()));
    }
    // Slurm also complains of a job that has just gone, and still changes the others.
    let after = client.admin_comments(&ids).await?;
    Ok(match comments.iter().all(|it| to_change(&after, it, &text_of(it), owner).is_empty()) {
        true => Outcome::Done(()),
        false => failure.outcome(),
    })
}

/// Those of the comment's jobs that lack `text`, and may be given it. An update reaches all tasks of
/// an array, also those that run, so each of them must allow it.
fn to_change<'a>(
    found: &'a [Commented],
    comment: &JobComment,
    text: &str,
    owner: &Owner,
) -> Vec<&'a str> {
    let is_ours =
        |job: &Commented| job.comment.is_empty() || job.comment.starts_with(&owner.signature);
    let spared = found.iter().filter(|job| job.is_limited() || !is_ours(job));
    let spared: BTreeSet<&str> = spared.map(|job| &*job.id).collect();
    let lacking: BTreeSet<&str> = found
        .iter()
        .filter(|job| job.reason.is_some() && job.comment != text)
        .map(|job| &*job.id)
        .collect();
    comment
        .jobs
        .iter()
        .filter_map(|id| lacking.get(id.as_str()).copied())
        .filter(|id| !spared.contains(id))
        .collect()
}
