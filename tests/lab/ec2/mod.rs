//! The whole manager on real Slurm and moto, with the boot script that we ship.

mod boot;
mod catalogue;
mod first_launch;
mod leftovers;
mod notices;
mod placement;

use super::moto::{self, ENDPOINT, Moto, element};
use super::proxy::{self, Proxy};
use super::slurm::Slurm;
use super::{isolated, sh};
use crate::support::{Project, column, repository, wait_for, wait_until};

pub(super) fn project(moto: &Moto, demand: &str, machine_keys: &str) -> Project {
    Project::new(&format!(
        "name: test
interval: 300ms
batch_system: {{type: slurm}}
demand: {demand}
sites:
  AWS:
    type: ec2
    region: eu-central-1
    endpoint: {ENDPOINT}
    ami: {}
    subnets: [{}]
    user_data: {}
    variables: {{controller: 127.0.0.1, hook: /run/image/hook}}
    machine_types:
      c5.large: {{cores: 2, memory: 2000MiB, features: [drone], {machine_keys}}}
",
        moto.ami,
        moto.subnet,
        repository("site-configs/ec2-boot.sh").display(),
    ))
}

pub(super) const ZONES: [&str; 2] = ["eu-central-1a", "eu-central-1b"];

/// moto behind the proxy, with a subnet in each of [`ZONES`].
pub(super) struct Cloud {
    pub(super) moto: Moto,
    pub(super) proxy: Proxy,
    pub(super) subnets: [String; 2],
}

impl Cloud {
    pub(super) fn start() -> Self {
        let moto = Moto::start();
        let subnets =
            [(ZONES[0], "127.1.16.0/20"), (ZONES[1], "127.1.32.0/20")].map(|(zone, block)| {
                let keys = [
                    ("VpcId", moto.vpc.as_str()),
                    ("CidrBlock", block),
                    ("AvailabilityZone", zone),
                ];
                element(&moto::call("CreateSubnet", &keys), "subnetId").to_owned()
            });
        Self { moto, proxy: Proxy::start(), subnets }
    }

    pub(super) fn project(&self, demand: &str, machine_types: &str) -> Project {
        let project = project(&self.moto, demand, "");
        project.edit(ENDPOINT, proxy::ENDPOINT);
        project.edit(&self.moto.subnet, &self.subnets.join(", "));
        project.edit(
            "c5.large: {cores: 2, memory: 2000MiB, features: [drone], }",
            &format!("{{{machine_types}}}"),
        );
        project
    }
}

/// The subnet of each node of a job.
pub(super) fn subnets_of(job: u32, project: &Project) -> Vec<String> {
    let (nodes, drones) = (
        sh(&format!("scontrol show hostnames $(squeue -h -j {job} -o %N)")),
        project.json(&["status"])["drones"].clone(),
    );
    let instances = column(&drones, "node").into_iter().zip(column(&drones, "remote_id"));
    let own = instances.filter(|(node, _)| nodes.lines().any(|it| it == node));
    own.map(|(_, id)| element(&moto::describe(&id), "subnetId").to_owned()).collect()
}

pub(super) fn ever_launched() -> Vec<String> {
    moto::instances("tag:dronekeeper:manager", "test")
}

#[test]
fn the_pool_grows_and_shrinks_on_instances_that_boot_their_user_data() {
    isolated(|| {
        let (slurm, moto) = (Slurm::start(""), Moto::start());
        moto.boot_instances();
        // At this rate, one read of two new nodes that have no job yet would drain the whole pool.
        let demand = "{type: utilisation, rate: 100, low_utilisation: 0.1, max_cores: 6}";
        let project = project(&moto, demand, "");
        project.stdout(&["check", "--connect"]);
        let manager = project.start();
        slurm.wait_for_cycles(5);
        assert_eq!(ever_launched().len(), 0, "neither the check nor an empty queue launches");

        slurm.submit(6, "");
        slurm.wait_until_all_run();
        wait_until("all are available", || project.count("available") == 3);
        let drones = project.json(&["status"])["drones"].clone();
        for (id, instance) in column(&drones, "id").iter().zip(column(&drones, "remote_id")) {
            assert_eq!(sh(&format!("grep ^DRONE_ID= {instance}/hook")), format!("DRONE_ID={id}"));
        }
        let places: Vec<_> = moto::running()
            .iter()
            .map(|id| element(&moto::describe(id), "amiLaunchIndex").to_owned())
            .collect();
        assert_eq!(places, ["0", "0", "1"], "the second and third came in one launch");

        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until("no drone is left", || project.drones().is_empty());
        slurm.wait_for_cycles(10);
        assert_eq!((moto::running(), slurm.records(), project.drones()), (vec![], vec![], vec![]));
        assert_eq!(ever_launched().len(), 3);
        assert!(manager.stop().success());
    });
}

