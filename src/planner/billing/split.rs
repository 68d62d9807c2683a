//! The rule by which a drone's costs are shared out among its jobs. docs/money.md states it.
//!
//! While jobs run, they share the whole machine's price by their sizes. An idle stretch is shared
//! by the spell of work before it, and the boot by the first spell, in proportion to what each job
//! of the spell has cost. What lies further from any job than the idle allowance is no job's.

use std::ops::Range;
use std::time::Duration;

use dronekeeper_api::{DroneId, Name, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::planner::model::{Drone, rounded};

/// A job's stay on a drone, until it has been billed. This is stored as JSON.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) job: BilledJob,
    pub(crate) cores: f64,
    pub(crate) gpus: f64,
    pub(crate) start: Time,
    /// `None` while it runs.
    pub(crate) end: Option<Time>,
    /// The number of the signal that has made it fail.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) killed_by: Option<u8>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct BilledJob {
    pub(crate) id: Name,
    pub(crate) user: Name,
    /// Empty if the job has none.
    pub(crate) account: Name,
}

/// One job's part of what one drone has cost, within one day.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Charge {
    pub(crate) drone: DroneId,
    pub(crate) site: Name,
    pub(crate) machine_type: Option<Name>,
    /// `None` for the part that no job has caused.
    pub(crate) job: Option<BilledJob>,
    /// When the job ran, as far as this charge is about it.
    pub(crate) period: Range<Time>,
    pub(crate) amounts: Amounts,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, JsonSchema)]
pub(crate) struct Amounts {
    /// What the jobs held.
    pub(crate) used_core_hours: f64,
    /// What was paid for.
    pub(crate) core_hours: f64,
    pub(crate) gpu_hours: f64,
    pub(crate) cost: f64,
}

impl Amounts {
    pub(crate) fn rounded(self) -> Self {
        let [used_core_hours, core_hours, gpu_hours, cost] =
            [self.used_core_hours, self.core_hours, self.gpu_hours, self.cost].map(rounded);
        Self { used_core_hours, core_hours, gpu_hours, cost }
    }
}

impl std::ops::AddAssign for Amounts {
    fn add_assign(&mut self, other: Self) {
        self.used_core_hours += other.used_core_hours;
        self.core_hours += other.core_hours;
        self.gpu_hours += other.gpu_hours;
        self.cost += other.cost;
    }
}

/// The part of a run that lies in the period which is being split.
struct Piece<'a> {
    run: &'a Run,
    period: Range<Time>,
    /// The larger of its parts of the machine's cores and of its GPUs.
    size: f64,
    /// The hours of the whole machine that it pays for.
    hours: f64,
}

/// The charges for what `drone` has cost from its `unbilled_since` up to `until`.
pub(crate) fn charges(
    drone: &Drone,
    runs: &[Run],
    until: Time,
    allowance: Duration,
) -> Vec<Charge> {
    let (mut from, until, mut charges) =
        (drone.unbilled_since(), drone.paid_until(until), Vec::new());
    while from < until {
        let to = from.day().end.min(until);
        let mut pieces: Vec<Piece<'_>> =
            runs.iter().filter_map(|run| Piece::of(run, from..to, drone)).collect();
        pieces.sort_by_key(|piece| piece.period.start);
        share_out(&mut pieces, from..to, drone, allowance);

        let price = drone.mean_price(from..to);
        let rest = to.hours_since(from) - pieces.iter().map(|piece| piece.hours).sum::<f64>();
        charges.extend(pieces.into_iter().map(|Piece { run, period, hours, .. }| {
            let used = run.cores * period.end.hours_since(period.start);
            Charge::new(drone, Some(run.job.clone()), period, (hours, price), used)
        }));
        // Anything less is an error of rounding.
        if rest > 1e-9 {
            charges.push(Charge::new(drone, None, from..to, (rest, price), 0.0));
        }
        from = to;
    }
    charges
}

impl Charge {
    fn new(
        drone: &Drone,
        job: Option<BilledJob>,
        period: Range<Time>,
        (hours, price_per_hour): (f64, f64),
        used_core_hours: f64,
    ) -> Self {
        let amounts = Amounts {
            used_core_hours,
            core_hours: hours * f64::from(drone.hardware.cores),
            gpu_hours: hours * f64::from(drone.hardware.gpus),
            cost: hours * price_per_hour,
        };
        let Drone { id, site, machine_type, .. } = drone;
        let (drone, site, machine_type) = (id.clone(), site.clone(), machine_type.clone());
        Self { drone, site, machine_type, job, period, amounts }
    }
}

impl Run {
    /// Batch systems count in whole seconds. A job that ends in the second in which it started still
    /// gets an instant, and so its part of the boot and the idle time.
    pub(super) fn last_instant(&self) -> Option<Time> {
        self.end.map(|end| end.max(self.start + Duration::from_millis(1)))
    }
}

impl<'a> Piece<'a> {
    fn of(run: &'a Run, within: Range<Time>, drone: &Drone) -> Option<Self> {
        let end = run.last_instant().map_or(within.end, |end| end.min(within.end));
        let period = run.start.max(within.start)..end;
        let part = |held: f64, all: u32| if all > 0 { held / f64::from(all) } else { 0.0 };
        let size = part(run.cores, drone.hardware.cores).max(part(run.gpus, drone.hardware.gpus));
        // A drone that was adopted may be of no known size. Its jobs then count alike.
        let size = if size > 0.0 { size } else { 1.0 };
        (!period.is_empty()).then_some(Self { run, period, size, hours: 0.0 })
    }
}

