//! The leader's side of the sinks: it wakes their couriers, and keeps their places.

use std::collections::BTreeMap;

use dronekeeper_api::{Name, Time, printable};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::config::Config;
use crate::planner::Alarm;
use crate::registry::{Progress, Stored};
use crate::sinks::{SinkWorker, Sinks, Topic};

/// An alarm that rests on several reads is not raised again at once.
const INTERVALS_TO_CONFIRM: u32 = 5;

pub(super) struct SinkSupervisor {
    /// By sink: its progress, and what stands in its way.
    status: watch::Receiver<BTreeMap<Name, (Progress, Option<String>)>>,
    stored: BTreeMap<Name, Progress>,
    /// Those that follow the drones.
    readers: Vec<Name>,
    active_alarms: watch::Sender<Vec<Alarm>>,
    has_announced: bool,
    /// Those that stood before this lead, and until when new reads may still confirm them.
    inherited: (Vec<Alarm>, Time),
}

impl SinkSupervisor {
    /// A new sink begins after `last_step`.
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

    /// The places of all, if any has moved since this was last asked.
    pub(super) fn take_progress(&mut self) -> Option<BTreeMap<Name, Progress>> {
        let status = self.status.borrow();
        let now: BTreeMap<_, _> =
            status.iter().map(|(name, (progress, _))| (name.clone(), progress.clone())).collect();
        (now != std::mem::replace(&mut self.stored, now.clone())).then_some(now)
    }

    /// The last step that every sink has had, if any sink wants steps.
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
            Some(Alarm { kind: "sink".into(), subject: name.clone(), message })
        };
        self.status.borrow().iter().filter_map(alarm).collect()
    }

    /// After a commit.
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
