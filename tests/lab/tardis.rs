//! Beside the real TARDIS, on the same files.

use std::process::Command;

use serde_json::{Value, json};

use super::host::Host;
use super::slurm::Slurm;
use super::{ROOT, isolated, log, serve, sh, wait_for_port};
use crate::support::{Manager, Project, column, repository, text, wait_until};

pub(super) struct Tardis(u32);

/// TARDIS crashes if two drones start its Prometheus server at once. This has them take turns.
const PROMETHEUS_STARTS_IN_TURN: &str = "
import asyncio
from cobald.daemon.core.main import cli_run
from tardis.plugins.prometheusmonitoring import PrometheusMonitoring

start, turn = PrometheusMonitoring.start, asyncio.Lock()

async def start_once(self):
    async with turn:
        if not self._svr_started:
            await start(self)

PrometheusMonitoring.start = start_once
cli_run()";

impl Tardis {
    pub(super) fn start(project: &Project) -> Self {
        Self::start_as(["-m", "cobald.daemon"], project)
    }

    fn start_as(program: [&str; 2], project: &Project) -> Self {
        let python =
            format!("{}/bin/python", std::env::var("TARDIS").expect("tests/run sets TARDIS"));
        let mut command = Command::new(python);
        Self(serve(
            "tardis",
            command.args(program).arg("dronekeeper.yaml").current_dir(project.path("")),
        ))
    }

    pub(super) fn pid(&self) -> u32 {
        self.0
    }

    /// Starts the manager on its files, and has its only drone replaced.
    pub(super) fn replace_its_drone(project: &Project, their_id: &str) -> Manager {
        let manager = project.start();
        wait_until("it has taken over", || project.read("log").contains("taken over from TARDIS"));
        project.stdout(&["drain", their_id]);
        wait_until(
            "ours has replaced it",
            || matches!(&project.drones()[..], [(id, state)] if id != their_id && state == "available"),
        );
        manager
    }

    /// Leaves its registry as if it had been stopped before its sites had answered the launches.
    pub(super) fn forget_remote_ids(project: &Project) {
        let db = rusqlite::Connection::open(project.path("theirs.db")).unwrap();
        // One of its foreign keys names a table that does not exist.
        db.pragma_update(None, "foreign_keys", false).unwrap();
        let requested = "SELECT state_id FROM ResourceStates WHERE state = 'RequestState'";
        let update =
            format!("UPDATE Resources SET remote_resource_uuid = NULL, state_id = ({requested})");
        assert!(db.execute(&update, []).unwrap() > 0);
    }

    /// The states in its registry.
    pub(super) fn states(project: &Project) -> Vec<String> {
        let select = || {
            let db = rusqlite::Connection::open_with_flags(
                project.path("theirs.db"),
                rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY,
            )?;
            let mut select =
                db.prepare("SELECT state FROM Resources JOIN ResourceStates USING (state_id)")?;
            select.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()
        };
        select().unwrap_or_default()
    }
}

impl Drop for Tardis {
    fn drop(&mut self) {
        sh(&format!("kill -9 {}", self.0));
        wait_until("TARDIS has gone", || {
            std::fs::read_to_string(format!("/proc/{}/stat", self.0))
                .is_ok_and(|stat| stat.contains(") Z"))
        });
        wait_until("its other threads have let go of its ports", || {
            std::fs::read_dir(format!("/proc/{}/task", self.0)).unwrap().count() == 1
        });
        if std::thread::panicking() {
            eprintln!("--- TARDIS ---\n{}", log("tardis"));
        }
    }
}

/// TARDIS's files for two pilots in these partitions of the host.
fn two_pilots(host: &Host, partitions: &str) -> Project {
    host.script("wrapper", "SLURM_CONF=/run/lab/host.conf PATH=/run/lab/bin:$PATH exec bash");
    let config = format!(
            "pipeline:
  - !LinearController {{low_utilisation: 0.5, high_allocation: 0.9}}
  - !Limiter {{minimum: 4, maximum: 4}}
  - __type__: tardis.resources.poolfactory.create_composite_pool
tardis:
  Plugins: {{SqliteRegistry: {{db_file: theirs.db}}}}
  BatchSystem: {{adapter: Slurm, max_age: 0.01}}
  Sites: [{{name: Hpc, adapter: Slurm, quota: 100, drone_heartbeat_interval: 1}}]
  Hpc:
    executor: !TardisDupingSSHExecutor
      {{host: 127.0.0.1, port: 2222, username: root, client_keys: [{ROOT}/id], known_hosts: {ROOT}/known_hosts, wrapper: {ROOT}/bin/wrapper}}
    MachineTypes: [two]
    MachineTypeConfiguration:
      two: {{Walltime: 60, Partition: '{partitions}', StartupCommand: tardis-pilot first, SubmitOptions: {{long: {{comment: ours}}}}}}
    MachineMetaData: {{two: {{Cores: 2, Memory: 2.5, Disk: 10}}}}"
        );
    Project::new(&config)
}

