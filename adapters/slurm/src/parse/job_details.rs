//! Asks `scontrol show job` what `squeue` cannot tell of a waiting job.
//!
//! That costs the controller one request for each job. So only a sample of the jobs with ambiguous
//! requests is asked about, each of them once, and a job outside the sample is taken to be like one in it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{Command, Name, Time};
use foldhash::fast::RandomState;

use super::queue::{OwnerId, Queue, RequestId};
use super::request::Details;
use super::settings::Settings;
use super::table::value_of;

/// The most jobs that one cycle asks about. They take the controller about a tenth of a second.
const MOST_ASKED: usize = 250;
/// The most jobs in the sample that have the same owner and look the same.
const MOST_ALIKE: u8 = 16;
/// Once the sample is this large, it takes only jobs that look like no other in it. At twice this
/// size it takes none.
const LARGE_SAMPLE: usize = 5000;
/// How long an answer is reused. A job changes only if someone updates it.
const MAX_AGE: Duration = Duration::from_mins(10);

/// The waiting jobs of one read that are worth asking about.
#[derive(Default)]
pub(crate) struct Sample {
    /// Indices into the queue's groups.
    groups: Vec<usize>,
    alike: HashMap<(OwnerId, RequestId), u8, RandomState>,
    /// By request: whether a job in the sample has it.
    has_request: Vec<bool>,
}

impl Sample {
    /// Takes the group of one waiting job with an ambiguous request, if there is room for it.
    pub(super) fn offer(&mut self, group: usize, owner: OwnerId, request: RequestId) {
        let at = request.0 as usize;
        self.has_request.resize(self.has_request.len().max(at + 1), false);
        if self.groups.len() < LARGE_SAMPLE * if self.has_request[at] { 1 } else { 2 } {
            let alike = self.alike.entry((owner, request)).or_default();
            if *alike < MOST_ALIKE {
                (*alike, self.has_request[at]) = (*alike + 1, true);
                self.groups.push(group);
            }
        }
    }

    pub(super) fn ends_with(&self, group: usize) -> bool {
        self.groups.last() == Some(&group)
    }
}

/// What is known of the sampled jobs, by id. It is kept from one cycle to the next.
#[derive(Default)]
pub(crate) struct Answers(HashMap<Name, Answer, RandomState>);

struct Answer {
    asked: Time,
    details: Option<Details>,
}

impl Answers {
    /// Forgets the jobs that have left the sample, and returns the command that asks about those that
    /// are due, new ones first. A job that then gets no answer is not asked about until [`MAX_AGE`] is over.
    pub(crate) fn ask(&mut self, queue: &Queue, now: Time) -> Option<Command> {
        let ids = || queue.sample.groups.iter().map(|&group| queue.groups[group].first_id());
        let mut last = std::mem::take(&mut self.0);
        self.0 = ids().filter_map(|id| last.remove_entry(id)).collect();

        let new = ids().filter(|id| !self.0.contains_key(*id));
        let old =
            ids().filter(|id| self.0.get(*id).is_some_and(|it| now.since(it.asked) > MAX_AGE));
        let is_number = |id: &&str| id.parse::<u32>().is_ok_and(|id| id > 0);
        let due: Vec<&str> = new.chain(old).filter(is_number).take(MOST_ASKED).collect();
        for &id in &due {
            self.0.entry(id.into()).or_insert(Answer { asked: now, details: None }).asked = now;
        }
        let lines: String = due.iter().map(|id| format!("show job {id}\n")).collect();
        (!due.is_empty()).then(|| Command::read("scontrol").args(["--oneliner"]).input(lines))
    }

    /// Takes the output of the command of [`Self::ask`], or `None` if it could not be run.
    pub(crate) fn note(&mut self, output: Option<&str>, asked: Time) {
        let Some(output) = output else {
            // So that the next cycle tries again.
            return self.0.retain(|_, answer| answer.asked != asked || answer.details.is_some());
        };
        // A job's name may hold line breaks, and so pose as another job. Lines that differ cancel out.
        let mut found: HashMap<&str, Option<Details>> = HashMap::new();
        for (id, details) in output.lines().filter_map(parse_line) {
            let known = found.entry(id).or_insert(Some(details));
            *known = known.filter(|known| *known == details);
        }
        for (id, details) in found {
            if let Some(answer) = self.0.get_mut(id).filter(|answer| answer.asked == asked) {
                answer.details = details;
            }
        }
    }

