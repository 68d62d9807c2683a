//! The reply to `GET jobs`.

use std::collections::HashMap;
use std::time::Duration;

use dronekeeper_api::{ReadError, Time};
use serde::Deserialize;

use super::values::{ExitCode, Number, Text};
use crate::parse::job_nodes::JobNodes;
use crate::parse::job_row::{self, ENDED, JobRow, JobState};
use crate::parse::killed_jobs::killer;
use crate::parse::queue::Queue;
use crate::parse::request::{Details, RequestRow};
use crate::parse::settings::Settings;
use crate::parse::table::given;

/// These flags say that a job which has ended has not let go of its nodes yet.
const LEAVING: [&str; 2] = ["COMPLETING", "STAGE_OUT"];

#[derive(Deserialize)]
pub(super) struct JobsReply {
    jobs: Vec<RestJob>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RestJob {
    job_id: Number,
    array_job_id: Number,
    array_task_id: Number,
    array_task_string: Text,
    job_state: Text,
    nodes: Text,
    state_reason: Text,
    state_description: Text,
    start_time: Number,
    end_time: Number,
    exit_code: ExitCode,
    comment: Text,
    scheduled_nodes: Text,
    het_job_id: Number,
    user_id: Number,
    user_name: Text,
    account: Text,
    qos: Text,
    eligible_time: Number,
    priority: Number,
    required_nodes: Text,
    excluded_nodes: Text,
    resv_name: Text,
    dependency: Text,
    requeue: bool,
    batch_flag: bool,
    partition: Text,
    cpus: Number,
    node_count: Number,
    max_nodes: Number,
    tasks: Number,
    cpus_per_task: Number,
    minimum_cpus_per_node: Number,
    tasks_per_node: Number,
    memory_per_cpu: Number,
    memory_per_node: Number,
    tres_req_str: Text,
    tres_alloc_str: Text,
    tres_per_node: Text,
    tres_per_job: Text,
    tres_per_task: Text,
    memory_per_tres: Text,
    cpus_per_tres: Text,
    shared: Text,
    time_limit: Number,
    features: Text,
    sockets_per_node: Number,
    cores_per_socket: Number,
    threads_per_core: Number,
    tasks_per_socket: Number,
    tasks_per_core: Number,
    /// v0.0.38 lacks it.
    tasks_per_tres: Option<Number>,
    tres_per_socket: Text,
    minimum_tmp_disk_per_node: Number,
    time_minimum: Number,
    licenses: Text,
}

impl JobsReply {
    pub(super) fn into_queue(mut self, now: Time, settings: &Settings) -> Result<Queue, ReadError> {
        self.jobs.sort_by_key(|job| job.job_id.0);
        let mut queue = Queue::new(now);
        let mut requests = HashMap::with_hasher(foldhash::fast::RandomState::default());
        let mut owners = HashMap::with_hasher(foldhash::fast::RandomState::default());
        let mut forecasts = HashMap::with_hasher(foldhash::fast::RandomState::default());
        for job in &self.jobs {
            let (id, array_id, tasks) =
                (job.job_id.text(), job.array_job_id.text(), job.array_tasks());
            let row = job.row(&id, &array_id, &tasks);
            let request = requests.entry((job.request_row(), row.state == JobState::Pending));
            let request = *request.or_insert_with_key(|(new, is_pending)| {
                queue.add_request(new, *is_pending, settings)
            });
            let owner = owners.entry((job.user_id.0, job.account.trimmed(), job.qos.trimmed()));
            let owner = *owner.or_insert_with_key(|&(_, account, qos)| {
                let number = job.user_id.text();
                queue.add_owner([given(job.user_name.trimmed()).unwrap_or(&number), account, qos])
            });
            if row.state == JobState::Pending {
                let forecast = forecasts.entry(job.forecast_row()).or_insert_with_key(
                    |&(reason, start, nodes)| {
                        job_row::forecast(reason, start.map(Time::from_secs), nodes)
                    },
                );
                queue.add_pending(&row, (owner, request), forecast.clone());
            } else {
                queue.add_started(
                    &row,
                    (owner, request),
                    job.forecast_row().1.map(Time::from_secs),
                )?;
            }
        }
        Ok(queue)
    }

    pub(super) fn into_job_nodes(self) -> JobNodes {
        let mut found = JobNodes::default();
        for job in self.jobs.iter().filter(|job| !job.has_ended()) {
            found.add([
                &job.nodes.0,
                &job.required_nodes.0,
                &job.excluded_nodes.0,
                &job.scheduled_nodes.0,
            ]);
        }
        found
    }
}

impl RestJob {
    fn is(&self, states: &[&str]) -> bool {
        self.job_state.words().any(|word| states.contains(&word))
    }