#[test]
fn a_reclaimed_spot_instance_has_its_job_requeued_and_is_replaced() {
    isolated(|| {
        let (slurm, moto) = (Slurm::start(""), Moto::start());
        moto.boot_instances();
        let keys = "market: spot, variables: {munge_secret: from-the-store}";
        let project = project(&moto, "{type: utilisation, min_cores: 2, max_cores: 2}", keys);
        let _manager = project.start();
        slurm.submit(1, "");
        slurm.wait_until_all_run();
        let (instance, drone) = (moto::running().remove(0), project.drones().remove(0).0);
        assert_eq!(element(&moto::describe(&instance), "instanceLifecycle"), "spot");
        assert!(sh(&format!("cat {instance}/aws")).contains("--secret-id from-the-store"));

        moto::call("TerminateInstances", &[("InstanceId.1", &instance)]);
        wait_until("its record is gone", || !slurm.records().contains(&drone));
        assert_eq!(sh("squeue -h -O State:,RestartCnt:"), "PENDING1");
        wait_until("another serves", || {
            project.drones().iter().any(|(id, state)| *id != drone && state == "available")
        });
        let story = project.query(&format!(
            "SELECT reason FROM transitions WHERE drone = '{drone}' AND state = 'ended'"
        ));
        assert!(story[0].starts_with("the machine is gone"), "{story:?}");
    });
}

#[test]
fn a_machine_cut_off_from_slurm_powers_off_but_not_under_a_job() {
    isolated(|| {
        let (slurm, moto) = (Slurm::start("MessageTimeout=2"), Moto::start());
        moto.boot_instances();
        let keys = "variables: {cut_off_seconds: 15}";
        let project = project(&moto, "{type: utilisation, min_cores: 4, max_cores: 4}", keys);
        let manager = project.start();
        slurm.submit(1, "");
        slurm.wait_until_all_run();
        wait_until("both are available", || project.count("available") == 2);
        let (busy_node, drones) =
            (sh("squeue -h -o %N"), project.json(&["status"])["drones"].clone());
        let busy = column(&drones, "remote_id")
            .remove(column(&drones, "id").iter().position(|id| *id == busy_node).unwrap());
        assert!(manager.stop().success());

        sh("kill -STOP $(cat /run/slurmctld.pid)");
        wait_until("the idle one has ended itself", || moto::running().len() == 1);
        sh("kill -CONT $(cat /run/slurmctld.pid)");
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        assert_eq!(moto::running(), [busy]);
    });
}

#[test]
fn every_launch_key_reaches_ec2_and_strangers_are_left_alone() {
    isolated(|| {
        let (_slurm, moto) = (Slurm::start(""), Moto::start());
        let group = moto::call(
            "CreateSecurityGroup",
            &[("GroupName", "g"), ("GroupDescription", "g"), ("VpcId", &moto.vpc)],
        );
        let group = element(&group, "groupId");
        moto::call("CreateKeyPair", &[("KeyName", "admin")]);
        moto::call(
            "CreateLaunchTemplate",
            &[("LaunchTemplateName", "nodes"), ("LaunchTemplateData.ImageId", &moto.ami)],
        );
        moto.plant("staging", "aws-0000000001");

        let keys = format!(
            "ami: null, launch_template: nodes, security_groups: [{group}], key_name: admin, disk: 77GiB, \
             root_device: /dev/sda1, tags: {{team: 'R&D <x>'}}"
        );
        let project = project(&moto, "{type: utilisation, min_cores: 2}", &keys);
        let _manager = project.start();
        let instance = wait_for("one is launched", || moto::instances("tag:team", "R&D <x>").pop());
        let description = moto::describe(&instance);
        let values = ["imageId", "instanceType", "keyName", "groupId", "subnetId"]
            .map(|name| element(&description, name));
        assert_eq!(values, [&moto.ami, "c5.large", "admin", group, &moto.subnet]);
        let volume =
            moto::call("DescribeVolumes", &[("VolumeId.1", element(&description, "volumeId"))]);
        assert_eq!(element(&volume, "size"), "77");
        wait_until("it is listed", || project.count("integrating") == 1);
        assert_eq!(column(&project.json(&["status"])["drones"], "remote_id"), [instance]);
    });
}
