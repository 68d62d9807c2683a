//! Nothing stays behind: no instance because of another, and no volume or spot request at all.

use std::time::Duration;

use dronekeeper_api::{DroneId, Hardware, MachineRef, Mark, Outcome, RefusalKind};
use serde_json::json;

use super::project;
use crate::lab::conformance::site;
use crate::lab::isolated;
use crate::lab::moto::{self, Moto, element};
use crate::lab::proxy::{self, Proxy};
use crate::support::{Project, column, text, wait_for, wait_until};

/// Starts four instances, of which the third loses its tag, and gives a call that ends the living.
fn four_with_one_untagged(moto: &Moto, proxy: &Proxy) -> impl Fn() -> Vec<Outcome> + use<> {
    (0..4).for_each(|number| moto.plant("lab", &format!("aws-{number:010}")));
    proxy.state().untagged = vec![moto::running().remove(2)];
    let site = site::<dronekeeper_ec2::Ec2Config>(
        json!({"region": "eu-central-1", "endpoint": proxy::ENDPOINT}),
        json!({"ami": moto.ami}),
    );
    let runtime = tokio::runtime::Runtime::new().unwrap();
    move || {
        let known = |(number, id): (u64, String)| MachineRef {
            remote_id: Some(id.into()),
            ..MachineRef::new(DroneId::new("Lab", number), None, Hardware::default())
        };
        let machines: Vec<_> = (0..).zip(moto::running()).map(known).collect();
        let mark = Mark { manager: "test".into(), cluster: "lab".into() };
        runtime.block_on(site.terminate(&mark, &machines))
    }
}

fn is_refused(outcome: &Outcome, kind: RefusalKind) -> bool {
    matches!(outcome, Outcome::Refused(no) if no.kind == kind)
}

#[test]
fn an_instance_that_has_lost_its_tag_does_not_keep_the_rest_of_its_batch() {
    isolated(|| {
        let (moto, proxy) = (Moto::start(), Proxy::start());
        let terminate = four_with_one_untagged(&moto, &proxy);
        let outcomes = wait_for("nothing is put off", || {
            Some(terminate())
                .filter(|all| !all.iter().any(|one| is_refused(one, RefusalKind::Throttled)))
        });
        assert_eq!(moto::running(), proxy.state().untagged);
        let failed: Vec<_> = outcomes.iter().filter(|one| one.problem().is_some()).collect();
        assert!(matches!(failed[..], [one] if is_refused(one, RefusalKind::NotAuthorised)));
    });
}

#[test]
fn a_slow_search_for_that_instance_ends_none_on_old_evidence_and_goes_on_next_time() {
    isolated(|| {
        let (moto, proxy) = (Moto::start(), Proxy::start());
        let terminate = four_with_one_untagged(&moto, &proxy);
        proxy.state().termination_time = Duration::from_millis(3100);
        let outcomes = terminate();
        assert!(outcomes.iter().all(|one| is_refused(one, RefusalKind::Throttled)), "{outcomes:?}");
        assert_eq!(proxy.count("TerminateInstances"), 1);
        wait_until("the other three have ended", || {
            terminate();
            moto::running() == proxy.state().untagged
        });
    });
}

fn behind_proxy(moto: &Moto, machine_keys: &str) -> Project {
    let project = project(moto, "{type: queue, min_cores: 2, max_cores: 2}", machine_keys);
    let config = project.read("dronekeeper.yaml").replace(moto::ENDPOINT, proxy::ENDPOINT);
    project.write("dronekeeper.yaml", config.replace("type: slurm", "type: simulated"));
    project
}

/// The sizes of all volumes.
fn volumes() -> Vec<String> {
    let all = moto::call("DescribeVolumes", &[]);
    let sizes = all.split("<size>").skip(1).map(|rest| rest.split('<').next().unwrap().to_owned());
    let mut sizes: Vec<_> = sizes.collect();
    sizes.sort();
    sizes
}

/// One that asks for all that could outlive a drone.
fn make_template(moto: &Moto) {
    let data = [
        ("ImageId", moto.ami.as_str()),
        ("BlockDeviceMapping.1.DeviceName", "/dev/sdf"),
        ("BlockDeviceMapping.1.Ebs.VolumeSize", "99"),
        ("BlockDeviceMapping.1.Ebs.Encrypted", "true"),
        ("BlockDeviceMapping.1.Ebs.DeleteOnTermination", "false"),
        ("DisableApiTermination", "true"),
        ("InstanceMarketOptions.MarketType", "spot"),
        ("InstanceMarketOptions.SpotOptions.MaxPrice", "0.5"),
        ("InstanceMarketOptions.SpotOptions.SpotInstanceType", "persistent"),
        ("InstanceMarketOptions.SpotOptions.InstanceInterruptionBehavior", "stop"),
    ];
    let data = data.map(|(key, value)| (format!("LaunchTemplateData.{key}"), value));
    let data = data.iter().map(|(key, value)| (key.as_str(), *value));
    let parameters: Vec<_> = data.chain([("LaunchTemplateName", "nodes")]).collect();
    moto::call("CreateLaunchTemplate", &parameters);
}

