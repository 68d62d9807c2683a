//! The hosts as they fill up, and the placing of jobs that span several.

use std::collections::{BTreeSet, HashMap};

use dronekeeper_api::{Forecast, JobShape, Name, Need, Spread, Time};
use foldhash::fast::RandomState;

use super::choice::{Fits, hosts_needed};
use super::free_room::FreeRoomIndex;
use super::{Host, NewHosts, Readiness, Terms, Verdict};
use crate::planner::limits::Headroom;
use crate::planner::model::MachineTypeId;

/// The hosts, and all else that placing a job changes.
pub(super) struct HostSet<'a, 'n> {
    pub(super) new_hosts: &'n NewHosts<'a>,
    pub(super) hosts: Vec<Host<'a>>,
    pub(super) free_room: FreeRoomIndex,
    /// `None` in a round that may not launch.
    pub(super) headroom: Option<Headroom<'a>>,
    /// Made when first needed, as most queues have no job that nodes are kept for.
    by_name: Option<HashMap<&'a Name, usize, RandomState>>,
}

/// What a job takes of each of its hosts, by index.
pub(super) type Shares = Vec<(usize, Need)>;

/// Why a job was not placed, and the hosts that are kept for it all the same.
pub(super) type NotPlaced = (Verdict, Vec<usize>);

impl<'a, 'n> HostSet<'a, 'n> {
    pub(super) fn new(
        new_hosts: &'n NewHosts<'a>,
        hosts: Vec<Host<'a>>,
        headroom: Option<Headroom<'a>>,
    ) -> Self {
        Self { new_hosts, hosts, free_room: FreeRoomIndex::default(), headroom, by_name: None }
    }

    /// Adds new hosts at the end.
    pub(super) fn open(&mut self, machine_type: MachineTypeId, count: u64) {
        if let Some(headroom) = &mut self.headroom {
            headroom.take(machine_type, count);
        }
        let host = &self.new_hosts.by_type[machine_type];
        self.hosts.extend(std::iter::repeat_n(host.clone(), count as usize));
    }

    /// Takes the shares from their hosts, and returns those.
    pub(super) fn occupy(&mut self, shares: Shares) -> Vec<usize> {
        let take = |(index, need): (usize, Need)| {
            let host = &mut self.hosts[index];
            debug_assert!(host.room.holds(need), "{need:?} overfills {host:?}");
            host.room.take(if host.takes_one_job { host.room.free } else { need });
            self.free_room.note_change(index);
            let funding = self.headroom.as_mut().and_then(Headroom::funding_mut);
            if let Some((funding, id)) = funding.zip(host.machine_type) {
                funding.keep_for_job(&self.new_hosts.policy[id]);
            }
            index
        };
        shares.into_iter().map(take).collect()
    }

    /// For a job that has found no place: the scheduler goes on keeping these nodes for it, so the
    /// jobs behind it can use them only until it is due.
    pub(super) fn keep_planned_nodes(&mut self, forecast: &Forecast, now: Time) {
        let Some(start) = forecast.start.filter(|_| !forecast.nodes.is_empty()) else { return };
        let names = self.hosts.iter().zip(0..).filter_map(|(host, at)| Some((host.name?, at)));
        let by_name = self.by_name.get_or_insert_with(|| names.collect());
        for &index in forecast.nodes.iter().filter_map(|name| by_name.get(name)) {
            let host = &mut self.hosts[index];
            if !host.ignores_plans {
                host.longest_job = host.longest_job.into_iter().chain([start.since(now)]).min();
            }
        }
    }

    /// Finds as many hosts as one job needs, or none, and opens those that are missing. It looks
    /// from the index `from` on, and passes over the hosts in `taken`.
    pub(super) fn spread(
        &mut self,
        (shape, terms): (&JobShape, &Terms),
        from: usize,
        taken: &[(usize, Need)],
        fits: &mut Option<Fits>,
    ) -> Result<Shares, NotPlaced> {
        let mut gathered = Vec::new();
        for partition in shape.partitions_to_lie_in() {
            let spread = self.gather((shape, terms), partition, from, taken);
            let is_enough = spread.is_enough();
            gathered.push((partition, spread));
            if is_enough {
                break;
            }
        }
        let spread = match gathered.pop_if(|(_, spread)| spread.is_enough()) {
            Some((_, spread)) => spread,
            None if self.headroom.is_none() => return Err((Verdict::Launching, Vec::new())),
            None => {
                let fits = fits.get_or_insert_with(|| Fits::of(shape, terms, self.new_hosts));
                self.complete(shape, gathered, fits)?
            }
        };
        let mut shares = spread.finish();
        if taken.is_empty() {
            self.add_spare_hosts((shape, terms), &mut shares);
        }
        Ok(shares)
    }

