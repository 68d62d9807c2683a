//! Puts waiting jobs on hosts, in their order, and opens new hosts for those that find none.
//!
//! Packing owns no state and knows no drones. It takes the jobs, the [`Host`]s that exist or are on
//! their way, and the plan's headroom. It returns a [`Packing`]: the machine types to launch, the
//! hosts that jobs count on, and a [`Verdict`] on every job.
//!
//! Each job takes the first hosts that suit it, and new hosts go to the end. So once the new
//! hosts are on their way, packing again repeats every choice and launches nothing.

mod choice;
mod class;
mod class_states;
mod free_room;
mod host;
mod host_set;
mod packer;
mod parts;
mod purchase;
mod tally;
#[cfg(test)]
mod tests;
mod verdict;

use dronekeeper_api::{JobGroup, Time};

pub(super) use self::choice::{Capacity, fits_placeholders};
pub(super) use self::class::Terms;
pub(super) use self::host::{Host, Readiness};
use self::packer::Packer;
pub(super) use self::tally::{Verdicts, Waiting};
pub(super) use self::verdict::{Obstacle, SiteObstacle, Verdict};
use super::limits::Headroom;
use super::model::{MachineTypeId, PerMachineType, Policy};

/// Decides which jobs are packed, and on what terms. Each round of packing works on a clone.
pub(super) trait Admit: Clone {
    /// The terms for the group's next jobs, and the most jobs that they hold for. An error says why
    /// the rest of the group is no demand just now.
    fn admit(&mut self, group: &JobGroup, next: Position) -> Result<(Terms, u64), Verdict>;

    /// Whether the batch system holds that drones could run the group's jobs.
    fn is_vouched_for(&self, group: &JobGroup) -> bool;

    /// So many jobs that were admitted on these terms have been placed on `hosts`.
    fn note_placed<'a>(
        &mut self,
        group: &JobGroup,
        terms_and_jobs: (&Terms, u64),
        hosts: impl Iterator<Item = &'a Host<'a>> + Clone,
    );
}

/// Where a job stands in the queue.
#[derive(Clone, Copy)]
pub(super) struct Position {
    /// The index of its group in [`Input::jobs`].
    pub(super) group: usize,
    /// How many jobs of that group come before it.
    pub(super) job: u64,
}

/// What a launch would bring.
pub(super) struct NewHosts<'a> {
    pub(super) policy: &'a Policy,
    pub(super) by_type: PerMachineType<Host<'a>>,
}

/// What is to be packed, and onto what.
pub(super) struct Input<'a, 'n> {
    pub(super) jobs: &'a [JobGroup],
    pub(super) hosts: Vec<Host<'a>>,
    pub(super) new_hosts: &'n NewHosts<'a>,
    pub(super) now: Time,
}

/// Jobs of one group that count on the same hosts.
#[derive(Debug)]
pub(super) struct Placement<'a> {
    pub(super) group: &'a JobGroup,
    /// Indices into [`Packing::hosts`].
    pub(super) hosts: Vec<usize>,
    /// If not, the job lacks further hosts, whose machine type is about to be tried again.
    pub(super) is_whole: bool,
}

#[derive(Debug)]
pub(super) struct Packing<'a> {
    /// The hosts that were given, and then the new ones, which have been taken from the headroom.
    pub(super) hosts: Vec<Host<'a>>,
    pub(super) placements: Vec<Placement<'a>>,
    pub(super) waiting: Vec<Waiting>,
    pub(super) verdicts: Verdicts,
}

impl<'a> Packing<'a> {
    /// The machine type of each new host.
    #[cfg(test)]
    pub(super) fn launches(&self) -> impl Iterator<Item = MachineTypeId> {
        self.new_hosts().map(|(_, machine_type)| machine_type)
    }

    /// The index and the machine type of each new host.
    pub(super) fn new_hosts(&self) -> impl Iterator<Item = (usize, MachineTypeId)> {
        let new =
            self.hosts.iter().enumerate().filter(|(_, host)| host.readiness == Readiness::New);
        new.filter_map(|(index, host)| Some((index, host.machine_type?)))
    }

    /// The placements of the jobs that need several machines of a type for which `counts` holds, and
    /// count on one at least.
    pub(super) fn wide_jobs(
        &self,
        policy: &Policy,
        counts: impl Fn(MachineTypeId) -> bool,
    ) -> impl Iterator<Item = &Placement<'a>> {
        self.placements.iter().filter(|it| it.is_whole && it.hosts.len() > 1).filter(move |it| {
            let mut types = it.hosts.iter().filter_map(|&at| self.hosts[at].machine_type);
            types.rfind(|&id| counts(id)).is_some_and(|id| policy.is_wide(&it.group.shape, id))
        })
    }
}

/// Packs all jobs that `admission` lets in. The others keep the verdict that it gives them.
pub(super) fn pack<'a>(
    input: Input<'a, '_>,
    headroom: &mut Headroom<'a>,
    admission: impl Admit,
) -> Packing<'a> {
    let Input { jobs, hosts, new_hosts, now } = input;
    let run = |hosts, headroom, unplaced| {
        let mut packer = Packer::new(new_hosts, hosts, headroom, admission.clone(), unplaced);
        for (index, group) in jobs.iter().enumerate() {
            if packer.add(index, group, group.count) < group.count {
                packer.keep_planned_nodes(group, now);
            }
        }
        packer
    };
    let mut unplaced = Vec::new();
    if new_hosts.by_type.keys().any(|machine_type| headroom.allows_one(machine_type)) {
        // A first round without launches tells what work the new hosts will have to share. Without
        // that, the first job would choose a machine that is just large enough for itself.
        let trial = run(hosts.clone(), None, Vec::new());
        unplaced = trial.unplaced();
        if unplaced.is_empty() {
            return trial.finish(headroom);
        }
    }
    run(hosts, Some(headroom.clone()), unplaced).finish(headroom)
}

/// Packs only the first admitted job that finds a place.
pub(super) fn pack_first<'a>(
    input: Input<'a, '_>,
    headroom: &mut Headroom<'a>,
    admission: impl Admit,
) -> Packing<'a> {
    let Input { jobs, hosts, new_hosts, .. } = input;
    let mut packer = Packer::new(new_hosts, hosts, Some(headroom.clone()), admission, Vec::new());
    for (index, group) in jobs.iter().enumerate() {
        if packer.add(index, group, 1) > 0 {
            break;
        }
    }
    packer.finish(headroom)
}
