//! User data: a shell script in which each `{{ name }}` becomes one quoted word.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use dronekeeper_api::{Invalid, Launch, Mark, digest, read_text};

/// The names that every template may use, in the order of [`built_in_values`].
const BUILT_IN: [&str; 11] = [
    "manager",
    "cluster",
    "site",
    "first_drone",
    "nodes",
    "machine_type",
    "cores",
    "memory_mb",
    "gpus",
    "features",
    "slurmd_conf",
];

fn built_in_values(mark: &Mark, site: &str, launch: &Launch) -> [String; 11] {
    let hardware = &launch.hardware;
    [
        mark.manager.to_string(),
        mark.cluster.to_string(),
        site.to_owned(),
        launch.first.to_string(),
        launch.slots.join(" "),
        launch.machine_type.to_string(),
        hardware.cores.to_string(),
        hardware.memory.mib().to_string(),
        hardware.gpus.to_string(),
        hardware.features.join(","),
        hardware.slurm_keys().join(" "),
    ]
}

/// Why there is no user data.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct TemplateError(#[from] Fault);

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("cannot read {}: {why}", file.display())]
    Read { file: PathBuf, why: String },
    #[error("line {line} uses `{name}`, which is neither in `variables` nor one of {}", BUILT_IN.join(", "))]
    Undefined { line: usize, name: String },
    #[error("the value of `{0}` holds a NUL character")]
    Nul(String),
    #[error("the user data is larger than the cloud's limit of {} KiB", .0 >> 10)]
    TooLarge(usize),
}

/// A boot script, and the operator's own values for it.
pub struct Template {
    text: String,
    variables: BTreeMap<String, String>,
    limit: usize,
}

impl Template {
    /// Checks that none of the operator's variables has a built-in name.
    pub fn check_names(variables: &BTreeMap<String, String>) -> Result<(), Invalid> {
        match variables.keys().find(|key| BUILT_IN.contains(&key.as_str())) {
            Some(key) => Err(Invalid::new(key, "is set by dronekeeper").within(&["variables"])),
            None => Ok(()),
        }
    }

    /// Reads a template, and checks that every name that it needs is defined. `limit` is how many
    /// bytes of user data the cloud takes, before base64.
    pub fn load(
        file: &Path,
        variables: BTreeMap<String, String>,
        limit: usize,
    ) -> Result<Self, TemplateError> {
        let text =
            read_text(file, 1 << 20).map_err(|why| Fault::Read { file: file.to_owned(), why })?;
        let template = Self { text, variables, limit };
        template.fill(|name| BUILT_IN.contains(&name).then_some(""))?;
        Ok(template)
    }

    /// A digest of the script's text. How its lines end does not count.
    pub fn digest(&self) -> u64 {
        digest(&self.text)
    }

    /// The user data for one launch, in base64. The caller's `own` values take precedence over the
    /// operator's variables.
    pub fn render(
        &self,
        mark: &Mark,
        site: &str,
        launch: &Launch,
        own: &[(&str, &str)],
    ) -> Result<String, TemplateError> {
        let values = built_in_values(mark, site, launch);
        let all = || {
            BUILT_IN.into_iter().zip(values.iter().map(String::as_str)).chain(own.iter().copied())
        };
        Ok(STANDARD.encode(
            self.fill(|name| all().find(|(known, _)| *known == name).map(|(_, value)| value))?,
        ))
    }

    fn fill<'a>(&'a self, value: impl Fn(&str) -> Option<&'a str>) -> Result<String, Fault> {
        let (mut filled, mut rest) = (String::new(), self.text.as_str());
        while let Some((before, after)) = rest.split_once("{{") {
            filled += before;
            let Some((name, is_optional, tail)) = placeholder(after) else {
                // Braces that mean something else, as in `docker ps --format '{{.ID}}'`.
                filled += "{{";
                rest = after;
                continue;
            };
            let value = value(name)
                .or(self.variables.get(name).map(String::as_str))
                .or(is_optional.then_some(""))
                .ok_or_else(|| {
                    let line = self.text[..self.text.len() - after.len()].lines().count();
                    Fault::Undefined { line, name: name.to_owned() }
                })?;
            filled += &shlex::try_quote(value).map_err(|_| Fault::Nul(name.to_owned()))?;
            rest = tail;
        }
        filled += rest;
        if filled.len() > self.limit { Err(Fault::TooLarge(self.limit)) } else { Ok(filled) }
    }
}

/// Splits `name }}tail`, or `name? }}tail` for a variable that may be left out.
fn placeholder(text: &str) -> Option<(&str, bool, &str)> {
    let (inside, tail) = text.split_once("}}")?;
    let inside = inside.trim();
    let name = inside.strip_suffix('?').unwrap_or(inside);
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then_some((name, name != inside, tail))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn template(text: &str) -> Template {
        Template { text: text.to_owned(), variables: BTreeMap::new(), limit: 1000 }
    }

    #[test]
    fn a_value_stays_one_word_whatever_it_holds() {
        let hostile = "a b'\"; $(echo x) `echo y` {{ v }}\n\\";
        let template = template("printf '%s|' {{ v }} {{absent?}} '{{.ID}}'");
        let script = template.fill(|name| (name == "v").then_some(hostile)).unwrap();
        let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), format!("{hostile}||{{{{.ID}}}}|"));
    }

    #[test]
    fn an_undefined_name_is_found_with_its_line() {
        let error = template("#!/bin/sh\n{{ controler }}").fill(|_| None).unwrap_err();
        assert!(error.to_string().starts_with("line 2 uses `controler`"), "{error}");
    }

    proptest::proptest! {
        #[test]
        fn any_value_reaches_the_script_as_it_is(value in "[ -~\n\té]{0,30}") {
            let script = template("printf %s {{v}}").fill(|_| Some(&value)).unwrap();
            let output = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8_lossy(&output.stdout), value);
        }
    }
}
