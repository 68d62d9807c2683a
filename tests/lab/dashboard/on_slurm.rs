//! On real Slurm, whose job ids have eight digits.

use serde_json::json;

use super::{TABS, assert_every_view_fits, open_tab, order, wait_for_chart};
use crate::client::{API, Client, READ_TOKEN, TOKEN};
use crate::lab::browser::Browser;
use crate::lab::slurm::{Slurm, submit_endless};
use crate::lab::{command_site, isolated, sh};
use crate::support::{Project, column, wait_until};

const URL: &str = "http://127.0.0.1:9615";
const FIRST_JOB: &str = "41234567";

/// A second of a drone costs 0.01. Five further sites can launch nothing that the jobs could use.
fn pool(demand_keys: &str) -> (Slurm, Project) {
    let slurm = Slurm::start(&format!("FirstJobId={FIRST_JOB}\nMaxArraySize=2000"));
    let paid =
        "paid: {cores: 2, memory: 2000MiB, features: [drone], boot_time: 2s, price_per_hour: 36}";
    let project = command_site::project(
        "",
        &format!("{{type: queue, idle_timeout: 1h, {demand_keys}}}"),
        paid,
    );
    let others: String = (1..=5).map(other_site).collect();
    let budget = "budget: {per_hour: 500, per_month: 25000}\n";
    let api = API.replace("127.0.0.1:0", "127.0.0.1:9615");
    project.edit("sites:\n", &format!("{api}{budget}sites:\n{others}"));
    project.write("api.token", TOKEN);
    project.write("read.token", READ_TOKEN);
    project.stdout(&["spent", "0"]);
    (slurm, project)
}

fn other_site(number: u32) -> String {
    format!(
        "  other{number}: {{type: command, launch: 'false', list: 'true', terminate: 'true', \
         machine_types: {{tiny: {{cores: 1, memory: 10MiB, placeholders: 0}}}}}}\n"
    )
}

fn ask_why(browser: &mut Browser, job: &str, answer: &str) {
    browser.fill("#job", job);
    browser.press("Enter");
    browser.wait_for_text("#explanation", answer);
}

#[test]
fn an_answer_follows_its_cause_and_unknown_is_never_zero_across_a_restart() {
    isolated(|| {
        let (slurm, project) = pool("max_cores: 2");
        project.stdout(&["pause"]);
        let manager = project.start_leading();
        let mut browser = Browser::open(&format!("{URL}/#token={TOKEN}"));
        browser.wait_for_text("#waiting", "No job waits.");
        wait_until("jobs are accepted", || !slurm.records().is_empty());
        slurm.submit_idle(1, "-t 5 -c 2");
        slurm.submit_idle(1, "-t 5 --array 1-1200");
        browser.wait_for_text("#figures", "1,201");
        browser.wait_for_text("#waiting", FIRST_JOB);
        assert_eq!(browser.value("[...document.querySelectorAll('#sites li')].filter(it => it.getBoundingClientRect().bottom <= it.closest('section').getBoundingClientRect().bottom).length"), 6);

        ask_why(&mut browser, &format!(" #{FIRST_JOB}"), "launches at site spare are paused");
        assert_every_view_fits(&mut browser, "queue");
        open_tab(&mut browser, "pool");
        for bad in ["", "my job"] {
            ask_why(&mut browser, bad, "Type a job's id");
            ask_why(&mut browser, "3", "Job 3 is not waiting");
        }
        ask_why(&mut browser, FIRST_JOB, "are paused");
        project.stdout(&["unpause"]);
        browser.wait_for_text("#explanation", &format!("Job {FIRST_JOB} is not waiting"));
        browser.wait_for_text("#figures", "1,200");

        // A manager that hangs leaves its last figures standing.
        sh(&format!("kill -STOP {}", manager.pid()));
        browser.wait_for_text("#outage", "has not answered");
        browser.value("new Promise(done => setTimeout(done, 2000))");
        assert!(
            browser.text("#figures").contains("1,200")
                && browser.text("#waiting").contains("max_cores")
        );
        sh(&format!("kill -CONT {}", manager.pid()));
        wait_until("it answers again", || browser.text("#outage").is_empty());

        // The outage is in sight at the foot of the page.
        browser.resize(360, 740);
        browser.value("scrollTo(0, 1e6)");
        manager.stop();
        browser.wait_for_text("#outage", "The figures are from");
        let outage = browser.text("#outage");
        assert!(
            outage.contains("s ago") && outage.contains("tries again") && !outage.contains("fetch"),
            "{outage}"
        );
        assert_eq!(
            browser.value(
                "scrollY > 500 && document.querySelector('#outage').getBoundingClientRect().top"
            ),
            0
        );
        browser.photograph("outage-360");
        browser.resize(1280, 1100);

        project.script("bin/scontrol", "echo 'Unable to contact slurm controller' >&2; exit 1");
        let _manager = project.start_leading();
        browser.wait_for_text("#waiting", "Not known");
        browser.wait_for_text("#explanation", "Not known, as there is no fresh view");
        wait_until("the outage is over", || browser.text("#outage").is_empty());
        assert_eq!(browser.text("#figures").matches("unknown").count(), 2);
        let client = Client::at(URL);
        assert_eq!(client.get("plan")["waiting"], json!(null));
        assert!(!client.open("/metrics").1.contains("dronekeeper_demand_cores"));
        for span in ["hour", "day", "week", "month"] {
            browser.activate(&format!("#spans a[href*={span}]"));
            browser.wait_for_text("#spans [aria-current=true]", &span[1..]);
            wait_for_chart(&mut browser, "jobs", "at most 1,201");
            wait_for_chart(&mut browser, "cost", "Cost: at most 36.00");
        }
        browser.wait_for_text("#decisions", "Unable to contact");
        browser.photograph("slurm-down");

        project.remove("bin/scontrol");
        browser.wait_for_text("#figures", "1,200");
        open_tab(&mut browser, "events");
        wait_until("the alarm has cleared", || {
            browser.text("#alarms").contains("stale")
                && !browser.text("#alarms").contains("not yet")
        });
        browser.wait_for_text("#orders", "unpause all launches");
        assert_eq!(browser.complaints, [""; 0]);
    });
}

