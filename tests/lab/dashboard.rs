//! The dashboard, in a real browser and by keyboard alone.

use std::fs::File;

use serde_json::json;

use super::browser::Browser;
use super::isolated;
use crate::client::{self, Client, READ_TOKEN, TOKEN};
use crate::support::{Project, column, repository, wait_for, wait_until};

/// From the button that has the focus, past `skipped` other controls of the dialog.
fn confirm(browser: &mut Browser, question: &str, skipped: usize) {
    browser.press("Enter");
    browser.wait_for_text("#question", question);
    (0..skipped).for_each(|_| browser.press("Tab"));
    browser.photograph("confirm");
    browser.press("Enter");
}

#[test]
fn the_demos_link_shows_the_pool_grow_and_drains_a_drone() {
    isolated(|| {
        let demo = std::fs::read_to_string(repository("site-configs/demo.yaml")).unwrap();
        // No drone may leave by itself while it is being picked.
        let project = Project::new(&demo.replace("idle_timeout: 4s", "idle_timeout: 1h"));
        let mut browser = Browser::open("about:blank");
        project.stdout(&["pause"]);
        let _manager = project
            .start_with(|command| command.stdout(File::create(project.path("out")).unwrap()));
        let link = wait_for("the link is printed", || {
            Some(
                project.read("out").split_once("The dashboard: ")?.1.split_once('\n')?.0.to_owned(),
            )
        });
        browser.call("Page.navigate", json!({ "url": link }));
        browser.wait_for_text("#drones", "No drones.");
        browser.wait_for_text("#waiting", "are paused");
        assert_eq!(browser.value("location.hash"), "");
        browser.focus("#job");
        let job = browser.text("#waiting td:nth-child(2)");
        browser.type_in(&job);
        browser.press("Enter");
        browser.wait_for_text("#explanation", "are paused");

        browser.focus("#controls button");
        confirm(&mut browser, "Unpause all sites?", 1);
        wait_until("the pool has grown", || {
            browser.text("#figures strong").parse().is_ok_and(|cores: u32| cores > 16)
        });
        browser.wait_for_text("#sites", "2 available");
        browser.wait_for_text("#decisions", "requested: jobs are waiting");

        let id = column(&project.json(&["status", "--site", "spare"])["drones"], "id").remove(0);
        browser.focus(&format!("[aria-label='Drain {id}']"));
        confirm(&mut browser, &format!("Drain {id}?"), 2);
        browser.wait_for_text(
            "#decisions",
            &format!("ended: drained by order of the API from 127.0.0.1 ({id})"),
        );
        wait_until("its row is gone", || !browser.text("#drones").contains(&id));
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
  sim: {type: simulated, machine_types: {one: {cores: 1, memory: 1GiB, boot_time: 0s}}}
  rude: {type: command, priority: 1, quota: {drones: 1}, launch: ./launch, list: 'true', terminate: 'true', machine_types: {m: {cores: 1, memory: 1GiB}}}",
        );
        let hostile = format!("<img src=x onerror=alert(1)><b>{}", "w".repeat(200));
        project.script("launch", &format!("echo '{hostile}' >&2; exit 1"));
        let (manager, client) = (project.start(), Client::of(&project));
        let mut browser = Browser::open(&client.url);
        let sign_in = |browser: &mut Browser, token| {
            browser.wait_for_text("#sign-in", "Sign in");
            browser.type_in(token);
            browser.press("Enter");
        };
        sign_in(&mut browser, "wrong");
        browser.wait_for_text("#refusal", "wrong");
        sign_in(&mut browser, READ_TOKEN);
        browser.wait_for_text("#figures strong", "10,000");
        browser.wait_for_text("#sites", &hostile);
        assert_eq!(browser.value("document.querySelectorAll('main img, main b').length"), 0);
        assert!(browser.value("document.querySelectorAll('*').length").as_u64().unwrap() < 2000);

        // A button keeps the focus while the page changes around it.
        browser.focus("#pages [data-action=next]");
        for page in ["Page 2", "Page 3"] {
            browser.press("Enter");
            browser.wait_for_text("#pages", page);
        }
        let id = column(&client.get("drones?limit=10000&site=sim")["drones"], "id").remove(7777);
        browser.focus("#filter input");
        browser.type_in(&id);
        wait_until("only that one is left", || {
            browser.value("document.querySelectorAll('#drones tbody tr').length") == 1
        });
        (0..3).for_each(|_| browser.press("Tab"));
        browser.press("Enter");
        browser.wait_for_text("#steps", "the pool is below min_cores");
        browser.photograph("story");
        browser.press("Escape");
        browser.press("Tab");
        confirm(&mut browser, "Drain", 2);
        browser.wait_for_text("#notice", "this token only reads");

        browser.resize(360, 740);
        browser.photograph("hostile-phone");
        assert_eq!(browser.value("document.documentElement.scrollWidth"), 360);
        browser.focus("[data-action=leave]");
        browser.press("Enter");
        sign_in(&mut browser, TOKEN);
        browser.wait_for_text("#figures", "Drones");
        drop(manager);
        browser.wait_for_text("#outage", "No news from the manager");
        assert_eq!(browser.complaints, [""; 0]);
    });
}
