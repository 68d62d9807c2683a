//! How many more drones of each machine type may be launched in this plan.

use std::cmp::{Ordering, Reverse};

use dronekeeper_api::{Hardware, Name, Place};

use super::funding::Funding;
use super::limit::{LaunchPermit, Limit};
use super::places::Standing;
use crate::planner::fleet::FleetEntry;
use crate::planner::model::tunables::MOST_DRONES;
use crate::planner::model::{
    Drone, LaunchTarget, MachineTypeId, PerMachineType, PerSite, Policy, Quota, SiteId,
};

/// Sums of prices are not exact, and ten at 0.1 must fit a budget of 1.
const ROUNDING: f64 = 1e-9;

/// What is left of a quota.
#[derive(Debug, Clone, Copy)]
struct Left {
    cores: u64,
    drones: u64,
    gpus: u64,
}

impl Left {
    fn of(quota: Quota) -> Self {
        let all = |limit: Option<u64>| limit.unwrap_or(u64::MAX);
        Self { cores: all(quota.cores), drones: all(quota.drones), gpus: all(quota.gpus) }
    }

    /// How many more such machines there is room for.
    fn fits(self, hardware: &Hardware) -> u64 {
        let times = |left: u64, each: u32| left.checked_div(each.into()).unwrap_or(u64::MAX);
        self.drones.min(times(self.cores, hardware.cores)).min(times(self.gpus, hardware.gpus))
    }

    fn give_back(&mut self, hardware: &Hardware) {
        self.cores = self.cores.saturating_add(hardware.cores.into());
        self.gpus = self.gpus.saturating_add(hardware.gpus.into());
        self.drones = self.drones.saturating_add(1);
    }

    /// Returns whether there was that much.
    fn take(&mut self, hardware: &Hardware, count: u64) -> bool {
        let (cores, gpus) = (u64::from(hardware.cores) * count, u64::from(hardware.gpus) * count);
        let had_room = cores <= self.cores && gpus <= self.gpus && count <= self.drones;
        self.cores = self.cores.saturating_sub(cores);
        self.gpus = self.gpus.saturating_sub(gpus);
        self.drones = self.drones.saturating_sub(count);
        had_room
    }
}

/// What is left of every quota and budget, and which machine types are blocked.
///
/// A stage that proposes a drone takes it from here first, so all stages of a plan together stay
/// within the limits.
#[derive(Debug, Clone)]
pub(crate) struct Headroom<'a> {
    policy: &'a Policy,
    pool: Left,
    per_hour: f64,
    /// `None` without a monthly budget.
    funding: Option<Funding>,
    sites: PerSite<SiteRoom>,
    machine_types: PerMachineType<TypeRoom<'a>>,
    is_overdrawn: bool,
}

#[derive(Debug, Clone)]
struct SiteRoom {
    quota: Left,
    /// How many more drones may wait to start.
    queue: u64,
}

#[derive(Debug, Clone)]
struct TypeRoom<'a> {
    quota: Left,
    /// Where the machine type would be launched now.
    standing: Standing<'a>,
    /// Only its drones in this zone may get jobs.
    zone: Option<&'a Name>,
    /// Its nodes may take a job before their ends can be reserved.
    joins_open: bool,
}

impl<'a> Headroom<'a> {
    /// The headroom of a pool without drones or faults.
    pub(crate) fn unused(policy: &'a Policy) -> Self {
        let pool = Quota { cores: policy.pool.max_cores, drones: Some(MOST_DRONES), gpus: None };
        let sites = policy.sites.iter().map(|site| SiteRoom {
            quota: Left::of(site.quota),
            queue: site.max_waiting.unwrap_or(u64::MAX),
        });
        let machine_types = policy.machine_types.iter().map(|machine_type| TypeRoom {
            quota: Left::of(machine_type.quota),
            standing: Standing::OPEN,
            zone: None,
            joins_open: false,
        });
        Self {
            policy,
            pool: Left::of(pool),
            per_hour: policy.budget.per_hour.unwrap_or(f64::INFINITY),
            funding: None,
            sites: sites.collect(),
            machine_types: machine_types.collect(),
            is_overdrawn: false,
        }
    }