#[test]
fn a_drained_drone_keeps_its_story_and_its_cost() {
    isolated(|| {
        let (slurm, project) = pool("max_cores: 4");
        let manager = project.start_leading();
        wait_until("jobs are accepted", || !slurm.records().is_empty());
        slurm.submit(1, "-t 5 -c 2 -A physics");
        slurm.submit(1, "-t 5 -c 1 -A '=2+5'");
        slurm.wait_until_all_run();
        slurm.wait_for_cycles(10);
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        project.stdout(&["pause"]);
        let mut ids = column(&project.json(&["status"])["drones"], "id");
        ids.sort();

        let mut browser = Browser::open(&format!("{URL}/#tab=drones&token={TOKEN}"));
        let drain = format!("[aria-label='Drain {}']", ids[0]);
        browser.activate(&drain);
        browser.wait_for_text("#question", "Drain");
        browser.press("Escape");
        browser.wait_for_text("#notice", "No order was given");
        order(&mut browser, &drain, &format!("Drain {}?", ids[0]));
        wait_until("its row has gone", || !browser.text("#drones").contains(&ids[0]));
        wait_until("the next row has the focus", || browser.focused() == ids[1]);

        // An open story goes on.
        browser.press("Enter");
        browser.wait_for_text("#steps", "so far");
        project.stdout(&["drain", &ids[1]]);
        browser.wait_for_text("#steps", "ended");
        browser.press("Escape");
        wait_until("the heading has the focus", || browser.focused() == "Drones");

        manager.stop();
        let _manager = project.start_leading();
        browser.fill("#filter input", &ids[0].to_uppercase());
        wait_until("only that one is found", || browser.count("#ended tbody tr") == 1);
        browser.press("Enter");
        browser.wait_for_text("#steps", &format!("the API from 127.0.0.1: drain {}", ids[0]));
        browser.photograph("story");

        // A colleague who may only read is sent that view.
        let link = browser.value("location.href").as_str().unwrap().to_owned();
        assert!(!link.contains(TOKEN));
        browser.value("sessionStorage.clear()");
        browser.go_to("about:blank");
        browser.go_to(&link);
        browser.fill("#token", READ_TOKEN);
        browser.press("Enter");
        browser.wait_for_text("#steps", &format!("drain {}", ids[0]));
        browser.resize(360, 740);
        browser.photograph("story-360");
        assert_eq!(browser.flaws_of_layout(), json!([]));
        browser.press("Escape");
        browser.fill("#filter input", "");
        assert_every_view_fits(&mut browser, "ended");

        open_tab(&mut browser, "money");
        let bill = project.json(&["history", "--per", "account"]);
        let cost = bill["total"]["cost"].as_f64().unwrap();
        assert!(cost > 0.05, "{bill}");
        let shown = browser.value(&format!(
            "({cost}).toLocaleString([], {{minimumFractionDigits: 2, maximumFractionDigits: 2}})"
        ));
        for (card, part) in [
            ("#bill", "physics"),
            ("#bill", shown.as_str().unwrap()),
            ("#costs", "of a budget of 25,000.00"),
            ("#costs", "Forecast"),
            ("#unused", "Used by jobs"),
        ] {
            browser.wait_for_text(card, part);
        }
        wait_for_chart(&mut browser, "month", "Budget: at most 25,000.00");
        browser.activate("[data-action=download]");
        let csv = project.stdout(&["history", "--per", "account", "--csv"]);
        wait_until("the bill is saved", || {
            sh("cat downloads/test-account-*.csv 2>/dev/null || true") == csv.trim()
        });
        assert!(csv.contains(",'=2+5,"), "{csv}");
        browser.activate("#payers a[href*=user]");
        browser.wait_for_text("#bill", "root");
        assert_eq!(browser.complaints, [""; 0]);
    });
}

