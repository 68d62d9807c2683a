//! What `simulate` prints and writes.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use dronekeeper_api::printable;
use serde_json::json;

use super::{Options, SHOWN};
use crate::cli::Failure;
use crate::cli::output::{complain, print, print_json, table};
use crate::config::merged;
use crate::operations::csv;
use crate::simulation::{Advice, Figures, Replay, Tip, Trace, page};

#[derive(Default)]
pub(super) struct Results {
    /// Under `--advise`: the present configuration, and then one for each tip.
    runs: Vec<(String, Replay)>,
    tips: Vec<Tip>,
    others: Vec<(String, Figures)>,
}

impl Results {
    pub(super) fn of_advice(name: &str, Advice { present, tips, others }: Advice) -> Self {
        let (tips, replays): (Vec<Tip>, Vec<Replay>) = tips.into_iter().unzip();
        let advised = tips.iter().map(|tip| tip.name.clone()).zip(replays);
        let runs = [(name.to_owned(), present)].into_iter().chain(advised).collect();
        Self { runs, tips, others }
    }

    pub(super) fn of_runs(runs: Vec<(String, Replay)>) -> Self {
        Self { runs, ..Self::default() }
    }

    pub(super) fn print(&self, trace: &Trace, options: &Options) -> Result<(), Failure> {
        for (name, run) in self.runs.iter().take(self.runs.len() - self.tips.len()) {
            for jobs in run.never_started.iter().take(SHOWN) {
                let (count, request, reason) = (jobs.count, &jobs.request, &jobs.reason);
                let words = format!("{name}: never started: {count} of ({request}): {reason}");
                complain(&printable(&words));
            }
        }
        if options.format.json {
            return print_json(&self.as_json(trace, options));
        }
        let rows = rows(&self.runs);
        let (header, body) = match options.advise {
            true => {
                (rows[0][..2].to_vec(), rows[1..].iter().map(|row| row[..2].to_vec()).collect())
            }
            false => (rows[0].clone(), rows[1..].to_vec()),
        };
        print(&table(&header.iter().map(String::as_str).collect::<Vec<_>>(), body))?;
        if options.advise { print(&self.advice()) } else { Ok(()) }
    }

    fn advice(&self) -> String {
        let tried = self.tips.len() + self.others.len();
        if self.tips.is_empty() {
            return format!("\nNone of the {tried} changes that were tried does notably better.");
        }
        let mut lines = vec![format!("\nThe best of {tried} changes, against this configuration:")];
        for Tip { sentence, yaml, .. } in &self.tips {
            lines.push(format!("\n{sentence}"));
            lines.extend(yaml.lines().map(|line| format!("    {}", printable(line))));
        }
        if self.tips.iter().any(|tip| tip.keys["demand"].get("burst_partition").is_some()) {
            lines.push("\nThe batch system must be set up for burst_partition; `check --connect` says how.".to_owned());
        }
        lines.join("\n")
    }

    /// The first run's figures stand at the top, and all runs under `runs`.
    fn as_json(&self, trace: &Trace, options: &Options) -> serde_json::Value {
        let named =
            |name: &String, figures: &Figures| merged([json!(figures), json!({"name": name})]);
        let whole = |(name, run): &(String, Replay)| {
            let Replay { figures, bill, never_started, .. } = run;
            let (months, accounts) = (bill.months(), bill.accounts());
            let rest =
                json!({"months": months, "accounts": accounts, "never_started": never_started});
            merged([named(name, figures), rest])
        };
        let mut all = self.runs.first().map(whole).unwrap_or_default();
        all["runs"] = self.runs.iter().map(whole).collect();
        all["skipped_lines"] = json!(trace.skipped);
        if options.advise {
            let tips = self.tips.iter().zip(self.runs.iter().skip(1));
            all["advice"] =
                tips.map(|(tip, run)| merged([json!(run.1.figures), json!(tip)])).collect();
            all["also_tried"] = self.others.iter().map(|(name, it)| named(name, it)).collect();
        }
        all
    }

    pub(super) fn write(&self, trace: &Trace, options: &Options) -> Result<(), Failure> {
        let audit = self.runs.first().and_then(|(_, run)| run.audit.as_ref());
        if let Some((file, (header, rows))) =
            options.jobs_csv.as_ref().zip(audit.map(|it| it.jobs(trace)))
        {
            save(file, |out| csv::write(out, header.split(','), rows))?;
        }
        if let Some((file, (header, rows))) =
            options.drones_csv.as_ref().zip(audit.map(|it| it.drones()))
        {
            save(file, |out| csv::write(out, header.split(','), rows))?;
        }
        let Some(file) = &options.html else { return Ok(()) };
        let name = options.trace.file_name().unwrap_or_default().to_string_lossy();
        let page = page(&name, &self.runs, &rows(&self.runs), (&self.tips, &self.others));
        save(file, |mut out| out.write_all(page.map_err(io::Error::other)?.as_bytes()))
    }
}

fn save(file: &Path, write: impl FnOnce(File) -> io::Result<()>) -> Result<(), Failure> {
    let written = File::create(file).and_then(write);
    written.map_err(|error| Failure::Io(format!("write {}", file.display()), error))
}

/// A header, and a row for each figure with a column for each run.
fn rows(runs: &[(String, Replay)]) -> Vec<Vec<String>> {
    type Show = fn(&Figures) -> String;
    let figures: [(&str, Show); 12] = [
        ("jobs completed", |run| run.jobs_completed.to_string()),
        ("jobs never started", |run| run.jobs_never_started.to_string()),
        ("mean wait (s)", |run| format!("{:.1}", run.mean_wait_s)),
        ("95th percentile wait (s)", |run| format!("{:.0}", run.p95_wait_s)),
        ("longest wait (s)", |run| format!("{:.0}", run.max_wait_s)),
        ("used core-hours", |run| format!("{:.1}", run.used_core_hours)),
        ("billed core-hours", |run| format!("{:.1}", run.billed_core_hours)),
        ("billed / used", |run| match run.used_core_hours > 0.0 {
            true => format!("{:.2}", run.billed_core_hours / run.used_core_hours),
            false => "-".to_owned(),
        }),
        ("cost", |run| format!("{:.2}", run.cost)),
        ("cost of the dearest month", |run| format!("{:.2}", run.dearest_month_cost)),
        ("drones launched", |run| run.drones_launched.to_string()),
        ("peak cores", |run| run.peak_cores.to_string()),
    ];
    let header =
        [String::new()].into_iter().chain(runs.iter().map(|(name, _)| name.clone())).collect();
    let row = |(title, show): (&str, Show)| {
        [title.to_owned()]
            .into_iter()
            .chain(runs.iter().map(|(_, run)| show(&run.figures)))
            .collect()
    };
    [header].into_iter().chain(figures.map(row)).collect()
}
