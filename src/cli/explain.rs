//! `explain`.

use dronekeeper_api::printable;
use serde_json::json;

use super::output::{print, print_json};
use super::plan::dry_run;
use super::remote::{self, Remote};
use super::{Failure, Format, Presence};
use crate::config::Config;
use crate::planner::{Explanation, Wait};

#[derive(clap::Args)]
pub(super) struct Options {
    /// The job's id
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    job: String,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    pub(super) remote: remote::Options,
}

pub(super) async fn run(config: &Config, options: &Options) -> Result<(), Failure> {
    let dry_run = dry_run(config).await?;
    show(dry_run.planner.status().queue().explain(&options.job), &dry_run.manager, options)
}

pub(super) async fn ask(remote: &Remote, options: &Options) -> Result<(), Failure> {
    let explanation = remote.get(&["jobs", &options.job], &[]).await?;
    show(explanation, &Presence::Running(String::new()), options)
}

fn show(explanation: Explanation, manager: &Presence, options: &Options) -> Result<(), Failure> {
    if options.format.json {
        manager.warn_if_unknown();
        let mut json = json!(explanation);
        json["manager_running"] = manager.is_running().into();
        return print_json(&json);
    }
    let lines = in_words(explanation, manager);
    print(&Vec::from_iter(lines.iter().map(|line| printable(line))).join("\n"))
}

fn in_words(explanation: Explanation, manager: &Presence) -> Vec<String> {
    let Explanation { job, request, ahead, mut reasons, wait, scheduler, .. } = explanation;
    let Some(request) = request else {
        return vec![format!("Job {job} is not waiting: it runs, has ended, or is not known.")];
    };
    let mut lines = vec![format!("Job {job} asks for {request}. Jobs ahead of it: {ahead}.")];
    let tasks: u64 = reasons.iter().map(|cause| cause.count).sum();
    // Only the registry knows of a pause, of what has been spent, and of launches that fail. An
    // obstacle that shows without it holds all the same, but a launch would be a guess.
    reasons.retain(|cause| manager.is_running().is_some() || !cause.expects_drones());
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
    lines.extend(match manager {
        Presence::Running(_) => None,
        Presence::Stopped => Some("The manager is not running, so nothing is launched.".to_owned()),
        Presence::Unknown(why) => Some(why.clone()),
    });
    lines
}
