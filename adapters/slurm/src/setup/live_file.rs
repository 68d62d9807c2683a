//! Fetches a running cluster's slurm.conf from where its commands run.
//!
//! No command shows which feature a node set stands for, nor in early releases that a partition has
//! `Nodes=ALL`. Only the file tells.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use dronekeeper_api::Command;

use super::declarations::Declarations;
use crate::client::Client;
use crate::parse::settings::{LiveConfig, Settings};

/// Where slurmd keeps its copy on a host that has no slurm.conf of its own.
const CONFIGLESS: &str = "/run/slurm/conf/slurm.conf";
/// Each included file costs a command.
const MAX_FILES: usize = 64;

/// `None` if no file of this cluster can be read there.
pub(super) async fn read(
    client: &Client,
    config: &LiveConfig,
    settings: &Settings,
) -> Option<Declarations> {
    let files = config.get("SLURM_CONF").into_iter().chain([CONFIGLESS]).map(Path::new);
    for file in files.filter(|file| file.is_absolute()) {
        let read = fetch(client, file).await;
        if read.as_ref().is_some_and(|read| read.cluster.as_ref() == Some(&settings.cluster)) {
            return read;
        }
    }
    None
}

/// The reader cannot wait for a command. So it is run again with each file that it has missed.
async fn fetch(client: &Client, file: &Path) -> Option<Declarations> {
    let mut fetched: BTreeMap<PathBuf, String> = BTreeMap::new();
    while fetched.len() <= MAX_FILES {
        let mut missed = None;
        let read = Declarations::read_from(file, &mut |file| match fetched.get(file) {
            Some(text) => Ok(text.clone().into()),
            None => {
                missed = Some(file.to_owned());
                Err(ErrorKind::NotFound.into())
            }
        });
        let Some(missed) = missed else { return read.ok() };
        let cat = Command::read("cat").args([missed.to_str()?]);
        fetched.insert(missed, client.read_with(cat, str::to_owned).await.ok()?);
    }
    None
}
