//! The power-save programs and `init`, on the simulated cluster.

use crate::support::{Project, column, wait_until};

fn project(claims: [&str; 2]) -> Project {
    Project::new(&format!(
        "name: test
interval: 100ms
batch_system: {{type: simulated, jobs: {{per_wave: 0}}, cloud_nodes: {{count: 4, cores: 2, memory: 2GiB}}}}
demand: {{type: power_save}}
sites:
  yard:
    type: simulated
    machine_types:
      small: {{cores: 2, memory: 2GiB, {}}}
      big: {{cores: 4, memory: 4GiB, {}}}
",
        claims[0], claims[1]
    ))
}

const BY_NAME: [&str; 2] = ["nodes: 'cloud[1-2]'", "nodes: [cloud3]"];

#[test]
fn an_order_waits_for_the_manager_and_each_node_gets_its_own_type() {
    let project = project(BY_NAME);
    assert!(
        project
            .failure(&["slurm", "resume", "cloud[2-3]"], 1)
            .contains("no manager is running; the order is kept")
    );
    let message = project.failure(&["slurm", "resume", "cloud[1,4]"], 2);
    assert!(
        message.contains("cloud4: claimed by no machine type")
            && message.contains("stands for the other")
    );
    project.failure(&["slurm", "suspend", "cloud1"], 1);

    let manager = project.start();
    wait_until("both boot", || project.count("booting") == 2);
    let drones = project.json(&["status"])["drones"].take();
    assert_eq!(
        (column(&drones, "node"), column(&drones, "machine_type")),
        (vec!["cloud2".into(), "cloud3".into()], vec!["small".into(), "big".into()])
    );

    project.stdout(&["slurm", "resume-fail", "cloud2"]);
    wait_until("one is left", || project.drones().len() == 1);
    drop(manager);
    project.failure(&["slurm", "suspend", "cloud3"], 1);
}

#[test]
fn a_bad_host_list_is_refused_and_nothing_is_recorded() {
    let project = project(BY_NAME);
    for (list, cause) in [
        ("cloud[1-99999999999]", "more than"),
        ("cloud[1", "not a host list"),
        (",", "empty"),
        ("$(id)", "cannot be"),
    ] {
        assert!(project.failure(&["slurm", "resume", list], 2).contains(cause), "{list}");
    }
    assert!(!project.path("drones.db.hooks").exists());
}

#[test]
fn claims_that_overlap_or_are_missing_are_errors_with_their_line() {
    let cases = [
        (
            ["nodes: 'c[1-5]'", "nodes: 'c[5-6]'"],
            "10: sites.yard.machine_types.big.nodes: c5 is claimed by both yard/small and yard/big",
        ),
        (
            ["partitions: p", "partitions: [q, p]"],
            "10: sites.yard.machine_types.big.partitions: p is claimed by both",
        ),
        (["", "nodes: c1"], "9: sites.yard.machine_types.small.nodes: is required for power_save"),
        (
            ["nodes: 'c[1-99999999]'", ""],
            "9: sites.yard.machine_types.small.nodes: `c[1-99999999]` names more than",
        ),
    ];
    for (claims, message) in cases {
        let said = project(claims).failure(&["check"], 2);
        assert!(said.contains(message), "{said}");
    }
}

#[test]
fn init_writes_a_valid_configuration_and_overwrites_nothing() {
    let project = Project::new("");
    project
        .write("etc/slurm.conf", "ClusterName=Uni\nInclude nodes\nPartitionName=burst Nodes=ALL");
    for program in ["launch-node", "list-nodes", "terminate-node"] {
        project.script(program, "");
    }
    for (nodes, demand, partition) in [
        ("NodeName=n[01-16] CPUs=8 RealMemory=8192 State=CLOUD", "power_save", "burst"),
        ("NodeName=n1 CPUs=8 RealMemory=8192", "queue", "drones"),
    ] {
        project.write("etc/nodes", nodes);
        project.stdout(&["init", "--from", "etc/slurm.conf", "-c", demand]);
        let config = project.json(&["check", "-c", demand]);
        let kind = &config["sites"]["machines"]["machine_types"]["n"];
        assert_eq!(
            [&config["name"], &config["demand"]["type"], &kind["memory"], &kind["partitions"][0]],
            ["uni", demand, "8GiB", partition]
        );
    }
    assert!(project.failure(&["init", "-c", "queue"], 2).contains("exists, and is left as it is"));
    assert!(project.read("queue").contains("name: uni"));
    assert!(project.failure(&["init", "--from", "nowhere"], 2).contains("nowhere: cannot be read"));
}
