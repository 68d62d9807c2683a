//! Delivers events to one sink, in order and at the sink's own pace. The leader never waits for a
//! worker, and only stores its progress.

use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{Time, back_off};
use tokio::sync::watch;
use tokio::time::sleep;

use super::{Sink, SinkError, Topic};
use crate::planner::Alarm;
use crate::registry::{Location, Progress, Registry};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_mins(1);

pub(crate) struct SinkWorker {
    pub(crate) sink: Arc<dyn Sink>,
    pub(crate) progress: Progress,
    pub(crate) location: Location,
    /// The alarms that stand. The leader sends them after each commit that changes them or moves a
    /// drone, so this also signals that there are new steps.
    pub(crate) active_alarms: watch::Receiver<Vec<Alarm>>,
    /// The worker's own connection. It is opened when needed, and dropped after any failure.
    pub(crate) registry: Option<Registry>,
}

impl SinkWorker {
    /// Delivers until the leader stops, and retries after failures. Calls `report` whenever the
    /// progress or the last error changes.
    pub(crate) async fn run(mut self, report: impl Fn(Progress, Option<String>)) {
        let (mut failures, mut has_more, mut reported) =
            (0_u32, false, (self.progress.clone(), None));
        while has_more || self.active_alarms.changed().await.is_ok() {
            let result = match self.sink.topic() {
                Topic::Drones => self.deliver_steps().await,
                Topic::Alarms => self.deliver_alarms().await.map(|()| false),
            };
            let status = (self.progress.clone(), result.as_ref().err().map(SinkError::to_string));
            if status != reported {
                reported = status.clone();
                report(status.0, status.1);
            }
            failures = if result.is_ok() { 0 } else { failures.saturating_add(1) };
            if result.is_err() {
                self.registry = None;
                sleep(back_off(FIRST_RETRY, failures, LONGEST_RETRY)).await;
            }
            has_more = result.unwrap_or(true);
        }
    }

    /// Delivers one page of steps. Returns whether there were any.
    async fn deliver_steps(&mut self) -> Result<bool, SinkError> {
        if self.registry.is_none() {
            self.registry = Registry::open_existing(&self.location).await?;
        }
        let Some(registry) = &mut self.registry else { return Ok(false) };
        let (events, began) = (registry.events_after(self.progress.step).await?, Time::now());
        for event in &events {
            self.sink.drone_moved(event).await?;
            self.progress.step = event.number;
            // Return now and then, so that a slow sink's progress is stored. A restart would
            // otherwise repeat the whole page.
            if Time::now().since(began) > LONGEST_RETRY {
                break;
            }
        }
        Ok(!events.is_empty())
    }

    async fn deliver_alarms(&mut self) -> Result<(), SinkError> {
        let active = self.active_alarms.borrow_and_update().clone();
        let told = &mut self.progress.alarms;
        while let Some(place) = told.iter().position(|alarm| !alarm.is_among(&active)) {
            self.sink.alarm_changed(&told[place], false).await?;
            told.remove(place);
        }
        for alarm in active {
            if !alarm.is_among(told) {
                self.sink.alarm_changed(&alarm, true).await?;
                told.push(alarm);
            }
        }
        Ok(())
    }
}
