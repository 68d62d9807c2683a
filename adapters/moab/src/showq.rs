//! Reads `showq --xml`.

use std::collections::BTreeMap;
use std::time::Duration;

use dronekeeper_api::{MachineState, Name, ReadError, Time, excerpt, is_plain_name};
use dronekeeper_pilot::Job;
use roxmltree::{Document, Node};

use crate::SLASH;

/// Parses the jobs. `lists_the_living` says that this is the list of unfinished jobs. That list
/// always has a queue of active jobs, even an empty one, so without that queue it is incomplete and
/// is refused.
pub(crate) fn parse(xml: &str, lists_the_living: bool) -> Result<Vec<Job>, ReadError> {
    let document = document(xml)?;
    let elements = |name: &'static str| {
        document.root_element().children().filter(move |node| node.has_tag_name(name))
    };
    let is_whole = !lists_the_living
        || elements("queue").any(|queue| queue.attribute("option") == Some("active"));
    if !document.root_element().has_tag_name("Data") || !is_whole {
        return Err(unreadable("it shows no queue"));
    }
    let now = elements("cluster").find_map(|cluster| number(cluster, "time"));
    let jobs = elements("queue")
        .flat_map(|queue| queue.children())
        .filter(|node| node.has_tag_name("job"));
    jobs.map(|node| job(node, now).ok_or_else(|| unreadable("a job has no id or no state")))
        .collect()
}

/// When each job was submitted, by job id.
pub(crate) fn submit_times(xml: &str) -> Result<BTreeMap<Name, Time>, ReadError> {
    let submitted = |job: Node<'_, '_>| {
        let seconds = job.attribute("SubmissionTime")?.parse().ok()?;
        Some((job.attribute("JobID")?.into(), Time::from_secs(seconds)))
    };
    Ok(document(xml)?.descendants().filter_map(submitted).collect())
}

fn document(xml: &str) -> Result<Document<'_>, ReadError> {
    // A login may print a banner first.
    Document::parse(&xml[xml.find("<Data").unwrap_or(0)..])
        .map_err(|error| unreadable(&error.to_string()))
}

fn unreadable(why: &str) -> ReadError {
    ReadError::Unreadable(format!("showq: {}", excerpt(why)))
}

fn number(node: Node<'_, '_>, attribute: &str) -> Option<u64> {
    node.attribute(attribute)?.parse().ok()
}

/// A job's state goes mainly by the queue that lists it. Its `State` says less, because each
/// resource manager has its own words for that.
fn job(node: Node<'_, '_>, now: Option<u64>) -> Option<Job> {
    let (id, word) = (node.attribute("JobID")?, node.attribute("State")?);
    let state = match (node.parent()?.attribute("option")?, word) {
        ("completed", _) => MachineState::Ended,
        (_, "Suspended") => MachineState::Error,
        ("active", "Starting" | "Staging") => MachineState::Booting,
        ("eligible" | "blocked", _) if word != "Running" => MachineState::Queued,
        _ => MachineState::Running,
    };
    let end = number(node, "StartTime")
        .zip(number(node, "ReqAWDuration"))
        .map(|(start, limit)| start.saturating_add(limit));
    // Compute the time that is left by the host's own clock, which may differ from ours.
    let left = end
        .zip(now)
        .filter(|_| state == MachineState::Running)
        .map(|(end, now)| end.saturating_sub(now));
    Some(Job {
        id: id.into(),
        route: Name::default(),
        // A job whose id is no plain name, such as an array's task, is no pilot, and gets no tag.
        tag: node
            .attribute("JobName")
            .filter(|_| is_plain_name(id))
            .unwrap_or_default()
            .replace(SLASH, "/"),
        state,
        is_held: state == MachineState::Queued && word.ends_with("Hold"),
        is_preempted: false,
        expires: left.map(|seconds| Time::now() + Duration::from_secs(seconds)),
        note: excerpt(&format!("job {id} is {word}")).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_queue_decides_and_half_an_answer_is_none() {
        let xml = r#"Welcome!
            <Data><Object>queue</Object><cluster time="1000"/>
            <queue option="active"><job JobID="1" State="Running" StartTime="900" ReqAWDuration="700" JobName="a+b&amp;"/>
              <job JobID="2" State="Suspended"/><job JobID="3" State="Unheard"/></queue>
            <queue option="eligible"><job JobID="4" State="Idle" SubmissionTime="800"/></queue>
            <queue option="blocked"><job JobID="Moab.5" State="UserHold"/><job JobID="6" State="Deferred"/></queue></Data>"#;
        let jobs = parse(xml, true).unwrap();
        let states: Vec<_> = jobs
            .iter()
            .map(|job| format!("{:?}{}", job.state, if job.is_held { "!" } else { "" }))
            .collect();
        assert_eq!(states, ["Running", "Error", "Running", "Queued", "Queued!", "Queued"]);
        assert_eq!(jobs[0].tag, "a/b&");
        assert!((540..=600).contains(&jobs[0].expires.unwrap().since(Time::now()).as_secs()));
        assert_eq!(submit_times(xml).unwrap(), [("4".into(), Time::from_millis(800_000))].into());
        for bad in ["", "<Data/>", "<html/>", &xml[..xml.len() - 7]] {
            assert!(parse(bad, true).is_err(), "{bad}");
        }
        assert!(parse("<Data/>", false).unwrap().is_empty());
    }
}
