//! Slurm's own power saving, with slurmctld as another user than the manager.

use super::command_site::{config, launches, project};
use super::slurm::Slurm;
use super::slurmrestd::{REST, slurmrestd, tokens};
use super::{isolated, on_newer_slurm, sh};
use crate::support::{Project, column, wait_until};

const SMALL: &str = "small: {nodes: 'small[1-2]', cores: 2, memory: 2000MiB, boot_time: 2s}";
const PROGRAMS: &str = "\
ResumeProgram=/run/lab/programs/dronekeeper-resume
SuspendProgram=/run/lab/programs/dronekeeper-suspend
ResumeFailProgram=/run/lab/programs/dronekeeper-resume-fail
";
const NO_PROGRAMS: &str = "ResumeProgram=/bin/true\nSuspendProgram=/bin/true\n";
const SHOW_SLEEPERS: &str = "PrivateData=cloud\n";

/// Two small cloud nodes and two big ones, in a partition each. Later keys outrank earlier ones.
fn cluster(project: &Project, more_conf: &[&str]) -> Slurm {
    install_programs(project);
    Slurm::start(&format!(
        "SlurmUser=slurm
SlurmctldPidFile=/run/lab/state/pid
SuspendTime=3
SuspendTimeout=3
ResumeTimeout=170
NodeName=small[1-2] State=CLOUD CPUs=2 RealMemory=2000
NodeName=big[1-2] State=CLOUD CPUs=4 RealMemory=4000
PartitionName=small Nodes=small[1-2]
PartitionName=big Nodes=big[1-2]
{}",
        more_conf.concat()
    ))
}

/// As an administrator would: links to the program, and the configuration beside slurm.conf.
fn install_programs(project: &Project) {
    sh(&format!(
        "mkdir programs; touch programs/dronekeeper; mount --bind {} programs/dronekeeper
         for name in resume suspend resume-fail; do ln -s dronekeeper programs/dronekeeper-$name; done
         chmod 755 {}; ln -s {} .",
        env!("CARGO_BIN_EXE_dronekeeper"),
        project.path("").display(),
        project.path("dronekeeper.yaml").display(),
    ));
}

fn command_project(machine_types: &str) -> Project {
    project("", "{type: power_save}", machine_types)
}

fn start(project: &Project) -> crate::support::Manager {
    let manager = project.start();
    wait_until("it listens", || project.path("drones.db.hooks/wake").exists());
    manager
}

fn states() -> String {
    sh("sinfo -h -N -p small,big -O NodeList:=,StateComplete: | xargs")
}

fn wait_until_all_sleep(project: &Project) {
    wait_until("no drone is left", || project.drones().is_empty());
    let is_asleep = |state: &str| state.contains("=idle+cloud+powered_down");
    wait_until("all nodes sleep", || {
        states().split(' ').all(is_asleep) && !project.has_alarm("benched")
    });
}

fn requeues() -> String {
    sh("squeue -h -O State:,RestartCnt:")
}

#[cfg(feature = "ec2")]
mod on_ec2 {
    use std::collections::BTreeSet;

    use super::super::moto::{self, Moto, element};
    use super::super::notices::QUICK_REQUEUE;
    use super::super::{ec2, proxy};
    use super::*;

    /// Behind the proxy, as nodes that are seen before their job is known share a launch that
    /// accepts fewer, and moto by itself then starts only one.
    fn project(moto: &Moto) -> Project {
        let project =
            ec2::project(moto, "{type: power_save}", "nodes: 'small[1-2]', boot_time: 10s");
        let big = "      big: {instance_type: m5.xlarge, partitions: big, cores: 4, memory: 4000MiB, boot_time: 10s}\n";
        let config = project.read("dronekeeper.yaml").replace(moto::ENDPOINT, proxy::ENDPOINT);
        project.write("dronekeeper.yaml", config + big);
        project
    }

