//! The files of COBalD and TARDIS.

use serde_json::{Value, json};

use crate::support::{Project, column, text, wait_until};

/// It ends inside the `tardis` section.
pub(crate) const FAKE: &str = "\
pipeline:
  - !LinearController {low_utilisation: 0.5, high_allocation: 0.9}
  - !Limiter {minimum: 3, maximum: 3}
  - __type__: tardis.resources.poolfactory.create_composite_pool
tardis:
  BatchSystem: {adapter: FakeBatchSystem, allocation: 1.0, utilisation: 1.0, machine_status: Available}
  Sites: [{name: Fake, adapter: FakeSite, quota: 100, drone_heartbeat_interval: 1}]
  Fake:
    api_response_delay: !TardisRandomGauss {mu: 0.01, sigma: 0.0}
    resource_boot_time: !TardisRandomGauss {mu: 0.1, sigma: 0.0}
    MachineTypes: [one]
    MachineTypeConfiguration: {one: }
    MachineMetaData: {one: {Cores: 1, Memory: 2, Disk: 10}}
";

/// The same with one drone, at a site of another kind, and with TARDIS's registry.
pub(crate) fn one_drone_at(adapter: &str, site_keys: &str, machine_keys: &str) -> String {
    format!(
        "{}  Plugins: {{SqliteRegistry: {{db_file: theirs.db}}}}
  Sites: [{{name: Lab, adapter: {adapter}, quota: 9, drone_heartbeat_interval: 1}}]
  Lab: {{{site_keys}, MachineTypes: [one], MachineTypeConfiguration: {{one: {{{machine_keys}}}}},
    MachineMetaData: {{one: {{Cores: 1, Memory: 2, Disk: 10}}}}}}",
        FAKE.split_once("  Sites").unwrap().0.replace('3', "1")
    )
}

const COBALD: &str = "\
pipeline:
  - __type__: cobald.controller.relative_supply.RelativeSupplyController
    low_utilisation: 0.75
    high_allocation: 1.1
    high_scale: 1.5
  - !Standardiser {minimum: 1, maximum: .inf, granularity: 4, surplus: 16}
  - !Limiter {minimum: 8, maximum: 500.5}
  - !Buffer
  - !Logger {name: changes}
  - !TardisPoolFactory {configuration: etc/tardis.yml}
logging:
  version: 1
  root: {level: WARNING, handlers: [console, file]}
  handlers:
    console: {class : logging.StreamHandler}
    file: {class: logging.handlers.RotatingFileHandler, filename: tardis.log, maxBytes: 10485760, backupCount: 2}
";

const TARDIS: &str = "\
Plugins: {SqliteRegistry: {db_file: var/registry.db}}
BatchSystem: {adapter: Slurm, max_age: 0.5, options: {short: {p: express}}}
Sites:
  - {name: Hpc, adapter: Slurm, quota: -1, drone_minimum_lifetime: 3600}
  - {name: Grid, adapter: HTCondor, quota: 40, drone_heartbeat_interval: 20}
Hpc:
  StatusUpdate: 2
  executor: !SSHExecutor
    host: login.example.org
    username: pilot
    client_keys: [keys/id]
    mfa_config: [{prompt: 'Enter 2FA Token:', totp: JBSWY3DPEHPK3PXP}]
  MachineTypes: [day]
  MachineTypeConfiguration:
    day:
      Walltime: '1440'
      Partition: normal
      StartUpCommand: pilot.sh --site 'a b'
      SubmitOptions: {short: {C: intel}, long: {exclusive: null, cluster: cm4}}
  MachineMetaData: {day: {Cores: 20, Memory: 62.5, Disk: 480}}
Grid:
  MachineTypes: [small]
  MachineTypeConfiguration: {small: {jdl: pilot.jdl, SubmitOptions: {spool: null, pool: ce.example.org}}}
  MachineMetaData: {small: {Cores: 1, Memory: 2.5, Disk: 20}}
";

fn split(cobald: &str, tardis: &str) -> Project {
    let project = Project::new("");
    project.write("etc/cobald.yml", cobald);
    project.write("etc/tardis.yml", tardis);
    project.write("pilot.jdl", "request_memory = ${Memory}");
    project
}

const CHECK: [&str; 3] = ["check", "-c", "etc/cobald.yml"];