const FROM_TEMPLATE: &str = "ami: null, launch_template: nodes";

fn wait_for_the_instance(project: &Project) -> String {
    wait_until("it is launched", || project.drones().iter().any(|(_, is)| is != "requested"));
    moto::running().remove(0)
}

#[test]
fn the_volumes_of_the_ami_and_the_template_go_with_their_instance_and_an_attached_one_stays() {
    isolated(|| {
        let (moto, proxy) = (Moto::start(), Proxy::start());
        make_template(&moto);
        let image = moto::call("DescribeImages", &[("ImageId.1", &moto.ami)]);
        assert_eq!(
            ["volumeSize", "deleteOnTermination"].map(|key| element(&image, key)),
            ["15", "false"]
        );
        let project = behind_proxy(&moto, FROM_TEMPLATE);
        let _manager = project.start();
        let instance = wait_for_the_instance(&project);

        let theirs =
            moto::call("CreateVolume", &[("Size", "7"), ("AvailabilityZone", "eu-central-1a")]);
        let theirs = ("VolumeId", element(&theirs, "volumeId"));
        moto::call("AttachVolume", &[theirs, ("InstanceId", &instance), ("Device", "/dev/sdz")]);
        let before = volumes();
        project.stdout(&["wind-down", "--force"]);
        assert_eq!(volumes(), ["7"]);
        assert_eq!(before, ["15", "7", "99"]);
        assert_eq!(proxy.launched_with("BlockDeviceMapping.1.Ebs.Encrypted"), "true");
    });
}

#[test]
fn volumes_can_be_kept() {
    isolated(|| {
        let (moto, _proxy) = (Moto::start(), Proxy::start());
        make_template(&moto);
        let project = behind_proxy(&moto, &format!("{FROM_TEMPLATE}, keep_volumes: true"));
        let _manager = project.start();
        wait_for_the_instance(&project);
        project.stdout(&["wind-down", "--force"]);
        assert_eq!((volumes(), moto::running()), (vec!["99".to_owned()], vec![]));
    });
}

#[test]
fn a_template_gets_neither_a_persistent_spot_request_nor_protection() {
    isolated(|| {
        let (moto, proxy) = (Moto::start(), Proxy::start());
        make_template(&moto);
        let project = behind_proxy(&moto, FROM_TEMPLATE);
        let _manager = project.start();
        wait_for_the_instance(&project);
        for (key, value) in [
            ("InstanceMarketOptions.SpotOptions.SpotInstanceType", "one-time"),
            ("InstanceMarketOptions.SpotOptions.InstanceInterruptionBehavior", "terminate"),
            ("InstanceMarketOptions.SpotOptions.MaxPrice", "0.5"),
            ("DisableApiTermination", "false"),
            ("DisableApiStop", "false"),
            ("InstanceInitiatedShutdownBehavior", "terminate"),
            ("LaunchTemplate.Version", "1"),
        ] {
            assert_eq!(proxy.launched_with(key), value, "{key}");
        }
    });
}

#[test]
fn nothing_is_launched_from_a_template_or_an_ami_that_cannot_be_read() {
    isolated(|| {
        let (moto, proxy) = (Moto::start(), Proxy::start());
        make_template(&moto);
        for right in ["DescribeImages", "DescribeLaunchTemplateVersions"] {
            proxy.state().denied = vec![right];
            let project = behind_proxy(&moto, FROM_TEMPLATE);
            let check = project.run(&["check", "--connect"]);
            let said = text(&check.stdout) + &text(&check.stderr);
            assert!(!check.status.success() && said.contains(&format!("ec2:{right}")), "{said}");
            let _manager = project.start();
            wait_until("an alarm names the right", || {
                column(&project.json(&["status"])["alarms"], "message").concat().contains(right)
            });
            assert_eq!(proxy.count("RunInstances"), 0);
        }

        proxy.state().denied = vec!["DescribeImages"];
        let project = behind_proxy(&moto, &format!("{FROM_TEMPLATE}, keep_volumes: true"));
        let _manager = project.start();
        wait_for_the_instance(&project);
    });
}

#[test]
fn the_network_interfaces_that_a_template_makes_go_with_their_instance() {
    isolated(|| {
        let (moto, proxy) = (Moto::start(), Proxy::start());
        moto::call(
            "CreateLaunchTemplate",
            &[
                ("LaunchTemplateName", "nodes"),
                ("LaunchTemplateData.ImageId", &moto.ami),
                ("LaunchTemplateData.NetworkInterface.1.DeviceIndex", "0"),
                ("LaunchTemplateData.NetworkInterface.1.DeleteOnTermination", "false"),
            ],
        );
        let project = behind_proxy(&moto, FROM_TEMPLATE);
        let _manager = project.start();
        wait_for_the_instance(&project);
        let asked = |key| proxy.launched_with(&format!("NetworkInterface.1.{key}"));
        assert_eq!(
            ["DeleteOnTermination", "DeviceIndex", "SubnetId"].map(asked),
            ["true", "0", &moto.subnet]
        );
    });
}
