//! Runs the whole manager on a case about which the planner is wrong, with real daemons for drones.
//! A job that Slurm can start must start. Any other must be backed off, unless Slurm itself
//! rejects or holds it. Either way no machine stays.

use super::cases::{Case, Machine};
use super::{Controller, NODES, large_nodes};
use crate::lab::command_site::{launches, project};
use crate::lab::{isolated, on_newer_slurm, sh};
use crate::support::{wait_for, wait_until};

const CORES: &str = "CR_Core_Memory";
const A_TASK_TO_A_CORE: &str = "CR_Core_Memory,CR_ONE_TASK_PER_CORE";

/// `can_start` is Slurm's verdict. Returns how the case has ended.
pub(super) fn resolve(
    controller: &Controller,
    case: &Case,
    allocation: &str,
    can_start: bool,
) -> String {
    // Without large nodes, `sbatch` may reject a job that cannot start. With them, a job that seems
    // to fit no drone is left to those nodes.
    let own_nodes = if case.has_large_nodes && !can_start { large_nodes() } else { String::new() };
    controller.restart(&format!("SelectTypeParameters={allocation}\n{own_nodes}"), "");
    sh("rm -f launched; scontrol update NodeName=ALL State=DRAIN Reason=later 2>/dev/null || true");

    let machine_type = format!("m: {{{}, quota: {{drones: {NODES}}}}}", case.machine.config_keys());
    let project = project("", "{type: queue, idle_timeout: 2s}", &machine_type);
    let manager = project.start();
    wait_until("the placeholders are there", || {
        sh("scontrol --future -o show node").matches("-placeholder-").count() >= NODES as usize
    });
    let submit = format!("sbatch -Q -D / -o /dev/null {} --wrap 'sleep 9999'", case.options);
    if !sh(&format!("{submit} 2>&1 || true")).is_empty() && sh("squeue -h").is_empty() {
        assert!(!can_start, "an empty pool rejects a job that it could serve");
        return "rejected by an empty pool".to_owned();
    }

    let has_started = || sh("squeue -h -t PENDING").is_empty();
    // Slurm holds a job whose tasks it fails to lay out on the nodes that it has chosen.
    let is_held = || sh("squeue -h -o %Q") == "0";
    let ending = wait_for("it starts or is given up", || match () {
        () if has_started() => Some("started"),
        () if project.has_alarm("backed_off") => Some("backed off"),
        () => is_held().then_some("held by Slurm"),
    });
    // The verdict comes from nodes without daemons. A real one may start a job that those did not.
    let can_start = can_start || ending == "started";
    if can_start {
        assert!(!sh("squeue -h").is_empty(), "the job has failed");
        wait_until("it starts", has_started);
        sh("scancel --me");
    }
    wait_until("no machine is left", || project.drones().is_empty());
    assert!(manager.stop().success());
    assert_eq!((sh("ls machines"), has_started()), (String::new(), can_start));
    let ending = if can_start { "started" } else { ending };
    format!("{ending}, after {} drones", launches().len())
}

fn resolve_on(machine: Machine, allocation: &str, options: &str, can_start: bool) -> String {
    let case = Case { machine, options: options.into(), has_large_nodes: false };
    resolve(&Controller::start(), &case, allocation, can_start)
}

/// Slurm shows this job just like one that may span nodes.
#[test]
fn a_job_that_seems_to_fit_and_never_starts_is_backed_off() {
    on_newer_slurm(|| {
        let ending = resolve_on(Machine::with_gpus(2), CORES, "-n1 --gpus=3", false);
        assert_eq!(ending, "backed off, after 2 drones");
    });
}

/// Slurm gives this job three nodes, although it shows only two tasks.
#[test]
fn the_tasks_that_a_layout_implies_do_not_limit_a_jobs_nodes() {
    on_newer_slurm(|| {
        let options = "--gpus=3 --cpus-per-gpu=1 -B1:2";
        let ending = resolve_on(Machine::with_gpus(1), CORES, options, true);
        assert_eq!(ending, "started, after 3 drones");
    });
}

/// This job seems to need ten nodes, which the quota forbids. Slurm starts it on six.
#[test]
fn a_job_that_seems_too_large_starts() {
    isolated(|| {
        let options = "-n10 -c3 --mem=1200";
        let ending = resolve_on(Machine::with_threads(), A_TASK_TO_A_CORE, options, true);
        assert!(ending.starts_with("started"), "{ending}");
    });
}

/// Slurm 24.11 starts few jobs that count nodes in a constraint and have more tasks, but it starts this one.
#[test]
fn a_job_that_is_not_expected_to_start_is_tried() {
    on_newer_slurm(|| {
        let options = "-n9 --gres=gpu:2 --mincpus=8 --ntasks-per-core=2 --constraint='fa*2'";
        let ending = resolve_on(Machine::with_a_feature_and_gpus(), "CR_Socket", options, true);
        assert_eq!(ending, "started, after 2 drones");
    });
}

/// One node has the CPUs and the memory for this job, and yet Slurm wants two.
#[test]
fn a_job_that_needs_more_nodes_than_it_seems_to_starts_at_the_second_try() {
    on_newer_slurm(|| {
        let options = "-n5 -c8 --ntasks-per-core=2 --gres=nic";
        let ending = resolve_on(Machine::short_of_memory(), CORES, options, true);
        assert_eq!(ending, "started, after 3 drones");
    });
}

/// This job runs on four nodes, but Slurm 24.11 finds those only among five.
#[test]
fn a_job_that_needs_a_choice_of_nodes_starts_at_the_second_try() {
    on_newer_slurm(|| {
        let options = "-N3-4 -n12 --gpus=4 -c4 --ntasks-per-core=2";
        let ending = resolve_on(Machine::with_four_sockets_and_a_gpu(), CORES, options, true);
        assert_eq!(ending, "started, after 9 drones");
    });
}

/// Slurm fails to lay this job's tasks onto the placeholders, and holds it.
#[test]
fn a_job_that_slurm_gives_up_keeps_no_drone() {
    on_newer_slurm(|| {
        let options = "-N2-5 -n16 --gpus=4";
        let ending = resolve_on(Machine::with_threads_and_gpus(), A_TASK_TO_A_CORE, options, false);
        assert!(ending.starts_with("held by Slurm"), "{ending}");
    });
}