#[test]
fn split_files_keep_their_units_and_paths_and_migrate_to_the_same() {
    let project = split(COBALD, TARDIS);
    let resolved = project.json(&CHECK);
    let here = |name| json!(project.path(name));
    let (day, small) = ("/sites/Hpc/machine_types/day", "/sites/Grid/machine_types/small");
    for (pointer, value) in [
        ("/registry", here("var/registry.dronekeeper.db")),
        ("/interval", json!("20s")),
        ("/log_level", json!("warn")),
        ("/log_file", json!({"path": here("tardis.log"), "max_size": "10MiB", "keep": 2})),
        ("/batch_system/max_age", json!("30s")),
        ("/batch_system/options", json!(["-pexpress"])),
        ("/demand/min_cores", json!(8)),
        ("/demand/max_cores", json!(500)),
        ("/demand/window", json!("10s")),
        ("/demand/low_scale", json!(0.9)),
        ("/sites/Hpc/quota/cores", Value::Null),
        ("/sites/Hpc/executor/identity_file", here("keys/id")),
        ("/sites/Hpc/executor/totp/0/secret", json!("<hidden>")),
        (&format!("{day}/walltime"), json!("24h")),
        (&format!("{day}/lifetime"), json!("1h")),
        (&format!("{day}/cluster"), json!("cm4")),
        (&format!("{day}/script"), json!(["pilot.sh", "--site", "a b"])),
        (&format!("{day}/sbatch_options"), json!(["-Cintel", "--exclusive"])),
        (&format!("{small}/jdl"), here("pilot.jdl")),
        (&format!("{small}/submit_options"), json!(["-spool", "-pool", "ce.example.org"])),
        (&format!("{small}/substitutions/Memory"), json!("2560")),
        (
            &format!("{small}/substitutions/Arguments"),
            json!("--cores=1 --memory=2500 --disk=20000 --uuid=$DRONE_ID"),
        ),
    ] {
        assert_eq!(resolved.pointer(pointer), Some(&value), "{pointer}");
    }
    let warnings = text(&project.run(&CHECK).stderr);
    for warning in [
        "cobald.yml:9: pipeline.5: has no effect",
        "tardis.yml:7: Hpc.StatusUpdate: has no effect",
        "tardis.yml:18: Hpc.MachineTypeConfiguration.day.StartUpCommand: is taken for",
        "all are read every 20s",
        "var/registry.db, so no drones of TARDIS are taken over",
    ] {
        assert!(warnings.contains(warning), "{warning}\n{warnings}");
    }
    assert_eq!(warnings.lines().count(), 5, "{warnings}");

    project.write("elsewhere/native.yaml", project.stdout(&["migrate", "-c", "etc/cobald.yml"]));
    assert_eq!(project.json(&["check", "-c", "elsewhere/native.yaml"]), resolved);
    assert_ne!(split(COBALD, TARDIS).json(&CHECK)["name"], resolved["name"]);
}

#[test]
fn what_cannot_be_honoured_is_named_with_its_line() {
    for (old, new, cause) in [
        (
            "!Buffer",
            "!Stopper {script: x}",
            "cobald.yml:8: pipeline.4: `Stopper` cannot be honoured; the pipeline may hold",
        ),
        (
            "cobald.controller.relative_supply.",
            "ours.",
            "`ours.RelativeSupplyController` cannot be honoured",
        ),
        ("logging:", "loging:", "cobald.yml:11: loging: unknown section"),
        (
            "low_utilisation: 0.75",
            "low_utilisation: <fill in>",
            "cobald.yml:3: pipeline.1.low_utilisation: `<fill in>` is not a number",
        ),
        (
            "low_utilisation: 0.75",
            "low_utilisation: 75",
            "in native keys, demand.low_utilisation: is a ratio",
        ),
        ("etc/tardis.yml", "tardis.yml", "tardis.yml: cannot be read"),
        (
            "adapter: HTCondor",
            "adapter: Lancium",
            "tardis.yml:5: Sites.2.adapter: `Lancium` cannot be honoured",
        ),
        ("quota: 40", "quota: 0", "must not be 0"),
        ("quota: 40", "quote: 40", "Sites.2.quote: unknown key"),
        ("SqliteRegistry", "OurPlugin", "`OurPlugin` cannot be honoured"),
        (
            "username: pilot",
            "password: hunter2",
            "Hpc.executor.password: cannot be honoured; use a key",
        ),
        ("pilot.sh", "$HOME/pilot.sh", "needs a shell"),
        (
            "  MachineMetaData: {day",
            "    MachineMetaData: {day",
            "Hpc.MachineMetaData: is required, beside MachineTypes",
        ),
        ("jdl: pilot.jdl", "jdl: other.jdl", "other.jdl: cannot be read"),
    ] {
        let error = split(&COBALD.replace(old, new), &TARDIS.replace(old, new)).failure(&CHECK, 2);
        assert!(error.contains(cause) && !error.contains("hunter2"), "{new}: {error}");
    }
    assert!(
        split(COBALD, TARDIS)
            .failure(&["check", "-c", "etc/tardis.yml"], 2)
            .contains("give the COBalD file")
    );
}

