//! Setting up beside production partitions: `init`, `slurm conf` and `check --connect`.

use std::process::Command;

use super::command_site::{RACK, project};
use super::slurm::Slurm;
use super::slurm_conf::{all_findings, findings};
use super::{SLURM_CONF, isolated, on_newer_slurm, serve, sh, wait_for_port};
use crate::support::{Project, repository, text, wait_until};

const QUEUE: &str = "{type: queue, max_cores: 8}";

/// Does what the comments of `slurm conf` say.
pub(super) fn apply(printed: &str) {
    let conf = std::fs::read_to_string(SLURM_CONF).unwrap();
    let mut lines: Vec<&str> = conf.lines().collect();
    for line in printed.lines().filter(|line| !line.contains("# as in ")) {
        match line.split_once(&format!("# replaces {SLURM_CONF}:")) {
            Some((_, rest)) => {
                lines[rest.split(';').next().unwrap().parse::<usize>().unwrap() - 1] = line;
            }
            None => lines.push(line),
        }
    }
    std::fs::write(SLURM_CONF, lines.join("\n") + "\n").unwrap();
}

pub(super) fn restart_slurmctld() {
    sh("scontrol shutdown slurmctld");
    wait_until("slurmctld has exited", || {
        sh("ps -C slurmctld -o stat= | grep -v Z || true").is_empty()
    });
    serve("slurmctld", Command::new("slurmctld").arg("-D"));
    wait_for_port(6817);
}

