//! The tutorial and the recipes, with the YAML and the output that their pages have.

#[cfg(feature = "ec2")]
mod on_ec2;
mod recipes;

use serde_json::{Value, json};

use super::first_hour::{apply, restart_slurmctld};
use super::slurm::{Slurm, submit_endless};
use super::{isolated, sh};
use crate::client::{Client, TOKEN};
use crate::support::{Manager, Project, repository, text, wait_until};

struct Page(String);

impl Page {
    fn read(name: &str) -> Self {
        Self(std::fs::read_to_string(repository(&format!("docs/{name}.md"))).unwrap())
    }

    /// Its one block of YAML.
    fn yaml(&self) -> Value {
        let [_, block] = self.0.split("```yaml\n").collect::<Vec<_>>()[..] else {
            panic!("one block")
        };
        serde_saphyr::from_str(block.split("```").next().unwrap()).unwrap()
    }

    /// Waits until the command prints `words`, which the page must have too.
    #[track_caller]
    fn shows(&self, project: &Project, command: &[&str], words: &str) {
        assert!(self.0.contains(words), "the page lacks `{words}`");
        wait_until(&format!("{command:?} shows `{words}`"), || {
            text(&project.run(command).stdout).contains(words)
        });
    }
}

/// Puts keys into the sections that are there, as a reader would.
fn add(config: &mut Value, lines: Value) {
    match (config, lines) {
        (Value::Object(config), Value::Object(lines)) => {
            lines
                .into_iter()
                .for_each(|(key, value)| add(config.entry(key).or_insert(Value::Null), value));
        }
        (old, new) => *old = new,
    }
}

fn add_to(project: &Project, lines: Value) {
    let mut config = serde_saphyr::from_str(&project.read("dronekeeper.yaml")).unwrap();
    add(&mut config, lines);
    project.write("dronekeeper.yaml", config.to_string());
}

/// Shorter times than a page's, so that a test takes seconds.
fn hurried() -> Value {
    json!({"interval": "300ms", "demand": {"idle_timeout": "2s"}})
}

/// The tutorial up to its running manager, on a cluster with one node of its own.
struct Tutorial {
    slurm: Slurm,
    project: Project,
    manager: Manager,
}

impl Tutorial {
    fn start() -> Self {
        let slurm = Slurm::with_own_nodes(&["CPUs=1 RealMemory=1000"], "");
        let project = Project::new(&Page::read("tutorial").yaml().to_string());
        add_to(&project, hurried());
        std::fs::copy(repository("site-configs/local-site"), project.path("local-site")).unwrap();
        project.write("api.token", TOKEN);
        apply(&project.stdout(&["slurm", "conf"]));
        restart_slurmctld();
        project.stdout(&["check", "--connect"]);
        let manager = project.start_leading();
        wait_until("jobs are accepted", || slurm.records().len() == 2);
        wait_until("the own node is back", || sh("sinfo -h -p main -o %T") == "idle");
        Self { slurm, project, manager }
    }

    /// Does what docs/recipes/README.md says.
    fn follow(&self, recipe: &str) -> Page {
        let page = Page::read(&format!("recipes/{recipe}"));
        self.reload_with(page.yaml());
        page
    }

    fn reload_with(&self, lines: Value) {
        let reloads = || self.project.read("log").matches("reloaded the configuration").count();
        let before = reloads();
        add_to(&self.project, lines);
        self.project.stdout(&["check", "--connect"]);
        self.manager.reload();
        wait_until("it has reloaded", || reloads() > before);
    }

    fn fill_own_nodes(&self) {
        wait_for_job(&submit_endless("-t 30"), "main RUNNING");
    }
}

/// Its partitions and its state.
fn job(id: &str) -> String {
    sh(&format!("squeue -h -t all -j {id} -o '%P %T'"))
}

#[track_caller]
fn wait_for_job(id: &str, shown: &str) {
    wait_until(&format!("job {id} is `{shown}`"), || job(id) == shown);
}

#[test]
fn the_tutorial_runs_a_job_explains_another_and_leaves_nothing() {
    isolated(|| {
        let (page, Tutorial { slurm, project, manager }) =
            (Page::read("tutorial"), Tutorial::start());
        page.shows(&project, &["status"], "Manager tutorial is running");
        let options = "--partition drones --time 5 --mem 100M";
        assert!(page.0.contains(options));
        slurm.submit(1, options);
        slurm.wait_until_all_run();
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until("the drone has gone", || project.drones().is_empty());

        project.stdout(&["pause"]);
        wait_until("it is paused", || project.read("log").contains("pause all"));
        slurm.submit(1, options);
        page.shows(&project, &["explain", "2"], "Why it waits: launches at site here are paused.");
        project.stdout(&["unpause"]);
        slurm.assert_no_job_was_killed();
        assert!(project.stdout(&["history", "--per", "user"]).contains("root"));
        assert!(
            Client::at("http://127.0.0.1:9615").get("status")["cost"]["today"].as_f64() > Some(0.0)
        );

        project.stdout(&["wind-down"]);
        project.stdout(&["wind-down", "--force"]);
        assert!(manager.stop().success());
        assert_eq!(slurm.records(), ["own1"]);
        wait_until("only the own node's slurmd runs", || {
            sh("ps -C slurmd -o stat= | grep -vc Z") == "1"
        });
    });
}

#[test]
fn the_tutorials_site_spares_a_slurmd_that_the_host_has_already() {
    isolated(|| {
        let slurm = Slurm::with_own_nodes(&["CPUs=1"], "SlurmdPidFile=/run/slurmd.pid");
        let project = Project::new(&Page::read("tutorial").yaml().to_string());
        add_to(&project, json!({"interval": "300ms", "demand": {"min_cores": 1}, "api": null}));
        std::fs::copy(repository("site-configs/local-site"), project.path("local-site")).unwrap();
        let _manager = project.start();
        wait_until("it refuses", || project.read("log").contains("runs a slurmd of its own"));
        slurm.submit(1, "--mem 1");
        slurm.wait_until_all_run();
    });
}
