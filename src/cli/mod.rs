//! The command line, with a file for each command or group of commands.
//!
//! It owns the flags, the tables and the exit codes. [`main`] takes the process's arguments, and
//! returns its exit code. Results go to standard output, and logs to standard error.

mod backup;
mod catalogues;
mod check;
mod explain;
mod generate;
mod history;
mod init;
mod migrate;
mod nodes;
mod orders;
mod output;
mod password;
mod plan;
mod presence;
mod remote;
mod simulate;
mod slurm;
mod status;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::parser::ValueSource;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use dronekeeper_api::ReadError;
use dronekeeper_slurm::setup::ConfError;
use tokio::runtime::{self, Runtime};

use self::presence::Presence;
use self::remote::{Remote, RemoteError};
use self::status::Source;
use crate::config::{Config, ConfigError, Overrides};
use crate::manager::{self, Mismatch, Readers, RunError, Setup, load_config, salvage_config};
use crate::operations::OperationError;
use crate::registry::{BackupError, Registry, RegistryError, Stored};
use crate::simulation::TraceError;
use crate::tardis::takeover::{self, TakeoverError};
use crate::telemetry::log::Log;

const DEFAULT_CONFIG: &str = "/etc/dronekeeper/dronekeeper.yaml";

/// Lends a Slurm or HTCondor pool machines it does not own, without killing a job or leaking a machine.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// The configuration file, native or COBalD's
    #[arg(short, long, global = true, value_name = "FILE", env = "DRONEKEEPER_CONFIG", default_value = DEFAULT_CONFIG)]
    config: PathBuf,
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    overrides: Overrides,
}