/// All that Slurm shows of the partitions that were there first, and each own node's partitions.
fn production() -> String {
    sh(r"scontrol -o show partition | grep -v -e ^PartitionName=drones | sed 's/ NodeSets=[^ ]*//'
         sinfo -h -N -o '%N %R' | grep ^own | sort")
}

fn from_a_production_cluster_to_a_job_on_a_drone() {
    sh("echo 'NodeName=own3 Name=gpu File=/dev/null' >gres.conf");
    let plain = "CPUs=2 RealMemory=2000 Features=ib,skylake";
    let slurm = Slurm::with_own_nodes(
        &[plain, plain, "CPUs=4 RealMemory=4000 Features=ib Gres=gpu:1"],
        "NodeSet=fabric Feature=ib
         PartitionName=DEFAULT MaxTime=2-0 DefaultTime=60
         PartitionName=batch Nodes=own[1-2] AllowGroups=root,slurm
         PartitionName=debug Nodes=own1 MaxTime=30 DefaultTime=10 PriorityTier=5
         PartitionName=gpu Nodes=own3 # the accelerators
         PartitionName=wide Nodes=fabric",
    );
    let before = production();

    let project = Project::new("");
    let draft = project.stdout(&["init", "--from", SLURM_CONF]);
    assert!(!draft.contains("skylake") && !draft.contains("[ib"), "{draft}");
    let edit = |line: &str| match line.split_once(" # EDIT") {
        Some((key, _)) if key.starts_with("registry:") => "registry: drones.db\n".to_owned(),
        Some((key, _)) if key.contains("max_cores:") => "  max_cores: 8\n".to_owned(),
        _ => format!("{line}\n"),
    };
    project.write("dronekeeper.yaml", draft.lines().map(edit).collect::<String>());
    for (program, verb) in
        [("launch-node", "launch"), ("list-nodes", "list"), ("terminate-node", "terminate")]
    {
        project.script(program, &format!("exec {} {verb}", repository("tests/lab/site").display()));
    }
    let types = project.json(&["check"])["sites"]["machines"]["machine_types"].take();
    assert_eq!(types.as_object().unwrap().keys().collect::<Vec<_>>(), ["own", "own-2"]);

    // The lab's default partition, `main`, has `Nodes=ALL`.
    let found = findings(&project).join("\n");
    assert!(found.contains("failed: partitions machines/own names drones, which"), "{found}");
    assert!(found.contains("failed: partitions main holds own nodes, and takes in"), "{found}");
    apply(&project.stdout(&["slurm", "conf"]));
    assert!(findings(&project).join("\n").contains("is not the one that slurmctld has read"));
    restart_slurmctld();
    assert_eq!(findings(&project), [""; 0]);
    let again = project.stdout(&["slurm", "conf"]);
    assert!(again.lines().skip(1).all(|line| line.contains("# as in ")), "{again}");

    let _manager = project.start_with(|run| run.args(["--interval", "300ms"]));
    wait_until("the placeholders are there", || slurm.records().len() == 3 + 4 + 2);
    slurm.submit(1, "-p drones -c 1");
    slurm.wait_until_all_run();
    // Jobs that name both partitions fill the own nodes first, although the drone has room.
    wait_until("the own nodes are back", || sh("sinfo -h -p batch -o %T") == "idle");
    slurm.submit(4, "-p drones,batch");
    slurm.wait_until_all_run();
    slurm.submit(1, "-p batch,drones");
    slurm.wait_until_all_run();
    assert_eq!(sh("squeue -h -S i -o %P | xargs"), "drones batch batch batch batch drones");
    assert_eq!((production(), findings(&project)), (before, vec![]));
    slurm.release_jobs();
    slurm.assert_no_job_was_killed();
}

#[test]
fn a_draft_and_its_lines_run_a_job_and_leave_production_as_it_was() {
    isolated(from_a_production_cluster_to_a_job_on_a_drone);
}

#[test]
fn the_same_steps_suit_a_newer_slurm() {
    on_newer_slurm(from_a_production_cluster_to_a_job_on_a_drone);
}

fn partitions_that_drones_cannot_or_should_not_join() {
    let slurm = Slurm::start(
        "NodeName=own1 NodeAddr=127.0.9.1 CPUs=2\nNodeSet=lent Feature=drone\nNodeSet=fast Feature=ib
         PartitionName=batch Nodes=own1\nPartitionName=cloud Nodes=lent\nPartitionName=mpi Nodes=fast",
    );
    let naming = |partitions: &str| {
        project("", QUEUE, &RACK.replace("cores", &format!("partitions: [{partitions}], cores")))
    };
    let found = |project: &Project| {
        let found = findings(project);
        found.iter().map(|it| it.split([',', ';']).next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let closed = |to| format!("partitions no drone of spare/rack can join {to}");
    let (failed, warning) = (|it| format!("failed: {it}"), |it| format!("warning: {it}"));
    let shared = || "partitions main holds own nodes".to_owned();
    let spanning = || warning(shared() + " and takes in drones of spare/rack");
    let look = || {
        assert_eq!(found(&naming("batch")), [failed(closed("batch")), failed(shared())]);
        assert_eq!(found(&naming("mpi, cloud, main")), [warning(closed("mpi")), spanning()]);
        assert_eq!(found(&naming("")), [spanning()]);
    };
    look();

    // Without the file only the placeholders can tell.
    let blind = naming("cloud");
    blind.script("bin/cat", "exit 1");
    assert!(found(&blind)[0].starts_with("warning: partitions cannot tell whether"));
    let _manager = blind.start();
    wait_until("the placeholders are there", || slurm.records().len() == 5);
    assert_eq!(found(&blind), [failed(shared())]);
}

#[test]
fn check_knows_which_partitions_drones_would_join() {
    isolated(partitions_that_drones_cannot_or_should_not_join);
}

#[test]
fn check_knows_that_on_a_newer_slurm_too() {
    on_newer_slurm(partitions_that_drones_cannot_or_should_not_join);
}

#[test]
fn check_fails_where_run_would_exit_or_could_end_no_machine() {
    isolated(|| {
        let _slurm = Slurm::start("");
        sh("mkdir read-only; mount -t tmpfs -o ro tmpfs read-only");
        for (keys, finding) in [
            ("registry: absent/drones.db", "absent does not exist"),
            ("registry: /run/lab/read-only/drones.db", "cannot make files in /run/lab/read-only"),
            ("registry: /run/lab/state", "is a folder"),
            ("log_file: {path: absent/log}", "absent does not exist"),
        ] {
            let project = project("", QUEUE, RACK);
            project.edit("name: test", &format!("name: test\n{keys}"));
            let found = findings(&project).concat();
            assert!(found.starts_with("failed: ") && found.contains(finding), "{keys}: {found}");
            project.failure(&["run"], 1);
        }

        let project = project("", QUEUE, RACK);
        project.write("api.token", "0123456789abcdef0123456789abcdef");
        project.edit(
            "name: test",
            "name: test\napi: {listen: '127.0.0.1:9615', token_file: api.token}",
        );
        let port = std::net::TcpListener::bind("127.0.0.1:9615").unwrap();
        assert!(findings(&project).concat().starts_with("warning: listen 127.0.0.1:9615"));
        project.failure(&["run"], 1);
        drop(port);
        let _manager = project.start();
        wait_for_port(9615);
        assert_eq!(findings(&project), [""; 0]);

        project.edit("[./site, terminate]", "[site, terminate]");
        assert!(findings(&project).concat().contains("terminate: site is not found"));
    });
}

const GANG: &str = "PreemptMode=GANG";

#[test]
fn check_names_the_gang_scheduling_that_crashes_an_old_slurm() {
    isolated(|| {
        let (_slurm, project) = (Slurm::start(GANG), project("", QUEUE, RACK));
        let found = findings(&project).concat();
        assert!(
            found.starts_with("failed: PreemptMode has GANG") && found.contains("crashes"),
            "{found}"
        );

        apply("NodeName=own1 NodeAddr=127.0.9.1 CPUs=2");
        restart_slurmctld();
        assert!(findings(&project)[0].starts_with("warning: PreemptMode has GANG"));
    });
}

#[test]
fn gang_scheduling_is_no_fault_of_a_newer_slurm() {
    on_newer_slurm(|| {
        let (slurm, project) = (Slurm::start(GANG), project("", QUEUE, RACK));
        assert_eq!(findings(&project), [""; 0]);
        let _manager = project.start();
        wait_until("the placeholders are there", || !slurm.records().is_empty());
        slurm.submit(4, "");
        slurm.wait_until_all_run();
    });
}

#[test]
fn check_names_a_topology_that_gives_drones_no_job() {
    isolated(|| {
        sh("echo SwitchName=leaf Nodes=own1 >topology.conf");
        let slurm =
            Slurm::start("NodeName=own1 NodeAddr=127.0.9.1 CPUs=2\nTopologyPlugin=topology/tree");
        let project = project("", QUEUE, RACK);
        apply(&project.stdout(&["slurm", "conf"]));
        restart_slurmctld();
        assert!(findings(&project).concat().starts_with("failed: TopologyPlugin is topology/tree"));
        let _manager = project.start();
        wait_until("the placeholders are there", || slurm.records().len() == 5);
        sh("! sbatch -p drones --wrap true");

        apply("TopologyParam=TopoOptional");
        restart_slurmctld();
        assert_eq!(findings(&project), [""; 0]);
        slurm.submit(1, "-p drones");
        slurm.wait_until_all_run();
    });
}

fn warns_of_backfill() -> bool {
    let _slurm = Slurm::start("");
    all_findings(&project("", QUEUE, RACK)).concat().contains("backfill can crash this release")
}

#[test]
fn check_warns_of_a_release_whose_backfill_crashes() {
    isolated(|| assert!(warns_of_backfill()));
}

#[test]
fn and_not_of_a_newer_one() {
    on_newer_slurm(|| assert!(!warns_of_backfill()));
}

/// What `slurm conf` prints for a file, without the lines that are only comments; and its warnings.
fn lines_for(conf: &str, demand: &str, machine_types: &str) -> (String, String) {
    let project = project("", demand, machine_types);
    project.write("c", conf);
    let output = project.run(&["slurm", "conf", "--from", "c"]);
    let printed = text(&output.stdout);
    let lines = printed.lines().filter(|line| !line.starts_with('#'));
    (lines.map(|line| format!("{line}\n")).collect(), text(&output.stderr))
}

#[test]
fn the_lines_keep_what_slurm_conf_has() {
    let conf = "SlurmctldParameters=idle_on_node_suspend\nGresTypes=mps\nMaxNodeCount=5000
                NodeName=n[1-4] Features=big\nNodeName=g1 Features=cuda\nNodeSet=accel Feature=cuda
                PartitionName=batch  Nodes=n[1-4] AllowGroups=\"a,b\" Default=YES DefMemPerCPU=900
                partitionname=gpu nodes=accel,n1 MaxTime=60
                PartitionName=DEFAULT Nodes=ALL\nPartitionName=drones MaxTime=5";
    let types = "a: {cores: 2, memory: 2GiB, features: [big, plain], partitions: batch}, \
                 b: {cores: 2, memory: 2GiB, gpus: 1, features: [cuda, lent]}";
    let expected = "\
SelectType=select/cons_tres
TreeWidth=65533 # only before 23.11, where drones cannot forward messages
GresTypes=mps,gpu # replaces c:2
SlurmctldParameters=idle_on_node_suspend,enable_configless # replaces c:1
MaxNodeCount=5000 # as in c:3; drones: 4, placeholders: 8, your own nodes: up to 105
NodeSet=drones-big Feature=big
NodeSet=drones-lent Feature=lent
PartitionName=batch Nodes=n[1-4],drones-big AllowGroups=\"a,b\" Default=YES DefMemPerCPU=900 # replaces c:7
PartitionName=drones Nodes=g1,n[1-4] MaxTime=5 # replaces c:10
PartitionName=drones-2 Nodes=drones-lent Default=NO PriorityTier=0 DefMemPerCPU=900
partitionname=gpu Nodes=g1,n1 MaxTime=60 # replaces c:8
";
    assert_eq!(lines_for(conf, QUEUE, types), (expected.to_owned(), String::new()));

    // Only `Nodes=ALL` could take in a drone without a feature, and with it all own nodes.
    let (lines, warning) = lines_for(conf, QUEUE, "a: {cores: 2, memory: 2GiB}");
    assert!(
        !lines.contains("Nodes=") && warning.contains("`features: [drone]`"),
        "{lines}{warning}"
    );
}

#[test]
fn the_lines_for_power_saving_suspend_no_own_node() {
    isolated(|| {
        let _slurm = Slurm::start(
            "PrivateData=usage\nResumeTimeout=900\nNodeName=own1 NodeAddr=127.0.9.1 CPUs=2
             PartitionName=batch Nodes=own1 MaxTime=60",
        );
        let project = project(
            "",
            "{type: power_save}",
            "c: {cores: 2, memory: 2GiB, nodes: 'c[1-2]', partitions: batch}",
        );
        let folder = std::path::Path::new(env!("CARGO_BIN_EXE_dronekeeper")).parent().unwrap();
        sh("for name in resume suspend resume-fail; do ln -s /bin/true dronekeeper-$name; done");
        apply(&project.stdout(&["slurm", "conf"]).replace(folder.to_str().unwrap(), "/run/lab"));
        restart_slurmctld();
        assert_eq!(findings(&project), [""; 0]);
        assert_eq!(
            sh("sinfo -a -h -N -o %N:%R | sort | xargs"),
            "c1:batch c1:drones-suspend c2:batch c2:drones-suspend own1:batch own1:main"
        );
        assert_eq!(
            sh(
                "scontrol show config | grep -E '^(PrivateData|ResumeTimeout|SuspendTime) ' | cut -d= -f2 | xargs"
            ),
            "cloud,usage 900 sec INFINITE"
        );
        let again = project.stdout(&["slurm", "conf"]);
        assert!(
            !again.lines().any(|it| it.contains("Name=") && !it.contains("# as in ")),
            "{again}"
        );
    });
}