/// Sets the hours of `pieces`, which are in the order of their starts.
fn share_out(
    mut pieces: &mut [Piece<'_>],
    period: Range<Time>,
    drone: &Drone,
    allowance: Duration,
) {
    let mut boot = pieces.first().map_or(0.0, |first| {
        let joined = drone.joined.unwrap_or(first.period.start);
        let was_started_for_it = first.period.start <= joined + allowance;
        if was_started_for_it { first.period.start.hours_since(period.start) } else { 0.0 }
    });
    while let Some(first) = pieces.first() {
        let Range { start, mut end } = first.period;
        let is_in_spell = |piece: &&Piece<'_>| {
            let overlaps = piece.period.start <= end;
            end = if overlaps { end.max(piece.period.end) } else { end };
            overlaps
        };
        let length = pieces.iter().take_while(is_in_spell).count();
        let (spell, later) = pieces.split_at_mut(length);
        let next_start = later.first().map_or(period.end, |next| next.period.start);
        let (busy, idle) =
            (end.hours_since(start), next_start.min(end + allowance).hours_since(end));
        share_busy_time(spell, (std::mem::take(&mut boot) + busy + idle) / busy);
        pieces = later;
    }
}

/// Gives each piece its part of every moment in which it ran, times `markup`.
fn share_busy_time(spell: &mut [Piece<'_>], markup: f64) {
    let edges = spell.iter().enumerate().flat_map(|(index, piece)| {
        [(piece.period.start, true, index), (piece.period.end, false, index)]
    });
    let mut edges: Vec<(Time, bool, usize)> = edges.collect();
    edges.sort_unstable();
    // `paid` is what a job of size 1 would have paid since the spell began. A piece pays for the
    // difference between its two edges.
    let (mut paid, mut sizes, mut last) = (0.0, 0.0, None);
    for (time, is_start, index) in edges {
        if let Some(last) = last.replace(time).filter(|last| *last < time) {
            paid += time.hours_since(last) / sizes;
        }
        let piece = &mut spell[index];
        let signed_size = if is_start { piece.size } else { -piece.size };
        sizes += signed_size;
        piece.hours -= signed_size * paid * markup;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::planner::model::State;
    use crate::planner::test_pool::{START, drone, minutes};

    /// A drone of four cores that costs 1 a minute, and has joined after two.
    fn paid_drone() -> Drone {
        let joined = Some(START + minutes(2));
        Drone { price_per_hour: 60.0, joined, ..drone(0, State::Available) }
    }

    fn run(id: &str, cores: u32, from: u64, to: u64) -> Run {
        let job = BilledJob { id: id.into(), ..BilledJob::default() };
        let (start, end) = (START + minutes(from), Some(START + minutes(to)));
        Run { job, cores: cores.into(), gpus: 0.0, start, end, killed_by: None }
    }

    fn costs(drone: &Drone, runs: &[Run], until: u64) -> String {
        let all = charges(drone, runs, START + minutes(until), minutes(5)).into_iter();
        let words = all.map(|it| {
            format!("{}:{}", it.job.map_or("-".into(), |job| job.id), rounded(it.amounts.cost))
        });
        words.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_small_job_that_keeps_a_machine_pays_for_all_of_it() {
        // 6 and 2 + 20 of the 28 busy minutes, and in that ratio the 7 of the boot and the idling.
        let runs = [run("wide", 3, 2, 10), run("small", 1, 2, 30)];
        assert_eq!(costs(&paid_drone(), &runs, 35), "wide:7.5 small:27.5");
    }

    #[test]
    fn idle_time_is_the_last_spells_up_to_the_allowance_and_then_no_jobs() {
        let runs = [run("a", 1, 3, 4), run("b", 4, 7, 8), run("c", 1, 60, 61)];
        assert_eq!(costs(&paid_drone(), &runs, 62), "a:7 b:6 c:2 -:47");
        assert_eq!(costs(&paid_drone(), &[run("late", 1, 30, 31)], 31), "late:1 -:30");
        assert_eq!(costs(&paid_drone(), &[], 9), "-:9");
    }

    #[test]
    fn a_job_of_no_length_pays_for_the_machine_that_it_had() {
        assert_eq!(costs(&paid_drone(), &[run("a", 1, 2, 2)], 6), "a:6");
    }

    #[test]
    fn gpus_count_where_they_are_the_larger_part() {
        let mut drone = paid_drone();
        std::sync::Arc::make_mut(&mut drone.hardware).gpus = 1;
        let runs = [Run { gpus: 1.0, ..run("gpu", 1, 0, 10) }, run("cpu", 1, 0, 10)];
        assert_eq!(costs(&drone, &runs, 10), "gpu:8 cpu:2");
    }

    #[test]
    fn each_day_is_billed_by_itself_and_only_until_the_machine_has_ended() {
        let drone = Drone { machine_ended: Some(START + minutes(1500)), ..paid_drone() };
        let endless = Run { end: None, ..run("a", 1, 2, 0) };
        assert_eq!(costs(&drone, &[endless], 9000), "a:1440 a:60");
    }

    #[test]
    fn the_charges_add_up_to_the_drones_cost() {
        let (mut random, drone) = (fastrand::Rng::with_seed(1), paid_drone());
        for _ in 0..300 {
            let mut any = |_| {
                let start = random.u64(..3000);
                run("a", random.u32(1..5), start, start + random.u64(..200))
            };
            let runs: Vec<Run> = (0..40).map(&mut any).collect();
            let all = charges(&drone, &runs, START + minutes(3000), minutes(5));
            let sum: f64 = all.iter().map(|it| it.amounts.cost).sum();
            assert!((sum - 3000.0).abs() < 1e-6, "{sum}");
            assert!(all.iter().all(|it| it.amounts.cost > 0.0), "{all:?}");
        }
    }
}
