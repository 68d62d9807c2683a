//! One call, as it lies in the spool.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use dronekeeper_api::hostlist::{self, HostlistError};
use dronekeeper_api::{Name, Time};
use serde::{Deserialize, Serialize};

use crate::planner::{Hook, HookCall};

/// Enough for a job on each of 100,000 nodes.
pub(super) const MAX_BYTES: u64 = 32 << 20;

/// A later release must still read this, as a call can wait across an upgrade.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Call {
    pub(crate) call: HookCall,
    /// By the wall clock.
    pub(crate) given: Time,
    /// A host list.
    pub(crate) nodes: String,
    /// By job, a host list.
    pub(crate) jobs: BTreeMap<Name, String>,
}

#[derive(Deserialize)]
struct ResumeFile {
    jobs: Vec<ResumedJob>,
}

#[derive(Deserialize)]
struct ResumedJob {
    job_id: u64,
    /// The shorter name is that of 22.05.
    #[serde(alias = "nodes")]
    nodes_resume: Option<String>,
}

impl Call {
    /// Takes the jobs from `SLURM_RESUME_FILE`.
    pub(crate) fn read_jobs(&mut self, file: &Path) -> std::io::Result<()> {
        let mut json = Vec::new();
        std::fs::File::open(file)?.take(MAX_BYTES).read_to_end(&mut json)?;
        // Some releases write the string's terminator too.
        let json = json.split(|&byte| byte == 0).next().unwrap_or_default();
        let jobs = serde_json::from_slice::<ResumeFile>(json)?.jobs.into_iter();
        self.jobs = jobs
            .filter_map(|job| Some((job.job_id.to_string().into(), job.nodes_resume?)))
            .collect();
        Ok(())
    }

    /// `ahead` is how far the manager's own clock is ahead of the wall clock, in milliseconds.
    pub(crate) fn into_hook(self, ahead: i64) -> Result<Hook, HostlistError> {
        let nodes = hostlist::expand(&self.nodes)?;
        // Knowing the jobs only saves money, so a list that is broken or absurd costs just that.
        let mut room = nodes.len() * 64;
        let jobs = self.jobs.into_iter().map_while(|(job, list)| {
            let nodes = hostlist::expand(&list).ok()?;
            room = room.checked_sub(nodes.len())?;
            Some((job, nodes))
        });
        let given = Time::from_millis(self.given.as_millis().saturating_add(ahead));
        Ok(Hook { call: self.call, given, jobs: jobs.collect(), nodes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_resume_file_of_each_release_names_each_jobs_nodes() {
        let files = [
            r#"{"jobs":[{"job_id":1,"nodes":"c[1-2]"},{"job_id":2,"nodes":"c3"}],"all_nodes":"c[1-3]"}"#,
            r#"{"all_nodes_resume":"c[1-3]","jobs":[
                {"job_id":1,"nodes_alloc":"c[1-2],up1","nodes_resume":"c[1-2]","reservation":null},
                {"job_id":2,"nodes_alloc":"c3","nodes_resume":"c3"}]}"#,
        ];
        for json in files {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, format!("{json}\0")).unwrap();
            let (given, nodes) = (Time::default(), "c[1-3]".to_owned());
            let mut call = Call { call: HookCall::Resume, given, nodes, jobs: BTreeMap::new() };
            call.read_jobs(file.path()).unwrap();
            let jobs = call.into_hook(0).unwrap().jobs;
            assert_eq!(format!("{jobs:?}"), r#"{"1": ["c1", "c2"], "2": ["c3"]}"#);
        }
    }
}