#[test]
fn only_what_can_be_ordered_is_offered_and_a_retired_site_freezes_nothing() {
    isolated(|| {
        let (slurm, project) = pool("max_cores: 2");
        let manager = project.start_leading();
        wait_until("jobs are accepted", || !slurm.records().is_empty());
        submit_endless("-t 5");
        wait_until("the job runs", || sh("squeue -h -o %T") == "RUNNING");
        let mut browser = Browser::open(&format!("{URL}/#token={READ_TOKEN}"));
        for tab in TABS {
            open_tab(&mut browser, tab);
        }
        assert_eq!((browser.count("#sites li"), browser.count("#drones tbody tr")), (6, 1));
        assert_eq!(
            browser.count("[data-action]:not([data-action=leave], [data-action=download])"),
            0
        );

        browser.go_to(&format!("{URL}/#tab=drones&site=other1&token={TOKEN}"));
        browser.wait_for_text("#drones", "No living drone matches");
        project.edit(&other_site(1), "");
        manager.reload();
        browser.wait_for_text("#drones", "other1 is not configured");
        project.stdout(&["wind-down", "--no-wait"]);
        browser.wait_for_text("#banners", "Winding down");
        assert_eq!(browser.text("#outage"), "");

        // An order that kills jobs starts on Cancel.
        browser.go_to(&format!("{URL}/#tab=drones"));
        browser.activate("[data-action=force]");
        browser.wait_for_text("#consequence", "is killed");
        browser.press("Enter");
        browser.wait_for_text("#notice", "No order was given");
        browser.activate("[data-action=unpause]");
        browser.wait_for_text("#consequence", "This ends the wind-down");
        browser.press("Enter");
        wait_until("the banner has gone", || !browser.text("#banners").contains("Winding down"));
        assert_eq!(sh("squeue -h -o %T"), "RUNNING");

        // This message has a time, which the manager writes in UTC.
        project.script(
            "site",
            &format!(
                "[[ $1 != launch ]] && exec {} \"$@\"; exit 75",
                crate::support::repository("tests/lab/site").display()
            ),
        );
        project.edit("max_cores: 2", "max_cores: 8");
        manager.reload();
        submit_endless("-t 5 -c 2");
        open_tab(&mut browser, "pool");
        browser.wait_for_text("#waiting", "paused until");
        let is_local = "[...document.querySelectorAll('#waiting time, #banners time')].map(it => \
                        it.innerText.endsWith(new Date(Date.parse(it.dateTime) + 345 * 60000).toISOString().slice(11, 19)))";
        let times = browser.value(is_local);
        assert!(times[0] == true && !times.as_array().unwrap().contains(&json!(false)), "{times}");
        assert_eq!(browser.value(r"document.body.innerText.match(/\d\dZ/)"), json!(null));
        assert_eq!(browser.complaints, [""; 0]);
    });
}
