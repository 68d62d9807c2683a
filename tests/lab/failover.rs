//! Two managers on one PostgreSQL, with real Slurm.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use super::command_site::{assert_nothing_is_left_nor_started_again, config, launches, project};
use super::postgres::{PASSWORD, Postgres, URL};
use super::slurm::Slurm;
use super::{isolated, sh};
use crate::cli::manager::STEADY;
use crate::client::{self, Client};
use crate::support::{Manager, Project, repository, text, wait_until};

const DEMAND: &str = "{type: queue, idle_timeout: 1s}";
const RACK: &str = "rack: {cores: 1, memory: 1000MiB}";

/// A manager's own host. It notes each of its calls that could change something.
fn host() -> Project {
    let host = project("", DEMAND, RACK);
    host.write("dronekeeper.yaml", config("", DEMAND, RACK) + &format!("registry: {URL}"));
    let site = repository("tests/lab/site");
    host.script(
        "site",
        &format!("[ $1 = list ] || echo $1 >>calls; exec {} \"$@\"", site.display()),
    );
    host.script(
        "bin/scontrol",
        "[[ $1 =~ create|update|delete ]] && echo $1 >>calls; exec /usr/bin/scontrol \"$@\"",
    );
    host
}

fn stand_by(host: &Project) -> Manager {
    let manager = host.start();
    wait_until("it stands by", || host.read("log").contains("standing by"));
    manager
}

fn leads(host: &Project, manager: &Manager) -> bool {
    host.json(&["status"])["manager"]["process"]
        .to_string()
        .contains(&format!("pid {} on", manager.pid()))
}

fn assert_takes_over(host: &Project, manager: &Manager) {
    let start = Instant::now();
    wait_until("the standby acts", || host.read("log").contains("starts with"));
    eprintln!("handed over in {:.1?}", start.elapsed());
    assert!(start.elapsed() < Duration::from_secs(15) && leads(host, manager));
}

#[test]
fn a_killed_and_then_a_frozen_leader_hand_over_and_the_thawed_one_does_no_harm() {
    isolated(|| {
        let (slurm, _postgres) = (Slurm::start(""), Postgres::start());
        let (first, second, third) = (host(), host(), host());
        let killed = first.start();
        wait_until("the placeholders are there", || !slurm.records().is_empty());
        let frozen = stand_by(&second);
        slurm.submit(2, "");
        slurm.wait_until_all_run();
        assert!(leads(&third, &killed) && second.read("calls").is_empty());

        drop(killed);
        assert_takes_over(&second, &frozen);
        let last = stand_by(&third);
        // It freezes with a job in its sight that it has no drone for yet.
        second.script("bin/squeue", "/usr/bin/squeue \"$@\" >read; grep -q PENDING read && [ ! -e froze ] && touch froze && kill -STOP $PPID; cat read");
        slurm.submit(1, "");
        wait_until("it is frozen", || second.path("froze").exists());
        let calls = second.read("calls");
        assert_takes_over(&third, &last);
        slurm.wait_until_all_run();

        sh(&format!("kill -CONT {}", frozen.pid()));
        wait_until("it stands by again", || second.read("log").matches("standing by").count() == 2);
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        assert_nothing_is_left_nor_started_again(&first, &slurm);
        assert_eq!((second.read("calls"), launches().len()), (calls, 3));

        assert!(last.stop().success());
        wait_until("a clean stop hands over too", || leads(&first, &frozen));
    });
}

#[test]
fn a_leader_that_loses_the_database_stops_acting_until_it_is_back() {
    isolated(|| {
        let (slurm, postgres, host) = (Slurm::start(""), Postgres::start(), host());
        let _manager = host.start();
        wait_until("the placeholders are there", || !slurm.records().is_empty());
        postgres.control("stop");
        slurm.submit(1, "");
        wait_until("it has failed to reconnect", || {
            host.read("log").contains("Connection refused")
        });
        assert_eq!(launches().len(), 0);
        let error = host.failure(&["status"], 1);

        postgres.control("start");
        slurm.wait_until_all_run();
        let shown = [error, host.read("log"), host.stdout(&["check", "--connect", "--json"])];
        assert!(
            shown.iter().all(|text| text.contains("postgres://keeper@127.0.0.1:5432/postgres")
                && !text.contains(PASSWORD))
        );
    });
}