    fn has_ended(&self) -> bool {
        self.is(&ENDED) && !self.is(&LEAVING)
    }

    /// The row borrows the three texts that the reply does not have in that form.
    fn row<'a>(&'a self, id: &'a str, array_id: &'a str, array_tasks: &'a str) -> JobRow<'a> {
        let eligible = Number(self.eligible_time.positive()).count();
        JobRow {
            id,
            array_id,
            array_tasks: given(array_tasks.trim_ascii()),
            state: match () {
                () if self.has_ended() => JobState::Ended,
                () if self.is(&["COMPLETING"]) => JobState::Completing,
                () if self.is(&["PENDING"]) && !self.is(&LEAVING) => JobState::Pending,
                () if self.is(&["CONFIGURING"]) => JobState::Configuring,
                () if self.is(&["SUSPENDED"]) => JobState::Suspended,
                () => JobState::Started,
            },
            nodes: self.nodes.trimmed(),
            end: Number(self.end_time.positive()).count().map(Time::from_secs),
            killed_by: self.is(&["FAILED"]).then(|| killer(&self.exit_code.text())).flatten(),
            has_opted_out: job_row::has_opted_out(&self.comment.0),
            leader: self.het_job_id.count(),
            eligible_since: eligible.map(Time::from_secs),
            priority: self.priority.0.and_then(|priority| priority.try_into().ok()),
            names_nodes: given(self.required_nodes.trimmed()).is_some(),
            reservation: given(self.resv_name.trimmed()),
            has_dependency: given(self.dependency.trimmed()).is_some(),
            may_be_requeued: self.requeue && self.batch_flag,
        }
    }

    /// The reason, the expected start and the scheduled nodes.
    fn forecast_row(&self) -> (&str, Option<u32>, &str) {
        let reason = given(self.state_description.trimmed()).unwrap_or(self.state_reason.trimmed());
        (reason, Number(self.start_time.positive()).count(), self.scheduled_nodes.trimmed())
    }

    fn request_row(&self) -> RequestRow<'_> {
        let requested_cpus =
            self.tres_req_str.words().find_map(|pair| pair.strip_prefix("cpu=")?.parse().ok());
        let cpus = self.cpus.positive().or(requested_cpus);
        // v0.0.38 leaves `cpus_per_task` out by mistake. With `--overcommit`, or a range of nodes, the
        // job's CPUs are not those of its tasks, and only the least for one node hints at it.
        let cpus_per_task = self.cpus_per_task.positive().or_else(|| {
            let (cpus, tasks) = (cpus?, self.tasks.positive()?);
            match cpus.is_multiple_of(tasks) {
                true => Some(cpus / tasks),
                false => Some(
                    self.minimum_cpus_per_node.positive()?
                        / self.tasks_per_node.positive().unwrap_or(1),
                ),
            }
        });
        // Some versions give `NO_VAL` and `INFINITE` of these 16-bit counts as they are.
        let short = |number: Number| number.count().filter(|&count| count < 0xfffe);
        RequestRow {
            partitions: self.partition.trimmed(),
            cpus: Number(cpus).required_count(),
            nodes: self.node_count.required_count(),
            max_nodes: Number(self.max_nodes.positive()).count(),
            tasks: self.tasks.count(),
            cpus_per_task: Number(cpus_per_task).count(),
            cpus_per_node: self.minimum_cpus_per_node.count(),
            tasks_per_node: self.tasks_per_node.count(),
            min_memory_mib: Ok(self.memory_per_cpu.0.or(self.memory_per_node.0).unwrap_or(0)),
            // As in `squeue`: what the job has been given, or else what it asks for.
            tres: given(self.tres_alloc_str.trimmed()).unwrap_or(self.tres_req_str.trimmed()),
            gres_per_node: self.tres_per_node.trimmed(),
            gres_per_job: self.tres_per_job.trimmed(),
            gres_per_task: self.tres_per_task.trimmed(),
            memory_per_gres: self.memory_per_tres.trimmed(),
            cpus_per_gres: self.cpus_per_tres.trimmed(),
            is_exclusive: self.shared.0 == "none",
            time_limit: self.time_limit.positive().map(Duration::from_mins),
            excluded: self.excluded_nodes.trimmed(),
            features: self.features.trimmed(),
            sockets_per_node: short(self.sockets_per_node),
            cores_per_socket: short(self.cores_per_socket),
            threads_per_core: short(self.threads_per_core),
            tasks_per_socket: short(self.tasks_per_socket),
            tasks_per_core: short(self.tasks_per_core),
            gres_per_socket: self.tres_per_socket.trimmed(),
            tmp_disk_mib: self.minimum_tmp_disk_per_node.positive().unwrap_or(0),
            is_exclusive_to_user: matches!(&*self.shared.0, "user" | "mcs"),
            min_time: self.time_minimum.positive().map(Duration::from_mins),
            licences: self.licenses.trimmed(),
            details: Some(Details {
                max_nodes: Number(self.max_nodes.positive()).count(),
                is_memory_per_cpu: self.memory_per_cpu.0.is_some(),
                tasks_per_gpu: self.tasks_per_tres.and_then(short),
            }),
            lacks_details: self.tasks_per_tres.is_none(),
        }
    }