    /// Takes hosts in their order until they are enough, or there are no more.
    fn gather<'s>(
        &self,
        (shape, terms): (&'s JobShape, &Terms),
        partition: Option<&Name>,
        from: usize,
        taken: &[(usize, Need)],
    ) -> Spread<'s> {
        let mut spread = Spread::new(shape);
        let is_free = |index| taken.iter().all(|(other, _)| *other != index);
        let mut suitable = self.hosts.iter().enumerate().skip(from).filter(|&(index, host)| {
            partition.is_none_or(|it| host.serves(it)) && terms.allow(shape, host) && is_free(index)
        });
        while !spread.is_enough()
            && let Some((index, host)) = suitable.next()
        {
            spread.offer(index, &host.room);
        }
        spread
    }

    /// Opens the hosts that a job lacks, in the one of its partitions where that is best.
    fn complete<'s>(
        &mut self,
        shape: &JobShape,
        mut gathered: Vec<(Option<&Name>, Spread<'s>)>,
        fits: &Fits,
    ) -> Result<Spread<'s>, NotPlaced> {
        let headroom = self.headroom.as_ref().ok_or((Verdict::Launching, Vec::new()))?;
        let best_for = |machine_type: MachineTypeId| {
            let host = &self.new_hosts.by_type[machine_type];
            let spreads = gathered.iter().enumerate();
            let served =
                spreads.filter(|(_, (partition, _))| partition.is_none_or(|it| host.serves(it)));
            served.filter_map(|(at, (_, spread))| Some((hosts_needed(spread, host)?, at))).min()
        };
        let lacking = |machine_type| best_for(machine_type).map(|(count, _)| count);
        match fits.choose_many(shape, lacking, self.new_hosts, headroom) {
            Ok((machine_type, count)) => {
                let at = best_for(machine_type).map_or(0, |(_, at)| at);
                let ((_, mut spread), next) = (gathered.swap_remove(at), self.hosts.len());
                self.open(machine_type, count);
                for (index, host) in self.hosts.iter().enumerate().skip(next) {
                    spread.offer(index, &host.room);
                }
                Ok(spread)
            }
            // The missing hosts may come soon. So the job claims those that it has, without taking any
            // room, and they are not drained as idle just yet.
            Err(verdict) if verdict.awaits_a_retry() => {
                let shares = gathered.into_iter().flat_map(|(_, spread)| spread.finish());
                let kept: BTreeSet<usize> = shares.map(|(host, _)| host).collect();
                Err((verdict, kept.into_iter().collect()))
            }
            Err(verdict) => Err((verdict, Vec::new())),
        }
    }

    /// If the terms ask for it, adds unused drones of the last host's type to a probe's hosts, as far
    /// as the headroom allows. It doubles them, but stops at one more than the job may span. If the
    /// scheduler's estimate is higher still, the probe gets that many.
    fn add_spare_hosts(&mut self, (shape, terms): (&JobShape, &Terms), shares: &mut Shares) {
        let Some(&(last, _)) = shares.last() else { return };
        let host = &self.hosts[last];
        let has_spares =
            |it: &MachineTypeId| terms.with_spare_nodes.contains(it) && terms.is_probe_on(host);
        let Some(machine_type) = host.machine_type.filter(has_spares) else { return };
        // Slurm starts some jobs only if it can choose among more nodes than they may span.
        let doubled = (shares.len() * 2).min((shape.most_nodes() as usize).saturating_add(1));
        let wanted = doubled.max(shape.estimated_nodes as usize);
        let mut index = last + 1;
        while shares.len() < wanted {
            if index == self.hosts.len() {
                let is_open = terms.allow(shape, &self.new_hosts.by_type[machine_type]);
                if !is_open || self.headroom.as_ref().is_none_or(|it| !it.allows_one(machine_type))
                {
                    return;
                }
                self.open(machine_type, 1);
            }
            let host = &self.hosts[index];
            let is_unused = host.room.free == host.room.total;
            if host.machine_type == Some(machine_type) && is_unused && terms.allow(shape, host) {
                shares.push((index, host.room.free));
            }
            index += 1;
        }
    }

    /// Finds hosts for all the parts of the first alternative that can be placed whole. No two parts
    /// share a host.
    pub(super) fn spread_one_of(
        &mut self,
        alternatives: &[Vec<JobShape>],
        terms: &Terms,
    ) -> Result<Shares, NotPlaced> {
        let mut closest = None;
        for parts in alternatives {
            let before = (self.hosts.len(), self.headroom.clone());
            let shares = parts.iter().try_fold(Shares::new(), |mut shares, part| {
                let holds = |host: &Host<'_>| terms.allow(part, host);
                let from = self.free_room.search(&self.hosts, 0, part.least_need(), holds);
                shares.extend(self.spread((part, terms), from, &shares, &mut None)?);
                Ok(shares)
            });
            let Err((verdict, _)) = shares else { return shares };
            closest = closest.into_iter().chain([verdict]).min();
            self.free_room.note_change(before.0);
            self.hosts.truncate(before.0);
            self.headroom = before.1;
        }
        Err((closest.unwrap_or(Verdict::Launching), Vec::new()))
    }

    /// The readiness of the least ready of these hosts.
    pub(super) fn readiness(&self, hosts: &[usize]) -> Readiness {
        hosts.iter().map(|&host| self.hosts[host].readiness).max().unwrap_or(Readiness::OwnNode)
    }
}
