//! What the owner of a job can find out, who has neither the configuration nor the registry.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use super::command_site::{RACK, launches, project};
use super::slurm::{Slurm, submit_endless};
use super::{isolated, on_newer_slurm, sh};
use crate::client::{self, API, Client, READ_TOKEN, TOKEN};
use crate::support::{Project, column, text, wait_until};

fn comment(job: &str) -> String {
    sh(&format!("squeue -h -j {job} -O admin_comment: | sort -u"))
}

fn updates() -> String {
    sh(r"sdiag | sed -n 's/.*REQUEST_UPDATE_JOB .*count:\([0-9]*\).*/\1/p'")
}

fn comments_follow_the_cause_and_spare_what_is_not_ours() {
    let slurm = Slurm::start("");
    let project = project("admin_comment: true", "{type: queue, max_cores: 2}", RACK);
    project.stdout(&["pause"]);
    let mut manager = project.start_leading();
    wait_until("jobs are accepted", || !slurm.records().is_empty());
    let theirs = submit_endless("-c 2 --hold");
    sh(&format!("scontrol update JobId={theirs} AdminComment=ticket-7; scontrol release {theirs}"));
    let [job, array, later_held] =
        ["-c 2 --comment mine", "-c 2 --array 1-30", "-c 2"].map(submit_endless);
    let held = submit_endless("--hold");
    let paused = "dronekeeper test: launches at site spare are paused";
    wait_until("they say why they wait", || {
        [&job, &array, &later_held].map(|it| comment(it)) == [paused; 3]
    });
    assert_eq!([comment(&theirs), comment(&held)], ["ticket-7", "(null)"]);
    assert_eq!(sh(&format!("squeue -h -j {job} -o %k")), "mine");

    // Nothing is written twice, not even after a restart.
    manager.kill_and_start(&project);
    slurm.wait_for_cycles(20);
    assert_eq!(updates(), "5");

    sh(&format!("scontrol hold {later_held}"));
    wait_until("the old cause is taken away", || !comment(&later_held).contains("paused"));
    project.stdout(&["unpause"]);
    wait_until("the new cause stands", || {
        comment(&array) == "dronekeeper test: the pool would exceed max_cores"
    });
    assert!(!project.has_alarm("batch_system"));

    project.script("bin/scontrol", "[[ $* != *AdminComment* ]] && exec /usr/bin/scontrol \"$@\"; echo 'Invalid user id' >&2; exit 1");
    let last = submit_endless("-c 2");
    wait_until("the failure is told", || project.has_alarm("batch_system"));
    project.remove("bin/scontrol");
    wait_until("it is made up for", || {
        comment(&last).contains("max_cores") && !project.has_alarm("batch_system")
    });
    assert_eq!(launches().len(), 1);
}

#[test]
fn admin_comments_follow_the_cause() {
    isolated(comments_follow_the_cause_and_spare_what_is_not_ours);
}

#[test]
fn admin_comments_follow_the_cause_on_newer_slurm() {
    on_newer_slurm(comments_follow_the_cause_and_spare_what_is_not_ours);
}

#[test]
fn an_array_is_spared_if_a_task_that_runs_has_another_comment() {
    isolated(|| {
        let slurm = Slurm::with_own_nodes(&["CPUs=1 RealMemory=1000"], "");
        let array = submit_endless("--array 1-3");
        wait_until("a task runs", || sh("squeue -h -t R -o %K") == "1");
        sh(&format!("scontrol update JobId={array}_1 AdminComment=ticket-7"));
        let (project, single) =
            (project("admin_comment: true", "{type: queue}", RACK), submit_endless(""));
        project.stdout(&["pause"]);
        let _manager = project.start();
        wait_until("the job behind it has one", || comment(&single).contains("paused"));
        slurm.wait_for_cycles(5);
        assert_eq!(comment(&format!("{array}_1")), "ticket-7");
    });
}

#[test]
fn the_reason_that_a_comment_wipes_is_still_known() {
    isolated(|| {
        let slurm = Slurm::with_own_nodes(&["CPUs=1 RealMemory=1000"], "");
        let job = [submit_endless(""), submit_endless("")][1].clone();
        wait_until("it lacks nodes", || sh(&format!("squeue -h -j {job} -o %r")) == "Resources");
        let project = project("admin_comment: true", "{type: queue}", RACK);
        project.edit("sites:", &format!("{API}sites:"));
        project.write("api.token", TOKEN);
        project.write("read.token", READ_TOKEN);
        // The lab's scheduler looks again too soon to be seen, so this stands in for a slow one.
        project.script(
            "bin/scontrol",
            "[[ $* != *AdminComment* ]] || touch wiped; exec /usr/bin/scontrol \"$@\"",
        );
        project.script(
            "bin/squeue",
            "/usr/bin/squeue \"$@\" | if [[ -e wiped ]]; then sed s/Resources/None/; else cat; fi",
        );
        project.stdout(&["pause"]);
        let (_manager, client) = (project.start(), Client::of(&project));
        wait_until("it has a comment", || comment(&job).contains("paused"));
        slurm.wait_for_cycles(10);
        assert_eq!(client.get(&format!("jobs/{job}"))["batch_system_reason"], "Resources");
    });
}

