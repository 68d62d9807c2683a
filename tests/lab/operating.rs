//! Orders on real Slurm, and what other people's tools make of our output.

use std::process::Command;

use serde_json::{Value, json};

use super::slurm::Slurm;
use super::{ROOT, command_site, isolated, serve, sh};
use crate::cli::manual::{shipped, shipped_configurations};
use crate::client::{self, Client, TOKEN};
use crate::support::{column, repository, wait_for, wait_until};

/// Jobs that keep the pool busy, and more that wait.
const BUSY: &str = "\
name: test
interval: 50ms
batch_system: {type: simulated, jobs: {period: 1s, per_wave: 20, runtime: 1h}}
demand: {type: queue}
budget: {per_hour: 10, per_month: 100}
sites: {sim: {type: simulated, quota: {drones: 3}, machine_types: {m: {cores: 4, memory: 8GiB, boot_time: 0s, price_per_hour: 0.5}}}}
";

#[test]
fn promtool_accepts_the_metrics_the_rules_and_grafanas_queries() {
    isolated(|| {
        let project = client::project(BUSY);
        let (manager, client) = (project.start(), Client::of(&project));
        wait_until("the pool is full", || client.count("available") == 3);
        project.write("dronekeeper.yaml", "broken");
        manager.reload();
        let metrics = wait_for("all shows", || {
            Some(client.open("/metrics").1)
                .filter(|text| text.contains("\"reload\"") && text.contains("\"limited\""))
        });
        std::fs::write(format!("{ROOT}/metrics"), &metrics).unwrap();
        sh("promtool check metrics <metrics");
        for line in [
            r#"dronekeeper_drones{site="sim",machine_type="m",state="available"} 3"#,
            r#"dronekeeper_drones{site="sim",machine_type="m",state="draining"} 0"#,
            r#"dronekeeper_actions_total{site="sim",action="launch",outcome="done"} 3"#,
            r#"dronekeeper_hourly_cost{site="sim"} 1.5"#,
            "dronekeeper_supply_cores 12",
        ] {
            assert!(
                metrics.lines().any(|is| is.trim_end_matches(".0") == line),
                "{line}\n{metrics}"
            );
        }
        assert!(!metrics.contains("sim-"), "a label names a drone");

        let [rules, grafana] = ["rules.yaml", "grafana.json"].map(|name| {
            std::fs::read_to_string(repository("site-configs/monitoring").join(name)).unwrap()
        });
        let panels = serde_json::from_str::<Value>(&grafana).unwrap()["panels"].take();
        let queries =
            panels.as_array().unwrap().iter().flat_map(|panel| column(&panel["targets"], "expr"));
        let queries: Vec<_> = queries
            .enumerate()
            .map(|(number, expr)| json!({"record": format!("q{number}"), "expr": expr}))
            .collect();
        std::fs::write(
            format!("{ROOT}/queries"),
            json!({"groups": [{"name": "all", "rules": queries}]}).to_string(),
        )
        .unwrap();
        sh(&format!(
            "promtool check rules queries {}",
            repository("site-configs/monitoring/rules.yaml").display()
        ));
        for name in (rules + &grafana)
            .split(|c: char| !c.is_ascii_lowercase() && c != '_')
            .filter(|word| word.starts_with("dronekeeper_"))
        {
            assert!(
                metrics.lines().any(|line| line.split([' ', '{']).next() == Some(name)),
                "{name} is no metric"
            );
        }
    });
}