#[test]
fn its_pilots_are_taken_over_while_their_jobs_run_and_are_ended_after_them() {
    isolated(|| {
        let (slurm, host) = (Slurm::start(""), Host::start());
        // For such jobs slurmd logs in as their owner, and this machine's profile is no part of the test.
        sh(
            "for file in /etc/profile ~root/.{profile,bash_profile,bashrc}; do [ ! -e $file ] || mount --bind /dev/null $file; done",
        );
        host.script(
            "tardis-pilot",
            &format!(
                "#SBATCH --output={ROOT}/pilot-%j.log
                 echo $TardisDroneUuid $TardisDroneCores $TardisDroneMemory $TardisDroneDisk $SLURM_Walltime $SLURM_MEM_PER_NODE $SLURM_NTASKS $1 >>{ROOT}/pilots
                 number=$(wc -l <{ROOT}/pilots); until mkdir {ROOT}/taken-$number; do number=$((number + 1)); done; unset ${{!SLURM_@}}
                 exec {} 127.0.4.$number /usr/sbin/slurmd -D -Z -N node$number --conf-server 127.0.0.1 \
                     --conf \"CPUs=$TardisDroneCores RealMemory=$TardisDroneMemory Features=$TardisDroneUuid\"",
                repository("tests/lab/become").display()
            ),
        );
        let project = two_pilots(&host, "first,second");
        let tardis = Tardis::start(&project);
        wait_until("TARDIS has two drones", || Tardis::states(&project) == ["AvailableState"; 2]);
        slurm.submit(4, "-t 10");
        slurm.wait_until_all_run();
        drop(tardis);
        let their_files =
            || sh(&format!("cd {}; sha256sum theirs.db*", project.path("").display()));
        let (untouched, pilots) = (their_files(), sh("sort pilots"));

        assert_eq!(project.json(&["plan"])["launch"], json!([]));
        let manager = project.start();
        wait_until("it has taken over", || {
            project.read("log").contains("2 drones of Hpc/two available: taken over from TARDIS")
        });
        slurm.wait_for_cycles(8);
        let status = project.json(&["status"]);
        let mut ids = column(&status["drones"], "id");
        ids.sort();
        assert_eq!(
            pilots,
            ids.iter()
                .map(|id| format!("{id} 2 2500 10000 60 2560 2 first"))
                .collect::<Vec<_>>()
                .join("\n")
        );
        assert_eq!(
            (column(&status["drones"], "state"), &status["alarms"]),
            (vec!["available".to_owned(); 2], &json!([]))
        );
        assert_eq!(host.sh("squeue -h -t all -o %T"), "RUNNING\nRUNNING");

        project.stdout(&["drain", "--site", "Hpc"]);
        wait_until("both drain", || project.count("draining") == 2);
        slurm.wait_for_cycles(5);
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until("our own have replaced them", || {
            project
                .drones()
                .iter()
                .filter(|(id, state)| !ids.contains(id) && state == "available")
                .count()
                == 2
        });
        assert_eq!(
            sh("cut -d ' ' -f 2- pilots | uniq -c | xargs"),
            "4 2 2500 10000 60 2560 2 first"
        );
        wait_until("their script is reported", || project.has_alarm("joined_open"));

        // Nothing but the key vouches for such a script, so a job that could outlast it stops launches.
        wait_until("their ends are reserved", || slurm.reserved().len() == 2);
        slurm.submit_idle(1, "-t 600 --no-requeue -J long");
        slurm.wait_for_cycles(3);
        project.stdout(&["drain", "--site", "Hpc"]);
        wait_until("no drone is left", || project.drones().is_empty());
        slurm.wait_for_cycles(5);
        assert_eq!((sh("wc -l <pilots"), project.drones()), ("4".to_owned(), vec![]));

        drop(manager);
        sh("sed -i 's/--conf \"/&State=DRAIN /' bin/tardis-pilot");
        project.edit("Walltime: 60", "JoinsDrained: true, Walltime: 60");
        let _manager = project.start();
        wait_until("two have joined", || project.count("available") == 2);
        slurm.wait_for_cycles(3);
        assert_eq!(sh("squeue -h -n long -o %T"), "PENDING");
        project.stdout(&["wind-down"]);
        assert_eq!(host.sh("squeue -h -t pending,running"), "");
        assert_eq!((slurm.drone_records(), their_files()), (vec![], untouched));
    });
}

