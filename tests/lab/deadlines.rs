//! No state keeps a machine without a job for ever.

use super::command_site::{RACK, impatient, launches, project};
use super::slurm::{JOBS, Slurm};
use super::{isolated, serve, sh, wait_for_port};
use crate::support::{Project, column, wait_for, wait_until};

const QUEUE: &str = "{type: queue, idle_timeout: 1s}";
const ONE: &str = "{type: queue, min_cores: 2, max_cores: 2}";

fn ids(project: &Project) -> Vec<String> {
    project.drones().into_iter().map(|(id, _)| id).collect()
}

/// Waits until a drone has ended, and says why it was given up.
fn fate(project: &Project, drone: &str) -> String {
    let story = wait_for("the drone has ended", || {
        Some(project.json(&["history", drone])).filter(|story| story["ended"].is_string())
    });
    assert!(!sh("ls machines").contains(drone));
    column(&story["steps"], "reason").pop().unwrap()
}

fn first_drone(project: &Project) -> String {
    wait_for("there is a drone", || ids(project).into_iter().next())
}

fn submit_when_possible(slurm: &Slurm, options: &str) {
    wait_until("the placeholder is there", || !slurm.records().is_empty());
    slurm.submit(1, options);
    slurm.wait_until_all_run();
}

/// Its machines run, and start no slurmd.
fn break_image(project: &Project) {
    project.script("bin/slurmd", "exit 1");
}

#[test]
fn a_node_that_stays_allocated_with_nothing_on_it_ends() {
    isolated(|| {
        let (slurm, project) = (Slurm::start(""), project("", QUEUE, RACK));
        let _manager = project.start();
        submit_when_possible(&slurm, "");
        let drone = first_drone(&project);
        sh("scontrol reconfigure");
        slurm.wait_for_cycles(5);
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        assert_eq!(fate(&project, &drone), "idle for idle_timeout");
        assert_eq!(slurm.drone_records().len(), 0);
    });
}

#[test]
fn a_machine_that_boots_for_ever_ends_and_opens_its_breaker() {
    isolated(|| {
        let (_slurm, project) = (Slurm::start(""), impatient(ONE, "join: 1s"));
        sh("touch hold-boot");
        let _manager = project.start();
        assert!(fate(&project, &first_drone(&project)).contains("still booting"));
        wait_until("the breaker is open", || project.stdout(&["status"]).contains("keeps failing"));
        project.stdout(&["wind-down"]);
        assert_eq!(sh("ls machines"), "");
    });
}

#[test]
fn a_machine_that_boots_for_ever_ends_though_its_node_has_registered_out_of_service() {
    isolated(|| {
        let (_slurm, project) = (Slurm::start(""), impatient(ONE, "join: 3s"));
        project.edit("[./site, list]", "./list");
        project.script("list", "./site list | sed 's/ running / booting /'");
        project.script("bin/sinfo", "/usr/bin/sinfo \"$@\" | sed 's/\\bidle\\b/blocked/g'");
        let _manager = project.start();
        assert!(fate(&project, &first_drone(&project)).contains("still booting"));
    });
}

#[test]
fn a_machine_whose_launch_then_failed_is_known_to_be_ours() {
    isolated(|| {
        let (_slurm, project) = (Slurm::start(""), impatient(ONE, "join: 2s"));
        project.edit("[./site, launch]", "./fail");
        project.script("fail", "./site launch; exit 255");
        // A listing that came before the launch's outcome would make this too easy.
        project.edit("[./site, list]", "./list");
        project.script("list", "grep -q 'not launched' log || exit 0; exec ./site list");
        break_image(&project);
        let _manager = project.start();
        let drone =
            wait_for("one is made", || launches().first()?.split(' ').next().map(str::to_owned));
        wait_until("it is found", || ids(&project).contains(&drone));
        wait_until("it has ended", || !sh("ls machines").contains(&drone));
        assert!(project.read("log").contains("found although its launch was refused"));
        assert!(project.read("log").contains("did not join within timeouts.join"));
        assert!(!project.read("log").contains("never seen as a node"));
        project.stdout(&["wind-down", "--force"]);
    });
}

/// Two marked machines that have not joined, and no registry.
fn lose_the_registry(timeouts: &str) -> Project {
    let project = impatient("{type: queue, min_cores: 4}", "join: 1h");
    break_image(&project);
    let manager = project.start();
    wait_until("both run", || project.count("integrating") == 2);
    assert!(manager.stop().success());
    project.edit("min_cores: 4", "min_cores: 0");
    project.edit("join: 1h", timeouts);
    project.edit("name: test", "name: test\nregistry: new.db");
    project
}

#[test]
fn marked_machines_that_never_become_nodes_end_after_a_lost_registry() {
    isolated(|| {
        let (slurm, project) = (Slurm::start(""), lose_the_registry("join: 2s, held: 3s"));
        let _manager = project.start();
        wait_until("they are reported", || project.has_alarm("unproven"));
        for drone in ids(&project) {
            assert!(fate(&project, &drone).contains("no node for timeouts.join and timeouts.held"));
        }
        assert_eq!(slurm.drone_records().len(), 0);
    });
}

