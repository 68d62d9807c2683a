//! Wide jobs in one zone, and the keys that place instances.

use std::collections::BTreeSet;

use super::{Cloud, ever_launched, subnets_of};
use crate::lab::moto::{self, element};
use crate::lab::slurm::{JOBS, Slurm};
use crate::lab::{isolated, sh};
use crate::support::{Project, repository, wait_until};

const SMALL: &str = "c5.large: {cores: 2, memory: 2000MiB, boot_time: 5s, price_per_hour: 1}";

#[test]
fn a_wide_job_gets_all_its_nodes_from_one_zone_although_idle_ones_are_in_another() {
    isolated(|| {
        let (slurm, cloud) = (Slurm::start(""), Cloud::start());
        cloud.moto.boot_instances();
        let [first, second] = &cloud.subnets;
        cloud.proxy.state().room = [(first.clone(), 2)].into();
        let project = cloud.project("{type: queue, idle_timeout: 1h, max_cores: 20}", SMALL);
        let _manager = project.start();
        wait_until("the placeholders are there", || slurm.records().len() >= 3);
        slurm.submit_lasting(1);
        slurm.assert_no_job_was_killed();

        // The first zone has an idle drone, and room for one of the two more that the job needs.
        slurm.submit(1, "-N 3");
        slurm.wait_until_all_run();
        assert_eq!(subnets_of(2, &project), [second.as_str(); 3]);
        assert_eq!(ever_launched().len(), 4, "the launch that did not fit has made none");
        assert_eq!(cloud.proxy.launched_with("MinCount"), "3");

        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
    });
}

/// A busy drone in each zone. The first has no room for another.
fn fill_two_zones(slurm: &Slurm, cloud: &Cloud, project: &Project) {
    cloud.moto.boot_instances();
    cloud.proxy.state().room = [(cloud.subnets[0].clone(), 1)].into();
    wait_until("the placeholders are there", || slurm.records().len() >= 3);
    for job in 1..=2 {
        slurm.submit(1, "-c 2");
        slurm.wait_until_all_run();
        assert_eq!(subnets_of(job, project), [cloud.subnets[job as usize - 1].as_str()]);
    }
}

#[test]
fn idle_drones_of_two_zones_serve_narrow_jobs_but_no_wide_one_together() {
    isolated(|| {
        let (slurm, cloud) = (Slurm::start(""), Cloud::start());
        let project = cloud.project("{type: queue, idle_timeout: 1h, max_cores: 20}", SMALL);
        let _manager = project.start();
        fill_two_zones(&slurm, &cloud, &project);
        let finish_all = || {
            slurm.release_jobs();
            slurm.assert_no_job_was_killed();
            sh("rm jobs/release");
            wait_until("one is closed", || {
                sh("sinfo -h -N -R -o %E").matches(": closed for now").count() == 1
            });
        };
        finish_all();
        assert_eq!(project.count("available"), 2);

        slurm.submit(2, "-c 2");
        slurm.wait_until_all_run();
        assert_eq!(
            ever_launched().len(),
            2,
            "the closed drone is used before any other is paid for"
        );
        finish_all();

        slurm.submit(1, "-N 2");
        slurm.wait_until_all_run();
        assert_eq!(subnets_of(5, &project), [cloud.subnets[1].as_str(); 2]);
    });
}

#[test]
fn where_jobs_may_span_zones_a_closed_drone_is_opened_and_none_is_replaced() {
    isolated(|| {
        let (slurm, cloud) = (Slurm::start(""), Cloud::start());
        let project = cloud.project("{type: queue, idle_timeout: 1h, max_cores: 20}", SMALL);
        let manager = project.start();
        fill_two_zones(&slurm, &cloud, &project);
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        sh("rm jobs/release");
        wait_until("one is closed", || project.stdout(&["status"]).contains("closed for now"));

        project.edit("cores: 2,", "cores: 2, one_zone: never,");
        manager.reload();
        wait_until("it is open", || sh("sinfo -h -R").is_empty());
        slurm.submit(1, "-N 2");
        slurm.wait_until_all_run();
        assert_eq!(BTreeSet::from_iter(subnets_of(3, &project)), cloud.subnets.clone().into());
        assert_eq!(ever_launched().len(), 2);
    });
}