#[test]
fn its_queued_pilot_is_withdrawn_before_a_long_job_and_another_job_under_an_old_id_is_not() {
    isolated(|| {
        let (slurm, host) = (
            Slurm::start("NodeName=own NodeAddr=127.0.9.1 State=DOWN CPUs=2 RealMemory=4000"),
            Host::start(),
        );
        host.fill("first");
        host.script("tardis-pilot", "sleep 999");
        let project = two_pilots(&host, "first");
        let tardis = Tardis::start(&project);
        wait_until("TARDIS has queued two", || Tardis::states(&project) == ["BootingState"; 2]);
        drop(tardis);
        let db = rusqlite::Connection::open(project.path("theirs.db")).unwrap();
        let age =
            "UPDATE Resources SET created = '2020-01-01 00:00:00' WHERE remote_resource_uuid = '3'";
        assert_eq!(db.execute(age, []), Ok(1));
        drop(db);

        let _manager = project.start();
        slurm.wait_for_cycles(3);
        let queue = || host.sh("squeue -h -t pending -S i -o '%i %r' | xargs");
        assert!(!queue().contains("Held") && queue().starts_with("2 "), "{}", queue());
        // Even a manager that holds back, as TARDIS seems to be at work, protects the job.
        let db = rusqlite::Connection::open(project.path("theirs.db")).unwrap();
        db.execute("UPDATE Resources SET updated = '2100-01-01 00:00:00'", []).unwrap();
        wait_until("it holds back", || project.has_alarm("stale"));
        slurm.submit_idle(1, "-t 600");
        wait_until("the doubt is reported", || {
            project.stdout(&["status"]).contains("may be another's")
        });
        wait_until("the first is withdrawn", || queue().starts_with("3 "));
        assert!(!queue().contains("Held"), "{}", queue());
    });
}

#[test]
fn a_tardis_that_runs_on_stops_launches_until_it_is_gone_and_the_manager_is_restarted() {
    isolated(|| {
        let plugin = "  Plugins: {SqliteRegistry: {db_file: theirs.db}}";
        let project = Project::new(&format!("{}{plugin}", crate::cli::tardis::FAKE));
        let manager = project.start();
        wait_until("it has three drones", || project.count("available") == 3);
        let tardis = Tardis::start(&project);
        wait_until("it notices", || {
            project.stdout(&["status"]).contains("TARDIS is still at work")
        });
        drop(tardis);
        project.stdout(&["drain", "--force", &project.drones()[0].0]);
        wait_until("that is ended", || project.count("available") == 2);
        manager.reload();
        wait_until("it has reloaded, and still holds back", || {
            let log = project.read("log");
            let mut since = log.split("starts with").nth(2).unwrap_or_default().lines();
            since.any(|line| line.contains("WARN") && line.contains("TARDIS is still at work"))
        });
        assert_eq!(project.count("available"), 2);

        manager.stop();
        let _manager = project.start();
        wait_until("it is replaced", || project.count("available") == 3);
        assert!(!project.has_alarm("stale"));
    });
}

/// A reply's form: its keys, and the kind of each value that can differ from run to run.
fn shape(value: &Value) -> Value {
    match value {
        Value::Object(entries) => entries
            .iter()
            .map(|(key, value)| match key.as_str() {
                "remote_resource_uuid" | "drone_uuid" => (key.clone(), json!(value.is_string())),
                "created" | "updated" => {
                    (key.clone(), json!(value.as_str().unwrap().replace(char::is_numeric, "0")))
                }
                "detail" if value.is_array() => (
                    key.clone(),
                    json!([value[0]["loc"][0], value[0].as_object().unwrap().contains_key("msg")]),
                ),
                _ => (key.clone(), shape(value)),
            })
            .collect(),
        Value::Array(items) => items.iter().map(shape).collect(),
        other => other.clone(),
    }
}

