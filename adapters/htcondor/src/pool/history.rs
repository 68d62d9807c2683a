//! The jobs that have left the schedds' queues since the last read. A short one shows nowhere else.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dronekeeper_api::{Command, Executor, JobRun, Name, ReadError, Time};
use futures_util::future::join_all;

use super::collectors::Collector;
use super::{in_time, runs};
use crate::table::{self, Cell};

/// Jobs enter the history a moment after their ends, and not quite in that order.
const OVERLAP: Duration = Duration::from_secs(60);
/// A schedd may not answer for its history at all, and must not slow each read by that.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_mins(5);

pub(super) struct History {
    /// How long it may hold up a read.
    patience: Duration,
    /// Up to when all ended jobs have been read, of the schedds that have no entry below.
    read_until: Option<Time>,
    /// The schedds that may have further ones: from when on, and when to ask.
    owed: BTreeMap<Name, (Time, Time)>,
}

impl History {
    pub(super) fn new(patience: Duration) -> Self {
        Self { patience, read_until: None, owed: BTreeMap::new() }
    }

    pub(super) fn recall_since(&mut self, time: Time) {
        self.read_until = Some(time);
    }

    /// While there is no drone, no job matters.
    pub(super) fn skip_to(&mut self, now: Time) {
        self.read_until = Some(now);
        self.owed.clear();
    }

    /// `active` are the schedds that have jobs, or had some when they last told the collector. Each
    /// run's `node` is its startd.
    pub(super) async fn read(
        &mut self,
        executor: &dyn Executor,
        collector: &Collector,
        active: &BTreeSet<Name>,
        now: Time,
    ) -> Vec<JobRun> {
        let since = self.read_until.replace(now).unwrap_or(now);
        for schedd in active {
            self.owed.entry(schedd.clone()).or_insert((since, now));
        }
        let due = self.owed.iter().filter(|(_, (_, next_try))| *next_try <= now);
        let patience = self.patience;
        let answers = due.map(|(schedd, &(since, _))| async move {
            (
                schedd.clone(),
                since,
                in_time(patience, ask(executor, collector, schedd, since)).await,
            )
        });
        let mut all = Vec::new();
        for (schedd, since, answer) in join_all(answers).await {
            let next = match answer {
                Ok(runs) => {
                    all.extend(runs);
                    (now, now)
                }
                Err(error) => {
                    tracing::warn!("the bill may lack short jobs of the schedd {schedd}: {error}");
                    (since, now + PAUSE_AFTER_FAILURE)
                }
            };
            match active.contains(&schedd) {
                true => self.owed.insert(schedd, next),
                false => self.owed.remove(&schedd),
            };
        }
        all
    }
}

async fn ask(
    executor: &dyn Executor,
    collector: &Collector,
    schedd: &str,
    since: Time,
) -> Result<Vec<JobRun>, ReadError> {
    let stop = format!("EnteredCurrentStatus < {}", (since - OVERLAP).as_millis() / 1000);
    // A job that was removed while it waited ended its last run at some other time.
    let ran_to_the_end = "member(LastJobStatus, {2, 6, 7}) && LastRemoteHost =!= undefined";
    let query = collector.command(Command::read("condor_history"));
    let query = query.args(["-name", schedd, "-since", &stop, "-constraint", ran_to_the_end]);
    let (_, runs) =
        table::read(executor, query, &runs::history_columns(), |cells: &[Cell<'_>]| {
            runs::ended(cells)
        })
        .await?;
    Ok(runs)
}