/// An update would wipe the reason, and with it all that shows the job to be no demand.
#[test]
fn a_job_that_a_limit_has_come_to_stop_is_not_updated() {
    isolated(|| {
        let slurm = Slurm::start("");
        let project = project("admin_comment: true", "{type: queue}", RACK);
        project.stdout(&["pause"]);
        let _manager = project.start_leading();
        wait_until("jobs are accepted", || !slurm.records().is_empty());
        let job = submit_endless("-t 60");
        wait_until("it has a comment", || comment(&job).contains("paused"));
        sh("scontrol update PartitionName=main MaxTime=10");
        wait_until("Slurm stops it", || sh("squeue -h -o %r") == "PartitionTimeLimit");
        let before = updates();
        slurm.wait_for_cycles(5);
        project.stdout(&["unpause"]);
        slurm.wait_for_cycles(20);
        assert_eq!((updates(), launches()), (before, vec![]));
    });
}

#[test]
fn explain_and_status_ask_the_manager_and_guess_nothing_without_it() {
    isolated(|| {
        let slurm = Slurm::start("");
        let head = project("", "{type: queue, min_cores: 2}", RACK);
        head.edit("sites:", &format!("{API}sites:"));
        head.write("api.token", TOKEN);
        head.write("read.token", READ_TOKEN);
        let (manager, url) = (head.start(), Client::of(&head).url);
        wait_until("a drone is up", || head.count("available") == 1);
        head.stdout(&["pause"]);
        wait_until("it is paused", || head.json(&["status"])["pauses"] != json!([]));
        let job = ["-c 2", "-c 2"].map(submit_endless)[1].clone();

        let login = Project::new("");
        login.remove("dronekeeper.yaml");
        login.write("token", format!("{READ_TOKEN}\r\n"));
        assert!(login.failure(&["explain", &job], 2).contains("give --url"));
        let ask =
            |args: &[&'static str]| [args, &["--url", &url, "--token-file", "token"]].concat();
        let explain = [ask(&["explain"]), vec![&job]].concat();
        wait_until("it is explained", || {
            text(&login.run(&explain).stdout).contains("launches at site spare are paused")
        });
        assert_eq!(login.json(&explain)["manager_running"], true);
        for flags in [
            &["status"][..],
            &["status", "--summary"],
            &["status", "--state", "draining,drained"],
            &["status", "--site", "spare"],
        ] {
            let [mut asked, mut read] = [login.json(&ask(flags)), head.json(flags)];
            // The two name the manager's start by different moments of it.
            for status in [&mut asked, &mut read] {
                let process = status["manager"]["process"].take();
                assert!(
                    process.as_str().unwrap().starts_with(&format!("pid {} on", manager.pid()))
                );
            }
            assert_eq!(asked, read);
        }
        assert!(
            login
                .failure(&ask(&["status", "--summary", "--site", "nowhere"]), 2)
                .contains("no site `nowhere`")
        );
        let mut by_environment = login.command(&["status"]);
        by_environment.env("DRONEKEEPER_URL", &url).env("DRONEKEEPER_TOKEN_FILE", "token");
        assert!(text(&by_environment.output().unwrap().stdout).contains("all launches are paused"));

        // The configuration alone says nothing of the manager.
        login.write("dronekeeper.yaml", head.read("dronekeeper.yaml"));
        login.script("site", "");
        for command in [&["status"][..], &["explain", &job]] {
            let said = login.stdout(command);
            assert!(said.contains("There is no registry") && said.contains("--url"), "{said}");
            assert!(
                !["not running", "No drones", "launched"].iter().any(|it| said.contains(it)),
                "{said}"
            );
        }
        assert_eq!(login.json(&["status"])["manager"]["running"], json!(null));
        assert!(!login.path("drones.db").exists());

        login.write("token", "wrong");
        assert!(login.failure(&explain, 1).contains("token is missing or wrong"));
        drop((manager, slurm));
        assert!(login.failure(&explain, 1).contains("cannot reach the manager"));
        assert_eq!(column(&head.json(&["status"])["drones"], "state"), ["available"]);
    });
}

#[test]
fn a_watch_by_url_goes_on_through_a_restart_that_keeps_its_token() {
    isolated(|| {
        let head = client::project(
            "name: test
batch_system: {type: simulated}
demand: {type: queue}
sites: {lab: {type: simulated, machine_types: {m: {cores: 1, memory: 1GiB}}}}",
        );
        let (first, url) = (head.start(), Client::of(&head).url);
        head.edit("127.0.0.1:0", url.trim_start_matches("http://"));
        let ask = ["status", "--url", &url, "--token-file", "read.token"];
        wait_until("it answers", || head.run(&ask).status.success());
        let start_watch = || {
            let mut watch = head.command(&[&ask[..], &["--watch", "--json"]].concat());
            let mut watch = watch.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
            let lines = BufReader::new(watch.stdout.take().unwrap()).lines().take(90);
            let mut frames = lines.map(|it| serde_json::from_str::<Value>(&it.unwrap()).unwrap());
            assert_eq!(frames.next().unwrap()["manager"]["running"], true);
            (watch, frames)
        };

        let (mut watch, mut frames) = start_watch();
        first.stop();
        assert!(frames.any(|it| it["error"].to_string().contains("cannot reach the manager")));
        let second = head.start();
        let pid = format!("pid {} on", second.pid());
        assert!(frames.any(|it| it["manager"]["process"].to_string().contains(&pid)));
        drop(frames);
        assert!(watch.wait().unwrap().success());

        let (watch, frames) = start_watch();
        second.stop();
        head.write("read.token", "another-token");
        let _third = head.start();
        frames.for_each(drop);
        let ended = watch.wait_with_output().unwrap();
        assert_eq!(ended.status.code(), Some(1));
        assert!(text(&ended.stderr).contains("token is missing or wrong"));
    });
}
