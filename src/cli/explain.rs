//! `explain`.

use serde_json::json;

use super::output::{print, print_json};
use super::plan::dry_run;
use super::{Failure, Format};
use crate::config::Config;
use crate::planner::{Explanation, Wait};

pub(super) async fn run(config: &Config, job: &str, format: Format) -> Result<(), Failure> {
    let dry_run = dry_run(config).await?;
    let explanation = dry_run.planner.status().queue().explain(job);
    if format.json {
        let mut json = json!(explanation);
        json["manager_running"] = dry_run.has_manager.into();
        return print_json(&json);
    }
    let Explanation { job, request, ahead, reasons, wait, scheduler, .. } = explanation;
    let Some(request) = request else {
        return print(&format!("Job {job} is not waiting: it runs, has ended, or is not known."));
    };
    let mut lines = vec![format!("Job {job} asks for {request}. Jobs ahead of it: {ahead}.")];
    let tasks: u64 = reasons.iter().map(|cause| cause.count).sum();
    lines.extend(reasons.iter().map(|cause| match tasks {
        1 => format!("Why it waits: {}.", cause.reason),
        _ => format!("Why {} of its array's tasks wait: {}.", cause.count, cause.reason),
    }));
    lines.extend(wait.map(|Wait { until, cost }| {
        format!(
            "Renting for it would cost up to {cost:.2}, so it waits until {until} at the latest."
        )
    }));
    lines.extend(scheduler.words().map(|words| format!("The batch system says: {words}.")));
    lines.extend(
        (!dry_run.has_manager)
            .then(|| "The manager is not running, so nothing is launched.".to_owned()),
    );
    print(&lines.join("\n"))
}