    /// Gives the queue's jobs the requests that follow from the answers.
    pub(crate) fn apply(&self, queue: &mut Queue, settings: &Settings) {
        let mut revised: HashMap<(RequestId, Details), RequestId, RandomState> = HashMap::default();
        let mut by_owner: HashMap<(OwnerId, RequestId), RequestId, RandomState> =
            HashMap::default();
        let mut by_request = vec![None; queue.requests.len()];
        let mut answered = Vec::new();
        for group in std::mem::take(&mut queue.sample.groups) {
            let answer = self.0.get(queue.groups[group].first_id());
            let Some(details) = answer.and_then(|answer| answer.details) else { continue };
            let (owner, old) = (queue.details[group].owner, queue.details[group].request);
            let new = *(revised.entry((old, details)))
                .or_insert_with(|| queue.revise_request(old, details, settings));
            by_owner.insert((owner, old), new);
            // `tasks_per_gpu` is shown among the user's own texts, which must not speak for others.
            let for_others = if details.tasks_per_gpu.is_none() { new } else { old };
            by_request[old.0 as usize] = Some(for_others);
            answered.push((group, new));
        }
        let mut answered = answered.into_iter().peekable();
        for (at, (group, details)) in queue.groups.iter_mut().zip(&mut queue.details).enumerate() {
            let Some(like) = by_request[details.request.0 as usize] else { continue };
            let own = answered.next_if(|(group, _)| *group == at).map(|(_, new)| new);
            let new = own.or_else(|| by_owner.get(&(details.owner, details.request)).copied());
            details.request = new.unwrap_or(like);
            group.shape = Arc::clone(&queue.requests[details.request.0 as usize].shape);
        }
    }
}

/// The id by which the queue knows a waiting job, which for a task is that of its array.
fn parse_line(line: &str) -> Option<(&str, Details)> {
    // The job's name is the user's own text, and stands between these two parts.
    let (ids, _) = line.trim_start_matches("scontrol: ").split_once(" JobName=")?;
    let (_, facts) = line.split_once(" JobState=PENDING ")?;
    let details = Details {
        max_nodes: match value_of(facts, "NumNodes")?.split_once('-') {
            Some((_, most)) => Some(most.parse().ok()?),
            None => None,
        },
        is_memory_per_cpu: value_of(facts.split(" MinTmpDisk").next()?, "MinMemoryCPU").is_some(),
        tasks_per_gpu: (value_of(facts, "NtasksPerTRES"))
            .and_then(|tasks| tasks.rsplit(':').next()?.parse().ok())
            .filter(|&tasks| tasks > 0),
    };
    Some((value_of(ids, "ArrayJobId").or(value_of(ids, "JobId"))?, details))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse::squeue;

    fn settings() -> Settings {
        Settings { release: (24, 11), allocates_memory: true, ..Settings::default() }
    }

    /// A job of 16 tasks for each user. All look as if they needed one node.
    fn queue(users: impl Iterator<Item = usize>) -> Queue {
        let row = |(id, user): (usize, usize)| {
            format!(
                "JobID={id} UserName=u{user} NumCPUs=16 NumNodes=1 MaxNodes=1 NumTasks=16 \
                 tres-alloc=mem=1M,node=1"
            )
        };
        squeue::of_waiting_jobs((1..).zip(users).map(row), &settings())
    }

    /// The most nodes of each job, after one cycle in which `scontrol` prints these ranges.
    fn max_nodes(mut queue: Queue, ranges: &[(u32, &str)]) -> Vec<u32> {
        let line = |(id, range): &(u32, &str)| {
            format!("JobId={id} JobName=x JobState=PENDING Reason=None NumNodes={range}\n")
        };
        let (mut answers, now) = (Answers::default(), Time::default());
        answers.ask(&queue, now).unwrap();
        answers.note(Some(&ranges.iter().map(line).collect::<String>()), now);
        answers.apply(&mut queue, &settings());
        let groups = queue.into_groups();
        groups.iter().flat_map(|it| vec![it.shape.max_nodes; it.count as usize]).collect()
    }

    #[test]
    fn a_job_without_an_answer_is_like_one_of_its_owner_or_else_of_anyone() {
        let ranges = [(1, "1"), (2, "1-1"), (3, "1-4")];
        assert_eq!(max_nodes(queue([1, 1, 2, 1, 2, 3].into_iter()), &ranges), [16, 1, 4, 1, 4, 4]);
    }

    #[test]
    fn a_line_that_poses_as_another_job_changes_nothing_for_it() {
        assert_eq!(max_nodes(queue([1].into_iter()), &[(1, "1-1"), (1, "1")]), [1]);
    }

    #[test]
    fn the_questions_are_bounded_and_not_repeated() {
        let asked = |answers: &mut Answers, queue: &Queue, now| {
            answers.ask(queue, now).map_or(0, |command| command.input.lines().count())
        };
        let (burst, start) = (queue([1; 1000].into_iter()), Time::default());
        let answers = &mut Answers::default();
        assert_eq!(asked(answers, &burst, start), usize::from(MOST_ALIKE));
        assert_eq!(asked(answers, &burst, start + MAX_AGE), 0);
        assert_eq!(asked(answers, &burst, start + MAX_AGE * 2), usize::from(MOST_ALIKE));

        let (crowd, answers) = (queue(0..LARGE_SAMPLE + 100), &mut Answers::default());
        let cycles: Vec<usize> = (0..22).map(|_| asked(answers, &crowd, start)).collect();
        assert_eq!(cycles, [vec![MOST_ASKED; 20], vec![0; 2]].concat());
    }
}
