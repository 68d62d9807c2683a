//! The whole manager on real Slurm, and on moto behind the faulty proxy.

use std::collections::BTreeSet;
use std::time::Duration;

use super::ec2::{ever_launched, project};
use super::isolated;
use super::moto::{self, Moto, element};
use super::proxy::{self, Proxy, THROTTLE, Trouble};
use super::slurm::Slurm;
use crate::support::{Project, wait_until};

fn behind_proxy(moto: &Moto, demand: &str) -> Project {
    let project = project(moto, demand, "");
    let config = project.read("dronekeeper.yaml").replace(moto::ENDPOINT, proxy::ENDPOINT);
    project.write("dronekeeper.yaml", config + "timeouts: {command: 5s}");
    project
}

/// Each instance's first drone and its place after it.
fn identities(instances: &[String]) -> BTreeSet<(String, String)> {
    let identity = |id: &String| {
        let description = moto::describe(id);
        let first = description.split_once("dronekeeper:first-drone").unwrap().1;
        (element(first, "value").to_owned(), element(&description, "amiLaunchIndex").to_owned())
    };
    instances.iter().map(identity).collect()
}

#[test]
fn throttling_a_lost_reply_and_a_late_listing_yield_each_instance_once() {
    isolated(|| {
        let (_slurm, moto, proxy) = (Slurm::start(""), Moto::start(), Proxy::start());
        proxy.state().launches.extend([THROTTLE, THROTTLE, Trouble::LostReply]);
        proxy.state().lag = Duration::from_hours(1);
        let project = behind_proxy(&moto, "{type: utilisation, min_cores: 10}");
        let _manager = project.start();
        wait_until("the retry has told what the lost reply held", || project.count("booting") == 5);
        wait_until("they are missed", || project.has_alarm("unlisted"));
        proxy.state().lag = Duration::ZERO;
        wait_until("they are listed", || project.count("integrating") == 5);
        assert_eq!((ever_launched().len(), proxy.count("RunInstances")), (5, 4));
        assert_eq!(project.query("SELECT id FROM history"), [""; 0], "no drone was given up");
    });
}

#[test]
fn short_capacity_is_taken_as_it_comes_and_listed_over_several_pages() {
    isolated(|| {
        let (_slurm, moto, proxy) = (Slurm::start(""), Moto::start(), Proxy::start());
        proxy.state().capacity = Some(3);
        proxy.state().page_size = Some(1);
        let project = behind_proxy(&moto, "{type: utilisation, min_cores: 10}");
        let manager = project.start();
        wait_until("three run", || project.count("integrating") == 3);
        wait_until("the provider's words show", || {
            project.stdout(&["status"]).contains("InsufficientInstanceCapacity: So says")
        });
        proxy.state().capacity = None;
        wait_until("the rest come unaided", || project.count("integrating") == 5);

        drop(manager);
        project.remove("drones.db");
        let _manager = project.start();
        wait_until("all are adopted", || project.drones().len() == 5);
        assert_eq!(ever_launched().len(), 5);
    });
}

#[test]
fn a_late_duplicate_is_found_and_ends_with_its_twin_once_drained() {
    isolated(|| {
        let (slurm, moto) = (Slurm::start(""), Moto::start());
        moto.boot_instances();
        let project = project(&moto, "{type: queue}", "");
        let _manager = project.start();
        wait_until("the placeholders are there", || !slurm.records().is_empty());
        slurm.submit(1, "");
        slurm.wait_until_all_run();
        moto.plant("lab", &project.drones()[0].0);
        wait_until("the drone drains", || {
            project.count("draining") == 1 && project.has_alarm("twins")
        });
        assert_eq!(moto::running().len(), 2);
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until("both are gone", || project.drones().is_empty() && moto::running().is_empty());
    });
}

#[test]
fn fifty_kills_under_a_stream_of_jobs_lose_no_job_and_no_machine() {
    isolated(|| {
        let (slurm, moto, proxy) = (Slurm::start(""), Moto::start(), Proxy::start());
        moto.boot_instances();
        let mut random = fastrand::Rng::with_seed(1);
        proxy.state().chaos = Some((4, random.fork()));
        proxy.state().lag = Duration::from_secs(1);
        let project = behind_proxy(&moto, "{type: queue, idle_timeout: 500ms, max_cores: 10}");
        let first = project.start();
        wait_until("the placeholders are there", || !slurm.records().is_empty());
        drop(first);

        for kill in 0..50 {
            let _manager = project.start();
            // Bursts and lulls, so that the pool grows and shrinks again and again.
            if kill % 8 < 2 {
                (0..random.u32(2..8)).for_each(|_| slurm.submit_lasting(random.u32(1..5)));
            }
            std::thread::sleep(Duration::from_millis(random.u64(20..3000)));
            assert!(moto::running().len() <= 5, "max_cores holds");
        }
        proxy.state().chaos = None;
        let _manager = project.start();
        slurm.assert_no_job_was_killed();
        wait_until("no drone is left", || project.drones().is_empty());
        slurm.wait_for_cycles(10);

        let instances = ever_launched();
        assert_eq!(
            (moto::running(), slurm.drone_records(), project.drones()),
            (vec![], vec![], vec![])
        );
        assert_eq!(identities(&instances).len(), instances.len(), "no drone had two machines");
        assert!(!project.read("log").contains("adopted"), "no machine was ever lost sight of");
        eprintln!("{} jobs ran on {} instances", slurm.lines("finished"), instances.len());
    });
}

#[test]
fn subnets_are_tried_in_turn_and_then_spot_falls_back_to_on_demand() {
    isolated(|| {
        let (_slurm, moto, proxy) = (Slurm::start(""), Moto::start(), Proxy::start());
        let other =
            moto::call("CreateSubnet", &[("VpcId", &moto.vpc), ("CidrBlock", "127.1.16.0/20")]);
        let (first, second) = (&moto.subnet, element(&other, "subnetId"));
        proxy.state().launches.extend([Trouble::Error(500, "InsufficientInstanceCapacity"); 3]);
        let project = behind_proxy(&moto, "{type: utilisation, min_cores: 2}");
        let keys = format!(
            "subnets: [{first}, {second}], market: spot, price_per_hour: 1, on_demand_price: 3, cores:"
        );
        // With so long an interval, only moving on within the cycle can get there.
        project.write(
            "dronekeeper.yaml",
            project
                .read("dronekeeper.yaml")
                .replace(" {cores:", &format!(" {{{keys}"))
                .replace("300ms", "1h"),
        );
        let _manager = project.start();
        wait_until("one boots", || project.count("booting") == 1);

        let tried = project.query("SELECT record ->> '$.batch.place' FROM history ORDER BY rowid");
        assert_eq!(
            tried,
            [format!("{first} spot"), format!("{second} spot"), format!("{first} on-demand")]
        );
        let instance = moto::describe(&moto::running()[0]);
        assert_eq!(
            (element(&instance, "subnetId"), element(&instance, "instanceLifecycle")),
            (second, "")
        );
        let status = project.json(&["status"]);
        assert_eq!(
            (&status["drones"][0]["price_per_hour"], &status["sites"][0]["health"]),
            (&3.0.into(), &"degraded".into())
        );
        assert!(status["sites"][0]["next_try"].is_string());
    });
}
