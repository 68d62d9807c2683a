//! Chooses where a machine type would be launched now.

use std::cmp::{Ordering, Reverse};

use dronekeeper_api::{Name, Place};

use super::Limits;
use super::limit::{LaunchPermit, Limit};
use crate::planner::fleet::{Fleet, FleetEntry};
use crate::planner::model::{Clock, MachineTypeId, Policy, State};

/// A place, and how a machine type stands there. `place` is `None` if the type has none to choose from.
#[derive(Debug, Clone)]
pub(super) struct Standing<'a> {
    pub(super) place: Option<&'a Place>,
    pub(super) permit: LaunchPermit,
    /// The last launch there failed, and none has done well since.
    pub(super) has_failed: bool,
    pub(super) has_given_notice: bool,
    /// The most machines that it may have room for at once.
    pub(super) room: u64,
}

impl Standing<'_> {
    pub(super) const OPEN: Self = Self {
        place: None,
        permit: LaunchPermit::Allowed,
        has_failed: false,
        has_given_notice: false,
        room: u64::MAX,
    };

    /// The best place has the least. Among those that may be asked and have not run short, that is the
    /// cheapest that is no fallback.
    fn rank(&self) -> impl PartialOrd {
        let is_blocked = matches!(self.permit, LaunchPermit::Blocked(_));
        let listed = self.place.filter(|place| place.price_key.is_some());
        let price = listed.map(|place| place.price_per_hour.unwrap_or(f64::INFINITY));
        let is_fallback = self.place.is_some_and(|place| place.is_fallback);
        (is_blocked, Reverse(self.room), self.has_given_notice, is_fallback, price)
    }
}

impl Limits {
    /// The best of a machine type's places, or of those in `zone`.
    pub(super) fn best_place<'a>(
        &self,
        id: MachineTypeId,
        zone: Option<&Name>,
        fleet: &Fleet,
        policy: &'a Policy,
        clock: &Clock,
    ) -> Standing<'a> {
        let standing_in = |place: Option<&'a Place>| {
            let key = policy.breaker_key(id, place.map(|place| &place.name));
            let permit = match place.is_some_and(Place::is_unpriced) && policy.needs_prices() {
                true => LaunchPermit::Blocked(Limit::Unpriced(policy.full_name(id).into())),
                false => self.breakers.permit(id, &key, fleet, policy, clock),
            };
            Standing {
                place,
                permit,
                has_failed: self.breakers.get(&key).is_some(),
                has_given_notice: self.shortages.has_given_notice(&key, clock),
                room: self.shortages.room(&key, clock),
            }
        };
        let places = policy[id].terms.places.iter();
        let places =
            places.filter(|place| zone.is_none_or(|zone| place.zone.as_ref() == Some(zone)));
        let best = places
            .map(|place| standing_in(Some(place)))
            .min_by(|a, b| a.rank().partial_cmp(&b.rank()).unwrap_or(Ordering::Equal));
        best.unwrap_or_else(|| match zone {
            Some(zone) => Standing {
                permit: LaunchPermit::Blocked(Limit::Zone(zone.clone())),
                ..Standing::OPEN
            },
            None => standing_in(None),
        })
    }
}