    fn two_rounds(names_instances: bool) {
        let (moto, proxy) = (Moto::start(), proxy::Proxy::start());
        proxy.state().market.on_demand = [("c5.large", 0.097), ("m5.xlarge", 0.23)].into();
        let project = project(&moto);
        let slurm = cluster(&project, &[PROGRAMS, SHOW_SLEEPERS]);
        moto.boot_instances();
        assert!(project.stdout(&["check", "--connect"]).contains("no mismatch found"));
        let _manager = start(&project);

        let mut instances = BTreeSet::new();
        for round in 1..=2 {
            slurm.submit(1, "-p small -N 2");
            slurm.submit(1, "-p big -w big2");
            slurm.wait_until_all_run();
            for (node, kind) in
                [("small1", "c5.large"), ("small2", "c5.large"), ("big2", "m5.xlarge")]
            {
                wait_until("it is tagged", || {
                    moto::instances("tag:dronekeeper:node", node).len() == round
                });
                let mut named = moto::instances("tag:dronekeeper:node", node);
                named.retain(|id| moto::running().contains(id));
                let description = moto::describe(&named[0]);
                assert_eq!((named.len(), element(&description, "instanceType")), (1, kind));
                let record = || sh(&format!("scontrol -o show node {node}")) + " ";
                assert!(
                    record().contains(&format!(
                        "NodeAddr={} ",
                        element(&description, "privateIpAddress")
                    ))
                );
                let instance = format!("InstanceId={} InstanceType={kind} ", named[0]);
                wait_until("Slurm knows the instance", || {
                    record().contains(&instance) == names_instances
                });
                instances.extend(named);
            }
            slurm.release_jobs();
            slurm.assert_no_job_was_killed();
            wait_until_all_sleep(&project);
            assert_eq!((moto::running().len(), instances.len()), (0, 3 * round));
            sh("rm jobs/release");
        }
        assert_eq!((ec2::ever_launched().len(), slurm.records().len()), (6, 4));
        assert!(!project.read("log").contains("WARN"));
    }

    #[test]
    fn jobs_in_two_partitions_wake_their_types_and_a_second_round_gets_new_instances() {
        isolated(|| two_rounds(false));
    }

    #[test]
    fn the_same_on_a_newer_slurm_names_the_instances() {
        on_newer_slurm(|| two_rounds(true));
    }

    #[test]
    fn a_wide_job_joins_its_node_that_is_up_and_leaves_it_if_that_zone_is_full() {
        isolated(|| {
            let cloud = ec2::Cloud::start();
            let [first, second] = &cloud.subnets;
            let small = "c5.large: {nodes: 'wide[1-6]', cores: 2, memory: 2000MiB, boot_time: 10s, price_per_hour: 1}";
            let project = cloud.project("{type: power_save}", small);
            project.edit(&format!("{first}, {second}"), second);
            let nodes = "NodeName=wide[1-6] State=CLOUD CPUs=2 RealMemory=2000\nPartitionName=wide Nodes=wide[1-6]\n";
            let slurm = cluster(
                &project,
                &[PROGRAMS, SHOW_SLEEPERS, QUICK_REQUEUE, "\nSuspendTime=600\n", nodes],
            );
            cloud.moto.boot_instances();
            let manager = start(&project);
            let run = |job: u32, nodes: u32| {
                slurm.submit(1, &format!("-p wide -N {nodes}"));
                slurm.wait_until_all_run();
                let subnets = ec2::subnets_of(job, &project);
                slurm.release_jobs();
                wait_until("it has ended", || sh("squeue -h").is_empty());
                sh("rm jobs/release");
                subnets
            };
            assert_eq!(run(1, 1), [second.as_str()]);

            project.edit(second, &format!("{first}, {second}"));
            manager.reload();
            wait_until("it has reloaded", || project.read("log").contains("reloaded"));
            assert_eq!(run(2, 2), [second.as_str(); 2]);

            cloud.proxy.state().room = [(second.clone(), 0)].into();
            assert_eq!(run(3, 3), [first.as_str(); 3]);
            assert_eq!(ec2::ever_launched().len(), 5);
        });
    }

    #[test]
    fn a_job_gets_all_its_nodes_or_none_and_another_takes_what_there_is() {
        isolated(|| {
            let (moto, proxy) = (Moto::start(), proxy::Proxy::start());
            let project = project(&moto);
            let slurm = cluster(&project, &[PROGRAMS, SHOW_SLEEPERS]);
            proxy.state().capacity = Some(1);
            // Only Slurm's call makes it read, so it cannot see the nodes wake before it knows the job.
            project.write(
                "dronekeeper.yaml",
                project.read("dronekeeper.yaml").replace("300ms", "10m"),
            );
            let _manager = start(&project);
            wait_until("it has listed", || proxy.count("DescribeInstances") > 0);
            slurm.submit_idle(1, "-p small -N 2");
            wait_until("the job is requeued", || requeues() == "PENDING1");
            assert_eq!((proxy.count("RunInstances"), ec2::ever_launched().len()), (1, 0));

            slurm.submit_idle(1, "-p big");
            wait_until("it has its instance", || ec2::ever_launched().len() == 1);
        });
    }
}