#[test]
fn a_drone_that_still_boots_in_another_zone_does_not_complete_a_wide_job() {
    isolated(|| {
        let (slurm, cloud) = (Slurm::start(""), Cloud::start());
        let [first, second] = &cloud.subnets;
        cloud.moto.boot_instances();
        let slow = SMALL.replace("boot_time: 5s", "boot_time: 5m");
        let project = cloud.project("{type: queue, idle_timeout: 1h, max_cores: 20}", &slow);
        let boot = project.read("dronekeeper.yaml");
        let script = repository("site-configs/ec2-boot.sh").display().to_string();
        let held = format!(
            "while [ -e {JOBS}/hold -a ! -e {JOBS}/{{{{first_drone}}}} ]; do sleep 0.2; done\nmain\n"
        );
        project.write(
            "boot.sh",
            std::fs::read_to_string(&script).unwrap().replace("\nmain\n", &format!("\n{held}")),
        );
        project.write("dronekeeper.yaml", boot.replace(&script, "boot.sh"));
        let _manager = project.start();
        wait_until("the placeholders are there", || slurm.records().len() >= 3);
        slurm.submit(2, "-c 2");
        slurm.wait_until_all_run();

        sh(&format!("touch {JOBS}/hold"));
        cloud.proxy.state().room = [(first.clone(), 0)].into();
        slurm.submit(1, "-c 2");
        wait_until("one boots elsewhere", || project.count("integrating") == 1);
        assert_eq!(cloud.proxy.launched_with("SubnetId"), *second);
        let is_late = |(_, state): &(String, String)| state == "integrating";
        let (late, _) = project.drones().into_iter().find(is_late).unwrap();
        cloud.proxy.state().room.clear();
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        sh("rm jobs/release");
        wait_until("the first zone may be asked again", || !project.has_alarm("failing"));

        slurm.submit(1, "-N 3");
        wait_until("a further drone is launched", || ever_launched().len() > 3);
        wait_until("its record is drained", || {
            sh(&format!("scontrol --future show node {late}")).contains("DRAIN")
        });
        sh(&format!("touch {JOBS}/{late}"));
        wait_until("it has joined and ended", || {
            project.drones().iter().all(|(id, _)| *id != late)
        });
        sh(&format!("rm {JOBS}/hold"));
        slurm.wait_until_all_run();
        assert_eq!(subnets_of(4, &project), [first.as_str(); 3]);
    });
}

#[test]
fn under_utilisation_demand_a_wide_job_that_waits_in_a_busy_pool_gets_one_zone() {
    isolated(|| {
        let (slurm, cloud) = (Slurm::start(""), Cloud::start());
        let project = cloud.project("{type: queue, idle_timeout: 1h, max_cores: 6}", SMALL);
        let manager = project.start();
        fill_two_zones(&slurm, &cloud, &project);
        project
            .edit("type: queue, idle_timeout: 1h", "type: utilisation, min_cores: 4, rate: 0.001");
        manager.reload();
        wait_until("the placeholders are gone", || slurm.records().len() == 2);

        // Both drones will be free at the same moment.
        slurm.submit(1, "-N 2 -c 2");
        wait_until("the full zone is closed", || {
            sh("sinfo -h -R -o %E").contains(": closed for now")
        });
        wait_until("the pool has grown in the other", || project.count("available") == 3);
        sh("scancel 1 2");
        wait_until("it runs", || sh("squeue -h -j 3 -o %T") == "RUNNING");
        assert_eq!(subnets_of(3, &project), [cloud.subnets[1].as_str(); 2]);
    });
}

#[test]
fn with_efa_all_drones_keep_to_one_zone_and_get_their_group_and_reservation() {
    isolated(|| {
        let (_slurm, cloud) = (Slurm::start(""), Cloud::start());
        let group = moto::call(
            "CreateSecurityGroup",
            &[("GroupName", "g"), ("GroupDescription", "g"), ("VpcId", &cloud.moto.vpc)],
        );
        let group = element(&group, "groupId");
        let keys = format!(
            "efa: true, placement_group: tight, capacity_reservation: cr-0123, security_groups: [{group}], cores:"
        );
        cloud.proxy.state().room = [(cloud.subnets[0].clone(), 2)].into();
        let project =
            cloud.project("{type: utilisation, min_cores: 4}", &SMALL.replace("cores:", &keys));
        let manager = project.start();
        wait_until("they fill the first zone", || project.count("integrating") == 2);
        project.edit("min_cores: 4", "min_cores: 6");
        manager.reload();
        wait_until("it is asked again and again", || cloud.proxy.count("RunInstances") >= 4);
        let sent = [
            "NetworkInterface.1.InterfaceType",
            "NetworkInterface.1.SubnetId",
            "NetworkInterface.1.SecurityGroupId.1",
            "NetworkInterface.1.DeleteOnTermination",
            "Placement.GroupName",
            "CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId",
        ];
        assert_eq!(
            sent.map(|key| cloud.proxy.launched_with(key)),
            ["efa", &cloud.subnets[0], group, "true", "tight", "cr-0123"]
        );
        assert_eq!(ever_launched().len(), 2);
    });
}

#[test]
fn a_template_with_an_interface_gets_the_subnet_on_it() {
    isolated(|| {
        let (_slurm, cloud) = (Slurm::start(""), Cloud::start());
        let interface = |key| format!("LaunchTemplateData.NetworkInterface.1.{key}");
        let (index, public) = (interface("DeviceIndex"), interface("AssociatePublicIpAddress"));
        moto::call(
            "CreateLaunchTemplate",
            &[("LaunchTemplateName", "nodes"), (&index, "0"), (&public, "false")],
        );
        let project = cloud.project(
            "{type: utilisation, min_cores: 2}",
            &SMALL.replace("cores:", "launch_template: nodes, cores:"),
        );
        let _manager = project.start();
        wait_until("one is launched", || project.count("integrating") == 1);
        let sent = [
            "SubnetId",
            "NetworkInterface.1.SubnetId",
            "NetworkInterface.1.AssociatePublicIpAddress",
        ];
        assert_eq!(
            sent.map(|key| cloud.proxy.launched_with(key)),
            ["", &cloud.subnets[0], "false"]
        );
    });
}
