//! The hosts as they fill up, and the placing of jobs that span several.

use dronekeeper_api::{JobShape, Need, Spread};

use super::choice::Fits;
use super::free_room::FreeRoomIndex;
use super::{Host, Readiness, Verdict};
use crate::planner::limits::{Headroom, Limit};
use crate::planner::model::{MachineTypeId, Policy};

/// The hosts, and all else that placing a job changes.
#[derive(Clone)]
pub(super) struct HostSet<'a> {
    pub(super) policy: &'a Policy,
    pub(super) hosts: Vec<Host<'a>>,
    pub(super) free_room: FreeRoomIndex,
    /// For each of the hosts that were given: whether a job counts on it.
    pub(super) claimed: Vec<bool>,
    pub(super) launch: Vec<MachineTypeId>,
    /// `None` in a round that may not launch.
    pub(super) headroom: Option<Headroom<'a>>,
}

/// Jobs that were placed together.
#[derive(Clone, Copy)]
pub(super) struct Placed {
    pub(super) jobs: u64,
    pub(super) readiness: Readiness,
    pub(super) idle_drones: u64,
}

/// Why a job was not placed, and how many idle drones are kept for it all the same.
pub(super) type NotPlaced = (Verdict, u64);

impl<'a> HostSet<'a> {
    pub(super) fn new(
        policy: &'a Policy,
        hosts: Vec<Host<'a>>,
        headroom: Option<Headroom<'a>>,
    ) -> Self {
        let (claimed, free_room) = (vec![false; hosts.len()], FreeRoomIndex::default());
        Self { policy, hosts, free_room, claimed, launch: Vec::new(), headroom }
    }

    /// Adds new hosts at the end.
    pub(super) fn open(&mut self, machine_type: MachineTypeId, count: u64) {
        if let Some(headroom) = &mut self.headroom {
            headroom.take(machine_type, count);
        }
        for _ in 0..count {
            self.hosts.push(Host::of_type(self.policy, machine_type));
            self.launch.push(machine_type);
        }
    }

    /// Places one job, which takes so much of each of these hosts.
    pub(super) fn occupy(&mut self, shares: &[(usize, Need)]) -> Placed {
        let mut placed = Placed { jobs: 1, readiness: Readiness::Ready, idle_drones: 0 };
        for &(index, need) in shares {
            let host = &mut self.hosts[index];
            debug_assert!(host.room.holds(need), "{need:?} overfills {host:?}");
            host.room.take(need);
            self.free_room.note_change(index);
            placed.readiness = placed.readiness.max(host.readiness);
            placed.idle_drones += u64::from(host.readiness == Readiness::IdleDrone);
            if let Some(claimed) = self.claimed.get_mut(index) {
                *claimed = true;
            }
        }
        placed
    }

    /// Places one job on as many hosts as it needs, or on none. It looks from the index `from` on.
    pub(super) fn spread(
        &mut self,
        shape: &JobShape,
        from: usize,
        fits: &mut Option<Fits>,
    ) -> Result<Placed, NotPlaced> {
        let mut spread = Spread::new(shape);
        let mut suitable =
            self.hosts.iter().enumerate().skip(from).filter(|(_, host)| host.suits(shape));
        while !spread.is_enough()
            && let Some((index, host)) = suitable.next()
        {
            spread.offer(index, &host.room);
        }
        if !spread.is_enough() {
            let headroom = self.headroom.as_ref().ok_or((Verdict::Launching, 0))?;
            let (fits, next) =
                (fits.get_or_insert_with(|| Fits::of(shape, self.policy)), self.hosts.len());
            match fits.choose_many(shape, &spread, next, self.policy, headroom) {
                Ok((machine_type, count)) => self.open(machine_type, count),
                // The missing hosts may come soon. So the job claims those that it has, without
                // taking any room, and they are not drained as idle just yet.
                Err(verdict @ Verdict::Limited(Limit::Failing { .. } | Limit::Probing(_))) => {
                    let kept: Vec<_> = spread
                        .finish()
                        .into_iter()
                        .map(|(host, _)| (host, Need::default()))
                        .collect();
                    return Err((verdict, self.occupy(&kept).idle_drones));
                }
                Err(verdict) => return Err((verdict, 0)),
            }
            for (index, host) in self.hosts.iter().enumerate().skip(next) {
                spread.offer(index, &host.room);
            }
        }
        Ok(self.occupy(&spread.finish()))
    }

    /// Places all the parts of the first alternative that can be placed whole.
    pub(super) fn place_one_of(
        &mut self,
        alternatives: &[Vec<JobShape>],
    ) -> Result<Placed, NotPlaced> {
        let mut closest = None;
        for parts in alternatives {
            let mut trial = self.clone();
            let nothing = Placed { jobs: 1, readiness: Readiness::Ready, idle_drones: 0 };
            let placed = parts.iter().try_fold(nothing, |so_far, part| {
                let more = trial.spread(part, 0, &mut None)?;
                let idle_drones = so_far.idle_drones + more.idle_drones;
                Ok(Placed {
                    readiness: so_far.readiness.max(more.readiness),
                    idle_drones,
                    ..so_far
                })
            });
            match placed {
                Ok(placed) => {
                    *self = trial;
                    return Ok(placed);
                }
                Err((verdict, _)) => closest = closest.into_iter().chain([verdict]).min(),
            }
        }
        Err((closest.unwrap_or(Verdict::Launching), 0))
    }
}