/// As TARDIS 0.9 lays it out. The last drone was only requested.
const THEIR_REGISTRY: &str = "
    CREATE TABLE Sites (site_id INTEGER PRIMARY KEY, site_name);
    CREATE TABLE MachineTypes (machine_type_id INTEGER PRIMARY KEY, machine_type, site_id);
    CREATE TABLE ResourceStates (state_id INTEGER PRIMARY KEY, state);
    CREATE TABLE Resources (id INTEGER PRIMARY KEY, remote_resource_uuid, drone_uuid, state_id, site_id, machine_type_id, created, updated);
    INSERT INTO Sites VALUES (1, 'Fake');
    INSERT INTO MachineTypes VALUES (1, 'one', 1);
    INSERT INTO ResourceStates VALUES (1, 'RequestState'), (2, 'BootingState'), (5, 'AvailableState'), (7, 'DrainingState');
    INSERT INTO Resources VALUES
        (1, 'a', 'fake-000000000a', 5, 1, 1, '2026-01-10 12:00:00.250000', '2026-01-10 12:05:00'),
        (2, 4711, 'fake-000000000b', 5, 1, 1, '2026-01-10 12:00:01', '2026-01-10 12:05:00'),
        (3, 'c', 'fake-000000000c', 2, 1, 1, '2026-01-10 12:00:02', '2026-01-10 12:05:00'),
        (4, 'd', 'fake-000000000d', 7, 1, 1, '2026-01-10 12:00:03', '2026-01-10 12:05:00'),
        (5, NULL, 'fake-000000000e', 1, 1, 1, '2026-01-10 12:00:04', '2026-01-10 12:05:00')";

#[test]
fn drones_are_taken_over_once_with_their_ages_and_the_name_is_kept() {
    // No minimum holds them: the controller must carry on from what there is.
    let config =
        FAKE.replace("minimum: 3, ", "") + "  Plugins: {SqliteRegistry: {db_file: theirs.db}}";
    let project = Project::new(&config.replace("allocation: 1.0", "allocation: 0.7"));
    rusqlite::Connection::open(project.path("theirs.db"))
        .unwrap()
        .execute_batch(THEIR_REGISTRY)
        .unwrap();
    let manager = project.start_with(|command| command.env("TZ", "EST5"));
    let ids = ["a", "b", "c"].map(|last| (format!("fake-000000000{last}"), "available".to_owned()));
    wait_until("the draining one has ended", || {
        project.read("log").contains("ended: drained by order of TARDIS") && project.drones() == ids
    });
    let status = project.json(&["status"]);
    assert_eq!(
        (&status["drones"][0]["created"], &status["drones"][1]["remote_id"]),
        (&json!("2026-01-10T17:00:00.25Z"), &json!("4711"))
    );
    assert!(
        project.read("log").contains("TARDIS had only requested fake-000000000e")
            && !project.read("log").contains("requested:")
    );
    assert!(manager.stop().success());

    let moved = Project::new(&config);
    for file in ["theirs.db", "theirs.dronekeeper.db"] {
        std::fs::copy(project.path(file), moved.path(file)).unwrap();
    }
    assert_eq!(
        (moved.drones(), &moved.json(&["status"])["manager"]["name"]),
        (ids.to_vec(), &status["manager"]["name"])
    );

    moved.remove("theirs.dronekeeper.db");
    moved.write(
        "dronekeeper.yaml",
        config.replace("name: Fake", "name: Other").replace("  Fake:", "  Other:"),
    );
    assert!(moved.failure(&["run"], 2).contains("has drones at site `Fake`"));
    moved.remove("theirs.db");
    assert!(text(&moved.run(&["plan"]).stderr).contains("so no drones of TARDIS are taken over"));
    moved.write("theirs.db", "x".repeat(5000));
    assert!(moved.failure(&["run"], 2).contains("cannot take over from TARDIS's registry"));
}

#[test]
fn drones_are_spread_over_the_machine_types_in_steps_and_the_log_has_its_file() {
    let config = FAKE
        .replace("minimum: 3, maximum: 3", "minimum: 1, maximum: 14, granularity: 6")
        .replace("high_allocation: 0.9", "high_allocation: 0.9, rate: 100")
        .replace("[one]", "[one, two]")
        .replace("{one: {Cores", "{two: {Cores: 2, Memory: 2}, one: {Cores");
    let project = Project::new(
        &(config
            + "logging: {root: {handlers: [file]}, handlers: {file: {class: logging.FileHandler, filename: own.log}}}"),
    );
    let _manager = project.start();
    let cores = || column(&project.json(&["status", "--state", "available"])["summary"], "cores");
    wait_until("each type has half of twelve cores", || cores() == ["6", "6"]);
    assert!(project.read("own.log").contains("Fake/two requested") && project.drones().len() == 9);
}