#[test]
fn tls_is_built_in_and_a_reload_renews_the_certificate() {
    isolated(|| {
        let project = client::project(BUSY);
        let config = project.read("dronekeeper.yaml").replace(
            ":0'",
            &format!(":9615', tls: {{cert_file: {ROOT}/cert, key_file: {ROOT}/key}}"),
        );
        project.write("dronekeeper.yaml", config);
        let issue = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost -keyout key";
        sh(&format!("{issue} -out cert; {issue} -out unused"));
        assert!(
            project.failure(&["check"], 2).contains("api.tls.key_file: does not go with cert_file")
        );
        sh(&format!("{issue} -out cert"));

        let manager = project.start();
        let status = |url: &str| {
            sh(&format!(
                "curl -s --noproxy '*' -o /dev/null -w '%{{http_code}}' --cacert cert -H 'Authorization: Bearer {TOKEN}' {url}/api/v1/drones || true"
            ))
        };
        wait_until("it answers", || status("https://localhost:9615") == "200");
        assert_eq!(status("http://localhost:9615"), "000");
        sh(&format!("{issue} -out cert"));
        assert_eq!(status("https://localhost:9615"), "000");
        manager.reload();
        wait_until("it has the new one", || status("https://localhost:9615") == "200");
    });
}

#[test]
fn validators_accept_the_json_schema_and_the_openapi_description() {
    isolated(|| {
        let tools = std::path::Path::new(&std::env::var("MOTO_SERVER").unwrap())
            .parent()
            .unwrap()
            .display()
            .to_string();
        let project = client::project(BUSY);
        let (_manager, client) = (project.start(), Client::of(&project));
        sh(&format!(
            "curl -sf --noproxy '*' {}/openapi.json >openapi.json; {tools}/openapi-spec-validator openapi.json",
            client.url
        ));

        std::fs::write(format!("{ROOT}/schema.json"), project.stdout(&["generate", "schema"]))
            .unwrap();
        let is_valid = |yaml: &str| {
            std::fs::write(
                format!("{ROOT}/file.json"),
                serde_saphyr::from_str::<Value>(yaml).unwrap().to_string(),
            )
            .unwrap();
            sh(&format!(
                "{tools}/jsonschema -i file.json schema.json 2>complaints && echo yes || true"
            )) == "yes"
        };
        let examples = shipped();
        for name in shipped_configurations() {
            let resolved = examples.stdout(&["check", "--json", "-c", &name]);
            assert!(
                is_valid(&examples.read(&name)) && is_valid(&resolved),
                "{name}: {}",
                sh("cat complaints")
            );
        }
        assert!(
            is_valid(&project.stdout(&["init"]))
                && is_valid(&BUSY.replace("cores: 4", "cores: 4, features: 1080"))
        );
        for (old, new) in [
            ("cores: 4", "core: 4"),
            ("50ms", "50"),
            ("8GiB", "8"),
            ("type: queue", "type: queue, rate: 1"),
            ("type: simulated, quota", "type: cloud, quota"),
            ("name: test", ""),
        ] {
            assert!(!is_valid(&BUSY.replace(old, new)), "{new}");
        }
    });
}

