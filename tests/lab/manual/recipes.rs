//! The recipes that start from the tutorial's file.

use serde_json::json;

use super::{Page, Tutorial, job, wait_for_job};
use crate::client::READ_TOKEN;
use crate::lab::slurm::submit_endless;
use crate::lab::{isolated, sh};
use crate::support::{column, text, wait_until};

#[test]
fn burst() {
    isolated(|| {
        let it = Tutorial::start();
        let page = it.follow("burst");
        it.fill_own_nodes();
        assert_eq!(it.project.drones(), []);
        let at_home = submit_endless("-t 5 --comment=no-burst");
        wait_for_job(&submit_endless("-t 5"), "drones RUNNING");
        page.shows(
            &it.project,
            &["explain", &at_home],
            "Why it waits: not admitted to the drones: its owner has opted out.",
        );
        assert!(it.project.stdout(&["explain", &at_home]).contains("in main."));
    });
}

#[test]
fn cap_the_month() {
    isolated(|| {
        let it = Tutorial::start();
        let (page, project) = (it.follow("cap-the-month"), &it.project);
        wait_until("it asks what was spent", || project.has_alarm("spending_unknown"));
        project.stdout(&["spent", "0"]);
        page.shows(
            project,
            &["status"],
            "Cost: 0.00 today, 0.00 of 100.00 in this month, and 0.00 at this rate by its end.",
        );
        it.slurm.submit(1, "-p drones -t 5");
        it.slurm.wait_until_all_run();
        project.stdout(&["spent", "100"]);
        wait_until("the money is gone", || project.has_alarm("budget"));
        it.slurm.release_jobs();
        it.slurm.assert_no_job_was_killed();
        wait_until("the drone has gone", || project.drones().is_empty());
        page.shows(
            project,
            &["explain", &submit_endless("-p drones -t 5")],
            "Why it waits: the monthly budget would be exceeded.",
        );
    });
}

/// Returns the job of the account `bio`, which must stay at home although the drone has had room.
fn only_physics_bursts(it: &Tutorial) -> String {
    it.fill_own_nodes();
    let bio = submit_endless("-t 5 --account bio");
    let physics = submit_endless("-t 5 --account physics");
    wait_for_job(&physics, "drones RUNNING");
    it.slurm.wait_for_cycles(5);
    sh(&format!("scancel {physics}"));
    wait_until("the drone has gone", || it.project.drones().is_empty());
    assert_eq!(job(&bio), "main PENDING");
    bio
}

#[test]
fn charge_by_account() {
    isolated(|| {
        let it = Tutorial::start();
        let page = it.follow("charge-by-account");
        let words = "Why it waits: not admitted to the drones: account bio has spent 0.00 of 0.00 in this month";
        page.shows(&it.project, &["explain", &only_physics_bursts(&it)], words);
        page.shows(&it.project, &["history", "--per", "account"], "USED CORE HOURS");
        assert_eq!(
            it.project.json(&["history", "--per", "account"])["usage"][0]["account"],
            "physics"
        );
    });
}

#[test]
fn who_may_burst() {
    isolated(|| {
        let it = Tutorial::start();
        let (page, words) = (
            it.follow("who-may-burst"),
            "Why it waits: not admitted to the drones: may_burst rules out its account.",
        );
        page.shows(&it.project, &["explain", &only_physics_bursts(&it)], words);
    });
}

#[test]
fn pay_less_by_waiting() {
    isolated(|| {
        let it = Tutorial::start();
        let page = it.follow("pay-less-by-waiting");
        it.fill_own_nodes();
        let [dear, cheap] = ["--time 1-0", "--time 1"].map(submit_endless);
        page.shows(&it.project, &["explain", &dear], "Why it waits: waiting for own or free nodes costs less than renting for it.\nRenting for it would cost up to 14.4");
        wait_for_job(&cheap, "drones RUNNING");
        assert_eq!(job(&dear), "main PENDING");
    });
}

#[test]
fn keep_drones_warm() {
    isolated(|| {
        let it = Tutorial::start();
        let mut warm = it.follow("keep-drones-warm").yaml();
        // The page's hours may not be those of the test.
        warm["demand"]["warm"][0]["when"] = json!("Mon-Sun");
        it.reload_with(warm);
        wait_until("one is ready", || it.project.count("available") == 1);
        let drones = it.project.drones();
        it.slurm.wait_for_cycles(20);
        wait_for_job(&submit_endless("-p drones -t 5"), "drones RUNNING");
        wait_until("there is no room for the next", || it.project.has_alarm("warm"));
        assert_eq!(it.project.drones(), drones);
    });
}

#[test]
fn maintenance() {
    isolated(|| {
        let (it, page) = (Tutorial::start(), Page::read("recipes/maintenance"));
        let command = page.0.split("```sh\n").nth(1).unwrap().split("```").next().unwrap();
        sh(&command.replace("2026-03-09T08:00", "now+1hour"));
        let long = submit_endless("-p drones -t 120");
        page.shows(
            &it.project,
            &["explain", &long],
            "Why it waits: reservation maintenance holds every new node from",
        );
        it.slurm.submit(1, "-p drones -t 5");
        it.slurm.wait_until_all_run();
        it.slurm.release_jobs();
        it.project.stdout(&["wind-down"]);
        it.slurm.assert_no_job_was_killed();
        sh("scontrol delete ReservationName=maintenance");
        it.project.stdout(&["unpause"]);
        wait_for_job(&long, "drones RUNNING");
    });
}

#[test]
fn back_up_and_upgrade() {
    isolated(|| {
        let it = Tutorial::start();
        let page = it.follow("back-up-and-upgrade");
        let Tutorial { slurm, project, manager } = it;
        slurm.submit(1, "-p drones -t 5");
        wait_until("its drone serves", || project.count("available") == 1);
        project.stdout(&["backup", "copy.db"]);
        manager.stop();
        let _manager = project.start_leading();
        for words in ["stopped, leaving 1 drone running", "starts with 1 drone"] {
            wait_until(words, || page.0.contains(words) && project.read("log").contains(words));
        }
        let copy = project.json(&["status", "--registry", "copy.db"]);
        assert_eq!(column(&copy["drones"], "id"), [project.drones().remove(0).0]);
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
    });
}

#[test]
fn tell_users() {
    isolated(|| {
        let it = Tutorial::start();
        it.project.write("read.token", READ_TOKEN);
        it.project.stdout(&["pause"]);
        let page = it.follow("tell-users");
        wait_until("it is paused", || it.project.read("log").contains("pause all"));
        let (job, words) =
            (submit_endless("-p drones"), "dronekeeper tutorial: launches at site here are paused");
        wait_until(words, || {
            page.0.contains(words) && sh("squeue --me -O JobID,admin_comment:80").contains(words)
        });
        let mut explain = it.project.command(&["explain", &job]);
        explain.env("DRONEKEEPER_CONFIG", "none").env("DRONEKEEPER_TOKEN_FILE", "read.token");
        let answer = explain.env("DRONEKEEPER_URL", "http://127.0.0.1:9615").output().unwrap();
        assert!(text(&answer.stdout).contains("are paused"), "{answer:?}");
    });
}
