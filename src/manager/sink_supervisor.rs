//! The leader's side of the sinks: starts a worker for each, wakes the workers after a commit, and
//! collects their progress for the next commit.

use std::collections::BTreeMap;

use dronekeeper_api::{Name, Time, printable};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::config::Config;
use crate::planner::{Alarm, AlarmKind};
use crate::registry::{Progress, Stored};
use crate::sinks::{SinkWorker, Sinks, Topic};

/// For so many intervals after a start or a reload, the sinks are not told that an earlier alarm
/// has cleared. An alarm that rests on several reads takes a while to be raised again, and would
/// otherwise seem to clear and come back.
const INTERVALS_TO_CONFIRM: u32 = 5;

pub(super) struct SinkSupervisor {
    /// By sink: its progress, and the error of its last delivery if that failed.
    status: watch::Receiver<BTreeMap<Name, (Progress, Option<String>)>>,
    /// The progress as it was last handed to a commit.
    stored: BTreeMap<Name, Progress>,
    /// The sinks that are sent the drones' steps, rather than alarms.
    readers: Vec<Name>,
    active_alarms: watch::Sender<Vec<Alarm>>,
    has_announced: bool,
    /// The alarms that stood before this leader began, and until when they count as standing.
    inherited: (Vec<Alarm>, Time),
}

impl SinkSupervisor {
    /// Starts the workers in `tasks`. A sink without stored progress begins after `last_step`, and
    /// so is not sent the earlier history.
    pub(super) fn start(
        sinks: &Sinks,
        stored: &Stored,
        last_step: i64,
        config: &Config,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let (status, active_alarms) =
            (watch::Sender::new(BTreeMap::new()), watch::Sender::new(Vec::new()));
        for (name, sink) in sinks {
            let progress = stored
                .sinks
                .get(name)
                .cloned()
                .unwrap_or(Progress { step: last_step, alarms: Vec::new() });
            let (name, status) = (name.clone(), status.clone());
            let report = move |progress, trouble| {
                status.send_modify(|all| _ = all.insert(name.clone(), (progress, trouble)))
            };
            report(progress.clone(), None);
            let (sink, location, active_alarms) =
                (sink.clone(), config.settings.registry.clone(), active_alarms.subscribe());
            tasks.spawn(
                SinkWorker { sink, progress, location, active_alarms, registry: None }.run(report),
            );
        }
        let readers = sinks
            .iter()
            .filter(|(_, sink)| sink.topic() == Topic::Drones)
            .map(|(name, _)| name.clone());
        Self {
            status: status.subscribe(),
            stored: stored.sinks.clone(),
            readers: readers.collect(),
            active_alarms,
            has_announced: false,
            inherited: (
                stored.report.alarms.clone(),
                Time::now() + config.policy.interval * INTERVALS_TO_CONFIRM,
            ),
        }
    }

    /// The progress of all sinks, if it has changed since the last call.
    pub(super) fn take_progress(&mut self) -> Option<BTreeMap<Name, Progress>> {
        let status = self.status.borrow();
        let now: BTreeMap<_, _> =
            status.iter().map(|(name, (progress, _))| (name.clone(), progress.clone())).collect();
        (now != std::mem::replace(&mut self.stored, now.clone())).then_some(now)
    }

    /// The last step that every sink of steps has accepted, or `None` if there is no such sink.
    pub(super) fn delivered(&self) -> Option<i64> {
        self.readers
            .iter()
            .filter_map(|name| self.stored.get(name))
            .map(|progress| progress.step)
            .min()
    }

    pub(super) fn alarms(&self) -> Vec<Alarm> {
        let alarm = |(name, (_, trouble)): (&Name, &(Progress, Option<String>))| {
            let message = printable(&format!(
                "sink {name} takes nothing, so its events wait: {}",
                trouble.as_ref()?
            ));
            Some(Alarm { kind: AlarmKind::Sink, subject: name.clone(), message })
        };
        self.status.borrow().iter().filter_map(alarm).collect()
    }

    /// Wakes the workers after a commit, if it has stored steps or changed the alarms. The first
    /// call always wakes them, as steps may be left over from before the start.
    pub(super) fn announce(&mut self, alarms: &[Alarm], has_steps: bool) {
        let (earlier, until) = &self.inherited;
        let unconfirmed =
            earlier.iter().filter(|alarm| Time::now() < *until && !alarm.is_among(alarms));
        let alarms: Vec<Alarm> = alarms.iter().chain(unconfirmed).cloned().collect();
        if !std::mem::replace(&mut self.has_announced, true)
            || has_steps
            || *self.active_alarms.borrow() != alarms
        {
            self.active_alarms.send_replace(alarms);
        }
    }
}
