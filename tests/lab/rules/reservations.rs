//! Reservations, forecasts, heterogeneous jobs, and the partitions of placeholders.

use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{Blocked, JobGroup, Names, Reservation, Snapshot, Time};

use super::{Reader, assert_soon, job, sbatch};
use crate::lab::accounting::add_users;
use crate::lab::slurm::Slurm;
use crate::lab::slurmrestd::tokens;
use crate::lab::{isolated, on_newer_slurm, sh};
use crate::support::{wait_for, wait_until};

const RESERVATIONS: [&str; 10] = [
    "all StartTime=now+24hours Nodes=ALL Users=root Flags=MAINT",
    "part StartTime=now+48hours Nodes=ALL PartitionName=own Users=root Flags=PART_NODES",
    "club StartTime=now+5hours Nodes=own1 Groups=club Flags=MAGNETIC",
    "notann StartTime=now+7hours Nodes=own1 Users=-ann Flags=MAGNETIC",
    "floats StartTime=now+90hours Nodes=own2 Users=ann Flags=TIME_FLOAT",
    "flex StartTime=now+11hours Nodes=own2 Users=ann Flags=FLEX",
    "cores StartTime=now+13hours Nodes=own1 CoreCnt=1 Users=ann",
    "licence StartTime=now Licenses=solver:1 Users=ann Flags=ANY_NODES",
    "dronekeeper:test:end:own1 StartTime=now+15hours Nodes=own1 Users=root",
    "dronekeeper:other:end:own1 StartTime=now+17hours Nodes=own1 Users=root",
];

fn describe(reservation: &Reservation) -> String {
    let Reservation { name, start, end, nodes, new_nodes, open_to } = reservation;
    let hours = |time: &Time| (time.since(Time::now()).as_secs() + 1800) / 3600;
    let own: Vec<_> = nodes.iter().filter(|node| node.starts_with("own")).collect();
    let users: Vec<_> = open_to.iter().map(|owner| &owner.user).collect();
    format!("{name} {}-{} {own:?} {new_nodes:?} {users:?}", hours(start), hours(end))
        .replace('"', "")
}

