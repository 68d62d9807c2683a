//! `check`, and how configuration files are read.

use serde_json::json;

use crate::support::{Project, text};

const GOOD: &str = "\
name: campus
batch_system:
  type: slurm
  executor: {type: ssh, host: head, env: {SLURM_JWT: hunter2}}
demand:
  type: queue
  idle_timeout: 90s
sites:
  spare:
    type: command
    launch: /bin/true
    list: [/bin/true, --all]
    terminate: /bin/true
    machine_types:
      m1.large: &large
        cores: 4
        memory: 7.5GiB
        features: [drone, 1080]
      m1.huge:
        <<: *large
        cores: 8
";

#[test]
fn the_resolved_configuration_has_every_default_and_no_secret() {
    let project = Project::new(GOOD);
    let resolved = project.json(&["check"]);
    assert_eq!(resolved["registry"], json!(project.path("drones.db")));
    assert_eq!(
        resolved["timeouts"],
        json!({"command": "1m", "join": "15m", "lost": "15m", "held": "1h"})
    );
    assert_eq!(resolved["batch_system"]["max_age"], "5s");
    let huge = &resolved["sites"]["spare"]["machine_types"]["m1.huge"];
    assert_eq!(
        [&huge["cores"], &huge["memory"], &huge["features"]],
        [&json!(8), &json!("7680MiB"), &json!(["drone", "1080"])]
    );
    assert!(!resolved.to_string().contains("hunter2"));

    project.write("dronekeeper.yaml", resolved.to_string());
    assert_eq!(project.json(&["check"]), resolved, "it is a configuration itself");
    assert!(!project.path("drones.db").exists());
}

#[test]
fn a_file_saved_on_windows_means_the_same() {
    let project = Project::new(GOOD);
    let clean = project.json(&["check"]);
    project.write("dronekeeper.yaml", format!("\u{feff}---\n{GOOD}").replace('\n', " \r\n"));
    assert_eq!(project.json(&["check"]), clean);
}

#[test]
fn a_mistake_gets_one_line_with_its_place_and_likely_spelling() {
    let types = "sites.spare.machine_types";
    let cases = [
        ("demand:", "demnad:", "5: demnad: unknown key; did you mean `demand`?".to_owned()),
        (
            "idle_timeout",
            "idle_timout",
            "7: demand.idle_timout: unknown key; did you mean `idle_timeout`?".into(),
        ),
        (
            "type: queue",
            "type: utilization",
            "6: demand.type: unknown type `utilization`; did you mean `utilisation`?".into(),
        ),
        (
            "type: command",
            "Type: command",
            "10: sites.spare.Type: unknown key; did you mean `type`?".into(),
        ),
        (
            "host:",
            "hots:",
            "4: batch_system.executor.hots: unknown key; did you mean `host`?".into(),
        ),
        (
            "host: head",
            "host: -oProxyCommand=x",
            "4: batch_system.executor.host: must be a host name".into(),
        ),
        (
            "cores: 4",
            "core: 4",
            format!("16: {types}.m1.large.core: unknown key; did you mean `cores`?"),
        ),
        (
            "cores: 8",
            "cores: many",
            format!("21: {types}.m1.huge.cores: `many` is not a whole number"),
        ),
        ("        cores: 4\n", "", format!("15: {types}.m1.large.cores: is required")),
        (
            "7.5GiB",
            "4000",
            format!("17: {types}.m1.large.memory: `4000` is not a size with a unit"),
        ),
        ("1080]", "'a b']", format!("18: {types}.m1.large.features: is a list")),
        ("90s", "90", "7: demand.idle_timeout: `90` is not a duration with a unit".into()),
        ("launch: /bin/true", "launch: ./nowhere", "11: sites.spare.launch: ".into()),
        (
            "type: slurm",
            "type: slurm\n  options: [-r]",
            "4: batch_system.options: `-r` hides nodes by state".into(),
        ),
        ("name: campus", "name: campus\ninterval: 0s", "2: interval: must be at least 10ms".into()),
        ("name: campus", "name: campus\nname: again", "2: duplicate".into()),
        ("  type: queue", "\ttype: queue", "6: ".into()),
    ];
    for (right, wrong, message) in cases {
        let project = Project::new(&GOOD.replacen(right, wrong, 1));
        for command in ["check", "run"] {
            let error = project.failure(&[command], 2);
            assert!(
                error.starts_with(&format!("error: dronekeeper.yaml:{message}")),
                "{wrong}: {error}"
            );
            assert_eq!(error.lines().count(), 1, "{error}");
        }
        assert!(!project.path("drones.db").exists());
    }
}

#[test]
fn bombs_and_oversized_files_are_refused() {
    let level = |n: usize| format!("x-{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(9));
    let bomb = "x-0: &l0 [lol]\n".to_owned() + &(1..12).map(level).collect::<String>() + GOOD;
    let cases = [
        (bomb, "aliases expand too far"),
        (format!("{GOOD}x-deep: {}", "[".repeat(100_000)), "dronekeeper.yaml:22"),
        (format!("{GOOD}#{}", "x".repeat(1 << 20)), "larger than the limit of 1 MiB"),
        (String::new(), "name: is required"),
    ];
    for (config, cause) in cases {
        let error = Project::new(&config).failure(&["check"], 2);
        assert!(error.contains(cause) && error.len() < 200, "{error}");
    }
    assert!(Project::new(GOOD).failure(&["check", "-c", "/dev/zero"], 2).contains("1 MiB"));
}

#[test]
fn flags_outrank_the_environment_which_outranks_the_file() {
    let project = Project::new(&format!("interval: 3s\n{GOOD}"));
    let interval = |variable: &str, flags: &[&str]| {
        let mut command = project.command(&[&["check", "--json"], flags].concat());
        let output = command.env("DRONEKEEPER_INTERVAL", variable).output().unwrap();
        let resolved = serde_json::from_slice::<serde_json::Value>(&output.stdout);
        resolved.map_or(text(&output.stderr), |resolved| {
            resolved["interval"].as_str().unwrap().to_owned()
        })
    };
    assert_eq!(
        [interval("", &[]), interval("4s", &[]), interval("4s", &["--interval", "5s"])],
        ["3s", "4s", "5s"]
    );
    assert!(interval("soon", &[]).starts_with("error: flags or environment: interval: `soon`"));
}