/// No poll comes in ten minutes, so all of it is within one cycle, and on the hook's word.
#[test]
fn without_capacity_the_job_is_requeued_at_once() {
    isolated(|| {
        let project = command_project(SMALL);
        project.write(
            "dronekeeper.yaml",
            config("", "{type: power_save}", SMALL).replace("300ms", "10m"),
        );
        project.script("site", "[ $1 = list ] || { echo 'the \"rack\" is full' >&2; exit 75; }");
        let slurm = cluster(&project, &[PROGRAMS, SHOW_SLEEPERS]);
        let _manager = start(&project);
        slurm.wait_for_reads(1);
        slurm.submit_idle(1, "-p small -w small1");
        wait_until("the job is requeued", || requeues() == "PENDING1");
        wait_until("the node is powered down", || {
            states().contains("small1=down+cloud+powered_down")
        });
        let reason = sh("sinfo -h -n small1 -p small -O Reason:");
        assert!(reason.starts_with("dronekeeper test: spare/small: no capacity"), "{reason}");
        assert!(reason.ends_with("the 'rack' is full") && project.has_alarm("benched"), "{reason}");
    });
}

fn jobs_that_cannot_be_requeued_wait_for_capacity(batch: &str) {
    let project =
        project(batch, "{type: power_save}", &SMALL.replace("'small[1-2]'", "'small[1-2],big1'"));
    let site = project.read("site");
    project.script("site", "[ $1 = list ] || exit 75");
    let tokens = tokens();
    sh("chown slurm jwt.key");
    let slurm = cluster(&project, &[PROGRAMS, SHOW_SLEEPERS, tokens]);
    slurmrestd();
    let _manager = start(&project);
    slurm.submit(1, "-p small -w small1 --no-requeue");
    sh("salloc -p small -w small2 touch allocated >/dev/null 2>&1 &");
    slurm.submit_idle(1, "-p big -w big1 -J requeued");
    wait_until("the third is requeued", || sh("squeue -h -n requeued -O RestartCnt:") == "1");
    wait_until("the others are said to wait", || project.has_alarm("unserved"));
    slurm.wait_for_cycles(10);
    assert_eq!(sh("squeue -h -p small -o %T | xargs"), "CONFIGURING CONFIGURING");

    project.script("site", &site);
    slurm.wait_until_all_run();
    wait_until("the allocation is used", || sh("ls").contains("allocated"));
    assert!(!project.read("log").contains("trying Slurm's commands"));
}

#[test]
fn without_capacity_a_job_that_cannot_be_requeued_waits() {
    isolated(|| jobs_that_cannot_be_requeued_wait_for_capacity(""));
}

#[test]
fn such_a_job_is_known_through_slurmrestd_too() {
    isolated(|| jobs_that_cannot_be_requeued_wait_for_capacity(REST));
}

#[test]
fn such_a_job_is_known_through_a_newer_slurmrestd_too() {
    on_newer_slurm(|| jobs_that_cannot_be_requeued_wait_for_capacity(REST));
}

#[test]
fn with_every_hook_call_dropped_the_end_is_the_same() {
    isolated(|| {
        let project = command_project(SMALL);
        let site = project.read("site");
        project.script("site", "[ $1 = list ] || exit 75");
        let slurm = cluster(&project, &[NO_PROGRAMS, SHOW_SLEEPERS]);
        let _manager = start(&project);
        slurm.submit(1, "-p small -w small2");
        wait_until("the job is requeued", || requeues() == "PENDING1");
        project.script("site", &site);
        wait_until_all_sleep(&project);

        // Slurm makes a requeued job wait for two minutes.
        sh("scontrol update JobId=1 StartTime=now");
        slurm.wait_until_all_run();
        assert_eq!(column(&project.json(&["status"])["drones"], "node"), ["small2"]);
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until_all_sleep(&project);
        assert_eq!((launches().len(), sh("ls machines")), (1, String::new()));
    });
}

