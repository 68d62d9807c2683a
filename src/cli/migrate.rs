//! `migrate` and `hash-password`.

use std::io::{BufRead, IsTerminal, Read};

use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::Failure;
use super::output::{complain, print};
use crate::config::Config;

/// As people write them. Other keys go between `registry` and `timeouts`.
const FIRST: [&str; 5] = ["type", "name", "cores", "memory", "registry"];
const LAST: [&str; 5] = ["timeouts", "batch_system", "demand", "sites", "machine_types"];

/// bcrypt ignores the rest.
const LONGEST_PASSWORD: usize = 72;

struct InOrder<'a>(&'a Value);

impl Serialize for InOrder<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Value::Object(entries) = self.0 else { return self.0.serialize(serializer) };
        let place = |list: &[&str], key: &str| list.iter().position(|known| *known == key);
        let mut entries: Vec<_> =
            entries.iter().map(|(key, value)| (key, InOrder(value))).collect();
        entries
            .sort_by_key(|(key, _)| (place(&FIRST, key).unwrap_or(usize::MAX), place(&LAST, key)));
        serializer.collect_map(entries)
    }
}

pub(super) fn run(config: &Config) -> Result<(), Failure> {
    let translation = config
        .translation
        .as_ref()
        .ok_or_else(|| Failure::Usage("this file is native already".to_owned()))?;
    let mut native = translation.native.clone();
    native["name"] = config.name.as_str().into();
    let text = serde_saphyr::to_string(&InOrder(&native))
        .map_err(|error| Failure::Io("write YAML".to_owned(), std::io::Error::other(error)))?;
    print(&format!(
        "# Translated from COBalD and TARDIS. It holds any secrets that their files hold.\n{}",
        text.trim_end()
    ))
}

pub(super) fn hash_password() -> Result<(), Failure> {
    let line = read_unseen().map_err(|error| Failure::Io("read the password".to_owned(), error))?;
    let password = line.trim_end_matches(['\r', '\n']);
    if !(1..=LONGEST_PASSWORD).contains(&password.len()) {
        return Err(Failure::Usage(format!(
            "the password, on standard input, must have 1 to {LONGEST_PASSWORD} bytes"
        )));
    }
    print(
        &bcrypt::hash(password, bcrypt::DEFAULT_COST)
            .map_err(|error| Failure::Usage(error.to_string()))?,
    )
}

fn read_unseen() -> std::io::Result<String> {
    let (stdin, mut line) = (std::io::stdin(), String::new());
    let terminal = stdin.is_terminal().then(|| tcgetattr(&stdin)).transpose()?;
    if let Some(mut quiet) = terminal.clone() {
        quiet.local_modes.remove(LocalModes::ECHO);
        tcsetattr(&stdin, OptionalActions::Flush, &quiet)?;
        complain("Password:");
    }
    let read = stdin.lock().take(1024).read_line(&mut line);
    terminal.iter().try_for_each(|before| tcsetattr(&stdin, OptionalActions::Now, before))?;
    read.map(|_| line)
}