/// What a site's script might do, and what it gets.
fn converse() -> Vec<String> {
    let mut replies = Vec::new();
    let mut call = |who: &str, method: &str, path: &str, more: &str| {
        let reply = sh(&format!(
            "curl -s --noproxy '*' -b {who} -c {who} -X {method} -H 'Content-Type: application/json' {more} -w '\\n%{{http_code}}' '127.0.0.1:1234{path}'"
        ));
        let (body, status) = reply.rsplit_once('\n').unwrap_or(("null", &reply));
        let mut body: Value = serde_json::from_str(body).unwrap();
        body.as_array_mut().into_iter().for_each(|items| items.sort_by_key(Value::to_string));
        let cookies = sh(&format!("grep -o '[a-z]*_token_cookie' {who} | sort | xargs"));
        let route: Vec<_> = path.split('/').filter(|part| !part.starts_with("fake-")).collect();
        replies.push(format!(
            "{who} {method} {} {status} {} [{cookies}]",
            route.join("/"),
            shape(&body)
        ));
        body
    };
    let login = |user: &str, password: &str, more: &str| {
        format!(r#"-d '{{"user_name": "{user}", "password": "{password}"{more}}}'"#)
    };
    sh("rm -f admin reader nobody late");
    let reads = [
        "/resources/",
        "/resources",
        "/types/states",
        "/types/sites",
        "/types/machine_types",
        "/user/me",
        "/user/token_scopes",
        "/nowhere",
        "/user/login",
    ];
    for bad in [
        login("admin", "wrong", ""),
        login("stranger", "secret", ""),
        login("reader", "secret", r#", "scopes": ["resources:patch"]"#),
        "-d '{}'".to_owned(),
    ] {
        call("nobody", "POST", "/user/login", &bad);
    }
    call("nobody", "GET", "/resources/", "-H 'Cookie: access_token_cookie=junk'");
    call("admin", "POST", "/user/login", &login("admin", "secret", ""));
    call("reader", "POST", "/user/login", &login("reader", "secret", ""));
    call(
        "late",
        "POST",
        "/user/login?expires_delta=-5",
        &login("admin", "secret", r#", "scopes": ["user:get"]"#),
    );
    let id = call("admin", "GET", "/resources/", "")[0]["drone_uuid"].as_str().unwrap().to_owned();
    for who in ["nobody", "late", "reader", "admin"] {
        reads.iter().for_each(|path| drop(call(who, "GET", path, "")));
        for drone in ["fake-0123456789", "no-id", &id] {
            call(who, "GET", &format!("/resources/{drone}/state"), "");
            call(who, "PATCH", &format!("/resources/{drone}/drain"), "");
        }
        for (method, path) in
            [("POST", "refresh"), ("GET", "token_scopes"), ("POST", "logout"), ("GET", "me")]
        {
            call(who, method, &format!("/user/{path}"), "");
        }
    }
    replies
}

fn gauges() -> String {
    sh("curl -s --noproxy '*' 127.0.0.1:8080/metrics | grep -v -e '^#' -e '^$' | sort | xargs")
}

#[test]
fn one_script_gets_the_same_from_both_rest_apis_and_both_sets_of_gauges() {
    isolated(|| {
        let project = Project::new("");
        project.write("password", "secret\r\n");
        let hashed = project
            .command(&["hash-password"])
            .stdin(std::fs::File::open(project.path("password")).unwrap())
            .output()
            .unwrap();
        let hash = text(&hashed.stdout);
        let rest = format!(
            "  Plugins: {{SqliteRegistry: {{db_file: theirs.db}}, PrometheusMonitoring: {{addr: 127.0.0.1, port: 8080}}}}
  Services:
    restapi: !TardisRestApi
      host: 127.0.0.1
      port: 1234
      users:
        - {{user_name: admin, hashed_password: {0}, scopes: ['resources:get', 'resources:patch', 'user:get']}}
        - {{user_name: reader, hashed_password: {0}, scopes: ['resources:get']}}",
            hash.trim()
        );
        project.write("dronekeeper.yaml", format!("{}{rest}", crate::cli::tardis::FAKE));
        let tardis = Tardis::start_as(["-c", PROMETHEUS_STARTS_IN_TURN], &project);
        wait_until("TARDIS has three drones", || Tardis::states(&project) == ["AvailableState"; 3]);
        wait_for_port(1234);
        let (their_gauges, theirs) = (gauges(), converse());
        drop(tardis);

        let _manager = project.start();
        wait_until("the drained one is replaced", || {
            project.read("log").contains("starts with")
                && project.drones().len() == 3
                && project.count("available") == 3
        });
        wait_until("the gauges agree", || {
            gauges().replace("deleted 1", "deleted 0") == their_gauges
        });
        for (ours, theirs) in converse().iter().zip(&theirs) {
            assert_eq!(ours, theirs);
        }
        assert_eq!(
            project.json(&["history", "--orders"])["orders"][0]["by"],
            "admin, over TARDIS's API"
        );

        let guess = r#"curl -s --noproxy '*' -o /dev/null -w '%{http_code}' -d '{"user_name": "admin", "password": "guess"}' 127.0.0.1:1234/user/login"#;
        assert!((0..6).any(|_| sh(guess) == "429") || (0..6).any(|_| sh(guess) == "429"));
    });
}
