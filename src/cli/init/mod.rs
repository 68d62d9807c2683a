//! `init`: writes a first configuration.

mod draft;
#[cfg(feature = "ec2")]
mod ec2;

use std::io::Write;
use std::path::{Path, PathBuf};

use dronekeeper_slurm::setup::Declarations;

use self::draft::Draft;
use super::Failure;
use super::output::{complain, print};
use crate::config::{Config, Overrides};

#[derive(clap::Args)]
pub(super) struct Options {
    /// Write the demo's instead: a simulated cluster that runs as it is
    #[arg(long, conflicts_with_all = ["from", "site", "region"])]
    demo: bool,
    /// Take the machine types from this slurm.conf: its cloud nodes, or else the sizes of its own
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// The kind of site [default: ec2 with --region, else command]
    #[arg(long)]
    site: Option<SiteKind>,
    /// EC2's region, which is asked for its instance types
    #[arg(long, required_if_eq("site", "ec2"))]
    region: Option<String>,
    /// Another endpoint for EC2
    #[arg(long, value_name = "URL", requires = "region")]
    endpoint: Option<String>,
    /// The AWS profile to use
    #[arg(long, requires = "region")]
    profile: Option<String>,
    /// The image that instances boot
    #[arg(long, requires = "region")]
    ami: Option<String>,
    /// The architecture of that image
    #[arg(long, value_parser = ["x86_64", "arm64"], default_value = "x86_64")]
    architecture: String,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum SiteKind {
    Command,
    Ec2,
}

/// Writes to `target`, which must be new, or else prints.
pub(super) fn run(options: &Options, target: Option<&Path>) -> Result<(), Failure> {
    if options.demo {
        return deliver(
            include_str!("../../../site-configs/demo.yaml"),
            target,
            "Start it with `dronekeeper run -c` and that file",
        );
    }
    let mut draft = match &options.from {
        Some(file) => Draft::of(Declarations::read(file)?),
        None => Draft::example(),
    };
    match (&options.region, options.site) {
        (None, _) => {}
        (Some(_), Some(SiteKind::Command)) => {
            return Err(Failure::Usage("--region is for --site ec2".into()));
        }
        #[cfg(feature = "ec2")]
        (Some(region), _) => super::block_on(ec2::use_ec2(&mut draft, region, options))?,
        #[cfg(not(feature = "ec2"))]
        (Some(_), _) => {
            return Err(Failure::Usage("this build was made without the feature `ec2`".into()));
        }
    }
    let text = draft.render();
    Config::parse(&text, "the new configuration".as_ref(), &Overrides::default())?;
    std::mem::take(&mut draft.warnings)
        .iter()
        .for_each(|warning| complain(&format!("warning: {warning}")));
    deliver(
        &text,
        target,
        "Fill in the lines marked EDIT, apply what `dronekeeper slurm conf` prints, and run `dronekeeper check --connect`",
    )
}

fn deliver(text: &str, target: Option<&Path>, next_step: &str) -> Result<(), Failure> {
    let Some(file) = target else { return print(text.trim_end()) };
    let written =
        std::fs::File::create_new(file).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| match error.kind() {
        std::io::ErrorKind::AlreadyExists => {
            Failure::Usage(format!("{} exists, and is left as it is", file.display()))
        }
        _ => Failure::Io(format!("write {}", file.display()), error),
    })?;
    print(&format!("Wrote {}. {next_step}.", file.display()))
}
