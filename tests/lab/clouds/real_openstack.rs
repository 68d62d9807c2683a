//! Debian's Keystone and Nova, with the fake compute driver.

use serde_json::json;

use crate::lab::conformance::{conform, site};
use crate::lab::{ROOT, isolated, sh};
use crate::support::{Project, column, repository, wait_until};

#[test]
#[ignore = "needs `tests/lab/openstack install`, a gigabyte"]
fn real_nova_conforms_and_says_why_it_refuses() {
    isolated(|| {
        sh(&format!("{} start", repository("tests/lab/openstack").display()));
        let (file, image) = (format!("{ROOT}/openstack/clouds.yaml"), sh("cat openstack/image"));
        conform(&*site::<dronekeeper_openstack::OpenStackConfig>(
            json!({"cloud": "lab", "clouds_file": file, "microversion": "2.37"}),
            json!({"options": {"flavorRef": "small", "imageRef": image, "networks": "none"}}),
        ));

        let kind = |name: &str, price| {
            format!(
                "{name}: {{cores: 1, memory: 1GiB, price_per_hour: {price}, options: {{flavorRef: {name}}}}}"
            )
        };
        let project = Project::new(&format!(
            "name: real
interval: 2s
batch_system: {{type: fake, allocation: {{mean: 1}}, utilisation: {{mean: 1}}}}
demand: {{type: queue, min_cores: 3}}
sites:
  Lab:
    type: openstack
    cloud: lab-app
    clouds_file: {file}
    microversion: '2.37'
    user_data: {}
    variables: {{controller: controller}}
    options: {{imageRef: {image}, networks: none, config_drive: false, metadata: {{team: 7}}, 'os:scheduler_hints': {{any: thing}}}}
    machine_types: {{{}, {}, {}}}",
            repository("site-configs/cloud-boot.sh").display(),
            kind("huge", 1),
            kind("over", 2),
            kind("small", 3)
        ));
        let manager = project.start();
        wait_until("three drones serve", || project.count("available") == 3);
        let log = project.read("log");
        assert!(
            log.contains("no capacity: the server is ERROR: No valid host")
                && log.contains("over quota: Nova: Quota exceeded"),
            "{log}"
        );
        manager.stop();

        // Without a registry, all that Nova has of ours is adopted.
        project.remove("drones.db");
        let _manager = project.start();
        wait_until("they are adopted", || project.count("available") == 3);
        assert_eq!(column(&project.json(&["status"])["drones"], "machine_type"), ["small"; 3]);
        project.stdout(&["wind-down"]);
    });
}