/// Slurm 22.05 hides sleeping nodes unless it is told otherwise.
#[test]
fn a_machine_that_never_boots_is_ended_and_its_hidden_node_comes_back() {
    isolated(|| {
        let project = command_project(SMALL);
        let slurm = cluster(&project, &[PROGRAMS, "ResumeTimeout=25"]);
        let _manager = start(&project);
        sh("touch hold-boot");
        slurm.submit(1, "-p small -w small1");
        wait_until("it has been given up", || {
            project.read("log").contains("ended: it did not join within Slurm's")
        });
        assert_eq!(
            (requeues(), sh("ls machines; rm hold-boot")),
            ("PENDING1".to_owned(), String::new())
        );

        sh("scontrol update JobId=1 StartTime=now");
        slurm.wait_until_all_run();
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until("no drone is left", || project.drones().is_empty());
        assert_eq!((launches().len(), sh("ls machines")), (2, String::new()));
    });
}

#[test]
fn orders_by_hand_count_only_from_slurms_user_and_kill_no_job() {
    isolated(|| {
        let project = command_project(SMALL);
        let slurm = cluster(&project, &[PROGRAMS, SHOW_SLEEPERS, "SuspendTime=600"]);
        let _manager = start(&project);
        let call = |user: &str, order: &str| {
            sh(&format!(
                "setpriv --reuid {user} --regid 65534 --clear-groups env -i SLURM_CONF=$SLURM_CONF programs/dronekeeper-{order}"
            ))
        };
        assert!(call("nobody", "resume small2 2>&1 || true").contains("Permission denied"));
        // As a stranger could leave it while the folder was open to all.
        let planted =
            r#"{"call":"resume","given":"2100-01-01T00:00:00Z","nodes":"small2","jobs":{}}"#;
        let spool = project.path("drones.db.hooks");
        sh(&format!(
            "cd {}; echo '{planted}' >0.new; chown nobody 0.new; mv 0.new 0.call",
            spool.display()
        ));
        call("slurm", "resume small1");
        wait_until("it serves", || project.count("available") == 1);
        assert!(project.read("log").contains("user 65534 is neither root, SlurmUser nor"));

        slurm.submit(1, "-p small -w small1");
        slurm.wait_until_all_run();
        call("slurm", "suspend small1");
        wait_until("it drains", || states().contains("small1=") && states().contains("+drain"));
        slurm.wait_for_cycles(10);
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until_all_sleep(&project);
        assert_eq!(launches().len(), 1);
    });
}

#[test]
fn a_node_with_no_type_or_two_gets_no_machine_and_is_named() {
    isolated(|| {
        let project = command_project(
            "one: {nodes: small1, cores: 2, memory: 2000MiB}, two: {partitions: small, cores: 2, memory: 2000MiB}",
        );
        let slurm = cluster(&project, &[PROGRAMS, SHOW_SLEEPERS]);
        let _manager = start(&project);
        slurm.submit_idle(1, "-w small[1-2],big1");
        let alarms = || column(&project.json(&["status"])["alarms"], "message");
        wait_until("both are named", || alarms().len() == 2 && launches().len() == 1);
        assert!(alarms()[0].starts_with("small1: claimed by both spare/one and spare/two"));
        assert!(alarms()[1].starts_with("big1: claimed by no machine type"));
        assert_eq!(column(&project.json(&["status"])["drones"], "node"), ["small2"]);
    });
}

#[test]
fn a_job_that_gets_one_of_its_two_machines_gives_it_back() {
    isolated(|| {
        let project = command_project(SMALL);
        // A read can be ahead of the call that names the job.
        let call_ends =
            "while grep -qs 'dronekeeper-resum[e]' /proc/[0-9]*/cmdline; do sleep 0.1; done";
        let refuse = format!(
            "[ \"$1 $DRONE_NODE_NAME\" != 'launch small2' ] || {{ {call_ends}; exit 75; }}"
        );
        project.script("site", &format!("{refuse}\n{}", project.read("site")));
        project.write("dronekeeper.yaml", project.read("dronekeeper.yaml").replace("300ms", "2s"));
        let slurm = cluster(
            &project,
            &[
                PROGRAMS,
                SHOW_SLEEPERS,
                "SlurmctldParameters=idle_on_node_suspend\nSuspendTimeout=20",
            ],
        );
        let _manager = start(&project);
        sh("touch hold-boot");
        slurm.submit_idle(1, "-p small -N 2");
        wait_until("it is given back", || {
            project.read("log").contains("ended: its job's other nodes cannot be had")
        });
        assert_eq!((requeues(), sh("ls machines")), ("PENDING1".to_owned(), String::new()));
        // Slurm has put the node back into service as it powered it down.
        wait_until("it is down again", || {
            states().contains("small2=down+cloud+drain+powered_down")
        });
    });
}