    /// Counts a drone that exists, whether or not there is room for it.
    pub(super) fn count_drone(&mut self, entry: &FleetEntry) {
        let (drone, queue) = (entry.drone(), &mut self.sites[entry.site()].queue);
        *queue = queue.saturating_sub(entry.is_waiting_to_start().into());
        self.count(entry.site(), entry.machine_type(), &drone.hardware, 1);
        self.per_hour -= drone.price_per_hour;
    }

    /// Counts so many drones that have started, and that cost `price` together.
    pub(super) fn count_serving(&mut self, id: MachineTypeId, count: u64, price: f64) {
        self.count(self.policy[id].site, Some(id), &self.policy[id].hardware, count);
        self.per_hour -= price;
    }

    /// An orphan has no site, but still takes cores and money. It does not make the headroom
    /// overdrawn, as no drain could get rid of it.
    pub(super) fn count_orphan(&mut self, drone: &Drone) {
        self.pool.take(&drone.hardware, 1);
        self.per_hour -= drone.price_per_hour;
    }

    pub(super) fn policy(&self) -> &'a Policy {
        self.policy
    }

    pub(super) fn set_standing(
        &mut self,
        id: MachineTypeId,
        standing: Standing<'a>,
        zone: Option<&'a Name>,
    ) {
        let room = &mut self.machine_types[id];
        let earlier = std::mem::replace(&mut room.standing, standing);
        room.zone = zone;
        // A machine type that has had its probe in this plan gets no second in another place.
        if matches!(earlier.permit, LaunchPermit::Blocked(Limit::Probing(_))) {
            room.standing.permit = earlier.permit;
        }
    }

    /// The machine type is launched where `other` would launch it.
    pub(crate) fn take_place_from(&mut self, id: MachineTypeId, other: &Self) {
        let TypeRoom { standing, zone, .. } = &other.machine_types[id];
        self.set_standing(id, standing.clone(), *zone);
    }

    pub(super) fn note_joins_open(&mut self, machine_type: MachineTypeId) {
        self.machine_types[machine_type].joins_open = true;
    }

    pub(super) fn set_funding(&mut self, funding: Funding) {
        self.funding = Some(funding);
    }

    pub(crate) fn funding(&self) -> Option<&Funding> {
        self.funding.as_ref()
    }

    pub(crate) fn funding_mut(&mut self) -> Option<&mut Funding> {
        self.funding.as_mut()
    }

    /// Whether `count` more of a machine type may be launched, for one job or as one probe. The
    /// error is the first of its [`Self::limits`].
    pub(crate) fn allows(&self, machine_type: MachineTypeId, count: u64) -> Result<(), Limit> {
        self.limits(machine_type, count).next().map_or(Ok(()), Err)
    }

    /// All that stands in the way of `count` more of a machine type.
    pub(crate) fn limits(
        &self,
        machine_type: MachineTypeId,
        count: u64,
    ) -> impl Iterator<Item = Limit> + use<> {
        let (hardware, site) =
            (&self.policy[machine_type].hardware, self.policy[machine_type].site);
        let TypeRoom { quota, standing: Standing { permit, room, .. }, joins_open, .. } =
            &self.machine_types[machine_type];
        let price = self.price(machine_type) * count as f64;
        let site_name = || self.policy[site].name.clone();
        let (before_quotas, after_quotas) = match permit {
            LaunchPermit::Blocked(limit @ (Limit::Paused(_) | Limit::SlotTimeLimitMissing)) => {
                (Some(limit.clone()), None)
            }
            LaunchPermit::Blocked(limit) => (None, Some(limit.clone())),
            LaunchPermit::Allowed | LaunchPermit::ProbeOnly => (None, None),
        };
        let limits = [
            before_quotas,
            (self.pool.fits(hardware) < count).then_some(Limit::MaxCores),
            (self.sites[site].quota.fits(hardware) < count).then(|| Limit::SiteQuota(site_name())),
            (quota.fits(hardware) < count)
                .then(|| Limit::TypeQuota(self.policy.full_name(machine_type).into())),
            (price > 0.0 && price > self.per_hour + ROUNDING).then_some(Limit::HourlyBudget),
            after_quotas,
            (*room < count).then(|| Limit::NoRoom {
                machine_type: self.policy.full_name(machine_type).into(),
                count: room + 1,
            }),
            (self.funding.as_ref().filter(|_| price > 0.0))
                .and_then(|it| it.limit(&self.policy[machine_type], price, *joins_open)),
            (self.sites[site].queue < count).then(|| Limit::SiteQueue(site_name())),
        ];
        limits.into_iter().flatten()
    }

    pub(crate) fn allows_one(&self, machine_type: MachineTypeId) -> bool {
        self.allows(machine_type, 1).is_ok()
    }

    /// The drones that have been counted are more than some quota, or `max_cores`, allows.
    pub(crate) fn is_overdrawn(&self) -> bool {
        self.is_overdrawn
    }

    /// The machine type keeps failing, and it is time to try it again.
    pub(crate) fn awaits_probe(&self, machine_type: MachineTypeId) -> bool {
        self.machine_types[machine_type].standing.permit == LaunchPermit::ProbeOnly
    }

    /// Whether one drone of a machine type could be launched once `old` is gone.
    pub(crate) fn could_replace(&self, old: &FleetEntry, machine_type: MachineTypeId) -> bool {
        self.without(old).allows_one(machine_type)
    }

    /// The headroom once `old` is gone.
    pub(crate) fn without(&self, old: &FleetEntry) -> Self {
        let (mut after, hardware) = (self.clone(), &old.drone().hardware);
        after.pool.give_back(hardware);
        after.sites[old.site()].quota.give_back(hardware);
        for (machine_type, room) in after.machine_types.iter_mut_enumerated() {
            if counts_for(machine_type, old.site(), old.machine_type(), self.policy) {
                room.quota.give_back(hardware);
            }
        }
        after.per_hour += old.drone().price_per_hour;
        after
    }

    pub(crate) fn target(&self, machine_type: MachineTypeId) -> LaunchTarget<'a> {
        let Standing { place, has_failed, .. } = self.machine_types[machine_type].standing;
        LaunchTarget { machine_type, place, has_failed }
    }

    /// The place where the machine type would be launched now is no fallback, and has neither refused nor
    /// given notice lately.
    pub(crate) fn has_a_sound_place(&self, machine_type: MachineTypeId) -> bool {
        let Standing { place, has_failed, has_given_notice, .. } =
            self.machine_types[machine_type].standing;
        !has_failed && !has_given_notice && !place.is_some_and(|it| it.is_fallback)
    }

    /// `MachineType::cost_in` the place where the machine type would be launched now.
    pub(crate) fn cost(&self, machine_type: MachineTypeId) -> f64 {
        self.policy[machine_type].cost_in(self.target(machine_type).place)
    }

    /// Machine types are chosen by this before their cost, the highest first. It is their sites'
    /// priority, except that a type whose every place has just given notice comes after all others.
    pub(crate) fn preference(&self, machine_type: MachineTypeId) -> (bool, i32) {
        let has_given_notice = self.machine_types[machine_type].standing.has_given_notice;
        (!has_given_notice, self.policy.site_of(machine_type).priority)
    }

    /// The preferred and then the cheapest of `types`. One that may be launched comes before all that may not.
    pub(crate) fn best_of(
        &self,
        types: impl Iterator<Item = MachineTypeId>,
    ) -> Option<MachineTypeId> {
        let rank = |&id: &_| (!self.allows_one(id), Reverse(self.preference(id)), self.cost(id));
        types.min_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(Ordering::Equal))
    }

    /// Each zone of these machine types once, first those in which they would be launched now.
    pub(crate) fn zones_of(&self, types: &[MachineTypeId]) -> Vec<&'a Name> {
        let best = types.iter().filter_map(|&id| self.target(id).zone());
        let mut zones = Vec::new();
        for zone in best.chain(types.iter().flat_map(|&id| self.policy[id].zones())) {
            zones.extend((!zones.contains(&zone)).then_some(zone));
        }
        zones
    }

    /// The zone that the machine type keeps to in this plan, if any.
    pub(crate) fn zone(&self, machine_type: MachineTypeId) -> Option<&'a Name> {
        self.machine_types[machine_type].zone
    }

    /// The drone's machine type keeps to a zone, and the drone is not known to be there.
    pub(crate) fn is_out_of_zone(&self, entry: &FleetEntry) -> bool {
        let zone = entry.machine_type().and_then(|id| self.zone(id));
        zone.is_some() && entry.zone(self.policy) != zone
    }

    /// Counts a drone that exists if the quotas have room for it, and says whether they had. The
    /// budgets are not asked.
    pub(crate) fn admits(&mut self, entry: &FleetEntry) -> bool {
        let hardware = &entry.drone().hardware;
        let of_type = entry.machine_type().map(|it| self.machine_types[it].quota);
        let mut quotas = [self.pool, self.sites[entry.site()].quota].into_iter().chain(of_type);
        let has_room = quotas.all(|left| left.fits(hardware) > 0);
        if has_room {
            self.count(entry.site(), entry.machine_type(), hardware, 1);
        }
        has_room
    }

    /// Takes room for new drones. Ask [`Self::allows`] first.
    pub(crate) fn take(&mut self, machine_type: MachineTypeId, count: u64) {
        let (hardware, site) =
            (&self.policy[machine_type].hardware, self.policy[machine_type].site);
        self.sites[site].queue = self.sites[site].queue.saturating_sub(count);
        self.count(site, Some(machine_type), hardware, count);
        let price = self.price(machine_type) * count as f64;
        self.per_hour -= price;
        self.funding.iter_mut().for_each(|funding| funding.add_launch(price));
        if self.awaits_probe(machine_type) {
            let probing = Limit::Probing(self.policy.full_name(machine_type).into());
            self.machine_types[machine_type].standing.permit = LaunchPermit::Blocked(probing);
        }
    }

    /// Takes room for so many new drones of each machine type, or for none at all.
    pub(crate) fn take_all(
        &mut self,
        counts: impl Iterator<Item = (MachineTypeId, u64)>,
    ) -> Result<(), Limit> {
        let mut after = self.clone();
        for (machine_type, count) in counts {
            after.allows(machine_type, count)?;
            after.take(machine_type, count);
        }
        *self = after;
        Ok(())
    }

    /// The price in the place where the machine type would be launched now is not known.
    pub(crate) fn is_unpriced(&self, machine_type: MachineTypeId) -> bool {
        self.target(machine_type).place.is_some_and(Place::is_unpriced)
    }

    /// In the place where the machine type would be launched now.
    pub(crate) fn price(&self, machine_type: MachineTypeId) -> f64 {
        self.policy[machine_type].price_in(self.target(machine_type).place)
    }

    fn count(&mut self, site: SiteId, own: Option<MachineTypeId>, hardware: &Hardware, count: u64) {
        self.is_overdrawn |= !self.pool.take(hardware, count);
        self.is_overdrawn |= !self.sites[site].quota.take(hardware, count);
        for (machine_type, room) in self.machine_types.iter_mut_enumerated() {
            if counts_for(machine_type, site, own, self.policy) {
                self.is_overdrawn |= !room.quota.take(hardware, count);
            }
        }
    }
}