#[test]
fn a_commit_under_an_old_epoch_writes_nothing() {
    isolated(|| {
        let (slurm, postgres, host) = (Slurm::start(""), Postgres::start(), host());
        // The lease goes to someone else just as the manager learns of a job, and so before it polls.
        let usurp = "psql -Xq -U keeper -c \"UPDATE dronekeeper.lease SET epoch = epoch + 1, holder = 'x', expires = 'infinity'\" postgres";
        host.script(
            "bin/squeue",
            &format!("/usr/bin/squeue \"$@\" >read; grep -q PENDING read && {usurp}; cat read"),
        );
        let _manager = host.start();
        wait_until("the placeholders are there", || !slurm.records().is_empty());
        slurm.submit(1, "");
        wait_until("it stands by", || {
            host.read("log").contains("standing by while another manager acts (x)")
        });
        assert_eq!((postgres.query("SELECT drone FROM transitions"), launches()), (vec![], vec![]));
    });
}

#[test]
fn tls_verifies_the_server() {
    isolated(|| {
        let (postgres, host) = (Postgres::start(), host());
        postgres.offer_tls();
        let status = |mode: &str, trusted: &str| {
            let url = format!("postgres://keeper@127.0.0.1/postgres?sslmode={mode}");
            let mut command = host.command(&["status", "--registry", &url]);
            command.envs([("PGPASSWORD", PASSWORD), ("SSL_CERT_FILE", trusted)]).output().unwrap()
        };
        assert!(text(&status("require", "/dev/null").stderr).contains("invalid peer certificate"));
        assert!(status("verify-full", "/run/lab/pg/server.crt").status.success());
        assert!(status("prefer", "/dev/null").status.success());
    });
}

/// What `status` complains of with this URL and these variables, if it fails.
fn complaint(url: &str, variables: &[(&str, &str)]) -> Option<String> {
    let project = Project::new(STEADY);
    let mut command = project.command(&["status", "--registry", url]);
    let output = command.env("PGPASSWORD", PASSWORD).envs(variables.to_vec()).output().unwrap();
    (!output.status.success()).then(|| text(&output.stderr))
}

