//! The steps that can only be taken once all rows have been read, and that give the groups for the
//! planner.

use std::sync::Arc;

use dronekeeper_api::{Blocked, JobGroup, JobShape, Time, intern};

use super::Queue;

impl Queue {
    /// The pending jobs, in the order in which they are served.
    pub(crate) fn into_groups(mut self) -> Vec<JobGroup> {
        self.join_components();
        self.apply_throttles();
        // The sorting can then use the memory of all else.
        let mut groups = std::mem::take(&mut self.groups);
        drop(self);
        groups.retain_mut(|group| {
            // Blocked jobs that differ in nothing else can then be merged.
            if group.blocked.is_some() {
                group.eligible_since = Time::default();
            }
            group.count > 0
        });
        JobGroup::in_order(groups)
    }

    /// Makes one group of each heterogeneous job. Its components start together, so what stops or
    /// delays one of them does so for all.
    fn join_components(&mut self) {
        for places in self.components.values() {
            let Some((&first, others)) = places.split_first() else { continue };
            let mut whole = self.groups[first].clone();
            let (shape, forecast) =
                (Arc::make_mut(&mut whole.shape), Arc::make_mut(&mut whole.forecast));
            let mut nodes = forecast.nodes.to_vec();
            for &at in others {
                let part = &mut self.groups[at];
                part.count = 0;
                whole.gate.is_admitted &= part.gate.is_admitted;
                whole.gate.has_opted_out |= part.gate.has_opted_out;
                shape.components.push(JobShape::clone(&part.shape));
                nodes.extend(part.forecast.nodes.iter().cloned());
                forecast.start = forecast.start.zip(part.forecast.start).map(|(a, b)| a.max(b));
                if whole.blocked.is_none() && part.blocked.is_some() {
                    forecast.reason = part.forecast.reason.clone();
                    whole.blocked = part.blocked.take();
                }
            }
            nodes.sort();
            nodes.dedup();
            forecast.nodes = nodes.into();
            self.groups[first] = whole;
        }
    }

    /// Splits each array with a throttle into the tasks that could start now, and the blocked rest.
    fn apply_throttles(&mut self) {
        let mut beyond_throttles = Vec::new();
        // Otherwise the gate would admit further tasks in each cycle, and none would count as demand.
        self.arrays.sort_by_key(|&at| !self.groups[at].gate.is_admitted);
        for &at in &self.arrays {
            let group = &mut self.groups[at];
            if group.blocked.is_none()
                && let Some(throttle) = self.throttles.get(group.first_id())
            {
                let taken = self.started.tasks.entry(group.first_id().into()).or_default();
                let allowed = group.count.min(throttle.saturating_sub(*taken));
                *taken += allowed;
                let (count, blocked) =
                    (group.count - allowed, Some(intern(&mut self.causes, Blocked::ArrayThrottle)));
                beyond_throttles.push(JobGroup { count, blocked, ..group.clone() });
                group.count = allowed;
            }
        }
        self.groups.append(&mut beyond_throttles);
    }
}
