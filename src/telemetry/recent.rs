//! What the dashboard shows of the past, and the registry's tables do not hold: the timelines, the
//! alarms that have been raised, and the last decisions.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::timeline::{Levels, Sample, Span, Timeline};
use crate::planner::{Alarm, Overview};

const MOST_DECISIONS: usize = 100;
const MOST_CLEARED_ALARMS: usize = 200;
/// An alarm that comes back within this time has never cleared. Otherwise one that flickers would
/// push out all others, and each restart would seem to end those that take a few reads to show.
const SAME_ALARM_WITHIN: Duration = Duration::from_mins(2);
/// The record is stored whole, so a larger one is stored less often.
const STORED_BYTES_PER_SECOND: u64 = 1000;

/// A line of the log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Decision {
    pub(crate) at: Time,
    /// `info`, `warning` or `error`.
    pub(crate) level: String,
    pub(crate) message: String,
}

/// An alarm with its last message, and when it stood.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct RaisedAlarm {
    #[serde(flatten)]
    alarm: Alarm,
    raised: Time,
    /// Null while it stands.
    cleared: Option<Time>,
}

/// This is stored as JSON. A new field needs a default.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Recent {
    timelines: BTreeMap<Span, Timeline>,
    /// Both have the newest first.
    pub(crate) alarms: VecDeque<RaisedAlarm>,
    pub(crate) decisions: VecDeque<Decision>,
}

impl Recent {
    pub(crate) fn samples(&self, span: Span) -> &[Sample] {
        self.timelines.get(&span).map_or(&[], |timeline| &timeline.samples)
    }

    /// Returns whether any was raised or has cleared.
    fn note_alarms(&mut self, standing: &[Alarm], now: Time) -> bool {
        let mut has_news = false;
        for past in
            self.alarms.iter_mut().filter(|it| it.cleared.is_none() && !it.alarm.is_among(standing))
        {
            (past.cleared, has_news) = (Some(now), true);
        }
        for alarm in standing {
            let is_the_same = |past: &&mut RaisedAlarm| {
                (past.alarm.kind, &past.alarm.subject) == (alarm.kind, &alarm.subject)
                    && past.cleared.is_none_or(|at| now < at + SAME_ALARM_WITHIN)
            };
            match self.alarms.iter_mut().find(is_the_same) {
                Some(past) => {
                    has_news |= past.cleared.take().is_some();
                    past.alarm.clone_from(alarm);
                }
                None => {
                    self.alarms.push_front(RaisedAlarm {
                        alarm: alarm.clone(),
                        raised: now,
                        cleared: None,
                    });
                    has_news = true;
                }
            }
        }
        let mut cleared = 0;
        self.alarms.retain(|past| {
            cleared += usize::from(past.cleared.is_some());
            past.cleared.is_none() || cleared <= MOST_CLEARED_ALARMS
        });
        has_news
    }
}

/// The leader's side: adds each cycle to [`Recent`], and says when that is worth storing.
pub(crate) struct Recorder {
    /// The web thread has the state of the last cycle, which the next one copies.
    recent: Arc<Recent>,
    /// `None` until the first cycle of this leader.
    last_levels: Option<Levels>,
    /// More has changed since the record was stored than the time. A settled pool writes nothing.
    has_news: bool,
    next_storing: Time,
}

impl Recorder {
    /// Takes what [`Self::take_record`] has last returned. Nothing depends on the record, so one that
    /// cannot be read must not keep the manager from starting.
    pub(crate) fn recover(record: Option<&str>) -> Self {
        let recent = serde_json::from_str(record.unwrap_or("{}")).unwrap_or_else(|error| {
            tracing::warn!(
                "the dashboard's stored charts cannot be read, and start afresh: {error}"
            );
            Recent::default()
        });
        Self {
            recent: recent.into(),
            last_levels: None,
            has_news: false,
            next_storing: Time::default(),
        }
    }

    pub(crate) fn recent(&self) -> Arc<Recent> {
        self.recent.clone()
    }

    pub(crate) fn record(
        &mut self,
        overview: &Overview,
        alarms: &[Alarm],
        decisions: Vec<Decision>,
        now: Time,
    ) {
        let (recent, levels) = (Arc::make_mut(&mut self.recent), Levels::of(overview));
        let last = self.last_levels.replace(levels);
        for &span in Span::VARIANTS {
            recent.timelines.entry(span).or_default().record(span, levels, last.is_some(), now);
        }
        self.has_news |=
            recent.note_alarms(alarms, now) || last != Some(levels) || !decisions.is_empty();
        decisions.into_iter().for_each(|decision| recent.decisions.push_front(decision));
        recent.decisions.truncate(MOST_DECISIONS);
    }

    pub(crate) fn is_due(&self, now: Time) -> bool {
        self.has_news && now >= self.next_storing
    }

    /// The record to store.
    pub(crate) fn take_record(&mut self, now: Time) -> Option<String> {
        let record = serde_json::to_string(&self.recent).ok()?;
        self.next_storing =
            now + Duration::from_secs(record.len() as u64 / STORED_BYTES_PER_SECOND);
        self.has_news = false;
        Some(record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::planner::AlarmKind;

    #[test]
    fn an_alarm_that_flickers_is_one_and_a_settled_pool_is_not_stored() {
        let (mut recorder, alarm) =
            (Recorder::recover(None), [Alarm::new(AlarmKind::Stale, "", "down")]);
        for (second, standing) in [(10, 1), (20, 0), (30, 1), (40, 0), (1000, 1)] {
            recorder.record(
                &Overview::default(),
                &alarm[..standing],
                Vec::new(),
                Time::from_secs(second),
            );
        }
        let (stored, at) = (recorder.take_record(Time::from_secs(1000)), Time::from_secs);
        recorder.record(&Overview::default(), &alarm, Vec::new(), at(9000));
        assert!(!recorder.is_due(at(9000)));

        let alarms = &Recorder::recover(stored.as_deref()).recent().alarms;
        let times = alarms.iter().map(|it| (it.raised, it.cleared));
        assert!(times.eq([(at(1000), None), (at(10), Some(at(40)))]));
    }

    /// Registries hold this form.
    #[test]
    fn a_stored_record_reads_back_whole() {
        let record = serde_json::json!({
            "timelines": {"week": {"step": {"secs": 2, "nanos": 0}, "samples": [{
                "at": "2026-03-01T08:00:00Z", "until": "2026-03-01T08:00:02Z", "demand_cores": 8,
                "supply_cores": 4, "waiting_jobs": null, "drones": 2, "cost_per_hour": 0.5,
            }]}},
            "alarms": [{"kind": "stale", "subject": "", "message": "down", "raised": "2026-03-01T08:00:00Z", "cleared": null}],
            "decisions": [{"at": "2026-03-01T08:00:00Z", "level": "info", "message": "order of root"}],
        });
        let recent = Recorder::recover(Some(&record.to_string())).recent();
        assert_eq!(serde_json::to_value(recent).unwrap(), record);
    }
}
