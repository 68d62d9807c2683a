//! Writes why jobs wait into their `AdminComment`.
//!
//! Any update of a job resets its reason to `None` until the scheduler looks at it again. A job that
//! a limit stops would then look like demand, and get a drone in vain. So such a job is never changed.

use std::collections::BTreeSet;

use dronekeeper_api::{JobComment, Outcome, ReadError};

use super::Owner;
use crate::client::Client;
use crate::edit::FirstFailure;
use crate::parse::admin_comments::Commented;

pub(crate) async fn write(
    client: &Client,
    owner: &Owner,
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
/// an array, so each of them must allow it.
fn to_change<'a>(
    found: &'a [Commented],
    comment: &JobComment,
    text: &str,
    owner: &Owner,
) -> Vec<&'a str> {
    let is_ours =
        |job: &Commented| job.comment.is_empty() || job.comment.starts_with(&owner.signature);
    let spared = found.iter().filter(|job| job.is_limited || !is_ours(job));
    let spared: BTreeSet<&str> = spared.map(|job| &*job.id).collect();
    let lacking: BTreeSet<&str> =
        found.iter().filter(|job| job.comment != text).map(|job| &*job.id).collect();
    comment
        .jobs
        .iter()
        .filter_map(|id| lacking.get(id.as_str()).copied())
        .filter(|id| !spared.contains(id))
        .collect()
}
