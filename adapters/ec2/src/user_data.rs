//! User data: a shell script in which each `{{ name }}` becomes one quoted word.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::request::Details;

/// What EC2 takes, before base64.
const MAX_BYTES: usize = 16 * 1024;

/// The names that every template may use, in the order of [`built_in_values`].
pub(crate) const BUILT_IN: [&str; 11] = [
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

fn built_in_values(details: &Details<'_>) -> [String; 11] {
    let hardware = &details.launch.hardware;
    [
        details.mark.manager.to_string(),
        details.mark.cluster.to_string(),
        details.site.to_owned(),
        details.launch.first.to_string(),
        details.launch.slots.join(" "),
        details.launch.machine_type.to_string(),
        hardware.cores.to_string(),
        hardware.memory.mib().to_string(),
        hardware.gpus.to_string(),
        hardware.features.join(","),
        hardware.slurm_keys().join(" "),
    ]
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum TemplateError {
    #[error("cannot read {}: {source}", file.display())]
    Read { file: PathBuf, source: io::Error },
    #[error("line {line} uses `{name}`, which is neither in `variables` nor one of {}", BUILT_IN.join(", "))]
    Undefined { line: usize, name: String },
    #[error("the value of `{0}` holds a NUL character")]
    Nul(String),
    #[error("the user data is larger than EC2's limit of 16 KiB")]
    TooLarge,
}

pub(crate) struct Template {
    text: String,
}

impl Template {
    pub(crate) fn load(
        file: &Path,
        variables: &BTreeMap<String, String>,
    ) -> Result<Self, TemplateError> {
        let mut text = String::new();
        File::open(file)
            .and_then(|file| file.take(4 * MAX_BYTES as u64).read_to_string(&mut text))
            .map_err(|source| TemplateError::Read { file: file.to_owned(), source })?;
        // Either would keep the machine from finding the script's interpreter.
        let template = Self { text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n") };
        template.fill(|name| {
            BUILT_IN.contains(&name).then_some("").or(variables.get(name).map(String::as_str))
        })?;
        Ok(template)
    }

    /// The user data for one launch, in base64.
    pub(crate) fn render(&self, details: &Details<'_>) -> Result<String, TemplateError> {
        let values = built_in_values(details);
        let value = |name: &str| match BUILT_IN.iter().position(|&built_in| built_in == name) {
            Some(index) => Some(values[index].as_str()),
            None => details.machine.variables.get(name).map(String::as_str),
        };
        Ok(STANDARD.encode(self.fill(value)?))
    }

    fn fill<'a>(&self, value: impl Fn(&str) -> Option<&'a str>) -> Result<String, TemplateError> {
        let (mut filled, mut rest) = (String::new(), self.text.as_str());
        while let Some((before, after)) = rest.split_once("{{") {
            filled += before;
            let Some((name, is_optional, tail)) = placeholder(after) else {
                // Braces that mean something else, as in `docker ps --format '{{.ID}}'`.
                filled += "{{";
                rest = after;
                continue;
            };
            let value = value(name).or(is_optional.then_some("")).ok_or_else(|| {
                let line = self.text[..self.text.len() - after.len()].lines().count();
                TemplateError::Undefined { line, name: name.to_owned() }
            })?;
            filled += &shlex::try_quote(value).map_err(|_| TemplateError::Nul(name.to_owned()))?;
            rest = tail;
        }
        filled += rest;
        if filled.len() > MAX_BYTES { Err(TemplateError::TooLarge) } else { Ok(filled) }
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

    #[test]
    fn a_value_stays_one_word_whatever_it_holds() {
        let hostile = "a b'\"; $(echo x) `echo y` {{ v }}\n\\";
        let template = Template { text: "printf '%s|' {{ v }} {{absent?}} '{{.ID}}'".to_owned() };
        let script = template.fill(|name| (name == "v").then_some(hostile)).unwrap();
        let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), format!("{hostile}||{{{{.ID}}}}|"));
    }

    #[test]
    fn an_undefined_name_is_found_with_its_line() {
        let error =
            Template { text: "#!/bin/sh\n{{ controler }}".to_owned() }.fill(|_| None).unwrap_err();
        assert!(error.to_string().starts_with("line 2 uses `controler`"), "{error}");
    }

    proptest::proptest! {
        #[test]
        fn any_value_reaches_the_script_as_it_is(value in "[ -~\n\té]{0,30}") {
            let script = Template { text: "printf %s {{v}}".to_owned() }.fill(|_| Some(&value)).unwrap();
            let output = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8_lossy(&output.stdout), value);
        }
    }
}
