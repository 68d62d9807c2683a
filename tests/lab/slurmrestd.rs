//! A real slurmrestd: it shows what the commands show, and serves without them.

use std::process::Command;

use serde_json::Value;

use super::command_site::{config, project};
use super::slurm::Slurm;
use super::{isolated, on_newer_slurm, serve, sh, wait_for_port};
use crate::support::{Project, column, text, wait_until};

pub(super) const REST: &str =
    "rest: {url: 'http://127.0.0.1:6820', token_command: [/usr/bin/scontrol, token, lifespan=4]}";
const QUEUE: &str = "{type: queue, idle_timeout: 1s}";
const KINDS: &str = "rack: {cores: 2, memory: 2000MiB, features: [drone], boot_time: 2s, placeholders: 1}, \
                     gpu: {cores: 2, memory: 4000MiB, gpus: 2, price_per_hour: 1, placeholders: 2}";

/// Makes the key for tokens, and returns the lines for slurm.conf.
pub(super) fn tokens() -> &'static str {
    sh("(umask 077; head -c 32 /dev/urandom >jwt.key); install -d -o nobody rest");
    "AuthAltTypes=auth/jwt\nAuthAltParameters=jwt_key=/run/lab/jwt.key\n"
}

fn cluster(more_conf: &str) -> Slurm {
    Slurm::start(&format!("{}{more_conf}", tokens()))
}

/// It refuses to be root. Returns its process id.
pub(super) fn slurmrestd() -> u32 {
    let mut command = Command::new("setpriv");
    command.args([
        "--reuid",
        "nobody",
        "--regid",
        "nogroup",
        "--clear-groups",
        "slurmrestd",
        "-a",
        "rest_auth/jwt",
    ]);
    // Without slurmdbd, the plug-in for the accounting would keep the server from starting.
    let plug_ins =
        if release() == "22.05" { ["v0.0.38", "dbv0.0.38"] } else { ["slurmctld", "slurmdbd"] };
    let has_accounting = sh("cat slurm.conf").contains("slurmdbd");
    command.args(["-s", &plug_ins[..1 + usize::from(has_accounting)].join(",")]);
    let pid = serve(
        "slurmrestd",
        command.args(["unix:/run/lab/rest/socket", "127.0.0.1:6820"]).env("SLURM_JWT", "daemon"),
    );
    wait_for_port(6820);
    pid
}

/// Makes these commands fail for the manager, unless their arguments match `allowed`.
fn forbid(project: &Project, programs: &[&str], allowed: &str) {
    for program in programs {
        let body = format!(
            "[[ $* =~ {allowed} ]] && exec /usr/bin/{program} \"$@\"; echo \"{program} $*\" >>forbidden; exit 1"
        );
        project.script(&format!("bin/{program}"), &body);
    }
}

/// The nodes, and what the waiting jobs are taken to ask for.
fn view(project: &Project) -> (Value, Value) {
    let mut nodes = project.json(&["nodes"])["nodes"].take();
    for node in nodes.as_array_mut().unwrap() {
        // Before 23.11, `sinfo` calls a partly used node allocated if it drains.
        node["state"] =
            node["state"].as_str().unwrap().replace("mixed+drain", "allocated+drain").into();
    }
    (nodes, project.json(&["plan"])["waiting"].take())
}

