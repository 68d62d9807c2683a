//! Which job has run on which node, and when: from the queue, or else from the accounting.

use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{Command, JobEnd, JobOwner, JobRun, JobShape, Name, Node, Time, hostlist};

use super::job_row::{JobRow, JobState};
use super::nodes::position;
use super::started::Amounts;
use super::table::{amount_in, given};

/// What one job has been given, on all its nodes together.
pub(crate) struct Allocation {
    /// Its `node` is a host list.
    whole: JobRun,
}

impl Allocation {
    /// `None` if the job has never had a node.
    pub(super) fn of(
        job: &JobRow<'_>,
        owner: &Arc<JobOwner>,
        (shape, amounts): (&JobShape, Option<Amounts>),
        start: Option<Time>,
    ) -> Option<Self> {
        let [cores, _, gpus] = amounts.unwrap_or([shape.total().cores, 0, shape.total().gpus]);
        let whole = JobRun {
            node: given(job.nodes)?.into(),
            job: job
                .array_tasks
                .map_or_else(|| job.id.into(), |task| format!("{}_{task}", job.array_id).into()),
            owner: owner.clone(),
            cores: cores as f64,
            gpus: gpus as f64,
            start: start.filter(|_| job.state != JobState::Configuring),
            end: match job.state {
                JobState::Ended | JobState::Completing => JobEnd::Ended(job.end?),
                // Slurm puts the end of a job without a limit a year ahead.
                _ => job
                    .end
                    .filter(|_| shape.time_limit.is_some())
                    .map_or(JobEnd::Unlimited, JobEnd::By),
            },
            killed_by: job.killed_by,
        };
        Some(Self { whole })
    }

    /// Most jobs have one node, and stay in the memory that they are in.
    pub(super) fn into_runs(all: Vec<Self>, nodes: &[Node]) -> Vec<JobRun> {
        let mut runs: Vec<JobRun> = all.into_iter().map(|it| it.whole).collect();
        let wide: Vec<JobRun> = runs.extract_if(.., |run| run.node.contains([',', '['])).collect();
        wide.into_iter().for_each(|whole| Self { whole }.add_runs_to(&mut runs, nodes));
        runs
    }

    /// Slurm does not say how a job lies on its nodes, so it is shared out by their sizes. `nodes` are
    /// sorted.
    pub(crate) fn add_runs_to(self, runs: &mut Vec<JobRun>, nodes: &[Node]) {
        let whole = self.whole;
        let names = hostlist::expand(&whole.node).unwrap_or_default();
        let size = |name: &Name| {
            position(nodes, name).and_then(|at| nodes[at].cores).map(|it| it.total.max(1) as f64)
        };
        // A node that has gone leaves its size unknown, and then all count alike.
        let sizes = names
            .iter()
            .map(size)
            .collect::<Option<Vec<f64>>>()
            .unwrap_or_else(|| vec![1.0; names.len()]);
        let sum: f64 = sizes.iter().sum();
        runs.extend(names.into_iter().zip(sizes).map(|(node, size)| JobRun {
            node,
            cores: whole.cores * size / sum,
            gpus: whole.gpus * size / sum,
            ..whole.clone()
        }));
    }
}

/// Asks the accounting for the jobs of the last `span`, with each run of a job that was requeued.
pub(crate) fn sacct_command(span: Duration) -> Command {
    let since = format!("--starttime=now-{}", span.as_secs() + 1);
    Command::read("sacct")
        .args(["--allusers", "--allocations", "--duplicates", "--noheader", "--parsable2"])
        .args([&since, "--endtime=now", "--format=JobID,Start,End,NodeList,AllocTRES,User,Account"])
        .env("SLURM_TIME_FORMAT", "%s")
}

/// The jobs that have ended. Those that run are in the queue.
pub(crate) fn parse_sacct(output: &str) -> Vec<Allocation> {
    let parse_line = |line: &str| {
        let fields: Vec<&str> = line.splitn(7, '|').collect();
        let [job, start, end, nodes, tres, user, account] = fields[..] else { return None };
        let time = |text: &str| text.parse().ok().map(Time::from_secs);
        let amount = |name| amount_in(tres, name)?.parse::<u32>().ok().map(f64::from);
        let whole = JobRun {
            job: job.into(),
            owner: Arc::new(JobOwner {
                user: user.into(),
                account: given(account).map(Name::new),
                qos: None,
            }),
            node: nodes.into(),
            cores: amount("cpu")?,
            gpus: amount("gres/gpu").unwrap_or(0.0),
            start: Some(time(start)?),
            end: JobEnd::Ended(time(end)?),
            killed_by: None,
        };
        Some(Allocation { whole })
    };
    output.lines().filter_map(parse_line).collect()
}

#[cfg(test)]
mod tests {
    use dronekeeper_api::Usage;

    use super::*;

    #[test]
    fn a_job_of_the_accounting_is_shared_out_by_the_sizes_of_its_nodes() {
        let output = "7_2|100|160|n[1-2]|billing=8,cpu=8,gres/gpu=4,node=2|ada|bio\n\
                      8|100|Unknown|n1|cpu=1|ada|bio\n9|None|120|None assigned||ada|bio\n";
        let node = |name: &str, total| Node {
            name: name.into(),
            cores: Some(Usage { allocated: 0, total }),
            ..Node::default()
        };
        let mut runs = Vec::new();
        for allocation in parse_sacct(output) {
            allocation.add_runs_to(&mut runs, &[node("n1", 12), node("n2", 4)]);
        }
        let shares: Vec<_> =
            runs.iter().map(|it| (&*it.job, &*it.node, it.cores, it.gpus)).collect();
        assert_eq!(shares, [("7_2", "n1", 6.0, 3.0), ("7_2", "n2", 2.0, 1.0)]);
        assert_eq!(runs[0].end, JobEnd::Ended(Time::from_secs(160)));
    }
}