#[test]
fn tls_is_used_as_psql_would_use_it() {
    isolated(|| {
        let postgres = Postgres::start();
        let url = "postgres://keeper@127.0.0.1/postgres";
        let with_mode = |mode| complaint(url, &[("PGSSLMODE", mode)]);
        assert!(with_mode("require").unwrap().contains("does not support TLS"));
        assert!(with_mode("requir").unwrap().contains("PGSSLMODE is `requir`"));
        let socket = "postgres://keeper@%2Frun%2Fpostgresql/postgres";
        assert_eq!(complaint(socket, &[("PGSSLMODE", "require")]), None);

        postgres.offer_tls();
        postgres.admit_only("hostssl");
        assert_eq!(
            [complaint(url, &[]), with_mode("prefer"), with_mode("require")],
            [None, None, None]
        );
        assert!(with_mode("disable").unwrap().contains("no encryption"));
        assert!(with_mode("verify-full").unwrap().contains("invalid peer certificate"));
        let trusting = |mode, file| complaint(url, &[("PGSSLMODE", mode), ("PGSSLROOTCERT", file)]);
        assert_eq!(trusting("verify-full", "/run/lab/pg/server.crt"), None);
        assert!(trusting("require", "/dev/null").unwrap().contains("invalid peer certificate"));
        // The URL outranks the variable.
        let in_url =
            |mode| complaint(&format!("{url}?sslmode={mode}"), &[("PGSSLMODE", "disable")]);
        assert_eq!(in_url("prefer"), None);
        assert!(in_url("require").unwrap().contains("invalid peer certificate"));

        // Signed without extensions, which older releases of OpenSSL make a certificate of version 1.
        sh("openssl req -new -key pg/server.key -subj /CN=db |
                openssl x509 -req -signkey pg/server.key -out pg/server.crt 2>/dev/null");
        postgres.control("restart");
        assert_eq!(complaint(url, &[]), None);

        postgres.admit_only("hostnossl");
        assert_eq!(complaint(url, &[]), None);
        assert!(with_mode("require").unwrap().contains("SSL encryption"));
    });
}

#[test]
fn no_clear_text_goes_to_a_host_of_another_name_unless_it_is_allowed() {
    isolated(|| {
        let postgres = Postgres::start();
        sh("echo 127.0.0.1 db >>hosts");
        let url = "postgres://keeper@db/postgres";
        assert!(complaint(url, &[]).unwrap().contains("sslmode=disable"));
        assert_eq!(complaint(&format!("{url}?sslmode=disable"), &[]), None);
        assert_eq!(complaint(url, &[("PGSSLMODE", "prefer")]), None);
        postgres.offer_tls();
        assert_eq!(complaint(url, &[]), None);
        let untrusted = complaint(url, &[("PGSSLROOTCERT", "/dev/null")]);
        assert!(untrusted.unwrap().contains("invalid peer certificate"));
        postgres.admit_only("hostnossl");
        assert!(complaint(url, &[]).unwrap().contains("SSL encryption"));
    });
}

#[test]
fn a_host_that_accepts_and_stays_silent_hides_none_behind_it() {
    isolated(|| {
        let postgres = Postgres::start();
        let _silent = TcpListener::bind("127.0.0.1:5433").unwrap();
        assert_eq!(complaint("postgres://keeper@127.0.0.1:5433,127.0.0.1/postgres", &[]), None);
        let both = complaint("postgres://keeper@127.0.0.1:5433,127.0.0.1:1/postgres", &[]).unwrap();
        assert!(both.contains("127.0.0.1:5433: no answer") && both.contains("refused"), "{both}");

        // One name for two servers. The resolver puts IPv6 first.
        sh("echo \"listen_addresses = '127.0.0.1'\" >>pg/postgresql.conf
            printf '%s both\\n' ::1 127.0.0.1 >>hosts");
        postgres.offer_tls();
        let _silent = TcpListener::bind("[::1]:5432").unwrap();
        assert_eq!(complaint("postgres://keeper@both/postgres", &[]), None);
    });
}

#[test]
fn no_part_of_a_password_is_taken_for_a_host_and_shown() {
    for url in
        ["postgres://keeper:hun@ter2@127.0.0.1/db", "postgres://127.0.0.1/db?password=hun@ter2"]
    {
        let error = Project::new(STEADY).failure(&["check", "--json", "--registry", url], 2);
        assert!(error.contains("%40") && !error.contains("ter2"), "{error}");
    }
}

#[test]
fn a_standby_takes_orders_and_is_not_ready_and_a_reload_keeps_the_lead() {
    isolated(|| {
        let _postgres = Postgres::start();
        let config = format!("{STEADY}registry: {URL}");
        let [first, second] = [(); 2].map(|()| client::project(&config));
        let leader = first.start();
        wait_until("all are available", || first.count("available") == 50);
        let (standby, client) = (stand_by(&second), Client::of(&second));
        wait_until("it is alive", || client.open("/healthz").0 == 200);
        assert_eq!([client.open("/readyz").0, client.call("GET", "drones", "").0], [503, 503]);

        leader.reload();
        standby.reload();
        wait_until("both have reloaded", || {
            [&first, &second].iter().all(|host| host.read("log").contains("reloaded the"))
        });
        assert_eq!(client.call("POST", "wind-down", "").0, 202);
        wait_until("no drone is left", || first.drones().is_empty());
        assert!(leads(&first, &leader) && !second.read("log").contains("starts with"));
    });
}

#[test]
fn a_password_in_the_managers_arguments_does_not_stay_there() {
    isolated(|| {
        let _postgres = Postgres::start();
        let project = Project::new(STEADY);
        let manager = project.start_with(|command| command.args(["--registry", URL]));
        wait_until("it has drones there", || {
            !project.json(&["status", "--registry", URL])["drones"][0].is_null()
        });
        let arguments =
            std::fs::read_to_string(format!("/proc/{}/cmdline", manager.pid())).unwrap();
        assert!(arguments.contains("run") && !arguments.contains(PASSWORD), "{arguments}");
    });
}