/// The zone of a machine type that keeps to one: that of its newest drone which could still get a job.
/// Without such a drone, the type is free to choose.
pub(super) fn fixed_zone<'a>(
    id: MachineTypeId,
    fleet: &Fleet,
    policy: &'a Policy,
) -> Option<&'a Name> {
    if !policy[id].terms.keeps_to_one_zone {
        return None;
    }
    let could_get_a_job = |entry: &&FleetEntry| {
        let drone = entry.drone();
        drone.state <= State::Available
            || drone.state < State::Terminating && drone.reason.may_undrain()
    };
    let drones =
        fleet.entries().filter(|entry| entry.machine_type() == Some(id)).filter(could_get_a_job);
    drones
        .filter_map(|entry| Some((entry.drone().serial, entry.zone(policy)?)))
        .max()
        .map(|(_, zone)| zone)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::planner::fleet::{Fault, FleetEvent, LaunchRecord};
    use crate::planner::model::SiteId;
    use crate::planner::test_pool::{TestPool, first_type, minutes, policy};

    /// Spot in the zones a, b and c, of which c has no known price; and a fallback in a.
    fn pool() -> TestPool {
        let place = |(name, price_per_hour): (&str, Option<f64>)| Place {
            name: name.into(),
            price_per_hour,
            price_key: Some(name.into()),
            is_fallback: name.ends_with("on-demand"),
            zone: Some(name[..1].into()),
            instance_type: None,
        };
        let places = [("c", None), ("a", Some(0.4)), ("b", Some(0.3)), ("a on-demand", Some(0.1))];
        let mut policy = policy();
        policy.machine_types[first_type()].terms.places = places.map(place).into();
        let mut pool = TestPool::new(policy, Vec::new());
        pool.read();
        pool
    }

    fn best(pool: &TestPool) -> String {
        pool.headroom().target(first_type()).place.unwrap().name.to_string()
    }

    /// Something befalls the best place, and this is the next.
    fn best_after(pool: &mut TestPool, event: impl Fn(LaunchRecord) -> FleetEvent) -> String {
        let breaker = Some(pool.policy.breaker_key(first_type(), Some(&best(pool).into())));
        let launch =
            LaunchRecord { site: SiteId::from(0), breaker, asked: pool.now, spec_hash: None };
        pool.limits.take_event(&event(launch), &pool.policy, pool.now);
        best(pool)
    }

    fn failure(fault: Fault) -> impl Fn(LaunchRecord) -> FleetEvent {
        move |launch| FleetEvent::Failed(launch, fault, "full".into())
    }

    #[test]
    fn places_are_tried_by_price_and_the_fallback_last() {
        let mut pool = pool();
        assert_eq!(best(&pool), "b");
        let next = [(); 3].map(|()| best_after(&mut pool, failure(Fault::NoCapacity)));
        assert_eq!(next, ["a", "c", "a on-demand"]);
        assert!(pool.headroom().allows_one(first_type()));
        best_after(&mut pool, failure(Fault::NoCapacity));
        assert!(!pool.headroom().allows_one(first_type()));
    }

    #[test]
    fn under_a_budget_a_place_without_a_price_is_not_asked() {
        let mut pool = pool();
        pool.policy.budget.per_hour = Some(10.0);
        let next = [(); 2].map(|()| best_after(&mut pool, failure(Fault::NoCapacity)));
        assert_eq!(next, ["a", "a on-demand"]);
    }

    #[test]
    fn a_notice_passes_a_place_over_for_a_while_and_blocks_none() {
        let mut pool = pool();
        let next = [(); 4].map(|()| best_after(&mut pool, FleetEvent::Notice));
        assert_eq!(next, ["a", "c", "a on-demand", "b"]);
        assert!(
            pool.headroom().allows_one(first_type())
                && pool.limits.breakers().iter().next().is_none()
        );
        pool.read_for(minutes(3));
        assert_eq!(best_after(&mut pool, FleetEvent::Notice), "a");
    }

    #[test]
    fn no_room_for_a_wide_job_does_not_stop_a_narrower_one() {
        let mut pool = pool();
        (0..4).for_each(|_| drop(best_after(&mut pool, failure(Fault::NoRoomFor(8)))));
        let allows = |pool: &TestPool| {
            [7, 8].map(|count| pool.headroom().allows(first_type(), count).is_ok())
        };
        assert_eq!(allows(&pool), [true, false]);
        assert_eq!(allows(pool.read_for(minutes(3))), [true, true]);
    }

    #[test]
    fn bad_machines_in_one_place_leave_only_probes_for_the_others() {
        let mut pool = pool();
        let breaker = Some(pool.policy.breaker_key(first_type(), Some(&"b".into())));
        let launch =
            LaunchRecord { site: SiteId::from(0), breaker, asked: pool.now, spec_hash: None };
        let never_joined = failure(Fault::BadMachine)(launch);
        (0..3).for_each(|_| pool.limits.take_event(&never_joined, &pool.policy, pool.now));
        assert_eq!((best(&pool).as_str(), pool.headroom().awaits_probe(first_type())), ("a", true));
    }
}
