//! `generate`: what IAM, editors, shells and `man` need, made from the code.

use std::path::PathBuf;

use clap::CommandFactory;
use clap_complete::Shell;

use super::output::{print, print_json};
use super::{Cli, Failure};
use crate::config::{Config, ConfigError};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print the IAM policy that the configuration's EC2 sites need
    IamPolicy,
    /// Print the configuration's JSON Schema, for editors
    Schema,
    /// Print a shell's completions
    Completions { shell: Shell },
    /// Print the main man page, or write all of them to a folder
    Man { folder: Option<PathBuf> },
}

pub(super) fn run(
    command: &Command,
    load: impl FnOnce() -> Result<Config, ConfigError>,
) -> Result<(), Failure> {
    let (mut cli, mut text) = (Cli::command(), Vec::new());
    let failure = |error| Failure::Io("write the man pages".to_owned(), error);
    match command {
        Command::IamPolicy => return iam_policy(&load()?),
        Command::Schema => return print_json(&crate::config::schema()),
        Command::Completions { shell } => {
            clap_complete::generate(*shell, &mut cli, "dronekeeper", &mut text)
        }
        Command::Man { folder: None } => {
            clap_mangen::Man::new(cli).render(&mut text).map_err(failure)?
        }
        Command::Man { folder: Some(folder) } => {
            return std::fs::create_dir_all(folder)
                .and_then(|()| clap_mangen::generate_to(cli, folder))
                .map_err(failure);
        }
    }
    print(String::from_utf8_lossy(&text).trim_end())
}

fn iam_policy(config: &Config) -> Result<(), Failure> {
    #[cfg(feature = "ec2")]
    if let sites @ [_, ..] = config.keys_of_sites().as_slice() {
        let policy = dronekeeper_ec2::IamPolicy::new(&config.name, sites);
        policy.warnings.iter().for_each(|it| super::output::complain(&format!("warning: {it}")));
        return print_json(&policy);
    }
    Err(Failure::Usage(format!("manager {} has no site of type ec2", config.name)))
}