#[test]
fn a_partitions_own_machines_and_an_administrators_order_are_left_alone() {
    isolated(|| {
        let project =
            command_project("small: {partitions: mixed, cores: 2, memory: 2000MiB, lifetime: 4s}");
        let own = "NodeName=own NodeAddr=127.0.9.1 State=DOWN Reason=\"Not responding\"\nPartitionName=mixed Nodes=own,small1\n";
        let slurm =
            cluster(&project, &[PROGRAMS, SHOW_SLEEPERS, own, "SuspendExcNodes=own,small1"]);
        let _manager = start(&project);
        sh("scontrol update NodeName=small1 State=POWER_UP");
        wait_until("it serves", || project.count("available") == 1);
        sh("scontrol update NodeName=small1 State=DOWN Reason=investigate");
        wait_until("its time is up", || project.count("drained") == 1);
        slurm.wait_for_cycles(25);
        assert_eq!(sh("sinfo -h -N -p mixed -O Reason: | xargs"), "Not responding investigate");
        assert_eq!(project.count("drained"), 1);
    });
}

#[test]
fn a_machine_that_is_adopted_without_its_nodes_name_is_kept_until_that_node_sleeps() {
    isolated(|| {
        let project = command_project(SMALL);
        let slurm = cluster(&project, &[NO_PROGRAMS, SHOW_SLEEPERS]);
        let manager = project.start();
        slurm.submit(1, "-p small -w small1");
        slurm.wait_until_all_run();
        drop(manager);

        sh(&format!("rm -r {}*", project.path("drones.db").display()));
        project.edit("command: 20s", "command: 20s, join: 1s, held: 1s");
        project.edit("list: [./site, list]", "list: [sh, -c, './site list | sed s/node=small1//']");
        let _manager = project.start();
        wait_until("it is adopted", || project.drones().len() == 1);
        slurm.wait_for_cycles(30);
        assert_eq!(sh("ls machines | wc -l"), "1");
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until("it is ended", || sh("ls machines").is_empty());
    });
}

#[test]
fn an_alarm_names_a_node_that_slurm_has_drained_until_it_is_resumed() {
    isolated(|| {
        let project = command_project(SMALL);
        project.edit("command: 20s", "command: 20s, held: 2s");
        let slurm = cluster(&project, &[PROGRAMS, SHOW_SLEEPERS, "Epilog=/bin/false\n"]);
        let _manager = start(&project);
        slurm.submit(1, "-p small -w small1");
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until("its machine has ended", || project.drones().is_empty());
        wait_until("an alarm names it", || {
            let messages = column(&project.json(&["status"])["alarms"], "message");
            messages.iter().any(|it| it.starts_with("small1: ") && it.contains("Epilog error"))
        });
        sh("scontrol update NodeName=small1 State=RESUME");
        wait_until("the alarm is over", || !project.has_alarm("taken_out"));
    });
}

#[test]
fn behind_the_gate_only_an_admitted_job_wakes_a_node() {
    isolated(|| {
        let project = project("", "{type: power_save, burst_partition: small}", SMALL);
        // No job can start on the own node, which has no slurmd.
        let own = "NodeName=own1 NodeAddr=127.0.9.1 CPUs=2 RealMemory=2000 State=DRAIN
                   PartitionName=main Nodes=own1 Default=YES\n";
        let slurm = cluster(&project, &[PROGRAMS, SHOW_SLEEPERS, own]);
        slurm.submit_idle(1, "-c 2 --comment no-burst");
        slurm.submit(1, "-c 2");
        let _manager = start(&project);
        slurm.wait_until_all_run();
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until_all_sleep(&project);
        assert_eq!((launches().len(), sh("squeue -h -o '%i %T %P'")), (1, "1 PENDING main".into()));
    });
}
