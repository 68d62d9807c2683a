//! Prices and sizes that the configuration leaves to EC2.

use serde_json::json;

use super::{Cloud, ZONES, ever_launched};
use crate::lab::slurm::Slurm;
use crate::lab::{isolated, moto, sh};
use crate::support::{Project, column, text, wait_until};

const ONE_DRONE: &str = "{type: utilisation, min_cores: 2, max_cores: 2}";

fn drones(project: &Project, field: &str) -> Vec<String> {
    column(&project.json(&["status"])["drones"], field)
}

#[test]
fn spot_prices_choose_the_place_follow_the_market_and_outlast_an_outage() {
    isolated(|| {
        let (_slurm, cloud) = (Slurm::start(""), Cloud::start());
        let prices = [
            (("c5.large", ZONES[0]), 0.5),
            (("c5.large", ZONES[1]), 0.4),
            (("c5a.large", ZONES[0]), 0.45),
            (("c5a.large", ZONES[1]), 0.3),
        ];
        cloud.proxy.state().market.spot = prices.into();
        cloud.proxy.state().sold_out = vec![("c5a.large", cloud.subnets[1].clone())];
        let project =
            cloud.project(ONE_DRONE, "m: {instance_type: [c5.large, c5a.large], market: spot}");
        project.edit("sites:", "budget: {per_hour: 10}\nsites:");
        let mut manager = project.start();
        wait_until("the cheapest that has room is taken", || {
            drones(&project, "state") == ["integrating"]
        });
        assert_eq!(drones(&project, "place"), [format!("c5.large {} spot", cloud.subnets[1])]);
        assert_eq!(
            (drones(&project, "price_per_hour"), cloud.proxy.count("RunInstances")),
            (vec!["0.4".to_owned()], 2)
        );

        cloud.proxy.state().market.spot.insert(("c5.large", ZONES[1]), 4.0);
        wait_until("the price follows", || drones(&project, "price_per_hour") == ["4.0"]);
        let total = project.json(&["history"])["total"].clone();
        let mean = total["cost"].as_f64().unwrap() / (total["core_hours"].as_f64().unwrap() / 2.0);
        assert!((0.39..3.9).contains(&mean), "each price holds for its own time: {total}");

        cloud.proxy.state().market.is_down = true;
        manager.kill_and_start(&project);
        wait_until("the outage shows", || {
            project.stdout(&["status"]).contains("ec2:DescribeSpotPriceHistory")
        });
        project.edit("min_cores: 2, max_cores: 2", "min_cores: 4, max_cores: 4");
        cloud.proxy.state().sold_out.push(("c5a.large", cloud.subnets[0].clone()));
        manager.reload();
        wait_until("the budget goes by the stored prices", || {
            let mut prices = drones(&project, "price_per_hour");
            prices.sort();
            project.count("integrating") == 2 && prices == ["0.5", "4.0"]
        });
    });
}

#[test]
fn a_written_price_wins_and_a_fallback_costs_the_list_price() {
    isolated(|| {
        let (_slurm, cloud) = (Slurm::start(""), Cloud::start());
        cloud.proxy.state().market.on_demand = [("c5.large", 0.097), ("m5.large", 0.115)].into();
        cloud.proxy.state().market.spot = [(("c5.large", ZONES[0]), 0.04)].into();
        let types = "m5.large: {}, written: {instance_type: m5.large, price_per_hour: 7}, c5.large: {market: spot, on_demand_fallback: true}";
        let project = cloud.project(ONE_DRONE, types);
        let table = project.stdout(&["check", "--connect"]);
        let price_of = |name: &str| {
            let row = table.lines().find(|row| row.split_whitespace().nth(1) == Some(name));
            row.unwrap().split_whitespace().last().unwrap().to_owned()
        };
        assert_eq!(["m5.large", "written", "c5.large"].map(price_of), ["0.115", "7", "0.04"]);

        cloud.proxy.state().has_no_spot = true;
        project.edit("m5.large: {}, ", "");
        project.edit("price_per_hour: 7", "price_per_hour: 7, quota: {drones: 0}");
        let _manager = project.start();
        wait_until("it falls back", || drones(&project, "state") == ["integrating"]);
        assert_eq!(drones(&project, "price_per_hour"), ["0.097"]);
    });
}