/// Whether a drone at `site`, of the type `own`, counts against the quota of `machine_type`. A drone
/// of no known type could be any of its site's, and so counts against them all.
fn counts_for(
    machine_type: MachineTypeId,
    site: SiteId,
    own: Option<MachineTypeId>,
    policy: &Policy,
) -> bool {
    own.map_or(policy[machine_type].site == site, |own| own == machine_type)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::planner::model::{Order, State};
    use crate::planner::test_pool::{
        TestPool, available, drone, first_type, machine_type, minutes, policy,
    };

    /// How many more drones of the first type may be launched, and what stops the next.
    fn room(headroom: &Headroom<'_>) -> (u64, Limit) {
        let refusals = (0..100).map(|count| (count, headroom.allows(first_type(), count + 1)));
        refusals.filter_map(|(count, answer)| Some((count, answer.err()?))).next().unwrap()
    }

    fn room_under(drones: Vec<Drone>, limit: impl Fn(&mut Policy)) -> (u64, Limit) {
        let mut policy = policy();
        limit(&mut policy);
        room(&TestPool::new(policy, drones).read().headroom())
    }

    #[test]
    fn drones_in_every_state_count_against_every_limit() {
        let drones = || vec![drone(0, State::Requested), drone(1, State::Terminating)];
        let (a, m) = (SiteId::from(0), first_type());
        assert_eq!(room_under(drones(), |it| it.pool.max_cores = Some(15)), (1, Limit::MaxCores));
        assert_eq!(
            room_under(drones(), |it| it.budget.per_hour = Some(4.0)),
            (2, Limit::HourlyBudget)
        );
        assert_eq!(
            room_under(drones(), |it| it.sites[a].quota.cores = Some(20)),
            (3, Limit::SiteQuota("a".into()))
        );
        assert_eq!(
            room_under(drones(), |it| it.machine_types[m].quota.drones = Some(6)),
            (4, Limit::TypeQuota("a/m".into()))
        );
        // Only the requested one waits to start.
        assert_eq!(
            room_under(drones(), |it| it.sites[a].max_waiting = Some(6)),
            (5, Limit::SiteQueue("a".into()))
        );
    }

    #[test]
    fn orphans_and_drones_of_no_known_type_count_too() {
        let orphan = Drone { site: "gone".into(), ..drone(0, State::Available) };
        assert_eq!(
            room_under(vec![orphan], |it| it.pool.max_cores = Some(8)),
            (1, Limit::MaxCores)
        );
        let typeless = Drone { machine_type: None, ..drone(0, State::Booting) };
        let quota = |it: &mut Policy| it.machine_types[first_type()].quota.drones = Some(2);
        assert_eq!(room_under(vec![typeless], quota), (1, Limit::TypeQuota("a/m".into())));
    }

    #[test]
    fn a_budget_is_not_missed_by_rounding() {
        let mut policy = policy();
        policy.machine_types[first_type()].price_per_hour = 0.1;
        policy.budget.per_hour = Some(0.3);
        let mut headroom = Headroom::unused(&policy);
        headroom.take(first_type(), 1);
        assert_eq!(room(&headroom), (2, Limit::HourlyBudget));
    }

    #[test]
    fn nothing_is_launched_unread_over_budget_unstored_or_paused() {
        let mut pool = TestPool::new(policy(), available(1));
        assert_eq!(room(&pool.headroom()), (0, Limit::SiteUnreadable("a".into())));
        pool.policy.budget.per_month = Some(0.5);
        // Of the 29.4 minutes that may be used, two drones need 5.7 for one boot and five intervals.
        assert!(pool.read_for(minutes(23)).headroom().allows_one(first_type()));
        assert_eq!(room(&pool.read_for(minutes(1)).headroom()), (0, Limit::MonthlyBudget));
        pool.reads.set_registry_full(true);
        assert_eq!(room(&pool.headroom()), (0, Limit::RegistryFull));
        assert_eq!(
            room(&pool.order(&Order::Pause(None)).headroom()),
            (0, Limit::Paused("a".into()))
        );
    }

    #[test]
    fn room_for_several_types_is_taken_whole_or_not_at_all() {
        let mut policy = policy();
        let large = policy.machine_types.push_and_get_key(machine_type("l", 8, 8, 1.0));
        policy.pool.max_cores = Some(16);
        let mut headroom = Headroom::unused(&policy);
        assert_eq!(
            headroom.take_all([(first_type(), 1), (large, 2)].into_iter()),
            Err(Limit::MaxCores)
        );
        assert_eq!(room(&headroom).0, 4);
        assert_eq!(headroom.take_all([(first_type(), 1), (large, 1)].into_iter()), Ok(()));
        assert_eq!(room(&headroom).0, 1);
    }

    #[test]
    fn a_probe_may_be_a_whole_job_and_is_the_last_launch_of_its_type() {
        let policy = policy();
        let mut headroom = Headroom::unused(&policy);
        headroom.set_standing(
            first_type(),
            Standing { permit: LaunchPermit::ProbeOnly, ..Standing::OPEN },
            None,
        );
        assert_eq!(headroom.take_all([(first_type(), 3)].into_iter()), Ok(()));
        assert_eq!(room(&headroom), (0, Limit::Probing("a/m".into())));
    }

    #[test]
    fn a_full_pool_can_replace_a_drone_and_an_overdrawn_one_says_so() {
        let mut pool = TestPool::new(policy(), available(2));
        pool.read().policy.pool.max_cores = Some(8);
        let full = pool.headroom();
        assert!(!full.allows_one(first_type()) && !full.is_overdrawn());
        assert!(full.could_replace(pool.entry(), first_type()));
        pool.policy.pool.max_cores = Some(7);
        assert!(pool.headroom().is_overdrawn());
    }
}