#[derive(Subcommand)]
enum Command {
    /// Run the manager. SIGHUP reloads the configuration; stopping it leaves the drones running
    Run,
    /// Validate the configuration, offline
    Check {
        /// Also try each system, changing nothing
        #[arg(long)]
        connect: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Show every node of the batch system, ours or not
    Nodes(Format),
    /// Show the drones and alarms, whether or not the manager runs
    Status(status::Options),
    /// Show what would happen now and why, changing nothing
    Plan(Format),
    /// Say why a job has no drone yet
    Explain(explain::Options),
    /// Show core-hours and cost, the bill, one drone's story, or the orders that were given
    History(history::Options),
    /// Let drones finish their jobs, and then end them
    Drain(orders::Drain),
    /// Launch nothing until `unpause`
    Pause(orders::Place),
    /// Let launches go on, and confirm that frozen drones really are lost
    Unpause(orders::Place),
    /// Pause all launches, drain all drones, and wait until none is left
    WindDown(orders::WindDown),
    /// Say what this month has cost so far, if the registry does not know
    Spent(orders::Spent),
    /// Copy the registry into one file or into PostgreSQL, whether or not the manager runs
    Backup {
        /// The file to write, of which only an earlier backup is replaced; or the URL of an empty database
        file: PathBuf,
        #[command(flatten)]
        format: Format,
    },
    /// Replay a job history against the configuration, changing nothing
    Simulate(simulate::Options),
    /// Write a first configuration: to the file that -c names, or else to standard output
    Init(init::Options),
    /// Print the files of COBalD and TARDIS as one native configuration
    Migrate,
    /// Hash the password on standard input, for a user of TARDIS's REST API
    HashPassword,
    /// Serve Slurm's power saving, or print the lines that slurm.conf needs
    #[command(subcommand)]
    Slurm(slurm::Command),
    /// Print the IAM policy, the JSON Schema, shell completions or man pages
    #[command(subcommand)]
    Generate(generate::Command),
}

#[derive(Debug, Clone, Copy, Args)]
struct Format {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Trace(#[from] TraceError),
    #[error(transparent)]
    SlurmConf(#[from] ConfError),
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Mismatch(#[from] Mismatch),
    #[error(transparent)]
    Run(#[from] RunError),
    #[error(transparent)]
    Registry(#[from] RegistryError),
    #[error(transparent)]
    Backup(#[from] BackupError),
    #[error("cannot read the batch system: {0}")]
    BatchSystem(#[from] ReadError),
    #[cfg(feature = "ec2")]
    #[error("cannot read EC2's instance types: {0}")]
    InstanceTypes(ReadError),
    #[error("neither the registry nor its site has told enough of {0}; write its {1}")]
    Untold(String, &'static str),
    #[error("no manager is running; the order is kept in {0} until one starts")]
    NoManager(String),
    #[error("someone has called the wind-down off")]
    CalledOff,
    #[error(transparent)]
    Operation(#[from] OperationError),
    #[error(transparent)]
    Remote(#[from] RemoteError),
    #[error("{0}; to ask a running manager instead, give --url")]
    NoConfig(ConfigError),
    #[error(transparent)]
    Takeover(#[from] TakeoverError),
    /// A failure that is in the log already, and must not be printed again.
    #[error(transparent)]
    Logged(Box<Self>),
    #[error("{0} of the checks failed")]
    Checks(usize),
    #[error("cannot {0}: {1}")]
    Io(String, std::io::Error),
}

impl Failure {
    /// 2 for bad usage or input, 1 for a failure at run time.
    fn exit_code(&self) -> u8 {
        match self {
            Self::Config(_) | Self::Trace(_) | Self::SlurmConf(_) | Self::Usage(_) => 2,
            Self::Mismatch(_)
            | Self::Takeover(_)
            | Self::Run(RunError::Mismatch(_) | RunError::Takeover(_)) => 2,
            Self::Operation(OperationError::Unknown { .. } | OperationError::Invalid(_)) => 2,
            Self::Backup(BackupError::OwnFile(_) | BackupError::OtherFile(_)) => 2,
            Self::NoConfig(_) | Self::Remote(RemoteError::Usage(_)) => 2,
            Self::Logged(failure) => failure.exit_code(),
            _ => 1,
        }
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let matches = Cli::command().get_matches_from(slurm::arguments());
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let config_source = matches.value_source("config");
    // A URL in the environment is meant for those who name no configuration.
    let names_url = matches.subcommand().is_some_and(|(_, it)| {
        it.try_contains_id("url").is_ok()
            && it.value_source("url") == Some(ValueSource::CommandLine)
    });
    let may_ask = names_url || config_source != Some(ValueSource::CommandLine);
    let asked = may_ask.then(|| ask_manager(&cli.command).transpose()).flatten();
    match asked.unwrap_or_else(|| execute(cli, config_source)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure @ Failure::Logged(_)) => ExitCode::from(failure.exit_code()),
        Err(failure) => {
            output::complain(&format!("error: {failure}"));
            ExitCode::from(failure.exit_code())
        }
    }
}

/// Answers the command from a running manager, if it has that manager's URL.
fn ask_manager(command: &Command) -> Result<Option<()>, Failure> {
    match command {
        Command::Status(options) if let Some(remote) = Remote::of(&options.remote)? => {
            block_on(status::run(Source::Manager(&remote), options)).map(Some)
        }
        Command::Explain(options) if let Some(remote) = Remote::of(&options.remote)? => {
            block_on(explain::ask(&remote, options)).map(Some)
        }
        _ => Ok(None),
    }
}

fn execute(mut cli: Cli, config_source: Option<ValueSource>) -> Result<(), Failure> {
    match (&cli.command, config_source) {
        (Command::Init(options), source) => {
            return init::run(
                options,
                (source == Some(ValueSource::CommandLine)).then_some(&cli.config),
            );
        }
        (Command::HashPassword, _) => return migrate::hash_password(),
        (Command::Generate(command), _) => return generate::run(command, || load(&cli)),
        (Command::Slurm(_), Some(ValueSource::DefaultValue)) => {
            cli.config = slurm::config_beside_slurm_conf().unwrap_or(cli.config);
        }
        _ => {}
    }
    if let Some(url) = &cli.overrides.registry {
        password::hide(url)?;
    }
    let mut config = load(&cli).map_err(|error| match cli.command {
        Command::Status(_) | Command::Explain(_) if std::fs::File::open(&cli.config).is_err() => {
            Failure::NoConfig(error)
        }
        _ => error.into(),
    })?;
    let log_file = config.log_file.clone().filter(|_| matches!(cli.command, Command::Run));
    if let Some(file) = &log_file {
        file.open().map_err(|error| {
            Failure::Io(format!("write the log {}", file.path.display()), error)
        })?;
    }
    let log = Log::start(config.settings.log_level(), config.settings.logs_json(), log_file);
    if config.translation.is_some() {
        block_on(keep_name(&mut config))?;
    }
    match cli.command {
        Command::Run => config.warnings().for_each(|warning| tracing::warn!("{warning}")),
        Command::Check { .. } | Command::Migrate => {
            config.warnings().for_each(|warning| output::complain(&format!("warning: {warning}")))
        }
        _ => {}
    }
    match cli.command {
        Command::Run => run(config, log),
        Command::Check { connect, format } => block_on(check::run(config, connect, format)),
        Command::Nodes(format) => block_on(nodes::run(&config, format)),
        Command::Status(options) => block_on(status::run(Source::Registry(&config), &options)),
        Command::Plan(format) => block_on(plan::run(&config, format)),
        Command::Explain(options) => block_on(explain::run(&config, &options)),
        Command::History(options) => block_on(history::run(&config, &options)),
        Command::Drain(options) => block_on(orders::drain(&config, options)),
        Command::Pause(place) => block_on(orders::pause(&config, place)),
        Command::Unpause(place) => block_on(orders::unpause(&config, place)),
        Command::WindDown(options) => block_on(orders::wind_down(&config, options)),
        Command::Spent(options) => block_on(orders::spent(&config, options)),
        Command::Backup { file, format } => block_on(backup::run(&config, &file, format)),
        Command::Simulate(options) => simulate::run(&cli.config, config, &cli.overrides, &options),
        Command::Slurm(command) => slurm::run(config, command),
        Command::Migrate => migrate::run(&config),
        Command::Init(_) | Command::Generate(_) | Command::HashPassword => Ok(()),
    }
}

fn load(cli: &Cli) -> Result<Config, ConfigError> {
    use Command::{Backup, Drain, History, Pause, Spent, Status, Unpause, WindDown};
    let needs_only_the_registry = matches!(
        cli.command,
        Status(_)
            | History(_)
            | Drain(_)
            | Pause(_)
            | Unpause(_)
            | WindDown(_)
            | Spent(_)
            | Backup { .. }
    );
    load_config(&cli.config, &cli.overrides).or_else(|error| {
        match salvage_config(&cli.config, &cli.overrides).filter(|_| needs_only_the_registry) {
            Some(config) => {
                output::complain(&format!("warning: going by the registry alone: {error}"));
                Ok(config)
            }
            None => Err(error),
        }
    })
}

fn run(config: Config, log: Log) -> Result<(), Failure> {
    let logs_json = config.settings.logs_json();
    let (batch_system, sites) = (start_threads(1)?, start_threads(1)?);
    let readers =
        Readers { batch_system: batch_system.handle().clone(), sites: sites.handle().clone() };
    let manage = async { Ok(manager::run(Setup::of(config)?, log, readers).await?) };
    match block_on(manage) {
        Err(failure) if logs_json => {
            tracing::error!("{failure}");
            Err(Failure::Logged(failure.into()))
        }
        result => result,
    }
}

/// `work` runs on this thread, so that a commit, which blocks, holds up no observer or dispatcher.
fn block_on(work: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    start_threads(2)?.block_on(work)
}

fn start_threads(count: usize) -> Result<Runtime, Failure> {
    let runtime = runtime::Builder::new_multi_thread().worker_threads(count).enable_all().build();
    runtime.map_err(|error| Failure::Io("start threads".to_owned(), error))
}

async fn keep_name(config: &mut Config) -> Result<(), Failure> {
    if let Some(mut registry) = Registry::open_existing(&config.settings.registry).await? {
        registry.load().await?.mark.iter().for_each(|mark| config.keep_name(&mark.manager));
    }
    Ok(())
}

/// What the registry holds or is about to take over, and the manager that acts on it.
async fn stored(config: &Config) -> Result<(Stored, Presence), Failure> {
    let mut registry = Registry::open_existing(&config.settings.registry).await?;
    let mut stored = match &mut registry {
        Some(registry) => registry.load().await?,
        None => Stored::default(),
    };
    stored.drones.extend(takeover::pending(config, &stored)?);
    Ok((stored, Presence::of(registry.as_mut(), &config.settings.registry).await?))
}