fn shows_the_same() {
    let slurm = cluster(
        "NodeName=dead NodeAddr=127.0.9.1 CPUs=1 Features=old State=DOWN Reason=\"cable|loose\"
         NodeName=later NodeAddr=127.0.9.2 CPUs=1 State=FUTURE
         PartitionName=off Nodes=ALL State=DOWN\nPartitionName=secret Nodes=ALL Hidden=YES",
    );
    slurmrestd();
    let project = project("", "{type: queue}", KINDS);
    let manager = project.start();
    slurm.wait_for_cycles(3);
    slurm.submit(1, "--gres gpu:1");
    slurm.submit(1, "-C drone -c 2 -J paused");
    slurm.submit(1, "-C drone");
    slurm.wait_until_all_run();
    assert!(manager.stop().success());
    sh("scontrol update NodeName=$(squeue -h -j 3 -o %N) State=DRAIN Reason='by hand'; scontrol suspend 2
        scontrol update NodeName=$(squeue -h -j 1 -o %N),$(squeue -h -j 2 -o %N) State=DRAIN Reason='dronekeeper test: ours'");
    for options in [
        "-c 2 --mem 1500 -t 90",
        "-n 3 --mem-per-cpu 300",
        "-n 2 -c 2 -N 2",
        "-N 2 --gres gpu:2",
        "--gpus 3 -n 2",
        "--exclusive",
        "--mem 0",
        "-C 'drone|old'",
        "--array 1-50%3",
        "--array 2,4,9",
        "--ntasks-per-node 2 -N 2",
        "--hold",
        "-p off",
        "-p secret,main",
        "--begin now+1hour",
        "--dependency afterok:1",
        "-w dead --mem 1",
    ] {
        slurm.submit_idle(1, options);
    }

    let by_commands =
        Project::new(&project.read("dronekeeper.yaml").replace("./site", "/bin/true"));
    for version in versions_served() {
        let rest = REST.replace("{url", &format!("{{version: v0.0.{version}, url"));
        let by_rest =
            Project::new(&config(&rest, "{type: queue}", KINDS).replace("./site", "/bin/true"));
        let by_command =
            if *version < 40 { "config|version|future|^--oneliner$" } else { "config|version" };
        forbid(&by_rest, &["sinfo", "squeue", "scontrol"], by_command);
        // Slurm may be in the middle of changing a job's reason, so it must hold still.
        let (expected, seen) = crate::support::wait_for("Slurm holds still", || {
            let (before, seen) = (view(&by_commands), view(&by_rest));
            (before == view(&by_commands)).then_some((before, seen))
        });
        assert_eq!(column(&expected.0, "busy"), ["false", "true", "true", "true"]);
        assert!(expected.1.as_array().unwrap().len() >= 15, "{}", expected.1);
        assert_eq!(seen.0, expected.0, "v0.0.{version}");
        for field in ["first_job", "count", "request", "reason"] {
            let mut expected = column(&expected.1, field);
            if *version == 45 {
                expected.iter_mut().for_each(|text| *text = text.replace(", exclusive", ""));
            }
            assert_eq!(column(&seen.1, field), expected, "v0.0.{version}");
        }
        assert_eq!(by_rest.read("forbidden"), "");
    }
}

pub(super) fn release() -> String {
    sh("sinfo --version | cut -d ' ' -f 2 | cut -d . -f 1,2")
}

pub(super) fn versions_served() -> &'static [u32] {
    match &*release() {
        "22.05" => &[38],
        "24.11" => &[40, 41, 42],
        "26.05" => &[42, 43, 44, 45],
        other => panic!("which versions does {other} serve?"),
    }
}

#[test]
fn it_shows_the_same_nodes_and_jobs_as_the_commands() {
    isolated(shows_the_same);
}

#[test]
fn so_does_each_version_of_a_newer_slurm() {
    on_newer_slurm(shows_the_same);
}

#[test]
fn on_a_newer_slurm_it_drains_and_deletes_too_with_tokens_that_keep_expiring() {
    on_newer_slurm(|| {
        let slurm = cluster("");
        slurmrestd();
        let project = project(
            &REST.replace("http://127.0.0.1:6820", "unix:///run/lab/rest/socket"),
            QUEUE,
            KINDS,
        );
        let by_command = if versions_served().contains(&44) {
            "config|version"
        } else {
            "config|version|^create"
        };
        forbid(
            &project,
            &["sinfo", "squeue", "scontrol"],
            &format!("{by_command}|show.node.spare"),
        );
        let _manager = project.start();
        wait_until("the placeholders are there", || slurm.records().len() == 3);
        slurm.submit(3, "-C drone");
        slurm.wait_until_all_run();
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until("no drone is left", || project.drones().is_empty());
        assert_eq!((slurm.drone_records(), project.read("forbidden")), (vec![], String::new()));
        assert!(!project.read("log").contains("WARN") && !project.read("log").contains("eyJ"));
    });
}

#[test]
fn the_commands_stand_in_while_it_is_down_and_make_the_changes_that_it_lacks() {
    isolated(|| {
        let slurm = cluster("");
        let (server, project) = (slurmrestd(), project(REST, QUEUE, KINDS));
        assert!(project.stdout(&["check", "--connect"]).contains(", API v0.0."));
        let _manager = project.start();
        wait_until("the placeholders are there", || slurm.records().len() == 3);
        slurm.submit(1, "-C drone");
        slurm.wait_until_all_run();

        sh(&format!("kill -9 {server}; rm rest/socket"));
        wait_until("it says so", || {
            project.read("log").contains("trying Slurm's commands instead")
        });
        assert!(text(&project.run(&["check", "--connect"]).stdout).contains("FAILED"));
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until("no drone is left", || project.drones().is_empty());
        slurmrestd();
        wait_until("it is back", || project.read("log").contains("slurmrestd answers again"));
        assert!(!project.read("log").contains("stale"));
    });
}

