//! The planner's constants, each with its reason.

use std::time::Duration;

use dronekeeper_api::back_off;

use super::Policy;

/// A listing can lag behind a launch, or drop a machine once. So a machine counts as unlisted only
/// when this many listings in a row lack it.
pub(crate) const LISTINGS_TO_BELIEVE_ABSENCE: u32 = 2;

/// EC2 may take about a minute to list a new instance steadily.
pub(crate) const LISTING_LAG: Duration = Duration::from_mins(2);

/// A machine's end is reckoned from the time left, so it differs a little in each listing. An end
/// that moves later by less than this is not worth a write to the registry.
pub(crate) const EXPIRY_JITTER: Duration = Duration::from_secs(60);
/// An end that moves earlier can cost a job, so far less of such a move is taken for jitter.
pub(crate) const EXPIRY_JITTER_EARLIER: Duration = Duration::from_secs(5);

/// Jobs must end this long before their machine does. Slurm takes up to half a minute to notice
/// that a job's time is up, gives it `KillWait`, and then runs the epilog.
pub(super) const END_MARGIN: Duration = Duration::from_mins(2);
/// A short walltime gives up no more than one part in so many to that margin.
pub(super) const END_MARGIN_ONE_IN: u32 = 10;
/// After so many failures to reserve its machine's end, a node that takes jobs is drained instead.
pub(crate) const TRIES_TO_RESERVE: u32 = 3;

/// Jobs are requeued this long before their machine is taken, so that its daemon can still report their
/// end. Otherwise they would stay completing until the node is set down.
pub(super) const REQUEUE_AHEAD: Duration = Duration::from_secs(15);
/// Slurm lets a requeued job wait for two minutes, and its replacement is kept for it a little longer.
pub(super) const WAIT_AFTER_REQUEUE: Duration = Duration::from_mins(3);
/// After a longer notice, to start another machine when the time has come is cheaper than to keep one.
pub(super) const LONGEST_NOTICE_TO_WAIT_OUT: Duration = Duration::from_mins(10);
/// Jobs are signalled no sooner than this before their machine is taken. One that dies of the signal is
/// requeued when its drone has ended, and by default Slurm forgets it after five minutes.
pub(super) const SIGNAL_AHEAD: Duration = Duration::from_mins(3);

/// A running time-out is stored in so many steps, so a crash sets it back by one step at most.
/// With more steps, every ordinary boot would cost a write.
pub(crate) const STEPS_OF_A_TIME_OUT: u32 = 4;

/// The most refused launches that are remembered. If a machine turns up for any further one, it is
/// still ended, but only after the longer wait of an unproven drone.
pub(crate) const MOST_REFUSALS_KEPT: usize = 10_000;

/// A site's first listing includes logging in, which can outlast a short interval.
pub(crate) const FIRST_LOGIN: Duration = Duration::from_secs(5);

/// Fewer drones than this can vanish by coincidence, so they start no freeze.
pub(crate) const FREEZE_AT_LEAST: usize = 3;
/// If more than one drone in so many vanish together, the batch system is the likelier cause.
pub(crate) const FREEZE_ONE_IN: usize = 4;

/// While a machine type's outdated drones are replaced, one in so many may be out of service.
pub(crate) const REPLACE_ONE_IN: usize = 10;

/// One or two failures are bad luck.
pub(crate) const FAILURES_TO_OPEN_BREAKER: u32 = 3;

/// A drone that has served this long did not boot a broken image.
pub(crate) const PROBATION: Duration = Duration::from_mins(2);

/// No retry waits longer than this, so that a mended fault is soon noticed.
pub(crate) const LONGEST_BACK_OFF: Duration = Duration::from_mins(10);
/// Throttling passes by itself while work waits, so its retries come sooner than others.
pub(crate) const LONGEST_THROTTLE: Duration = Duration::from_secs(60);
/// Each try for a job that will not start costs a boot and an idle time-out, so such tries are rare.
pub(crate) const LONGEST_JOB_BACK_OFF: Duration = Duration::from_hours(6);
/// If jobs of so many users, or of so many shapes of one user, have not started on a machine type,
/// the cause is probably not in the jobs.
pub(crate) const LESSONS_TO_DOUBT: usize = 3;

/// A scheduler can miss a job in one pass, and the read that shows its start comes later still.
pub(crate) const SCHEDULER_PASSES: u32 = 3;

/// A node must have been idle for so many intervals before its size speaks against its machine type.
pub(crate) const READS_TO_BELIEVE_SIZE: u32 = 3;
/// Finding out a machine type's real size again can cost a drone, so that is rare.
pub(crate) const NODE_SIZE_MEMORY: Duration = Duration::from_hours(24);
/// A size that just one drone has shown keeps jobs from its machine type for only so long.
pub(crate) const ONE_NODE_SIZE_MEMORY: Duration = Duration::from_hours(1);

/// A slurmctld that restarts without its state forgets the placeholders and the reservations, so
/// they are sent again after so many intervals.
pub(crate) const UPKEEP_CYCLES: u32 = 30;

/// How many other shapes are weighed when a machine type is chosen for a job. Without a bound,
/// packing would take time quadratic in the number of shapes.
pub(crate) const LOOK_AHEAD: usize = 64;

