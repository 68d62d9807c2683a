//! One suite for both kinds of registry, and what only one of them can suffer.

use serde_json::Value;

use super::{isolated, sh};
use crate::client::{self, Client};
use crate::support::{Project, column, numbers, repository, wait_until};

/// The fixtures were written under this configuration. The site is one drone short of the minimum.
const CONFIG: &str = "\
name: fixture
interval: 50ms
batch_system: {type: simulated, jobs: {per_wave: 0}}
demand: {type: queue, min_cores: 16}
sites:
  sim: {type: simulated, capacity: 3, machine_types: {m: {cores: 4, memory: 4GiB, price_per_hour: 1, boot_time: 50ms}}}
keep_history: 36000d
";

trait Backend {
    fn location(&self) -> &str;
    fn query(&self, project: &Project, sql: &str) -> Vec<String>;
    /// Puts the fixture of a format in place.
    fn restore(&self, project: &Project, format: u32);
    fn claim_format(&self, project: &Project, format: u32);
    /// Kills a manager while it migrates the first format. Calls `check` after each such kill.
    fn interrupt_migration(&self, project: &Project, check: &dyn Fn());

    /// Everything in the first format's tables that a manager does not rewrite at its start.
    fn contents(&self, project: &Project) -> Vec<Vec<String>> {
        [
            "id || record FROM drones",
            "id || record FROM history",
            "drone || state || reason FROM transitions",
        ]
        .map(|rows| self.query(project, &format!("SELECT {rows} ORDER BY 1")))
        .into()
    }

    fn project(&self, config: &str) -> Project {
        Project::new(&format!("{config}registry: {}\n", self.location()))
    }

    fn count(&self, project: &Project, rows: &str) -> u32 {
        self.query(project, &format!("SELECT CAST(count(*) AS text) FROM {rows}"))[0]
            .parse()
            .unwrap()
    }
}

struct Sqlite;

impl Backend for Sqlite {
    fn location(&self) -> &str {
        "drones.db"
    }

    fn query(&self, project: &Project, sql: &str) -> Vec<String> {
        project.query(sql)
    }

    fn restore(&self, project: &Project, format: u32) {
        project.write(
            "drones.db",
            std::fs::read(repository(&format!("tests/fixtures/registry/{format}.db"))).unwrap(),
        );
    }

    fn claim_format(&self, project: &Project, format: u32) {
        project.query(&format!("PRAGMA user_version = {format}"));
    }

    /// At each of its writes to the log in turn, until the migration has got through.
    fn interrupt_migration(&self, project: &Project, check: &dyn Fn()) {
        let format = || project.query("SELECT CAST(user_version AS text) FROM pragma_user_version");
        for write in 1.. {
            sh(&format!(
                "cd {}; ! strace -f -o /dev/null -P \"$PWD/drones.db-wal\" -e inject=pwrite64:signal=KILL:when={write} \
                 {} run --config dronekeeper.yaml 2>>log",
                project.path("").display(),
                env!("CARGO_BIN_EXE_dronekeeper")
            ));
            check();
            if format() == ["2"] {
                return assert!(write > 5, "the migration took only {write} writes");
            }
        }
    }
}

#[cfg(feature = "postgres")]
impl Backend for super::postgres::Postgres {
    fn location(&self) -> &str {
        super::postgres::URL
    }

    fn query(&self, _: &Project, sql: &str) -> Vec<String> {
        self.query(sql)
    }

    fn restore(&self, _: &Project, format: u32) {
        self.query(
            &std::fs::read_to_string(repository(&format!("tests/fixtures/registry/{format}.sql")))
                .unwrap(),
        );
    }

    fn claim_format(&self, _: &Project, format: u32) {
        self.query(&format!("UPDATE format SET version = {format}"));
    }

    /// A lock holds it at its last statement, when it has made the new tables.
    fn interrupt_migration(&self, project: &Project, check: &dyn Fn()) {
        let hold = "BEGIN; SELECT FROM dronekeeper.format FOR UPDATE; SELECT pg_sleep(1000)";
        super::serve(
            "psql",
            std::process::Command::new("psql").args(["-U", "keeper", "-c", hold, "postgres"]),
        );
        let waits_for = |event: &str| {
            wait_until(event, || {
                self.count(project, &format!("pg_stat_activity WHERE wait_event = '{event}'")) == 1
            });
        };
        waits_for("PgSleep");
        let manager = project.start();
        waits_for("transactionid");
        drop(manager);
        self.query(
            "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'",
        );
        assert_eq!(self.query("SELECT version FROM format"), ["1"]);
        check();
    }
}