#[test]
fn a_forced_wind_down_ends_the_machines_that_are_yet_to_be_adopted() {
    isolated(|| {
        let (_slurm, project) = (Slurm::start(""), lose_the_registry("join: 1h"));
        assert!(project.failure(&["wind-down", "--force"], 1).contains("no manager is running"));
        let _manager = project.start();
        wait_until("it runs", || project.json(&["status"])["manager"]["running"] == true);
        assert_eq!(project.stdout(&["wind-down", "--force"]).trim(), "No drone is left.");
        assert_eq!(sh("ls machines"), "");
    });
}

#[test]
fn neither_reloads_nor_crashes_restart_a_time_out() {
    isolated(|| {
        let (slurm, project) = (Slurm::start(""), impatient(ONE, "join: 8s"));
        break_image(&project);
        let mut manager = project.start();
        for crashes in [false, true] {
            wait_until("one runs", || project.count("integrating") == 1);
            let drone = first_drone(&project);
            wait_until("it has ended", || {
                // Far less than the time-out, even with the reads of a start.
                slurm.wait_for_cycles(if crashes { 12 } else { 4 });
                match crashes {
                    true => manager.kill_and_start(&project),
                    false => manager.reload(),
                }
                !sh("ls machines").contains(&drone)
            });
        }
    });
}

#[test]
fn drones_that_a_controller_has_forgotten_end_and_make_room() {
    isolated(|| {
        let slurm = Slurm::start("SlurmctldPidFile=/run/lab/slurmctld.pid");
        let project =
            impatient("{type: queue, idle_timeout: 1h, max_cores: 8}", "lost: 1s, held: 6s");
        let _manager = project.start();
        wait_until("the placeholder is there", || !slurm.records().is_empty());
        sh("sbatch -Q -o /dev/null -N 4 --wrap true");
        wait_until("all four idle", || {
            project.count("available") == 4 && sh("squeue -h").is_empty()
        });
        let before = ids(&project);

        let pid = sh("cat slurmctld.pid");
        sh(&format!("kill -9 {pid}; rm -r state/*"));
        wait_until("it is away", || project.has_alarm("stale"));
        serve("slurmctld", std::process::Command::new("slurmctld").args(["-D", "-c"]));
        wait_for_port(6817);
        wait_until("their removal is frozen", || project.has_alarm("frozen"));
        submit_when_possible(&slurm, "");
        for drone in before {
            assert!(fate(&project, &drone).contains("dead or absent"));
        }
    });
}

#[test]
fn a_node_whose_epilog_hangs_is_no_supply_and_ends() {
    isolated(|| {
        sh(
            "printf '#!/bin/sh\\n[ $SLURM_JOB_ID != 1 ] || exec /bin/sleep 999\\n' >epilog; chmod +x epilog",
        );
        let slurm = Slurm::start("Epilog=/run/lab/epilog");
        let project = impatient("{type: queue, idle_timeout: 1h}", "held: 25s");
        let _manager = project.start();
        wait_until("the placeholder is there", || !slurm.records().is_empty());
        sh("sbatch -Q -o /dev/null --wrap true");
        let drone = first_drone(&project);
        wait_until("that is reported", || project.has_alarm("completing"));
        slurm.submit(1, "");
        slurm.wait_until_all_run();
        assert_ne!(sh(&format!("squeue -h -j $(cat {JOBS}/started) -o %N")), drone);
        assert!(fate(&project, &drone).contains("completing one job"));
        assert!(!slurm.records().contains(&drone));
    });
}

#[test]
fn an_id_that_is_listed_twice_raises_the_alarm() {
    isolated(|| {
        let (slurm, project) = (Slurm::start(""), project("", QUEUE, RACK));
        project.edit("[./site, list]", "./list");
        project.script("list", "./site list; [ ! -e twice ] || ./site list");
        let _manager = project.start();
        submit_when_possible(&slurm, "");
        project.write("twice", "");
        wait_until("that is reported", || project.has_alarm("twins"));
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until("no drone is left", || project.drones().is_empty());
    });
}

#[test]
fn a_drone_with_two_nodes_ends_once_neither_has_a_job() {
    isolated(|| {
        let slurm = Slurm::start("");
        let project = impatient("{type: queue, idle_timeout: 1h}", "held: 2s");
        let _manager = project.start();
        submit_when_possible(&slurm, "");
        let drone = first_drone(&project);
        let mut second = std::process::Command::new(crate::support::repository("tests/lab/become"));
        second.args(["127.0.7.1", "slurmd", "-D", "-Z", "-N", "second", "--conf"]);
        serve("second", second.arg(format!("CPUs=1 Feature={drone}")));
        wait_until("that is reported", || project.has_alarm("ambiguous"));
        slurm.wait_for_cycles(15);
        assert_eq!(project.count("available"), 1);

        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        assert!(fate(&project, &drone).contains("its node was in doubt"));
        assert_eq!(sh("sinfo -h -o %T"), "drained");
    });
}