#[test]
fn the_debian_package_installs_and_runs_the_demo() {
    isolated(|| {
        sh(&format!(
            "BINARY={} {}",
            env!("CARGO_BIN_EXE_dronekeeper"),
            repository("site-configs/build-deb").display()
        ));
        // What dpkg writes stays in this lab.
        sh("for folder in /usr /etc /var; do
                mkdir -p over$folder/{upper,work}
                mount -t overlay overlay -o lowerdir=$folder,upperdir=over$folder/upper,workdir=over$folder/work $folder
            done
            dpkg --path-include='/usr/share/*' --no-triggers -i dronekeeper_*.deb
            systemd-analyze verify --man=no /lib/systemd/system/dronekeeper.service
            systemd-analyze security --offline=true --threshold=25 /lib/systemd/system/dronekeeper.service
            zgrep -q force /usr/share/man/man1/dronekeeper-drain.1.gz
            . /usr/share/bash-completion/completions/dronekeeper
            COMP_WORDS=(dronekeeper win) COMP_CWORD=1; _dronekeeper dronekeeper win dronekeeper; [[ $COMPREPLY == wind-down ]]
            /usr/bin/dronekeeper init --demo -c demo.yaml");
        serve(
            "demo",
            Command::new("/usr/bin/dronekeeper").args(["run", "-c", "demo.yaml"]).current_dir(ROOT),
        );
        wait_until("the pool has grown", || {
            sh("/usr/bin/dronekeeper status -c demo.yaml").contains("available")
        });
        sh("dpkg --no-triggers --purge dronekeeper; [ ! -e /usr/bin/dronekeeper ]");
    });
}

#[test]
fn a_drain_waits_for_its_job_and_a_forced_end_requeues_it() {
    isolated(|| {
        let slurm = Slurm::start("");
        let project = command_site::project(
            "",
            "{type: queue, idle_timeout: 1h}",
            "rack: {cores: 1, memory: 1000MiB}",
        );
        let _manager = project.start();
        wait_until("the placeholders are there", || !slurm.records().is_empty());
        slurm.submit(2, "");
        slurm.wait_until_all_run();
        let [drained, forced] = [1, 2].map(|job| sh(&format!("squeue -h -j {job} -o %N")));

        project.stdout(&["pause"]);
        project.stdout(&["drain", &drained]);
        project.stdout(&["drain", "--force", &forced]);
        wait_until("only the drained one is left", || {
            project.drones() == [(drained.clone(), "draining".into())]
        });
        slurm.wait_for_cycles(5);
        assert_eq!(sh("squeue -h -S i -o %T"), "RUNNING\nPENDING");
        assert_eq!(
            sh(&format!("sinfo -h -n {drained} -o %E")),
            "dronekeeper test: drained by order"
        );

        sh("scancel 2");
        let waiting = project
            .command(&["wind-down"])
            .stderr(std::fs::File::create(project.path("progress")).unwrap())
            .spawn();
        wait_until("it shows its progress", || project.read("progress").contains("1 draining"));
        slurm.release_jobs();
        assert!(waiting.unwrap().wait().unwrap().success());
        assert_eq!(sh("squeue -h -j 1 -t all -o %T"), "COMPLETED");
        command_site::assert_nothing_is_left_nor_started_again(&project, &slurm);
    });
}

#[test]
fn explain_tells_each_of_many_like_jobs_its_own_reason() {
    isolated(|| {
        let slurm = Slurm::start("");
        let project = command_site::project(
            "",
            "{type: queue}",
            "rack: {cores: 2, memory: 2000MiB, quota: {drones: 2}}",
        );
        project.stdout(&["pause"]);
        let manager = project.start();
        wait_until("the placeholders are there", || !slurm.records().is_empty());
        drop(manager);
        slurm.submit_idle(3, "");
        slurm.submit_idle(1, "--array 1-4%3");
        slurm.submit_idle(1, "");
        slurm.submit_idle(1, "--hold");
        assert!(project.stdout(&["explain", "2"]).contains("launches at site spare are paused"));

        project.stdout(&["unpause"]);
        let reasons = |job| {
            let reasons = project.json(&["explain", job])["reasons"].take();
            let words = column(&reasons, "count").into_iter().zip(column(&reasons, "code"));
            words.map(|(count, code)| format!("{count} {code}")).collect::<Vec<_>>().join(", ")
        };
        assert_eq!(
            ["1", "3", "4_2", "5", "6", "99"].map(reasons),
            [
                "1 launching",
                "1 launching",
                "1 launching, 2 limited, 1 blocked",
                "1 limited",
                "1 blocked",
                ""
            ]
        );
        let text = project.stdout(&["explain", "5"]);
        // Slurm gives its own reason only once its scheduler has looked at the job.
        let ours: Vec<_> =
            text.lines().filter(|it| !it.starts_with("The batch system says")).collect();
        assert!(ours.join("\n").contains("Jobs ahead of it: 6.\nWhy it waits: the quota of spare/rack would be exceeded.\nThe manager is not running"), "{text}");
    });
}