macro_rules! for_both {
    ($($test:ident,)*) => {
        mod sqlite {
            $(#[test] fn $test() { crate::lab::isolated(|| super::$test(&super::Sqlite)); })*
        }
        #[cfg(feature = "postgres")]
        mod postgres {
            $(#[test] fn $test() { crate::lab::isolated(|| super::$test(&crate::lab::postgres::Postgres::start())); })*
        }
    };
}

for_both! {
    a_restart_carries_on_and_history_is_kept_for_its_time,
    the_api_tells_the_past_after_a_restart,
    the_first_format_opens_whole_and_takes_orders,
    a_new_sink_gets_only_what_happens_from_then_on,
    a_newer_format_or_a_damaged_record_is_refused,
    a_backup_is_a_registry_that_holds_everything,
    a_kill_in_mid_migration_loses_nothing,
    the_bill_covers_the_time_before_the_migration_and_survives_a_backup,
}

fn a_restart_carries_on_and_history_is_kept_for_its_time(backend: &dyn Backend) {
    let project = backend.project(&CONFIG.replace("min_cores: 16", "min_cores: 12"));
    assert_eq!(project.drones(), []);
    let manager = project.start();
    wait_until("all are available", || project.count("available") == 3);
    let before = project.drones();
    assert!(manager.stop().success());

    let config =
        project.read("dronekeeper.yaml").replace("min_cores: 12", "min_cores: 4, idle_timeout: 0s");
    project.write("dronekeeper.yaml", &config);
    let manager = project.start();
    wait_until("only the oldest is left", || project.drones() == before[..1]);
    assert!(manager.stop().success());
    let [living, ended] = [0, 2].map(|drone| project.json(&["history", &before[drone].0]));
    assert!(living["ended"].is_null() && ended["ended"].is_string());
    assert_eq!(project.json(&["history"])["total"]["drones"], 3);
    assert_eq!(
        column(&ended["steps"], "state").join(" "),
        "requested booting integrating available draining drained terminating ended"
    );
    assert_eq!(backend.count(&project, "history"), 2);

    project.write("dronekeeper.yaml", config.replace("36000d", "0s"));
    let _manager = project.start();
    wait_until("the history is pruned", || backend.count(&project, "history") == 0);
    assert_eq!(
        backend.query(&project, "SELECT DISTINCT drone FROM transitions"),
        [before[0].0.clone()]
    );
}

fn the_api_tells_the_past_after_a_restart(backend: &dyn Backend) {
    let project = client::project(&format!("{CONFIG}registry: {}\n", backend.location()));
    let (manager, client) = (project.start(), Client::of(&project));
    let most_drones = |client: &Client, span: &str| {
        let samples = &client.get(&format!("timeline?span={span}"))["samples"];
        numbers(samples, "drones").into_iter().fold(0.0, f64::max)
    };
    wait_until("all are available", || client.count("available") == 3);
    wait_until("the site is missing a drone", || client.get("alarms")["alarms"][0].is_object());
    let alarm = client.get("alarms")["alarms"][0].clone();
    let mut drained = column(&client.get("drones?state=available")["drones"], "id");
    project.stdout(&["pause"]);
    for id in &drained {
        project.stdout(&["drain", id]);
        wait_until("it has ended", || client.get(&format!("drones/{id}"))["ended"].is_string());
    }
    assert!(manager.stop().success());

    project.remove("log");
    let (_manager, client) = (project.start(), Client::of(&project));
    wait_until("it leads", || client.call("GET", "alarms", "").0 == 200);
    let alarms = client.get("alarms")["alarms"].clone();
    let is_kept = |it: &Value| it["kind"] == alarm["kind"] && it["raised"] == alarm["raised"];
    assert!(alarms.as_array().unwrap().iter().any(is_kept), "{alarm} in {alarms}");
    for span in ["hour", "day", "week", "month"] {
        assert!(most_drones(&client, span) >= 3.0, "{span}");
    }

    let ids = |query: &str| column(&client.get(&format!("ended?{query}"))["drones"], "id");
    let (mut paged, mut page) = (Vec::new(), client.get("ended?limit=2"));
    loop {
        paged.extend(column(&page["drones"], "id"));
        let Some(next) = page["next"].as_str() else { break };
        page = client.get(&format!("ended?limit=2&after={next}"));
    }
    assert_eq!((&paged, ids("site=sim"), ids("site=other")), (&ids(""), paged.clone(), vec![]));
    // The launches that the site refused have ended too.
    paged.retain(|id| drained.contains(id));
    drained.reverse();
    assert_eq!(paged, drained);
    assert_eq!(ids(&format!("search={}", drained[1].to_uppercase())), drained[1..2]);
    assert_eq!(ids("search=%25"), [""; 0]);
}

fn a_new_sink_gets_only_what_happens_from_then_on(backend: &dyn Backend) {
    let (project, listener) = (backend.project(CONFIG), super::sinks::Listener::start());
    let manager = project.start();
    wait_until("all are available", || project.count("available") == 3);
    assert!(manager.stop().success());
    let sinks = "sinks: {books: {type: auditor, url: 'http://127.0.0.1:8000'}}";
    project.write("dronekeeper.yaml", project.read("dronekeeper.yaml") + sinks);

    let _manager = project.start();
    wait_until("it runs again", || project.read("log").matches("starts with").count() == 2);
    let drones = project.drones();
    let (id, _) = drones.iter().find(|(_, state)| state == "available").unwrap();
    project.stdout(&["pause"]);
    project.stdout(&["drain", id]);
    wait_until("its record is whole", || {
        listener.heard().records.get(id).is_some_and(|record| record["stop_time"].is_string())
    });
    assert_eq!(listener.heard().records.len(), 1);
}

fn the_first_format_opens_whole_and_takes_orders(backend: &dyn Backend) {
    let project = backend.project(CONFIG);
    backend.restore(&project, 1);
    let expected = std::fs::read_to_string(repository("tests/fixtures/registry/1.json")).unwrap();
    let (expected, status): (Value, _) =
        (serde_json::from_str(&expected).unwrap(), project.json(&["status"]));
    for list in ["drones", "alarms"] {
        for field in expected[list][0].as_object().unwrap().keys() {
            assert_eq!(column(&status[list], field), column(&expected[list], field), "{field}");
        }
    }
    let rows = ["history", "transitions"].map(|table| backend.count(&project, table));
    assert_eq!(
        rows.map(Value::from),
        [expected["history"].clone(), expected["transitions"].clone()]
    );

    assert_eq!(
        project.json(&["unpause"])["confirmed"],
        serde_json::json!([expected["drones"][0]["id"]])
    );
    let _manager = project.start();
    wait_until("the order is taken", || {
        backend.count(&project, "orders WHERE taken IS NOT NULL") == 2
    });
    assert_eq!(
        column(&project.json(&["status"])["drones"], "id")[..3],
        column(&expected["drones"], "id")
    );
    assert!(backend.count(&project, "history") >= rows[0]);
    assert_eq!(
        project.json(&["history", "--orders"])["orders"][1]["drones"][0],
        expected["drones"][0]["id"]
    );
}

fn a_backup_is_a_registry_that_holds_everything(backend: &dyn Backend) {
    let (project, restored) = (backend.project(CONFIG), Sqlite.project(CONFIG));
    backend.restore(&project, 1);
    // The numbers of steps that have been pruned must not be used again.
    let last =
        backend.query(&project, "SELECT CAST(max(number) AS text) FROM transitions").remove(0);
    backend.query(&project, &format!("DELETE FROM transitions WHERE number = {last}"));
    project.stdout(&["backup", restored.path("drones.db").to_str().unwrap()]);
    for table in ["drones", "history", "transitions", "orders", "facts"] {
        assert_eq!(Sqlite.count(&restored, table), backend.count(&project, table), "{table}");
    }
    assert_eq!(restored.drones(), project.drones());
    assert_eq!(restored.json(&["history", "--orders"]), project.json(&["history", "--orders"]));

    restored.stdout(&["wind-down", "--force", "--no-wait"]);
    let _manager = restored.start();
    wait_until("it carries on", || {
        Sqlite.count(&restored, &format!("transitions WHERE number > {last}")) > 0
    });
    assert_eq!(Sqlite.count(&restored, &format!("transitions WHERE number = {last}")), 0);
}

fn a_kill_in_mid_migration_loses_nothing(backend: &dyn Backend) {
    let project = backend.project(CONFIG);
    backend.restore(&project, 1);
    let (contents, drones) = (backend.contents(&project), project.drones());
    backend.interrupt_migration(&project, &|| {
        assert_eq!((&backend.contents(&project), &project.drones()), (&contents, &drones));
    });
    let _manager = project.start();
    wait_until("it has migrated", || project.read("log").contains("starts with"));
    assert_eq!(backend.count(&project, "charges"), 0);
    assert!(contents[1].iter().all(|ended| backend.contents(&project)[1].contains(ended)));
}

/// For a pool that is wound down by force. A machine that is ended before any listing has shown it
/// is waited for until `timeouts.join`.
fn impatient() -> String {
    format!("{CONFIG}timeouts: {{join: 5s}}\n")
}

/// Runs jobs on a migrated registry. Returns it with some drones living, and their jobs not yet billed.
fn with_a_bill(backend: &dyn Backend) -> Project {
    let jobs = "per_wave: 20, period: 1s, runtime: 200ms, users: 2";
    let project = backend.project(&impatient().replace("per_wave: 0", jobs));
    backend.restore(&project, 1);
    project.stdout(&["drain", "--force", "--site", "sim"]);
    project.stdout(&["unpause"]);
    project.edit("boot_time", "lifetime: 2s, boot_time");
    let manager = project.start();
    wait_until("it has migrated", || project.read("log").contains("starts with"));
    wait_until("jobs have been billed", || {
        backend.count(&project, "charges") > 10 && backend.count(&project, "runs") > 0
    });
    assert!(manager.stop().success());
    project
}

/// The rows of each table, and what is billed.
fn all_of(backend: &dyn Backend, project: &Project) -> (Vec<u32>, Vec<Vec<String>>) {
    let tables = "drones history transitions orders facts runs charges daily_costs";
    let billed = ["job || account || drone || ended FROM charges", "drone || record FROM runs"];
    let billed = billed.map(|rows| backend.query(project, &format!("SELECT {rows}")));
    let mut texts = [backend.contents(project), billed.into()].concat();
    texts.iter_mut().for_each(|rows| rows.sort());
    (tables.split(' ').map(|table| backend.count(project, table)).collect(), texts)
}

fn the_bill_covers_the_time_before_the_migration_and_survives_a_backup(backend: &dyn Backend) {
    let (project, restored) = (with_a_bill(backend), Sqlite.project(CONFIG));
    project.stdout(&["backup", restored.path("drones.db").to_str().unwrap()]);
    assert_eq!(all_of(&Sqlite, &restored), all_of(backend, &project));

    let _manager = project.start_leading();
    project.stdout(&["wind-down", "--force"]);
    let total = project.json(&["history"])["total"]["cost"].as_f64().unwrap();
    for per in ["account", "user", "job"] {
        let bill = project.json(&["history", "--per", per, "--by", "all"]);
        let sum: f64 = numbers(&bill["usage"], "cost").iter().sum();
        assert!((sum - total).abs() < 1e-3, "{total} against {bill}");
        assert_eq!(column(&bill["usage"], per).last().unwrap(), "null");
    }
}

#[cfg(feature = "postgres")]
#[test]
fn a_backup_moves_a_registry_into_an_empty_postgres_database() {
    use super::postgres::{PASSWORD, Postgres, URL};
    isolated(|| {
        let (source, postgres) = (with_a_bill(&Sqlite), Postgres::start());
        assert!(source.failure(&["backup", URL], 2).contains("PGPASSWORD"));
        let url = URL.replace(&format!(":{PASSWORD}"), "");
        let back_up =
            || source.command(&["backup", &url]).env("PGPASSWORD", PASSWORD).output().unwrap();
        assert_eq!(crate::support::text(&back_up().stderr), "");
        let moved = postgres.project(&impatient());
        assert_eq!(all_of(&postgres, &moved), all_of(&Sqlite, &source));
        assert!(!back_up().status.success(), "it has overwritten a registry");

        let steps = postgres.count(&moved, "transitions");
        let _manager = moved.start_leading();
        moved.stdout(&["wind-down", "--force"]);
        assert!(postgres.count(&moved, "transitions") > steps);
    });
}

fn a_newer_format_or_a_damaged_record_is_refused(backend: &dyn Backend) {
    let project = backend.project(CONFIG);
    backend.restore(&project, 1);
    let transitions = backend.count(&project, "transitions");
    backend.claim_format(&project, 99);
    for command in ["run", "status", "plan"] {
        assert!(
            project
                .failure(&[command], 1)
                .contains("has format 99, and this release knows only up to 2")
        );
    }
    backend.claim_format(&project, 1);
    backend.query(
        &project,
        "UPDATE drones SET record = substr(record, 1, 50) WHERE id = (SELECT max(id) FROM drones)",
    );
    assert!(
        project
            .failure(&["run"], 1)
            .contains("The drones are untouched. Restore it, or move it aside")
    );
    assert_eq!(backend.count(&project, "transitions"), transitions);
}

#[test]
fn a_corrupt_or_foreign_file_is_refused_and_left_as_it_is() {
    let project = Sqlite.project(CONFIG);
    let mut scribbled = std::fs::read(repository("tests/fixtures/registry/1.db")).unwrap();
    scribbled[4096..8192].fill(0x55);
    project.query("CREATE TABLE Resources (drone_uuid TEXT)");
    let foreign = std::fs::read(project.path("drones.db")).unwrap();
    for (contents, cause) in [
        (scribbled, "is damaged"),
        (b"name: x\n".repeat(99), "is damaged"),
        (foreign, "other program's"),
    ] {
        project.write("drones.db", &contents);
        let error = project.failure(&["run"], 1);
        assert!(error.contains(cause), "{error}");
        assert!(std::fs::read(project.path("drones.db")).unwrap() == contents);
    }
}

/// A pool of two machines that boot for ever, with its registry on a small disk of its own.
fn pool_on_a_small_disk() -> Project {
    sh("mkdir disk; mount -t tmpfs -o size=16m tmpfs disk; touch machines");
    let project = Project::new(
        "name: test\nregistry: /run/lab/disk/drones.db\ninterval: 50ms\ndemand: {type: queue, min_cores: 2}\n\
         batch_system: {type: simulated, jobs: {per_wave: 0}}\n\
         sites: {s: {type: command, launch: ./up, list: [cat, /run/lab/machines], terminate: ./down, \
         machine_types: {m: {cores: 1, memory: 1GiB}}}}",
    );
    project.script("up", "echo $DRONE_ID booting >>/run/lab/machines");
    project.script("down", "flock /run/lab sed -i /$DRONE_ID/d /run/lab/machines");
    project
}

/// Takes all that is free, as a runaway log would.
fn fill_the_disk() {
    sh("cat /dev/zero >>disk/filler 2>/dev/null || true");
}

fn reserve() -> u64 {
    sh("stat -c %s disk/drones.db.reserve").parse().unwrap()
}

#[test]
fn on_a_disk_that_keeps_filling_status_orders_and_a_start_get_through() {
    isolated(|| {
        let project = pool_on_a_small_disk();
        let manager = project.start();
        wait_until("both boot", || project.count("booting") == 2);
        assert!(manager.stop().success());

        fill_the_disk();
        assert_eq!(project.count("booting"), 2);
        fill_the_disk();
        project.stdout(&["wind-down", "--force", "--no-wait"]);
        fill_the_disk();
        assert!(
            project.failure(&["backup", "/run/lab/disk/backup"], 1).contains("write the backup")
        );
        assert!(!sh("ls -A disk").contains("tmp"));
        fill_the_disk();
        let manager = project.start();
        wait_until("both have ended", || {
            sh("cat machines").is_empty() && project.drones().is_empty()
        });
        assert!(manager.stop().success());
        assert_eq!(project.json(&["history"])["total"]["drones"], 2);

        let spent = reserve();
        sh("rm disk/filler");
        let _manager = project.start();
        wait_until("the reserve is whole again", || reserve() > spent);
    });
}

#[test]
fn a_running_manager_takes_orders_on_a_full_disk() {
    isolated(|| {
        let project = pool_on_a_small_disk();
        let manager = project.start();
        wait_until("both boot", || project.count("booting") == 2);
        // A reader keeps the log from being used again, so that each commit needs new room.
        let reader = rusqlite::Connection::open("/run/lab/disk/drones.db").unwrap();
        reader.execute_batch("BEGIN; SELECT count(*) FROM drones").unwrap();
        for _ in 0..10 {
            fill_the_disk();
            project.stdout(&["pause"]);
        }
        fill_the_disk();
        project.stdout(&["wind-down", "--force"]);
        assert!(sh("cat machines").is_empty() && reserve() < 4 << 20);
        assert!(manager.stop().success());
    });
}
