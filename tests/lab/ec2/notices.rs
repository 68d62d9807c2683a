//! Spot instances that EC2 takes back.

use std::time::Duration;

use dronekeeper_api::Time;

use super::{Cloud, ever_launched};
use crate::lab::moto;
use crate::lab::notices::{QUICK_REQUEUE, job};
use crate::lab::slurm::{JOBS, Slurm};
use crate::lab::{isolated, sh};
use crate::support::{column, wait_until};

#[test]
fn under_notice_the_short_job_finishes_and_the_long_one_runs_again_on_a_replacement() {
    isolated(|| {
        let (slurm, cloud) = (Slurm::start(QUICK_REQUEUE), Cloud::start());
        cloud.moto.boot_instances();
        let project = cloud.project("{type: queue}", "m: {instance_type: c5.xlarge, market: spot, features: [drone], boot_time: 5s, price_per_hour: 1}");
        project.edit("interval: 300ms", "interval: 5s");
        let _manager = project.start();
        wait_until("the placeholders are there", || !slurm.records().is_empty());
        let until = |file| format!("--wrap 'until [ -e {JOBS}/{file} ]; do sleep 0.2; done'");
        let sbatch = |options: String| sh(&format!("sbatch -Q -D / -o /dev/null {options}"));
        sbatch(format!("-t 60 {}", until("short")));
        sbatch(format!("-t 60 {}", until("long")));
        wait_until("both run", || job(1).starts_with("RUNNING") && job(2).starts_with("RUNNING"));
        let (instance, drone) = (moto::running().remove(0), project.drones().remove(0).0);
        assert_eq!([job(1), job(2)], [(); 2].map(|()| format!("RUNNING 0 {drone}")));

        let (ends, calls_before) = {
            let mut state = cloud.proxy.state();
            (state.market.give_notice(&instance, Duration::from_secs(60)), state.calls.len())
        };
        wait_until("a replacement is launched", || ever_launched().len() == 2);
        let calls = cloud.proxy.state().calls[calls_before..].to_vec();
        let polls = calls
            .iter()
            .take_while(|call| *call != "RunInstances")
            .filter(|call| call.contains("SpotInstanceRequests"));
        assert_eq!(polls.count(), 1, "it is asked for before the next poll: {calls:?}");
        assert_eq!(
            cloud.proxy.launched_with("SubnetId"),
            cloud.subnets[1],
            "and in the other zone"
        );
        wait_until("the node drains", || sh(&format!("sinfo -h -n {drone} -o %T")) == "draining");

        sh(&format!("touch {JOBS}/short"));
        wait_until("the short job has finished", || job(1) == format!("COMPLETED 0 {drone}"));
        sbatch("-t 1 --wrap true".to_owned());
        wait_until("a new job has run", || job(3).starts_with("COMPLETED"));
        let replacement = job(3).replace("COMPLETED 0 ", "");
        assert_ne!(replacement, drone);

        wait_until("the long job is requeued", || job(2).split(' ').nth(1) == Some("1"));
        assert!(Time::now() >= ends - Duration::from_secs(16), "it had all the time there was");
        assert_eq!(moto::instances("instance-id", &instance).len(), 1);
        wait_until("it runs again", || job(2) == format!("RUNNING 1 {replacement}"));
        sh(&format!("touch {JOBS}/long"));
        wait_until("it has finished", || job(2).starts_with("COMPLETED"));
        wait_until("only the replacement is left", || project.drones().len() == 1);

        let (total, status) =
            (project.json(&["history"])["total"].clone(), project.json(&["status"]));
        assert_eq!((total["interruptions"].as_u64(), ever_launched().len()), (Some(1), 2));
        let lost_seconds = total["lost_core_hours"].as_f64().unwrap() * 3600.0;
        assert!(
            (40.0..180.0).contains(&lost_seconds),
            "one core since the job began: {lost_seconds}"
        );
        assert_eq!(column(&status["alarms"], "kind"), [""; 0], "a notice is no failure");
    });
}

#[test]
fn without_the_right_to_see_notices_an_instance_that_is_taken_still_counts() {
    isolated(|| {
        let (slurm, cloud) = (Slurm::start(QUICK_REQUEUE), Cloud::start());
        cloud.moto.boot_instances();
        cloud.proxy.state().denied = vec!["DescribeSpotInstanceRequests"];
        let project = cloud.project("{type: queue}", "c5.large: {market: spot, price_per_hour: 1}");
        let _manager = project.start();
        wait_until("the placeholders are there", || !slurm.records().is_empty());
        slurm.submit(1, "");
        slurm.wait_until_all_run();
        wait_until("the right is named", || {
            project.stdout(&["status"]).contains("ec2:DescribeSpotInstanceRequests")
        });

        let instance = moto::running().remove(0);
        cloud.proxy.state().market.give_notice(&instance, Duration::ZERO);
        moto::call("TerminateInstances", &[("InstanceId.1", &instance)]);
        wait_until("the job runs again", || job(1).starts_with("RUNNING 1"));
        assert_eq!(project.json(&["history"])["total"]["interruptions"], 1);
        assert_eq!(
            cloud.proxy.count("DescribeSpotInstanceRequests"),
            1,
            "a refused call is not repeated at once"
        );
    });
}

#[test]
fn a_notice_outlasts_a_restart_after_which_notices_cannot_be_read() {
    isolated(|| {
        let (slurm, cloud) = (Slurm::start(""), Cloud::start());
        cloud.moto.boot_instances();
        let project = cloud
            .project("{type: queue, max_cores: 2}", "c5.large: {market: spot, price_per_hour: 1}");
        let manager = project.start();
        wait_until("the placeholders are there", || !slurm.records().is_empty());
        slurm.submit(1, "");
        slurm.wait_until_all_run();
        let ends =
            cloud.proxy.state().market.give_notice(&moto::running()[0], Duration::from_mins(2));
        wait_until("it drains", || project.count("draining") == 1);
        let taken_back = || column(&project.json(&["status"])["drones"], "taken_back");
        assert_eq!(taken_back(), [ends.to_string()]);

        drop(manager);
        cloud.proxy.state().denied = vec!["DescribeSpotInstanceRequests"];
        let _manager = project.start();
        wait_until("it has listed", || project.has_alarm("site"));
        assert_eq!(taken_back(), [ends.to_string()]);
    });
}

#[test]
fn a_thousand_spot_drones_take_no_more_calls_in_a_cycle_than_one() {
    isolated(|| {
        let cloud = Cloud::start();
        cloud.proxy.state().market.spot.insert(("c5.large", super::ZONES[0]), 0.04);
        cloud.proxy.state().is_quick = true;
        let project =
            cloud.project("{type: utilisation, min_cores: 2000}", "c5.large: {market: spot}");
        project.edit("{type: slurm}", "{type: simulated}");
        let _manager = project.start();
        wait_until("all are launched", || {
            project.drones().iter().filter(|(_, state)| state != "requested").count() == 1000
        });
        let start = cloud.proxy.state().calls.len();
        let listings = cloud.proxy.count("DescribeInstances");
        wait_until("ten cycles have passed", || {
            cloud.proxy.count("DescribeInstances") >= listings + 10
        });
        let calls = cloud.proxy.state().calls[start..].to_vec();
        let count = |action: &str| calls.iter().filter(|call| *call == action).count();
        assert!(count("DescribeSpotInstanceRequests") >= 9, "{calls:?}");
        assert!(calls.len() <= count("DescribeInstances") * 2 + 3, "{calls:?}");
        assert_eq!(cloud.proxy.count("RunInstances"), 10);
    });
}