    /// The array's tasks, spelt as in `squeue`. slurmrestd cuts a long list short with `...`, so the
    /// last entry before that may be incomplete, and is dropped. The tasks that are left out count
    /// as demand once earlier tasks have started.
    fn array_tasks(&self) -> String {
        match self.array_task_string.0.split_once("...") {
            Some((start, throttle)) => {
                format!("{}{throttle}", start.rsplit_once(',').map_or(start, |(whole, _)| whole))
            }
            None if self.array_task_string.0.is_empty() => self.array_task_id.text(),
            None => self.array_task_string.0.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::parse::squeue;

    #[test]
    fn a_reply_gives_the_same_groups_as_squeue() {
        let job = |id: u32, changes: serde_json::Value| {
            let mut job = json!({
                "job_id": id, "job_state": ["PENDING"], "state_reason": "Resources", "eligible_time": 5,
                "priority": {"set": true, "infinite": false, "number": 9}, "partition": "main",
                "cpus": 2, "node_count": 1, "tasks": 1, "minimum_cpus_per_node": 2, "memory_per_cpu": 500,
                "tres_req_str": "cpu=2,mem=1000M,node=1", "time_limit": 90, "features": "fast",
                "start_time": 70, "scheduled_nodes": "n[1-2]", "user_name": "ann", "account": "bio", "qos": "low",
            });
            job.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
            job
        };
        let reply = json!({"jobs": [
            job(2, json!({})),
            job(1, json!({})),
            job(3, json!({"shared": ["none"]})),
            job(4, json!({"array_job_id": 4, "array_task_string": "2-5,7...%2"})),
            job(5, json!({"array_job_id": 4, "array_task_id": 1, "job_state": "RUNNING", "nodes": "n1"})),
            job(6, json!({"node_count": null})),
            job(7, json!({"job_state": "FAILED"})),
        ]});
        let row = |job: &str, nodes: &str, sharing: &str| {
            let request = format!(
                "main|2|{nodes}|1|1|2|2|0|500M|cpu=2,mem=1000M,node=1|N/A|N/A|N/A|N/A|N/A|{sharing}|1:30:00||*:*:*|N/A|N/A|N/A|0|0:00|(null)|fast"
            );
            format!(
                "{job}|5|9||(null)|(null)|1|1|N/A|N/A|0:0|1|Resources|70|n[1-2]|ann|bio|low|{request}\x1e\n"
            )
            .replace('|', "\x1f")
        };
        let rows = [
            row("1|1|N/A|PENDING|", "1", "OK"),
            row("2|2|N/A|PENDING|", "1", "OK"),
            row("3|3|N/A|PENDING|", "1", "NO"),
            row("4|4|2-5%2|PENDING|", "1", "OK"),
            row("5|4|1|RUNNING|n1", "1", "OK"),
            row("6|6|N/A|PENDING|", "N/A", "OK"),
        ];

        let settings = Settings {
            release: (24, 11),
            allocates_memory: true,
            checks_accounts: true,
            ..Settings::default()
        };
        let now = Time::from_secs(10);
        let reply: JobsReply = serde_json::from_value(reply).unwrap();
        let groups = reply.into_queue(now, &settings).unwrap().into_groups();
        assert_eq!(groups.iter().map(|group| group.count).collect::<Vec<_>>(), [2, 1, 1, 1, 3]);
        assert_eq!(
            groups,
            squeue::parse(rows.concat().as_bytes(), now, &settings).unwrap().into_groups()
        );
    }
}