fn all_is_read_alike() {
    add_users(&["ann", "bob"], &[("club", "ann")]);
    let conf = "Licenses=solver:2
        NodeSet=drones Feature=drone
        PartitionName=own Nodes=own[1-2]
        PartitionName=cloud Nodes=drones\n";
    let _slurm =
        Slurm::with_own_nodes(&["CPUs=2 RealMemory=4000"; 2], &format!("{conf}{}", tokens()));
    sh("sbatch -Q -D / -o /dev/null --wait --array 4 --wrap true");
    sbatch("root", "-N 2 --exclusive -t 60", "sleep 999");
    wait_until("the nodes are full", || sh("squeue -h -o %T") == "RUNNING");
    let by_commands = Reader::by_commands();
    assert_eq!(by_commands.read().rules.scheduler_pass, Some(Duration::from_secs(2)));
    for keys in RESERVATIONS {
        sh(&format!("scontrol create reservation Duration=60 ReservationName={keys}"));
    }
    sh("scontrol create NodeName=test-placeholder-a-b-0a-[1-3] NodeAddr=127.0.0.[1-3] Features=drone State=FUTURE
        scontrol create NodeName=test-placeholder-c-0c-1 NodeAddr=127.0.0.1 State=FUTURE
        scontrol create NodeName=other-placeholder-d-0d-1 NodeAddr=127.0.0.1 State=FUTURE");
    let first = sbatch("bob", "-p own -N 2 -t 10", "true");
    let parts = sbatch("ann", "-t 5 -c 1 : -t 5 -c 1 : -t 5 -c 2", "true");
    let held = sbatch("ann", "-t 5 : -t 5", "true");
    sh(&format!("scontrol hold {held}+1"));
    let [flexible, anywhere, tied] = ["flex", "licence", "cores"]
        .map(|name| sbatch("ann", &format!("-t 5 --reservation {name}"), "true"));

    let snapshot = wait_for("backfill has a plan", || {
        Some(by_commands.read()).filter(|it| job(it, &first).forecast.nodes.len() == 2)
    });
    let (owner, forecast) = (&job(&snapshot, &first).owner, &job(&snapshot, &first).forecast);
    assert_eq!((owner.user.as_str(), forecast.nodes.join(",")), ("bob", "own1,own2".to_owned()));
    assert_soon("the start is Slurm's", || {
        let shown = sh(&format!("SLURM_TIME_FORMAT=%s squeue -h -j {first} -o %S"));
        let start = job(&by_commands.read(), &first).forecast.start.unwrap_or_default();
        ((start.as_millis() / 1000).to_string(), shown)
    });
    assert!(!forecast.reason.is_empty());
    let whole = job(&snapshot, &parts);
    let cores: Vec<u64> = whole.shape.components.iter().map(|part| part.total().cores).collect();
    assert_eq!((whole.count, cores, &whole.blocked), (1, vec![1, 2], &None));
    let blocked = [&held, &flexible, &anywhere, &tied]
        .map(|id| job(&snapshot, id).blocked.as_deref().cloned());
    assert_eq!(blocked, [Some(Blocked::Held), None, None, Some(Blocked::Reservation)]);
    assert_eq!(snapshot.jobs.iter().map(|group| group.count).sum::<u64>(), 6);

    let reservations =
        |it: &Snapshot| it.rules.reservations.iter().map(describe).collect::<Vec<_>>();
    let expected = [
        "all 24-25 [own1, own2] Some([]) []",
        "club 5-6 [own1] None [ann]",
        "dronekeeper:other:end:own1 17-18 [own1] None []",
        "flex 11-12 [own2] None []",
        "floats 90-91 [own2] None []",
        "notann 7-8 [own1] None [bob]",
        "part 48-49 [own1, own2] Some([own]) []",
    ];
    assert_eq!(reservations(&snapshot), expected);
    let offered = |it: &Snapshot| format!("{:?}", it.rules.offered_partitions).replace('"', "");
    assert_eq!(offered(&snapshot), "{a-b-0a: [cloud, main], c-0c: [main]}");

    sh("scontrol update PartitionName=main Nodes=own[1-2]");
    assert_eq!(offered(&Reader::by_commands().read()), "{a-b-0a: [cloud], c-0c: []}");
    for (version, by_rest) in Reader::by_rest() {
        let view = |mut it: Snapshot| {
            // This version has no field for the scheduled nodes.
            for group in it.jobs.iter_mut().filter(|_| version == 38) {
                Arc::make_mut(&mut group.forecast).nodes = Names::default();
            }
            it.runs.sort_by_key(|run| (run.job.clone(), run.node.clone()));
            assert_eq!(it.runs.len(), 3, "one job has ended, and one runs on two nodes");
            (reservations(&it), offered(&it), JobGroup::in_order(it.jobs), it.runs)
        };
        assert_soon(&format!("v0.0.{version} shows the same"), || {
            (view(by_rest.read()), view(by_commands.read()))
        });
    }
}

#[test]
fn reservations_forecasts_and_placeholders_are_read_alike_both_ways() {
    isolated(all_is_read_alike);
}

#[test]
fn so_they_are_on_newer_slurm() {
    on_newer_slurm(all_is_read_alike);
}

/// Slurm gives such a job priority 0, as it does to one that is held.
#[test]
fn a_job_whose_nodes_have_gone_is_demand_and_a_held_one_is_not() {
    isolated(|| {
        let _slurm = Slurm::with_own_nodes(&["CPUs=2 RealMemory=4000"; 2], "");
        sh(
            "scontrol create NodeName=d[1-2] NodeAddr=127.0.9.[1-2] RealMemory=1000 Features=drone State=FUTURE",
        );
        let [lost, held] =
            ["-N 2 -C drone", "-N 2 -C drone --hold"].map(|it| sbatch("root", it, "true"));
        sh("scontrol delete NodeName=d2");
        wait_until("Slurm has given up", || {
            sh(&format!("squeue -h -j {lost} -o '%r %Q'")) == "BadConstraints 0"
        });
        let snapshot = Reader::by_commands().read();
        let submitted =
            sh(&format!("SLURM_TIME_FORMAT=%s squeue -h -j {lost} -o %V")).parse().unwrap();
        assert!(
            job(&snapshot, &lost).eligible_since
                <= Time::from_secs(submitted) + Duration::from_secs(1)
        );
        assert_eq!(
            [&lost, &held].map(|id| job(&snapshot, id).blocked.as_deref().cloned()),
            [None, Some(Blocked::Held)]
        );
    });
}
