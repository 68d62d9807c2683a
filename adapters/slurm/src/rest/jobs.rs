//! Jobs, put as `squeue` puts them, so that one reading serves both.

use dronekeeper_api::{ReadError, Time};
use serde::Deserialize;

use super::values::{Number, Text};
use crate::queue::Queue;
use crate::removal::NodesOfJobs;
use crate::request::exclusive_word;
use crate::settings::Settings;

/// `squeue` leaves these out, unless a flag says that the job is still on its way out.
const ENDED: [&str; 10] = [
    "COMPLETED",
    "CANCELLED",
    "FAILED",
    "TIMEOUT",
    "NODE_FAIL",
    "PREEMPTED",
    "BOOT_FAIL",
    "DEADLINE",
    "OUT_OF_MEMORY",
    "REVOKED",
];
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
    tres_per_node: Text,
    tres_per_job: Text,
    tres_per_task: Text,
    memory_per_tres: Text,
    cpus_per_tres: Text,
    shared: Text,
    time_limit: Number,
    features: Text,
}

impl JobsReply {
    pub(super) fn into_queue(mut self, now: Time, settings: &Settings) -> Result<Queue, ReadError> {
        self.jobs.sort_by_key(|job| job.job_id.0);
        let (mut queue, separator) = (Queue::default(), char::from(crate::table::FIELD_END));
        for job in self.jobs.iter().filter(|job| !job.has_ended()) {
            let fields = job.row(settings).map(|field| field.replace(separator, " "));
            queue.add(&fields.join(&separator.to_string()), now, settings)?;
        }
        Ok(queue)
    }

    pub(super) fn into_nodes(self) -> NodesOfJobs {
        let mut found = NodesOfJobs::default();
        for job in self.jobs.iter().filter(|job| !job.has_ended()) {
            found.add([&job.nodes.0, &job.required_nodes.0, &job.excluded_nodes.0]);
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

    fn row(&self, settings: &Settings) -> [String; crate::queue::COLUMNS] {
        let state = match () {
            () if self.is(&["COMPLETING"]) => "COMPLETING",
            () if self.is(&["PENDING"]) && !self.is(&LEAVING) => "PENDING",
            () if self.is(&["CONFIGURING"]) => "CONFIGURING",
            () => "RUNNING",
        };
        let reason = [&self.state_description, &self.state_reason]
            .into_iter()
            .find(|text| !text.0.is_empty());
        let requested_cpus =
            self.tres_req_str.words().find_map(|pair| pair.strip_prefix("cpu=")?.parse().ok());
        let cpus = self.cpus.positive().or(requested_cpus);
        // v0.0.38 leaves it out by mistake.
        let cpus_per_task =
            (self.cpus_per_task.positive()).or_else(|| Some(cpus? / self.tasks.positive()?));
        let memory = self.memory_per_cpu.0.or(self.memory_per_node.0).unwrap_or(0);
        let is_exclusive = self.shared.0 == "none";
        [
            self.job_id.text(),
            self.array_job_id.text(),
            self.array_tasks(),
            state.to_owned(),
            self.nodes.0.clone(),
            reason.map_or("None", |text| &text.0).to_owned(),
            Number(self.eligible_time.positive()).text(),
            self.priority.text(),
            self.required_nodes.0.clone(),
            self.resv_name.0.clone(),
            self.dependency.0.clone(),
            u8::from(self.requeue).to_string(),
            u8::from(self.batch_flag).to_string(),
            self.partition.0.clone(),
            Number(cpus).text(),
            self.node_count.text(),
            Number(self.max_nodes.positive()).text(),
            self.tasks.text(),
            Number(cpus_per_task).text(),
            self.minimum_cpus_per_node.text(),
            self.tasks_per_node.text(),
            memory.to_string(),
            self.tres_req_str.0.clone(),
            self.tres_per_node.0.clone(),
            self.tres_per_job.0.clone(),
            self.tres_per_task.0.clone(),
            self.memory_per_tres.0.clone(),
            self.cpus_per_tres.0.clone(),
            if is_exclusive { exclusive_word(settings) } else { "" }.to_owned(),
            self.time_limit.positive().map_or_else(String::new, |minutes| format!("{minutes}:00")),
            self.excluded_nodes.0.clone(),
            self.features.0.clone(),
        ]
    }

    /// slurmrestd cuts a long list short. The tasks that it does name are demand enough for now.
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