#[test]
fn a_bad_token_is_a_failure_and_a_file_can_be_renewed() {
    isolated(|| {
        let _slurm = cluster("NodeName=one NodeAddr=127.0.9.1 CPUs=1");
        slurmrestd();
        let project =
            project("rest: {url: 'http://127.0.0.1:6820', token_file: token}", QUEUE, KINDS);
        forbid(&project, &["sinfo"], "never");
        let token = sh("scontrol token");
        project.write("token", format!("{token}x\n"));
        let message = project.failure(&["nodes"], 1);
        assert!(
            message.contains("slurmrestd: ")
                && message.contains("sinfo exited")
                && !message.contains("eyJ"),
            "{message}"
        );
        project.write("token", format!("{token}\r\n"));
        assert_eq!(column(&project.json(&["nodes"])["nodes"], "name"), ["one"]);
    });
}

#[test]
fn tls_verifies_the_server() {
    isolated(|| {
        sh(
            r#"make() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$1 -keyout $1.key -out $1.pem "${@:2}" 2>/dev/null; }
              make ca; make other
              make server -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1
              mkdir -p slurm/v0.0.44; cd slurm/v0.0.44
              echo '{"meta": {"slurm": {"release": "25.11.0", "cluster": "lab"}}}' >ping
              echo '{"nodes": [{"name": "one"}]}' >nodes; echo '{"jobs": []}' >jobs"#,
        );
        let server = [
            "s_server",
            "-WWW",
            "-accept",
            "127.0.0.1:6820",
            "-cert",
            "server.pem",
            "-key",
            "server.key",
        ];
        serve("tls", Command::new("openssl").args(server).current_dir(super::ROOT));
        wait_for_port(6820);
        for (host, ca, is_trusted) in
            [("127.0.0.1", "ca", true), ("127.0.0.1", "other", false), ("localhost", "ca", false)]
        {
            let rest = format!(
                "rest: {{url: 'https://{host}:6820', ca_file: /run/lab/{ca}.pem, token_command: [echo, t]}}"
            );
            let project = project(&rest, QUEUE, KINDS);
            forbid(&project, &["sinfo", "squeue", "scontrol"], "never");
            let output = project.run(&["nodes"]);
            assert_eq!(output.status.success(), is_trusted, "{}", text(&output.stderr));
            assert_eq!(text(&output.stderr).contains("certificate"), !is_trusted);
        }
    });
}

fn notices_a_token_that_cannot_see_all_jobs() {
    let slurm = cluster("PrivateData=jobs,reservations\nSelectTypeParameters=CR_Core");
    slurmrestd();
    let rest = REST.replace("lifespan=4", "username=nobody");
    let project = project(&rest, QUEUE, "rack: {cores: 2, memory: 2000MiB, boot_time: 2s}");
    let checked = project.run(&["check", "--connect"]);
    assert!(text(&checked.stdout).contains("token is not known to see all jobs"));
    assert_eq!(checked.status.code(), Some(1));

    let _manager = project.start();
    wait_until("that is reported", || project.has_alarm("batch_system"));
    wait_until("the placeholder is there", || !slurm.records().is_empty());
    slurm.submit(1, "");
    slurm.wait_until_all_run();
    sh("scontrol suspend 1");
    project.stdout(&["wind-down", "--no-wait"]);
    wait_until("Slurm calls the node drained", || sh("sinfo -h -o %T") == "drained");
    slurm.wait_for_cycles(10);
    assert_eq!(project.count("draining"), 1);
    assert!(!project.read("log").contains("cannot keep a lease"));
    sh("scontrol resume 1");
    slurm.release_jobs();
    slurm.assert_no_job_was_killed();
}

#[test]
fn a_token_that_cannot_see_all_jobs_is_not_asked_for_them() {
    isolated(notices_a_token_that_cannot_see_all_jobs);
}

#[test]
fn on_newer_slurm_too_a_token_that_cannot_see_all_jobs_is_not_asked_for_them() {
    on_newer_slurm(notices_a_token_that_cannot_see_all_jobs);
}