#[test]
fn the_price_is_that_of_what_the_image_and_the_template_ask_for() {
    isolated(|| {
        let (_slurm, cloud) = (Slurm::start(""), Cloud::start());
        cloud.proxy.state().market.on_demand = [("c5.large", 0.1)].into();
        cloud.proxy.state().market.spot = [(("c5.large", ZONES[0]), 0.04)].into();
        for (name, key, value) in [
            ("spot", "InstanceMarketOptions.MarketType", "spot"),
            ("alone", "Placement.Tenancy", "dedicated"),
        ] {
            moto::call(
                "CreateLaunchTemplate",
                &[("LaunchTemplateName", name), (&format!("LaunchTemplateData.{key}"), value)],
            );
        }
        let price = |keys: &str| {
            let table = cloud
                .project(ONE_DRONE, &format!("c5.large: {{{keys}}}"))
                .stdout(&["check", "--connect"]);
            table
                .lines()
                .find(|row| row.starts_with("AWS"))
                .unwrap()
                .split_whitespace()
                .last()
                .unwrap()
                .to_owned()
        };
        assert_eq!(
            ["", "launch_template: spot", "launch_template: alone"].map(price),
            ["0.1", "0.04", "0.3"]
        );
        cloud.proxy.state().market.has_licensed_images = true;
        assert_eq!(price("keep_volumes: true"), "0.2");
    });
}

#[test]
fn without_the_new_rights_all_goes_on_and_no_price_is_taken_for_zero() {
    isolated(|| {
        let (_slurm, cloud) = (Slurm::start(""), Cloud::start());
        cloud.proxy.state().denied = vec![
            "GetProducts",
            "DescribeSubnets",
            "DescribeInstanceTypes",
            "DescribeSpotPriceHistory",
            "GetRole",
        ];
        let project = cloud.project(ONE_DRONE, "c5.large: {cores: 2, memory: 2000MiB}");
        assert!(
            project
                .stdout(&["check", "--connect"])
                .contains("pricing:GetProducts: AccessDeniedException")
        );
        project.write("jobs.swf", "1 0 -1 600 2 -1 -1 -1 -1 -1 1 1 1 -1 -1 -1 -1 -1\n");
        let replay = project.run(&["simulate", "--trace", "jobs.swf"]);
        let warning = "the price of AWS/c5.large is not known, so the costs lack its drones";
        assert!(replay.status.success() && text(&replay.stderr).contains(warning), "{replay:?}");
        let manager = project.start();
        wait_until("one is launched", || drones(&project, "state") == ["integrating"]);
        assert!(project.has_alarm("unpriced") && drones(&project, "price_per_hour") == ["null"]);
        wait_until("its time shows as unpriced", || {
            project.json(&["history"])["total"]["unpriced_core_hours"].as_f64() > Some(0.0)
        });
        assert!(
            text(&project.run(&["history", "--per", "user"]).stderr)
                .contains("whose price is not known")
        );

        project.edit("min_cores: 2, max_cores: 2}", "min_cores: 4}\nbudget: {per_hour: 10}");
        project.failure(&["check", "--connect"], 1);
        manager.reload();
        wait_until("a budget stops the launches", || {
            project.stdout(&["status"]).contains("so it is not launched")
        });
        assert_eq!(ever_launched().len(), 1);

        cloud.proxy.state().market.on_demand.insert("c5.large", 0.097);
        cloud.proxy.state().denied.clear();
        wait_until("the price has come for both", || {
            drones(&project, "price_per_hour") == ["0.097", "0.097"]
        });
        assert_eq!(project.json(&["history"])["total"]["unpriced_core_hours"], 0.0);
    });
}

