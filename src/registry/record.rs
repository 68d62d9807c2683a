//! Reads of the past: ended drones, their steps, and orders.

use std::ops::Range;

use dronekeeper_api::{DroneId, Time};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{from_str, from_value};

use super::store::{EventRow, Lookup, OrderRow};
use super::{Fault, Registry, RegistryError};
use crate::planner::{Drone, Order, State};

/// One change of a drone's state.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Step {
    pub(crate) at: Time,
    /// The last is `ended`.
    pub(crate) state: String,
    pub(crate) reason: String,
}

/// A step, for a sink.
#[derive(Debug)]
pub(crate) struct DroneEvent {
    /// Counts up over all drones, and is never used again.
    pub(crate) number: i64,
    pub(crate) at: Time,
    /// `None` for its end.
    pub(crate) state: Option<State>,
    /// How many steps the drone had made before.
    pub(crate) earlier: i64,
    /// As it is now, or was at its end.
    pub(crate) drone: Drone,
}

#[derive(Debug)]
pub(crate) struct GivenOrder {
    pub(crate) number: i64,
    pub(crate) given: Time,
    pub(crate) giver: String,
    pub(crate) order: Order,
    pub(crate) taken: Option<Time>,
}

fn decode(rows: Result<Vec<OrderRow>, Fault>) -> Result<Vec<GivenOrder>, Fault> {
    let decode = |(number, given, giver, body, taken): OrderRow| {
        let (given, taken) = (Time::from_millis(given), taken.map(Time::from_millis));
        Ok(GivenOrder { number, given, giver, order: from_str(&body)?, taken })
    };
    rows?.into_iter().map(decode).collect()
}

impl Registry {
    /// The orders that no manager has acted on. The leader must ask every second, as that also
    /// renews its lease.
    pub(crate) async fn poll_orders(&mut self) -> Result<Vec<GivenOrder>, RegistryError> {
        decode(self.store.poll_orders().await).map_err(|fault| fault.of(&self.name))
    }

    /// The oldest first.
    pub(crate) async fn orders(&mut self) -> Result<Vec<GivenOrder>, RegistryError> {
        decode(self.store.orders().await).map_err(|fault| fault.of(&self.name))
    }

    /// A drone, and when it ended if it has.
    pub(crate) async fn find(
        &mut self,
        id: &DroneId,
    ) -> Result<Option<(Drone, Option<Time>)>, RegistryError> {
        let find = async {
            let rows = self.store.look_up(Lookup::Drone, 0, &[id.as_name()]).await?;
            let Some((ended, _, record)) = rows.last() else { return Ok(None) };
            let ended = Some(*ended).filter(|ended| *ended < i64::MAX).map(Time::from_millis);
            Ok::<_, Fault>(Some((from_str(record)?, ended)))
        };
        find.await.map_err(|fault| fault.of(&self.name))
    }

    pub(crate) async fn steps(&mut self, id: &DroneId) -> Result<Vec<Step>, RegistryError> {
        let rows = self.store.look_up(Lookup::Steps, 0, &[id.as_name()]).await;
        let step = |(at, state, reason)| Step { at: Time::from_millis(at), state, reason };
        Ok(rows.map_err(|fault| fault.of(&self.name))?.into_iter().map(step).collect())
    }

    /// The number of the newest step.
    pub(crate) async fn last_step(&mut self) -> Result<i64, RegistryError> {
        let rows = self.store.look_up(Lookup::LastStep, 0, &[""]).await;
        Ok(rows.map_err(|fault| fault.of(&self.name))?.first().map_or(0, |row| row.0))
    }

    /// One page.
    pub(crate) async fn events_after(
        &mut self,
        number: i64,
    ) -> Result<Vec<DroneEvent>, RegistryError> {
        let decode = |(number, at, state, earlier, record): EventRow| {
            let state = from_value(Some(state).filter(|state| state != "ended").into())?;
            Ok(DroneEvent {
                number,
                at: Time::from_millis(at),
                state,
                earlier,
                drone: from_str(&record)?,
            })
        };
        let events = self
            .store
            .events_after(number)
            .await
            .and_then(|rows| rows.into_iter().map(decode).collect());
        events.map_err(|fault| fault.of(&self.name))
    }

    /// One page of the drones that have ended, the newest first. It begins after the drone of this
    /// end and id. It has only drones of `site`, and only such as may have `part` in one of their
    /// names, in any letter case.
    pub(crate) async fn ended_before(
        &mut self,
        (end, id): (Time, &str),
        site: Option<&str>,
        part: &str,
    ) -> Result<Vec<(Drone, Time)>, RegistryError> {
        // Any other character may be escaped in the record, or have a meaning in the pattern.
        let part = part.replace(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c), "%");
        let texts = [id, site.unwrap_or_default(), &format!("%{}%", part.to_ascii_lowercase())];
        let decode =
            |(ended, _, record): (_, _, String)| Ok((from_str(&record)?, Time::from_millis(ended)));
        let page = self.store.look_up(Lookup::EndedBefore, end.as_millis(), &texts).await;
        page.and_then(|rows| rows.into_iter().map(decode).collect())
            .map_err(|fault| fault.of(&self.name))
    }

    /// Page by page, as a year's drones may not fit in memory.
    pub(crate) async fn for_each_ended(
        &mut self,
        period: Range<Time>,
        mut visit: impl FnMut(Drone, Time),
    ) -> Result<(), RegistryError> {
        let read = async {
            let (mut time, mut id) = (period.start.as_millis(), String::new());
            loop {
                let page = self.store.look_up(Lookup::EndedAfter, time, &[&id]).await?;
                if page.is_empty() {
                    return Ok::<_, Fault>(());
                }
                for (ended, drone, record) in page {
                    if ended >= period.end.as_millis() {
                        return Ok(());
                    }
                    visit(from_str(&record)?, Time::from_millis(ended));
                    (time, id) = (ended, drone);
                }
            }
        };
        read.await.map_err(|fault| fault.of(&self.name))
    }
}
