//! The examples and the manual.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Project, repository};

#[test]
fn every_shipped_configuration_is_valid() {
    let project = shipped();
    let configs = shipped_configurations();
    assert!(configs.len() >= 3);
    for config in configs {
        project.stdout(&["check", "-c", &config]);
    }
}

/// A copy of site-configs, with the secrets that an administrator would add.
pub(crate) fn shipped() -> Project {
    let project = Project::new("");
    let mut copy = Command::new("cp");
    assert!(
        copy.arg("-rT")
            .args([repository("site-configs"), project.path("")])
            .status()
            .unwrap()
            .success()
    );
    for secret in ["k8s.token", "k8s-ca.pem", "kubernetes/secrets/token", "cloudstack.secret"] {
        project.write(secret, "secret");
    }
    let auth = "auth_url: 'http://127.0.0.1:1', application_credential_id: a, application_credential_secret: b";
    project.write("clouds.yaml", format!("clouds: {{research: {{auth: {{{auth}}}}}}}"));
    project
}

/// Those that this build can read.
pub(crate) fn shipped_configurations() -> Vec<String> {
    let files = std::fs::read_dir(repository("site-configs")).unwrap();
    let names = files.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let is_readable = |name: &String| {
        let text = std::fs::read_to_string(repository("site-configs").join(name)).unwrap();
        (cfg!(feature = "ec2") || !text.contains("type: ec2"))
            && (cfg!(feature = "kubernetes") || !text.contains("docs/kubernetes.md"))
    };
    let names = names
        .filter(|name| name.ends_with(".yaml"))
        .chain(["kubernetes/dronekeeper.yaml".to_owned()]);
    names.filter(is_readable).collect()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let files = files_in(&repository("docs"))
        .into_iter()
        .chain(["README.md", "CHANGELOG.md"].map(repository));
    files
        .filter(|file| file.extension().unwrap() == "md")
        .map(|file| (file.clone(), std::fs::read_to_string(file).unwrap()))
}

/// The lab puts most of them to work too.
#[test]
fn every_other_shipped_file_is_sound_in_its_own_language() {
    for file in files_in(&repository("site-configs")) {
        let text = std::fs::read_to_string(&file).unwrap();
        let is_sound = match file.extension().and_then(|ending| ending.to_str()) {
            _ if text.starts_with("#!") => {
                Command::new("bash").arg("-n").arg(&file).status().unwrap().success()
            }
            Some("json") => serde_json::from_str::<Value>(&text).is_ok(),
            Some("yaml") => text
                .split("\n---\n")
                .all(|one| serde_saphyr::from_str::<Value>(one).is_ok_and(|one| one.is_object())),
            Some("service") => text.contains("\n[Service]\n"),
            // `check` has read it, for htcondor.yaml.
            Some("jdl") => true,
            _ => text.lines().any(|line| line.starts_with("FROM ")),
        };
        assert!(is_sound, "{}", file.display());
    }
}

/// A part is laid over the least that a configuration needs.
#[test]
fn every_configuration_in_the_manual_is_valid() {
    let (project, mut checked) = (shipped(), 0);
    project.write("api.token", "0123456789abcdef0123456789abcdef");
    for script in ["start-node", "list-nodes", "stop-node"] {
        project.script(script, "");
    }
    // The lab runs the recipes, whose lines are only whole when they are added to another page's.
    for (file, page) in pages().filter(|(file, _)| !file.parent().unwrap().ends_with("recipes")) {
        for example in page.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap())
        {
            let needs = |feature: &str, is_built: bool| !is_built && example.contains(feature);
            if needs("type: ec2", cfg!(feature = "ec2"))
                || needs("postgres://", cfg!(feature = "postgres"))
            {
                continue;
            }
            let least = json!({"name": "manual", "batch_system": {"type": "slurm"}, "demand": {"type": "queue"}});
            let lacking = least
                .as_object()
                .unwrap()
                .iter()
                .filter(|(key, _)| !example.lines().any(|line| line.starts_with(*key)));
            let name =
                file.with_extension("yaml").file_name().unwrap().to_str().unwrap().to_owned();
            project.write(
                &name,
                lacking
                    .fold(example.to_owned(), |all, (key, value)| format!("{all}{key}: {value}\n")),
            );
            project.stdout(&["check", "-c", &name]);
            checked += 1;
        }
    }
    assert!(checked >= 5);
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    for (file, page) in pages() {
        let links = page.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (path, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { file.clone() } else { file.with_file_name(path) };
            let has_section = || {
                std::fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == section)
            };
            assert!(
                target.exists() && (section.is_empty() || has_section()),
                "{}: {link}",
                file.display()
            );
        }
    }
}