#[test]
fn a_size_that_is_left_out_comes_from_ec2_less_the_kernels_share() {
    isolated(|| {
        let (slurm, cloud) = (Slurm::start(""), Cloud::start());
        cloud.moto.boot_instances();
        let types = "c5.large: {price_per_hour: 1}, g5.2xlarge: {price_per_hour: 2, gpu_type: a10g}, c7a.xlarge: {price_per_hour: 3, memory: 1GiB}";
        let project = cloud.project("{type: queue}", types);
        assert!(project.stdout(&["slurm", "conf"]).contains("GresTypes=gpu"));
        let manager = project.start();
        let nodes = || {
            sh(
                "scontrol -a --future -o show node | sed -En 's/.*CPUTot=([0-9]+).*Gres=([^ ]+).*RealMemory=([0-9]+).*ThreadsPerCore=([0-9]+).*/\\1 \\4 \\3 \\2/p' | sort -u",
            )
        };
        wait_until("the placeholders are there", || nodes().lines().count() == 3);
        assert_eq!(nodes(), "2 2 3635 (null)\n4 1 1024 (null)\n8 2 30873 gpu:a10g:1");
        slurm.submit(1, "--mem 3600");
        slurm.wait_until_all_run();
        assert_eq!(moto::element(&moto::describe(&moto::running()[0]), "instanceType"), "c5.large");

        // The sizes are in the registry by now.
        assert!(manager.stop().success());
        cloud.proxy.state().denied = vec!["DescribeInstanceTypes"];
        assert!(project.stdout(&["check"]).contains("30873MiB"));
        let _manager = project.start();
        slurm.wait_for_cycles(5);
        assert_eq!(drones(&project, "state"), ["available"]);

        project.edit("c7a.xlarge", "c7a.xxlarge");
        cloud.proxy.state().denied.clear();
        assert!(
            text(&project.run(&["check", "--connect"]).stdout)
                .contains("eu-central-1 has no instance type c7a.xxlarge")
        );
        assert!(project.failure(&["slurm", "conf"], 1).contains("write its cores and memory"));
    });
}

#[test]
fn init_picks_the_cheapest_type_that_leaves_the_node_its_memory() {
    isolated(|| {
        let (cloud, project) = (Cloud::start(), Project::new(""));
        let prices = [
            ("t3.2xlarge", 0.38),
            ("m5.2xlarge", 0.46),
            ("m6a.2xlarge", 0.41),
            ("m6a.4xlarge", 0.83),
            ("r6a.4xlarge", 1.09),
            ("r5.4xlarge", 1.22),
            ("g5.2xlarge", 1.52),
        ];
        cloud.proxy.state().market.on_demand = prices.into();
        project.write(
            "slurm.conf",
            "NodeName=DEFAULT State=CLOUD\nNodeName=c[1-4] CPUs=8 RealMemory=30000\n\
             NodeName=m[1-4] CPUs=16 RealMemory=64000\nNodeName=g1 CPUs=8 RealMemory=30000 Gres=gpu:a10g:1\n\
             NodeName=x1 CPUs=9999 RealMemory=1000",
        );
        let init = || {
            let output = project.run(&["init", "--from", "slurm.conf", "--region", "eu-central-1"]);
            project.write("dronekeeper.yaml", output.stdout);
            let types = project.json(&["check"])["sites"]["aws"]["machine_types"].clone();
            (json!(["c", "m", "g"].map(|name| &types[name]["instance_type"])), text(&output.stderr))
        };
        let (chosen, warnings) = init();
        assert_eq!(chosen, json!(["m6a.2xlarge", "r6a.4xlarge", "g5.2xlarge"]));
        assert!(warnings.contains("no instance type in eu-central-1 fits x"), "{warnings}");

        cloud.proxy.state().denied = vec!["GetProducts"];
        let (chosen, warnings) = init();
        assert_eq!(chosen, json!(["m5a.2xlarge", "i3.4xlarge", "g5.2xlarge"]));
        assert!(
            warnings.contains("chose by size, for want of prices: pricing:GetProducts"),
            "{warnings}"
        );
    });
}