#[test]
fn a_forced_wind_down_leaves_no_placeholder_and_unpause_brings_it_back() {
    isolated(|| {
        let slurm =
            Slurm::start("NodeName=own1 NodeAddr=127.0.0.1 Port=7831 CPUs=4 RealMemory=4000");
        serve("own1", std::process::Command::new("slurmd").args(["-D", "-N", "own1"]));
        wait_until("the cluster's own node is up", || sh("sinfo -h -o %T") == "idle");
        let project = impatient("{type: queue, max_cores: 2}", "join: 1m");
        let manager = project.start();
        wait_until("the placeholder is there", || slurm.records().len() == 2);
        slurm.submit_idle(1, "-c 2 -C drone --no-requeue");
        slurm.submit_idle(1, "-c 2 -C drone -J next");
        wait_until("one job runs", || slurm.lines("started") == 1);
        project.stdout(&["wind-down", "--force"]);
        assert_eq!((sh("ls machines"), slurm.records().concat()), (String::new(), "own1".into()));
        wait_until("Slurm holds the other job", || {
            sh("squeue -h -n next -o %r") == "BadConstraints"
        });
        sh("scontrol reconfigure");
        slurm.wait_for_cycles(5);
        assert_eq!(sh("squeue -h -t all -n next -o %T"), "PENDING");

        project.stdout(&["unpause"]);
        slurm.release_jobs();
        wait_until("the job has run", || sh("squeue -h -t all -n next -o %T") == "COMPLETED");
        assert_eq!(slurm.records().len(), 3);
        project.stdout(&["wind-down", "--force"]);
        assert!(manager.stop().success());
        assert_eq!(slurm.records(), ["own1"]);
        assert_eq!(sh("scontrol show reservation"), "No reservations in the system");
    });
}

/// `before` runs while its site still lists it.
fn outlives_a_change_of_account(before: fn(&Project, &Slurm)) {
    let slurm = Slurm::start("");
    let project = impatient("{type: queue, min_cores: 2}", "lost: 1s");
    project.script("end", "[ ! -e broken ] && exec ./site terminate; echo >>tries; exit 1");
    project.edit("[./site, terminate]", "./end");
    let mut manager = project.start();
    wait_until("it is available", || project.count("available") == 1);
    before(&project, &slurm);
    assert!(manager.stop().success());
    let ours = project.read("dronekeeper.yaml");
    project.edit("[./site, list]", "/bin/true");
    project.edit("./end", "/bin/true");
    manager = project.start();
    project.stdout(&["wind-down", "--no-wait"]);
    wait_until("it is being ended", || project.count("terminating") == 1);
    slurm.wait_for_cycles(5);
    manager.kill_and_start(&project);
    slurm.wait_for_cycles(15);
    assert!(project.count("terminating") == 1 && project.has_alarm("unlisted"));

    project.write("dronekeeper.yaml", ours.replace("./end", "[./site, terminate]"));
    manager.reload();
    wait_until("no drone is left", || project.drones().is_empty());
    assert_eq!(sh("ls machines"), "");
}

#[test]
fn a_living_node_is_not_forgotten_while_its_site_leads_to_another_account() {
    isolated(|| outlives_a_change_of_account(|_, _| ()));
}

#[test]
fn nor_is_one_whose_terminations_had_been_failing() {
    isolated(|| {
        outlives_a_change_of_account(|project, slurm| {
            project.write("broken", "");
            project.stdout(&["wind-down", "--no-wait"]);
            // By then the pause between two tries is 10 s, and the stop falls into it.
            wait_until("it has gone on trying", || project.read("tries").len() >= 6);
            slurm.wait_for_cycles(3);
        })
    });
}

#[test]
fn the_record_of_a_machine_that_ends_while_the_registry_is_lost_is_deleted() {
    isolated(|| {
        let slurm = Slurm::start("SlurmdTimeout=5");
        let project = impatient(ONE, "join: 1m");
        let manager = project.start();
        wait_until("its record is marked", || {
            sh("scontrol show node").contains("Comment=dronekeeper:test")
        });
        let drone = ids(&project).remove(0);
        assert!(manager.stop().success());
        sh(&format!(
            "cd {}; rm drones.db*; DRONE_MANAGER=test DRONE_CLUSTER=lab DRONE_ID={drone} ./site terminate",
            project.path("").display()
        ));
        sh(
            "scontrol create NodeName=theirs NodeAddr=127.0.0.1 State=FUTURE; scontrol update NodeName=theirs State=DOWN Reason=gone",
        );

        project.edit(ONE, QUEUE);
        let _manager = project.start();
        wait_until("only the other is left", || slurm.drone_records() == ["theirs"]);
    });
}
