//! The recipes that start from the file of "A first pool".

use std::time::Duration;

use serde_json::json;

use super::{Page, add_to, hurried};
use crate::lab::ec2::{Cloud, ZONES};
use crate::lab::moto::{self, element};
use crate::lab::slurm::Slurm;
use crate::lab::{isolated, proxy};
use crate::support::{Project, column, repository, wait_until};

/// The page's file, with the lab's ids in the place of its examples.
fn first_pool() -> (Slurm, Cloud, Project) {
    let (cloud, project) =
        (Cloud::start(), Project::new(&Page::read("first-pool").yaml().to_string()));
    cloud.moto.boot_instances();
    cloud.proxy.state().market.on_demand = [("m6i.xlarge", 0.23), ("m5.xlarge", 0.22)].into();
    let site = json!({
        "endpoint": proxy::ENDPOINT, "ami": cloud.moto.ami, "subnets": cloud.subnets, "security_groups": [],
        "user_data": repository("site-configs/ec2-boot.sh"), "variables": {"controller": "127.0.0.1", "hook": "/run/image/hook"},
    });
    add_to(&project, json!({"registry": "drones.db", "sites": {"aws": site}}));
    add_to(&project, hurried());
    (Slurm::start("PartitionName=drones Nodes=ALL"), cloud, project)
}

#[test]
fn use_spot() {
    isolated(|| {
        let ((slurm, cloud, project), page) = (first_pool(), Page::read("recipes/use-spot"));
        let places = ["m6i.xlarge", "m5.xlarge"]
            .into_iter()
            .flat_map(|name| ZONES.map(|zone| ((name, zone), 0.08)));
        cloud.proxy.state().market.spot = places.collect();
        add_to(&project, page.yaml());
        let _manager = project.start();
        wait_until("the placeholders are there", || !slurm.records().is_empty());
        slurm.submit(1, "-p drones -t 1");
        slurm.wait_until_all_run();
        assert_eq!(column(&project.json(&["status"])["drones"], "machine_type"), ["spot-4"]);

        cloud.proxy.state().market.give_notice(&moto::running()[0], Duration::from_mins(2));
        wait_until("it is replaced", || {
            project.count("draining") == 1 && project.count("available") == 1
        });
        assert!(!project.has_alarm("joined_open"), "the shipped script is not to blame");
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        page.shows(&project, &["history"], "INTERRUPTIONS");
        assert_eq!(project.json(&["history"])["total"]["interruptions"], 1);
    });
}

#[test]
fn roll_out_an_image() {
    isolated(|| {
        let ((slurm, cloud, project), page) =
            (first_pool(), Page::read("recipes/roll-out-an-image"));
        let manager = project.start();
        wait_until("the placeholders are there", || !slurm.records().is_empty());
        slurm.submit(1, "-p drones -t 5");
        slurm.wait_until_all_run();

        let made =
            moto::call("CreateImage", &[("InstanceId", &moto::running()[0]), ("Name", "new")]);
        add_to(&project, page.yaml());
        project.edit("ami-0fedcba9876543210", element(&made, "imageId"));
        manager.reload();
        page.shows(&project, &["status"], "its machine type has changed");
        slurm.submit(1, "-p drones -t 5");
        slurm.wait_until_all_run();
        assert_eq!(cloud.proxy.launched_with("ImageId"), element(&made, "imageId"));
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
    });
}
