//! The IAM policy, what `check` says of rights, and a boot script that changes.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Cloud, ZONES, ever_launched};
use crate::lab::isolated;
use crate::lab::slurm::Slurm;
use crate::support::{Project, column, repository, text, wait_until};

fn policy_of(project: &Project) -> Value {
    serde_json::from_str(&project.stdout(&["generate", "iam-policy"])).unwrap()
}

#[test]
fn the_shipped_policy_is_that_of_the_shipped_configuration() {
    let config = repository("site-configs/ec2.yaml");
    let printed =
        Project::new("").stdout(&["generate", "iam-policy", "-c", config.to_str().unwrap()]);
    assert_eq!(
        printed,
        std::fs::read_to_string(repository("site-configs/ec2-policy.json")).unwrap()
    );
}

#[test]
fn the_policy_has_the_managers_name_and_just_what_its_keys_name() {
    let project = Project::new(
        "name: physics
batch_system: {type: slurm}
demand: {type: queue}
sites:
  aws:
    type: ec2
    region: us-gov-west-1
    machine_types:
      c5.large: {ami: ami-1, subnets: subnet-1, key_name: admin, placement_group: tight, capacity_reservation: cr-1, disk: 9GiB}",
    );
    let statements = policy_of(&project)["Statement"].clone();
    assert_eq!(
        column(&statements, "Sid"),
        [
            "Read",
            "LaunchOnlyWithOurMark",
            "LaunchOnlyFromThese",
            "TagAtLaunch",
            "EndAndNameOnlyOurOwn"
        ]
    );
    assert_eq!(
        statements[4]["Condition"],
        json!({"StringEquals": {"aws:ResourceTag/dronekeeper:manager": "physics"}})
    );
    let sources = [
        "*:capacity-reservation/cr-1",
        "*:key-pair/admin",
        "*:network-interface/*",
        "*:placement-group/tight",
        "*:security-group/*",
        "*:subnet/subnet-1",
        ":image/ami-1",
    ];
    assert_eq!(
        statements[2]["Resource"],
        json!(sources.map(|it| format!("arn:aws-us-gov:ec2:us-gov-west-1:{it}")))
    );
    assert!(!statements.to_string().contains("Spot"));
    project.edit("key_name: admin", "launch_template: nodes");
    assert!(text(&project.run(&["generate", "iam-policy"]).stderr).contains("add iam:PassRole"));

    project.write("dronekeeper.yaml", std::fs::read(repository("site-configs/demo.yaml")).unwrap());
    assert!(project.failure(&["generate", "iam-policy"], 2).contains("has no site of type ec2"));
}

#[test]
fn the_policy_allows_each_call_and_check_names_what_is_missing() {
    isolated(|| {
        let (_slurm, cloud) = (Slurm::start(""), Cloud::start());
        cloud.proxy.state().market.spot = [(("c5.large", ZONES[0]), 0.04)].into();
        cloud.proxy.state().market.on_demand = [("c5.large", 0.097)].into();
        let project = cloud.project(
            "{type: utilisation, min_cores: 2}",
            "c5.large: {market: spot, on_demand_fallback: true}",
        );
        let checks = || {
            let output: Value =
                serde_json::from_slice(&project.run(&["check", "--connect", "--json"]).stdout)
                    .unwrap();
            let all = output["checks"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|it| it["what"].as_str().unwrap().starts_with("site"));
            let bad = all.filter(|it| it["ok"] == false || it["warning"] == true);
            bad.map(|it| {
                format!(
                    "{} {}",
                    if it["ok"] == true { "warning" } else { "FAILED" },
                    it["detail"].as_str().unwrap()
                )
            })
            .collect::<Vec<_>>()
        };
        assert_eq!((checks(), ever_launched()), (vec![], vec![]));
        assert_eq!(cloud.proxy.count("RunInstances"), 3, "each subnet and each market is tried");

        let manager = project.start();
        wait_until("it has polled", || cloud.proxy.count("DescribeSpotInstanceRequests") > 1);
        project.stdout(&["wind-down", "--force"]);
        drop(manager);
        let (policy, calls) = (
            policy_of(&project).to_string(),
            BTreeSet::from_iter(cloud.proxy.state().calls.clone()),
        );
        assert_eq!(calls.len(), 10, "{calls:?}");
        calls
            .iter()
            .for_each(|call| assert!(policy.contains(&format!(":{call}\"")), "it lacks {call}"));

        cloud.proxy.state().market.lacks_spot_role = true;
        cloud.proxy.state().denied = vec!["DescribeSpotInstanceRequests"];
        let found = checks();
        assert!(
            found[0].starts_with(
                "FAILED the account lacks AWSServiceRoleForEC2Spot; make it with `aws iam"
            ),
            "{found:?}"
        );
        assert!(
            found[1].starts_with(
                "warning spot notices cannot be seen: ec2:DescribeSpotInstanceRequests"
            ),
            "{found:?}"
        );
        cloud.proxy.state().denied = vec!["GetRole"];
        assert!(checks()[0].starts_with(
            "warning cannot tell whether AWSServiceRoleForEC2Spot exists: iam:GetRole"
        ));
        assert_eq!(text(&project.run(&["check", "--connect"]).stderr), "");
    });
}

#[test]
fn a_changed_boot_script_rolls_the_drones_and_the_upgrade_does_not() {
    isolated(|| {
        let (slurm, cloud) = (Slurm::start(""), Cloud::start());
        cloud.moto.boot_instances();
        let project = cloud.project(
            "{type: utilisation, min_cores: 2}",
            "c5.large: {cores: 2, memory: 2000MiB, user_data: boot.sh}",
        );
        let script = std::fs::read_to_string(repository("site-configs/ec2-boot.sh")).unwrap();
        project.write("boot.sh", &script);
        let manager = project.start();
        wait_until("one serves", || project.count("available") == 1);
        assert!(manager.stop().success());

        crate::lab::rolling::forget_boot_digests(&project);
        project.write("boot.sh", script.replace('\n', "\r\n"));
        let (manager, old) = (project.start(), project.drones());
        slurm.wait_for_cycles(10);
        assert_eq!((project.drones(), ever_launched().len()), (old.clone(), 1));

        project.write("boot.sh", script + "true\n");
        manager.reload();
        wait_until("another has taken its place", || {
            project.count("available") == 1 && !project.drones().iter().any(|it| it.0 == old[0].0)
        });
    });
}