/// The most drones of a pool that has no quota. It bounds the work that a mistaken job, of billions
/// of tasks say, can cause the planner.
pub(crate) const MOST_DRONES: u64 = 1_000_000;

/// This part of a monthly budget is promised to no job. It pays for what no time limit shows: the
/// grace that a job gets when its time is up, epilogs, and calls that are slow.
pub(crate) const BUDGET_MARGIN: f64 = 0.02;
/// An alarm warns once this part of a budget is spent.
pub(crate) const BUDGET_WARNING: f64 = 0.8;
/// A job without a time limit is taken to run for so many boots of its machine, when money is set aside
/// for its account.
pub(super) const ASSUMED_BOOTS: u32 = 10;
pub(super) const LONGEST_ASSUMED_JOB: Duration = Duration::from_hours(1);
/// The monthly budget launches for such a job only if it lasts for so many boots. The jobs that run when
/// it is spent go beyond it, so a backlog must not get as many machines as it could just pay for.
pub(super) const BOOTS_TO_SPARE: u32 = 360;
pub(super) const MOST_TIME_TO_SPARE: Duration = Duration::from_hours(12);
/// For so long after a job without a time limit has waited, the budget sets no cut-off. Otherwise a
/// cluster of such jobs would have its drones reserved and released whenever its queue ran empty.
pub(crate) const UNLIMITED_JOB_MEMORY: Duration = Duration::from_hours(1);
/// As a month's end draws near, less of a long job falls into it. So a job that the budget holds back
/// is looked at again this often.
pub(crate) const BUDGET_RETRY: Duration = Duration::from_hours(1);

/// A drone's costs are charged to its jobs once it has had so many, and not only when the day ends.
/// That bounds the memory which a stream of short jobs takes.
pub(crate) const MOST_UNBILLED_RUNS: usize = 200;

/// The most jobs that the gate changes in one cycle. Each takes Slurm's controller a few milliseconds.
pub(crate) const MOST_GATE_EDITS: u64 = 500;

/// A job without a time limit is taken to run for so long, when it is weighed against waiting.
pub(crate) const UNLIMITED_JOB_LENGTH: Duration = Duration::from_hours(24);
/// Starts on the own nodes are worked out for only so many jobs, as under Slurm's `bf_max_job_test`.
pub(crate) const MOST_FORECASTS: u64 = 500;

/// When jobs leave the machines that were bought for them, some other job has usually moved in and keeps
/// one partly empty. So each purchase is reckoned to pay for this part of one further machine.
pub(crate) const STRANDED_MACHINE: f64 = 0.15;
/// Each machine costs something that its price does not show: a disk, an address, a slower network
/// between the tasks of a job. So each machine of a purchase is reckoned to add this part to its cost.
/// Where prices go by the core, the two together give a wide job about a dozen machines.
pub(crate) const COST_OF_A_MACHINE: f64 = 0.001;

/// A closed zone is opened in place of the open one once it has over so many times as many free cores.
/// Zones with about the same room would otherwise take turns with each job that starts or ends.
pub(crate) const ROOM_TO_CHANGE_ZONES: u64 = 2;

impl Policy {
    /// From a machine's boot until its node is seen taking jobs. Its record is made, its end is
    /// reserved and it is undrained, each after a read of its own.
    pub(in crate::planner) fn time_to_open(&self) -> Duration {
        self.interval * 3
    }

    /// From a drone's last job until its machine is ended, if it is drained at once: two reads. A slot
    /// takes a third if Slurm suspends it in between.
    pub(in crate::planner) fn time_to_end(&self) -> Duration {
        self.interval * (2 + u32::from(self.is_power_saving()))
    }

    /// How old a read may be and still count as fresh. A read may take a whole time-out, come from
    /// the cache, and then wait for the next.
    pub(crate) fn stale_after(&self) -> Duration {
        self.timeouts.command + self.interval * 3
    }

    /// A termination is sent only this soon after a read of the nodes has come in. While reads come
    /// on time, that is always. While one hangs, the last one is too old to end a machine on.
    pub(in crate::planner) fn max_read_age(&self) -> Duration {
        self.interval * 2
    }

    /// How long after it was sent a call could still take effect. One that has timed out may be in
    /// the other side's queue, and is given as long again.
    pub(in crate::planner) fn longest_call(&self) -> Duration {
        self.timeouts.command * 2
    }

    /// The least time that a scheduler is given to put a waiting job on a node that suits it. Slurm
    /// usually needs seconds, and at worst its `sched_interval` of a minute.
    pub(in crate::planner) fn least_patience(&self) -> Duration {
        (self.interval * 10).max(Duration::from_secs(15))
    }

    /// How long a place without capacity is passed over: three minutes at the default interval.
    pub(in crate::planner) fn no_capacity_pause(&self) -> Duration {
        (self.interval * 18).min(LONGEST_BACK_OFF)
    }

    /// The pause after so many failures in a row.
    pub(in crate::planner) fn retry_after(&self, failures: u32) -> Duration {
        back_off(self.interval, failures, LONGEST_BACK_OFF)
    }
}
