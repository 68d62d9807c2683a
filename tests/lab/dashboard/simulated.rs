//! On the simulated cluster, which can have more drones than the lab.

use std::fs::File;

use serde_json::json;

use super::{assert_every_view_fits, open_tab, order, wait_for_chart};
use crate::client::{self, Client, READ_TOKEN, TOKEN};
use crate::lab::browser::Browser;
use crate::lab::isolated;
use crate::support::{Manager, Project, column, repository, wait_for, wait_until};

/// Returns the link that it prints.
fn start_demo(project: &Project) -> (Manager, String) {
    let manager =
        project.start_with(|command| command.stdout(File::create(project.path("out")).unwrap()));
    let link = wait_for("the link is printed", || {
        Some(project.read("out").split_once("The dashboard: ")?.1.split_once('\n')?.0.to_owned())
    });
    (manager, link)
}

#[test]
fn the_demos_link_shows_the_pool_grow_and_a_restarted_demo_asks_for_its_new_link() {
    isolated(|| {
        let demo = std::fs::read_to_string(repository("site-configs/demo.yaml")).unwrap();
        // No drone may leave by itself while it is being picked.
        let project = Project::new(&demo.replace("idle_timeout: 4s", "idle_timeout: 1h"));
        let mut browser = Browser::open("about:blank");
        project.stdout(&["pause"]);
        let (manager, link) = start_demo(&project);
        browser.go_to(&link);
        browser.wait_for_text("#waiting", "are paused");
        assert_eq!(browser.value("location.hash"), "");
        browser.activate("#waiting a");
        browser.wait_for_text("#explanation", "are paused");

        order(&mut browser, "#controls button", "Unpause all sites?");
        wait_until("the pool has grown", || {
            browser.text("#figures strong").parse().is_ok_and(|cores: u32| cores > 16)
        });
        browser.wait_for_text("#sites", "2 available");

        let id = column(&project.json(&["status", "--site", "spare"])["drones"], "id").remove(0);
        browser.activate("#sites a[href*=spare]");
        order(&mut browser, &format!("[aria-label='Drain {id}']"), &format!("Drain {id}?"));
        browser.wait_for_text("#ended", &id);

        // What is stored while the manager runs outlasts a `kill -9`.
        wait_until("the decision is stored", || {
            project
                .query_in("demo.db", "SELECT value FROM facts WHERE name = 'recent'")
                .concat()
                .contains("ended: drained by order")
        });
        drop(manager);
        let (_manager, link) = start_demo(&project);
        browser.wait_for_text("#sign-in", "Open the link that it has printed");
        assert!(!browser.text("body").contains("token_file"));
        browser.go_to(&format!("{link}&all=decisions"));
        browser.wait_for_text(
            "#decisions",
            &format!("ended: drained by order of the API from 127.0.0.1 ({id})"),
        );
        assert_eq!(browser.complaints, [""; 0]);
    });
}

#[test]
fn ten_thousand_drones_and_hostile_words_fit_a_phone() {
    isolated(|| {
        let project = client::project(
            "name: test
interval: 1s
batch_system: {type: simulated, jobs: {per_wave: 0}}
demand: {type: queue, min_cores: 10000}
sites:
  sim: {type: simulated, machine_types: {one: {cores: 1, memory: 1GiB, boot_time: 0s, price_per_hour: 12.5}}}
  rude: {type: command, priority: 1, quota: {drones: 1}, launch: ./launch, list: 'true', terminate: 'true', machine_types: {m: {cores: 1, memory: 1GiB}}}",
        );
        let hostile = format!("<img src=x onerror=alert(1)><b>{}", "w".repeat(200));
        project.script("launch", &format!("echo '{hostile}' >&2; exit 1"));
        let (_manager, client) = (project.start(), Client::of(&project));
        let mut browser = Browser::open(&client.url);
        let sign_in = |browser: &mut Browser, token| {
            browser.wait_for_text("#sign-in", "api.token_file");
            browser.type_in(token);
            browser.press("Enter");
        };
        sign_in(&mut browser, "wröng");
        browser.wait_for_text("#refusal", "wrong");
        sign_in(&mut browser, READ_TOKEN);
        browser.wait_for_text("#figures strong", "10,000");
        browser.wait_for_text("#sites", &hostile);
        wait_for_chart(&mut browser, "drones", "at most 10,00");
        assert_every_view_fits(&mut browser, "hostile");
        assert_eq!(browser.count("main img, main b"), 0);
        assert!(browser.count("*") < 2000);

        // Next is near the search, and keeps the focus while the page changes around it.
        open_tab(&mut browser, "drones");
        browser.focus("#filter input");
        (0..4).for_each(|_| browser.press("Tab"));
        for page in ["Page 2 of", "Page 3 of"] {
            assert_eq!(browser.focused(), "Next");
            browser.press("Enter");
            browser.wait_for_text("#pages", page);
        }

        // When the last page has emptied, the one before it is shown.
        browser.activate("[data-action=leave]");
        sign_in(&mut browser, TOKEN);
        browser.go_to(&format!("{}/#tab=drones&site=sim&page=400", client.url));
        browser.wait_for_text("#pages", "Page 400 of 400");
        project.stdout(&["pause"]);
        let last = column(&client.get("drones?site=sim&skip=9975")["drones"], "id");
        assert_eq!(client.call("POST", "drain", &json!({ "drones": last }).to_string()).0, 202);
        browser.wait_for_text("#pages", "Page 399 of 399");
        wait_until("it is full", || browser.count("#drones tbody tr") == 25);
        assert_eq!(browser.complaints, [""; 0]);
    });
}

#[test]
fn the_report_of_a_replay_has_one_scale_for_its_pools_and_fits_a_phone() {
    isolated(|| {
        let project = Project::new(
            "name: test
batch_system: {type: simulated}
demand: {type: queue}
sites: {sim: {type: simulated, machine_types: {m: {cores: 4, memory: 8GiB, price_per_hour: 1}}}}",
        );
        let job = |id: u32| {
            format!("{id} {} -1 3600 4 -1 -1 4 7200 -1 1 1 1 -1 1 -1 -1 -1\n", id / 40 * 20_000)
        };
        project.write(
            "small.yaml",
            project.read("dronekeeper.yaml").replace("queue", "queue, max_cores: 8"),
        );
        project.write("jobs.swf", (1..=200).map(job).collect::<String>());
        project.stdout(&[
            "simulate",
            "--trace",
            "jobs.swf",
            "--idle-timeout",
            "1m,1h,9h",
            "--compare",
            "small.yaml",
            "--html",
            "report.html",
        ]);
        let mut browser =
            Browser::open(&format!("file://{}", project.path("report.html").display()));
        browser.wait_for_text("body", "Demand and supply");
        for width in [1280, 360] {
            browser.resize(width, 4200);
            browser.photograph(&format!("report-{width}"));
            assert_eq!(browser.flaws_of_layout(), json!([]), "at {width}");
            let axes = browser.value(
                "[...document.querySelectorAll('[aria-label^=Demand] svg')].filter(it => it.checkVisibility())
                    .map(svg => [...svg.querySelectorAll('text')].map(it => it.outerHTML).join())",
            );
            assert_eq!(axes, json!(vec![&axes[0]; 6]));
        }
    });
}
